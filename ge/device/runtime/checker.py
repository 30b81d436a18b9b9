"""Checking a program's memory plan, from the task table and the final addresses. It shares no code with the planner."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ge.device.abi import MAX_STREAMS, Opcode
from ge.device.runtime.program import Program, Task
from ge.graph import dims
from ge.graph.constants import ALIGNMENT

_JUMPS = (Opcode.JUMP, Opcode.JUMP_UNLESS, Opcode.JUMP_UNLESS_EQUAL)


class PlanError(AssertionError):
    """A fault of the compiler: tasks that may overlap touch the same bytes."""


class Block(NamedTuple):
    """A buffer in the arena of one stage."""

    slot: int
    offset: int
    nbytes: int
    users: list[int]  # rows of the table, in order; a loop's last row, if the next iteration needs the buffer too


class Memory(NamedTuple):
    workspace_bytes: int
    live_bytes: int
    no_reuse_bytes: int


def _users(tasks: Sequence[Task]) -> dict[int, list[int]]:
    rows: defaultdict[int, set[int]] = defaultdict(set)
    for row, task in enumerate(tasks):
        for slot in task.access.buffers:
            rows[slot].add(row)
        for a, b in task.swaps:  # from now on either may have the other's address
            shared = rows[a] | rows[b]
            rows.update({slot: shared for slot, used in rows.items() if used is rows[a] or used is rows[b]})
        if task.opcode == Opcode.JUMP and (start := task.operands[0]) <= row:
            for used in rows.values():
                if min(used) < start <= max(used):
                    used.add(row)
    return {slot: sorted(used) for slot, used in rows.items()}


def blocks(program: Program, stage: int, sizes: Mapping[str, int]) -> list[Block]:
    arena, users = program.stages[stage].arena, _users(program.tasks)
    return [
        Block(slot, offset, dims.evaluate(nbytes, sizes), users[slot])
        for (slot, nbytes), offset in zip(arena.allocations, arena.layout(sizes).offsets, strict=True)
    ]


def memory(program: Program, sizes: Mapping[str, int]) -> Memory:
    """The bytes that a run takes, in whole cache lines. A buffer is live from its first row to its last."""
    changes, workspace, total = [0] * (len(program.tasks) + 1), 0, 0
    for stage in range(len(program.stages)):
        top = 0
        for _, offset, nbytes, users in blocks(program, stage, sizes):
            nbytes += -nbytes % ALIGNMENT
            changes[users[0]] += nbytes
            changes[users[-1] + 1] -= nbytes
            top, total = max(top, offset + nbytes), total + nbytes
        workspace += top
    return Memory(workspace, max(itertools.accumulate(changes)), total)


class Precedence:
    """Vector clocks: for each row, the last row of each stream that is sure to have finished before it starts."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks
        self._clocks: list[list[int]] = []
        targets = {task.operands[0] for task in tasks if task.opcode in _JUMPS}
        streams = [[-1] * MAX_STREAMS] * MAX_STREAMS
        for row, task in enumerate(tasks):
            is_barrier = task.stream is None and task.opcode != Opcode.FORK
            if is_barrier or row in targets:
                streams = [[row - 1] * MAX_STREAMS] * MAX_STREAMS
            known = [streams[task.stream or 0], *map(self._including, task.waits)]
            self._clocks.append([max(column) for column in zip(*known, strict=True)])
            if is_barrier:
                streams = [[row] * MAX_STREAMS] * MAX_STREAMS
            elif task.stream is not None:
                streams[task.stream] = self._including(row)

    def _including(self, row: int) -> list[int]:
        return [row if stream == self._tasks[row].stream else seen for stream, seen in enumerate(self._clocks[row])]

    def holds(self, earlier: int, row: int) -> bool:
        """Whether the task in row `earlier` is sure to have finished when that in `row` starts."""
        return self._clocks[row][self._tasks[earlier].stream or 0] >= earlier

    def require(self, earlier: Sequence[int], row: int, what: str) -> None:
        for other in earlier:
            if not self.holds(other, row):
                first, second = (f"{k} ({self._tasks[k].name or self._tasks[k].opcode.name})" for k in (other, row))
                raise PlanError(f"nothing makes task {first} finish before task {second} starts, {what}")


def _check_dependences(tasks: Sequence[Task], order: Precedence) -> None:
    written: defaultdict[int, list[int]] = defaultdict(list)
    touched: defaultdict[int, list[int]] = defaultdict(list)
    for row, task in enumerate(tasks):
        for slot in task.access.reads:
            order.require(written[slot], row, f"which reads what it wrote to buffer {slot}")
        for slot in task.access.writes:
            order.require(touched.pop(slot, []), row, f"which overwrites buffer {slot}")
            written[slot].clear()
        for slot in task.access.buffers:
            touched[slot].append(row)
            if slot in task.access.writes + task.access.fills:
                written[slot].append(row)


def _overlapping(found: Sequence[Block]) -> Iterator[tuple[Block, Block]]:
    """Each block with those that last held any of its bytes. The holders before them precede it in turn."""
    holders: list[tuple[int, int, Block]] = []
    for block in sorted((block for block in found if block.nbytes), key=lambda block: block.users[0]):
        low, high = block.offset, block.offset + block.nbytes
        yield from ((holder, block) for start, stop, holder in holders if start < high and low < stop)
        parts = [part for a, b, holder in holders for part in ((a, min(b, low), holder), (max(a, high), b, holder))]
        holders = [(low, high, block), *(part for part in parts if part[0] < part[1])]


def verify(program: Program, sizes: Mapping[str, int], only: int | None = None) -> None:
    """Raise a `PlanError` unless streams and events order every two uses of the same bytes, of which one writes.

    It covers the stages whose sizes are all given, or `only` one. Dependences are checked with the first.
    """
    order = Precedence(program.tasks)
    if not only:
        _check_dependences(program.tasks, order)
    for number in range(len(program.stages)) if only is None else [only]:
        allocations = program.stages[number].arena.allocations
        if all(symbol.name in sizes for symbol in dims.symbols(*(item.nbytes for item in allocations))):
            for old, new in _overlapping(blocks(program, number, sizes)):
                for row in new.users:
                    order.require(old.users, row, f"whose buffer {new.slot} lies over buffer {old.slot}")

"""What must precede what in a run of tasks, and an order of them that keeps few bytes live.

Tasks are numbered in an order that is known to be right. Buffers are anything hashable.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

Needs = Sequence[Sequence[int]]  # for each task, the earlier ones that must finish first


class Access(NamedTuple):
    """The buffers that a task touches."""

    reads: tuple[Any, ...] = ()
    writes: tuple[Any, ...] = ()
    fills: tuple[Any, ...] = ()  # it writes a piece that no earlier task has touched, as of a concat

    @property
    def buffers(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(itertools.chain(*self)))

    def mapped(self, function: Callable[[Any], Hashable]) -> Access:
        return Access(*(tuple(dict.fromkeys(map(function, buffers))) for buffers in self))


class Temporary(NamedTuple):
    """A buffer that is live only within the run."""

    nbytes: int
    users: list[int]
    fillers: list[int]


def dependences(accesses: Sequence[Access]) -> Needs:
    writers: defaultdict[Hashable, list[int]] = defaultdict(list)
    readers: defaultdict[Hashable, list[int]] = defaultdict(list)
    needs = []
    for task, (reads, writes, fills) in enumerate(accesses):
        earlier = [*(writers[buffer] for buffer in (*reads, *writes)), *(readers[buffer] for buffer in writes)]
        needs.append(sorted(set().union(*earlier)))
        for buffer in reads:
            readers[buffer].append(task)
        for buffer in writes:
            writers[buffer], readers[buffer] = [task], []
        for buffer in fills:
            writers[buffer].append(task)
    return needs


def temporaries(accesses: Sequence[Access], nbytes: Callable[[Any], int]) -> list[Temporary]:
    """The buffers that live only within the run. `nbytes` gives 0 for one that outlasts it."""
    users: defaultdict[Hashable, list[int]] = defaultdict(list)
    fillers: defaultdict[Hashable, list[int]] = defaultdict(list)
    for task, access in enumerate(accesses):
        for buffer in access.buffers:
            users[buffer].append(task)
        for buffer in dict.fromkeys(access.fills):
            fillers[buffer].append(task)
    return [Temporary(size, tasks, fillers[buffer]) for buffer, tasks in users.items() if (size := nbytes(buffer)) > 0]


def peak(buffers: Sequence[Temporary], order: Sequence[int]) -> int:
    """The most bytes that are live at once when the tasks run in `order`."""
    turn = {task: position for position, task in enumerate(order)}
    changes = [0] * (len(order) + 1)
    for nbytes, users, _ in buffers:
        turns = [turn[task] for task in users]
        changes[min(turns)] += nbytes
        changes[max(turns) + 1] -= nbytes
    return max(itertools.accumulate(changes))


def low_memory_order(needs: Needs, buffers: Sequence[Temporary]) -> Sequence[int]:
    """The given order, or depth first if that lowers the peak. The operand that needs most leads (Sethi-Ullman)."""
    result_bytes, peaks = [0] * len(needs), [0] * len(needs)
    for nbytes, users, _ in buffers:
        result_bytes[users[0]] += nbytes
    operands = []
    for task, earlier in enumerate(needs):
        operands.append(sorted(earlier, key=lambda other: result_bytes[other] - peaks[other]))
        held = 0
        for other in operands[task]:
            peaks[task], held = max(peaks[task], held + peaks[other]), held + result_bytes[other]
        peaks[task] = max(peaks[task], held + result_bytes[task])

    order: dict[int, None] = {}
    needed = set().union(*needs)
    stack = [(task, False) for task in reversed(range(len(needs))) if task not in needed]
    while stack:
        task, is_ready = stack.pop()
        if is_ready:
            order[task] = None
        elif task not in order:
            stack += [(task, True), *((other, False) for other in reversed(operands[task]))]
    return min(range(len(needs)), list(order), key=lambda candidate: peak(buffers, candidate))

"""Stand-ins for the native executor that run one task at a time: to time the tasks, or to test the memory plan."""

from __future__ import annotations

import ctypes
import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ge.device.abi import BUDGET, Opcode, Slot, Status
from ge.device.runtime import checker, guard_pages, pool
from ge.device.runtime.program import Program
from ge.errors import ArgumentError
from ge.support.log import log

Native: TypeAlias = Callable[[int, int], int]  # `run` of ge.codegen.assembly.executor


class _Stepper:
    """Has the native executor run one task for each call of `_step`."""

    def __init__(self, program: Program, native: Native | None = None) -> None:
        self._program = program
        self._native: Native = native or pool.shared.pool(program.executor).run

    def __call__(self, address: int, arrays: int) -> int:
        slots = (ctypes.c_int64 * self._program.slot_count).from_address(address)
        status: int = Status.PAUSED
        if arrays:
            self._advance(slots, 0, arrays)
            self._begin()
        while status == Status.PAUSED:
            status = self._step(slots, slots[Slot.NEXT_TASK])
        return status

    def _advance(self, slots: Any, tasks: int, arrays: int = 0) -> int:
        slots[Slot.BUDGET] = tasks
        status = self._native(ctypes.addressof(slots), arrays)
        slots[Slot.BUDGET] = BUDGET
        return status

    def _begin(self) -> None:
        pass

    def _step(self, slots: Any, row: int) -> int:
        """Run the task in `row`. A fork is walked through."""
        if self._program.tasks[row].opcode == Opcode.FORK:
            slots[Slot.NEXT_TASK] = row + 1
            return Status.PAUSED
        return self._advance(slots, 1)


class Timer(_Stepper):
    """Times each row of the task table on the host.

    After a run, `seconds` and `runs` have each row's time and count, and `sizes` the sizes that depended on data.
    """

    def _begin(self) -> None:
        self.seconds, self.runs = [0.0] * len(self._program.tasks), [0] * len(self._program.tasks)
        self.sizes: dict[str, int] = {}
        self._handed_over: tuple[int, float] | None = None  # a row that Python is working on, and since when

    def _step(self, slots: Any, row: int) -> int:
        if self._handed_over:
            (earlier, since), self._handed_over = self._handed_over, None
            self.seconds[earlier] += time.perf_counter() - since
        task = self._program.tasks[row]
        if task.opcode == Opcode.READ_SIZE:
            self.sizes[task.name] = task.read_size(slots)
        start = time.perf_counter()
        status = super()._step(slots, row)
        end = time.perf_counter()
        if status != Status.NEEDS_WORKERS:  # then the row comes again
            self.seconds[row] += end - start
            self.runs[row] += 1
        if status == Status.NEEDS_PYTHON:
            self._handed_over = (row, end)
        return status


class _Run(threading.local):
    sizes: dict[str, int]
    stages: int  # that have been verified
    ending: dict[int, list[checker.Block]]  # by their last users
    starting: dict[int, list[checker.Block]]  # by their first


class MemoryDebugger(_Stepper):
    """Verifies the plan, runs each fork in a random legal order, and poisons buffers that are not live."""

    def __init__(
        self, program: Program, sizes: Mapping[str, int], seed: int, native: Native, threads: pool.ThreadPool
    ) -> None:
        super().__init__(program, native)
        self._threads, self._sizes = threads, sizes
        self._random, self._run = random.Random(seed), _Run()

    def _advance(self, slots: Any, tasks: int, arrays: int = 0) -> int:
        if tasks:  # after a crash, the log's last line names the task
            log.debug("running task %d %s", slots[Slot.NEXT_TASK], self._program.tasks[slots[Slot.NEXT_TASK]].name)
        return super()._advance(slots, tasks, arrays)

    def _begin(self) -> None:
        run = self._run
        run.sizes, run.stages, run.ending, run.starting = dict(self._sizes), 0, {}, {}
        self._open_stage()

    def _open_stage(self) -> None:
        run = self._run
        checker.verify(self._program, run.sizes, run.stages)
        for block in checker.blocks(self._program, run.stages, run.sizes):
            run.starting.setdefault(block.users[0], []).append(block)
            run.ending.setdefault(block.users[-1], []).append(block)
        run.stages += 1

    def _step(self, slots: Any, row: int) -> int:
        task, run = self._program.tasks[row], self._run
        if task.opcode == Opcode.FORK:
            return self._shuffle(slots, range(row + 1, task.operands[0]))
        if row and self._program.tasks[row - 1].opcode in (Opcode.HOST, Opcode.READ_SIZE):
            _poison(slots, run.ending.get(row - 1, []))  # Python has only now finished with them
        if not task.swaps:  # else they may have taken over addresses that hold something
            _poison(slots, run.starting.pop(row, []))
        if task.opcode == Opcode.READ_SIZE:
            run.sizes[task.name] = task.read_size(slots)
            self._open_stage()
        status = self._advance(slots, 1)
        if status == Status.PAUSED:
            for passed in range(row, slots[Slot.NEXT_TASK]):
                _poison(slots, run.ending.get(passed, []))
        return status

    def _shuffle(self, slots: Any, rows: range) -> int:
        tasks, run, pending = self._program.tasks, self._run, dict.fromkeys(rows)
        starting = [block for row in rows for block in run.starting.pop(row, [])]
        ending = [block for row in rows for block in run.ending.get(row, [])]
        while pending:
            heads = {tasks[row].stream: row for row in reversed(pending)}.values()
            row = self._random.choice([row for row in heads if pending.keys().isdisjoint(tasks[row].waits)])
            _poison(slots, [block for block in starting if row in block.users])
            starting = [block for block in starting if row not in block.users]
            status: int = Status.NEEDS_WORKERS
            while status == Status.NEEDS_WORKERS:
                slots[Slot.NEXT_TASK] = row
                if (status := self._advance(slots, 1)) == Status.NEEDS_WORKERS:
                    self._threads.start()
            if status != Status.PAUSED:
                return status
            del pending[row]
            _poison(slots, [block for block in ending if row in block.users and pending.keys().isdisjoint(block.users)])
        slots[Slot.NEXT_TASK] = rows.stop
        return Status.PAUSED


def _poison(slots: Any, blocks: list[checker.Block]) -> None:
    for block in blocks:
        ctypes.memset(slots[block.slot], guard_pages.POISON, block.nbytes)


def with_debug_modes(threads: pool.ThreadPool, program: Program, sizes: Mapping[str, int]) -> Native:
    """The pool's native executor, within the debug modes that GE_GUARD_PAGES and GE_DEBUG_MEMORY ask for."""
    native: Native = guard_pages.GuardedExecutor(threads.run, program, sizes) if guard_pages.side() else threads.run
    setting = os.environ.get("GE_DEBUG_MEMORY", "").strip() or "0"
    if not setting.isdecimal():
        raise ArgumentError(f"GE_DEBUG_MEMORY={setting} is not a seed", "Use 1 or more, or 0 to switch it off.")
    return MemoryDebugger(program, sizes, int(setting), native, threads) if int(setting) else native

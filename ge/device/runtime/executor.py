"""Running a program: one native call, which returns to Python only for signals and for sizes that depend on data."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty

from ge.device import abi
from ge.device.abi import Opcode, Slot, Status
from ge.device.runtime import blas, forks, pool, stepping
from ge.device.runtime.host_tasks import HostTasks, Prepared, concrete
from ge.device.runtime.loader import Library
from ge.device.runtime.overlap import neighbours
from ge.device.runtime.program import Faults, Program, Task
from ge.errors import GEError, OutOfMemoryError
from ge.graph import Array, TensorType, dims
from ge.graph.constants import aligned_empty
from ge.graph.dtypes import I64, U8

_raise = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


class Executable:
    """A program whose code is loaded."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.pool = pool.shared.pool(program.executor)
        self._library = Library(program.kernels)
        lists = [
            forks.arguments(program.tasks, row) if task.opcode == Opcode.FORK else task.operands
            for row, task in enumerate(program.tasks)
        ]
        self._arguments = np.array([word for words in lists for word in words], I64)
        self.table = np.zeros((len(program.tasks), abi.TASK_WORDS), I64)
        address = self._arguments.ctypes.data
        for row, task, words in zip(self.table, program.tasks, lists, strict=True):
            operands = task.operands[: abi.TASK_WORDS - 1]
            if task.opcode == Opcode.KERNEL:
                operands = (self._library.addresses[task.kernel], address)
            elif task.opcode == Opcode.FORK:
                operands = (self.pool.fork_address, address, task.operands[0])
            row[: 1 + len(operands)] = (task.opcode, *operands)
            address += len(words) * I64.itemsize
        self.balances = [list(map(forks.Balance, stage.forks.values())) for stage in program.stages]
        self.buffer_slots = [np.array([x.slot for x in stage.arena.allocations], I64) for stage in program.stages]
        early: dict[TensorType | None, int] = {None: 0}  # the types of the outputs that are allocated before a run
        self.output_kinds = [
            early.setdefault(y.type if y.stage == 0 and y.donor is None else None, len(early)) for y in program.outputs
        ]
        self.output_types = list(early)
        if any(task.host for task in program.tasks):
            blas.shorten_spinning()
        self.host_states: dict[int, dict[str, Any]] = {}  # by task
        self.idle: list[_Workspace] = []  # each concurrent caller takes one; executables may share the list
        self.slots = np.zeros(program.slot_count, I64)  # as they are in every workspace before a run
        self.slots[Slot.BUDGET] = abi.BUDGET
        self.slots[Slot.TASKS] = self.table.ctypes.data
        self.slots[Slot.ARRAY_COUNT] = len(program.inputs) + len(program.outputs)
        for slot, array in program.constants.items():
            self.slots[slot] = array.ctypes.data
        self.use_threads(0)

    def use_threads(self, count: int) -> None:
        """Run on `count` threads, or with 0 on the process's own number. Call it before there is any launcher."""
        self.pool = pool.shared.pool(self.program.executor, count)
        self.slots[Slot.POOL], self.slots[Slot.THREADS] = self.pool.address, self.pool.threads

    def task_at(self, arguments: int) -> Task:
        """The kernel task whose arguments lie at this address."""
        return self.program.tasks[np.argmax((self.table[:, 0] == Opcode.KERNEL) & (self.table[:, 2] == arguments))]


class _Layout:
    """The slots that one stage fills, for given sizes."""

    def __init__(self, executable: Executable, number: int, sizes: Mapping[str, int]) -> None:
        stage = executable.program.stages[number]
        for guard in stage.guards:
            if not guard.holds(sizes):
                raise guard.failure(sizes)
        offsets, self.nbytes = stage.arena.layout(sizes)
        if self.nbytes >= 2**62:
            raise _no_memory(self.nbytes)
        self.number_slots = [*stage.sizes.values(), *stage.forks]
        self.numbers = [sizes[name] for name in stage.sizes]
        self.numbers += [balance.pays(sizes) for balance in executable.balances[number]]
        self.buffer_slots = executable.buffer_slots[number]
        self.offsets = np.array(offsets, I64)


def _no_memory(nbytes: int) -> GEError:
    return OutOfMemoryError(f"the run needs {nbytes:,} bytes, which cannot be allocated", "Use smaller arrays.")


class _Memory:
    """Aligned bytes, as many as were ever asked for."""

    def __init__(self) -> None:
        self.bytes = aligned_empty((0,), U8)
        self._address: int = self.bytes.ctypes.data

    def reserve(self, nbytes: int) -> int:
        """The address of `nbytes` bytes. Earlier contents may be lost."""
        if self.bytes.nbytes < nbytes:
            try:
                self.bytes = aligned_empty((nbytes,), U8)
            except MemoryError:
                raise _no_memory(nbytes) from None
            self._address = self.bytes.ctypes.data
        return self._address


class _Workspace:
    """One caller's slots, HBM arenas and scratch memory. It serves one program at a time."""

    def __init__(self) -> None:
        self.layout: _Layout | None = None
        self._serving: Array | None = None  # the first slots of the executable that it is set up for
        self._slots, self._streams, self._scratch = _Memory(), _Memory(), _Memory()
        self._arenas: defaultdict[int, _Memory] = defaultdict(_Memory)  # by stage

    def prepare(self, executable: Executable, layout: _Layout) -> None:
        """Set it up for a run whose first stage has `layout`."""
        if self._serving is not executable.slots:
            self._serving = first = executable.slots
            self.address = self._slots.reserve(first.nbytes)
            self.slots = self._slots.bytes[: first.nbytes].view(I64)
            self.slots[:] = first
            self.slots[Slot.STREAMS] = self._streams.reserve(abi.MAX_STREAMS * abi.Stream.WORDS * I64.itemsize)
            self.slots[Slot.SCRATCH] = self._scratch.reserve(executable.program.scratch_bytes)
        self.arrange(0, layout)
        self.layout = layout

    def arrange(self, stage: int, layout: _Layout) -> None:
        for slot, number in zip(layout.number_slots, layout.numbers, strict=True):
            self.slots[slot] = number
        if len(layout.offsets):
            self.slots[layout.buffer_slots] = layout.offsets + self._arenas[stage].reserve(layout.nbytes)


class Launcher:
    """An executable with its inputs' sizes bound. `run` is the path of every call, so it does very little."""

    def __init__(self, executable: Executable, sizes: Mapping[str, int], native: stepping.Native | None = None) -> None:
        self.executable = executable
        self._program = program = executable.program
        self._sizes = sizes
        self._layout = _Layout(executable, 0, sizes)
        self._native = native or stepping.with_debug_modes(executable.pool, program, sizes)
        self._idle = executable.idle
        self._late_layouts: dict[int, tuple[Mapping[str, int], _Layout]] = {}  # the latest of each stage
        self._prepared: dict[int, Prepared] = {}  # its host tasks, by row
        kinds = [(0, U8) if item is None else concrete(item, sizes) for item in executable.output_types]
        self._outputs: list[tuple[Any, Any]] = [kinds[kind] for kind in executable.output_kinds]

    @property
    def arena_bytes(self) -> int:
        """The size of the workspace, up to the first size that depends on data."""
        return self._layout.nbytes

    @property
    def output_shapes(self) -> list[tuple[int, ...]] | None:
        """The outputs' shapes, if every output can be allocated before the run and no input is written to."""
        is_known = all(self.executable.output_kinds) and not self._program.overwritten
        return [shape for shape, _ in self._outputs] if is_known else None

    def run(self, inputs: Sequence[Any], outputs: list[Array] | None = None) -> list[Array]:
        """Run the program on `inputs`, which must have its dtypes and the bound shapes.

        `outputs` is memory for results of `output_shapes`: aligned, and shared with no other input or output. With it,
        only the addresses of `inputs` matter.
        """
        if self._program.overwritten:
            inputs = self._writable_inputs(inputs)
        may_replace = outputs is None
        try:
            outputs = outputs or [empty(shape, dtype) for shape, dtype in self._outputs]
        except (MemoryError, ValueError):
            raise _no_memory(sum(dims.evaluate(o.type.nbytes, self._sizes) for o in self._program.outputs)) from None
        arrays = (*map(ascontiguousarray, inputs), *outputs)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace()
        if workspace.layout is not self._layout:
            workspace.prepare(self.executable, self._layout)
        if status := self._native(workspace.address, id(arrays)):
            if may_replace := may_replace and self._native is self.executable.pool.run:
                arrays = arrays[: len(inputs)]  # so that an output which is replaced is freed
            slots = workspace.slots.data
            self._resume(
                status,
                workspace,
                outputs,
                HostTasks(self.executable, self._prepared, slots, outputs if may_replace else None),
            )
        self._idle.append(workspace)  # after an exception it is dropped instead
        if self._program.overwritten:
            for position, output in enumerate(self._program.outputs):
                if output.donor is not None:
                    outputs[position] = inputs[output.donor]
        return outputs

    def _writable_inputs(self, given: Sequence[Any]) -> list[Any]:
        """The inputs, with a copy for each donated one that cannot safely be written to."""
        inputs = list(given)
        shared = {position for group in neighbours(inputs) for position in group}
        for position in self._program.overwritten:
            x = inputs[position]
            if position in shared or not (isinstance(x, np.ndarray) and x.flags.writeable and x.flags.c_contiguous):
                inputs[position] = np.array(x, order="C")
        return inputs

    def _resume(self, status: int, workspace: _Workspace, outputs: list[Array], host_tasks: HostTasks) -> None:
        """Do what the native executor returned for, and call it again, until the run is done."""
        sizes, slots, stage = dict(self._sizes), workspace.slots.data, 0
        while status != Status.DONE:
            task = self._program.tasks[(row := slots[Slot.NEXT_TASK]) - 1]
            if status == Status.FAULT:
                if (place := int(slots[Slot.FAULT])) == abi.INTERRUPTED:
                    _raise(*map(int, slots[Slot.RAISED : Slot.RAISED + 3]))
                fault = (self.executable.task_at(place) if task.opcode == Opcode.FORK else task).fault
                fault = fault.by_kernel[place - 1] if isinstance(fault, Faults) else fault
                assert fault is not None
                raise fault.failure(int(slots[Slot.VALUE]), sizes)
            if status == Status.NEEDS_WORKERS:
                self.executable.pool.start()
            elif status == Status.NEEDS_PYTHON and task.host:
                host_tasks.run(row - 1, task.host, sizes)
            elif status == Status.NEEDS_PYTHON:
                stage += 1
                sizes[task.name] = task.read_size(workspace.slots)
                self._enter_stage(stage, sizes, workspace, outputs)
            status = self._native(workspace.address, 0)

    def _enter_stage(self, stage: int, sizes: Mapping[str, int], workspace: _Workspace, outputs: list[Array]) -> None:
        latest = self._late_layouts.get(stage)
        if latest is None or latest[0] != sizes:
            latest = self._late_layouts[stage] = dict(sizes), _Layout(self.executable, stage, sizes)
        workspace.arrange(stage, latest[1])
        for position, output in enumerate(self._program.outputs):
            if output.stage == stage:
                try:
                    outputs[position] = empty(*concrete(output.type, sizes))
                except (MemoryError, ValueError):
                    raise _no_memory(dims.evaluate(output.type.nbytes, sizes)) from None
                workspace.slots[Slot.ARRAYS + len(self._program.inputs) + position] = outputs[position].ctypes.data

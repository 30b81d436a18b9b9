"""From a schedule's steps to the rows of the task table, with a slot and a lifetime for each buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ge.codegen.assembly.kernels import Argument, Call, KernelSet
from ge.codegen.loopir.terms import Check
from ge.codegen.schedule.steps import Buffer, CallOut, Launch, ReadSize, Repeat, Step, Switch
from ge.codegen.vector import inlined_loop, lanes
from ge.device.abi import Opcode, Slot
from ge.device.memory.hbm import Lifetime
from ge.device.memory.ordering import Access
from ge.device.runtime.program import Fault, Faults, HostCall, Load, Raised, Task
from ge.errors import UnsupportedError
from ge.graph import Dim, dims
from ge.ops.core.operands import OPS
from ge.ops.flow.assertions import verify
from ge.ops.flow.custom_call import custom_call


def _fault(launch: Launch) -> Fault | Raised | None:
    node = launch.node
    if node.op is verify:
        return Raised(**node.attrs, source=node.source)
    if not launch.kernel.find(Check):
        return None
    op, _, number = node.name.rpartition("_")  # a name that ge made up says no more than the op
    return Fault(**node.attrs, source=node.source, subject=op if op in OPS and number.isdecimal() else node.name)


class Table:
    def __init__(self, kernels: KernelSet, arrays: Sequence[Buffer]) -> None:
        self.kernels = kernels
        self.tasks: list[Task] = []
        self.free_slots = itertools.count(Slot.ARRAYS)
        self.slots = {buffer: next(self.free_slots) for buffer in arrays}
        self.size_slots: dict[str, int] = {}
        self.late_sizes: dict[str, int] = {}  # the stage that each one opens
        self.forks: dict[tuple[Load, ...], int] = {}  # equal ones, such as those of a model's layers, share a switch
        self._arrays = set(arrays)
        self._lifetimes: dict[Buffer, Lifetime] = {}
        self._swaps: list[tuple[Buffer, Buffer]] = []
        self._rows: dict[Launch, int] = {}
        self._fork = range(0)  # the latest one's rows, its own first
        self._loads: list[Load] = []
        self._through: dict[int, int] = {}  # for each of its rows, the bits of that and of those that precede it
        self._tails: dict[int, int] = {}  # the last row of each of its streams

    def stage(self, *sizes: Dim) -> int:
        return max((self.late_sizes.get(symbol.name, 0) for symbol in dims.symbols(*sizes)), default=0)

    def lifetimes(self) -> dict[Buffer, Lifetime]:
        """The lifetime of each buffer in the arena. Those that trade addresses live as long as any of them."""
        spans = {b: span for b, span in self._lifetimes.items() if b.contents is None and b not in self._arrays}
        while uneven := [(a, b) for a, b in self._swaps if spans[a] != spans[b]]:
            for a, b in uneven:
                spans[a] = spans[b] = Lifetime(min(spans[a].first, spans[b].first), max(spans[a].last, spans[b].last))
        return spans

    def _slot(self, buffer: Buffer) -> int:
        buffer = buffer.root
        if buffer not in self.slots:
            late = {symbol.name for symbol in dims.symbols(*buffer.type.shape) if symbol.name.startswith("?")}
            assert late <= self.late_sizes.keys(), "a buffer is used before it has a size"
            self.slots[buffer] = next(self.free_slots)
        return self.slots[buffer]

    def _append(self, task: Task, access: Access) -> None:
        row = len(self.tasks)
        use = Lifetime(row, row)
        if task.stream is not None and row in self._fork:
            before, bit = 0, 1 << (row - self._fork.start - 1)
            for earlier in (self._tails.get(task.stream, -1), *task.waits):
                before |= self._through.get(earlier, 0)
            self._tails[task.stream], self._through[row] = row, before | bit
            use = Lifetime(self._fork.start, self._fork.start, before, bit)
        for buffer in access.mapped(lambda item: item.root).buffers:
            self._lifetimes[buffer] = self._lifetimes.get(buffer, use).extended(use)
        self.tasks.append(task._replace(access=access.mapped(self._slot)))

    def add(self, step: Step) -> None:
        if isinstance(step, Launch):
            self._add_launch(step)
        elif isinstance(step, Switch):
            self._add_switch(step)
        elif isinstance(step, Repeat):
            self._add_loop(step)
        elif isinstance(step, ReadSize):
            self.late_sizes[step.name] = len(self.late_sizes) + 1
            self._append(Task(Opcode.READ_SIZE, (self._slot(step.buffer),), name=step.name), Access((step.buffer,)))
        elif step.node.op is custom_call:
            call, raises = self.kernels.add_custom(step.node, step.buffers)
            self._add_call(call, (step.node.name,), step.access, fault=raises)
        else:
            self._add_host_call(step)

    def _add_nested(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, ReadSize):
                raise UnsupportedError(
                    "a size that depends on data cannot be read inside a branch or a loop",
                    "Use np.where with a mask, or move the selection outside.",
                )
            self.add(step)

    def _add_host_call(self, step: CallOut) -> None:
        node = step.node
        inputs, outputs = (tuple(value.type for value in values) for values in (node.inputs, node.outputs))
        call = HostCall(node.attrs["name"], node.attrs["settings"], inputs, outputs)
        slots = tuple(map(self._slot, step.buffers))
        self._append(Task(Opcode.HOST, slots, name=node.name, unit="host", ops=(node.name,), host=call), step.access)

    def _add_launch(self, step: Launch) -> None:
        if step.forked:
            self._fork = range(len(self.tasks), len(self.tasks) + 1 + step.forked)
            self._loads, self._through, self._tails = [], {}, {}
            self.tasks.append(Task(Opcode.FORK))
        row = self._rows[step] = len(self.tasks)
        waits = tuple(self._rows[other] for other in step.waits)
        self._add_call(
            self.kernels.add(step.kernel), step.names, step.access, fault=_fault(step), stream=step.stream, waits=waits
        )
        if row in self._fork:
            self._loads.append(Load(step.stream, lanes.work(step.kernel), step.kernel.is_divisible))
        if row + 1 == self._fork.stop:
            switch = self.forks.get(loads := tuple(self._loads)) or self.forks.setdefault(loads, next(self.free_slots))
            self.tasks[self._fork.start] = Task(Opcode.FORK, (row + 1, switch))

    def _add_call(self, call: Call, names: tuple[str, ...], access: Access, **details: Any) -> None:
        def word(argument: Argument) -> int:
            if isinstance(argument, str) and argument not in self.size_slots:
                self.size_slots[argument] = next(self.free_slots)
            if isinstance(argument, Buffer):
                return self._slot(argument)
            return self.size_slots[argument] if isinstance(argument, str) else argument

        # The call's own buffers count: packed weights stand in for the kernel's, and it may have a workspace.
        used = {argument.root: None for argument in call.arguments if isinstance(argument, Buffer)}
        reads, writes, fills = (tuple(b for b in buffers if b.root in used) for buffers in access)
        known = {buffer.root for buffer in access.buffers}
        own = [buffer for buffer in used if buffer not in known]
        reads += tuple(buffer for buffer in own if buffer.contents is not None)
        writes += tuple(buffer for buffer in own if buffer.contents is None)
        task = Task(
            Opcode.KERNEL, tuple(map(word, call.arguments)), call.function, names[0], call.unit, names, **details
        )
        self._append(task, Access(reads, writes, fills))

    def _jump(self, opcode: Opcode, tested: Sequence[Buffer] = (), *operands: int) -> int:
        """Add a jump, which `_land` gives its target later."""
        self._append(Task(opcode, (0, *map(self._slot, tested), *operands)), Access(tuple(tested)))
        return len(self.tasks) - 1

    def _land(self, jump: int) -> None:
        self.tasks[jump] = self.tasks[jump]._replace(operands=(len(self.tasks), *self.tasks[jump].operands[1:]))

    def _add_switch(self, step: Switch) -> None:
        exits = []
        for number, branch in enumerate(step.branches[:-1]):
            skip = self._jump(Opcode.JUMP_UNLESS_EQUAL, [step.selector], number)
            self._add_nested(branch)
            exits.append(self._jump(Opcode.JUMP))
            self._land(skip)
        self._add_nested(step.branches[-1])
        for jump in exits:
            self._land(jump)

    def _add_loop(self, step: Repeat) -> None:
        start = len(self.tasks)
        launches = [item for item in (*step.condition, *step.body) if isinstance(item, Launch)]
        kernels, cut = [launch.kernel for launch in launches], len(step.condition)
        swaps = [(self._slot(old), self._slot(new)) for old, new in step.swaps]
        if len(launches) == cut + len(step.body) and inlined_loop.suits(kernels):
            names = tuple(dict.fromkeys(name for launch in launches for name in launch.names))
            call = self.kernels.add_loop(kernels[:cut], step.flag, kernels[cut:], step.swaps)
            access = Access(tuple(buffer for launch in launches for buffer in launch.access.reads))
            stored = tuple(store.address.buffer for kernel in kernels for store in kernel.stores)
            faults = tuple(map(_fault, launches))
            fault = Faults(faults) if any(faults) else None
            self._add_call(call, names, access._replace(writes=stored), swaps=tuple(swaps), fault=fault)
            leave = self._jump(Opcode.JUMP_UNLESS, [step.flag])
        else:
            self._add_nested(step.condition)
            leave = self._jump(Opcode.JUMP_UNLESS, [step.flag])
            self._add_nested(step.body)
            for pair, slots in zip(step.swaps, swaps, strict=True):
                self._append(Task(Opcode.SWAP, slots, swaps=(slots,)), Access(writes=pair))
        self._swaps += [(old.root, new.root) for old, new in step.swaps]
        self.tasks.append(Task(Opcode.JUMP, (start,)))
        self._land(leave)
        for buffer, lifetime in self._lifetimes.items():
            if lifetime.first < start <= lifetime.last:  # the next iteration needs it too
                self._lifetimes[buffer] = lifetime._replace(last=len(self.tasks) - 1, uses=-1)

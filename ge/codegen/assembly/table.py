"""From a schedule's steps to the rows of the task table, with a slot and a lifetime for each buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from ge import errors
from ge.codegen.assembly.kernels import Argument, Call, KernelSet
from ge.codegen.loopir import Address, Kernel, Store, Term, terms
from ge.codegen.loopir.terms import Apply, Check, Index
from ge.codegen.schedule.steps import Buffer, CallOut, Launch, ReadSize, Repeat, Step, Switch
from ge.codegen.vector import lanes, nest
from ge.device.abi import Opcode, Slot
from ge.device.memory.hbm import Lifetime
from ge.device.memory.ordering import Access
from ge.device.runtime.program import Fault, Faults, HostCall, Load, Raised, Task
from ge.errors import UnsupportedError
from ge.graph import Dim, Symbol, TensorType, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import BOOL, I64, with_parts
from ge.ops.core import primitives as p
from ge.ops.core.operands import OPS, leaves
from ge.ops.flow.assertions import verify, verify_size
from ge.ops.flow.custom_call import custom_call
from ge.ops.nn.trees import descend


def room(buffer: Buffer) -> Dim:
    """The bytes that a buffer is given. If its size is local, they are for the largest that it can be."""
    if not dims.local_sizes(nbytes := buffer.type.nbytes):
        return nbytes
    if nominal(most := dims.maximum(dims.greatest(nbytes), 0)) >= dims.UNBOUNDED // 4:
        cause = f"{buffer.name} has a size that is read within a branch or a loop, and has no bound"
        raise UnsupportedError(cause, "Use np.where with a mask, or work the size out beforehand.")
    return most


def _fault(launch: Launch) -> Fault | Raised | None:
    node = launch.node
    if node.op is verify:
        return Raised(**node.attrs, source=node.source)
    if node.op is verify_size:
        return Raised(getattr(errors, node.attrs["error"]), node.attrs["message"], node.source)
    if not launch.kernel.find(Check):
        return None
    if dims.local_sizes(node.attrs["low"], node.attrs["high"]):  # their values are gone when the run has stopped
        return Raised(node.attrs["error"], "an index or a size is out of range", node.source)
    op, _, number = node.name.rpartition("_")  # a name that ge made up says no more than the op
    return Fault(**node.attrs, source=node.source, subject=op if op in OPS and number.isdecimal() else node.name)


def _counting(loop: Repeat, counter: Symbol) -> tuple[Launch, Repeat]:
    """What sets a counter in memory to 0, and the loop with a condition that counts there."""
    node, count = loop.node, Buffer(TensorType(I64, ()), name="step")
    flag = Buffer(TensorType(BOOL, ()), name="goes on")

    def launch(*stores: tuple[Buffer, Term]) -> Launch:
        return Launch(node, Kernel((), tuple(Store(Address(buffer, 0), x) for buffer, x in stores)), (node.name,))

    goes_on = Apply(BOOL, (Index(I64, (), counter), Index(I64, (), loop.trips)), p.lt)
    goes_on = Apply(BOOL, (goes_on, terms.Load(BOOL, (), loop.flag, 0)), p.bit_and) if loop.flag else goes_on
    condition: list[Step] = [ReadSize(counter, count), launch((flag, goes_on), (count, Index(I64, (), counter + 1)))]
    return launch((count, Index(I64, (), 0))), replace(loop, condition=condition, flag=flag, counter=None)


class Table:
    def __init__(self, kernels: KernelSet, arrays: Sequence[Buffer]) -> None:
        self.kernels = kernels
        self.tasks: list[Task] = []
        self.free_slots = itertools.count(Slot.ARRAYS)
        self.slots = {buffer: next(self.free_slots) for buffer in arrays}
        self.size_slots: dict[str, int] = {}
        self.late_sizes: dict[str, int] = {}  # the stage that each one opens
        self.local_sizes: dict[str, int] = {}  # the slots that the run fills itself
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

    def _size_slot(self, name: str) -> int:
        if name not in self.size_slots:
            self.size_slots[name] = next(self.free_slots)
        return self.size_slots[name]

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
            late = {symbol.name for symbol in dims.symbols(room(buffer)) if symbol.name.startswith("?")}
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
            self._add_size(step)
        elif step.node.op is custom_call:
            call, raises = self.kernels.add_custom(step.node, step.buffers)
            self._add_call(call, (step.node.name,), step.access, fault=raises)
        elif step.node.op is descend:
            self._add_call(self.kernels.add_trees(step.node, step.buffers), (step.node.name,), step.access)
        else:
            self._add_host_call(step)

    def _add_nested(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.add(step)

    def _add_size(self, step: ReadSize) -> None:
        name, slot = step.size.name, self._slot(step.buffer)
        if step.size.limit is None:
            self.late_sizes[name] = len(self.late_sizes) + 1
            self._append(Task(Opcode.READ_SIZE, (slot,), name=name), Access((step.buffer,)))
        else:
            self.local_sizes[name] = self._size_slot(name)
            self._append(Task(Opcode.BIND_SIZE, (slot, self.local_sizes[name])), Access((step.buffer,)))

    def _add_host_call(self, step: CallOut) -> None:
        node = step.node
        types = [value.type for value in (*node.inputs, *node.outputs)]
        for position in node.attrs["paired"]:
            types[position] = TensorType(with_parts(types[position].dtype), types[position].shape[:-1])
        inputs, outputs = tuple(types[: len(node.inputs)]), tuple(types[len(node.inputs) :])
        given = (x for x in leaves(node.attrs["settings"]) if isinstance(x, dims.Expr))
        used = dims.local_sizes(*given, *(size for item in (*inputs, *outputs) for size in item.shape))
        local_sizes = tuple(sorted((size.name, self.local_sizes[size.name]) for size in used))
        call = HostCall(node.attrs["name"], node.attrs["settings"], inputs, outputs, local_sizes, node.source)
        slots = tuple(map(self._slot, step.buffers))
        self._append(Task(Opcode.HOST, slots, name=node.name, unit="host", ops=(node.name,), host=call), step.access)

    def _add_launch(self, step: Launch) -> None:
        if step.forked:
            self._fork = range(len(self.tasks), len(self.tasks) + 1 + step.forked)
            self._loads, self._through, self._tails = [], {}, {}
            self.tasks.append(Task(Opcode.FORK))
        row = self._rows[step] = len(self.tasks)
        waits = tuple(self._rows[other] for other in step.waits)
        call = self.kernels.add_chain(step) if step.borders or step.reader else self.kernels.add(step.kernel)
        self._add_call(call, step.names, step.access, fault=_fault(step), stream=step.stream, waits=waits)
        if row in self._fork:
            within = tuple(other - self._fork.start - 1 for other in waits if other in self._fork)
            self._loads.append(Load(step.stream, within, lanes.work(step.kernel), step.kernel.is_divisible))
        if row + 1 == self._fork.stop:
            switch = self.forks.get(loads := tuple(self._loads)) or self.forks.setdefault(loads, next(self.free_slots))
            self.tasks[self._fork.start] = Task(Opcode.FORK, (row + 1, switch))

    def _add_call(self, call: Call, names: tuple[str, ...], access: Access, **details: Any) -> None:
        def word(argument: Argument) -> int:
            if isinstance(argument, Buffer):
                return self._slot(argument)
            return self._size_slot(argument) if isinstance(argument, str) else argument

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
        if len(step.branches) == 1:  # streams join at a jump, and its tasks have streams of their own
            self._land(self._jump(Opcode.JUMP))
        for number, branch in enumerate(step.branches[:-1]):
            skip = self._jump(Opcode.JUMP_UNLESS_EQUAL, [step.selector], number)
            self._add_nested(branch)
            exits.append(self._jump(Opcode.JUMP))
            self._land(skip)
        self._add_nested(step.branches[-1])
        for jump in exits or [self._jump(Opcode.JUMP)]:
            self._land(jump)

    def _add_nest(self, loop: Repeat) -> None:
        call, function = self.kernels.add_nest(loop)
        names = tuple(dict.fromkeys([loop.node.name, *(name for launch in function.kernels for name in launch.names)]))
        written = tuple(store.address.buffer for launch in function.kernels for store in launch.kernel.stores)
        reads = tuple(buffer for buffer in function.buffers if all(buffer is not other.root for other in written))
        faults = tuple(map(_fault, function.kernels))
        swaps = tuple((self._slot(old), self._slot(new)) for old, new in function.swaps)
        self._swaps += function.swaps
        self._add_call(call, names, Access(reads, written), swaps=swaps, fault=Faults(faults) if any(faults) else None)

    def _add_loop(self, step: Repeat) -> None:
        if nest.suits(step):
            self._add_nest(step)
            return
        if step.counter:
            reset, step = _counting(step, step.counter)
            self._add_call(self.kernels.add(reset.kernel), reset.names, reset.access)  # on no stream, so they all join
        start = len(self.tasks)
        self._add_nested(step.condition)
        leave = self._jump(Opcode.JUMP_UNLESS, [cast(Buffer, step.flag)])
        self._add_nested(step.body)
        for pair in step.swaps:
            slots = self._slot(pair[0]), self._slot(pair[1])
            self._append(Task(Opcode.SWAP, slots, swaps=(slots,)), Access(writes=pair))
        self._swaps += [(old.root, new.root) for old, new in step.swaps]
        self.tasks.append(Task(Opcode.JUMP, (start,)))
        self._land(leave)
        for buffer, lifetime in self._lifetimes.items():
            if lifetime.first < start <= lifetime.last:  # the next iteration needs it too
                self._lifetimes[buffer] = lifetime._replace(last=len(self.tasks) - 1, uses=-1)

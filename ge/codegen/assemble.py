"""From a graph of primitives to a `Program`: the task table, the slots, and the buffers' lifetimes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence

from ge.codegen import bursts, cache, reductions, runtime
from ge.codegen.kernels import Argument, Call, KernelSet
from ge.codegen.loops import nominal
from ge.codegen.schedule import Buffer, CallOut, Launch, ReadSize, Repeat, Step, Switch, outermost
from ge.device.abi import Opcode, Slot
from ge.device.hbm import Allocation, Arena
from ge.device.host import Target
from ge.device.program import Fault, HostCall, Output, Program, Raises, Stage, Task
from ge.errors import UnsupportedError
from ge.graph import dims
from ge.graph.dims import Dim, Symbol
from ge.graph.ir import Graph
from ge.log import progress
from ge.options import Options


def assemble(
    graph: Graph, options: Options, target: Target, donated: Collection[int] = (), with_code: bool = True
) -> Program:
    """Without code, the program cannot run, but has the same tasks and memory."""
    progress.get()("Fusing", 0, 1)
    graph, reuse_memory = reductions.prepare(graph), not options.disable_reuse_memory
    inputs, schedule = outermost(graph, options, donated)
    donors = [inputs.index(buffer) if buffer.is_input else None for buffer in schedule.outputs]
    arrays = [*inputs, *(Buffer(buffer.type) if buffer.is_input else buffer for buffer in schedule.outputs)]
    table = _Table(KernelSet(target, with_code), arrays)
    for done, step in enumerate(schedule.steps, 1):
        table.add([step])
        progress.get()("Compiling kernels", done, len(schedule.steps))
    table.tasks.append(Task(Opcode.END))

    allocations = [
        Allocation(table.slots[buffer], *(lifetime if reuse_memory else (0, len(table.tasks))), buffer.type.nbytes)
        for buffer, lifetime in table.lifetimes().items()
    ]
    typical = {symbol.name: nominal(symbol) for symbol in dims.symbols(*(a.nbytes for a in allocations))}
    stages = tuple(
        Stage(
            {name: slot for name, slot in table.size_slots.items() if table.stage(Symbol(name)) == stage},
            tuple(guard for guard in graph.guards if table.stage(guard.margin) == stage),
            Arena.plan([a for a in allocations if table.stage(a.nbytes) == stage], typical),
        )
        for stage in range(len(table.late_sizes) + 1)
    )
    return Program(
        inputs=tuple(value.type for value in graph.inputs),
        outputs=tuple(
            Output(v.type, table.stage(*v.type.shape), d) for v, d in zip(graph.outputs, donors, strict=True)
        ),
        overwritten=tuple(sorted(schedule.overwritten.union(donor for donor in donors if donor is not None))),
        tasks=tuple(table.tasks),
        stages=stages,
        constants={slot: buffer.contents for buffer, slot in table.slots.items() if buffer.contents is not None},
        packings={table.slots[buffer]: packing for buffer, packing in table.kernels.packings.items()},
        slot_count=next(table.free_slots),
        scratch_bytes=table.kernels.scratch_bytes,
        kernels=tuple(table.kernels.objects.values()),
        executor=tuple(cache.object_code(name, target, emit) for name, emit in runtime.FUNCTIONS if with_code),
    )


class _Table:
    def __init__(self, kernels: KernelSet, arrays: Sequence[Buffer]) -> None:
        self.kernels = kernels
        self.tasks: list[Task] = []
        self.free_slots = itertools.count(Slot.ARRAYS)
        self.slots = {buffer: next(self.free_slots) for buffer in arrays}
        self.size_slots: dict[str, int] = {}
        self.late_sizes: dict[str, int] = {}  # the stage that each one opens
        self._arrays = set(arrays)
        self._uses: dict[Buffer, tuple[int, int]] = {}
        self._swaps: list[tuple[Buffer, Buffer]] = []

    def stage(self, *sizes: Dim) -> int:
        return max((self.late_sizes.get(symbol.name, 0) for symbol in dims.symbols(*sizes)), default=0)

    def _use(self, buffer: Buffer) -> int:
        """The slot of a buffer that the next task touches."""
        buffer, now = buffer.root, len(self.tasks)
        late = {symbol.name for symbol in dims.symbols(*buffer.type.shape) if symbol.name.startswith("?")}
        assert late <= self.late_sizes.keys(), "a buffer is used before it has a size"
        if buffer not in self.slots:
            self.slots[buffer] = next(self.free_slots)
        self._uses[buffer] = (self._uses.get(buffer, (now,))[0], now + 1)
        return self.slots[buffer]

    def lifetimes(self) -> dict[Buffer, tuple[int, int]]:
        """Of the arena's buffers. Those that trade addresses live as long as any of them."""
        spans = {b: span for b, span in self._uses.items() if b.contents is None and b not in self._arrays}
        while uneven := [(a, b) for a, b in self._swaps if spans[a] != spans[b]]:
            for a, b in uneven:
                spans[a] = spans[b] = (min(spans[a][0], spans[b][0]), max(spans[a][1], spans[b][1]))
        return spans

    def add(self, steps: Iterable[Step], is_nested: bool = False) -> None:
        for step in steps:
            if isinstance(step, Launch):
                self._add_launch(step)
            elif isinstance(step, Switch):
                self._add_switch(step)
            elif isinstance(step, Repeat):
                self._add_loop(step)
            elif isinstance(step, CallOut) and step.node.type == "custom_call":
                self._add_custom_call(step)
            elif isinstance(step, CallOut):
                self._add_host_call(step)
            elif is_nested:
                raise UnsupportedError(
                    "a size that depends on data cannot be read inside a branch or a loop",
                    "Use np.where with a mask, or move the selection outside.",
                )
            else:
                self._add_read(step)

    def _add_read(self, step: ReadSize) -> None:
        self.late_sizes[step.name] = len(self.late_sizes) + 1
        self.tasks.append(Task(Opcode.READ_SIZE, (self._use(step.buffer),), name=step.name))

    def _add_host_call(self, step: CallOut) -> None:
        node = step.node
        inputs, outputs = (tuple(value.type for value in values) for values in (node.inputs, node.outputs))
        call = HostCall(node.attrs["name"], node.attrs["settings"], inputs, outputs)
        slots = tuple(map(self._use, step.buffers))
        self.tasks.append(Task(Opcode.HOST, slots, name=node.name, unit="host", ops=(node.name,), host=call))

    def _add_custom_call(self, step: CallOut) -> None:
        call, raises = self.kernels.add_custom(step.node, step.buffers)
        self._add_call(call, (step.node.name,), raises)

    def _add_launch(self, step: Launch) -> None:
        fault = Fault(**step.node.attrs, source=step.node.source) if step.kernel.find("check") else None
        self._add_call(self.kernels.add(step.kernel), step.names, fault)

    def _add_call(self, call: Call, names: tuple[str, ...], fault: Fault | Raises | None = None) -> None:
        def word(argument: Argument) -> int:
            if isinstance(argument, str) and argument not in self.size_slots:
                self.size_slots[argument] = next(self.free_slots)
            if isinstance(argument, Buffer):
                return self._use(argument)
            return self.size_slots[argument] if isinstance(argument, str) else argument

        operands = tuple(map(word, call.arguments))
        self.tasks.append(Task(Opcode.KERNEL, operands, call.function, names[0], call.unit, names, fault))

    def _jump(self, opcode: Opcode, *operands: int) -> int:
        """Add a jump, which `_land` gives its target later."""
        self.tasks.append(Task(opcode, (0, *operands)))
        return len(self.tasks) - 1

    def _land(self, jump: int) -> None:
        self.tasks[jump] = self.tasks[jump]._replace(operands=(len(self.tasks), *self.tasks[jump].operands[1:]))

    def _add_switch(self, step: Switch) -> None:
        exits = []
        for number, branch in enumerate(step.branches[:-1]):
            skip = self._jump(Opcode.JUMP_UNLESS_EQUAL, self._use(step.selector), number)
            self.add(branch, is_nested=True)
            exits.append(self._jump(Opcode.JUMP))
            self._land(skip)
        self.add(step.branches[-1], is_nested=True)
        for jump in exits:
            self._land(jump)

    def _add_loop(self, step: Repeat) -> None:
        start = len(self.tasks)
        launches = [item for item in (*step.condition, *step.body) if isinstance(item, Launch)]
        kernels, cut = [launch.kernel for launch in launches], len(step.condition)
        if len(launches) == cut + len(step.body) and bursts.suits(kernels):
            names = tuple(dict.fromkeys(name for launch in launches for name in launch.names))
            self._add_call(self.kernels.add_burst(kernels[:cut], step.flag, kernels[cut:], step.swaps), names)
            leave = self._jump(Opcode.JUMP_UNLESS, self._use(step.flag))
        else:
            self.add(step.condition, is_nested=True)
            leave = self._jump(Opcode.JUMP_UNLESS, self._use(step.flag))
            self.add(step.body, is_nested=True)
            for old, new in step.swaps:
                self.tasks.append(Task(Opcode.SWAP, (self._use(old), self._use(new))))
        self._swaps += [(old.root, new.root) for old, new in step.swaps]
        self.tasks.append(Task(Opcode.JUMP, (start,)))
        self._land(leave)
        for buffer, (first, end) in self._uses.items():
            if first < start < end:  # the next iteration needs it too
                self._uses[buffer] = (first, len(self.tasks))

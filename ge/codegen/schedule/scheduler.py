"""From fused kernels to steps over buffers: their order, what is updated in place, and how control flows."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from ge.codegen.fusion.fuser import Fused, fuse
from ge.codegen.loopir import Address, Kernel, Store, extent, loads_in, volume, walk
from ge.codegen.loopir.terms import Argsort, Check, Index, Load
from ge.codegen.schedule import chains, dependence, promotion
from ge.codegen.schedule.steps import Buffer, CallOut, Launch, ReadSize, Repeat, Step, Switch, runs
from ge.device.memory import ordering, streams
from ge.device.memory.ordering import Access
from ge.graph import CONST, Graph, Node, Symbol, TensorType, Value, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import I64
from ge.ops.core import primitives as p
from ge.ops.core.host import host_call
from ge.ops.flow.assertions import verify_size
from ge.ops.flow.control import case, earlier_versions, repeat, updated_operands
from ge.ops.flow.custom_call import custom_call
from ge.ops.nn.trees import descend
from ge.options import Options

_COPIED_BYTES = 256  # a loop swaps larger states. A smaller one stays where it is, which may be in registers.


def _copy(node: Node, source: Buffer, destination: Buffer) -> Launch:
    position = Symbol("#0", destination.type.size)
    load = Load(source.type.dtype, (), source, position)
    return Launch(node, Kernel((position,), (Store(Address(destination, position), load),)), (node.name,))


def _size_check(node: Node, result: Buffer) -> Launch:
    check = Check(I64, (Index(I64, (), node.attrs["margin"]),), 0, 2**63 - 1)
    return Launch(node, Kernel((), (Store(Address(result, 0), check),)), (node.name,))


def _in_two_steps(launch: Launch) -> list[Launch]:
    """An update that computes all its values before it writes any."""
    kernel, (store,) = launch.kernel, launch.kernel.stores
    loops = kernel.nest + store.nest
    values = Buffer(TensorType(store.value.dtype, tuple(map(extent, loops))), name=launch.node.name)
    place = Address(values, dims.flatten(loops, values.type.shape))
    compute = Kernel(kernel.nest, (Store(place, store.value, store.nest),))
    write = Kernel(loops, (replace(store, value=Load(store.value.dtype, (), *place), nest=()),))
    write = replace(write, is_serial=kernel.is_serial, apart=kernel.apart)
    return [replace(launch, kernel=compute), replace(launch, kernel=write)]


def _may_overwrite(kernel: Kernel[Buffer], store: Store[Buffer], root: Buffer) -> bool:
    """Whether the kernel reads each element of `root` just where `store` writes, and never afterwards."""
    loads = [term for term in kernel.loads if term.buffer.root is root]
    factors = walk(factor for product in kernel.products for factor in product.args)
    is_last_loop = all(other.nest == store.nest for other in kernel.stores if other.nest)
    places = {other.address.offset for other in kernel.stores if other.address.buffer is store.address.buffer}
    return is_last_loop and all(load.offset in places and load not in factors for load in loads)


def _writes_pairs(kernel: Kernel[Buffer], result: Buffer) -> bool:
    """Whether the kernel fills all of a concat, two neighbours at each point, as it does with complex numbers."""
    offsets = [store.address.offset for store in kernel.stores if store.address.buffer is result]
    is_plain = len(offsets) == 2 and not kernel.inner_nests and not kernel.products
    return is_plain and offsets[1] - offsets[0] == 1 and 2 * volume(kernel.nest) == result.type.size


def _recent_ancestors(needs: ordering.Needs) -> Iterator[int]:
    """For each task, a bit mask of what it depends on, directly or not. Bit k stands for the task k before it."""
    found: list[int] = []
    for task, earlier in enumerate(needs):
        bits = 1
        for other in earlier:
            bits |= found[other] << (task - other) if task - other < streams.WINDOW else 0
        found.append(bits & ((1 << streams.WINDOW) - 1))
        yield found[-1]


class Schedule:
    """The steps of one graph. It may write over the inputs in `donated`, and over its own dead buffers.

    `may_return(input, output)` says, by position, whether an output may stay in a donated input's buffer. Every
    other output ends up in a buffer of its own.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Buffer],
        options: Options,
        donated: Collection[int] = (),
        may_return: Callable[[int, int], bool] = lambda position, output: False,
        is_outermost: bool = False,
    ) -> None:
        units, self._storage = fuse(graph)
        self._options = options
        self._buffers = dict(zip(graph.inputs, inputs, strict=True))
        self._borrowed = {buffer.root for buffer in inputs}
        self._donated = {inputs[position].root: position for position in donated}
        self._may_return = may_return
        self.overwritten: set[int] = set()
        self.steps: list[Step] = []

        results = [self._buffer(value) for value in graph.outputs]
        self._output_positions = {buffer: position for position, buffer in enumerate(results)}
        # The output that each buffer will become, through updates in place.
        self._destinations = {
            self._buffer(version): position
            for position, value in enumerate(graph.outputs)
            for version in earlier_versions(value)
        } | self._output_positions
        units = self._in_low_memory_order(
            [u._replace(kernel=u.kernel and u.kernel.rewritten(relocate=self._locate)) for u in units]
        )
        accesses = [self._access(unit) for unit in units]
        self._readers: defaultdict[Buffer, list[float]] = defaultdict(list)
        for turn, access in enumerate(accesses):
            for buffer in access.reads:
                self._readers[buffer].append(turn)
        for buffer in results:
            self._readers[buffer].append(math.inf)
        self._unread = [x for x in inputs if is_outermost and x in self._donated and x not in self._readers]
        for self._now, self._ancestors in enumerate(_recent_ancestors(ordering.dependences(accesses))):
            self._add(units[self._now], accesses[self._now].reads)

        self.outputs: list[Buffer] = []
        known = dims.symbols(*(dim for value in graph.inputs for dim in value.type.shape))
        for position, (value, buffer) in enumerate(zip(graph.outputs, results, strict=True)):
            root = buffer.root
            is_own = self._is_temporary(root)
            if is_outermost:  # an output's array stays where it is, and exists only once its sizes are known
                is_own &= not root.is_swapped and dims.symbols(*value.type.shape) <= known | dims.symbols(
                    *root.type.shape
                )
            is_returned = root in self._donated and may_return(self._donated[root], position)
            if not (is_own or is_returned) or root in self.outputs:
                root = Buffer(value.type, name=value.node.name)
                self.steps.append(_copy(value.node, buffer, root))
            self.outputs.append(root)
        self.steps = [step for step in self.steps if not (isinstance(step, Launch) and step.kernel.is_empty)]

    def _buffer(self, value: Value) -> Buffer:
        value = self._storage.get(value, value)
        if value not in self._buffers:
            node = value.node
            contents = node.attrs["value"] if node.op is CONST else None
            self._buffers[value] = Buffer(value.type, contents, node.name, is_pieced=node.op is p.concat)
        return self._buffers[value]

    def _locate(self, address: Address[Value]) -> Address[Buffer]:
        return Address(self._buffer(address.buffer), address.offset)

    def _access(self, unit: Fused) -> Access:
        """The buffers that a unit reads and writes. The last read of a scatter is the array that it updates."""
        node, kernel, names = unit
        if kernel is None:
            return Access(tuple(map(self._buffer, node.inputs)), tuple(map(self._buffer, node.outputs)))
        access = Launch(node, kernel, names).access
        return access._replace(reads=(*access.reads, self._buffer(node.inputs[0]))) if node.op is p.scatter else access

    def _is_temporary(self, buffer: Buffer) -> bool:
        return buffer.root.contents is None and buffer.root not in self._borrowed

    def _in_low_memory_order(self, units: Sequence[Fused]) -> list[Fused]:
        """An order of the kernels that keeps few bytes live. None crosses a branch, a loop or a call."""
        accesses = [self._access(unit) for unit in units]
        # What may be updated in place is as good as written by its last reader, which so stays the last.
        updated = {a.reads[-1] for u, a in zip(units, accesses, strict=True) if u.node.op is p.scatter}
        last_readers = {buffer: turn for turn, access in enumerate(accesses) for buffer in access.reads}
        for buffer, turn in last_readers.items():
            if buffer in updated or buffer.root in self._donated:
                accesses[turn] = accesses[turn]._replace(writes=(*accesses[turn].writes, buffer))

        def nbytes(buffer: Buffer) -> int:
            return nominal(buffer.type.nbytes) * (self._is_temporary(buffer) and buffer not in self._output_positions)

        order: list[int] = []
        for is_fixed, group in itertools.groupby(range(len(units)), lambda turn: units[turn].kernel is None):
            turns = list(group)
            if not is_fixed:
                run = [accesses[turn] for turn in turns]
                turns = [
                    turns[k]
                    for k in ordering.low_memory_order(ordering.dependences(run), ordering.temporaries(run, nbytes))
                ]
            order += turns
        return [units[turn] for turn in order]

    def _is_last_use(self, buffer: Buffer) -> bool:
        """Whether this step is the last to read `buffer`, and may write over it."""
        is_writable = buffer.root in self._donated or self._is_temporary(buffer)
        return is_writable and self._readers[buffer][-1] == self._now

    def _take_over(self, source: Buffer, result: Buffer) -> None:
        result.merge_into(source)
        if source.root in self._donated:
            self.overwritten.add(self._donated[source.root])

    def _can_take_over(self, source: Buffer, reads: Sequence[Buffer]) -> bool:
        """Whether this step is the last use of `source`, and has it only once among its `reads`."""
        return self._is_last_use(source) and sum(buffer.root is source.root for buffer in reads) == 1

    def _start_from(self, node: Node, source: Buffer, result: Buffer, reads: Sequence[Buffer]) -> None:
        """Give `result` the contents of `source`: in place, if it can be."""
        if self._can_take_over(source, reads) and not (result.is_swapped and source.root.is_input):
            self._take_over(source, result)
        else:
            self.steps.append(_copy(node, source, result))

    def _add(self, unit: Fused, reads: Sequence[Buffer]) -> None:
        node, kernel, names = unit
        if kernel is not None and node.op is p.scatter:
            self._add_update(Launch(node, kernel, names), reads[-1])
        elif kernel is not None:
            self._work_in_place(kernel, reads)
            self.steps.append(Launch(node, kernel, names))
        elif node.op is p.read_size:
            self.steps.append(ReadSize(cast(Symbol, node.outputs[0].type.shape[0]), reads[0]))
        elif node.op is verify_size:
            self.steps.append(_size_check(node, self._buffer(node.outputs[0])))
        elif node.op in (host_call, custom_call, descend):
            self.steps.append(CallOut(node, [*reads, *map(self._buffer, node.outputs)]))
        elif node.op is case:
            self._add_switch(node, reads)
        else:
            self._add_loop(node, reads)

    def _add_update(self, launch: Launch, base: Buffer) -> None:
        (store,), result = launch.kernel.stores, self._buffer(launch.node.outputs[0])
        self._start_from(launch.node, base, result, [base, *(load.buffer for load in loads_in(walk(store.lookups)))])
        is_safe = dependence.can_update_in_place(launch.kernel, result.root)
        self.steps += [launch] if is_safe else _in_two_steps(launch)

    def _work_in_place(self, kernel: Kernel[Buffer], reads: Sequence[Buffer]) -> None:
        """Write each result over a dead operand or an unread input, where that is safe. Donated ones come first."""
        unread = (x for x in self._unread if self._donated[x] not in self.overwritten)
        dead = (*unread, *filter(self._is_last_use, dict.fromkeys(reads)))
        sources = sorted(dead, key=lambda item: item.root not in self._donated)
        for store in kernel.stores:
            result = store.address.buffer
            is_whole = result.root is result and (not result.is_pieced or _writes_pairs(kernel, result))
            for source in sources if is_whole and not kernel.find(Argsort) else ():
                if self._suits(source, result) and _may_overwrite(kernel, store, source.root):
                    self._take_over(source, result)
                    result.is_pieced = False  # so that it waits for those that still read the source
                    sources = [other for other in sources if other.root is not source.root]
                    break

    def _suits(self, source: Buffer, result: Buffer) -> bool:
        root = source.root
        if root in self._donated:
            position = self._destinations.get(result)
            return position is not None and root.type == result.type and self._may_return(self._donated[root], position)
        is_alike = (root.type.dtype, root.type.size) == (result.type.dtype, result.type.size)
        # Waiting for a reader that the result does not depend on would undo the streams.
        is_awaited = all(self._ancestors >> int(self._now - reader) & 1 for reader in self._readers[source])
        return is_alike and is_awaited and not root.is_swapped and not self._options.disable_reuse_memory

    def _add_switch(self, node: Node, reads: Sequence[Buffer]) -> None:
        """A result that some branch makes by updating an input lies in that input's place, whichever branch runs."""
        selector, *inputs = reads
        homes = {
            output: node.inputs[1:].index(operand)
            for output, operand in updated_operands(node).items()
            if self._can_take_over(self._buffer(operand), reads)
        }
        branches = [
            Schedule(branch, inputs, self._options, homes.values(), lambda at, output: homes.get(output) == at)
            for branch in node.attrs["branches"]
        ]
        for output, value in enumerate(node.outputs):
            result = self._buffer(value)
            if output in homes:
                self._take_over(inputs[homes[output]], result)
            for branch in branches:
                if output not in homes:
                    branch.outputs[output].merge_into(result)
                elif branch.outputs[output].root is not result.root:
                    branch.steps.append(_copy(node, branch.outputs[output], result))
        self.steps.append(Switch(selector, [branch.steps for branch in branches]))

    def _add_loop(self, node: Node, initial: Sequence[Buffer]) -> None:
        carried, graph = [self._buffer(value) for value in node.outputs], node.attrs["body"]
        inputs = [*carried, *initial[len(carried) :]]
        if node.op is repeat:
            inputs.append(Buffer(step := graph.inputs[-1].type))
            loop = Repeat(node, [], carried[0] if node.attrs["stops"] else None, [], [], carried, step.shape[0])
        else:
            condition = Schedule(node.attrs["cond"], inputs, self._options)
            loop = Repeat(node, condition.steps, condition.outputs[0], [], [], carried)
        body = Schedule(graph, inputs, self._options, range(len(carried)), operator.eq)
        loop.body = body.steps
        for old, new in zip(carried, body.outputs, strict=True):
            if new is not old and dims.is_nonnegative(_COPIED_BYTES - old.type.nbytes):
                loop.body.append(_copy(node, new, old))
            elif new is not old:
                old.is_swapped = new.is_swapped = True
                loop.swaps.append((old, new))
        for k, result in enumerate(carried):  # of several that start alike, the last needs no copy
            self._start_from(node, initial[k], result, initial[k:])
        launches = promotion.promoted(loop)
        self.steps += [loop] if launches is None else launches


def _assign_streams(schedule: Schedule, inputs: Sequence[Buffer]) -> None:
    found = [(run, [launch.access.mapped(lambda b: b.root) for launch in run]) for run in runs(schedule.steps)]
    touching = Counter(buffer for _, run in found for buffer in {b for access in run for b in access.buffers})
    touching.update([*inputs, *schedule.outputs])

    def nbytes(buffer: Buffer) -> int:
        return nominal(buffer.type.nbytes) * (buffer.contents is None and touching[buffer] == 1)

    for launches, accesses in found:
        if any(x.node.op is verify_size or dims.local_sizes(*x.kernel.expressions()) for x in launches):
            continue  # whether a fork pays is decided before the run, and nothing may pass a check of sizes
        places = streams.assign(ordering.dependences(accesses), ordering.temporaries(accesses, nbytes))
        for launch, place in zip(launches, places, strict=True):
            launch.stream, launch.waits = place.stream, tuple(launches[other] for other in place.waits)
        for fork in streams.forks(places):
            launches[fork.start].forked = len(fork)


def outermost(
    graph: Graph, options: Options, donated: Collection[int] = (), for_host: bool = False
) -> tuple[list[Buffer], Schedule]:
    """The inputs' buffers and the schedule of a whole graph of primitives.

    If `donated` is a mapping, it gives the one output that each of those inputs may become, or None for any.
    """
    inputs = [Buffer(value.type, name=value.node.name, is_input=True) for value in graph.inputs]
    wanted = donated if isinstance(donated, Mapping) else {}

    def may_return(position: int, output: int) -> bool:
        return wanted.get(position) in (None, output) and graph.inputs[position].type == graph.outputs[output].type

    schedule = Schedule(graph, inputs, options, donated, may_return, is_outermost=True)
    if for_host:
        schedule.steps = chains.chained(schedule.steps, [*inputs, *schedule.outputs])
    if not options.enable_single_stream:
        _assign_streams(schedule, inputs)
    return inputs, schedule

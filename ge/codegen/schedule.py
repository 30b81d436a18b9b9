"""From fused kernels to steps over buffers: what is updated in place, what is copied, and how control flows."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ge.codegen.fusion import fuse
from ge.codegen.loops import Address, Kernel, Store, Terms
from ge.graph import dims
from ge.graph.constants import Array
from ge.graph.dims import Symbol
from ge.graph.ir import Graph, Node, TensorType, Value
from ge.options import Options


@dataclass(eq=False)
class Buffer:
    type: TensorType
    contents: Array | None = None  # of a constant
    is_input: bool = False  # of the whole program
    is_swapped: bool = False  # a loop exchanges its address with another's, so it must lie in the arena
    _merged: Buffer | None = None

    @property
    def root(self) -> Buffer:
        """The buffer whose memory this one is."""
        buffer = self
        while buffer._merged is not None:
            buffer = buffer._merged
        if buffer is not self:
            self._merged = buffer
        return buffer

    def merge_into(self, other: Buffer) -> None:
        other.root.is_swapped |= self.root.is_swapped
        self.root._merged = other.root


@dataclass(eq=False)
class Launch:
    node: Node
    kernel: Kernel
    names: tuple[str, ...]
    stream: int = 0
    waits: tuple[Launch, ...] = ()  # earlier launches on other streams


@dataclass
class Switch:
    selector: Buffer
    branches: list[list[Step]]


@dataclass
class Repeat:
    condition: list[Step]
    flag: Buffer
    body: list[Step]
    swaps: list[tuple[Buffer, Buffer]] = field(default_factory=list)


@dataclass
class ReadSize:
    name: str
    buffer: Buffer


@dataclass
class CallOut:
    """A NumPy function on the host, or a custom op's own code."""

    node: Node
    buffers: list[Buffer]  # the inputs, and then the outputs


Step: TypeAlias = Launch | Switch | Repeat | ReadSize | CallOut


def _copy(node: Node, source: Buffer, destination: Buffer) -> Launch:
    position = Symbol("#0", destination.type.size)
    load = Terms().make("load", source.type.dtype, (), Address(source, position))
    return Launch(node, Kernel((position,), (Store(Address(destination, position), load),)), (node.name,))


class Schedule:
    """The steps of one graph. It may write over the inputs in `donated`, and over its own dead buffers.

    `may_return(input, output)` says, by position, whether an output may stay in a donated input's buffer. Every
    other output ends up in a buffer of its own.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Buffer],
        donated: Collection[int] = (),
        may_return: Callable[[int, int], bool] = lambda position, output: False,
        is_outermost: bool = False,
    ) -> None:
        units, self._storage = fuse(graph)
        self._buffers = dict(zip(graph.inputs, inputs, strict=True))
        self._borrowed = {buffer.root for buffer in inputs}
        self._donated = {inputs[position].root: position for position in donated}
        self._may_return = may_return
        self.overwritten: set[int] = set()
        self.steps: list[Step] = []

        results = [self._buffer(value) for value in graph.outputs]
        self._output_positions = {buffer: position for position, buffer in enumerate(results)}
        launches = [None if u.kernel is None else u.kernel.rewritten(relocate=self._locate) for u in units]
        self._last_read: dict[Buffer, float] = {}
        for self._now, (unit, kernel) in enumerate(zip(units, launches, strict=True)):
            self._last_read.update(dict.fromkeys(self._reads(unit.node, kernel), self._now))
        self._last_read.update(dict.fromkeys(results, math.inf))
        for self._now, (unit, kernel) in enumerate(zip(units, launches, strict=True)):
            self._add(unit.node, kernel, unit.names)

        self.outputs: list[Buffer] = []
        known = dims.symbols(*(dim for value in graph.inputs for dim in value.type.shape))
        for position, (value, buffer) in enumerate(zip(graph.outputs, results, strict=True)):
            root = buffer.root
            is_own = root.contents is None and root not in self._borrowed
            if is_outermost:  # an output's array stays where it is, and exists only once its sizes are known
                is_own &= not root.is_swapped and dims.symbols(*value.type.shape) <= known | dims.symbols(
                    *root.type.shape
                )
            is_returned = root in self._donated and may_return(self._donated[root], position)
            if not (is_own or is_returned) or root in self.outputs:
                root = Buffer(value.type)
                self.steps.append(_copy(value.node, buffer, root))
            self.outputs.append(root)
        self.steps = [step for step in self.steps if not (isinstance(step, Launch) and step.kernel.is_empty)]

    def _buffer(self, value: Value) -> Buffer:
        value = self._storage.get(value, value)
        if value not in self._buffers:
            self._buffers[value] = Buffer(value.type, value.node.attrs["value"] if value.node.type == "Const" else None)
        return self._buffers[value]

    def _locate(self, address: Address) -> Address:
        return Address(self._buffer(address.buffer), address.offset)

    def _reads(self, node: Node, kernel: Kernel | None) -> Iterator[Buffer]:
        yield from (term.detail.buffer for term in kernel.find("load")) if kernel else map(self._buffer, node.inputs)
        if node.type == "scatter":
            yield self._buffer(node.inputs[0])

    def _is_spent(self, buffer: Buffer) -> bool:
        """Whether this step is the last to read `buffer`, and may write over it."""
        root = buffer.root
        is_writable = root in self._donated or (root.contents is None and root not in self._borrowed)
        return is_writable and self._last_read[buffer] == self._now

    def _take_over(self, source: Buffer, result: Buffer) -> None:
        result.merge_into(source)
        if source.root in self._donated:
            self.overwritten.add(self._donated[source.root])

    def _start_from(self, node: Node, source: Buffer, result: Buffer, reads: Sequence[Buffer]) -> None:
        """Give `result` the contents of `source`: in place if it is spent, and only one of this step's `reads`."""
        is_alone = sum(buffer.root is source.root for buffer in reads) == 1
        if self._is_spent(source) and is_alone and not (result.is_swapped and source.root.is_input):
            self._take_over(source, result)
        else:
            self.steps.append(_copy(node, source, result))

    def _add(self, node: Node, kernel: Kernel | None, names: tuple[str, ...]) -> None:
        reads = list(self._reads(node, kernel))
        if kernel is not None:
            if node.type == "scatter":
                self._start_from(node, reads[-1], self._buffer(node.outputs[0]), reads)
            elif node.type != "concat":
                self._reuse_donated(kernel)
            self.steps.append(Launch(node, kernel, names))
        elif node.type == "read_size":
            self.steps.append(ReadSize(node.attrs["name"], reads[0]))
        elif node.type in ("host_call", "custom_call"):
            self.steps.append(CallOut(node, [*reads, *map(self._buffer, node.outputs)]))
        elif node.type == "case":
            self._add_switch(node, reads[0], reads[1:])
        else:
            self._add_loop(node, reads)

    def _reuse_donated(self, kernel: Kernel) -> None:
        """Write an output over a donated input, if the kernel reads each of its elements just where it writes."""
        loads = kernel.find("load")
        taken = set()
        for store in () if kernel.inner_nests else kernel.stores:
            result = store.address.buffer
            for source in dict.fromkeys(term.detail.buffer for term in loads):
                root = source.root
                if root not in self._donated or root in taken or result not in self._output_positions:
                    continue
                offsets = {term.detail.offset for term in loads if term.detail.buffer.root is root}
                fits = root.type == result.type and self._may_return(
                    self._donated[root], self._output_positions[result]
                )
                if fits and offsets == {store.address.offset} and self._is_spent(source):
                    self._take_over(source, result)
                    taken.add(root)
                    break

    def _add_switch(self, node: Node, selector: Buffer, inputs: Sequence[Buffer]) -> None:
        branches = [Schedule(branch, inputs) for branch in node.attrs["branches"]]
        for branch in branches:
            for buffer, value in zip(branch.outputs, node.outputs, strict=True):
                buffer.merge_into(self._buffer(value))
        self.steps.append(Switch(selector, [branch.steps for branch in branches]))

    def _add_loop(self, node: Node, initial: Sequence[Buffer]) -> None:
        carried = [self._buffer(value) for value in node.outputs]
        inputs = [*carried, *initial[len(carried) :]]
        condition = Schedule(node.attrs["cond"], inputs)
        body = Schedule(node.attrs["body"], inputs, range(len(carried)), lambda position, output: position == output)
        swaps = [(old, new) for old, new in zip(carried, body.outputs, strict=True) if new is not old]
        for old, new in swaps:
            old.is_swapped = new.is_swapped = True
        for source, result in zip(initial, carried, strict=False):
            self._start_from(node, source, result, initial)
        self.steps.append(Repeat(condition.steps, condition.outputs[0], body.steps, swaps))


def outermost(graph: Graph, options: Options, donated: Collection[int] = ()) -> tuple[list[Buffer], Schedule]:
    """The inputs' buffers and the schedule of a whole graph of primitives."""
    inputs = [Buffer(value.type, is_input=True) for value in graph.inputs]

    def may_return(position: int, output: int) -> bool:
        return graph.inputs[position].type == graph.outputs[output].type

    return inputs, Schedule(graph, inputs, donated, may_return, is_outermost=True)

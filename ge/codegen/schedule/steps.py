"""What a schedule is made of: buffers, and the steps that work on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeAlias

from ge.codegen.loopir import Kernel
from ge.device.memory.ordering import Access
from ge.graph import Array, Dim, Node, Symbol, TensorType, dims


@dataclass(eq=False)
class Buffer:
    type: TensorType
    contents: Array | None = None  # of a constant
    name: str = ""
    is_input: bool = False  # of the whole program
    is_pieced: bool = False  # a concat, each piece of which is written once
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


class Bands(NamedTuple):
    """A kernel that reads a product's result in overlapping bands, one for each step of its loop `line`.

    Only a loop over images may lie outside that one. The numbers count elements of the product's result.
    """

    kernel: Kernel[Buffer]
    line: Symbol
    start: Dim  # of a band
    step: int  # from one band to the next
    length: int  # of a band
    at_once: int  # bands
    margin: int  # how far beyond a band the product may write, since it computes whole tiles

    @property
    def room(self) -> int:
        return self.length + (self.at_once - 1) * self.step + 2 * self.margin


@dataclass(eq=False)
class Launch:
    node: Node
    kernel: Kernel[Buffer]
    names: tuple[str, ...]
    stream: int = 0
    waits: tuple[Launch, ...] = ()  # earlier launches on other streams
    forked: int = 0  # if a stretch of launches on several streams starts here, its length
    borders: tuple[Kernel[Buffer], ...] = ()  # constant pieces around a product's result, which it writes as well
    reader: Bands | None = None  # the only one of that result, which then never leaves a thread's scratch memory

    @property
    def access(self) -> Access:
        reads = tuple(term.buffer for term in self.kernel.loads)
        stored = [store.address.buffer for store in self.kernel.stores]
        if self.reader:
            reads += tuple(term.buffer for term in self.reader.kernel.loads if term.buffer.root is not stored[0].root)
            stored = [store.address.buffer for store in self.reader.kernel.stores]
        # Padding reads nothing, so it would start at once and hold its buffer. It follows the other pieces instead.
        fills = tuple(buffer for buffer in stored if buffer.is_pieced and reads)
        return Access(reads, tuple(buffer for buffer in stored if buffer not in fills), fills)


@dataclass
class Switch:
    selector: Buffer
    branches: list[list[Step]]


@dataclass
class Repeat:
    """A loop. It ends when `flag` is false after `condition`, or when `counter` reaches its limit."""

    node: Node
    condition: list[Step]
    flag: Buffer | None
    body: list[Step]
    swaps: list[tuple[Buffer, Buffer]]
    carried: list[Buffer]  # all else that it writes lasts for one step
    counter: Symbol | None = None

    @property
    def trips(self) -> Dim:
        """The most steps that it takes. There are none if this is negative."""
        return dims.UNBOUNDED if self.counter is None or self.counter.limit is None else self.counter.limit


@dataclass
class ReadSize:
    size: Symbol
    buffer: Buffer


@dataclass
class CallOut:
    """A NumPy function on the host, a custom op's own code, or the walk down a tree ensemble."""

    node: Node
    buffers: list[Buffer]  # the inputs, and then the outputs

    @property
    def access(self) -> Access:
        return Access(tuple(self.buffers[: len(self.node.inputs)]), tuple(self.buffers[len(self.node.inputs) :]))


Step: TypeAlias = Launch | Switch | Repeat | ReadSize | CallOut


def blocks(step: Step) -> Sequence[list[Step]]:
    """The lists of steps directly within a step."""
    return (
        step.branches if isinstance(step, Switch) else (step.condition, step.body) if isinstance(step, Repeat) else ()
    )


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, at any depth."""
    for step in steps:
        yield step
        for block in blocks(step):
            yield from walk(block)


def launches(steps: Iterable[Step]) -> list[Launch]:
    return [step for step in walk(steps) if isinstance(step, Launch)]


def runs(steps: Sequence[Step]) -> Iterator[list[Launch]]:
    """Each run of consecutive launches, at any depth. All streams join at any other step."""
    for is_launch, group in groupby(steps, lambda step: isinstance(step, Launch)):
        items = list(group)
        if is_launch:
            yield launches(items)
        for block in (block for item in items for block in blocks(item)):
            yield from runs(block)

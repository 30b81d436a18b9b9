"""What a schedule is made of: buffers, and the steps that work on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias

from ge.codegen.loopir import Kernel
from ge.device.memory.ordering import Access
from ge.graph import Array, Node, TensorType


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


@dataclass(eq=False)
class Launch:
    node: Node
    kernel: Kernel[Buffer]
    names: tuple[str, ...]
    stream: int = 0
    waits: tuple[Launch, ...] = ()  # earlier launches on other streams
    forked: int = 0  # if a stretch of launches on several streams starts here, its length

    @property
    def access(self) -> Access:
        reads = tuple(term.buffer for term in self.kernel.loads)
        stored = [store.address.buffer for store in self.kernel.stores]
        # Padding reads nothing, so it would start at once and hold its buffer. It follows the other pieces instead.
        fills = tuple(buffer for buffer in stored if buffer.is_pieced and reads)
        return Access(reads, tuple(buffer for buffer in stored if buffer not in fills), fills)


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

    @property
    def access(self) -> Access:
        return Access(tuple(self.buffers[: len(self.node.inputs)]), tuple(self.buffers[len(self.node.inputs) :]))


Step: TypeAlias = Launch | Switch | Repeat | ReadSize | CallOut


def runs(steps: Sequence[Step]) -> Iterator[list[Launch]]:
    """Each run of consecutive launches, at any depth. All streams join at any other step."""
    for _, group in groupby(steps, lambda step: isinstance(step, Launch)):
        items = list(group)
        if launches := [item for item in items if isinstance(item, Launch)]:
            yield launches
        for item in items:
            if isinstance(item, Switch | Repeat):
                for nested in item.branches if isinstance(item, Switch) else (item.condition, item.body):
                    yield from runs(nested)

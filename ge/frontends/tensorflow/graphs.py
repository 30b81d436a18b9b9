"""A TensorFlow graph as plain Python values, and the order in which its nodes are translated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ge.errors import FormatError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.ordering import producers_first


class Ref(NamedTuple):
    """A tensor: an output of a node."""

    node: str
    output: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.output}" if self.output else self.node


class Foreign(NamedTuple):
    """A dtype that ge lacks, or a constant of it."""

    name: str


@dataclass(frozen=True)
class Text:
    """A tensor of strings. It can be passed on to an assertion, but not computed with."""

    text: str


class Inherited(NamedTuple):
    """An attribute that has the value of one of its function's."""

    name: str


class FunctionName(NamedTuple):
    name: str


class Block(NamedTuple):
    """A branch or a part of a loop that lies among the nodes of the graph around it."""

    parameters: tuple[Ref, ...]
    results: tuple[Ref, ...]
    controls: tuple[str, ...] = ()  # the nodes that must run as well


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    inputs: tuple[Ref, ...]
    # Text is a str, a list a tuple, a tensor an array, and a shape a list with None for an open size, or itself None.
    attributes: Mapping[str, Any]
    controls: tuple[str, ...] = ()
    captures: tuple[Ref, ...] = ()  # what its blocks use from around them


def subgraphs(node: Node) -> Iterator[Block | FunctionName]:
    for value in node.attributes.values():
        yield from (x for x in (value if type(value) is tuple else [value]) if isinstance(x, Block | FunctionName))


class Nodes:
    """The nodes of a graph or of a function, by name and by position."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.all = list(nodes)
        self._positions = {node.name: position for position, node in enumerate(self.all)}
        if twice := [node.name for position, node in enumerate(self.all) if self._positions[node.name] != position]:
            raise FormatError(f"two nodes have the name {twice[0]!r}", EXPORT_AGAIN)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def __getitem__(self, name: str) -> Node:
        return self.all[self.position(name)]

    def position(self, name: str) -> int:
        if name not in self._positions:
            raise FormatError(f"the graph needs a node {name!r}, which is not defined", EXPORT_AGAIN)
        return self._positions[name]

    def ordered(self, wanted: Iterable[str], sources: Callable[[Node], Iterable[str]]) -> list[Node]:
        order = producers_first(
            map(self.position, wanted), lambda k: map(self.position, sources(self.all[k])), lambda k: self.all[k].name
        )
        return [self.all[position] for position in order]


class Function(NamedTuple):
    nodes: Nodes
    block: Block


class FrozenGraph(NamedTuple):
    name: str
    nodes: Nodes
    functions: Mapping[str, Function]
    version: int
    # A file does not say what these are, but a function does.
    inputs: Sequence[str] = ()
    outputs: Mapping[str, Ref] | None = None

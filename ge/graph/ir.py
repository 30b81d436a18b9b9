"""Graphs: typed values, the nodes that compute them, and the guards on their symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ge.errors import GEError, Source
from ge.graph import dims
from ge.graph.constants import Array
from ge.graph.dims import Dim, Expr, Shape
from ge.graph.dtypes import DType, short_name
from ge.graph.names import distinct, escaped, quoted
from ge.graph.operators import DATA, Operator, Trait
from ge.support import limits


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def check_limits(self) -> None:
        limits.RANK.check(len(self.shape), "a tensor")
        # NumPy too refuses an empty array whose other sizes are too large.
        fixed = math.prod([dim for dim in self.shape if isinstance(dim, int) and dim])
        if fixed * self.dtype.itemsize > limits.TENSOR_BYTES.most:
            raise limits.TENSOR_BYTES.refusal(f"{self} is too large for any machine: it")

    def __str__(self) -> str:
        return f"{short_name(self.dtype)}[{','.join(map(str, self.shape))}]"


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """One output of a node."""

    node: Node
    index: int
    type: TensorType
    # The contents, where they are known while the graph is built. An array of objects holds symbolic sizes.
    known: Array | None = None

    def __repr__(self) -> str:
        return f"{self.node.name}:{self.index}"


# What fills one of an op's declared inputs: a value, None if it is optional, or a tuple if it is a list.
Operand: TypeAlias = Value | tuple[Value, ...] | None
Operands: TypeAlias = tuple[Operand, ...]
Attrs: TypeAlias = Mapping[str, Any]


def flatten_operands(operands: Iterable[Operand]) -> tuple[Value, ...]:
    flat: tuple[Value, ...] = ()
    for operand in operands:
        if operand is not None:
            flat += operand if isinstance(operand, tuple) else (operand,)
    return flat


def map_operands(function: Callable[[Value], Any], operands: Iterable[Operand]) -> tuple[Any, ...]:
    mapped = [o if o is None else tuple(map(function, o)) if isinstance(o, tuple) else function(o) for o in operands]
    return tuple(mapped)


def map_subgraphs(function: Callable[[Graph], Any], attrs: Attrs) -> dict[str, Any]:
    """`attrs` with `function` applied to each subgraph, in order."""

    def mapped(attr: Any) -> Any:
        if type(attr) is tuple:
            return tuple(map(mapped, attr))
        return function(attr) if isinstance(attr, Graph) else attr

    return {name: mapped(attr) for name, attr in attrs.items()}


class Node:
    """One application of an op. The nodes that a node is lowered to carry its name and source line."""

    __slots__ = ("_operands", "attrs", "inputs", "name", "op", "outputs", "source")
    inputs: tuple[Value, ...]  # the operands, flattened

    def __init__(
        self,
        op: Operator,
        name: str,
        operands: Operands,
        attrs: Attrs,
        source: Source | None,
        outputs: tuple[Value, ...] = (),
    ) -> None:
        self.op, self.name, self.operands, self.attrs = op, name, operands, attrs
        self.source, self.outputs = source, outputs

    @property
    def operands(self) -> Operands:
        return self._operands

    @operands.setter
    def operands(self, operands: Operands) -> None:
        self._operands, self.inputs = operands, flatten_operands(operands)

    @property
    def type(self) -> str:
        """The name of its op."""
        return self.op.name

    def has(self, traits: Trait) -> bool:
        """Whether its op has any of `traits`."""
        return bool(self.op.traits._value_ & traits._value_)  # the flags' own `&` is several times slower

    def get_attr(self, name: str) -> Any:
        return self.attrs[name]

    def subgraphs(self) -> Sequence[Graph]:
        if not self.op.has_subgraphs:
            return ()
        items = (item for attr in self.attrs.values() for item in (attr if isinstance(attr, tuple) else (attr,)))
        return [item for item in items if isinstance(item, Graph)]

    def __repr__(self) -> str:
        return f"<{self.type} {self.name}>"


class Guard(NamedTuple):
    """An assumption about symbolic sizes, `margin >= 0`, which is checked when they are bound."""

    margin: Dim
    claim: str
    source: Source | None
    error: type[GEError]
    is_implied: bool | None = None  # whether applying the graph's ops makes it. Saving works that out.

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return dims.evaluate(self.margin, sizes) >= 0

    def failure(self, sizes: Mapping[str, int]) -> GEError:
        given = ", ".join(f"{s} = {sizes[s.name]}" for s in sorted(dims.symbols(self.margin), key=str))
        return self.error(f"the graph needs {self.claim}, but {given}", "Pass arrays whose sizes fit.", self.source)


def check_failure(message: str, error: type[GEError], value: int, low: int, high: int) -> GEError:
    """The error for a value that a run has found outside [low, high]."""
    remedy = f"Keep it from {low} to {high}." if low <= high else "Nothing can be taken from an empty axis."
    return error(message.format(value=value, size=high + 1), remedy)


class ControlEdge(NamedTuple):
    """`before` runs before `after`, though no data passes between them."""

    before: Node
    after: Node


@dataclass(eq=False, repr=False)
class Graph:
    """Nodes in an order in which they can run. Each input is the output of a `Data` node."""

    name: str
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()
    # Typical values of the symbolic sizes, if any are known.
    hints: Mapping[str, int] = field(default_factory=dict)
    # Builds the graph again around other sizes, for a valid call that this one's guards refuse.
    rebuild: Callable[[Mapping[str, int]], Graph] | None = None
    # Whether replaying its nodes around other sizes does that too, as it does unless Python code has seen a size.
    is_replayable: bool = False
    # They are kept only to be shown: the order of `nodes` obeys them, and is what gives variables their meaning.
    control_edges: tuple[ControlEdge, ...] = ()
    # The matches and replacements of each user pass that ran, on the graph that a compilation ends with.
    fusion_summary: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)  # of the file that it was imported from
    # What else that file says of itself, such as its producer and the shapes that it declares, as plain data.
    declared: Mapping[str, Any] = field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, including those of subgraphs."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs():
                yield from subgraph.walk()

    def control_inputs(self) -> dict[Node, list[Node]]:
        """The nodes that wait by a control edge, and those that each one waits for."""
        present = set(self.nodes) if self.control_edges else set()
        waits: dict[Node, list[Node]] = {}
        for before, after in self.control_edges:
            if before in present:
                waits.setdefault(after, []).append(before)
        return waits

    def __repr__(self) -> str:
        return "\n".join(map(escaped, _graph_lines(self)))


def _graph_lines(graph: Graph) -> Iterator[str]:
    names: dict[Value, str] = {}
    for node, name in zip(graph.nodes, distinct([node.name for node in graph.nodes], "."), strict=True):
        stem = f"%{quoted(name)}"
        names.update({v: stem if len(node.outputs) == 1 else f"{stem}:{v.index}" for v in node.outputs})

    def declare(values: Sequence[Value]) -> str:
        return ", ".join(f"{names[value]}: {value.type}" for value in values)

    yield f"graph {graph.name}({declare(graph.inputs)}) {{"
    yield from (f"  assume {guard.claim}" for guard in graph.guards)
    waits = graph.control_inputs()
    for node in graph.nodes:
        if node.op is not DATA:
            operands = [_format_attr(o) for o in map_operands(lambda v: _Verbatim(names[v]), node.operands)]
            while operands and operands[-1] == "None":
                operands.pop()
            attrs = [f"{name}={_format_attr(attr)}" for name, attr in node.attrs.items()]
            after = f" after {', '.join(names[n.outputs[0]] for n in waits[node])}" if node in waits else ""
            yield f"  {declare(node.outputs)} = {node.type}({', '.join(operands + attrs)}){after}"
            yield from (f"    {line}" for subgraph in node.subgraphs() for line in _graph_lines(subgraph))
    yield f"  return {', '.join(names[value] for value in graph.outputs)}"
    yield "}"


class _Verbatim(str):
    __repr__ = str.__str__


def _format_attr(attr: Any) -> str:
    if isinstance(attr, tuple):
        return f"[{', '.join(map(_format_attr, attr))}]"
    if isinstance(attr, np.ndarray):
        return "..." if attr.size > 8 else str(attr.tolist())
    if isinstance(attr, np.dtype):
        return short_name(attr)
    if isinstance(attr, Graph | type):
        return f"@{attr.name}" if isinstance(attr, Graph) else attr.__name__
    return repr(attr)


def origin(value: Value, *also_through: Operator) -> Value:
    """The value whose elements `value` takes, through ops that only move data and any of `also_through`."""
    while value.node.has(Trait.MOVES_DATA) or value.node.op in also_through:
        value = value.node.inputs[0]
    return value


def substitute_attr(attr: Any, sizes: Mapping[str, Dim]) -> Any:
    """`attr` with the symbolic sizes in it replaced."""
    if isinstance(attr, tuple):
        return tuple(substitute_attr(item, sizes) for item in attr)
    return dims.substitute(attr, sizes) if isinstance(attr, Expr) else attr


def sizes_in(node: Node) -> frozenset[dims.Symbol]:
    """The symbols that a node names: in its attributes, in its results' shapes, and within its subgraphs."""

    def expressions(x: Any) -> Iterator[Expr]:
        if isinstance(x, Graph):
            yield from (size for inner in x.nodes for size in sizes_in(inner))
        elif isinstance(x, tuple):
            yield from (expression for item in x for expression in expressions(item))
        elif isinstance(x, Expr):
            yield x

    return dims.symbols(*expressions((*node.attrs.values(), *(value.type.shape for value in node.outputs))))

"""A fusion group: the loops of one kernel, and the nodes that it computes at given indices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ge.codegen.loopir import Address, Kernel, Nest, Store, Term, extent, variables, volume
from ge.codegen.loopir.terms import Apply, Index, Literal, Load, Terms
from ge.graph import CONST, Dim, DType, Node, Shape, Symbol, Trait, Value, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import I64
from ge.ops.core import primitives as p

Order = tuple[int, int]  # the root's position in the graph, and a tie-break


class Element(NamedTuple):
    """`value[index]`, which the group computes if it can, and loads otherwise."""

    value: Value
    at: Shape


class Read(NamedTuple):
    """An element that is certain to be loaded, and then goes through `nodes`: casts, and scalings by a constant."""

    value: Value
    offset: Dim
    nodes: tuple[Node, ...] = ()


class Step(NamedTuple):
    """How to compute one element, as `make(dtype, terms of the operands)`.

    Without `make`, the element is its first operand, and any others are the indices that a load of that looks up.
    """

    element: Element
    operands: tuple[Element | Read | Dim, ...]
    make: Callable[[DType, tuple[Term, ...]], Term] | None = None


@dataclass
class Output:
    destination: Value
    offset: Dim
    source: Element | Read
    lookups: tuple[Element, ...] = ()
    combine: p.Elementwise | None = None


class Group:
    def __init__(self, root: Node, order: Order, shape: Shape) -> None:
        self.root = root
        self.order = order
        self._names = (f"#{k}" for k in itertools.count())
        self.index = self._fresh(shape)
        self.loops: Nest = loops_of(self.index)
        # Once a reduction has joined: the leading loops, which it depends on. The rest form one of the inner nests.
        self.rows: Nest | None = None
        self._inner: list[Nest] = []
        self.has_product = False
        self.key_loops: Nest = ()  # once attention has joined: the loops around a score, the keys' last
        self.scored_dtype: DType | None = None  # while that attention still lacks its first product
        self.is_exclusive = False  # whether its root leaves no room for reductions, products or further outputs
        self.apart: Nest = ()  # of a scatter: the first loops, as far as each is an axis of the result
        self.steps: list[Step] = []  # users before operands
        self.outputs: list[Output] = []

    def _fresh(self, shape: Sequence[Dim]) -> Shape:
        return tuple(0 if size == 1 else self.variable(size) for size in shape)

    def variable(self, size: Dim) -> Symbol:
        return Symbol(next(self._names), size)

    def split(self, rows: Nest) -> None:
        """Make `rows` the kernel's own loops, and the rest an inner nest."""
        if self.rows is None:
            self.rows = rows
            self._inner.append(tuple(v for v in self.loops if v not in rows))

    def inner_index(self, shape: Sequence[Dim]) -> Shape:
        """An index over an inner nest of `shape`. Reusing a nest lets its loops share terms."""
        sizes = [size for size in shape if size != 1]
        nest = next((nest for nest in self._inner if list(map(extent, nest)) == sizes), None)
        if nest is None:
            self._inner.append(nest := loops_of(self._fresh(sizes)))
        remaining = iter(nest)
        return tuple(0 if size == 1 else next(remaining) for size in shape)

    def _inner_nest_of(self, free: frozenset[Symbol]) -> Nest:
        return next((nest for nest in self._inner if free.intersection(nest)), ())

    def is_among_keys(self, index: Shape) -> bool:
        return bool(self.key_loops) and self.key_loops[-1] in variables(*index)

    def path(self, index: Shape) -> Nest:
        """All the loops of the innermost nest that `index` depends on, outermost first."""
        if self.is_among_keys(index):
            return self.key_loops
        return self.loops if self.rows is None else self.rows + self._inner_nest_of(variables(*index))

    def enclosing(self, index: Shape) -> Nest:
        """The loops around a term at `index`, once it is moved out of those that it can leave."""
        path, free = self.path(index), variables(*index)
        while path and path[-1] not in free and not (self.has_product and free):
            path = path[:-1]
        return path

    def repeats(self, element: Element) -> float:
        """About how many times the group would compute each element of the value."""
        return nominal(volume(self.enclosing(element.at))) / max(nominal(element.value.type.size), 1)

    def covers(self, element: Element) -> bool:
        """Whether the group's loops reach each element of the value exactly once."""
        offset = dims.flatten(element.at, element.value.type.shape)
        by_stride = {dims.stride(offset, v): v for v in self.path(element.at)}
        dense: Dim = 0
        step: Dim = 1
        for _ in self.path(element.at):
            if step not in by_stride:
                return False
            dense, step = dense + by_stride[step] * step, step * extent(by_stride[step])
        return offset == dense and step == element.value.type.size and not self.is_among_keys(element.at)

    def names(self) -> tuple[str, ...]:
        """The names of its nodes: a product's or else the root's, and then the others in order."""
        nodes = [step.element.value.node for step in self.steps]
        main = next((node for node in nodes if node.has(Trait.PRODUCT)), self.root)
        return tuple(dict.fromkeys(node.name for node in (main, *reversed(nodes))))

    def kernel(self, storage: dict[Value, Value]) -> Kernel[Value]:
        """The loop IR, over the values that own their memory. `storage` maps each alias to such a value."""
        terms = Terms()
        computed: dict[Element, Term] = {}

        def term(source: Element | Read | Dim, lookups: tuple[Term, ...] = ()) -> Term:
            if not isinstance(source, Element | Read):
                return terms.share(Index(I64, (), source))
            value, dtype = source.value, source.value.type.dtype
            if isinstance(source, Element):
                return computed.get(source) or term(Read(value, dims.flatten(source.at, value.type.shape)))
            if value.node.op is CONST and value.type.size == 1:
                result: Term = terms.share(Literal(dtype, (), value.node.attrs["value"].tobytes()))
            else:
                result = terms.share(Load(dtype, lookups, storage.get(value, value), source.offset))
            for node in source.nodes:
                factors = [term(Read(factor, 0)) for factor in node.inputs[1:]]
                result = terms.share(Apply(node.outputs[0].type.dtype, (result, *factors), elementwise_op(node)))
            return result

        for element, operands, make in reversed(self.steps):
            if make is None:
                computed[element] = term(operands[0], tuple(map(term, operands[1:])))
            else:
                computed[element] = terms.share(make(element.value.type.dtype, tuple(map(term, operands))))

        stores = tuple(
            Store(
                Address(output.destination, output.offset),
                term(output.source),
                self._inner_nest_of(variables(output.offset)),
                tuple(map(term, output.lookups)),
                output.combine,
            )
            for output in self.outputs
        )
        nest = self.loops if self.rows is None else self.rows
        is_serial = any(store.may_collide(variable) for store in stores for variable in nest)
        return Kernel(nest, stores, is_serial, self.apart if is_serial else ())


def loops_of(index: Shape) -> Nest:
    return tuple(position for position in index if isinstance(position, Symbol))


def elementwise_op(node: Node) -> p.Elementwise:
    assert isinstance(node.op, p.Elementwise)
    return node.op

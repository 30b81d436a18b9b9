"""Proving from a graph that each row of a batch gets what it would get alone, up to rounding.

The proof runs backwards over the primitives. It starts from the claim that each output holds one row after another,
and each op's rule turns a claim about its result into claims about its operands. The inputs hold one row after
another, and no more is known of them. Whatever has no rule, or fits none, ends the proof.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ge.graph import Array, Dim, Graph, Node, Shape, Symbol, TensorType, Value, dtypes, index_maps
from ge.graph.ir import substitute_attr
from ge.graph.operators import CONST, DATA, Operator, Trait
from ge.ops.core import Mode, Scope, suspended
from ge.ops.core import primitives as p
from ge.ops.core.host import host_call
from ge.ops.core.interpreter import replay
from ge.ops.core.operands import leaves
from ge.ops.flow.assertions import asserts, verify, verify_size
from ge.ops.flow.control import case, loop, repeat
from ge.ops.flow.custom_call import custom_call
from ge.ops.nn.trees import descend
from ge.serving.formulas import Formulas, within_piece
from ge.serving.rows import Batch, Rows, index_at


class Bound(enum.Enum):
    """How a value in a run of the batch compares with the same value in the run of any one row."""

    BELOW = enum.auto()  # it is not greater
    ABOVE = enum.auto()  # it is not less

    @property
    def opposite(self) -> Bound:
        return Bound.ABOVE if self is Bound.BELOW else Bound.BELOW


# `Rows` says that each row's part is what that row gives alone, and None that the value is the same for any batch.
Claim: TypeAlias = Rows | Bound | None
Claims: TypeAlias = Iterable[tuple[Value, Claim]]

_IN_TURN = Rows(0, 1)
_ACROSS = "works across the rows of a batch"
_COUNTS = "uses the batch size, or a row's position, as a value"


class Dependence(NamedTuple):
    """Why rows are not proved independent. With `is_seen`, a row's result is computed from more than that row."""

    cause: str
    is_seen: bool


class _UnprovedError(Exception):
    def __init__(self, what: str, is_seen: bool = True) -> None:
        self.what, self.is_seen = what, is_seen


def dependence(graph: Graph, size: Dim, aliases: Collection[Dim] = ()) -> Dependence | None:
    """None if the rows of a graph of GE ops are independent. Each input starts with `size`, or an alias of it."""
    if size == 1:
        return None  # no row ever has a neighbour
    renamed = {alias.name: size for alias in aliases if isinstance(alias, Symbol)}
    with suspended(), Scope(Mode.EXPAND, hints=graph.hints) as scope:
        types = (TensorType(x.type.dtype, substitute_attr(x.type.shape, renamed)) for x in graph.inputs)
        inputs = [scope.add_input(x.node.name, item) for x, item in zip(graph.inputs, types, strict=True)]
        primitives = scope.finish(graph.name, replay(scope, graph, inputs, {}))
    return _Proof(primitives, Batch(size)).find_gap()


class _Proof:
    def __init__(self, graph: Graph, batch: Batch) -> None:
        self._graph, self._batch, self._formulas = graph, batch, Formulas()
        # What each input of a subgraph may stand for: an operand, and in a loop also the last turn's result.
        self._sources: dict[Value, tuple[Value, ...]] = {}
        for node in graph.walk():
            given = node.operands[-1] if node.has(Trait.CONTROL_FLOW) else ()
            carried = node.attrs["body"].outputs if node.op is loop else ()
            for subgraph in node.subgraphs():
                assert isinstance(given, tuple)
                self._sources |= {
                    x: (given[k], *carried[k : k + 1]) for k, x in enumerate(subgraph.inputs[: len(given)])
                }

    def _goals(self) -> Iterator[tuple[Value, Claim, Node, Node | None]]:
        for node in self._graph.walk():
            if node.op is verify:  # a batch that fails is run again in parts, but it must not pass for a bad row
                yield node.inputs[0], Bound.BELOW, node, node
            elif node.op is p.read_size:
                yield node.inputs[0], None, node, node
            elif asserts(node):
                yield _condition(node), Bound.ABOVE if _guards_assertion(node) else None, node, node
        yield from ((y, _IN_TURN, y.node, None) for y in self._graph.outputs)

    def find_gap(self) -> Dependence | None:
        """Why the proof fails, if it does.

        Each claim comes with its `user`, the node that made it, and its `spreader`, the node since which it has been
        about the whole batch rather than single rows.
        """
        for node in (node for node in self._graph.walk() if node.op in (repeat, verify_size)):
            return _explained(node, None, _UnprovedError("is not known to keep rows apart", is_seen=False))
        pending, seen = list(self._goals()), set()
        while pending:
            value, claim, user, spreader = pending.pop()
            if (value, claim) in seen or 0 in value.type.shape:
                continue
            seen.add((value, claim))
            node = user if value.node.has(Trait.SOURCE) else value.node
            if not self._batch.fits(value.type.shape, claim if isinstance(claim, Rows) else None):
                return _explained(user, spreader, _UnprovedError(_ACROSS))
            try:
                for operand, needed in reversed(list(self._premises(value, claim))):
                    is_spread = not isinstance(needed, Rows)
                    pending.append((operand, needed, node, (spreader or node) if is_spread else None))
            except _UnprovedError as gap:
                return _explained(spreader or node if value.node.op is DATA else node, spreader, gap)
        return None

    def _premises(self, value: Value, claim: Claim) -> Claims:
        node = value.node
        if value.known is not None:
            self._check_known(value.known, claim)
            return ()
        if node.op is DATA:
            if value not in self._sources and claim != _IN_TURN:
                raise _UnprovedError(_ACROSS)
            return [(source, claim) for source in self._sources.get(value, ())]
        if node.has(Trait.CONTROL_FLOW):
            return self._control(value, claim)
        if isinstance(claim, Bound):
            return self._bound(value, claim)
        if node.has(Trait.ELEMENTWISE):
            return [(x, claim if x.type.shape else None) for x in node.inputs]
        if node.op not in _RULES:
            raise _UnprovedError(_UNKNOWN.get(node.op, "is not known to keep rows apart"), is_seen=False)
        return _RULES[node.op](self, node, claim)

    def _check_known(self, array: Array, claim: Claim) -> None:
        if array.dtype == object and self._batch.varies(*map(self._batch.when_filled, array.flat)):
            raise _UnprovedError(_COUNTS)
        if isinstance(claim, Rows):  # only a fixed batch size fits a known array
            rows = np.moveaxis(array, claim.axis, 0)
            rows = rows.reshape(-1, self._batch.size, claim.inner, *rows.shape[1:])  # type: ignore[arg-type]
            bits = rows if array.dtype == object else rows.view(f"u{array.itemsize}")
            if (bits != bits[:, :1]).any():
                raise _UnprovedError("uses a constant that differs from row to row")

    def _control(self, value: Value, claim: Claim) -> Claims:
        node = value.node
        yield _condition(node), None
        if node.op is case:
            yield from ((branch.outputs[value.index], claim) for branch in node.subgraphs())
        else:
            yield node.attrs["body"].inputs[value.index], claim

    def _bound(self, value: Value, bound: Bound) -> Claims:
        """The premises of a bound. Only an assertion asks for one, so these are the ways to speak of every row."""
        node, (x, *others) = value.node, value.node.inputs or (value,)
        is_logical = x.type.dtype == dtypes.BOOL
        if node.op is p.reduce and node.attrs["combine"] == ("min" if bound is Bound.BELOW else "max"):
            guesses = (rows for rows in self._batch.guesses(x.type.shape) if rows.axis in node.attrs["axes"])
            return [(x, next(guesses, bound))]
        if node.op in (p.lt, p.le) and (bound is Bound.BELOW or x.type.dtype not in dtypes.FLOATS):  # NaN gives false
            return [(x, bound.opposite), (others[0], bound)]
        is_not = (
            node.op is p.eq and is_logical and others[0].node.op is CONST and not others[0].node.attrs["value"].any()
        )
        if is_not or node.op is p.invert:
            return [(x, bound.opposite)]
        is_widening = node.op is p.cast and np.can_cast(x.type.dtype, value.type.dtype)
        if is_widening or node.op in (p.min, p.max, p.reshape) or (is_logical and node.op in (p.bit_and, p.bit_or)):
            return [(operand, bound) for operand in node.inputs]
        return [(value, None)]

    def through_iota(self, node: Node, rows: Rows | None) -> Claims:
        (value,) = index_maps.apply([node.attrs["value"]], self._batch.position(node.attrs["shape"], rows))
        if self._batch.varies(value):
            raise _UnprovedError(_COUNTS)
        return ()

    def _indexed(self, node: Node, shape: Shape, rows: Rows | None) -> tuple[Shape, Claims]:
        """The index that the node's map gives anywhere in `shape`, and the claims about the look-ups that it needs."""
        position = self._batch.position(shape, rows)
        lookups = () if node.op is p.view else tuple(leaves(node.operands[-1]))
        formulas = [self._formulas.at(lookup, position) for lookup in lookups]
        unknown = (x for x, formula in zip(lookups, formulas, strict=True) if formula is None)
        return index_at(node.attrs["index"], position, formulas), [(x, rows if x.type.shape else None) for x in unknown]

    def through_gather(self, node: Node, rows: Rows | None) -> Claims:
        index, claims = self._indexed(node, node.attrs["shape"], rows)
        x, index = within_piece(node.inputs[0], index)
        source = self._batch.rows_at(index, x.type.shape)
        if source is None and self._batch.varies(*index):
            raise _UnprovedError("chooses elements by a row's position in its batch")
        return [(x, source), *claims]

    def through_scatter(self, node: Node, rows: Rows | None) -> Claims:
        x, updates = node.inputs[:2]
        if 0 in (shape := updates.type.shape):
            return [(x, rows)]
        for guess in self._batch.guesses(shape, rows.inner) if rows else [None]:
            index, claims = self._indexed(node, shape, guess)
            if self._batch.rows_at(index, x.type.shape) == rows if rows else not self._batch.varies(*index):
                return [(x, rows), (updates, guess), *claims]
        raise _UnprovedError(_ACROSS)

    def through_reshape(self, node: Node, rows: Rows | None) -> Claims:
        (x,) = node.inputs
        source = rows and self._batch.reshaped(node.attrs["shape"], rows, x.type.shape)
        if rows and source is None:
            raise _UnprovedError("gives a shape in which the rows cannot be followed", is_seen=False)
        return [(x, source)]

    def through_concat(self, node: Node, rows: Rows | None) -> Claims:
        # This holds along the rows' own axis too, since a piece fits only if it holds whole rounds of the batch.
        return [(x, rows) for x in node.inputs]

    def through_check(self, node: Node, rows: Rows | None) -> Claims:
        if self._batch.varies(node.attrs["low"], node.attrs["high"]):
            raise _UnprovedError("takes an index into the batch")
        return [(node.inputs[0], rows)]

    def through_reduce(self, node: Node, rows: Rows | None) -> Claims:
        (x,) = node.inputs
        kept = [axis for axis in range(len(x.type.shape)) if axis not in node.attrs["axes"]]
        return [(x, rows and rows._replace(axis=kept[rows.axis]))]

    def through_along_axis(self, node: Node, rows: Rows | None) -> Claims:
        (x,) = node.inputs
        if rows and rows.axis == node.attrs.get("axis", len(x.type.shape) - 1):
            raise _UnprovedError(_ACROSS)
        return [(x, rows)]

    def through_matmul(self, node: Node, rows: Rows | None) -> Claims:
        a, b = node.inputs
        from_end = rows and len(a.type.shape) - rows.axis
        return [(a, None if from_end == 1 else rows), (b, None if from_end == 2 else rows)]

    def through_descend(self, node: Node, rows: Rows | None) -> Claims:
        if rows and rows.axis:
            raise _UnprovedError(_ACROSS)
        return [(node.inputs[0], rows), *((table, None) for table in node.inputs[1:])]

    def through_verify(self, node: Node, rows: Rows | None) -> Claims:
        return ()  # its result is 1 wherever the run goes on

    def through_host_call(self, node: Node, rows: Rows | None) -> Claims:
        if dict(node.attrs["settings"]).get("name") == "numpy.linalg.det":  # of each matrix of a stack
            return [(node.inputs[0], rows)]
        raise _UnprovedError("draws random numbers" if node.attrs["name"] == "draw" else "runs on the host", False)


_RULES: Mapping[Operator, Callable[[_Proof, Node, Rows | None], Claims]] = {
    p.iota: _Proof.through_iota,
    p.view: _Proof.through_gather,
    p.gather: _Proof.through_gather,
    p.scatter: _Proof.through_scatter,
    p.reshape: _Proof.through_reshape,
    p.concat: _Proof.through_concat,
    p.check: _Proof.through_check,
    p.reduce: _Proof.through_reduce,
    p.cumulate: _Proof.through_along_axis,
    p.argsort: _Proof.through_along_axis,
    p.matmul: _Proof.through_matmul,
    descend: _Proof.through_descend,
    verify: _Proof.through_verify,
    host_call: _Proof.through_host_call,
}
_UNKNOWN: Mapping[Operator, str] = {custom_call: "is a custom kernel, which may read any row"}
_DECISIONS: Mapping[Operator, str] = {
    case: "chooses its branch for the whole batch",
    loop: "runs as many turns for each row as for the whole batch",
    verify: "asserts something of the batch as a whole",
    p.read_size: "takes a size from the whole batch",
}


def _condition(node: Node) -> Value:
    """What decides which branch of a `case` runs, or how long a `loop` does."""
    return node.inputs[0] if node.op is case else node.attrs["cond"].outputs[0]


def _guards_assertion(node: Node) -> bool:
    """Whether it is an `If` that asserts only in its `else`, as TensorFlow's assertions are."""
    index = _condition(node).node
    is_if = node.op is case and index.op is p.cast and index.inputs[0].type.dtype == dtypes.BOOL
    return is_if and not any(map(asserts, node.attrs["branches"][0].nodes))


def _explained(node: Node, spreader: Node | None, gap: _UnprovedError) -> Dependence:
    if spreader and spreader.op in _DECISIONS:
        node, gap = spreader, _UnprovedError(_DECISIONS[spreader.op], is_seen=False)
    return Dependence(f"node {node.name} {gap.what}", gap.is_seen)

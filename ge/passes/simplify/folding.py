"""Constant folding and common subexpressions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ge.graph import CONST, Array, Graph, Node, Trait, Value, index_maps
from ge.graph.constants import content_key
from ge.graph.dtypes import BOOL, F32, F64, I32, NARROW
from ge.graph.ir import map_operands, origin
from ge.ops.core import Mode, Scope, Tensor, op_of
from ge.ops.core import primitives as p
from ge.ops.core.registry import has_symbols, primitive_of
from ge.passes.engine import Match, rewrite, rule

_GROWTH_LIMIT = 1 << 20  # bytes: a constant larger than its operands is made only up to this size
_UNFOLDED = Trait.OPAQUE | Trait.ASSERTS


def is_constant(value: Value) -> bool:
    return origin(value, p.cast).node.op is CONST


def _compact(array: Array, axes: Any = None) -> Array:
    """`array` without its repeats along `axes`, which default to all along which it is broadcast."""
    axes = [axis for axis, step in enumerate(array.strides) if step == 0] if axes is None else axes
    return array[(*(slice(1) if axis in axes else slice(None) for axis in range(array.ndim)), ...)]


def _evaluate(node: Node, arrays: dict[Value, Array]) -> Array | None:
    """The node's result, which may be a broadcast view; None if it would be too large."""
    primitive, result = primitive_of(node), node.outputs[0].type
    inputs = [arrays[value] for value in node.inputs]
    if node.op is p.view and (view := index_maps.strided(inputs[0], node.attrs["index"], result.shape)) is not None:
        return view
    budget = max(_GROWTH_LIMIT, sum(_compact(array).nbytes for array in inputs))
    if node.has(Trait.ELEMENTWISE):
        repeated = [a for a in range(len(result.shape)) if all(x.strides[a] == 0 for x in inputs if x.ndim)]
        inputs = [_compact(array, repeated) for array in inputs]
        compact = result._replace(shape=np.broadcast_shapes(*(array.shape for array in inputs)))
        if compact.nbytes > budget:  # type: ignore[operator]
            return None
        return np.broadcast_to(primitive.evaluate(inputs, node.attrs, compact), result.shape)  # type: ignore[arg-type]
    if any(item.nbytes > budget for item in [result, *inputs]):  # type: ignore[attr-defined]
        return None
    return primitive.evaluate(map_operands(arrays.__getitem__, node.operands), node.attrs, result)


def _contents(value: Value, arrays: dict[Value, Array | None]) -> Array | None:
    """The contents of a value among `arrays`. Those that only move data are worked out now, if at all."""
    moves, source = [], value
    while (array := arrays[source]) is None:
        moves.append(source)
        source = source.node.inputs[0]
    for moved in reversed(moves):
        if (array := _evaluate(moved.node, {moved.node.inputs[0]: array})) is None:
            return None
        arrays[moved] = array
    return array


@rule()
def fold_constants(match: Match) -> Tensor | None:
    node, arrays = match.node, match.memo
    if node.op is CONST:
        arrays[node.outputs[0]] = node.attrs["value"]
        return None
    if node.has(_UNFOLDED) or not match.type.is_static:
        return None
    array = node.outputs[0].known
    if array is not None and array.dtype == object:  # arithmetic on sizes
        is_simplest = node.op is p.iota or array.size != 1 or match.type.dtype == BOOL
        return None if is_simplest else p.iota(shape=array.shape, value=array.item(), dtype=match.type.dtype)
    if all(value in arrays for value in node.inputs) and not has_symbols(node.attrs):
        if node.has(Trait.MOVES_DATA) and match.type.shape:  # it may take a copy of a weight, which nothing needs
            arrays[node.outputs[0]] = None
            return None
        operands = {value: found for value in node.inputs if (found := _contents(value, arrays)) is not None}
        array = _evaluate(node, operands) if operands.keys() == set(node.inputs) else array
    if array is None:
        return None
    arrays[node.outputs[0]] = array
    # A narrow weight is widened as it is loaded, rather than stored again at several times the size.
    widens = node.op is p.cast and node.inputs[0].type.dtype in NARROW and match.type.dtype in (F32, F64, I32)
    is_lazy = node.has(Trait.MOVES_DATA) or node.op is p.iota  # free at run time, so only its users are folded
    if (is_lazy and array.ndim) or (widens and _compact(array).size > 1):
        return None
    compact = _compact(array)
    constant = match.scope.add_constant(compact.reshape(()) if compact.size == 1 else compact)
    return p.broadcast(Tensor(match.scope, constant), array.shape)


@rule()
def fold_op(match: Match) -> list[Tensor] | None:
    """Folds a GE op as a whole, if each of its primitives can be folded."""
    node = match.node
    if node.op is CONST or any(node.subgraphs()):
        return None
    arrays = {v: v.known for v in node.outputs if v.known is not None and v.known.dtype != object}
    results = node.outputs
    if len(arrays) < len(results):
        if any(value.node.op is not CONST for value in node.inputs) or has_symbols(node.attrs):
            return None
        arrays = {value: value.node.attrs["value"] for value in node.inputs}
        with Scope(Mode.EXPAND, match.scope) as scratch:
            results = op_of(node).bind(scratch, node.operands, node.attrs)
        for step in scratch.nodes:
            if step.has(_UNFOLDED) or not step.outputs[0].type.is_static:
                return None
            if (array := step.attrs["value"] if step.op is CONST else _evaluate(step, arrays)) is None:
                return None
            arrays[step.outputs[0]] = array
    budget = max(_GROWTH_LIMIT, sum(value.known.nbytes for value in node.inputs if value.known is not None))
    if any(arrays[value].nbytes > budget for value in results):
        return None
    return [Tensor(match.scope, match.scope.add_constant(arrays[value])) for value in results]


def fold_ops(graph: Graph) -> Graph:
    """A graph of GE ops, with a `Const` for each that depends only on constants and static shapes."""
    return rewrite(graph, [fold_op], Mode.RECORD)


def _attr_key(attr: Any) -> Hashable:
    return content_key(attr) if isinstance(attr, np.ndarray) else attr


@rule()
def merge_duplicates(match: Match) -> list[Tensor] | None:
    node = match.node
    if node.has(Trait.OPAQUE):
        return None
    first = match.memo.setdefault((node.op, node.operands, tuple(map(_attr_key, node.attrs.values()))), node)
    return None if first is node else [Tensor(match.scope, value) for value in first.outputs]

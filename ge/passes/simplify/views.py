"""Simplifying data movement."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ge.graph import CONST, Node, Value, dims, index_maps
from ge.graph.dtypes import I32
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, as_tensor
from ge.ops.core import primitives as p
from ge.ops.flow.control import updated_operands
from ge.passes.engine import Match, Pattern, rule

_LEAST_RUN = 8  # elements: shorter runs would leave most of a vector idle in the kernel that reads them


def _overlaps(view: Value) -> bool:
    """Whether two of its axes step through one of its source, and the shorter steps reach past a longer one."""
    for entry in view.node.attrs["index"]:
        steps = [(dims.stride(entry, axis), size) for axis, size in zip(AXIS, view.type.shape, strict=False)]
        for (near, count), (far, _) in itertools.permutations((item for item in steps if item[0]), 2):
            if isinstance(near, int) and isinstance(far, int) and isinstance(count, int) and near <= far < near * count:
                return True
    return False


def _keeps_rows(view: Value) -> bool:
    """Whether it moves evenly, and its last axis is its source's."""
    index, rank = view.node.attrs["index"], len(view.type.shape)
    is_even = all(dims.stride(entry, axis) is not None for entry in index for axis in AXIS[:rank])
    return is_even and (not index or view.type.shape[-1] == 1 or dims.stride(index[-1], AXIS[rank - 1]) == 1)


def _is_updated_since(view: Value, nodes: Sequence[Node]) -> bool:
    """Whether its source has been updated in place by now. To read that again would take a copy of all of it."""
    later = itertools.takewhile(lambda node: node is not view.node, reversed(nodes))
    return any(view.node.inputs[0] in updated_operands(node).values() for node in later)


@rule(Pattern(p.view, Pattern(p.view, "x")))
def merge_views(match: Match, x: Tensor) -> Tensor | None:
    """Make one view of two, unless overlapping windows read a view that is better stored, like a transposed image."""
    inner = match.node.inputs[0]
    if _overlaps(match.node.outputs[0]) and not _keeps_rows(inner):
        return None
    if match.scope.nesting and _is_updated_since(inner, match.scope.nodes):
        return None
    index = index_maps.apply(inner.node.attrs["index"], match.node.attrs["index"])
    return None if index_maps.is_tangled(index) else p.remap(x, match.type.shape, index)


@rule(Pattern(p.view, "x"))
def spread_as_scalar(match: Match, x: Tensor) -> Tensor | None:
    """Turn a broadcast constant of one element, as exporters write numbers, into a scalar that other rules see."""
    node = x.value.node
    if node.op is not CONST or not x.ndim or x.value.type.size != 1:
        return None
    return p.broadcast(as_tensor(node.attrs["value"].reshape(())), match.type.shape)


@rule(Pattern(p.reshape, Pattern(p.reshape, "x")))
def merge_reshapes(match: Match, x: Tensor) -> Tensor:
    return p.reshape(x, shape=match.type.shape)


@rule(Pattern(p.reshape, "x"))
def simplify_reshape(match: Match, x: Tensor) -> Tensor | None:
    """Turn a reshape that only adds or drops axes of size 1 into a view, which merges with its neighbours."""
    shape = match.type.shape
    if [size for size in x.dims if size != 1] != [size for size in shape if size != 1]:
        return None
    positions = (position for position in index_maps.identity(shape) if position != 0)
    return p.remap(x, shape, [0 if size == 1 else next(positions) for size in x.dims])


@rule(Pattern(p.reshape, Pattern(p.view, "x")))
def keep_repeats_lazy(match: Match, x: Tensor) -> Tensor | None:
    """Keep a reshaped broadcast, such as shared attention heads, as one view, which its readers see through."""
    repeated = match.node.inputs[0]
    index, shape = repeated.node.attrs["index"], repeated.type.shape
    if dims.symbols(*index_maps.identity(shape)) <= dims.symbols(*index):
        return None
    position = index_maps.reshaping(shape, match.type.shape)
    merged = position and index_maps.apply(index, position)
    return p.remap(x, match.type.shape, merged) if merged and not index_maps.is_tangled(merged) else None


def _without_sign(value: Value) -> Value:
    return value.node.inputs[0] if value.node.op is p.neg else value


@rule(Pattern(p.concat))
def join_parts_of_one_tensor(match: Match) -> Tensor | None:
    """Turn a concat of two like slices of a tensor, such as a rotary embedding's swapped halves, into a view.

    One of them may be negated.
    """
    pieces, axis = match.node.inputs, match.node.attrs["axis"]
    if len(pieces) != 2 or pieces[0].type != pieces[1].type or not isinstance(size := pieces[0].type.shape[axis], int):
        return None
    first, second = (_without_sign(piece).node for piece in pieces)
    if first.op is not p.view or second.op is not p.view or first.inputs != second.inputs:
        return None
    shifts = [b - a for a, b in zip(first.attrs["index"], second.attrs["index"], strict=True)]
    negated = [side for side, piece in enumerate(pieces) if piece.node.op is p.neg]
    if dims.symbols(*shifts) or len(negated) > 1 or size < _LEAST_RUN:
        return None
    shape, side = match.type.shape, AXIS[axis] // size
    within = index_maps.apply(first.attrs["index"], p.replaced(AXIS[: len(shape)], axis, AXIS[axis] % size))
    index = [at + side * shift for at, shift in zip(within, shifts, strict=True)]
    if index_maps.is_tangled(index):
        return None
    joined = p.remap(Tensor(match.scope, first.inputs[0]), shape, index)
    if not negated:
        return joined
    is_negated = p.eq(p.iota(shape=(2 * size,), value=AXIS[0] // size, dtype=I32), negated[0])
    return p.select(p.remap(is_negated, shape, [AXIS[axis]]), p.neg(joined), joined)


@rule(Pattern(p.concat))
def drop_empty_pieces(match: Match) -> Tensor | None:
    axis = match.node.attrs["axis"]
    pieces = [x for x in match.inputs if x.dims[axis] != 0]
    if len(pieces) == 1:
        return pieces[0]
    return p.concat(pieces, axis=axis) if 0 < len(pieces) < len(match.inputs) else None


@rule(Pattern(p.reduce, "x"))
def drop_trivial_reduction(match: Match, x: Tensor) -> Tensor | None:
    combine = match.node.attrs["combine"]
    length = dims.product(x.dims[axis] for axis in match.node.attrs["axes"])
    if length == 0:
        return p.broadcast(as_tensor(p.identity_of(combine, x.dtype), x.dtype), match.type.shape)
    if length != 1:
        return None
    return p.reshape(p.add(x, 0) if combine == "add" else x, shape=match.type.shape)  # a sum of -0.0 is 0.0


@rule(Pattern(p.cumulate, "x"), Pattern(p.argsort, "x"))
def drop_trivial_scan(match: Match, x: Tensor) -> Tensor | None:
    if x.dims[match.node.attrs.get("axis", -1)] != 1:
        return None
    return x if match.node.op is p.cumulate else p.broadcast(as_tensor(0, match.type.dtype), x.dims)


RULES = (
    merge_views,
    spread_as_scalar,
    merge_reshapes,
    simplify_reshape,
    keep_repeats_lazy,
    join_parts_of_one_tensor,
    drop_empty_pieces,
    drop_trivial_reduction,
    drop_trivial_scan,
)

"""Simplifying data movement."""

from __future__ import annotations

from ge.graph import dims, index_maps
from ge.ops import primitives as p
from ge.ops.operands import as_tensor
from ge.ops.tensor import Tensor
from ge.passes.engine import Match, rule
from ge.passes.matching import Pattern


@rule(Pattern("view", Pattern("view", "x")))
def merge_views(match: Match, x: Tensor) -> Tensor | None:
    index = index_maps.apply(match.node.inputs[0].node.attrs["index"], match.node.attrs["index"])
    return None if index_maps.is_tangled(index) else p.remap(x, match.type.shape, index)


@rule(Pattern("reshape", Pattern("reshape", "x")))
def merge_reshapes(match: Match, x: Tensor) -> Tensor:
    return p.reshape(x, shape=match.type.shape)


@rule(Pattern("reshape", "x"))
def simplify_reshape(match: Match, x: Tensor) -> Tensor | None:
    """One that only adds or drops axes of size 1 is a view, and so merges with its neighbours."""
    shape = match.type.shape
    if [size for size in x.dims if size != 1] != [size for size in shape if size != 1]:
        return None
    positions = (position for position in index_maps.identity(shape) if position != 0)
    return p.remap(x, shape, [0 if size == 1 else next(positions) for size in x.dims])


@rule(Pattern("concat"))
def drop_empty_pieces(match: Match) -> Tensor | None:
    axis = match.node.attrs["axis"]
    pieces = [x for x in match.inputs if x.dims[axis] != 0]
    if len(pieces) == 1:
        return pieces[0]
    return p.concat(pieces, axis=axis) if 0 < len(pieces) < len(match.inputs) else None


@rule(Pattern("reduce", "x"))
def drop_trivial_reduction(match: Match, x: Tensor) -> Tensor | None:
    combine = match.node.attrs["combine"]
    length = dims.product(x.dims[axis] for axis in match.node.attrs["axes"])
    if length == 0:
        return p.broadcast(as_tensor(p.identity_of(combine, x.dtype), x.dtype), match.type.shape)
    if length != 1:
        return None
    return p.reshape(p.add(x, 0) if combine == "add" else x, shape=match.type.shape)  # a sum of -0.0 is 0.0


@rule(Pattern("cumulate", "x"), Pattern("argsort", "x"))
def drop_trivial_scan(match: Match, x: Tensor) -> Tensor | None:
    if x.dims[match.node.attrs.get("axis", -1)] != 1:
        return None
    return x if match.node.type == "cumulate" else p.broadcast(as_tensor(0, match.type.dtype), x.dims)


RULES = (merge_views, merge_reshapes, simplify_reshape, drop_empty_pieces, drop_trivial_reduction, drop_trivial_scan)

"""The channels-last layout pass.

Convolution and pooling transpose to channels-last on their way in, and back on their way out. These rules move the
transpose back past the ops that follow, until it meets the next one in and cancels, or reaches an edge of the graph.
"""

from __future__ import annotations

from ge.graph import Dim, Trait, Value, dims, index_maps
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, op_of
from ge.ops.core import primitives as p
from ge.ops.nn.windows import from_channels_last, to_channels_last
from ge.passes.engine import Match, Pattern, rule
from ge.passes.simplify.folding import is_constant


def _is_free_to_transpose(value: Value) -> bool:
    """Whether it is a constant or a broadcast, whose layout hardly matters."""
    if not value.type.shape or is_constant(value):
        return True
    if value.node.op is not p.view:
        return False
    used = dims.symbols(*value.node.attrs["index"])
    return any(axis not in used and size != 1 for axis, size in zip(AXIS, value.type.shape, strict=False))


def _lies_channels_last(value: Value) -> bool:
    if value.node.op is not p.view or len(value.type.shape) < 3 or not value.node.attrs["index"]:
        return False
    *outer, innermost = value.node.attrs["index"]
    return dims.stride(innermost, AXIS[1]) == 1 and bool(dims.symbols(*outer) - {AXIS[0], AXIS[1]})


@rule()
def keep_elementwise_channels_last(match: Match) -> Tensor | None:
    if not match.node.has(Trait.ELEMENTWISE) or len(match.type.shape) < 3:
        return None
    bound = [value for value in match.node.inputs if not _is_free_to_transpose(value)]
    if not bound or not all(map(_lies_channels_last, bound)):
        return None
    operands = [to_channels_last(x, "NCHW") if x.ndim else x for x in match.inputs]
    if any(_lies_channels_last(x.value) for x in operands):  # an overlapping view may lie both ways
        return None
    return from_channels_last(op_of(match.node)(*operands, **match.node.attrs), "NCHW")


def _stored_order(value: Value) -> list[int]:
    """The axes that are longer than 1, as they lie in memory. Only a plain view changes their order."""
    long = [axis for axis, size in enumerate(value.type.shape) if size != 1]
    places: dict[int, tuple[int, int]] = {}
    for position, at in enumerate(value.node.attrs["index"] if value.node.op is p.view else ()):
        for axis in (axis for axis in long if AXIS[axis] in dims.symbols(at)):
            if axis in places or not isinstance(step := dims.stride(at, AXIS[axis]), int):
                return long
            places[axis] = position, -abs(step)
    return sorted(places, key=places.__getitem__) if len(places) == len(long) else long


@rule(Pattern(p.concat))
def concat_in_stored_order(match: Match) -> Tensor | None:
    """Join transposed pieces as they lie, and transpose the whole."""
    orders = [_stored_order(value) for value in match.node.inputs if not _is_free_to_transpose(value)]
    order, axis = max(orders, key=len, default=[]), match.node.attrs["axis"]
    if order == sorted(order) or axis not in order or any(own != [k for k in order if k in own] for own in orders):
        return None
    last = len(match.type.shape) - 1
    if len(orders) == 1 and last > 2 and order == sorted(order, key=lambda k: (k != 0, k != last, k)):
        return None  # an image on its way to channels-last: its transposition can write straight into the padding
    order = [*(k for k in range(len(match.type.shape)) if k not in order), *order]
    pieces = [p.transpose(x, order) for x in match.inputs]
    return p.transpose(p.concat(pieces, axis=order.index(axis)), index_maps.inverse(order))


@rule(Pattern(p.reduce, "x"))
def keep_reduction_channels_last(match: Match, x: Tensor) -> Tensor | None:
    if not _lies_channels_last(x.value) or _lies_channels_last((moved := to_channels_last(x, "NCHW")).value):
        return None
    order, axes = (0, *range(2, x.ndim), 1), match.node.attrs["axes"]
    y = p.reduce(moved, axes=tuple(sorted(map(order.index, axes))), combine=match.node.attrs["combine"])
    return p.transpose(y, index_maps.inverse([axis for axis in order if axis not in axes]))


def _runs(transposed: Value) -> list[tuple[int, Dim]] | None:
    """For a transposition, each run of axes that stay neighbours: where it starts in the source, and its size."""
    (source,), shape, index = transposed.node.inputs, transposed.type.shape, transposed.node.attrs["index"]
    before = [(at, size) for at, size in zip(index, source.type.shape, strict=True) if size != 1]
    after = [(at, size) for at, size in zip(AXIS, shape, strict=False) if size != 1]
    if len(before) != len(after) or set(before) != set(after):
        return None
    runs: list[tuple[int, Dim]] = []
    for previous, axis in zip([None, *after], after, strict=False):
        if previous and before.index(axis) == before.index(previous) + 1:
            runs[-1] = (runs[-1][0], runs[-1][1] * axis[1])
        else:
            runs.append((before.index(axis), axis[1]))
    return runs


@rule(Pattern(p.reshape, Pattern(p.view, "x")))
def reshape_before_transposing(match: Match, x: Tensor) -> Tensor | None:
    """Move a reshape before a transpose, as where an image becomes a sequence of tokens, or a sequence an image."""
    shape, runs = match.type.shape, _runs(match.node.inputs[0])
    if not runs or is_constant(x.value):
        return None
    places: list[int] = []  # of the run that each axis of the result is a part of
    for place, size in runs:
        ends = range(len(places) + 1, len(shape) + 1)
        if (end := next((end for end in ends if dims.product(shape[len(places) : end]) == size), None)) is None:
            return None
        places += [place] * (end - len(places))
    if any(size != 1 for size in shape[len(places) :]):
        return None
    places += places[-1:] * (len(shape) - len(places))
    order = sorted(range(len(shape)), key=places.__getitem__)
    return p.transpose(p.reshape(x, shape=tuple(shape[axis] for axis in order)), index_maps.inverse(order))


RULES = (
    keep_elementwise_channels_last,
    concat_in_stored_order,
    keep_reduction_channels_last,
    reshape_before_transposing,
)

"""The channels-last layout pass.

Convolution and pooling transpose to channels-last on their way in, and back on their way out. These rules move the
transpose back past the ops that follow, until it meets the next one in and cancels, or reaches an edge of the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.graph import dims
from ge.graph.index_maps import AXIS
from ge.graph.ir import Value
from ge.ops import primitives as p
from ge.ops.operands import OPS
from ge.ops.tensor import Tensor
from ge.ops.windows import from_channels_last, to_channels_last
from ge.passes.engine import Match, rule
from ge.passes.folding import is_constant
from ge.passes.matching import Pattern


def _is_free_to_transpose(value: Value) -> bool:
    """Whether it is a constant or a broadcast, whose layout hardly matters."""
    if not value.type.shape or is_constant(value):
        return True
    used = dims.symbols(*value.node.attrs["index"]) if value.node.type == "view" else AXIS
    return any(axis not in used and size != 1 for axis, size in zip(AXIS, value.type.shape, strict=False))


def _lies_channels_last(value: Value) -> bool:
    if value.node.type != "view" or len(value.type.shape) < 3 or not value.node.attrs["index"]:
        return False
    *outer, innermost = value.node.attrs["index"]
    return dims.stride(innermost, AXIS[1]) == 1 and bool(dims.symbols(*outer) - {AXIS[0], AXIS[1]})


def _channels_last(match: Match, apply: Callable[[Sequence[Tensor]], Tensor]) -> Tensor | None:
    bound = [value for value in match.node.inputs if not _is_free_to_transpose(value)]
    if not bound or not all(map(_lies_channels_last, bound)):
        return None
    operands = [to_channels_last(x, "NCHW") if x.ndim else x for x in match.inputs]
    if any(_lies_channels_last(x.value) for x in operands):  # an overlapping view may lie both ways
        return None
    return from_channels_last(apply(operands), "NCHW")


@rule()
def keep_elementwise_channels_last(match: Match) -> Tensor | None:
    primitive = OPS.get(match.node.type)
    if not isinstance(primitive, p.Elementwise) or len(match.type.shape) < 3:
        return None
    return _channels_last(match, lambda operands: primitive(*operands, **match.node.attrs))


@rule(Pattern("concat"))
def keep_concat_channels_last(match: Match) -> Tensor | None:
    axis = match.node.attrs["axis"]
    moved = {0: 0, 1: len(match.type.shape) - 1}.get(axis, axis - 1)
    return _channels_last(match, lambda pieces: p.concat(pieces, axis=moved))


RULES = (keep_elementwise_channels_last, keep_concat_channels_last)

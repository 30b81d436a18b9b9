"""Winograd's F(4x4, 3x3): a 3x3 convolution with a quarter of the multiplications.

It rounds differently, and an infinity or a NaN spoils the whole 4x4 tile that it falls in, so it has a name and can be
off. It only helps the host, so it never shows in a model's graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ge.graph import dims
from ge.graph.dims import Dim
from ge.graph.dtypes import F32
from ge.graph.ir import Graph, Node
from ge.ops import primitives as p
from ge.ops import views
from ge.ops.registry import op
from ge.ops.scope import Mode
from ge.ops.tensor import Tensor
from ge.ops.windows import Window, from_channels_last, slide, to_channels_last
from ge.passes.engine import Match, rewrite, rule
from ge.passes.matching import Pattern

NAME = "WinogradConvPass"

_TILE, _SPAN = 4, 6
_MIN_CHANNELS = 32  # with fewer, the transforms cost more than the products save
_MAX_WEIGHTS = 128 * 128  # for each tap. They grow fourfold, and larger ones cost more to fetch and to store.
_MIN_SIZE = 16

# The filter as a polynomial at 0, 1, -1, 2, -2 and infinity, over the denominators of Lagrange's interpolation.
_FILTER_TRANSFORM = np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]]) / np.array(
    [[4], [-6], [-6], [24], [24], [1]]
)

Line = Sequence[Tensor]


def _transform_inputs(d: Line) -> Line:
    even, odd = p.sub(d[4], p.mul(d[2], 4)), p.sub(d[3], p.mul(d[1], 4))
    near, far = p.sub(d[4], d[2]), p.mul(p.sub(d[3], d[1]), 2)
    first, last = p.add(p.mul(p.sub(d[0], d[2]), 4), near), p.sub(p.sub(d[5], d[3]), p.mul(far, 2))
    return first, p.add(even, odd), p.sub(even, odd), p.add(near, far), p.sub(near, far), last


def _transform_products(m: Line) -> Line:
    ones, twos = p.add(m[1], m[2]), p.add(m[3], m[4])
    odd_ones, odd_twos = p.sub(m[1], m[2]), p.sub(m[3], m[4])
    return (
        p.add(p.add(m[0], ones), twos),
        p.add(odd_ones, p.mul(odd_twos, 2)),
        p.add(ones, p.mul(twos, 4)),
        p.add(p.add(odd_ones, p.mul(odd_twos, 8)), m[5]),
    )


def _both_ways(transform: Callable[[Line], Line], element: Callable[[int, int], Tensor]) -> list[Line]:
    columns = [transform([element(row, column) for row in range(_SPAN)]) for column in range(_SPAN)]
    return [transform(row) for row in zip(*columns, strict=True)]


@op([F32])
def _WinogradConv2D(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, pads: Sequence[Dim], data_format: str
) -> Tensor:
    """`weights` is [36, inputs, outputs], transformed already."""
    x = to_channels_last(x, data_format)
    lengths = [Window(3, 1, 1, *pads[2 * k : 2 * k + 2]).positions(x.dims[1 + k]) for k in range(2)]
    counts = [dims.ceildiv(length, _TILE) for length in lengths]
    windows = [Window(_SPAN, _TILE, 1, pads[2 * k], pads[2 * k + 1] + counts[k] * _TILE - lengths[k]) for k in range(2)]
    tiles, places = slide(x, windows, 0), (x.dims[0], *counts)
    inputs = _both_ways(_transform_inputs, lambda i, j: views.pick(views.pick(tiles, [4], j), [3], i))
    stacked = p.concat([views.insert_axes(item, [0]) for row in inputs for item in row], axis=0)
    products = p.matmul(views.reshaped(stacked, (_SPAN**2, dims.product(places), x.dims[-1])), weights)
    products = views.reshaped(products, (_SPAN**2, *places, weights.dims[-1]))
    results = _both_ways(_transform_products, lambda i, j: views.pick(products, [0], i * _SPAN + j))
    rows = [p.concat([views.insert_axes(item, [2, 4]) for item in row], axis=4) for row in results]
    y = views.reshaped(p.concat(rows, axis=2), (x.dims[0], *(count * _TILE for count in counts), weights.dims[-1]))
    y = p.narrow(p.narrow(y, 1, 0, lengths[0]), 2, 0, lengths[1])
    return from_channels_last(y if bias is None else p.add(y, bias), data_format)


def _suitable_filter(node: Node) -> np.ndarray | None:
    """That of a convolution that gains, as [3, 3, inputs, outputs]."""
    attrs, weights, result = node.attrs, node.inputs[1].known, node.outputs[0].type
    if (
        weights is None
        or result.dtype != F32
        or attrs["groups"] != 1
        or {*attrs["strides"], *attrs["dilations"]} != {1}
    ):
        return None
    is_last = attrs["data_format"] == "NHWC"
    weights = weights if is_last else weights.transpose(2, 3, 1, 0)
    channels, sizes = weights.shape[2:], result.shape[1:3] if is_last else result.shape[2:]
    is_small = any(dims.is_nonnegative(_MIN_SIZE - 1 - size) for size in sizes)
    fits = weights.shape[:2] == (3, 3) and min(channels) >= _MIN_CHANNELS and np.prod(channels) <= _MAX_WEIGHTS
    return weights if fits and not is_small and np.isfinite(weights).all() else None


@rule(Pattern("Conv2D"))
def use_winograd(match: Match) -> Tensor | None:
    if (weights := _suitable_filter(match.node)) is None:
        return None
    transformed = np.einsum("ia,jb,abco->ijco", _FILTER_TRANSFORM, _FILTER_TRANSFORM, weights, optimize=True)
    (x, _, *bias), attrs = match.inputs, match.node.attrs
    matrices = transformed.reshape(_SPAN**2, *weights.shape[2:]).astype(F32)
    return _WinogradConv2D(x, matrices, *bias, pads=attrs["pads"], data_format=attrs["data_format"])


def apply(graph: Graph) -> Graph:
    """On a graph of GE ops, just before it is lowered."""
    if not any(node.type == "Conv2D" and _suitable_filter(node) is not None for node in graph.walk()):
        return graph
    return rewrite(graph, [use_winograd], Mode.RECORD)

"""Pools, and MaxUnpool."""

from __future__ import annotations

import math
from typing import Any

from ge.es_api import es_all as es
from ge.frontends.onnx.nn.windows import auto_pad, declared_windows, windows_over
from ge.frontends.onnx.registry import Node, translates
from ge.ops.core import Tensor, checks, guards
from ge.ops.library import requirements
from ge.ops.library.basics import cast, filled, flat, positions, reshaped, widened
from ge.ops.library.layers import average_pooled, max_pooled, pool_attributes
from ge.ops.library.sizes import ints


def _ceil_mode(node: Node) -> bool:
    return bool(node.get("ceil_mode")) and auto_pad(node) == "NOTSET"


def maxima(node: Node, x: Tensor) -> Tensor:
    return max_pooled(x, windows_over(node, x, node["kernel_shape"]), ceil_mode=_ceil_mode(node))


@translates("MaxPool")
def max_pool(node: Node, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
    if not node.wants(1):
        return maxima(node, x)
    windows = windows_over(node, x, node["kernel_shape"])
    y, indices = es.MaxPoolND(x, **pool_attributes(windows), ceil_mode=_ceil_mode(node))
    batch, channels, *lengths = x.shape
    if node.get("storage_order"):
        row_major, indices = indices, 0
        for length in reversed(lengths):
            row_major, indices = row_major // length, indices * length + row_major % length
    planes = reshaped(positions(batch * channels), [batch, channels, *[1] * len(lengths)])
    return y, planes * math.prod(lengths) + indices


def averaged(node: Node, x: Tensor, **divisor: Any) -> Tensor:
    return average_pooled(x, windows_over(node, x, node["kernel_shape"]), ceil_mode=_ceil_mode(node), **divisor)


@translates("AveragePool")
def average_pool(node: Node, x: Tensor) -> Tensor:
    return averaged(node, x, exclusive=not node.get("count_include_pad"))


def _spatial_axes(x: Tensor) -> tuple[int, ...]:
    checks.rank_at_least("X", x, 2)
    return tuple(range(2, x.ndim))


@translates("LpPool", "GlobalLpPool")
def lp_pool(node: Node, x: Tensor) -> Tensor:
    checks.positive("p", node["p"])
    powers = abs(widened(x)) ** node["p"]
    if node.op_type == "LpPool":
        attrs = pool_attributes(windows_over(node, x, node["kernel_shape"]))
        sums = es.AvgPoolND(powers, **attrs, ceil_mode=_ceil_mode(node), divisor_override=1)
    else:
        sums = es.ReduceSum(powers, _spatial_axes(x), keep_dims=True)
    return cast(sums ** (1 / node["p"]), x.dtype)


@translates("GlobalAveragePool")
def global_average_pool(node: Node, x: Tensor) -> Tensor:
    return es.GlobalAveragePool(x) if _spatial_axes(x) else x


@translates("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    return es.ReduceMax(x, _spatial_axes(x), keep_dims=True)


@translates("MaxUnpool")
def max_unpool(node: Node, x: Tensor, indices: Tensor, output_shape: Tensor | None = None) -> Tensor:
    guards.require_shape(x.dims, indices.dims, "X and I differ in shape")
    checks.length_is("kernel_shape", node["kernel_shape"], len(_spatial_axes(x)))
    windows = zip(x.dims[2:], declared_windows(node, node["kernel_shape"]), strict=True)
    shape = (*x.dims[:2], *((size - 1) * w.stride + w.reach - w.before - w.after for size, w in windows))
    zeros = filled(shape if output_shape is None else ints(output_shape), 0, x.dtype)
    requirements.lengths_within("the indices", indices, zeros.size - 1)  # a negative one does not count from the end
    return reshaped(es.ScatterElements(flat(zeros), flat(indices), flat(x)), zeros.dims)

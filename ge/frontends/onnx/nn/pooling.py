"""Pools, and MaxUnpool."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.frontends import sizes
from ge.frontends.contents import ints
from ge.frontends.onnx.nn.precision import widened
from ge.frontends.onnx.nn.windows import auto_pad, declared_windows, placement, windows_over
from ge.frontends.onnx.registry import Node, translates
from ge.ops.core import checks, guards
from ge.ops.core.tensor import Tensor


def _attributes(node: Node, x: Tensor) -> dict[str, Any]:
    windows = windows_over(node, x, node["kernel_shape"])
    ceil_mode = bool(node.get("ceil_mode")) and auto_pad(node) == "NOTSET"
    return placement(windows) | {"ksize": node["kernel_shape"], "ceil_mode": ceil_mode}


def _for_image(x: Tensor, attrs: dict[str, Any]) -> dict[str, Any] | None:
    """The attributes of MaxPoolV3 and AvgPoolV2, if those ops can place the windows."""
    if x.ndim != 4 or set(attrs["dilations"]) != {1}:
        return None
    return {name: attrs[name] for name in ("pads", "ceil_mode")} | {k: (1, 1, *attrs[k]) for k in ("ksize", "strides")}


@translates("MaxPool")
def max_pool(node: Node, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
    attrs = _attributes(node, x)
    if not node.wants(1):
        image = _for_image(x, attrs)
        return es.MaxPoolV3(x, **image) if image else es.MaxPoolND(x, **attrs)[0]
    y, indices = es.MaxPoolND(x, **attrs)
    batch, channels, *lengths = x.shape
    if node.get("storage_order"):
        row_major, indices = indices, 0
        for length in reversed(lengths):
            row_major, indices = row_major // length, indices * length + row_major % length
    planes = np.arange(batch * channels, like=x).reshape(batch, channels, *[1] * len(lengths))
    return y, planes * math.prod(lengths) + indices


def averaged(node: Node, x: Tensor, **divisor: Any) -> Tensor:
    attrs = _attributes(node, x)
    image = _for_image(x, attrs)
    return es.AvgPoolV2(x, **image, **divisor) if image else es.AvgPoolND(x, **attrs, **divisor)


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
        sums = es.AvgPoolND(powers, divisor_override=1, **_attributes(node, x))
    else:
        sums = es.ReduceSum(powers, _spatial_axes(x), keep_dims=True)
    return (sums ** (1 / node["p"])).astype(x.dtype)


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
    zeros = es.Fill(shape if output_shape is None else ints(output_shape), np.zeros((), x.dtype))
    sizes.require_within("the indices", indices, zeros.size - 1)  # a negative one does not count from the end
    return es.ScatterElements(zeros.ravel(), indices.ravel(), x.ravel()).reshape(zeros.shape)

"""Normalisations. Half floats are normalised in float32 at least, whatever `stash_type` says."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from onnx import TensorProto

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.graph import dtypes
from ge.graph.dtypes import F64
from ge.ops.core import Tensor, checks, guards
from ge.ops.library.basics import cast, filled, flat, moved, repeated, reshaped, widened
from ge.ops.library.layers import average_pooled
from ge.ops.nn.windows import Window


def _stashed(translate: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a translator work in float64 where `stash_type` asks for that. Its last input gives the result's dtype."""

    @wraps(translate)
    def in_stash_type(node: Node, *inputs: Tensor) -> Tensor:
        if node.get("stash_type") != TensorProto.DOUBLE:
            return translate(node, *inputs)
        return cast(translate(node, *(cast(x, F64) for x in inputs)), inputs[-1].dtype)

    return in_stash_type


@translates("BatchNormalization")
def batch_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, ...]:
    vectors = [scale, bias, mean, variance]
    data = x if all(vector.dtype == x.dtype for vector in vectors) else widened(x)
    vectors = [cast(vector, data.dtype) for vector in vectors]
    flattened = x.ndim == 1 or not node.get("spatial", 1)  # every element of a sample is then a channel
    if flattened:
        data, vectors = es.Flatten(data, axis=1), [flat(vector) for vector in vectors]
    statistics = []
    if node.get("training_mode", node.wants(1)):
        y, _, _, *batch, _ = es.BatchNorm(data, *vectors[:2], epsilon=node["epsilon"], data_format="NCHW")
        momentum = node["momentum"]
        running = [old * momentum + new * (1 - momentum) for old, new in zip(vectors[2:], batch, strict=True)]
        statistics = [reshaped(cast(item, mean.dtype), mean.dims) for item in (*running, *batch)]
    else:
        y = es.BNInfer(data, *vectors, epsilon=node["epsilon"])
    return cast(reshaped(y, x.dims) if flattened else y, x.dtype), *statistics


@translates("LayerNormalization")
def layer_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> tuple[Tensor, ...]:
    sizes = x.shape[guards.normalize_axis(node["axis"], x.ndim) :]
    is_double = node["stash_type"] == TensorProto.DOUBLE
    if not node.wants(1) and not node.wants(2) and not is_double:
        return es.LayerNormV4(x, sizes, scale, bias, epsilon=node["epsilon"])[:1]
    wide = F64 if is_double else dtypes.widened(x.dtype)
    gamma, beta = (None if item is None else cast(item, wide) for item in (scale, bias))
    y, *statistics = es.LayerNormV4(cast(x, wide), sizes, gamma, beta, epsilon=node["epsilon"])
    return cast(y, x.dtype), *(cast(item, dtype_of(node["stash_type"])) for item in statistics)


@translates("RMSNormalization")
@_stashed
def rms_normalization(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    sizes = x.shape[guards.normalize_axis(node["axis"], x.ndim) :]
    if scale.dtype == x.dtype and scale.ndim <= len(sizes):
        return es.RmsNorm(x, es.BroadcastTo(scale, sizes), epsilon=node["epsilon"])[0]
    y, _ = es.RmsNorm(x, filled(sizes, 1, x.dtype), epsilon=node["epsilon"])
    return cast(y, scale.dtype) * es.BroadcastTo(scale, x.shape)


@translates("InstanceNormalization")
def instance_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return es.InstanceNorm(x, scale, bias, data_format="NCHW", epsilon=node["epsilon"])[0]


@translates("GroupNormalization")
@_stashed
def group_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = node["num_groups"]
    checks.positive("num_groups", groups)
    checks.rank_at_least("X", x, 2)
    if node.opset < 21:  # there is a scale and a bias for each group, not for each channel
        scale, bias = (repeated(flat(vector), x.dims[1] // groups, 0) for vector in (scale, bias))
    return es.GroupNorm(x, scale, bias, num_groups=groups, data_format="NCHW", eps=node["epsilon"])[0]


@translates("LpNormalization")
def lp_normalization(node: Node, x: Tensor) -> Tensor:
    if node["p"] not in (1, 2):
        raise ArgumentError(f"p cannot be {node['p']}", "Use 1 or 2.")
    wide = widened(x)
    total = es.ReduceSum(abs(wide) if node["p"] == 1 else wide * wide, [node["axis"]], keep_dims=True)
    norm = total if node["p"] == 1 else es.Sqrt(total)
    return cast(es.SelectV2(norm == 0, 0, wide / norm), x.dtype)


@translates("MeanVarianceNormalization", attributes={"across_channels": int, "normalize_variance": int})
def mean_variance_normalization(node: Node, x: Tensor) -> Tensor:
    """A layer normalisation, but for `epsilon`, which is added to the deviation rather than to the variance."""
    if node.opset < 9:  # ONNX Runtime's own form
        node = node.with_defaults(axes=(0, 1, 2, 3) if node.get("across_channels") else (0, 2, 3))
    wide = widened(x)
    axes = sorted({guards.normalize_axis(axis, x.ndim) for axis in node["axes"] or range(x.ndim)})
    if not node.get("normalize_variance", 1):
        return cast(wide - es.ReduceMean(wide, axes, keep_dims=True), x.dtype)
    last = range(x.ndim - len(axes), x.ndim)
    one, zero, least = (np.array(number, wide.dtype) for number in (1, 0, np.finfo(wide.dtype).tiny))
    rows = moved(wide, axes, last)
    y, _, variance = es.LayerNorm(rows, one, zero, begin_norm_axis=last.start, epsilon=float(least))
    rows = y / (1 + node.get("epsilon", 1e-9) / es.Sqrt(variance))
    return cast(moved(rows, last, axes), x.dtype)


@translates("LRN")
def local_response_normalization(node: Node, x: Tensor) -> Tensor:
    size = node["size"]
    checks.positive("size", size)
    checks.rank_at_least("X", x, 2)
    if x.ndim == 4 and size % 2:
        return es.LRN(x, depth_radius=size // 2, bias=node["bias"], alpha=node["alpha"] / size, beta=node["beta"])
    wide = widened(x)
    squares = reshaped(wide * wide, [x.dims[0], 1, x.dims[1], math.prod(x.dims[2:])])
    across_channels = Window(size, before=(size - 1) // 2, after=size // 2)
    means = reshaped(average_pooled(squares, [across_channels, Window(1)], exclusive=False), x.dims)
    return cast(wide / (node["bias"] + node["alpha"] * means) ** node["beta"], x.dtype)

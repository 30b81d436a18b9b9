"""Folding a batch norm into the convolution before it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.graph import Graph, dtypes
from ge.graph.ir import map_operands
from ge.ops.core import Mode, Tensor, op_of
from ge.ops.nn.normalization import BNInfer
from ge.passes.engine import Match, Pattern, rewrite, rule

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2D")


@rule(*(Pattern(BNInfer, Pattern(name), "scale", "offset", "mean", "variance") for name in _CONVOLUTIONS))
def fold_into_convolution(match: Match, **statistics: Tensor) -> Tensor | None:
    convolved = match.node.inputs[0]
    convolution, dtype = convolved.node, convolved.type.dtype
    x, *parameters, _ = map_operands(lambda value: Tensor(match.scope, value), convolution.operands)
    arrays: list[Any] = [0.0 if item is None else item.value.known for item in (*parameters, *statistics.values())]
    if any(array is None for array in arrays) or match.is_shared(convolved):
        return None
    if dtype in dtypes.HALVES or convolution.attrs["data_format"].endswith("C"):
        return None
    weights, bias, scale, offset, mean, variance = arrays
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance.astype(np.float64) + match.node.attrs["epsilon"])
        weights = weights * factor.astype(dtype).reshape(-1, *[1] * (weights.ndim - 1))
        bias = ((bias - mean.astype(np.float64)) * factor + offset).astype(dtype)
    if not np.isfinite(weights).all():  # a sum of infinities of both signs would be NaN, where there was an infinity
        return None
    return op_of(convolution)(x, weights, bias, **convolution.attrs)


def fold_batch_norms(graph: Graph) -> Graph:
    """Fold every batch norm that can be folded, in a graph of GE ops."""
    has_norm = any(node.op is BNInfer for node in graph.walk())
    return rewrite(graph, [fold_into_convolution], Mode.RECORD) if has_norm else graph

"""Folding a batch norm into the convolution before it. It changes roundings, so it has a name and can be off."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.graph import dtypes
from ge.graph.ir import Graph, map_operands
from ge.ops.operands import OPS
from ge.ops.scope import Mode
from ge.ops.tensor import Tensor
from ge.passes.engine import Match, rewrite, rule
from ge.passes.matching import Pattern

NAME = "ConvBatchnormFusionPass"

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2D")


@rule(*(Pattern("BNInfer", Pattern(name), "scale", "offset", "mean", "variance") for name in _CONVOLUTIONS))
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
    return OPS[convolution.type](x, weights, bias, **convolution.attrs)


def fold_batch_norms(graph: Graph) -> Graph:
    """On a graph of GE ops."""
    if not any(node.type == "BNInfer" for node in graph.walk()):
        return graph
    folded = rewrite(graph, [fold_into_convolution], Mode.RECORD)
    if rebuild := graph.rebuild:
        folded.rebuild = lambda hints: fold_batch_norms(rebuild(hints))
    return folded

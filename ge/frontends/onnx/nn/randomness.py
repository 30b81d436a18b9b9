"""Ops that draw random numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.graph import DType, dtypes
from ge.graph.dtypes import F64
from ge.ops.core import Tensor, checks
from ge.ops.flow.assertions import require
from ge.ops.library.basics import as_scalar, cast, widened


def _seed(node: Node) -> int | None:
    seed = node.get("seed")
    return int(seed) if seed is not None and math.isfinite(seed) else None


def _shape_and_dtype(node: Node, like: Tensor | None) -> tuple[Any, DType]:
    if like is None:
        return node["shape"], dtype_of(node["dtype"])
    return like.dims, dtype_of(node["dtype"]) if node.get("dtype") else like.dtype


def _chances(node: Node, shape: Any) -> Tensor:
    return es.RandomUniform(shape, dtype=F64, seed=_seed(node))


@translates("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node, like: Tensor | None = None) -> Tensor:
    shape, dtype = _shape_and_dtype(node, like)
    draws = widened(es.RandomUniform(shape, dtype=dtype, seed=_seed(node)))
    return cast(draws * (node["high"] - node["low"]) + node["low"], dtype)


@translates("RandomNormal", "RandomNormalLike")
def random_normal(node: Node, like: Tensor | None = None) -> Tensor:
    shape, dtype = _shape_and_dtype(node, like)
    draws = es.RandomStandardNormal(shape, dtype=dtypes.widened(dtype), seed=_seed(node))
    return cast(draws * node["scale"] + node["mean"], dtype)


@translates("Bernoulli")
def bernoulli(node: Node, probability: Tensor) -> Tensor:
    shape, dtype = _shape_and_dtype(node, probability)
    return cast(_chances(node, shape) < cast(probability, F64), dtype)


@translates("Multinomial")
def multinomial(node: Node, logits: Tensor) -> Tensor:
    checks.rank_is("the input", logits, 2)
    totals = es.Cumsum(es.SoftmaxV2(cast(logits, F64)), 1)[:, None]
    draws = _chances(node, [logits.dims[0], node["sample_size"], 1]) * totals[..., -1:]
    return es.ReduceSum(cast(totals[..., :-1] <= draws, dtype_of(node["dtype"])), [2])


@translates("Dropout")
def dropout(
    node: Node, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    if training is None or (training.value.known is not None and not training.value.known.any()):
        return x, es.Fill(x.dims, np.ones((), bool if node.opset >= 10 else x.dtype)) if node.wants(1) else None
    rate = as_scalar(es.SelectV2(training, np.float64(0.5) if ratio is None else cast(ratio, F64), 0))
    require((rate >= 0) & (rate < 1), ArgumentError, "the ratio is out of range: keep it from 0 up to but without 1")
    kept, wide = _chances(node, x.dims) >= rate, widened(x)
    return cast(wide * cast(kept, wide.dtype) * cast(1 / (1 - rate), wide.dtype), x.dtype), kept

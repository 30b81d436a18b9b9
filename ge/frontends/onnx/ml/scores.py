"""What the models share: their rows of features, their labels, and the last step from scores to probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.registry import Node
from ge.frontends.onnx.text import Text
from ge.graph import Array, DType
from ge.graph.dtypes import F32, FLOATS, I64, INTEGERS
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import cast, padded_rank

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of TreeEnsemble's numbers


def numbers(node: Node, name: str, dtype: DType = F32) -> Array:
    """A list of numbers, which may be given as a tensor, or be left out if it is empty."""
    given = node.get(f"{name}_as_tensor", node.get(name, ()))
    if isinstance(given, np.ndarray):
        require(given.dtype in (FLOATS if dtype in FLOATS else INTEGERS), f"{name} cannot be of type {given.dtype}")
    with np.errstate(over="ignore"):
        return np.asarray(given, dtype).ravel()


def require(holds: Any, cause: str) -> None:
    if not holds:
        raise FormatError(cause, EXPORT_AGAIN)


def rows(x: Tensor, dtype: DType = F32) -> Tensor:
    """The features as a matrix. A vector is one row."""
    checks.rank_at_least("X", x, 1)
    checks.rank_is("X", x := padded_rank(x, 2), 2)
    return cast(x, dtype)


def classes(node: Node) -> tuple[Any, ...]:
    labels = node.get("classlabels_strings") or node.get("classlabels_int64s") or node.get("classlabels_ints")
    require(labels, "there are no class labels")
    return labels


def labelled(node: Node, choices: Tensor, labels: tuple[Any, ...]) -> Tensor | Text:
    """The label at each of `choices`, which are positions, or else bools that choose among two."""
    is_text = isinstance(labels[0], str)
    table = node.vocabulary.encode(labels) if is_text else np.array(labels, I64)
    if choices.dtype != I64:
        y = es.SelectV2(choices, table[1], table[0])
    else:
        y = choices if (table == np.arange(len(table))).all() else es.Gather(table, choices)
    return Text(y) if is_text else y


def best(scores: Tensor) -> Tensor:
    return es.ArgMaxV2(scores, 1, dtype=I64)


def _probit(x: Tensor) -> Tensor:
    """By Winitzki's approximation, as in ONNX Runtime and ONNX's reference. It is up to 0.2% off the true one."""
    centred = 2 * x - 1
    log = es.Log((1 - centred) * (1 + centred))
    middle = 2 / (3.14159 * 0.147) + log / 2
    return es.CopySign(es.Sqrt(2 * (es.Sqrt(middle * middle - log / 0.147) - middle)), centred)


def transformed(scores: Tensor, transform: str) -> Tensor:
    """`post_transform` of each row. Only PROBIT applies to a single score."""
    checks.one_of("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.dims[1] == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        powers = es.SelectV2(abs(scores) <= 1e-7, 0, es.Exp(scores - es.ReduceMax(scores, [1], keep_dims=True)))
        return powers / es.ReduceSum(powers, [1], keep_dims=True)
    return es.Sigmoid(scores) if transform == "LOGISTIC" else es.SoftmaxV2(scores, axes=[1])


def of_both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """The scores of two classes from a column that has the second's: a probability, or else a margin."""
    if transform == "LOGISTIC":
        return es.Sigmoid(score * np.array([-1, 1], score.dtype))
    both = es.SelectV2(np.array([False, True]), score, 1 - score if is_probability else -score)
    return transformed(both, transform) if transform == "PROBIT" else both

"""Linear models and support vector machines."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.frontends.onnx.ml import scores
from ge.frontends.onnx.ml.scores import numbers, require
from ge.frontends.onnx.registry import ML, Node, translates, translates_microsoft
from ge.graph import Array
from ge.graph.dtypes import F32, I32, I64
from ge.ops.core import Tensor, as_tensor, checks, guards
from ge.ops.library.basics import cast, filled, joined, moved

_LEAST_PROBABILITY, _MOST_SWEEPS = 1e-7, 100  # as in LIBSVM


def _matrix(node: Node, name: str, rows: int) -> Array:
    entries = numbers(node, name)
    require(rows > 0 and entries.size and entries.size % rows == 0, f"{name} does not have {rows} equal rows")
    return entries.reshape(rows, -1)


def _linear(x: Tensor, weights: Array, intercepts: Array | None = None) -> Tensor:
    return es.MatMulV2(x, weights, intercepts, transpose_x2=True)


@translates("LinearRegressor", domain=ML)
def linear_regressor(node: Node, x: Tensor) -> Tensor:
    weights, intercepts = _matrix(node, "coefficients", node["targets"]), numbers(node, "intercepts")
    y = _linear(scores.rows(x), weights, intercepts if intercepts.size else None)
    return scores.transformed(y, node["post_transform"])


@translates("LinearClassifier", domain=ML)
def linear_classifier(node: Node, x: Tensor) -> tuple[Any, Tensor]:
    labels, intercepts = scores.classes(node), numbers(node, "intercepts")
    count = len(intercepts) or len(labels)
    y = _linear(scores.rows(x), _matrix(node, "coefficients", count), intercepts if intercepts.size else None)
    if (count, len(labels)) == (1, 2):
        return scores.labelled(node, y[:, 0] > 0, labels), scores.of_both_classes(y, node["post_transform"], True)
    require(count == len(labels), f"there are {count} intercepts for {len(labels)} classes")
    return scores.labelled(node, scores.best(y), labels), scores.transformed(y, node["post_transform"])


@translates_microsoft("CDist", attributes={"metric": str})
def distances(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """Between each row of `a` and each of `b`. Expanding the square into a product would cancel digits."""
    checks.one_of("metric", metric := node.get("metric", "sqeuclidean"), ("sqeuclidean", "euclidean"))
    guards.require_shape(a.dims[1:], b.dims[1:], f"the rows of {a.value.type} and {b.value.type} differ in length")
    differences = a[:, :, None] - moved(b, 0, 1)
    squares = es.ReduceSum(differences * differences, [1])
    return es.Sqrt(squares) if metric == "euclidean" else squares


def _kernels(node: Node, x: Tensor, count: int) -> Tensor:
    """The kernel of each row with each of `count` support vectors."""
    checks.one_of("kernel_type", kind := node["kernel_type"], ("LINEAR", "POLY", "RBF", "SIGMOID"))
    vectors, (gamma, offset, degree) = _matrix(node, "support_vectors", count), node.get("kernel_params") or (0, 0, 0)
    if kind == "RBF":
        return es.Exp(-gamma * distances(node, x, as_tensor(vectors)))
    products = _linear(x, vectors)
    if kind == "LINEAR":
        return products
    return es.Tanh(gamma * products + offset) if kind == "SIGMOID" else (gamma * products + offset) ** degree


@translates("SVMRegressor", domain=ML)
def svm_regressor(node: Node, x: Tensor) -> Tensor:
    x = _kernels(node, scores.rows(x), node["n_supports"]) if node["n_supports"] else scores.rows(x)
    y = _linear(x, _matrix(node, "coefficients", 1), _matrix(node, "rho", 1)[0, :1])
    return es.SelectV2(y > 0, F32.type(1), -1) if node["one_class"] else y


def _tournament(wins: Tensor, losses: Tensor, count: int) -> Tensor:
    """[rows, i, j]: for a pair of `count` classes, its entry of `wins` if i < j, of `losses` if i > j, and else 0."""
    pairs, places = wins.shape[1], np.full((count, count), 2 * wins.shape[1])
    places[np.triu_indices(count, 1)], places.T[np.triu_indices(count, 1)] = np.arange(2 * pairs).reshape(2, -1)
    return es.GatherV2(joined([wins, losses, filled([wins.shape[0], 1], 0, wins.dtype)], 1), places, 1)


def _coupled(odds: Tensor, count: int) -> Tensor:
    """The classes' probabilities from those of each against each, by the second method of Wu, Lin and Weng (2004).

    A row stops where LIBSVM's does, which is too early for the exact solution to stand in.
    """
    against, identity = moved(odds, 1, 2), np.eye(count, dtype=F32)
    diagonal = es.ReduceSum(against * against, [2])
    form = identity * diagonal[:, None] - odds * against

    def residuals(p: Tensor) -> Tensor:
        slopes = es.ReduceSum(form * p[:, None], [2])
        return es.ReduceSum(p * slopes, [1], keep_dims=True) - slopes

    def is_open(p: Tensor) -> Tensor:
        return es.ReduceMax(abs(residuals(p)), [1], keep_dims=True) >= 0.005 / count

    def improve(p: Tensor, unit: Tensor) -> list[Tensor]:
        steps = residuals(p) / diagonal * unit
        return [(p + steps) / (1 + es.ReduceSum(steps, [1], keep_dims=True))]

    def sweep(p: Tensor, done: Tensor) -> list[Tensor]:
        (better,) = es.Scan([p, identity], num_carried=1, num_scanned=1, length=count, body=improve)
        return [es.SelectV2(is_open(p), better, p), done + 1]

    def goes_on(p: Tensor, done: Tensor) -> Tensor:
        return es.ReduceAny(is_open(p), [0, 1]) & (done < _MOST_SWEEPS)

    return es.While([filled(diagonal.shape, 1 / count, F32), np.int64(0)], cond=goes_on, body=sweep)[0]


def _margins(node: Node, x: Tensor, sizes: Array) -> Tensor:
    """The decision between each pair of classes. A support vector has a coefficient for each class but its own."""
    count, ends = len(sizes), np.cumsum(sizes).tolist()
    kernels, weights = _kernels(node, x, ends[-1]), _matrix(node, "coefficients", count - 1)
    require(weights.shape[1] == ends[-1] and sizes.min() >= 0, "the coefficients do not fit vectors_per_class")
    spans = map(slice, [0, *ends], ends)
    shares = joined([_linear(kernels[:, span], weights[:, span]) for span in spans], 1)
    (first, second), rho = np.triu_indices(count, 1), numbers(node, "rho")
    require(len(rho) == len(first), f"rho has {len(rho)} entries, not {len(first)}")
    places = first * (count - 1) + second - 1, second * (count - 1) + first
    return es.GatherV2(shares, places[0], 1) + es.GatherV2(shares, places[1], 1) + rho


@translates("SVMClassifier", domain=ML)
def svm_classifier(node: Node, x: Tensor) -> tuple[Any, Tensor]:
    x, labels, transform = scores.rows(x), scores.classes(node), node["post_transform"]
    count, sizes = len(labels), numbers(node, "vectors_per_class", I64)
    if not sizes.any():
        y = _linear(x, _matrix(node, "coefficients", count)) + _matrix(node, "rho", 1)[0, 0]
        return scores.labelled(node, scores.best(y), labels), scores.transformed(y, transform)
    require(len(sizes) == count, f"vectors_per_class has {len(sizes)} entries, not {count}")
    margins = _margins(node, x, sizes)
    wins = cast(margins > 0, I32)
    chosen = scores.labelled(node, scores.best(es.ReduceSum(_tournament(wins, 1 - wins, count), [2])), labels)
    if node.get("prob_a"):
        odds = es.Sigmoid(-(margins * numbers(node, "prob_a") + numbers(node, "prob_b")))
        odds = es.ClipByValue(odds, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return chosen, scores.transformed(_coupled(_tournament(odds, 1 - odds, count), count), transform)
    if count == 2:
        return chosen, scores.of_both_classes(margins, transform, transform != "NONE")
    return chosen, scores.transformed(margins, transform)

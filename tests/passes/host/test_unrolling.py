"""Loops over small products, against NumPy."""

import numpy as np
import pytest

import ge
from ge.ops.core.interpreter import lower
from ge.passes.host import unrolling
from ge.passes.simplify.builtin import simplify

rng = np.random.default_rng(0)
X = rng.standard_normal((24, 32), np.float32)
WEIGHTS = ge.constant(rng.standard_normal((12, 32, 32), np.float32) / 6)


def branches(x, weights):
    results = []
    for w in weights:
        results.append(np.tanh(x @ w) @ w.T)
    return np.concatenate(results)


def experts(x, weights):
    total = np.zeros_like(x)
    for k in range(len(weights)):
        total += x[:, k, None] * np.maximum(x @ weights[k], 0)
    return total


def layers(x, weights):
    for w in weights:
        x = np.tanh(x @ w)
    return x


def growing(x, weights):
    total = np.float32(0)
    for k in range(len(weights)):
        total += np.tanh(x[k:] @ weights[k]).sum()
    return total


def has_loop(function, *arguments):
    graph = unrolling.apply(simplify(lower(ge.jit(function).trace(*arguments))))
    return any(node.type == "repeat" for node in graph.nodes)


@pytest.mark.parametrize("function", [branches, experts])
@pytest.mark.parametrize("weights", [WEIGHTS, np.array(WEIGHTS)], ids=["constant", "writable"])
def test_products_that_do_not_wait_for_each_other_are_unrolled(function, weights):
    def model(x):
        return function(x, weights)

    x = X.copy()
    x[3, 5], x[7, 1] = np.nan, np.inf
    assert not has_loop(model, x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(ge.jit(model)(x), model(x), atol=1e-5)


def test_the_steps_lie_on_several_streams():
    model = ge.jit(branches).compile(X, WEIGHTS)
    assert max(task.stream or 0 for task in model.program.tasks) > 1
    assert model.report()["streams"] == 1  # a choice about the host does not move the estimate


@pytest.mark.parametrize(
    ("function", "x", "weights"),
    [
        (layers, X, WEIGHTS),
        (growing, X, WEIGHTS),
        (experts, X[:2], WEIGHTS),
        (experts, np.tile(X, (100, 1)), WEIGHTS),
        (branches, X, np.tile(WEIGHTS, (20, 1, 1))),
    ],
    ids=["dependent", "changing shapes", "tiny", "large", "many"],
)
def test_other_loops_stay(function, x, weights):
    assert has_loop(function, x, weights)


def test_a_step_that_fails_leaves_what_numpy_does():
    def fill(out, x, places):
        for k in range(len(WEIGHTS)):
            out[places[k]] = x @ WEIGHTS[k]

    ours, theirs = np.zeros((2, 12, *X.shape), np.float32)
    places, jitted = np.arange(12), ge.jit(fill)
    jitted(ours.copy(), X, places)
    places[5], places[9] = 40, 50
    for function, out in [(jitted, ours), (fill, theirs)]:
        with pytest.raises(IndexError, match="40"):
            function(out, X, places)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

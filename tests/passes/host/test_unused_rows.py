"""Products of which one row is used, against NumPy."""

import numpy as np
import pytest

import ge
from ge.ops.core.interpreter import lower
from ge.passes.host import unused_rows
from ge.passes.simplify.builtin import simplify

rng = np.random.default_rng(0)
WEIGHTS = ge.constant(rng.standard_normal((4, 16, 16), np.float32) / 4)


def layer(x):
    q, k, v = ((x @ w).reshape(*x.shape[:2], 2, 8).transpose(0, 2, 1, 3) for w in WEIGHTS[:3])
    scores = q @ k.transpose(0, 1, 3, 2) + np.triu(np.full((x.shape[1],) * 2, -np.inf, np.float32), 1)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    y = x + (powers / powers.sum(-1, keepdims=True) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
    return np.tanh((y - y.mean(-1, keepdims=True)) @ WEIGHTS[3])


def rows_of_products(function, *arguments):
    graph = unused_rows.apply(simplify(lower(ge.jit(function).trace(*arguments))))
    return sorted(node.outputs[0].type.shape[-2] for node in graph.nodes if node.type == "matmul")


@pytest.mark.parametrize("position", [0, -1, np.array(3)])
def test_only_keys_and_values_are_computed_for_every_token(position):
    def classify(x, at):
        return layer(x)[:, at if isinstance(position, np.ndarray) else position]

    x, at = rng.standard_normal((2, 11, 16), np.float32), np.array(position)
    assert rows_of_products(classify, x, at) == [1, 1, 1, 1, 11, 11]
    compiled = ge.jit(classify, dynamic={"x": {0: "n", 1: "length"}})
    x[1, 5, 2] = np.nan
    for given in (x, x[:, :4].copy(), x[:0]):
        np.testing.assert_allclose(compiled(given, at), classify(given, at), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: (y[0], y[1]),
        lambda y: (y[0], y),
        lambda y: y[:, 0],
        lambda y: (y / y.sum(0))[0],
        lambda y: (y + y.T)[0],
        lambda y: np.cumsum(y, 0)[3],
    ],
)
def test_near_misses(function):
    def whole(x):
        return function(np.tanh(x @ WEIGHTS[0]))

    assert rows_of_products(whole, rng.standard_normal((16, 16), np.float32)) == [16]

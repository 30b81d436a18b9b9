"""The gradient of large attention goes block by block, and stores no matrix of weights."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def weights_of(q, k, bias):
    scores = q @ k.swapaxes(-1, -2) / 4 + bias
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def loss(q, k, v, bias):
    return np.sum(np.sin(weights_of(q, k, bias) @ v))


def by_hand(q, k, v, bias):
    """The gradients of `loss`, by the textbook's formulas."""
    weights = weights_of(q, k, bias)
    back = np.cos(weights @ v)
    inner = back @ v.swapaxes(-1, -2)
    scores = weights * (inner - (inner * weights).sum(-1, keepdims=True))
    found = scores @ k / 4, scores.swapaxes(-1, -2) @ q / 4, weights.swapaxes(-1, -2) @ back, scores
    return [unbroadcast(x, like.shape) for x, like in zip(found, (q, k, v, bias), strict=True)]


def unbroadcast(x, shape):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def workspace(function, *arguments):
    return ge.jit(function).compile(*arguments).memory_sizes()[0]


SHAPES = {
    "rows of one long head": [(1000, 8), (1100, 8), (1100, 4), (1100,)],
    "rows of each head": [(3, 640, 8), (3, 700, 8), (3, 700, 8), (700,)],
    "heads that share their keys": [(3, 5, 200, 8), (3, 1, 300, 8), (3, 1, 300, 8), (200, 300)],
    "whole samples": [(50, 4, 64, 4), (50, 4, 80, 4), (50, 4, 80, 4), (50, 1, 1, 80)],
}


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_gradients_are_right_without_the_matrix(shapes):
    arguments = [noise(*shape) * (1 + k / 4) for k, shape in enumerate(shapes)]
    gradient = ge.grad(loss, (0, 1, 2, 3))
    for ours, theirs in zip(gradient(*arguments), by_hand(*arguments), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
    assert workspace(gradient, *arguments) < weights_of(*arguments[:2], 0).nbytes


def test_the_causal_op_stores_neither_weights_nor_mask():
    def causal(q, k, v):
        return np.sum(np.sin(es.ScaledDotProductAttention(q, k, v, scale=0.25, right_window=0)))

    q, k, v = noise(3, 2, 3, 600, 8)
    gradient, mask = ge.grad(causal, (0, 1, 2)), np.triu(np.full((600, 600), -np.inf), 1)
    for ours, theirs in zip(gradient(q, k, v), by_hand(q, k, v, mask), strict=False):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
    assert workspace(gradient, q, k, v) < 2 * mask.nbytes


def test_sizes_may_change_and_a_model_can_be_saved(tmp_path):
    @ge.jit(dynamic={**{name: {0: "batch", 1: "length"} for name in "qkv"}, "bias": {0: "length"}})
    def gradient(q, k, v, bias):
        return ge.grad(loss, (0, 1, 2, 3))(q, k, v, bias)

    for batch, length in [(5, 300), (2, 20), (7, 333)]:
        arguments = [*noise(3, batch, length, 8), noise(length)]
        for ours, theirs in zip(gradient(*arguments), by_hand(*arguments), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)
    ge.jit(ge.grad(loss)).compile(*arguments).save(tmp_path / "slope.om")
    np.testing.assert_allclose(ge.load(tmp_path / "slope.om").run(arguments)[0], by_hand(*arguments)[0], atol=1e-10)


def test_it_composes_with_other_transformations():
    (q, k, v, direction), bias, step = noise(4, 2, 300, 8), noise(300), 1e-6
    wanted = (by_hand(q + step * direction, k, v, bias)[0] - by_hand(q - step * direction, k, v, bias)[0]) / (2 * step)

    def slope(q):
        return ge.grad(loss)(q, k, v, bias)

    np.testing.assert_allclose(ge.jvp(slope, (q,), (direction,))[1], wanted, atol=1e-7)
    np.testing.assert_allclose(ge.grad(lambda q: np.sum(slope(q) * direction))(q), wanted, atol=1e-7)
    both = ge.vmap(slope)(np.stack([q, direction]))
    np.testing.assert_allclose(both, [by_hand(x, k, v, bias)[0] for x in (q, direction)], atol=1e-10)


def test_weights_that_are_used_again_keep_their_gradient():
    def with_penalty(q, k, v, bias):
        weights = weights_of(q, k, bias)
        return np.sum(np.sin(weights @ v)) + np.sum(weights**2)

    (q, k, v, direction), bias, step = noise(4, 2, 300, 8), noise(300), 1e-6
    change = with_penalty(q + step * direction, k, v, bias) - with_penalty(q - step * direction, k, v, bias)
    assert np.sum(ge.grad(with_penalty)(q, k, v, bias) * direction) == pytest.approx(change / (2 * step), rel=1e-5)

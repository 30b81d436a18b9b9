"""The channels-last pass and batch-norm folding."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret, lower
from ge.passes.simplify.batch_norm import fold_batch_norms
from ge.passes.simplify.builtin import simplify
from tests.model.checks import host_units
from tests.tracing import record

rng = np.random.default_rng(0)
X = rng.standard_normal((2, 16, 9, 10), np.float32)
POINT, WIDE = (rng.standard_normal((16, channels, 1, 1), np.float32) / 4 for channels in (16, 32))
SQUARE = rng.standard_normal((16, 16, 3, 3), np.float32) / 12
SCALE, OFFSET, MEAN, VARIANCE = rng.uniform(0.5, 2, (4, 16)).astype(np.float32)


def conv(x, weights, bias=None, pad=0):
    return es.Conv2D(x, weights, bias, strides=[1] * 4, pads=[pad] * 4, data_format="NCHW")


def normalize(x, variance=VARIANCE):
    return es.BNInfer(x, SCALE, OFFSET, MEAN, variance, epsilon=0.0)


def test_bias_residual_activation_and_concat_are_fused_into_the_convolutions():
    def block(x):
        first = es.Relu(conv(x, POINT, OFFSET))
        second = es.Relu(conv(first, POINT) * SCALE[:, None, None] + first)
        return conv(np.concatenate([second, es.Sigmoid(conv(first, POINT[::-1]))], axis=1), WIDE)

    compiled = ge.jit(block)
    np.testing.assert_allclose(compiled(X), block(X), atol=1e-4)
    assert host_units(compiled.compile(X)) == ["cube"] * 4 + ["vector"]  # the transpose out


def test_tokens_become_an_image_and_tokens_again_without_moving():
    def mix(tokens):
        image = tokens.transpose(0, 2, 1).reshape(-1, 16, 9, 10)
        y = es.Relu(conv(image, POINT))
        return y.reshape(-1, 16, 90).transpose(0, 2, 1)

    tokens = rng.standard_normal((2, 90, 16), np.float32)
    compiled = ge.jit(mix, dynamic={"tokens": {0: "batch"}})
    np.testing.assert_allclose(compiled(tokens), mix(tokens), atol=1e-5)
    assert host_units(compiled.compile(tokens)) == ["cube"]


@pytest.mark.parametrize("axes", [(2, 3), (1,), (0, 2), (3,), (0, 1, 2, 3)])
def test_reductions_stay_channels_last(axes):
    def reduced(x):
        return np.max(x.transpose(0, 3, 1, 2), axis=axes)

    (node,) = (node for node in simplify(lower(record(reduced, X))).nodes if node.type == "reduce")
    assert node.inputs[0].node.type == "Data"
    np.testing.assert_array_equal(ge.jit(reduced)(X), reduced(X), strict=True)


def test_windows_are_not_copied_out():
    compiled = ge.jit(lambda x: conv(es.Relu(conv(x, POINT)), SQUARE, pad=1).transpose(0, 2, 3, 1))
    assert compiled.compile(X).report()["workspace_bytes"] == 2 * 11 * 12 * 16 * 4  # the padded image alone


def test_windows_of_a_padded_input_are_not_copied_out():
    def convolve(x):
        return conv(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="reflect"), SQUARE).transpose(0, 2, 3, 1)

    compiled = ge.jit(convolve)
    np.testing.assert_allclose(compiled(X), convolve(X), atol=1e-4)
    assert compiled.compile(X).report()["workspace_bytes"] <= 2 * (2 * 11 * 12 * 16 * 4)


@pytest.mark.parametrize(
    ("function", "is_folded"),
    [
        (lambda x: normalize(conv(x, SQUARE, pad=1)), True),
        (lambda x: normalize(conv(x, POINT, MEAN)), True),
        (lambda x: normalize(y := conv(x, POINT)) + y, False),
        (lambda x: normalize(conv(x, POINT + x[0, 0, 0, 0])), False),
        (lambda x: normalize(conv(x, POINT), VARIANCE * 0), False),
        (lambda x: normalize(es.Relu(conv(x, POINT))), False),
    ],
)
def test_a_batch_norm_folds_only_into_constant_weights_that_serve_it_alone(function, is_folded):
    graph = fold_batch_norms(record(function, X))
    assert all(node.type != "BNInfer" for node in graph.nodes) == is_folded
    np.testing.assert_allclose(interpret(graph, [X])[0], function(X), atol=1e-4)


def test_pieces_that_lie_alike_are_joined_as_they_lie():
    def extend(cache, new):
        return np.concatenate([cache.transpose(1, 0, 2), new.transpose(1, 0, 2)], axis=1).transpose(1, 0, 2)

    cache, new = X[0], X[1, :1]
    (joined,) = simplify(lower(ge.jit(extend).trace(cache, new))).outputs
    assert (joined.node.type, joined.node.attrs["axis"]) == ("concat", 0)
    np.testing.assert_array_equal(ge.jit(extend)(cache, new), extend(cache, new))


def test_pieces_that_lie_differently_are_joined_where_they_are_wanted():
    def join(a, b):
        return np.concatenate([a.T, b])

    a, b = X[0, 0, :, :9], X[1, 0, :, :9]
    assert simplify(lower(ge.jit(join).trace(a, b))).outputs[0].node.type == "concat"
    np.testing.assert_array_equal(ge.jit(join)(a, b), join(a, b))


def test_an_image_is_turned_channels_last_straight_into_its_padding():
    def padded(x):
        return np.ascontiguousarray(np.pad(x.transpose(0, 2, 3, 1), [(0, 0), (1, 1), (1, 1), (0, 0)]))

    assert ge.jit(padded).compile(X).memory_sizes()[0] == 0
    np.testing.assert_array_equal(ge.jit(padded)(X), padded(X))

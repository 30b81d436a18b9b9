import logging

import numpy as np
import pytest
from onnx import numpy_helper

import ge
from ge.es_api import es_all as es
from ge.graph.dtypes import BF16, F16, F32, I8
from ge.ops.core.interpreter import interpret, lower
from ge.options import Options
from ge.passes.precision import quantization
from ge.passes.simplify import tied_weights
from ge.passes.simplify.builtin import simplify
from tests.frontends.onnx.models import parse

RNG = np.random.default_rng(0)
# It is square, and its rows and columns differ in size, so that a scale on the wrong axis shows.
W = (RNG.standard_normal((64, 64)) * RNG.uniform(0.1, 2, 64) * RNG.uniform(0.1, 2, (64, 1))).astype(F32)
W[3] = W[:, 5] = 0
X, BIAS, IDS = RNG.standard_normal((3, 64)).astype(F32), RNG.standard_normal(64).astype(F32), np.int32([7, 3, 63])


def rounded(w, axis):
    step = np.abs(w.astype(F32)).max(axis, keepdims=True) / 127 + 1e-30
    return np.rint(w.astype(F32) / step) * step


def quantized(function, *arrays, **options):
    options = Options.parse({"weight_quantization": "int8", **options})
    return quantization.apply(tied_weights.apply(ge.jit(function).trace(*arrays)), options)


def matrices(graph):
    return [
        x.dtype
        for x in {id(n.attrs["value"]): n.attrs["value"] for n in graph.walk() if n.type == "Const"}.values()
        if x.size >= W.size
    ]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x @ W, X @ rounded(W, 0)),
        (lambda x: x[0] @ W, X[0] @ rounded(W, 0)),
        (lambda x: x[None] @ ge.constant(W).T, X[None] @ rounded(W, 1).T),
        (lambda x: x @ ge.constant(W.astype(BF16)).astype(F32).T, X @ rounded(W.astype(BF16), 1).T),
        (lambda x: es.MatMul(x.T, W, BIAS, transpose_x1=True, transpose_x2=True), X @ rounded(W, 1).T + BIAS),
        (lambda x: W @ x.T, rounded(W, 1) @ X.T),
        (lambda x: W @ x[0], rounded(W, 1) @ X[0]),
        (lambda x: es.BatchMatMul(W, x, adj_x1=True, adj_x2=True), rounded(W, 0).T @ X.T),
        (lambda x: ge.cond(x[0, 0] < 99, lambda: x @ W, lambda: x), X @ rounded(W, 0)),
    ],
)
def test_each_output_has_a_scale(function, expected):
    graph = quantized(function, X)
    assert matrices(graph) == matrices(simplify(lower(graph))) == [I8]
    np.testing.assert_allclose(interpret(graph, [X])[0], expected, atol=2e-5, strict=True)


def test_unscaled_sums_do_not_overflow_half_floats():
    x, w = (X * 300).astype(F16), (W / 100).astype(F16)
    (y,) = interpret(quantized(lambda x: x @ w, x), [x])
    np.testing.assert_allclose(y, (x.astype(F32) @ rounded(w, 0)).astype(F16), 1e-3, strict=True)


@pytest.mark.parametrize("head", [lambda: ge.constant(W).T, W.T.copy], ids=["transposed", "copied"])
def test_a_tied_table_is_the_same_constant(head):
    graph = quantized(lambda ids: ge.constant(W)[ids] @ head(), IDS)
    assert matrices(graph) == [I8]
    np.testing.assert_allclose(interpret(graph, [IDS])[0], rounded(W, 1)[IDS] @ rounded(W, 1).T, atol=1e-4)


def test_what_is_left_alone(caplog):
    assert matrices(quantized(lambda ids: ge.constant(W)[ids] @ W, IDS)) == [F32, I8]  # the table is no weight's rows
    assert not caplog.text
    assert matrices(quantized(lambda x: x @ np.where(W > 3, np.inf, W), X)) == [F32]
    assert matrices(quantized(lambda x: x @ W, X, keep_dtype=["OpType::MatMul"])) == [F32]
    assert "Cast" not in str(quantized(lambda x: x @ W[:, :8], X))
    assert caplog.text.count("weight_quantization changes nothing") == 3


def test_options_are_checked():
    with pytest.raises(ge.GEError, match="int8"):
        ge.jit(np.negative, weight_quantization="int3")(X)
    with pytest.raises(ge.GEError, match="MatMul_0"):
        ge.jit(lambda x: x @ W, weight_quantization="int8", keep_dtype=["MatMul_9"])(X)


def test_a_file_keeps_the_weights_and_the_log_gives_their_error(tmp_path, caplog):
    source = parse("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }")
    source.graph.initializer.append(numpy_helper.from_array(W, "w"))
    with caplog.at_level(logging.INFO, "ge"):
        ge.compile(source, weight_quantization="int8").save(tmp_path / "g.om")
    error = np.linalg.norm(rounded(W, 0) - W) / np.linalg.norm(W)
    assert f"weight w, 64 outputs of 64 inputs, is int8: relative RMS error {error:.2e}" in caplog.text
    model = ge.load(tmp_path / "g.om", trust_code=False)
    assert model.options.weight_quantization == "int8"
    assert matrices(model.graph) == [I8]
    np.testing.assert_allclose(model.run([X])[0], X @ rounded(W, 0), atol=2e-5)

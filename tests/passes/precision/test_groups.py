import gguf
import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.graph.dtypes import F16, F32, U8
from ge.ops.core.interpreter import interpret
from ge.passes.precision.groups import quantize
from tests.passes.precision.test_quantization import BIAS, IDS, W, X, quantized


def restored(rows, bits=4):
    weight = quantize(rows, bits)
    codes = (weight.codes[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(len(rows), -1)
    return ((codes - 2 ** (bits - 1)).astype(F32) * weight.scales.astype(F32).repeat(32, 1))[:, : rows.shape[1]]


@pytest.mark.parametrize(("bits", "kind"), [(4, "Q4_0"), (8, "Q8_0")])
def test_the_error_is_below_that_of_ggufs_format_of_the_same_size(bits, kind):
    w, kind = np.random.default_rng(0).standard_normal((700, 128), F32), gguf.GGMLQuantizationType[kind]
    theirs = gguf.quantize(w, kind)
    assert sum(x.nbytes for x in quantize(w, bits).arrays) == theirs.nbytes
    assert np.linalg.norm(restored(w, bits) - w) < np.linalg.norm(gguf.dequantize(theirs, kind) - w)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_any_magnitude_and_length_will_do(scale):
    w = W[:, :50] * np.float32(scale)
    assert (abs(restored(w) - w) <= abs(w).max(1, keepdims=True) / 4).all()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x @ W, X @ restored(W.T).T),
        (lambda x: x[0] @ W, X[0] @ restored(W.T).T),
        (lambda x: es.MatMul(x.T, W, BIAS, transpose_x1=True, transpose_x2=True), X @ restored(W).T + BIAS),
        (lambda x: W @ x.T[None], restored(W) @ X.T[None]),
        (lambda x: W @ x[0], restored(W) @ X[0]),
        (lambda x: es.BatchMatMul(W, x, adj_x1=True, adj_x2=True), restored(W.T) @ X.T),
    ],
)
def test_int4_groups_run_along_the_depth(function, expected):
    graph = quantized(function, X, weight_quantization="int4")
    np.testing.assert_allclose(interpret(graph, [X])[0], expected, atol=2e-5, strict=True)


def test_a_tied_table_has_8_bits_and_is_held_once():
    model = ge.jit(lambda ids: ge.constant(W)[ids] @ ge.constant(W).T, weight_quantization="int4").compile(IDS)
    assert [(x.dtype, x.size) for x in model.program.constants.values() if x.size > W.size / 4] == [(U8, W.size)]
    expected = restored(W, 8)[IDS] @ restored(W, 8).T
    np.testing.assert_allclose(model.run([IDS])[0], expected, atol=0.01 * abs(expected).max())


def test_int4_combines_with_half_floats_and_leaves_what_is_not_finite():
    w, expected = W.astype(F16), X @ restored(W.T.astype(F16)).T
    y = ge.jit(lambda x: x @ ge.constant(w), weight_quantization="int4")(X.astype(F16))
    np.testing.assert_allclose(y, expected.astype(F16), atol=0.02 * abs(expected).max(), strict=True)
    assert "DequantizeGroups" not in str(
        quantized(lambda x: x @ np.where(W > 3, np.inf, W), X, weight_quantization="int4")
    )

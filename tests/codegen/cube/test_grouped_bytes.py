"""Integer products with weights that are quantised in groups, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import ge
from ge.codegen.cube import byte_products
from ge.device import host
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret
from ge.passes.host import grouped_products
from tests.marks import heavy
from tests.ops.oracle import one_node, run_model

rng = np.random.default_rng(0)
U8, F16, F32 = np.uint8, np.float16, np.float32

pytestmark = pytest.mark.skipif(not byte_products.is_supported(host.target()), reason="this CPU multiplies no bytes")


def weights(k, n, bits=4, size=32, zeros=None, **attributes):
    """A function that gives them in a trace, and their values."""
    groups = -(-k // size)
    codes = rng.integers(-40, 296, (n, groups * size * bits // 8)).clip(0, 255).astype(U8)
    codes[0] = 255  # with a row of ones, the greatest sums
    scales = rng.uniform(-0.1, 0.1, (n, groups)).astype(F16)
    points = {None: [], "bytes": [rng.integers(0, 2**bits, (n, groups), U8)], "scaled": [scales * F32(3.3)]}[zeros]
    steps = (codes[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(n, groups, size).astype(float)
    zero, scale = points[0][..., None] if points else 2 ** (bits - 1), scales[..., None]
    values = steps * scale - zero if zeros == "scaled" else (steps - zero) * scale
    attributes = {"bits": bits, "group_size": size, "size": k, "integer_products": True, **attributes}

    def traced():
        arrays = map(ge.constant, (codes, scales, *points))
        return es.DequantizeGroups(*arrays, scaled_zeros=zeros == "scaled", **attributes)

    return traced, values.reshape(n, -1)[:, :k]


def rounded(x, size=32):
    k = x.shape[-1]
    parts = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -k % size)]).reshape(*x.shape[:-1], -(-k // size), size)
    largest = abs(parts).max(-1, keepdims=True)
    steps = np.rint(parts * (F32(127) / np.where(largest, largest, 1)))
    return (steps * largest / 127).reshape(*x.shape[:-1], k + -k % size)[..., :k]


def assert_close(got, want):
    np.testing.assert_allclose(got, want.astype(F32), rtol=0, atol=2e-5 * abs(want).max(initial=0), strict=True)


@pytest.mark.parametrize(
    ("k", "n", "bits", "size", "zeros"),
    [
        (200, 100, 4, 32, None),
        (96, 33, 8, 16, "scaled"),
        heavy(64, 70, 8, 32, None),
        heavy(2100, 1, 2, 16, "bytes"),
        heavy(700, 130, 4, 256, "bytes"),
        heavy(2**16, 40, 2, 16, "scaled"),
    ],
)
@pytest.mark.parametrize("target", ["native", "avx2", heavy("sse4")])
def test_one_kernel_serves_any_number_of_rows(k, n, bits, size, zeros, target, monkeypatch):
    if target != "native" and not host.TARGETS[target].features <= host.target().features:
        pytest.skip("this CPU lacks it")
    monkeypatch.setenv("GE_CPU_TARGET", target)
    traced, w = weights(k, n, bits, size, zeros)
    model = ge.jit(lambda x: np.maximum(x @ traced().T, -1), dynamic={"x": {0: "m"}}).compile(np.ones((9, k), F32))
    assert [task.unit for task in model.program.tasks].count("cube") == 1
    for rows in (1, 2, 3, 4, 5, 6, 23, 0, *([401] if k < 1000 else [])):
        x = rng.standard_normal((rows, k), F32)
        x[1:2] = 1
        assert_close(model.run([x])[0], np.maximum(rounded(x, size) @ w.T, -1))


def test_columns_may_be_split_and_rows_strided():
    (traced, w), x = weights(64, 120), rng.standard_normal((2, 7, 96), F32)

    def heads(x, w):
        return (x @ w.T).reshape(2, 7, 3, 40).transpose(0, 2, 1, 3).copy()

    assert_close(ge.jit(lambda x: heads(x[..., 16:80], traced()))(x), heads(rounded(x[..., 16:80]), w))


def test_special_values_stay_in_their_rows():
    (traced, w), x = weights(64, 40), rng.standard_normal((6, 64), F32)
    x[0, 3], x[1, 40], x[2], x[3], x[4] = np.nan, -np.inf, 0, x[3] * 1e30, x[4] * 1e-30
    y = ge.jit(lambda x: x @ traced().T)(x)
    assert np.isnan(y[:2]).all()
    for got, want in zip(y[2:], rounded(x[2:]) @ w.T, strict=True):
        assert_close(got, want)


def test_the_primitives_reference_rounds_too():
    (traced, w), x = weights(64, 40, zeros="scaled"), rng.standard_normal((3, 64), F32)
    graph = grouped_products.apply(ge.jit(lambda x: x @ traced().T).trace(x), may_round=True)
    assert_close(interpret(graph, [x])[0], rounded(x) @ w.T)


@pytest.mark.parametrize("rows", [2, heavy(30)])
def test_nothing_is_rounded_unless_the_weights_and_the_switch_allow_it(rows, tmp_path):
    (switches := tmp_path / "switches.cfg").write_text("IntegerProductPass:off\n")
    x = rng.standard_normal((rows, 64), F32)
    for allows, options in [(False, {}), (True, {"fusion_switch_file": switches})]:
        traced, w = weights(64, 40, zeros="scaled", integer_products=allows)
        assert_close(ge.jit(lambda x, traced=traced: x @ traced().T, **options)(x), x @ w.T)


def test_a_gradient_is_not_rounded():
    (traced, w), x = weights(64, 40), rng.standard_normal((2, 64), F32)
    assert_close(ge.jit(ge.grad(lambda x: (x @ traced().T).sum()))(x), np.tile(w.sum(0), (2, 1)))


def test_accuracy_level_4_allows_it_and_a_file_keeps_that(tmp_path):
    x, codes = rng.standard_normal((5, 128), F32), rng.integers(0, 256, (48, 4, 16), U8)
    scales, attrs = rng.uniform(0.01, 0.1, (48, 4)).astype(F32), {"K": 128, "N": 48, "bits": 4, "block_size": 32}
    (exact, feeds), (source, _) = (
        one_node("MatMulNBits", [x, codes, scales], attrs | level, constants=[1, 2], domain="com.microsoft")
        for level in ({}, {"accuracy_level": 4})
    )
    ge.compile(source).save(tmp_path / "g.om")
    (got,), (want,) = ge.load(tmp_path / "g.om", trust_code=False).run(feeds), run_model(exact, feeds)
    assert 1e-3 < np.linalg.norm(got - want) / np.linalg.norm(want) < 1e-2
    assert np.linalg.norm(got - run_model(source, feeds)[0]) / np.linalg.norm(want) < 1e-2

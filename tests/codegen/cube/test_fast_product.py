"""The fast inner product against NumPy in float64. Each result must be as accurate as a plain sum is sure to be."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ge
from ge.codegen.assembly.kernels import KernelSet
from ge.codegen.cube.fast_tile import SWITCH
from ge.device import host
from ge.es_api import es_all as es
from tests.codegen.cube.test_chains import depthwise, pointwise, windows
from tests.marks import sampled

pytestmark = pytest.mark.skipif(host.shared.native.vector_bytes < 64, reason="it needs AVX-512")
rng = np.random.default_rng(0)
PLAIN = {"fusion_switch_file": {SWITCH: "off"}}


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def frozen(array):
    array = array.astype(np.float32)
    array.flags.writeable = False
    return array


@pytest.fixture(autouse=True)
def chosen(monkeypatch):
    """Makes this a CPU that has the method, and lists for each product that is compiled whether it gets it."""
    found = []

    def spy(kernels, kernel, original=KernelSet._tiles):
        found.append(kernel.products[0].is_fast)
        return original(kernels, kernel)

    monkeypatch.setenv("GE_CPU_TARGET", "native")
    monkeypatch.setattr(host.Target, "has_spare_adders", True)
    if not host.shared.native.cpu.startswith("znver"):  # so that the kernel cache tells its code from the usual
        monkeypatch.setattr(host.shared, "native", replace(host.shared.native, cpu="x86-64-v4"))
    monkeypatch.setattr(KernelSet, "_tiles", spy)
    return found


def assert_accurate(y, x, w, epsilons=16):
    """The error of each element is measured by its own products, however small those are beside the others'."""
    x, w = x.astype(float), w.astype(float)
    np.testing.assert_array_less(abs(y - x @ w), epsilons * 2.0**-23 * (abs(x) @ abs(w)) + 1e-44)


def product(x, w, **options):
    return ge.jit(lambda x: x @ w, **options)(x)


SHAPES = [(25, 64, 96), (27, 385, 65), (28, 1001, 77), (49, 383, 300), (130, 771, 1100), (400, 70, 96), (31, 2000, 130)]


@pytest.mark.parametrize("guard", sampled(["after", "before"], 2))
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_any_shape_is_right_and_stays_in_its_buffers(m, k, n, guard, chosen, monkeypatch):
    monkeypatch.setenv("GE_GUARD_PAGES", guard)
    x, w = floats(m, k), frozen(floats(k, n))
    fast, plain = product(x, w), product(x, w, **PLAIN)
    assert chosen == [True, False]
    assert_accurate(fast, x, w)
    assert (fast != plain).any(axis=1).all()  # so no row has taken plain steps


def features(share, scale):
    return np.where(rng.random(512) < share, scale, 1).astype(np.float32)


def ignored_by_one_column():
    x, w = floats(60, 512), floats(512, 96)
    x[:, :24] *= 1e6
    w[:24, 5] = 0
    return x, w


SCALES = {
    "all positive": lambda: (abs(floats(60, 512)) + 3, abs(floats(512, 96)) + 3),
    "alternating like the signs": lambda: (abs(floats(60, 510)) * np.resize([1, 1, 1, 1, -1, 1], 510), floats(510, 96)),
    "rows": lambda: (floats(60, 512) * 10 ** rng.uniform(-30, 30, (60, 1)), floats(512, 96)),
    "moderate rows": lambda: (floats(60, 512) * 10 ** rng.uniform(-12, 12, (60, 1)), floats(512, 96)),
    "columns": lambda: (floats(60, 512), floats(512, 96) * 10 ** rng.uniform(-12, 3, 96)),
    "extreme columns": lambda: (floats(60, 512), floats(512, 96) * 10 ** rng.uniform(-35, 30, 96)),
    "small weights": lambda: (floats(60, 512), floats(512, 96) * 1e-12),
    "features in other units": lambda: (floats(60, 512) * (s := features(0.1, 1e6)), floats(512, 96) / s[:, None]),
    "weights in other units": lambda: (floats(60, 512) / (s := features(0.3, 1e6)), floats(512, 96) * s[:, None]),
    "large features that one column ignores": ignored_by_one_column,
    "heavy tails": lambda: (floats(60, 512) ** 5, floats(512, 96) ** 3),
    "sparse rows": lambda: (floats(60, 512) * (rng.random((60, 512)) < 0.05), floats(512, 96)),
    "triangular": lambda: (floats(60, 200) * np.geomspace(1, 1e9, 200), np.triu(floats(200, 200))),
    "blocks": lambda: (
        floats(60, 256) * np.repeat([1, 1e7], 128),
        floats(256, 128) * np.kron(np.eye(2), np.ones((128, 64))),
    ),
}


@pytest.mark.parametrize("case", SCALES)
def test_numbers_of_any_scale_keep_their_digits(case):
    x, w = SCALES[case]()
    assert_accurate(product(x := x.astype(np.float32), w := frozen(w)), x, w, 32)


@pytest.mark.parametrize("depth", [64, 500])
def test_what_a_plain_sum_gives_exactly_stays_exact(depth, chosen):
    w = floats(depth, 80)
    w[7], w[:, 3] = w[7] * 5, 0
    x = np.concatenate([np.eye(depth, dtype=np.float32), np.zeros((6, depth), np.float32), floats(60, depth)])
    y = product(x, frozen(w))
    assert chosen == [True]
    np.testing.assert_array_equal(y[:-60], x[:-60] @ w)
    assert y[:, 3].tobytes() == bytes(4 * len(y))
    x, w = rng.integers(0, 256, (60, depth)), rng.integers(-127, 128, (depth, 80))
    np.testing.assert_array_equal(product(x.astype(np.float32), frozen(w / 64)), x @ w / 64)


@pytest.mark.parametrize("unevenness", [0, 9])
def test_infinities_and_nans_go_where_they_would(unevenness, chosen):
    x, w = floats(66, 400), floats(400, 70) * 10 ** rng.uniform(-unevenness, 0, 70)
    w[9, 4], w[:, 6] = 0, 0
    x[1, 9], x[8, 399], x[15, 0], x[22, :2], x[29] = np.inf, -np.inf, np.nan, (np.inf, -np.inf), x[29] * 1e36
    x[36, 5], x[43] = 3e38, x[43] * 1e-38
    y = product(x, w := frozen(w))
    assert chosen == [True]
    with np.errstate(all="ignore"):
        expected = (x.astype(float)[..., None] * w).sum(1).astype(np.float32)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~is_finite], expected[~is_finite])
    assert np.isfinite(y[is_finite]).all()
    assert_accurate(y[rows := is_finite.all(1) & (np.arange(66) != 43)], x[rows], w)


@pytest.mark.parametrize("odd", [np.inf, np.nan, 3e38])
def test_weights_that_are_not_ordinary_get_the_plain_tile(odd, chosen):
    w = floats(128, 600)
    w[100, 599] = odd
    product(floats(30, 128), frozen(w))
    assert chosen == [False]


@pytest.mark.parametrize("stored", [np.float32, np.float16, bfloat16])
def test_any_number_of_rows_with_any_epilogue(stored, chosen):
    w, bias = frozen((floats(900, 200) * rng.uniform(0.001, 0.05, 200)).astype(stored)), frozen(floats(200))

    def function(x, residual):
        return np.maximum(x @ w + bias + residual, 0), np.tanh(np.abs(x) @ w)

    compiled = ge.jit(function, dynamic={name: {0: "rows"} for name in ("x", "residual")})
    for rows in (2, 1, 24, 25, 100, 0, 500):
        arrays = floats(rows, 900), floats(rows, 200)
        for y, expected in zip(compiled(*arrays), function(*(x.astype(float) for x in arrays)), strict=True):
            np.testing.assert_allclose(y, expected, atol=1e-5)
    assert chosen and all(chosen)


def test_transposed_rows_and_weights_for_each_head(chosen):
    x, w = floats(420, 50), frozen(floats(3, 420, 64))
    y = ge.jit(lambda x: x.T @ w)(x)
    assert chosen == [True]
    assert_accurate(y, x.T, w)


@pytest.mark.parametrize(("channels", "side"), [(3, 7), (50, 3), (200, 3)])
def test_windows_whose_pairs_cross_lines(channels, side, chosen):
    x, w = floats(2, 15, 13, channels), frozen(floats(side, side, channels, 72))
    y = ge.jit(lambda x: es.Conv2D(x, w, strides=[1, 2, 2, 1], pads=[1] * 4, data_format="NHWC"))(x)
    assert chosen == [True]
    rows = windows(x, side, 2, [1] * 4).transpose(0, 1, 2, 4, 5, 3)
    assert_accurate(y, rows.reshape(*y.shape[:3], -1), w.reshape(-1, 72))


def test_a_chain_and_its_saved_file(chosen, tmp_path):
    x, first, second = (
        floats(1, 60, 60, 64),
        frozen(floats(64, 192) * np.geomspace(1e-4, 1, 192)),
        frozen(floats(3, 3, 192)),
    )
    model = ge.jit(lambda x: depthwise(pointwise(x, first), second)).compile(x)
    assert chosen == [True]
    expected = np.einsum("nhwcij,ijc->nhwc", windows(x.astype(float) @ first, 3, 1, [1] * 4), second)
    (y,) = model.run([x])
    np.testing.assert_array_less(abs(y - expected).max((0, 1, 2)), 2e-6 * abs(expected).max((0, 1, 2)))
    model.save(tmp_path / "chain.om")
    np.testing.assert_array_equal(ge.load(tmp_path / "chain.om").run([x])[0], y)

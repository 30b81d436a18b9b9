"""Kernels whose neighbouring results are computed together, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ge
from ge.codegen.loopir import unrolling, windows
from ge.device import host
from ge.es_api import es_all as es

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    """These tests watch the emitter, which a cached kernel never reaches."""
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize(
    ("size", "taps", "stride", "channels"),
    [((9, 13), 3, 1, 40), ((14, 11), 3, 2, 16), ((8, 9), 5, 1, 19), ((9, 7), 7, 1, 32)],
)
def test_a_depthwise_convolution_that_adds_to_a_donated_array(size, taps, stride, channels, monkeypatch):
    x, weights = (rng.integers(-3, 4, (*shape, channels)).astype(np.float32) for shape in [(2, *size), (taps, taps, 1)])
    padded = np.pad(x, [(0, 0), *[(taps // 2, taps // 2)] * 2, (0, 0)])
    patches = sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("nhwcij,ijc->nhwc", patches, weights[:, :, 0])
    unrolled, unroll = [], windows.unroll
    monkeypatch.setattr(windows, "unroll", lambda *arguments: unrolled.append(unroll(*arguments)) or unrolled[-1])

    def convolve(x):
        settings = {"strides": [1, stride, stride, 1], "pads": [taps // 2] * 4, "data_format": "NHWC"}
        return es.Conv2D(x, weights, groups=channels, **settings)

    np.testing.assert_array_equal(ge.jit(convolve)(x), expected, strict=True)
    assert any(unrolled)
    # Here the last group of neighbours must not overlap the one before, which has been stored already.
    added = ge.jit(lambda x, total: total + convolve(x), donate_argnums=1)(x, np.ones_like(expected))
    np.testing.assert_array_equal(added, expected + 1, strict=True)


@pytest.mark.parametrize(("taps", "stride", "width"), [(3, 1, 1), (5, 2, 1), (3, 1, 4), (3, 2, 2), (2, 1, None)])
def test_windows_over_an_image_of_any_size(taps, stride, width, monkeypatch):
    """Groups of `width` channels, or of one vector. A NaN or an infinity stays within its group and its windows."""
    width, channels = width or host.target().lanes(np.dtype(np.float32)), 32
    weights = rng.integers(-3, 4, (taps, taps, width, channels)).astype(np.float32)
    settings = {"strides": [1, stride, stride, 1], "pads": [taps // 2] * 4, "groups": channels // width}
    unrolled, unroll = [], windows.unroll
    monkeypatch.setattr(windows, "unroll", lambda *arguments: unrolled.append(unroll(*arguments)) or unrolled[-1])
    compiled = ge.jit(lambda x: es.Conv2D(x, weights, **settings), dynamic={"x": {1: "h", 2: "w"}})
    for size in [(9, 31), (2, 14), (5, 2), (40, 41)]:
        x = rng.integers(-3, 4, (2, *size, channels)).astype(np.float32)
        x[0, 1, 1, 5], x[1, -1, -1, -1] = np.nan, np.inf
        padded = np.pad(x, [(0, 0), *[(taps // 2, taps // 2)] * 2, (0, 0)])
        patches = sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
        patches = patches.reshape(*patches.shape[:3], -1, width, taps, taps)
        with np.errstate(invalid="ignore"):
            expected = np.einsum("nhwgcij,ijcgo->nhwgo", patches, weights.reshape(taps, taps, width, -1, width))
        np.testing.assert_array_equal(compiled(x), expected.reshape(*expected.shape[:3], channels), strict=True)
    (sums,) = filter(None, unrolled)
    assert len(sums.kernel.stores) > 1 and bool(sums.shuffles) == (
        width in (2, 4) and width < host.target().lanes(x.dtype)
    )


@pytest.mark.parametrize("width", [2, 4])
def test_a_window_that_slides_through_the_channels_of_its_groups(width):
    lanes = host.target().lanes(np.dtype(np.float32))
    x, weights = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [200, (width, lanes // width, width)])

    def mix(x, weights):
        groups = sliding_window_view(x, lanes).reshape(-1, lanes // width, 1, width)
        return (groups * weights.transpose(1, 2, 0)).sum(axis=-1)

    np.testing.assert_array_equal(ge.jit(mix)(x, weights), mix(x, weights), strict=True)


@pytest.mark.parametrize(("planes", "length", "dtype"), [(3, 50, np.float32), (4, 64, np.uint8), (2, 5, np.float64)])
def test_planes_become_pixels(planes, length, dtype):
    x, offsets = rng.integers(0, 100, (2, planes, length)).astype(dtype), np.arange(planes, dtype=dtype)

    def pixels(x):
        return np.ascontiguousarray(x.transpose(0, 2, 1) + offsets)

    np.testing.assert_array_equal(ge.jit(pixels)(x), pixels(x), strict=True)


@pytest.mark.parametrize(
    ("shape", "is_donated"), [((5, 32, 3), True), ((37, 2), False), ((37, 5), True), ((9000, 7), False)]
)
def test_short_rows(shape, is_donated):
    def normalize(x, mean, scale):
        return (x - mean) * scale[..., None] + np.arange(shape[-1], dtype=np.float32, like=x)

    x, mean, scale = (rng.standard_normal(size, np.float32) for size in (shape, shape[-1], shape[:-1]))
    expected = normalize(x, mean, scale)
    np.testing.assert_array_equal(
        ge.jit(normalize, donate_argnums=[0] * is_donated)(x, mean, scale), expected, strict=True
    )


ROW_REDUCTIONS = {
    "matrix_vector": lambda a, x: a @ x,
    "distance": lambda a, x: np.abs(a - x).sum(axis=-1) * 2 + a[..., 0],
    "maximum": lambda a, x: np.where(a * x == 9, np.nan, a).max(axis=-1),
    "count": lambda a, x: (a > x).sum(axis=-1),
    "looked_up": lambda a, x: a[(a[..., 0] > 0).astype(np.int32).ravel()[: len(a)]].sum(axis=-1),
}


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize("shape", [(17, 70_001), (3, 1001, 357), (20_002, 64)])
@pytest.mark.parametrize("name", ROW_REDUCTIONS)
def test_rows_of_a_large_array_that_are_reduced_side_by_side(name, shape, monkeypatch):
    a, x = (rng.integers(-2, 3, size).astype(np.float32) for size in (shape, shape[-1]))
    a[..., -1, -1] = x[-1] = 3
    unrolled, unroll = [], unrolling.interleave_rows
    monkeypatch.setattr(unrolling, "interleave_rows", lambda kernel: unrolled.append(unroll(kernel)) or unrolled[-1])
    function = ROW_REDUCTIONS[name]
    np.testing.assert_array_equal(ge.jit(function)(a, x), function(a, x), strict=True)
    assert any(unrolled)


COMPLEX_PRODUCTS = {
    "rows": lambda a, x: a @ x[: a.shape[1]],
    "columns": lambda a, x: x[: len(a)] @ a,
    "adjoint": lambda a, x: a.conj().T @ x[: len(a)],
    "inner": lambda a, x: np.vdot(a, a[::-1]),
}


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize("name", COMPLEX_PRODUCTS)
def test_both_parts_of_a_complex_product_with_a_vector_are_summed_in_one_loop(name, monkeypatch):
    a, x = ((rng.integers(-1, 2, (*size, 2)) @ [1, 1j]).astype(np.complex64) for size in [(1031, 1029), (1031,)])
    joined, join = [], unrolling.join_two_sums
    monkeypatch.setattr(unrolling, "join_two_sums", lambda kernel: joined.append(join(kernel)) or joined[-1])
    function = COMPLEX_PRODUCTS[name]
    np.testing.assert_array_equal(ge.jit(function)(a, x), function(a, x), strict=True)
    assert any(joined)


@pytest.mark.usefixtures("every_target")
def test_neighbouring_loads_from_even_and_odd_places():
    def differences(x):
        return x[1::2] - x[:-1:2], x[2::2] * x[1::2] + x[:-1:2], x[3::2] - x[2:-1:2]

    x = rng.standard_normal(129, np.float32).round()
    for ours, theirs in zip(ge.jit(differences)(x), differences(x), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_scaled_patches_are_folded_into_an_image():
    def folded(x, rows, channels):
        return np.ascontiguousarray((x * rows * channels).transpose(4, 2, 0, 3, 1))

    arrays = [rng.standard_normal(shape, np.float32) for shape in [(2, 2, 3, 17, 20), (2, 2, 3, 17, 1), (20,)]]
    np.testing.assert_array_equal(ge.jit(folded)(*arrays), folded(*arrays), strict=True)

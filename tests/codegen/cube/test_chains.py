"""Products that pad their own results, or hand them to a sliding window in bands, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ge
from ge.es_api import es_all as es

rng = np.random.default_rng(0)


def small_integers(*shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def windows(x, taps, stride, pads, fill=0):
    padded = np.pad(x, [(0, 0), pads[:2], pads[2:], (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]


def pointwise(x, weights):
    return es.Conv2D(x, weights[None, None], strides=[1] * 4, pads=[0] * 4)


def depthwise(x, weights, stride=1, pads=(1, 1, 1, 1)):
    return es.Conv2D(x, weights[:, :, None], strides=[1, stride, stride, 1], pads=pads, groups=weights.shape[-1])


def tasks_and_workspace(function, x):
    model = function.compile(x)
    return sum(bool(task.kernel) for task in model.program.tasks), model.memory_sizes()[0]


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize(
    ("size", "channels", "taps", "stride", "pads"),
    [((61, 47), 70, 3, 1, [1, 1, 1, 1]), ((70, 53), 40, 3, 2, [0, 1, 0, 1]), ((45, 5), 500, 5, 1, [2, 4, 3, 0])],
)
def test_a_wide_image_between_two_layers_is_never_stored(size, channels, taps, stride, pads, monkeypatch):
    first, second = small_integers(5, channels), small_integers(taps, taps, channels)
    first.flags.writeable = second.flags.writeable = False
    layers = ge.jit(lambda x: depthwise(np.abs(pointwise(x, first)), second, stride, pads), dynamic={"x": {0: "n"}})
    monkeypatch.setenv("GE_GUARD_PAGES", "after")
    for images in (1, 3, 0):
        x = small_integers(images, *size, 5)
        x[:, size[0] // 2, 2, 1], x[:, -1, -1, 0] = np.nan, np.inf
        with np.errstate(invalid="ignore"):
            wide = np.abs((x[..., None] * first).sum(-2))
            expected = np.einsum("nhwcij,ijc->nhwc", windows(wide, taps, stride, pads), second)
        np.testing.assert_array_equal(layers(x), expected, strict=True)
    static = ge.jit(lambda x: depthwise(pointwise(x, first), second, stride, pads))
    assert tasks_and_workspace(static, small_integers(1, *size, 5)) == (1, 0)


def test_a_pool_reads_bands_too():
    weights, x = ge.constant(small_integers(3, 3, 2, 64)), small_integers(1, 60, 62, 2)

    @ge.jit
    def layers(x):
        y = es.Conv2D(x, weights, strides=[1] * 4, pads=[0] * 4) - 100
        return es.MaxPoolV3(y, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], pads=[1] * 4, data_format="NHWC")

    y = np.einsum("nhwcij,ijco->nhwo", windows(x, 3, 1, [0] * 4), weights) - 100
    np.testing.assert_array_equal(layers(x), windows(y, 3, 2, [1] * 4, -np.inf).max((-2, -1)), strict=True)
    assert tasks_and_workspace(layers, x) == (1, 0)


def test_an_image_that_has_another_reader_is_stored_but_padded_by_its_product():
    first, second, x = ge.constant(small_integers(5, 72)), small_integers(3, 3, 72), small_integers(1, 60, 50, 5)

    @ge.jit
    def layers(x):
        padded = np.pad(pointwise(x, first), [(0, 0), (1, 1), (1, 1), (0, 0)])
        return padded, depthwise(padded, ge.constant(second), pads=[0] * 4)

    padded, y = layers(x)
    np.testing.assert_array_equal(padded, np.pad(x @ first, [(0, 0), (1, 1), (1, 1), (0, 0)]))
    np.testing.assert_array_equal(y, np.einsum("nhwcij,ijc->nhwc", windows(x @ first, 3, 1, [1] * 4), second))
    assert tasks_and_workspace(layers, x)[0] == 2


def test_a_product_of_any_size_pads_its_result():
    weights = ge.constant(small_integers(7, 40))

    def padded(x):
        return np.pad(x @ weights, [(0, 0), (2, 1), (3, 0)], constant_values=5)

    compiled = ge.jit(padded, dynamic={"x": {0: "n", 1: "h"}})
    for shape in [(3, 700), (2, 2), (2, 0), (0, 3)]:
        x = small_integers(*shape, 7)
        np.testing.assert_array_equal(compiled(x), padded(x), strict=True)

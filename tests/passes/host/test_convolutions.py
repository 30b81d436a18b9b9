"""Winograd's convolution and merged groups, against sums of shifted products in float64."""

import numpy as np
import pytest

import ge
from ge.device import host
from ge.es_api import es_all as es
from ge.model import om
from ge.options.switches import PassSwitches
from ge.passes.host import convolutions
from ge.passes.simplify.builtin import simplify
from ge.passes.simplify.subgraphs import sink_into_branches
from tests.tracing import record

rng = np.random.default_rng(0)
WEIGHTS, BIAS = rng.standard_normal((3, 3, 33, 40), np.float32), rng.standard_normal(40, np.float32)
PADS = [1, 0, 2, 1]


def conv(x, weights=WEIGHTS, **attrs):
    return es.Conv2D(x, weights, BIAS, **{"strides": [1] * 4, "pads": PADS, **attrs})


def direct(x, weights=WEIGHTS, bias=BIAS):
    padded = np.pad(x.astype(np.float64), [(0, 0), PADS[:2], PADS[2:], (0, 0)])
    rows, columns = padded.shape[1] - 2, padded.shape[2] - 2
    return sum(padded[:, i : i + rows, j : j + columns] @ weights[i, j] for i in range(3) for j in range(3)) + bias


def tile_of(function, x):
    """None for a plain convolution, whose product has no batch."""
    graph = convolutions.lower(record(function, x), PassSwitches(), host.target())
    *_, product = (node for node in graph.walk() if node.type == "matmul")  # the quick branch comes last
    return {(16,): 2, (36,): 4}.get(product.outputs[0].type.shape[:-2])


def test_the_error_is_small_at_every_size():
    compiled = ge.jit(conv, dynamic={"x": {0: "n", 1: "h", 2: "w"}})
    for shape in [(2, 17, 19), (1, 2, 1), (1, 21, 16), (0, 5, 5)]:
        x = rng.standard_normal((*shape, 33), np.float32)
        np.testing.assert_allclose(compiled(x), expected := direct(x), atol=2e-5 * np.abs(expected).max(initial=0))
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(("height", "width", "tile"), [(9, 9, 2), (15, 16, 4), (31, 31, 4)])
def test_small_images_take_small_tiles(height, width, tile):
    weights = rng.standard_normal((3, 3, 256, 192), np.float32)
    x = rng.standard_normal((2, height, width, 256), np.float32)

    def wide(x):
        return es.Conv2D(x, weights, strides=[1] * 4, pads=PADS)

    assert tile_of(wide, x) == tile
    np.testing.assert_allclose(ge.jit(wide)(x), expected := direct(x, weights, 0), atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("side", "channels", "rounding"), [(31, 40, np.float32), (9, 256, np.float16)])
def test_a_file_holds_only_the_plain_filters(tmp_path, side, channels, rounding):
    filters = rng.standard_normal((2, 3, 3, channels, channels)).astype(rounding).astype(np.float32)
    x = rng.standard_normal((1, side, side, channels), np.float32)

    def layers(x):
        return [es.Conv2D(x, weights, strides=[1] * 4, pads=PADS) for weights in filters]

    assert tile_of(lambda x: layers(x)[0], x)
    model = ge.jit(layers).compile(x)
    for name in ("first.om", "again.om"):
        model.save(tmp_path / name)
        assert om.File.at(tmp_path / name).models(True)[0].program
        assert (tmp_path / name).stat().st_size < filters.astype(rounding).nbytes * 64 / min(channels, 64) + 200_000
        expected, model = model.run([x]), ge.load(tmp_path / name)
        np.testing.assert_array_equal(model.run([x]), expected)


def test_channels_first_and_without_a_bias():
    def first(x):
        operands = x.transpose(0, 3, 1, 2), WEIGHTS.transpose(3, 2, 0, 1)
        return es.Conv2D(*operands, strides=[1] * 4, pads=PADS, data_format="NCHW").transpose(0, 2, 3, 1) + BIAS

    x = rng.standard_normal((1, 17, 19, 33), np.float32)
    assert tile_of(first, x)
    np.testing.assert_allclose(ge.jit(first)(x), direct(x), atol=2e-5 * np.abs(direct(x)).max())


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_narrow_groups_are_merged(data_format):
    x, weights = rng.standard_normal((2, 7, 6, 18), np.float32), rng.standard_normal((3, 3, 3, 12), np.float32)
    parts = zip(np.split(x, 6, -1), np.split(weights, 6, -1), strict=True)
    expected = np.concatenate([direct(*part, 0) for part in parts], -1)

    def grouped(x):
        settings = {"strides": [1] * 4, "pads": PADS, "groups": 6, "data_format": data_format}
        if data_format == "NHWC":
            return es.Conv2D(x, weights, **settings)
        return es.Conv2D(x.transpose(0, 3, 1, 2), weights.transpose(3, 2, 0, 1), **settings).transpose(0, 2, 3, 1)

    np.testing.assert_allclose(ge.jit(grouped)(x), expected, atol=1e-5)
    x[1, 3, 3, 0], x[0, 0, 0, 7] = np.nan, np.inf
    parts = zip(np.split(x, 6, -1), np.split(weights, 6, -1), strict=True)
    expected = np.maximum(np.concatenate([direct(*part, 0) for part in parts], -1), 0)
    np.testing.assert_allclose(ge.jit(lambda x: np.maximum(grouped(x), 0))(x), expected, atol=1e-5)
    graph = simplify(convolutions.lower(record(lambda x: es.Relu(grouped(x)), x), PassSwitches(), host.target()))
    assert "max" not in [node.type for node in sink_into_branches(graph).nodes]  # each branch's product applies it


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv(x, strides=[1, 2, 1, 1]),
        lambda x: conv(x, dilations=[1, 1, 2, 1]),
        lambda x: conv(x, WEIGHTS[:2]),
        lambda x: conv(x[..., :8], WEIGHTS[:, :, :8]),
        lambda x: conv(x[:, :2, :1]),
        lambda x: conv(x, WEIGHTS * x[0, 0, 0, 0]),
        lambda x: conv(x, WEIGHTS * np.float32(np.inf)),
    ],
)
def test_near_misses(function):
    x = np.zeros((1, 40, 40, 33), np.float32)
    assert tile_of(conv, x)
    assert not tile_of(function, x)


@pytest.mark.parametrize("shape", [(2, 20, 19, 33), (1, 9, 9, 256), (1, 63, 63, 32)])
def test_nans_infinities_and_huge_numbers_stay_where_they_belong(shape):
    weights = rng.standard_normal((3, 3, shape[-1], shape[-1]), np.float32) / 64
    residual = rng.standard_normal(direct(np.zeros(shape), weights, 0).shape, np.float32)

    def layer(x):
        return np.maximum(es.Conv2D(x, weights, strides=[1] * 4, pads=PADS) + residual, -1)

    compiled = ge.jit(layer, dynamic={"x": {0: "n"}})
    assert tile_of(layer, np.zeros(shape, np.float32))
    for special in (np.nan, np.inf, -np.inf, 3e38, 0):
        x = rng.standard_normal(shape, np.float32)
        x[-1, 5, 4, 1] = x[0, -1, -1, -1] = special
        with np.errstate(invalid="ignore"):
            expected = np.maximum(direct(x, weights, 0) + residual, -1)
        np.testing.assert_allclose(compiled(x), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "groups", "dtype"),
    [(3, 2, 1, 1, np.float32), (2, 3, 1, 2, np.float64), (3, 1, 2, 2, np.float16), (4, 2, 1, 1, np.float32)],
)
def test_a_transposed_convolution_spreads_a_nan_only_through_its_filter(size, stride, dilation, groups, dtype):
    weights = rng.integers(1, 4, (size, size, 3, 4)).astype(dtype)  # [h, w, outputs of a group, inputs]
    settings = {"strides": [1, stride, stride, 1], "dilations": [1, dilation, dilation, 1], "groups": groups}

    def layer(x):
        return es.Conv2DTranspose([0] * 4, x, weights, pads=[1, 0, 0, 1], **settings)

    compiled = ge.jit(layer, dynamic={"x": {1: "h"}})
    for special in (np.nan, np.inf, 1):
        x = rng.integers(-3, 4, (2, 5, 4, 4)).astype(dtype)
        x[1, 2, 1, 3] = special
        reach = (size - 1) * dilation + 1
        expected = np.zeros((2, 4 * stride + reach, 3 * stride + reach, 3 * groups))
        for i, j in np.ndindex(size, size):
            pairs = zip(np.split(x, groups, -1), np.split(weights[i, j], groups, -1), strict=True)
            products = np.concatenate([(a[..., None, :] * b).sum(-1) for a, b in pairs], -1)
            expected[:, i * dilation :: stride, j * dilation :: stride][:, :5, :4] += products
        for function in (compiled, layer):
            np.testing.assert_array_equal(function(x), expected[:, 1:, :-1])


def gradients_by_hand(x, weights, cotangent):
    padded = np.pad(x.astype(np.float64), [(0, 0), PADS[:2], PADS[2:], (0, 0)])
    (rows, columns), of_image, of_filter = cotangent.shape[1:3], np.zeros_like(padded), np.zeros(weights.shape)
    for i, j in np.ndindex(3, 3):
        of_image[:, i : i + rows, j : j + columns] += cotangent @ weights[i, j].T.astype(np.float64)
        of_filter[i, j] = np.tensordot(padded[:, i : i + rows, j : j + columns], cotangent, [(0, 1, 2)] * 2)
    return of_image[:, PADS[0] :, PADS[2] :][:, : x.shape[1], : x.shape[2]], of_filter


@pytest.mark.parametrize(("shape", "outputs", "tile"), [((3, 32, 23, 65), 72, 4), ((16, 7, 5, 256), 256, 2)])
def test_a_filter_that_is_an_input_and_its_gradients(shape, outputs, tile):
    def both_ways(x, weights, cotangent):
        y, pullback = ge.vjp(lambda x, weights: es.Conv2D(x, weights, strides=[1] * 4, pads=PADS), x, weights)
        return y, *pullback(cotangent)

    x, weights = rng.standard_normal(shape, np.float32), rng.standard_normal((3, 3, shape[-1], outputs), np.float32)
    arguments = [x, weights, rng.standard_normal(direct(x, weights, 0).shape, np.float32)]
    compiled = ge.jit(both_ways)
    graph = convolutions.lower(compiled.compile(*arguments).graph, PassSwitches(), host.target())
    batches = [node.outputs[0].type.shape[:-2] for node in graph.walk() if node.type == "matmul"]
    assert batches.count(((tile + 2) ** 2,)) >= 3
    for spoilt in (None, 0, 1, 2):
        given = [array.copy() for array in arguments]
        if spoilt is not None:
            given[spoilt][1, 1, 1, 1] = np.nan
        wanted = direct(*given[:2], 0), *gradients_by_hand(*given)
        # Whether a NaN in the filter meets the padding on the way back is a matter of convention.
        for ours, theirs in zip(compiled(*given), wanted[: 1 if spoilt == 1 else 3], strict=False):
            np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.nanmax(np.abs(theirs)))


def test_an_einsum_of_sliding_windows_reads_them_where_they_lie():
    def convolved(x, weights):
        return np.einsum("nhwcij,ijco->nhwo", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2)), weights)

    x = rng.standard_normal((2, 20, 21, 33), np.float32)
    np.testing.assert_allclose(ge.jit(convolved)(x, WEIGHTS), convolved(x, WEIGHTS), atol=2e-4)
    assert ge.jit(convolved).compile(x, WEIGHTS).memory_sizes()[0] < x.nbytes

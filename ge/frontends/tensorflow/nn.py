"""Convolution, pooling, normalisation and resizing. A filter is [spatial..., inputs, outputs] in every data format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends import sizes
from ge.frontends.casts import cast
from ge.frontends.contents import ints
from ge.frontends.tensorflow.registry import table, translates
from ge.graph.dims import Dim
from ge.ops import checks
from ge.ops.tensor import Tensor, as_dim
from ge.ops.windows import Window

Ints = Sequence[int]


def _channels_first(x: Tensor) -> Tensor:
    return es.Transpose(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def _channels_last(x: Tensor) -> Tensor:
    return es.Transpose(x, [0, *range(2, x.ndim), 1])


def _spatial(entries: Sequence[Any], data_format: str) -> Sequence[Any]:
    return entries[1:-1] if data_format.endswith("C") else entries[2:]


def _pads(
    lengths: Sequence[Dim], windows: Sequence[Window], padding: str, explicit: Ints, data_format: str
) -> list[Dim]:
    """A (before, after) pair for each spatial axis."""
    checks.one_of("padding", padding, ("SAME", "VALID", "EXPLICIT"))
    if padding == "EXPLICIT":
        pairs = zip(_spatial(explicit[::2], data_format), _spatial(explicit[1::2], data_format), strict=True)
        return [amount for pair in pairs for amount in pair]
    if padding == "SAME":
        windows = [window.padded_to_same(length) for window, length in zip(windows, lengths, strict=True)]
    return [amount for window in windows for amount in (window.before, window.after)]


def _convolution(
    op: Callable[..., Tensor],
    x: Tensor,
    weights: Tensor,
    result_shape: Sequence[Dim] = (),
    *,
    strides: Ints,
    padding: str,
    dilations: Ints = (),
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Tensor:
    """`op` works channels-last. If it is a transposed one, the padding is that of the result."""
    is_last = data_format.endswith("C")
    steps, gaps = _spatial(strides, data_format), _spatial(dilations or [1] * x.ndim, data_format)
    lengths = _spatial(result_shape or x.dims, data_format)
    pads = _pads(lengths, list(map(Window, weights.dims[:-2], steps, gaps)), padding, explicit_paddings, data_format)
    x = x if is_last else _channels_last(x)
    attributes: dict[str, Any] = {"strides": [1, *steps, 1], "dilations": [1, *gaps, 1], "pads": pads}
    channels = result_shape[-1 if is_last else 1] if result_shape else x.dims[-1]
    if op is not es.DepthwiseConv2D:  # an open number of channels is taken to be the filter's
        attributes["groups"] = (
            checks.divided(channels, sizes.fixed(weights.shape[-2])) if isinstance(channels, int) else 1
        )
    y = op(*[[x.dims[0], *lengths, channels]] * bool(result_shape), x, weights, **attributes)
    return y if is_last else _channels_first(y)


def _transposed(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translate(shape: Tensor, weights: Tensor, x: Tensor, **attributes: Any) -> Tensor:
        return _convolution(op, x, weights, [as_dim(size) for size in sizes.read_all(shape)], **attributes)

    translate.__wrapped__ = _convolution  # type: ignore[attr-defined]  # whose attributes it takes
    return translate


def _pool(
    is_max: bool,
    x: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Tensor:
    taps, steps = _spatial(ksize, data_format), _spatial(strides, data_format)
    if sum(ksize) + sum(strides) != sum(taps) + sum(steps) + 4:
        raise UnsupportedError("a window across the batch or the channels is not supported")
    if x.ndim == 4 and padding != "EXPLICIT":
        op = es.MaxPool if is_max else es.AvgPool
        return op(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    pads = _pads(_spatial(x.dims, data_format), list(map(Window, taps, steps)), padding, explicit_paddings, data_format)
    attributes: dict[str, Any] = {"ksize": taps, "strides": steps, "pads": pads, "dilations": [1] * len(taps)}
    first = _channels_first(x) if data_format.endswith("C") else x
    y = es.MaxPoolND(first, **attributes)[0] if is_max else es.AvgPoolND(first, **attributes)
    return _channels_last(y) if data_format.endswith("C") else y


def _resize(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translate(x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        lengths = sizes.read_all(size)
        return op(x, lengths, align_corners=align_corners, half_pixel_centers=half_pixel_centers, data_format="NHWC")

    return translate


table(
    AvgPool=partial(_pool, False),
    AvgPool3D=partial(_pool, False),
    BiasAdd=es.BiasAdd,
    BiasAddV1=es.BiasAdd,
    Conv2D=partial(_convolution, es.Conv2D),
    Conv2DBackpropInput=_transposed(es.Conv2DTranspose),
    Conv3D=partial(_convolution, es.Conv3D),
    Conv3DBackpropInputV2=_transposed(es.Conv3DTranspose),
    DepthToSpace=es.DepthToSpace,
    DepthwiseConv2dNative=partial(_convolution, es.DepthwiseConv2D),
    MaxPool=partial(_pool, True),
    MaxPool3D=partial(_pool, True),
    ResizeBilinear=_resize(es.ResizeBilinearV2),
    ResizeNearestNeighbor=_resize(es.ResizeNearestNeighborV2),
)


@translates("MaxPoolV2")
def max_pool(x: Tensor, ksize: Tensor, strides: Tensor, *, padding: str, data_format: str = "NHWC") -> Tensor:
    return _pool(True, x, ksize=ints(ksize), strides=ints(strides), padding=padding, data_format=data_format)


@translates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> list[Tensor]:
    statistics = () if is_training and exponential_avg_factor == 1 else (mean, variance)  # they may be empty then
    y, *rest = es.BatchNorm(
        cast(x, scale.dtype),
        scale,
        offset,
        *statistics,
        epsilon=epsilon,
        data_format=data_format,
        is_training=is_training,
        exponential_avg_factor=exponential_avg_factor,
    )
    return [cast(y, x.dtype), *rest]


@translates("ExtractImagePatches")
def image_patches(x: Tensor, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    windows = list(map(Window, ksizes[1:3], strides[1:3], rates[1:3]))
    x = es.Pad(x, [0, 0, *_pads(x.dims[1:3], windows, padding, (), "NHWC"), 0, 0])
    counts = [window.positions(length) for window, length in zip(windows, x.dims[1:3], strict=True)]
    for axis in (2, 1):  # each becomes two: the window's position, and the offset within it
        window = windows[axis - 1]
        starts = es.ExpandDims(es.Mul(sizes.positions(counts[axis - 1]), window.stride), 1)
        x = es.GatherV2(x, es.Add(starts, es.Mul(sizes.positions(window.size), window.dilation)), axis)
    return es.Reshape(es.Transpose(x, [0, 1, 3, 2, 4, 5]), [x.dims[0], *counts, x.dims[2] * x.dims[4] * x.dims[5]])


@translates("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(x: Tensor, low: Any, high: Any, *, num_bits: int = 8, narrow_range: bool = False) -> Tensor:
    """`x` rounded to a grid over the range, which is first moved so that 0 lies on it."""
    steps = 2**num_bits - 1 - narrow_range
    step = es.RealDiv(es.Sub(high, low), steps)
    zero = es.Floor(es.Add(es.ClipByValue(es.RealDiv(es.Neg(low), step), 0, steps), 0.5))
    low, high = es.Mul(es.Neg(zero), step), es.Mul(es.Sub(steps, zero), step)
    level = es.Floor(es.Add(es.RealDiv(es.Sub(es.ClipByValue(x, low, high), low), step), 0.5))
    return es.SelectV2(es.Equal(step, 0), 0, es.Mul(es.Sub(level, zero), step))


@translates("FakeQuantWithMinMaxArgs")
def fake_quantize_within(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    return fake_quantize(x, min, max, num_bits=num_bits, narrow_range=narrow_range)


@translates("LRN")
def lrn(x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Tensor:
    return _channels_last(es.LRN(_channels_first(x), depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta))


@translates("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    checks.one_of("data_format", data_format, ("NHWC", "NCHW"))
    batch, height, width, channels = (last := x if data_format == "NHWC" else _channels_last(x)).dims
    rows, columns = checks.divided(height, block_size), checks.divided(width, block_size)
    blocks = es.Transpose(
        es.Reshape(last, [batch, rows, block_size, columns, block_size, channels]), [0, 1, 3, 2, 4, 5]
    )
    y = es.Reshape(blocks, [batch, rows, columns, block_size**2 * channels])
    return y if data_format == "NHWC" else _channels_first(y)

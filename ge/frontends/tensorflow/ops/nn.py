"""Convolution, pooling and normalisation. A filter is [spatial..., inputs, outputs] in every data format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ge.errors import ArgumentError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends import sizes
from ge.frontends.casts import cast
from ge.frontends.contents import ints
from ge.frontends.tensorflow.ops import requirements
from ge.frontends.tensorflow.registry import table, translates
from ge.graph.dims import Dim
from ge.ops.core import checks
from ge.ops.core.tensor import Tensor, as_dim
from ge.ops.nn.windows import Window, spatial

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
        checks.length_is("explicit_paddings", explicit, 2 * len(lengths) + 4)
        for side in (explicit[::2], explicit[1::2]):
            spatial("explicit_paddings", side, len(side), data_format, neutral=0)
        pairs = zip(_spatial(explicit[::2], data_format), _spatial(explicit[1::2], data_format), strict=True)
        return [amount for pair in pairs for amount in pair]
    if explicit:
        raise ArgumentError(f"explicit_paddings is given, but padding is {padding}", "Make it EXPLICIT.")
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
    is_last = checks.channel_axis(x, data_format) != 1
    steps = spatial("strides", strides, x.ndim, data_format)
    gaps = spatial("dilations", dilations or [1] * x.ndim, x.ndim, data_format)
    lengths, windows = _spatial(result_shape or x.dims, data_format), list(map(Window, weights.dims[:-2], steps, gaps))
    pads = _pads(lengths, windows, padding, explicit_paddings, data_format)
    x = x if is_last else _channels_last(x)
    attributes: dict[str, Any] = {"strides": [1, *steps, 1], "dilations": [1, *gaps, 1], "pads": pads}
    channels = result_shape[-1 if is_last else 1] if result_shape else x.dims[-1]
    if op is not es.DepthwiseConv2D:  # an open number of channels is taken to be the filter's
        attributes["groups"] = (
            checks.divided(channels, sizes.fixed(weights.shape[-2])) if isinstance(channels, int) else 1
        )
    if result_shape:
        padded = (w._replace(before=a, after=b) for w, a, b in zip(windows, pads[::2], pads[1::2], strict=True))
        counts = map(Window.positions, padded, lengths)
        requirements.same_shape(x.dims, (result_shape[0], *counts, None), "out_backprop, with its channels last,")
        requirements.equal(channels, weights.dims[-2] * attributes["groups"], "input_sizes does not suit the filter")
    y = op(*[[x.dims[0], *lengths, channels]] * bool(result_shape), x, weights, **attributes)
    return y if is_last else _channels_first(y)


def _transposed(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translate(shape: Tensor, weights: Tensor, x: Tensor, **attributes: Any) -> Tensor:
        wanted = [as_dim(size) for size in sizes.read_all(shape)]
        if len(wanted) == 2 and x.ndim == 4:  # a height and a width
            is_last = attributes.get("data_format", "NHWC") == "NHWC"
            wanted = [x.dims[0], *wanted, weights.dims[-2]] if is_last else [x.dims[0], weights.dims[-2], *wanted]
        checks.length_is("input_sizes", wanted, x.ndim)
        return _convolution(op, x, weights, wanted, **attributes)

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
    """A maximum starts from the least finite number, so neither a NaN nor -inf is found."""
    checks.channel_axis(x, data_format)
    taps, steps = _spatial(ksize, data_format), _spatial(strides, data_format)
    if sum(ksize) + sum(strides) != sum(taps) + sum(steps) + 4:
        raise UnsupportedError("a window across the batch or the channels is not supported")
    if x.ndim == 4 and padding != "EXPLICIT":
        op: Callable[..., Tensor] = partial(es.MaxPool, finite_floor=True) if is_max else es.AvgPool
        return op(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    pads = _pads(_spatial(x.dims, data_format), list(map(Window, taps, steps)), padding, explicit_paddings, data_format)
    attributes: dict[str, Any] = {"ksize": taps, "strides": steps, "pads": pads, "dilations": [1] * len(taps)}
    first = _channels_first(x) if data_format.endswith("C") else x
    for place, amount in enumerate(pads):
        requirements.at_most(amount, taps[place // 2] - 1, "a padding is as long as the window")
    y = es.MaxPoolND(first, **attributes, finite_floor=True)[0] if is_max else es.AvgPoolND(first, **attributes)
    return _channels_last(y) if data_format.endswith("C") else y


table(
    AvgPool=partial(_pool, False),
    AvgPool3D=partial(_pool, False),
    BiasAdd=es.BiasAdd,
    BiasAddV1=lambda x, bias: es.BiasAdd(x, bias),
    Conv2D=partial(_convolution, es.Conv2D),
    Conv2DBackpropInput=_transposed(es.Conv2DTranspose),
    Conv3D=partial(_convolution, es.Conv3D),
    Conv3DBackpropInputV2=_transposed(es.Conv3DTranspose),
    DepthToSpace=lambda x, *, block_size, data_format="NHWC": es.DepthToSpace(
        x, block_size=block_size, data_format=data_format
    ),
    DepthwiseConv2dNative=partial(_convolution, es.DepthwiseConv2D),
    MaxPool=partial(_pool, True),
    MaxPool3D=partial(_pool, True),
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
    lists = {"ksizes": ksizes, "strides": strides, "rates": rates}
    windows = list(map(Window, *(spatial(name, entries, 4, "NHWC") for name, entries in lists.items())))
    x = es.Pad(x, [0, 0, *_pads(x.dims[1:3], windows, padding, (), "NHWC"), 0, 0])
    counts = [window.positions(length) for window, length in zip(windows, x.dims[1:3], strict=True)]
    for axis in (2, 1):  # each becomes two: the window's position, and the offset within it
        window = windows[axis - 1]
        starts = es.ExpandDims(es.Mul(sizes.positions(counts[axis - 1]), window.stride), 1)
        x = es.GatherV2(x, es.Add(starts, es.Mul(sizes.positions(window.size), window.dilation)), axis)
    return es.Reshape(es.Transpose(x, [0, 1, 3, 2, 4, 5]), [x.dims[0], *counts, x.dims[2] * x.dims[4] * x.dims[5]])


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

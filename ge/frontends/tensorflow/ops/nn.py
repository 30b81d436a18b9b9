"""Convolution, pooling and normalisation. A filter is [spatial..., inputs, outputs] in every data format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ge.errors import ArgumentError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.registry import table, translates
from ge.graph import Dim
from ge.ops.core import Tensor, as_dim, checks
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import cast, moved, positions, swapped
from ge.ops.library.layers import pads_of, pool_attributes, window_attributes
from ge.ops.library.sizes import ints
from ge.ops.nn.windows import Window, spatial

Ints = Sequence[int]


def _spatial(entries: Sequence[Any], data_format: str) -> Sequence[Any]:
    return entries[1:-1] if data_format.endswith("C") else entries[2:]


def _padded(
    windows: Sequence[Window], lengths: Sequence[Dim], padding: str, explicit: Ints, data_format: str
) -> list[Window]:
    """The `windows` over axes of `lengths`, with the padding that the attributes give them."""
    checks.one_of("padding", padding, ("SAME", "VALID", "EXPLICIT"))
    if padding == "EXPLICIT":
        checks.length_is("explicit_paddings", explicit, 2 * len(lengths) + 4)
        fronts, backs = (spatial("explicit_paddings", explicit[k::2], len(lengths) + 2, data_format, 0) for k in (0, 1))
        return [w._replace(before=front, after=back) for w, front, back in zip(windows, fronts, backs, strict=True)]
    if explicit:
        raise ArgumentError(f"explicit_paddings is given, but padding is {padding}", "Make it EXPLICIT.")
    return [w.padded_to_same(n) for w, n in zip(windows, lengths, strict=True)] if padding == "SAME" else list(windows)


def _groups(channels: Dim, weights: Tensor) -> Dim:
    """The number of groups in a convolution of `channels`. An open number of channels is taken to be the filter's."""
    return checks.divided(channels, sizes.fixed(weights.shape[-2])) if isinstance(channels, int) else 1


class _Sliding(NamedTuple):
    """The attributes that say how the filter of a convolution slides."""

    strides: Ints
    dilations: Ints
    padding: str
    explicit_paddings: Ints
    data_format: str

    def windows(self, shape: Sequence[Dim], weights: Tensor) -> list[Window]:
        """The windows of `weights` over an image of `shape`."""
        rank, lengths = len(shape), _spatial(shape, self.data_format)
        strides = spatial("strides", self.strides, rank, self.data_format)
        dilations = spatial("dilations", self.dilations or [1] * rank, rank, self.data_format)
        windows = list(map(Window, weights.dims[:-2], strides, dilations))
        return _padded(windows, lengths, self.padding, self.explicit_paddings, self.data_format)


def _forward(op: Callable[..., Tensor], sliding: _Sliding, x: Tensor, weights: Tensor) -> Tensor:
    """A convolution by the GE op `op`, which works channels-last."""
    channel = checks.channel_axis(x, sliding.data_format)
    attributes = window_attributes(sliding.windows(x.dims, weights), [1], [1])
    if op is not es.DepthwiseConv2D:
        attributes["groups"] = _groups(x.dims[channel], weights)
    return moved(op(moved(x, channel, -1), weights, **attributes), -1, channel)


def _backward(op: Callable[..., Tensor], sliding: _Sliding, input_sizes: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """The gradient of a convolution's input, which has `input_sizes`, from the gradient `x` of its result."""
    channel = checks.channel_axis(x, sliding.data_format)
    shape = [as_dim(size) for size in sizes.read_all(input_sizes)]
    if len(shape) == 2 and x.ndim == 4:  # only a height and a width
        shape = [x.dims[0], *shape]
        shape.insert(channel, weights.dims[-2])
    checks.length_is("input_sizes", shape, x.ndim)
    windows, lengths = sliding.windows(shape, weights), _spatial(shape, sliding.data_format)
    x, groups = moved(x, channel, -1), _groups(shape[channel], weights)
    counts = map(Window.positions, windows, lengths)
    requirements.same_shape(x.dims, (shape[0], *counts, None), "out_backprop, with its channels last,")
    requirements.equal(shape[channel], weights.dims[-2] * groups, "input_sizes does not suit the filter")
    y = op([x.dims[0], *lengths, shape[channel]], x, weights, groups=groups, **window_attributes(windows, [1], [1]))
    return moved(y, -1, channel)


def _convolution(direction: Callable[..., Tensor], op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The translator that gathers a convolution's attributes for `_forward` or `_backward`."""

    def translate(
        *inputs: Tensor,
        strides: Ints,
        padding: str,
        dilations: Ints = (),
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
    ) -> Tensor:
        return direction(op, _Sliding(strides, dilations, padding, explicit_paddings, data_format), *inputs)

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
    """A maximum or an average pool. A maximum starts from the least finite number, so it finds neither NaN nor -inf."""
    channel = checks.channel_axis(x, data_format)
    taps, steps = _spatial(ksize, data_format), _spatial(strides, data_format)
    if sum(ksize) + sum(strides) != sum(taps) + sum(steps) + 4:
        raise UnsupportedError("a window across the batch or the channels is not supported")
    if x.ndim == 4 and padding != "EXPLICIT":
        op: Callable[..., Tensor] = partial(es.MaxPool, finite_floor=True) if is_max else es.AvgPool
        return op(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    lengths, windows = _spatial(x.dims, data_format), list(map(Window, taps, steps))
    attributes = pool_attributes(_padded(windows, lengths, padding, explicit_paddings, data_format))
    for place, amount in enumerate(attributes["pads"]):
        requirements.at_most(amount, taps[place // 2] - 1, "a padding is as long as the window")
    first = moved(x, channel, 1)
    y = es.MaxPoolND(first, **attributes, finite_floor=True)[0] if is_max else es.AvgPoolND(first, **attributes)
    return moved(y, 1, channel)


table(
    AvgPool=partial(_pool, False),
    AvgPool3D=partial(_pool, False),
    BiasAdd=es.BiasAdd,
    BiasAddV1=lambda x, bias: es.BiasAdd(x, bias),
    Conv2D=_convolution(_forward, es.Conv2D),
    Conv2DBackpropInput=_convolution(_backward, es.Conv2DTranspose),
    Conv3D=_convolution(_forward, es.Conv3D),
    Conv3DBackpropInputV2=_convolution(_backward, es.Conv3DTranspose),
    DepthToSpace=lambda x, *, block_size, data_format="NHWC": es.DepthToSpace(
        x, block_size=block_size, data_format=data_format
    ),
    DepthwiseConv2dNative=_convolution(_forward, es.DepthwiseConv2D),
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
    x = es.Pad(x, [0, 0, *pads_of(_padded(windows, x.dims[1:3], padding, (), "NHWC")), 0, 0])
    counts = [window.positions(length) for window, length in zip(windows, x.dims[1:3], strict=True)]
    for axis in (2, 1):  # each becomes two: the window's position, and the offset within it
        window = windows[axis - 1]
        starts = es.ExpandDims(es.Mul(positions(counts[axis - 1]), window.stride), 1)
        x = es.GatherV2(x, es.Add(starts, es.Mul(positions(window.size), window.dilation)), axis)
    return es.Reshape(es.Transpose(x, [0, 1, 3, 2, 4, 5]), [x.dims[0], *counts, x.dims[2] * x.dims[4] * x.dims[5]])


@translates("LRN")
def lrn(x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Tensor:
    return moved(es.LRN(moved(x, -1, 1), depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta), 1, -1)


@translates("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    checks.one_of("data_format", data_format, ("NHWC", "NCHW"))
    channel = data_format.index("C")
    image = moved(x, channel, 3)
    batch, height, width, channels = image.dims
    rows, columns = checks.divided(height, block_size), checks.divided(width, block_size)
    blocks = swapped(es.Reshape(image, [batch, rows, block_size, columns, block_size, channels]), 2, 3)
    return moved(es.Reshape(blocks, [batch, rows, columns, block_size**2 * channels]), 3, channel)

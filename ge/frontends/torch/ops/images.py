"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.es_api import es_all as es
from ge.frontends.torch.basics import broadcast, cast, filled, permuted, positions, require_indices, reshaped, widened
from ge.frontends.torch.registry import Call, translates
from ge.graph import dims, dtypes
from ge.graph.dims import Dim
from ge.ops.core.tensor import Tensor


def _each(setting: Any, rank: int) -> list[Any]:
    """One number may stand for those of all the spatial axes."""
    listed = setting if isinstance(setting, list) else [setting]
    return listed * rank if len(listed) == 1 else listed


def _both_sides(padding: Sequence[Dim]) -> list[Dim]:
    return [amount for amount in padding for _ in range(2)]


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Sequence[Any], groups: int, shape: Sequence[Dim] = ()
) -> Tensor:
    """`window` is the strides, the padding and the dilations. With its result's `shape`, it is transposed."""
    strides, padding, dilations = (_each(setting, x.ndim - 2) for setting in window)
    if x.ndim == 3:
        row = [1, *strides], [0, *padding], [1, *dilations]
        shape = shape and [*shape[:2], 1, shape[2]]
        return es.Squeeze(_convolve(es.ExpandDims(x, 2), es.ExpandDims(weight, 2), bias, row, groups, shape), axis=[2])
    attrs: dict[str, Any] = {"strides": [1, 1, *strides], "pads": _both_sides(padding), "dilations": [1, 1, *dilations]}
    attrs.update(groups=groups, data_format="NCHW" if x.ndim == 4 else "NCDHW")
    if shape:
        return (es.Conv2DTranspose if x.ndim == 4 else es.Conv3DTranspose)(list(shape), x, weight, bias, **attrs)
    return (es.Conv2D if x.ndim == 4 else es.Conv3D)(x, weight, bias, **attrs)


@translates("convolution _convolution")
def convolution(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    *window, transposed, _, groups = settings[:6]
    return _convolve(x, weight, bias, window, groups, call.shape if transposed else ())


def _filter_gradient(image: Tensor, result: Tensor, shape: Sequence[Dim], window: Sequence[Any], groups: int) -> Tensor:
    """A convolution of `image` with the gradient of its `result`, in which batches and channels change places."""
    (batch, channels, *sizes), rest = image.dims, range(2, image.ndim)
    grouped = reshaped(image, [batch, groups, channels // groups, *sizes])
    image = reshaped(permuted(grouped, [2, 1, 0, *(k + 1 for k in rest)]), [channels // groups, groups * batch, *sizes])
    taps = _convolve(image, permuted(result, [1, 0, *rest]), None, window[::-1], groups)
    return es.Slice(permuted(taps, [1, 0, *rest]), [0] * image.ndim, list(shape))


@translates("convolution_backward")
def convolution_backward(call: Call, grad: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> list[Any]:
    *window, transposed, _, groups, wanted = settings
    image, result = (grad, x) if transposed else (x, grad)
    of_x = None
    if wanted[0]:
        of_x = _convolve(grad, weight, None, window, groups, () if transposed else x.dims)
        of_x = es.Slice(of_x, [0] * x.ndim, list(x.dims))
    return [
        of_x,
        _filter_gradient(image, result, weight.dims, window, groups) if wanted[1] else None,
        es.ReduceSum(grad, [0, *range(2, grad.ndim)]) if wanted[2] else None,
    ]


def _batched(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank + 2 else es.ExpandDims(x, 0)


def _places(x: Tensor, rank: int) -> Tensor:
    """The position of each element within its channel."""
    return broadcast(reshaped(positions(dims.product(x.dims[-rank:])), x.dims[-rank:]), x.dims)


def _nan_places(x: Tensor, rank: int) -> Tensor:
    """Of equal elements the first is a window's maximum, but of NaNs the last: the greatest of these."""
    return es.SelectV2(es.IsNan(x), _places(x, rank), -1)


def _pooling(rank: int) -> None:
    def windows(kernel: Any, strides: Any, padding: Any) -> dict[str, Any]:
        sizes, steps = _each(kernel, rank), _each(strides or kernel, rank)
        return {"ksize": sizes, "strides": steps, "pads": _both_sides(_each(padding, rank))}

    def over_image(attrs: dict[str, Any]) -> dict[str, Any]:
        return {**attrs, "ksize": [1, 1, *attrs["ksize"]], "strides": [1, 1, *attrs["strides"]]}

    @translates(f"max_pool{rank}d_with_indices")
    def max_pool(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil: bool) -> Any:
        x, attrs, dilations = _batched(x, rank), windows(kernel, strides, padding), _each(dilation, rank)
        if dilations == [1, 1] and not call.wants(1):
            return [reshaped(es.MaxPoolV3(x, **over_image(attrs), ceil_mode=ceil), call.shape)]
        attrs.update(dilations=dilations, ceil_mode=ceil)
        y, places = es.MaxPoolND(x, **attrs)
        if call.wants(1) and x.dtype in dtypes.FLOATS:
            places = es.SelectV2(es.IsNan(y), es.MaxPoolND(_nan_places(x, rank), **attrs)[0], places)
        return [reshaped(y, call.shape), reshaped(places, call.shape)]

    @translates(f"avg_pool{rank}d")
    def avg_pool(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, *settings: Any) -> Tensor:
        (ceil, counts_padding, divisor), attrs = settings, windows(kernel, strides, padding)
        attrs.update(ceil_mode=ceil, exclusive=not counts_padding, divisor_override=divisor or 0)
        x = _batched(x, rank)
        y = es.AvgPoolV2(x, **over_image(attrs)) if rank == 2 else es.AvgPoolND(x, **attrs, dilations=[1] * rank)
        return reshaped(y, call.shape)


_pooling(2)
_pooling(3)


@translates("max_pool1d")
def max_pool1d(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil: bool) -> Tensor:
    sizes, steps, dilations, pads = (_each(setting, 1) for setting in (kernel, strides or kernel, dilation, padding))
    y, _ = es.MaxPoolND(_batched(x, 1), ksize=sizes, strides=steps, pads=pads * 2, dilations=dilations, ceil_mode=ceil)
    return reshaped(y, call.shape)


def _along_axis(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    """`x` with an axis, counted from the back, multiplied by `matrix`: [size of that axis, new size]."""
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return permuted(es.BatchMatMulV2(permuted(x, order), matrix), order)


def _membership(size: Dim, starts: Tensor, ends: Tensor, dtype: Any) -> Tensor:
    """[windows, size]: 1 where a window, given by a column of starts and one of ends, covers a position."""
    return cast(es.LogicalAnd(es.LessEqual(starts, positions(size)), es.Less(positions(size), ends)), dtype)


def _adaptive_windows(size: Dim, count: Dim) -> tuple[Tensor, Tensor]:
    """A column of starts and one of ends."""
    scaled = es.Mul(positions(count, 0, 2), size)
    return es.FloorDiv(scaled, count), es.FloorDiv(es.Add(scaled, size + count - 1), count)


@translates("_adaptive_avg_pool2d")
def adaptive_avg_pool2d(call: Call, x: Tensor, size: list[int]) -> Tensor:
    return reshaped(es.AdaptiveAvgPool2d(_batched(x, 2), output_size=size), call.shape)


@translates("_adaptive_avg_pool3d")
def adaptive_avg_pool3d(call: Call, x: Tensor, size: list[int]) -> Tensor:
    """The mean over a box is the mean over its depth of the means over its faces."""
    *leading, depth, height, width = x.dims
    planes = dims.product(leading)
    faces = es.AdaptiveAvgPool2d(reshaped(widened(x), [planes, depth, height, width]), output_size=size[1:])
    area = size[1] * size[2]
    return reshaped(
        es.AdaptiveAvgPool2d(reshaped(faces, [planes, 1, depth, area]), output_size=[size[0], area]), call.shape
    )


@translates("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, size: list[Dim]) -> tuple[Tensor, Tensor]:
    """One axis at a time, from the last. A window that is shorter than the longest repeats its last element."""
    places, nans = _places(x, len(size)), _nan_places(x, len(size))
    for axis in range(x.ndim - 1, x.ndim - 1 - len(size), -1):
        length, count = x.dims[axis], size[axis - x.ndim]
        starts, ends = _adaptive_windows(length, count)
        taps = es.Minimum(es.Add(starts, positions(dims.ceildiv(length, count) + 1)), es.Sub(ends, 1))
        windows = es.GatherV2(x, taps, axis)
        best = es.ExpandDims(es.ArgMaxV2(windows, axis + 1), axis + 1)
        places = es.Squeeze(es.GatherElements(es.GatherV2(places, taps, axis), best, dim=axis + 1), axis=[axis + 1])
        x, nans = es.ReduceMax(windows, [axis + 1]), es.ReduceMax(es.GatherV2(nans, taps, axis), [axis + 1])
    return x, es.SelectV2(es.IsNan(x), nans, places)


@translates("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_avg_pool_backward(call: Call, grad: Tensor, x: Tensor) -> Tensor:
    grad = widened(grad)
    for axis in range(-2 if "2d" in str(call.node.target) else -3, 0):
        size, count = x.dims[axis], grad.dims[axis]
        starts, ends = _adaptive_windows(size, count)
        shares = es.Div(_membership(size, starts, ends, grad.dtype), cast(es.Sub(ends, starts), grad.dtype))
        grad = _along_axis(grad, axis, shares)
    return grad


@translates("avg_pool2d_backward")
def avg_pool_backward(
    call: Call, grad: Tensor, x: Tensor, kernel: Any, strides: Any, padding: Any, *rest: Any
) -> Tensor:
    (_, counts_padding, divisor), grad = rest, widened(grad)
    for axis, span, step, pad in zip(
        (-2, -1), *(_each(s, 2) for s in (kernel, strides or kernel, padding)), strict=True
    ):
        starts = es.Sub(es.Mul(positions(grad.dims[axis], 0, 2), step), pad)
        ends = es.Minimum(es.Add(starts, span), x.dims[axis] + pad)
        shares = _membership(x.dims[axis], starts, ends, grad.dtype)
        if not divisor:
            counts = es.Sub(ends, starts) if counts_padding else es.ReduceSum(shares, [1], keep_dims=True)
            shares = es.Div(shares, cast(counts, grad.dtype))
        grad = _along_axis(grad, axis, shares)
    return es.Div(grad, divisor) if divisor else grad


@translates("max_pool2d_with_indices_backward")
def max_pool_backward(call: Call, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    def flat(image: Tensor) -> Tensor:
        return reshaped(image, [*image.dims[:-2], dims.product(image.dims[-2:])])

    zeros = flat(filled(x.dims, 0, grad.dtype))
    return reshaped(es.ScatterElements(zeros, flat(settings[-1]), flat(grad), axis=-1, reduction="add"), x.dims)


@translates("max_unpool2d max_unpool3d")
def max_unpool(call: Call, x: Tensor, indices: Tensor, size: list[Dim], *window: Any) -> Any:
    require_indices(indices, dims.product(size), "an index of max_unpool")
    return NotImplemented

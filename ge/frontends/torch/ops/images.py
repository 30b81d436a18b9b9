"""Convolution and pooling."""

from __future__ import annotations

from typing import Any

from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast
from ge.frontends.torch.registry import Call, translates
from ge.graph import Dim, dims, dtypes
from ge.ops.core import Tensor
from ge.ops.flow import control
from ge.ops.library import requirements
from ge.ops.library.basics import broadcast, cropped, filled, moved, positions, reshaped, swapped, widened
from ge.ops.library.layers import average_pooled, convolved, max_pooled, pool_attributes
from ge.ops.nn.windows import Window


def _each(setting: Any, rank: int) -> list[Any]:
    """A setting for each of `rank` spatial axes. One number may stand for them all."""
    listed = setting if isinstance(setting, list) else [setting]
    return listed * rank if len(listed) == 1 else listed


def _windows(rank: int, kernel: Any, strides: Any, padding: Any, dilations: Any = 1) -> list[Window]:
    """The windows over `rank` axes. A pool that is given no strides steps by its kernel."""
    sizes, steps, gaps, pads = (_each(setting, rank) for setting in (kernel, strides or kernel, dilations, padding))
    return list(map(Window, sizes, steps, gaps, pads, pads))


def _spatial_rank(call: Call) -> int:
    """The number in the op's name, as in max_pool2d."""
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in str(call.node.target))


@translates("convolution _convolution")
def convolution(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    *placement, transposed, _, groups = settings[:6]
    windows = _windows(x.ndim - 2, list(weight.dims[2:]), *placement)
    return convolved(x, weight, bias, windows, groups, call.shape[2:] if transposed else ())


@translates("convolution_backward")
def convolution_backward(call: Call, grad: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> list[Any]:
    *placement, transposed, _, groups, wanted = settings
    windows = _windows(x.ndim - 2, list(weight.dims[2:]), *placement)
    there, back = (grad.dims[2:], ()) if transposed else ((), x.dims[2:])

    def forward(weight: Tensor, x: Tensor) -> Tensor:
        return convolved(x, weight, None, windows, groups, there)

    return [
        cropped(convolved(grad, weight, None, windows, groups, back), x.dims) if wanted[0] else None,
        es.SymbolicGradient([grad], [weight, x], count=1, body=forward)[-1] if wanted[1] else None,
        es.ReduceSum(grad, [0, *range(2, grad.ndim)]) if wanted[2] else None,
    ]


def _batched(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank + 2 else es.ExpandDims(x, 0)


def _places(x: Tensor, rank: int) -> Tensor:
    """The position of each element within its channel."""
    return broadcast(reshaped(positions(dims.product(x.dims[-rank:])), x.dims[-rank:]), x.dims)


def _nan_places(x: Tensor, rank: int) -> Tensor:
    """The position of each NaN, and -1 elsewhere. A window's maximum is its last NaN, and so the greatest of these."""
    return es.SelectV2(es.IsNan(x), _places(x, rank), -1)


@translates("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil: bool) -> list[Tensor]:
    rank = _spatial_rank(call)
    x, windows = _batched(x, rank), _windows(rank, kernel, strides, padding, dilation)
    if not call.wants(1):
        return [reshaped(max_pooled(x, windows, ceil_mode=ceil), call.shape)]
    attrs = pool_attributes(windows) | {"ceil_mode": ceil}
    y, places = es.MaxPoolND(x, **attrs)

    def with_nans(found: Tensor) -> Tensor:
        lasts = es.MaxPoolND(_nan_places(x, rank), **attrs)[0]
        return moved(es.SelectV2(es.IsNan(y), lasts, moved(found, -1, 1)), 1, -1)

    if x.dtype in dtypes.FLOATS:
        has_nan = es.ReduceAny(es.IsNan(y), list(range(y.ndim)))
        last = moved(places, 1, -1)  # as they are computed
        places = moved(control.If(has_nan, [last], then_branch=with_nans, else_branch=lambda found: found)[0], -1, 1)
    return [reshaped(y, call.shape), reshaped(places, call.shape)]


@translates("max_pool1d")
def max_pool1d(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil: bool) -> Tensor:
    windows = _windows(1, kernel, strides, padding, dilation)
    return reshaped(max_pooled(_batched(x, 1), windows, ceil_mode=ceil), call.shape)


@translates("avg_pool2d avg_pool3d")
def avg_pool(call: Call, x: Tensor, kernel: Any, strides: Any, padding: Any, *settings: Any) -> Tensor:
    (ceil, counts_padding, divisor), rank = settings, _spatial_rank(call)
    attrs = {"ceil_mode": ceil, "exclusive": not counts_padding, "divisor_override": divisor or 0}
    return reshaped(average_pooled(_batched(x, rank), _windows(rank, kernel, strides, padding), **attrs), call.shape)


def _along_axis(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    """`x` with an axis multiplied by `matrix`: [size of that axis, new size]."""
    return swapped(es.BatchMatMulV2(swapped(x, axis, -1), matrix), axis, -1)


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
    """The mean over each box, as the mean over its depth of the means over its faces."""
    *leading, depth, height, width = x.dims
    planes = dims.product(leading)
    faces = es.AdaptiveAvgPool2d(reshaped(widened(x), [planes, depth, height, width]), output_size=size[1:])
    area = size[1] * size[2]
    return reshaped(
        es.AdaptiveAvgPool2d(reshaped(faces, [planes, 1, depth, area]), output_size=[size[0], area]), call.shape
    )


@translates("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, size: list[Dim]) -> tuple[Tensor, Tensor]:
    """Pool one axis at a time, from the last. A window that is shorter than the longest repeats its last element."""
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
    for axis in range(-_spatial_rank(call), 0):
        size, count = x.dims[axis], grad.dims[axis]
        starts, ends = _adaptive_windows(size, count)
        shares = es.Div(_membership(size, starts, ends, grad.dtype), cast(es.Sub(ends, starts), grad.dtype))
        grad = _along_axis(grad, axis, shares)
    return grad


@translates("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@translates("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def max_pool_backward(call: Call, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    rank = _spatial_rank(call)

    def flat(image: Tensor) -> Tensor:
        return reshaped(image, [*image.dims[:-rank], dims.product(image.dims[-rank:])])

    zeros = flat(filled(x.dims, 0, grad.dtype))
    return reshaped(es.ScatterElements(zeros, flat(settings[-1]), flat(grad), axis=-1, reduction="add"), x.dims)


@translates("max_unpool2d max_unpool3d")
def max_unpool(call: Call, x: Tensor, indices: Tensor, size: list[Dim], *window: Any) -> Any:
    requirements.indices_below(indices, dims.product(size), "an index of max_unpool")
    return NotImplemented

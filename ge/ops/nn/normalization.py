"""Normalisations and softmax. A variance is the mean square of the centred values, never a difference of means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge.errors import ArgumentError, ShapeError
from ge.graph import dims
from ge.graph.dtypes import F64, FLOATS
from ge.graph.index_maps import AXIS
from ge.ops.arrays.mathematics import Rsqrt, scaled
from ge.ops.arrays.padding import pad_with
from ge.ops.arrays.reduction import averaged, combined
from ge.ops.core import Ints, Tensor, as_tensor, checks, guards, in_float32, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.core.precision import is_computed


class _Standardized(NamedTuple):
    y: Tensor
    mean: Tensor
    variance: Tensor
    rstd: Tensor


def _centered(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """`x` less its mean, and that mean. Its rounding error goes too, which far from zero can exceed the deviation."""
    wide = averaged(p.astype(x, F64) if is_computed(x) else x, axes)
    mean = p.astype(wide, x.dtype)
    centered = p.sub(x, views.spread(mean, x.dims, axes))
    if not is_computed(x):
        return centered, mean
    error = averaged(centered, axes) if x.dtype == F64 else p.astype(p.sub(wide, p.astype(mean, F64)), x.dtype)
    return p.sub(centered, views.spread(error, x.dims, axes)), mean


def _standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> _Standardized:
    """`x` with mean 0 and variance 1 over `axes`, and its statistics, which lack those axes."""
    centered, mean = _centered(x, axes)
    variance = averaged(p.mul(centered, centered), axes)
    rstd = Rsqrt(p.add(variance, epsilon))
    return _Standardized(p.mul(centered, views.spread(rstd, x.dims, axes)), mean, variance, rstd)


def _affine(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    x = x if gamma is None else p.mul(x, p.broadcast(gamma, x.dims))
    return x if beta is None else p.add(x, p.broadcast(beta, x.dims))


def _check_channels(x: Tensor, axis: int, **vectors: Tensor | None) -> None:
    for name, vector in vectors.items():
        if vector is not None:
            checks.channel_vector(name, vector, x.dims[axis])


def _channel_affine(x: Tensor, axis: int, gamma: Tensor, beta: Tensor) -> Tensor:
    return _affine(x, views.place(gamma, x.dims, [axis]), views.place(beta, x.dims, [axis]))


def _trailing_axes(x: Tensor, name: str, shape: Ints) -> range:
    """The last axes of `x`, which must have `shape`."""
    axes = range(max(x.ndim - len(shape), 0), x.ndim)
    cause = f"{name} has sizes {list(shape)}, which are not the last sizes of x"
    guards.require_shape(x.dims[axes.start :], shape, cause, "Give it the sizes of the axes to normalise.")
    return axes


def _layer_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, start: int, epsilon: float) -> _Standardized:
    axes = range(guards.normalize_axis(start, x.ndim), x.ndim)
    y, *statistics = _standardize(x, axes, epsilon)
    return _Standardized(_affine(y, gamma, beta), *(views.insert_axes(item, axes) for item in statistics))


def _check_parameter_axes(x: Tensor, begin_params_axis: int, *parameters: Tensor) -> None:
    shape = x.dims[guards.normalize_axis(begin_params_axis, x.ndim) :]
    if any(parameter.ndim > len(shape) for parameter in parameters):
        raise ShapeError(f"gamma and beta must broadcast to {list(shape)}", "Check begin_params_axis.")


@op(FLOATS)
@in_float32
def LayerNorm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 0,
    begin_params_axis: int = 0,
    epsilon: float = 1e-07,
) -> tuple[Tensor, Tensor, Tensor]:
    """(y, mean, variance): `x` standardised over the axes from `begin_norm_axis`, times `gamma`, plus `beta`.

    The default normalises over every axis; pass -1 for the last. `gamma` and `beta` broadcast to the axes from
    `begin_params_axis`. The statistics keep the normalised axes, with size 1.
    """
    _check_parameter_axes(x, begin_params_axis, gamma, beta)
    result = _layer_norm(x, gamma, beta, begin_norm_axis, epsilon)
    return result.y, result.mean, result.variance


@op(FLOATS)
@in_float32
def LayerNormV3(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 0,
    begin_params_axis: int = 0,
    epsilon: float = 1e-05,
) -> tuple[Tensor, Tensor, Tensor]:
    """(y, mean, rstd): as LayerNorm, but the last result is 1 / sqrt(variance + epsilon)."""
    _check_parameter_axes(x, begin_params_axis, gamma, beta)
    result = _layer_norm(x, gamma, beta, begin_norm_axis, epsilon)
    return result.y, result.mean, result.rstd


@op(FLOATS)
@in_float32
def LayerNormV4(
    x: Tensor,
    normalized_shape: Ints,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    epsilon: float = 1e-05,
) -> tuple[Tensor, Tensor, Tensor]:
    """(y, mean, rstd): as LayerNormV3, over the last axes of `x`, whose sizes are `normalized_shape`."""
    result = _layer_norm(x, gamma, beta, _trailing_axes(x, "normalized_shape", normalized_shape).start, epsilon)
    return result.y, result.mean, result.rstd


@op(FLOATS)
@in_float32
def RmsNorm(x: Tensor, gamma: Tensor, *, epsilon: float = 1e-06) -> tuple[Tensor, Tensor]:
    """(y, rstd): y = x * rstd * gamma, where rstd = 1 / sqrt(mean(x * x) + epsilon) over the axes that `gamma` has."""
    checks.rank_at_least("gamma", gamma, 1)
    axes = _trailing_axes(x, "gamma", gamma.dims)
    rstd = Rsqrt(p.add(averaged(p.mul(x, x), axes), epsilon))
    return _affine(p.mul(x, views.spread(rstd, x.dims, axes)), gamma, None), views.insert_axes(rstd, axes)


@op(FLOATS)
@in_float32
def AddRmsNorm(x1: Tensor, x2: Tensor, gamma: Tensor, *, epsilon: float = 1e-06) -> tuple[Tensor, Tensor, Tensor]:
    """(y, rstd, x): the sum x = x1 + x2, and its RmsNorm."""
    x = p.add(x1, x2)
    y, rstd = RmsNorm(x, gamma, epsilon=epsilon)
    return y, rstd, x


def _apply_statistics(
    x: Tensor, axis: int, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    gain = p.div(scale, p.sqrt(p.add(variance, epsilon)))
    return _channel_affine(p.sub(x, views.place(mean, x.dims, [axis])), axis, gain, offset)


@op(FLOATS)
@in_float32
def BNInfer(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with the channels on axis 1."""
    axis = checks.channel_axis(x, "NCHW")
    _check_channels(x, axis, scale=scale, offset=offset, mean=mean, variance=variance)
    return _apply_statistics(x, axis, scale, offset, mean, variance, epsilon)


@op(FLOATS)
@in_float32
def BatchNorm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    *,
    epsilon: float = 0.0001,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """(y, batch_mean, batch_variance, and three reserve spaces): each channel standardised, scaled and offset.

    In training, the default, the statistics are those of `x`. batch_mean and batch_variance are then its mean and
    unbiased variance, weighted by `exponential_avg_factor` against `mean` and `variance`. Otherwise `mean` and
    `variance` are used and returned. The reserve spaces are the mean and the variance that y used, and a zero.
    """
    axis = checks.channel_axis(x, data_format)
    _check_channels(x, axis, scale=scale, offset=offset, mean=mean, variance=variance)
    if (mean is None or variance is None) and (not is_training or exponential_avg_factor != 1):
        raise ArgumentError("inference and running averages need mean and variance", "Pass both.")
    zero = as_tensor(0, x.dtype)
    if not is_training:
        assert mean is not None and variance is not None
        return _apply_statistics(x, axis, scale, offset, mean, variance, epsilon), mean, variance, mean, variance, zero

    def blend(old: Tensor | None, new: Tensor) -> Tensor:
        factor = exponential_avg_factor
        return new if factor == 1 else p.add(p.mul(old, 1 - factor), p.mul(new, factor))

    axes = views.other_axes(x.ndim, [axis])
    batch = _standardize(x, axes, epsilon)
    count = dims.product(x.dims[k] for k in axes)
    unbiased = p.div(p.mul(batch.variance, count), dims.maximum(count - 1, 1))
    y = _channel_affine(batch.y, axis, scale, offset)
    return y, blend(mean, batch.mean), blend(variance, unbiased), batch.mean, batch.variance, zero


@op(FLOATS)
@in_float32
def InstanceNorm(
    x: Tensor, gamma: Tensor, beta: Tensor, *, data_format: str = "NDHWC", epsilon: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """(y, mean, variance): each channel of each sample standardised, times `gamma`, plus `beta`.

    The statistics keep the spatial axes, with size 1.
    """
    checks.rank_at_least("x", x, 3)
    axis = checks.channel_axis(x, data_format)
    _check_channels(x, axis, gamma=gamma, beta=beta)
    axes = views.other_axes(x.ndim, [0, axis])
    y, mean, variance, _ = _standardize(x, axes, epsilon)
    return _channel_affine(y, axis, gamma, beta), views.insert_axes(mean, axes), views.insert_axes(variance, axes)


@op(FLOATS)
@in_float32
def GroupNorm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    data_format: str = "NHWC",
    eps: float = 0.0001,
    is_training: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """(y, mean, variance): each group of channels of each sample standardised, times `gamma`, plus `beta`.

    The statistics have shape [batch, num_groups]. `is_training` changes nothing.
    """
    checks.rank_at_least("x", x, 2)
    checks.positive("num_groups", num_groups)
    axis = checks.channel_axis(x, data_format)
    _check_channels(x, axis, gamma=gamma, beta=beta)
    shape = (*x.dims[:axis], num_groups, checks.divided(x.dims[axis], num_groups), *x.dims[axis + 1 :])
    y, mean, variance, _ = _standardize(views.reshaped(x, shape), views.other_axes(len(shape), [0, axis]), eps)
    return _channel_affine(views.reshaped(y, x.dims), axis, gamma, beta), mean, variance


@op(FLOATS)
@in_float32
def LRN(
    x: Tensor,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    """x / (bias + alpha * s) ** beta for an NCHW `x`, where s sums the squares within `depth_radius` of an element.

    The window runs along the channels, or for "WITHIN_CHANNEL", over height and width.
    """
    checks.rank_is("x", x, 4)
    checks.one_of("norm_region", norm_region, ("ACROSS_CHANNELS", "WITHIN_CHANNEL"))
    checks.sizes("depth_radius", [depth_radius])
    sums = p.mul(x, x)
    for axis in [1] if norm_region == "ACROSS_CHANNELS" else [2, 3]:
        padded = pad_with(sums, axis, depth_radius, depth_radius, as_tensor(0, x.dtype))
        windows = p.remap(padded, (*x.dims, 2 * depth_radius + 1), p.replaced(AXIS[:4], axis, AXIS[axis] + AXIS[4]))
        sums = combined(windows, [4], "add")
    return p.mul(x, p.pow(scaled(sums, alpha, bias), -beta))


def _below_maximum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return p.sub(x, views.spread(combined(x, axes, "max"), x.dims, axes))


@op(FLOATS)
def SoftmaxV2(x: Tensor, *, axes: Sequence[int] = (-1,), half_to_float: bool = False) -> Tensor:
    """exp(x), divided by its sum over `axes`. With `half_to_float`, half floats give a float32 result."""
    axes = guards.normalize_axes(axes, x.ndim)
    weights = p.exp(_below_maximum(widen(x), axes))
    y = p.div(weights, views.spread(combined(weights, axes, "add"), x.dims, axes))
    return y if half_to_float else p.astype(y, x.dtype)


@op(FLOATS)
@in_float32
def LogSoftmaxV2(logits: Tensor, *, axes: Sequence[int] = (-1,)) -> Tensor:
    """The logarithm of the softmax over `axes`, which stays finite where the softmax underflows."""
    axes = guards.normalize_axes(axes, logits.ndim)
    shifted = _below_maximum(logits, axes)
    # The greatest element's 1 is kept out of the sum, where it would round away a likely class's small logarithm.
    is_greatest = p.eq(shifted, 0)
    lesser = combined(p.select(is_greatest, 0, p.exp(shifted)), axes, "add")
    ties = p.sub(combined(p.astype(is_greatest, logits.dtype), axes, "add"), 1)
    return p.sub(shifted, views.spread(p.log1p(p.add(lesser, ties)), logits.dims, axes))

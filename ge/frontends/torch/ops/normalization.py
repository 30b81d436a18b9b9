"""Normalisations and variances. GE's normalisation ops compute all their statistics."""

from __future__ import annotations

from typing import Any

from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_vector, cast, in_one_dtype
from ge.frontends.torch.ops.reductions import reduced_axes
from ge.frontends.torch.registry import Call, translates
from ge.graph import Dim, dims, dtypes
from ge.ops.core import Tensor, guards
from ge.ops.library.basics import filled, moved, reshaped, widened


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """A weight and a bias for each channel, whether or not they were given."""
    return (
        filled([x.dims[1]], 1, x.dtype) if weight is None else weight,
        filled([x.dims[1]], 0, x.dtype) if bias is None else bias,
    )


@translates("native_layer_norm")
def layer_norm(call: Call, x: Tensor, shape: list[Dim], weight: Any, bias: Any, epsilon: float) -> tuple[Tensor, ...]:
    x, weight, bias = in_one_dtype(x, weight, bias)
    return es.LayerNormV4(x, shape, weight, bias, epsilon=epsilon)


@translates("rms_norm")
def rms_norm(call: Call, x: Tensor, shape: list[Dim], weight: Any, epsilon: float | None) -> Tensor:
    if epsilon is None:
        epsilon = 2.0 ** (-52 if x.dtype == dtypes.F64 else -23)
    x, weight = in_one_dtype(x, weight)
    return es.RmsNorm(x, filled(shape, 1, x.dtype) if weight is None else weight, epsilon=epsilon)[0]


@translates("native_group_norm")
def group_norm(
    call: Call, x: Tensor, weight: Any, bias: Any, batch: Dim, channels: Dim, area: Dim, groups: int, epsilon: float
) -> list[Tensor | None]:
    x, weight, bias = in_one_dtype(x, weight, bias)
    image = x if x.ndim == 4 else reshaped(x, [*x.dims[:2], 1, area])
    y, mean, variance = es.GroupNorm(
        image, *_affine(x, weight, bias), num_groups=groups, data_format="NCHW", eps=epsilon
    )
    return [reshaped(y, x.dims), mean, es.Rsqrt(es.Add(widened(variance), epsilon)) if call.wants(2) else None]


@translates("_native_batch_norm_legit_no_training")
def infer_batch_norm(
    call: Call, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, epsilon: float
) -> list[Tensor | None]:
    x, weight, bias, mean, variance = in_one_dtype(x, weight, bias, mean, variance)
    y = es.BNInfer(x, *_affine(x, weight, bias), mean, variance, epsilon=epsilon)
    return [y, *(filled([0], 0, x.dtype) if call.wants(k) else None for k in (1, 2))]


@translates("_native_batch_norm_legit_functional")
def batch_norm(
    call: Call, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, trains: bool, momentum: Any, epsilon: float
) -> list[Tensor | None]:
    """The result, the batch's mean and reciprocal deviation, and the new running mean and variance."""
    if not trains:
        return [*infer_batch_norm(call, x, weight, bias, mean, variance, momentum, epsilon), mean, variance]
    x, weight, bias = (None if item is None else widened(item) for item in (x, weight, bias))  # type: ignore[assignment]
    y, batch_mean, unbiased, _, biased, _ = es.BatchNorm(
        x, *_affine(x, weight, bias), epsilon=epsilon, data_format="NCHW"
    )

    def blend(old: Tensor | None, new: Tensor) -> Tensor | None:
        return None if old is None else es.Add(es.Mul(new, momentum), es.Mul(widened(old), 1 - momentum))

    return [y, batch_mean, es.Rsqrt(es.Add(biased, epsilon)), blend(mean, batch_mean), blend(variance, unbiased)]


@translates("_native_batch_norm_legit.no_stats")
def untracked_batch_norm(
    call: Call, x: Tensor, weight: Any, bias: Any, trains: bool, momentum: Any, epsilon: float
) -> list[Tensor | None]:
    return batch_norm(call, x, weight, bias, None, None, trains, momentum, epsilon)[:3]


@translates("var_mean.correction")
def var_mean(call: Call, x: Tensor, axes: Any, *, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    x = as_vector(widened(x))
    axes = sorted(guards.normalize_axes(reduced_axes(x, axes), x.ndim))
    rows, one = moved(x, axes, range(-len(axes), 0)), cast(1, x.dtype)
    _, mean, variance = es.LayerNorm(rows, one, one, begin_norm_axis=-len(axes))
    count = cast(dims.product(x.dims[axis] for axis in axes), x.dtype)
    freedom = es.Maximum(es.Sub(count, cast(1 if correction is None else correction, x.dtype)), 0)
    return reshaped(es.Mul(variance, es.Div(count, freedom)), call.shape), reshaped(mean, call.shape)


@translates("var.correction")
def var(call: Call, x: Tensor, axes: Any, *, correction: Any, keepdim: bool) -> Tensor:
    return var_mean(call, x, axes, correction=correction, keepdim=keepdim)[0]


@translates("prims.var")
def primitive_var(call: Call, x: Tensor, axes: Any, correction: Any) -> Tensor:
    return var(call, x, axes, correction=correction, keepdim=False)


@translates("std_mean.correction")
def std_mean(call: Call, x: Tensor, axes: Any, *, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The deviation and the mean, in float64 as in PyTorch: a deviation may fit float32 while its square does not."""
    variance, mean = var_mean(call, cast(x, dtypes.F64), axes, correction=correction, keepdim=keepdim)
    return es.Sqrt(variance), mean


@translates("std.correction")
def std(call: Call, x: Tensor, axes: Any, *, correction: Any, keepdim: bool) -> Tensor:
    return std_mean(call, x, axes, correction=correction, keepdim=keepdim)[0]

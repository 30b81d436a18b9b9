"""Activation functions. All of them propagate NaN."""

from __future__ import annotations

import math

from ge.graph.dtypes import F16, FLOATS, NUMBERS
from ge.ops.arrays.mathematics import scaled
from ge.ops.core import Tensor, checks, guards, in_float32, op, views
from ge.ops.core import primitives as p


def _decay(x: Tensor) -> Tensor:
    """exp(-|x|), which cannot overflow."""
    return p.exp(p.neg(p.abs(x)))


@op(FLOATS)
@in_float32
def Sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    decay = _decay(x)
    return p.div(p.select(p.lt(x, 0), decay, 1), p.add(decay, 1))


@op(NUMBERS)
def Relu(x: Tensor) -> Tensor:
    """max(x, 0). -0.0 stays -0.0."""
    return p.max(x, 0) if x.dtype == F16 else p.max(0, x)  # the second of two zeros wins, except in float16


@op(NUMBERS)
def Relu6(x: Tensor) -> Tensor:
    """`x` held between 0 and 6."""
    return p.min(Relu(x), 6)


@op(FLOATS)
@in_float32
def LeakyRelu(x: Tensor, *, negative_slope: float = 0.0) -> Tensor:
    """`x`, multiplied by `negative_slope` where it is negative. The default slope is 0."""
    return p.select(p.lt(x, 0), p.mul(x, negative_slope), x)


@op(FLOATS)
def PRelu(x: Tensor, weight: Tensor) -> Tensor:
    """`x`, multiplied by `weight` where it is negative. A vector lies along axis 1; any other weight broadcasts."""
    if weight.ndim == 1 and x.ndim > 2:
        weight = views.place(p.broadcast(weight, x.dims[1:2]), x.dims, [1])
    return p.select(p.lt(x, 0), p.mul(x, p.broadcast(weight, x.dims)), x)


@op(FLOATS)
@in_float32
def Elu(x: Tensor, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    """scale * x where `x` is positive, and scale * alpha * (exp(input_scale * x) - 1) elsewhere."""
    return p.select(p.lt(0, x), scaled(x, scale), scaled(p.expm1(scaled(x, input_scale)), scale * alpha))


@op(FLOATS)
@in_float32
def Gelu(x: Tensor) -> Tensor:
    """`x` times the standard normal distribution function of `x`, computed with erf."""
    return p.mul(x, scaled(p.erf(p.mul(x, math.sqrt(0.5))), 0.5, 0.5))


@op(FLOATS)
@in_float32
def GeluV2(x: Tensor, *, approximate: str = "none") -> Tensor:
    """Gelu, or with approximate="tanh", x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))."""
    checks.one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return Gelu(x)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative u.
    slope = 2 * math.sqrt(2 / math.pi)
    return p.mul(x, Sigmoid(p.mul(x, scaled(p.mul(x, x), slope * 0.044715, slope))))


@op(FLOATS)
def FastGelu(x: Tensor) -> Tensor:
    """x * sigmoid(1.702 * x)."""
    return Swish(x, scale=1.702)


@op(FLOATS)
@in_float32
def Swish(x: Tensor, *, scale: float = 1.0) -> Tensor:
    """x * sigmoid(scale * x), also known as SiLU."""
    return p.mul(x, Sigmoid(scaled(x, scale)))


@op(FLOATS)
@in_float32
def SwiGlu(x: Tensor, *, dim: int = -1) -> Tensor:
    """swish(a) * b, where a and b are the first and the second half of `x` along `dim`."""
    axis = guards.normalize_axis(dim, x.ndim)
    half = checks.divided(x.dims[axis], 2)
    return p.mul(Swish(p.narrow(x, axis, 0, half)), p.narrow(x, axis, half, half))


@op(FLOATS)
@in_float32
def Softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return p.add(p.max(x, 0), p.log1p(_decay(x)))


@op(FLOATS)
@in_float32
def Mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    # tanh(log(1 + e)) is n / (n + 2) with n = e * (e + 2). From x = 20 that is 1, even in float64.
    e = p.exp(p.min(x, 20))
    n = p.mul(e, p.add(e, 2))
    return p.mul(x, p.div(n, p.add(n, 2)))


@op(FLOATS)
@in_float32
def HardSwish(x: Tensor) -> Tensor:
    """x * relu6(x + 3) / 6."""
    return p.mul(x, p.mul(Relu6(p.add(x, 3)), 1 / 6))


@op(FLOATS)
@in_float32
def HardSigmoid(input_x: Tensor, *, alpha: float = 0.16666666, beta: float = 0.5) -> Tensor:
    """alpha * input_x + beta, held between 0 and 1."""
    return p.min(p.max(scaled(input_x, alpha, beta), 0), 1)

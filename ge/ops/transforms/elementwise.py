"""The derivatives of elementwise ops, with JAX's choices where there is a kink. One table serves both modes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ge.graph import Operator
from ge.graph.dtypes import F64
from ge.ops.arrays import mathematics, special
from ge.ops.core import Tensor, widen
from ge.ops.core import primitives as p
from ge.ops.nn import activations
from ge.ops.transforms.derivatives import pulls, pushes
from ge.ops.transforms.steps import KEPT_ELEMENTWISE, Sparse, Step
from ge.ops.transforms.transposes import summed

# Of a tangent or a cotangent, the result and the operands: that times the slope in one operand. None is for no slope.
Scaling = Callable[..., Tensor] | None


def _declare(op: Operator, *scalings: Scaling) -> None:
    @pushes(op)
    def push(step: Step, tangents: Sparse) -> Sparse:
        pairs = [(scale, t) for scale, t in zip(scalings, tangents, strict=True) if scale and t is not None]
        terms = [scale(t, *step.outputs, *step.inputs, **step.attrs) for scale, t in pairs]
        return [p.broadcast(functools.reduce(p.add, terms), step.outputs[0].dims) if terms else None]

    @pulls(op)
    def pull(step: Step, cotangents: Sparse) -> Sparse:
        def part(scale: Any, x: Tensor) -> Tensor:
            y = scale(cotangents[0], *step.outputs, *step.inputs, **step.attrs)
            return y if x.ndim else summed(y, range(y.ndim))

        operands = zip(scalings, step.inputs, step.is_active, strict=True)
        return [part(scale, x) if scale and is_active else None for scale, x, is_active in operands]

    KEPT_ELEMENTWISE.add(op)


def _times(slope: Callable[..., Tensor]) -> Scaling:
    """For a slope of several steps, which half floats take in float32."""

    def scale(t: Tensor, *values: Tensor, **attrs: Any) -> Tensor:
        return p.astype(p.mul(widen(t), slope(*map(widen, values), **attrs)), t.dtype)

    return scale


def _same(t: Tensor, *values: Tensor) -> Tensor:
    return t


def _negated(t: Tensor, *values: Tensor) -> Tensor:
    return p.neg(t)


def _where_less(t: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return p.select(p.lt(a, b), t, p.select(p.eq(a, b), p.mul(t, 0.5), 0))


def _square(x: Tensor) -> Tensor:
    return p.mul(x, x)


def _one_less_square(x: Tensor) -> Tensor:
    return p.mul(p.sub(1, x), p.add(1, x))


def _in_base(y: Tensor, x: Tensor, exponent: Tensor) -> Tensor:
    lower = p.sub(exponent, 1)
    if (known := exponent.value.known) is None or not known.all():
        lower = p.select(p.bit_and(p.eq(exponent, 0), p.eq(x, 0)), 1, lower)
    return p.mul(exponent, p.pow(x, lower))


def _share(part: Tensor, whole: Tensor) -> Tensor:
    """part / whole, or 0 where both are."""
    return p.div(part, p.select(p.eq(whole, 0), 1, whole))


def _trigamma(x: Tensor) -> Tensor:
    is_left = p.lt(x, 0)
    z = p.select(is_left, p.sub(1, x), x)
    total = functools.reduce(p.add, (p.div(1, _square(p.add(z, k))) for k in range(12)))
    inverse, series = p.div(1, p.add(z, 12)), p.mul(z, 0)
    for bernoulli in (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = p.mul(p.add(series, bernoulli), _square(inverse))
    total = p.add(total, p.mul(inverse, p.add(p.add(1, p.mul(inverse, 0.5)), series)))
    turn = p.select(is_left, p.sub(x, p.rint(x)), 0.5)
    return p.select(is_left, p.sub(_square(p.div(math.pi, p.sin(p.mul(turn, math.pi)))), total), total)


def _elu(y: Tensor, x: Tensor, *, alpha: float, scale: float, input_scale: float) -> Tensor:
    is_positive = p.lt(0, x)
    decay = p.exp(p.mul(p.select(is_positive, 0, x), input_scale))
    return p.select(is_positive, scale, p.mul(decay, scale * alpha * input_scale))


_ROOT_PI = math.sqrt(math.pi)
_SLOPES: dict[Operator, Callable[..., Tensor]] = {
    p.sqrt: lambda y, x: p.div(0.5, y),
    p.expm1: lambda y, x: p.exp(x),
    p.tanh: lambda y, x: _one_less_square(y),
    p.erf: lambda y, x: p.mul(p.exp(p.neg(_square(x))), 2 / _ROOT_PI),
    p.sin: lambda y, x: p.cos(x),
    p.cos: lambda y, x: p.neg(p.sin(x)),
    p.LIBM["tan"]: lambda y, x: p.add(_square(y), 1),
    p.LIBM["asin"]: lambda y, x: p.div(1, p.sqrt(_one_less_square(x))),
    p.LIBM["acos"]: lambda y, x: p.div(-1, p.sqrt(_one_less_square(x))),
    p.LIBM["atan"]: lambda y, x: p.div(1, p.add(_square(x), 1)),
    p.LIBM["sinh"]: lambda y, x: p.LIBM["cosh"](x),
    p.LIBM["cosh"]: lambda y, x: p.LIBM["sinh"](x),
    p.LIBM["asinh"]: lambda y, x: p.div(1, p.sqrt(p.add(_square(x), 1))),
    p.LIBM["acosh"]: lambda y, x: p.div(1, p.mul(p.sqrt(p.sub(x, 1)), p.sqrt(p.add(x, 1)))),
    p.LIBM["atanh"]: lambda y, x: p.div(1, _one_less_square(x)),
    p.LIBM["cbrt"]: lambda y, x: p.div(1 / 3, _square(y)),
    # These bodies are right in value, but have kinks, overflows or fitted polynomials that the functions lack.
    mathematics.Log2: lambda y, x: p.div(1 / math.log(2), x),
    mathematics.Log10: lambda y, x: p.div(1 / math.log(10), x),
    activations.Sigmoid: lambda y, x: p.mul(y, activations.Sigmoid(p.neg(x))),
    activations.Softplus: lambda y, x: activations.Sigmoid(x),
    activations.Elu: _elu,
    special.Erfc: lambda y, x: p.mul(p.exp(p.neg(_square(x))), -2 / _ROOT_PI),
    special.Erfcx: lambda y, x: p.mul(p.sub(p.mul(x, y), 1 / _ROOT_PI), 2),
    special.Erfinv: lambda y, x: p.mul(p.exp(_square(y)), _ROOT_PI / 2),
    special.Ndtri: lambda y, x: p.mul(p.exp(p.mul(_square(y), 0.5)), math.sqrt(2 * math.pi)),
    special.Lgamma: lambda y, x: special.Digamma(x),
    special.Gamma: lambda y, x: p.mul(y, special.Digamma(x)),
    special.Digamma: lambda y, x: p.astype(_trigamma(p.astype(x, F64)), x.dtype),
}
for _op, _slope in _SLOPES.items():
    _declare(_op, _times(_slope))

_declare(p.neg, _negated)
_declare(p.abs, lambda t, y, x: p.select(p.le(0, x), t, p.neg(t)))
_declare(p.exp, lambda t, y, x: p.mul(t, y))
_declare(p.log, lambda t, y, x: p.div(t, x))
_declare(p.log1p, lambda t, y, x: p.div(t, p.add(x, 1)))
_declare(p.add, _same, _same)
_declare(p.sub, _same, _negated)
_declare(p.mul, lambda t, y, a, b: p.mul(t, b), lambda t, y, a, b: p.mul(a, t))
_declare(p.div, lambda t, y, a, b: p.div(t, b), lambda t, y, a, b: p.neg(p.mul(p.div(t, b), y)))
_declare(p.mod, _same, _times(lambda y, a, b: p.neg(p.floordiv(a, b))))
_declare(p.fmod, _same, _times(lambda y, a, b: p.rint(p.div(p.sub(y, a), b))))
_declare(p.pow, _times(_in_base), _times(lambda y, x, exponent: p.mul(y, p.log(p.select(p.eq(x, 0), 1, x)))))
_declare(p.max, lambda t, y, a, b: _where_less(t, b, a), lambda t, y, a, b: _where_less(t, a, b))
_declare(p.min, lambda t, y, a, b: _where_less(t, a, b), lambda t, y, a, b: _where_less(t, b, a))
_declare(p.copysign, _times(lambda y, a, b: p.mul(p.copysign(1, a), p.copysign(1, b))), None)
_declare(p.select, None, lambda t, y, c, a, b: p.select(c, t, 0), lambda t, y, c, a, b: p.select(c, 0, t))
_declare(p.LIBM["hypot"], _times(lambda y, a, b: _share(a, y)), _times(lambda y, a, b: _share(b, y)))
_declare(
    p.LIBM["atan2"],
    _times(lambda y, a, b: p.div(b, p.add(_square(a), _square(b)))),
    _times(lambda y, a, b: p.div(p.neg(a), p.add(_square(a), _square(b)))),
)
_declare(activations.Relu, lambda t, y, x: p.select(p.lt(0, y), t, 0))
_declare(activations.Relu6, lambda t, y, x: p.select(p.bit_and(p.lt(0, y), p.lt(y, 6)), t, 0))

# These change the dtype, so their two modes differ.
pushes(p.cast, p.real, p.imag)(lambda step, tangents: step.again(tangents))
pulls(p.cast, p.real)(lambda step, cts: [p.cast(cts[0], dtype=step.inputs[0].dtype)])
pulls(p.imag)(lambda step, cts: [p.from_parts(0, p.neg(cts[0]))])


@pulls(p.from_parts)
def _pull_parts(step: Step, cotangents: Sparse) -> Sparse:
    parts = p.real(cotangents[0]), p.neg(p.imag(cotangents[0]))
    return [y if x.ndim else summed(y, range(y.ndim)) for x, y in zip(step.inputs, parts, strict=True)]

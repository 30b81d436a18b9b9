"""Elementwise ops and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast, require_divisor
from ge.frontends.torch.registry import Call, translates
from ge.graph import DType, Expr, dtypes
from ge.ops.core import Tensor
from ge.ops.library.basics import widened


def _is_exact(x: Any, dtype: DType) -> bool:
    if isinstance(x, Tensor | Expr):
        return isinstance(x, Tensor) and (x.ndim > 0 or x.dtype == dtype)
    with np.errstate(all="ignore"):
        return float(np.asarray(x).astype(dtype)) == x


def promoted(dtype: DType, *operands: Any) -> list[Tensor]:
    return [cast(x, dtype) for x in operands]


def _factors(dtype: DType, a: Any, b: Any) -> list[Tensor]:
    """The operands of a product or a quotient, the only ops in which a half float does not round a scalar `b`."""
    if dtype in dtypes.HALVES and not _is_exact(b, dtype):
        return promoted(dtypes.F32, cast(a, dtype), b)
    return promoted(dtype, a, b)


def is_one(x: Any) -> bool:
    return isinstance(x, int | float) and x == 1


def _elementwise(names: str, op: Callable[..., Tensor], on_bools: Callable[..., Tensor] | None = None) -> None:
    """Declare ops whose operands take the dtype of their result."""

    @translates(names)
    def translate(call: Call, *operands: Any) -> Tensor:
        return (on_bools if on_bools and call.dtype == dtypes.BOOL else op)(*promoted(call.dtype, *operands))


def _in_float32(names: str, formula: Callable[..., Tensor]) -> None:
    """Declare ops by a formula of a tensor and some settings, which rounds a half float only once."""
    translates(names)(lambda call, x, *settings: formula(cast(x, dtypes.widened(call.dtype)), *settings))


def _rounding(name: str, op: Callable[..., Tensor]) -> None:
    translates(f"{name} prims.{name}")(lambda call, x: op(x) if x.dtype in dtypes.FLOATS else x)


def _test(names: str, op: Callable[..., Tensor], of_integers: bool) -> None:
    @translates(names)
    def translate(call: Call, x: Tensor) -> Tensor:
        return op(x) if x.dtype in dtypes.INEXACT else es.Fill(list(x.dims), of_integers)


def _comparison(name: str, op: Callable[..., Tensor]) -> None:
    @translates(f"{name} prims.{name}")
    def translate(call: Call, a: Any, b: Any) -> Tensor:
        dtype = call.common_dtype()
        dtype = dtypes.U8 if dtype == dtypes.BOOL and name not in ("eq", "ne") else dtype
        return op(cast(a, dtype), cast(b, dtype))


for _name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Atan2 Hypot Neg Reciprocal".split():  # noqa: SIM905
    _elementwise(f"{_name.lower()} prims.{_name.lower()}", getattr(es, _name))
for _name in ("Erf", "Erfc", "Exp", "Expm1", "Log", "Log2", "Log10", "Log1p", "Sqrt", "Rsqrt"):
    _elementwise(f"{_name.lower()} prims.{_name.lower()}", getattr(es, _name))
translates("abs prims.abs")(lambda call, x: es.Abs(x))
_elementwise("prims.add", es.Add, es.LogicalOr)
_elementwise("prims.sub", es.Sub)
_elementwise("prims.div", es.Div)
_elementwise("maximum prims.maximum", es.Maximum, es.LogicalOr)
_elementwise("minimum prims.minimum", es.Minimum, es.LogicalAnd)
_elementwise("fmax", lambda a, b: es.SelectV2(es.NotEqual(a, a), b, es.SelectV2(es.Less(a, b), b, a)), es.LogicalOr)
_elementwise("fmin", lambda a, b: es.SelectV2(es.NotEqual(a, a), b, es.SelectV2(es.Less(b, a), b, a)), es.LogicalAnd)
_elementwise("copysign", es.CopySign)
_elementwise("bitwise_and prims.bitwise_and", es.BitwiseAnd, es.LogicalAnd)
_elementwise("bitwise_or prims.bitwise_or", es.BitwiseOr, es.LogicalOr)
_elementwise("bitwise_xor prims.bitwise_xor", es.BitwiseXor, es.LogicalXor)
_elementwise("bitwise_not prims.bitwise_not", es.Invert, es.LogicalNot)
_elementwise("bitwise_left_shift __lshift__", es.LeftShift)
_elementwise("bitwise_right_shift __rshift__", es.RightShift)
_elementwise("logical_and", es.LogicalAnd)
_elementwise("logical_or", es.LogicalOr)
_elementwise("logical_xor", es.LogicalXor)
_elementwise("logical_not", es.LogicalNot)
_elementwise("sign prims.sign", lambda x: es.SelectV2(es.NotEqual(x, x), 0, es.Sign(x)), es.Identity)
_elementwise("relu", es.Relu)
_elementwise("sigmoid", es.Sigmoid)
_elementwise("silu", es.Swish)
_elementwise("mish", es.Mish)
_elementwise("hardswish", es.HardSwish)
_in_float32("hardsigmoid", lambda x: es.Div(es.Relu6(es.Add(x, 3)), 6))
_elementwise("_prelu_kernel", lambda x, weight: es.SelectV2(es.Greater(x, 0), x, es.Mul(x, weight)))
_in_float32("exp2 prims.exp2", lambda x: es.Pow(2.0, x))
_rounding("floor", es.Floor)
_rounding("ceil", es.Ceil)
_rounding("trunc", es.Trunc)
_test("isnan", es.IsNan, False)
_test("isinf", es.IsInf, False)
_test("prims.isfinite", es.IsFinite, True)
_comparison("eq", es.Equal)
_comparison("ne", es.NotEqual)
_comparison("lt", es.Less)
_comparison("le", es.LessEqual)
_comparison("gt", es.Greater)
_comparison("ge", es.GreaterEqual)


def _scaled_sum(op: Callable[..., Tensor], call: Call, a: Any, b: Any, scale: Any = None, *, alpha: Any = 1) -> Tensor:
    """`op(a, alpha * b)`. The overloads for a number take `alpha` by position."""
    alpha = alpha if scale is None else scale
    if call.dtype == dtypes.BOOL:
        return es.LogicalOr(cast(a, dtypes.BOOL), es.LogicalAnd(*promoted(dtypes.BOOL, b, alpha)))
    if is_one(alpha):
        return op(*promoted(call.dtype, a, b))
    a, b, alpha = map(widened, promoted(call.dtype, a, b, alpha))
    return op(a, es.Mul(b, alpha))


translates("add")(partial(_scaled_sum, es.Add))
translates("sub")(partial(_scaled_sum, es.Sub))


@translates("rsub")
def rsub(call: Call, a: Any, b: Any, scale: Any = None, *, alpha: Any = 1) -> Tensor:
    return _scaled_sum(es.Sub, call, b, a, scale, alpha=alpha)


@translates("mul prims.mul")
def mul(call: Call, a: Any, b: Any) -> Tensor:
    return (es.LogicalAnd if call.dtype == dtypes.BOOL else es.Mul)(*_factors(call.dtype, a, b))


def _divided(call: Call, op: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    if b.dtype not in dtypes.INEXACT and 0 not in call.shape:
        require_divisor(b)
    return op(a, b)


@translates("div")
def div(call: Call, a: Any, b: Any, *, rounding_mode: str | None = None) -> Tensor:
    quotient = _divided(call, es.FloorDiv if rounding_mode == "floor" else es.Div, *_factors(call.dtype, a, b))
    return es.Trunc(quotient) if rounding_mode == "trunc" and call.dtype in dtypes.FLOATS else quotient


translates("floor_divide")(partial(div, rounding_mode="floor"))


@translates("fmod prims.fmod")
def fmod(call: Call, a: Any, b: Any) -> Tensor:
    return _divided(call, es.Mod, *promoted(call.dtype, a, b))


@translates("remainder prims.remainder")
def remainder(call: Call, a: Any, b: Any) -> Tensor:
    a, b = promoted(call.dtype, a, b)
    rest = _divided(call, es.FloorMod, a, b)
    return es.SelectV2(es.Equal(rest, 0), es.CopySign(rest, a), rest) if call.dtype in dtypes.FLOATS else rest


@translates("ldexp.Tensor")
def ldexp(call: Call, x: Tensor, exponent: Tensor) -> Any:
    """x * 2**exponent, in three steps that cannot overflow where the result does not."""
    if exponent.dtype in dtypes.FLOATS or x.dtype not in dtypes.FLOATS:
        return NotImplemented
    exponent = es.ClipByValue(cast(exponent, dtypes.F64), -2200, 2200)
    third = es.Trunc(es.Div(exponent, 3))
    steps = (third, third, es.Sub(exponent, es.Mul(third, 2)))
    return reduce(es.Mul, (es.Pow(2.0, step) for step in steps), cast(x, dtypes.F64))


@translates("pow prims.pow")
def power(call: Call, base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, float) and abs(exponent) == 0.5 and call.dtype != dtypes.F16:
        return (es.Sqrt if exponent > 0 else es.Rsqrt)(cast(base, call.dtype))
    may_be_negative = call.dtype in dtypes.SIGNED and not isinstance(exponent, int)
    base, exponent = promoted(dtypes.U8 if call.dtype == dtypes.BOOL else call.dtype, base, exponent)
    if not may_be_negative:
        return es.Pow(base, exponent)
    # A negative power of an integer is 0, unless that is 1 or -1.
    is_negative = es.Less(exponent, 0)
    result = es.Pow(base, es.SelectV2(is_negative, es.BitwiseAnd(exponent, 1), exponent))
    return es.SelectV2(es.LogicalAnd(is_negative, es.NotEqual(es.Abs(base), 1)), 0, result)


@translates("round prims.round")
def round_(call: Call, x: Tensor, *, decimals: int = 0) -> Tensor:
    return es.Round(x, decimals=decimals) if x.dtype in dtypes.FLOATS else x


@translates("signbit prims.signbit")
def signbit(call: Call, x: Tensor) -> Tensor:
    return es.SignBit(x) if x.dtype in dtypes.FLOATS else es.Less(cast(x, dtypes.I64), 0)


@translates("where.self prims.where")
def where(call: Call, condition: Tensor, a: Any, b: Any) -> Tensor:
    return es.SelectV2(cast(condition, dtypes.BOOL), cast(a, call.dtype), cast(b, call.dtype))


@translates("masked_fill")
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return es.MaskedFill(x, mask, cast(value, x.dtype))


@translates("clamp clamp_min")
def clamp(call: Call, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    """`x` held within the limits. Where it is a zero and so is a limit, it keeps its own sign."""
    x = cast(x, call.dtype)
    if isinstance(low, int | float) and low == 0 and x.dtype in dtypes.FLOATS:
        x, low = es.Relu(x), None
    if high is None:
        return x if low is None else es.Maximum(cast(low, x.dtype), x)
    return es.Minimum(cast(high, x.dtype), x) if low is None else es.ClipByValue(*promoted(x.dtype, x, low, high))


@translates("clamp_max")
def clamp_max(call: Call, x: Tensor, high: Any) -> Tensor:
    return clamp(call, x, None, high)


@translates("hardtanh")
def hardtanh(call: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    is_relu6 = isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 6)
    return es.Relu6(x) if is_relu6 else clamp(call, x, low, high)


@translates("gelu")
def gelu(call: Call, x: Tensor, *, approximate: str) -> Tensor:
    return es.Gelu(x) if approximate == "none" else es.GeluV2(x, approximate=approximate)


@translates("leaky_relu")
def leaky_relu(call: Call, x: Tensor, slope: Any) -> Tensor:
    if isinstance(slope, int | float):
        return es.LeakyRelu(x, negative_slope=slope)
    return es.SelectV2(es.Greater(x, 0), widened(x), es.Mul(*promoted(dtypes.widened(x.dtype), x, slope)))


@translates("softshrink")
def softshrink(call: Call, x: Tensor, width: Any) -> Tensor:
    x, width = promoted(x.dtype, x, width)
    return es.SelectV2(es.LessEqual(es.Abs(x), width), 0, es.Sub(x, es.CopySign(width, x)))


@translates("elu")
def elu(call: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return es.Elu(x, alpha=alpha, scale=scale, input_scale=input_scale)


@translates("softplus")
def softplus(call: Call, x: Tensor, beta: Any, threshold: Any) -> Tensor:
    if is_one(beta) and isinstance(threshold, int | float) and threshold >= 20 and x.dtype != dtypes.F64:
        return es.Softplus(x)  # from there on, it rounds to x anyway
    x, beta, threshold = promoted(dtypes.widened(x.dtype), x, beta, threshold)
    scaled = es.Mul(x, beta)
    return es.SelectV2(es.Greater(scaled, threshold), x, es.Div(es.Softplus(scaled), beta))

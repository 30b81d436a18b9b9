"""The lowering of each elementwise primitive. It gives its NumPy reference's result, and no input can trap."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ge.codegen.llvm import Val, Variable, constant, select, when
from ge.codegen.maths import complex_maths, convert, derived_maths, libm, vector_maths
from ge.graph import DType
from ge.graph.dtypes import BOOL, F16, F32, F64, HALVES, I32, SIGNED, U16
from ge.ops.core.primitives import LIBM, PARTS_OF


def apply(name: str, operands: Sequence[Val], dtype: DType) -> Val:
    """The primitive `name`, whose result has `dtype`. Scalar operands are repeated to the width of the others."""
    if name == "cast":
        return convert.cast(operands[0], dtype)
    if name == "bitcast":
        return operands[0].view(dtype)
    if name == "select":
        return select(*operands)
    width = max(x.width for x in operands)
    if name == "pow" and operands[1].width == 1 < width and operands[1].known is None and dtype in (F32, F64):
        return _scalar_power(*operands)
    operands = [x.splat(width) for x in operands]
    if dtype in HALVES and name in _ON_SIGN_BIT:
        return _ON_SIGN_BIT[name](*(x.view(U16) for x in operands)).view(dtype)
    if dtype == F16 and name in ("max", "min"):
        operands = operands[::-1]  # of two zeros, NumPy gives the first in float16 and otherwise the second
    return convert.narrow(_LOWERINGS[name].emit(*map(convert.widen, operands)), dtype)


def cost(name: str) -> int:
    """A rough count of the vector instructions that the primitive `name` takes."""
    return _MOVES[name] if name in _MOVES else _LOWERINGS[name].cost


# Order


def _extreme(beats: Callable[[Val, Val], Val], a: Val, b: Val) -> Val:
    """`a` if it beats `b` or is NaN, else `b`."""
    plain = select(beats(a, b), a, b)
    if not a.is_float or (a.known is not None and not math.isnan(a.known)):
        return plain
    if b.known is None or math.isnan(b.known):
        return select(a.ne(a), a, plain)
    if b.known == 0:  # the one tie whose winner shows, by its sign
        return select(a <= b if beats is operator.gt else a >= b, b, a)
    return select(beats(b, a), b, a)


# Division


def _truncated_divmod(a: Val, b: Val) -> tuple[Val, Val]:
    """C's division of integers. A zero divisor gives zeros, and the least integer over -1 wraps around."""
    would_trap = b.eq(0) | b.eq(-1) if a.dtype in SIGNED else b.eq(0)
    divisor = select(would_trap, 1, b)
    if b.known is not None or a.width == 1 or a.dtype.itemsize == 8:
        quotient = a // divisor
    else:  # Vector units divide only floats. With bits to spare, rounding cannot carry a quotient to the next integer.
        real, whole = (F64, a.dtype) if a.dtype.itemsize == 4 else (F32, I32)
        quotient = (a.to(real) / divisor.to(real)).to(whole).to(a.dtype)
    return select(would_trap, select(b.eq(0), 0, -a), quotient), a - quotient * divisor


def _fmod(a: Val, b: Val) -> Val:
    if not a.is_float:
        return _truncated_divmod(a, b)[1]
    has_fma = a.b.target.has_fma
    if a.dtype == F64 and not has_fma:
        return libm.call("fmod", a, b)
    x, y = abs(a), abs(b)
    quotient = (x / y).intrinsic("trunc")
    # Either form is exact. The quotient is one too large if the division rounded up to an integer.
    rest = (-quotient).intrinsic("fma", y, x) if has_fma else (x.to(F64) - quotient.to(F64) * y.to(F64)).to(F32)
    rest = select(rest < 0, rest + y, rest).intrinsic("copysign", a)
    return libm.patched(rest, (quotient >= 2.0 ** np.finfo(a.dtype).nmant) | y.eq(math.inf), "fmod", a, b)


def _overshoots(remainder: Val, divisor: Val) -> Val:
    """Whether the truncated quotient that left `remainder` lies above the floor."""
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def _is_power_of_two(x: Val) -> bool:
    return isinstance(x.known, int) and x.known > 0 and x.known.bit_count() == 1


def _mod(a: Val, b: Val) -> Val:
    if _is_power_of_two(b):
        return a & b - 1
    remainder = _fmod(a, b)
    result = select(_overshoots(remainder, b), remainder + b, remainder)
    return result.intrinsic("copysign", b) if a.is_float else result


def _floordiv(a: Val, b: Val) -> Val:
    if _is_power_of_two(b):
        return a >> int(b.known or 0).bit_length() - 1
    if not a.is_float:
        quotient, remainder = _truncated_divmod(a, b)
        return quotient - _overshoots(remainder, b).to(a.dtype)
    remainder, ratio = _fmod(a, b), a / b
    nearly_whole = (a - remainder) / b
    nearly_whole = select(_overshoots(remainder, b), nearly_whole - 1, nearly_whole)
    floor = nearly_whole.intrinsic("floor")
    whole = select(nearly_whole - floor > 0.5, floor + 1, floor)
    return select(b.eq(0), ratio, whole.intrinsic("copysign", ratio))


# Powers


def _multiplied_out(base: Val, exponent: int) -> Val:
    if exponent <= 1:
        return base if exponent == 1 else base.like(1)
    root = _multiplied_out(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _integer_power(base: Val, exponent: Val) -> Val:
    """An integer power, by repeated squaring. A negative exponent counts as zero."""
    if exponent.known is not None:
        return _multiplied_out(base, int(exponent.known))
    product, square, bits = Variable(base.like(1)), Variable(base), Variable(exponent)

    def next_bit() -> Val:
        factor, left = square.get(), bits.get().at_least(0)
        product.set(product.get() * select((left & 1).ne(0), factor, 1))
        square.set(factor * factor)
        bits.set(left >> 1)
        return (left > 1).any()

    base.b.repeat(next_bit)
    return product.get()


def _pow(base: Val, exponent: Val) -> Val:
    if not base.is_float:
        return _integer_power(base, exponent)
    if exponent.known == 0.5:  # as NumPy does for a scalar exponent, though C's pow differs at -0 and -inf
        return base.intrinsic("sqrt")
    return vector_maths.power(base, exponent)


def _scalar_power(base: Val, exponent: Val) -> Val:
    """A power whose one exponent is known only to the run. NumPy takes the same short cuts."""
    shortcuts = {2: lambda: base * base, 1: lambda: base, 0.5: lambda: base.intrinsic("sqrt"), -1: lambda: 1 / base}
    result, is_other = Variable(base), constant(base.b, True, BOOL)
    for number, formula in shortcuts.items():
        with when(exponent.eq(number)):
            result.set(formula())
        is_other &= exponent.ne(number)
    with when(is_other):
        result.set(vector_maths.power(base, exponent.splat(base.width)))
    return result.get()


# Shifts


def _is_within_word(count: Val) -> Val:
    return (count & -8 * count.dtype.itemsize).eq(0)


def _shift_left(a: Val, count: Val) -> Val:
    return select(_is_within_word(count), a << count, 0)


def _shift_right(a: Val, count: Val) -> Val:
    if a.dtype in SIGNED:
        return a >> count.intrinsic("umin", 8 * a.dtype.itemsize - 1)
    return select(_is_within_word(count), a >> count, 0)


class _Lowering(NamedTuple):
    emit: Callable[..., Val]  # takes operands of one width and dtype, never a half float
    cost: int = 1


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda x, *others: x.intrinsic(name, *others)


_MOVES = {"bitcast": 0, "cast": 1, "select": 1}

_ON_SIGN_BIT: dict[str, Callable[..., Val]] = {
    "neg": lambda bits: bits ^ 0x8000,
    "abs": lambda bits: bits & 0x7FFF,
    "copysign": lambda bits, sign: bits & 0x7FFF | sign & 0x8000,
}

_LOWERINGS = {
    "neg": _Lowering(operator.neg),
    "abs": _Lowering(abs),
    "invert": _Lowering(operator.invert),
    "sqrt": _Lowering(_intrinsic("sqrt"), 5),
    "floor": _Lowering(_intrinsic("floor")),
    "ceil": _Lowering(_intrinsic("ceil")),
    "rint": _Lowering(_intrinsic("rint")),
    "trunc": _Lowering(_intrinsic("trunc")),
    "exp": _Lowering(vector_maths.exp, 12),
    "expm1": _Lowering(vector_maths.expm1, 16),
    "log": _Lowering(vector_maths.log, 24),
    "log1p": _Lowering(vector_maths.log1p, 28),
    "tanh": _Lowering(vector_maths.tanh, 16),
    "erf": _Lowering(vector_maths.erf, 14),
    "sin": _Lowering(vector_maths.sin, 22),
    "cos": _Lowering(vector_maths.cos, 22),
    "add": _Lowering(operator.add),
    "sub": _Lowering(operator.sub),
    "mul": _Lowering(operator.mul),
    "div": _Lowering(operator.truediv, 4),
    "floordiv": _Lowering(_floordiv, 25),
    "mod": _Lowering(_mod, 20),
    "truncdiv": _Lowering(lambda a, b: _truncated_divmod(a, b)[0], 15),
    "fma": _Lowering(Val.fma),
    "fmod": _Lowering(_fmod, 15),
    "pow": _Lowering(_pow, 80),
    "max": _Lowering(partial(_extreme, operator.gt), 2),
    "min": _Lowering(partial(_extreme, operator.lt), 2),
    "copysign": _Lowering(_intrinsic("copysign"), 2),
    "bit_and": _Lowering(operator.and_),
    "bit_or": _Lowering(operator.or_),
    "bit_xor": _Lowering(operator.xor),
    "shift_left": _Lowering(_shift_left, 2),
    "shift_right": _Lowering(_shift_right, 2),
    "eq": _Lowering(Val.eq),
    "ne": _Lowering(Val.ne),
    "lt": _Lowering(operator.lt),
    "le": _Lowering(operator.le),
    **{name: _Lowering(getattr(derived_maths, name), 40) for name in LIBM.keys() - {"cbrt"}},
    "cbrt": _Lowering(partial(libm.call, "cbrt"), 100),
    **{
        part.name: _Lowering(partial(complex_maths.part, function.name, side), 50)
        for function, parts in PARTS_OF.items()
        for side, part in enumerate(parts)
    },
}

"""Conversions between dtypes, as NumPy's `astype` makes them. None calls a helper in the C runtime."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from ge.codegen.values import Val, constant, llvm_type, select
from ge.graph.dtypes import BF16, F16, F32, F64, HALVES, I32, I64, INTEGERS, U16, U32, U64, DType

_INFINITY = 0x7F80_0000  # as float32
_DROPPED = 13  # the bits of float32's fraction that float16 lacks
_REBIAS = (127 - 15) << 23


def cast(x: Val, dtype: DType) -> Val:
    """`x` as `dtype`. A float that an integer `dtype` cannot hold gives some value that depends on the CPU."""
    if x.dtype == dtype:
        return x
    x = widen(x)
    if dtype in HALVES:
        return narrow(_round_to_odd(x) if x.dtype == F64 else x.to(F32), dtype)
    return _to_integer(x, dtype) if x.is_float and dtype in INTEGERS else x.to(dtype)


def widen(x: Val) -> Val:
    """A half float as float32. Any other dtype is left alone."""
    if x.dtype not in HALVES:
        return x
    if x.known is not None:
        return constant(x.b, float(np.uint16(x.known).view(x.dtype)), F32, x.width)
    if x.dtype == BF16:
        return (x.view(U16).to(U32) << 16).view(F32)
    if x.b.target.converts_half:
        return Val(x.b, x.b.fpext(x.b.bitcast(x.ir, _half_type(x.width)), llvm_type(F32, x.width)), F32)
    bits = x.view(U16).to(I32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << _DROPPED) + select(magnitude >= 0x7C00, bits.like(2 * _REBIAS), _REBIAS)
    subnormal = (magnitude.to(F32) * 2.0**-24).view(I32)
    return (select(magnitude < 0x0400, subnormal, normal) | (bits ^ magnitude) << 16).view(F32)


def narrow(x: Val, dtype: DType) -> Val:
    """Undoes `widen`: a float32 is rounded to the nearest even if `dtype` is a half float."""
    if dtype not in HALVES:
        return x
    if dtype == BF16:
        bits = x.view(U32)
        return (select(x.ne(x), bits | 1 << 22, _before_dropping(bits, 16)) >> 16).to(U16).view(BF16)
    if x.b.target.converts_half:
        return Val(x.b, x.b.bitcast(x.b.fptrunc(x.ir, _half_type(x.width)), llvm_type(F16, x.width)), F16)
    magnitude = abs(x)
    bits = magnitude.view(I32)
    normal = (_before_dropping(bits - _REBIAS, _DROPPED) >> _DROPPED).at_most(0x7C00)
    # Floats next to 0.5 are as far apart as subnormal float16s, so the addition does the rounding.
    subnormal = (magnitude + 0.5).view(I32) & 0x7FF
    result = select(bits > _INFINITY, 0x7E00, select(magnitude < 2.0**-14, subnormal, normal))
    return (result | (x.view(I32) >> 16) & 0x8000).to(U16).view(F16)


def _half_type(width: int) -> ir.Type:
    return ir.HalfType() if width == 1 else ir.VectorType(ir.HalfType(), width)


def _before_dropping(bits: Val, count: int) -> Val:
    """`bits`, raised so that shifting out the low `count` of them rounds to the nearest even."""
    return bits + ((bits >> count) & 1) + ((1 << count - 1) - 1)


def _round_to_odd(x: Val) -> Val:
    """A float64 cut to 16 bits, the last of which records any loss, so that `narrow` in effect rounds it only once.

    Float32 holds that many bits even among bfloat16's subnormals.
    """
    bits, lost = x.view(U64), (1 << 53 - 16) - 1
    return ((bits | (bits & lost) + lost) & ~lost).view(F64).to(F32)


def _to_integer(x: Val, dtype: DType) -> Val:
    """Goes through a signed type, as C compilers do on x86, so that small negative numbers wrap around."""
    signed = I64 if dtype.itemsize == 8 else I32
    if dtype not in (U32, U64):
        return x.to(signed).frozen().to(dtype)
    top = 8 * dtype.itemsize - 1
    is_high = x >= 2.0**top
    return select(is_high, x - 2.0**top, x).to(signed).frozen().view(dtype) ^ is_high.to(dtype) << top

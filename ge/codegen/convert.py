"""Conversions between dtypes, as NumPy's `astype` makes them. None calls a helper in the C runtime."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from ge.codegen.values import Val, constant, extended, llvm_type, select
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
        return narrow(_before_narrowing(x, dtype), dtype)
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
        return extended(x.b, x.b.bitcast(x.ir, _half_type(x.width)), F32, x.width)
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


def _rounded_to_odd(bits: Val, count: int) -> Val:
    """`bits` without the low `count`, whose loss the next bit records. A later, coarser rounding is unaffected."""
    lost = (1 << count) - 1
    return (bits | (bits & lost) + lost) & ~lost


def _before_narrowing(x: Val, dtype: DType) -> Val:
    """A float32 that rounds to the same half float as `x` does."""
    # Float32 is exact for small integers, and the others overflow float16.
    if x.dtype == F32 or x.dtype.itemsize <= 2 or (x.dtype in INTEGERS and dtype == F16):
        return x.to(F32)
    if x.dtype in (I64, U64):
        x = select((x >> 52).ne(0) & (x >> 52).ne(-1), _rounded_to_odd(x, 11), x)
    # Keep 16 bits, which float32 holds even among bfloat16's subnormals.
    return _rounded_to_odd(x.to(F64).view(U64), 53 - 16).view(F64).to(F32)


def _to_integer(x: Val, dtype: DType) -> Val:
    """Goes through a signed type, as C compilers do on x86, so that small negative numbers wrap around."""
    signed = I64 if dtype.itemsize == 8 else I32
    if dtype not in (U32, U64):
        return x.to(signed).frozen().to(dtype)
    top = 8 * dtype.itemsize - 1
    is_high = x >= 2.0**top
    return select(is_high, x - 2.0**top, x).to(signed).frozen().view(dtype) ^ is_high.to(dtype) << top

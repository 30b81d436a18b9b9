"""Conversions between dtypes, as NumPy's `astype` makes them. None calls a helper in the C runtime."""

from __future__ import annotations

import numpy as np

from ge.codegen.llvm import Val, constant, ir, select
from ge.codegen.llvm.values import extended, llvm_type
from ge.graph import DType
from ge.graph.dtypes import BF16, F16, F32, F64, FLOATS, HALVES, I32, I64, INTEGERS, SIGNED, U16, U32, U64, limits

_INFINITY = 0x7F80_0000  # as float32
_DROPPED = 13  # the bits of float32's fraction that float16 lacks
_REBIAS = (127 - 15) << 23
_TRUNCATIONS = {4: "sse2.cvttps2dq", 8: "avx.cvtt.ps2dq.256", 16: "avx512.mask.cvttps2dq.512"}  # by width


def cast(x: Val, dtype: DType) -> Val:
    """`x` as `dtype`. A float that an integer `dtype` cannot hold gives what NumPy gives on this CPU."""
    if x.dtype == dtype:
        return x
    if x.dtype in FLOATS and dtype in INTEGERS:
        return _to_integer(x, dtype)
    x = widen(x)
    if dtype in HALVES:
        return narrow(_before_narrowing(x, dtype), dtype)
    return x.to(dtype)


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
        return Val(x.b, x.b.bitcast(x.b.cast("fptrunc", x.ir, _half_type(x.width)), llvm_type(F16, x.width)), F16)
    magnitude = abs(x)
    bits = magnitude.view(I32)
    normal = (_before_dropping(bits - _REBIAS, _DROPPED) >> _DROPPED).at_most(0x7C00)
    # Floats next to 0.5 are as far apart as subnormal float16s, so the addition does the rounding.
    subnormal = (magnitude + 0.5).view(I32) & 0x7FF
    result = select(bits > _INFINITY, 0x7E00, select(magnitude < 2.0**-14, subnormal, normal))
    return (result | (x.view(I32) >> 16) & 0x8000).to(U16).view(F16)


def _half_type(width: int) -> ir.Type:
    return ir.vector_of("half", width)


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


def _to_integer(given: Val, dtype: DType) -> Val:
    """Convert a float as C compilers do: on x86 through a signed type, so that small negative numbers wrap around."""
    x, signed = widen(given), I64 if dtype.itemsize == 8 else I32
    if given.dtype == BF16:  # ml_dtypes gives zero for all that does not fit
        low, high = limits(dtype)
        return select((x >= float(low)) & (x < float(high + 1)), x, 0).to(dtype)
    if not x.b.target.is_x86:
        if dtype.itemsize < given.dtype.itemsize > 2:  # NumPy's vector loop converts at the float's size, and narrows
            return _saturated(x, I64 if x.dtype == F64 else I32).to(dtype)
        return _saturated(x, signed if dtype in SIGNED else U64 if dtype == U64 else U32).to(dtype)
    if dtype not in (U32, U64):
        return _as_on_x86(x, signed).to(dtype)
    if dtype == U32 and given.dtype == F16:  # NumPy's loop is not vectorised, and so can use the wider instruction
        return _as_on_x86(x, I64).to(dtype)
    top = 8 * dtype.itemsize - 1
    is_high = x >= 2.0**top
    return _as_on_x86(select(is_high, x - 2.0**top, x), signed).view(dtype) ^ is_high.to(dtype) << top


def _saturated(x: Val, dtype: DType) -> Val:
    lanes = f"v{x.width}" if x.width > 1 else ""
    types = f"{lanes}i{8 * dtype.itemsize}.{lanes}f{8 * x.dtype.itemsize}"
    name = f"llvm.fpto{'s' if dtype in SIGNED else 'u'}i.sat.{types}"
    return Val(x.b, x.b.declared(name, llvm_type(dtype, x.width), [x.ir]), dtype)


def _as_on_x86(x: Val, signed: DType) -> Val:
    """Convert a float as x86 does: what does not fit gives the least integer. LLVM's `fptosi` leaves that open."""
    is_native = x.dtype == F32 and signed == I32 and 4 * x.width <= x.b.target.vector_bytes
    if not is_native or x.width not in _TRUNCATIONS:
        least = limits(signed)[0]
        return select(abs(x) < -float(least), x.to(signed), least)
    result = llvm_type(I32, x.width)
    unmasked = [ir.zeros(result), ir.integer(-1, 16), ir.integer(4)] if x.width == 16 else []
    return Val(x.b, x.b.declared(f"llvm.x86.{_TRUNCATIONS[x.width]}", result, [x.ir, *unmasked]), I32)

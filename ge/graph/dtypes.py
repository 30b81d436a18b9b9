"""Element types. The compiler uses NumPy's dtypes throughout; `DataType` is GE's numbering of them."""

from __future__ import annotations

import enum
from typing import Any

import ml_dtypes
import numpy as np

from ge.errors import DTypeError

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
C64, C128 = (np.dtype(f"c{size}") for size in (8, 16))
BF16: DType = np.dtype(ml_dtypes.bfloat16)

SIGNED = frozenset({I8, I16, I32, I64})
UNSIGNED = frozenset({U8, U16, U32, U64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({F16, BF16})
BYTES = frozenset({I8, U8})
NARROW = HALVES | BYTES  # what weights may be stored in, to be widened as they are loaded
FLOATS = HALVES | {F32, F64}
NUMBERS = INTEGERS | FLOATS
BOOLS = frozenset({BOOL})
BITS = INTEGERS | BOOLS
REAL = NUMBERS | BOOLS
COMPLEX = frozenset({C64, C128})
INEXACT = FLOATS | COMPLEX
ARITHMETIC = NUMBERS | COMPLEX
ALL = REAL | COMPLEX


class DataType(enum.IntEnum):
    """GE's name and number for each dtype. NumPy accepts a member wherever it takes a dtype."""

    DT_FLOAT = 0
    DT_FLOAT16 = 1
    DT_INT8 = 2
    DT_INT32 = 3
    DT_UINT8 = 4
    DT_INT16 = 6
    DT_UINT16 = 7
    DT_UINT32 = 8
    DT_INT64 = 9
    DT_UINT64 = 10
    DT_DOUBLE = 11
    DT_BOOL = 12
    DT_COMPLEX64 = 16
    DT_COMPLEX128 = 17
    DT_BF16 = 27

    @property
    def dtype(self) -> DType:
        """The NumPy dtype."""
        return _DTYPES[self]

    def __str__(self) -> str:
        return self.name


_DTYPES = dict(zip(DataType, (F32, F16, I8, I32, U8, I16, U16, U32, I64, U64, F64, BOOL, C64, C128, BF16), strict=True))
GE_NAMES = {dtype: member.name for member, dtype in _DTYPES.items()}
_CANONICAL = {dtype: dtype for dtype in ALL}
_OTHER_KINDS = {
    "O": ("objects", "Convert it with .astype(float)"),
    **dict.fromkeys("SUT", ("strings", "Number them with np.unique(return_inverse=True)")),
    **dict.fromkeys("Mm", ("dates or times", "Pass .view('int64')")),
    "V": ("structured records", "Pass each field by itself"),
}


def as_dtype(spec: Any) -> DType:
    """The supported dtype that `spec` names: a NumPy dtype or its name, a `DataType` or its number."""
    try:
        if isinstance(spec, int | np.integer):
            return DataType(int(spec)).dtype
        dtype = np.dtype(spec)
        return _CANONICAL[dtype if dtype.isnative else dtype.newbyteorder()]
    except (TypeError, ValueError, KeyError):
        name, kind = getattr(spec, "__name__", spec), getattr(spec, "kind", None)
        if kind in _OTHER_KINDS:
            cause = f"an array of {_OTHER_KINDS[kind][0]} (dtype {name}) is not supported"
            raise DTypeError(cause, f"{_OTHER_KINDS[kind][1]}, or use it outside the function.") from None
        remedy = "Use bool, an 8 to 64-bit integer, float16, bfloat16, float32, float64, complex64 or complex128."
        raise DTypeError(f"dtype {name} is not supported", remedy) from None


def short_name(dtype: DType) -> str:
    """A dtype's name in printed graphs: `f32`, `u8`, `bf16`, `bool`."""
    return "bool" if dtype == BOOL else "bf16" if dtype == BF16 else f"{dtype.kind}{8 * dtype.itemsize}"


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in: float32 for the half floats."""
    return F32 if dtype in HALVES else dtype


def part_of(dtype: DType) -> DType:
    """The dtype of the real and imaginary parts. A real dtype is its own."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def with_parts(dtype: DType) -> DType:
    """The complex dtype that NumPy would use for numbers of `dtype`."""
    return as_dtype(np.result_type(widened(dtype), C64))


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtype in INEXACT:
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

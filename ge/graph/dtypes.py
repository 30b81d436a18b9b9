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
ALL = NUMBERS | BOOLS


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
    DT_BF16 = 27

    @property
    def dtype(self) -> DType:
        """The NumPy dtype."""
        return _DTYPES[self]

    def __str__(self) -> str:
        return self.name


_DTYPES = dict(zip(DataType, (F32, F16, I8, I32, U8, I16, U16, U32, I64, U64, F64, BOOL, BF16), strict=True))
GE_NAMES = {dtype: member.name for member, dtype in _DTYPES.items()}
_CANONICAL = {dtype: dtype for dtype in ALL}


def as_dtype(spec: Any) -> DType:
    """The supported dtype that `spec` names: a NumPy dtype or its name, a `DataType` or its number."""
    try:
        if isinstance(spec, int | np.integer):
            return DataType(int(spec)).dtype
        dtype = np.dtype(spec)
        return _CANONICAL[dtype if dtype.isnative else dtype.newbyteorder()]
    except (TypeError, ValueError, KeyError):
        name = getattr(spec, "__name__", spec)
        raise DTypeError(
            f"dtype {name} is not supported",
            "Use bool, an 8 to 64-bit integer, float16, bfloat16, float32 or float64.",
        ) from None


def short_name(dtype: DType) -> str:
    """A dtype's name in printed graphs: `f32`, `u8`, `bf16`, `bool`."""
    return "bool" if dtype == BOOL else "bf16" if dtype == BF16 else f"{dtype.kind}{8 * dtype.itemsize}"


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in: float32 for the half floats."""
    return F32 if dtype in HALVES else dtype


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

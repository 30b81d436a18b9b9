"""Element types. The compiler uses NumPy's dtypes throughout; `DataType` is GE's numbering of them.

bfloat16 comes from ml_dtypes, which takes several times as long to import as NumPy. So the names that include it are
made when one of them is first used, and a stored model that has no such tensor runs without them.
"""

from __future__ import annotations

import enum
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ge.errors import DTypeError
from ge.support import locks

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
C64, C128 = (np.dtype(f"c{size}") for size in (8, 16))

SIGNED = frozenset({I8, I16, I32, I64})
UNSIGNED = frozenset({U8, U16, U32, U64})
INTEGERS = SIGNED | UNSIGNED
BYTES = frozenset({I8, U8})
BOOLS = frozenset({BOOL})
BITS = INTEGERS | BOOLS
COMPLEX = frozenset({C64, C128})

BF16: DType
HALVES: frozenset[DType]
NARROW: frozenset[DType]  # what weights may be stored in, to be widened as they are loaded
FLOATS: frozenset[DType]
NUMBERS: frozenset[DType]
REAL: frozenset[DType]
INEXACT: frozenset[DType]
ARITHMETIC: frozenset[DType]
ALL: frozenset[DType]
GE_NAMES: dict[DType, str]


@functools.cache
def _bfloat16() -> DType:
    with locks.delaying_fork():
        import ml_dtypes
    return np.dtype(ml_dtypes.bfloat16)


def _with_bfloat16(name: str) -> Any:
    if name not in __annotations__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    halves = frozenset({F16, _bfloat16()})
    floats = halves | {F32, F64}
    numbers = INTEGERS | floats
    globals().update(
        BF16=_bfloat16(),
        HALVES=halves,
        NARROW=halves | BYTES,
        FLOATS=floats,
        NUMBERS=numbers,
        REAL=numbers | BOOLS,
        INEXACT=floats | COMPLEX,
        ARITHMETIC=numbers | COMPLEX,
        ALL=numbers | BOOLS | COMPLEX,
        GE_NAMES={member.dtype: member.name for member in DataType},
    )
    return globals()[name]


if not TYPE_CHECKING:  # which would let any name pass
    __getattr__ = _with_bfloat16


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
        return _bfloat16() if self is DataType.DT_BF16 else _NUMPYS[self]

    def __str__(self) -> str:
        return self.name


_NUMPYS = dict(zip(DataType, (F32, F16, I8, I32, U8, I16, U16, U32, I64, U64, F64, BOOL, C64, C128), strict=False))
_CANONICAL = {dtype: dtype for dtype in _NUMPYS.values()}
NAMES = (*(dtype.name for dtype in _CANONICAL), "bfloat16")
_OTHER_KINDS = {
    "O": ("objects", "Convert it with .astype(float)"),
    **dict.fromkeys("SUT", ("strings", "Number them with np.unique(return_inverse=True)")),
    **dict.fromkeys("Mm", ("dates or times", "Pass .view('int64')")),
    "V": ("structured records", "Pass each field by itself"),
}


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def as_dtype(spec: Any) -> DType:
    """The supported dtype that `spec` names: a NumPy dtype or its name, a `DataType` or its number."""
    try:
        if isinstance(spec, int | np.integer):
            return DataType(int(spec)).dtype
        if (isinstance(spec, str) and spec == "bfloat16") or is_bfloat16(dtype := np.dtype(spec)):
            return _bfloat16()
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
    return "bool" if dtype == BOOL else "bf16" if is_bfloat16(dtype) else f"{dtype.kind}{8 * dtype.itemsize}"


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in: float32 for the half floats."""
    return F32 if dtype.itemsize == 2 and is_float(dtype) else dtype


def part_of(dtype: DType) -> DType:
    """The dtype of the real and imaginary parts. A real dtype is its own."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def with_parts(dtype: DType) -> DType:
    """The complex dtype that NumPy would use for numbers of `dtype`."""
    return as_dtype(np.result_type(widened(dtype), C64))


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if is_float(dtype) or dtype in COMPLEX:
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

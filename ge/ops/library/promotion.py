"""Arrays, numbers and lists as tensors, in the dtypes that NumPy 2 would give them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, user_source
from ge.graph import DType, Expr, dtypes
from ge.graph.dtypes import as_dtype, short_name
from ge.graph.subclasses import plain_array
from ge.ops.arrays.elementwise import SelectV2
from ge.ops.arrays.graph_ops import Cast
from ge.ops.arrays.shape import Pack
from ge.ops.core import Handle, Size, Tensor, active, as_tensor
from ge.ops.core.handle import function_name
from ge.ops.core.operands import constant, leaves
from ge.ops.core.tensor import is_weak, unwritable
from ge.ops.library.basics import broadcast


def own_dtype(x: Any) -> DType:
    """The dtype of an array, or that which NumPy gives a number on its own."""
    return dtypes.I64 if isinstance(x, Size | Expr) else as_dtype(x.dtype if hasattr(x, "dtype") else _plain(x).dtype)


def _plain(x: Any) -> Any:
    try:
        array = plain_array(x)
    except ArgumentError:
        raise
    except ValueError:
        raise ShapeError("the nested list is not a regular array", "Give rows equal lengths.") from None
    if array.dtype.kind in "OSU" and not isinstance(x, np.ndarray):
        raise DTypeError(f"this {type(x).__name__} is not an array of a supported dtype", "Pass arrays or numbers.")
    return array


def as_array(x: Any) -> Tensor:
    """`np.asarray(x)`: unlike in `as_tensor`, Python numbers are bool, int64 or float64."""
    if isinstance(x, Tensor):
        return Tensor(x.scope, x.value) if x.weak else x
    if not any(isinstance(leaf, Handle | Expr) for leaf in leaves(x)):
        return constant(_plain(x))
    dtype = np.result_type(*map(own_dtype, leaves(x)))
    if all(isinstance(leaf, Size | Expr | int) for leaf in leaves(x)):
        return as_tensor(x, dtype)
    return Pack([convert(item, dtype) for item in x])


def as_operand(x: Any) -> Any:
    """`x` as something with a dtype, unless it is a Python number."""
    return x if is_weak(x) or isinstance(x, Tensor | np.ndarray | np.generic) else as_array(x)


def convert(x: Any, dtype: DType) -> Tensor:
    """An array, tensor or number as a tensor of `dtype`. A Python int must fit."""
    kind = promotion_type(x := as_operand(x))
    is_truncated = (kind is float and dtype not in dtypes.INEXACT) or (kind is complex and dtype == dtypes.BOOL)
    tensor = as_tensor(x, dtype) if is_weak(x) and not is_truncated else as_array(x)
    if tensor.dtype in dtypes.COMPLEX and dtype in dtypes.NUMBERS:
        _warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)
    return tensor if tensor.dtype == dtype else Cast(tensor, dst_type=dtype)


def promotion_type(x: Any) -> Any:
    """A dtype, or `int`, `float` or `complex` for a Python number."""
    if not is_weak(x):
        return as_dtype(x.dtype)
    kind = "i" if isinstance(x, Size | Expr) else x.dtype.kind if isinstance(x, Tensor) else np.dtype(type(x)).kind
    return {"b": dtypes.BOOL, "i": int, "f": float, "c": complex}[kind]


def result_type(*operands: Any) -> DType:
    """`np.result_type` of what `as_operand` gives."""
    types = map(promotion_type, operands)
    dtype = as_dtype(np.result_type(*(item() if isinstance(item, type) else item for item in types)))
    _warn_of_widening(operands, dtype)
    return dtype


def _warn_of_widening(operands: Sequence[Any], result: DType) -> None:
    if result != dtypes.F64 or not any(isinstance(x, np.float64) for x in operands):
        return
    arrays = {x.dtype for x in operands if isinstance(x, Tensor) and not x.weak}
    narrow = arrays & (dtypes.FLOATS - {dtypes.F64})
    if narrow and dtypes.F64 not in arrays and not active().root.has_warned_of_float64:
        active().root.has_warned_of_float64 = True
        _warn(f"a NumPy float64 scalar turns {narrow.pop()} work into float64, which is slower. Wrap it in float().")


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    if source := user_source():
        warnings.warn_explicit(message, category, source.file, source.line)


def _resolve(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None, casting: Any = "same_kind") -> list[DType]:
    types = [promotion_type(x) for x in operands]
    if all(isinstance(item, type) for item in types) and dtype is None:
        types = [np.dtype(item) for item in types]
    signature = (None,) * ufunc.nin + (None if dtype is None else as_dtype(dtype),) * ufunc.nout
    try:
        resolved = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature, casting=casting)
    except TypeError:
        names = " and ".join(item.__name__ if isinstance(item, type) else short_name(item) for item in types)
        wanted = "" if dtype is None else f" for a result of {short_name(as_dtype(dtype))}"
        raise DTypeError(f"{function_name(ufunc)} does not take {names}{wanted}", "Cast the operands first.") from None
    return [as_dtype(item) for item in resolved]


def promote(ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: str = "same_kind") -> list[Tensor]:
    """The operands in the dtypes of the loop that NumPy would choose."""
    operands = tuple(map(as_operand, operands))
    resolved = _resolve(ufunc, operands, dtype, casting)
    if dtype is None:
        _warn_of_widening(operands, resolved[-1])
    return [convert(x, chosen) for x, chosen in zip(operands, resolved, strict=False)]


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise UnsupportedError(f"casting={casting!r} cannot be traced", "Use 'safe', 'same_kind' or 'unsafe'.")
    if not np.can_cast(source, target, casting):
        cause = f"{short_name(source)} cannot be cast to {short_name(target)} under the rule {casting!r}"
        raise DTypeError(cause, "Use .astype(), or assign the result to a name instead of updating in place.")


def as_target(x: Any) -> Tensor:
    """`x`, checked to be a tensor that can be updated in place."""
    if not isinstance(x, Tensor):
        raise unwritable(x)
    return x


def as_mask(where: Any) -> Tensor:
    """The value of a `where=` argument."""
    mask = convert(where, dtypes.BOOL) if is_weak(where) else as_array(where)
    if mask.dtype != dtypes.BOOL:
        raise DTypeError(f"where= must be bool, not {short_name(mask.dtype)}", "Compare it with zero.")
    return mask


def store(out: Any, result: Tensor, casting: str = "same_kind", where: Any = True) -> Tensor:
    """Write `result` into the array that the user gave as `out`."""
    out = as_target(out)
    check_cast(result.dtype, out.dtype, casting)
    result = broadcast(convert(result, out.dtype), out.dims)
    out.update(result if where is True else SelectV2(broadcast(as_mask(where), out.dims), result, out))
    return out

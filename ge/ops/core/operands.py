"""Turning what users pass to an op (arrays, numbers, lists, sizes) into tensors, and reading static ones back."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ge.errors import ArgumentError, DTypeError, RangeError, ShapeError
from ge.graph import Array, Dim, DType, Expr, Value, dtypes
from ge.graph.dtypes import as_dtype, short_name
from ge.graph.subclasses import refuse_subclasses
from ge.ops.core import guards
from ge.ops.core.scope import OPS, active
from ge.ops.core.tensor import Size, Tensor, ValueNeededError, as_dim, is_weak

# An op's signature declares its inputs with these names. `Tensor` inputs all have one dtype, which numbers adopt.
Index: TypeAlias = Tensor  # any integer dtype
Mask: TypeAlias = Tensor  # bool
Other: TypeAlias = Tensor  # any dtype
Ints: TypeAlias = tuple[Dim, ...]  # a tensor whose contents must be known while building; the body gets those
Int: TypeAlias = Dim  # likewise, of one element

_WRAPS_INTEGERS = np.__version__.startswith("1.")  # NumPy 2 refuses a Python int that does not fit


def leaves(x: Any) -> Iterator[Any]:
    """`x`, or the items of nested lists and tuples."""
    if isinstance(x, list | tuple):
        for item in x:
            yield from leaves(item)
    else:
        yield x


def strong_dtype(x: Any) -> DType | None:
    """The dtype of an array or tensor, or of the first one in a list; None for Python numbers."""
    return next((as_dtype(leaf.dtype) for leaf in leaves(x) if not is_weak(leaf) and hasattr(leaf, "dtype")), None)


def _kind(number: Any) -> str:
    if isinstance(number, Tensor):
        return number.dtype.kind
    if isinstance(number, Size | Expr):
        return "i"
    for kind, code in ((bool, "b"), (int, "i"), (float, "f"), (complex, "c")):
        if isinstance(number, kind):
            return code
    raise ArgumentError(f"a {type(number).__name__} is not an array or a number", "Pass arrays, numbers or lists.")


def default_dtype(x: Any) -> DType:
    """The dtype of Python numbers that meet no array: float32, complex64, int32 (int64 if need be) or bool."""
    items = list(leaves(x))
    kinds = set(map(_kind, items))
    if not kinds.isdisjoint("fc"):
        return dtypes.C64 if "c" in kinds else dtypes.F32
    if kinds == {"b"}:
        return dtypes.BOOL
    return dtypes.I32 if all(isinstance(n, int) and abs(n) < 2**31 for n in items) else dtypes.I64


def constant(array: Array) -> Tensor:
    """A `Const` in the active scope. An axis along which `array` is broadcast stays unexpanded."""
    scope = active()
    array = np.asarray(array, dtype=as_dtype(array.dtype))
    if array.size > 1 and any(step == 0 and size > 1 for step, size in zip(array.strides, array.shape, strict=True)):
        compact = array[tuple(slice(None) if step else slice(1) for step in array.strides)]
        return OPS["BroadcastTo"](compact, array.shape)
    return Tensor(scope, scope.add_constant(array))


def _literal(numbers: Any, dtype: DType) -> Array:
    try:
        if _WRAPS_INTEGERS and dtype in dtypes.INTEGERS:
            low, high = dtypes.limits(dtype)
            if any(number < low or number > high for number in leaves(numbers)):
                raise OverflowError
        with np.errstate(over="ignore"):
            array = np.array(numbers, dtype)
    except OverflowError:
        raise RangeError(f"{numbers} does not fit {short_name(dtype)}", "Cast the other operand first.") from None
    except TypeError:
        raise DTypeError(
            f"{numbers} is not a value of {short_name(dtype)}", "Make the other operand complex."
        ) from None
    except ValueError:
        raise ShapeError(f"{numbers} is not a regular {short_name(dtype)} array", "Give rows equal lengths.") from None
    if dtype not in dtypes.INEXACT and "f" in map(_kind, leaves(numbers)) and not np.array_equal(array, numbers):
        raise DTypeError(f"{numbers} is not a value of {short_name(dtype)}", "Cast the other operand to a float.")
    return array


def as_tensor(x: Any, dtype: DType | None = None) -> Tensor:
    """`x` as a tensor. Python numbers, and handles that stand for them, take `dtype`; arrays keep their own."""
    if isinstance(x, Tensor) and not x.weak:
        return x
    refuse_subclasses(x)
    if isinstance(x, np.ndarray | np.generic):
        return constant(np.asarray(x))
    strong = strong_dtype(x)
    dtype = strong or dtype or default_dtype(x)
    if isinstance(x, Tensor):
        if x.dtype in dtypes.INEXACT and dtype not in (dtypes.COMPLEX if x.dtype in dtypes.COMPLEX else dtypes.INEXACT):
            name = type(x.dtype.type(0).item()).__name__
            raise DTypeError(
                f"a Python {name} cannot act as {short_name(dtype)}", f"Cast the other operand to a {name}."
            )
        if dtype in dtypes.INTEGERS and x.dtype == dtypes.I64 != dtype:
            x = OPS["CheckRange"](Tensor(x.scope, x.value), dtype=dtype)
        strengthened = Tensor(x.scope, x.value)
        return strengthened if x.dtype == dtype else OPS["Cast"](strengthened, dst_type=dtype)
    items = list(leaves(x))
    if any(isinstance(item, Tensor) for item in items) or (strong and any(map(_is_symbolic, items))):
        return OPS["Pack"]([as_tensor(item, dtype) for item in x])
    if any(map(_is_symbolic, items)):
        layout = np.array(_map_leaves(lambda _: 0, x)).shape
        sizes = partial(OPS["Sizes"], values=[as_dim(item) for item in items], shape=layout)
        if dtype in dtypes.INTEGERS - {dtypes.I32, dtypes.I64}:
            return OPS["Cast"](OPS["CheckRange"](sizes(dtype=dtypes.I64), dtype=dtype), dst_type=dtype)
        for item in items if dtype == dtypes.I32 else ():
            if isinstance(item, Size):
                guards.require_fit(item.dim, dtype)
        return sizes(dtype=dtype)
    if strong is None:
        for item in items:
            _kind(item)
    return constant(np.array(x, dtype) if strong else _literal(x, dtype))


def _is_symbolic(x: Any) -> bool:
    return isinstance(x, Size | Expr)


def _map_leaves(function: Any, x: Any) -> Any:
    return [_map_leaves(function, item) for item in x] if isinstance(x, list | tuple) else function(x)


def static_ints(value: Value) -> tuple[Dim, ...]:
    """The contents of an integer tensor that decides a shape, flattened."""
    if value.type.dtype not in dtypes.INTEGERS:
        raise DTypeError(f"a shape or an axis must be an integer, not {value.type}", "Pass integers.")
    if value.known is None:
        raise ValueNeededError(value)
    return tuple(as_dim(item) for item in value.known.flat)

"""Python's operators on tensors, as NumPy's ufuncs: operands are promoted as NumPy 2 does, and a GE op is applied."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, user_source
from ge.graph import DType, Expr, dtypes
from ge.graph.dtypes import as_dtype, short_name
from ge.graph.subclasses import plain_array
from ge.ops.arrays.elementwise import Abs, Less, Pow, SelectV2
from ge.ops.arrays.graph_ops import Cast
from ge.ops.arrays.mathematics import Reciprocal, Sqrt
from ge.ops.arrays.shape import Pack
from ge.ops.core import Handle, Size, Tensor, active, as_tensor
from ge.ops.core.handle import FUNCTIONS, MissingFunctionError, function_name
from ge.ops.core.operands import OPS, constant, leaves
from ge.ops.core.tensor import is_weak, unwritable
from ge.ops.library import python_numbers, selections
from ge.ops.library.basics import broadcast

Loop = Callable[..., Any]  # a ufunc's work, on tensors of the dtypes that NumPy chose

_POWER_SHORTCUTS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}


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
    kind = _promotion_type(x := as_operand(x))
    is_truncated = (kind is float and dtype not in dtypes.INEXACT) or (kind is complex and dtype == dtypes.BOOL)
    tensor = as_tensor(x, dtype) if is_weak(x) and not is_truncated else as_array(x)
    if tensor.dtype in dtypes.COMPLEX and dtype in dtypes.NUMBERS:
        _warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)
    return tensor if tensor.dtype == dtype else Cast(tensor, dst_type=dtype)


def _promotion_type(x: Any) -> Any:
    """A dtype, or `int`, `float` or `complex` for a Python number."""
    if not is_weak(x):
        return as_dtype(x.dtype)
    kind = "i" if isinstance(x, Size | Expr) else x.dtype.kind if isinstance(x, Tensor) else np.dtype(type(x)).kind
    return {"b": dtypes.BOOL, "i": int, "f": float, "c": complex}[kind]


def result_type(*operands: Any) -> DType:
    """`np.result_type` of what `as_operand` gives."""
    types = map(_promotion_type, operands)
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
    types = [_promotion_type(x) for x in operands]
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


def _compare_integers(ufunc: np.ufunc, loop: Loop, operands: list[Any]) -> Tensor:
    """Compare integers by value, as NumPy does even where no one dtype holds both."""
    for position, (x, other) in enumerate([operands, operands[::-1]]):
        if type(x) is int:
            low, high = dtypes.limits(own_dtype(other))
            if low <= x <= high:
                return loop(*(convert(item, own_dtype(other)) for item in operands))
            answer = ufunc(0, 1) if (x > high) == (position == 1) else ufunc(1, 0)
            return broadcast(as_array(answer), as_array(other).dims)
    a, b = map(as_array, operands)
    common = np.result_type(a.dtype, b.dtype)
    if common in dtypes.INTEGERS:
        return loop(convert(a, common), convert(b, common))
    signed, answer = (a, ufunc(0, 1)) if a.dtype in dtypes.SIGNED else (b, ufunc(1, 0))
    return SelectV2(Less(signed, 0), answer, loop(convert(a, dtypes.U64), convert(b, dtypes.U64)))


def call_ufunc(
    loop: Loop,
    ufunc: np.ufunc,
    /,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    **others: Any,
) -> Any:
    """Apply `ufunc`, whose work `loop` does."""
    for keyword in others.keys() - {"order", "subok"}:  # neither bears on values
        raise MissingFunctionError(f"{function_name(ufunc)} cannot be traced with {keyword}=", "Leave it out.")
    check_cast(dtypes.BOOL, dtypes.BOOL, casting)
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    if where is not True and any(target is None for target in outs):
        raise ArgumentError("where= without out= leaves elements undefined", "Pass out=, or use np.where.")
    is_plain = where is True and ufunc.nout == 1 and (outs[0] is None or any(outs[0] is x for x in operands))
    # Only a power of integers could fail for the elements that are not selected.
    if (
        is_plain
        and (first := selections.common(operands)) is not None
        and (ufunc is not np.power or first.dtype in dtypes.INEXACT)
    ):
        wholes = [x.whole.detached() if selections.is_pending(x) else x for x in operands]
        target = next((whole for x, whole in zip(operands, wholes, strict=True) if x is outs[0]), None)
        whole = call_ufunc(loop, ufunc, *wholes, out=target, dtype=dtype, casting=casting)
        if target is None:
            return first.of(whole)
        outs[0].whole = whole
        return outs[0]
    given = [as_operand(x) for x in operands]
    if (
        ufunc in python_numbers.COMPARISONS
        and dtype is None
        and all(_promotion_type(x) in (int, *dtypes.INTEGERS) for x in given)
    ):
        computed = _compare_integers(ufunc, loop, given)
    else:
        if out is not None and dtype is None:  # the result keeps its dtype, so nothing is widened for good
            given = [np.asarray(x) if isinstance(x, np.float64) else x for x in given]
        computed = loop(*promote(ufunc, *given, dtype=dtype, casting=casting))
    results = [
        result.detached() if target is None or target is ... else store(target, result, casting, where)
        for result, target in zip(leaves(computed), outs, strict=True)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _is_sequence_operation(ufunc: np.ufunc, operands: Sequence[Any]) -> bool:
    """Whether Python would not take a list for an array here: `[0] * n` repeats it, and `[0] + n` is an error."""
    others = [x for x in operands if not isinstance(x, list | tuple | range)]
    return len(others) < len(operands) and (is_weak(others[0]) or (ufunc is np.multiply and not others[0].is_array))


def _operate(ufunc: np.ufunc, *operands: Any, **out: Tensor) -> Any:
    """Apply the Python operator that `ufunc` stands for."""
    if len(operands) > ufunc.nin:
        raise UnsupportedError("pow() cannot be traced with a modulus", "Write a ** b % m.")
    if _is_sequence_operation(ufunc, operands):
        return NotImplemented
    if all(map(is_weak, operands)):
        return python_numbers.operate(ufunc, operands)
    if ufunc is np.power and type(operands[1]) in (int, float) and operands[0].is_array:
        shortcut = _POWER_SHORTCUTS.get((type(operands[1]), operands[1]))
        if shortcut and (shortcut is np.square or operands[0].dtype in dtypes.INEXACT):
            return FUNCTIONS[shortcut](operands[0], **out)
    if ufunc not in FUNCTIONS:
        raise UnsupportedError(f"{function_name(ufunc)} cannot be traced", "Apply the op by its name.")
    return FUNCTIONS[ufunc](*operands, **out)


@dataclass(frozen=True)
class op_loop:
    """The loop that applies the op `name`, or the op `on_bools` to bools."""

    name: str
    on_bools: str | None = None

    def __call__(self, *operands: Tensor) -> Tensor:
        return OPS[self.on_bools if self.on_bools and operands[0].dtype == dtypes.BOOL else self.name](*operands)


# The ops that a ufunc is traced as, where it is just one.
UFUNC_OPS: dict[np.ufunc, list[str]] = {}


def register(ufunc: np.ufunc, loop: Loop) -> None:
    FUNCTIONS[ufunc] = partial(call_ufunc, loop, ufunc)
    if isinstance(loop, op_loop):
        UFUNC_OPS[ufunc] = [name for name in (loop.name, loop.on_bools) if name]


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.value.known
    # NumPy's loop takes the square root here, which differs from pow() at -0.0 and -inf.
    is_root = base.ndim and base.dtype in (dtypes.F32, dtypes.F64) and not exponent.ndim and known == 0.5
    return Sqrt(base) if is_root else Pow(base, exponent)


def _reciprocal(x: Tensor) -> Tensor:
    return Reciprocal(x) if x.dtype in dtypes.INEXACT else convert(Reciprocal(convert(x, dtypes.F64)), x.dtype)


# The ufuncs behind Python's operators. The NumPy layer registers the others.
OPERATORS: dict[np.ufunc, Loop] = {
    np.add: op_loop("Add", "LogicalOr"),
    np.subtract: op_loop("Sub"),
    np.multiply: op_loop("Mul", "LogicalAnd"),
    np.true_divide: op_loop("RealDiv"),
    np.floor_divide: op_loop("FloorDiv"),
    np.remainder: op_loop("FloorMod"),
    np.power: _power,
    np.square: op_loop("Square"),
    np.sqrt: op_loop("Sqrt"),
    np.reciprocal: _reciprocal,
    np.negative: op_loop("Neg"),
    np.positive: lambda x: x,
    np.absolute: lambda x: x if x.dtype == dtypes.BOOL else Abs(x),
    np.invert: op_loop("Invert", "LogicalNot"),
    np.bitwise_and: op_loop("BitwiseAnd", "LogicalAnd"),
    np.bitwise_or: op_loop("BitwiseOr", "LogicalOr"),
    np.bitwise_xor: op_loop("BitwiseXor"),
    np.left_shift: op_loop("LeftShift"),
    np.right_shift: op_loop("RightShift"),
    np.equal: op_loop("Equal"),
    np.not_equal: op_loop("NotEqual"),
    np.less: op_loop("Less"),
    np.less_equal: op_loop("LessEqual"),
    np.greater: op_loop("Greater"),
    np.greater_equal: op_loop("GreaterEqual"),
}
for _ufunc, _loop in OPERATORS.items():
    register(_ufunc, _loop)
FUNCTIONS[operator.call] = _operate

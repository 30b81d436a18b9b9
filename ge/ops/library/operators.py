"""Python's operators on tensors, as NumPy's ufuncs: operands are promoted, and a GE op is applied."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, UnsupportedError
from ge.graph import dtypes
from ge.ops.arrays.elementwise import Abs, Less, Pow, SelectV2
from ge.ops.arrays.mathematics import Reciprocal, Sqrt
from ge.ops.core import Tensor
from ge.ops.core.handle import FUNCTIONS, MissingFunctionError, function_name
from ge.ops.core.operands import OPS, leaves
from ge.ops.core.tensor import is_weak
from ge.ops.library import python_numbers, selections
from ge.ops.library.basics import broadcast
from ge.ops.library.promotion import (
    as_array,
    as_operand,
    check_cast,
    convert,
    own_dtype,
    promote,
    promotion_type,
    store,
)

Loop = Callable[..., Any]  # a ufunc's work, on tensors of the dtypes that NumPy chose

_POWER_SHORTCUTS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}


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


def _on_selections(call: Callable[..., Any], first: selections.Selection, operands: Sequence[Any], out: Any) -> Any:
    """Make `call` on the whole arrays that `operands` select from, and select from its result as `first` does."""
    wholes = [x.whole.detached() if selections.is_pending(x) else x for x in operands]
    target = next((whole for x, whole in zip(operands, wholes, strict=True) if x is out), None)
    whole = call(*wholes, out=target)
    if target is None:
        return first.of(whole)
    out.whole = whole
    return out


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
    first = selections.common(operands) if is_plain else None
    # Only a power of integers could fail for the elements that are not selected.
    if first is not None and (ufunc is not np.power or first.dtype in dtypes.INEXACT):
        return _on_selections(partial(call_ufunc, loop, ufunc, dtype=dtype, casting=casting), first, operands, outs[0])
    given = [as_operand(x) for x in operands]
    is_comparison = ufunc in python_numbers.COMPARISONS and dtype is None
    if is_comparison and all(promotion_type(x) in (int, *dtypes.INTEGERS) for x in given):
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

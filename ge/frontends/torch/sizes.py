"""PyTorch's symbolic numbers, which are SymPy expressions, as ge's sizes or else as tensors of rank 0."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce
from typing import Any

import torch

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast, require_divisor
from ge.frontends.torch.internals import pytree
from ge.graph import Dim, DType, Shape, dims, dtypes
from ge.ops.core import Tensor, active, guards
from ge.ops.library.basics import cropped

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_ON_SIZES: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": dims.maximum,
    "Min": dims.minimum,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), dims.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), dims.mod),
}
_ON_NUMBERS: dict[str, Callable[..., Tensor]] = {
    **{"Add": es.Add, "Sub": es.Sub, "Neg": es.Neg, "Mul": es.Mul, "Max": es.Maximum, "Min": es.Minimum, "Abs": es.Abs},
    **{"Equality": es.Equal, "Unequality": es.NotEqual, "And": es.LogicalAnd, "Or": es.LogicalOr, "Not": es.LogicalNot},
    **{"LessThan": es.LessEqual, "StrictLessThan": es.Less},
    **{"GreaterThan": es.GreaterEqual, "StrictGreaterThan": es.Greater},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), es.FloorDiv),
    **dict.fromkeys(("Mod", "PythonMod"), es.FloorMod),
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), es.Pow),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), es.Div),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), es.Trunc),
    **{"FloorToInt": es.Floor, "CeilToInt": es.Ceil, "RoundToInt": es.Round, "ToFloat": es.Identity},
    **{f"OpaqueUnaryFn_{name.lower()}": getattr(es, name) for name in ("Sqrt", "Exp", "Log", "Sin", "Cos", "Tanh")},
}
_EXACT_DENOMINATOR = 2**10  # a size times such a binary fraction is exact in floating point


def symbols_in(example: Any) -> list[Any]:
    """The symbols in a number, in a tensor's shape, or in a collection of those."""
    numbers = (n for x in pytree.tree_leaves(example) for n in (x.shape if isinstance(x, torch.Tensor) else [x]))
    return sorted({s for n in numbers if isinstance(n, SYMBOLIC) for s in n.node.expr.free_symbols}, key=str)


def lone_symbol(number: Any) -> Any:
    """The symbol that `number` is, if it is just one."""
    return number.node.expr if isinstance(number, SYMBOLIC) and number.node.expr.is_Symbol else None


def is_size(expr: Any, environment: Any) -> bool:
    """Whether PyTorch's `ShapeEnv` knows `expr` to be an integer that is never negative."""
    return bool(expr.is_integer and environment.bound_sympy(expr).lower >= 0)


def number_dtype(symbol: Any) -> DType:
    return dtypes.I64 if symbol.is_integer else dtypes.F64


def computed(kind: str, parts: list[Tensor]) -> Tensor:
    """An operation on Python's numbers, by its name in PyTorch's formulas."""
    is_float = kind in ("IntTrueDiv", "ToFloat", "OpaqueUnaryFn_sqrt") or any(x.dtype == dtypes.F64 for x in parts)
    dtype = dtypes.BOOL if kind in ("And", "Or", "Not") else dtypes.F64 if is_float else dtypes.I64
    parts = [cast(part, dtype) for part in parts]
    if kind.endswith(("Div", "Mod")):
        require_divisor(parts[1])
    result = reduce(_ON_NUMBERS[kind], parts) if len(parts) > 1 else _ON_NUMBERS[kind](*parts)
    return cast(result, dtypes.I64) if kind.endswith("ToInt") else result


class Symbols:
    """What stands for each of PyTorch's symbols in the graph that is being built."""

    def __init__(self) -> None:
        self.sizes: dict[Any, Dim] = {}
        self.numbers: dict[Any, Tensor] = {}  # floats, and integers that may be negative or that come from data

    def shape(self, sizes: Iterable[Any]) -> Shape:
        return tuple(map(self.size, sizes))

    def size(self, number: Any) -> Dim:
        """A symbolic integer as a size. One that only a tensor can compute is read when the graph runs."""
        if not isinstance(number, SYMBOLIC):
            return number
        expr = number.node.expr
        if (size := self._as_size(expr)) is not None:
            return size
        if active().parent is not None:
            raise UnsupportedError(f"the size {expr} depends on data, within a branch or a loop")
        value = cast(self._as_tensor(expr), dtypes.I64)
        if is_size(expr, number.node.shape_env):
            self.sizes[expr] = es.ReadSize(value).dims[0]
        else:
            above, below = (es.ReadSize(es.Maximum(part, 0)).dims[0] for part in (value, es.Neg(value)))
            self.sizes[expr] = above - below
        return self.sizes[expr]

    def scalar(self, number: Any) -> Any:
        """A symbolic number as a Python number or a size if it can be one, and otherwise as a tensor."""
        if not isinstance(number, SYMBOLIC):
            return number
        expr = number.node.expr
        if isinstance(number, torch.SymInt):
            return cast(self._as_tensor(expr), dtypes.I64) if (size := self._as_size(expr)) is None else size
        if expr.free_symbols:
            return self._as_tensor(expr)
        return float(expr) if isinstance(number, torch.SymFloat) else bool(expr)

    def conform(self, x: Tensor, sizes: Iterable[Any]) -> Tensor:
        """`x` with its sizes written as PyTorch has them, which knows more about them. New symbols are learnt."""
        shape = []
        for ours, theirs in zip(x.dims, sizes, strict=True):
            if (symbol := lone_symbol(theirs)) is not None and symbol not in self.numbers:
                self.sizes.setdefault(symbol, ours)
            expected = self._as_size(theirs.node.expr) if isinstance(theirs, SYMBOLIC) else theirs
            if expected is None:
                expected = self.sizes[theirs.node.expr] = ours
            guards.require_equal(ours, expected, f"a size is {ours}, where PyTorch has {expected}")
            shape.append(expected)
        return x if x.dims == tuple(shape) else cropped(x, shape)

    def _as_size(self, expr: Any) -> Dim | None:
        kind = type(expr).__name__
        if expr in self.sizes or getattr(expr, "is_Integer", False):
            return self.sizes[expr] if expr in self.sizes else int(expr)
        if kind in ("FloorToInt", "CeilToInt", "TruncToInt") and (ratio := self._as_ratio(expr.args[0])):
            if kind == "TruncToInt" and not dims.is_nonnegative(ratio[0]):
                return None
            return (dims.ceildiv if kind == "CeilToInt" else dims.floordiv)(*ratio)
        parts: list[Any] = [self._as_size(part) for part in expr.args]
        if any(part is None for part in parts):
            return None
        if kind in ("Pow", "PowByNatural") and isinstance(parts[1], int) and parts[1] >= 0:
            return dims.product([parts[0]] * parts[1])
        return reduce(_ON_SIZES[kind], parts) if kind in _ON_SIZES else None

    def _as_ratio(self, expr: Any) -> tuple[Dim, int] | None:
        """A size that is scaled in floating point, as an exact fraction."""
        factor, rest = expr.as_coeff_Mul()
        scale, kind = Fraction(float(factor)), type(rest).__name__
        if kind == "IntTrueDiv" and scale == 1 and rest.args[1].is_Integer and rest.args[1] > 0:
            scale = Fraction(1, int(rest.args[1]))
        elif kind != "ToFloat" or scale.denominator > _EXACT_DENOMINATOR:
            return None
        size = self._as_size(rest.args[0])
        return None if size is None else (size * scale.numerator, scale.denominator)

    def _as_tensor(self, expr: Any) -> Tensor:
        kind = type(expr).__name__
        if expr in self.numbers:
            return self.numbers[expr]
        if (size := self._as_size(expr)) is not None:
            return cast(size, dtypes.I64)
        if getattr(expr, "is_Number", False):
            return cast(float(expr), dtypes.F64)
        if kind in ("BooleanTrue", "BooleanFalse"):
            return cast(bool(expr), dtypes.BOOL)
        if kind == "Piecewise":
            *cases, (result, _) = ([self._as_tensor(part) for part in case.args] for case in expr.args)
            for value, holds in reversed(cases):
                result = es.SelectV2(holds, value, result)
            return result
        if kind not in _ON_NUMBERS:
            raise UnsupportedError(f"the symbolic number {expr} cannot be computed")
        return computed(kind, [self._as_tensor(part) for part in expr.args])

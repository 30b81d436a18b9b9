"""Python's own functions of numbers, `float`, `min` and `math.*` among them, on scalars that the graph computes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ge.errors import DomainError, RangeError
from ge.es_api import es_all as es
from ge.graph import dims, dtypes
from ge.ops.core import Handle, Size, Tensor, active
from ge.ops.core.tensor import expose, is_weak
from ge.ops.flow.assertions import require
from ge.ops.library.basics import reshaped
from ge.ops.library.promotion import as_array, convert
from ge.ops.library.python_numbers import as_number
from ge.trace.numpy.basics import unify
from ge.trace.state.scalars import Number, as_size, is_number, specimen

# Each takes scalars of which at least one is traced, or declines with NotImplemented.
ON_SCALARS: dict[Any, Callable[..., Any]] = {}


def _only_element(x: Any, conversion: Callable[[Any], Any]) -> Tensor:
    array = as_array(x)
    if array.ndim:  # whether NumPy allows this depends on its release
        conversion(np.zeros([int(size) for size in array.shape]))
    if array.dtype in dtypes.COMPLEX and conversion in (int, float) and not isinstance(specimen(x), np.generic):
        conversion(np.zeros((), complex))
    return reshaped(array, ())


def _complex(*parts: Any) -> Any:
    if len(parts) == 1 or any(as_array(x).dtype in dtypes.COMPLEX for x in parts):
        first, *second = (as_number(convert(_only_element(x, complex), dtypes.C128)) for x in parts)
        return first + second[0] * 1j if second else first
    return as_number(es.Complex(*(as_array(_float(x)) for x in parts)))


def _float(x: Any) -> Tensor:
    return as_number(convert(_only_element(x, float), dtypes.F64))


def _int(x: Any, *base: Any) -> Any:
    if isinstance(x, Size):
        return x
    number = _only_element(x, int)
    if (known := number.value.known) is not None and known.dtype == object:
        return expose(known.item(), active())
    number = convert(number, dtypes.part_of(number.dtype))
    return math.trunc(as_number(convert(number, dtypes.I64)) if number.dtype == dtypes.BOOL else number)


def _bool(x: Any) -> Any:
    return x != 0 if isinstance(x, Size) else as_number(convert(_only_element(x, bool), dtypes.BOOL))


def _is_python_int(x: Any) -> bool:
    return type(x.ref.value if isinstance(x, Number) else x) is int


def _extreme(replaces: Callable[[Any, Any], Any], of_array: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    """`min` or `max`. As in Python, the first stays unless a later one compares as beyond it, so a NaN may be lost."""
    items = args[0] if len(args) == 1 else args
    if kwargs:
        return NotImplemented
    if isinstance(items, Tensor) and items.ndim == 1:
        return np.where(items[0] != items[0], items[0], of_array.reduce(items))[()]
    if not all(is_number(x) or (isinstance(x, Handle) and not x.is_array) for x in items):
        return NotImplemented
    if any(isinstance(x, Size) for x in items) and all(isinstance(x, Size) or _is_python_int(x) for x in items):
        return expose(reduce(dims.minimum if of_array is np.fmin else dims.maximum, map(as_size, items)), active())

    def choose(best: Any, other: Any) -> Any:
        is_better = replaces(other, best)
        if isinstance(is_better, bool | np.bool_ | Number):
            return other if is_better else best
        # The winner decides the type too, so that is a branch, where one can be taken.
        if (
            type(specimen(best)) is not type(specimen(other))
            and (outcome := active().root.truth(is_better)) is not None
        ):
            return other if outcome else best
        pair = unify(other, best)
        chosen = of_array(*pair) if pair[0].dtype in dtypes.INTEGERS else es.SelectV2(as_array(is_better), *pair)
        return as_number(chosen) if is_weak(best) and is_weak(other) else chosen

    return reduce(choose, items)


def _math(name: str, formula: Callable[..., Any], *args: Any) -> Any:
    """A function of `math`, which computes in float64, and raises where NumPy would give a NaN or an infinity."""
    if name == "log" and len(args) == 2:
        return _math(name, formula, args[0]) / _math(name, formula, args[1])
    if len(args) != getattr(formula, "nin", 1):
        return NotImplemented
    operands = [as_array(_float(x)) for x in args]
    y = formula(*operands)
    if y.dtype != dtypes.BOOL:
        had_nan, had_infinity = (reduce(np.logical_or, map(test, operands)) for test in (np.isnan, np.isinf))
        is_infinite = np.isinf(y) & ~(had_nan | had_infinity)
        is_pole = is_infinite & (operands[0] == 0 if name == "pow" else name not in _GROWING)
        require(~is_pole & (had_nan | ~np.isnan(y)), DomainError, f"math.{name} is not defined for this number")
        require(~is_infinite, RangeError, f"the result of math.{name} is too large for a float")
    return as_number(y)


_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh", "hypot", "degrees")  # the others are infinite only at a pole
_UFUNCS = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign fabs fmod"
_FORMULAS: dict[str, Any] = {
    **{name: getattr(np, name) for name in f"{_UFUNCS} isnan isinf isfinite degrees radians".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"pow": np.power, "erf": es.Erf, "erfc": es.Erfc},
}
ON_SCALARS.update({getattr(math, name): partial(_math, name, formula) for name, formula in _FORMULAS.items()})
ON_SCALARS.update({float: _float, int: _int, bool: _bool, complex: _complex})
ON_SCALARS.update(
    {min: partial(_extreme, lambda a, b: a < b, np.fmin), max: partial(_extreme, lambda a, b: a > b, np.fmax)}
)

"""What tensors and symbolic sizes share: Python's operators and NumPy's dispatch protocols."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from ge.errors import GEError, TraceError, UnsupportedError
from ge.graph import Expr
from ge.graph.subclasses import refuse_foreign_array, refuse_subclasses
from ge.ops.core.scope import Scope, current

# How NumPy's functions and ufuncs, and the functions of Python's syntax such as `operator.getitem`, apply to handles.
# A ufunc method (`np.ufunc.reduce`), a SciPy ufunc (by its full name) and any other (`np.ufunc`) are given the ufunc.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}

# Where ufuncs are known from, and where they are sure to be: SciPy may wrap its own for the Array API.
UFUNC_HOMES = {"numpy": "numpy", "scipy.special": "scipy.special._ufuncs"}
ELSEWHERE = "Write it with other functions, or call it outside."
HOOKS = "__ge__"  # a global name of the user's functions while they are traced


class MissingFunctionError(UnsupportedError):
    """A function or a method of NumPy's that has no traced form for these arguments. `ge.jit` lets NumPy run it."""


class NumpysTypeError(TraceError):
    """A mistake that NumPy answers with a TypeError too, so that a traced function may catch it."""


def missing(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    """What stands for the traced form of a function that has none."""
    raise MissingFunctionError(f"{name} cannot be traced", ELSEWHERE)


def is_traced(frame: FrameType) -> bool:
    """Whether `frame` is of the user's code, under `ge.jit`."""
    return HOOKS in frame.f_globals


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: operands[0]._operate(ufunc, *operands)


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The plain, the reflected and the in-place form."""

    def in_place(self: Handle, other: Any) -> Any:
        return self._operate(ufunc, self, other, out=self) if self.is_array else self._operate(ufunc, self, other)

    return _operator(ufunc), lambda self, other: self._operate(ufunc, other, self), in_place


def _syntax(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: self._call(function, self, *args)


class Handle:
    """The base of traced values. NumPy's functions go through `FUNCTIONS`, and operators through `operator.call`."""

    scope: Scope

    @property
    def is_array(self) -> bool:
        """Whether it stands for an ndarray, and not for a scalar or a Python number, which are immutable."""
        return False

    def home(self) -> Scope:
        """The scope that ops on this handle go to: the active one or, for a `GraphBuilder`'s tensor, its own."""
        scope = current() or self.scope
        if current() is None and not scope.stays_open:
            raise self.escaped()
        return scope

    def escaped(self) -> GEError:
        return TraceError(
            f"{self._description()} is used outside its own trace or graph",
            "Return it from the function instead of storing it.",
        )

    def _description(self) -> str:
        return f"the symbolic size {self}"

    def dispatch(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        refuse_subclasses(operands := [*args, *kwargs.values()])
        for operand in operands:
            for item in operand if isinstance(operand, list | tuple) else [operand]:
                if not isinstance(item, Handle):
                    refuse_foreign_array(item)
        with self.home():
            return function(*args, **kwargs)

    def _apply(self, function: Any, traced: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.dispatch(partial(self.home().root.apply, function, traced), *args, **kwargs)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        traced = FUNCTIONS.get(function) or partial(missing, function_name(function))
        return self._apply(function, traced, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc in FUNCTIONS:
            return self._call(ufunc, *inputs, **kwargs)
        name = function_name(ufunc) if method == "__call__" else f"{function_name(ufunc)}.{method}"
        function, key = (ufunc, name) if method == "__call__" else (getattr(ufunc, method), getattr(np.ufunc, method))
        key = np.ufunc if method == "__call__" and key not in FUNCTIONS else key
        traced = partial(FUNCTIONS[key], ufunc) if key in FUNCTIONS else partial(missing, name)
        return self._apply(function, traced, *inputs, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function, *args, **kwargs)

    def _operate(self, ufunc: np.ufunc, *operands: Any, **out: Handle) -> Any:
        return self._call(operator.call, ufunc, *operands, **out)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __round__, __trunc__ = _syntax(round), _syntax(math.trunc)
    __floor__, __ceil__ = _syntax(math.floor), _syntax(math.ceil)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def _equality(self, ufunc: np.ufunc, other: Any) -> Any:
        if self.is_array and (other is None or isinstance(other, str)):
            return self._call(np.full_like, self, ufunc is np.not_equal, bool)
        return self._operate(ufunc, self, other) if _is_numeric(other) else NotImplemented

    def __eq__(self, other: Any) -> Any:
        return self._equality(np.equal, other)

    def __ne__(self, other: Any) -> Any:
        return self._equality(np.not_equal, other)

    def contents(self, use: str) -> Any:
        """The array or the number that it stands for, which Python needs for `use`."""
        raise NotImplementedError

    def _text(self) -> str:
        raise NotImplementedError

    def __index__(self) -> int:
        return operator.index(self.contents("a Python int"))

    def __int__(self) -> int:
        return int(self.contents("int()"))

    def __float__(self) -> float:
        return float(self.contents("a Python float"))

    def __complex__(self) -> complex:
        return complex(self.contents("a Python complex"))

    def __repr__(self) -> str:
        return repr(self.contents("repr()")) if is_traced(sys._getframe(1)) else self._text()

    def __str__(self) -> str:
        return str(self.contents("str()")) if is_traced(sys._getframe(1)) else self._text()

    def __format__(self, spec: str) -> str:
        return format(self.contents("format()"), spec) if spec or is_traced(sys._getframe(1)) else self._text()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __copy__(self) -> Any:
        return self


def function_name(function: Any) -> str:
    """A function's name as users write it: `np.sum`, `np.linalg.norm` or `scipy.special.erf`."""
    name: str = function.__name__
    if isinstance(function, np.ufunc):
        homes = (
            m
            for m, inner in UFUNC_HOMES.items()
            if getattr(sys.modules.get(inner), "__dict__", {}).get(name) is function
        )
        module = next(homes, "")
    else:
        module = getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{name}" if module else name


def _is_numeric(x: object) -> bool:
    return isinstance(x, Handle | Expr | int | float | complex | np.generic | np.ndarray | list | tuple | range)

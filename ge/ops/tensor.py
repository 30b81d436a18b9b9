"""The handles that Python code holds while a graph is built: `Tensor`, and `Size` for a symbolic dimension."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ge.errors import GEError, TraceError, UnsupportedError
from ge.graph.dims import Dim, Expr, Shape
from ge.graph.dtypes import DType
from ge.graph.ir import Value
from ge.ops import guards
from ge.ops.scope import Scope, current

# How NumPy's functions and ufuncs, and `operator.getitem` and `operator.setitem`, apply to handles.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
# The methods and properties of arrays, as functions of the handle.
METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[..., Any]] = {}


class Handle:
    """Python's operators and NumPy's dispatch protocols, which both go through `FUNCTIONS`."""

    scope: Scope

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
        with self.home():
            return function(*args, **kwargs)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = f"np.{function.__name__}"
        if function not in FUNCTIONS:
            raise UnsupportedError(f"{name} cannot be traced", "Write it with other functions, or call it outside.")
        return self.dispatch(FUNCTIONS[function], *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function, *args, **kwargs)

    def _operator(self, ufunc: np.ufunc, *operands: Any) -> Any:
        result = self._call(ufunc, *operands)
        if isinstance(result, Tensor) and all(map(is_weak, operands)):
            result.weak = True
        return result

    def __add__(self, other: Any) -> Any:
        return self._operator(np.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return self._operator(np.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return self._operator(np.subtract, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._operator(np.subtract, other, self)

    def __mul__(self, other: Any) -> Any:
        return self._operator(np.multiply, self, other)

    def __rmul__(self, other: Any) -> Any:
        return self._operator(np.multiply, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._operator(np.true_divide, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._operator(np.true_divide, other, self)

    def __floordiv__(self, other: Any) -> Any:
        return self._operator(np.floor_divide, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._operator(np.floor_divide, other, self)

    def __mod__(self, other: Any) -> Any:
        return self._operator(np.remainder, self, other)

    def __rmod__(self, other: Any) -> Any:
        return self._operator(np.remainder, other, self)

    def __pow__(self, other: Any) -> Any:
        return self._operator(np.power, self, other)

    def __rpow__(self, other: Any) -> Any:
        return self._operator(np.power, other, self)

    def __matmul__(self, other: Any) -> Any:
        return self._operator(np.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._operator(np.matmul, other, self)

    def __and__(self, other: Any) -> Any:
        return self._operator(np.bitwise_and, self, other)

    def __or__(self, other: Any) -> Any:
        return self._operator(np.bitwise_or, self, other)

    def __xor__(self, other: Any) -> Any:
        return self._operator(np.bitwise_xor, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __lshift__(self, other: Any) -> Any:
        return self._operator(np.left_shift, self, other)

    def __rlshift__(self, other: Any) -> Any:
        return self._operator(np.left_shift, other, self)

    def __rshift__(self, other: Any) -> Any:
        return self._operator(np.right_shift, self, other)

    def __rrshift__(self, other: Any) -> Any:
        return self._operator(np.right_shift, other, self)

    def __lt__(self, other: Any) -> Any:
        return self._operator(np.less, self, other)

    def __le__(self, other: Any) -> Any:
        return self._operator(np.less_equal, self, other)

    def __gt__(self, other: Any) -> Any:
        return self._operator(np.greater, self, other)

    def __ge__(self, other: Any) -> Any:
        return self._operator(np.greater_equal, self, other)

    def __eq__(self, other: Any) -> Any:
        return self._operator(np.equal, self, other) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self._operator(np.not_equal, self, other) if _is_numeric(other) else NotImplemented

    def __neg__(self) -> Any:
        return self._operator(np.negative, self)

    def __pos__(self) -> Any:
        return self._operator(np.positive, self)

    def __abs__(self) -> Any:
        return self._operator(np.absolute, self)

    def __invert__(self) -> Any:
        return self._operator(np.invert, self)


def _is_numeric(x: object) -> bool:
    return isinstance(x, Handle | int | float | np.generic | np.ndarray | list | tuple)


def is_weak(x: object) -> bool:
    """Whether `x` is, or stands for, a Python number, which takes the dtype of the arrays that it meets."""
    return x.weak if isinstance(x, Tensor) else isinstance(x, Size) or type(x) in (bool, int, float)


class Tensor(Handle):
    """A value of a graph under construction. It behaves as a NumPy array whose contents are not known yet."""

    __hash__ = object.__hash__

    def __init__(self, scope: Scope, value: Value, weak: bool = False) -> None:
        self.scope = scope
        self.value = value
        self.weak = weak

    def value_in(self, scope: Scope) -> Value:
        """This tensor's value, captured if it belongs to an enclosing scope."""
        value = scope.capture(self.value, self.scope)
        if value is None:
            raise self.escaped()
        return value

    def _description(self) -> str:
        made = f", made at {self.value.node.source}," if self.value.node.source else ""
        return f"the traced value {self.value.type}{made}"

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def dims(self) -> Shape:
        """The shape as ints and `Expr`s, for ops' bodies. Users see `shape`."""
        return self.value.type.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(expose(dim, self.scope) for dim in self.dims)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return expose(self.value.type.size, self.scope)

    def __getattr__(self, name: str) -> Any:
        if name in PROPERTIES:
            return self.dispatch(PROPERTIES[name], self)
        if name in METHODS:
            return partial(self.dispatch, METHODS[name], self)
        raise AttributeError(f"a traced value has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        return self._call(operator.getitem, self, key)

    def __setitem__(self, key: Any, update: Any) -> None:
        self._call(operator.setitem, self, key, update)

    def __len__(self) -> int:
        if not self.dims:
            raise TraceError("a scalar has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return iter([self[index] for index in range(len(self))])

    def _contents(self, use: str, remedy: str) -> Any:
        known = self.value.known
        if known is None:
            self.home()  # an escaped value deserves its own error
        if known is None or known.dtype == object:
            raise TraceError(f"{use} needs the contents of a traced {self.value.type}, which are not known yet", remedy)
        return known

    def __bool__(self) -> bool:
        remedy = "Use np.where, ge.cond or ge.while_loop, or list the argument in static_argnums."
        return bool(self._contents("a Python `if`, `while`, `and`, `or` or `not`", remedy))

    def __index__(self) -> int:
        remedy = "List the argument in static_argnums. To index a plain array, write ge.constant(table)[index]."
        return operator.index(self._contents("a Python int", remedy))

    def __int__(self) -> int:
        return int(self._contents("int()", "Use .astype(int), or list the argument in static_argnums."))

    def __float__(self) -> float:
        remedy = "Use NumPy's functions instead of math's, and np.zeros(..., like=x) for an array to assign into."
        return float(self._contents("a Python float", remedy))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        remedy = "Write ge.constant(table)[ids] to index a plain array, and pass like=x to np.array and np.zeros."
        return np.array(self._contents("a plain NumPy array", remedy), dtype=dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.value}: {self.value.type})"


_SIZE_ARITHMETIC: dict[np.ufunc, Callable[..., Dim]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
    np.positive: lambda a: a,
}
_SIZE_QUESTIONS: dict[np.ufunc, Callable[[Dim, Dim], bool]] = {
    np.equal: guards.decide_equal,
    np.not_equal: lambda a, b: not guards.decide_equal(a, b),
    np.less_equal: guards.decide_at_most,
    np.greater_equal: lambda a, b: guards.decide_at_most(b, a),
    np.less: lambda a, b: not guards.decide_at_most(b, a),
    np.greater: lambda a, b: not guards.decide_at_most(a, b),
}


class Size(Handle):
    """A symbolic dimension, as `x.shape` shows it. It acts as a Python int wherever its value can wait."""

    def __init__(self, scope: Scope, dim: Expr) -> None:
        self.scope = scope
        self.dim = dim

    def _operator(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if all(isinstance(x, Size | int | np.integer) for x in operands):
            if ufunc in _SIZE_ARITHMETIC:
                return expose(_SIZE_ARITHMETIC[ufunc](*map(as_dim, operands)), self.scope)
            if ufunc in _SIZE_QUESTIONS:
                return self.dispatch(_SIZE_QUESTIONS[ufunc], *map(as_dim, operands))
        return super()._operator(ufunc, *operands)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self.dim)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            f"the size {self.dim} is symbolic, but Python or NumPy needs a number here",
            "Pass like=x to np.arange, np.zeros and the like, and use x.shape[0] for len(x) and ge.scan for range().",
        )

    __index__ = __int__ = __float__ = __array__ = _refuse

    def __repr__(self) -> str:
        return str(self.dim)


def expose(dim: Dim, scope: Scope) -> int | Size:
    """`dim` as users see it."""
    if isinstance(dim, int):
        return dim
    scope.root.exposes_sizes = True
    return Size(scope, dim)


def as_dim(x: Any) -> Dim:
    """The dim that an int, a `Size` or an `Expr` stands for."""
    return x.dim if isinstance(x, Size) else x if isinstance(x, Expr) else operator.index(x)

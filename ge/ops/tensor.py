"""The handles that Python code holds while a graph is built: `Tensor`, and `Size` for a symbolic dimension."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ge.errors import GEError, RangeError, TraceError, UnsupportedError, user_source
from ge.graph import dims
from ge.graph.dims import Dim, Expr, Shape
from ge.graph.dtypes import DType
from ge.graph.ir import Value
from ge.ops import guards
from ge.ops.scope import Scope, active, current

# How NumPy's functions and ufuncs, and the functions of Python's syntax such as `operator.getitem`, apply to handles.
# A ufunc method (`np.ufunc.reduce`) and a SciPy ufunc (by its full name) are also given the ufunc.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
# The methods and properties of arrays, as functions of the handle.
METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[..., Any]] = {}

_ELSEWHERE = "Write it with other functions, or call it outside."


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    """An attribute that a traced value does not have."""


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: operands[0]._operate(ufunc, *operands)


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The plain, the reflected and the in-place form."""

    def in_place(self: Handle, other: Any) -> Any:
        if isinstance(self, Tensor) and self.is_array:
            return self._operate(ufunc, self, other, out=self)
        return self._operate(ufunc, self, other)

    return _operator(ufunc), lambda self, other: self._operate(ufunc, other, self), in_place


def _syntax(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: self._call(function, self, *args)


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
        if function not in FUNCTIONS:
            raise UnsupportedError(f"{function_name(function)} cannot be traced", _ELSEWHERE)
        return self.dispatch(FUNCTIONS[function], *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            if getattr(np.ufunc, method) not in FUNCTIONS:
                raise UnsupportedError(f"{function_name(ufunc)}.{method} cannot be traced", _ELSEWHERE)
            return self._call(getattr(np.ufunc, method), ufunc, *inputs, **kwargs)
        if ufunc not in FUNCTIONS and function_name(ufunc) in FUNCTIONS:
            return self._call(function_name(ufunc), ufunc, *inputs, **kwargs)
        return self._call(ufunc, *inputs, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function, *args, **kwargs)

    def _operate(self, ufunc: np.ufunc, *operands: Any, **out: Tensor) -> Any:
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
    __round__ = _syntax(round)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __eq__(self, other: Any) -> Any:
        return self._operate(np.equal, self, other) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self._operate(np.not_equal, self, other) if _is_numeric(other) else NotImplemented

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __copy__(self) -> Any:
        return self

    def __format__(self, spec: str) -> str:
        if spec:
            raise TraceError(f"{self._description()} has no number to format yet", "Return it, and format the result.")
        return str(self)


def function_name(function: Any) -> str:
    """`np.sum`, `np.linalg.norm` or `scipy.special.erf`."""
    name: str = function.__name__
    if isinstance(function, np.ufunc):
        homes = (
            m for m in ("numpy", "scipy.special") if getattr(sys.modules.get(m), "__dict__", {}).get(name) is function
        )
        module = next(homes, "")
    else:
        module = getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{name}" if module else name


def _is_numeric(x: object) -> bool:
    return isinstance(x, Handle | Expr | int | float | complex | np.generic | np.ndarray | list | tuple | range)


def is_weak(x: object) -> bool:
    """Whether `x` is, or stands for, a Python number, which takes the dtype of the arrays that it meets."""
    return x.weak if isinstance(x, Tensor) else isinstance(x, Size | Expr) or type(x) in (bool, int, float)


@dataclass(eq=False)
class View:
    """How a tensor that NumPy would make a view depends on its base. Without `read`, NumPy may have copied."""

    base: Tensor
    read: Callable[[Tensor], Tensor] | None  # from the base to the view
    write: Callable[[Tensor, Tensor], Tensor] | None  # from the base and the view's new contents to the new base
    seen: Value  # the base's value when the view's was last worked out
    key: Any = None  # the index that made it, if one did


class Tensor(Handle):
    """A value of a graph under construction. It behaves as a NumPy array whose contents are not known yet.

    Values never change. An in-place update gives the handle another value, and its bases and views follow.
    """

    __hash__ = object.__hash__

    read_only: str | None = None  # why it must not be updated in place
    view_of: View | None = None
    is_dense = False  # whether NumPy's array is sure to be C-contiguous
    is_0d_array = False  # as opposed to a scalar, which is immutable
    _doubt: str | None = None  # the update that may or may not have reached it
    _updates: list[int] | None = None  # one counter, shared by a base and all its views
    _updates_seen = 0

    def __init__(self, scope: Scope, value: Value, weak: bool = False) -> None:
        self.scope = scope
        self._value = value
        self.weak = weak

    @property
    def value(self) -> Value:
        """The present contents."""
        if self._updates and self._updates[0] != self._updates_seen:
            self._catch_up(self._updates[0])
        return self._value

    @property
    def is_array(self) -> bool:
        """Whether it stands for an ndarray, and not for a scalar or a Python number."""
        return not self.weak and (self.ndim > 0 or self.is_0d_array or self.read_only is not None)

    def _lineage(self) -> list[Tensor]:
        lineage = [self]
        while lineage[-1].view_of:
            lineage.append(lineage[-1].view_of.base)
        return lineage

    def _catch_up(self, updates: int) -> None:
        for tensor in reversed(self._lineage()):
            view = tensor.view_of
            changed = view is not None and view.seen is not view.base._value
            if tensor._doubt or (view and changed and not view.read):
                raise TraceError(
                    f"{self._description()} may or may not share memory with an array that was updated in place"
                    + (tensor._doubt or ""),
                    "NumPy's reshape and ravel copy only for some layouts. Use .copy() before the update.",
                )
            if view and view.read and changed:
                with tensor.scope:
                    tensor._value = view.read(Tensor(view.base.scope, view.base._value)).value_in(tensor.scope)
                view.seen = view.base._value
            tensor._updates_seen = updates

    def detached(self) -> Tensor:
        """A copy: a handle of the active scope that shares nothing with this one."""
        return Tensor(active(), self.value_in(active()), self.weak)

    def viewed(
        self,
        read: Callable[[Tensor], Tensor],
        write: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        certain: bool = True,
        key: Any = None,
    ) -> Tensor:
        """`read(self)` as a view, which is read-only without `write`. If not `certain`, NumPy may copy instead."""
        result = read(Tensor(self.scope, self.value)).detached()
        if self.is_array:
            result.view_of = View(self, read if certain else None, write, self._value, key)
            result._updates = self._updates = self._updates or [0]
            result._updates_seen = self._updates[0]
            result.read_only, result.is_0d_array = self.read_only, True
        if certain and not write:
            result.read_only = "NumPy makes this view read-only"
        return result

    def update(self, contents: Tensor) -> None:
        """Overwrite it in place with `contents`, which has its shape and dtype."""
        scope, lineage = active(), self._lineage()
        self.value_in(scope)
        if not self.is_array:
            raise TraceError("a scalar cannot be updated in place", "Assign the result to a name instead.")
        if self.read_only is not None:
            cause = f"{self._value.type} cannot be updated in place: {self.read_only}"
            raise TraceError(cause, "Copy it first, or donate it.")
        if lineage[-1].scope is not scope:
            raise TraceError(
                "a branch or a loop's body updates an array from outside it in place",
                "Copy it first, or pass it as an operand and return the new array.",
            )
        for tensor in lineage:
            tensor._value = contents.value_in(scope)
            view = tensor.view_of
            if view and view.write and view.read:
                contents = view.write(Tensor(scope, view.base._value), Tensor(scope, tensor._value))
                view.seen = contents.value_in(scope)
            elif view:
                lineage[-1]._doubt, tensor.view_of = f" at {user_source()}", None
                break
        if self._updates:
            self._updates[0] += 1

    def value_in(self, scope: Scope) -> Value:
        """This tensor's value, captured if it belongs to an enclosing scope."""
        value = scope.capture(self.value, self.scope)
        if value is None:
            raise self.escaped()
        return value

    def _description(self) -> str:
        made = f", made at {self._value.node.source}," if self._value.node.source else ""
        return f"the traced value {self._value.type}{made}"

    @property
    def dtype(self) -> DType:
        return self._value.type.dtype

    @property
    def dims(self) -> Shape:
        """The shape as ints and `Expr`s, for ops' bodies. Users see `shape`."""
        return self._value.type.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(expose(dim, self.scope) for dim in self.dims)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return expose(self._value.type.size, self.scope)

    def __getattr__(self, name: str) -> Any:
        if name in PROPERTIES:
            return self.dispatch(PROPERTIES[name], self)
        if name in METHODS:
            return partial(self.dispatch, METHODS[name], self)
        if name in ("item", "tolist", "tobytes", "tofile"):
            cause = f".{name}() needs the contents of a traced value, which are not known yet"
            raise UnsupportedAttributeError(cause, "Return the array, and call it on the result.")
        remedy = _ELSEWHERE if hasattr(np.ndarray, name) else "Use the attributes of a NumPy array."
        raise UnsupportedAttributeError(f"a traced value has no attribute {name!r}", remedy)

    __getitem__ = _syntax(operator.getitem)
    __setitem__ = _syntax(operator.setitem)

    def __copy__(self) -> Tensor:
        copy: Tensor = self.dispatch(self.detached)
        copy.is_0d_array = self.is_array
        return copy

    def __contains__(self, item: Any) -> bool:
        known = self._call(np.any, self == item).value.known
        if known is None:
            raise TraceError(
                "`in` needs the contents of a traced value, which are not known yet", "Use np.any(x == item)."
            )
        return bool(known)

    def __len__(self) -> int:
        if not self.dims:
            raise TraceError("a scalar has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def _contents(self, use: str, remedy: str) -> Any:
        known = self.value.known
        if known is None:
            self.home()  # an escaped value deserves its own error
        if known is None or known.dtype == object:
            raise TraceError(f"{use} needs the contents of a traced {self.value.type}, which are not known yet", remedy)
        return known

    def __bool__(self) -> bool:
        remedy = "Use np.where, ge.cond or ge.while_loop, or list the argument in static_argnums."
        known = self._contents("a Python `if`, `while`, `and`, `or` or `not`", remedy)
        if known.size != 1:
            raise TraceError(f"the truth of {self._value.type} is ambiguous", "Reduce it with np.any or np.all.")
        return bool(known)

    def __index__(self) -> int:
        remedy = "List the argument in static_argnums. To index a plain array, write ge.constant(table)[index]."
        return operator.index(self._contents("a Python int", remedy))

    def __int__(self) -> int:
        return int(self._contents("int()", "Use .astype(int), or list the argument in static_argnums."))

    def __float__(self) -> float:
        remedy = "Use NumPy's functions instead of math's, and np.zeros(..., like=x) for an array to assign into."
        return float(self._contents("a Python float", remedy))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        remedy = "Write ge.constant(table)[ids] to index a plain array, and pass like=x to np.asarray and np.zeros."
        array = np.array(self._contents("a plain NumPy array", remedy), dtype=dtype)
        array.flags.writeable = bool(copy)  # a write could not reach this tensor
        return array

    def __repr__(self) -> str:
        return f"Tensor({self._value}: {self._value.type})"


_SIZE_ARITHMETIC: dict[np.ufunc, Callable[..., Dim]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
    np.positive: lambda a: a,
    np.absolute: lambda a: dims.maximum(a, -a),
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

    def _operate(self, ufunc: np.ufunc, *operands: Any, **out: Tensor) -> Any:
        if all(isinstance(x, Size | int | np.integer) for x in operands):
            if ufunc in (np.floor_divide, np.remainder) and as_dim(operands[1]) == 0:
                raise RangeError(f"the size {self.dim} is divided by zero")
            if ufunc is np.power and isinstance(operands[1], int) and operands[1] >= 0:
                return expose(dims.product([self.dim] * operands[1]), self.scope)
            if ufunc in _SIZE_ARITHMETIC:
                return expose(_SIZE_ARITHMETIC[ufunc](*map(as_dim, operands)), self.scope)
            if ufunc in _SIZE_QUESTIONS:
                return self.dispatch(_SIZE_QUESTIONS[ufunc], *map(as_dim, operands))
        return super()._operate(ufunc, *operands)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self.dim)

    def _refuse(self, remedy: str) -> NoReturn:
        raise TraceError(f"the size {self.dim} is symbolic, but Python or NumPy needs a number here", remedy)

    def __index__(self) -> int:
        self._refuse(
            "Pass like=x to np.zeros and the like, slice ge.constant(table), "
            "and use x.shape[0] for len(x) and ge.scan for range()."
        )

    def __int__(self) -> int:
        self._refuse("Leave out int(), and pass like=x to np.arange and the like.")

    def __float__(self) -> float:
        self._refuse("Use operators, as in n ** 0.5 for math.sqrt(n), and pass like=x to np.arange and the like.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        self._refuse("Pass like=x to np.arange and np.array, index ge.constant(table), and use math.prod on a shape.")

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

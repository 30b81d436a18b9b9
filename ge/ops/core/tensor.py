"""The handles that Python code holds while a graph is built: `Tensor`, and `Size` for a symbolic dimension."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ge.errors import DivisionByZeroError, GEError, ShapeError, Source, TraceError, UnsupportedError, user_source
from ge.graph import Dim, DType, Expr, Shape, Value, dims, dtypes
from ge.graph.constants import is_immutable
from ge.ops.core import guards
from ge.ops.core.handle import ELSEWHERE, Handle, NumpysTypeError, missing
from ge.ops.core.scope import Scope, active

# The methods and properties of arrays, as functions of the handle.
METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[..., Any]] = {}

_ARRAY_ATTRIBUTES = frozenset(name for name in dir(np.ndarray) if not name.startswith("_"))
TRUTH = "a Python `if`, `while`, `and`, `or` or `not`"
_REMEDIES = {
    TRUTH: "Use np.where, ge.cond or ge.while_loop; and np.sort, np.any or np.argmax for sorted, any or max.",
    "a Python int": "Index an array with it rather than a list, and give range() only to a `for` statement.",
    "a key of a dict or a set": "Look it up in an array, or return it and look it up afterwards.",
    "a plain NumPy array": "Use functions that trace, and no MaskedArray. If ge cannot find the source, as after exec, "
    "index ge.constant(table) and pass like=x to np.zeros.",
}


class UnsupportedAttributeError(UnsupportedError, AttributeError):
    """An attribute that a traced value does not have."""


class ValueNeededError(TraceError):
    """A shape, an axis or Python itself needs the contents of `value`, which are not known while the graph is built."""

    def __init__(self, value: Value, use: str | None = None) -> None:
        if use is None:
            cause = f"a shape or an axis depends on the contents of a traced {value.type}"
            remedy = "Compute it from shapes and constants, or use es.DynamicSlice for a window at a traced position."
        else:
            cause = f"{use} needs the contents of a traced {value.type}, which are not known yet"
            remedy = _REMEDIES.get(use, "Return the array, and do that with the result.")
        super().__init__(cause, remedy)
        self.value = value
        self.decides_shape = use in (None, "a Python int")


class ReadOnlyError(TraceError, ValueError):
    """An update in place of an array that cannot be written to."""


class NumpysReadOnlyError(GEError, ValueError):
    """An update that NumPy refuses too, so that a traced function may catch it."""


class PlainArrayError(TraceError):
    """A traced value is written into `array`, which is NumPy's own."""

    def __init__(self, array: Any) -> None:
        cause = f"a plain {type(array).__name__} cannot be updated in place with a traced value"
        super().__init__(cause, "Create it with like=x, as in np.zeros(shape, like=x), or write a = a + b.")
        self.array = array


def unwritable(array: Any) -> GEError:
    """The error for writing a traced value into `array`, which is not traced."""
    if isinstance(array, np.ndarray) and is_immutable(array):
        return NumpysReadOnlyError(
            "an array cannot be updated in place: NumPy has marked it read-only", "Copy it first."
        )
    return PlainArrayError(array)


@dataclass(frozen=True)
class Method:
    """A method of arrays, as a function."""

    name: str

    def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, self.name)(*args, **kwargs)


def is_weak(x: object) -> bool:
    """Whether `x` is, or stands for, a Python number, which takes the dtype of the arrays that it meets."""
    return x.weak if isinstance(x, Tensor) else isinstance(x, Size | Expr) or type(x) in (bool, int, float, complex)


@dataclass(eq=False)
class View:
    """How a tensor that NumPy would make a view depends on its base. Without `read`, NumPy may have copied."""

    base: Tensor
    read: Callable[[Tensor], Tensor] | None  # from the base to the view
    write: Callable[[Tensor, Tensor], Tensor] | None  # from the base and the view's new contents to the new base
    seen: Value  # the base's value when the view's was last worked out
    scope: Scope  # in which it was made
    key: Any = None  # the index that made it, if one did
    recipe: Any = None  # the call that made it, for a tracer that has to make it again of real arrays


class Tensor(Handle):
    """A value of a graph under construction. It behaves as a NumPy array whose contents are not known yet.

    Values never change. An in-place update gives the handle another value, and its bases and views follow.
    """

    read_only: str | None = None  # why it must not be updated in place; it starts with "NumPy" if that agrees
    view_of: View | None = None
    plain: Any = None  # the plain array whose memory NumPy would share with it
    order: tuple[int, ...] | None = None  # of the axes of NumPy's array, from the widest stride, unless it is C's
    is_packed = False  # whether NumPy's array is sure to lie in that order, and without gaps
    has_gaps = False  # whether it is an argument that lies with gaps between its elements
    repeated: tuple[int, ...] = ()  # the axes along which NumPy's array is broadcast
    is_0d_array = False  # as opposed to a scalar, which is immutable
    _doubt: Callable[[], NoReturn] | None = None  # what to do if it is used, once an update may have reached it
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
        return not self.weak and (self.ndim > 0 or self.is_0d_array or self.read_only is not None)

    @property
    def is_dense(self) -> bool:
        """Whether NumPy's array is sure to be C-contiguous."""
        return self.is_packed and self.order is None

    @is_dense.setter
    def is_dense(self, is_dense: bool) -> None:
        self.is_packed, self.order = is_dense, None

    def lie(self, order: Iterable[int], is_packed: bool = False) -> Tensor:
        """Note the layout of NumPy's array."""
        axes = tuple(order)
        long = [axis for axis in axes if self.dims[axis] != 1]
        self.order, self.is_packed = None if long == sorted(long) else axes, is_packed
        return self

    def lineage(self) -> list[Tensor]:
        """Itself, the array that it is a view of, and so on."""
        lineage = [self]
        while lineage[-1].view_of:
            lineage.append(lineage[-1].view_of.base)
        return lineage

    def _catch_up(self, updates: int) -> None:
        for tensor in reversed(self.lineage()):
            view = tensor.view_of
            changed = view is not None and view.seen is not view.base._value
            if tensor._doubt:
                tensor._doubt()
            if view and changed:
                if not view.read:
                    self._raise_doubt(None)
                with max(view.scope, view.base.scope, key=lambda scope: scope.nesting) as scope:
                    contents = view.read(Tensor(*view.base.state))
                    tensor.scope, tensor._value, view.seen = scope, contents.value_in(scope), view.base._value
            tensor._updates_seen = updates

    def _raise_doubt(self, source: Source | None) -> NoReturn:
        raise TraceError(
            f"{self._description()} may or may not share memory with an array that was updated in place",
            "NumPy's reshape and ravel copy only for some layouts. Use .copy() before the update.",
            source,
        )

    def doubt(self, on_use: Callable[[], NoReturn] | None) -> None:
        """Note that an update of another tensor may or may not have reached this one, or with None take that back."""
        self._doubt, self._updates = on_use, self._updates or [0]
        self._updates[0] += 1

    @property
    def state(self) -> tuple[Scope, Value]:
        """The contents of a tensor that is no view, and where they belong. Setting it lets the views follow."""
        return self.scope, self._value

    @state.setter
    def state(self, state: tuple[Scope, Value]) -> None:
        self.scope, self._value = state
        if self._updates:
            self._updates[0] += 1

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
        value = self.value
        result = read(Tensor(self.scope, value)).detached()
        if self.is_array:
            result.view_of = View(self, read if certain else None, write, value, result.scope, key)
            result._updates = self._updates = self._updates or [0]
            result._updates_seen = self._updates[0]
            result.read_only, result.is_0d_array = self.read_only, True
        if certain and not write:
            result.read_only = "NumPy makes this view read-only"
        return result

    def require_writable(self) -> None:
        if self.read_only is not None:
            error = NumpysReadOnlyError if self.read_only.startswith("NumPy") else ReadOnlyError
            raise error(f"{self._value.type} cannot be updated in place: {self.read_only}", "Copy it first.")

    def update(self, contents: Tensor) -> None:
        """Overwrite it in place with `contents`, which has its shape and dtype."""
        scope, lineage = active(), self.lineage()
        self.value_in(scope)
        if not self.is_array:
            raise TraceError("a scalar cannot be updated in place", "Assign the result to a name instead.")
        if lineage[-1].plain is not None:
            raise unwritable(lineage[-1].plain)
        self.require_writable()
        owner = next(x for x in lineage if not (x.view_of and x.view_of.write and x.view_of.read))
        if not scope.root.may_update(owner):
            raise TraceError(
                "a branch or a loop's body updates an array from outside it in place",
                "Copy it first, or pass it as an operand and return the new array.",
            )
        for tensor in lineage[: next(k for k, x in enumerate(lineage) if x is owner) + 1]:
            tensor.scope, tensor._value = scope, contents.value_in(scope)
            view = tensor.view_of
            if view and view.write and view.read:
                contents = view.write(Tensor(*view.base.state), Tensor(*tensor.state))
                view.seen = contents.value_in(scope)
            elif view:
                lineage[-1]._doubt, tensor.view_of = partial(lineage[-1]._raise_doubt, user_source()), None
        if self._updates:
            self._updates[0] += 1
        scope.root.relies_on_flags = True

    @property
    def root(self) -> Tensor:
        """The array whose memory it is a view of, or itself."""
        return self.lineage()[-1]

    def settled(self) -> Tensor:
        """The same value, with its contents known if the trace can have them."""
        return self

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
            return self._apply(operator.attrgetter(name), PROPERTIES[name], self)
        if name not in _ARRAY_ATTRIBUTES:
            raise AttributeError(f"a traced array has no attribute {name!r}")
        if not callable(getattr(np.ndarray, name)):
            raise UnsupportedAttributeError(f"a traced value has no attribute {name!r}", ELSEWHERE)
        return partial(self._apply, Method(name), METHODS.get(name) or partial(missing, f".{name}()"), self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ARRAY_ATTRIBUTES:
            raise UnsupportedAttributeError(
                f"a traced value's {name} cannot be set", "Use .reshape() or x[...] = value."
            )
        object.__setattr__(self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._call(operator.getitem, self, key)

    def __setitem__(self, key: Any, update: Any) -> None:
        self._call(operator.setitem, self, key, update)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """NumPy, as for the array that it stands for."""
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __copy__(self) -> Tensor:
        copy: Tensor = self.dispatch(self.detached)
        copy.is_0d_array, copy.order = self.is_array, self.order
        return copy

    def __contains__(self, item: Any) -> bool:
        return bool(self._call(np.any, self == item))

    def __hash__(self) -> int:
        if not self.scope.root.traces_numpy:
            return object.__hash__(self)
        if self.is_array:
            raise NumpysTypeError("an array cannot be a key of a dict or a set")
        return hash(self.contents("a key of a dict or a set"))

    def __len__(self) -> int:
        if not self.dims:
            raise NumpysTypeError("a scalar has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        if not self.dims:
            raise NumpysTypeError("a scalar cannot be iterated over")
        return self._rows()

    def _rows(self) -> Iterator[Tensor]:
        for index in range(len(self)):  # NumPy would hide an error that iter() itself raised
            yield self[index]

    def contents(self, use: str) -> Any:
        known = self.value.known
        if known is None:
            self.home()  # an escaped value deserves its own error
        if known is None or known.dtype == object:
            raise ValueNeededError(self.value, use)
        return known.item() if self.weak else known if self.is_array else known[()]

    def __bool__(self) -> bool:
        if isinstance(size := self._value.type.size, int) and size != 1:
            raise ShapeError(f"the truth of {self._value.type} is ambiguous", "Reduce it with np.any or np.all.")
        outcome = self.home().root.truth(self) if self.value.known is None or self.value.known.dtype == object else None
        return bool(self.contents(TRUTH)) if outcome is None else outcome

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = np.array(self.contents("a plain NumPy array"), dtype=dtype)
        array.flags.writeable = bool(copy)  # a write could not reach this tensor
        return array

    def _text(self) -> str:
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
_SIZE_BY_COUNT: dict[np.ufunc, Callable[[Dim, int], Dim]] = {
    np.power: lambda a, count: dims.product([a] * count),
    np.left_shift: lambda a, count: a * 2**count,
    np.right_shift: lambda a, count: a // 2**count,
}
_SIZE_QUESTIONS: dict[np.ufunc, Callable[[Dim, Dim], bool]] = {
    np.equal: guards.decide_equal,
    np.not_equal: lambda a, b: not guards.decide_equal(a, b),
    np.less_equal: guards.decide_at_most,
    np.greater_equal: lambda a, b: guards.decide_at_most(b, a),
    np.less: lambda a, b: not guards.decide_at_most(b, a),
    np.greater: lambda a, b: not guards.decide_at_most(a, b),
}


def _require_divisor(dim: Dim) -> None:
    cause = f"a size is divided by {dim}" + ("" if dim == 0 else ", which is 0")
    guards.require_at_most(1, dims.maximum(dim, -dim), cause, "Test for that case first.", DivisionByZeroError)


class Size(Handle):
    """A symbolic dimension, as `x.shape` shows it. It acts as a Python int wherever its value can wait."""

    def __init__(self, scope: Scope, dim: Expr) -> None:
        self.scope = scope
        self.dim = dim

    def _operate(self, ufunc: np.ufunc, *operands: Any, **out: Handle) -> Any:
        if all(isinstance(x, Size | int | np.integer) for x in operands):
            if ufunc in (np.floor_divide, np.remainder) and all(map(is_weak, operands)):
                self.dispatch(_require_divisor, as_dim(operands[1]))
            result = None
            if ufunc in _SIZE_BY_COUNT and isinstance(operands[1], int) and operands[1] >= 0:
                result = _SIZE_BY_COUNT[ufunc](self.dim, operands[1])
            elif ufunc in _SIZE_ARITHMETIC and all(map(is_weak, operands)):
                result = _SIZE_ARITHMETIC[ufunc](*map(as_dim, operands))
            if result is not None and not self.dispatch(guards.may_overflow, result):
                return self._result(result)
            is_data = self.scope.root.specialises_sizes and not self._are_known(operands)
            if ufunc in _SIZE_QUESTIONS and not is_data and not dims.local_sizes(*map(as_dim, operands)):
                return self.dispatch(_SIZE_QUESTIONS[ufunc], *map(as_dim, operands))
        return super()._operate(ufunc, *operands)

    def _are_known(self, sizes: tuple[Any, ...]) -> bool:
        """Whether the traced call gives `sizes` values, as it does unless they depend on data."""
        return {symbol.name for symbol in dims.symbols(*map(as_dim, sizes))} <= self.scope.root.hints.keys()

    def _result(self, dim: Dim) -> int | Size:
        if isinstance(dim, Expr):
            self.dispatch(guards.require_fit, dim, dtypes.I64)
        return expose(dim, self.scope)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self.contents("a key of a dict or a set") if self.scope.root.traces_numpy else self.dim)

    def contents(self, use: str) -> int:
        size = guards.hint(self.dim)
        if dims.local_sizes(self.dim):
            raise TraceError(f"{use} needs a number that changes from step to step", "Index an array with it.")
        if size is None or not self.scope.root.specialises_sizes:
            cause = f"the size {self.dim} is symbolic, but {use} needs a number"
            raise TraceError(cause, "Compute with it as it is, use ge.scan for range(), or leave that axis fixed.")
        self.dispatch(guards.decide_equal, self.dim, size)
        return size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.contents("a plain NumPy array"), dtype)

    def _text(self) -> str:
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

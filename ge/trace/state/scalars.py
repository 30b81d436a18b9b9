"""Numbers and text that change between calls, but that the tape computes, with Python's own arithmetic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ge.errors import RangeError, TraceError
from ge.graph import Dim, TensorType, Value, dtypes
from ge.ops.core import Size, Tensor, as_tensor
from ge.ops.core.tensor import expose
from ge.trace.state.recording import Feed, Recording, stand_in
from ge.trace.state.tape import Ref, Role
from ge.trace.state.values import is_constant, value_key

GIVE_TEXT = {"format", "format_map", "join", "replace", "strip", "lstrip", "rstrip", "ljust", "rjust", "center"}
GIVE_TEXT |= {"zfill", "upper", "lower", "title", "capitalize", "dumps", "pformat", "fill", "indent", "shorten"}
_PYTHON = {bool: dtypes.BOOL, int: dtypes.I64, float: dtypes.F64, complex: dtypes.C128}


def is_number(x: Any) -> bool:
    """Whether `x` is a real Python number or NumPy scalar that a graph can take."""
    if type(x) is int:
        return -(2**63) <= x < 2**63
    return type(x) in _PYTHON or (isinstance(x, np.generic) and x.dtype in dtypes.ALL)


class Number(Tensor):
    """A scalar that the prologue knows. It is an input of the graph only if it meets an array.

    Python may have its value at any time, at the price of a guard.
    """

    scope: Recording

    def __init__(
        self, recording: Recording, ref: Ref, keys: frozenset[Hashable], as_size: Callable[[], Dim] | None = None
    ) -> None:
        """`keys` are the values that it is computed from. `as_size` works it out from theirs as a size, if it can."""
        self.scope, self.ref, self.keys, self._as_size = recording, ref, keys, as_size
        self.weak, recording.has_numbers = type(ref.value) in _PYTHON, True
        recording.tape.guard("type({}) is {}", ref, type(ref.value))

    @functools.cached_property
    def _value(self) -> Value:  # type: ignore[override]
        return self.scope.feed(TensorType(self.dtype, ()), Feed(self.ref, self.keys))

    @property
    def dtype(self) -> Any:
        return _PYTHON.get(type(self.ref.value)) or self.ref.value.dtype

    @property
    def dims(self) -> tuple[()]:
        return ()

    def contents(self, use: str) -> Any:
        self.home()
        self.scope.seen[f"{', '.join(sorted(map(str, self.keys)))}, in {use},"] = repr(self.ref.value)
        return self.scope.pin(Ref(self.ref.name, self.ref.value))

    def __bool__(self) -> bool:
        return bool(self.scope.pin(self.scope.tape.compute("bool({})", self.ref)))

    def __copy__(self) -> Tensor:
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("is_integer", "bit_length", "bit_count", "as_integer_ratio", "numerator", "denominator"):
            return getattr(self.contents(f".{name}"), name)
        return super().__getattr__(name)

    def settled(self) -> Tensor:
        if self.dtype not in dtypes.INTEGERS:
            return self
        return as_tensor(expose(self.size_form(), self.scope), dtypes.I64)

    def size_form(self, is_wanted: bool = False) -> Dim:
        """It as a size: a symbolic one if it keeps changing or that `is_wanted`, and otherwise its present value."""
        recording, history = self.scope, self.scope.plan.history
        if not (is_wanted or any(map(history.keeps_changing, self.keys))) or any(map(recording.plan.pins, self.keys)):
            recording.fixed.update(self.keys)
            return int(self.contents("a size"))
        if self._as_size and not is_wanted:
            return self._as_size()
        if self.ref.value < 0:
            return -self._symbol(recording.tape.compute("-int({})", self.ref))
        return self._symbol(recording.tape.compute("int({})", self.ref))

    def _symbol(self, ref: Ref) -> Dim:
        self.scope.tape.guard("0 <= {} < 2**48", ref)
        return self.scope.symbol(ref, self.keys) if ref.value < 2**48 else int(self.contents("a size"))


@stand_in.register(int)
@stand_in.register(float)
@stand_in.register(complex)
@stand_in.register(np.generic)
def _number(value: Any, recording: Recording, ref: Ref) -> Any:
    plan = recording.plan
    if not is_constant(value):
        return stand_in.dispatch(object)(value, recording, ref)
    if not is_number(value) or type(value) is bool or plan.is_frozen or ref.role is Role.STATIC:
        return recording.pin(ref)
    varies = plan.history.varies(ref.path, value_key(value))
    if plan.pins(ref.path) or (ref.role is Role.STATE and not varies):
        recording.fixed.add(ref.path)
        return recording.pin(ref)
    recording.seen[ref.path] = (
        f"a Python {type(value).__name__}" if type(value) in _PYTHON else f"a {value.dtype} scalar"
    )
    return Number(recording, ref, frozenset([ref.path]))


def guard_range(recording: Recording, ref: Ref) -> None:
    """Serve only calls in which a number that enters the graph fits its dtype there."""
    if type(ref.value) is int:
        if not is_number(ref.value):
            raise RangeError(f"{ref.path or 'a Python int'} does not fit int64", "Make it a float.")
        recording.tape.guard("-2**63 <= {} < 2**63", ref)


def as_size(x: Any) -> Dim:
    return x.size_form() if isinstance(x, Number) else x.dim if isinstance(x, Size) else operator.index(x)


def _forwarded(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Deferred, other: Any) -> Any:
        return self.recording.hooks.on_tape(function, *((other, self) if is_reflected else (self, other)))

    return method


def _settling(function: Callable[..., Any], use: str) -> Callable[..., Any]:
    return lambda self, *others: function(self.contents(use), *others)


class Deferred:
    """A Python value that only the tape computes, such as text that is formatted from a traced number.

    It can be printed, stored, returned and built into more text. `kind` is its type.
    """

    def __init__(self, recording: Recording, ref: Ref, kind: type) -> None:
        self.recording, self.ref, self.kind = recording, ref, kind

    def contents(self, use: str) -> Any:
        if not self.ref.is_early:
            cause = f"{use} needs a {self.kind.__name__} that is made from traced values, and is not known yet"
            raise TraceError(cause, "Return it, and do that with the result.")
        self.recording.seen[f"text as {use}"] = repr(self.ref.value)
        return self.recording.pin(self.ref)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.kind, name)
        if self.kind is str and name in GIVE_TEXT:
            return functools.partial(self.recording.hooks.on_tape, method, self)
        return getattr(self.contents(f".{name}()"), name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.contents("a loop"))

    __add__, __radd__ = _forwarded(operator.add), _forwarded(operator.add, is_reflected=True)
    __mul__, __rmul__ = _forwarded(operator.mul), _forwarded(operator.mul, is_reflected=True)
    __eq__, __ne__ = _settling(operator.eq, "=="), _settling(operator.ne, "!=")
    __lt__, __gt__ = _settling(operator.lt, "<"), _settling(operator.gt, ">")
    __hash__, __bool__ = _settling(hash, "a key of a dict or a set"), _settling(bool, "a test")
    __len__, __contains__ = _settling(len, "len()"), _settling(operator.contains, "`in`")
    __getitem__, __format__ = _settling(operator.getitem, "a subscript"), _settling(format, "format()")
    __str__, __repr__ = _settling(str, "str()"), _settling(repr, "repr()")


def specimen(x: Any) -> Any:
    """A real value of the type of a traced one. Anything else is its own."""
    if isinstance(x, Tensor):
        return np.empty(0, x.dtype) if x.is_array else x.dtype.type(0).item() if x.weak else x.dtype.type(0)
    return 0 if type(x) is Size else x.kind() if type(x) is Deferred else x

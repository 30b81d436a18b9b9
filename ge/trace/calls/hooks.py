"""The hooks of `ge.trace.source.rewriter`, and the choice of how to make each call."""

from __future__ import annotations

import array
import enum
import functools
import operator
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ge.errors import TraceError, UnsupportedError
from ge.ops.core import Handle, Size, Tensor
from ge.ops.core.handle import HOOKS
from ge.ops.core.tensor import Method, UnsupportedAttributeError
from ge.trace.calls import natives, plain_arrays, taping
from ge.trace.calls.host_tasks import call_opaque, draw, require_unwritten
from ge.trace.calls.refusals import must_not_catch
from ge.trace.calls.special import HANDLERS, as_text, settled, specimen, unwrapped
from ge.trace.calls.taping import on_tape
from ge.trace.state.exports import Wrapper
from ge.trace.state.functions import guard_special_methods
from ge.trace.state.objects import Instance, StandIn, View, attributes_of, bind, find, new_object, state_of
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Deferred, Number
from ge.trace.state.tape import Ref
from ge.trace.state.values import STRUCTURAL, is_compiled, is_fixed, is_native, package_of

_NEED_THEIR_FRAME = (locals, eval, exec)
_EXTENSIBLE = STRUCTURAL | {"collections"}  # their classes written in C can be the bases of traced ones
_HARMLESS_OBJECTS = {"builtins", "functools", "types", "_weakref", "weakref", "_contextvars"}
_READ_BUFFERS = ("__getitem__", "__len__", "__iter__", "__contains__", "__eq__", "tolist", "tobytes", "decode")
_HOOKED_CLASSES = (type, super, object, float, int, str, range, map, filter)
_INDEXED = (np.ndarray, Tensor, type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid))
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii, -1: lambda x: x}


def _formatted(x: Any, conversion: int, spec: str) -> str:
    return format(_CONVERSIONS[conversion](x), spec)


def _makes_instances(kind: type) -> bool:
    return isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


class Hooked(Wrapper):
    """A function or a class, for code that has no source and so calls no hooks of its own."""

    def __init__(self, hooks: Hooks, wrapped: Any) -> None:
        object.__setattr__(self, "_state", (hooks, wrapped))

    @property
    def __call__(self) -> Any:  # no frame of ours comes between the caller and the call
        return state_of(self)[0].callee(self.wrapped)

    def __getattribute__(self, name: str) -> Any:
        hooks, wrapped = state_of(self)
        if name in ("wrapped", "__mro_entries__"):
            return wrapped if name == "wrapped" else lambda bases: (wrapped,)
        if name == "dtype" and isinstance(wrapped, type) and issubclass(wrapped, int | float | str | np.generic):
            return np.dtype(wrapped)  # so that NumPy takes it for one
        return Hooked if name == "__class__" else hooks.hooked(getattr(hooks.owner(wrapped), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(state_of(self)[0].owner(self.wrapped), name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self.wrapped == unwrapped(other))

    def __hash__(self) -> int:
        return hash(self.wrapped)

    def __or__(self, other: Any) -> Any:
        return self.wrapped | unwrapped(other)

    def __ror__(self, other: Any) -> Any:
        return other | self.wrapped

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, self.wrapped)


class Hooks:
    """What rewritten code and stand-ins call, for one recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.handled = HANDLERS.keys()
        self._hooked: dict[int, Hooked] = {}
        self.early, self.on_tape = partial(taping.early, recording), partial(on_tape, recording)
        self.draw, self.require_unwritten = partial(draw, recording), partial(require_unwritten, recording)
        self.guard_special_methods = partial(guard_special_methods, recording)
        self.once, self.effect = partial(taping.once, recording), partial(taping.effect, recording)

    # The rewriter's

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""
        recording, kind = self._recording, type(function)
        if issubclass(kind, Wrapper):
            return self.callee(function.wrapped)
        if kind is types.MethodType:
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if kind is partial:
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if id(function) not in HANDLERS:
            if issubclass(kind, StandIn) or not callable(function) or any(function is f for f in _NEED_THEIR_FRAME):
                return function
            if package_of(function) == "ge" or (kind is types.FunctionType and HOOKS in function.__globals__):
                return function
            if kind is types.FunctionType and not is_native(function):
                return recording.load_constant(function, function.__qualname__)
            if issubclass(kind, type) and not is_fixed(function):
                return partial(self._construct, function)
            if not is_fixed(kind) and not is_compiled(kind):
                return Instance(recording, function).special("__call__")
        return partial(natives.call, recording, function)

    def owner(self, x: Any) -> Any:
        """What to read or write an attribute of `x` through."""
        return View(_Traced(x)) if isinstance(x, Handle) else attributes_of(self._recording, x)

    def indexed(self, x: Any) -> Any:
        """What to read or write a subscript of `x` through."""
        return plain_arrays.Indexed(self._recording, x, sys._getframe(1)) if issubclass(type(x), _INDEXED) else x

    def made(self, x: Any) -> Any:
        """The result of an operator."""
        return plain_arrays.made(self._recording, x, sys._getframe(1)) if type(x) is np.ndarray else x

    def modulo(self, a: Any, b: Any) -> Any:
        return as_text(self._recording, operator.mod, a, b) if type(a) in (str, Deferred) else a % b

    def field(self, x: Any, conversion: int, spec: Any) -> Any:
        """What stands between braces in an f-string."""
        return as_text(self._recording, _formatted, x, conversion, spec)

    def text(self, *parts: Any) -> Any:
        return as_text(self._recording, "".join, parts)

    def same(self, a: Any, b: Any) -> bool:
        """`a is b`."""
        recording, (a, b) = self._recording, map(unwrapped, (a, b))
        if a is b or a is None or b is None:
            return a is b
        if type(specimen(a)) is type(specimen(b)) and isinstance(specimen(a), bool | np.bool_):
            return bool(a) is bool(b)
        first, second = (x.ref if type(x) is Number else recording.origin(x) for x in (a, b))
        return bool(first and second and recording.pin(recording.tape.compute("{} is {}", first, second)))

    def subject(self, x: Any, *classes: type) -> Any:
        """The subject of a `match` statement, whose patterns name `classes`."""
        x = settled(x)
        if any(
            isinstance(specimen(leaf), classes) for leaf in (taping.traced_in(self._recording, x) if classes else ())
        ):
            raise TraceError("a class pattern cannot match a traced value", "Use isinstance().")
        return x

    def caught(self) -> None:
        """Start an `except` block."""
        error = sys.exception()
        for each in error.exceptions if isinstance(error, BaseExceptionGroup) else [error]:
            if each and (refusal := must_not_catch(self._recording, each)):
                self._recording.swallowed = self._recording.swallowed or refusal
                raise refusal

    # The stand-ins'

    def hooked(self, x: Any) -> Any:
        """`x` for code that has no source. Python's containers and errors stay as they are, since syntax needs them."""
        if issubclass(kind := type(x), type):
            is_kept = package_of(x) in STRUCTURAL and x not in _HOOKED_CLASSES
            is_kept = is_kept or issubclass(x, BaseException | enum.Enum)
        else:
            is_traced = kind is types.FunctionType and HOOKS in x.__globals__
            is_kept = is_traced or not callable(x) or issubclass(kind, StandIn | Wrapper | partial | types.MethodType)
        if is_kept or package_of(x) == "ge":
            return x
        return self._hooked.setdefault(id(x), Hooked(self, x))

    def as_host_task(self, function: types.FunctionType) -> Any:
        """The stand-in for a library's function that could not be traced."""
        stub = functools.wraps(function)(lambda *args, **kwargs: call_opaque(self._recording, stub, args, kwargs))
        return stub

    def opaque_attribute(self, stand_in: Any, ref: Ref, name: str) -> Any:
        """An attribute of an object whose methods are not traced."""
        recording, kind = self._recording, type(ref.value)
        if not callable(getattr(kind, name, None)):
            found = recording.tape.compute("getattr({}, {}, {})", ref, name, AttributeError, path=ref.part(name))
            if (value := recording.load(found)) is AttributeError:
                raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
            return value
        package = package_of(kind)
        title = getattr(ref.value, "__name__", kind.__name__) if name == "__call__" else f"{kind.__name__}.{name}"
        is_buffer = issubclass(kind, bytearray | memoryview | array.array)  # an array of the run may look at it
        is_harmless = name in _READ_BUFFERS if is_buffer else package in _HARMLESS_OBJECTS or name == "__setattr__"
        if package in sys.stdlib_module_names and not is_harmless:
            raise UnsupportedError(f"{title} cannot be traced", "Call it outside the function.")
        return lambda *args, **kwargs: call_opaque(recording, Method(name), (stand_in, *args), kwargs, title)

    def outlives(self, root: Tensor) -> bool:
        """Whether `root` is the memory of an array from outside the call."""
        return any(item.tensor is root for item in self._recording.arrays)

    def apply(self, function: Any, traced: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return natives.apply(self._recording, function, traced, args, kwargs)

    # Calls

    def _construct(self, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        recording, meta = self._recording, type(kind)
        if issubclass(kind, enum.Enum):
            return kind(*map(settled, args), **kwargs)
        if isinstance(call := find(recording, meta.__mro__, "__call__"), types.FunctionType):
            return call(kind, *args, **kwargs)
        return self.instantiate(kind, *args, **kwargs)

    def instantiate(self, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        """`type.__call__`."""
        recording = self._recording
        codes = (getattr(getattr(kind, name), "__code__", None) for name in ("__new__", "__init__"))
        is_extension = any(_makes_instances(base) and package_of(base) not in _EXTENSIBLE for base in kind.__mro__)
        if is_extension or any(code in recording.plan.history.opaque for code in codes):
            return call_opaque(recording, kind, args, kwargs)
        new, init = (
            bind(recording, find(recording, kind.__mro__, name), None, kind) for name in ("__new__", "__init__")
        )
        made = new_object(recording, kind) if new is object.__new__ else self.callee(new)(kind, *args, **kwargs)
        if not issubclass(type(made), StandIn | BaseException):
            self.guard_special_methods(kind)
        if isinstance(made, kind) and init is not object.__init__:
            self.callee(init)(made, *args, **kwargs)
        return made


class _Flags:
    """The `flags` of a traced array. Its layout is known only if it is sure to be C-contiguous."""

    __slots__ = ("_array",)

    def __init__(self, array: Tensor) -> None:
        self._array = array
        array.scope.root.relies_on_flags = True

    def __getitem__(self, name: str) -> bool:
        return getattr(self, {"C": "c_contiguous", "W": "writeable"}.get(name, name.lower()))

    def __getattr__(self, name: str) -> bool:
        array = self._array
        if name == "writeable" and (array.read_only is None or array.read_only.startswith("NumPy")):
            return array.read_only is None
        if name in ("c_contiguous", "contiguous") and array.is_dense:
            return True
        raise UnsupportedAttributeError(f"flags.{name} of a traced array is not known", "Ask before the call.")


class _Traced:
    """The attributes of a traced value: those of the array or the number that it stands for."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def get(self, name: str) -> Any:
        handle, real = self._handle, specimen(self._handle)
        if name == "__class__":
            return type(real)
        if name == "__array_namespace__" and hasattr(real, name):
            return lambda **version: handle.scope.root.load_constant(np, "np")  # type: ignore[attr-defined]
        if name == "flags" and isinstance(handle, Tensor) and handle.is_array:
            return _Flags(handle)
        if isinstance(handle, Size):
            return getattr(handle.contents(f".{name}"), name)
        return getattr(handle, name)

    def set(self, name: str, value: Any = None) -> None:
        raise UnsupportedError(f"a traced value's {name} cannot be set", "Use .reshape() or x[...] = value.")

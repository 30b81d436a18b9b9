"""The hooks of `ge.trace.source.rewriter`, and the choice of how to make each call."""

from __future__ import annotations

import enum
import functools
import operator
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ge.errors import TraceError
from ge.ops.core import Handle, Tensor
from ge.ops.core.handle import HOOKS
from ge.ops.library.python_numbers import as_number
from ge.trace.calls import histories, natives, plain_arrays, taping
from ge.trace.calls.attributes import TracedAttributes, opaque_attribute
from ge.trace.calls.isolation import require_unwritten
from ge.trace.calls.opaque import call_opaque, draw
from ge.trace.calls.refusals import must_not_catch
from ge.trace.calls.sourceless import Hooked, needs_hooks
from ge.trace.calls.special import HANDLERS, as_text, settled, specimen, unwrapped
from ge.trace.calls.taping import on_tape
from ge.trace.state.exports import Wrapper
from ge.trace.state.merged import Maybe
from ge.trace.state.objects import Instance, StandIn, View, attributes_of, bind, find, new_object
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Deferred, Number
from ge.trace.state.untraced import guard_special_methods
from ge.trace.state.values import STRUCTURAL, is_compiled, is_fixed, is_native, package_of

_NEED_THEIR_FRAME = (locals, eval, exec)
_EXTENSIBLE = STRUCTURAL | {"collections"}  # their classes written in C can be the bases of traced ones
_INDEXED = (np.ndarray, Tensor, type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid))
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii, -1: lambda x: x}


def _formatted(x: Any, conversion: int, spec: str) -> str:
    return format(_CONVERSIONS[conversion](x), spec)


def _makes_instances(kind: type) -> bool:
    return isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


class Hooks:
    """What rewritten code and stand-ins call, for one recording."""

    flow: Any  # the hooks of branches and loops

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.handled = HANDLERS.keys()
        self._hooked: dict[int, Hooked] = {}
        self.early, self.on_tape = partial(taping.early, recording), partial(on_tape, recording)
        self.draw, self.require_unwritten = partial(draw, recording), partial(require_unwritten, recording)
        self.guard_special_methods = partial(guard_special_methods, recording)
        self.opaque_attribute = partial(opaque_attribute, recording)
        self.once, self.effect = partial(taping.once, recording), partial(taping.effect, recording)

    # For rewritten code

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
        return View(TracedAttributes(x)) if isinstance(x, Handle) else attributes_of(self._recording, x)

    def indexed(self, x: Any) -> Any:
        """What to read or write a subscript of `x` through."""
        return plain_arrays.Indexed(self._recording, x, sys._getframe(1)) if issubclass(type(x), _INDEXED) else x

    def made(self, x: Any) -> Any:
        """The result of an operator, or a list that is written out."""
        if type(x) is list:
            return histories.made(self._recording, x, sys._getframe(1))
        return plain_arrays.made(self._recording, x, sys._getframe(1)) if type(x) is np.ndarray else x

    def modulo(self, a: Any, b: Any) -> Any:
        return as_text(self._recording, operator.mod, a, b) if type(a) in (str, Deferred) else a % b

    def field(self, x: Any, conversion: int, spec: Any) -> Any:
        """What stands between braces in an f-string."""
        return as_text(self._recording, _formatted, x, conversion, spec)

    def text(self, *parts: Any) -> Any:
        return as_text(self._recording, "".join, parts)

    def distinct(self, a: Any, b: Any) -> Any:
        """`a is not b`."""
        is_same = self.same(a, b)
        return not is_same if type(is_same) is bool else is_same ^ True

    def same(self, a: Any, b: Any) -> Any:
        """`a is b`."""
        recording, (a, b) = self._recording, map(unwrapped, (a, b))
        for x, other in ((a, b), (b, a)):
            if type(x) is Maybe and other is None and x.otherwise is None:
                return as_number(~x.is_set)
            if isinstance(x, Tensor) and x is not other and other is not None:
                recording.stager.require_identity(x)
        if a is b or a is None or b is None:
            return a is b
        if type(specimen(a)) is type(specimen(b)) and isinstance(specimen(a), bool | np.bool_):
            return bool(a) is bool(b)
        first, second = (x.ref if type(x) is Number else recording.origin(x) for x in (a, b))
        return bool(first and second and recording.pin(recording.tape.compute("{} is {}", first, second)))

    def subject(self, x: Any, *classes: type) -> Any:
        """The subject of a `match` statement, whose patterns name `classes`."""
        x = settled(x)
        traced = taping.traced_in(self._recording, x) if classes else ()
        if any(isinstance(specimen(leaf), classes) for leaf in traced):
            raise TraceError("a class pattern cannot match a traced value", "Use isinstance().")
        return x

    def caught(self) -> None:
        """Start an `except` block."""
        error = sys.exception()
        self._recording.stager.before_handler(error)
        for each in error.exceptions if isinstance(error, BaseExceptionGroup) else [error]:
            if each and (refusal := must_not_catch(self._recording, each)):
                self._recording.swallowed = self._recording.swallowed or refusal
                raise refusal

    # For stand-ins and handles

    def hooked(self, x: Any) -> Any:
        """`x` for code that has no source."""
        return self._hooked.setdefault(id(x), Hooked(self, x)) if needs_hooks(x) else x

    def as_host_task(self, function: types.FunctionType) -> Any:
        """The stand-in for a library's function that could not be traced."""
        stub = functools.wraps(function)(lambda *args, **kwargs: call_opaque(self._recording, stub, args, kwargs))
        return stub

    def outlives(self, root: Tensor) -> bool:
        """Whether `root` is the memory of an array from outside the call."""
        return any(item.tensor is root for item in self._recording.arrays)

    def apply(self, function: Any, traced: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return natives.apply(self._recording, function, traced, args, kwargs)

    # Making objects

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

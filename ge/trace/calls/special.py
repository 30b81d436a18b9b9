"""The functions of Python and its libraries that would see through a stand-in, or that have an effect."""

from __future__ import annotations

import builtins
import copy
import datetime
import importlib
import itertools
import logging
import operator
import os
import pprint
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge.errors import GEError, TraceError, UnsupportedError
from ge.ops.core import Handle, Size, Tensor
from ge.ops.core.handle import function_name
from ge.ops.core.tensor import expose
from ge.trace.calls.opaque import call_opaque
from ge.trace.calls.plain_arrays import Range, new_range
from ge.trace.calls.taping import effect, on_tape, replay, traced_in, user_frame
from ge.trace.state import scalars
from ge.trace.state.containers import Lazy
from ge.trace.state.exports import Moment, Wrapper, leaves
from ge.trace.state.modules import namespace
from ge.trace.state.objects import Instance, StandIn, Super, View, attributes_of, new_object, state_of
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Deferred, Number
from ge.trace.state.streams import Stream
from ge.trace.state.values import ABSENT, is_fixed

# By the function's id. Each takes the recording first, and may decline with NotImplemented.
HANDLERS: dict[int, Callable[..., Any]] = {}


def handles(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register


def unwrapped(x: Any) -> Any:
    if type(x) is tuple and any(issubclass(type(item), Wrapper | tuple) for item in x):
        return tuple(map(unwrapped, x))
    return x.wrapped if issubclass(type(x), Wrapper) else x


def specimen(x: Any) -> Any:
    """A real value of the type that `x` stands for. A stand-in for an object already passes for one."""
    return range(0) if type(x) is Range else scalars.specimen(unwrapped(x))


def settled(x: Any) -> Any:
    """`x`, or its value if the prologue knows that."""
    is_known = isinstance(x, Number | Size) or (type(x) is Deferred and x.ref.is_early)
    return x.contents("a test") if is_known else x


# Types and attributes


@handles(isinstance)
def _isinstance(recording: Recording, x: Any, classes: Any) -> bool:
    recording.stager.require_type(x)
    is_ours = isinstance(classes, type) and issubclass(classes, Handle)
    return isinstance(x if is_ours else specimen(x), classes)


@handles(type)
def _type(recording: Recording, x: Any, *definition: Any) -> Any:
    if definition:
        return NotImplemented
    recording.stager.require_type(x)
    kind = x.__class__ if issubclass(type(x), StandIn | Lazy | Stream) else type(specimen(x))
    return type(sys) if issubclass(kind, type(sys)) else kind


@handles(np.isscalar)
def _isscalar(recording: Recording, element: Any) -> bool:
    return bool(np.isscalar(specimen(element)))


@handles(np.iterable)
def _iterable(recording: Recording, y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Tensor) else issubclass(type(y), Lazy) or bool(np.iterable(specimen(y)))


@handles(hasattr)
def _hasattr(recording: Recording, x: Any, name: Any) -> bool:
    return _or_default(attributes_of(recording, specimen(x)), name, ABSENT) is not ABSENT


@handles(getattr)
def _getattr(recording: Recording, x: Any, name: Any, *default: Any) -> Any:
    if default and isinstance(x, Handle | Deferred) and not _hasattr(recording, x, name):
        return default[0]
    return _or_default(recording.hooks.owner(x), name, *default)


def _or_default(owner: Any, name: Any, *default: Any) -> Any:
    try:
        return getattr(owner, settled(name))
    except AttributeError as error:
        if not default or isinstance(error, GEError):  # a refusal does not mean that it is not there
            raise
        return default[0]


@handles(setattr)
def _setattr(recording: Recording, x: Any, name: Any, value: Any) -> None:
    setattr(attributes_of(recording, x), settled(name), value)


@handles(delattr)
def _delattr(recording: Recording, x: Any, name: Any) -> None:
    delattr(attributes_of(recording, x), settled(name))


def _on_stand_ins(function: Any, method: Callable[..., Any]) -> None:
    """Handle one of `object`'s methods, for the objects whose real ones it must not touch."""

    @handles(function)
    def handler(recording: Recording, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return method(state_of(x), *args, **kwargs) if issubclass(type(x), StandIn) else NotImplemented


_on_stand_ins(object.__getattribute__, Instance.plain_get)
_on_stand_ins(object.__setattr__, Instance.plain_set)
_on_stand_ins(object.__delattr__, Instance.plain_set)
_on_stand_ins(object.__init__, lambda state: None)
_on_stand_ins(dir, lambda state: sorted({*dir(state.kind), *state.variables}))


@handles(object.__new__)
def _new(recording: Recording, kind: type) -> Any:
    return new_object(recording, kind)


@handles(super)
def _super(recording: Recording, *args: Any) -> Any:
    if not args:
        frame = user_frame()
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return View(Super(recording, *map(unwrapped, args)))


@handles(vars)
def _vars(recording: Recording, *x: Any) -> Any:
    return vars(attributes_of(recording, *x)) if x else user_frame().f_locals


@handles(id)
def _id(recording: Recording, x: Any) -> Any:
    ref = recording.origin(x)
    return id(x) if ref is None else recording.pin(recording.tape.compute("id({})", ref, path=f"id({ref.path})"))


@handles(copy.copy)
def _copy(recording: Recording, x: Any) -> Any:
    if issubclass(type(x), StandIn):
        return x.__copy__() if hasattr(x, "__copy__") else state_of(x).copy()
    return x.copy() if issubclass(type(x), Lazy) else _copied(copy.copy, x)


def _copied(function: Callable[..., Any], x: Any, *memo: Any) -> Any:
    if issubclass(type(x), Stream):
        raise UnsupportedError(f"a {x.__class__.__name__} cannot be copied in a traced function", "Copy it outside.")
    return x if type(x) is Deferred else function(x, *memo)


@handles(copy.deepcopy)
def _deepcopy(recording: Recording, x: Any, memo: Any = None) -> Any:
    memo = {} if memo is None else memo
    part = partial(_deepcopy, recording, memo=memo)
    if id(x) in memo:
        return memo[id(x)]
    if issubclass(type(x), StandIn):
        if hasattr(x, "__deepcopy__"):
            return x.__deepcopy__(memo)
        return state_of(x).copy(part, partial(memo.__setitem__, id(x)))
    if x.__class__ not in (list, dict, tuple):
        return _copied(copy.deepcopy, x, memo)
    memo[id(x)] = x.__class__(map(part, x.items() if isinstance(x, dict) else x))
    memo.setdefault(id(memo), []).append(x)  # its id must stay taken
    return memo[id(x)]


@handles(importlib.import_module)
def _import_module(recording: Recording, name: str, package: str | None = None) -> Any:
    return recording.load_constant(importlib.import_module(name, package), name)


@handles(globals)
def _globals(recording: Recording) -> Any:
    return user_frame().f_globals.as_dict()  # type: ignore[attr-defined]


# Sizes


@handles(len)
def _len(recording: Recording, x: Any) -> Any:
    if isinstance(x, Tensor) and x.ndim:
        return expose(x.dims[0], x.scope)
    if issubclass(type(x), StandIn) and hasattr(type(x), "__len__"):
        return state_of(x).special("__len__")()
    return x.__len__() if issubclass(type(x), Lazy) else len(x)


handles(range)(new_range)


@handles(np.empty)
def _empty(recording: Recording, *args: Any, **kwargs: Any) -> Any:
    return recording.hooks.callee(np.zeros)(*args, **kwargs)  # no leftovers of the heap enter a graph


@handles(np.ndarray)
def _ndarray(recording: Recording, shape: Any, dtype: Any = float, *others: Any, **named: Any) -> Any:
    return NotImplemented if others or named else _empty(recording, shape, dtype)


@handles(np.empty_like)
def _empty_like(recording: Recording, prototype: Any, *args: Any, **kwargs: Any) -> Any:
    return recording.hooks.callee(np.zeros_like)(prototype, *args, **kwargs)


@handles(np.fromiter)
def _fromiter(recording: Recording, iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = list(itertools.islice(iter, None if (count := settled(count)) < 0 else count))
    is_whole = traced_in(recording, items) and count in (-1, len(items)) and not np.dtype(dtype).shape
    return recording.hooks.callee(np.array)(items, dtype) if is_whole else np.fromiter(items, dtype, count)


@handles(np.ndenumerate)
def _ndenumerate(recording: Recording, arr: Any) -> Any:
    return ((at, arr[at]) for at in np.ndindex(*map(int, arr.shape))) if isinstance(arr, Tensor) else NotImplemented


class _Broadcast:
    """`np.broadcast` of traced arrays."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays, self.numiter = arrays, len(arrays)
        self.shape, self.size, self.ndim, self.nd = arrays[0].shape, arrays[0].size, arrays[0].ndim, arrays[0].ndim

    def __iter__(self) -> Iterator[Any]:
        return zip(*(x.flat for x in self._arrays), strict=True)


@handles(np.broadcast)
def _broadcast(recording: Recording, *arrays: Any) -> Any:
    is_traced = traced_in(recording, arrays)
    return _Broadcast(recording.hooks.callee(np.broadcast_arrays)(*arrays)) if is_traced else NotImplemented


@handles(np.errstate, np.seterr)
def _errstate(recording: Recording, *given: Any, **modes: Any) -> Any:
    if not {"raise", "call", "log"}.isdisjoint(mode for mode in (*given, *modes.values()) if isinstance(mode, str)):
        raise UnsupportedError("kernels do not report floating-point errors", "Test the result with np.isfinite.")
    return NotImplemented


@handles(np.geterr)
def _geterr(recording: Recording) -> Any:
    recording.tape.guard("{}() == {}", np.geterr, recording.error_modes)
    return NotImplemented


# Text and effects


def _may_look_different(recording: Recording, x: Any) -> bool:
    """Whether the text of `x` depends on print options, or on the attributes of a class."""
    is_users_class = isinstance(x, type) and not is_fixed(x) and x not in recording.local_classes
    return not recording.plan.is_frozen and (type(x) is np.ndarray or is_users_class)


def as_text(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that makes text: on the tape, if it is given an array or a traced value."""
    found = leaves(recording, (args, kwargs), Moment.NOW)
    if any(issubclass(type(x), Handle | Deferred) or _may_look_different(recording, x) for x in found):
        return on_tape(recording, function, *args, **kwargs)
    return function(*args, **kwargs)


def _each(handler: Callable[..., Any], *functions: Any) -> None:
    """Handle each of `functions` with `handler`, which is given the function too."""

    def handle(function: Any, recording: Recording, /, *args: Any, **kwargs: Any) -> Any:
        return handler(recording, function, *args, **kwargs)

    HANDLERS.update({id(function): partial(handle, function) for function in functions})


@handles(print)
def _print(recording: Recording, *args: Any, **kwargs: Any) -> None:
    if (redirected := dict.get(namespace(recording, vars(sys)), "stdout", ABSENT)) is not ABSENT:
        kwargs.setdefault("file", redirected)
    effect(recording, "prints", print, *args, **kwargs)


@handles(warnings.warn)
def _warn(recording: Recording, message: Any, category: Any = None, stacklevel: int = 1, **others: Any) -> None:
    if recording.plan.is_frozen or warnings.filters is not recording.warning_filters:  # the function filters it itself
        if recording.stager.regions and not recording.plan.is_frozen:  # this way may not be the one that is taken
            recording.stager.regions[-1].give_up("it warns under filters of the function's own")
        warnings.warn(message if type(message) is not Deferred else "", category, stacklevel + 2)
    else:
        replay(recording, "warns", user_frame(stacklevel), warnings.warn, (message, category), {})


def _as_effect(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> None:
    effect(recording, f"calls {function_name(function)}", function, *args, **kwargs)


def _at_each_call(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is not logging.getLogger and any(
        what.startswith(("calls np.save", "writes")) for what in recording.effects
    ):
        raise TraceError(f"{function_name(function)} would read before the function's writes are made", "Read first.")
    return call_opaque(recording, function, args, kwargs)


def _share_memory(recording: Recording, function: Any, a: Any, b: Any, /, *effort: Any, **named: Any) -> Any:
    """Whether two arrays share memory, where their origins settle that."""
    first, second = recording.origin(a), recording.origin(b)
    if first and second:
        return recording.pin(recording.tape.compute("{}({}, {})", function, first, second))
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return function(a, b)
    roots = [x.root if isinstance(x, Tensor) else x for x in (a, b)]
    if a is b and a.is_array:
        return bool(a.size)
    is_own = [isinstance(x, Tensor) and x.plain is None and not recording.hooks.outlives(x) for x in roots]
    if roots[0] is not roots[1] and any(is_own):
        return False
    raise TraceError(f"{function_name(function)} needs the addresses of views", "Ask before the call.")


def _refused(why: str, remedy: str, recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    raise TraceError(f"{function.__name__}() {why}", remedy)


def _settling(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make an object that holds its arguments and passes for a constant."""
    if traced := traced_in(recording, (args := tuple(map(settled, args)), kwargs)):
        traced[0].contents(f"{function.__name__}()")
    return function(*args, **kwargs)


_each(_settling, datetime.timedelta, datetime.date, datetime.datetime)
_each(_settling, operator.itemgetter, operator.attrgetter, operator.methodcaller, os.fspath)
_each(on_tape, np.get_printoptions)
_each(as_text, str, repr, ascii, format, np.array2string, np.array_str, np.array_repr)
_each(
    _as_effect,
    time.sleep,
    np.save,
    np.savez,
    np.savez_compressed,
    np.savetxt,
    np.set_printoptions,
    pprint.pprint,
    pprint.pp,
)
_each(_as_effect, logging.debug, logging.info, logging.warning, logging.error, logging.critical, logging.log)
_each(_at_each_call, np.load, np.loadtxt, np.genfromtxt, np.fromfile, np.memmap, logging.getLogger)
_each(_share_memory, np.shares_memory, np.may_share_memory)
_each(partial(_refused, "cannot be traced", "Pass in the open file, or what was read."), builtins.open, builtins.input)

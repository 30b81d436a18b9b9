"""Calling what is not traced into: Python's built-ins, NumPy's functions, and other compiled code."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ge.errors import DTypeError, UnsupportedError
from ge.graph import Expr, dims
from ge.graph.dtypes import as_dtype
from ge.ops.core import Handle, Size, Tensor
from ge.ops.core.handle import FUNCTIONS, HOOKS, MissingFunctionError
from ge.ops.core.tensor import Method, PlainArrayError, is_weak
from ge.ops.library.promotion import as_array, convert
from ge.trace.calls import histories
from ge.trace.calls.arithmetic import ON_SCALARS
from ge.trace.calls.opaque import call_opaque, name_of
from ge.trace.calls.plain_arrays import as_operand, as_python_int, birthplace, made
from ge.trace.calls.special import HANDLERS, as_text, settled, unwrapped
from ge.trace.calls.taping import OPERATORS, effect, is_early, on_tape, traced_in, user_frame
from ge.trace.numpy.layouts import note_order
from ge.trace.numpy.views import as_base
from ge.trace.state.containers import opened
from ge.trace.state.exports import Moment, leaves
from ge.trace.state.objects import BUILT_IN_METHODS, StandIn, state_of
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import GIVE_TEXT, Deferred, Number, is_number, specimen
from ge.trace.state.tape import Ref, Role
from ge.trace.state.values import PURE, is_native, is_traced_as_written, package_of

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_MAKE_TEXT = {"json", "pprint", "reprlib", "textwrap", "string"}
_CALL_THEIR_FIRST = (map, filter, functools.reduce, itertools.starmap)
_CONVERSIONS = (np.array, np.asarray, np.asanyarray)
_TAKE_SEQUENCES = (np.zeros, np.ones, np.full, *histories.JOINS, np.dstack, np.column_stack, np.block, np.select)
_OPERANDS = (Handle, Expr, np.ndarray, np.generic, int, float, complex, list, tuple, range)
_LIKE_FUNCTIONS = ("max", "min", "argmax", "argmin", "argsort", "prod", "cumprod", "choose", "searchsorted")  # methods
_LONGEST_LIST = 256
_NEED_ONLY_OPERATORS = ("prod", "floor", "ceil", "trunc")  # of `math`


def call(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` in the way that suits its package and its operands."""
    args, kwargs = tuple(map(unwrapped, args)), {name: unwrapped(x) for name, x in kwargs.items()}
    handler = HANDLERS.get(id(function))
    if not handler or (result := handler(recording, *args, **kwargs)) is NotImplemented:
        result = _by_package(recording, function, args, kwargs)
    is_code = type(result) in (types.ModuleType, types.FunctionType)
    if is_code and not is_native(result) and not recording.origin(result):
        return recording.load_constant(result, result.__name__)
    result = made(recording, result, frame := user_frame())
    result = histories.made(recording, result, frame) if function is list else result
    return result if HOOKS in frame.f_code.co_names else recording.hooks.hooked(result)


def _is_among(function: Any, known: tuple[Any, ...]) -> bool:
    return any(function is each for each in known)


def _by_package(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    for way in (_call_method, _call_foreign, histories.combined, _call_pure):
        if (result := way(recording, function, args, kwargs)) is not NotImplemented:
            return result
    if args and _is_among(function, _CALL_THEIR_FIRST):
        args = (recording.hooks.callee(args[0]), *args[1:])
    if "key" in kwargs and function is not dict:
        kwargs["key"] = recording.hooks.callee(kwargs["key"])
    return function(*map(opened, args), **kwargs)


# Each of these declines with NotImplemented. What they all decline is called as it is, on the stand-ins.


def _call_method(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call one of the methods of built-in classes that would see through a stand-in, or that have an effect."""
    is_unbound = isinstance(function, BUILT_IN_METHODS) and bool(args)
    instance, rest = (args[0], args[1:]) if is_unbound else (getattr(function, "__self__", None), args)
    if type(function) is operator.attrgetter:
        return function(*map(recording.hooks.owner, args))
    if function is type.__call__:
        return recording.hooks.instantiate(*args, **kwargs)
    if type(instance) is np.ndarray and function.__name__ in ("tofile", "dump"):
        return effect(recording, "writes a file", Method(function.__name__), instance, *rest, **kwargs)
    if is_unbound and issubclass(type(instance), StandIn) and function.__objclass__ is not object:
        return call_opaque(recording, function, args, kwargs)
    if (type(instance) is str or package_of(function) in _MAKE_TEXT) and function.__name__ in GIVE_TEXT:
        listed = (list(x) if isinstance(x, types.GeneratorType | map) else x for x in args)
        return as_text(recording, function, *listed, **kwargs)
    return function(*map(settled, args), **kwargs) if type(instance) is str else NotImplemented


def _call_foreign(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call compiled code of which nothing is known. That of the standard library deals with the outside world."""
    if is_native(function) or (package := package_of(function)) in ("collections", "functools"):
        return NotImplemented
    if package in sys.stdlib_module_names and package not in ("random", "_random"):
        raise UnsupportedError(f"{name_of(function)} cannot be traced", "Call it outside the function.")
    return call_opaque(recording, function, args, kwargs)


def _call_pure(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call a function of arrays or numbers."""
    if (package := package_of(function)) in ("numpy", "ml_dtypes"):
        if args and not _is_among(function, _TAKE_SEQUENCES):
            args = (as_operand(recording, args[0]), *args[1:])
        return _call_numpy(recording, function, args, kwargs)
    if function is bool and len(args) == 1 and not isinstance(args[0], Handle):
        return bool(args[0])  # a container's items do not matter
    if _is_among(function, (min, max)) and len(args) == 1 and isinstance(args[0], Iterator):
        return call(recording, function, list(args[0]), **kwargs)
    is_pure = package in PURE or _is_among(function, (float, int, bool, complex, min, max))
    return _call_python(recording, function, args, kwargs) if is_pure else NotImplemented


def _call_python(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call one of Python's pure functions on traced values."""
    if "key" in kwargs or getattr(function, "__name__", "") in _NEED_ONLY_OPERATORS:
        return NotImplemented
    if not (traced := traced_in(recording, (args, kwargs))):
        return NotImplemented
    if all(is_early(recording, x) for x in traced) and not (function is int and isinstance(args[0], Size)):
        return on_tape(recording, function, *args, **kwargs)
    are_numbers = function in (min, max) or all(isinstance(x, Handle | np.ndarray) or is_number(x) for x in args)
    rule = ON_SCALARS.get(function) if are_numbers else None
    if rule and (result := rule(*args, **kwargs)) is not NotImplemented:
        return result
    return NotImplemented if package_of(function) == "builtins" else call_opaque(recording, function, args, kwargs)


def _call_numpy(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call one of NumPy's on traced values. By itself it would dispatch only on a traced array in the right place."""
    args = tuple(settled(x) if type(x) is Deferred else list(x) if isinstance(x, deque) else x for x in args)
    is_converted = args and _is_among(function, _CONVERSIONS) and issubclass(type(args[0]), StandIn)
    if is_converted and hasattr(type(args[0]), "__array__") and not state_of(args[0]).is_opaque:
        args = (args[0].__array__(), *args[1:])
    found = list(leaves(recording, (args, kwargs), Moment.NOW))
    handles = [x for x in found if issubclass(type(x), Handle)]
    has_foreign = any(issubclass(type(x), StandIn) and state_of(x).is_opaque for x in found)
    if has_foreign and (not handles or _is_among(function, _CONVERSIONS)):
        return call_opaque(recording, function, args, kwargs)
    if not handles:
        return NotImplemented
    instance = getattr(function, "__self__", None)
    if isinstance(instance, np.ndarray | np.generic):
        traced = as_base(instance) if isinstance(instance, np.ndarray) else as_array(instance)
        return getattr(traced, function.__name__)(*args, **kwargs)
    if isinstance(function, BUILT_IN_METHODS) and isinstance(args[0], Tensor):
        return getattr(args[0], function.__name__)(*args[1:], **kwargs)
    if isinstance(function, np.ufunc) or isinstance(instance, np.ufunc):
        count = function.nin if isinstance(function, np.ufunc) else 2 if function.__name__ == "outer" else 1
        inputs = (as_array(x) if isinstance(x, list | tuple) and traced_in(recording, x) else x for x in args[:count])
        return function(*inputs, *args[count:], **kwargs)
    if isinstance(function, Hashable) and function in FUNCTIONS:
        kwargs.pop("like", None)
        return handles[0]._call(function, *args, **kwargs)
    if isinstance(function, type) and not issubclass(function, np.generic):
        return NotImplemented
    if all(is_early(recording, x) for x in handles):
        return on_tape(recording, function, *args, **kwargs)
    if isinstance(function, type):
        return convert(args[0], as_dtype(function)).detached()
    return _by_numpy(recording, function, args, kwargs)


def apply(recording: Recording, function: Any, traced: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Apply one of NumPy's functions or methods, or an operator, that has been dispatched to a handle."""
    is_operator = function is operator.call
    operands = args[1:] if is_operator else args
    if is_operator and any(_takes_over(x, operands) for x in operands):
        return NotImplemented
    if is_operator and _moves_with_loop(operands):
        return OPERATORS[args[0]](*map(as_python_int, operands))
    if not kwargs and _keeps_scalars(function) and all(_is_early_scalar(recording, x) for x in operands):
        return on_tape(recording, OPERATORS[args[0]] if is_operator else function, *operands)
    if function is operator.getitem and type(args[1]) is int and (drawn := _drawn_integers(recording, args[0])):
        item = recording.tape.compute("{}[{}]", drawn, args[1], path=drawn.part(args[1]), role=Role.DRAWN)
        return recording.load(item)
    if function == Method("tolist") and not recording.plan.is_frozen and not _is_short(args[0]):
        return Deferred(recording, on_tape(recording, function, *args).ref, list)
    is_known = True  # and so free of effects
    try:
        result = traced(*args, **kwargs)
    except (MissingFunctionError, DTypeError) as error:
        if (is_known := isinstance(error, DTypeError)) and not _has_complex(recording, (args, kwargs)):
            raise
        result = _by_numpy(recording, function, args, kwargs)
    if is_known:
        note_order(result if isinstance(result, list | tuple) else [result], function, args, kwargs)
    if not is_operator:
        _note_views(recording, result, (function, args, kwargs))
    return result


def _has_complex(recording: Recording, x: Any) -> bool:
    """Whether an op may have declined `x` for being complex, which NumPy takes in more places."""
    found = (specimen(leaf) for leaf in leaves(recording, x, Moment.NOW))
    return any(isinstance(leaf, np.ndarray | np.generic | complex) and np.iscomplexobj(leaf) for leaf in found)


def _by_numpy(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Make a call that has no traced form: trace NumPy's own source if that suits, or else let NumPy run it."""
    if function is operator.call:
        function, args = args[0], args[1:]
    if isinstance(function, Method) and function.name in _LIKE_FUNCTIONS:
        function = getattr(np, function.name)
    source = getattr(function, "__wrapped__", function)
    if is_traced_as_written(source) and source.__code__ not in recording.plan.history.opaque:
        return recording.hooks.callee(source)(*args, **kwargs)
    return call_opaque(recording, function, args, kwargs)


def _moves_with_loop(operands: Args) -> bool:
    """Whether they are a loop's counter and a Python int from the prologue, whose sum must be a size too."""
    has_counter = any(isinstance(x, Size) and dims.local_sizes(x.dim) for x in operands)
    return has_counter and any(isinstance(x, Number) and type(x.ref.value) is int for x in operands)


def _drawn_integers(recording: Recording, x: Any) -> Ref | None:
    """The vector of integers in the prologue that `x` is, if it has just been drawn. Its items may be positions."""
    feed = recording.feeds.get(x.value) if x.ndim == 1 and x.dtype.kind in "iu" else None
    return feed.ref if feed and feed.ref.role is Role.DRAWN and isinstance(x.dims[0], int) and _is_short(x) else None


def _is_short(x: Tensor) -> bool:
    """Whether `x` has so few elements that each can be a traced number."""
    return isinstance(size := x.value.type.size, int) and size <= _LONGEST_LIST


def _takes_over(x: Any, operands: Args) -> bool:
    """Whether Python would leave an operator to the object `x`, rather than to the array or number that it meets."""
    if issubclass(kind := type(x), _OPERANDS):
        return False
    defers = kind.__array_ufunc__ is None if hasattr(kind, "__array_ufunc__") else hasattr(kind, "__array_priority__")
    return defers or any(map(is_weak, operands))


def _keeps_scalars(function: Any) -> bool:
    if isinstance(function, Method):
        return function.name in ("item", "astype", "round")
    return function is operator.call or isinstance(function, np.ufunc) or package_of(function) in ("builtins", "math")


def _is_early_scalar(recording: Recording, x: Any) -> bool:
    return is_early(recording, x) if isinstance(x, Handle) else isinstance(x, int | float | complex | np.generic | type)


def _note_views(recording: Recording, result: Any, made_by: tuple[Any, Args, Kwargs]) -> None:
    """Keep with each new view the call that made it, which the epilogue repeats if the view gets out."""
    _, args, kwargs = made_by
    are_several = isinstance(result, list | tuple)
    given = [item for x in (*args, *kwargs.values()) for item in (x if type(x) is tuple else [x])]  # `out` is a tuple
    for position, x in enumerate(result if are_several else [result]):
        if isinstance(x, Tensor) and x.view_of and not any(x is operand for operand in given):
            x.view_of.recipe = (*made_by, position if are_several else None)
            if birthplace(recording, x.root.plain):  # the view must see later writes to it
                raise PlainArrayError(x.root.plain)

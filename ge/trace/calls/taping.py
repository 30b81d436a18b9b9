"""Calls that the tape makes: of pure functions on numbers and text, and of those that only have an effect."""

from __future__ import annotations

import builtins
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ge.errors import is_library_file
from ge.graph import Dim, dims
from ge.ops.core import Handle, Size, Tensor, guards, suspended
from ge.ops.core.handle import is_traced
from ge.ops.core.tensor import Method
from ge.trace import trees
from ge.trace.state.exports import Exporter, Moment, leaves
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Deferred, Number, as_size, is_number, specimen
from ge.trace.state.streams import once as once_per_call
from ge.trace.state.tape import Ref, Role
from ge.trace.state.values import is_constant

OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    getattr(np, ufunc): getattr(operator, name)
    for ufunc, name in (
        pair.split(":")
        for line in (
            "add:add subtract:sub multiply:mul true_divide:truediv floor_divide:floordiv remainder:mod",
            "bitwise_and:and_ bitwise_or:or_ bitwise_xor:xor left_shift:lshift right_shift:rshift matmul:matmul",
            "less:lt less_equal:le greater:gt greater_equal:ge equal:eq not_equal:ne",
            "negative:neg positive:pos absolute:abs invert:invert",
        )
        for pair in line.split()
    )
} | {np.power: pow}  # it takes a modulus too
_ON_SIZES: dict[Any, Callable[..., Dim]] = {
    **{function: function for function in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{int: lambda size: size, min: dims.minimum, max: dims.maximum},
}
_TRAMPOLINE = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


def traced_in(recording: Recording, x: Any) -> list[Any]:
    """The traced values within `x`."""
    return [leaf for leaf in leaves(recording, x, Moment.NOW) if issubclass(type(leaf), Handle | Deferred)]


def is_early(recording: Recording, x: Any) -> bool:
    """Whether the prologue knows the traced value `x`."""
    if isinstance(x, Size):
        return not recording.plan.is_frozen and all(s.name in recording.symbols for s in dims.symbols(x.dim))
    return isinstance(x, Number | Deferred) and x.ref.is_early


def early(recording: Recording, x: Any) -> Ref | None:
    """`x` in the prologue, if it is known there."""
    is_known = all(is_early(recording, leaf) for leaf in traced_in(recording, x))
    return Exporter(recording, Moment.EARLY)(x) if is_known else None


def _keys(recording: Recording, traced: Iterable[Any]) -> frozenset[Hashable]:
    parts = (recording.size_keys(x.dim) if isinstance(x, Size) else x.keys for x in traced if type(x) is not Deferred)
    return frozenset().union(*parts)


def _as_size(function: Any, args: tuple[Any, ...]) -> Callable[[], Dim] | None:
    """How the result follows from its operands as sizes, so that `n + 1` is known to be one more than `n`."""
    if not all(isinstance(x, Size | int) or (isinstance(x, Number) and x.dtype.kind == "i") for x in args):
        return None
    if function in (operator.floordiv, operator.mod) and type(args[1]) is int and args[1] > 0:
        return lambda: function(as_size(args[0]), args[1])
    is_known = any(function is known for known in _ON_SIZES) and len(args) <= 2
    return (lambda: _ON_SIZES[function](*map(as_size, args))) if is_known else None


def _try_on_blanks(recording: Recording, function: Any, *arguments: Any) -> None:
    """Raise now what a call in the epilogue would raise for its operands' types, as for a format that does not fit."""

    def blank(x: Any) -> Any:
        if isinstance(x, Tensor) and x.is_array:
            return np.zeros([min(guards.hint(size) or 0, 2) for size in x.dims], x.dtype)
        return specimen(x)

    args, kwargs = trees.map_leaves(blank, arguments)
    if all(is_constant(x) or type(x) is np.ndarray for x in trees.flatten((args, kwargs))[0]):
        with suspended(), np.errstate(all="ignore"):
            function(*args, **kwargs)


def on_tape(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function at each call, on real values. If it needs the graph's results, it must give text."""
    tape, traced = recording.tape, traced_in(recording, (args, kwargs))
    if not all(is_early(recording, x) for x in traced):
        for x in traced if recording.plan.is_frozen else ():
            x.contents("text")
        _try_on_blanks(recording, function, args, kwargs)
        with recording.stager.in_turn():
            template, made, *operands = Exporter(recording, Moment.NOW).call(function, args, kwargs)
            ref = tape.later(template, _as_now(recording, made.value) if made.is_early else made, *operands)
        return Deferred(recording, ref, str)
    try:
        call = Exporter(recording, Moment.EARLY).call(function, args, kwargs)
        ref = tape.compute(*call, path=recording.step_name(function), role=Role.DRAWN)
    except Exception:
        for x in traced:  # the user's code may catch the error, which only these values are known to cause
            x.contents("a failing call")
        raise
    if not traced or type(ref.value) is bool:  # each outcome of a test is traced
        return recording.load(Ref(ref.name, ref.value, ref.path))
    if is_number(ref.value) and not recording.plan.pins_all:
        return Number(recording, ref, _keys(recording, traced), _as_size(function, args) if not kwargs else None)
    if type(ref.value) is str:
        tape.guard("type({}) is str", ref)
        return Deferred(recording, ref, str)
    return recording.load(ref)


def once(recording: Recording, function: Any, /, *args: Any, path: str, role: Role = Role.STATE, **kwargs: Any) -> Ref:
    """Make a call in the prologue that must not be repeated. Its operands are refs or constants."""
    recording.guard_sizes()  # a form that the sizes rule out may be one whose code would not get here
    step = (recording.step_name(path),)
    keywords = (kwargs["keywords"],) if kwargs else ()
    template = "{}(" + "{}, " * (3 + len(args)) + "**{}" * len(keywords) + ")"
    operands = (once_per_call, recording.tape.journal, step, function, *args, *keywords)
    return recording.tape.compute(template, *operands, path=path, role=role)


def user_frame(level: int = 1) -> types.FrameType:
    """The innermost frame of the user's code, or one of its callers."""
    frame = sys._getframe(1)
    while frame.f_back and (level := level - (is_traced(frame) or not is_library_file(frame.f_code.co_filename))) > 0:
        frame = frame.f_back
    return frame


def place_of(frame: types.FrameType) -> Hashable:
    """The instruction that `frame` is at, which is the same in each trace."""
    return frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti


def effect(recording: Recording, what: str, function: Any, /, *args: Any, **kwargs: Any) -> None:
    """Call `function` after each run, with the values as they are now. `what` says what it does, for a refusal."""
    replay(recording, what, user_frame(), function, args, kwargs)


def replay(
    recording: Recording, what: str, frame: types.FrameType, function: Any, args: Any, kwargs: dict[str, Any]
) -> None:
    """As `effect`, from a frame that has the file and line of `frame`, which loggers and warnings show."""
    recording.require_effects(what, may_repeat=True)
    code = frame.f_code
    place = _TRAMPOLINE.replace(co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=frame.f_lineno)
    caller = types.FunctionType(place, {"__name__": frame.f_globals.get("__name__"), "__builtins__": builtins})
    export = Exporter(recording, Moment.NOW)
    with recording.stager.in_turn():
        if isinstance(function, Method):
            target, args = recording.tape.later("getattr({}, {})", export(args[0]), function.name), args[1:]
        else:
            target = export(function)
        recording.tape.after("{}({}, {}, {})", _as_now(recording, caller), target, export(tuple(args)), export(kwargs))


def _as_now(recording: Recording, function: Any) -> Any:
    """`function`, under NumPy's print options as they are now, if the traced code has set them."""
    options = np.get_printoptions()
    return function if options == recording.print_options else partial(_with_print_options, options, function)


def _with_print_options(options: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with np.printoptions(**options):
        return function(*args, **kwargs)

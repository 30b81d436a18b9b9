"""Guards for the user's code that Python calls as it is: the special methods of subclasses of built-ins."""

from __future__ import annotations

import types
from typing import Any

from ge.errors import TraceError
from ge.ops.core.handle import HOOKS
from ge.trace.source.compiling import nested
from ge.trace.state.functions import cell_contents
from ge.trace.state.recording import Recording
from ge.trace.state.values import is_constant, is_fixed, is_users_function

_CALLED_BY_HOOKS = ("__new__", "__init__", "__call__", "__getattr__", "__setattr__", "__delattr__", "__init_subclass__")


def named_globals(function: Any) -> dict[str, Any]:
    """The globals whose names appear in the code of `function`."""
    names = (name for code in (function.__code__, *nested(function.__code__)) for name in code.co_names)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def guard_special_methods(recording: Recording, kind: type) -> None:
    """Guard what the special methods of the user's subclass of a built-in read. Python calls those as they are."""
    if is_fixed(kind) or kind in recording.checked:
        return
    recording.checked.add(kind)
    for name, method in (item for base in kind.__mro__ if not is_fixed(base) for item in vars(base).items()):
        if name[:2] == name[-2:] == "__" and name not in _CALLED_BY_HOOKS:
            _guard_untraced(recording, method, f"{kind.__name__}.{name}")


def _untraceable(title: str, used: str) -> TraceError:
    cause = f"{title} uses {used}, and such a method of a built-in's subclass cannot be traced into"
    return TraceError(cause, "Make the class a plain one or a dataclass.")


def _guard_untraced(recording: Recording, function: Any, title: str) -> None:
    if not is_users_function(function) or HOOKS in function.__globals__ or function in recording.checked:
        return
    recording.checked.add(function)
    if effects := {"print", "random"}.intersection(function.__code__.co_names):
        raise _untraceable(title, min(effects))
    tape, cells = recording.tape, zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    refs = [tape.compute("{}[{}]", function.__globals__, name, path=name) for name in named_globals(function)]
    for ref in (*refs, *(tape.compute("{}({})", cell_contents, cell, path=name) for name, cell in cells)):
        if is_constant(ref.value):
            recording.pin(ref)
        elif isinstance(ref.value, types.FunctionType | types.ModuleType):
            tape.guard("{} is {}", ref, ref.value)
            _guard_untraced(recording, ref.value, title)
        else:
            raise _untraceable(title, ref.path)

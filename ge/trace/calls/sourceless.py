"""Hooks for code whose source is not to be found. They come with the functions and classes that it loads."""

from __future__ import annotations

import enum
import types
from functools import partial
from typing import Any

import numpy as np

from ge.ops.core.handle import HOOKS
from ge.trace.calls.special import unwrapped
from ge.trace.state.exports import Wrapper
from ge.trace.state.objects import StandIn, state_of
from ge.trace.state.values import STRUCTURAL, package_of

_HOOKED_CLASSES = (type, super, object, float, int, str, range, map, filter)


class Hooked(Wrapper):
    """A function or a class, for code that has no source and so calls no hooks of its own."""

    def __init__(self, hooks: Any, wrapped: Any) -> None:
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


def needs_hooks(x: Any) -> bool:
    """Whether `x` is to be `Hooked`. Python's containers and errors stay as they are, since syntax needs them."""
    if issubclass(kind := type(x), type):
        is_kept = (package_of(x) in STRUCTURAL and x not in _HOOKED_CLASSES) or issubclass(x, BaseException | enum.Enum)
    else:
        is_traced = kind is types.FunctionType and HOOKS in x.__globals__
        is_kept = is_traced or not callable(x) or issubclass(kind, StandIn | Wrapper | partial | types.MethodType)
    return not is_kept and package_of(x) != "ge"

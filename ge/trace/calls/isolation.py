"""Making sure that code which is not traced neither depends on what the trace has changed, nor changes anything."""

from __future__ import annotations

import functools
import gc
import inspect
import pickle
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge.errors import TraceError, UnsupportedError
from ge.ops.core import suspended
from ge.trace.state.functions import cell_contents
from ge.trace.state.objects import OwnAttributes
from ge.trace.state.plan import History, Plan
from ge.trace.state.recording import Recording
from ge.trace.state.tape import Tape
from ge.trace.state.untraced import named_globals
from ge.trace.state.values import is_constant, is_fixed, is_users_function

OUTSIDE = "Call it outside the function, and pass in its result."


def global_stream() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))


def _reachable(objects: Iterable[Any]) -> set[int]:
    """The ids of all that `objects` hold, and that the user's code among that names."""
    found: set[int] = set()
    level = list(objects)
    while level := [x for x in level if id(x) not in found]:
        found.update(map(id, level))
        functions = [x for x in level if is_users_function(x)]
        classes = [x for x in level if isinstance(x, type) and not is_fixed(x)]
        level = gc.get_referents(*(x for x in level if not isinstance(x, type | types.ModuleType | types.FunctionType)))
        level += (part for kind in classes for part in (*kind.__bases__, *vars(kind).values()))
        for function in functions:
            named = list(named_globals(function).values())
            cells = [cell_contents(cell) for cell in function.__closure__ or ()]
            modules = [vars(x) for x in (*named, *cells) if isinstance(x, types.ModuleType)]
            found.update(map(id, [function.__globals__, *modules]))
            level += [function.__closure__, function.__defaults__, *named]
            level += (module.get(name) for module in modules for name in function.__code__.co_names)
    return found


def is_callback(x: Any) -> bool:
    """Whether calling `x` runs the user's own code."""
    if isinstance(x, types.MethodType | functools.partial):
        return is_callback(x.__func__ if isinstance(x, types.MethodType) else x.func)
    return is_users_function(x) or (callable(x) and is_users_function(inspect.getattr_static(x, "__call__", None)))


@contextmanager
def rehearsing(recording: Recording, name: str) -> Iterator[Callable[[Any], Any]]:
    """Gives what makes a stand-in of a callback, which keeps it from real state. If it has effects, it is refused."""
    scratch = recording.hooks.flow.equip(Recording(Plan(History(), is_frozen=True), Tape((), {}, {})))
    try:
        with suspended(), np.errstate(all="ignore"):
            yield lambda x: scratch.load_constant(x, "a callback") if is_callback(x) else x
    except TraceError:
        if not scratch.effects:
            raise
    if scratch.effects or scratch.changes():
        raise UnsupportedError(f"{name} cannot be traced, and calls a function that has effects", OUTSIDE)


def require_unwritten(recording: Recording, name: str, objects: Iterable[Any], but_within: str = "") -> None:
    """Refuse to pass real objects to code that is not traced, if the trace has changed what they hold."""
    held = _reachable(x for x in objects if not is_constant(x))
    updated = (item.ref for item in recording.arrays if item.is_updated)
    for ref in [*(change.target for change in recording.changes()), *updated] if held else ():
        target = ref.value.owner if type(ref.value) is OwnAttributes else ref.value
        if id(target) in held and not (but_within and ref.path.startswith(f"{but_within}.")):
            raise TraceError(f"{name} cannot be traced, and would not see the change to {ref.path}", OUTSIDE)


def require_no_draw(name: str, state: bytes) -> None:
    if global_stream() != state:
        np.random.set_state(pickle.loads(state))
        raise TraceError(f"{name} cannot be traced, and draws from NumPy's global stream", "Pass it a Generator.")

"""The functions that host tasks call, by name."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ge.graph import Array
from ge.support import locks

Function = TypeVar("Function", bound=Callable[..., Any])
Settings = tuple[tuple[str, Any], ...]

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Run:
    """What a host function gets as its parameter `run`, if it has one.

    Such a function returns `outputs`, filled, or else arrays that nothing else holds.
    """

    outputs: Sequence[Array]
    state: dict[str, Any]  # the task's own, which lasts between runs

    def __init__(self, threads: int, held: dict[Any, Any]) -> None:
        self.threads = threads
        self.held = held  # what tasks leave for later ones in the same run

    def for_each(self, function: Callable[[Any], object], items: Sequence[Any]) -> None:
        """Call `function`, which should spend its time without the GIL, on each item. Threads may share them out."""
        for item in items:
            function(item)

    def release(self) -> None:
        """Promise to use only the shapes and dtypes of `outputs`, so that their memory can go to the results."""


def function(reference: Function) -> Function:
    """Declare a function from arrays to an array, or a tuple of them. Programs refer to it by name.

    It must only read its arrays. They are writable all the same, since NumPy copies read-only ones in many places.
    A class is made from the settings, once for many calls, and its instance is the function.
    """
    assert reference.__name__ not in _FUNCTIONS, f"{reference.__name__} is defined twice"
    _FUNCTIONS[reference.__name__] = reference
    return reference


def _named(name: str) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        with locks.importing():
            importlib.import_module("ge.ops")  # which defines those that need the ops' own tables
    return _FUNCTIONS[name]


def bound(name: str, settings: Settings) -> Callable[[Sequence[Array], Run], Sequence[Any]]:
    """A host function, which now takes only its arrays and the run."""
    reference, wants_run = _named(name), takes_run(name)
    ready = (
        reference(**dict(settings)) if isinstance(reference, type) else functools.partial(reference, **dict(settings))
    )

    def apply(arrays: Sequence[Array], run: Run) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            results = ready(*arrays, run=run) if wants_run else ready(*arrays)
        return results if isinstance(results, tuple) else (results,)

    return apply


@functools.cache
def takes_run(name: str) -> bool:
    return isinstance(_named(name), type) or "run" in inspect.signature(_named(name)).parameters

"""HostCPU: work that has no kernel runs as a NumPy function, in a task that the report shows on the `host` unit."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ge.graph import Array, DType, Shape, TensorType, Trait
from ge.ops.core.operands import Other
from ge.ops.core.registry import primitive
from ge.ops.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Settings = tuple[tuple[str, Any], ...]

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
_held_by_references: contextvars.ContextVar[dict[Any, Any]] = contextvars.ContextVar("held")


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


def bound(name: str, settings: Settings) -> Callable[[Sequence[Array], Run], Sequence[Any]]:
    """A host function, which now takes only its arrays and the run."""
    reference, wants_run = _FUNCTIONS[name], takes_run(name)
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
    return isinstance(_FUNCTIONS[name], type) or "run" in inspect.signature(_FUNCTIONS[name]).parameters


def _evaluate(inputs: list[Tensor], *, name: str, settings: Settings, dtypes: Any, shapes: Any, paired: Any) -> Any:
    _held_by_references.set(held := _held_by_references.get({}))
    run = Run(1, held)
    run.outputs, run.state = list(map(np.empty, shapes, dtypes)), {}
    results = bound(name, settings)([np.asarray(x.value.known) for x in inputs], run)
    return [np.asarray(y, dtype).reshape(shape) for y, dtype, shape in zip(results, dtypes, shapes, strict=True)]


@primitive(_evaluate, traits=Trait.OPAQUE)
def host_call(
    inputs: list[Other],
    *,
    name: str,
    settings: Settings,
    dtypes: tuple[DType, ...],
    shapes: tuple[Shape, ...],
    paired: tuple[int, ...] = (),
) -> list[TensorType]:
    """Calls the host function `name`. That may draw random numbers, so it is never folded or merged.

    It sees complex numbers in those of the inputs and the results that are `paired`.
    """
    return list(map(TensorType, dtypes, shapes))


def call(
    reference: Callable[..., Any], inputs: list[Tensor], results: Sequence[TensorType], **settings: Any
) -> list[Tensor]:
    """`reference(*inputs, **settings)` at run time. A setting is a number, a dim, text, None or a tuple of those.

    Where a size depends on data, return the largest that it can be, and a count for `size_from`.
    """
    dtypes, shapes = zip(*results, strict=True)
    return host_call(inputs, name=reference.__name__, settings=tuple(settings.items()), dtypes=dtypes, shapes=shapes)

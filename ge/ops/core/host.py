"""HostCPU: work that has no kernel runs as a NumPy function, in a task that the report shows on the `host` unit."""

from __future__ import annotations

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


def function(reference: Function) -> Function:
    """Declare a function from arrays to an array, or a tuple of them. Programs refer to it by name."""
    assert reference.__name__ not in _FUNCTIONS, f"{reference.__name__} is defined twice"
    _FUNCTIONS[reference.__name__] = reference
    return reference


def bound(name: str, settings: Settings, state: dict[str, Any]) -> Callable[..., Sequence[Any]]:
    """A host function, which now takes only its arrays. One with a parameter `state` gets that dict too."""
    reference = _FUNCTIONS[name]
    keywords = dict(settings) | ({"state": state} if _has_state(name) else {})

    def run(*arrays: Array) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            results = reference(*arrays, **keywords)
        return results if isinstance(results, tuple) else (results,)

    return run


@functools.cache
def _has_state(name: str) -> bool:
    return "state" in inspect.signature(_FUNCTIONS[name]).parameters


def _evaluate(inputs: list[Tensor], *, name: str, settings: Settings, dtypes: Any, shapes: Any) -> list[Array]:
    results = bound(name, settings, {})(*(np.asarray(x.value.known) for x in inputs))
    return [np.asarray(y, dtype).reshape(shape) for y, dtype, shape in zip(results, dtypes, shapes, strict=True)]


@primitive(_evaluate, traits=Trait.OPAQUE)
def host_call(
    inputs: list[Other], *, name: str, settings: Settings, dtypes: tuple[DType, ...], shapes: tuple[Shape, ...]
) -> list[TensorType]:
    """Calls the host function `name`. That may draw random numbers, so it is never folded or merged."""
    return list(map(TensorType, dtypes, shapes))


def call(
    reference: Callable[..., Any], inputs: list[Tensor], results: Sequence[TensorType], **settings: Any
) -> list[Tensor]:
    """`reference(*inputs, **settings)` at run time. A setting is a number, a dim, text, None or a tuple of those.

    Where a size depends on data, return the largest that it can be, and a count for `size_from`.
    """
    dtypes, shapes = zip(*results, strict=True)
    return host_call(inputs, name=reference.__name__, settings=tuple(settings.items()), dtypes=dtypes, shapes=shapes)

"""HostCPU: work that has no kernel runs as a NumPy function, in a task that the report shows on the `host` unit."""

from __future__ import annotations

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


def run(name: str, arrays: Sequence[Array], settings: Settings, state: dict[str, Any]) -> Sequence[Any]:
    """Call a host function. One with a parameter `state` gets a dict that lasts between the runs of its task."""
    reference = _FUNCTIONS[name]
    extra = {"state": state} if "state" in inspect.signature(reference).parameters else {}
    with np.errstate(all="ignore"):
        results = reference(*arrays, **dict(settings), **extra)
    return results if isinstance(results, tuple) else (results,)


def _evaluate(inputs: list[Tensor], *, name: str, settings: Settings, dtypes: Any, shapes: Any) -> list[Array]:
    results = run(name, [np.asarray(x.value.known) for x in inputs], settings, {})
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

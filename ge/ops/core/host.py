"""HostCPU: work that has no kernel runs as a NumPy function, in a task that the report shows on the `host` unit."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge.graph import DType, Shape, TensorType, Trait
from ge.host_functions.registry import Run, Settings, bound
from ge.ops.core.operands import Other
from ge.ops.core.registry import primitive
from ge.ops.core.tensor import Tensor

_held_by_references: contextvars.ContextVar[dict[Any, Any]] = contextvars.ContextVar("held")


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

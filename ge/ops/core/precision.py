"""Half floats are widened once on the way into an op of several steps, and rounded once on the way out."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from ge.graph import dtypes
from ge.ops.core import primitives as p
from ge.ops.core.tensor import Tensor


def widen(x: Tensor) -> Tensor:
    return p.astype(x, dtypes.widened(x.dtype))


def is_computed(x: Tensor) -> bool:
    """Whether the values of `x` matter. An op's type and its estimate come from its simplest form."""
    return x.scope.root.will_run or x.value.known is not None


def in_float32(body: Callable[..., Any]) -> Callable[..., Any]:
    """Run `body` on widened operands, and give its results the dtype of the first operand."""

    @wraps(body)
    def widened(*operands: Any, **attrs: Any) -> Any:
        dtype = operands[0].dtype
        results = body(*(widen(x) if isinstance(x, Tensor) else x for x in operands), **attrs)
        return tuple(p.astype(y, dtype) for y in results) if isinstance(results, tuple) else p.astype(results, dtype)

    return widened

"""Errors that depend on values, and so are raised when the graph runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge import errors
from ge.errors import GEError
from ge.graph import Dim, Node, TensorType, Trait, dtypes
from ge.ops.core import Mask, Tensor, active, as_tensor, checks, guards, op
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive


def _verify(holds: Tensor, *, message: str, error: type[GEError]) -> list[Any]:
    if not holds.value.known:
        raise error(message)
    return [holds.value.known]


@primitive(_verify, [dtypes.I64], traits=Trait.CHECKS | Trait.ASSERTS)
def verify(holds: Tensor, *, message: str, error: type[GEError]) -> list[TensorType]:
    """Raises unless the scalar `holds` is 1. It is never folded, since it may stand in a branch that does not run."""
    return [holds.value.type]


@op(traits=Trait.ASSERTS)
def Assert(condition: Mask, *, message: str = "an assertion failed", error: str = "FailedAssertionError") -> Tensor:
    """True, if all of `condition` is. Otherwise the run raises the class `error` of `ge.errors`, used or not."""
    checks.one_of("error", error, errors.__all__)
    if _is_true(condition):
        return as_tensor(True)
    holds = p.reduce(condition, axes=tuple(range(condition.ndim)), combine="min") if condition.ndim else condition
    (passed,) = verify(p.cast(holds, dtype=dtypes.I64), message=message, error=getattr(errors, error))
    return p.cast(passed, dtype=dtypes.BOOL)


@primitive(lambda **attrs: [np.True_], traits=Trait.ASSERTS | Trait.OPAQUE)
def verify_size(*, margin: Dim, message: str, error: str) -> list[TensorType]:
    """Raises if `margin`, which has local sizes, is negative. What comes later relies on it, so nothing passes it."""
    active().checked.add(margin)
    return [TensorType(dtypes.I64, ())]


@op(traits=Trait.ASSERTS)
def AssertSize(*, margin: Dim, message: str = "a size is out of range", error: str = "ShapeError") -> Tensor:
    """True, unless the size `margin` is negative. Then the run raises the class `error` of `ge.errors`."""
    checks.one_of("error", error, errors.__all__)
    guards.require_at_most(0, margin, message, error=getattr(errors, error))
    return as_tensor(True)


def _is_true(condition: Tensor) -> bool:
    known = condition.value.known
    return known is not None and known.dtype != object and bool(known.all())


def require(condition: Tensor, error: type[GEError], message: str) -> None:
    """Make the run raise `error(message)` unless every element of `condition` is true."""
    if not (isinstance(condition, Tensor) and _is_true(condition)):
        Assert(condition, message=message, error=error.__name__)


def asserts(node: Node) -> bool:
    """Whether `node` is an assertion or holds one, so that it must run even if nothing uses its results."""
    if node.op.has_subgraphs and any(asserts(inner) for graph in node.subgraphs() for inner in graph.nodes):
        return True
    return node.has(Trait.ASSERTS)

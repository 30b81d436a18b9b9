"""Conditions on sizes and values that TensorFlow checks, and that GE's ops, being more lenient, do not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.errors import GEError, ShapeError
from ge.es_api import es_all as es
from ge.frontends import sizes
from ge.graph import dims
from ge.ops.core import guards
from ge.ops.core.scope import active
from ge.ops.core.tensor import Tensor, as_dim
from ge.ops.flow.assertions import require


def at_most(a: Any, b: Any, cause: str, error: type[GEError] = ShapeError) -> None:
    """`a <= b`, of sizes or integer tensors."""
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        if dims.is_nonnegative(as_dim(b) - as_dim(a)):
            return
        if active().parent is None:  # a guard costs a run nothing, but also binds a branch that is not taken
            guards.require_at_most(as_dim(a), as_dim(b), cause, error=error)
            return
    require(es.LessEqual(sizes.int64(a), sizes.int64(b)), error, cause)


def equal(a: Any, b: Any, cause: str) -> None:
    """`a == b`, of sizes."""
    if active().parent is None:
        guards.require_equal(as_dim(a), as_dim(b), cause)
    elif as_dim(a) != as_dim(b):
        require(es.Equal(sizes.int64(a), sizes.int64(b)), ShapeError, cause)


def same_shape(given: Sequence[Any], wanted: Sequence[Any], subject: str) -> None:
    """A None in `wanted` stands for any size."""
    given, wanted = [as_dim(size) for size in given], [None if size is None else as_dim(size) for size in wanted]
    cause = f"the shape of {subject} is {given}, but must be {wanted}"
    equal(len(given), len(wanted), cause)
    for size, other in zip(given, wanted, strict=False):
        if other is not None:
            equal(size, other, cause)


def not_negative(name: str, entries: Sequence[Any]) -> None:
    for entry in entries:
        at_most(0, entry, f"{name} has a negative entry")

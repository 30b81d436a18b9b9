"""Conditions on sizes and values that a framework checks, and that GE's ops, being more lenient, do not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.errors import BoundsError, DivisionByZeroError, GEError, ShapeError
from ge.graph import Dim, dims
from ge.ops.arrays.elementwise import Equal, GreaterEqual, LessEqual, LogicalAnd, NotEqual
from ge.ops.core import Tensor, active, as_dim, guards
from ge.ops.flow.assertions import require
from ge.ops.library.basics import int64, known_numbers


def at_most(a: Any, b: Any, cause: str, error: type[GEError] = ShapeError) -> None:
    """Require `a <= b`, of sizes or integer tensors."""
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        if dims.is_nonnegative(as_dim(b) - as_dim(a)):
            return
        if active().parent is None:  # a guard costs a run nothing, but also binds a branch that is not taken
            guards.require_at_most(as_dim(a), as_dim(b), cause, error=error)
            return
    require(LessEqual(int64(a), int64(b)), error, cause)


def equal(a: Any, b: Any, cause: str) -> None:
    """Require two sizes to be equal."""
    if active().parent is None:
        guards.require_equal(as_dim(a), as_dim(b), cause)
    elif as_dim(a) != as_dim(b):
        require(Equal(int64(a), int64(b)), ShapeError, cause)


def same_shape(given: Sequence[Any], wanted: Sequence[Any], subject: str) -> None:
    """Require `given` to be the shape `wanted`, in which None stands for any size."""
    given, wanted = [as_dim(size) for size in given], [None if size is None else as_dim(size) for size in wanted]
    cause = f"the shape of {subject} is {given}, but must be {wanted}"
    equal(len(given), len(wanted), cause)
    for size, other in zip(given, wanted, strict=False):
        if other is not None:
            equal(size, other, cause)


def not_negative(name: str, entries: Sequence[Any]) -> None:
    for entry in entries:
        at_most(0, entry, f"{name} has a negative entry")


def between(x: Tensor, least: Any, most: Any, error: type[GEError], message: str) -> None:
    """Make the run raise `error(message)` unless all of `x` is from `least` to `most`."""
    require(LogicalAnd(GreaterEqual(x, least), LessEqual(x, most)), error, message)


def lengths_within(name: str, lengths: Tensor, most: Any) -> None:
    """Require all of `lengths` to be from 0 to `most`."""
    between(int64(lengths), 0, most, BoundsError, f"an entry of {name} is out of range: keep it from 0 to {most}")


def indices_below(indices: Tensor, count: Dim, name: str) -> None:
    """Check indices that no gather checks, or that one would let count from the end."""
    message = f"{name} is out of range: it must be at least 0 and less than {count}"
    between(int64(indices), 0, count - 1, BoundsError, message)


def nonzero_divisor(divisor: Tensor, message: str) -> None:
    if (known := known_numbers(divisor)) is None or not known.all():
        require(NotEqual(divisor, 0), DivisionByZeroError, message)

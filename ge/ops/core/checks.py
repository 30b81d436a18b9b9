"""Checks of attributes and operands that several ops share."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ge.errors import ArgumentError, DTypeError, ShapeError
from ge.graph import Dim, DType, dtypes
from ge.graph.dtypes import short_name
from ge.ops.core import guards
from ge.ops.core import primitives as p
from ge.ops.core.tensor import Tensor
from ge.support import limits


def one_of(name: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise ArgumentError(f"{name} cannot be {given!r}", f"Use one of {', '.join(map(repr, choices))}.")


def rank_at_least(name: str, x: Tensor, rank: int) -> None:
    if x.ndim < rank:
        raise ShapeError(f"{name} has rank {x.ndim}", f"Reshape it to rank {rank} or more.")


def rank_is(name: str, x: Tensor, rank: int) -> None:
    if x.ndim != rank:
        raise ShapeError(f"{name} has rank {x.ndim}", f"Reshape it to rank {rank}.")


def length_is(name: str, entries: Sequence[Dim], length: int) -> None:
    if len(entries) != length:
        raise ShapeError(f"{name} has {len(entries)} entries: {list(entries)}", f"Give {length}.")


def listed(tensors: Sequence[Tensor], N: int | None) -> None:
    """Require a list input not to be empty, and to be as long as its attribute `N` says."""
    if not tensors:
        raise ShapeError("the list of tensors is empty", "Pass at least one.")
    if N not in (None, len(tensors)):
        raise ArgumentError(f"N is {N}, but there are {len(tensors)} tensors", "Leave N out.")


def sizes(name: str, entries: Sequence[Dim]) -> None:
    for size in entries:
        guards.require_at_most(0, size, f"{name} has a negative entry: {list(entries)}", "Give 0 or more.")


def static(name: str, size: Dim) -> int:
    """`size` as a number. A symbolic one takes its value in the call being traced, which gets a graph of its own."""
    typical = size if isinstance(size, int) else guards.hint(size)
    if typical is None or not guards.decide_equal(size, typical):
        raise ShapeError(f"{name} is symbolic", "Give that axis a fixed size.")
    return typical


def rank_fits(rank: int) -> None:
    limits.RANK.check(rank, f"the result, of {rank} axes,")


def shape(name: str, entries: Sequence[Dim]) -> None:
    rank_fits(len(entries))
    sizes(name, entries)


def positive(name: str, number: int) -> None:
    if number < 1:
        raise ArgumentError(f"{name} is {number}", "Give 1 or more.")


def divided(size: Dim, parts: int) -> Dim:
    """`size // parts`, which must leave nothing over."""
    guards.require_equal(size % parts, 0, f"size {size} does not divide into {parts} equal parts", "Use a divisor.")
    return size // parts


def index_dtype(dtype: DType) -> None:
    if dtype not in (dtypes.I32, dtypes.I64):
        raise DTypeError(f"dtype cannot be {short_name(dtype)}", "Use DT_INT32 or DT_INT64.")


def scalar(name: str, x: Tensor) -> Tensor:
    """The single element of `x`, with rank 0."""
    guards.require_equal(x.value.type.size, 1, f"{name} must have one element", "Pass a number.")
    return p.remap(x, (), [0] * x.ndim)


def channel_axis(x: Tensor, data_format: str) -> int:
    """Where `data_format` puts the channels: last, or after the batch."""
    one_of("data_format", data_format, ("NHWC", "NCHW", "NDHWC", "NCDHW"))
    if data_format.endswith("C"):
        rank_at_least("x", x, 1)
        return x.ndim - 1
    rank_at_least("x", x, 2)
    return 1


def channel_vector(name: str, vector: Tensor, channels: Dim) -> None:
    cause = f"{name} has shape {list(vector.dims)}, but there are {channels} channels"
    guards.require_shape(vector.dims, (channels,), cause, "Give one value for each, and check data_format.")

"""Tensors that give sizes and settings. What is known stays symbolic, and what depends on data is read at run time.

Where contents are needed but not known, `ValueNeededError` makes the model specialise on the inputs behind them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.graph import Array, Value, dims, dtypes
from ge.graph.ir import flatten_operands
from ge.ops.arrays import elementwise
from ge.ops.arrays.creation import Range
from ge.ops.arrays.data_sizes import ReadSize
from ge.ops.arrays.indexing import GatherV2
from ge.ops.arrays.mathematics import Ceil
from ge.ops.arrays.shape import Reshape
from ge.ops.core import Tensor, active, checks
from ge.ops.core.operands import static_ints
from ge.ops.core.tensor import ValueNeededError, expose
from ge.ops.flow.assertions import require
from ge.ops.library import fractions
from ge.ops.library.basics import as_float, as_scalar, cast, int64, known_numbers, positions
from ge.ops.library.indexing import from_front
from ge.support import limits

OPEN_END = 2**63 - 1  # as the bound of a slice

_SAME_ELEMENTS = ("Reshape", "Squeeze", "Unsqueeze", "ExpandDims", "Identity")
_JOINS = ("ConcatD", "ConcatV2", "Pack")


def ints(x: Tensor) -> tuple[Any, ...]:
    """The contents of an integer tensor, flattened. Each is an int or a symbolic size, as in `x.shape`."""
    return tuple(expose(dim, x.scope) for dim in static_ints(x.value))


def array(x: Tensor) -> Array:
    """The contents of a tensor of any dtype, which must not depend on symbolic sizes."""
    if (known := known_numbers(x)) is None:
        raise ValueNeededError(x.value)
    return np.asarray(known)


def number(x: Tensor) -> Any:
    """The Python number that a tensor of one element holds."""
    if x.value.type.size != 1:
        raise ShapeError(f"{x.value.type} is used as one number", "Pass a scalar.")
    return array(x).item()


def fixed(size: Any) -> int:
    """`size` as an int. If it is symbolic, the model specialises on it."""
    return size if isinstance(size, int) else number(int64(size))


def entries(x: Tensor, *, specialize: bool = False) -> list[Any]:
    """The elements of an integer tensor: an int or a size for each that is known, and otherwise a tensor.

    With `specialize`, a tensor that is itself an input of the model is a setting, which the model specialises on.
    """
    if x.value.known is not None or x.dtype not in dtypes.INTEGERS or (specialize and x.value in x.scope.root.inputs):
        return list(ints(x))
    value: Value = x.value
    while value.node.type in _SAME_ELEMENTS:
        value = value.node.inputs[0]
    origin = Tensor(x.scope, value)
    if value.node.type in _JOINS and origin.ndim == 1:
        pieces = flatten_operands(value.node.operands[:1])
        return [entry for piece in pieces for entry in entries(Tensor(x.scope, piece))]
    if value.type.size == 1:
        return [origin]
    limits.PIECES.check(count := fixed(origin.size), "a list of sizes")
    vector = Reshape(origin, [-1])
    return [vector[k] for k in range(count)]


def scalar(entry: Any) -> Tensor:
    """One of `entries` as an int64 scalar."""
    return as_scalar(int64(entry))


def read(entry: Any) -> Any:
    """One of `entries` as a size. Reading one tensor twice gives the same size."""
    if not isinstance(entry, Tensor):
        return entry
    if entry.value.known is not None:
        return ints(entry)[0]
    scope = active()
    if scope.parent is not None:  # a run cannot return to Python from within a branch or a loop
        raise ValueNeededError(entry.value)
    for node in reversed(scope.nodes):
        if node.type == "ReadSize" and node.inputs[0] is entry.value:
            return expose(node.outputs[0].type.shape[0], scope)
    return ReadSize(entry).shape[0]


def read_all(x: Tensor, *, specialize: bool = False) -> list[Any]:
    return [read(entry) for entry in entries(x, specialize=specialize)]


def reshaped_to(x: Tensor, target: list[Any]) -> Tensor:
    """`x` reshaped to a list of `entries`, of which one may be -1."""
    unknown = [axis for axis, size in enumerate(target) if isinstance(size, Tensor)]
    if unknown and not any(isinstance(size, int) and size == -1 for size in target):  # so one of those may be the -1
        rest = elementwise.Div(x.size, elementwise.Abs(math.prod(map(scalar, target))))
        for axis in unknown:
            target[axis] = elementwise.SelectV2(elementwise.Equal(target[axis], -1), rest, target[axis])
    return Reshape(x, [read(size) for size in target])


def _float_count(steps: Tensor) -> Any:
    """A whole number of `steps`, held in a float, as a size."""
    if (ratios := fractions.ratios(steps.value)) is not None:
        return dims.maximum(ratios.item().top, 0)
    ends = elementwise.Less(elementwise.Abs(steps), 2.0**62)
    require(ends, ArgumentError, "a range never ends: its delta is zero, or a bound is not finite")
    return read(elementwise.Maximum(int64(elementwise.SelectV2(ends, steps, 0)), 0))


def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """A range whose bounds may depend on data."""
    dtype = start.dtype
    start, limit, delta = map(as_scalar, (start, limit, delta))
    if all(x.value.known is not None for x in (start, limit, delta)):
        return Range(start, limit, delta)
    if dtype in dtypes.FLOATS:
        start, limit, delta = map(as_float, (start, limit, delta))
        count = _float_count(Ceil(elementwise.Div(elementwise.Sub(limit, start), delta)))
    else:
        start, limit, delta = map(int64, (start, limit, delta))
        require(elementwise.NotEqual(delta, 0), ArgumentError, "a range's delta is zero")
        count = read(
            elementwise.Maximum(elementwise.Neg(elementwise.FloorDiv(elementwise.Sub(start, limit), delta)), 0)
        )
    return cast(elementwise.Add(elementwise.Mul(cast(positions(count), start.dtype), delta), start), dtype)


def _follows(end: Any, start: Any) -> bool:
    """Whether `end` is `start + 1`, which is how exporters write x[i : i + 1]."""
    if not isinstance(start, Tensor) or not isinstance(end, Tensor) or end.value.node.type not in ("Add", "AddV2"):
        return False
    left, right = (entries(Tensor(end.scope, x))[0] for x in end.value.node.inputs)
    return any(
        isinstance(a, Tensor) and a.value is start.value and isinstance(b, int) and b == 1
        for a, b in ((left, right), (right, left))
    )


def run_time_slice(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    """A slice along one axis, whose bounds depend on data."""
    size = x.shape[axis]
    checks.positive("the length of a step", abs(step))
    if step == 1 and active().parent and _follows(end, start):  # no size can be read here, so the row must exist
        return GatherV2(x, Reshape(start, [1]), axis)

    def clamped(bound: Any, low: int, high: Any) -> Tensor:
        return elementwise.ClipByValue(from_front(scalar(bound), size), low, high)

    first = clamped(start, 0, size if step > 0 else size - 1)
    stop = clamped(end, 0, size) if step > 0 else clamped(end, -1, size - 1)
    count = read(elementwise.Maximum(elementwise.Neg(elementwise.FloorDiv(elementwise.Sub(first, stop), step)), 0))
    return GatherV2(x, elementwise.Add(elementwise.Mul(positions(count), step), first), axis)

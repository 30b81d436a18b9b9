"""Tensors that give sizes. What is known stays symbolic, and what depends on data is read at run time."""

from __future__ import annotations

import math
from typing import Any

from ge.errors import ArgumentError, BoundsError
from ge.es_api import es_all as es
from ge.frontends import fractions
from ge.frontends.casts import as_float, cast
from ge.frontends.contents import as_scalar, ints, number
from ge.graph import dims, dtypes
from ge.graph.ir import Value, flatten_operands
from ge.ops.core import checks
from ge.ops.core.operands import ValueNeededError, as_tensor
from ge.ops.core.scope import active
from ge.ops.core.tensor import Tensor, as_dim, expose
from ge.ops.flow.assertions import require
from ge.support import limits

OPEN_END = 2**63 - 1  # as the bound of a slice

_SAME_ELEMENTS = ("Reshape", "Squeeze", "Unsqueeze", "ExpandDims", "Identity")
_JOINS = ("ConcatD", "ConcatV2", "Pack")


def int64(x: Any) -> Tensor:
    """A tensor of any dtype, or numbers and sizes, as an int64 tensor."""
    tensor = as_tensor(x, dtypes.I64)
    return tensor if tensor.dtype == dtypes.I64 else es.Cast(tensor, dst_type=dtypes.I64)


def positions(count: Any) -> Tensor:
    return es.Range(int64(0), count, 1)


def require_within(name: str, lengths: Tensor, most: Any) -> None:
    """Make the run raise a BoundsError unless all of `lengths` are from 0 to `most`."""
    counts = int64(lengths)
    is_within = es.LogicalAnd(es.LessEqual(0, counts), es.LessEqual(counts, most))
    require(is_within, BoundsError, f"an entry of {name} is out of range: keep it from 0 to {as_dim(most)}")


def fixed(size: Any) -> int:
    """A size that must be a number. If it is symbolic, the model specialises on it."""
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
    flat = es.Reshape(origin, [-1])
    return [flat[k] for k in range(count)]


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
    return es.ReadSize(entry).shape[0]


def read_all(x: Tensor, *, specialize: bool = False) -> list[Any]:
    return [read(entry) for entry in entries(x, specialize=specialize)]


def reshaped(x: Tensor, target: list[Any]) -> Tensor:
    """`target` is as `entries` gives it."""
    late = [axis for axis, size in enumerate(target) if isinstance(size, Tensor)]
    if late and not any(isinstance(size, int) and size == -1 for size in target):  # so one of those may be the -1
        rest = es.Div(x.size, es.Abs(math.prod(map(scalar, target))))
        for axis in late:
            target[axis] = es.SelectV2(es.Equal(target[axis], -1), rest, target[axis])
    return es.Reshape(x, [read(size) for size in target])


def _float_count(steps: Tensor) -> Any:
    """A whole number of `steps` as a size."""
    if (ratios := fractions.ratios(steps.value)) is not None:
        return dims.maximum(ratios.item().top, 0)
    ends = es.Less(es.Abs(steps), 2.0**62)
    require(ends, ArgumentError, "a range never ends: its delta is zero, or a bound is not finite")
    return read(es.Maximum(int64(es.SelectV2(ends, steps, 0)), 0))


def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """A range whose bounds may depend on data."""
    dtype = start.dtype
    start, limit, delta = map(as_scalar, (start, limit, delta))
    if all(x.value.known is not None for x in (start, limit, delta)):
        return es.Range(start, limit, delta)
    if dtype in dtypes.FLOATS:
        start, limit, delta = map(as_float, (start, limit, delta))
        count = _float_count(es.Ceil(es.Div(es.Sub(limit, start), delta)))
    else:
        start, limit, delta = map(int64, (start, limit, delta))
        require(es.NotEqual(delta, 0), ArgumentError, "a range's delta is zero")
        count = read(es.Maximum(es.Neg(es.FloorDiv(es.Sub(start, limit), delta)), 0))
    return cast(es.Add(es.Mul(cast(positions(count), start.dtype), delta), start), dtype)


def _follows(end: Any, start: Any) -> bool:
    """Whether `end` is `start + 1`, which is how exporters write x[i : i + 1]."""
    if not isinstance(start, Tensor) or not isinstance(end, Tensor) or end.value.node.type not in ("Add", "AddV2"):
        return False
    left, right = (entries(Tensor(end.scope, x))[0] for x in end.value.node.inputs)
    return any(
        isinstance(a, Tensor) and a.value is start.value and isinstance(b, int) and b == 1
        for a, b in ((left, right), (right, left))
    )


def late_slice(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    """A slice along one axis, whose bounds depend on data."""
    size = x.shape[axis]
    checks.positive("the length of a step", abs(step))
    if step == 1 and active().parent and _follows(end, start):  # no size can be read here, so the row must exist
        return es.GatherV2(x, es.Reshape(start, [1]), axis)

    def clamped(bound: Any, low: int, high: Any) -> Tensor:
        position = scalar(bound)
        return es.ClipByValue(es.SelectV2(es.Less(position, 0), es.Add(position, size), position), low, high)

    first = clamped(start, 0, size if step > 0 else size - 1)
    stop = clamped(end, 0, size) if step > 0 else clamped(end, -1, size - 1)
    count = read(es.Maximum(es.Neg(es.FloorDiv(es.Sub(first, stop), step)), 0))
    return es.GatherV2(x, es.Add(es.Mul(positions(count), step), first), axis)

"""Slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ge.errors import AxisError
from ge.es_api import es_all as es
from ge.frontends.onnx.ops.shapes import listed_axes
from ge.frontends.onnx.registry import Node, translates
from ge.graph import Dim, dims, dtypes
from ge.ops.core import Tensor, active, as_dim, checks, guards
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import along_axis, as_float, cast, int64, positions
from ge.ops.library.indexing import reversed_sequences
from ge.ops.library.sizes import OPEN_END, ints

_FAR = 2**31 - 1  # exporters write this, or the greatest int64, for an open end


def _bound(entry: Any, size: Any) -> Any:
    """A slice's bound, as OPEN_END if it is plainly open, which keeps the slice's symbolic length simple."""
    is_open = isinstance(entry, int) and abs(entry) >= _FAR and not isinstance(size, int)
    return (OPEN_END if entry > 0 else -OPEN_END) if is_open else entry


def _is_one_row(start: Any, end: Any, step: int, size: Dim) -> bool:
    """Whether a slice is the first or the last row of an axis whose size the inputs give, and is taken not to be 0.

    Its length is then 1, which broadcasts, rather than min(size, 1).
    """
    given = dims.symbols(*(dim for value in active().root.inputs for dim in value.type.shape))
    is_an_end = (as_dim(start), as_dim(end), step) in ((0, 1, 1), (-1, OPEN_END, 1))
    return is_an_end and not isinstance(size, int) and size.symbols <= given and guards.hint(size) != 0


@translates("Slice")
def slice_(node: Node, x: Tensor, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None) -> Tensor:
    if node.opset < 10:
        starts, ends = node["starts"], node["ends"]
    else:
        starts, ends = sizes.entries(starts, specialize=True), sizes.entries(ends, specialize=True)
    axes = guards.normalize_axes(listed_axes(node, axes) or range(len(starts)), x.ndim)
    steps = [1] * len(starts) if steps is None else [sizes.fixed(step) for step in ints(steps)]
    for name, given in {"ends": ends, "axes": axes, "steps": steps}.items():
        checks.length_is(name, given, len(starts))
    spans = []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if isinstance(start, Tensor) or isinstance(end, Tensor):
            x = sizes.run_time_slice(x, axis, start, end, step)
            continue
        start, end = _bound(start, x.dims[axis]), _bound(end, x.dims[axis])
        if _is_one_row(start, end, step, x.dims[axis]):
            offsets, lengths = [0] * x.ndim, list(x.shape)
            offsets[axis], lengths[axis] = (x.shape[axis] - 1 if start else 0), 1
            x = es.Slice(x, offsets, lengths)
            continue
        if step < 0 and not (isinstance(start, int) and start >= -1):  # unlike Python, ONNX clamps this to the front
            start = dims.maximum(as_dim(start), -x.dims[axis])
        spans.append((start, end, axis, step))
    return es.StridedSliceV2(x, *map(list, zip(*spans, strict=True))) if spans else x


@translates("Gather")
def gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return es.GatherV2(x, indices, node["axis"], negative_index_support=True)


@translates("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return es.GatherElements(x, indices, dim=node["axis"])


@translates("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    batch = node.get("batch_dims", 0)
    if not 0 <= batch < min(x.ndim, indices.ndim):
        raise AxisError(f"batch_dims cannot be {batch}", "Keep it below the ranks of both inputs.")
    if batch:
        guards.require_shape(x.dims[:batch], indices.dims[:batch], "the batch sizes differ", "Check batch_dims.")
        column = (*indices.shape[:-1], 1)
        leading = [es.BroadcastTo(along_axis(positions(x.shape[k]), k, indices.ndim), column) for k in range(batch)]
        indices = es.ConcatD([*leading, int64(indices)], concat_dim=-1)
    return es.GatherNd(x, indices, negative_index_support=True)


def _scattered_mean(add: Callable[[Tensor, Tensor], Tensor], x: Tensor, updates: Tensor) -> Tensor:
    """The mean of each element and its updates. For integers it is rounded down."""
    divide = es.Div if x.dtype in dtypes.FLOATS else es.FloorDiv
    wide, more = (as_float(y) if x.dtype in dtypes.FLOATS else int64(y) for y in (x, updates))
    return cast(divide(add(wide, more), add(es.OnesLike(wide), es.OnesLike(more))), x.dtype)


@translates("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    scatter, reduction = partial(es.ScatterElements, axis=node["axis"]), node.get("reduction", "none")
    if reduction == "mean":
        return _scattered_mean(lambda base, more: scatter(base, indices, more, reduction="add"), x, updates)
    return scatter(x, indices, updates, reduction=reduction)


_SCATTERS = {
    "none": es.TensorScatterUpdate,
    "add": es.TensorScatterAdd,
    "mul": es.TensorScatterMul,
    "max": es.TensorScatterMax,
    "min": es.TensorScatterMin,
}


@translates("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    reduction = node.get("reduction", "none")
    checks.one_of("reduction", reduction, [*_SCATTERS, "mean"])
    if reduction == "mean":
        return _scattered_mean(lambda base, more: es.TensorScatterAdd(base, indices, more), x, updates)
    return _SCATTERS[reduction](x, indices, updates)


@translates("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    return es.NonZero(x, transpose=True)


@translates("Compress")
def compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    checks.rank_is("the condition", condition, 1)
    source = x if "axis" in node.attributes else es.Reshape(x, [x.size])
    axis = guards.normalize_axis(node.get("axis", 0), source.ndim)
    within = condition[: source.shape[axis]]  # as in ONNX Runtime, a longer condition is cut
    return es.GatherV2(source, es.Squeeze(es.NonZero(within), axis=[1]), axis)


@translates("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = guards.normalize_axes([node["time_axis"], node["batch_axis"]], x.ndim)
    checks.channel_vector("sequence_lens", lengths, x.dims[batch])
    requirements.lengths_within("sequence_lens", lengths, x.shape[time])
    return reversed_sequences(x, lengths, time, batch)

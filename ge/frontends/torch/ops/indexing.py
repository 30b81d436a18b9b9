"""Gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ge.errors import FailedAssertionError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_vector, cast
from ge.frontends.torch.ops.arithmetic import is_one
from ge.frontends.torch.registry import Call, translates
from ge.graph import Dim, dims, dtypes
from ge.ops.core import Tensor, guards
from ge.ops.flow.assertions import require
from ge.ops.library import requirements
from ge.ops.library.basics import as_scalar, broadcast, cropped, filled, flat, positions, reshaped
from ge.ops.library.indexing import common_shape, gathered, scattered, without_wrapping

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


@translates("embedding")
def embedding(
    call: Call, table: Tensor, indices: Tensor, padding_index: Dim, scales_gradient: bool, is_sparse: bool
) -> Tensor:
    """The rows of `table` at `indices`. The settings concern only gradients."""
    return es.GatherV2(table, indices, 0)


@translates("index_select.default")
def index_select(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return es.GatherV2(as_vector(x), as_vector(indices), axis)


def _unwrapped(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """int64 indices for an op in which PyTorch refuses a negative one."""
    return without_wrapping(as_vector(cast(indices, dtypes.I64)), as_vector(x).dims[axis])


@translates("gather.default")
def gather(call: Call, x: Tensor, axis: int, indices: Tensor, *, sparse_grad: bool) -> Tensor:
    if 0 in indices.dims:
        return filled(call.shape, 0, x.dtype)
    return es.GatherElements(as_vector(x), _unwrapped(indices, x, axis), dim=axis)


def _scatter(x: Tensor, axis: int, indices: Tensor, source: Any, reduction: str) -> Tensor:
    if 0 in indices.dims:
        return as_vector(x)
    indices, source = _unwrapped(indices, x, axis), cast(source, x.dtype)
    if source.ndim and source.dims != indices.dims:
        source = cropped(source, indices.dims)
    return es.ScatterElements(as_vector(x), indices, source, axis=axis, reduction=reduction)


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(call: Call, x: Tensor, axis: int, indices: Tensor, source: Any, *, reduce: str = "none") -> Tensor:
    return _scatter(x, axis, indices, source, "mul" if reduce == "multiply" else reduce)


@translates("scatter_add.default")
def scatter_add(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return _scatter(x, axis, indices, source, "add")


@translates("scatter_reduce.two")
def scatter_reduce(
    call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, reduce: str, *, include_self: bool
) -> Tensor:
    if not include_self:
        least, greatest = dtypes.limits(x.dtype)
        x = _scatter(x, axis, indices, {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0), "none")
    result = _scatter(x, axis, indices, source, _REDUCTIONS[reduce])
    if reduce != "mean":
        return result
    counts = _scatter(filled(x.dims, include_self, dtypes.I64), axis, indices, 1, "add")
    return (es.Div if x.dtype in dtypes.FLOATS else es.FloorDiv)(result, cast(es.Maximum(counts, 1), x.dtype))


def _rows(x: Tensor, axis: int, indices: Tensor, source: Tensor, reduction: str) -> Tensor:
    x, source = as_vector(x), as_vector(source)
    axis = guards.normalize_axis(axis, x.ndim)
    along = reshaped(indices, [source.dims[axis] if k == axis else 1 for k in range(x.ndim)])
    return _scatter(x, axis, broadcast(along, source.dims), source, reduction)


@translates("index_copy.default")
def index_copy(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return _rows(x, axis, indices, source, "none")


@translates("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(call: Call, x: Tensor, axis: int, indices: Tensor, value: Any) -> Tensor:
    """`x` with `value` at `indices`, which may be negative, unlike those of index_copy and index_add."""
    x = as_vector(x)
    axis, indices = guards.normalize_axis(axis, x.ndim), es.ExpandDims(as_vector(indices), 1)
    chosen = es.TensorScatterUpdate(filled([x.dims[axis]], False, dtypes.BOOL), indices, True)
    return es.MaskedFill(x, reshaped(chosen, [x.dims[axis], *[1] * (x.ndim - 1 - axis)]), cast(value, x.dtype))


@translates("index_add.default")
def index_add(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, *, alpha: Any) -> Tensor:
    if not is_one(alpha):
        source = (es.LogicalAnd if x.dtype == dtypes.BOOL else es.Mul)(source, cast(alpha, x.dtype))
    return _rows(x, axis, indices, source, "add")


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (dtypes.BOOL, dtypes.U8)


def _by_axis(indices: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """The integer index of each axis that has one. A mask gives one to each axis that it covers."""
    columns: list[Tensor | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            columns += es.Unpack(es.NonZero(index, transpose=True), num=index.ndim)
        else:
            columns.append(index)
    return {axis: column for axis, column in enumerate(columns) if column is not None}


def _position(indexed: dict[int, Tensor]) -> int:
    """Where the indices' axes go in the result. As in NumPy they come first, unless the indexed axes are adjacent."""
    return min(indexed) if max(indexed) - min(indexed) == len(indexed) - 1 else 0


@translates("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    indexed = _by_axis(indices)
    if len(indexed) == 1:
        ((axis, places),) = indexed.items()
        return es.GatherV2(x, places, axis, negative_index_support=True)
    return gathered(x, indexed, _position(indexed))


@translates("index_put _unsafe_index_put")
def index_put(call: Call, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    values, (*skipped, last) = cast(values, x.dtype), indices
    is_one_mask = last is not None and _is_mask(last) and all(index is None for index in skipped)
    if last is not None and is_one_mask and values.value.type.size == 1 and not accumulate:
        mask = reshaped(cast(last, dtypes.BOOL), [*last.dims, *[1] * (x.ndim - len(skipped) - last.ndim)])
        return es.MaskedFill(x, mask, as_scalar(values))
    indexed = _by_axis(indices)
    rank = x.ndim - len(indexed) + len(common_shape(indexed))
    values = reshaped(values, ((1,) * rank + values.dims)[values.ndim :])
    write = es.TensorScatterAdd if accumulate else es.TensorScatterUpdate
    return scattered(x, indexed, _position(indexed), values, write)


@translates("masked_scatter")
def masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = call.shape
    chosen = reshaped(broadcast(mask, shape), [dims.product(shape)])
    # A spare element in front is read where the mask is false, so that a source that is too short is an error.
    spare = es.Pad(flat(source), [[1, 0]])
    taken = es.GatherV2(spare, es.Cumsum(cast(chosen, dtypes.I64), 0), 0)
    return es.SelectV2(mask, reshaped(taken, shape), x)


@translates("nonzero")
def nonzero(call: Call, x: Tensor) -> Tensor:
    places = es.NonZero(as_vector(x))
    return places if x.ndim else es.Slice(places, [0, 0], [places.dims[0], 0])


@translates("masked_select")
def masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    shape = guards.broadcast_shapes(x.dims, mask.dims) or (1,)
    return es.GatherNd(broadcast(x, shape), es.NonZero(broadcast(mask, shape)))


@translates("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding_index: int,
) -> list[Tensor]:
    """The sum, mean or maximum of each bag of rows. The op's other results serve PyTorch's backward pass."""
    is_mean, is_max, (bags, width), count = mode == 1, mode == 2, call.shape, indices.dims[0]
    requirements.indices_below(offsets, count + 1, "an offset of embedding_bag")
    first_offset = es.Slice(offsets, [0], [dims.minimum(offsets.dims[0], 1)])
    require(es.Equal(first_offset, 0), FailedAssertionError, "the first offset of embedding_bag must be 0")
    starts = es.TensorScatterAdd(filled([count + 1], 0, dtypes.I64), es.ExpandDims(offsets, 1), 1)
    owners = es.Sub(es.Slice(es.Cumsum(starts, 0), [0], [count]), 1)
    # Padding, and whatever follows the last offset, goes to a spare bag.
    owners = es.ExpandDims(es.SelectV2(es.Equal(indices, padding_index), bags, es.Minimum(owners, bags)), 1)
    dtype = dtypes.widened(table.dtype)
    rows = cast(es.GatherV2(table, indices, 0), dtype)
    if weights is not None:
        rows = es.Mul(rows, es.ExpandDims(cast(weights, dtype), 1))
    if is_max:  # a NaN is the maximum only if it comes first in its bag
        firsts = es.TensorScatterMin(filled([bags + 1], count, dtypes.I64), owners, positions(count))
        is_later = es.NotEqual(es.GatherV2(firsts, owners, 0), positions(count, 0, 2))
        rows = es.SelectV2(es.LogicalAnd(is_later, es.IsNan(rows)), -math.inf, rows)
    empty = filled([bags + 1, width], dtypes.limits(dtype)[0] if is_max else 0, dtype)
    result = (es.TensorScatterMax if is_max else es.TensorScatterAdd)(empty, owners, rows)
    sizes = es.TensorScatterAdd(filled([bags + 1, 1], 0, dtype), owners, 1)
    if is_mean or is_max:
        result = es.SelectV2(es.Equal(sizes, 0), 0, es.Div(result, sizes) if is_mean else result)
    return [es.Slice(result, [0, 0], [bags, width])]


@translates("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    call: Call, edges: Tensor, x: Any, *, right: bool, side: str | None = None, sorter: Tensor | None = None
) -> Tensor:
    """PyTorch's own bisection, so that it ends in the same place among NaNs. It is unrolled if the size is fixed."""
    dtype, length = call.common_dtype(), edges.dims[-1]
    values, edges = cast(x, dtype), cast(edges, dtype)
    if sorter is not None:
        edges = es.GatherElements(edges, _unwrapped(sorter, edges, -1), dim=-1)

    def halve(start: Tensor, end: Tensor, rest: Any = 0) -> list[Tensor]:
        middle = es.RightShift(es.Add(start, end), 1)
        edge = es.GatherV2(edges, es.Minimum(middle, length - 1), -1, batch_dims=edges.ndim - 1)
        is_above = (es.Greater if right or side == "right" else es.GreaterEqual)(edge, values)
        start = es.SelectV2(is_above, start, es.Minimum(es.Add(middle, 1), end))
        return [start, es.SelectV2(is_above, middle, end), es.RightShift(cast(rest, dtypes.I64), 1)]

    span = [filled(values.dims, 0, dtypes.I64), filled(values.dims, length, dtypes.I64), cast(length, dtypes.I64)]
    if not isinstance(length, int):
        return es.While(span, cond=lambda start, end, rest: es.Greater(rest, 0), body=halve)[0]
    for _ in range(length.bit_length()):
        span = halve(*span)
    return span[0]


@translates("bucketize")
def bucketize(call: Call, x: Any, edges: Tensor, *, right: bool) -> Tensor:
    return searchsorted(call, edges, x, right=right)


@translates("take")
def take(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return es.GatherV2(flat(x), indices, 0, negative_index_support=True)


@translates("repeat_interleave.Tensor")
def repeat_interleave(call: Call, repeats: Tensor, *, output_size: Any) -> Tensor:
    """Each position k, repeats[k] times: the number of runs that have ended by then."""
    repeats = cast(repeats, dtypes.I64)
    require(es.GreaterEqual(repeats, 0), FailedAssertionError, "the repeats of repeat_interleave must not be negative")
    ends, count = es.Cumsum(repeats, 0), es.ReduceSum(repeats, [0])
    if output_size is not None:
        require(es.Equal(count, output_size), FailedAssertionError, "the repeats must add up to output_size")
    total = es.ReadSize(count).dims[0] if output_size is None else output_size
    marks = es.TensorScatterAdd(filled([total + 1], 0, dtypes.I64), es.ExpandDims(ends, 1), 1)
    return es.Slice(es.Cumsum(marks, 0), [0], [total])

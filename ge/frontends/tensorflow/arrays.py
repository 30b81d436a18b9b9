"""Ops that make, rearrange, slice and index tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends import sizes
from ge.frontends.casts import cast
from ge.frontends.contents import ints
from ge.frontends.sizes import OPEN_END
from ge.frontends.tensorflow.registry import table, translates
from ge.graph import dtypes
from ge.graph.dtypes import DType
from ge.ops import checks, guards
from ge.ops.operands import constant
from ge.ops.tensor import Tensor, as_dim

_SAME_NAMES = "ExpandDims OnesLike Pad ReverseV2 Split Transpose Unpack ZerosLike"
_SCATTERS = "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterUpdate"


def _random(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda shape, *, dtype, seed=0, seed2=0: op(
        shape, dtype=dtype, seed=abs(hash((seed, seed2))) if seed or seed2 else None
    )


table(**{name: getattr(es, name) for name in f"{_SAME_NAMES} {_SCATTERS}".split()})
table(
    BroadcastArgs=lambda a, b: es.Sizes(values=(s := _broadcast(a, b)), shape=[len(s)], dtype=a.dtype),
    BroadcastTo=lambda x, shape: es.BroadcastTo(x, sizes.read_all(shape)),
    Concat=lambda axis, *pieces: es.ConcatV2(pieces, axis),
    ConcatV2=lambda *inputs: es.ConcatV2(inputs[:-1], inputs[-1]),
    Const=lambda *, value: constant(value),
    Fill=lambda shape, value: es.Fill(sizes.read_all(shape), value),
    Gather=lambda x, indices: es.GatherV2(x, indices, 0),
    GatherNd=lambda x, indices: es.GatherNd(x, indices),
    IdentityN=lambda *inputs: inputs,
    MirrorPad=lambda x, paddings, *, mode: es.PadV3(x, paddings, mode=mode.lower()),
    OneHot=lambda x, depth, on, off, *, axis=-1: es.OneHot(x, sizes.read(depth), on, off, axis=axis),
    Pack=lambda *pieces, axis=0: es.Pack(pieces, axis=axis),
    PadV2=lambda x, paddings, value: es.PadV3(x, paddings, value),
    RandomStandardNormal=_random(es.RandomStandardNormal),
    RandomUniform=_random(es.RandomUniform),
    Range=sizes.arange,
    Rank=lambda x: constant(np.array(x.ndim, dtypes.I32)),
    Reshape=lambda x, shape: es.Reshape(x, shape) if _is_known(shape) else sizes.reshaped(x, sizes.entries(shape)),
    ScatterNd=lambda at, x, shape: es.TensorScatterAdd(es.Fill(sizes.read_all(shape), np.zeros((), x.dtype)), at, x),
    Shape=lambda x, *, out_type=dtypes.I32: es.Shape(x, dtype=out_type),
    ShapeN=lambda *inputs, out_type=dtypes.I32: [es.Shape(x, dtype=out_type) for x in inputs],
    Size=lambda x, *, out_type=dtypes.I32: es.Size(x, dtype=out_type),
    SplitV=lambda x, parts, axis, *, num_split: es.SplitV(x, sizes.read_all(parts), axis, num_split=num_split),
    Squeeze=lambda x, *, squeeze_dims=(): es.Squeeze(x, axis=squeeze_dims),
    TensorScatterSub=lambda x, indices, updates: es.TensorScatterAdd(x, indices, es.Neg(updates)),
    Tile=lambda x, multiples: es.Tile(x, sizes.read_all(multiples)),
    Where=lambda condition: es.NonZero(condition),
)


@translates("Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "EnsureShape")
@translates("PlaceholderWithDefault", "Enter", "NextIteration")
def identity(x: Any) -> Any:
    """It leaves no node, so that a weight is a constant to its user, and a pattern matches across it."""
    return x


def _is_known(*inputs: Tensor) -> bool:
    return all(x.value.known is not None for x in inputs)


def _broadcast(*shapes: Tensor) -> Sequence[Any]:
    return guards.broadcast_shapes(*(tuple(map(as_dim, ints(shape))) for shape in shapes))


@translates("GatherV2")
def gather(x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    return es.GatherV2(x, indices, axis, batch_dims=batch_dims + indices.ndim * (batch_dims < 0))


@translates("Unique")
def unique(x: Tensor, *, out_idx: DType = dtypes.I32) -> tuple[Tensor, Tensor]:
    values, _, inverse, _ = es.Unique(x, sorted=False)
    return values, cast(inverse, out_idx)


@translates("Slice")
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    if _is_known(begin, size):
        return es.Slice(x, begin, size)

    def length(whole: Any, start: Any, part: Any) -> Any:
        if not isinstance(part, Tensor) and not (isinstance(part, int) and part == -1):
            return part
        rest, part = es.Sub(sizes.scalar(whole), sizes.scalar(start)), sizes.scalar(part)
        return sizes.read(rest if _is_known(part) else es.SelectV2(es.Equal(part, -1), rest, part))

    return es.DynamicSlice(x, begin, list(map(length, x.shape, sizes.entries(begin), sizes.entries(size))))


@translates("StridedSlice")
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """An entry whose bounds depend on data is applied first, and then stands for its whole axis."""
    starts, stops, steps = sizes.entries(begin), sizes.entries(end), list(ints(strides))
    takes_axis = [not (new_axis_mask | ellipsis_mask) >> bit & 1 for bit in range(len(starts))]
    for bit, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
            continue
        axis = x.ndim - sum(takes_axis[bit:]) if ellipsis_mask % (1 << bit) else sum(takes_axis[:bit])
        if shrink_axis_mask >> bit & 1:
            x = es.GatherV2(x, es.Reshape(start, [1]), axis, negative_index_support=True)
        else:
            far = OPEN_END // 2 if step > 0 else -OPEN_END // 2
            start, stop = -far if begin_mask >> bit & 1 else start, far if end_mask >> bit & 1 else stop
            x = sizes.late_slice(x, axis, start, stop, step)
        starts[bit], stops[bit], steps[bit] = 0, OPEN_END, 1
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    bounds = (begin, end, strides) if _is_known(begin, end) else (starts, stops, steps)
    return es.StridedSlice(x, *bounds, **masks, new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask)


@translates("Roll")
def roll(x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for shift, axis in zip(sizes.entries(shifts), ints(axes), strict=True):
        length = x.shape[axis]
        x = es.GatherV2(x, es.FloorMod(es.Sub(sizes.positions(length), sizes.scalar(shift)), length), axis)
    return x


@translates("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    def along(vector: Tensor, axis: int) -> Tensor:
        return es.Unsqueeze(vector, axes=[other for other in range(x.ndim) if other != axis])

    steps, ends = along(sizes.positions(x.shape[seq_dim]), seq_dim), along(sizes.int64(lengths), batch_dim)
    sources = es.SelectV2(es.Less(steps, ends), es.Sub(es.Sub(ends, 1), steps), steps)
    return es.GatherElements(x, es.BroadcastTo(sources, x.shape), dim=seq_dim)


@translates("MatrixBandPart")
def band_part(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    (below,), (above,) = ints(lower), ints(upper)
    x = x if below < 0 else es.Triu(x, diagonal=-below)
    return x if above < 0 else es.Tril(x, diagonal=above)


@translates("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diagonal(x: Tensor, *settings: Tensor) -> Tensor:
    """The settings are the diagonal's number, the numbers of rows and of columns, and what fills the rest."""
    if settings and [ints(item) for item in settings[:3]] != [(0,), (-1,), (-1,)]:
        raise UnsupportedError("only the main diagonal of a square matrix is supported")
    positions = sizes.positions(x.shape[-1])
    is_on = es.Equal(es.ExpandDims(positions, 1), positions)
    return es.SelectV2(is_on, es.ExpandDims(x, -1), settings[3] if settings else np.zeros((), x.dtype))


@translates("SpaceToBatchND")
def space_to_batch(x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = [sizes.fixed(block) for block in ints(block_shape)]
    rank, rest = len(blocks), x.dims[len(blocks) + 1 :]
    x = es.Pad(x, [0, 0, *ints(paddings), *[0, 0] * len(rest)])
    counts = [checks.divided(size, block) for size, block in zip(x.dims[1:], blocks, strict=False)]
    split = es.Reshape(x, [x.dims[0], *(size for pair in zip(counts, blocks, strict=True) for size in pair), *rest])
    order = [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, split.ndim)]
    return es.Reshape(es.Transpose(split, order), [x.dims[0] * math.prod(blocks), *counts, *rest])


@translates("BatchToSpaceND")
def batch_to_space(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks = [sizes.fixed(block) for block in ints(block_shape)]
    rank, rest, batch = len(blocks), x.dims[len(blocks) + 1 :], checks.divided(x.dims[0], math.prod(blocks))
    split = es.Reshape(x, [*blocks, batch, *x.dims[1:]])
    order = [rank, *(axis for k in range(rank) for axis in (rank + 1 + k, k)), *range(2 * rank + 1, split.ndim)]
    lengths = [size * block for size, block in zip(x.dims[1:], blocks, strict=False)]
    joined = es.Reshape(es.Transpose(split, order), [batch, *lengths, *rest])
    return es.Pad(joined, [0, 0, *(-amount for amount in ints(crops)), *[0, 0] * len(rest)])

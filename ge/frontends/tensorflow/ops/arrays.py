"""Ops that make, rearrange and slice tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ge.errors import ArgumentError, ShapeError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.graphs import Text
from ge.frontends.tensorflow.registry import table, translates
from ge.graph import dtypes
from ge.ops.core import Tensor, as_dim, as_tensor, checks, guards
from ge.ops.core.operands import constant
from ge.ops.flow.assertions import require
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import as_float, as_scalar, cast, int64, positions
from ge.ops.library.indexing import reversed_sequences
from ge.ops.library.sizes import OPEN_END, ints

_SAME_NAMES = "ExpandDims OnesLike ReverseV2 Split Transpose Unpack ZerosLike"
_WRONG_WAY = "the delta of a range is zero, or leads away from its limit"


def _random(op: Callable[..., Tensor], shape: Tensor, *, dtype: dtypes.DType, seed: int = 0, seed2: int = 0) -> Tensor:
    return op(shape, dtype=dtype, seed=abs(hash((seed, seed2))) if seed or seed2 else None)


table(**{name: getattr(es, name) for name in _SAME_NAMES.split()})
table(
    BroadcastTo=lambda x, shape: es.BroadcastTo(x, sizes.read_all(shape)),
    Concat=lambda axis, *pieces: es.ConcatV2(pieces, axis),
    ConcatV2=lambda *inputs: es.ConcatV2(inputs[:-1], inputs[-1]),
    Const=lambda *, value: value if isinstance(value, Text) else constant(value),
    Fill=lambda shape, value: es.Fill(sizes.read_all(shape), value),
    OneHot=lambda x, depth, on, off, *, axis=-1: es.OneHot(x, sizes.read(depth), on, off, axis=axis),
    Pack=lambda *pieces, axis=0: es.Pack(pieces, axis=axis),
    RandomStandardNormal=partial(_random, es.RandomStandardNormal),
    RandomUniform=partial(_random, es.RandomUniform),
    Rank=lambda x: constant(np.array(x.ndim, dtypes.I32)),
    Shape=lambda x, *, out_type=dtypes.I32: es.Shape(x, dtype=out_type),
    ShapeN=lambda *inputs, out_type=dtypes.I32: [es.Shape(x, dtype=out_type) for x in inputs],
    Size=lambda x, *, out_type=dtypes.I32: es.Size(x, dtype=out_type),
    Where=lambda condition: es.NonZero(condition),
)


@translates("Identity", "StopGradient", "PreventGradient", "Snapshot", takes_text=True)
@translates("PlaceholderWithDefault", "Enter", "NextIteration", takes_text=True)
def identity(x: Any) -> Any:
    """`x` itself. No node is left, so that a weight is a constant to its user, and a pattern matches across it."""
    return x


@translates("IdentityN", takes_text=True)
def identities(*inputs: Any) -> tuple[Any, ...]:
    return inputs


def _is_known(*inputs: Tensor) -> bool:
    return all(x.value.known is not None for x in inputs)


@translates("BroadcastArgs")
def broadcast_args(a: Tensor, b: Tensor) -> Tensor:
    shape: Any = guards.broadcast_shapes(*(tuple(map(as_dim, ints(x))) for x in (a, b)))
    return es.Sizes(values=shape, shape=[len(shape)], dtype=a.dtype)


@translates("Reshape")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    target = sizes.entries(shape)
    fixed = {size for size in target if isinstance(size, int)}
    if _is_known(shape) and not {0, -1} <= fixed:
        return es.Reshape(x, shape)
    if -1 in fixed:
        target = [size if isinstance(size, int) else sizes.read(size) for size in target]
    wanted = list(map(sizes.scalar, target))
    rest, is_open = _inferred(x, wanted), [es.Equal(size, -1) for size in wanted]
    require(es.LessEqual(es.AddN(list(map(int64, is_open))), 1), ShapeError, "a shape has more than one -1")
    for axis, size in enumerate(target):
        if isinstance(size, Tensor):
            target[axis] = es.SelectV2(is_open[axis], rest, wanted[axis])
        elif isinstance(size, int) and size == -1:
            target[axis] = rest
    return es.Reshape(x, list(map(sizes.read, target)))


def _inferred(x: Tensor, shape: Sequence[Tensor]) -> Tensor:
    """What a -1 in `shape` stands for. Beside a 0, it follows from the sizes that are not 0."""

    def product(factors: Iterable[Tensor]) -> Tensor:
        return reduce(es.Mul, factors, int64(1))

    old, new = (product(es.Maximum(sizes.scalar(size), 1) for size in each) for each in (x.shape, shape))
    is_left_empty = es.LogicalAnd(es.Equal(sizes.scalar(x.size), 0), es.NotEqual(product(shape), 0))
    return es.SelectV2(is_left_empty, 0, es.FloorDiv(old, new))


@translates("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return es.Squeeze(x, axis=sorted({guards.normalize_axis(axis, x.ndim) for axis in squeeze_dims}))


@translates("SplitV")
def split(x: Tensor, parts: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    if _is_known(parts):
        return es.SplitV(x, parts, axis, num_split=num_split)
    lengths = sizes.entries(parts)
    if not any(isinstance(length, int) and length == -1 for length in lengths):  # so one that is not known may be
        rest = es.Sub(sizes.scalar(x.shape[ints(axis)[0]] - 1), es.AddN(list(map(sizes.scalar, lengths))))
        lengths = [es.SelectV2(es.Equal(n, -1), rest, sizes.scalar(n)) if isinstance(n, Tensor) else n for n in lengths]
    return es.SplitV(x, list(map(sizes.read, lengths)), axis, num_split=num_split)


@translates("Tile")
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    checks.length_is("multiples", counts := sizes.read_all(multiples), x.ndim)
    return es.Tile(x, counts)


@translates("Pad", "PadV2")
def pad(x: Tensor, paddings: Tensor, value: Tensor | None = None) -> Tensor:
    requirements.not_negative("paddings", ints(paddings))
    return es.Pad(x, paddings) if value is None else es.PadV3(x, paddings, value)


@translates("MirrorPad")
def mirror_pad(x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    checks.one_of("mode", mode, ("REFLECT", "SYMMETRIC"))
    checks.length_is("paddings", amounts := ints(paddings), 2 * x.ndim)
    requirements.not_negative("paddings", amounts)
    for place, amount in enumerate(amounts):
        cause = f"a padding is longer than one mirror image of axis {place // 2}"
        requirements.at_most(amount, x.shape[place // 2] - (mode == "REFLECT"), cause)
    return es.PadV3(x, paddings, mode=mode.lower())


@translates("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.dtype not in dtypes.FLOATS:
        first, last, step = (sizes.entries(bound)[0] for bound in (start, limit, delta))
        if isinstance(step, int):
            low, high = (first, last) if step > 0 else (last, first)
            requirements.at_most(low, high, _WRONG_WAY, ArgumentError)
        else:
            _require_direction(start, limit, delta)
        return sizes.arange(start, limit, delta)
    start, limit, delta = map(as_scalar, (start, limit, delta))
    _require_direction(start, limit, delta)
    count = as_float(es.Ceil(es.RealDiv(es.Sub(limit, start), delta)))  # half floats round at each step
    steps = sizes.arange(as_tensor(0, count.dtype), count, as_tensor(1, count.dtype))
    return es.Add(es.Mul(cast(steps, start.dtype), delta), start)


def _require_direction(start: Tensor, limit: Tensor, delta: Tensor) -> None:
    ascends = es.LogicalAnd(es.Less(0, delta), es.LessEqual(start, limit))
    descends = es.LogicalAnd(es.Less(delta, 0), es.LessEqual(limit, start))
    require(es.LogicalOr(ascends, descends), ArgumentError, _WRONG_WAY)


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
    """A slice. An entry whose bounds depend on data is applied first, and then stands for its whole axis."""
    starts, stops, steps = sizes.entries(begin), sizes.entries(end), list(ints(strides))
    takes_axis = [not (new_axis_mask | ellipsis_mask) >> bit & 1 for bit in range(len(starts))]
    for bit, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if takes_axis[bit] and shrink_axis_mask >> bit & 1:
            requirements.at_most(1, step, "a single index needs a positive stride", ArgumentError)
        if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
            continue
        starts[bit], stops[bit], steps[bit] = 0, OPEN_END, 1
        if not takes_axis[bit]:
            continue
        follows_ellipsis = ellipsis_mask % (1 << bit) != 0
        axis = x.ndim - sum(takes_axis[bit:]) if follows_ellipsis else sum(takes_axis[:bit])
        if shrink_axis_mask >> bit & 1:
            x = es.GatherV2(x, es.Reshape(start, [1]), axis, negative_index_support=True)
        else:
            far = OPEN_END // 2 if step > 0 else -OPEN_END // 2
            start, stop = -far if begin_mask >> bit & 1 else start, far if end_mask >> bit & 1 else stop
            if step < 0:  # from before the first element there is nothing, but `run_time_slice` would take that one
                stop = es.SelectV2(es.Less(sizes.scalar(start), -x.shape[axis]), 0, sizes.scalar(stop))
            x = sizes.run_time_slice(x, axis, start, stop, step)
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    bounds = (begin, end, strides) if _is_known(begin, end) else (starts, stops, steps)
    return es.StridedSlice(x, *bounds, **masks, new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask)


@translates("Roll")
def roll(x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for shift, axis in zip(sizes.entries(shifts), ints(axes), strict=True):
        length = x.shape[axis]
        x = es.GatherV2(x, es.FloorMod(es.Sub(positions(length), sizes.scalar(shift)), length), axis)
    return x


@translates("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    if seq_dim == batch_dim or min(seq_dim, batch_dim) < 0:
        raise ArgumentError(f"seq_dim is {seq_dim} and batch_dim is {batch_dim}", "Name two axes, from the front.")
    requirements.same_shape(lengths.dims, [x.dims[batch_dim]], "seq_lengths")
    requirements.lengths_within("seq_lengths", lengths, x.shape[seq_dim])
    return reversed_sequences(x, lengths, seq_dim, batch_dim)


@translates("MatrixBandPart")
def band_part(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    (below,), (above,) = ints(lower), ints(upper)
    for count, size in zip((below, above), x.dims[-2:], strict=True):
        requirements.at_most(count, size, "the band is wider than the matrix")
    x = x if below < 0 else es.Triu(x, diagonal=-below)
    return x if above < 0 else es.Tril(x, diagonal=above)


@translates("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diagonal(x: Tensor, *settings: Tensor) -> Tensor:
    """Matrices with `x` on the diagonal. The settings are its number, the rows, the columns and what fills the rest."""
    if settings and [set(ints(item)) for item in settings[:3]] != [{0}, {-1}, {-1}]:
        raise UnsupportedError("only the main diagonal of a square matrix is supported")
    steps = positions(x.shape[-1])
    is_on = es.Equal(es.ExpandDims(steps, 1), steps)
    return es.SelectV2(is_on, es.ExpandDims(x, -1), settings[3] if settings else np.zeros((), x.dtype))


@translates("SpaceToBatchND")
def space_to_batch(x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    blocks = [sizes.fixed(block) for block in ints(block_shape)]
    rank, rest = len(blocks), x.dims[len(blocks) + 1 :]
    requirements.not_negative("paddings", ints(paddings))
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
    requirements.not_negative("crops", ints(crops))
    return es.Pad(joined, [0, 0, *(-amount for amount in ints(crops)), *[0, 0] * len(rest)])

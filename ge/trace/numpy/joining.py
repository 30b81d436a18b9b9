"""Functions that build a larger array out of copies: joining, padding, tiling and rolling."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import ArgumentError, BoundsError, ShapeError
from ge.es_api import es_all as es
from ge.graph import TensorType
from ge.graph.dtypes import I64, as_dtype
from ge.ops.arrays.routines import routine
from ge.ops.core import Handle, Size, Tensor, guards
from ge.ops.core.operands import leaves
from ge.ops.core.tensor import is_weak
from ge.ops.library.basics import broadcast, flat, joined, known_numbers, padded_rank, positions, repeated, reshaped
from ge.ops.library.keys import read_indices
from ge.ops.library.promotion import as_array, as_operand, check_cast, convert, result_type
from ge.ops.library.subscripts import fit
from ge.trace.numpy.basics import along, is_sequence, read_axis, read_dims, read_int, sliced
from ge.trace.numpy.dispatch import implements, unsupported
from ge.trace.numpy.views import at_least


def _pieces(arrays: Any, dtype: Any, casting: str) -> list[Tensor]:
    operands = [as_operand(x) for x in arrays]
    if not operands:
        raise ShapeError("there is nothing to join", "Pass at least one array.")
    target = result_type(*operands) if dtype is None else as_dtype(dtype)
    for x in operands:
        check_cast(target if is_weak(x) else x.dtype, target, casting)
    return [convert(x, target) for x in operands]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = _pieces(arrays, dtype, casting)
    return joined([flat(x) for x in pieces], 0) if axis is None else joined(pieces, read_axis(axis, pieces[0].ndim))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = _pieces(map(as_array, arrays), dtype, casting)
    return es.Pack(pieces, axis=read_axis(axis, pieces[0].ndim + 1), N=len(pieces))


@implements(np.hstack)
def hstack(tup: Any, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = [at_least(x, 1) for x in tup]
    return concatenate(pieces, 1 if pieces and pieces[0].ndim > 1 else 0, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return concatenate([at_least(x, 2) for x in tup], 0, dtype, casting)


@implements(np.dstack)
def dstack(tup: Any) -> Tensor:
    return concatenate([at_least(x, 3) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    return concatenate([x if x.ndim > 1 else reshaped(x, [x.value.type.size, 1]) for x in map(as_array, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Tensor:
    x, k = along(arr, axis)
    if type(obj) is not int:
        raise unsupported("np.delete", "anything but one position")
    guards.require_at_most(max(-obj, obj + 1), x.dims[k], f"axis {k} has no position {obj}", error=BoundsError)
    rest = joined([sliced(x, k, None, obj), *([] if obj == -1 else [sliced(x, k, obj + 1)])], k)
    return rest.lie(x.order if x.order == tuple(reversed(range(x.ndim))) else tuple(range(x.ndim)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    counts = read_dims(reps)
    x = padded_rank(as_array(A), len(counts))
    return x if all(count == 1 for count in counts) else es.Tile(x, [*[1] * (x.ndim - len(counts)), *counts])


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x, k = along(a, axis)
    counts = None if isinstance(repeats, Size) or not np.ndim(repeats) else convert(read_indices(repeats), I64)
    if counts is None or (counts.dims == (1,) and counts.value.known is not None):
        (count,) = read_dims(repeats)
        guards.require_at_most(0, count, f"an element cannot be repeated {count} times")
        return repeated(x, count, k)
    if counts.dims != (1,):
        guards.require_shape(
            counts.dims,
            x.dims[k : k + 1],
            f"counts {counts.value.type} do not fit {x.dims[k]} elements",
            "Give one for each.",
        )
    known = np.asarray(repeats) if isinstance(repeats, np.ndarray) else known_numbers(counts)
    if known is not None:
        guards.require_at_most(
            0, int(known.min(initial=0)), f"an element cannot be repeated {known.min(initial=0)} times"
        )
    counts_of_all: Any = broadcast(counts, x.dims[k : k + 1])
    total = es.ReadSize(es.Maximum(counts_of_all.sum(), 0)).dims[0] if known is None else int(known.sum())
    return routine(np.repeat, [TensorType(x.dtype, (*x.dims[:k], total, *x.dims[k + 1 :]))], x, counts, k)[0]


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = as_array(a)
    if axis is None:
        return reshaped(roll(flat(x), shift, 0), x.dims)
    shifts, axes = list(shift) if is_sequence(shift) else [shift], read_dims(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"{len(shifts)} shifts do not fit {len(axes)} axes", "Pair them up.")
    cuts: dict[int, int] = {}
    for place in range(len(axes) if len(shifts) == 1 else len(shifts)):
        step, k = shifts[place % len(shifts)], read_axis(axes[place % len(axes)], x.ndim)
        size = x.dims[k]
        if isinstance(step, Handle) or not isinstance(size, int):
            x = es.GatherV2(x, (positions(size) - convert(step, I64) % size) % size, k)
        elif size:
            cuts[k] = (cuts.get(k, 0) - read_int(step)) % size
    return _exchanged(x, [(k, cut) for k, cut in cuts.items() if cut])


def _exchanged(x: Tensor, cuts: list[tuple[int, int]]) -> Tensor:
    """`x` with the two sides of each cut in the other order. Each block is copied once."""
    if not cuts:
        return x
    (k, cut), *others = cuts
    return joined([_exchanged(side, others) for side in (sliced(x, k, cut), sliced(x, k, None, cut))], k)


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """A number, a pair or a pair for each axis, as a pair for each axis."""
    rows = list(given) if is_sequence(given) else [given]
    rows = [list(row) for row in rows] if rows and all(map(is_sequence, rows)) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) or any(map(is_sequence, row)) for row in rows):
        raise ShapeError(f"np.pad cannot spread {given} over {rank} axes", "Give a number, a pair, or a pair for each.")
    return [[row[0], row[-1]] for row in (rows * rank if len(rows) == 1 else rows)]


_PAD_MODES = {"edge": "edge", "wrap": "circular", "reflect": "reflect", "symmetric": "symmetric"}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = None) -> Tensor:
    x = as_array(array)
    if mode not in ("constant", "empty", *_PAD_MODES):
        raise unsupported("np.pad", f"mode={mode!r}", "Use 'constant', 'edge', 'wrap', 'reflect' or 'symmetric'.")
    if mode != "constant" and constant_values is not None:
        raise ArgumentError(f"mode {mode!r} takes no constant_values", "Leave them out.")
    if isinstance(pad_width, dict):
        by_axis = {read_axis(k, x.ndim): _pairs(width, 1)[0] for k, width in pad_width.items()}
        pad_width = [by_axis.get(k, (0, 0)) for k in range(x.ndim)]
    widths = [read_dims(pair) for pair in _pairs(pad_width, x.ndim)]
    for width in leaves(widths):
        guards.require_at_most(0, width, f"np.pad cannot add {width} elements", "Slice to crop.")
    if all(pair == (0, 0) for pair in widths):
        return x
    if mode in _PAD_MODES:
        return es.PadV3(x, list(leaves(widths)), mode=_PAD_MODES[mode])
    if not is_sequence(constant_values):
        return es.PadV3(x, list(leaves(widths)), None if constant_values is None else fit(constant_values, x.dtype, 0))
    for k, (pair, values) in enumerate(zip(widths, _pairs(constant_values, x.ndim), strict=True)):
        shapes = ((*x.dims[:k], width, *x.dims[k + 1 :]) for width in pair)
        first, last = (broadcast(fit(value, x.dtype), shape) for shape, value in zip(shapes, values, strict=True))
        x = joined([first, x, last], k)
    return x

"""Sums, and the transposes of index maps: where a view or a gather reads, its cotangent is added."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ge.graph import Dim, Shape, dims, index_maps
from ge.graph.dtypes import I64
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.core import Tensor, active, guards, views, widen
from ge.ops.core import primitives as p

Strides = dict[int, int]  # of one entry of an index map, by the axes that it has


def summed(x: Tensor, axes: Collection[int]) -> Tensor:
    """The sum over `axes`. That of a batch of products is one deeper product."""
    if not axes:
        return x
    value, axes = x.value_in(active()), tuple(sorted(axes))
    if value.node.op is p.matmul and (batch := [axis for axis in axes if axis < x.ndim - 2]):
        kept = views.other_axes(x.ndim - 2, batch)
        a, b = (Tensor(active(), operand) for operand in value.node.inputs)

        def merged(factor: Tensor) -> Tensor:
            rows = p.transpose(factor, (*kept, *batch, x.ndim - 2, x.ndim - 1))
            return views.reshaped(
                rows, (*rows.dims[: len(kept)], dims.product(rows.dims[len(kept) : -1]), rows.dims[-1])
            )

        product = p.matmul(views.swap_axes(merged(views.swap_axes(a, -1, -2)), -1, -2), merged(b))
        return summed(product, [axis - len(batch) for axis in axes[len(batch) :]])
    return p.astype(p.reduce(widen(x), axes=axes, combine="add"), x.dtype)


def _strides(index: Shape, rank: int) -> list[Strides] | None:
    """Those of each entry, if all are constants."""
    found = [{axis: step for axis in range(rank) if (step := dims.stride(x, AXIS[axis])) != 0} for x in index]
    return found if all(isinstance(step, int) for steps in found for step in steps.values()) else None  # type: ignore[return-value]


def _is_injective(index: Shape, shape: Shape) -> bool:
    """Whether no two positions reach the same place."""
    told_apart: set[int] = set()
    for steps in _strides(index, len(shape)) or ():
        reach: Dim = 0
        for axis, step in sorted(steps.items(), key=lambda item: abs(item[1])):
            if not dims.is_nonnegative(abs(step) - reach - 1):
                break
            reach += abs(step) * (shape[axis] - 1)
        else:
            told_apart.update(steps)
    return all(axis in told_apart or size == 1 for axis, size in enumerate(shape))


class _Inverse(NamedTuple):
    """The positions that reach each place: `entries`, over the places and further axes, where no margin is negative."""

    shape: Shape
    entries: Shape
    margins: list[Dim]


def _inverse(index: Shape, shape: Shape, source: Shape) -> _Inverse | None:
    if (strides := _strides(index, len(shape))) is None or len(source) + len(shape) > index_maps.MAX_RANK:
        return None
    domain, solved, margins = list(source), dict[int, Dim](), list[Dim]()

    def further_axis(size: Dim) -> Dim:
        domain.append(size)
        return AXIS[len(domain) - 1]

    for place, entry, steps in zip(AXIS, index, strides, strict=False):
        # The longest axis is solved for. The others, as of a sliding window, are gone through.
        unsolved = sorted(steps.keys() - solved.keys(), key=lambda k: guards.hint(shape[k]) or 2**31)
        rest = place - index_maps.apply([entry], [solved.get(k, 0) for k in range(len(shape))])[0]
        if not unsolved:
            margins += rest, -rest
            continue
        *others, last = unsolved
        step = steps[last]
        if len(others) == 1 and steps[others[0]] == 1 and step > 1:  # only every step-th of the window reaches it
            turn = further_axis(dims.ceildiv(shape[others[0]], step))
            solved[others[0]], solved[last] = rest % step + step * turn, rest // step - turn
            continue
        for axis in others:
            solved[axis] = further_axis(shape[axis])
            rest -= steps[axis] * solved[axis]
        solved[last] = (rest if step > 0 else -rest) // abs(step)
        margins.append(-(rest % abs(step)))
    whole = tuple(domain)

    def holds(margin: Dim) -> bool:
        return index_maps.simplify([dims.minimum(margin, 0)], whole) == (0,)

    for axis, size in enumerate(shape):
        if not (holds(solved[axis]) and holds(size - 1 - solved[axis])):
            if not dims.is_nonnegative(size - 1):  # there may be nothing to read in place of what is missing
                return None
            margins += solved[axis], size - 1 - solved[axis]
            solved[axis] = dims.minimum(dims.maximum(solved[axis], 0), size - 1)
    return _Inverse(whole, tuple(solved[axis] for axis in range(len(shape))), [x for x in margins if not holds(x)])


def _gathered(x: Tensor, inverse: _Inverse, rank: int) -> Tensor:
    y = p.remap(x, inverse.shape, inverse.entries)
    if inverse.margins:
        tests = (p.le(0, p.iota(shape=inverse.shape, value=margin, dtype=I64)) for margin in inverse.margins)
        y = p.select(functools.reduce(p.bit_and, tests), y, 0)
    return summed(y, range(rank, y.ndim))


def _looked_up(index: Shape, x: Tensor, indices: Sequence[Tensor], axis: int) -> tuple[Shape, list[Tensor]]:
    """The same map, in which what the positions give to one entry comes from a further index."""
    at = index_maps.apply([index[axis]], AXIS[: x.ndim], [0] * len(indices))[0]
    entry = index[axis] - at + LOOKUP[len(indices)]
    return p.replaced(index, axis, entry), [*indices, p.iota(shape=x.dims, value=at, dtype=I64)]


def added_at(total: Tensor | None, x: Tensor, index: Shape, source: Shape, indices: Sequence[Tensor] = ()) -> Tensor:
    """`total`, or zeros of the shape `source`, with each x[i] added at index(i)."""
    if not any(at.ndim for at in indices):
        used = [axis for axis in range(x.ndim) if AXIS[axis] in dims.symbols(*index)]
        index = index_maps.apply(index, [AXIS[used.index(k)] if k in used else 0 for k in range(x.ndim)])
        x = summed(x, views.other_axes(x.ndim, used))
        is_injective = _is_injective(index, x.dims)
        # A few elements are added in place. Otherwise each place reads its own, which fuses with what comes next.
        inverse = None if indices else _inverse(index, x.dims, source)
        is_most = dims.is_nonnegative(dims.typical(2 * x.value.type.size - dims.product(source) - 1))
        if inverse and (not inverse.margins or is_most or not is_injective):
            y = _gathered(x, inverse, len(source))
            return y if total is None else p.add(total, y)
        if not is_injective:  # a scatter allows for collisions only if it has indices that are data
            index, indices = _looked_up(
                index, x, indices, next(k for k, n in enumerate(index) if dims.symbols(n) & {*AXIS})
            )
    for axis, entry in enumerate(index):  # and then takes it that the rest of its map moves evenly
        if _strides((entry,), x.ndim) is None:
            index, indices = _looked_up(index, x, indices, axis)
    start = views.filled(source, 0, x.dtype) if total is None else total
    return p.scatter(start, x, list(indices), index=index, combine="add")

"""The derivatives of the primitives that move, combine or multiply elements."""

from __future__ import annotations

import itertools
from functools import partial

from ge.graph import dims
from ge.graph.dtypes import I64
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.arrays.complex_numbers import Conj
from ge.ops.core import Tensor, views
from ge.ops.core import primitives as p
from ge.ops.flow import control
from ge.ops.transforms.derivatives import like, pulls, pushes
from ge.ops.transforms.steps import Sparse, Step, dense, zeros_like
from ge.ops.transforms.transposes import added_at, summed


@pushes(p.view, p.gather, p.reshape, p.concat, p.from_pairs, p.to_pairs)
def push_linear(step: Step, tangents: Sparse) -> Sparse:
    """The op itself. Its indices stay as they are."""
    pairs = zip(step.inputs, tangents, strict=True)
    return step.again([x if x.dtype == I64 else zeros_like(x) if t is None else t for x, t in pairs])


@pulls(p.view, p.gather)
def _pull_view(step: Step, cotangents: Sparse) -> Sparse:
    x, *indices = step.inputs
    return [added_at(step.seize(0), cotangents[0], step.attrs["index"], x.dims, indices), *[None] * len(indices)]


pulls(p.reshape)(lambda step, cts: [views.reshaped(cts[0], step.inputs[0].dims)])
pulls(p.from_pairs)(lambda step, cts: [p.to_pairs(Conj(cts[0]))])
pulls(p.to_pairs)(lambda step, cts: [Conj(p.from_pairs(cts[0]))])


@pulls(p.concat)
def _pull_concat(step: Step, cotangents: Sparse) -> Sparse:
    lengths = [piece.dims[axis := step.attrs["axis"]] for piece in step.inputs]
    pieces = zip(itertools.accumulate([0, *lengths]), lengths, step.is_active, strict=False)
    return [p.narrow(cotangents[0], axis, start, length) if is_active else None for start, length, is_active in pieces]


@pushes(p.matmul)
def _push_matmul(step: Step, tangents: Sparse) -> Sparse:
    (a, b), (da, db) = step.inputs, tangents
    first, *second = [p.matmul(*pair) for pair in ((da, b), (a, db)) if not any(x is None for x in pair)]
    return [p.add(first, *second) if second else first]


@pulls(p.matmul)
def _pull_matmul(step: Step, cotangents: Sparse) -> Sparse:
    (a, b), (ct,), turned = step.inputs, cotangents, partial(views.swap_axes, first=-1, second=-2)
    return [
        p.matmul(ct, turned(b)) if step.is_active[0] else None,
        p.matmul(turned(a), ct) if step.is_active[1] else None,
    ]


# Reductions. Equal extremes share the derivative equally.


def _running_product(x: Tensor, axis: int) -> Tensor:
    """As a loop, whose derivative is right at zeros too."""

    def multiply(products: Tensor, last: Tensor, counter: Tensor) -> list[Tensor]:
        last = p.mul(last, views.pick(x, [axis], counter.dims[0]))
        index = (*AXIS[:axis], counter.dims[0], *AXIS[axis : last.ndim])
        return [p.scatter(products, last, [], index=index, combine=None), last]

    ones = views.filled((*x.dims[:axis], *x.dims[axis + 1 :]), 1, x.dtype)
    return control.repeat([zeros_like(x), ones], count=x.dims[axis], stops=False, body=multiply)[0]


def _shares(step: Step) -> Tensor:
    """The slope of a product or an extreme in each of its elements."""
    (x,), axes = step.inputs, step.attrs["axes"]
    if step.attrs["combine"] != "mul":
        hits = p.cast(p.eq(x, views.spread(step.outputs[0], x.dims, axes)), dtype=x.dtype)
        return p.div(hits, views.spread(summed(hits, axes), x.dims, axes))
    order = (*views.other_axes(x.ndim, axes), *axes)
    moved, last = p.transpose(x, order), x.ndim - len(axes)
    rows = views.reshaped(moved, (*moved.dims[:last], dims.product(moved.dims[last:])))

    def of_earlier(factors: Tensor) -> Tensor:
        shifted = p.concat([views.filled((*rows.dims[:-1], 1), 1, x.dtype), factors], axis=last)
        return p.narrow(p.cumulate(shifted, axis=last, combine="mul"), last, 0, rows.dims[-1])

    others = p.mul(of_earlier(rows), views.flip(of_earlier(views.flip(rows, [last])), [last]))
    return views.place(views.reshaped(others, moved.dims), x.dims, order)


@pushes(p.reduce)
def _push_reduce(step: Step, tangents: Sparse) -> Sparse:
    terms = tangents[0] if step.attrs["combine"] == "add" else p.mul(tangents[0], _shares(step))
    return [summed(terms, step.attrs["axes"])]


@pulls(p.reduce)
def _pull_reduce(step: Step, cotangents: Sparse) -> Sparse:
    spread = views.spread(cotangents[0], step.inputs[0].dims, step.attrs["axes"])
    return [spread if step.attrs["combine"] == "add" else p.mul(spread, _shares(step))]


def _running(step: Step, x: Tensor) -> list[Tensor]:
    axis = step.attrs["axis"]
    if step.attrs["combine"] == "mul":
        return [_running_product(x, axis)]
    positions = p.select(p.eq(x, step.outputs[0]), p.iota(shape=x.dims, value=AXIS[axis], dtype=I64), 0)
    latest = p.cumulate(positions, axis=axis, combine="max")
    return [p.gather(x, [latest], shape=x.dims, index=p.replaced(AXIS[: x.ndim], axis, LOOKUP[0]))]


@pushes(p.cumulate)
def _push_cumulate(step: Step, tangents: Sparse) -> Sparse:
    return step.again(tangents) if step.attrs["combine"] == "add" else like(_running)(step, tangents)


@pulls(p.cumulate)
def _pull_cumulate(step: Step, cotangents: Sparse) -> Sparse:
    if step.attrs["combine"] != "add":
        return NotImplemented
    axes = [step.attrs["axis"]]
    return [views.flip(step.again([views.flip(cotangents[0], axes)])[0], axes)]


# Scatters


def _read(step: Step, x: Tensor) -> Tensor:
    """What `x` has at the place of each update."""
    _, updates, *indices = step.inputs
    if not indices:
        return p.remap(x, updates.dims, step.attrs["index"])
    return p.gather(x, indices, shape=updates.dims, index=step.attrs["index"])


def _scattered(step: Step, x: Tensor, updates: Tensor, combine: str | None) -> Tensor:
    return p.scatter(x, updates, step.inputs[2:], index=step.attrs["index"], combine=combine)


def _other_factors(step: Step) -> Tensor:
    """For each update, the product of all else at its place. A lone zero stays a factor, for a second derivative."""
    x, updates, *_ = step.inputs
    is_zero = p.eq(updates, 0)
    factors = p.select(is_zero, 1, updates)

    def of_others(terms: Tensor) -> Tensor:
        return p.sub(_read(step, _scattered(step, views.filled(x.dims, 0, terms.dtype), terms, "add")), terms)

    zeros, lone = of_others(p.cast(is_zero, dtype=I64)), of_others(p.select(is_zero, updates, 0))
    product = p.div(_read(step, _scattered(step, x, factors, "mul")), factors)
    return p.mul(product, p.select(p.eq(zeros, 0), 1, p.select(p.eq(zeros, 1), lone, 0)))


@pushes(p.scatter)
def _push_scatter(step: Step, tangents: Sparse) -> Sparse:
    (x, updates, *_), combine = step.inputs, step.attrs["combine"]
    dx, du = dense(tangents[:2], (x, updates))
    if combine in (None, "add"):
        return [_scattered(step, dx, du, combine)]
    if combine == "mul":
        scale = _scattered(step, views.filled(x.dims, 1, x.dtype), updates, "mul")
        return [_scattered(step, p.mul(dx, scale), p.mul(du, _other_factors(step)), "add")]
    (y,) = step.outputs
    own, given = (p.cast(p.eq(a, b), dtype=x.dtype) for a, b in ((x, y), (updates, _read(step, y))))
    return [p.div(_scattered(step, p.mul(dx, own), p.mul(du, given), "add"), _scattered(step, own, given, "add"))]


@pulls(p.scatter)
def _pull_scatter(step: Step, cotangents: Sparse) -> Sparse:
    if step.attrs["combine"] not in (None, "add"):
        return NotImplemented
    (x, updates, *indices), (ct,) = step.inputs, cotangents
    read = _read(step, ct) if step.is_active[1] else None
    if step.attrs["combine"] is None:
        if read is not None and any(at.ndim for at in indices):  # of those that collide, only the last counts
            numbers = p.iota(shape=updates.dims, value=dims.flatten(AXIS[: updates.ndim], updates.dims), dtype=I64)
            lasts = _scattered(step, views.filled(x.dims, 0, I64), numbers, None)
            read = p.select(p.eq(_read(step, lasts), numbers), read, 0)
        ct = _scattered(step, ct, zeros_like(updates), None) if step.is_active[0] else None
    return [ct, read, *[None] * len(indices)]

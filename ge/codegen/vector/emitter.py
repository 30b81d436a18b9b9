"""Kernels for the vector unit: any chain of elementwise ops, views, look-ups and row reductions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from ge.codegen.llvm import Ptr, Val, either
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, greater, lesser, quotient, round_up, unflatten
from ge.codegen.loopir import Address, Kernel, Nest, Store, Term, extent, nests, unrolling, variables, volume, windows
from ge.codegen.loopir.terms import Argsort, Reduce, loads_in, walk
from ge.codegen.vector import lanes, sort
from ge.codegen.vector.frame import Frame
from ge.codegen.vector.lanes import Body, Vectorized
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import TILE, Span, copy_rectangle, runs_along
from ge.graph import Symbol, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import BOOL

_BLOCK_WORK = 80_000
_STAGE_ROWS, _STAGE_COLUMNS = 128, 64
_MAX_STAGED = 4
_PREFETCH_BYTES = 4096


def emit(frame: Frame, kernel: Kernel) -> None:
    plan = lanes.choose_outer(kernel, frame.target)
    unrolled = windows.unroll(kernel, plan.variable if plan else None, frame.target)
    if not unrolled:
        _emit_points(frame, kernel, plan)
    elif dims.is_nonnegative(unrolled.margin):
        _emit_windows(frame, unrolled, lanes.outer_body(kernel).lanes(frame.target))
    else:
        with either(frame.f.value(frame.count(unrolled.margin)) >= 0) as (fitting, short):
            with fitting:
                _emit_windows(frame, unrolled, lanes.outer_body(kernel).lanes(frame.target))
            with short:
                _emit_points(frame, kernel, plan and plan._replace(wide=plan.narrow))


def _emit_windows(frame: Frame, unrolled: windows.Unrolled, width: int) -> None:
    def picked(whole: Term, picks: Sequence[int], point: Point) -> Val:
        return point.evaluate([whole])[0].shuffle(picks)

    kernel, along, order, sums, shuffles, _ = unrolled
    start, nest = Point(frame), sorted(kernel.nest, key=lambda v: v == along)
    start.overrides = {load: partial(picked, *source) for load, source in shuffles.items()}
    width = nominal(extent(along)) if shuffles else width
    spans = _block_spans(frame, kernel, nest, {along: width})
    for point in start.sweep(spans, Vectorized(along, width, width, is_aligned=True), () if sums else kernel.roots):
        if sums:
            point.add_up(sums, order)
        else:
            point.evaluate(order)
        point.emit_stores(kernel.stores)


def _emit_points(frame: Frame, kernel: Kernel, plan: Vectorized | None) -> None:
    together: list[Reduce] = []  # in one loop
    width = lanes.outer_body(kernel).lanes(frame.target)
    if fused := _with_long_rows(kernel):
        kernel, plan = fused, Vectorized(fused.nest[-1], width, width)
    elif joined := unrolling.join_short_rows(kernel, width):
        kernel, plan = joined, Vectorized(joined.nest[-1], width, width, is_aligned=True)
    elif pixels := unrolling.unroll_pixels(kernel):
        kernel, plan = pixels, Vectorized(pixels.nest[-1], width, width, is_aligned=True)
    elif not plan and (interleaved := unrolling.interleave_rows(kernel) or unrolling.join_two_sums(kernel)):
        kernel, together = interleaved, interleaved.find(Reduce)
    elif plan and plan.variable in kernel.nest[:-1] and (paired := unrolling.join_two_sums(kernel)):
        kernel, together = paired, paired.find(Reduce)
        plan = plan._replace(wide=4 * plan.narrow)
    nest = sorted(kernel.nest, key=lambda v: plan is not None and v == plan.variable)
    across, staged = _transposed_loads(kernel, plan)
    multiples = {plan.variable: plan.wide} if plan else {}
    if plan and across is not None:
        nest = [*(v for v in nest[:-1] if v != across), across, plan.variable]
        multiples = {across: _STAGE_ROWS, plan.variable: _STAGE_COLUMNS}
    spans = _block_spans(frame, kernel, nest, multiples)
    start = Point(frame)
    start.pairs = lanes.paired_loads(kernel)
    if plan is None:
        start.kept = None if together else _worth_keeping(kernel)
        start.upcoming = _upcoming(kernel, start.kept[0] if start.kept else None)
    if plan and staged:
        _emit_staged(start, kernel, spans, plan, staged)
    elif kernel.find(Argsort):
        sort.emit(start, kernel, spans)
    else:
        for point in start.sweep(spans, plan, kernel.roots):
            if together:
                point.reduce_together(together)
            point.emit_stores(kernel.stores)


def _block_spans(frame: Frame, kernel: Kernel, nest: Sequence[Symbol], multiples: Mapping[Symbol, int]) -> list[Span]:
    """Cut `nest` into boxes of about equal work, innermost loops whole first, and give this block's box."""
    cut = 0 if frame.is_whole else len(kernel.apart or nest)
    nest, uncut = nest[:cut], nest[cut:]
    whole = [Span(variable, 0, frame.count(extent(variable))) for variable in uncut]
    if frame.is_whole:
        return whole
    lengths = [frame.count(extent(variable)) for variable in nest]
    points, work = frame.count(volume(nest)), frame.count(lanes.work_per_point(kernel) * volume(uncut))
    work = greater(work, 1) if uncut else work
    # Every block works this out again, so what does not depend on symbolic sizes must stay out of their way.
    is_small = points * work < lanes.PARALLEL_WORK
    room = greater(quotient(_BLOCK_WORK, work), 1)
    sizes: list[Count] = []
    counts: list[Count] = []
    for variable, length in zip(reversed(nest), reversed(lengths), strict=True):
        size = multiple = multiples.get(variable, 1)
        if not isinstance(room, int) or room > multiple:
            size = greater(round_up(ceil_quotient(length, greater(ceil_quotient(length, room), 1)), multiple), 1)
        sizes.insert(0, size)
        counts.insert(0, ceil_quotient(length, size))
        if not isinstance(room, int) or room > 1:
            room = greater(quotient(room, greater(lesser(size, length), 1)), 1)
    corner = unflatten(frame.block_of(choose(is_small, lesser(points, 1), math.prod(counts))), counts)
    return [
        Span(variable, 0, length)
        if is_small is True or (isinstance(count, int) and count == 1)
        else Span(variable, at * size, choose(is_small, length, lesser(at * size + size, length)))
        for variable, at, size, count, length in zip(nest, corner, sizes, counts, lengths, strict=True)
    ] + whole


def _worth_keeping(kernel: Kernel) -> tuple[Term, Store] | None:
    """A costly term that several of a row's loops need, such as softmax's exponential, and a place for it."""
    loops = lanes.inner_loops(kernel)
    uses = Counter(term for loop in loops for term in loop.body.terms)
    best, choice = 0, None
    for store in kernel.stores:
        for term, count in uses.items():
            is_plain = store.nest and not store.lookups and not store.combine
            fits = is_plain and term.dtype == store.value.dtype and term.free == {*kernel.nest, *store.nest}
            saving = (Body.of(store.nest, [term]).instructions - 1) * (count - 1) - 2 if fits else 0
            if saving > best and not _is_read_later(kernel, store, term):
                best, choice = saving, (term, store)
    return choice


def _is_read_later(kernel: Kernel, store: Store, kept: Term) -> bool:
    """Whether a kernel that works in place still needs what lies in the store's place, once it has `kept`."""
    earlier = {kept, *(term for term in walk([kept]) if isinstance(term, Reduce))}
    later = walk(kernel.roots, stop=earlier.__contains__)
    return any(load.buffer == store.address.buffer for load in loads_in(later))


def _upcoming(kernel: Kernel, kept: Term | None) -> dict[Term | Nest, list[Address]]:
    """What the busiest of a row's loops prefetches, since the processor's own prefetcher stops at every page.

    With several loops, it is the next row, for which the first loop would otherwise wait with little to compute.
    """
    loops = lanes.inner_loops(kernel)
    if not loops:
        return {}
    computing = [loop for loop in loops if kept in loop.body.terms][:1]  # the others only load it
    busiest = max(computing or loops, key=lambda loop: loop.body.instructions)
    places = [(t.address, t.dtype) for t in kernel.loads if not t.args]
    places += [(store.address, store.value.dtype) for store in kernel.stores if not store.lookups]
    ahead: list[Address] = []
    for (buffer, offset), dtype in places:
        if set(kernel.nest[-1:]) <= variables(offset) <= {*kernel.nest, *busiest.nest}:
            if len(loops) == 1:
                ahead.append(Address(buffer, offset + _PREFETCH_BYTES // dtype.itemsize))
            elif kernel.nest:
                ahead.append(Address(buffer, dims.substitute(offset, {kernel.nest[-1].name: kernel.nest[-1] + 1})))
    return {busiest.key: ahead}


def _with_long_rows(kernel: Kernel) -> Kernel | None:
    """A large transposition with its last two loops as one, if the last alone is too short to be staged."""
    if len(kernel.nest) < 3 or kernel.inner_nests or kernel.is_serial or any(load.args for load in kernel.loads):
        return None
    whole = [load for load in kernel.loads if load.free == set(kernel.nest)]  # the others are read again and again
    if len(whole if kernel.loads[1:] else kernel.loads) != 1:
        return None
    *outer, row, column = kernel.nest
    length, offsets = extent(column), [store.address.offset for store in kernel.stores]
    is_joined = all((dims.stride(x, row), dims.stride(x, column)) == (length, 1) for x in offsets)
    is_crossed = any(runs_along((whole or kernel.loads)[0], v) and nominal(extent(v)) >= TILE for v in outer)
    is_short = isinstance(length, int) and length < 2 * TILE <= nominal(extent(row))
    return nests.fuse(kernel, [row, column]) if is_joined and is_crossed and is_short else None


def _transposed_loads(kernel: Kernel, plan: Vectorized | None) -> tuple[Symbol | None, Sequence[Term]]:
    """Loads that run across the lanes, and the loop that they do run along."""
    if plan is None or kernel.inner_nests or kernel.is_serial or nominal(extent(plan.variable)) < TILE:
        return None, []
    loads = [t for t in kernel.loads if not t.args and t.dtype != BOOL]
    crossing = [t for t in loads if dims.stride(t.offset, plan.variable) not in lanes.LOAD_STEPS]
    crossing = [t for t in crossing if not lanes.is_clamped(t.offset, plan.variable)]
    for variable in reversed(kernel.nest):
        staged = [term for term in crossing if runs_along(term, variable)]
        if staged and nominal(extent(variable)) >= TILE:
            return variable, staged[:_MAX_STAGED]
    return None, []


def may_use_scratch(kernel: Kernel) -> bool:
    return len(kernel.nest) > 1 and not kernel.inner_nests


def _emit_staged(start: Point, kernel: Kernel, spans: list[Span], plan: Vectorized, staged: Sequence[Term]) -> None:
    f, roots = start.frame.f, kernel.roots
    *outer, all_rows, all_columns = spans
    stages = {term: start.frame.scratch(term.dtype, _STAGE_ROWS * _STAGE_COLUMNS) for term in staged}
    plan = plan._replace(wide=max(plan.wide, 2 * plan.narrow))

    def read(stage: Ptr, rows: Span, columns: Span, point: Point) -> Val:
        row, column = (point.indices[span.variable.name] - span.start for span in (rows, columns))
        return (stage + (row * _STAGE_COLUMNS + column)).load(point.lanes)

    for point in start.sweep(outer, None, roots):
        with (
            f.loop(all_rows.start, all_rows.stop, _STAGE_ROWS) as row,
            f.loop(all_columns.start, all_columns.stop, _STAGE_COLUMNS) as column,
        ):
            rows = Span(all_rows.variable, row, lesser(row + _STAGE_ROWS, all_rows.stop))
            columns = Span(all_columns.variable, column, lesser(column + _STAGE_COLUMNS, all_columns.stop))
            for term, stage in stages.items():
                copy_rectangle(point, term, rows, columns, stage, _STAGE_COLUMNS)
                point.overrides[term] = partial(read, stage, rows, columns)
            for inner in point.sweep([rows, columns], plan, roots):
                inner.store(kernel.stores)

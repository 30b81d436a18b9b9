"""Sums over sliding windows, as in depthwise and grouped convolutions: neighbouring results are written out together.

Equal terms are then shared, so that each element and each weight is loaded once for all the neighbours. A small window
is written out whole. Of a larger one, only the taps that slide along the neighbours are, and the rest stay loops.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace
from typing import NamedTuple

from ge.codegen.loopir import nests
from ge.codegen.loopir.kernel import Kernel, Store
from ge.codegen.loopir.loops import Nest, extent, variables, volume
from ge.codegen.loopir.terms import Apply, Load, MultiplyAdd, Reduce, Term, Terms, applies, loads_in, walk
from ge.codegen.loopir.unrolling import MOST_TERMS, in_groups, may_overlap
from ge.device.host import Target
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import F32, F64
from ge.ops.core import primitives as p

_WHOLE_TAPS = 16  # the most of a window that is written out whole
_MOST_TAPS = 49  # that are written out
_MOST_SUMMED = 2048  # terms of one sum. A longer one is taken in segments, for its accuracy.
_MOST_NEIGHBOURS = (4, 2)  # across and down, for a whole window
_USUAL_NEIGHBOURS = 7  # along an axis of unknown length, which is often a multiple of this


class Unrolled(NamedTuple):
    kernel: Kernel
    along: Symbol  # the loop that fills the lanes
    order: list[Term]  # in which few terms are alive at once
    sums: list[Reduce]  # if some taps stay loops: the sum that each term of `order` is added to
    shuffles: dict[Term, tuple[Load, list[int]]]  # loads that pick their lanes from another's
    margin: Dim  # the kernel is right only if this is not negative: each axis must hold one group of neighbours


def _is_slid_by(load: Load, variable: Symbol, tap: Symbol) -> bool:
    """Whether the windows of neighbours along `variable` overlap along `tap`."""
    step, stride = dims.stride(load.offset, variable), dims.stride(load.offset, tap)
    count = min(nominal(extent(tap)), _MOST_TAPS)
    return step not in (0, None) and stride is not None and any(step == stride * k for k in range(1, count))


def _factor(length: Dim, most: int, overlaps: bool) -> int:
    """How many neighbours to take. Unless that divides `length`, the last group overlaps the one before."""
    if not isinstance(length, int):
        return min(most, _USUAL_NEIGHBOURS) if overlaps and not variables(length) else 1
    sizes = (size for size in range(1, min(most, length) + 1) if overlaps or length % size == 0)
    return min(sizes, key=lambda size: -(-length // size) * (size + 2), default=1)


def _added(terms: Terms, total: Term, x: Term) -> Term:
    is_product = applies(x, p.mul)
    return terms.share(MultiplyAdd(x.dtype, (*x.args, total)) if is_product else Apply(x.dtype, (total, x), p.add))


def _tap_within_groups(kernel: Kernel, total: Reduce, lanes: int) -> Symbol | None:
    """The tap that goes through a group's channels, if the last two loops are groups that together fill a vector.

    Each load must run along both loops, ignore both, or read that tap's channel of each group.
    """
    if len(kernel.nest) < 2 or volume(kernel.nest[-2:]) != lanes:
        return None
    group, member = kernel.nest[-2:]
    width = extent(member)

    def steps(offset: Dim) -> tuple[Dim | None, ...]:
        return dims.stride(offset, group), dims.stride(offset, member)

    others = [load for load in kernel.loads if load.args or steps(load.offset) not in ((width, 1), (0, 0))]
    if len(others) != 1 or any(steps(store.address.offset) != (width, 1) for store in kernel.stores):
        return None
    (load,) = others
    is_by_group = not load.args and steps(load.offset) == (width, 0)
    return next((t for t in total.nest if is_by_group and (extent(t), dims.stride(load.offset, t)) == (width, 1)), None)


def _shuffles(kernel: Kernel, lane: Symbol, within: dict[Term, int], width: int) -> dict[Term, tuple[Load, list[int]]]:
    """For each load of a channel of every group, the load of all those channels, and the lanes to pick from that."""
    found: dict[Term, tuple[Load, list[int]]] = {}
    terms, lanes = Terms(), range(nominal(extent(lane)))
    for load in kernel.loads:
        if load in within:
            first = dims.substitute(load.offset, {lane.name: 0}) - within[load]
            whole = terms.share(replace(load, offset=first + lane))
            assert isinstance(whole, Load)
            found[load] = whole, [k // width * width + within[load] for k in lanes]
    return found


def unroll(kernel: Kernel, along: Symbol | None, target: Target) -> Unrolled | None:
    """A kernel that sums the windows of several neighbours at once. `along` is the loop that would fill the lanes."""
    sums = kernel.find(Reduce)
    if len(sums) != 1 or kernel.is_serial or any(s.nest or s.lookups or s.combine for s in kernel.stores):
        return None
    (total,) = sums
    taps, count = total.nest, volume(total.nest)
    if total.combine is not p.add or total.dtype not in (F32, F64) or not isinstance(count, int) or not count:
        return None
    if channel := _tap_within_groups(kernel, total, target.lanes(total.dtype)):
        kernel = nests.fuse(kernel, kernel.nest[-2:])
        (total,), along = kernel.find(Reduce), kernel.nest[-1]
    loads = [term for term in loads_in(walk(total.args)) if not term.args]
    slid = {v: [t for t in taps if any(_is_slid_by(x, v, t) for x in loads)] for v in kernel.nest if v != along}
    sliding = [variable for variable in reversed(slid) if slid[variable]]
    if along is None or not sliding or count > _MOST_SUMMED:
        return None

    is_whole = count <= _WHOLE_TAPS and not channel
    written = taps if is_whole else tuple(dict.fromkeys(filter(None, [channel, *slid[sliding[0]]])))
    looped = tuple(tap for tap in taps if tap not in written)
    if (size := nominal(volume(written))) > _MOST_TAPS:
        return None
    own = (term for term in walk(total.args) if not isinstance(term, Load) and not applies(term, p.cast))
    per_result = size * sum(1 for _ in own) + len(kernel.terms)  # neighbours share their loads, and casts of those
    # In a loop, the sums stay in registers beside one row's weights and an element or two.
    registers = target.registers - nominal(volume(slid[sliding[0]])) - 2 if looped else target.registers // 4
    room = max(min(MOST_TERMS // per_result, registers), 1)
    factors = {}
    for variable, most in zip(sliding, _MOST_NEIGHBOURS if sliding[1:] and not looped else [room], strict=False):
        factors[variable] = _factor(extent(variable), min(most, room), may_overlap(kernel))
        room //= factors[variable]
    return _written_out(kernel, total, along, factors, written, channel)


def _written_out(
    kernel: Kernel, total: Reduce, along: Symbol, factors: dict[Symbol, int], written: Nest, channel: Symbol | None
) -> Unrolled:
    groups = {variable: in_groups(variable, size) for variable, size in factors.items()}
    looped = tuple(tap for tap in total.nest if tap not in written)
    terms, window = Terms(), Kernel((), (replace(kernel.stores[0], value=total.args[0]),))
    places = list(itertools.product(*(range(nominal(extent(tap))) for tap in written)))
    stores: list[Store] = []
    steps: list[tuple[tuple[int, ...], Term, Term]] = []  # when to compute which term, and the sum that it is part of
    within: dict[Term, int] = {}
    for offsets in itertools.product(*map(range, factors.values())):
        values = {v.name: groups[v][1] + offset for v, offset in zip(factors, offsets, strict=True)}
        copies = [
            window.rewritten(values | {t.name: k for t, k in zip(written, at, strict=True)}, terms=terms)
            for at in places
        ]
        parts = [copy.roots[0] for copy in copies]
        chain = list(itertools.accumulate(parts, lambda before, x: _added(terms, before, x)))
        result = terms.share(replace(total, args=(chain[-1],), nest=looped)) if looped else chain[-1]
        for at, copy, part, link in zip(places, copies, parts, chain, strict=True):
            # In a loop, an element goes to all its sums at once. Else a weight does.
            steps.append(((*at[:-1], at[-1] + offsets[0]), part, result) if looped else (at, link, result))
            if channel:
                within |= {load: at[0] for load in copy.loads if dims.stride(load.offset, along) is None}
        stores += kernel.rewritten(values, swap={total: result}, terms=terms).stores
    steps.sort(key=lambda step: step[0])
    kernel = replace(kernel, nest=tuple(groups[v][0] if v in groups else v for v in kernel.nest), stores=tuple(stores))
    margins = [extent(v) - size for v, size in factors.items() if size > 1]
    return Unrolled(
        kernel,
        along,
        [term for _, term, _ in steps],
        [result for *_, result in steps if looped and isinstance(result, Reduce)],
        _shuffles(kernel, along, within, nominal(extent(channel))) if channel else {},
        functools.reduce(dims.minimum, margins) if margins else 0,
    )

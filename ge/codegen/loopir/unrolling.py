"""Unrolling outer loops: a few neighbouring points of a kernel are written out as one.

Over small sliding windows, such as a depthwise convolution's, equal terms are then shared, so that each element and
each weight is loaded once for all the neighbours. Short rows, such as an image's pixels, then fill whole vectors.
Long rows that are reduced, such as a matrix's under a vector, then come from memory in several streams at once.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

from ge.codegen.loopir.kernel import Kernel, Store
from ge.codegen.loopir.loops import extent, nominal, variables, volume
from ge.codegen.loopir.terms import Apply, Load, MultiplyAdd, Reduce, Term, Terms, applies, loads_in, walk
from ge.device.host import Target
from ge.graph import Dim, Symbol, dims
from ge.graph.dtypes import F32, F64
from ge.ops.core import primitives as p

_MOST_TAPS = 49
_MOST_TERMS = 260  # which bounds the time that LLVM takes
_MOST_NEIGHBOURS = (4, 2)  # across and down
_STREAMS = 4
_STREAMED_ELEMENTS = 1 << 20  # fewer are likely to be in a cache
_STREAMED_ROWS, _STREAMED_TERMS = 16, 24  # the least and the most. With more terms, memory is not the limit.


class Unrolled(NamedTuple):
    kernel: Kernel
    order: list[Term]  # in which few terms are alive at once


def _is_slid_by(load: Load, variable: Symbol, taps: tuple[Symbol, ...]) -> bool:
    """Whether the windows of neighbours along `variable` overlap."""
    step = dims.stride(load.offset, variable)
    strides = [(dims.stride(load.offset, tap), nominal(extent(tap))) for tap in taps]
    return step not in (0, None) and any(
        stride is not None and step == stride * k for stride, count in strides for k in range(1, count)
    )


def _factor(length: Dim, most: int, may_overlap: bool) -> int:
    """How many neighbours to take. Unless that divides `length`, the last group overlaps the one before."""
    if not isinstance(length, int):
        return 1
    sizes = (size for size in range(1, min(most, length) + 1) if may_overlap or length % size == 0)
    return min(sizes, key=lambda size: -(-length // size) * (size + 2), default=1)


def _added(terms: Terms, total: Term, x: Term) -> Term:
    is_product = applies(x, p.mul)
    return terms.share(MultiplyAdd(x.dtype, (*x.args, total)) if is_product else Apply(x.dtype, (total, x), p.add))


def _in_groups(variable: Symbol, size: int) -> tuple[Symbol, Dim]:
    """A loop over groups of `size` points, and where a group starts. The last may overlap the one before."""
    length = extent(variable)
    group = Symbol(variable.name, dims.ceildiv(length, size))
    return group, group * size if dims.mod(length, size) == 0 else dims.minimum(group * size, length - size)


def _may_overlap(kernel: Kernel) -> bool:
    read = {term.buffer for term in kernel.loads}
    return read.isdisjoint(store.address.buffer for store in kernel.stores)


def join_short_rows(kernel: Kernel, lanes: int) -> Kernel | None:
    """A kernel whose last loop is one vector, if its rows were far shorter than that, and lie end to end."""
    if len(kernel.nest) < 2 or kernel.inner_nests or kernel.is_serial:
        return None
    *outer, row, column = kernel.nest
    width, count = extent(column), extent(row)
    if not isinstance(width, int) or not 0 < 2 * width <= lanes or width * len(kernel.terms) > _MOST_TERMS:
        return None
    if dims.mod(count, lanes) != 0 and not (dims.is_nonnegative(count - lanes) and _may_overlap(kernel)):
        return None

    def steps(offset: Dim) -> tuple[Dim | None, Dim | None]:
        return dims.stride(offset, row), dims.stride(offset, column)

    reads = {None if term.args else steps(term.offset) for term in kernel.loads}
    writes = {None if store.lookups or store.combine else steps(store.address.offset) for store in kernel.stores}
    if writes != {(width, 1)} or not reads <= {(width, 1), (0, 1), (1, 0), (0, 0)}:
        return None
    (group, start), lane, terms = _in_groups(row, lanes), Symbol(column.name, lanes), Terms()
    places = (lane + vector * lanes for vector in range(width))
    copies = (kernel.rewritten({row.name: start + at // width, column.name: at % width}, terms=terms) for at in places)
    return replace(kernel, nest=(*outer, group, lane), stores=tuple(store for copy in copies for store in copy.stores))


def interleave_rows(kernel: Kernel) -> Kernel | None:
    """A kernel that reduces rows from distant parts of a large array side by side, if it did little else."""
    sums = kernel.find(Reduce)
    if len(sums) != 1 or len(kernel.inner_nests) != 1 or len(kernel.terms) > _STREAMED_TERMS or not kernel.is_divisible:
        return None
    (total,), kernel = sums, join_two_sums(kernel) or kernel
    if not kernel.nest or any(s.nest or s.lookups or s.combine for s in kernel.stores) or not _may_overlap(kernel):
        return None
    row, length = max(kernel.nest, key=lambda v: nominal(extent(v))), volume(total.nest)
    if not total.free >= set(kernel.nest) or variables(length) or not isinstance(count := extent(row), int):
        return None
    if count < _STREAMED_ROWS or nominal(volume(kernel.nest) * length) < _STREAMED_ELEMENTS:
        return None
    share = -(-count // _STREAMS)
    terms, within = Terms(), Symbol(row.name, share)
    # The last part may overlap the one before.
    starts = (min(part * share, count - share) for part in range(_STREAMS))
    copies = (kernel.rewritten({row.name: within + start}, terms=terms) for start in starts)
    nest = tuple(within if variable == row else variable for variable in kernel.nest)
    return replace(kernel, nest=nest, stores=tuple(store for copy in copies for store in copy.stores))


def join_two_sums(kernel: Kernel) -> Kernel | None:
    """A kernel that works out both of two neighbouring sums at once, if they read the same, as complex parts do."""
    sums = kernel.find(Reduce)
    if len(sums) != 1 or not kernel.nest or extent(side := kernel.nest[-1]) != 2 or not kernel.is_divisible:
        return None
    (total,), is_plain = sums, not any(s.nest or s.lookups or s.combine for s in kernel.stores)
    streams = [load for load in loads_in(walk(total.args)) if load.free & set(total.nest)]
    if not is_plain or side not in total.free or side in variables(volume(total.nest)) or not _may_overlap(kernel):
        return None
    if not streams or any(side in load.free for load in streams):
        return None
    terms = Terms()
    copies = (kernel.rewritten({side.name: k}, terms=terms) for k in range(2))
    return replace(kernel, nest=kernel.nest[:-1], stores=tuple(store for copy in copies for store in copy.stores))


def unroll_windows(kernel: Kernel, along: Symbol, target: Target) -> Unrolled | None:
    """A kernel that sums the windows of several neighbours at once. `along` is the loop that fills the lanes."""
    sums = kernel.find(Reduce)
    if len(sums) != 1 or kernel.is_serial or any(s.nest or s.lookups or s.combine for s in kernel.stores):
        return None
    (total,) = sums
    taps, count = total.nest, volume(total.nest)
    if total.combine is not p.add or total.dtype not in (F32, F64) or not isinstance(count, int):
        return None
    loads = [term for term in loads_in(walk(total.args)) if not term.args]
    sliding = [v for v in kernel.nest if v != along and any(_is_slid_by(load, v, taps) for load in loads)]
    if not sliding or count > _MOST_TAPS:
        return None

    own = (term for term in walk(total.args) if not isinstance(term, Load) and not applies(term, p.cast))
    per_result = count * sum(1 for _ in own) + len(kernel.terms)  # neighbours share their loads, and casts of those
    room = max(min(_MOST_TERMS // per_result, target.registers // 4), 1)
    factors = {}
    for variable, most in zip(reversed(sliding), _MOST_NEIGHBOURS, strict=False):
        factors[variable] = _factor(extent(variable), min(most, room), _may_overlap(kernel))
        room //= factors[variable]
    groups = {variable: _in_groups(variable, size) for variable, size in factors.items()}

    stores: list[Store] = []
    terms, window = Terms(), Kernel((), (replace(kernel.stores[0], value=total.args[0]),))
    places = list(itertools.product(*(range(nominal(extent(tap))) for tap in taps)))
    chains: list[list[Term]] = []
    for offsets in itertools.product(*map(range, factors.values())):
        values = {v.name: groups[v][1] + offset for v, offset in zip(factors, offsets, strict=True)}
        chain: list[Term] = []
        for place in places:
            at = values | {tap.name: k for tap, k in zip(taps, place, strict=True)}
            x = window.rewritten(at, terms=terms).roots[0]
            chain.append(_added(terms, chain[-1], x) if chain else x)
        chains.append(chain)
        stores += kernel.rewritten(values, swap={total: chain[-1]}, terms=terms).stores
    nest = tuple(groups[v][0] if v in groups else v for v in kernel.nest)
    order = [term for tap in zip(*chains, strict=True) for term in tap]
    return Unrolled(replace(kernel, nest=nest, stores=tuple(stores)), order)

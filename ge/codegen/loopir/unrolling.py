"""Unrolling outer loops: a few neighbouring points of a kernel are written out as one.

Short rows, such as an image's pixels, then fill whole vectors.
Long rows that are reduced, such as a matrix's under a vector, then come from memory in several streams at once.
"""

from __future__ import annotations

from dataclasses import replace

from ge.codegen.loopir.kernel import Kernel
from ge.codegen.loopir.loops import extent, variables, volume
from ge.codegen.loopir.terms import Reduce, Terms, loads_in, walk
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import nominal

MOST_TERMS = 260  # which bounds the time that LLVM takes
_STREAMS = 4
_STREAMED_ELEMENTS = 1 << 20  # fewer are likely to be in a cache
_STREAMED_ROWS, _STREAMED_TERMS = 16, 24  # the least and the most. With more terms, memory is not the limit.


def in_groups(variable: Symbol, size: int) -> tuple[Symbol, Dim]:
    """A loop over groups of `size` points, and where a group starts. The last may overlap the one before."""
    length = extent(variable)
    group = Symbol(variable.name, dims.ceildiv(length, size))
    return group, group * size if dims.mod(length, size) == 0 else dims.minimum(group * size, length - size)


def may_overlap(kernel: Kernel) -> bool:
    read = {term.buffer for term in kernel.loads}
    return read.isdisjoint(store.address.buffer for store in kernel.stores)


def join_short_rows(kernel: Kernel, lanes: int) -> Kernel | None:
    """A kernel whose last loop is one vector, if its rows were far shorter than that, and lie end to end."""
    if len(kernel.nest) < 2 or kernel.inner_nests or kernel.is_serial:
        return None
    *outer, row, column = kernel.nest
    width, count = extent(column), extent(row)
    if not isinstance(width, int) or not 0 < 2 * width <= lanes or width * len(kernel.terms) > MOST_TERMS:
        return None
    if dims.mod(count, lanes) != 0 and not (dims.is_nonnegative(count - lanes) and may_overlap(kernel)):
        return None

    def steps(offset: Dim) -> tuple[Dim | None, Dim | None]:
        return dims.stride(offset, row), dims.stride(offset, column)

    reads = {None if term.args else steps(term.offset) for term in kernel.loads}
    writes = {None if store.lookups or store.combine else steps(store.address.offset) for store in kernel.stores}
    if writes != {(width, 1)} or not reads <= {(width, 1), (0, 1), (1, 0), (0, 0)}:
        return None
    (group, start), lane, terms = in_groups(row, lanes), Symbol(column.name, lanes), Terms()
    places = (lane + vector * lanes for vector in range(width))
    copies = (kernel.rewritten({row.name: start + at // width, column.name: at % width}, terms=terms) for at in places)
    return replace(kernel, nest=(*outer, group, lane), stores=tuple(store for copy in copies for store in copy.stores))


def unroll_pixels(kernel: Kernel) -> Kernel | None:
    """A kernel that writes a whole short row at each point, if it reads each place of the rows from its own plane."""
    if len(kernel.nest) < 2 or kernel.inner_nests or kernel.is_serial or len(kernel.stores) != 1:
        return None
    (*_, row, column), (store,) = kernel.nest, kernel.stores
    width, offset = extent(column), store.address.offset
    if width not in (2, 3, 4) or (dims.stride(offset, row), dims.stride(offset, column)) != (width, 1):
        return None
    steps = {None if load.args else dims.stride(load.offset, row) for load in kernel.loads}
    if store.lookups or store.combine or steps - {0} != {1} or 4 * len(kernel.terms) > MOST_TERMS:
        return None
    terms = Terms()
    copies = (kernel.rewritten({column.name: k}, terms=terms) for k in range(nominal(width)))
    return replace(kernel, nest=kernel.nest[:-1], stores=tuple(store for copy in copies for store in copy.stores))


def interleave_rows(kernel: Kernel) -> Kernel | None:
    """A kernel that reduces rows from distant parts of a large array side by side, if it did little else."""
    sums = kernel.find(Reduce)
    if len(sums) != 1 or len(kernel.inner_nests) != 1 or len(kernel.terms) > _STREAMED_TERMS or not kernel.is_divisible:
        return None
    (total,), kernel = sums, join_two_sums(kernel) or kernel
    if not kernel.nest or any(s.nest or s.lookups or s.combine for s in kernel.stores) or not may_overlap(kernel):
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
    if not is_plain or side not in total.free or side in variables(volume(total.nest)) or not may_overlap(kernel):
        return None
    if not streams or any(side in load.free for load in streams):
        return None
    terms = Terms()
    copies = (kernel.rewritten({side.name: k}, terms=terms) for k in range(2))
    return replace(kernel, nest=kernel.nest[:-1], stores=tuple(store for copy in copies for store in copy.stores))

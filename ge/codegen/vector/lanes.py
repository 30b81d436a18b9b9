"""Choosing which loop fills the vector lanes, and how many of them, by a rough count of instructions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ge.codegen.loopir import Address, Kernel, Nest, Store, Term, extent, loads_in, variables, volume, walk
from ge.codegen.loopir.terms import Apply, Argsort, Check, Fold, Index, Literal, Recurrence, Reduce, Scan, Serial
from ge.codegen.maths import elementwise
from ge.device.host import Target
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import widened

# The strides along the lanes at which whole vectors move.
STORE_STEPS = (0, 1, -1)
LOAD_STEPS = (*STORE_STEPS, 2, 3, 4)

PARALLEL_WORK = 160_000  # less is done sooner by one thread

_MAX_WIDTH = 64
_LOOP_COST = 4  # of entering a loop, and of combining a vector's lanes after one
_STORE_COST = 2
_TERM_COSTS = {Literal: 0, Check: 3, Scan: 3, Argsort: 100}


class Vectorized(NamedTuple):
    """A loop that runs `wide` lanes at a time, a few registers' worth, and then `narrow` for the rest."""

    variable: Symbol
    wide: int
    narrow: int
    is_aligned: bool = False  # a promise that the loop's bounds are multiples of `narrow`, or its extent


def lane_stride(offset: Dim, lookups: Sequence[Term], variable: Symbol) -> Dim | None:
    return None if any(variable in term.free for term in lookups) else dims.stride(offset, variable)


def is_clamped(offset: Dim, variable: Symbol) -> bool:
    """Whether `offset` moves in steps of 1 along `variable`, except beyond some limits, where it stands still."""
    if dims.stride(offset, variable) == 1:
        return True
    calls = [(call, factor) for call, factor in dims.extremes(offset) if variable in dims.symbols(call)]
    if len(calls) != 1 or calls[0][1] != 1 or variable in dims.symbols(offset - calls[0][0]):
        return False
    moving = [side for side in (calls[0][0].left, calls[0][0].right) if variable in dims.symbols(side)]
    return len(moving) == 1 and is_clamped(moving[0], variable)


def interleaved(stores: Sequence[Store], variable: Symbol) -> list[list[Store]]:
    """The runs of stores that fill a stretch of memory in turn along `variable`, as a complex number's parts do."""
    found = {store.address: store for store in stores if not store.combine}
    runs: list[list[Store]] = []
    for (buffer, offset), first in list(found.items()):
        step = lane_stride(offset, first.lookups, variable)
        places = [Address(buffer, offset + k) for k in range(nominal(step))] if step in (2, 3, 4) else []
        if places and all(place in found and found[place].lookups == first.lookups for place in places):
            runs.append([found.pop(place) for place in places])
    return runs


def paired_loads(kernel: Kernel) -> dict[Address, Address]:
    """For each of two loads that are next to each other, as a complex number's parts are, the place of the first."""
    found = dict.fromkeys(load.address for load in kernel.loads if not load.args)
    neighbours = ((first, Address(first.buffer, first.offset + 1)) for first in found)
    return {at: first for first, second in neighbours if second in found for at in (first, second)}


class Body(NamedTuple):
    """What one loop computes: the terms that change in it, and its stores."""

    terms: list[Term]
    stores: Sequence[Store] = ()

    @classmethod
    def of(cls, nest: Iterable[Symbol], roots: Iterable[Term] = (), stores: Sequence[Store] = ()) -> Body:
        inside = frozenset(nest)
        roots = [*roots, *(root for store in stores for root in store.roots)]
        found = walk(roots, stop=lambda term: not term.free & inside or isinstance(term, Fold))
        return cls([term for term in found if term.free & inside], stores)

    def _scattered(self, variable: Symbol) -> float:
        """How many accesses must go lane by lane. A load that is shuffled together counts as a part of one."""
        loads = [
            1 if not term.args and is_clamped(term.offset, variable) else lane_stride(term.offset, term.args, variable)
            for term in loads_in(self.terms)
        ]
        paired = {store for run in interleaved(self.stores, variable) for store in run}
        stores = [lane_stride(s.address.offset, s.lookups, variable) for s in self.stores if s not in paired]
        indices = [dims.stride(term.value, variable) for term in self.terms if isinstance(term, Index)]
        reading = sum(0 if step in STORE_STEPS else 0.4 if step in LOAD_STEPS else 1 for step in loads)
        return reading + indices.count(None) + 1.5 * sum(step not in STORE_STEPS for step in stores)

    @property
    def instructions(self) -> int:
        return sum(map(term_cost, self.terms)) + _STORE_COST * len(self.stores)

    def lanes(self, target: Target) -> int:
        dtypes = [term.dtype for term in self.terms] + [store.value.dtype for store in self.stores]
        return min(target.vector_bytes // max((widened(dtype).itemsize for dtype in dtypes), default=4), 32)

    def cost(self, variable: Symbol | None, target: Target) -> float:
        """Instructions for each point, with `variable` in the lanes."""
        if variable is None:
            return self.instructions + 1
        lanes, length = self.lanes(target), max(nominal(extent(variable)), 1)
        per_vector = self.instructions + 1.5 * lanes * self._scattered(variable)
        return (per_vector * math.ceil(length / lanes) + _LOOP_COST) / length

    def vectorized(self, variable: Symbol, target: Target, most: int = 4) -> Vectorized:
        # Independent registers hide latency, until the body is long enough to do so by itself.
        lanes = self.lanes(target)
        unroll = 1 if self._scattered(variable) or self.instructions > 100 else 2 if self.instructions > 30 else 4
        unroll = most if unroll > 1 and self.instructions < 8 else unroll
        length, double = nominal(extent(variable)), 2 * _MAX_WIDTH
        widest = double if unroll > 4 and 8 * (length % double) <= length else _MAX_WIDTH  # if little is left over
        return Vectorized(variable, min(lanes * unroll, widest), lanes, is_aligned=True)

    def best(self, nest: Nest, target: Target) -> Symbol | None:
        if any(isinstance(term, Serial) for term in self.terms):
            return None
        return min([*reversed(nest), None], key=lambda variable: self.cost(variable, target))


def term_cost(term: Term) -> int:
    return elementwise.cost(term.op.name) if isinstance(term, Apply) else _TERM_COSTS.get(type(term), 1)


class InnerLoop(NamedTuple):
    key: Term | Nest  # the reduction, or the nest of the stores
    nest: Nest
    body: Body


def inner_loops(kernel: Kernel) -> list[InnerLoop]:
    """The loops within one point of the kernel's own nest."""
    loops = [InnerLoop(t, t.nest, Body.of(t.nest, t.args)) for t in kernel.terms if isinstance(t, Reduce | Recurrence)]
    for nest in dict.fromkeys(store.nest for store in kernel.stores if store.nest):
        loops.append(InnerLoop(nest, nest, Body.of(nest, stores=[s for s in kernel.stores if s.nest == nest])))
    return loops


def outer_body(kernel: Kernel) -> Body:
    own = frozenset(kernel.nest)
    return Body(
        [term for term in kernel.terms if term.free and term.free <= own], [s for s in kernel.stores if not s.nest]
    )


def work_per_point(kernel: Kernel) -> Dim:
    """The instructions for each point of the kernel's own nest, counted for each element rather than each vector."""
    work: Dim = outer_body(kernel).instructions + 1
    for _, nest, body in inner_loops(kernel):
        work = work + volume(nest) * (body.instructions + 1) + 64
    return dims.substitute(work, {variable.name: extent(variable) // 2 for variable in kernel.nest})


def work(kernel: Kernel) -> Dim:
    total = volume(kernel.nest) * work_per_point(kernel)
    for product in kernel.products:  # with few rows, its time goes to reading the operands
        total = total + volume({*product.free, *product.nest}) // 2 + volume(product.args[1].free)
    return total


def choose_outer(kernel: Kernel, target: Target) -> Vectorized | None:
    """The loop of the kernel's own nest that fills the lanes; None if the inner loops had better do so."""
    outer, inner = outer_body(kernel), inner_loops(kernel)

    def cost(variable: Symbol | None) -> float:
        total = outer.cost(variable, target)
        for _, nest, body in inner:
            chosen = body.best(nest, target) if variable is None else variable
            total += nominal(volume(nest)) * body.cost(chosen, target) + (2 * _LOOP_COST if variable is None else 0)
        return total

    # The lanes go through an inner loop together, so its length must be the same for all of them.
    ragged = variables(*(volume(loop.nest) for loop in inner))
    candidates = [variable for variable in reversed(kernel.nest) if variable not in ragged]
    if kernel.is_serial:  # the order must stay
        candidates = [variable for variable in kernel.nest[-1:] if variable in candidates]
    chosen = min([*candidates, None], key=cost)
    if chosen is None or kernel.find(Argsort):
        return None
    bodies = [loop.body for loop in inner] or [outer]
    widths = [body.vectorized(chosen, target, 8 if inner else 4) for body in bodies]
    return min(widths, key=lambda item: item.wide)

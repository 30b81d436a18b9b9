"""Rectangles of a term's values: copying one into scratch memory, transposed in registers if need be, or sizing it."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ge.codegen.llvm import Ptr, Val, Variable, constant, full, select
from ge.codegen.llvm.counts import Count, lesser
from ge.codegen.loopir import Term, loads_in, walk
from ge.codegen.vector.lanes import Body, Vectorized, lane_stride
from ge.codegen.vector.point import Point
from ge.graph import Symbol

TILE = 8  # the destination must have room for rows and columns up to a multiple of this, or of a vector
_COLUMNS_AHEAD = 32


class Span(NamedTuple):
    variable: Symbol
    start: Count
    stop: Count


def runs_along(term: Term, variable: Symbol) -> bool:
    """Whether all that `term` loads is consecutive along `variable`."""
    return all(lane_stride(t.offset, t.args, variable) == 1 for t in loads_in(walk([term])))


def _transposed(rows: list[Val]) -> list[Val]:
    """Transpose a square of vectors, by swapping its off-diagonal blocks at each scale."""
    size, block = len(rows), 1
    while block < size:
        low = [size + lane - block if lane & block else lane for lane in range(size)]
        high = [size + lane if lane & block else lane + block for lane in range(size)]
        for upper in (row for row in range(size) if not row & block):
            a, b = rows[upper], rows[upper + block]
            rows[upper], rows[upper + block] = a.shuffle(low, b), a.shuffle(high, b)
        block *= 2
    return rows


def copy_rectangle(point: Point, term: Term, rows: Span, columns: Span, destination: Ptr, pitch: Count) -> None:
    """destination[row * pitch + column] = term, with both counted from their spans' starts, which may lie anywhere."""
    f, lanes = point.frame.f, Body.of([rows.variable, columns.variable], [term]).lanes(point.frame.target)

    def place(row: Count, column: Count) -> Ptr:
        return destination + ((row - rows.start) * pitch + (column - columns.start))

    if runs_along(term, columns.variable) or not runs_along(term, rows.variable):
        plan = Vectorized(columns.variable, lanes, lanes)
        for inner in point.sweep([rows, columns], plan, [term]):
            row, column = (inner.indices[span.variable.name] for span in (rows, columns))
            place(row, column).store(inner.evaluate([term])[0], full(lanes))
        return
    size, loads = min(lanes, TILE), [load for load in loads_in(walk([term])) if not load.args]
    with f.loop(columns.start, columns.stop, size) as column:
        for strip in point.strips(Vectorized(rows.variable, size, size), rows.start, rows.stop, [term]):
            for load, k in itertools.product(loads, range(size)):  # the processor cannot foresee this order
                later = strip.at(columns.variable, column + (k + _COLUMNS_AHEAD))
                (point.frame.pointers[load.buffer] + later.count(load.offset)).prefetch()
            sources = (strip.at(columns.variable, lesser(column + k, columns.stop - 1)) for k in range(size))
            for k, x in enumerate(_transposed([source.evaluate([term])[0].splat(size) for source in sources])):
                place(strip.indices[rows.variable.name] + k, column).store(x, full(size))


def magnitude(point: Point, term: Term, rows: Span, columns: Span) -> Val:
    """The greatest magnitude in a rectangle of float32 or float64 values, or NaN if there is one."""
    if not runs_along(term, columns.variable) and runs_along(term, rows.variable):
        rows, columns = columns, rows
    lanes, bits = point.frame.target.lanes(term.dtype), np.dtype(f"i{term.dtype.itemsize}")
    greatest = Variable(constant(point.frame.f.b, 0, bits, lanes))
    for inner in point.sweep([rows, columns], Vectorized(columns.variable, lanes, lanes), [term]):
        x = abs(inner.evaluate([term])[0]).splat(lanes).view(bits)  # as integers, NaN is above all
        greatest.set(greatest.get().at_least(x if inner.lanes.is_full else select(inner.lanes.mask(x.b), x, 0)))
    return greatest.get().across(Val.at_least).view(term.dtype)

"""The kernel of `argsort`: a stable, branch-free merge sort of (key, position) pairs, row by row."""

from __future__ import annotations

from collections.abc import Sequence

from ge.codegen.function import Function
from ge.codegen.loops import Kernel, extent, volume
from ge.codegen.point import Point
from ge.codegen.staging import Span
from ge.codegen.values import Ptr, Val, full, select
from ge.graph import dims
from ge.graph.dims import Dim
from ge.graph.dtypes import I64

_PAIR = 2


def workspace_words(kernel: Kernel) -> Dim:
    """Two arrays of pairs for each row. A block uses only those of its first row."""
    return 2 * _PAIR * volume(kernel.nest) * volume(kernel.stores[0].nest)


def _merge_runs(f: Function, source: Ptr, destination: Ptr, length: Val, run: Val) -> None:
    with f.loop(0, length, 2 * run) as start:
        middle, stop = (start + run).at_most(length), (start + 2 * run).at_most(length)
        left, right = f.variable(start), f.variable(middle)
        with f.loop(start, stop) as position:
            a, b = left.get(), right.get()
            is_smaller = source[b.at_most(stop - 1) * _PAIR] < source[a.at_most(stop - 1) * _PAIR]
            takes_right = (b < stop) & ((a >= middle) | is_smaller)
            (destination + position * _PAIR).store((source + select(takes_right, b, a) * _PAIR).load(full(2)), full(2))
            left.set(a + (~takes_right).to(I64))
            right.set(b + takes_right.to(I64))


def emit(start: Point, kernel: Kernel, spans: Sequence[Span]) -> None:
    frame, f = start.frame, start.frame.f
    ((store,), (order,)) = kernel.stores, kernel.find("argsort")
    (variable,) = order.detail.nest
    length = f.value(frame.count(extent(variable)))
    first_row = frame.count(
        dims.flatten(kernel.nest, [extent(v) for v in kernel.nest]), {span.variable.name: span.start for span in spans}
    )
    pairs = frame.pointers[kernel.workspace] + length * first_row * (2 * _PAIR)
    for row in start.sweep(spans, None, order.args):
        for point in row.steps(variable, 0, length, order.args):
            position = point.indices[variable.name]
            pairs[position * _PAIR], pairs[position * _PAIR + 1] = point.evaluate(order.args)[0].to(I64), position
        run, current = f.variable(1), f.variable(0)  # `current` is the offset of the array that holds the pairs
        with f.forever() as passes:
            passes.leave_if(run.get() >= length)
            other = length * _PAIR - current.get()
            _merge_runs(f, pairs + current.get(), pairs + other, length, run.get())
            current.set(other)
            run.set(run.get() * 2)
        done = pairs + current.get()
        for point in row.steps(variable, 0, length, ()):
            point.values[order] = done[point.indices[variable.name] * _PAIR + 1]
            point.store([store])

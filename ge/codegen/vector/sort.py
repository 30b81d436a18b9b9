"""The kernel of `argsort`: a stable sort of (key, position) pairs, row by row. Long rows go by radix."""

from __future__ import annotations

from collections.abc import Sequence

from ge.codegen.llvm import Function, Ptr, Val, either, full, select, when
from ge.codegen.loopir import Kernel, extent, volume
from ge.codegen.loopir.terms import Argsort
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span
from ge.graph import Dim, dims
from ge.graph.dtypes import I64

_PAIR = 2
_DIGITS = 256
_RADIX_LENGTH = 12  # for each byte of a key; in a shorter row, the counters cost more than merging does


def workspace_words(kernel: Kernel) -> Dim:
    """The size of a sort's workspace: two arrays of pairs for each row. A block uses only those of its first row."""
    return 2 * _PAIR * volume(kernel.nest) * volume(kernel.stores[0].nest)


class _Row:
    """Pairs that go back and forth between two arrays."""

    def __init__(self, f: Function, pairs: Ptr, length: Val) -> None:
        self.f, self.length = f, length
        self._pairs, self._offset = pairs, f.variable(0)

    @property
    def current(self) -> Ptr:
        return self._pairs + self._offset.get()

    def _turn(self) -> tuple[Ptr, Ptr]:
        """The source and the destination of a pass."""
        source = self.current
        self._offset.set(self.length * _PAIR - self._offset.get())
        return source, self.current

    def sort_by_merging(self) -> None:
        run = self.f.variable(1)
        with self.f.forever() as passes:
            passes.leave_if(run.get() >= self.length)
            self._merge_runs(*self._turn(), run.get())
            run.set(run.get() * 2)

    def _merge_runs(self, source: Ptr, destination: Ptr, run: Val) -> None:
        f, length = self.f, self.length
        with f.loop(0, length, 2 * run) as start:
            middle, stop = (start + run).at_most(length), (start + 2 * run).at_most(length)
            left, right = f.variable(start), f.variable(middle)
            with f.loop(start, stop) as position:
                a, b = left.get(), right.get()
                is_smaller = source[b.at_most(stop - 1) * _PAIR] < source[a.at_most(stop - 1) * _PAIR]
                takes_right = (b < stop) & ((a >= middle) | is_smaller)
                _move(source, select(takes_right, b, a), destination, position)
                left.set(a + (~takes_right).to(I64))
                right.set(b + takes_right.to(I64))

    def sort_by_radix(self, key_bytes: int) -> None:
        """The lowest byte first. One that all keys share is skipped."""
        f, counters = self.f, self.f.stack(I64, key_bytes * _DIGITS)

        def counter(pairs: Ptr, position: Val | int, byte: Val | int) -> Ptr:
            key = pairs[position * _PAIR] ^ -(1 << 8 * key_bytes - 1)  # so that negative ones come first
            return counters + (((key >> byte * 8) & _DIGITS - 1) + byte * _DIGITS)

        def advance(place: Ptr, amount: Val | int) -> Val:
            place[0] = (before := place[0]) + amount
            return before

        with f.loop(0, key_bytes * _DIGITS) as digit:
            counters[digit] = 0
        with f.loop(0, self.length) as position:
            for place in [counter(self.current, position, byte) for byte in range(key_bytes)]:
                advance(place, 1)
        with f.loop(0, key_bytes) as byte, when(counter(self.current, 0, byte)[0] < self.length):
            total = f.variable(0)
            with f.loop(byte * _DIGITS, (byte + 1) * _DIGITS) as digit:
                count, counters[digit] = counters[digit], total.get()
                total.set(total.get() + count)
            source, destination = self._turn()
            with f.loop(0, self.length) as position:
                _move(source, position, destination, advance(counter(source, position, byte), 1))


def _move(source: Ptr, position: Val, destination: Ptr, place: Val) -> None:
    (destination + place * _PAIR).store((source + position * _PAIR).load(full(_PAIR)), full(_PAIR))


def emit(start: Point, kernel: Kernel, spans: Sequence[Span]) -> None:
    frame, f = start.frame, start.frame.f
    ((store,), (order,)) = kernel.stores, kernel.find(Argsort)
    (variable,), key_bytes = order.nest, order.args[0].dtype.itemsize
    length = f.value(frame.count(extent(variable)))
    first_row = frame.count(
        dims.flatten(kernel.nest, [extent(v) for v in kernel.nest]), {span.variable.name: span.start for span in spans}
    )
    assert kernel.workspace is not None
    pairs = frame.pointers[kernel.workspace] + length * first_row * (2 * _PAIR)
    for outer in start.sweep(spans, None, order.args):
        for point in outer.steps(variable, 0, length, order.args):
            position = point.indices[variable.name]
            pairs[position * _PAIR], pairs[position * _PAIR + 1] = point.evaluate(order.args)[0].to(I64), position
        row = _Row(f, pairs, length)
        with either(length < _RADIX_LENGTH * key_bytes) as (short, long):
            with short:
                row.sort_by_merging()
            with long:
                row.sort_by_radix(key_bytes)
        done = row.current
        for point in outer.steps(variable, 0, length, ()):
            point.values[order] = done[point.indices[variable.name] * _PAIR + 1]
            point.store([store])

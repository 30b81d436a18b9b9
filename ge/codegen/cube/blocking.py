"""How a matrix product is cut up: its depth into chunks, and its result into blocks for the caches and the threads.

The chunks decide the order of each sum, so they depend on the shape alone. The blocks change no bit of a result.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from ge.codegen.cube.tiles import Tile
from ge.codegen.llvm import Val
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, greater, lesser, quotient, round_up, unflatten
from ge.codegen.loopir import extent
from ge.codegen.loopir.segments import Segments
from ge.codegen.vector.frame import Frame
from ge.codegen.vector.staging import Span
from ge.device.abi import SCRATCH_BYTES
from ge.device.host import Caches
from ge.graph import Dim, Symbol

_DEPTH_BYTES = 8192  # of one row of the left operand at a time
_MOST_PANEL_BYTES = 288 * 1024  # scratch memory has room for these, and more gain nothing in a cache of 1 MiB
PACKED_ROWS = 24  # of the left operand at a time; a multiple of every tile's height and of staging's
BLOCK_ROWS = 16 * PACKED_ROWS
FEW_ROWS = 24  # with no more, a product waits for its weights, and copying them would not pay
BLOCK_WORK = 150_000  # multiplications; no block is smaller


class Range(NamedTuple):
    """`length` items cut into `pieces` nearly equal ones, at multiples of `unit`."""

    length: Count
    unit: Count
    pieces: Count

    def span(self, variable: Symbol, piece: Count, count: Count = 1) -> Span:
        """`count` pieces from `piece` on."""
        units = ceil_quotient(self.length, self.unit)
        start, stop = (quotient(units * at, self.pieces) * self.unit for at in (piece, piece + count))
        return Span(variable, start, lesser(stop, self.length))


class Chunk(NamedTuple):
    """As much of the depth as is multiplied at a time: whole segments, or a part of one."""

    segments: Span
    within: Span
    depth: Span


def depth_limit(tile: Tile, itemsize: int) -> int:
    """The depth of the deepest chunk."""
    return _DEPTH_BYTES // tile.panels // itemsize


def fast_scratch(caches: Caches) -> int:
    """The bytes of scratch memory that the second-level cache can hold."""
    return min(caches.second, SCRATCH_BYTES)


def panel_bytes(caches: Caches) -> int:
    """How much of the right operand a block takes at a time, unless one panel is more. Rows pass through the rest."""
    return min(caches.second * 9 // 16, _MOST_PANEL_BYTES)


class Chunks:
    """The depth, cut into `count` chunks. None is deeper than `depth`, which is at most `limit`."""

    def __init__(self, count: Callable[[Dim], Count], k: Symbol, segments: Segments, limit: Count) -> None:
        self._k, self._segment = k, segments.number
        self._length, self._segments = count(segments.length), count(extent(segments.number))
        self._parts = greater(ceil_quotient(self._length, limit), 1)  # of a segment
        self._part = greater(round_up(ceil_quotient(self._length, self._parts), 32), 32)
        rounds = ceil_quotient(self._segments, greater(quotient(limit, greater(self._length, 1)), 1))
        self._at_once = ceil_quotient(self._segments, rounds)  # segments
        self.count = ceil_quotient(self._segments, self._at_once) * self._parts
        self.depth = greater(round_up(self._at_once * lesser(self._part, self._length), 32), 32)

    def __getitem__(self, number: Count) -> Chunk:
        first = quotient(number, self._parts) * self._at_once
        last = lesser(first + self._at_once, self._segments)
        start, stop = 0, self._length
        if not isinstance(self._parts, int) or self._parts > 1:
            start = lesser((number - quotient(number, self._parts) * self._parts) * self._part, self._length)
            stop = lesser(start + self._part, self._length)
        depth = Span(self._k, first * self._length + start, (last - 1) * self._length + stop)
        return Chunk(Span(self._segment, first, last), Span(self._k, start, stop), depth)


def wanted_blocks(frame: Frame, work: Count) -> Count:
    """How many blocks to cut `work` into: a few for each thread, since threads differ in speed."""
    return lesser(quotient(work, BLOCK_WORK), choose(frame.threads > 1, frame.threads * 4, 1))


class Block:
    """The block that runs, which is `number` of `count`. It takes `per_block` of a kernel's `units`, or a part of one.

    Where the threads do not divide the units, some would wait while the others do a last one. So each unit counts as
    up to `most_slices` slices of rows, and each thread's share is an equal stretch of those. A block is then what a
    share has of one unit, so only a unit in which two shares meet is cut.
    """

    def __init__(self, frame: Frame, units: Count, per_block: Count, most_slices: Count) -> None:
        threads, self._f = frame.threads, frame.f
        turns = ceil_quotient(units, threads)
        is_sliced = (turns > 1) & (turns * threads > units) & (per_block < 2) & (most_slices > 1)
        self._slices = slices = choose(is_sliced, lesser(most_slices, threads), 1)
        turns = turns + choose(threads > 2, 1, 0)  # a share between two others may start and end within a unit
        self.count = choose(is_sliced, turns * threads, greater(ceil_quotient(units, per_block), 1))
        self.number = frame.block_of(self.count)
        thread, turn = unflatten(self.number, [threads, greater(turns, 1)])
        start, stop = (quotient(units * slices * at, threads) for at in (thread, thread + 1))
        self._first = first = choose(is_sliced, quotient(start, slices) + turn, self.number * per_block)
        self._start = choose(is_sliced, greater(start - first * slices, 0), 0)
        self._taken = choose(is_sliced, lesser(stop - first * slices, slices), 1) - self._start
        self._last = choose(self._taken > 0, lesser(first + per_block, units), first)

    def units(self) -> AbstractContextManager[Val]:
        """A loop over the block's units."""
        return self._f.loop(self._first, self._last)

    def rows(self, rows: Range, variable: Symbol, piece: Count) -> Span:
        """What the block has of that piece of the rows."""
        slices = rows._replace(pieces=rows.pieces * self._slices)
        return slices.span(variable, piece * self._slices + self._start, self._taken)


class Extents(NamedTuple):
    """The sizes of one product of the batch. Its columns come in `strips` that are `width` wide."""

    rows: Count
    depth: Count
    strips: Count
    width: Count
    is_widened: bool  # whether a block widens the right operand before it multiplies

    def pieces(self, frame: Frame, wanted: Count, most_rows: Count, most_strips: Count) -> tuple[Count, Count]:
        """Into how many pieces to cut the rows and the strips, to have about `wanted` blocks."""
        rows, depth, strips, width, is_widened = self
        threads, columns = choose(wanted > 1, frame.threads, 1), strips * width
        across, least = greater(ceil_quotient(strips, most_strips), 1), greater(ceil_quotient(rows, most_rows), 1)
        # Threads that share out the rows all read the right operand. If they share out the columns instead, they all
        # read the left one, and their results are no use to the next kernel's rows.
        by_rows = depth * columns * 2 < rows * (depth * 2 + columns)
        by_columns = round_up(greater(across, lesser(wanted, quotient(strips, 2))), threads)
        across = choose(by_rows, across, lesser(by_columns, greater(strips, 1)))
        down = greater(choose(by_rows, round_up(least, threads), least), ceil_quotient(wanted, across))
        # Where the right operand is most of the traffic, no two threads should read the same part of it.
        is_tall = depth * columns < 2 * rows * (depth * 2 + columns)
        is_uneven = (round_up(strips, threads) - strips) * 16 > strips
        down = choose(is_tall, down, choose(is_uneven, down, choose(across >= 2 * threads, least, down)))
        if is_widened:  # each piece of the rows would do that anew
            down = choose(by_rows, down, choose(across >= threads, least, down))
        down = choose(down > 1, round_up(down, threads), 1)
        return greater(least, lesser(down, quotient(rows, PACKED_ROWS))), across

"""The kernel of `attend`: softmax(scores) @ values, where the scores are any function of one more product.

A block is some rows of one attention of the batch. It takes the keys a chunk at a time. For one register tile's rows,
the chunk's scores pass through the first-level cache: the first product, the function, exponentials relative to the
greatest score so far, and the second product, whose earlier sums shrink when that greatest score grows.

Two shortcuts hold only for ordinary numbers, so a block checks them. It leaves out hidden keys only if they could not
have changed anything. And a group of rows with a result that is not finite goes round again, with the weights that a
plain softmax has. Neither changes a bit of another group's results, so they do not depend on how the blocks are cut.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ge.codegen.cube import gemm, panels
from ge.codegen.cube.blocking import BLOCK_WORK, PACKED_ROWS, Block, Range, fast_scratch, wanted_blocks
from ge.codegen.cube.tiles import Operands, Panels, Parts, Rows, Tile
from ge.codegen.llvm import Lanes, Ptr, Val, Variable, constant, either, full, select, when
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, greater, lesser, quotient, round_up, unflatten
from ge.codegen.loopir import Address, Kernel, Term, applies, extent, loads_in, nests, volume, walk
from ge.codegen.loopir.terms import Attend, Dot, Index, Literal
from ge.codegen.maths.convert import cast
from ge.codegen.maths.vector_maths import exp, exp_of_nonpositive
from ge.codegen.vector.frame import Frame
from ge.codegen.vector.lanes import Vectorized
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import TILE, Span, copy_rectangle, magnitude, runs_along
from ge.graph import Symbol, dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import nominal
from ge.graph.dtypes import BOOL, I64
from ge.ops.core import primitives as p
from ge.ops.core.primitives import MASKED

_CHUNK_BYTES = 128 * 1024  # of keys, and of values, at a time. It orders the sums, so the caches have no say.
_MAX_KEYS = 512
_UNROLL = 4  # vectors of scores
_ROWS_AHEAD = 12  # at which a bias is prefetched
_FETCHING_ROWS = 96  # a block with more hardly waits for its values, so prefetching them only costs
_LEAST_ROWS = 48  # of a block that could have more, since each packs the keys anew


def arrange(kernel: Kernel) -> Kernel:
    """Put the loops in the order (batch..., rows, column). Heads that share their keys and values are more rows."""
    (term,) = kernel.find(Attend)
    (column,) = term.args[2].free
    shared = term.args[1].free.union(term.args[4].free, *(product.args[1].free for product in kernel.find(Dot)))
    rows = [variable for variable in kernel.nest if variable not in (*shared, column)]
    batch = [variable for variable in kernel.nest if variable not in (*rows, column)]
    kernel = replace(kernel, nest=(*batch, *(rows or [Symbol("#m", 1)]), column))
    return nests.fuse(kernel, rows) if len(rows) > 1 else kernel


def _has_reciprocal(divisor: Term) -> bool:
    return isinstance(divisor, Literal) and 1e-30 < abs(divisor.number) < 1e30


class _Attention:
    def __init__(self, frame: Frame, kernel: Kernel, tiles: Parts) -> None:
        self.frame, self.f, self.kernel, self.tiles = frame, frame.f, kernel, tiles
        (self.term,) = kernel.find(Attend)
        self.scores, self.values, _, self.lengths, self.written = self.term.args
        self.softmax = self.term.softmax
        self.product = next(iter(kernel.find(Dot)), None)  # without one, the scores are in memory
        *self.batch, self.m, self.n = kernel.nest
        (self.key,) = self.term.nest
        # Hidden scores that depend on a product can be bounded only by its factors.
        is_bounded = self.product is not None or self.softmax.largest_product == math.inf
        self.may_skip = is_bounded and not isinstance(self.lengths, Index)
        self.dtype = dtype = self.term.dtype
        self.tile = tile = Tile.of(dtype, frame.target)
        self.lanes = full(tile.lanes)
        self.key_count = frame.count(extent(self.key))
        self.depth = nominal(volume(self.product.nest)) if self.product else 0  # these two are static
        self.columns = nominal(extent(self.n))
        self.q_pitch, self.o_pitch = round_up(self.depth, 2 * TILE) + 2 * TILE, round_up(self.columns, tile.columns)

        widest = max(self.depth, self.o_pitch) * dtype.itemsize
        most_keys = min(round_up(_CHUNK_BYTES // widest, tile.columns), _MAX_KEYS)
        chunks = greater(ceil_quotient(self.key_count, most_keys), 1)
        self.chunk = greater(round_up(ceil_quotient(self.key_count, chunks), tile.columns), tile.columns)
        # A block's queries and results take half of the cache, and leave the rest to a chunk's keys and values.
        row_bytes = (self.q_pitch + self.o_pitch + tile.lanes) * dtype.itemsize
        fitting = fast_scratch(frame.target.caches) // 2 // row_bytes - 2 * TILE
        self.most_rows = max(fitting // tile.rows * tile.rows, PACKED_ROWS)
        self.s_pitch = most_keys + 2 * TILE

        room = partial(frame.scratch, dtype)
        rows = self.most_rows + 2 * TILE  # whole vectors of rows are written
        self.q, self.o, self.s = room(rows * self.q_pitch), room(rows * self.o_pitch), room(tile.rows * self.s_pitch)
        self.k_room = Panels(room(self.q_pitch * most_keys), tile.columns, self.q_pitch * tile.columns)
        self.v_room = Panels(room((most_keys + TILE) * self.o_pitch), tile.columns, (most_keys + TILE) * tile.columns)
        self.greatest, self.sums = room(rows), room(rows * tile.lanes)  # for each row; a sum is spread over the lanes
        self.bases, self.shrinks = room(TILE), room(TILE)  # for each row of a group
        self.ends = frame.scratch(I64, rows)  # for each group, of the keys that count
        self.is_odd = frame.scratch(BOOL, rows)  # for each group, whether a result of it is not finite
        self.q_offsets, self.s_offsets, self.o_offsets = (frame.scratch(I64, tile.rows) for _ in range(3))

    def emit(self) -> None:
        frame, tile = self.frame, self.tile
        batch, rows = frame.count(volume(self.batch)), frame.count(extent(self.m))
        work = greater(rows, tile.rows) * (self.key_count + 8) * (self.depth + self.columns + 32)
        wanted = wanted_blocks(frame, work * batch)
        down = lesser(ceil_quotient(wanted, greater(batch, 1)), quotient(rows, _LEAST_ROWS))
        down = greater(down, ceil_quotient(rows, self.most_rows))
        per_block = greater(quotient(BLOCK_WORK * down, work), 1)
        block = Block(frame, batch * down, per_block, quotient(rows, greater(down, 1) * _LEAST_ROWS))
        for row in range(tile.rows):
            self.q_offsets[row], self.s_offsets[row] = row * self.q_pitch, row * self.s_pitch
            self.o_offsets[row] = row * self.o_pitch
        with block.units() as unit:
            *position, piece = unflatten(unit, [*(frame.count(extent(variable)) for variable in self.batch), down])
            point = Point(frame)
            for variable, at in zip(self.batch, position, strict=True):
                point = point.at(variable, at)
            # Under a causal mask the last rows see most keys. They go first, so that small blocks even out the end.
            self._block(point, block.rows(Range(rows, tile.rows, down), self.m, down - 1 - piece))

    def _groups(self, rows: Span) -> Iterator[tuple[Span, Count]]:
        """A loop over the block's groups of rows, each with the number of its first within the block."""
        with self.f.loop(rows.start, rows.stop, self.tile.rows) as row:
            yield Span(self.m, row, lesser(row + self.tile.rows, rows.stop)), row - rows.start

    @property
    def _depth(self) -> Span:
        assert self.product
        return Span(self.product.nest[0], 0, self.depth)

    @property
    def _columns(self) -> Span:
        return Span(self.n, 0, self.columns)

    def _block(self, point: Point, rows: Span) -> None:
        f, no = self.f, self.f.value(False, BOOL)
        written = point.evaluate([self.written])[0].at_least(0).at_most(self.key_count)
        if self.product:
            copy_rectangle(point, self.product.args[0], rows, self._depth, self.q, self.q_pitch)
        skips, is_plain = f.variable(self._find_ends(point, rows, written) if self.may_skip else no), f.variable(no)
        with f.forever() as rounds:
            self._round(point, rows, written, skips.get(), is_plain.get())
            rounds.leave_if(is_plain.get())
            is_outweighed = skips.get() & self._has_only_low_scores(rows) if self.may_skip else no
            rounds.leave_if(~(self._find_odd(rows) | is_outweighed))
            skips.set(skips.get() & ~is_outweighed)
            is_plain.set(~is_outweighed)
        self._finish(point, rows)

    def _round(self, point: Point, rows: Span, written: Val, skips: Val, is_plain: Val) -> None:
        """Go through the keys once. A plain round reuses the greatest scores and the sums of the round before."""
        f = self.f

        def end_of(first: Count) -> Count:
            return choose(skips, self.ends[first], self.key_count) if self.may_skip else self.key_count

        last = f.variable(0)
        for _, first in self._groups(rows):
            last.set(last.get().at_least(end_of(first)))
        with f.loop(0, choose(is_plain, 0, rows.stop - rows.start)) as row:
            self.greatest[row] = -math.inf
            (self.sums + row * self.lanes.width).store(constant(f.b, 0, self.dtype), self.lanes)
        # An empty range of keys has one chunk too, which clears the results.
        with f.loop(0, last.get().at_least(1), self.chunk) as start:
            keys = Span(self.key, start, lesser(start + self.chunk, last.get()))
            valued = keys._replace(stop=greater(lesser(keys.stop, written), start))
            k = None
            if self.product:
                k = panels.of(point, self.product.args[1], self._depth, keys, self.m, self.k_room)
            self._fetch_values(point, rows, valued)
            v = panels.of(point, self.values, valued, self._columns, self.m, self.v_room)
            for group, first in self._groups(rows):
                count = lesser(keys.stop, end_of(first)) - start
                with when(((count > 0) | start.eq(0)) & (~is_plain | self.is_odd[first])):
                    s = Rows(self.s, self.s_offsets)
                    if k:
                        q = Rows(self.q + first * self.q_pitch, self.q_offsets)
                        self._multiply(q, k, s, group, self.depth, count, 0)
                    self._score(point, group, Span(self.key, start, start + count))
                    with either(is_plain) as (plain, online):
                        with plain:
                            self._normalize(group, first, count)
                        with online:
                            self._exponentiate(group, first, count, start)
                    o = Rows(self.o + first * self.o_pitch, self.o_offsets)
                    self._multiply(s, v, o, group, lesser(count, valued.stop - start), self.columns, start)

    def _find_ends(self, point: Point, rows: Span, written: Val) -> Val:
        """Note where each group's visible keys end. Says whether the rest can be left out: 0 times NaN is not 0."""
        f, least = self.f, self.f.variable(self.key_count)
        for group, first in self._groups(rows):
            self.ends[first] = end = self._end(point, group)
            least.set(least.get().at_most(end))
        skips = f.variable(least.get() < self.key_count)
        with when(skips.get()):
            point, hidden = point.at(self.m, 0), Span(self.key, least.get(), self.key_count)
            valued = hidden._replace(stop=greater(written, hidden.start))
            skips.set(magnitude(point, self.values, valued, self._columns) < math.inf)
            if self.product and self.softmax.largest_product < math.inf:
                (q, k), depth = self.product.args, self._depth
                largest = magnitude(point, q, rows, depth) * magnitude(point, k, hidden, depth) * self.depth
                skips.set(skips.get() & (largest <= self.softmax.largest_product))
        return skips.get()

    def _has_only_low_scores(self, rows: Span) -> Val:
        """Whether some row's visible scores are all so low that the keys which it left out might have weight."""
        found = self.f.variable(self.f.value(False, BOOL))
        for group, first in self._groups(rows):
            with self.f.loop(0, choose(self.ends[first] < self.key_count, group.stop - group.start, 0)) as row:
                found.set(found.get() | (self.greatest[first + row] < MASKED / 4))
        return found.get()

    def _find_odd(self, rows: Span) -> Val:
        """Note which groups have a result that is not finite. Says whether any has."""
        found = self.f.variable(self.f.value(False, BOOL))
        for group, first in self._groups(rows):
            self.is_odd[first] = is_odd = ~self._is_finite(first, group.stop - group.start)
            found.set(found.get() | is_odd)
        return found.get()

    def _is_finite(self, first: Count, count: Count) -> Val:
        width = self.lanes.width
        total = Variable(constant(self.f.b, 0, self.dtype, width))  # an overflow here only costs a round
        with self.f.loop(first, first + count) as row:
            results = self.o + row * self.o_pitch
            starts = range(0, self.columns, width)
            parts = [(results + start).load(Lanes(width, min(self.columns - start, width))) for start in starts]
            total.set(total.get() + sum(parts, (self.sums + row * width).load(self.lanes)))
        return abs(total.get().across(operator.add)) < math.inf

    def _fetch_values(self, point: Point, rows: Span, keys: Span) -> None:
        """Prefetch a cache's values, which are read in an order that the processor cannot foresee."""
        keys = keys._replace(stop=choose(rows.stop - rows.start < _FETCHING_ROWS, keys.stop, keys.start))
        for load in loads_in(walk([self.values])):
            if runs_along(load, self.n):
                for key in point.at(self.m, 0).steps(*keys, ()):
                    with self.f.loop(0, self.columns, ALIGNMENT // load.dtype.itemsize) as position:
                        panels.origin(key.at(self.n, position), load).prefetch()

    def _end(self, point: Point, group: Span) -> Val:
        """Where the keys that matter to any of these rows end, in whole vectors."""
        end = self.f.variable(0)
        for row in point.steps(*group, ()):
            end.set(end.get().at_least(row.evaluate([self.lengths])[0]))
        return lesser(round_up(end.get(), self.lanes.width), self.key_count)

    def _multiply(self, a: Rows, b: Panels, c: Rows, group: Span, depth: Count, columns: Count, adds: Count) -> None:
        # The one segment's offset is 0, as the first row's is.
        rows, columns = group.stop - group.start, round_up(columns, self.tile.columns // 2)
        Operands(a, a.offsets, 1, depth, b, rows, columns, c, c, adds).call(self.f, self.tiles)

    def _score(self, point: Point, group: Span, keys: Span) -> None:
        """Leave the scores in `s`, with -inf in spare lanes, and each row's greatest in `bases`."""
        plan = Vectorized(self.key, self.lanes.width * _UNROLL, self.lanes.width, is_aligned=True)

        def place(inner: Point) -> Ptr:
            row, key = (inner.indices.get(span.variable.name, span.start) - span.start for span in (group, keys))
            return self.s + (row * self.s_pitch + key)

        def by_reciprocal(term: Term, inner: Point) -> Val:
            x, divisor = inner.evaluate(term.args)
            return x * (1 / divisor)

        # A bias or a mask with an element for each score is too large to stay in the caches.
        own = loads_in(walk([self.scores], stop=lambda term: term is self.product))
        ahead = {self.m.name: self.m + _ROWS_AHEAD}
        following = [
            Address(load.buffer, dims.substitute(load.offset, ahead))
            for load in own
            if not load.args and self.m in load.free and dims.stride(load.offset, self.key) == 1
        ]
        for row in point.steps(*group, ()):
            for term in walk([self.scores]):
                if term is self.product:
                    row.overrides[term] = lambda inner: place(inner).load(full(inner.lanes.width))
                elif applies(term, p.div) and term.dtype == self.dtype and _has_reciprocal(term.args[1]):
                    row.overrides[term] = partial(by_reciprocal, term)
            greatest = Variable(constant(self.f.b, -math.inf, self.dtype, self.lanes.width))
            for inner in row.strips(plan, keys.start, keys.stop, [self.scores]):
                for address in following:
                    for lane in range(0, inner.lanes.width, self.lanes.width):
                        (self.frame.pointers[address.buffer] + inner.count(address.offset + lane)).prefetch()
                x = inner.evaluate([self.scores])[0].splat(inner.lanes.width)
                x = x if inner.lanes.is_full else select(inner.lanes.mask(x.b), x, -math.inf)
                place(inner).store(x, full(x.width))
                greatest.set(greatest.get().at_least(x.across(Val.at_least, self.lanes.width)))
            self.bases[row.indices[self.m.name] - group.start] = greatest.get().across(Val.at_least)

    def _exponentiate(self, group: Span, first: Count, count: Count, start: Val) -> None:
        f, lanes, height = self.f, self.lanes, full(self.tile.rows)
        before = (self.greatest + first).load(height)
        greatest = before.at_least(self.bases.load(height))
        base = select(greatest.eq(-math.inf), 0, greatest)  # a row may open with masked keys
        (self.greatest + first).store(greatest, height)
        self.bases.store(base, height)
        self.shrinks.store(exp_of_nonpositive(before - base), height)
        with f.loop(0, group.stop - group.start) as row:
            base, shrink, sums = self.bases[row], self.shrinks[row], self.sums + (first + row) * lanes.width
            total = Variable(sums.load(lanes) * shrink)
            whole = count & -lanes.width * _UNROLL
            for first_key, stop, copies in ((0, whole, _UNROLL), (whole, count, 1)):
                with f.loop(first_key, stop, copies * lanes.width) as key:
                    place, wide = self.s + (row * self.s_pitch + key), full(copies * lanes.width)
                    place.store(weights := exp_of_nonpositive(place.load(wide) - base), wide)
                    for lane in range(0, wide.width, lanes.width):  # in turn, so that hidden keys change no bit
                        total.set(total.get() + weights.shuffle(range(lane, lane + lanes.width)))
            sums.store(total.get(), lanes)
            with when(start > 0), f.loop(0, self.columns, lanes.width) as column:
                place = self.o + ((first + row) * self.o_pitch + column)
                place.store(place.load(lanes) * shrink, lanes)

    def _total(self, row: Count) -> Val:
        return (self.sums + row * self.lanes.width).load(self.lanes).across(operator.add)

    def _normalize(self, group: Span, first: Count, count: Count) -> None:
        """The scores as final weights. Which of them round to 0 matters, since an infinity times those is NaN."""
        with self.f.loop(0, group.stop - group.start) as row:
            greatest, total = self.greatest[first + row], self._total(first + row)
            with self.f.loop(0, count, self.lanes.width) as key:
                place = self.s + (row * self.s_pitch + key)
                weights = cast(cast(exp(place.load(self.lanes) - greatest) / total, self.softmax.rounding), self.dtype)
                if self.softmax.zeroes_hidden:
                    weights = select(greatest.eq(-math.inf), 0, weights)
                place.store(select(weights.ne(weights), 0, weights) if self.softmax.zeroes_nan else weights, self.lanes)

    def _finish(self, point: Point, rows: Span) -> None:
        with self.f.loop(0, rows.stop - rows.start) as row:
            total, is_plain = self._total(row), self.is_odd[quotient(row, self.tile.rows) * self.tile.rows]
            one, keeps_nan = total.like(1), self.f.value(self.key_count).ne(0) & (not self.softmax.zeroes_nan)
            keeps_nan = keeps_nan & total.ne(0) if self.softmax.zeroes_hidden else keeps_nan
            scale = select(total > 0, select(is_plain, one, 1 / total), select(keeps_nan, math.nan, one))
            with self.f.loop(0, self.columns, self.lanes.width) as column:
                place = self.o + (row * self.o_pitch + column)
                place.store(place.load(self.lanes) * scale, self.lanes)
        gemm.epilogue(point, self.kernel, self.term, rows, self._columns, self.o, self.o_pitch)


def emit(frame: Frame, kernel: Kernel, tiles: Parts) -> None:
    """Emit the kernel. `tiles` names the register tile's functions for the scores' dtype."""
    _Attention(frame, kernel, tiles).emit()

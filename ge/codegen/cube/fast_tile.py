"""The register tile of Winograd's fast inner product, for cores whose adders are idle beside their multipliers.

    x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1

The last two terms belong to a row and to a column alone. So two steps take one multiply-add and two additions, and with
a plain third step both kinds of unit are full: three steps in the time of two. Every other pair subtracts, so that the
unwanted terms do not pile up where all numbers are positive.

Adding x to w loses the smaller one's digits, so the tile copies each row, scaled by a power of two to the columns'
norm. A tile takes plain steps if one of its rows is not finite, or lacks the spread that `fast_weights` explains.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from ge.codegen.cube.fast_weights import CORRECTIONS, DEPTH, INVERSES, NORM, PANEL_ROWS, SIGNS, SIZES
from ge.codegen.cube.tiles import Operands, Tile
from ge.codegen.llvm import Function, Lanes, Ptr, Val, Variable, constant, full, ir, select, when
from ge.codegen.llvm.counts import Count, ceil_quotient, quotient
from ge.codegen.llvm.values import llvm_type, vector
from ge.device.host import Target
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import F32, I32, U8

SWITCH = "FastInnerProductPass"

_SQUARES = 2.0**-100, 2.0**100  # sums of squares between these are accurate
_HUGE_SCALE = 2.0**-32  # of a row above them, which might overflow against scaled columns
_LINE = DEPTH + 64  # room for a copied row and a vector of zeros, and no two rows in the same sets of the cache
_EXPONENT = 0x7F80_0000
_FETCHES = 2  # lines of the next weights, for each round of six steps
_FETCHED_ROWS = 2  # of the next tiles, for each panel


class Tables(NamedTuple):
    """What this tile gets as `Operands.parameters`. Its `next_b` is a stretch in each of several panels."""

    record: Count  # the address of the chunk's
    panels: Count  # that of the first panel's rows in it
    next_pitch: Count  # the bytes between those stretches


class _Ahead(NamedTuple):
    """What a tile prefetches."""

    rows: Sequence[Ptr]
    weights: Val
    pace: Val  # the bytes by which that address moves for each fetch
    plain_pace: Val  # likewise, where each step has a fetch


class _Emitter:
    def __init__(self, f: Function, x: Operands) -> None:
        self.f, self.x, self.tables = f, x, Tables(*x.parameters)
        self.tile = tile = Tile.of(F32, f.target)._replace(panels=1)
        self.record, self.depth = Ptr.at(self.tables.record, F32), x.segments * x.depth
        self.paired = self.depth - self.depth % len(SIGNS)
        self.copies = f.stack(F32, tile.rows * _LINE)
        self.lines = [self.copies + r * _LINE for r in range(tile.rows)]
        self.inverses, self.corrections = f.stack(F32, tile.rows), f.stack(F32, tile.rows)

    def emit(self) -> None:
        f, x, tile = self.f, self.x, self.tile
        share = ceil_quotient(x.next_b_bytes, x.rows.at_least(1))
        fetches = quotient(self.paired, len(SIGNS)) * _FETCHES, self.depth
        paces = [ceil_quotient(share * tile.rows, count.at_least(1)).at_most(ALIGNMENT) for count in fetches]
        with f.loop(0, x.rows, tile.rows) as first:
            is_fast = self._copy_rows(first)
            # The last row stands in for those that are missing.
            for height in f.cases((x.rows - first > tile.rows // 2).to(I32), (tile.rows // 2, tile.rows)):
                rows = [(first + r).at_most(x.rows - 1) for r in range(height)]
                with f.loop(0, ceil_quotient(x.columns, tile.columns)) as panel:
                    next_b = x.next_b.address + first * share + panel * self.tables.next_pitch
                    later = (first + panel * _FETCHED_ROWS + (tile.rows + r) for r in range(_FETCHED_ROWS))
                    next_a = [x.a.row(row.at_most(x.rows - 1)) + x.segment_offsets[0] for row in later]
                    self._multiply(rows, panel, select(is_fast, self.paired, 0), _Ahead(next_a, next_b, *paces))

    def _totals(self) -> list[Variable]:
        return [Variable(constant(self.f.b, 0, F32, self.tile.lanes)) for _ in self.lines]

    def _copy_rows(self, first: Val) -> Val:
        """Leave a tile's rows in `lines`, scaled, and their inverse scales and corrections. Says whether they suit."""
        f, height, lanes = self.f, full(self.tile.rows), full(self.tile.lanes)
        squares, spreads = self._measure(first)
        is_moderate = squares < _SQUARES[1]
        is_fast = ~(~(is_moderate & (squares > _SQUARES[0]) & (spreads * spreads > squares))).any()
        ratios = self.record[NORM] * 2**0.5 / squares.intrinsic("sqrt")
        plain = select(is_moderate, ratios.like(1), _HUGE_SCALE)
        scales, totals = select(is_fast, (ratios.view(I32) & _EXPONENT).view(F32), plain), self._totals()
        factors = [scales.lane(r).splat(lanes.width) for r in range(height.width)]
        turning = Variable(vector([f.value(SIGNS[lane % len(SIGNS)], F32) for lane in range(lanes.width)]))
        with f.loop(0, self.depth, lanes.width) as k:
            signs = select(Lanes(lanes.width, self.paired - k).mask(f.b), turning.get(), 0)
            turning.set(turning.get().shuffle([(lane + lanes.width) % len(SIGNS) for lane in range(lanes.width)]))
            for line, factor, total in zip(self.lines, factors, totals, strict=True):
                here, following = (line + k).load(lanes), (line + k + 1).load(lanes)
                total.set((here * signs).fma(following, total.get()))
                (line + k).store(here * factor, lanes)
        self.inverses.store(1 / scales, height)
        self.corrections.store(select(is_fast, _sums_of(totals) * scales * scales, 0), height)
        return is_fast

    def _measure(self, first: Val) -> tuple[Val, Val]:
        """Copy each row's segments end to end, with zeros after them. Gives the rows' sums of squares and spreads."""
        f, x, lanes, squares, spreads = self.f, self.x, full(self.tile.lanes), self._totals(), self._totals()
        rows = [x.a.row((first + r).at_most(x.rows - 1)) for r in range(self.tile.rows)]
        for line in self.lines:
            (line + self.depth).store(constant(f.b, 0, F32), lanes)
        with f.loop(0, x.segments) as segment:
            offset, start, whole = x.segment_offsets[segment], segment * x.depth, x.depth & -lanes.width

            def take(k: Val, used: Lanes) -> None:
                sizes = (self.record + SIZES + start + k).load(lanes)
                for row, line, square, spread in zip(rows, self.lines, squares, spreads, strict=True):
                    y = (row + (offset + k)).load(used)
                    square.set(y.fma(y, square.get()))
                    spread.set(abs(y).fma(sizes, spread.get()))
                    (line + (start + k)).store(y, lanes)

            with f.loop(0, whole, lanes.width) as k:
                take(k, lanes)
            with when(whole < x.depth):
                take(whole, Lanes(lanes.width, x.depth - whole))
        return _sums_of(squares), _sums_of(spreads)

    def _spread(self, address: Val, offset: int) -> Val:
        """A number in every lane. LLVM would use the broadcast for floats, which takes a turn of an adder."""
        kind, text = llvm_type(F32, self.tile.lanes), f"vpbroadcastd {offset * F32.itemsize}($1), $0"
        return Val(self.f.b, self.f.b.asm(kind, text, "=v,r,~{memory}", [address.ir], side_effect=True), F32)

    def _multiply(self, rows: Sequence[Val], panel: Val, paired: Val, ahead: _Ahead) -> None:
        """One tile, whose first `paired` steps are fast."""
        f, x, tile, lanes = self.f, self.x, self.tile, full(self.tile.lanes)
        starts = range(0, tile.columns, tile.lanes)
        table = Ptr.at(self.tables.panels, F32) + panel * (len(PANEL_ROWS) * tile.columns)

        def vectors(row: Ptr) -> list[Val]:
            return [(row + start).load(lanes) for start in starts]

        corrections = [select(paired > 0, y, 0) for y in vectors(table + CORRECTIONS * tile.columns)]
        sums = [[Variable(y + self.corrections[r]) for y in corrections] for r in range(len(rows))]
        b, next_b = x.b.first + panel * x.b.panel_pitch, Variable(ahead.weights)

        def steps(k: Val, signs: Sequence[int]) -> None:
            a, right = (self.copies + k).address, Ptr.at(f.hidden((b + k * tile.columns).address), F32)
            for step, sign in enumerate(signs):
                if step and signs[step - 1]:
                    continue
                taken = [step, step + 1] if sign else [step]
                w = [vectors(right + turn * tile.columns) for turn in taken]
                for r, totals in enumerate(sums):
                    left = [self._spread(a, r * _LINE + turn) for turn in taken]
                    for total, *y in zip(totals, *w, strict=True):
                        total.set(_accumulated(total.get(), *_factors(sign, left, y)))

        def fetch(pace: Val) -> None:
            Ptr.at(next_b.get(), U8).prefetch()
            next_b.set(f.hidden(next_b.get() + pace))

        with f.loop(0, paired, len(SIGNS)) as k:
            steps(k, SIGNS)
            for row in ahead.rows:
                (row + k).prefetch()
            for _ in range(_FETCHES):
                fetch(ahead.pace)
        with f.loop(paired, self.depth) as k:
            steps(k, [0])
            fetch(ahead.plain_pace)
        inverses, column = vectors(table + INVERSES * tile.columns), panel * tile.columns
        results = [  # adding 0.0 takes the sign off a column of zeros
            [(total.get() * y).fma(self.inverses[r], 0) for total, y in zip(totals, inverses, strict=True)]
            for r, totals in enumerate(sums)
        ]
        used = [Lanes(tile.lanes, x.columns - column - start) for start in starts]
        x.finish(results, rows, column, used, is_bare=False)


def _sums_of(totals: Sequence[Variable]) -> Val:
    return vector([total.get().across(operator.add) for total in totals])


def _accumulated(total: Val, x: Val, y: Val) -> Val:
    """total + x y, in the register of `total`. LLVM would move the sums about, which runs 4% slower."""
    result = total.b.asm(total.ir.type, "vfmadd231ps $2, $3, $0", "=v,0,v,v", [total.ir, x.ir, y.ir])
    return Val(total.b, result, F32)


def _factors(sign: int, x: Sequence[Val], w: Sequence[Val]) -> tuple[Val, Val]:
    if not sign:
        return x[0], w[0]
    return (x[0] + w[1], x[1] + w[0]) if sign < 0 else (x[0] - w[1], w[0] - x[1])


def emit(name: str, target: Target) -> ir.Module:
    """A function that `Operands.call` calls, for any number of rows and a depth of up to `DEPTH`."""
    f, operands = Operands.function(name, target, F32, F32, F32)
    _Emitter(f, operands).emit()
    return f.finish()

"""The register tile of Winograd's fast inner product, for cores whose adders are idle beside their multipliers.

    x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1

The last two terms belong to a row and to a column alone. So two steps take one multiply-add and two additions, and with
a plain third step both kinds of unit are full: three steps in the time of two. Every other pair subtracts, so that the
unwanted terms do not pile up where all numbers are positive.

Adding x to w loses the smaller one's digits, so the tile copies each row, scaled by a power of two to the columns'
norm. A tile takes plain steps if one of its rows is not finite, or lacks the spread that `fast_weights` explains.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ge.codegen.cube.fast_weights import CORRECTIONS, DEPTH, INVERSES, NORM, PANEL_ROWS, SIGNS, SIZES
from ge.codegen.cube.tiles import Operands, Tile
from ge.codegen.llvm import Function, Lanes, Ptr, Val, Variable, constant, full, ir, select, when
from ge.codegen.llvm.counts import Count, ceil_quotient, quotient
from ge.codegen.llvm.values import vector
from ge.device.host import Target
from ge.graph import Dim, dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import F32, I32, U8

SWITCH = "FastInnerProductPass"

_SQUARES = 2.0**-100, 2.0**100  # sums of squares between these are accurate
_HUGE_SCALE = 2.0**-32  # of a row above them, which might overflow against scaled columns
_LINE = DEPTH + 64  # room for a copied row and a vector of zeros, and no two rows in the same sets of the cache
_EXPONENT = 0x7F80_0000
_SPARE = [f"zmm{number}" for number in range(24, 32)]
_MANY_ROWS = 256  # of which a low tile would save 1%
_FETCHES = 2  # lines of the next weights, for each round of six steps
_FETCHED_ROWS = 2  # of the next tiles, for each panel


class Tables(NamedTuple):
    """What this tile gets as `Operands.parameters`. Its `next_b` is a stretch in each of several panels."""

    record: Count  # the address of the chunk's
    panels: Count  # that of the first panel's rows in it
    next_pitch: Count  # the bytes between those stretches


class Form(NamedTuple):
    """What a tile's function leaves out, so that it compiles sooner."""

    has_low: bool  # whether it has a tile of half the height, for the last rows
    is_whole: bool  # whether the columns are sure to fill its panels
    is_bare: bool  # whether it leaves out the bias and the bounds

    @classmethod
    def of(cls, tile: Tile, rows: Dim, columns: Dim, is_bare: bool) -> Form:
        has_low = not isinstance(rows, int) or (rows < _MANY_ROWS and 0 < rows % tile.rows <= tile.rows // 2)
        return cls(has_low, dims.mod(columns, tile.columns) == 0, is_bare)


class _Ahead(NamedTuple):
    """What a tile prefetches."""

    rows: Sequence[Ptr]
    weights: Val
    pace: Val  # the bytes by which that address moves for each fetch
    plain_pace: Val  # likewise, where each step has a fetch


class _Emitter:
    def __init__(self, f: Function, x: Operands, form: Form) -> None:
        self.f, self.x, self.form, self.tables = f, x, form, Tables(*x.parameters)
        self.tile = tile = Tile.of(F32, f.target)._replace(panels=1)
        self.record, self.depth = Ptr.at(self.tables.record, F32), x.segments * x.depth
        self.paired = self.depth - self.depth % len(SIGNS)
        self.copies = f.stack(F32, tile.rows * _LINE)
        self.lines = [self.copies + r * _LINE for r in range(tile.rows)]
        self.inverses, self.corrections = f.stack(F32, tile.lanes), f.stack(F32, tile.lanes)

    def emit(self) -> None:
        f, x, tile = self.f, self.x, self.tile
        share = ceil_quotient(x.next_b_bytes, x.rows.at_least(1))
        fetches = quotient(self.paired, len(SIGNS)) * _FETCHES, self.depth
        paces = [ceil_quotient(share * tile.rows, count.at_least(1)).at_most(ALIGNMENT) for count in fetches]
        with f.loop(0, x.rows, tile.rows) as first:
            is_fast = self._copy_rows(first)
            # The last row stands in for those that are missing.
            heights = tile.rows // 2, tile.rows
            for height in f.cases((x.rows - first > heights[0]).to(I32), heights) if self.form.has_low else heights[1:]:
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
        f, lanes = self.f, full(self.tile.lanes)
        squares, spreads = self._measure(first)
        is_moderate = squares < _SQUARES[1]
        is_fast = ~(~(is_moderate & (squares > _SQUARES[0]) & (spreads * spreads > squares))).any()
        ratios = self.record[NORM] * 2**0.5 / squares.intrinsic("sqrt")
        plain = select(is_moderate, ratios.like(1), _HUGE_SCALE)
        scales, totals = select(is_fast, (ratios.view(I32) & _EXPONENT).view(F32), plain), self._totals()
        factors = [scales.lane(r).splat(lanes.width) for r in range(self.tile.rows)]
        turning = Variable(vector([f.value(SIGNS[lane % len(SIGNS)], F32) for lane in range(lanes.width)]))
        with f.loop(0, self.depth, lanes.width) as k:
            signs = select(Lanes(lanes.width, self.paired - k).mask(f.b), turning.get(), 0)
            turning.set(turning.get().shuffle([(lane + lanes.width) % len(SIGNS) for lane in range(lanes.width)]))
            for line, factor, total in zip(self.lines, factors, totals, strict=True):
                here, following = (line + k).load(lanes), (line + k + 1).load(lanes)
                total.set((here * signs).fma(following, total.get()))
                (line + k).store(here * factor, lanes)
        self.inverses.store(1 / scales, lanes)
        self.corrections.store(select(is_fast, _sums_of(totals) * scales * scales, 0), lanes)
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
            _accumulate(
                f, [*itertools.chain(*sums)], _steps(tile, len(rows), signs), self.copies + k, b + k * tile.columns
            )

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
        used = [lanes if self.form.is_whole else Lanes(tile.lanes, x.columns - column - start) for start in starts]
        x.finish(results, rows, column, used, self.form.is_bare)


def _sums_of(totals: Sequence[Variable]) -> Val:
    """The sum of each vector, in a lane of its own. Spare lanes repeat the last ones."""
    sums = [total.get() for total in totals]
    width = sums[0].width
    for _ in range(width.bit_length() - 1):
        pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
        sums = [x.shuffle(range(0, 2 * width, 2), y) + x.shuffle(range(1, 2 * width, 2), y) for x, y in pairs]
    return sums[0]


def _steps(tile: Tile, height: int, signs: Sequence[int]) -> Iterator[str]:
    """The instructions for a step of each of `signs`. Their operands are the sums, the rows and the panel.

    They are written out, since LLVM would move the sums about, and use the broadcast for floats, which takes an adder.
    """
    (x0, x1, left, right, *spare), rows, panel = _SPARE, height * tile.vectors, height * tile.vectors + 1
    w0, w1 = spare[: tile.vectors], spare[tile.vectors :]
    for step, sign in enumerate(signs):
        if step and signs[step - 1]:
            continue
        taken = [(step, x0, w0), (step + 1, x1, w1)][: 2 if sign else 1]
        for (turn, _, w), v in itertools.product(taken, range(tile.vectors)):
            yield f"vmovups {(turn * tile.columns + v * tile.lanes) * F32.itemsize}(${panel}), %{w[v]}"
        for r in range(height):
            yield from (f"vpbroadcastd {(r * _LINE + turn) * F32.itemsize}(${rows}), %{x}" for turn, x, _ in taken)
            for v in range(tile.vectors):
                if sign:  # x0 + w1 and w0 + x1, or x0 - w1 and w0 - x1
                    add = "vaddps" if sign < 0 else "vsubps"
                    yield from (f"{add} %{w1[v]}, %{x0}, %{left}", f"{add} %{x1}, %{w0[v]}, %{right}")
                yield f"vfmadd231ps %{left if sign else x0}, %{right if sign else w0[v]}, ${r * tile.vectors + v}"


def _accumulate(f: Function, sums: Sequence[Variable], instructions: Iterable[str], rows: Ptr, panel: Ptr) -> None:
    before = [total.get().ir for total in sums]
    kind = before[0].type
    constraints = [
        *["=v"] * len(sums),
        "r",
        "r",
        *map(str, range(len(sums))),
        *(f"~{{{x}}}" for x in (*_SPARE, "memory")),
    ]
    record = f"{{{', '.join([kind] * len(sums))}}}"
    after = f.b.asm(
        record, "; ".join(instructions), ",".join(constraints), [rows.ir, panel.ir, *before], side_effect=True
    )
    for position, total in enumerate(sums):
        total.set(Val(f.b, f.b.member(kind, after, position), F32))


def emit(form: Form, name: str, target: Target) -> ir.Module:
    """A function that `Operands.call` calls, for any number of rows and a depth of up to `DEPTH`."""
    f, operands = Operands.function(name, target, F32, F32, F32)
    _Emitter(f, operands, form).emit()
    return f.finish()

"""The register tile of plain matrix products. It knows no sizes, so all products of a dtype share it.

It comes in parts, which are functions of their own, so that a product waits only for those that its shape can reach.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ge.codegen.cube.grouped_weights import Decode, Parameters
from ge.codegen.llvm import Function, Lanes, Ptr, Val, Variable, constant, either, full, ir, select, when
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, quotient
from ge.codegen.maths.convert import cast
from ge.device.host import Target
from ge.graph import Dim, DType, dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import I32, I64, U8

Sums = list[list[Val]]  # by row and vector

_LOW_ROWS = 4  # with no more, a tile waits for memory
_STREAM_AHEAD, _CACHE_AHEAD = 4096, 512  # bytes, from memory and from the second-level cache
_ONE_PASS_ROWS = 9  # with more, their addresses would not fit in registers
_CHAINS = 8  # independent accumulators that keep two FMA units of latency four busy
_UNROLL = 4
_OPERAND_WORDS = 22  # the numbers and addresses in `Operands`


class Codes(Protocol):
    """A form of panels in which each lane is a 32-bit word, with the operands of several steps of the tile."""

    @property
    def per_word(self) -> int: ...

    def decoder(self, f: Function, parameters: Parameters, offset: Count) -> Decode: ...


def _multiply(f: Function, a: Sequence[Ptr], b: Sequence[Val], sums: Sums) -> None:
    """Add the outer product of a column of `a` and the row of vectors `b`."""
    lanes, right = full(sums[0][0].width), [cast(vector, a[0].dtype) for vector in b]
    for element, row in zip(a, sums, strict=True):
        left = element.load().splat(lanes.width)
        row[:] = (left.fma(y, total) for y, total in zip(right, row, strict=True))
        if len(sums) > _LOW_ROWS:
            f.pin(row)  # loads that ran ahead would spill the sums


class Tile(NamedTuple):
    """The right operand comes in panels that are `vectors` wide. The accumulators are `rows` by `panels` of those."""

    rows: int
    vectors: int
    lanes: int
    panels: int = 1

    @classmethod
    def of(cls, dtype: DType, target: Target) -> Tile:
        if target.vector_bytes == 64:  # wider panels would be mostly padding for narrow products
            return cls(6, 2, target.lanes(dtype), 2)
        return cls(6, target.registers // 8, target.lanes(dtype))

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def width(self) -> int:
        return self.columns * self.panels

    @property
    def shapes(self) -> dict[int, Tile]:
        """This tile and the narrower ones for the last columns, by their widths, which ascend."""
        single = self._replace(panels=1)
        return {shape.width: shape for shape in (single._replace(vectors=self.vectors // 2), single, self)}

    def widths_for(self, columns: int) -> tuple[int, ...]:
        """Those that a row of so many columns takes. Each step takes the widest that they more than nearly fill."""
        taken, left = {self.width} if columns >= self.width else set(), columns % self.width
        while left > 0:
            taken.add(width := max(width for width in self.shapes if left > width - self.columns // 2))
            left -= width
        return tuple(sorted(taken))


class Part(NamedTuple):
    """One function of the tile. It takes either the rows that fill tiles, or those that are left after them."""

    low_rows: tuple[int, ...] = ()  # in the second case, how many there may be
    widths: tuple[int, ...] = ()  # in the first, the shapes that it has, if not all
    is_whole: bool = False  # whether the columns are sure to fill the narrowest shape
    is_bare: bool = False  # whether it leaves out the bias and the bounds


class Parts(NamedTuple):
    """The names of the two functions that a product calls. It may need only one of them."""

    tile: Tile
    tall: str
    low: str
    is_bare: bool
    most_low: int = 0  # so many rows, or fewer, are all for the second

    @classmethod
    def of(
        cls,
        tile: Tile,
        rows: Dim,
        columns: Dim | None,
        is_bare: bool,
        name_of: Callable[[Part], str],
        is_narrow: bool = False,
    ) -> Parts:
        """For a result of that shape, which its kernel may cut up only between whole tiles, or anywhere for None.

        Narrow weights are worth a single pass even for a few rows more than a tile has, if one panel's sums fit.
        """
        is_whole = columns is not None and dims.mod(columns, min(tile.shapes)) == 0
        widths = tile.widths_for(columns) if isinstance(columns, int) else ()
        if widths == tuple(tile.shapes):
            widths = ()
        tall = "" if dims.is_nonnegative(tile.rows - 1 - rows) else name_of(Part((), widths, is_whole, is_bare))
        rest = dims.mod(rows, tile.rows)
        most_low = _ONE_PASS_ROWS if is_narrow and tile.panels > 1 and not isinstance(rest, int) else 0
        low_rows = (rest,) if isinstance(rest, int) else tuple(range(1, max(tile.rows, most_low + 1)))
        return cls(tile, tall, name_of(Part(low_rows, (), is_whole, is_bare)) if rest != 0 else "", is_bare, most_low)


class Rows(NamedTuple):
    """A matrix whose rows start at a table of int64 offsets from `first`."""

    first: Ptr
    offsets: Ptr

    def row(self, number: Count) -> Ptr:
        return self.first + self.offsets[number]


class Panels(NamedTuple):
    first: Ptr
    row_pitch: Count
    panel_pitch: Count


class Operands(NamedTuple):
    """c[rows, columns] = clamp(a[rows, k] @ b[k, columns] + bias + addend), counted in elements.

    Each row of `a` is `segments` runs of `depth` elements, which lie at the segment offsets from its start.
    `bias` is one row, padded to whole vectors, and `bounds` two numbers. Their addresses may be 0, and `addend` counts
    only if `adds` is not. A sum of -0.0 would pass a bound of 0.0, so bounds need a bias that has no -0.0.
    `next_b` is a stretch of memory that is prefetched meanwhile. If `b` is quantised in groups, each segment is one,
    and `parameters` has its scales and zero points. The tile of the fast inner product finds its tables there.
    """

    a: Rows
    segment_offsets: Ptr
    segments: Count
    depth: Count
    b: Panels
    rows: Count
    columns: Count
    c: Rows
    addend: Rows
    adds: Count
    bias: Any = 0
    bounds: Any = 0
    next_b: Any = 0
    next_b_bytes: Count = 0
    parameters: tuple[Count, Count, Count] = Parameters()

    @classmethod
    def function(cls, name: str, target: Target, left: DType, right: DType, dtype: DType) -> tuple[Function, Operands]:
        """A function that `call` can call, and what it gets."""
        f = Function(name, [int] * _OPERAND_WORDS, target)
        number = iter(f.parameters).__next__

        def pointer(to: DType) -> Ptr:
            return Ptr.at(number(), to)

        return f, cls(
            a=Rows(pointer(left), pointer(I64)),
            segment_offsets=pointer(I64),
            segments=number(),
            depth=number(),
            b=Panels(pointer(right), number(), number()),
            rows=number(),
            columns=number(),
            c=Rows(pointer(dtype), pointer(I64)),
            addend=Rows(pointer(dtype), pointer(I64)),
            adds=number(),
            bias=pointer(dtype),
            bounds=pointer(dtype),
            next_b=pointer(U8),
            next_b_bytes=number(),
            parameters=(number(), number(), number()),
        )

    def finish(self, sums: Sums, rows: Sequence[Val], column: Val, lanes: Sequence[Lanes], is_bare: bool) -> None:
        """Store the results of a tile. `lanes` has those of each vector of a row. Nothing is read after a store."""
        totals, width = [Variable(total) for line in sums for total in line], lanes[0].width

        def places(matrix: Rows) -> list[tuple[Ptr, Lanes]]:
            starts = [matrix.row(row) + column for row in rows]
            return [(start + v * width, used) for start in starts for v, used in enumerate(lanes)]

        if not is_bare:
            with when(self.bias.address.ne(0)):
                biases = [(self.bias + column + v * width).load(full(width)) for v in range(len(lanes))]
                for total, bias in zip(totals, itertools.cycle(biases)):
                    total.set(total.get() + bias)
        with when(self.adds.ne(0)):
            for total, (place, used) in zip(totals, places(self.addend), strict=True):
                total.set(total.get() + place.load(used))
        if sums[0][0].is_float and not is_bare:
            with when(self.bounds.address.ne(0)):
                low, high = (self.bounds[k].splat(width) for k in range(2))
                for total in totals:
                    total.set(total.get().at_least(low).at_most(high))
        for total, (place, used) in zip(totals, places(self.c), strict=True):
            place.store(total.get(), used)

    def call(self, f: Function, parts: Parts) -> None:
        assert not parts.is_bare or self.bias == self.bounds == 0
        tall_rows = _tall_rows(self.rows, parts.tile, parts.most_low)
        tall = self._replace(rows=choose(tall_rows > 0, self.rows, 0)) if parts.most_low else self
        next_b = tall._call(f, parts.tall) if parts.tall else self.next_b
        if parts.low:
            with when(f.value(self.rows - tall_rows) > 0):
                self._replace(next_b=next_b)._call(f, parts.low)

    def _call(self, f: Function, name: str) -> Val:
        """Each field is an argument, with nested records spread out. The result is how far `next_b` has come."""
        words = (word for field in self for word in (field if isinstance(field, tuple) else [field]))
        return f.call(name, *(word.address if isinstance(word, Ptr) else word for word in words))


def _tall_rows(rows: Count, tile: Tile, most_low: int) -> Count:
    whole = quotient(rows, tile.rows) * tile.rows
    return choose(rows > most_low, whole, 0) if most_low >= tile.rows else whole


class _Emitter:
    def __init__(
        self, f: Function, x: Operands, multiply: Callable[..., None], codes: Codes | None, part: Part
    ) -> None:
        self.f, self.x, self.multiply, self.codes, self.part = f, x, multiply, codes, part
        self.per_row = codes.per_word if codes else 1  # how much of the depth a row of a panel holds
        self.dtype = x.c.first.dtype
        self.tile = tile = Tile.of(self.dtype, f.target)
        self.lanes = full(tile.lanes)
        self.edge = f.stack(self.dtype, max([tile.rows, *part.low_rows]) * tile.width)
        self.next_b, self.pace = Variable(x.next_b.address), f.variable(0)

    def emit(self) -> None:
        f, x, tile, part = self.f, self.x, self.tile, self.part
        with when(x.next_b_bytes > 0):
            steps = ceil_quotient(x.rows, tile.rows) * ceil_quotient(x.columns, tile.width) * x.segments * x.depth
            self.pace.set(
                ceil_quotient(x.next_b_bytes * _UNROLL, (steps * self._fetches(tile)).at_least(1)).at_most(ALIGNMENT)
            )
        tall_rows = _tall_rows(x.rows, tile, max(part.low_rows, default=0))
        if part.low_rows:
            self._low_row(tall_rows, part.low_rows)
        else:
            with f.loop(0, tall_rows, tile.rows) as row:
                self._tall_row(row, [tile.shapes[width] for width in part.widths or tile.shapes])
        f.leave(self.next_b.get())

    def _tall_row(self, row: Val, shapes: Sequence[Tile]) -> None:
        f, tile, columns = self.f, self.tile, self.x.columns
        if self.part.is_whole and len(shapes) == 1:
            with f.loop(0, columns, shapes[0].width) as column:
                self._finish(self._sums(shapes[0], row, column), row, column, self.lanes)
            return
        done = f.variable(0)
        with f.forever() as loop:
            column = done.get()
            loop.leave_if((left := columns - column) <= 0)
            choice, is_edge = f.value(0), f.variable(1)
            for number, shape in enumerate(shapes[1:], 1):
                choice = select(left > shape.width - tile.columns // 2, number, choice)
            for shape in f.cases(choice, shapes):
                done.set(column + shape.width)
                sums = self._sums(shape, row, column)
                if self.part.is_whole:
                    self._finish(sums, row, column, self.lanes)
                    continue
                with either(left >= shape.width) as (whole, part):
                    with whole:
                        self._finish(sums, row, column, self.lanes)
                        is_edge.set(0)
                    with part:
                        self._set_aside(sums)
            if not self.part.is_whole:
                with when(is_edge.get().ne(0)):
                    self._finish_edge(row, tile.rows, column, left.at_most(done.get() - column))

    def _low_row(self, row: Val, heights: Sequence[int]) -> None:
        f, x, single = self.f, self.x, self.tile._replace(panels=1)
        height = x.rows - row
        with f.loop(0, x.columns, single.width) as column:
            for rows in f.cases(height - 1, heights) if heights[1:] else heights:
                self._set_aside(self._sums(single._replace(rows=rows), row, column))
            self._finish_edge(row, height, column, (x.columns - column).at_most(single.width))

    def _sums(self, shape: Tile, row: Val, column: Val) -> Sums:
        f, x, count = self.f, self.x, shape.vectors * shape.panels
        zero = constant(f.b, 0, self.dtype, shape.lanes)
        # A low tile has too few sums to hide latency, so it keeps several for each place, and takes turns.
        copies = min(max(_CHAINS // (shape.rows * count), 1), _UNROLL)
        state = [[[Variable(zero) for _ in range(count)] for _ in range(shape.rows)] for _ in range(copies)]
        pitch, gap = x.b.row_pitch * x.b.first.dtype.itemsize, x.b.panel_pitch * x.b.first.dtype.itemsize
        first_panel = column >> self.tile.columns.bit_length() - 1
        b = Variable((x.b.first + first_panel * x.b.panel_pitch).address)
        lines = [x.a.offsets[row + r] for r in range(shape.rows)]

        def steps(a: Sequence[Ptr], decoders: Sequence[Decode], turns: int) -> None:
            sums, at = [[[total.get() for total in line] for line in copy] for copy in state[:turns]], b.get()
            for turn in range(turns):
                panels = [Ptr.at(place, x.b.first.dtype) for place in [at, at + gap][: shape.panels]]
                vectors = [panel + v * shape.lanes for panel in panels for v in range(shape.vectors)]
                if turns >= _UNROLL:
                    self._fetch_ahead(shape, vectors, turn)
                right = [vector.load(self.lanes) for vector in vectors]
                if decoders:
                    right = [decode(y, turn % self.per_row) for decode, y in zip(decoders, right, strict=True)]
                self.multiply(f, [line + turn for line in a], right, sums[turn % copies])
                if (turn + 1) % self.per_row == 0:
                    at = f.hidden(at + pitch)
            b.set(at)
            for variables, values in zip(state, sums, strict=False):
                for line, results in zip(variables, values, strict=True):
                    for total, result in zip(line, results, strict=True):
                        total.set(result)

        with f.loop(0, x.segments) as segment:
            origin = x.a.first + x.segment_offsets[segment]
            a = [Ptr.at(f.hidden((origin + line).address), self.dtype) for line in lines]
            decoders, turns = self._decoders(shape, first_panel, segment), max(_UNROLL, self.per_row)
            whole = x.depth & -turns
            position = f.variable(0)
            with when(whole > 0), f.forever() as loop:
                k = position.get()
                steps([line + k for line in a], decoders, turns)
                position.set(k := f.hidden(k + turns))
                loop.leave_if(k >= whole)
            if self.per_row < turns:
                with f.loop(whole, x.depth, self.per_row) as k:
                    steps([line + k for line in a], decoders, self.per_row)
        return [
            [sum((copy[r][v].get() for copy in state[1:]), state[0][r][v].get()) for v in range(count)]
            for r in range(shape.rows)
        ]

    def _decoders(self, shape: Tile, first_panel: Val, group: Val) -> list[Decode]:
        """One for each of the tile's vectors, if the panels hold codes."""
        if not self.codes:
            return []
        parameters = Parameters(*self.x.parameters)
        starts = [(first_panel + k) * parameters.panel_pitch + group * self.tile.columns for k in range(shape.panels)]
        offsets = [start + v * shape.lanes for start in starts for v in range(shape.vectors)]
        return [self.codes.decoder(self.f, parameters, offset) for offset in offsets]

    def _fetches(self, shape: Tile) -> int:
        """Lines of `next_b` for each round of the unrolled loop: enough that four tiles' rows can fetch it all."""
        return ceil_quotient(shape.width * self.dtype.itemsize, ALIGNMENT)

    def _fetch_ahead(self, shape: Tile, vectors: Sequence[Ptr], turn: int) -> None:
        """Bring `next_b` into the second-level cache, and the panels into the first."""
        is_narrow = self.codes or self.x.b.first.dtype != self.dtype  # so there are few rows, which wait for memory
        is_streaming = is_narrow and shape.rows <= _LOW_ROWS  # a second stream would cost it more than it gains
        if not is_streaming and turn * self._fetches(shape) % _UNROLL < self._fetches(shape):
            Ptr.at(self.next_b.get(), U8).prefetch()
            self.next_b.set(self.f.hidden(self.next_b.get() + self.pace.get()))
        distance = _STREAM_AHEAD if is_narrow or shape.rows <= _LOW_ROWS else _CACHE_AHEAD * (shape.panels > 1)
        for v, vector in enumerate(vectors) if distance and turn % self.per_row == 0 else ():
            if (turn * shape.vectors + v % shape.vectors) * shape.lanes * vector.dtype.itemsize % ALIGNMENT == 0:
                (vector.view(U8) + distance).prefetch(level=1)

    def _finish(self, sums: Sums, row: Val, column: Val, lanes: Lanes) -> None:
        self.x.finish(sums, [row + r for r in range(len(sums))], column, [lanes] * len(sums[0]), self.part.is_bare)

    def _set_aside(self, sums: Sums) -> None:
        for r, line in enumerate(sums):
            for v, total in enumerate(line):
                (self.edge + (r * self.tile.width + v * self.tile.lanes)).store(total, self.lanes)

    def _finish_edge(self, row: Val, height: Count, column: Val, count: Val) -> None:
        """Finish a tile that has few rows or is not full, by loops that all shapes share."""
        f, width = self.f, self.tile.lanes
        whole = count & -width
        with f.loop(0, height) as r:
            line = self.edge + r * self.tile.width
            with f.loop(0, whole, width) as at:
                self._finish([[(line + at).load(self.lanes)]], row + r, column + at, self.lanes)
            if not self.part.is_whole:
                with when(whole < count):
                    last = Lanes(width, count - whole)
                    self._finish([[(line + whole).load(self.lanes)]], row + r, column + whole, last)


def emit(
    dtype: DType,
    right: DType | Codes,
    name: str,
    target: Target,
    left: DType | None = None,
    multiply: Callable[..., None] = _multiply,
    *,
    part: Part,
) -> ir.Module:
    """A function that `Operands.call` calls. It sums in `dtype`, from panels of `right` and rows of `left`."""
    codes = None if isinstance(right, np.dtype) else right
    stored = right if isinstance(right, np.dtype) else I32
    f, operands = Operands.function(name, target, dtype if left is None else left, stored, dtype)
    _Emitter(f, operands, multiply, codes, part).emit()
    return f.finish()

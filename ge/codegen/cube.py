"""Kernels for the cube unit: a matrix product, and whatever is fused after it.

A block is some rows by some panels of one product of the batch. Its panels of the right operand stay in the
second-level cache, packed if they are not yet, while a few rows at a time go through the register tile. Their
results wait in the first-level cache, where the vector emitter applies the epilogue and stores them.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from ge.codegen import byte_products, packing, panels, segments
from ge.codegen.frame import Count, Frame, ceil_quotient, choose, greater, lesser, quotient, round_up, unflatten
from ge.codegen.function import either, when
from ge.codegen.lanes import Body
from ge.codegen.loops import Address, Kernel, Term, extent, variables, volume
from ge.codegen.panels import Panels
from ge.codegen.point import Point
from ge.codegen.segments import Segments
from ge.codegen.staging import TILE, Span, copy_rectangle
from ge.codegen.tiles import Operands, Tile
from ge.codegen.values import Ptr, Val, full
from ge.graph import dims
from ge.graph.dims import Symbol
from ge.graph.dtypes import I64, U8, DType

_DEPTH_BYTES = 8192  # of one row of the left operand at a time
_PANEL_BYTES = 288 * 1024  # of the right operand at a time, unless one panel is more
_ROW_BYTES = 1024  # of the result's rows
_PACKED_ROWS = 24  # of the left operand at a time; a multiple of every tile's height and of staging's
_BLOCK_ROWS = 16 * _PACKED_ROWS
_BLOCK_WORK = 150_000  # multiplications; no block is smaller
FEW_ROWS = 24


class TileFunctions(NamedTuple):
    """The names of the register tile's functions, for panels of the product's dtype and for narrower ones."""

    wide: str
    narrow: str


class Range(NamedTuple):
    """`length` items cut into `pieces` nearly equal ones, at multiples of `unit`."""

    length: Count
    unit: Count
    pieces: Count

    def span(self, variable: Symbol, piece: Count) -> Span:
        units = ceil_quotient(self.length, self.unit)
        start, stop = (quotient(units * at, self.pieces) * self.unit for at in (piece, piece + 1))
        return Span(variable, start, lesser(stop, self.length))


class _Chunk(NamedTuple):
    """As much of the depth as is multiplied at a time: whole segments, or a part of one."""

    segments: Span
    within: Span
    depth: Span


class _Gemm:
    def __init__(self, frame: Frame, kernel: Kernel, tiles: TileFunctions) -> None:
        self.frame, self.kernel, self.tiles = frame, kernel, tiles
        (self.product,) = kernel.find("dot")
        *self.batch, self.m, self.n = kernel.nest
        (self.k,) = self.product.detail.nest
        self.dtype: DType = self.product.dtype
        self.tile = Tile.of(self.dtype, frame.target)
        self.depth = frame.count(extent(self.k))
        a = self.product.args[0]
        self.word = self.dtype.itemsize // a.dtype.itemsize  # how much of the depth one lane takes at a time
        self.itemsize = (a if kernel.is_packed else self.product).dtype.itemsize  # in the panels
        direct = segments.find(a.detail.offset, self.k) if a.op == "load" else None
        self.direct = direct if direct and dims.mod(direct.length, self.word) == 0 else None
        self.segments = self.direct or Segments(Symbol("#segment", 1), extent(self.k), 0, 0)
        self.group = self.tile.rows if self.direct else _PACKED_ROWS  # rows between epilogues

        # Columns are shared out in whole tiles. A low one takes a single panel.
        self.width = self.tile.columns * choose(frame.count(extent(self.m)) < self.tile.rows, 1, self.tile.panels)

        self.max_depth = _DEPTH_BYTES // self.tile.panels // self.itemsize
        self.length, count = frame.count(self.segments.length), frame.count(extent(self.segments.number))
        self.parts = greater(ceil_quotient(self.length, self.max_depth), 1)  # of a segment
        self.part = greater(round_up(ceil_quotient(self.length, self.parts), 32), 32)
        rounds = ceil_quotient(count, greater(quotient(self.max_depth, greater(self.length, 1)), 1))
        self.at_once = ceil_quotient(count, rounds)  # segments
        self.chunks = ceil_quotient(count, self.at_once) * self.parts
        self.chunk = greater(round_up(self.at_once * lesser(self.part, self.length), 32), 32)

        self.c_pitch = _ROW_BYTES // self.dtype.itemsize
        self.c = frame.scratch(self.dtype, _BLOCK_ROWS * self.c_pitch)
        self.row_offsets, self.segment_offsets = frame.scratch(I64, self.group), frame.scratch(I64, count)

    def _pieces(self, rows: Count, panel_count: Count, wanted: Count) -> tuple[Count, Count]:
        """Into how many pieces to cut the rows and the panels of one product, to have about `wanted` blocks."""
        threads = choose(wanted > 1, self.frame.threads, 1)
        panel_bytes = self.chunk * (self.width * self.itemsize)
        # With few rows, half the room is left for the next block's panels, which would else be waited for.
        room = choose(rows >= _BLOCK_ROWS, _PANEL_BYTES, _PANEL_BYTES // 2)
        most_panels = lesser(greater(quotient(room, panel_bytes), 1), quotient(self.c_pitch, self.width))
        # Sums that span several chunks wait in scratch memory, which limits the rows. Packing panels favours many.
        most_rows = _BLOCK_ROWS if self.kernel.is_packed else choose(self.chunks > 1, _BLOCK_ROWS, 4 * _BLOCK_ROWS)
        across, down = greater(ceil_quotient(panel_count, most_panels), 1), greater(ceil_quotient(rows, most_rows), 1)
        # The threads share out the larger operand, and all read the smaller.
        by_columns = lesser(
            round_up(greater(across, lesser(wanted, quotient(panel_count, 2))), threads), greater(panel_count, 1)
        )
        across = choose(rows > panel_count * self.width, across, by_columns)
        more = greater(down, ceil_quotient(wanted, across))
        more = choose(more > 1, round_up(more, threads), 1)
        return greater(down, lesser(more, quotient(rows, _PACKED_ROWS))), across

    def emit(self) -> None:
        frame, tile = self.frame, self.tile
        batch, rows, columns = (frame.count(volume(nest)) for nest in (self.batch, [self.m], [self.n]))
        panel_count = ceil_quotient(columns, self.width)
        work = greater(rows, tile.rows) * panel_count * self.width * (self.depth + 8)
        wanted = lesser(quotient(work * batch, _BLOCK_WORK), choose(frame.threads > 1, frame.threads * 4, 1))
        down, across = self._pieces(rows, panel_count, ceil_quotient(greater(wanted, 1), greater(batch, 1)))
        units = batch * down * across * lesser(rows * columns, 1)
        per_block = greater(quotient(_BLOCK_WORK * down * across, greater(work, 1)), 1)
        first = frame.block_of(ceil_quotient(units, per_block)) * per_block

        point = Point(frame)
        for segment in point.steps(self.segments.number, 0, frame.count(extent(self.segments.number)), ()):
            self.segment_offsets[segment.indices[self.segments.number.name]] = segment.count(self.segments.offset)
        with frame.f.loop(first, lesser(first + per_block, units)) as unit:
            counts = [frame.count(extent(variable)) for variable in self.batch]
            *position, row_piece, column_piece = unflatten(unit, [*counts, down, across])
            for variable, at in zip(self.batch, position, strict=True):
                point = point.at(variable, at)
            self._block(
                point,
                Range(rows, self.group, down).span(self.m, row_piece),
                Range(columns, self.width, across).span(self.n, column_piece),
            )

    def _chunk(self, number: Count) -> _Chunk:
        variable = self.segments.number
        first = quotient(number, self.parts) * self.at_once
        last = lesser(first + self.at_once, self.frame.count(extent(variable)))
        start = lesser((number - quotient(number, self.parts) * self.parts) * self.part, self.length)
        stop = lesser(start + self.part, self.length)
        depth = Span(self.k, first * self.length + start, (last - 1) * self.length + stop)
        return _Chunk(Span(variable, first, last), Span(self.k, start, stop), depth)

    def _block(self, point: Point, rows: Span, columns: Span) -> None:
        f, value, is_packed = self.frame.f, self.frame.f.value, self.kernel.is_packed
        count = ceil_quotient(columns.stop - columns.start, self.tile.columns)
        groups = greater(ceil_quotient(rows.stop - rows.start, self.group), 1)
        is_dense = self.direct and dims.stride(self.segments.row_offset, self.m) == extent(self.k)
        with f.loop(0, self.chunks) as number:
            chunk = self._chunk(number)
            stored = self._right(point, chunk.depth, columns)
            depth = chunk.depth.stop - chunk.depth.start
            b, is_wide = self._widened(point, stored, count, depth, self.frame.count(extent(self.m)))
            # Weights come from far away, so each group fetches its share of the next block's.
            share = quotient(count * stored.panel_pitch, groups * self.chunks) if is_packed else 0
            following = stored.first + (count * stored.panel_pitch - chunk.depth.start * stored.row_pitch)
            with f.loop(rows.start, rows.stop, self.group) as row:
                group = Span(self.m, row, lesser(row + self.group, rows.stop))
                a = self._left(point, group, chunk)
                c = self.c + choose(self.chunks > 1, (row - rows.start) * self.c_pitch, 0)
                done = number * groups + quotient(row - rows.start, self.group)
                a_bytes = choose(self.chunks > 1, 0, self.group * self.depth * a.dtype.itemsize) if is_dense else 0
                operands = Operands(
                    a=a,
                    row_offsets=self.row_offsets,
                    segment_offsets=self.segment_offsets + chunk.segments.start,
                    segments=value(chunk.segments.stop - chunk.segments.start),
                    b=b.first,
                    b_pitch=value(b.row_pitch),
                    panel_pitch=value(quotient(b.panel_pitch, self.word)),
                    c=c,
                    c_pitch=value(self.c_pitch),
                    rows=value(group.stop - row),
                    columns=value(columns.stop - columns.start),
                    depth=value(ceil_quotient(chunk.within.stop - chunk.within.start, self.word)),
                    accumulates=value(number),
                    next_a=a + (self.row_offsets[0] + self.group * self.depth),
                    next_a_bytes=value(a_bytes),
                    next_b=following + done * share if is_packed else c,
                    next_b_bytes=value(share * stored.first.dtype.itemsize),
                )
                self._multiply(operands, is_wide)
                for table in self.product.args[2:]:
                    byte_products.mend(point, table, operands, chunk.depth, columns)
                with when(value(number + 1).eq(self.chunks)):
                    epilogue(point, self.kernel, self.product, group, columns, c, self.c_pitch, self.group)

    def _left(self, point: Point, rows: Span, chunk: _Chunk) -> Ptr:
        """Fill the table of row offsets, and give what they count from."""
        a, padding = self.product.args[0], 2 * TILE  # which also keeps packed rows out of each other's cache sets
        for row in point.steps(*rows, ()):
            position = row.indices[self.m.name] - rows.start
            offset = row.count(self.segments.row_offset) if self.direct else position * (self.chunk + padding)
            self.row_offsets[position] = offset
        if self.direct:
            return self.frame.pointers[a.detail.buffer] + chunk.within.start
        packed = self.frame.scratch(a.dtype, self.group * (self.max_depth + padding))
        copy_rectangle(point.at(self.n, 0), a, rows, chunk.depth, packed, self.chunk + padding)
        return packed

    def _right(self, point: Point, depth: Span, columns: Span) -> Panels:
        b, width = self.product.args[1], self.tile.columns
        if self.kernel.is_packed:
            return Panels(
                panels.origin(point, packing.panel_load(self.kernel), depth, columns),
                width,
                round_up(self.depth, self.word) * width,
            )
        return panels.of(point, b, depth, columns, self.m, self._room)

    @cached_property
    def _room(self) -> Panels:
        width = self.tile.columns
        packed = self.frame.scratch(
            self.dtype, max(_PANEL_BYTES // self.dtype.itemsize, self.max_depth * width * self.tile.panels)
        )
        return Panels(packed, width, self.chunk * width)

    def _widened(self, point: Point, b: Panels, count: Count, depth: Count, rows: Count) -> tuple[Panels, Count]:
        """Narrow weights are widened here if many rows will use them, and else in registers. Says whether it did."""
        if self.word > 1:
            return b if self.kernel.is_packed else byte_products.squeezed(
                point.frame.f, b, count, depth, self._room
            ), True
        if b.first.dtype == self.dtype:
            return b, True
        is_widened = rows > FEW_ROWS
        if is_widened is False:
            return b, False
        panels.widen(point, b, choose(is_widened, count, 0), depth, self._room)
        first = choose(is_widened, self._room.first.address, b.first.address)
        return Panels(
            Ptr.at(first, U8), b.row_pitch, choose(is_widened, self._room.panel_pitch, b.panel_pitch)
        ), is_widened

    def _multiply(self, operands: Operands, is_wide: Count) -> None:
        f = self.frame.f
        if isinstance(is_wide, bool):
            f.call(self.tiles.wide if is_wide else self.tiles.narrow, *operands)
            return
        with either(is_wide) as (wide, narrow):
            with wide:
                f.call(self.tiles.wide, *operands)
            with narrow:
                f.call(self.tiles.narrow, *operands)


def epilogue(
    point: Point, kernel: Kernel, product: Term, rows: Span, columns: Span, c: Ptr, pitch: int, ahead: int = 0
) -> None:
    """Do the kernel's stores, for results that wait in `c`. What lies `ahead` rows on is fetched meanwhile."""

    def result(inner: Point) -> Val:
        # A product of one row or column is asked for outside that loop.
        row, column = (inner.indices.get(s.variable.name, s.start) - s.start for s in (rows, columns))
        return (c + (row * pitch + column)).load(full(inner.lanes.width))

    stores, (*_, m, n), tile = kernel.stores, kernel.nest, Tile.of(product.dtype, point.frame.target)
    body = Body.of([m, n], stores=stores)
    plan = body.vectorized(n, point.frame.target)
    narrow = min(plan.narrow, tile.lanes)
    plan = plan._replace(wide=min(max(plan.wide, narrow), tile.columns), narrow=narrow)
    point = point.at(product.detail.nest[0], 0)
    point.stand_ins[product] = result
    loads = (term.detail for term in body.terms if term.op == "load" and not term.args)
    places = (a for a in (*loads, *(store.address for store in stores)) if ahead and {m, n} <= variables(a.offset))
    point.upcoming = {product: [Address(a.buffer, dims.substitute(a.offset, {m.name: m + ahead})) for a in places]}
    for inner in point.sweep([rows, columns], plan, [store.value for store in stores]):
        inner.prefetch(product)
        inner.store(stores)


def emit(frame: Frame, kernel: Kernel, tiles: TileFunctions) -> None:
    _Gemm(frame, kernel, tiles).emit()

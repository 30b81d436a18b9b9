"""Kernels for the cube unit: a matrix product, and whatever is fused after it.

A block is some rows by some panels of one product of the batch. Its panels of the right operand stay in the
second-level cache, packed if they are not yet, while a few rows at a time go through the register tile. The tile
applies a simple epilogue itself. Otherwise its results wait in the first-level cache for the vector emitter.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from ge.codegen.cube import blocking, byte_products, fast_tile, fast_weights, left_rows, packing, panels, tile_epilogue
from ge.codegen.cube.blocking import BLOCK_ROWS, BLOCK_WORK, FEW_ROWS, PACKED_ROWS
from ge.codegen.cube.grouped_weights import Parameters
from ge.codegen.cube.tiles import Operands, Panels, Parts, Rows, Tile
from ge.codegen.llvm import Ptr, Val, either, full, when
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, greater, lesser, quotient, round_up, unflatten
from ge.codegen.loopir import Address, Kernel, extent, loads_in, variables, volume
from ge.codegen.loopir.terms import Dot, Load, Product
from ge.codegen.vector.frame import Frame
from ge.codegen.vector.lanes import Body
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span, copy_rectangle
from ge.graph import DType, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import I16, I32, I64, U8

_ROW_BYTES = 1024  # of a block's results in one row, if they wait for an epilogue
_FINISHED_BYTES = 4096  # likewise, if the tile finishes them
_WAITING_SHARE = 6  # the results that wait take this part of the first-level cache
_GROUP_ROWS = 96  # the most for one call of the tile


class TileFunctions(NamedTuple):
    """The names of the register tile's functions, for panels of the product's dtype and for narrower ones.

    Of a fast inner product, the first is the fast tile, and the second takes few rows and the panels as they are.
    """

    wide: Parts | None
    narrow: Parts | None


class Gemm:
    def __init__(self, frame: Frame, kernel: Kernel, tiles: TileFunctions) -> None:
        self.frame, self.kernel, self.tiles = frame, kernel, tiles
        (self.product,) = kernel.find(Dot)
        *self.batch, self.m, self.n = kernel.nest
        (self.k,) = self.product.nest
        self.dtype: DType = self.product.dtype
        self.tile = Tile.of(self.dtype, frame.target)
        self.depth = frame.count(extent(self.k))
        self.codes = packing.codes_of(self.product, frame.target)
        a, is_halved = self.product.args[0], isinstance(self.codes, byte_products.Halves)
        self.left_dtype = I16 if is_halved else a.dtype  # as the tile reads it
        self.step = self.dtype.itemsize // self.left_dtype.itemsize  # how much of the depth the tile takes at a time
        self.word = self.step * (self.codes.per_word if self.codes else 1)  # and how much a row of the panels holds
        self.itemsize = (self.left_dtype if kernel.is_packed else self.dtype).itemsize  # in wide panels
        self.limit = limit = blocking.depth_limit(self.tile, self.itemsize)
        self.runs = left_rows.runs_of(self.product, self.word, limit)
        self.is_direct = self.runs is not None and dims.mod(self.runs.length, self.word) == 0 and not is_halved
        self.segments = self.runs or left_rows.one_run(self.k)
        self.in_tile = tile_epilogue.find(kernel)  # the epilogue, if the tile applies it
        self.unit = self.tile.rows if self.is_direct else PACKED_ROWS

        # Columns are shared out in whole tiles. A low one takes a single panel.
        self.width = self.tile.columns * choose(frame.count(extent(self.m)) < self.tile.rows, 1, self.tile.panels)

        self.has_many_rows = frame.count(extent(self.m)) > FEW_ROWS
        self.is_fast = self.has_many_rows if self.product.is_fast else False
        is_cut_finer = self.is_fast if nominal(extent(self.k)) > fast_weights.DEPTH else False
        self.chunks = blocking.Chunks(
            frame.count, self.k, self.segments, choose(is_cut_finer, fast_weights.DEPTH, limit)
        )
        self.most_columns = (_FINISHED_BYTES if self.in_tile else _ROW_BYTES) // self.dtype.itemsize
        columns = size if isinstance(size := extent(self.n), int) else self.most_columns
        self.c_pitch = min(round_up(max(columns, 1), self.tile.width), self.most_columns)
        waiting = _GROUP_ROWS if isinstance(self.chunks.count, int) and self.chunks.count == 1 else BLOCK_ROWS
        self.c = frame.scratch(self.dtype, self.c_pitch * (1 if self.in_tile else waiting))  # or else the bias
        self.bounds = frame.scratch(self.dtype, 2)
        self.panel_bytes = blocking.panel_bytes(frame.target.caches)
        most_low = tiles.narrow.most_low if tiles.narrow else 0
        self.group = self.unit  # rows for each call of the tile
        if self.is_direct and self.in_tile:
            self.group = _GROUP_ROWS
        elif self.is_direct and not most_low:  # or the cache would decide which rows are summed as a low tile
            fitting = frame.target.caches.first // _WAITING_SHARE // (self.c_pitch * self.dtype.itemsize)
            self.group = min(max(fitting // self.unit, 1) * self.unit, _GROUP_ROWS)
        self.most_group = max(self.group, most_low)  # if those are all the rows
        self.a_offsets, self.c_offsets, self.addend_offsets = (frame.scratch(I64, self.most_group) for _ in range(3))
        self.segment_offsets = frame.scratch(I64, nominal(extent(self.segments.number)))
        self.copies: left_rows.Copies | None = None

    @property
    def _is_narrow(self) -> bool:
        """Whether the stored panels must be widened or decoded, by a block or else in the tile."""
        if not self.kernel.is_packed or self.codes:
            return bool(self.codes)
        return self.word == 1 and packing.panel_loads(self.product)[0].dtype != self.dtype

    def _limits(self, rows: Count) -> tuple[Count, Count]:
        """The most rows and strips of one block."""
        # With few rows, half the room is left for the next block's panels, which would else be waited for.
        room = choose(rows >= BLOCK_ROWS, self.panel_bytes, self.panel_bytes // 2)
        room = choose(self.is_fast, self.panel_bytes, room)  # it copies its rows for each block, and fetches less ahead
        strips = greater(quotient(room, self.chunks.depth * (self.width * self.itemsize)), 1)
        # Sums that span several chunks wait in scratch memory, which limits the rows. Packing panels favours many.
        most_rows = BLOCK_ROWS if self.kernel.is_packed else choose(self.chunks.count > 1, BLOCK_ROWS, 4 * BLOCK_ROWS)
        return most_rows, lesser(strips, quotient(self.most_columns, self.width))

    def emit(self) -> tuple[Count, Count]:
        """Emit the whole kernel. Gives the number of the block that runs, and how many there are."""
        frame, tile = self.frame, self.tile
        batch, rows, columns = (frame.count(volume(nest)) for nest in (self.batch, [self.m], [self.n]))
        strips = ceil_quotient(columns, self.width)
        work = greater(rows, tile.rows) * strips * self.width * (self.depth + 8)
        wanted = ceil_quotient(greater(blocking.wanted_blocks(frame, work * batch), 1), greater(batch, 1))
        extents = blocking.Extents(rows, self.depth, strips, self.width, self._is_narrow)
        down, across = extents.pieces(frame, wanted, *self._limits(rows))
        units = batch * down * across * lesser(rows * columns, 1)
        per_block = greater(quotient(BLOCK_WORK * down * across, greater(work, 1)), 1)
        block = blocking.Block(frame, units, per_block, quotient(rows, down * PACKED_ROWS))
        point = self.set_up()
        with block.units() as unit:
            counts = [frame.count(extent(variable)) for variable in self.batch]
            *position, row_piece, column_piece = unflatten(unit, [*counts, down, across])
            for variable, at in zip(self.batch, position, strict=True):
                point = point.at(variable, at)
            self._block(
                point,
                block.rows(blocking.Range(rows, self.unit, down), self.m, row_piece),
                blocking.Range(columns, self.width, across).span(self.n, column_piece),
            )
        return block.number, block.count

    def emit_rows(self, point: Point, rows: Span) -> None:
        """All the columns of some rows, which start and end at multiples of `unit`. The depth must be one chunk."""
        columns = self.frame.count(extent(self.n))
        across = ceil_quotient(ceil_quotient(columns, self.width), self._limits(BLOCK_ROWS)[1])
        with self.frame.f.loop(0, across) as piece:
            self._block(point, rows, blocking.Range(columns, self.width, across).span(self.n, piece))

    def set_up(self) -> Point:
        """Fill the tables that serve all blocks."""
        frame = self.frame
        point = Point(frame)
        for segment in point.steps(self.segments.number, 0, frame.count(extent(self.segments.number)), ()):
            offset = segment.count(self.segments.offset) if self.is_direct else 0
            self.segment_offsets[segment.indices[self.segments.number.name]] = offset
        if not self.is_direct:
            self.copies = left_rows.Copies(
                point, self.chunks.depth, self.limit, self.left_dtype, self.group, self.a_offsets
            )
        if self.in_tile and self.in_tile.has_bounds:
            self.bounds[0], self.bounds[1] = self.in_tile.low, self.in_tile.high
        if not self.in_tile:
            with frame.f.loop(0, self.most_group) as row:
                self.c_offsets[row] = row * self.c_pitch
        return point

    def _block(self, point: Point, rows: Span, columns: Span) -> None:
        f, width = self.frame.f, columns.stop - columns.start
        count, height = ceil_quotient(width, self.tile.columns), greater(rows.stop - rows.start, 1)
        bias = self.in_tile and self.in_tile.bias
        if bias:
            copy_rectangle(point, bias, Span(self.m, 0, 1), columns, self.c, 0)
        with f.loop(0, self.chunks.count) as number:
            chunk, is_first, is_last = self.chunks[number], number.eq(0), (number + 1).eq(self.chunks.count)
            stored = self._right(point, chunk.depth, columns)
            parameters: tuple[Count, Count, Count]
            if self.product.is_fast:
                b, parameters = self._scaled(point, stored, number, chunk.depth, columns)
                is_wide = self.is_fast
            else:
                parameters = self._parameters(point, chunk.depth, columns)
                b, is_wide = self._widened(point, stored, parameters, count, chunk)
            runs, depth = chunk.segments.stop - chunk.segments.start, chunk.within.stop - chunk.within.start
            is_joined = is_wide if self.product.groups else not self.is_direct  # whether a row is all one segment
            runs, depth = choose(is_joined, 1, runs), choose(is_joined, runs * depth, depth)
            # Weights come from far away, so each row fetches its share of the next block's.
            following, size = self._next_weights(point, stored, chunk.depth, columns)
            share = quotient(size, height * self.chunks.count)
            fetched = number * height * share
            if self.product.is_fast:  # of the next chunk alone, which is a stretch of each panel
                fetched = choose(self.is_fast, choose(is_last, 0, chunk.depth.stop * stored.row_pitch - size), fetched)
                share = choose(self.is_fast, ceil_quotient(self.chunks.depth * stored.row_pitch, height), share)
            at_once = self.group
            if self.most_group > self.group:
                at_once = choose(height <= self.most_group, self.most_group, self.group)
            with f.loop(rows.start, rows.stop, at_once) as row:
                group = Span(self.m, row, lesser(row + at_once, rows.stop))
                c, addend = self._results(point, group, columns, row - rows.start, is_first)
                operands = Operands(
                    a=self._left(point, group, chunk),
                    segment_offsets=self.segment_offsets + chunk.segments.start,
                    segments=runs,
                    depth=self._steps(depth),
                    b=b,
                    rows=group.stop - row,
                    columns=width if self.in_tile else round_up(width, self.tile.columns // 2),
                    c=c,
                    addend=addend,
                    adds=1 if self.in_tile and self.in_tile.addend else number,
                    bias=choose(is_first, self.c.address, 0) if bias else 0,
                    bounds=choose(is_last, self.bounds.address, 0) if self.in_tile and self.in_tile.has_bounds else 0,
                    next_b=following + (fetched + (row - rows.start) * share),
                    next_b_bytes=(group.stop - row) * share * following.dtype.itemsize,
                    parameters=parameters,
                )
                self._multiply(operands, is_wide)
                for table in loads_in(self.product.args[2:]) if self.product.in_pairs else ():
                    byte_products.correct_saturation(point, table, operands, chunk.depth, columns)
                if not self.in_tile:
                    with when(is_last):
                        epilogue(point, self.kernel, self.product, group, columns, c.first, self.c_pitch, self.group)

    def _next_weights(self, point: Point, stored: Panels, depth: Span, columns: Span) -> tuple[Ptr, Count]:
        """Where the right operand of the next block starts, and its size if it is one stretch of memory, or else 0."""
        b, width = self.product.args[1], columns.stop - columns.start
        if self.kernel.is_packed:
            size = ceil_quotient(width, self.tile.columns) * stored.panel_pitch
            return stored.first + (size - quotient(depth.start, self.word) * stored.row_pitch), size
        if isinstance(b, Load) and (dims.stride(b.offset, self.k), dims.stride(b.offset, self.n)) == (
            1,
            extent(self.k),
        ):
            return panels.origin(point.at(self.k, 0).at(self.n, columns.stop), b), width * self.depth  # `x @ w.T`
        return stored.first, 0

    def _results(self, point: Point, rows: Span, columns: Span, first: Count, is_first: Val) -> tuple[Rows, Rows]:
        """Where the tile stores, and what it adds: the sums of the chunks so far, or at first the epilogue's matrix."""
        if not self.in_tile:
            c = Rows(self.c + choose(self.chunks.count > 1, first * self.c_pitch, 0), self.c_offsets)
            return c, c
        point = point.at(self.n, columns.start)
        c = left_rows.in_place(point, rows, self.in_tile.result, self.c_offsets)
        if self.in_tile.addend is None:
            return c, c
        addend = left_rows.in_place(point, rows, self.in_tile.addend, self.addend_offsets)
        return c, Rows(
            *(Ptr.at(choose(is_first, x.address, y.address), x.dtype) for x, y in zip(addend, c, strict=True))
        )

    def _left(self, point: Point, rows: Span, chunk: blocking.Chunk) -> Rows:
        a = self.product.args[0]
        if self.copies:
            return self.copies.of(point.at(self.n, 0), a, self.runs, rows, chunk)
        assert isinstance(a, Load)
        first, offsets = left_rows.in_place(point, rows, Address(a.buffer, self.segments.row_offset), self.a_offsets)
        return Rows(first + chunk.within.start, offsets)

    def _right(self, point: Point, depth: Span, columns: Span) -> Panels:
        b, width = self.product.args[1], self.tile.columns
        if self.kernel.is_packed:
            first = panels.origin(point, packing.panel_loads(self.product)[0], depth, columns)
            return Panels(
                first.view(I32) if self.word > 1 else first, width, ceil_quotient(self.depth, self.word) * width
            )
        stored = panels.of(point, b, depth, columns, self.m, self._room)
        if self.word == 1:
            return stored
        count = ceil_quotient(columns.stop - columns.start, width)
        return byte_products.pack_words(point.frame.f, stored, count, depth.stop - depth.start, self._room)

    def _parameters(self, point: Point, depth: Span, columns: Span) -> Parameters:
        if not self.product.groups:
            return Parameters()
        scales, *zeros = (
            panels.origin(point, x, depth, columns).address for x in packing.panel_loads(self.product)[1:]
        )
        return Parameters(scales, zeros[0] if zeros else 0, extent(self.segments.number) * self.tile.columns)

    @cached_property
    def _room(self) -> Panels:
        width, per_lane = self.tile.columns, self.dtype.itemsize // self.itemsize
        size = max(self.panel_bytes // self.dtype.itemsize, self.limit // per_lane * width * self.tile.panels)
        return Panels(self.frame.scratch(self.dtype, size), width, quotient(self.chunks.depth, per_lane) * width)

    def _widened(
        self, point: Point, b: Panels, parameters: Parameters, count: Count, chunk: blocking.Chunk
    ) -> tuple[Panels, Count]:
        """The panels for the tile, and whether they are wide. Narrow ones are widened here if many rows use them."""
        groups, within, depth = (span.stop - span.start for span in chunk)
        if not self._is_narrow:
            return b, True
        if not self.tiles.wide:
            return b, False
        count = choose(self.has_many_rows, count, 0)
        if self.codes:
            runs = (groups, within) if self.product.groups else (1, self._steps(depth))
            panels.decode(point, b, self.codes, parameters, (count, *runs), self._room)
        else:
            panels.widen(point, b, count, depth, self._room, None)
        return self._room_if(self.has_many_rows, b), self.has_many_rows

    def _room_if(self, is_copied: Count, b: Panels) -> Panels:
        first = Ptr.at(choose(is_copied, self._room.first.address, b.first.address), U8)
        return Panels(first, b.row_pitch, choose(is_copied, self._room.panel_pitch, b.panel_pitch))

    def _scaled(
        self, point: Point, b: Panels, chunk: Count, depth: Span, columns: Span
    ) -> tuple[Panels, fast_tile.Tables]:
        """The panels and tables of a fast inner product. Panels that are narrow or uneven are copied."""
        width, pitch = self.tile.columns, len(fast_weights.PANEL_ROWS) * self.tile.columns
        size = fast_weights.record_size(nominal(extent(self.n)), width)
        record = panels.origin(point, packing.panel_loads(self.product)[1]) + choose(self.is_fast, chunk, 0) * size
        rows = record + (fast_weights.PANELS + quotient(columns.start, width) * pitch)
        is_copied = (record[fast_weights.IS_SCALED].ne(0) | self._is_narrow) & self.is_fast
        count = choose(is_copied, ceil_quotient(columns.stop - columns.start, width), 0)
        factors = Panels(rows + fast_weights.FACTORS * width, width, pitch)
        panels.widen(point, b, count, depth.stop - depth.start, self._room, factors)
        tables = fast_tile.Tables(record.address, rows.address, b.panel_pitch * b.first.dtype.itemsize)
        return self._room_if(is_copied, b), tables

    def _steps(self, depth: Count) -> Count:
        """How many steps of the tile cover `depth`, in whole rows of the panels."""
        return ceil_quotient(depth, self.word) * (self.word // self.step)

    def _multiply(self, operands: Operands, is_wide: Count) -> None:
        f, only = self.frame.f, self.tiles.wide or self.tiles.narrow
        if not (self.tiles.wide and self.tiles.narrow):
            assert only
            operands.call(f, only)
            return
        with either(is_wide) as (wide, narrow):
            with wide:
                operands.call(f, self.tiles.wide)
            with narrow:
                operands.call(f, self.tiles.narrow)


def epilogue(
    point: Point, kernel: Kernel, product: Product, rows: Span, columns: Span, c: Ptr, pitch: int, ahead: int = 0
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
    point = point.at(product.nest[0], 0)
    point.overrides[product] = result
    loads = (load.address for load in loads_in(body.terms) if not load.args)
    places = (a for a in (*loads, *(store.address for store in stores)) if ahead and {m, n} <= variables(a.offset))
    point.upcoming = {product: [Address(a.buffer, dims.substitute(a.offset, {m.name: m + ahead})) for a in places]}
    # Rows of one strip are too short for a loop of their own: its set-up would cost as much as the work.
    spans = [columns, rows] if dims.is_nonnegative(tile.columns - extent(n)) else [rows, columns]
    for inner in point.sweep(spans, plan, [store.value for store in stores]):
        inner.prefetch(product)
        inner.store(stores)


def emit(frame: Frame, kernel: Kernel, tiles: TileFunctions) -> None:
    Gemm(frame, kernel, tiles).emit()

"""Products with weights that are quantised in groups, by integer dot products.

A block rounds its rows to bytes, with a scale for each of the weights' groups. A tile sums one group in int32, and
adds that, times both scales, to sums in float32. It reads the same panels as `grouped_weights`, and unpacks codes
with a shift and a mask, so the rows' bytes are put in the order in which those come.

The rounded rows lie as [tile, group, row of the tile]. Each such record has the bytes, their scale, and their sum in
the form that takes the weights' zero points off.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from ge.codegen.cube import blocking, byte_products, gemm, packing, panels
from ge.codegen.cube.byte_products import WORD
from ge.codegen.cube.grouped_weights import Format, load_parameter
from ge.codegen.cube.tiles import Tile
from ge.codegen.llvm import Function, Ptr, Val, Variable, constant, full, ir
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, greater, lesser, quotient, round_up, unflatten
from ge.codegen.loopir import Kernel, extent, volume
from ge.codegen.loopir.terms import Dot, Load
from ge.codegen.vector.frame import Frame
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span
from ge.device.host import Target
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import nominal
from ge.graph.dtypes import F32, I8, I16, I32, U8, U32
from ge.ops.core.primitives import BYTE_STEPS, LEAST_BYTE_RANGE

_ROUNDED_SHARE = 3 / 4  # of the second-level cache, for a block's rows
_MOST_ROWS = 96
_LEAST_ROWS = 24  # of a block that could have more, since each reads the weights anew
_LEAST_PANELS = 32  # likewise, since each rounds its rows anew
_PIECE = 16  # elements that are rounded at once
_UNROLL = 32  # of the depth. Half as many products of a byte and four bits fit an int16.
_EACH_BYTE = 0x01010101
_STREAM_AHEAD = 2048  # bytes. A block wastes as many at its end.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # a float32 whose last place is 1


class Scheme(NamedTuple):
    """All that the rounding and the tile depend on. They know no shape, so all of a model's products share them."""

    weights: Format
    size: int  # of a group
    rows: int  # of a tile
    centre: int  # what is taken off the codes to make them signed bytes, where unsigned ones will not do

    @classmethod
    def of(cls, product: Dot, target: Target) -> Scheme | None:
        """That of an arranged product, if it may be summed as integers and the target can."""
        if not (product.groups and product.groups.in_bytes and byte_products.is_supported(target)):
            return None
        weights = packing.codes_of(product, target)
        assert isinstance(weights, Format)
        is_signed = weights.bits == 8 and not (target.mixes_signs and byte_products.has_exact_words(target))
        # With 32 registers both kinds of sums stay in them, and with 16 only the integers.
        rows = 12 // Tile.of(F32, target).vectors if target.registers > 16 else 4
        return cls(weights, product.groups.size, rows, 128 * is_signed)

    @property
    def record(self) -> int:
        return self.size + 2 * WORD

    def emit_rounding(self, name: str, target: Target) -> ir.Module:
        """A function that rounds one row: from its address, that of its first record, and the count of groups."""
        f, per_word = Function(name, [F32, I8, int], target), self.weights.per_word
        source, records, groups = f.parameters
        order = sorted(range(_PIECE), key=lambda k: (k // per_word, k % (per_word // WORD)))
        with f.loop(0, groups) as group:
            record, starts = records + group * (self.rows * self.record), range(0, self.size, _PIECE)
            pieces = [(source + (group * self.size + start)).load(full(_PIECE)) for start in starts]
            # As integers, NaN is above all.
            largest = reduce(Val.at_least, (abs(x).view(I32) for x in pieces)).across(Val.at_least).view(F32)
            factor = BYTE_STEPS / largest.at_least(LEAST_BYTE_RANGE)
            steps = [(x * factor + _ROUNDER).view(I32) - _ROUNDER_BITS for x in pieces]
            for start, x in zip(starts, steps, strict=True):
                (record + start).store(x.to(I8).shuffle(order), full(_PIECE))
            scale, total = largest * (1 / BYTE_STEPS) + largest * 0, reduce(operator.add, steps).across(operator.add)
            tail = (record + self.size).view(F32)
            tail[0] = scale
            if self.weights.zeros is None:
                tail.view(I32)[1] = total * (self.centre - self.weights.middle)
            else:
                tail[1] = total.to(F32) * scale
        return f.finish()

    def emit_tile(self, heights: Sequence[int], name: str, target: Target) -> ir.Module:
        """A function that multiplies rounded rows by one panel. Their tiles must be of these `heights`."""
        f, width = Function(name, [I8, int, int, U32, int, int, F32], target), Tile.of(F32, target).columns
        records, rows, groups, words, scales, zeros, c = f.parameters
        # A single tile streams the panel. Several share out the fetching of the next one.
        tiles, panel_bytes = ceil_quotient(rows, self.rows), groups * (self.size * self.weights.bits // 8 * width)
        ahead = Variable(words.address + choose(tiles > 1, panel_bytes, _STREAM_AHEAD))
        tile = _Tile(f, self, groups, words, scales, zeros, ahead, ceil_quotient(min(width * WORD, ALIGNMENT), tiles))
        with f.loop(0, rows, self.rows) as row:
            for height in f.cases((rows - row).at_most(self.rows) - 1, heights) if heights[1:] else heights:
                tile.multiply(height, records + row * groups * self.record, c + row * width)
        return f.finish()


class _Tile(NamedTuple):
    f: Function
    scheme: Scheme
    groups: Val
    words: Ptr
    scales: Val
    zeros: Val
    ahead: Variable  # the address to prefetch
    pace: Val  # by which it moves for each line of the panel

    def multiply(self, height: int, records: Ptr, c: Ptr) -> None:
        f, scheme, weights, shape = self.f, self.scheme, self.scheme.weights, Tile.of(F32, self.f.target)
        columns = range(0, shape.columns, shape.lanes)
        sums = [[Variable(constant(f.b, 0, F32, shape.lanes)) for _ in columns] for _ in range(height)]
        with f.loop(0, self.groups) as group:
            first = records + group * (scheme.rows * scheme.record)
            rows = [first + row * scheme.record for row in range(height)]
            dots = self._dots(rows, self.words + group * (scheme.size // weights.per_word * shape.columns))
            for v, column in enumerate(columns):
                place = group * shape.columns + column
                scale, offset = load_parameter(f, self.scales, weights.scales, place), None
                if weights.zeros is not None:
                    zero = load_parameter(f, self.zeros, weights.zeros, place)
                    offset = scale * scheme.centre - zero if weights.scaled_zeros else (scheme.centre - zero) * scale
                for row, dot, totals in zip(rows, dots, sums, strict=True):
                    tail = (row + scheme.size).view(F32)
                    y = (dot[v].get().to(F32) * scale).fma(tail[0], totals[v].get())
                    totals[v].set(y if offset is None else offset.fma(tail[1], y))
        for r, totals in enumerate(sums):
            for column, total in zip(columns, totals, strict=True):
                (c + (r * shape.columns + column)).store(total.get(), full(shape.lanes))

    def _dots(self, rows: Sequence[Ptr], words: Ptr) -> list[list[Variable]]:
        """The integer sums of one group, by row and vector."""
        f, scheme, shape = self.f, self.scheme, Tile.of(F32, self.f.target)
        has_zeros, depth = scheme.weights.zeros is not None, min(scheme.size, _UNROLL)
        starts = [f.value(0, I32) if has_zeros else (row + scheme.size).view(I32)[1] for row in rows]
        dots = [[Variable(start.splat(shape.lanes)) for _ in range(shape.vectors)] for start in starts]
        add = byte_products.add_signed_words if scheme.centre else partial(byte_products.add_words, kind=I8)
        with f.loop(0, scheme.size, depth) as k:
            here = [row + k for row in rows], words + quotient(k, scheme.weights.per_word) * shape.columns, depth
            if byte_products.has_exact_words(f.target) or scheme.weights.bits > 4:
                self._add(*here, dots, add)
            else:
                halves = [[Variable(constant(f.b, 0, I16, 2 * shape.lanes)) for _ in totals] for totals in dots]
                self._add(*here, halves, byte_products.add_to_halves)
                for total, part in zip(itertools.chain(*dots), itertools.chain(*halves), strict=True):
                    total.set(total.get() + byte_products.joined(part.get()))
        return dots

    def _add(
        self, rows: Sequence[Ptr], words: Ptr, depth: int, sums: list[list[Variable]], add: Callable[..., Val]
    ) -> None:
        f, scheme, weights, shape = self.f, self.scheme, self.scheme.weights, Tile.of(F32, self.f.target)
        mask, signs = (2**weights.bits - 1) * _EACH_BYTE, scheme.centre * _EACH_BYTE
        for word in range(depth // weights.per_word):
            for _ in range(max(shape.columns * WORD // ALIGNMENT, 1)):
                Ptr.at(self.ahead.get(), U8).prefetch()
                self.ahead.set(f.hidden(self.ahead.get() + self.pace))
            line = words + word * shape.columns
            for place in range(8 // weights.bits):
                loaded = ((line + v * shape.lanes).load(full(shape.lanes)) for v in range(shape.vectors))
                codes = [(y >> place * weights.bits & mask ^ signs).view(I32) for y in loaded]
                for row, totals in zip(rows, sums, strict=True):
                    x = (row + (word * weights.per_word + place * WORD)).view(I32).load().splat(shape.lanes)
                    for total, y in zip(totals, codes, strict=True):
                        total.set(add(total.get(), x, y))
                    if len(rows) > 2:
                        f.pin([total.get() for total in totals])  # loads that ran ahead would spill the sums


def emitter(kernel: Kernel, scheme: Scheme, function: Callable[..., str]) -> Callable[[Frame, Kernel], None]:
    """The kernel's emitter. `function(description, emit)` compiles what it calls, and gives the name."""
    rows = extent(kernel.nest[-2])
    heights = (rows,) if isinstance(rows, int) and rows <= scheme.rows else tuple(range(1, scheme.rows + 1))
    rounding = function(f"rounding for {scheme}", scheme.emit_rounding)
    tile = function(f"tile of {heights} rows for {scheme}", lambda *x: scheme.emit_tile(heights, *x))
    return lambda frame, kernel: _emit(frame, kernel, scheme, rounding, tile)


def _emit(frame: Frame, kernel: Kernel, scheme: Scheme, rounding: str, tile: str) -> None:
    """A block is some rows by some panels. Any batch loops are further columns, since the weights are one matrix."""
    (product,), (*batch, m, n), f = kernel.find(Dot), kernel.nest, frame.f
    (k,), a, width = product.nest, product.args[0], Tile.of(F32, frame.target).columns
    assert isinstance(a, Load)
    groups, rows, columns = nominal(extent(k)) // scheme.size, frame.count(extent(m)), frame.count(extent(n))
    fitting = int(_ROUNDED_SHARE * blocking.fast_scratch(frame.target.caches)) // (groups * scheme.record)
    most_rows = max(min(fitting, _MOST_ROWS) // scheme.rows, 1) * scheme.rows
    records, c = frame.scratch(I8, most_rows * groups * scheme.record), frame.scratch(F32, most_rows * width)
    counts = [*(frame.count(extent(variable)) for variable in batch), ceil_quotient(columns, width)]
    count = frame.count(volume(batch)) * counts[-1]
    down, across = _pieces(frame, rows, most_rows, count, width * groups * scheme.size)
    row_piece, column_piece = unflatten(frame.block_of(down * across), [down, across])
    span, point = blocking.Range(rows, scheme.rows, down).span(m, row_piece), Point(frame).at(k, 0)
    with f.loop(0, span.stop - span.start) as row:
        above = quotient(row, scheme.rows) * scheme.rows
        record = records + (above * groups + row - above) * scheme.record
        f.call(rounding, panels.origin(point.at(m, span.start + row), a), record, groups)
    _, first, last = blocking.Range(count, 1, across).span(n, column_piece)
    with f.loop(first, choose(span.stop > span.start, last, first)) as number:
        *position, panel = unflatten(number, counts)
        for variable, at in zip(batch, position, strict=True):
            point = point.at(variable, at)
        strip = Span(n, panel * width, lesser((panel + 1) * width, columns))
        words, scales, *zeros = (panels.origin(point, load, strip) for load in packing.panel_loads(product))
        f.call(tile, records, span.stop - span.start, groups, words, scales.address, [*zeros, scales][0].address, c)
        gemm.epilogue(point, kernel, product, span, strip, c, width)


def _pieces(frame: Frame, rows: Count, most_rows: int, count: Count, weights: int) -> tuple[Count, Count]:
    """Into how many pieces to cut the rows and the `count` panels."""
    down = greater(ceil_quotient(rows, most_rows), 1)
    down = greater(down, lesser(round_up(down, frame.threads), quotient(rows, _LEAST_ROWS)))
    affordable = greater(quotient(down * count, _LEAST_PANELS * frame.threads), 1) * frame.threads
    wanted = lesser(blocking.wanted_blocks(frame, greater(rows, 6) * count * weights), affordable)
    return down, greater(lesser(ceil_quotient(wanted, down), count), 1)

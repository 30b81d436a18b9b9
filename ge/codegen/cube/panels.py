"""The right operand of a product as the register tile reads it: in panels that are one tile wide."""

from __future__ import annotations

from ge.codegen.cube.grouped_weights import Parameters
from ge.codegen.cube.tiles import Codes, Panels, Tile
from ge.codegen.llvm import Ptr, constant, full
from ge.codegen.llvm.counts import Count, choose, lesser, quotient
from ge.codegen.loopir import Term, extent
from ge.codegen.loopir.terms import Load
from ge.codegen.maths.convert import cast
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span, copy_rectangle
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import nominal

_PACK_AHEAD = 12  # rows
_FAR_BYTES = 12 << 20  # a larger matrix comes from memory, which is slow to give a narrow panel of each row


def origin(point: Point, load: Load, *spans: Span) -> Ptr:
    for span in spans:
        point = point.at(span.variable, span.start)
    return point.frame.pointers[load.buffer] + point.count(load.offset)


def _row_pitch(term: Term, rows: Symbol, columns: Symbol) -> Dim | None:
    """The row pitch, if `term` is a matrix in memory with consecutive columns."""
    if not isinstance(term, Load) or dims.stride(term.offset, columns) != 1:
        return None
    return dims.stride(term.offset, rows)


def of(point: Point, b: Term, depth: Span, columns: Span, rows: Symbol, room: Panels) -> Panels:
    """A rectangle of `b`, where it lies or else packed into `room`. `rows` is the loop over the product's rows."""
    f, tile = point.frame.f, Tile.of(b.dtype, point.frame.target)
    width, pitch = tile.columns, _row_pitch(b, depth.variable, columns.variable)
    if isinstance(b, Load) and pitch is not None and dims.mod(extent(columns.variable), width) == 0:
        is_dense = dims.is_nonnegative(4 * width - pitch)
        is_far = dims.is_nonnegative(extent(depth.variable) * pitch * b.dtype.itemsize - _FAR_BYTES)
        if is_dense or (nominal(extent(rows)) <= 2 * tile.rows and not is_far):  # then packing would not pay
            return Panels(origin(point, b, depth, columns), point.count(pitch), width)

    def panel_at(column: Count) -> Ptr:
        return room.first + quotient(column - columns.start, width) * room.panel_pitch

    point, whole = point.at(rows, 0), columns.start
    if isinstance(b, Load) and pitch is not None:
        # Row by row, each a long way from the last, so that one further on is fetched meanwhile.
        whole = whole + quotient(columns.stop - columns.start, width) * width
        with f.loop(depth.start, depth.stop) as k, f.loop(columns.start, whole, width) as column:
            source = origin(point.at(depth.variable, k).at(columns.variable, column), b)
            (source + point.count(pitch * _PACK_AHEAD) + (width - 1)).prefetch()
            (panel_at(column) + (k - depth.start) * width).store(source.load(full(width)), full(width))
    with f.loop(whole, columns.stop, width) as column:
        # Stale bytes beside a partial panel could be subnormal numbers, which are slow to multiply.
        with f.loop(0, choose(column + width > columns.stop, depth.stop - depth.start, 0)) as k:
            (panel_at(column) + k * width).store(constant(f.b, 0, b.dtype), full(width))
        part = Span(columns.variable, column, lesser(column + width, columns.stop))
        copy_rectangle(point, b, depth, part, panel_at(column), width)
    return room


def widen(point: Point, narrow: Panels, count: Count, depth: Count, room: Panels, factors: Panels | None) -> None:
    """Copy `count` panels of narrow weights into `room`, in its dtype, and times the first row of any `factors`."""
    f, lanes = point.frame.f, full(room.row_pitch)
    with f.loop(0, count) as panel:
        factor = (factors.first + panel * factors.panel_pitch).load(lanes) if factors else None
        with f.loop(0, depth) as k:
            x = cast((narrow.first + (panel * narrow.panel_pitch + k * lanes.width)).load(lanes), room.first.dtype)
            (room.first + (panel * room.panel_pitch + k * lanes.width)).store(
                x if factor is None else x * factor, lanes
            )


def decode(
    point: Point, words: Panels, codes: Codes, parameters: Parameters, counts: tuple[Count, Count, Count], room: Panels
) -> None:
    """Copy decoded weights into `room`. `counts` is of panels, groups, and a group's rows."""
    f, width, lanes = point.frame.f, room.row_pitch, full(point.frame.target.lanes(room.first.dtype))
    (panels, groups, depth), columns = counts, range(0, width, lanes.width)
    with f.loop(0, panels) as panel, f.loop(0, groups) as group:
        start = panel * parameters.panel_pitch + group * width
        decoders = [codes.decoder(f, parameters, start + column) for column in columns]
        with f.loop(group * depth, (group + 1) * depth, codes.per_word) as k:
            source = words.first + (panel * words.panel_pitch + quotient(k, codes.per_word) * width)
            destination = room.first + (panel * room.panel_pitch + k * width)
            loaded = [(source + column).load(lanes) for column in columns]
            for place in range(codes.per_word):
                for column, decoder, y in zip(columns, decoders, loaded, strict=True):
                    (destination + (place * width + column)).store(decoder(y, place), lanes)

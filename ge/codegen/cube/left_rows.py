"""The left operand of a product as the register tile reads it: in rows, where they lie or else copied."""

from __future__ import annotations

from ge.codegen.cube.blocking import Chunk
from ge.codegen.cube.tiles import Rows
from ge.codegen.llvm import Ptr, full
from ge.codegen.llvm.counts import Count, lesser, quotient
from ge.codegen.loopir import Address, extent, segments, variables
from ge.codegen.loopir.segments import Segments
from ge.codegen.loopir.terms import Apply, Dot, Load, Term
from ge.codegen.vector.lanes import Vectorized
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span, copy_rectangle
from ge.graph import Dim, DType, Symbol, dims
from ge.graph.dims import nominal
from ge.ops.core import primitives as p

_PADDING = 32  # elements after a copied row: room for a last vector, and no two rows in the same cache sets


def runs_of(product: Dot, unit: int, limit: int) -> Segments | None:
    """The runs of the left operand, if it has any that chunks of depth `limit` cut at multiples of `unit`."""
    a, (k,) = product.args[0], product.nest
    runs = segments.find(a.offset, k) if isinstance(a, Load) else None
    if runs and product.groups:
        number = Symbol("#segment", extent(k) // product.groups.size)
        return Segments(number, product.groups.size, runs.row_offset, number * product.groups.size)
    return runs if runs and (dims.mod(runs.length, unit) == 0 or dims.is_nonnegative(limit - extent(k))) else None


def one_run(k: Symbol) -> Segments:
    """The runs of rows that are copied."""
    return Segments(Symbol("#segment", 1), extent(k), 0, 0)


def _line_of(offset: Dim, m: Symbol) -> tuple[Dim, Dim] | None:
    """The length of the lines of rows within which `offset` moves evenly, as along an image's, and its step there."""
    divisors = {call.right for call in dims.calls(offset) if call.operator in ("//", "%") and m in call.symbols}
    for length in sorted(divisors, key=lambda item: (nominal(item), dims.key(item))):
        if not variables(length) and dims.is_nonnegative(length):
            line, within = Symbol("#line", extent(m)), Symbol("#within", length)
            step = dims.stride(dims.rejoin(dims.substitute(offset, {m.name: line * length + within})), within)
            if step is not None and not variables(step):
                return length, step
    return None


def in_place(point: Point, rows: Span, address: Address, table: Ptr) -> Rows:
    """The rows that start at `address`, whose offsets go into `table`."""
    f, (m, start, stop) = point.frame.f, rows
    if line := _line_of(address.offset, m):
        # Dividing for each row would cost a thin product as much as a tenth of its time.
        (length, step), position = map(point.count, line), f.variable(start)
        with f.forever() as lines:
            lines.leave_if((first := position.get()) >= stop)
            position.set(end := lesser((quotient(first, length) + 1) * length, stop))
            offset = point.at(m, first).count(address.offset)
            with f.loop(first, end) as row:
                table[row - start] = (row - first) * step + offset
    else:
        for inner in point.steps(*rows, ()):
            table[inner.indices[m.name] - start] = inner.count(address.offset)
    return Rows(point.frame.pointers[address.buffer], table)


class Copies:
    """Room for `count` rows of a chunk, each in one piece and in `dtype`. `depth` is at most `limit`."""

    def __init__(self, point: Point, depth: Count, limit: int, dtype: DType, count: int, table: Ptr) -> None:
        self.pitch = depth + _PADDING
        self.rows = Rows(point.frame.scratch(dtype, count * (limit + _PADDING)), table)
        with point.frame.f.loop(0, count) as row:
            table[row] = row * self.pitch

    def of(self, point: Point, a: Term, runs: Segments | None, rows: Span, chunk: Chunk) -> Rows:
        dtype = self.rows.first.dtype
        if runs is None or not isinstance(a, Load):
            widened = a if a.dtype == dtype else Apply(dtype, (a,), p.cast)
            copy_rectangle(point, widened, rows, chunk.depth, self.rows.first, self.pitch)
            return self.rows
        (k, start, stop), lanes = chunk.within, _PADDING // 2
        for row in point.steps(*rows, ()):
            source = point.frame.pointers[a.buffer] + (row.count(runs.row_offset) + start)
            destination = self.rows.first + (row.indices[rows.variable.name] - rows.start) * self.pitch
            for run in row.steps(*chunk.segments, ()):
                place = destination + (run.indices[runs.number.name] - chunk.segments.start) * (stop - start)
                for part in run.strips(Vectorized(k, 2 * lanes, lanes), 0, stop - start, ()):
                    x = (source + run.count(runs.offset) + part.indices[k.name]).load(part.lanes)
                    (place + part.indices[k.name]).store(x.to(dtype), full(part.lanes.width))
        return self.rows

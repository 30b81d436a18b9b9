"""The register tile at the heart of every matrix product. It knows no shape, so it is compiled once per dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir

from ge.codegen.convert import cast
from ge.codegen.frame import ceil_quotient
from ge.codegen.function import Function, Variable, when
from ge.codegen.values import Ptr, Val, constant, full
from ge.device.host import Target
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import I64, U8, DType

Table: TypeAlias = Ptr  # of int64

_LOW_ROWS = 4  # with no more, a tile waits for memory
_STREAM_AHEAD, _CACHE_AHEAD = 4096, 512  # bytes, from memory and from the second-level cache
_CHAINS = 8  # independent accumulators that keep two FMA units of latency four busy


def _multiply(f: Function, a: list[Ptr], b: Sequence[Ptr], sums: dict[tuple[int, int], Variable]) -> None:
    """Add the outer product of a column of `a` and a row of vectors, each of which is at one of `b`."""
    lanes = full(sums[0, 0].get().width)
    right = [cast(vector.load(lanes), a[0].dtype) for vector in b]
    for r, element in enumerate(a):
        left = element.load().splat(lanes.width)
        for v, y in enumerate(right):
            sums[r, v].set(left.fma(y, sums[r, v].get()))
        f.pin([sums[r, v].get() for v in range(len(right))])  # loads that ran ahead would spill the sums


class Tile(NamedTuple):
    """The right operand comes in panels that are `vectors` wide. The accumulators are `rows` by `panels` of those."""

    rows: int
    vectors: int
    lanes: int
    panels: int = 1
    unroll: int = 8
    multiply: Callable[..., None] = _multiply

    @classmethod
    def of(cls, dtype: DType, target: Target) -> Tile:
        if target.vector_bytes == 64:  # wider panels would be mostly padding for narrow products
            return cls(6, 2, target.lanes(dtype), 2)
        return cls(6, target.registers // 8, target.lanes(dtype))

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Operands(NamedTuple):
    """The arguments of the function: c[rows, columns] (+)= a[rows, k] @ b[k, columns], in elements.

    Each row of `a` is `segments` runs of `depth` elements, which start at its row offset plus each segment offset.
    """

    a: Ptr
    row_offsets: Table
    segment_offsets: Table
    segments: Val
    b: Ptr
    b_pitch: Val
    panel_pitch: Val
    c: Ptr
    c_pitch: Val
    rows: Val
    columns: Val
    depth: Val
    accumulates: Val
    next_a: Ptr  # these two stretches of memory are prefetched meanwhile
    next_a_bytes: Val
    next_b: Ptr
    next_b_bytes: Val


class _Prefetcher:
    """Walks evenly through a stretch of memory, in the course of all the tiles."""

    def __init__(self, start: Ptr, nbytes: Val, steps: Val) -> None:
        self._address = Variable(start.address)
        self._pace = ceil_quotient(nbytes, steps).at_most(ALIGNMENT)

    def step(self) -> None:
        Ptr.at(self._address.get(), U8).prefetch()
        self._address.set(self._address.get() + self._pace)


def _fetch_ahead(tile: Tile, vectors: Sequence[Ptr], turn: int) -> None:
    """Bring the panels into the first-level cache, where the processor does not do so early enough by itself."""
    distance = _STREAM_AHEAD if tile.rows <= _LOW_ROWS else _CACHE_AHEAD * (tile.panels > 1)
    for v, vector in enumerate(vectors) if distance else ():
        if (turn * tile.vectors + v % tile.vectors) * tile.lanes * vector.dtype.itemsize % ALIGNMENT == 0:
            (vector.view(U8) + distance).prefetch(level=1)


def _emit_tiles(
    f: Function, tile: Tile, x: Operands, row: Val, panels: tuple[Val | int, Val], prefetchers: list[_Prefetcher]
) -> None:
    """One row of tiles over a range of panels. `tile` may be lower or narrower than the target's own."""
    lanes, height, width = full(tile.lanes), tile.rows, Tile.of(x.c.dtype, f.target).columns
    places = [(r, v) for r in range(height) for v in range(tile.vectors * tile.panels)]
    # A low tile has too few sums to hide latency, so it keeps several for each place, and takes turns.
    copies = min(max(_CHAINS // len(places), 1), tile.unroll)
    unroll = tile.unroll // tile.panels
    with f.loop(*panels, tile.panels) as panel:
        c = x.c + (row * x.c_pitch + panel * width)
        sums = [{place: Variable(constant(f.b, 0, x.c.dtype, tile.lanes)) for place in places} for _ in range(copies)]
        with f.loop(0, x.segments) as segment:
            a_rows = [
                (x.a + (x.row_offsets[row + r] + x.segment_offsets[segment])).view(c.dtype) for r in range(height)
            ]
            b = [x.b + ((panel + k) * x.panel_pitch + segment * x.depth * x.b_pitch) for k in range(tile.panels)]

            def vectors_at(k: Val, b: list[Ptr] = b) -> list[Ptr]:
                return [start + k * x.b_pitch + v * tile.lanes for start in b for v in range(tile.vectors)]

            whole = x.depth & -unroll
            with f.loop(0, whole, unroll) as k:
                for prefetcher in prefetchers:
                    prefetcher.step()
                for turn in range(unroll):
                    _fetch_ahead(tile, vectors := vectors_at(k + turn), turn)
                    tile.multiply(f, [a + (k + turn) for a in a_rows], vectors, sums[turn % copies])
            with f.loop(whole, x.depth) as k:
                tile.multiply(f, [a + k for a in a_rows], vectors_at(k), sums[0])
        for place, total in sums[0].items():
            for others in sums[1:]:
                total.set(total.get() + others[place].get())
        with when(x.accumulates.ne(0)):
            for (r, v), total in sums[0].items():
                total.set(total.get() + (c + (x.c_pitch * r + v * tile.lanes)).load(lanes))
        for (r, v), total in sums[0].items():
            (c + (x.c_pitch * r + v * tile.lanes)).store(total.get(), lanes)


def emit(dtype: DType, right: DType, name: str, target: Target, left: DType | None = None, **changes: Any) -> ir.Module:
    """The panels are stored as `right`, and offsets into `a` count in `left`. `changes` are to the target's tile."""
    special = {"a": dtype if left is None else left, "b": right}
    kinds = [
        special.get(field, {"Ptr": dtype, "Table": I64, "Val": int}[hint.__forward_arg__])
        for field, hint in Operands.__annotations__.items()
    ]
    f, tile = Function(name, kinds, target), Tile.of(dtype, target)._replace(**changes)
    x = Operands(*f.parameters)
    panels = (x.columns + (tile.columns - 1)) // tile.columns
    wide_panels = (x.columns + (tile.columns // 2 - 1)) // tile.columns  # the last may be half empty
    steps = ((x.rows + (tile.rows - 1)) // tile.rows * panels * x.segments * (x.depth // tile.unroll)).at_least(1)
    prefetchers = [_Prefetcher(x.next_a, x.next_a_bytes, steps), _Prefetcher(x.next_b, x.next_b_bytes, steps)]
    whole = x.rows - x.rows % tile.rows
    single, paired = tile._replace(panels=1), wide_panels & -tile.panels
    with f.loop(0, whole, tile.rows) as row:
        _emit_tiles(f, tile, x, row, (0, paired), prefetchers)
        if tile.panels > 1:
            _emit_tiles(f, single, x, row, (paired, wide_panels), prefetchers)
        _emit_tiles(f, single._replace(vectors=tile.vectors // 2), x, row, (wide_panels, panels), prefetchers)
    for height in range(1, tile.rows):
        with when((x.rows - whole).eq(height)):
            _emit_tiles(f, single._replace(rows=height), x, whole, (0, panels), prefetchers)
    return f.finish()

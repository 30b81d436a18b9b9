"""Where the rows of a batch lie within a tensor, and how reshapes and index maps move them.

Each question compares a run of the whole batch with a run of one row alone. Where the batch size is fixed, a row
runs alone in a batch that is filled with copies of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge.graph import Dim, Shape, Symbol, dims, index_maps


class Rows(NamedTuple):
    """Position p along `axis` belongs to row `p // inner % batch`. In [batch*heads, n], `inner` is `heads`."""

    axis: int
    inner: Dim


def quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if that is a polynomial."""
    result: Dim = 0
    while a != 0 and b != 0:
        top, divisor = (dims.product((scale, *atoms)) for atoms, scale in (dims.terms(a)[0], dims.terms(b)[0]))
        if (step := dims.floordiv(top, divisor)) * divisor != top:
            return None
        result, a = result + step, a - step * b
    return result if b != 0 else None


class Batch:
    """The batch's size, which is a number or a symbol."""

    def __init__(self, size: Dim) -> None:
        self.size = size
        self._row = Symbol("#row", size)
        self._varying = {self._row, *dims.symbols(size)}
        self._alone = {self._row.name: 0, **{symbol.name: 1 for symbol in dims.symbols(size)}}

    def varies(self, *sizes: Dim) -> bool:
        """Whether any of `sizes` mentions a symbolic batch size, or the number of a row."""
        return not self._varying.isdisjoint(dims.symbols(*sizes))

    def when_filled(self, size: Dim) -> Dim:
        """`size`, simplified by the knowledge that the batch has a row. Its symbol then counts the further ones."""
        return dims.substitute(size, {symbol.name: symbol + 1 for symbol in dims.symbols(self.size)})

    def fits(self, shape: Shape, rows: Rows | None) -> bool:
        """Whether a tensor of `shape` can hold rows so, or with None, whether its shape is free of the batch."""
        if rows is None:
            return not self.varies(*shape)
        outer = quotient(shape[rows.axis], rows.inner * self.size)
        return outer is not None and not self.varies(outer, rows.inner, *shape[: rows.axis], *shape[rows.axis + 1 :])

    def guesses(self, shape: Shape, *inners: Dim) -> list[Rows]:
        """Ways in which `shape` could hold rows: each in one piece, or else in pieces of one of `inners`."""
        wholes = (Rows(axis, whole) for axis, size in enumerate(shape) if (whole := quotient(size, self.size)))
        parts = (Rows(axis, inner) for axis in range(len(shape)) for inner in inners)
        return [rows for rows in (*wholes, *parts) if self.fits(shape, rows)]

    def position(self, shape: Shape, rows: Rows | None) -> Shape:
        """Any position within `shape`, which `rows` must fit, in terms of the number of its row."""

        def any_below(name: str, size: Dim | None) -> Dim:
            return 0 if size == 1 else Symbol(f"#{name}", size)

        position = [any_below(str(axis), size) for axis, size in enumerate(shape)]
        if rows:
            outer = any_below("outer", quotient(shape[rows.axis], rows.inner * self.size))
            position[rows.axis] = (outer * self.size + self._row) * rows.inner + any_below("inner", rows.inner)
        return tuple(position)

    def rows_at(self, index: Sequence[Dim], shape: Shape) -> Rows | None:
        """How a tensor of `shape` must hold rows, if `index` is to find in its own row what it finds in a run alone.

        `index` is an expression of a `position`.
        """
        moving = [axis for axis, entry in enumerate(index) if self.varies(entry)]
        if len(moving) != 1 or not (inner := dims.stride(entry := index[moving[0]], self._row)):
            return None
        if not dims.is_nonnegative(inner) or not self.fits(shape, rows := Rows(moving[0], inner)):
            return None
        alone = dims.substitute(entry, self._alone)
        if isinstance(self.size, Symbol) and shape[rows.axis] == inner * self.size:  # `alone` is then below `inner`
            return rows if entry == self._row * inner + alone else None
        outer = dims.floordiv(alone, inner * dims.substitute(self.size, self._alone))
        return rows if entry == (outer * self.size + self._row) * inner + dims.mod(alone, inner) else None

    def reshaped(self, shape: Shape, rows: Rows, other: Shape) -> Rows | None:
        """Where the same elements lie in the shape `other`, unless that spreads the rows over several axes."""
        stride = rows.inner * dims.product(shape[rows.axis + 1 :])
        for axis in range(len(other)):
            inner = quotient(stride, dims.product(other[axis + 1 :]))
            if inner is not None and self.fits(other, Rows(axis, inner)):
                return Rows(axis, inner)
        return None


def index_at(index_map: Shape, position: Shape, lookups: Sequence[Dim | None]) -> Shape:
    """`index_map` at `position`. A look-up whose value is None stays a symbol."""
    values = [index_maps.LOOKUP[k] if value is None else value for k, value in enumerate(lookups)]
    return index_maps.apply(index_map, position, values)

"""Loop variables. Each is a symbol that knows its extent, and a nest lists some from the outermost in."""

from __future__ import annotations

from collections.abc import Iterable

from ge.graph import Dim, Symbol, dims

Nest = tuple[Symbol, ...]


def variables(*expressions: Dim) -> frozenset[Symbol]:
    return _with_extents(dims.symbols(*expressions))


def _with_extents(symbols: frozenset[Symbol]) -> frozenset[Symbol]:
    return frozenset(symbol for symbol in symbols if symbol.extent is not None)


def extent(variable: Symbol) -> Dim:
    assert variable.extent is not None
    return variable.extent


def volume(nest: Iterable[Symbol]) -> Dim:
    return dims.product(map(extent, nest))

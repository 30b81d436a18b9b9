"""Loop variables. Each is a symbol that knows its extent, and a nest lists some from the outermost in."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from ge.graph import Dim, Symbol, dims

Nest = tuple[Symbol, ...]


def variables(*expressions: Dim) -> frozenset[Symbol]:
    return _with_extents(dims.symbols(*expressions))


@lru_cache(maxsize=1024)
def _with_extents(symbols: frozenset[Symbol]) -> frozenset[Symbol]:
    return frozenset(symbol for symbol in symbols if symbol.extent is not None)


def extent(variable: Symbol) -> Dim:
    assert variable.extent is not None
    return variable.extent


def volume(nest: Iterable[Symbol]) -> Dim:
    return dims.product(map(extent, nest))


@lru_cache(maxsize=1024)
def nominal(dim: Dim) -> int:
    """A typical value, for weighing choices. It ignores the traced call, since the kernel serves every other too."""
    dim = dims.typical(dim)
    values = {s.name: dims.TYPICAL_SIZE if s.extent is None else nominal(s.extent) // 2 for s in dims.symbols(dim)}
    return dims.evaluate(dim, values)

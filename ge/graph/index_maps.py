"""Index maps: for each axis of a source, an expression of the position in the result.

`AXIS[k]` stands for the position along the result's axis k, and `LOOKUP[k]` for the value of the op's k-th index
tensor there. Transposing is `(AXIS[1], AXIS[0])`, and a row look-up is `(LOOKUP[0], AXIS[1])`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ge.graph import dims
from ge.graph.constants import Array
from ge.graph.dims import Dim, Shape, Symbol
from ge.support import limits

MAX_RANK = limits.RANK.most
AXIS = tuple(Symbol(f"@{k}") for k in range(MAX_RANK))
LOOKUP = tuple(Symbol(f"${k}") for k in range(MAX_RANK))

_NUMPY_CALLS = {"//": np.floor_divide, "%": np.remainder, "min": np.minimum, "max": np.maximum}


def inverse(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes a transposition to `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def is_placeholder(symbol: Symbol) -> bool:
    return symbol.name.startswith(("@", "$"))


def identity(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else AXIS[axis] for axis, size in enumerate(shape))


def apply(index_map: Sequence[Dim], position: Sequence[Dim], lookups: Sequence[Dim] = ()) -> Shape:
    """The source's index for the result's `position`."""
    values = {s.name: dim for s, dim in (*zip(AXIS, position, strict=False), *zip(LOOKUP, lookups, strict=False))}
    return tuple(dims.substitute(entry, values) for entry in index_map)


def reshaping(source: Shape, result: Shape) -> Shape | None:
    """The map of a reshape, if the axes that it splits or merges are static. It leaves the others as they are."""
    index: list[Dim] = []
    start = 0
    for end in range(1, len(result) + 1):
        size = dims.product(result[start:end])
        ends = (n for n in range(len(index) + 1, len(source) + 1) if dims.product(source[len(index) : n]) == size)
        if (source_end := next(ends, None)) is not None:
            axes = source[len(index) : source_end]
            if size == 0 or (len(axes) > 1 and not isinstance(size, int)):
                return None
            index += dims.unflatten(dims.flatten(identity(result)[start:end], result[start:end]), axes)
            start = end
    is_complete = all(size == 1 for size in (*source[len(index) :], *result[start:]))
    return (*index, *[0] * (len(source) - len(index))) if is_complete else None


def is_tangled(index: Sequence[Dim]) -> bool:
    """Whether composing has made `index` so involved that storing the tensor is the cheaper way."""
    return sum(map(dims.call_count, index)) > 12


def simplify(index_map: Sequence[Dim], shape: Shape) -> Shape:
    """`index_map` made as simple as the ranges of the result's axes allow."""
    return _simplify(tuple(index_map), tuple(shape))


@lru_cache(maxsize=1 << 12)  # a model's layers, and each pass over them, repeat the same maps
def _simplify(index_map: Shape, shape: Shape) -> Shape:
    ranged = [0 if size == 1 else Symbol(AXIS[axis].name, size) for axis, size in enumerate(shape)]
    return apply(apply(index_map, ranged), AXIS[: len(shape)])


def evaluate(entry: Dim, values: Mapping[str, Any]) -> Any:
    """`entry` computed on arrays."""
    return dims.fold(entry, lambda s: values[s.name], lambda call, a, b: _NUMPY_CALLS[call.operator](a, b))


def positions(index_map: Sequence[Dim], shape: Any, lookups: Sequence[Array] = ()) -> tuple[Array, ...]:
    """The NumPy index that picks what `index_map` picks."""
    grids = np.indices(shape, sparse=True)
    values = {s.name: array for s, array in (*zip(AXIS, grids, strict=False), *zip(LOOKUP, lookups, strict=False))}
    return tuple(np.broadcast_to(evaluate(entry, values), shape).astype(np.int64, copy=False) for entry in index_map)


def strided(source: Array, index_map: Sequence[Dim], shape: Any) -> Array | None:
    """The result as a NumPy view, if the map moves evenly along every axis."""
    steps: Any = [[dims.stride(entry, axis) for entry in index_map] for axis in AXIS[: len(shape)]]
    if source.dtype == object or any(step is None or not isinstance(step, int) for row in steps for step in row):
        return None
    if 0 in shape:
        return np.empty(shape, source.dtype)
    corner: Any = (*(slice(start, None) for start in apply(index_map, [0] * len(shape))), ...)
    origin = source[corner]
    strides = [sum(step * stride for step, stride in zip(row, source.strides, strict=True)) for row in steps]
    return np.lib.stride_tricks.as_strided(origin, shape, strides, writeable=False)


def take(source: Array, index_map: Sequence[Dim], shape: Any, lookups: Sequence[Array] = ()) -> Array:
    """The result of applying `index_map` to an array."""
    view = None if lookups else strided(source, index_map, shape)
    if view is not None:
        return view
    return np.broadcast_to(np.asarray(source[positions(index_map, shape, lookups)], source.dtype), shape)

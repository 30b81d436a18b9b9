"""Integer tensors whose elements follow from their positions, such as the `arange(batch)` of `x[arange(batch), i]`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.graph import Array, Dim, Shape, Trait, Value, dims, dtypes, index_maps
from ge.ops.core import as_dim
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive_of

_MAX_DEPTH = 40


class Formulas:
    def __init__(self) -> None:
        self._found: dict[tuple[Value, Shape], Dim | None] = {}

    def at(self, value: Value, position: Shape, depth: int = 0) -> Dim | None:
        """The element at a symbolic `position`, if it is an expression of that and of sizes. A bool is 0 or 1."""
        key = value, position[: len(value.type.shape)]  # a scalar operand is the same everywhere
        if key not in self._found:
            is_exact = value.type.dtype in (dtypes.I32, dtypes.I64, dtypes.BOOL) and depth < _MAX_DEPTH
            self._found[key] = self._derive(*key, depth + 1) if is_exact else None
        return self._found[key]

    def _derive(self, value: Value, position: Shape, depth: int) -> Dim | None:
        value, position = within_piece(value, position)
        node = value.node
        if node.op is p.iota:
            return index_maps.apply([node.attrs["value"]], position)[0]
        if value.known is not None:
            return _progression(value.known, position)
        if node.op is p.view:
            return self.at(node.inputs[0], index_maps.apply(node.attrs["index"], position), depth)
        if node.op is p.reshape:
            offset = dims.flatten(position, value.type.shape)
            return self.at(node.inputs[0], dims.unflatten(offset, node.inputs[0].type.shape), depth)
        if node.op is p.check:
            x, low, high = self.at(node.inputs[0], position, depth), node.attrs["low"], node.attrs["high"]
            return x if x is not None and dims.is_nonnegative(x - low) and dims.is_nonnegative(high - x) else None
        if node.has(Trait.ELEMENTWISE) and (op := primitive_of(node)).on_sizes and value.type.dtype in op.size_dtypes:
            operands = [self.at(x, position, depth) for x in node.inputs]
            if all(x is not None for x in operands):
                result: Any = op.on_sizes(*(np.array([x], object) for x in operands), **node.attrs)[0]
                return result
        return None


def within_piece(value: Value, index: Shape) -> tuple[Value, Shape]:
    """The same element in a piece of `value`, if that is a concatenation, and `index` stays at one place along it."""
    if value.node.op is p.concat:
        at = index[axis := value.node.attrs["axis"]]
        for piece in value.node.inputs:
            if not isinstance(at, int) or not isinstance(size := piece.type.shape[axis], int):
                break
            if at < size:
                return within_piece(piece, p.replaced(index, axis, at))
            at -= size
    return value, index


def _progression(array: Array, position: Shape) -> Dim | None:
    """The formula of a constant that moves evenly along each axis."""
    if not array.size:
        return None
    array = array if array.dtype == object else array.astype(np.int64)
    steps = [np.diff(array, axis=axis) for axis in range(array.ndim)]
    if any(step.size and (step != step.flat[0]).any() for step in steps):
        return None
    moves = (as_dim(step.flat[0]) * at for step, at in zip(steps, position, strict=True) if step.size)
    return sum(moves, as_dim(array.flat[0]))

"""Shape arithmetic that an exporter has passed through floats, as in floor(n * 0.5), read back as exact sizes.

A float32 holds every integer up to 2**24, so sums and products of such integers and of short binary fractions are
exact. A quotient is not, but it never rounds across a whole number, so it may still be rounded to one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.errors import ShapeError
from ge.graph import Array, Dim, Value, dims, dtypes
from ge.graph.ir import map_operands
from ge.ops.core import as_dim, guards, op_of, suspended

_EXACT_LIMIT = 2**24
_MAX_DEPTH, _MAX_SIZE, _MAX_DENOMINATOR = 12, 64, 1024
_MOVES = ("Reshape", "Squeeze", "Unsqueeze", "ConcatD", "GatherV2", "StridedSlice", "StridedSliceV2", "Identity")


class _InexactError(Exception):
    pass


@dataclass(frozen=True)
class Ratio:
    top: Dim
    bottom: Dim = 1  # positive

    @property
    def is_exact(self) -> bool:
        return isinstance(self.bottom, int) and self.bottom.bit_count() == 1

    def floor(self) -> Dim:
        return dims.floordiv(self.top, self.bottom)

    def ceil(self) -> Dim:
        return dims.ceildiv(self.top, self.bottom)

    def trunc(self) -> Dim:
        above, below = (dims.floordiv(dims.maximum(top, 0), self.bottom) for top in (self.top, -self.top))
        return above - below


def _quotient(a: Ratio, b: Ratio) -> Ratio:
    sign = -1 if dims.is_nonnegative(-b.top) else 1
    guards.require_at_most(1, sign * b.top, "the divisor is not positive")
    return Ratio(sign * a.top * b.bottom, sign * a.bottom * b.top)


def _root(a: Ratio) -> Ratio:
    (factors, scale), *others = dims.terms(a.top) or [((), 0)]
    root = dims.product(factors[::2]) * math.isqrt(abs(scale))
    if others or a.bottom != 1 or root * root != a.top or not dims.is_nonnegative(root):
        raise _InexactError
    return Ratio(root)


_ROUNDINGS: dict[str, Callable[..., Ratio]] = {
    "Floor": lambda a: Ratio(a.floor()),
    "Ceil": lambda a: Ratio(a.ceil()),
}
_ARITHMETIC: dict[str, Callable[..., Ratio]] = {
    "Add": lambda a, b: Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom),
    "Sub": lambda a, b: Ratio(a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom),
    "Mul": lambda a, b: Ratio(a.top * b.top, a.bottom * b.bottom),
    "Div": _quotient,
    "Neg": lambda a: Ratio(-a.top, a.bottom),
    "Sqrt": _root,
    "Cast": lambda a: a,
}
_ARITHMETIC |= {"AddV2": _ARITHMETIC["Add"], "RealDiv": _quotient}


def ratios(value: Value) -> Array | None:
    """The elements of `value` as an array of `Ratio`s of sizes, if that is what they are."""
    try:
        return _ratios(value, _MAX_DEPTH)
    except (_InexactError, ShapeError):
        return None


def _each(function: Callable[..., Ratio], *arrays: Array) -> Array:
    def checked(*operands: Any) -> Ratio:
        result = function(*operands)
        for part in (result.top, -result.top, result.bottom):
            guards.require_at_most(part, _EXACT_LIMIT, "a float32 cannot hold it")
        return result

    return np.asarray(np.frompyfunc(checked, len(arrays), 1)(*arrays), object)


def _literal(number: Any) -> Ratio:
    if not isinstance(number, float):
        return Ratio(as_dim(number))
    if not math.isfinite(number) or number.as_integer_ratio()[1] > _MAX_DENOMINATOR:
        raise _InexactError
    return Ratio(*number.as_integer_ratio())


def _ratios(value: Value, depth: int) -> Array:
    node, size = value.node, value.type.size
    if not isinstance(size, int) or size > _MAX_SIZE or value.type.dtype in dtypes.HALVES:
        raise _InexactError
    if value.known is not None:
        return _each(_literal, value.known.astype(object))
    if depth == 0 or value.type.dtype not in dtypes.FLOATS:
        raise _InexactError
    if node.type in _MOVES:
        return _moved(value, depth)
    if node.type not in _ROUNDINGS and node.type not in _ARITHMETIC:
        raise _InexactError
    operands = [_ratios(x, depth - 1) for x in node.inputs]
    if node.type in _ARITHMETIC and not all(ratio.is_exact for x in operands for ratio in x.flat):
        raise _InexactError
    return _each((_ROUNDINGS | _ARITHMETIC)[node.type], *operands)


def _moved(value: Value, depth: int) -> Array:
    """Apply an op that only moves elements to their serial numbers."""
    elements: list[Ratio] = []

    def numbered(x: Value) -> Array:
        if x.type.dtype != value.type.dtype:
            if x.known is None or x.known.dtype == object:
                raise _InexactError
            return x.known
        first, contents = len(elements), _ratios(x, depth - 1)
        elements.extend(contents.flat)
        return np.arange(first, len(elements)).reshape(contents.shape)

    operands = map_operands(numbered, value.node.operands)
    with suspended():
        numbers = op_of(value.node)(*operands, **value.node.attrs)
    return np.asarray(np.array(elements, object)[numbers], object)

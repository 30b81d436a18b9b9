"""`weight_quantization`: a product's large constant matrix is stored in 8 or 4 bits.

Int8 has a scale for each output. That is applied to the product's result, so a kernel has only to widen the values as
it loads them. Int4 has a scale for each group of weights, and becomes a `DequantizeGroups`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ge.graph import CONST, Array, DType, Graph, Node, Value, dtypes
from ge.graph.constants import content_key, freeze
from ge.graph.dtypes import F32, I8
from ge.ops.arrays.graph_ops import Cast, Identity
from ge.ops.arrays.indexing import GatherV2
from ge.ops.arrays.shape import Transpose
from ge.ops.core import Mode, Tensor, op_of
from ge.ops.core.operands import OPS, constant
from ge.ops.library.basics import cast
from ge.options import Options
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.precision import groups
from ge.passes.precision.groups import Grouped
from ge.passes.precision.narrowing import is_named
from ge.support.log import log

PRODUCTS = ("MatMul", "MatMulV2", "BatchMatMul", "BatchMatMulV2")
_LOOKUPS = ("Gather", "GatherV2")
_LEAST_SIZE = 4096
_LEAST_DEPTH = 16  # with fewer weights for each scale little is saved, and the matrix is seldom a layer's
_PIECE = 1 << 18  # elements quantised at once


class _Matrix(NamedTuple):
    """A constant, read with a row for each output."""

    source: Node
    is_transposed: bool

    @property
    def rows(self) -> Array:
        array: Array = self.source.attrs["value"]
        return array.T if self.is_transposed else array

    @property
    def key(self) -> Hashable:
        return content_key(self.source.attrs["value"]), self.is_transposed


class _Quantized(NamedTuple):
    original: Array
    values: Array
    scales: Array


def earlier_forms(matrix: Value, is_transposed: bool, kinds: Collection[DType]) -> Iterator[tuple[Value, bool]]:
    """A matrix, and each one of the dtypes `kinds` that it is cast or transposed from, with whether that is turned."""
    while matrix.type.dtype in kinds and len(matrix.type.shape) == 2:
        yield matrix, is_transposed
        node = matrix.node
        if node.op is Transpose and node.inputs[1].known is not None:
            is_transposed ^= bool(node.inputs[1].known[0] % 2)
        elif node.op not in (Cast, Identity):
            return
        matrix = node.inputs[0]


def _matrix(value: Value, is_transposed: bool = False) -> _Matrix | None:
    """The float constant that `value` is, but for casts and transposes."""
    forms = earlier_forms(value, is_transposed, dtypes.FLOATS)
    return next((_Matrix(x.node, is_turned) for x, is_turned in forms if x.node.op is CONST), None)


def transposes_of(product: Node) -> list[bool]:
    return [product.attrs.get(f"adj_x{n}") or product.attrs.get(f"transpose_x{n}", False) for n in (1, 2)]


def _weight(product: Node) -> tuple[int, _Matrix] | None:
    """Which operand is a weight that is worth quantising, and its matrix."""
    first, second = transposes_of(product)
    left, right = _matrix(product.inputs[0], first), _matrix(product.inputs[1], not second)
    matrix = left or right
    if not matrix or (left and right) or matrix.rows.size < _LEAST_SIZE or matrix.rows.shape[1] < _LEAST_DEPTH:
        return None
    return 0 if left else 1, matrix


def _quantize(matrix: _Matrix) -> _Quantized | None:
    """Each row is rounded to the nearest multiples of 1/127 of its largest magnitude."""
    rows, name = matrix.rows, matrix.source.name
    values, scales = np.empty(rows.shape, I8), np.empty(len(rows), F32)
    step, error, energy, worst = max(_PIECE // rows.shape[1], 1), 0.0, 0.0, 0.0
    for start in range(0, len(rows), step):
        with np.errstate(over="ignore"):
            piece = rows[start : start + step].astype(F32, order="C")
        scale = np.maximum(np.abs(piece).max(axis=1, keepdims=True) / 127, np.finfo(F32).tiny)
        if not np.isfinite(scale).all():
            log.info("weight %s is not quantised, since it is not finite", name)
            return None
        exact = piece / scale
        rounded = np.rint(exact)
        values[start : start + step], scales[start : start + step] = rounded, scale[:, 0]
        missed, unit = np.abs(exact - rounded), scale[:, 0].astype(np.float64)
        error += (np.square(missed).sum(axis=1) * unit**2).sum()
        energy += (np.square(exact).sum(axis=1) * unit**2).sum()
        worst = max(worst, (missed.max(axis=1) * unit).max())
    log.info(
        "weight %s, %d outputs of %d inputs, is int8: relative RMS error %.2e, largest error %.2e",
        *(name, *rows.shape, math.sqrt(error / energy) if energy else 0, worst),
    )
    return _Quantized(rows, freeze(values), freeze(scales))


def _in_groups(matrix: _Matrix, bits: int) -> Grouped | None:
    if (weight := groups.quantize(matrix.rows, bits)) is None:
        log.info("weight %s is not quantised, since it is not finite", matrix.source.name)
        return None
    log.info("weight %s, %d outputs of %d inputs, has %d bits in groups", matrix.source.name, *weight.shape, bits)
    return weight.mapped(freeze)


def _grouped_product(match: Match, side: int, weight: Grouped) -> Tensor:
    """The kernel takes such weights on the right, so with them on the left it computes the transpose."""
    x, bias, is_turned = match.inputs[1 - side], match.inputs[2:], transposes_of(match.node)[1 - side] ^ (side == 0)
    matrix = cast(OPS["DequantizeGroups"](*weight.arrays, **weight.attributes), x.dtype)
    y = OPS["BatchMatMulV2"](x, matrix, adj_x1=is_turned and x.ndim > 1, adj_x2=True)
    if side == 0 and y.ndim > 1:
        y = Transpose(y, [*range(y.ndim - 2), y.ndim - 1, y.ndim - 2])
    return OPS["Add"](y, bias[0]) if bias else y


def _product(match: Match, side: int, weight: _Quantized | Grouped) -> Tensor:
    """The product with int8 weights. It widens half floats, since sums are up to 127 times too large until scaled."""
    if isinstance(weight, Grouped):
        return _grouped_product(match, side, weight)
    wide, transposes = dtypes.widened(match.type.dtype), transposes_of(match.node)
    operands, bias = match.inputs[:2], match.inputs[2:]
    operands[side], transposes[side] = constant(weight.values), side == 1
    names = [name for name in match.node.attrs if name.startswith(("adj_", "transpose_"))]
    y = op_of(match.node)(*(cast(x, wide) for x in operands), **dict(zip(names, transposes, strict=True)))
    scales = weight.scales[:, None] if side == 0 and operands[1].ndim > 1 else weight.scales
    y = OPS["Mul"](y, scales.astype(wide))
    return cast(OPS["Add"](y, cast(bias[0], wide)) if bias else y, match.type.dtype)


def _lookup(match: Match, table: _Quantized | Grouped) -> Tensor:
    wide, rest = dtypes.widened(match.type.dtype), match.inputs[1:]
    if isinstance(table, Grouped):
        rows = (op_of(match.node)(x, *rest, **match.node.attrs) for x in table.arrays)
        return cast(OPS["DequantizeGroups"](*rows, **table.attributes), match.type.dtype)
    values, scales = (
        cast(op_of(match.node)(x, *rest, **match.node.attrs), wide) for x in (table.values, table.scales[:, None])
    )
    return cast(OPS["Mul"](values, scales), match.type.dtype)


def _table(lookup: Node) -> _Matrix | None:
    """The constant whose rows a gather takes."""
    axis = lookup.inputs[2].known if lookup.op is GatherV2 else np.zeros((), int)
    takes_rows = axis is not None and axis.item() in (0, -2) and not lookup.attrs["batch_dims"]
    return _matrix(lookup.inputs[0]) if takes_rows else None


def apply(graph: Graph, options: Options) -> Graph:
    """Quantise a graph of GE ops. An embedding table is quantised only if it is also a product's weight."""
    if options.weight_quantization == "none":
        return graph
    weights: dict[Hashable, _Quantized | Grouped | None] = {}
    tables = {table.key for node in graph.walk() if node.type in _LOOKUPS and (table := _table(node))}
    for node in graph.walk():
        found = _weight(node) if node.type in PRODUCTS and not is_named(node, options) else None
        if found and (key := found[1].key) not in weights:
            is_grouped = options.weight_quantization == "int4"
            # A tied embedding makes the logits, where 4 bits would add half as much error as all the layers do.
            weights[key] = _in_groups(found[1], 8 if key in tables else 4) if is_grouped else _quantize(found[1])

    @rule(*map(Pattern, PRODUCTS))
    def quantize_product(match: Match) -> Tensor | None:
        found = None if is_named(match.node, options) else _weight(match.node)
        return _product(match, found[0], weight) if found and (weight := weights.get(found[1].key)) else None

    @rule(*map(Pattern, _LOOKUPS))
    def share_with_table(match: Match) -> Tensor | None:
        table = None if is_named(match.node, options) else _table(match.node)
        if table is None or table.rows.shape[1] < _LEAST_DEPTH:
            return None
        tied = weights.get(table.key)
        return _lookup(match, tied) if tied else None

    if not any(weights.values()):
        log.warning("weight_quantization changes nothing: no product of %s has a large constant matrix", graph.name)
        return graph
    return rewrite(graph, [quantize_product, share_with_table], Mode.RECORD)

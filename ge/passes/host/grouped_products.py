"""Multiplying by weights that are quantised in groups, without ever storing them as floats."""

from __future__ import annotations

from ge.graph import CONST, DType, Graph, Node, Value
from ge.graph.dtypes import F32, HALVES
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Mode, Tensor, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.nn.quantization import DequantizeGroups
from ge.ops.transforms.transformations import Pushforward, SymbolicGradient, VectorizedMap
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.precision.quantization import PRODUCTS, earlier_forms, transposes_of

_TRANSFORMATIONS = (Pushforward, SymbolicGradient, VectorizedMap)
_MOST_GROUPS = 1 << 14  # in a row; a kernel lists their places in scratch memory
_BYTE_GROUPS = (16, 32, 64, 128, 256)
_DEEPEST_IN_BYTES = 1 << 16  # a tile's rounded rows wait in scratch memory


def _source(weights: Value, is_transposed: bool) -> tuple[Node, DType] | None:
    """The `DequantizeGroups` that has a row for each column of a product, and the dtype that it is rounded to."""
    roundings = set()
    for x, is_turned in earlier_forms(weights, is_transposed, (F32, *HALVES)):
        roundings |= {x.type.dtype} - {F32}
        if x.node.op is DequantizeGroups:
            return (x.node, next(iter(roundings), F32)) if is_turned and len(roundings) < 2 else None
    return None


def _groups(source: Node, rounding: DType, may_round: bool) -> p.Groups:
    bits, size, scaled_zeros = (source.attrs[name] for name in ("bits", "group_size", "scaled_zeros"))
    fits = size in _BYTE_GROUPS and source.attrs["size"] <= _DEEPEST_IN_BYTES
    in_bytes = may_round and source.attrs["integer_products"] and fits
    return p.Groups(bits, size, F32 if in_bytes else rounding, scaled_zeros, in_bytes)


def _product(match: Match, may_round: bool) -> Tensor | None:
    (x, weights, *bias), (turns_x, turns_weights) = match.inputs, transposes_of(match.node)
    if not (found := _source(weights.value, turns_weights)):
        return None
    source, rounding = found
    groups, count = _groups(source, rounding, may_round), source.inputs[1].type.shape[1]
    if any(value.node.op is not CONST or value.type.size == 1 for value in source.inputs):
        return None
    if groups.size % groups.per_word or count not in range(1, _MOST_GROUPS + 1) or weights.value.type.size == 0:
        return None
    rows = views.insert_axes(x, [0]) if x.ndim == 1 else views.swap_axes(x, -1, -2) if turns_x else x
    rows = pad_with(p.astype(rows, F32), rows.ndim - 1, 0, count * groups.size - rows.dims[-1], as_tensor(0, F32))
    y = p.matmul_groups(rows, *(Tensor(match.scope, value) for value in source.inputs), groups=groups)
    y = views.pick(y, [0]) if x.ndim == 1 else y
    return p.astype(p.add(y, p.astype(bias[0], F32)) if bias else y, x.dtype)


def apply(graph: Graph, may_round: bool = False) -> Graph:
    """Rewrite a graph of GE ops. Any other use of such weights computes them as it runs.

    With `may_round`, weights that allow `integer_products` get them.
    """
    if not any(node.op is DequantizeGroups for node in graph.walk()):
        return graph
    # A transformation has rules only for the plain product.
    bodies = (body for node in graph.walk() if node.op in _TRANSFORMATIONS for body in node.subgraphs())
    transformed = {node.name for body in bodies for node in body.walk()}

    @rule(*map(Pattern, PRODUCTS))
    def multiply_groups(match: Match) -> Tensor | None:
        return None if match.node.name in transformed else _product(match, may_round)

    return rewrite(graph, [multiply_groups], Mode.RECORD)

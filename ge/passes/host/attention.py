"""Finding attention among primitives: a softmax over the last axis, whose only use is as the left factor of a product.

What the scores are made of is no concern here. Fusion computes them inside the kernel, scale and mask and all.
"""

from __future__ import annotations

import math

from ge.graph import Graph, Value, dims, index_maps
from ge.graph.dtypes import F16, F32, F64, FLOATS
from ge.ops.core import Tensor
from ge.ops.core import primitives as p
from ge.passes.engine import Match, Pattern, rule
from ge.passes.engine.rewriting import scalar_constant
from ge.passes.host import masks
from ge.passes.simplify.builtin import simplify
from ge.passes.simplify.folding import is_constant

_FEW_KEYS = 8  # with no more, a register tile is mostly padding


def _row_statistic(value: Value, combine: str) -> Value | None:
    """x, if `value` is the maximum or the sum of each row of x, spread over that row."""
    node, shape = value.node, value.type.shape
    if node.op is not p.view or node.attrs["index"] != index_maps.identity(shape)[:-1]:
        return None
    reduction = node.inputs[0].node
    if reduction.op is not p.reduce or reduction.attrs != {"axes": (len(shape) - 1,), "combine": combine}:
        return None
    return reduction.inputs[0]


def _hidden_rows(test: Value) -> Value | None:
    """x, if `test` tells for each element whether the maximum of its row of x is -inf."""
    if test.node.op is not p.eq or scalar_constant(test.node.inputs[1]) != -math.inf:
        return None
    return _row_statistic(test.node.inputs[0], "max")


def _softmax_operand(match: Match, weights: Value) -> Value | None:
    if weights.node.op is not p.div:
        return None
    powers, sums = weights.node.inputs
    if powers.node.op is not p.exp or _row_statistic(sums, "add") is not powers or match.uses[powers] > 2:
        return None
    (shifted,) = powers.node.inputs
    if shifted.node.op is not p.sub or _row_statistic(shifted.node.inputs[1], "max") is not shifted.node.inputs[0]:
        return None
    return None if match.is_shared(shifted) or match.is_shared(sums) else shifted.node.inputs[0]


@rule(Pattern(p.matmul, "weights", "values"))
def fuse_attention(match: Match, weights: Tensor, values: Tensor) -> Tensor | None:
    (*_, keys, columns), probabilities, zeroes_nan, rounding = values.dims, weights.value, False, values.dtype
    is_fit = isinstance(columns, int) and 1 < columns <= p.MAX_HEAD_SIZE and not dims.is_nonnegative(_FEW_KEYS - keys)
    if not is_fit or values.dtype not in (F32, F64) or is_constant(values.value) or match.is_shared(probabilities):
        return None
    hidden = None
    if probabilities.node.op is p.select and scalar_constant(probabilities.node.inputs[1]) == 0:
        is_hidden, _, inner = probabilities.node.inputs
        if (hidden := _hidden_rows(is_hidden)) is not None:
            if match.is_shared(inner):
                return None
            probabilities = inner
    while probabilities.node.op in (p.cast, p.select):
        *test, inner = probabilities.node.inputs
        if test and not (
            test[0].node.op is p.ne and test[0].node.inputs == (inner, inner) and scalar_constant(test[1]) == 0
        ):
            return None
        if inner.type.dtype not in FLOATS or match.uses[inner] > (3 if test else 1):
            return None
        probabilities, zeroes_nan = inner, zeroes_nan or bool(test)
        rounding = min(rounding, inner.type.dtype, key=lambda dtype: (dtype != F16, dtype.itemsize))
    scores = _softmax_operand(match, probabilities)
    if scores is None or scores.type.dtype != values.dtype or not masks.products_under(scores):
        return None
    if hidden is not None and hidden is not scores:
        return None
    lengths, largest_product = masks.visible_lengths(Tensor(match.scope, scores))
    values, written = masks.written_part(values)
    softmax = p.Softmax(rounding, zeroes_nan, hidden is not None, largest_product)
    return p.attend(Tensor(match.scope, scores), values, lengths, written, softmax=softmax)


def apply(graph: Graph) -> Graph:
    """Fuse each attention in a simplified graph of primitives."""
    has_softmax = any(node.op is p.reduce and node.inputs[0].node.op is p.exp for node in graph.walk())
    return simplify(graph, fuse_attention) if has_softmax else graph

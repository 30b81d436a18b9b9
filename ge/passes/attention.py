"""Finding attention among primitives: a softmax over the last axis, whose only use is as the left factor of a product.

What the scores are made of is no concern here. Fusion computes them inside the kernel, scale and mask and all.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from ge.graph import dims, index_maps
from ge.graph.dtypes import F32, F64, FLOATS, I64, widened
from ge.graph.index_maps import AXIS
from ge.graph.ir import Graph, Node, Value
from ge.ops import primitives as p
from ge.ops.tensor import Tensor
from ge.passes.builtin import simplify
from ge.passes.engine import Match, rule, scalar_constant
from ge.passes.folding import is_constant
from ge.passes.matching import Pattern

NAME = "AttentionFusionPass"

_MASKED = -1e30  # a score with this added, or put in its place, has no weight
_MAX_NODES = 32  # between the first product and the softmax
_FEW_KEYS = 8  # with no more, a register tile is mostly padding


def _row_statistic(value: Value, combine: str) -> Value | None:
    """x, if `value` is the maximum or the sum of each row of x, spread over that row."""
    node, shape = value.node, value.type.shape
    if node.type != "view" or node.attrs["index"] != index_maps.identity(shape)[:-1]:
        return None
    reduction = node.inputs[0].node
    if reduction.type != "reduce" or reduction.attrs != {"axes": (len(shape) - 1,), "combine": combine}:
        return None
    return reduction.inputs[0]


def _softmax_operand(match: Match, weights: Value) -> Value | None:
    if weights.node.type != "div":
        return None
    powers, sums = weights.node.inputs
    if powers.node.type != "exp" or _row_statistic(sums, "add") is not powers or match.uses[powers] > 2:
        return None
    (shifted,) = powers.node.inputs
    if shifted.node.type != "sub" or _row_statistic(shifted.node.inputs[1], "max") is not shifted.node.inputs[0]:
        return None
    return None if match.is_shared(shifted) or match.is_shared(sums) else shifted.node.inputs[0]


def products_under(scores: Value) -> list[Node]:
    """The products whose elements become those of `scores`, one for one."""
    found, pending = {scores: None}, [scores]
    while pending and len(found) < _MAX_NODES:
        node = pending.pop().node
        if node.type in ("view", "reshape") or p.is_elementwise(node.type):
            pending += (fresh := [x for x in node.inputs if x not in found and x.type.size == scores.type.size])
            found.update(dict.fromkeys(fresh))
    return [value.node for value in found if value.node.type == "matmul"]


def _masks(scores: Value) -> Iterator[tuple[Value, str]]:
    """What the last steps mask the scores with: a term that is added, or a condition that keeps or hides them."""
    while True:
        node = scores.node
        onward = [x for x in node.inputs if x.type.shape and products_under(x)]
        if len(onward) != 1 or node.type not in ("add", "select", "cast"):
            return
        (scores,) = onward
        if node.type == "add":
            yield next(x for x in node.inputs if x is not scores), "added"
        elif node.type == "select":
            condition, kept, otherwise = node.inputs
            filler = scalar_constant(otherwise if scores is kept else kept)
            if scores is condition or filler is None or not float(filler) <= _MASKED:
                return
            yield condition, "keeps" if scores is kept else "hides"


def _lengths(match: Match, scores: Value) -> Tensor | None:
    """For each row, the number of keys up to its last that is not masked. Layers that share a mask share this too."""
    shape = scores.type.shape
    masks = [(value, role) for value, role in _masks(scores) if value.type.shape]
    if not masks:
        return None
    indices = [v.node.attrs["index"] if v.node.type == "view" else index_maps.identity(shape) for v, _ in masks]
    varying = dims.symbols(*(entry for index in indices for entry in index)) | {AXIS[len(shape) - 1]}
    small = tuple(size if axis in varying else 1 for axis, size in zip(AXIS, shape, strict=False))

    def hidden(value: Value, role: str) -> Tensor:
        x = p.remap(Tensor(match.scope, value), small, index_maps.identity(small))
        return (
            p.le(p.astype(x, widened(x.dtype)), _MASKED) if role == "added" else p.invert(x) if role == "keeps" else x
        )

    counts = p.iota(shape=small, value=AXIS[len(shape) - 1] + 1, dtype=I64)
    counts = functools.reduce(lambda rest, mask: p.select(hidden(*mask), 0, rest), masks, counts)
    last = p.reduce(counts, axes=(len(shape) - 1,), combine="max")
    # Where all are masked, none outweighs the others.
    return p.broadcast(p.select(p.lt(0, last), last, p.iota(shape=small[:-1], value=shape[-1], dtype=I64)), shape[:-1])


@rule(Pattern("matmul", "weights", "values"))
def fuse_attention(match: Match, weights: Tensor, values: Tensor) -> Tensor | None:
    (*_, keys, columns), probabilities, zeroes_nan = values.dims, weights.value, False
    is_fit = isinstance(columns, int) and 1 < columns <= p.MAX_HEAD_SIZE and not dims.is_nonnegative(_FEW_KEYS - keys)
    if not is_fit or values.dtype not in (F32, F64) or is_constant(values.value) or match.is_shared(probabilities):
        return None
    while probabilities.node.type in ("cast", "select"):
        *test, inner = probabilities.node.inputs
        if test and not (
            test[0].node.type == "ne" and test[0].node.inputs == (inner, inner) and scalar_constant(test[1]) == 0
        ):
            return None
        if inner.type.dtype not in FLOATS or match.uses[inner] > (3 if test else 1):
            return None
        probabilities, zeroes_nan = inner, zeroes_nan or bool(test)
    scores = _softmax_operand(match, probabilities)
    if scores is None or scores.type.dtype != values.dtype or not products_under(scores):
        return None
    lengths = _lengths(match, scores)
    return p.attend(Tensor(match.scope, scores), values, [] if lengths is None else [lengths], zeroes_nan=zeroes_nan)


def apply(graph: Graph) -> Graph:
    """`graph` is one of primitives, and simplified."""
    has_softmax = any(node.type == "reduce" and node.inputs[0].node.type == "exp" for node in graph.walk())
    return simplify(graph, fuse_attention) if has_softmax else graph

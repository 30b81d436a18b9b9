"""Ensembles of decision trees."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.graph import Array, TensorType, Trait
from ge.graph.dtypes import F32, F64, I32, I64
from ge.ops.core import Index, Tensor, checks, guards, op
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive

FEATURE, THRESHOLD, LEFT, RIGHT = FIELDS = range(4)  # of a node's record


def _descend(*operands: Tensor, combine: str) -> list[Array]:
    x, nodes, roots, leaves = (np.asarray(operand.value.known) for operand in operands)
    total = np.full((len(x), len(roots), leaves.shape[1]), p.identity_of(combine, x.dtype), x.dtype)
    combiner: Any = p.COMBINERS[combine].reference
    for tree in roots.T:
        at = np.tile(tree, (len(x), 1))
        while (walking := np.nonzero(at >= 0))[0].size:
            node = nodes[len(leaves) + at[walking] // len(FIELDS)].T
            goes_left = x[walking[0], node[FEATURE]] <= node[THRESHOLD].view(x.dtype)
            at[walking] = np.where(goes_left, node[LEFT], node[RIGHT])
        with np.errstate(all="ignore"):
            total = combiner(total, leaves[~(at // len(FIELDS))])
    return [total]


@primitive(_descend, [F32, F64], traits=Trait.OPAQUE)
def descend(x: Tensor, nodes: Index, roots: Index, leaves: Tensor, *, combine: str) -> list[TensorType]:
    """As `TreeEnsemble`, with checked records of integers that have the size of `x`'s floats.

    A link is the offset of a record from that of node 0. Before that lie the leaves' records, which link to themselves.
    """
    return [TensorType(x.dtype, (x.dims[0], roots.dims[0], leaves.dims[1]))]


def _contents(table: Tensor) -> Array:
    if (known := table.value.known) is None or known.dtype == object:
        raise ArgumentError(
            "the tables of a TreeEnsemble must be constants", "Pass read-only arrays, or use ge.constant."
        )
    return known


@op([F32, F64])
def TreeEnsemble(
    x: Tensor,
    features: Index,
    thresholds: Tensor,
    children: Index,
    roots: Index,
    leaves: Tensor,
    *,
    combine: str = "add",
) -> Tensor:
    """For each row of `x` and each group of trees, the rows of `leaves` that it reaches, combined in order.

    `roots` is [groups, trees], and the result [rows, groups, width of `leaves`]. Node i leads to `children[i, 0]` if
    `x[row, features[i]] <= thresholds[i]`, and else to `children[i, 1]`. A child is a later node, or -1 - k for leaf
    k, which a root may be too. All but `x` are constants. `combine` is "add", "min" or "max".
    """
    checks.one_of("combine", combine, ("add", "min", "max"))
    for name, table in (("x", x), ("roots", roots), ("leaves", leaves)):
        checks.rank_is(name, table, 2)
    tested, bounds, links, tops, weights = map(_contents, (features, thresholds, children, roots, leaves))
    count, ends = tested.size, len(weights)
    given = (*features.dims, *thresholds.dims, *children.dims)
    guards.require_shape(given, (count, count, count, 2), "each node needs a feature, a threshold and two children")
    guards.require_at_most(count + ends, 2**31 // len(FIELDS), "there are too many nodes and leaves")
    is_backward = (links >= 0) & (links <= np.arange(count)[:, None])
    if is_backward.any() or any(((at < -ends) | (at >= count)).any() for at in (links, tops)):
        raise ArgumentError("a root or a child is neither a later node nor a leaf", "Number the nodes from the top.")
    if (tested < 0).any():
        raise ArgumentError("a node's feature is negative", "Count the columns of x from 0.")
    last = int(tested.max(initial=0))
    guards.require_at_most(last + 1, x.dims[1], f"the trees test feature {last}, but x has {x.dims[1]}")
    nodes = np.zeros((ends + count, len(FIELDS)), I32 if x.dtype == F32 else I64)
    nodes[ends:, FEATURE], nodes[ends:, THRESHOLD] = tested, bounds.view(nodes.dtype)
    nodes[:ends, LEFT:], nodes[ends:, LEFT:] = np.arange(-ends, 0)[:, None], links
    nodes[:, LEFT:] *= len(FIELDS)
    return descend(x, nodes, tops.astype(nodes.dtype) * len(FIELDS), leaves, combine=combine)[0]

"""Tree ensembles, in the form that lists leaves among the nodes and in that of opset 5."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.frontends.onnx.ml import forest, scores
from ge.frontends.onnx.ml.forest import Nodes, Votes
from ge.frontends.onnx.ml.scores import numbers, require
from ge.frontends.onnx.registry import ML, Node, translates
from ge.graph import Array, DType
from ge.graph.dtypes import F32, F64, I64
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import cast

_LEAF = -1
_MODES = {f"BRANCH_{name}": k for k, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])} | {"LEAF": _LEAF}
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # in the order of TreeEnsemble's numbers


def _features(x: Tensor) -> Tensor:
    return scores.rows(x, F64 if x.dtype == F64 else F32)


def _columns(node: Node, count: int, **dtypes: DType) -> list[Array]:
    """Attributes that each have `count` entries."""
    columns = [numbers(node, name, dtype) for name, dtype in dtypes.items()]
    for name, column in zip(dtypes, columns, strict=True):
        require(len(column) == count, f"{name} has {len(column)} entries, not {count}")
    return columns


def _flags(node: Node, name: str, is_test: Array) -> Array:
    """Those of the nodes that test something. A leaf's mean nothing."""
    column = _columns(node, len(is_test), **{name: I64})[0][is_test]
    require(((column == 0) | (column == 1)).all(), f"{name} has an entry that is neither 0 nor 1")
    return column == 1


def _nan_is_true(node: Node, is_test: Array) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _flags(node, name, is_test) if node.get(name) else np.zeros(is_test.sum(), bool)


def _listed(node: Node, x: Tensor, prefix: str, targets: int, combine: str) -> tuple[Tensor, int]:
    """The combined votes, and the number of trees. Each tree starts with its root."""
    require(set(node["nodes_modes"]) <= _MODES.keys(), "a node has an unknown mode")
    modes = np.fromiter(map(_MODES.__getitem__, node["nodes_modes"]), I64)
    kinds = dict.fromkeys([f"nodes_{name}ids" for name in ("tree", "node", "feature", "truenode", "falsenode")], I64)
    trees, ids, features, *children, thresholds = _columns(node, len(modes), **kinds, nodes_values=x.dtype)
    require(len(modes), "there are no trees")
    is_test = modes != _LEAF
    renumbered = np.where(is_test, np.cumsum(is_test) - 1, -np.cumsum(~is_test))

    def key(tree: Array, number: Array) -> Array:
        require(
            max(abs(ids).max(initial=0) for ids in (tree, number)) < 2**31, "the id of a tree or a node is too large"
        )
        return (tree << 32) + number

    known, firsts = np.unique(key(trees, ids), return_index=True)
    require(len(known) == len(ids), "two nodes of a tree have the same id")

    def find(tree: Array, number: Array, subject: str) -> Array:
        at = np.searchsorted(known, wanted := key(tree, number)) % len(known)
        if (lost := np.flatnonzero(known[at] != wanted)).size:
            require(False, f"{subject} names node {number[lost[0]]} of tree {tree[lost[0]]}, which does not exist")
        return renumbered[firsts[at]]

    tests = (column[is_test] for column in (features, modes, thresholds))
    branches = (find(trees[is_test], side[is_test], "a branch") for side in children)
    nodes = Nodes._make([*tests, _nan_is_true(node, is_test), *branches])
    kinds = {f"{prefix}_{name}ids": I64 for name in ("tree", "node", "")} | {f"{prefix}_weights": x.dtype}
    tree, number, target, weights = _columns(node, len(node.get(f"{prefix}_ids", ())), **kinds)
    voters = find(tree, number, "a weight")
    votes = Votes(*(column[voters < 0] for column in (~voters, target, weights)))  # old exporters weigh tests too
    roots = renumbered[np.sort(np.unique(trees, return_index=True)[1])]
    return forest.predicted(x, nodes, roots, votes, int((~is_test).sum()), targets, combine), len(roots)


@translates("TreeEnsembleRegressor", domain=ML)
def tree_regressor(node: Node, x: Tensor) -> Tensor:
    x, aggregate, targets = _features(x), node["aggregate_function"], node["n_targets"]
    checks.one_of("aggregate_function", aggregate, _AGGREGATES)
    checks.positive("n_targets", targets)
    y, trees = _listed(node, x, "target", targets, _AGGREGATES[aggregate])
    y = y / trees if aggregate == "AVERAGE" else y
    if (base := numbers(node, "base_values", x.dtype)).size:
        require(len(base) == targets, f"base_values has {len(base)} entries, not {targets}")
        y = y + base
    return cast(scores.transformed(y, node["post_transform"]), F32)


@translates("TreeEnsembleClassifier", domain=ML)
def tree_classifier(node: Node, x: Tensor) -> tuple[Any, Tensor]:
    x, labels, transform = _features(x), scores.classes(node), node["post_transform"]
    base, voted = numbers(node, "base_values", x.dtype), set(node.get("class_ids", ()))
    require(len(base) in (0, len(labels)) or len(labels) == 2 > len(base), f"base_values has {len(base)} entries")
    if len(labels) != 2 or voted != {0}:
        y, _ = _listed(node, x, "class", len(labels), "add")
        y = y + np.pad(base, (0, len(labels) - len(base))) if base.size else y
        return scores.labelled(node, scores.best(y), labels), cast(scores.transformed(y, transform), F32)
    # With two classes, exporters give only the second's score, and list it under the first.
    score, _ = _listed(node, x, "class", 1, "add")
    score = score + base[0] if base.size else score
    is_probability = bool((numbers(node, "class_weights", x.dtype) >= 0).all())
    chosen = scores.labelled(node, score[:, 0] > 0.5 * is_probability, labels)
    return chosen, cast(scores.of_both_classes(score, transform, is_probability), F32)


@translates("TreeEnsemble", domain=ML)
def tree_ensemble(node: Node, x: Tensor) -> Tensor:
    rows, modes, targets = _features(x), numbers(node, "nodes_modes", I64), node["n_targets"]
    checks.positive("n_targets", targets)
    require(node["aggregate_function"] in range(4), f"aggregate_function cannot be {node['aggregate_function']}")
    require(node["post_transform"] in range(5), f"post_transform cannot be {node['post_transform']}")
    aggregate, count = list(_AGGREGATES)[node["aggregate_function"]], len(modes)
    features, thresholds = _columns(node, count, nodes_featureids=I64, nodes_splits=rows.dtype)
    children, is_test = [], np.ones(count, bool)
    for side in ("true", "false"):
        (ids,) = _columns(node, count, **{f"nodes_{side}nodeids": I64})
        is_leaf = _flags(node, f"nodes_{side}leafs", is_test)
        require(((ids >= 0) & ((ids < count) | is_leaf)).all(), "a child is no node of the ensemble")
        children.append(np.where(is_leaf, ~ids, ids))
    nodes = Nodes(features, modes, thresholds, _nan_is_true(node, is_test), *children)
    nodes = forest.without_sets(nodes, numbers(node, "membership_values", rows.dtype))
    leaves, roots = len(node["leaf_targetids"]), numbers(node, "tree_roots", I64)
    require(roots.size and ((roots >= 0) & (roots < count)).all(), "a root is no node of the ensemble")
    votes = Votes(np.arange(leaves), *_columns(node, leaves, leaf_targetids=I64, leaf_weights=rows.dtype))
    y = forest.predicted(rows, nodes, roots, votes, leaves, targets, _AGGREGATES[aggregate])
    y = y / len(roots) if aggregate == "AVERAGE" else y
    return cast(scores.transformed(y, scores.TRANSFORMS[node["post_transform"]]), x.dtype)

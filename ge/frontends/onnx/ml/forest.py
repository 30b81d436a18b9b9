"""From ONNX's tables of nodes to those of the op TreeEnsemble, whose one test is `feature <= threshold`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ge.es_api import es_all as es
from ge.frontends.onnx.ml.scores import require
from ge.graph import Array
from ge.ops.core import Tensor, guards
from ge.ops.core.primitives import identity_of
from ge.ops.library.basics import reshaped
from ge.support import limits

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)  # as TreeEnsemble numbers them


class Nodes(NamedTuple):
    """The nodes that test something. A child is another of them, or -1 - k for leaf k."""

    features: Array
    modes: Array
    thresholds: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array

    def followed_by(self, more: Iterable[Any]) -> Nodes:
        return Nodes(*(np.append(old, np.asarray(new, old.dtype)) for old, new in zip(self, more, strict=True)))


class Votes(NamedTuple):
    """Each entry gives a target a weight if its leaf is reached."""

    leaves: Array
    targets: Array
    weights: Array


def without_sets(nodes: Nodes, members: Array) -> Nodes:
    """Each test of membership as a binary search that ends in tests of equality. A NaN ends each set of `members`."""
    tests, ends = np.flatnonzero(nodes.modes == MEMBER), np.flatnonzero(np.isnan(members))
    require(len(ends) == len(tests), f"membership_values has {len(ends)} sets, not {len(tests)}")
    nodes, added = Nodes(*map(np.copy, nodes)), list[tuple]()

    def search(test: tuple, values: Array) -> tuple:
        feature, _, _, nan_is_true, *children = test
        if (half := len(values) // 2) == 0:
            return feature, EQ, values[0] if len(values) else np.nan, nan_is_true, *children
        halves = search(test, values[:half]), search(test, values[half:])
        added.extend(halves)
        return feature, LT, values[half], nan_is_true, *(len(nodes.modes) + len(added) - k for k in (2, 1))

    for at, start, end in zip(tests, [0, *(ends + 1)], ends, strict=False):
        top = search(tuple(column[at] for column in nodes), np.unique(members[start:end]))
        for column, entry in zip(nodes, top, strict=True):
            column[at] = entry
    return nodes.followed_by(zip(*added, strict=True)) if added else nodes


def _without_equality(nodes: Nodes) -> Nodes:
    """x == t is x <= t and then x >= t."""
    features, modes, thresholds, nan_is_true, if_true, if_false = nodes
    differs, is_pair = modes == NEQ, modes >= EQ
    if_true, if_false = np.where(differs, if_false, if_true), np.where(differs, if_true, if_false)
    nodes = Nodes(features, np.where(is_pair, GTE, modes), thresholds, nan_is_true & ~differs, if_true, if_false)
    firsts = nodes._replace(
        modes=np.where(is_pair, LEQ, modes), if_true=np.where(is_pair, len(modes) + np.cumsum(is_pair) - 1, if_true)
    )
    return firsts.followed_by(column[is_pair] for column in nodes)


def _as_at_most(nodes: Nodes) -> tuple[Array, Array, Array]:
    """Whether each test is of the negated feature, its threshold and its children. A NaN must fail it."""
    _, modes, thresholds, is_opposite, if_true, if_false = nodes
    is_negated, is_strict = (modes >= GTE) ^ is_opposite, (modes % 2 == 1) ^ is_opposite
    bounds = np.where(is_negated, -thresholds, thresholds)
    with np.errstate(all="ignore"):
        below = np.where(bounds == -np.inf, np.nan, np.nextafter(bounds, bounds.dtype.type(-np.inf)))
    bounds = np.where(is_opposite & np.isnan(bounds), np.inf, np.where(is_strict, below, bounds))
    children = np.where(is_opposite, [if_false, if_true], [if_true, if_false]).T
    return is_negated, bounds.astype(thresholds.dtype), children


def _levels(children: Array) -> list[Array]:
    """The nodes in turns, each after all that lead to it."""
    waiting = np.bincount(children[children >= 0], minlength=len(children))
    levels = [np.flatnonzero(waiting == 0)]
    while levels[-1].size:
        limits.TREE_DEPTH.check(len(levels), "a tree")
        reached = children[levels[-1]]
        reached, counts = np.unique(reached[reached >= 0], return_counts=True)
        waiting[reached] -= counts
        levels.append(reached[waiting[reached] == 0])
    require(not waiting.any(), "the nodes of a tree form a cycle")
    return levels


def _tree_by_tree(children: Array, levels: list[Array]) -> Array:
    """An order of the nodes in which each tree's lie together, level by level."""
    order, tops = np.concatenate(levels), np.zeros(len(children), np.int64)
    tops[levels[0]] = levels[0]
    for level in levels:
        parents, side = np.nonzero(children[level] >= 0)
        np.maximum.at(tops, children[level[parents], side], tops[level[parents]])
    return order[np.argsort(tops[order], kind="stable")]


def _sole_targets(children: Array, levels: list[Array], roots: Array, votes: Votes, leaves: int) -> Array | None:
    """The target of each tree, if none has several, as in a boosted classifier."""
    ends = []
    for sign in (1, -1):  # the greatest target under each node, and the least. The leaves lie at negative indices.
        found = np.full(len(children) + leaves, -np.inf)
        np.maximum.at(found, ~votes.leaves, sign * votes.targets)
        for level in reversed(levels):
            found[level] = found[children[level]].max(1)
        ends.append(sign * found[roots])
    return None if (ends[0] > ends[1]).any() else np.maximum(ends[0], 0).astype(np.int64)


def _grouped(roots: Array, targets: Array, count: int, padding: int) -> Array:
    """A row of roots for each of `count` targets."""
    sizes, order = np.bincount(targets, minlength=count), np.argsort(targets, kind="stable")
    limits.FILLED_BYTES.check(8 * count * int(sizes.max()), "the ensemble")
    table = np.full((count, sizes.max()), padding)
    table[np.arange(sizes.max()) < sizes[:, None]] = roots[order]
    return table


def predicted(x: Tensor, nodes: Nodes, roots: Array, votes: Votes, leaves: int, targets: int, combine: str) -> Tensor:
    """The votes for each row of `x`, combined for each of `targets`. Where there is none, the result is 0."""
    links = np.concatenate([roots, nodes.if_true, nodes.if_false])
    require(((-leaves <= links) & (links < len(nodes.modes))).all(), "a root or a child is no node of the ensemble")
    require(((nodes.modes >= 0) & (nodes.modes < MEMBER)).all(), "a node has an unknown mode")
    require(((votes.targets >= 0) & (votes.targets < targets)).all(), f"a leaf's target is not among the {targets}")
    require(nodes.features.min(initial=0) >= 0, "a node's feature is negative")
    limits.FILLED_BYTES.check(8 * targets, "the ensemble")
    columns = int(nodes.features.max(initial=0)) + 1
    guards.require_at_most(columns, x.dims[1], f"the trees test {columns} features, but X has {x.dims[1]}")
    leaves += 1  # an empty one, for padding
    nodes = _without_equality(nodes)
    is_negated, thresholds, children = _as_at_most(nodes)
    levels = _levels(children)
    sole = _sole_targets(children, levels, roots, votes, leaves)
    roots, width = (roots[None], targets) if sole is None else (_grouped(roots, sole, targets, -leaves), 1)
    limits.FILLED_BYTES.check(leaves * width * x.dtype.itemsize, "the ensemble")
    nothing, combiner = identity_of(combine, x.dtype), {"add": np.add, "min": np.minimum, "max": np.maximum}[combine]
    weights = np.full((leaves, width), nothing, x.dtype)
    combiner.at(weights, (votes.leaves, votes.targets % width), votes.weights)

    order = _tree_by_tree(children, levels)
    places = np.concatenate([np.argsort(order), np.arange(-leaves, 0)]).astype(np.int32)
    x = x if isinstance(x.dims[1], int) and not is_negated.any() else es.Slice(x, [0, 0], [x.shape[0], columns])
    x = es.ConcatD([x, -x], concat_dim=1) if is_negated.any() else x
    features = nodes.features + columns * is_negated
    y = es.TreeEnsemble(
        x, features[order], thresholds[order], places[children[order]], places[roots], weights, combine=combine
    )
    y = reshaped(y, [x.dims[0], targets])
    return y if combine == "add" else es.SelectV2(y == nothing, 0, y)

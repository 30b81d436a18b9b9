"""Nested dicts, lists and tuples of arrays, flattened by optree."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import optree

Structure = optree.PyTreeSpec

_NAMESPACE = "ge"
# A function can see the order of a dict's keys, so that order is part of the structure. This is never undone.
_ordering = ExitStack()
_ordering.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, namespace=_NAMESPACE)


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    return optree.tree_map(function, tree, *others, namespace=_NAMESPACE)


def leaf_names(structure: Structure, stem: str = "") -> list[str]:
    """Such as "params.layers.0.bias"."""
    return [".".join(map(str, (stem, *path) if stem else path)) for path in structure.paths()]

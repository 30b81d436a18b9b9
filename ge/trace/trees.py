"""Nested dicts, lists, tuples and dataclasses of arrays, flattened by optree."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import optree

from ge.support import limits, locks

Structure = optree.PyTreeSpec

_NAMESPACE = "ge"
# optree owns the registered dataclasses and this setting, for the whole process, under ge's namespace.
# A function can see the order of a dict's keys, so that order is part of the structure. This is never undone.
_ordering = ExitStack()
_ordering.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))
_registering = locks.new()


def _is_record(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__array__") and not issubclass(kind, dict)


def _take_apart(record: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
    declared = (field.name for field in dataclasses.fields(record) if hasattr(record, field.name))
    names = tuple(dict.fromkeys((*declared, *getattr(record, "__dict__", ()))))
    return [getattr(record, name) for name in names], names, names


def _put_together(kind: type, names: Any, items: Iterable[Any]) -> Any:
    record: Any = object.__new__(kind)  # __post_init__ has had its effect already
    for name, item in zip(names, items, strict=True):
        object.__setattr__(record, name, item)
    return record


def _register(kind: Any) -> None:
    with _registering:
        if optree.register_pytree_node.get(kind, namespace=_NAMESPACE) is None:
            optree.register_pytree_node(
                kind,
                _take_apart,
                partial(_put_together, kind),
                path_entry_type=optree.GetAttrEntry,
                namespace=_NAMESPACE,
            )


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves and the structure of `tree`. A dataclass is registered as a container when it is first met."""
    while True:
        try:
            leaves, structure = optree.tree_flatten(tree, namespace=_NAMESPACE)
        except RecursionError:
            raise limits.DATA_NESTING.refusal("a list, tuple or dict of arrays") from None
        kinds = set(map(type, leaves))
        if any(hasattr(kind, "_as_tree") for kind in kinds):  # a trace's stand-ins for containers
            tree = structure.unflatten(getattr(type(leaf), "_as_tree", lambda x: x)(leaf) for leaf in leaves)
        elif record := next(filter(_is_record, kinds), None):
            _register(record)
        else:
            return leaves, structure


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves, *map(structure.flatten_up_to, others)))


def describe(structure: Structure) -> str:
    """The structure as text, such as "(*, {'a': *})"."""
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")").removesuffix(f", namespace={_NAMESPACE!r}")


def leaf_names(structure: Structure, stem: str = "") -> list[str]:
    """The path of each leaf, such as "params.layers.0.bias"."""
    paths = ([str(getattr(step, "field", step.entry)) for step in path] for path in structure.accessors())
    return [".".join([stem, *path] if stem else path) for path in paths]


def broadcast_prefix(prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that stands above it. There None is a leaf."""
    values, upper = optree.tree_flatten(prefix, is_leaf=lambda x: x is None, namespace=_NAMESPACE)
    parts = upper.flatten_up_to(map_leaves(lambda leaf: 0, tree))
    return [value for value, part in zip(values, parts, strict=True) for _ in flatten(part)[0]]

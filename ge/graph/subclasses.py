"""Subclasses and imitations of `np.ndarray`. A graph holds only elements, so an array that means more is refused."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.graph.constants import Array

_HARMLESS_CLASSES = (np.ndarray, np.memmap, np.recarray, object)
# What a subclass defines in order to be made, printed and pickled, and to carry attributes of its own.
_HARMLESS_NAMES = frozenset(
    f"__{name}__"
    for names in (
        "new init init_subclass class_getitem doc hash getattribute setattr delattr dir sizeof repr str format",
        "array_finalize array_wrap array_prepare array_priority copy deepcopy reduce reduce_ex getstate setstate",
    )
    for name in names.split()
)


@functools.lru_cache(maxsize=256)
def _changes_meaning(kind: type) -> bool:
    """Whether `kind` is an array class that redefines an operator, a method, indexing or NumPy's functions."""
    if not issubclass(kind, np.ndarray):
        return False
    defined = {name for base in kind.__mro__ if base not in _HARMLESS_CLASSES for name in vars(base)}
    return bool(defined.intersection(dir(np.ndarray)) - _HARMLESS_NAMES)


def _refusal(kind: type, subject: str) -> ArgumentError:
    remedy = "Use .filled(value), and np.where with the mask" if hasattr(kind, "filled") else "Use np.asarray"
    cause = f"{subject} is a {kind.__name__}, whose arithmetic is not that of a plain array"
    return ArgumentError(cause, f"{remedy}, and write out what the class would do.")


def is_foreign_array(x: Any) -> bool:
    """Whether `x` is another library's array, such as a pandas Series."""
    kind = type(x)
    return not issubclass(kind, np.ndarray | np.generic) and hasattr(kind, "__array__") and hasattr(kind, "__add__")


def refuse_foreign_array(x: Any, subject: str = "an operand") -> None:
    """Raise if traced code would compute with another library's array by NumPy's rules."""
    if is_foreign_array(x):
        raise _refusal(x.__class__, subject)


def refuse_subclasses(x: Any, subject: str = "an operand") -> None:
    """Raise if `x`, or anything in its nested lists and tuples, is a masked array, a matrix or the like."""
    level = [x]
    seen: set[int] = set()
    while level:
        kinds: set[Any] = set(map(type, level))
        for kind in filter(_changes_meaning, kinds):
            raise _refusal(kind, subject)
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return
        lists = {id(item): item for item in level if isinstance(item, list | tuple) and id(item) not in seen}
        seen.update(lists)  # a list may hold itself
        level = [item for items in lists.values() for item in items]


def plain_array(x: Any, subject: str = "an operand") -> Array:
    """`np.asarray(x)`, unless that would change what `x` means."""
    if isinstance(x, list | tuple):
        refuse_subclasses(x, subject)
    array = np.asanyarray(x)
    if type(array) is not np.ndarray:
        refuse_subclasses(array, subject)
    return np.asarray(array)

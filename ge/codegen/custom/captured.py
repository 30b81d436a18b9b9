"""The values that a custom kernel reads from outside itself. Numba makes constants of them."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Hashable
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = frozenset({"numba", "numpy", *sys.stdlib_module_names})
_LARGEST_ARRAY = 10**6  # bytes; a kernel that reads a larger one is refused


def is_library(module: str | None) -> bool:
    """Whether Numba has its own forms of a module's functions."""
    return str(module).partition(".")[0] in _LIBRARIES


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that `code`, or a function within it, names."""
    return set(code.co_names).union(*(names_in(item) for item in code.co_consts if isinstance(item, CodeType)))


def snapshot(loops: Any) -> Hashable:
    """A key that changes with any value that `loops` reads, also through the user's functions and modules."""
    seen: set[Hashable] = set()

    def of_names(namespace: dict[str, Any], names: frozenset[str]) -> Hashable:
        if (id(namespace), names) in seen:
            return None
        seen.add((id(namespace), names))
        return tuple(key(namespace[name], names) for name in sorted(names) if name in namespace)

    def key(x: Any, names: frozenset[str]) -> Hashable:
        if isinstance(x, np.ndarray | np.generic) and x.nbytes <= _LARGEST_ARRAY:
            return x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest()
        if isinstance(x, tuple):
            return tuple(key(item, names) for item in x)
        if isinstance(x, ModuleType):
            return x, None if is_library(x.__name__) else of_names(vars(x), names)
        x = x.py_func if type(x).__module__.startswith("numba.") and hasattr(x, "py_func") else x
        if not isinstance(x, FunctionType):
            return repr(x) if isinstance(x, int | float | complex | str | bytes) else id(x)
        if x in seen or is_library(x.__module__):
            return x
        seen.add(x)
        names, held = frozenset(names_in(x.__code__)), list(x.__defaults__ or ())
        for cell in x.__closure__ or ():
            with suppress(ValueError):  # it is not bound yet
                held.append(cell.cell_contents)
        return x, of_names(x.__globals__, names), key(tuple(held), names)

    return key(loops, frozenset())

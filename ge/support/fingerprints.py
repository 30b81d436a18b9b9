"""Hashes of ge's own source, by which stored code is known to be what this installation would make."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterable
from importlib.metadata import version

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def source_files(parts: Iterable[str]) -> list[str]:
    """The files of some modules and packages, which are given by their paths within ge. "" is all of it."""
    found = set()
    for stem in (os.path.join(_PACKAGE, part) for part in parts):
        if os.path.isfile(f"{stem}.py"):
            found.add(f"{stem}.py")
        for folder, inner, names in os.walk(stem):
            inner[:] = [name for name in inner if name != "__pycache__"]
            found.update(os.path.join(folder, name) for name in names if name.endswith(".py"))
    return sorted(found)


@functools.cache
def _digest(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return hashlib.sha256(file.read()).digest()


@functools.cache
def of(parts: tuple[str, ...], libraries: tuple[str, ...] = ("llvmlite", "numba")) -> str:
    """A hash of the source of `parts`, and of the versions of Python and of `libraries`."""
    versions = " ".join([sys.implementation.cache_tag, *map(version, libraries)])
    return hashlib.sha256(b"".join([versions.encode(), *map(_digest, source_files(parts))])).hexdigest()

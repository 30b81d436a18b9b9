"""What a small file may grow into: nodes, as its functions are inlined, and bytes, as its constants are filled in."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ge.graph import DType
from ge.support import limits

# How many times a graph or a function applies each op or function.
Body = Mapping[Any, int]


def check_nodes(model: str, main: Body, functions: Mapping[Any, Body]) -> None:
    """Refuse too many nodes, without inlining: thirty functions that each call the next twice make a billion."""
    counts: dict[Hashable, int] = {}

    def count(body: Body) -> int:
        return min(sum(times * (1 + counts.get(key, 0)) for key, times in body.items()), limits.NODES.most + 1)

    pending = [(key, False) for key in main if key in functions]
    while pending:
        key, is_ready = pending.pop()
        if is_ready:
            counts[key] = count(functions[key])
        elif key not in counts:
            counts[key] = 0  # for a function that calls itself, which its translation refuses
            pending += [(key, True), *((callee, False) for callee in functions[key] if callee in functions)]
    limits.NODES.check(count(main), f"{model}, with its functions and loops expanded,")


class Filling:
    """Counts and limits the bytes of the constants that a file gives only in part, such as sparse ones."""

    def __init__(self, model: str) -> None:
        self._model, self._bytes = model, 0

    def add(self, shape: Sequence[int], dtype: DType) -> None:
        self._bytes += math.prod(shape) * dtype.itemsize
        limits.FILLED_BYTES.check(self._bytes, self._model)

"""Streams of random numbers."""

from __future__ import annotations

import numpy as np

from ge.graph import Array
from ge.host_functions.registry import Run, function


class Seeds:
    """Gives a seed to each op that has none: the system's entropy, until `fix` is called."""

    _source: np.random.RandomState | None = None

    def fix(self, seed: int) -> None:
        self._source = np.random.RandomState(seed % 2**32)

    def take(self) -> int | None:
        return self._source.randint(2**32) if self._source else None


seeds = Seeds()


@function
def draw(*, distribution: str, shape: tuple[int, ...], seed: int | None, run: Run) -> Array:
    state = run.state
    if "stream" not in state:  # NumPy keeps the streams of RandomState the same in every release, unlike Generator's
        state["stream"] = np.random.RandomState(seeds.take() if seed is None else seed % 2**32)
    stream = state["stream"]
    return stream.random_sample(shape) if distribution == "uniform" else stream.standard_normal(shape)

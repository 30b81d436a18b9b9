"""Choosing the next token from its logits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ArgumentError, FormatError
from ge.graph import Array

_COLDEST = 1e-30  # a lower temperature would overflow float32, and is greedy anyway
_BLOCK = 256
_Real = int | float | np.integer | np.floating


class Sampler:
    """Applies the repetition penalty, the temperature, top-k, top-p and min-p, in that order, and draws a token.

    A temperature of 0 is greedy, and a `top_k` of 0 keeps every token. Tokens that tie with the last one kept stay too.
    """

    def __init__(
        self,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        min_p: float = 0.0,
    ) -> None:
        if not (isinstance(temperature, _Real) and 0 <= temperature < math.inf):
            raise ArgumentError(f"temperature is {temperature!r}", "It must be 0 or more.")
        if not (isinstance(top_p, _Real) and 0 < top_p <= 1):
            raise ArgumentError(f"top_p is {top_p!r}", "It must be above 0, and at most 1.")
        if not (isinstance(repetition_penalty, _Real) and 0 < repetition_penalty < math.inf):
            raise ArgumentError(f"repetition_penalty is {repetition_penalty!r}", "It must be above 0.")
        if not (isinstance(min_p, _Real) and 0 <= min_p <= 1):
            raise ArgumentError(f"min_p is {min_p!r}", "It must be from 0 to 1.")
        self._temperature, self._top_p, self._penalty = float(temperature), float(top_p), float(repetition_penalty)
        self._top_k, self._min_p = natural("top_k", top_k), float(min_p)
        self._random = np.random.default_rng(None if seed is None else natural("seed", seed))

    def __call__(self, logits: Array, earlier: Array) -> int:
        """The token to follow the tokens `earlier`."""
        if self._penalty != 1:
            logits, seen = logits.copy(), logits[earlier]
            logits[earlier] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)
        best = int(logits.argmax())
        if not math.isfinite(highest := logits[best]):
            raise FormatError(f"the model gave a logit of {highest}", "Check that its weights are finite.")
        if self._temperature < _COLDEST:
            return best
        tokens = None
        if 0 < self._top_k < logits.size:
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
            logits = logits[tokens]
        with np.errstate(under="ignore", over="ignore"):
            weights = np.exp((logits - highest) * (1 / self._temperature))
        if self._top_p < 1:
            weights *= weights >= _nucleus_floor(weights, self._top_p)
        if self._min_p:
            weights *= weights >= self._min_p  # the likeliest token weighs 1
        chosen = self._draw(weights)
        return chosen if tokens is None else int(tokens[chosen])

    def _draw(self, weights: Array) -> int:
        """Draw a block, and then a token in it, since a running sum over the whole vocabulary is slow."""
        start = _BLOCK * self._pick(np.add.reduceat(weights, np.arange(0, weights.size, _BLOCK)))
        return start + self._pick(weights[start : start + _BLOCK])

    def _pick(self, weights: Array) -> int:
        totals = np.cumsum(weights, dtype=np.float64)
        return int(np.searchsorted(totals, (1 - self._random.random()) * totals[-1]))


def _nucleus_floor(weights: Array, share: float) -> float:
    """The least weight among the fewest that hold `share` of the total."""
    total = float(weights.sum())
    # Those below this bound cannot make up the rest even together, so they need no sorting.
    ranked = np.sort(weights[weights >= (1 - share) * total / weights.size * 0.5])[::-1]
    return float(ranked[np.searchsorted(np.cumsum(ranked[:-1], dtype=np.float64), share * total)])


def natural(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise ArgumentError(f"{name} is {value!r}", "It must be an integer, 0 or more.")
    return int(value)

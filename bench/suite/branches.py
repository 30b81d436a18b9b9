"""A model of many small parallel branches, as in a mixture of experts or a multi-task head."""

from __future__ import annotations

from typing import Any

import numpy as np

import ge
from bench.suite.cases import Array, Call

BRANCHES, DEPTH = 16, 4
SHAPES = [(8, 64), (32, 64), (64, 128)]


def _data(shape: tuple[int, int]) -> tuple[Array, Array]:
    numbers, width = np.random.default_rng(0), shape[1]
    weights = numbers.standard_normal((BRANCHES, DEPTH, width, width), np.float32) / np.float32(width**0.5)
    return numbers.standard_normal(shape, np.float32), weights


def _model(x: Array, weights: Array) -> Array:
    results = []
    for layers in weights:
        y = x
        for w in layers:
            y = np.tanh(y @ w)
        results.append(y)
    return np.concatenate(results)


def in_float64(shape: tuple[int, int]) -> Array:
    return _model(*(array.astype(np.float64) for array in _data(shape)))


def with_ge(shape: tuple[int, int], **options: Any) -> Call:
    x, weights = _data(shape)
    weights.flags.writeable = False
    jitted = ge.jit(lambda x: _model(x, weights), **options)
    return lambda: jitted(x)

"""Random draws. They are host tasks, which no pass folds or merges, so every run draws afresh."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ge.errors import DTypeError
from ge.graph import Array, DType, TensorType, dtypes
from ge.graph.dtypes import short_name
from ge.ops.core import Ints, Tensor, checks, host, op
from ge.ops.core import primitives as p


class Seeds:
    """Gives a seed to each op that has none: the system's entropy, until `fix` is called."""

    _source: np.random.RandomState | None = None

    def fix(self, seed: int) -> None:
        self._source = np.random.RandomState(seed % 2**32)

    def take(self) -> int | None:
        return self._source.randint(2**32) if self._source else None


seeds = Seeds()


@host.function
def draw(*, distribution: str, shape: tuple[int, ...], seed: int | None, run: host.Run) -> Array:
    state = run.state
    if "stream" not in state:  # NumPy keeps the streams of RandomState the same in every release, unlike Generator's
        state["stream"] = np.random.RandomState(seeds.take() if seed is None else seed % 2**32)
    stream = state["stream"]
    return stream.random_sample(shape) if distribution == "uniform" else stream.standard_normal(shape)


def _drawn(distribution: str, shape: Ints, dtype: DType, seed: int | None) -> Tensor:
    checks.shape("shape", shape)
    if dtype not in dtypes.FLOATS:
        raise DTypeError(f"dtype cannot be {short_name(dtype)}", "Use a float dtype.")
    (draws,) = host.call(draw, [], [TensorType(dtypes.F64, shape)], distribution=distribution, shape=shape, seed=seed)
    return p.astype(draws, dtype)


@op()
def RandomUniform(shape: Ints, *, dtype: DType = dtypes.F32, seed: int | None = None) -> Tensor:
    """Draws from 0 up to but without 1, made on the host. With a `seed`, each compiled model repeats one stream."""
    draws = _drawn("uniform", shape, dtype, seed)
    return p.min(draws, 1 - float(ml_dtypes.finfo(dtype).epsneg))  # rounding to `dtype` may have reached 1


@op()
def RandomStandardNormal(shape: Ints, *, dtype: DType = dtypes.F32, seed: int | None = None) -> Tensor:
    """As RandomUniform, from the normal distribution with mean 0 and variance 1."""
    return _drawn("normal", shape, dtype, seed)

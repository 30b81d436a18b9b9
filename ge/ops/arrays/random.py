"""Random draws. They are host tasks, which no pass folds or merges, so every run draws afresh."""

from __future__ import annotations

import ml_dtypes

from ge.errors import DTypeError
from ge.graph import DType, TensorType, dtypes
from ge.graph.dtypes import short_name
from ge.host_functions.random import draw
from ge.ops.core import Ints, Tensor, checks, host, op
from ge.ops.core import primitives as p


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

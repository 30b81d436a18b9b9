"""Casts that keep sizes symbolic, and add no node when they change nothing."""

from __future__ import annotations

from ge.es_api import es_all as es
from ge.frontends import fractions
from ge.graph import dtypes
from ge.graph.dtypes import DType
from ge.ops.core.tensor import Tensor


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    is_rounded = x.dtype in dtypes.FLOATS and dtype in (dtypes.I32, dtypes.I64) and x.value.known is None
    if is_rounded and (ratios := fractions.ratios(x.value)) is not None:
        return es.Sizes(values=[ratio.trunc() for ratio in ratios.flat], shape=ratios.shape, dtype=dtype)
    return es.Cast(x, dst_type=dtype)


def as_float(x: Tensor) -> Tensor:
    """`x` in the dtype that an op of several steps computes in."""
    return cast(x, dtypes.widened(x.dtype) if x.dtype in dtypes.FLOATS else dtypes.F64)

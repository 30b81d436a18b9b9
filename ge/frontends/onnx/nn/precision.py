"""Casts that add no node when they change nothing."""

from __future__ import annotations

from typing import Any

from ge.es_api import es_all as es
from ge.graph import dtypes
from ge.graph.dtypes import DType
from ge.ops.core.tensor import Tensor


def converted(x: Any, dtype: DType) -> Tensor:
    """`x` is a tensor, though NumPy's annotations may call it an array."""
    return x if x.dtype == dtype else es.Cast(x, dst_type=dtype)


def widened(x: Tensor) -> Tensor:
    """Half floats as float32."""
    return converted(x, dtypes.widened(x.dtype))

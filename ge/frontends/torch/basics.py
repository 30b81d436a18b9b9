"""PyTorch's own rules for casts, numbers and tensors of rank 0, which many translators share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import DType, Expr, dtypes
from ge.ops.core import Tensor, as_tensor
from ge.ops.library import basics, requirements
from ge.ops.library.basics import widened


def cast(x: Any, dtype: DType) -> Tensor:
    """A tensor, a number or a size as a tensor of `dtype`. An integer that does not fit wraps, as in PyTorch."""
    if isinstance(x, Expr):
        x = as_tensor(x, dtypes.I64)
    if isinstance(x, Tensor):
        # PyTorch converts a half float to an integer by way of float32, where -1.0 wraps to a byte of 255.
        return basics.cast(widened(x) if dtype in dtypes.INTEGERS else x, dtype)
    with np.errstate(all="ignore"):
        return as_tensor(np.asarray(x).astype(dtype))


def in_one_dtype(x: Tensor, *parameters: Tensor | None) -> list[Any]:
    """`x` and its parameters, all in float32 if a half float comes with float32 parameters."""
    is_mixed = any(item is not None and item.dtype != x.dtype for item in parameters)
    return [widened(item) if is_mixed and item is not None else item for item in (x, *parameters)]


def as_number(x: Any) -> Tensor:
    """A Python number or a size as a tensor of the dtype that holds any of its kind. A tensor stays as it is."""
    if isinstance(x, Tensor):
        return x
    return cast(x, {bool: dtypes.BOOL, float: dtypes.F64, complex: dtypes.C128}.get(type(x), dtypes.I64))


def require_divisor(divisor: Tensor) -> None:
    requirements.nonzero_divisor(divisor, "ZeroDivisionError: a divisor is zero")


def as_vector(x: Tensor) -> Tensor:
    """`x` with at least one axis. PyTorch lets a tensor of rank 0 stand for one that has an axis."""
    return x if x.ndim else es.Reshape(x, [1])

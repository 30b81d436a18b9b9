"""Steps that many translators share. Each adds no node where it would change nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import BoundsError, DivisionByZeroError
from ge.es_api import es_all as es
from ge.frontends import casts
from ge.graph import dtypes
from ge.graph.dims import Dim, Expr
from ge.graph.dtypes import DType
from ge.ops.core.operands import as_tensor
from ge.ops.core.tensor import Tensor
from ge.ops.flow.assertions import require


def cast(x: Any, dtype: DType) -> Tensor:
    """A tensor, a number or a size as a tensor of `dtype`. An integer that does not fit wraps, as in PyTorch."""
    if isinstance(x, Expr):
        x = as_tensor(x, dtypes.I64)
    if isinstance(x, Tensor):
        # PyTorch converts a half float to an integer by way of float32, where -1.0 wraps to a byte of 255.
        return casts.cast(casts.cast(x, dtypes.widened(x.dtype)) if dtype in dtypes.INTEGERS else x, dtype)
    with np.errstate(all="ignore"):
        return as_tensor(np.asarray(x).astype(dtype))


def widened(x: Tensor) -> Tensor:
    return cast(x, dtypes.widened(x.dtype))


def alike(x: Tensor, *parameters: Tensor | None) -> list[Any]:
    """A half float may come with float32 parameters, and is then computed in float32."""
    is_mixed = any(item is not None and item.dtype != x.dtype for item in parameters)
    return [None if item is None else widened(item) if is_mixed else item for item in (x, *parameters)]


def as_number(x: Any) -> Tensor:
    """A Python number or a size as a tensor of the dtype that holds any of its kind. A tensor stays as it is."""
    if isinstance(x, Tensor):
        return x
    return cast(x, dtypes.BOOL if isinstance(x, bool) else dtypes.F64 if isinstance(x, float) else dtypes.I64)


def require_divisor(divisor: Tensor) -> None:
    known = divisor.value.known
    if known is None or known.dtype == object or not known.all():
        require(es.NotEqual(divisor, 0), DivisionByZeroError, "ZeroDivisionError: a divisor is zero")


def require_indices(indices: Tensor, count: Dim, name: str) -> None:
    """For indices that no gather checks, or that one would let count from the end."""
    is_inside = es.LogicalAnd(es.GreaterEqual(indices, 0), es.Less(cast(indices, dtypes.I64), count))
    require(is_inside, BoundsError, f"{name} is out of range: it must be at least 0 and less than {count}")


def filled(shape: Sequence[Dim], value: Any, dtype: DType) -> Tensor:
    return es.Fill(list(shape), cast(value, dtype)) if shape else cast(value, dtype)


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x if x.dims == tuple(shape) else es.Reshape(x, list(shape))


def broadcast(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x if x.dims == tuple(shape) else es.BroadcastTo(x, list(shape))


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else es.Transpose(x, list(order))


def as_vector(x: Tensor) -> Tensor:
    """PyTorch lets a tensor of rank 0 stand for one that has an axis."""
    return x if x.ndim else es.Reshape(x, [1])


def positions(count: Dim, axis: int = 0, rank: int = 1) -> Tensor:
    """0 to `count`, laid along one of `rank` axes."""
    return reshaped(es.Range(np.int64(0), count, 1), [count if k == axis else 1 for k in range(rank)])

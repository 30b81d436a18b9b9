"""Ops that deal with a tensor as a whole: its identity, dtype and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from ge.errors import DTypeError, RangeError
from ge.graph import dtypes
from ge.graph.dims import Dim
from ge.graph.dtypes import DType, short_name
from ge.ops import primitives as p
from ge.ops.operands import Index, as_tensor
from ge.ops.registry import op
from ge.ops.tensor import Tensor


@op()
def Identity(x: Tensor) -> Tensor:
    """`x` itself."""
    return x


@op()
def Cast(x: Tensor, *, dst_type: DType) -> Tensor:
    """`x` converted to `dst_type`, as by NumPy's `astype`."""
    return p.astype(x, dst_type)


@op()
def Sizes(*, values: Sequence[Dim], shape: Sequence[int], dtype: DType = dtypes.I64) -> Tensor:
    """A constant whose `values` may be symbolic sizes. ge makes one wherever such a size is used as a tensor."""
    exact = dtype if dtype == dtypes.I32 else dtypes.I64
    pieces = [p.iota(shape=(1,), value=value, dtype=exact) for value in values] or [as_tensor([], exact)]
    return p.astype(p.reshape(p.concat(pieces, axis=0) if len(pieces) > 1 else pieces[0], shape=shape), dtype)


@op()
def Shape(x: Tensor, *, dtype: DType = dtypes.I32) -> Tensor:
    """The sizes of `x`, as a vector."""
    return Sizes(values=x.dims, shape=[x.ndim], dtype=dtype)


@op()
def Size(x: Tensor, *, dtype: DType = dtypes.I32) -> Tensor:
    """The number of elements of `x`."""
    return Sizes(values=[x.value.type.size], shape=[], dtype=dtype)


@op()
def CheckRange(x: Index, *, dtype: DType) -> Tensor:
    """`x`, which must fit the integer `dtype`. ge applies it to a traced Python int that meets a narrower array."""
    if dtype not in dtypes.INTEGERS:
        raise DTypeError(f"{short_name(dtype)} is not an integer dtype")
    low, high = dtypes.limits(dtype)
    message = f"the Python integer {{value}} does not fit {short_name(dtype)}"
    checked = p.check(p.astype(x, dtypes.I64), low=low, high=min(high, 2**63 - 1), message=message, error=RangeError)
    return p.astype(checked, x.dtype)

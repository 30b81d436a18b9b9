"""Ops that deal with a tensor as a whole: its identity, dtype and sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError, RangeError
from ge.graph import Dim, DType, Value, dtypes
from ge.graph.dtypes import short_name
from ge.graph.ir import Attrs, Operands
from ge.graph.subclasses import plain_array
from ge.ops.core import Handle, Index, Scope, Tensor, as_tensor, checks, op, views
from ge.ops.core import primitives as p
from ge.ops.core.operands import leaves
from ge.ops.core.registry import Composite


class _Literal(Composite):
    """An op whose node is the `Const` that its body makes, so that a graph has one kind of constant."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, function.__name__, dtypes.ALL)

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        return (self.function(**attrs).value,)


@_Literal
def Const(*, value: Any = None) -> Tensor:
    """A constant. An array keeps its dtype, Python numbers become float32, int32 or bool, and None is empty."""
    if any(isinstance(item, Handle) for item in leaves(value)):
        raise ArgumentError("value is traced, so it is not a constant", "Use it as it is.")
    if value is None:
        value = np.empty(0, dtypes.F32)
    return as_tensor(np.asarray(plain_array(value, "the value"), order="C") if isinstance(value, np.ndarray) else value)


@_Literal
def Constant(*, value: Any = None) -> Tensor:
    """The same as Const, and recorded as one."""
    return Const(value=value)


@op()
def StopGradient(x: Tensor) -> Tensor:
    """`x`, which a derivative takes for a constant."""
    return x


@op()
def Identity(x: Tensor) -> Tensor:
    """`x` itself."""
    return x


@op()
def Cast(x: Tensor, *, dst_type: DType) -> Tensor:
    """`x` converted to `dst_type`, as by NumPy's `astype`."""
    return p.astype(x, dst_type)


@op(dtypes.NUMBERS)
def Bitcast(x: Tensor, *, type: DType) -> Tensor:
    """The bits of `x` read as `type`, a dtype of the same width."""
    if type not in dtypes.NUMBERS or type.itemsize != x.dtype.itemsize:
        raise DTypeError(f"its bits cannot be read as {short_name(type)}", "Use a numeric dtype of the same width.")
    return x if type == x.dtype else p.bitcast(x, dtype=type)


@op()
def Sizes(*, values: Sequence[Dim], shape: Sequence[int], dtype: DType = dtypes.I64) -> Tensor:
    """A constant whose `values` may be symbolic sizes. ge makes one wherever such a size is used as a tensor."""
    exact = dtype if dtype == dtypes.I32 else dtypes.I64
    pieces = [p.iota(shape=(1,), value=value, dtype=exact) for value in values] or [as_tensor([], exact)]
    return p.astype(p.reshape(views.joined(pieces, 0), shape=shape), dtype)


@op()
def Shape(x: Tensor, *, dtype: DType = dtypes.I32) -> Tensor:
    """The sizes of `x`, as a vector."""
    checks.index_dtype(dtype)
    return Sizes(values=x.dims, shape=[x.ndim], dtype=dtype)


@op()
def Size(x: Tensor, *, dtype: DType = dtypes.I32) -> Tensor:
    """The number of elements of `x`."""
    checks.index_dtype(dtype)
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

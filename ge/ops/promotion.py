"""Python's operators on tensors, as NumPy's ufuncs: operands are promoted as NumPy 2 does, and a GE op is applied."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import DTypeError
from ge.graph import dtypes
from ge.graph.dtypes import DType, as_dtype, short_name
from ge.ops import elementwise as ew
from ge.ops.graph_ops import Cast
from ge.ops.operands import as_tensor
from ge.ops.tensor import FUNCTIONS, Size, Tensor, is_weak


def _promotion_type(x: Any) -> Any:
    """A dtype, or `int` or `float` for a Python number."""
    if not is_weak(x):
        return x.dtype
    kind = "i" if isinstance(x, Size) else x.dtype.kind if isinstance(x, Tensor) else np.dtype(type(x)).kind
    return {"b": dtypes.BOOL, "i": int, "f": float}[kind]


def convert(x: Any, dtype: DType) -> Tensor:
    """An array, tensor or number as a tensor of `dtype`."""
    tensor = as_tensor(x, dtype)
    return tensor if tensor.dtype == dtype else Cast(tensor, dst_type=dtype)


def promote(ufunc: np.ufunc, *operands: Any) -> list[Tensor]:
    """The operands in the dtypes of the loop that NumPy would choose."""
    operands = tuple(x if is_weak(x) or hasattr(x, "dtype") else np.asarray(x) for x in operands)
    types = [_promotion_type(x) for x in operands]
    if all(isinstance(item, type) for item in types):
        types = [np.dtype(item) for item in types]
    try:
        resolved = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout))
    except TypeError:
        names = " and ".join(item.__name__ if isinstance(item, type) else short_name(item) for item in types)
        raise DTypeError(f"np.{ufunc.__name__} does not take {names}", "Cast the operands first.") from None
    return [convert(x, as_dtype(dtype)) for x, dtype in zip(operands, resolved, strict=False)]


def _register(ufunc: np.ufunc, apply: Callable[..., Tensor]) -> None:
    FUNCTIONS[ufunc] = lambda *operands: apply(*promote(ufunc, *operands))


for _ufunc, _op in {
    np.add: ew.Add,
    np.subtract: ew.Sub,
    np.multiply: ew.Mul,
    np.true_divide: ew.RealDiv,
    np.floor_divide: ew.FloorDiv,
    np.remainder: ew.FloorMod,
    np.power: ew.Pow,
    np.negative: ew.Neg,
    np.absolute: ew.Abs,
    np.invert: ew.Invert,
    np.bitwise_and: ew.BitwiseAnd,
    np.bitwise_or: ew.BitwiseOr,
    np.bitwise_xor: ew.BitwiseXor,
    np.left_shift: ew.LeftShift,
    np.right_shift: ew.RightShift,
    np.equal: ew.Equal,
    np.not_equal: ew.NotEqual,
    np.less: ew.Less,
    np.less_equal: ew.LessEqual,
    np.greater: ew.Greater,
    np.greater_equal: ew.GreaterEqual,
}.items():
    _register(_ufunc, _op)

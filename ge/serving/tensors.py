"""Tensors as servers send them. Neither Triton's Python backend nor Arrow has bfloat16, so float32 stands in for it."""

from __future__ import annotations

from ge.graph import Array, DType
from ge.graph.dtypes import BF16, F32
from ge.graph.signature import TensorSpec


def wire_dtype(dtype: DType) -> DType:
    return F32 if dtype == BF16 else dtype


def received(array: Array, spec: TensorSpec) -> Array:
    return array.astype(spec.dtype, copy=False) if array.dtype == wire_dtype(spec.dtype) else array


def sent(array: Array) -> Array:
    return array.astype(wire_dtype(array.dtype), copy=False)

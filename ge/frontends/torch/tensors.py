"""PyTorch's dtypes, and its tensors as NumPy arrays over the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ge.errors import UnsupportedError
from ge.frontends.torch import internals
from ge.graph import Array, DType, dtypes

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
_TYPE_STRINGS = {theirs: (dtypes.U16 if ours == dtypes.BF16 else ours).str for theirs, ours in _DTYPES.items()}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"ge has no {dtype}")
    return _DTYPES[dtype]


def is_plain(tensor: torch.Tensor) -> bool:
    try:
        check_plain(tensor)
    except UnsupportedError:
        return False
    return True


def check_plain(tensor: torch.Tensor) -> None:
    """Refuse a tensor that is anything but strided CPU memory of one of ge's dtypes."""
    dtype_of(tensor.dtype)
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"a tensor is on the device {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise UnsupportedError("a tensor is not a plain strided one")


class _Memory:
    """Lends a tensor's memory to NumPy. `Tensor.numpy` would forbid resizing the tensor ever after."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._owner = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": _TYPE_STRINGS[tensor.dtype],
            "shape": tuple(tensor.shape),
            "strides": None if tensor.is_contiguous() else tuple(s * tensor.itemsize for s in tensor.stride()),
        }


def as_array(tensor: torch.Tensor) -> Array:
    if not tensor.numel():
        return np.empty(tensor.shape, _DTYPES[tensor.dtype])
    array = np.asarray(_Memory(tensor.resolve_conj() if tensor.is_conj() else tensor))
    return array.view(dtypes.BF16) if tensor.dtype is torch.bfloat16 else array


def as_torch(array: Array) -> torch.Tensor:
    if array.dtype == dtypes.BF16:
        return torch.from_numpy(array.view(dtypes.I16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def memory_order(example: torch.Tensor) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost. Those of size 1, or broadcast, keep their places."""
    sizes, strides = ([_typical(n) for n in numbers] for numbers in (example.shape, example.stride()))
    moving = [axis for axis in range(example.ndim) if sizes[axis] != 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(ordered) if axis in moving else axis for axis in range(example.ndim))


def is_dense(example: torch.Tensor) -> bool:
    """Whether a tensor's elements are known to fill a block of memory, in some order."""
    step = 1
    for axis in reversed(memory_order(example)):
        if not internals.statically_known_true(example.shape[axis] == 1):
            if not internals.statically_known_true(example.stride(axis) == step):
                return False
            step = step * example.shape[axis]
    return True


def is_row_major(example: torch.Tensor) -> bool:
    return memory_order(example) == tuple(range(example.ndim)) and is_dense(example)


def _typical(size: Any) -> int:
    """A size's value in the call that was traced, without making PyTorch guard it."""
    if isinstance(size, int):
        return size
    expr = size.node.expr
    return size.node.hint if size.node.hint is not None else int(expr.subs(dict.fromkeys(expr.free_symbols, 8)))

"""Tensors that give sizes. What is known stays symbolic, and what depends on data is read at run time."""

from __future__ import annotations

from typing import Any

from ge.es_api import es_all as es
from ge.frontends.onnx.registry import as_scalar, ints, number
from ge.graph import dtypes
from ge.graph.ir import Value
from ge.ops.operands import ValueNeededError, as_tensor
from ge.ops.scope import active
from ge.ops.tensor import Tensor, expose

_SAME_ELEMENTS = ("Reshape", "Squeeze", "Unsqueeze", "Identity")


def int64(x: Any) -> Tensor:
    """A tensor of any dtype, or numbers and sizes, as an int64 tensor."""
    tensor = as_tensor(x, dtypes.I64)
    return tensor if tensor.dtype == dtypes.I64 else es.Cast(tensor, dst_type=dtypes.I64)


def positions(count: Any) -> Tensor:
    return es.Range(int64(0), count, 1)


def fixed(size: Any) -> int:
    """A size that must be a number. If it is symbolic, the model specialises on it."""
    return size if isinstance(size, int) else number(int64(size))


def entries(x: Tensor, *, specialize: bool = False) -> list[Any]:
    """The elements of an integer tensor: an int or a size for each that is known, and otherwise a tensor.

    With `specialize`, a tensor that is itself an input of the model is a setting, which the model specialises on.
    """
    if x.value.known is not None or x.dtype not in dtypes.INTEGERS or (specialize and x.value in x.scope.root.inputs):
        return list(ints(x))
    value: Value = x.value
    while value.node.type in _SAME_ELEMENTS:
        value = value.node.inputs[0]
    origin = Tensor(x.scope, value)
    if value.node.type == "ConcatD" and origin.ndim == 1:
        return [entry for piece in value.node.inputs for entry in entries(Tensor(x.scope, piece))]
    if value.type.size == 1:
        return [origin]
    flat = es.Reshape(origin, [-1])
    return [flat[k] for k in range(fixed(origin.size))]


def scalar(entry: Any) -> Tensor:
    """One of `entries` as an int64 scalar."""
    return as_scalar(int64(entry))


def read(entry: Any) -> Any:
    """One of `entries` as a size. Reading one tensor twice gives the same size."""
    if not isinstance(entry, Tensor):
        return entry
    if entry.value.known is not None:
        return ints(entry)[0]
    scope = active()
    if scope.parent is not None:  # a run cannot return to Python from within a branch or a loop
        raise ValueNeededError(entry.value)
    for node in reversed(scope.nodes):
        if node.type == "ReadSize" and node.inputs[0] is entry.value:
            return expose(node.outputs[0].type.shape[0], scope)
    return es.ReadSize(entry).shape[0]


def read_all(x: Tensor, *, specialize: bool = False) -> list[Any]:
    return [read(entry) for entry in entries(x, specialize=specialize)]

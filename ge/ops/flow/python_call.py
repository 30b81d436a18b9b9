"""The op for a call of Python code that `ge.jit` cannot trace. It is a host task, and cannot be saved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ge.graph import Array, TensorType
from ge.host_functions import registry
from ge.ops.core import Other, Tensor, host, op


@registry.function
def call_python(*arrays: Array, call: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
    return call(*arrays)


@op()
def _PythonCall(inputs: list[Other], *, call: Any, types: tuple[TensorType, ...]) -> list[Tensor]:
    """`call(*inputs)`, which gives arrays of these types."""
    return host.call(call_python, inputs, [TensorType(*item) for item in types], call=call)

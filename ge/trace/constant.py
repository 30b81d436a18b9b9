"""`ge.constant`."""

from __future__ import annotations

import weakref
from typing import Any

from ge.graph.subclasses import plain_array
from ge.ops.core import Handle, Tensor, as_tensor, current
from ge.trace.state.recording import Recording
from ge.trace.state.tape import Role


def constant(array: Any) -> Any:
    """`array` as a constant of the graph, with the contents that it has when it is traced. Outside a trace, itself.

    A constant is folded and packed, and no call reads it again. The array must not be changed in place afterwards.
    """
    scope = current()
    recording = scope.root if scope and isinstance(scope.root, Recording) else None
    if recording and (ref := recording.origin(array)) and ref.role is not Role.ARGUMENT:
        if isinstance(array, Tensor) and array.root.value not in recording.feeds:  # it has been updated
            return array
        recording.tape.guard("{}() is {}", weakref.ref(ref.value), ref)
        recording.unchecked = [item for item in recording.unchecked if item[0] is not ref]
        array = ref.value
    if isinstance(array, Handle):
        return array
    array = plain_array(array, "the argument of ge.constant")
    if scope is None:
        return array
    tensor: Tensor = as_tensor(array)
    tensor.read_only = "it is a constant"
    return tensor

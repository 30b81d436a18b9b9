"""Running the host tasks of one run, on the run's own memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ge.device.abi import Slot
from ge.device.runtime.program import HostCall, Program
from ge.errors import GEError
from ge.graph import Array, DType, TensorType, dims
from ge.graph.ir import substitute_attr
from ge.ops.core import host

_LEAST_ADOPTED_BYTES = 1 << 14  # a smaller result is copied sooner


def concrete(tensor_type: TensorType, sizes: Mapping[str, int]) -> tuple[Any, Any]:
    return tuple(dims.evaluate(dim, sizes) for dim in tensor_type.shape), tensor_type.dtype


def array_at(address: int, shape: tuple[int, ...], dtype: DType) -> Array:
    """A writable view of memory that someone else owns."""
    memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


def _can_replace(result: Any, output: Array) -> bool:
    """Whether `result` is like `output`, and has all of its memory to itself."""
    if type(result) is not np.ndarray or result.nbytes < _LEAST_ADOPTED_BYTES or result.dtype != output.dtype:
        return False
    owner = result.base if isinstance(result.base, np.ndarray) else result
    return bool(result.flags.carray and owner.flags.owndata and owner.nbytes == result.nbytes == output.nbytes)


class HostTasks:
    """A result that is an output of the run takes the place of the array in `outputs`, if that is not None."""

    def __init__(
        self, program: Program, slots: Any, outputs: list[Array] | None, threads: int, states: dict[int, dict[str, Any]]
    ) -> None:
        self._program, self._slots, self._outputs, self._threads, self._states = (
            program,
            slots,
            outputs,
            threads,
            states,
        )
        self._held: dict[Any, Any] = {}
        self._ready: dict[int, tuple[Any, Callable[[], None]]] = {}  # by row, since a loop comes to them again

    def run(self, row: int, call: HostCall, sizes: Mapping[str, int]) -> None:
        addresses = [self._slots[slot] for slot in self._program.tasks[row].operands]
        local_sizes = {name: self._slots[slot] for name, slot in call.local_sizes}
        if row not in self._ready or self._ready[row][0] != (addresses, local_sizes):
            self._ready[row] = (addresses, local_sizes), self._bound(row, call, addresses, {**sizes, **local_sizes})
        try:
            self._ready[row][1]()
        except GEError as error:
            if host.takes_run(call.function):  # not the user's own code, whose errors have their places
                error.source = call.source
            raise

    def close(self) -> None:
        self._ready.clear()  # it refers to this object, and so would keep the outputs until a collection

    def _bound(self, row: int, call: HostCall, addresses: list[int], sizes: Mapping[str, int]) -> Callable[[], None]:
        types, count = call.inputs + call.outputs, len(call.inputs)
        arrays = [array_at(at, *concrete(item, sizes)) for at, item in zip(addresses, types, strict=True)]
        inputs, outputs, slots = arrays[:count], arrays[count:], self._program.tasks[row].operands[count:]
        for array in inputs:
            array.flags.writeable = False
        run = host.Run(outputs, self._threads, self._states.setdefault(row, {}), self._held)
        function, gives_own = (
            host.bound(call.function, substitute_attr(call.settings, sizes), run),
            host.takes_run(call.function),
        )

        def apply() -> None:
            for slot, output, result in zip(slots, outputs, function(*inputs), strict=True):
                if result is not output and not (
                    gives_own and _can_replace(result, output) and self._adopt(slot, result)
                ):
                    output[...] = np.asarray(result).reshape(output.shape)

        return apply

    def _adopt(self, slot: int, result: Array) -> bool:
        position = slot - Slot.ARRAYS - len(self._program.inputs)
        if self._outputs is None or not 0 <= position < len(self._outputs):
            return False
        old = self._outputs[position]
        if old.nbytes != result.nbytes or any(np.may_share_memory(result, other) for other in self._outputs):
            return False
        is_alike = (old.shape, old.dtype) == (result.shape, result.dtype)
        self._outputs[position] = result if is_alike else result.reshape(-1).view(old.dtype).reshape(old.shape)
        self._slots[slot] = result.ctypes.data
        return True

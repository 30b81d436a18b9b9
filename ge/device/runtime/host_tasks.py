"""Running the host tasks of one run, on the run's own memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ge.device.abi import Slot
from ge.device.runtime import sharing
from ge.device.runtime.program import HostCall
from ge.errors import GEError
from ge.graph import Array, DType, TensorType, dims
from ge.graph.ir import substitute_attr
from ge.host_functions import registry

_LEAST_ADOPTED_BYTES = 1 << 16  # a smaller result is copied sooner


def concrete(tensor_type: TensorType, sizes: Mapping[str, int]) -> tuple[Any, Any]:
    return tuple(dims.evaluate(dim, sizes) for dim in tensor_type.shape), tensor_type.dtype


def array_at(address: int, shape: tuple[int, ...], dtype: DType) -> Array:
    """A writable view of memory that someone else owns."""
    memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


def _is_whole(result: Any, dtype: DType) -> bool:
    """Whether `result` is a C-contiguous array of `dtype` that has all of its memory to itself."""
    if type(result) is not np.ndarray or result.dtype != dtype or not result.flags.carray:
        return False
    owner = result.base if isinstance(result.base, np.ndarray) else result
    return bool(owner.flags.owndata and owner.nbytes == result.nbytes)


class Prepared:
    """A host task, for given sizes."""

    def __init__(self, executable: Any, row: int, call: HostCall, sizes: Mapping[str, int]) -> None:
        program, self.state = executable.program, executable.host_states.setdefault(row, {})
        self.sizes, self.count, self.takes_run = sizes, len(call.inputs), registry.takes_run(call.function)
        self.function = registry.bound(call.function, substitute_attr(call.settings, sizes))
        slots, types = program.tasks[row].operands, [concrete(item, sizes) for item in call.inputs + call.outputs]
        nbytes = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
        self.arrays = [(slot, *item, ctypes.c_char * n) for slot, item, n in zip(slots, types, nbytes, strict=True)]
        first = Slot.ARRAYS + len(program.inputs)
        # Of each large result that is an output of the whole program: its position there.
        self.positions = {
            k: slot - first
            for k, (slot, n) in enumerate(zip(slots[self.count :], nbytes[self.count :], strict=True))
            if 0 <= slot - first < len(program.outputs) and n >= _LEAST_ADOPTED_BYTES
        }


class HostTasks(registry.Run):
    """The host tasks of one run. If it is given the run's `results`, an array that a task makes may replace one."""

    def __init__(self, executable: Any, prepared: dict[int, Prepared], slots: Any, results: list[Any] | None) -> None:
        super().__init__(executable.pool.threads, {})
        self._executable, self._prepared, self._slots, self._results = executable, prepared, slots, results
        self._released: dict[int, tuple[Any, DType]] = {}

    def run(self, row: int, call: HostCall, sizes: Mapping[str, int]) -> None:
        slots, task = self._slots, self._prepared.get(row)
        if call.local_sizes:
            sizes = {**sizes, **{name: slots[slot] for name, slot in call.local_sizes}}
        if task is None or task.sizes != sizes:
            task = self._prepared[row] = Prepared(self._executable, row, call, dict(sizes))
        arrays = [np.ndarray(shape, dtype, raw.from_address(slots[slot])) for slot, shape, dtype, raw in task.arrays]
        inputs, self.outputs, self._task = arrays[: task.count], arrays[task.count :], task
        self.state = task.state
        try:
            results = task.function(inputs, self)
        except GEError as error:
            if task.takes_run:  # not the user's own code, whose errors have their places
                error.source = call.source
            raise
        for k, (output, result) in enumerate(zip(self.outputs, results, strict=True)):
            if k in self._released:
                self._adopt(k, result, output.dtype, results[:k])
            elif result is not output:
                output[...] = np.asarray(result).reshape(output.shape)

    def for_each(self, function: Callable[[Any], object], items: Sequence[Any]) -> None:
        sharing.for_each(self._executable.pool, function, items)

    def release(self) -> None:
        if self._results is None:
            return
        for k, position in self._task.positions.items():
            old, self._results[position] = self._results[position], None
            self._released[k] = old.shape, old.dtype

    def _adopt(self, k: int, result: Any, dtype: DType, others: Sequence[Any]) -> None:
        if not _is_whole(result, dtype) or any(np.may_share_memory(result, other) for other in others):
            result = np.array(result, dtype, order="C")
        shape, final = self._released.pop(k)
        is_alike = result.shape == shape and dtype == final
        assert self._results is not None
        self._results[self._task.positions[k]] = result if is_alike else result.reshape(-1).view(final).reshape(shape)
        self._slots[self._task.arrays[self._task.count + k][0]] = result.ctypes.data

"""What a session takes and gives, and the times of handing those over."""

from __future__ import annotations

import enum
import sys
import time
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ge.acl import device
from ge.acl.calls import convert
from ge.ais_bench.errors import InferenceError, translated
from ge.graph import Array
from ge.graph.dtypes import BF16, DataType
from ge.graph.subclasses import refuse_subclasses

_NUMBERS = {member.dtype.name: int(member) for member in DataType}
dtype = enum.IntEnum("dtype", _NUMBERS, module="aclruntime")  # type: ignore[misc]


class TensorDesc(NamedTuple):
    """An input or an output. `size` is its most bytes and `realsize` those at the chosen shape, or 0 if unknown."""

    name: str
    datatype: dtype
    format: int
    shape: list[int]
    size: int
    realsize: int


def milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3


class MemorySummary:
    """The milliseconds that this host has taken to hand each tensor to a device, or to take one back."""

    _to_device: ClassVar[list[float]] = []
    _to_host: ClassVar[list[float]] = []

    @staticmethod
    def get_H2D_time_list() -> list[float]:
        return list(MemorySummary._to_device)

    @staticmethod
    def get_D2H_time_list() -> list[float]:
        return list(MemorySummary._to_host)

    @staticmethod
    def reset() -> None:
        MemorySummary._to_device.clear()
        MemorySummary._to_host.clear()


def as_array(given: Any, subject: str) -> Array:
    """The elements of an array, a NumPy scalar or a PyTorch tensor, without a copy."""
    if (torch := sys.modules.get("torch")) and isinstance(given, torch.Tensor):
        if given.device.type != "cpu":
            raise InferenceError(f"{subject} is on {given.device}", "Call its cpu().")
        if given.dtype == torch.bfloat16:
            return given.view(torch.int16).numpy(force=True).view(BF16)
        return given.numpy(force=True)
    if not isinstance(given, np.ndarray | np.generic) or given.dtype.hasobject:
        remedy = "Pass a NumPy array or scalar of numbers, a PyTorch tensor or an aclruntime.Tensor."
        raise InferenceError(f"{subject} cannot be this {type(given).__name__}", remedy)
    refuse_subclasses(given, subject)
    return np.asarray(given)


def upload(array: Array) -> Array:
    """An array as a model reads it. The emulated device computes on the host's memory, so most need no copy."""
    start = time.perf_counter()
    array = np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder(), order="C")
    MemorySummary._to_device.append(milliseconds_since(start))
    return array


def download(array: Array) -> Array:
    start = time.perf_counter()
    array = np.asarray(array, order="C")
    MemorySummary._to_host.append(milliseconds_since(start))
    return array


class Tensor:
    """A copy of an array, on the host or on a device. `np.array` reads one that is on the host."""

    @translated()
    def __init__(self, array: Any) -> None:
        self._array = as_array(array, "a tensor").copy()
        self._device: int | None = None

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @translated()
    def to_device(self, device_id: int) -> None:
        device.check_id(device_id := convert(int, "the device", device_id))
        self._array, self._device = upload(self._array), device_id

    def to_host(self) -> None:
        if self._device is not None:
            self._array, self._device = download(self._array), None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._device is not None:
            raise InferenceError(f"the tensor is on device {self._device}", "Call its to_host() first.")
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)


def result_on(device_id: int, array: Array) -> Tensor:
    tensor = Tensor.__new__(Tensor)
    tensor._array, tensor._device = array, device_id
    return tensor


def feed_for(device_id: int, given: Any, subject: str) -> Array:
    """What a script has passed for an input, as a model on that device reads it."""
    if not isinstance(given, Tensor):
        return upload(as_array(given, subject))
    if given._device not in (None, device_id):
        raise InferenceError(f"{subject} is on device {given._device}", f"Call its to_device({device_id}).")
    return upload(given._array) if given._device is None else given._array

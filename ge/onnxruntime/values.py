"""`OrtValue`, which here wraps an array, and the binding of such values to a session's inputs and outputs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.device.runtime.host_tasks import array_at
from ge.graph import Array, DType, dtypes

# The element types, by their numbers in ONNX's TensorProto: its name for each, and NumPy's.
_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
}
_NUMBERS = {name: number for number, names in _TYPES.items() for name in (f"tensor({names[0]})", names[1])}


def as_dtype(given: Any) -> DType:
    """The dtype for an element type's number, a text such as "tensor(float)", or anything that NumPy takes."""
    number = _NUMBERS.get(given, given) if isinstance(given, str) else given
    if not isinstance(number, int):
        return np.dtype(given)
    if number not in _TYPES:
        raise RuntimeError(f"ge has no tensors of ONNX's element type {number}")
    return np.dtype(object) if _TYPES[number][0] == "string" else dtypes.as_dtype(_TYPES[number][1])


def element_type(dtype: DType) -> int:
    if number := _NUMBERS.get("object" if dtype.kind in "SU" else dtype.name):
        return number
    raise RuntimeError(f"an array of {dtype} cannot be a tensor")


def type_text(dtype: DType) -> str:
    return f"tensor({_TYPES[element_type(dtype)][0]})"


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f"there is no device {device_type!r}: ge runs on the CPU")


class OrtValue:
    """A tensor, which shares the memory of the array that it is made from. A `ZipMap`'s result is a sequence."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _check_device(device_type)
        element_type(numpy_obj.dtype)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(as_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, as_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise RuntimeError("only a tensor can be an array")
        return self.contents

    def update_inplace(self, data: Array | OrtValue) -> None:
        new, old = np.asarray(data), self.numpy()
        if (new.size, new.dtype) != (old.size, old.dtype):
            raise RuntimeError(f"{old.dtype}{list(old.shape)} cannot be updated with {new.dtype}{list(new.shape)}")
        old[...] = new.reshape(old.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_text(self.numpy().dtype)

    def element_type(self) -> int:
        return element_type(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self.contents, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def _at(address: int, shape: Sequence[int], given_type: Any) -> OrtValue:
    """The caller's own memory, which it has to keep alive."""
    dtype = as_dtype(given_type)
    if dtype.hasobject or min(shape, default=0) < 0 or (not address and all(shape)):
        raise RuntimeError(f"there can be no tensor {dtype}{list(shape)} at the address {address}")
    return OrtValue(array_at(address, tuple(shape), dtype) if address else np.empty(shape, dtype))


class IOBinding:
    """Inputs are read where they lie at each run. A result is copied into the memory bound to it, if there is any."""

    def __init__(self, session: Any) -> None:
        self._names = {x.name for x in (*session.get_inputs(), *session.get_overridable_initializers())}
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._names:
            raise RuntimeError(f"the model has no input {name!r}")
        self.inputs[name] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(np.asarray(arr_on_cpu)))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _check_device(device_type)
        self.bind_ortvalue_input(name, _at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self.outputs[name], self._results[name] = None, OrtValue(None)
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to memory needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, _at(buffer_ptr, shape, element_type))

    def deliver(self, results: Sequence[Any]) -> None:
        """Take the results of a run, in the order in which the outputs were bound."""
        for (name, bound), result in zip(self.outputs.items(), results, strict=True):
            if bound is None:
                self._results[name] = OrtValue(result)
            elif bound.shape() != list(np.shape(result)):
                raise RuntimeError(f"output {name} has shape {list(np.shape(result))}, but is bound to {bound.shape()}")
            else:
                bound.update_inplace(result)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.copy(value.contents) for value in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

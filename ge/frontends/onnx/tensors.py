"""ONNX's element types and stored tensors, as NumPy's."""

from __future__ import annotations

import contextlib
import math

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ge.errors import FormatError, GEError, UnsupportedError
from ge.frontends.expansion import Filling
from ge.frontends.findings import EXPORT_AGAIN
from ge.graph import Array, DType, dtypes
from ge.model.serialized import ExternalData

_DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in dtypes.REAL}


def is_supported(element_type: int) -> bool:
    return element_type in _DTYPES


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def dtype_of(element_type: int) -> DType:
    """The dtype that a `TensorProto.DataType` names."""
    if not is_supported(element_type):
        raise UnsupportedError(f"dtype {type_name(element_type)} is not supported")
    return _DTYPES[element_type]


class TensorReader:
    """Reads the tensors of one model."""

    def __init__(self, model: str, external: ExternalData) -> None:
        self._filling = Filling(model)
        self.external = external

    def read(self, tensor: TensorProto | onnx.SparseTensorProto, raw_data: memoryview | None = None) -> Array:
        name = tensor.values.name if isinstance(tensor, onnx.SparseTensorProto) else tensor.name
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            return self._dense(tensor, raw_data) if isinstance(tensor, TensorProto) else self._sparse(tensor)
        except FormatError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, MemoryError) as error:
            raise FormatError(f"the tensor {name!r} is damaged: {error}", EXPORT_AGAIN) from None

    def fetch(self, tensor: TensorProto) -> None:
        """Copy the tensor's external data now, if it has any: the file may have changed by the time it is read."""
        if tensor.data_location == TensorProto.EXTERNAL:
            with contextlib.suppress(GEError, ValueError):  # `read` reports it, if the tensor is needed
                self._external(tensor)

    def _dense(self, tensor: TensorProto, raw_data: memoryview | None) -> Array:
        data = self._external(tensor) if tensor.data_location == TensorProto.EXTERNAL else raw_data
        if data is None:
            return numpy_helper.to_array(tensor)
        if is_supported(tensor.data_type):
            return np.frombuffer(data, dtype_of(tensor.data_type)).reshape(tuple(tensor.dims))
        return numpy_helper.to_array(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data)))

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        if (indices < 0).any():
            raise ValueError("an index is negative")
        self._filling.add(tensor.dims, values.dtype)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        offsets = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.reshape(-1)[offsets] = values
        return dense

    def _external(self, tensor: TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        contents = self.external.read(location, f"the tensor {tensor.name!r}")
        offset = int(entries.get("offset", 0))
        if "length" in entries:
            length = int(entries["length"])
        elif is_supported(tensor.data_type):
            length = math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize
        else:
            length = len(contents) - offset
        if min(offset, length) < 0 or offset + length > len(contents):
            raise FormatError(
                f"the tensor {tensor.name!r} has {length} bytes at offset {offset} of {location}, "
                f"which has {len(contents)} bytes",
                "Check that the file is complete, and belongs to this model.",
            )
        return contents.data[offset : offset + length]

"""The calls at the top of `acl`: initialisation, data buffers, tensor descriptions and error messages."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ge.acl import calls, contexts, device, streams
from ge.acl.calls import Address, FileName, Sizes, Unsigned, item, returns_code, returns_value, returns_with_code
from ge.acl.codes import AclError, Code
from ge.acl.datasets import UNDEFINED, DataBuffer, Layout, TensorDesc, element_size

__all__ = [
    "create_data_buffer",
    "create_tensor_desc",
    "data_type_size",
    "destroy_data_buffer",
    "destroy_tensor_desc",
    "finalize",
    "get_data_buffer_addr",
    "get_data_buffer_size",
    "get_data_buffer_size_v2",
    "get_recent_err_msg",
    "get_soc_name",
    "get_tensor_desc_dim_v2",
    "get_tensor_desc_format",
    "get_tensor_desc_num_dims",
    "get_tensor_desc_size",
    "get_tensor_desc_type",
    "init",
    "update_data_buffer",
]


@returns_code
def init(config_path: Any = None) -> None:
    """Initialise acl. The configuration must be JSON, but has no effect."""
    check_configuration(config_path)
    device.chip(), device.count(), device.shares_memory()  # so that a bad variable is found at once
    contexts.runtime.initialise()


def check_configuration(path: Any) -> None:
    if path is not None and (name := calls.convert(FileName, "config_path", path)):
        try:
            json.loads(Path(name).read_bytes().strip() or "{}")
        except (OSError, ValueError) as error:
            raise AclError(f"cannot read {name} as JSON: {error}", Code.BAD_FILE) from None


@returns_code
def finalize() -> None:
    """Reset every device. Memory, models, streams and events that were never released are a warning."""
    leaks = contexts.runtime.finalise()
    if leaks and not streams.threads.exiting.is_set():  # at exit, destructors run in any order
        calls.warn(f"finalize found leaks. These were never released: {', '.join(leaks)}.")


@returns_value("")
def get_soc_name() -> str:
    return device.chip().name


@returns_value("")
def get_recent_err_msg() -> str:
    """Why this thread's latest failed call failed, or the leaks that `finalize` has found since."""
    return calls.recent.message


@returns_value(0)
def create_data_buffer(pointer: Address, size: Unsigned) -> int:
    return DataBuffer(pointer, size).handle


@returns_code
def destroy_data_buffer(buffer: DataBuffer) -> None:
    buffer.release()


@returns_code
def update_data_buffer(buffer: DataBuffer, pointer: Address, size: Unsigned) -> None:
    buffer.point_at(pointer, size)


@returns_value(0)
def get_data_buffer_addr(buffer: DataBuffer) -> int:
    return buffer.address


@returns_value(0)
def get_data_buffer_size(buffer: DataBuffer) -> int:
    return buffer.size


get_data_buffer_size_v2 = get_data_buffer_size


@returns_value(0)
def create_tensor_desc(dtype: int, dims: Sizes, format: int) -> int:
    if dtype != UNDEFINED:
        element_size(dtype)
    return TensorDesc(Layout(dtype, dims, format)).handle


@returns_code
def destroy_tensor_desc(desc: TensorDesc) -> None:
    desc.release()


@returns_value(0)
def get_tensor_desc_size(desc: TensorDesc) -> int:
    return desc.layout.nbytes


@returns_value(UNDEFINED)
def get_tensor_desc_type(desc: TensorDesc) -> int:
    return desc.layout.dtype


@returns_value(UNDEFINED)
def get_tensor_desc_format(desc: TensorDesc) -> int:
    return desc.layout.format


@returns_value(0)
def get_tensor_desc_num_dims(desc: TensorDesc) -> int:
    return len(desc.layout.dims)


@returns_with_code(0)
def get_tensor_desc_dim_v2(desc: TensorDesc, index: Unsigned) -> int:
    return item(desc.layout.dims, index, "axis")


@returns_value(0)
def data_type_size(dtype: int) -> int:
    return element_size(dtype)

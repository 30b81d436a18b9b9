"""`acl.mdl`: loading, describing and running offline models."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ge import loading
from ge.acl import calls, contexts, memory, ordering
from ge.acl.calls import Address, FileName, Sizes, Unsigned, releases, returns_code, returns_value, returns_with_code
from ge.acl.codes import AclError
from ge.acl.datasets import UNDEFINED, DataBuffer, Dataset, TensorDesc
from ge.acl.interface import Description, Port, dims_dict, index_of
from ge.acl.models import Bundle, LoadedModel

__getattr__ = partial(calls.not_provided, "acl.mdl")

_NO_DIMS = dims_dict("", ())


@returns_with_code(0)
def load_from_file(path: FileName) -> int:
    context = contexts.runtime.current()
    return LoadedModel(loading.load(path), context, "load_from_file").handle


@returns_with_code(0)
def load_from_mem(pointer: Address, size: Unsigned) -> int:
    """Load a model from memory, which is copied, so it may be freed at once."""
    context = contexts.runtime.current()
    model = loading.load_bytes(memory.read(pointer, size, "the model"), trust_code=None)
    return LoadedModel(model, context, "load_from_mem").handle


@releases
def unload(model: LoadedModel) -> None:
    if model.is_bundled:
        raise AclError(f"model {model.handle} is part of a bundle. Call bundle_unload.")
    ordering.shared.check([model.access(writes=True)])
    model.release()


@returns_with_code(0, 0)
def query_size(path: FileName) -> tuple[int, int]:
    """The bytes of the workspace and of the weights."""
    return loading.query_size(path)


@returns_with_code(0)
def bundle_load_from_file(path: FileName) -> int:
    context = contexts.runtime.current()
    return Bundle(loading.load_bundle(path), context).handle


@returns_with_code(0)
def bundle_get_model_num(bundle: Bundle) -> int:
    return len(bundle.models)


@returns_with_code(0)
def bundle_get_model_id(bundle: Bundle, index: Unsigned) -> int:
    return calls.item(bundle.models, index, "model").handle


@releases
def bundle_unload(bundle: Bundle) -> None:
    ordering.shared.check(model.access(writes=True) for model in bundle.models)
    bundle.release()


@returns_value(0)
def create_desc() -> int:
    return Description().handle


@returns_code
def get_desc(desc: Description, model: LoadedModel) -> None:
    desc.filled = model.interface


@returns_code
def destroy_desc(desc: Description) -> None:
    desc.release()


def _input(desc: Description, index: int) -> Port:
    return calls.item(desc.interface.inputs, index, "input")


def _output(desc: Description, index: int) -> Port:
    return calls.item(desc.interface.outputs, index, "output")


@returns_value(0)
def get_num_inputs(desc: Description) -> int:
    return len(desc.interface.inputs)


@returns_value(0)
def get_num_outputs(desc: Description) -> int:
    return len(desc.interface.outputs)


@returns_value(0)
def get_input_size_by_index(desc: Description, index: Unsigned) -> int:
    return _input(desc, index).nbytes


@returns_value(0)
def get_output_size_by_index(desc: Description, index: Unsigned) -> int:
    return _output(desc, index).nbytes


@returns_value(UNDEFINED)
def get_input_data_type(desc: Description, index: Unsigned) -> int:
    return _input(desc, index).layout.dtype


@returns_value(UNDEFINED)
def get_output_data_type(desc: Description, index: Unsigned) -> int:
    return _output(desc, index).layout.dtype


@returns_value(UNDEFINED)
def get_input_format(desc: Description, index: Unsigned) -> int:
    return _input(desc, index).layout.format


@returns_value(UNDEFINED)
def get_output_format(desc: Description, index: Unsigned) -> int:
    return _output(desc, index).layout.format


@returns_value("")
def get_input_name_by_index(desc: Description, index: Unsigned) -> str:
    return _input(desc, index).names[0]


@returns_value("")
def get_output_name_by_index(desc: Description, index: Unsigned) -> str:
    return _output(desc, index).names[0]


@returns_with_code(0)
def get_input_index_by_name(desc: Description, name: str) -> int:
    return index_of(name, desc.interface.inputs, "input")


@returns_with_code(0)
def get_output_index_by_name(desc: Description, name: str) -> int:
    return index_of(name, desc.interface.outputs, "output")


@returns_with_code(_NO_DIMS)
def get_input_dims(desc: Description, index: Unsigned) -> dict[str, Any]:
    port = _input(desc, index)
    return dims_dict(port.names[0], port.layout.dims)


@returns_with_code(_NO_DIMS)
def get_output_dims(desc: Description, index: Unsigned) -> dict[str, Any]:
    port = _output(desc, index)
    return dims_dict(port.names[0], port.layout.dims)


@returns_with_code(_NO_DIMS)
def get_cur_output_dims(desc: Description, index: Unsigned) -> dict[str, Any]:
    return dims_dict(_output(desc, index).names[0], desc.interface.current_outputs[index].dims)


@returns_with_code({"batchCount": 0, "batch": []})
def get_dynamic_batch(desc: Description) -> dict[str, Any]:
    sizes = [gear.values[0] for gear in desc.interface.gears_of("batch")]
    return {"batchCount": len(sizes), "batch": sizes}


@returns_with_code({"hwCount": 0, "hw": []})
def get_dynamic_hw(desc: Description, reserved: int) -> dict[str, Any]:
    sizes = [list(gear.values) for gear in desc.interface.gears_of("image")]
    return {"hwCount": len(sizes), "hw": sizes}


@returns_with_code(0)
def get_input_dynamic_gear_count(desc: Description, reserved: int) -> int:
    return len(desc.interface.gears_of("dims"))


@returns_with_code([])
def get_input_dynamic_dims(desc: Description, reserved: int, count: Unsigned) -> list[dict[str, Any]]:
    gears = desc.interface.gears_of("dims")
    if count < len(gears):
        raise AclError(f"the count is {count}, but the model has {len(gears)} gears")
    return [dims_dict("", gear.all_dims) for gear in gears]


@returns_code
def set_dynamic_batch_size(model: LoadedModel, inputs: Dataset, index: Unsigned, batch: int) -> None:
    model.set_gear(inputs, index, "batch", (batch,))


@returns_code
def set_dynamic_hw_size(model: LoadedModel, inputs: Dataset, index: Unsigned, height: int, width: int) -> None:
    model.set_gear(inputs, index, "image", (height, width))


@returns_code
def set_input_dynamic_dims(model: LoadedModel, inputs: Dataset, index: Unsigned, dims: Any) -> None:
    if not isinstance(dims, Mapping) or "dims" not in dims:
        raise AclError('dims must be a dict such as {"name": "", "dimCount": 2, "dims": [1, 128]}')
    sizes = calls.convert(Sizes, 'dims["dims"]', dims["dims"])
    count = calls.convert(Unsigned, 'dims["dimCount"]', dims.get("dimCount", len(sizes)))
    if count > len(sizes):
        raise AclError(f"dimCount is {count}, but there are only {len(sizes)} dims")
    model.set_gear(inputs, index, "dims", sizes[:count])


@returns_value(0)
def create_dataset() -> int:
    return Dataset().handle


@returns_code
def destroy_dataset(dataset: Dataset) -> None:
    dataset.release()


@returns_with_code(calls.FIRST_ARGUMENT)
def add_dataset_buffer(dataset: Dataset, buffer: DataBuffer) -> int:
    dataset.buffers.append(buffer)
    return dataset.handle


@returns_value(0)
def get_dataset_num_buffers(dataset: Dataset) -> int:
    return len(dataset.buffers)


@returns_value(0)
def get_dataset_buffer(dataset: Dataset, index: Unsigned) -> int:
    return calls.item(dataset.buffers, index, "buffer").handle


@returns_with_code(calls.FIRST_ARGUMENT)
def set_dataset_tensor_desc(dataset: Dataset, desc: TensorDesc, index: Unsigned) -> int:
    """Describe a buffer. The description is copied, so it may be destroyed at once."""
    calls.item(dataset.buffers, index, "buffer")
    dataset.describe(index, desc.layout)
    return dataset.handle


@returns_value(0)
def get_dataset_tensor_desc(dataset: Dataset, index: Unsigned) -> int:
    buffer = calls.item(dataset.buffers, index, "buffer")
    if dataset.awaits_shapes:
        ordering.shared.check([ordering.Access(buffer.address, buffer.size, False, f"the shape of output {index}")])
    return dataset.desc(index).handle


@returns_code
def execute(model: LoadedModel, inputs: Dataset, outputs: Dataset) -> None:
    """Run at once, without waiting for any stream."""
    run, accesses = model.prepare(inputs, outputs, contexts.runtime.current().device)
    ordering.shared.check(accesses)
    run()


@returns_code
def execute_async(model: LoadedModel, inputs: Dataset, outputs: Dataset, stream: Address) -> None:
    found = contexts.runtime.stream(stream)
    found.submit("execute_async", *model.prepare(inputs, outputs, contexts.runtime.current().device))

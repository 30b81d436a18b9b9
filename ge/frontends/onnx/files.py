"""Reading an ONNX model."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from ge.errors import ArgumentError, FormatError
from ge.frontends import formats
from ge.frontends.onnx import declarations, wire
from ge.frontends.onnx.tensors import TensorReader
from ge.graph import Array, dtypes
from ge.graph.constants import freeze
from ge.model.serialized import ExternalData, Serialized
from ge.support import limits

ModelSource = str | os.PathLike[str] | formats.Buffer | Serialized | onnx.ModelProto
RawData = Sequence[memoryview | None]  # of each initializer, if it was taken out of the message


class ModelFile(NamedTuple):
    """A model whose weights have been taken out of its protobuf message, so that they are held only once."""

    name: str
    proto: onnx.ModelProto
    weights: Mapping[str, Array]
    reader: TensorReader
    metadata: Mapping[str, str]
    declared: Mapping[str, Any]


def read_constants(graph: onnx.GraphProto, reader: TensorReader, raw: RawData = ()) -> dict[str, Array]:
    arrays = {tensor.name: reader.read(tensor, data) for tensor, data in itertools.zip_longest(graph.initializer, raw)}
    arrays |= {tensor.values.name: reader.read(tensor) for tensor in graph.sparse_initializer}
    return {name: freeze(array) if array.dtype in dtypes.REAL else array for name, array in arrays.items()}


def load(source: ModelSource) -> ModelFile:
    raw: RawData = ()
    if isinstance(source, onnx.ModelProto):
        model, name, external = source, source.graph.name or "model", ExternalData()
    else:
        source = source if isinstance(source, Serialized) else formats.serialized(source)
        (model, raw), external = _parse(source), source.external
        name = source.path.name if source.path else model.graph.name or "model"
    if not model.graph.output:
        raise FormatError(f"{name} has no graph with outputs", "Check that it is a complete ONNX model.")
    if not model.opset_import:
        raise FormatError(f"{name} names no opset", "Check that it is a complete ONNX model.")
    reader, graph, declared = TensorReader(name, external), model.graph, declarations.of(model)
    if isinstance(source, Serialized) and source.fed:
        raw = _make_inputs(graph, raw, source.fed)
    bare = onnx.GraphProto(name=graph.name, node=graph.node, input=graph.input, output=graph.output)
    proto = onnx.ModelProto(graph=bare, opset_import=model.opset_import, functions=model.functions)
    for value in _fields(proto) if model is not source else ():  # subgraphs are read only when a variant imports them
        if isinstance(value, onnx.TensorProto):
            reader.fetch(value)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return ModelFile(name, proto, read_constants(graph, reader, raw), reader, metadata, declared)


def _make_inputs(graph: onnx.GraphProto, raw: RawData, names: Sequence[str]) -> RawData:
    """Turn the initializers `names` into inputs, and give the raw data of the others."""
    if unknown := set(names) - {tensor.name for tensor in graph.initializer}:
        raise ArgumentError(f"the model has no initializer {min(unknown)!r}")
    listed, kept = {value.name for value in graph.input}, list(raw)
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in names:
            if tensor.name not in listed:
                graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            del graph.initializer[position], kept[position]
    return kept


def serialize(model: ModelFile) -> Serialized:
    """Bytes from which `load` gives the same graph. Its weights are external data, which protobuf does not limit."""
    proto, external = copy.deepcopy(model.proto), {}
    for tensor in [value for value in _fields(proto) if isinstance(value, onnx.TensorProto)]:
        for entry in tensor.external_data:
            if entry.key == "location" and entry.value in model.reader.external.contents:
                external[f"file {entry.value}"] = model.reader.external.contents[entry.value]
                entry.value = f"file {entry.value}"
    for name, array in model.weights.items():
        if array.dtype not in dtypes.REAL:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            continue
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = proto.graph.initializer.add(name=name, data_type=kind, dims=array.shape, data_location="EXTERNAL")
        tensor.external_data.add(key="location", value=f"weight {name}")
        external[f"weight {name}"] = np.ravel(array).view(dtypes.U8)
    return Serialized(Path(model.name), proto.SerializeToString(), ExternalData(None, external))


def _parse(source: Serialized) -> tuple[onnx.ModelProto, RawData]:
    subject = source.path or formats.IN_MEMORY
    try:
        model, raw = wire.parse(memoryview(source.data))
        limits.NODES.check(len(model.graph.node), str(subject))
        if model.HasField("graph") and _has_sound_text(model):
            return model, raw
    except DecodeError:
        pass
    raise formats.mismatch(subject, source.data, formats.ONNX)


def _fields(message: Message) -> Iterator[Message | str | bytes]:
    """Each message and string within `message`, at any depth."""
    pending = [message]
    while pending:
        for field, value in pending.pop().ListFields():
            if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):
                items = [value] if isinstance(value, Message | str | bytes) else value
                pending += items if field.type == field.TYPE_MESSAGE else ()
                yield from items


def _has_sound_text(model: Message) -> bool:
    """Whether every string is UTF-8. Protobuf accepts one that is not, and hands it over as bytes."""
    return not any(isinstance(value, bytes) for value in _fields(model))

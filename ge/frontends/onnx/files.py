"""Reading an ONNX model."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message

from ge.errors import FormatError
from ge.frontends import formats
from ge.frontends.onnx import wire
from ge.frontends.onnx.tensors import TensorReader
from ge.graph import Array, dtypes
from ge.graph.constants import freeze
from ge.support import limits

ModelSource = str | os.PathLike[str] | onnx.ModelProto
RawData = Sequence[memoryview | None]  # of each initializer, if it was taken out of the message


class ModelFile(NamedTuple):
    """A model whose weights have been taken out of its protobuf message, so that they are held only once."""

    name: str
    proto: onnx.ModelProto
    weights: Mapping[str, Array]
    reader: TensorReader


def read_constants(graph: onnx.GraphProto, reader: TensorReader, raw: RawData = ()) -> dict[str, Array]:
    arrays = {tensor.name: reader.read(tensor, data) for tensor, data in itertools.zip_longest(graph.initializer, raw)}
    arrays |= {tensor.values.name: reader.read(tensor) for tensor in graph.sparse_initializer}
    return {name: freeze(array) if array.dtype in dtypes.REAL else array for name, array in arrays.items()}


def load(source: ModelSource) -> ModelFile:
    raw: RawData = ()
    if isinstance(source, onnx.ModelProto):
        model, name, folder = source, source.graph.name or "model", None
    else:
        (model, raw), name, folder = _parse(Path(source)), Path(source).name, Path(source).parent
    if not model.graph.output:
        raise FormatError(f"{name} has no graph with outputs", "Check that it is a complete ONNX model.")
    if not model.opset_import:
        raise FormatError(f"{name} names no opset", "Check that it is a complete ONNX model.")
    reader, graph = TensorReader(name, folder), model.graph
    bare = onnx.GraphProto(name=graph.name, node=graph.node, input=graph.input, output=graph.output)
    proto = onnx.ModelProto(graph=bare, opset_import=model.opset_import, functions=model.functions)
    for value in _fields(proto) if folder else ():  # subgraphs are read only when a variant imports them
        if isinstance(value, onnx.TensorProto):
            reader.fetch(value)
    return ModelFile(name, proto, read_constants(graph, reader, raw), reader)


def _parse(path: Path) -> tuple[onnx.ModelProto, RawData]:
    data = formats.read(path)
    try:
        model, raw = wire.parse(memoryview(data))
        limits.NODES.check(len(model.graph.node), str(path))
        if model.HasField("graph") and _has_sound_text(model):
            return model, raw
    except DecodeError:
        pass
    raise formats.mismatch(path, data, formats.ONNX)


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

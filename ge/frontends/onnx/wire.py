"""Taking the weights out of a serialised model before protobuf parses it, since protobuf would copy them twice."""

from __future__ import annotations

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError("a number has no end")


def _fields(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """The tag of each field of a message, where the field starts, where its contents start, and where it ends."""
    end = 0
    while (start := end) < len(data):
        tag, contents = _varint(data, start)
        if tag & 7 == _DELIMITED:
            length, contents = _varint(data, contents)
            end = contents + length
        elif tag & 7 == _VARINT:
            _, end = _varint(data, contents)
        else:
            end = contents + _FIXED_BYTES.get(tag & 7, len(data))
        if end > len(data):
            raise DecodeError("a field has no end")
        yield tag, start, contents, end


def _split(data: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without one of its fields, and the contents of each occurrence of that field."""
    kept, taken, after = [], [], 0
    for tag, start, contents, end in _fields(data):
        if tag == number << 3 | _DELIMITED:
            kept.append(data[after:start])
            taken.append(data[contents:end])
            after = end
    return b"".join([*kept, data[after:]]), taken


def parse(data: memoryview) -> tuple[ModelProto, list[memoryview | None]]:
    """The model, whose graph's initializers lack their `raw_data`, and that of each as a part of `data`."""
    rest, graphs = _split(data, ModelProto.GRAPH_FIELD_NUMBER)
    model, raw = ModelProto.FromString(rest), []
    for graph in graphs:
        rest, tensors = _split(graph, GraphProto.INITIALIZER_FIELD_NUMBER)
        model.graph.MergeFromString(rest)
        for tensor in tensors:
            rest, contents = _split(tensor, TensorProto.RAW_DATA_FIELD_NUMBER)
            model.graph.initializer.add().MergeFromString(rest)
            raw.append(contents[-1] if contents else None)
    return model, raw

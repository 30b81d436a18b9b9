"""Reading a GraphDef, in binary or as text."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from ge.errors import FormatError
from ge.frontends import formats
from ge.frontends.expansion import Filling
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.tensorflow import graphs
from ge.frontends.tensorflow.graphs import Block, FrozenGraph, Function, Node, Nodes, Ref
from ge.frontends.tensorflow.messages import DATA_TYPES, REFERENCE, GraphDef
from ge.graph import Array, DType, dtypes
from ge.graph.constants import freeze
from ge.support import limits

_DTYPES = {dtype.name: dtype for dtype in dtypes.REAL} | {"half": dtypes.F16, "float": dtypes.F32, "double": dtypes.F64}
_VALUE_FIELDS = {  # by dtype. The narrower integers are in int_val.
    **{_DTYPES[name]: f"{name}_val" for name in ("float", "double", "half", "bool", "int64", "uint32", "uint64")},
    dtypes.BF16: "half_val",
}
_FILL_LIMIT = 1 << 20  # elements: a larger constant of one value is not expanded

# A function's nodes refer to outputs by name. Any op that is not here has one, which may be a list.
_STATISTICS = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
_OUTPUT_NAMES: Mapping[str, Sequence[str]] = {
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _STATISTICS),
    "Merge": ("output", "value_index"),
    "Switch": ("output_false", "output_true"),
    "TensorArrayV3": ("handle", "flow"),
    "TopKV2": ("values", "indices"),
    "Unique": ("y", "idx"),
}


def read(path: Path) -> FrozenGraph:
    data = formats.read(path)
    graph_def = _parsed(data)
    if graph_def is None or not graph_def.node or not all(node.name and node.op for node in graph_def.node):
        raise formats.mismatch(path, data, formats.GRAPH_DEF)
    return decode(graph_def, path.name)


def _parsed(data: bytes) -> Any:
    if formats.identify(data) not in (None, formats.GRAPH_DEF):
        return None
    try:
        return GraphDef.FromString(memoryview(data))
    except DecodeError:
        pass
    try:
        return text_format.Parse(str(data, json.detect_encoding(data[:4])), GraphDef(), allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError):
        return None


def decode(graph_def: Any, name: str) -> FrozenGraph:
    limits.NODES.check(len(graph_def.node), name)
    library, filling = graph_def.library.function, Filling(name)
    output_names = {f.signature.name: [arg.name for arg in f.signature.output_arg] for f in library}
    functions = {f.signature.name: _function(f, {**_OUTPUT_NAMES, **output_names}, filling) for f in library}
    return FrozenGraph(
        name, Nodes(_node(node, ref_of, filling) for node in graph_def.node), functions, graph_def.versions.producer
    )


def ref_of(text: str) -> Ref:
    """The tensor that "node" or "node:index" names."""
    node, colon, index = text.rpartition(":")
    return Ref(node, int(index)) if colon and index.isdecimal() else Ref(text)


def _function(function: Any, output_names: Mapping[str, Sequence[str]], filling: Filling) -> Function:
    ops = {node.name: node.op for node in function.node_def}

    def resolve(text: str) -> Ref:
        """The tensor that "parameter" or "node:output:index" names."""
        place, index = ref_of(text)
        node, _, output = place.partition(":")
        names = output_names.get(ops.get(node, ""), ())
        return Ref(node, index + (names.index(output) if output in names else 0))

    returned, signature = {entry.key: entry.value for entry in function.ret}, function.signature
    parameters = tuple(Ref(arg.name) for arg in signature.input_arg)
    results = tuple(resolve(returned.get(arg.name, arg.name)) for arg in signature.output_arg)
    stand_ins = [Node(ref.node, "Placeholder", (), {}) for ref in parameters]
    nodes = Nodes([*stand_ins, *(_node(n, resolve, filling) for n in function.node_def)])
    # A function from before there were control outputs runs every node that has an effect.
    effects = [] if "Switch" in ops.values() else [node.name for node in nodes.all if node.op == "Assert"]
    return Function(nodes, Block(parameters, results, (*(entry.value for entry in function.control_ret), *effects)))


def _node(node: Any, resolve: Callable[[str], Ref], filling: Filling) -> Node:
    try:
        given = {entry.key: entry.value for entry in node.attr if not entry.key.startswith("_")}  # a tool's own notes
        attributes = {key: _attribute(value, filling) for key, value in given.items() if value.WhichOneof("value")}
    except FormatError:
        raise
    except (ValueError, OverflowError, MemoryError) as error:
        raise FormatError(f"node {node.name} has a malformed constant ({error})", EXPORT_AGAIN) from None
    inputs = tuple(resolve(text) for text in node.input if not text.startswith("^"))
    return Node(node.name, node.op, inputs, attributes, tuple(text[1:] for text in node.input if text.startswith("^")))


def _attribute(attribute: Any, filling: Filling) -> Any:
    if (kind := attribute.WhichOneof("value")) != "list":
        return _value(kind, getattr(attribute, kind), filling)
    return tuple(_value(field.name, item, filling) for field, items in attribute.list.ListFields() for item in items)


def _value(kind: str, value: Any, filling: Filling) -> Any:
    match kind:
        case "s":
            return value.decode(errors="replace")
        case "type":
            return _dtype(value)
        case "shape":
            return None if value.unknown_rank else [dim.size if dim.size >= 0 else None for dim in value.dim]
        case "tensor":
            return _tensor(value, filling)
        case "func":
            return graphs.FunctionName(value.name)
        case "placeholder":
            return graphs.Inherited(value)
    return value


def _dtype(number: int) -> DType | graphs.Foreign:
    name = DATA_TYPES[number % REFERENCE] if number % REFERENCE < len(DATA_TYPES) else f"number {number}"
    return _DTYPES.get(name, graphs.Foreign(name))


def _tensor(tensor: Any, filling: Filling) -> Array | graphs.Foreign | graphs.Text:
    dtype, shape = _dtype(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
    if isinstance(dtype, graphs.Foreign):
        return graphs.Text(b" ".join(tensor.string_val).decode(errors="replace")) if dtype.name == "string" else dtype
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    if content := tensor.tensor_content:
        return freeze(np.frombuffer(content, dtype).reshape(shape))
    listed = getattr(tensor, _VALUE_FIELDS.get(dtype, "int_val")) or [0]
    values = np.array(listed).astype(np.uint16).view(dtype) if dtype in dtypes.HALVES else np.array(listed, dtype)
    size = math.prod(shape)
    if len(values) == 1 and size > _FILL_LIMIT:
        return np.broadcast_to(values[0], shape)
    if len(values) < size:
        filling.add(shape, dtype)
    # The last value repeats to the end.
    return freeze(np.pad(values, (0, max(size - len(values), 0)), "edge")[:size].reshape(shape))

"""What an ONNX model says of itself and of its inputs and outputs. It need not be true."""

from __future__ import annotations

from typing import Any

import onnx

from ge.frontends.onnx.tensors import type_name

_OVERRIDABLE_SINCE = 4  # the IR version. Before it, every initializer had to be listed among the inputs.
_NO_NAME = ("", "?", "-1", "None")  # what exporters write for a size that has none


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """A number, a name or None for each axis; None if the rank is not given."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [_declared_size(dim) for dim in value.type.tensor_type.shape.dim]


def _declared_size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if dim.dim_param in _NO_NAME else str(dim.dim_param)


def _type_text(declared: onnx.TypeProto) -> str:
    """A type as ONNX's schemas spell it."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(declared.optional_type.elem_type)})"
        case "map_type":
            return f"map({type_name(declared.map_type.key_type)},{_type_text(declared.map_type.value_type)})"
    return f"tensor({type_name(declared.tensor_type.elem_type)})"


def of(model: onnx.ModelProto) -> dict[str, Any]:
    """The model's header, and a [name, type, shape] for each input, output and initializer that a run may replace."""
    graph = model.graph
    constants = {*(x.name for x in graph.initializer), *(x.values.name for x in graph.sparse_initializer)}
    sides = {
        "inputs": [value for value in graph.input if value.name not in constants],
        "outputs": graph.output,
        "overridable": [x for x in graph.input if x.name in constants and model.ir_version >= _OVERRIDABLE_SINCE],
    }
    header = {
        "producer_name": model.producer_name,
        "graph_name": graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": graph.doc_string,
        "version": model.model_version if model.HasField("model_version") else None,
    }
    return header | {
        key: [[x.name, _type_text(x.type), declared_shape(x)] for x in side] for key, side in sides.items()
    }

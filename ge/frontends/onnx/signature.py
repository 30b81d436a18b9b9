"""A model's inputs and outputs, as its file and the options together give them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx

from ge.errors import ArgumentError, FormatError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.inputs import Input, resolved_types
from ge.frontends.onnx.declarations import declared_shape
from ge.frontends.onnx.structure import name_of
from ge.frontends.onnx.tensors import dtype_of
from ge.frontends.onnx.text import is_text
from ge.graph import TensorType
from ge.graph.dtypes import I64
from ge.graph.names import suggestion
from ge.options import Options
from ge.options.spelling import Names


def input_types(inputs: Sequence[onnx.ValueInfoProto], options: Options) -> dict[str, TensorType]:
    if untyped := [value.name for value in inputs if not value.type.tensor_type.elem_type]:
        raise FormatError(f"input {untyped[0]} has no type", EXPORT_AGAIN)
    declared = [
        Input(v.name, I64 if is_text(v) else dtype_of(v.type.tensor_type.elem_type), declared_shape(v)) for v in inputs
    ]
    return resolved_types(declared, options)


def resolved_out_nodes(graph: onnx.GraphProto, given: Collection[str], out_nodes: Sequence[str]) -> tuple[str, ...]:
    """`out_nodes`, with each name as the model has it."""
    results = ((name, f"{name_of(node)}:{k}") for node in graph.node for k, name in enumerate(node.output) if name)
    return Names([*given, *(name for pair in results for name in pair)]).find_all(out_nodes) if out_nodes else ()


def output_tensors(graph: onnx.GraphProto, given: Collection[str], out_nodes: Sequence[str]) -> list[str]:
    """The tensors that `out_nodes` names, each as itself or as "node:index"; by default, the graph's outputs."""
    if not out_nodes:
        return [value.name for value in graph.output]
    tensors = {*given, *(name for node in graph.node for name in node.output if name)}
    nodes = {name_of(node): node for node in graph.node}

    def find(entry: str) -> str:
        if entry in tensors:
            return entry
        name, _, index = entry.rpartition(":")
        if name not in nodes or not index.isdecimal():
            choices = [*(f"{name}:0" for name in nodes), *tensors]
            remedy = suggestion(entry, choices, 'Write "node:index", or the name of a tensor.')
            raise ArgumentError(f"out_nodes names {entry!r}, which is not in the model", remedy)
        if not any(nodes[name].output[int(index) : int(index) + 1]):
            raise ArgumentError(f"out_nodes names {entry!r}, but node {name} has no output {index}", "Count from 0.")
        return nodes[name].output[int(index)]

    return [find(entry) for entry in out_nodes]

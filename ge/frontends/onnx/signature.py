"""A model's inputs and outputs, as its file and the options together give them."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence

import onnx

from ge.errors import ArgumentError, FormatError, ShapeError
from ge.frontends.onnx.structure import name_of
from ge.frontends.onnx.tensors import dtype_of
from ge.graph.dims import Dim, Symbol
from ge.graph.ir import TensorType
from ge.options import Options

_NO_NAME = ("", "?", "-1", "None")  # what exporters write for a size that has none
_RESERVED = ("@", "$", "?", "#")  # the compiler's own symbols start with these


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """A number, a name or None for each axis; None if the rank is not given."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in _NO_NAME else str(dim.dim_param))
        for dim in value.type.tensor_type.shape.dim
    ]


def input_types(inputs: Sequence[onnx.ValueInfoProto], options: Options) -> dict[str, TensorType]:
    overrides = options.input_shape
    has_own_gears = options.gears is not None and options.gears.kind == "dims"  # each open axis has, that is
    names = [value.name for value in inputs]
    if unknown := [name for name in overrides if name not in names]:
        raise ArgumentError(f"the model has no input {unknown[0]!r}", f"Its inputs are {', '.join(names)}.")
    if len(set(names)) < len(names):
        raise FormatError("two of the model's inputs have one name", "Export the model again.")
    shapes = {value.name: _checked_shape(value, overrides.get(value.name)) for value in inputs}
    # A size that the option gives a name in one input holds in the inputs that the option leaves out.
    bound = {d: n for name in overrides for d, n in zip(shapes[name], overrides[name], strict=True) if n >= 0}
    taken = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    symbols: dict[object, Symbol] = {}

    def symbol(key: object, name: str) -> Symbol:
        if key not in symbols:
            while name.startswith(_RESERVED) or (name != key and name in taken):
                name = f"_{name}"
            taken.add(name)
            symbols[key] = Symbol(name)
        return symbols[key]

    def size(name: str, axis: int, declared: int | str | None) -> Dim:
        if name in overrides and overrides[name][axis] >= 0:
            return overrides[name][axis]
        # Exporters reuse a name for axes that need not be equal, such as a height and a width.
        is_own = declared in shapes[name][:axis] or (has_own_gears and name in overrides and declared in symbols)
        if isinstance(declared, str) and not is_own:
            return bound[declared] if declared in bound and name not in overrides else symbol(declared, declared)
        return (
            declared if isinstance(declared, int) and name not in overrides else symbol((name, axis), f"{name}_{axis}")
        )

    return {
        value.name: TensorType(
            dtype_of(value.type.tensor_type.elem_type),
            tuple(size(value.name, axis, declared) for axis, declared in enumerate(shapes[value.name])),
        )
        for value in inputs
    }


def _checked_shape(value: onnx.ValueInfoProto, override: Sequence[int] | None) -> list[int | str | None]:
    shape = declared_shape(value)
    if not value.type.tensor_type.elem_type:
        raise FormatError(f"input {value.name} has no type", "Export the model again.")
    if shape is None and override is None:
        raise ShapeError(f"the model gives no rank for input {value.name}", "Give input_shape, with -1 for open sizes.")
    if shape is not None and override is not None and len(shape) != len(override):
        raise ShapeError(f"input {value.name} has rank {len(shape)}, but input_shape gives it {list(override)}")
    return [None] * len(override or ()) if shape is None else shape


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
            nearest = difflib.get_close_matches(entry, [*(f"{name}:0" for name in nodes), *sorted(tensors)], n=1)
            remedy = f"Did you mean {nearest[0]}?" if nearest else 'Write "node:index", or the name of a tensor.'
            raise ArgumentError(f"out_nodes names {entry!r}, which is not in the model", remedy)
        if not any(nodes[name].output[int(index) : int(index) + 1]):
            raise ArgumentError(f"out_nodes names {entry!r}, but node {name} has no output {index}", "Count from 0.")
        return nodes[name].output[int(index)]

    return [find(entry) for entry in out_nodes]

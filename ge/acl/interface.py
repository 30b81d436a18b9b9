"""A model's inputs, outputs and gears, as pyACL shows them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from ge.acl.codes import AclError, Code
from ge.acl.datasets import FORMATS, Layout
from ge.acl.handles import Resource
from ge.graph import TensorType, Value, dims
from ge.graph.dtypes import DataType
from ge.graph.signature import sizes_from
from ge.model.model import Model

GEAR_INPUT = "ascend_mbatch_shape_data"
_NUMBERS = {member.dtype: int(member) for member in DataType}


class Gear(NamedTuple):
    values: tuple[int, ...]
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]

    @property
    def all_dims(self) -> tuple[int, ...]:
        return tuple(size for layout in self.inputs for size in layout.dims)


class Port(NamedTuple):
    """An input or an output. It answers to any of its `names`, and shows the first."""

    names: tuple[str, ...]
    layout: Layout
    nbytes: int


def dims_dict(name: str, sizes: tuple[int, ...]) -> dict[str, Any]:
    return {"name": name, "dimCount": len(sizes), "dims": list(sizes)}


def index_of(name: str, ports: Sequence[Port], side: str) -> int:
    for position in (0, -1, 1):  # a port's shown name and its tensor's name come before another's `node:index`
        for index, port in enumerate(ports):
            if position < len(port.names) and port.names[position] == name:
                return index
    raise AclError(f"the model has no {side} {name!r}. Its {side}s are {', '.join(port.names[0] for port in ports)}.")


def _layout(tensor_type: TensorType, format_name: str, sizes: Mapping[str, int]) -> Layout:
    shape = (dims.substitute(dim, sizes) for dim in tensor_type.shape)
    return Layout(
        _NUMBERS[tensor_type.dtype], tuple(dim if isinstance(dim, int) else -1 for dim in shape), FORMATS[format_name]
    )


def _output_names(value: Value, tensor_name: str, out_node: str) -> tuple[str, ...]:
    """The names that an output answers to. `out_node` is the entry of `out_nodes` that asked for it, if any did."""
    if re.fullmatch(r".+:[0-9]+", out_node, re.DOTALL):
        return out_node, tensor_name
    # The ops that only change a result's dtype carry its node's name, but not its index.
    while value.node.type in ("Cast", "ClipByValue") and value.node.inputs[0].node.name == value.node.name:
        value = value.node.inputs[0]
    place = f"{value.node.name}:{value.index}"
    return f"{place}:{tensor_name}", place, tensor_name


def _largest(layouts: list[Layout]) -> Layout:
    return max(layouts, key=lambda layout: layout.nbytes)


def layouts_at(model: Model, sizes: Mapping[str, int], values: tuple[int, ...] = ()) -> Gear:
    """The model's layouts at these sizes, as the gear that `values` name."""
    names, declared = [spec.name for spec in model.inputs], model.options.input_format
    images = {block.input_name(names) for block in model.options.insert_op_conf}

    def format_of(name: str, rank: int) -> str:
        return "NHWC" if name in images else declared if len(declared) == rank else "ND"

    inputs = (_layout(v.type, format_of(v.node.name, len(v.type.shape)), sizes) for v in model.outline.inputs)
    outputs = model.variant_at(sizes).outline.outputs  # a gear's variant may broadcast to other sizes
    return Gear(values, tuple(inputs), tuple(_layout(v.type, "ND", sizes) for v in outputs))


def _greatest_sizes(model: Model) -> dict[str, int]:
    """The most that each open size may be, if a range limits it on any input."""
    shapes, sizes = model.options.greatest_shapes([spec.name for spec in model.inputs]), dict[str, int]()
    for spec in model.inputs:
        for dim, high in zip(spec.shape, shapes.get(spec.name, ()), strict=False):
            if isinstance(dim, str):
                sizes[dim] = min(high, sizes.get(dim, high))
    return sizes


class Interface:
    """A model's ports and gears. It does not refer to the model, so a description keeps no unloaded one in memory."""

    def __init__(self, model: Model) -> None:
        graph, options = model.outline, model.options
        self.gear_kind = options.gears.kind if options.gears else None
        pairs = zip(options.gears.values if options.gears else (), model.gear_shapes(), strict=True)
        self.gears = [layouts_at(model, sizes_from(graph, shapes), values) for values, shapes in pairs]
        self.declared = layouts_at(model, {})
        every = self.gears or [self.declared]
        self.largest = max(every, key=lambda gear: sum(layout.nbytes for layout in gear.inputs))
        limits = _greatest_sizes(model)
        self.inputs = []
        for index, value in enumerate(graph.inputs):
            greatest = _largest([_layout(value.type, "ND", limits), *(gear.inputs[index] for gear in self.gears)])
            self.inputs.append(Port((value.node.name,), self.declared.inputs[index], greatest.nbytes))
        if self.gears:
            selector = Layout(DataType.DT_INT64.value, (len(self.largest.values),), FORMATS["ND"])
            self.inputs.append(Port((GEAR_INPUT,), selector, selector.nbytes))
        self.outputs = []
        for index, (name, out_node) in enumerate(zip_longest(graph.output_names, options.out_nodes, fillvalue="")):
            layout = _largest([gear.outputs[index] for gear in every])
            self.outputs.append(Port(_output_names(graph.outputs[index], name, out_node), layout, layout.nbytes))
        self.current_outputs = self.largest.outputs  # at the latest gear that was set, or from the latest run

    def gears_of(self, kind: str) -> list[Gear]:
        return self.gears if kind == self.gear_kind else []

    def find_gear(self, kind: str, given: tuple[int, ...]) -> Gear:
        """The gear that a script names: by its batch size, its height and width, or all the inputs' dims."""
        if kind != self.gear_kind:
            has = f"its gears are of {self.gear_kind}" if self.gears else "it has no gears"
            raise AclError(f"the model has no {kind} gears: {has}", Code.NOT_DYNAMIC)
        gears = {gear.all_dims if kind == "dims" else gear.values: gear for gear in self.gears}
        if given not in gears:
            choices = ", ".join(str(list(key)) for key in gears)
            raise AclError(f"{list(given)} is not one of the model's {kind} gears: {choices}", Code.NOT_A_GEAR)
        return gears[given]


class Description(Resource):
    noun = "a model description"
    filled: Interface | None = None

    @property
    def interface(self) -> Interface:
        if self.filled is None:
            raise AclError("the description is empty. Fill it with get_desc.")
        return self.filled

"""A graph of public ops as JSON: the durable part of an `.om` file. docs/om.md is the specification."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict

from ge.codegen.custom.code import Code
from ge.errors import UnsupportedError
from ge.graph import CONST, DATA, Expr, Graph, Node, Symbol, Value, dims
from ge.graph.ir import Guard, Operand, map_operands
from ge.model.om import manifest
from ge.model.om.manifest import Count, Json, checked, dtype_named, known
from ge.model.om.plain_forms import (
    decode_dim,
    decode_error,
    decode_type,
    encode_dim,
    encode_error,
    encode_source,
    encode_type,
)
from ge.model.om.reapplying import classified_guards
from ge.ops.core.operands import leaves
from ge.ops.core.registry import Composite, public_ops
from ge.ops.flow.custom_call import CustomCall
from ge.support import limits

_FLOATS = {name: float(name) for name in ("inf", "-inf", "nan")}


def _stored_ops() -> Mapping[str, Composite]:
    """The ops that a file may hold, since every later release keeps them."""
    return public_ops() | {CustomCall.name: CustomCall}


def encode(graph: Graph, number_of: Callable[[Any], int]) -> manifest.Graph:
    """The graph as a file holds it. `number_of` gives the place of a constant or a `Code` in the file's lists."""
    guards = [
        manifest.Guard(
            encode_dim(g.margin), g.claim, encode_source(g.source), encode_error(g.error), bool(g.is_implied)
        )
        for g in classified_guards(graph)
    ]
    hints = {name: int(size) for name, size in graph.hints.items()}
    fusion: Any = graph.fusion_summary or UNSET
    body = asdict(_encode_body(graph, number_of))
    body |= {"metadata": dict(graph.metadata) or UNSET, "declared": dict(graph.declared) or UNSET}
    return manifest.Graph(**body, guards=guards, hints=hints, replayable=graph.is_replayable, fusion=fusion)


def _encode_body(graph: Graph, number_of: Callable[[Any], int]) -> manifest.Subgraph:
    numbers = {value: n for n, value in enumerate(value for node in graph.nodes for value in node.outputs)}
    ops = _stored_ops()

    def attribute(attr: Any) -> Any:
        attr = attr.item() if isinstance(attr, np.generic) else attr
        if isinstance(attr, float) and not math.isfinite(attr):
            return {"float": str(attr)}
        if attr is None or isinstance(attr, int | float | str):
            return attr
        if isinstance(attr, tuple | list):
            return list(map(attribute, attr))
        if isinstance(attr, np.dtype):
            return {"dtype": attr.name}
        if isinstance(attr, Expr):
            return {"size": encode_dim(attr)}
        if isinstance(attr, Graph):
            return {"graph": _encode_body(attr, number_of)}
        return {"code" if isinstance(attr, Code) else "weight": number_of(attr)}

    def node_form(node: Node) -> manifest.Node:
        op = ops.get(node.type)
        if node.op is not DATA and op is None:
            raise UnsupportedError(f"node {node.name} cannot be saved: {node.type} is not a public op", "Use es ops.")
        operands = zip(op.inputs if op else (), map_operands(numbers.__getitem__, node.operands), strict=True)
        return manifest.Node(
            op=node.type,
            name=node.name,
            inputs={spec.name: operand for spec, operand in operands if operand is not None},
            attrs={name: attribute(attr) for name, attr in node.attrs.items()},
            outputs=[encode_type(value.type) for value in node.outputs],
            source=encode_source(node.source),
        )

    inputs, outputs = ([numbers[value] for value in side] for side in (graph.inputs, graph.outputs))
    return manifest.Subgraph(graph.name, list(map(node_form, graph.nodes)), inputs, outputs, graph.output_names)


def decode(form: manifest.Graph, constants: Sequence[Any], code: Sequence[Code] = ()) -> Graph:
    """The graph as the file states it, with no op applied. Its constants hold whatever `constants` does."""
    guards = tuple(
        Guard(decode_dim(g.margin), g.claim, g.source, decode_error(g.error), None if g.implied is UNSET else g.implied)
        for g in form.guards
    )
    body = _decode_body(form, constants, code)
    body.fusion_summary = cast(Json, form.fusion or {})
    body.metadata, body.declared = form.metadata or {}, form.declared or {}
    _check_interface(body, guards)
    return replace(body, guards=guards, hints=dict(form.hints), is_replayable=form.replayable)


def _numbered(items: Sequence[Any], kind: str, number: int) -> Any:
    if number >= len(items):
        raise ValueError(f"{kind} {number} is used where only {len(items)} are defined")
    return items[number]


def _decode_body(form: manifest.Subgraph, constants: Sequence[Any], code: Sequence[Code], nesting: int = 0) -> Graph:
    limits.SUBGRAPH_NESTING.check(nesting, "its graph")
    limits.NODES.check(len(form.nodes), "its graph")
    values: list[Value] = []
    value, ops = partial(_numbered, values, "value"), _stored_ops()
    kinds: Mapping[str, Callable[[Any], Any]] = {
        "float": lambda name: known(_FLOATS, name, "float"),
        "dtype": dtype_named,
        "size": decode_dim,
        "graph": lambda body: _decode_body(
            checked(body, manifest.Subgraph, "a subgraph"), constants, code, nesting + 1
        ),
        "weight": lambda number: _numbered(constants, "weight", checked(number, Count, "a weight's number")),
        "code": lambda number: _numbered(code, "code", checked(number, Count, "a code's number")),
    }

    def attribute(attr: Any) -> Any:
        if not isinstance(attr, manifest.OBJECTS):
            return tuple(map(attribute, attr)) if isinstance(attr, list) else attr
        if len(attr) != 1:
            raise ValueError(f"{attr!r:.60} is not an attribute")
        ((kind, content),) = attr.items()
        return known(kinds, kind, "kind of attribute")(content)

    def operand(given: Any) -> Operand:
        return tuple(map(value, given)) if isinstance(given, list) else None if given is None else value(given)

    nodes = []
    for item in form.nodes:
        for name, given in item.inputs.items():  # msgspec would not say which input it is
            if (least := min(given, default=0) if isinstance(given, list) else given) < 0:
                raise ValueError(f"in node {item.name}, inputs.{name} is {least}, not a number from 0 up")
        attrs = {name: attribute(attr) for name, attr in item.attrs.items()}
        node = Node(DATA, item.name, (), attrs, item.source)
        types = map(decode_type, item.outputs)
        node.outputs = tuple(Value(node, index, tensor_type) for index, tensor_type in enumerate(types))
        if item.op != DATA.name:
            op = _checked_op(ops, item.op, node, item.inputs)
            node.op = CONST if op.name == CONST.name else op
            node.operands = tuple(operand(item.inputs.get(spec.name)) for spec in op.inputs)
            # An attribute that the op has gained since takes its default.
            defaults = {name: parameter.default for name, parameter in op.attributes.items()}
            node.attrs = op._attrs(defaults | attrs)  # noqa: SLF001
        values += node.outputs
        nodes.append(node)
    inputs, outputs = tuple(map(value, form.inputs)), tuple(map(value, form.outputs))
    if Counter(x.node for x in inputs) != Counter(node for node in nodes if node.op is DATA for _ in node.outputs):
        raise ValueError(f"the inputs of graph {form.name} are not its Data nodes")
    if len(form.output_names) != len(outputs):
        raise ValueError(f"graph {form.name} has {len(outputs)} outputs, and {len(form.output_names)} names")
    return Graph(form.name, inputs, tuple(nodes), outputs, form.output_names)


def _checked_op(ops: Mapping[str, Composite], op_name: str, node: Node, inputs: Json) -> Composite:
    """The op called `op_name`, if it takes the arguments that the node gives it."""
    if (op := ops.get(op_name)) is None:
        raise UnsupportedError(f"it uses the op {op_name}, which this release lacks", "Upgrade ge.")
    specs = {spec.name: spec for spec in op.inputs}
    if unknown := [*(inputs.keys() - specs.keys()), *(node.attrs.keys() - op.attributes.keys())]:
        cause = f"it gives {op_name} the argument {min(unknown)}, which this release lacks"
        raise UnsupportedError(cause, "Upgrade ge.")
    for name, parameter in op.signature.parameters.items():
        if name not in inputs and name not in node.attrs and parameter.default is parameter.empty:
            raise ValueError(f"node {node.name} has no {name}")
        if name in inputs and isinstance(inputs[name], list) != specs[name].is_list:
            must = "must" if specs[name].is_list else "must not"
            raise ValueError(f"the input {name} of node {node.name} {must} be a list")
    if op is CustomCall:  # whose attributes no op checks
        code, kinds, shapes = (node.attrs[name] for name in ("code", "dtypes", "shapes"))
        stated = tuple(value.type for value in node.outputs)
        if not isinstance(code, Code) or (kinds, shapes) != tuple(zip(*stated, strict=True)):
            raise ValueError(f"node {node.name} has no code, or its attributes do not describe its outputs")
    return op


def _check_interface(graph: Graph, guards: Sequence[Guard]) -> None:
    """Check that a run can find each input by name, and each size that does not depend on data in an input's shape."""
    if len({value.node.name for value in graph.inputs}) < len(graph.inputs):
        raise ValueError("two inputs have one name")
    given = {dim for value in graph.inputs for dim in value.type.shape if isinstance(dim, Expr)}
    if odd := [dim for dim in given if not isinstance(dim, Symbol) or dim.name.startswith(dims.RESERVED)]:
        raise ValueError(f"an input has the size {odd[0]}")
    used: list[Any] = [guard.margin for guard in guards]
    for node in graph.walk():
        used += leaves([*node.attrs.values(), *(value.type.shape for value in node.outputs)])
    if unknown := [symbol.name for symbol in dims.symbols(*used) - given if not dims.depends_on_data(symbol)]:
        raise ValueError(f"no input has the size {min(unknown)}")

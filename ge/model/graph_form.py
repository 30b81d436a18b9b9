"""A graph of public ops as JSON: the durable part of an `.om` file. docs/om.md is the specification."""

from __future__ import annotations

import functools
import math
import ntpath
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ge import errors
from ge.codegen.custom_code import Code
from ge.errors import GEError, Source, UnsupportedError
from ge.graph import dims
from ge.graph.dims import Dim, Expr, Symbol
from ge.graph.ir import Graph, Guard, Node, Operand, TensorType, Value, map_operands
from ge.model.arrays import DTYPES, Json
from ge.ops import interpreter
from ge.ops.custom import CustomOp
from ge.ops.operands import OPS
from ge.ops.registry import Composite
from ge.ops.scope import Mode, Scope, suspended

_OPERATORS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": dims.floordiv,
    "%": dims.mod,
    "min": dims.minimum,
    "max": dims.maximum,
}


def encode_dim(dim: Dim) -> Any:
    """A number, a name, or a list of an operator and its operands."""
    if not isinstance(dim, Expr):
        return int(dim)
    if isinstance(dim, Symbol):
        return dim.name
    if isinstance(dim, dims.Call):
        return [dim.operator, encode_dim(dim.left), encode_dim(dim.right)]
    return ["+", *(["*", factor, *map(encode_dim, atoms)] if atoms else factor for atoms, factor in dim.terms)]


def as_tuples(form: Any) -> Any:
    return tuple(map(as_tuples, form)) if isinstance(form, list) else form


def decode_dim(form: Any) -> Dim:
    return form if isinstance(form, int) else _expression(as_tuples(form))


@functools.lru_cache(maxsize=1 << 12)
def _expression(form: Any) -> Dim:
    if isinstance(form, str):
        return Symbol(form)
    return functools.reduce(_OPERATORS[form[0]], map(decode_dim, form[1:]))


def encode_source(source: Source | None) -> Any:
    """Only the file's base name, so that nothing tells of the machine that saved it."""
    return source and [ntpath.basename(source.file), source.line, source.function]


def encode_error(error: type[GEError]) -> str:
    return next(base.__name__ for base in error.__mro__ if getattr(errors, base.__name__, None) is base)


def decode_error(name: str) -> type[GEError]:
    error = getattr(errors, name)
    if not issubclass(error, GEError):
        raise ValueError(f"{name} is not an error")
    return error


def encode(graph: Graph, number_of: Callable[[Any], int]) -> Json:
    """`number_of` gives a constant's place in the file's list of weights, and a `Code`'s in that of code."""
    guards = [
        {"margin": encode_dim(margin), "claim": claim, "source": encode_source(source), "error": encode_error(error)}
        for margin, claim, source, error in graph.guards
    ]
    hints = {name: int(size) for name, size in graph.hints.items()}
    form = _encode_body(graph, number_of) | {"guards": guards, "hints": hints, "replayable": graph.is_replayable}
    return form | ({"fusion": graph.fusion_summary} if graph.fusion_summary else {})


def _encode_body(graph: Graph, number_of: Callable[[Any], int]) -> Json:
    numbers = {value: n for n, value in enumerate(value for node in graph.nodes for value in node.outputs)}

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

    def node_form(node: Node) -> Json:
        op = OPS.get(node.type)
        if node.type != "Data" and not isinstance(op, Composite):
            raise UnsupportedError(f"node {node.name} cannot be saved: {node.type} is not a public op", "Use es ops.")
        operands = zip(op.inputs if op else (), map_operands(numbers.__getitem__, node.operands), strict=True)
        return {
            "op": node.type,
            "name": node.name,
            "inputs": {spec.name: operand for spec, operand in operands if operand is not None},
            "attrs": {name: attribute(attr) for name, attr in node.attrs.items()},
            "outputs": [[v.type.dtype.name, list(map(encode_dim, v.type.shape))] for v in node.outputs],
            "source": encode_source(node.source),
        }

    return {
        "name": graph.name,
        "nodes": list(map(node_form, graph.nodes)),
        "inputs": [numbers[value] for value in graph.inputs],
        "outputs": [numbers[value] for value in graph.outputs],
        "output_names": graph.output_names,
    }


def decode(form: Json, constants: Sequence[Any], code: Sequence[Code] = ()) -> Graph:
    """The graph as the file states it, with no op applied. Its constants hold whatever `constants` does."""
    guards = tuple(
        Guard(decode_dim(g["margin"]), g["claim"], g["source"] and Source(*g["source"]), decode_error(g["error"]))
        for g in form["guards"]
    )
    body = _decode_body(form, constants, code)
    body.fusion_summary = {name: dict(counts) for name, counts in dict(form.get("fusion", {})).items()}
    return replace(body, guards=guards, hints=dict(form["hints"]), is_replayable=form["replayable"])


def _decode_body(form: Json, constants: Sequence[Any], code: Sequence[Code]) -> Graph:
    values: list[Value] = []
    kinds: Mapping[str, Callable[[Any], Any]] = {
        "float": float,
        "dtype": DTYPES.__getitem__,
        "size": decode_dim,
        "graph": partial(_decode_body, constants=constants, code=code),
        "weight": constants.__getitem__,
        "code": code.__getitem__,
    }

    def attribute(attr: Any) -> Any:
        if isinstance(attr, dict):
            ((kind, content),) = attr.items()
            return kinds[kind](content)
        return tuple(map(attribute, attr)) if isinstance(attr, list) else attr

    def operand(given: Any) -> Operand:
        return tuple(values[n] for n in given) if isinstance(given, list) else None if given is None else values[given]

    nodes = []
    for item in form["nodes"]:
        attrs = {name: attribute(attr) for name, attr in item["attrs"].items()}
        node = Node(item["op"], item["name"], (), attrs, item["source"] and Source(*item["source"]))
        if node.type != "Data":
            op = _public_op(node.type, [*item["inputs"], *attrs])
            node.operands = tuple(operand(item["inputs"].get(spec.name)) for spec in op.inputs)
            # An attribute that the op has gained since takes its default.
            node.attrs = op._attrs({name: parameter.default for name, parameter in op.attributes.items()} | attrs)
        types = (TensorType(DTYPES[dtype], tuple(map(decode_dim, shape))) for dtype, shape in item["outputs"])
        node.outputs = tuple(Value(node, index, tensor_type) for index, tensor_type in enumerate(types))
        values += node.outputs
        nodes.append(node)
    inputs, outputs = (tuple(values[n] for n in form[side]) for side in ("inputs", "outputs"))
    return Graph(form["name"], inputs, tuple(nodes), outputs, tuple(form["output_names"]))


def _public_op(name: str, arguments: Sequence[str]) -> Composite:
    op = OPS.get(name)
    if not isinstance(op, Composite) or isinstance(op, CustomOp):
        raise UnsupportedError(f"it uses the op {name}, which this release lacks", "Upgrade ge.")
    if unknown := [argument for argument in arguments if argument not in op.signature.parameters]:
        raise UnsupportedError(f"it gives {name} the argument {unknown[0]}, which this release lacks", "Upgrade ge.")
    return op


def variant(stated: Graph, sizes: Mapping[str, int]) -> Graph:
    """A replayable graph, for sizes that break guards of its ops. Any other guard must still hold."""
    of_ops = {guard.margin for guard in reapply(replace(stated, guards=())).guards}
    kept = tuple(guard for guard in stated.guards if guard.margin not in of_ops)
    for guard in kept:
        if all(symbol.name in sizes for symbol in dims.symbols(guard.margin)) and not guard.holds(sizes):
            raise guard.failure(sizes)
    return reapply(replace(stated, guards=kept, hints=sizes))


def reapply(stated: Graph) -> Graph:
    """A decoded graph with each op applied again, so that its types are those that this release infers."""
    # The names of sizes that depend on data are the release's own choice, so the guards' are translated.
    guarded = dims.symbols(*(guard.margin for guard in stated.guards))
    origins: dict[Symbol, tuple[Value, int]] = {}
    for value in (value for node in stated.nodes for value in node.outputs):
        for axis, dim in enumerate(value.type.shape):
            if isinstance(dim, Symbol) and dim in guarded:
                origins.setdefault(dim, (value, axis))
    with suspended(), Scope(Mode.RECORD, hints=stated.hints) as scope:
        inputs = [scope.add_input(value.node.name, value.type) for value in stated.inputs]
        wanted = replace(stated, outputs=(*stated.outputs, *(value for value, _ in origins.values())))
        results = interpreter.replay(scope, wanted, inputs, {})
    outputs, carriers = results[: len(stated.outputs)], results[len(stated.outputs) :]
    sizes = {s.name: value.type.shape[axis] for (s, (_, axis)), value in zip(origins.items(), carriers, strict=True)}
    guards = (guard._replace(margin=dims.substitute(guard.margin, sizes)) for guard in stated.guards)
    scope.guards = {guard.margin: guard for guard in guards} | scope.guards
    graph = scope.finish(stated.name, outputs, stated.output_names)
    graph.fusion_summary = stated.fusion_summary
    graph.is_replayable, graph.rebuild = stated.is_replayable, partial(variant, graph) if stated.is_replayable else None
    return graph

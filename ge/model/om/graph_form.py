"""A graph of public ops as JSON: the durable part of an `.om` file. docs/om.md is the specification."""

from __future__ import annotations

import functools
import math
import ntpath
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ge import errors
from ge.codegen.custom.code import Code
from ge.errors import GEError, Source, UnsupportedError
from ge.graph import dims
from ge.graph.dims import Dim, Expr, Symbol
from ge.graph.ir import Graph, Guard, Node, Operand, TensorType, Value, map_operands
from ge.graph.operators import CONST, DATA
from ge.model.om.arrays import DTYPES, Json
from ge.ops.core import interpreter
from ge.ops.core.operands import leaves
from ge.ops.core.registry import Composite, public_ops
from ge.ops.core.scope import Mode, Scope, suspended
from ge.ops.flow.custom_call import CustomCall
from ge.support import limits

OPERATORS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": dims.floordiv,
    "%": dims.mod,
    "min": dims.minimum,
    "max": dims.maximum,
}


def _stored_ops() -> Mapping[str, Composite]:
    """The ops that a file may hold, since every later release keeps them."""
    return public_ops() | {CustomCall.name: CustomCall}


def _depends_on_data(dim: Dim) -> bool:
    return any(symbol.name.startswith("?") for symbol in dims.symbols(dim))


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
    return functools.reduce(OPERATORS[form[0]], map(decode_dim, form[1:]))


def encode_source(source: Source | None) -> Any:
    """Only the file's base name, so that nothing tells of the machine that saved it."""
    return source and [ntpath.basename(source.file), source.line, source.function]


def decode_source(form: Any) -> Source | None:
    return form and Source(*form)


def encode_error(error: type[GEError]) -> str:
    return next(base.__name__ for base in error.__mro__ if getattr(errors, base.__name__, None) is base)


def decode_error(name: str) -> type[GEError]:
    """One from a later release is raised as a plain `GEError`."""
    error = getattr(errors, name, None)
    return error if isinstance(error, type) and issubclass(error, GEError) else GEError


def encode(graph: Graph, number_of: Callable[[Any], int]) -> Json:
    """`number_of` gives a constant's place in the file's list of weights, and a `Code`'s in that of code."""
    guards = [
        {
            "margin": encode_dim(guard.margin),
            "claim": guard.claim,
            "source": encode_source(guard.source),
            "error": encode_error(guard.error),
            "implied": guard.is_implied,
        }
        for guard in _classified_guards(graph)
    ]
    hints = {name: int(size) for name, size in graph.hints.items()}
    form = _encode_body(graph, number_of) | {"guards": guards, "hints": hints, "replayable": graph.is_replayable}
    return form | ({"fusion": graph.fusion_summary} if graph.fusion_summary else {})


def _encode_body(graph: Graph, number_of: Callable[[Any], int]) -> Json:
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

    def node_form(node: Node) -> Json:
        op = ops.get(node.type)
        if node.op is not DATA and op is None:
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
        Guard(
            decode_dim(g["margin"]), g["claim"], decode_source(g["source"]), decode_error(g["error"]), g.get("implied")
        )
        for g in form["guards"]
    )
    body = _decode_body(form, constants, code)
    body.fusion_summary = {name: dict(counts) for name, counts in dict(form.get("fusion", {})).items()}
    _check_interface(body, guards)
    return replace(body, guards=guards, hints=dict(form["hints"]), is_replayable=form["replayable"])


def _numbered(items: Sequence[Any], kind: str, number: int) -> Any:
    if number >= len(items):
        raise ValueError(f"{kind} {number} is used where only {len(items)} are defined")
    return items[number]


def _decode_body(form: Json, constants: Sequence[Any], code: Sequence[Code], nesting: int = 0) -> Graph:
    limits.SUBGRAPH_NESTING.check(nesting, "its graph")
    limits.NODES.check(len(form["nodes"]), "its graph")
    values: list[Value] = []
    value, ops = partial(_numbered, values, "value"), _stored_ops()
    kinds: Mapping[str, Callable[[Any], Any]] = {
        "float": float,
        "dtype": DTYPES.__getitem__,
        "size": decode_dim,
        "graph": partial(_decode_body, constants=constants, code=code, nesting=nesting + 1),
        "weight": partial(_numbered, constants, "weight"),
        "code": partial(_numbered, code, "code"),
    }

    def attribute(attr: Any) -> Any:
        if isinstance(attr, dict):
            ((kind, content),) = attr.items()
            return kinds[kind](content)
        return tuple(map(attribute, attr)) if isinstance(attr, list) else attr

    def operand(given: Any) -> Operand:
        return tuple(map(value, given)) if isinstance(given, list) else None if given is None else value(given)

    nodes = []
    for item in form["nodes"]:
        attrs = {name: attribute(attr) for name, attr in item["attrs"].items()}
        node = Node(DATA, item["name"], (), attrs, decode_source(item["source"]))
        types = (TensorType(DTYPES[dtype], tuple(map(decode_dim, shape))) for dtype, shape in item["outputs"])
        node.outputs = tuple(Value(node, index, tensor_type) for index, tensor_type in enumerate(types))
        if item["op"] != DATA.name:
            op = _checked_op(ops, item["op"], node, item["inputs"])
            node.op = CONST if op.name == CONST.name else op
            node.operands = tuple(operand(item["inputs"].get(spec.name)) for spec in op.inputs)
            # An attribute that the op has gained since takes its default.
            node.attrs = op._attrs({name: parameter.default for name, parameter in op.attributes.items()} | attrs)
        values += node.outputs
        nodes.append(node)
    inputs, outputs = (tuple(map(value, form[side])) for side in ("inputs", "outputs"))
    if Counter(x.node for x in inputs) != Counter(node for node in nodes if node.op is DATA for _ in node.outputs):
        raise ValueError(f"the inputs of graph {form['name']} are not its Data nodes")
    if len(form["output_names"]) != len(outputs):
        raise ValueError(f"graph {form['name']} has {len(outputs)} outputs, and {len(form['output_names'])} names")
    return Graph(form["name"], inputs, tuple(nodes), outputs, tuple(form["output_names"]))


def _checked_op(ops: Mapping[str, Composite], op_name: str, node: Node, inputs: Json) -> Composite:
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
            raise ValueError(f"the input {name} of node {node.name} must {'not ' * (not specs[name].is_list)}be a list")
    if op is CustomCall:  # whose attributes no op checks
        code, kinds, shapes = (node.attrs[name] for name in ("code", "dtypes", "shapes"))
        stated = tuple(value.type for value in node.outputs)
        if not isinstance(code, Code) or (kinds, shapes) != tuple(zip(*stated, strict=True)):
            raise ValueError(f"node {node.name} has no code, or its attributes do not describe its outputs")
    return op


def _check_interface(graph: Graph, guards: Sequence[Guard]) -> None:
    """A run finds each input by its name, and reads each size that does not depend on data from an input's axis."""
    if len({value.node.name for value in graph.inputs}) < len(graph.inputs):
        raise ValueError("two inputs have one name")
    given = {dim for value in graph.inputs for dim in value.type.shape if isinstance(dim, Expr)}
    if odd := [dim for dim in given if not isinstance(dim, Symbol) or dim.name.startswith(dims.RESERVED)]:
        raise ValueError(f"an input has the size {odd[0]}")
    used: list[Any] = [guard.margin for guard in guards]
    for node in graph.walk():
        used += leaves([*node.attrs.values(), *(value.type.shape for value in node.outputs)])
    if unknown := [symbol.name for symbol in dims.symbols(*used) - given if not _depends_on_data(symbol)]:
        raise ValueError(f"no input has the size {min(unknown)}")


def _classified_guards(graph: Graph) -> tuple[Guard, ...]:
    """Only the release that made a guard can tell that an op implies it: a later one may spell that op's otherwise."""
    open_margins = [guard.margin for guard in graph.guards if guard.is_implied is None]
    matters = any(graph.is_replayable or _depends_on_data(margin) for margin in open_margins)
    of_ops = {guard.margin for guard in reapply(replace(graph, guards=())).guards} if matters else set()
    return tuple(g._replace(is_implied=g.margin in of_ops) if g.is_implied is None else g for g in graph.guards)


def variant(stated: Graph, sizes: Mapping[str, int]) -> Graph:
    """A replayable graph, for sizes that break guards of its ops. Any other guard must still hold."""
    kept = tuple(guard for guard in _classified_guards(stated) if not guard.is_implied)
    for guard in kept:
        if all(symbol.name in sizes for symbol in dims.symbols(guard.margin)) and not guard.holds(sizes):
            raise guard.failure(sizes)
    return reapply(replace(stated, guards=kept, hints=sizes))


def check_reapplied(stated: Graph, graph: Graph) -> None:
    """Applying the ops again must give the outputs that the file promises. Symbolic sizes may be spelt otherwise."""
    known = dims.symbols(*(dim for value in graph.inputs for dim in value.type.shape))
    for node in graph.walk():
        if early := dims.symbols(*leaves(list(node.attrs.values()))) - known:
            raise ValueError(f"node {node.name} uses the size {min(early, key=str)} before any output has it")
        known |= dims.symbols(*(dim for value in node.outputs for dim in value.type.shape))
    if unknown := dims.symbols(*(guard.margin for guard in graph.guards if guard.is_implied is False)) - known:
        raise ValueError(f"a guard uses the size {min(unknown, key=str)}, which no output has")
    for name, before, after in zip(stated.output_names, stated.outputs, graph.outputs, strict=True):
        (dtype, shape), found = before.type, after.type
        sizes = zip(shape, found.shape, strict=False)
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        if differ or (dtype, len(shape)) != (found.dtype, len(found.shape)):
            raise ValueError(f"output {name} is stated to be {before.type}, but its ops give {found}")


def reapply(stated: Graph) -> Graph:
    """A decoded graph with each op applied again, so that its types are those that this release infers."""
    # The names of sizes that depend on data are the release's own choice, so the guards on them are left to the
    # ops that imply them, or else translated.
    kept = [guard for guard in stated.guards if not (guard.is_implied and _depends_on_data(guard.margin))]
    guarded = dims.symbols(*(guard.margin for guard in kept))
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
    guards = (guard._replace(margin=dims.substitute(guard.margin, sizes)) for guard in kept)
    stored = {guard.margin: guard for guard in guards}
    scope.guards = stored | scope.guards | stored  # they come first, and keep their errors
    graph = scope.finish(stated.name, outputs, stated.output_names)
    graph.fusion_summary = stated.fusion_summary
    graph.is_replayable, graph.rebuild = stated.is_replayable, partial(variant, graph) if stated.is_replayable else None
    return graph

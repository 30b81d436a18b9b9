"""A graph's inputs and outputs. A GraphDef does not list them, so they follow from its nodes and the options."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

import numpy as np

from ge.errors import ArgumentError, FormatError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.inputs import Input
from ge.frontends.tensorflow.dataflow import Dataflow
from ge.frontends.tensorflow.files import ref_of
from ge.frontends.tensorflow.graphs import Foreign, FrozenGraph, Node, Ref
from ge.options import Options
from ge.support import limits

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NO_RESULTS = (*PLACEHOLDERS, "Const", "NoOp", "Assert", "PrintV2")
_LEFTOVER = "unused_control_flow_input"  # the name of the placeholders that freezing leaves beside a loop
_FIRST_WITH_SCALARS = 22  # before this version of GraphDef, an empty shape stood for an unknown one


def outputs(graph: FrozenGraph, flow: Dataflow, out_nodes: Sequence[str]) -> dict[str, Ref]:
    """The graph's outputs by name. Without `out_nodes`, they are those of the nodes that nothing uses."""
    if out_nodes:
        return {entry: _find(graph, entry) for entry in out_nodes}
    if graph.outputs is not None:
        return dict(graph.outputs)
    used = {name for node in graph.nodes.all for name in (*(ref.node for ref in node.inputs), *node.controls)}
    ends = [n for n in graph.nodes.all if n.name not in used and not flow.is_conditional(n) and n.op not in _NO_RESULTS]
    if all(re.fullmatch(r"Identity(_\d+)?", node.name) for node in ends):  # as TF2 numbers a function's results
        ends.sort(key=lambda node: (len(node.name), node.name))
    if not ends:
        raise FormatError(f"{graph.name} has no node that could be its output", "Name the outputs with out_nodes.")
    return {str(ref := Ref(node.name, index)): ref for node in ends for index in range(_output_count(node))}


def _output_count(node: Node) -> int:
    if node.op in ("Split", "SplitV", "Unpack"):
        count = node.attributes.get("num_split", node.attributes.get("num"))
        limits.PIECES.check(count := count if isinstance(count, int) else 1, f"the result of node {node.name}")
        return count
    types = node.attributes.get("T" if node.op == "IdentityN" else "Tout")
    return len(types) if type(types) is tuple else 2 if node.op in ("TopKV2", "Unique") else 1


def _find(graph: FrozenGraph, entry: str) -> Ref:
    ref = (graph.outputs or {}).get(entry) or ref_of(entry)
    if ref.node not in graph.nodes:
        nearest = difflib.get_close_matches(ref.node, [node.name for node in graph.nodes.all], n=1)
        remedy = f"Did you mean {nearest[0]}:0?" if nearest else 'Write "node:index".'
        raise ArgumentError(f"out_nodes names {entry!r}, which is not in the model", remedy)
    return ref


def overridden(graph: FrozenGraph, options: Options) -> list[Node]:
    """The placeholders with a default that `input_shape` makes inputs of."""
    return [n for n in graph.nodes.all if n.op == "PlaceholderWithDefault" and n.name in options.input_shape]


def placeholders(graph: FrozenGraph, needed: Sequence[Node], options: Options) -> list[Node]:
    """The placeholders that become inputs. One that the outputs do not need stays, unless it would be in the way."""
    used = {node.name for node in needed} | options.input_shape.keys()

    def stays(node: Node) -> bool:
        is_typed = not isinstance(node.attributes.get("dtype"), Foreign) and node.attributes.get("shape") is not None
        return node.name in used or (is_typed and not options.out_nodes and _LEFTOVER not in node.name)

    if graph.inputs:
        return [node for name in graph.inputs if stays(node := graph.nodes[name])]
    return [node for node in graph.nodes.all if node.op in PLACEHOLDERS and stays(node)] + overridden(graph, options)


def declared(graph: FrozenGraph, node: Node, options: Options) -> Input:
    dtype, shape = node.attributes.get("dtype"), node.attributes.get("shape")
    if not isinstance(dtype, np.dtype) or not isinstance(shape, list | None):
        raise FormatError(f"input {node.name} has no type", EXPORT_AGAIN)
    is_unknown = shape == [] and graph.version < _FIRST_WITH_SCALARS and node.name in options.input_shape
    return Input(node.name, dtype, None if is_unknown else shape)

"""The options that name outputs: `out_nodes` and `output_type`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ge.graph import DATA, DType, Graph, Node, Value
from ge.graph.names import suggestion
from ge.options import Options
from ge.options.values import OptionError
from ge.passes.engine.rewriting import remove_dead_nodes


def _find(graph: Graph, name: str) -> Value:
    """The value that `name` stands for: an output's name, `node:index`, or a node of one output."""
    # The constants that an op is given may carry its name, but they come before it.
    nodes = {node.name: node for node in graph.nodes}
    stem, _, index = name.rpartition(":")
    if name in graph.output_names:
        return graph.outputs[graph.output_names.index(name)]
    if stem in nodes and index.isdecimal():
        if int(index) < len(outputs := nodes[stem].outputs):
            return outputs[int(index)]
        raise OptionError(f"node {stem} has no output {index}", f"It has {len(outputs)}, numbered from 0.")
    if name in nodes and len(nodes[name].outputs) == 1:
        return nodes[name].outputs[0]
    choices = [*graph.output_names, *(f"{node}:0" for node in nodes)]
    remedy = suggestion(name, choices, "Print the graph to see its nodes.")
    raise OptionError(f"{graph.name} has no node or output {name!r}", remedy)


def _needed(graph: Graph, outputs: Sequence[Value]) -> tuple[Node, ...]:
    """The nodes that `outputs` need, and the assertions that come before the last of them."""
    ends = {value.node for value in outputs}
    last = max((place for place, node in enumerate(graph.nodes) if node in ends), default=-1)
    nodes = tuple(node for place, node in enumerate(graph.nodes) if place <= last or node.op is DATA)
    return remove_dead_nodes(replace(graph, nodes=nodes, outputs=tuple(outputs))).nodes


def cut(graph: Graph, out_nodes: Sequence[str]) -> Graph:
    """`graph` with these outputs, and without the nodes that they do not need. All its inputs stay."""
    outputs = tuple(_find(graph, name) for name in out_nodes)
    known = dict(zip(graph.outputs, graph.output_names, strict=True))
    names = tuple(
        name if name in graph.output_names else known.get(v, f"{v.node.name}_{v.index}" if v.index else v.node.name)
        for name, v in zip(out_nodes, outputs, strict=True)
    )
    return replace(graph, nodes=_needed(graph, outputs), outputs=outputs, output_names=names)


def output_dtypes(graph: Graph, options: Options) -> list[DType]:
    """The dtype of each output of `graph`, which has been cut at `out_nodes`."""
    result = [options.output_type.get("", value.type.dtype) for value in graph.outputs]
    for name, dtype in options.output_type.items():
        if name in options.out_nodes:
            result[options.out_nodes.index(name)] = dtype
        elif name in graph.output_names:
            result[graph.output_names.index(name)] = dtype
        elif name:
            if (value := _find(graph, name)) not in graph.outputs:
                raise OptionError(f"output_type names {name}, which is not an output", "Add it to out_nodes.")
            result[graph.outputs.index(value)] = dtype
    return result

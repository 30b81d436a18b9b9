"""The options that change a graph's inputs and outputs."""

from __future__ import annotations

from ge.graph.ir import Graph
from ge.graph.signature import sizes_from
from ge.ops.interpreter import specialize
from ge.options import Options


def apply(graph: Graph, options: Options) -> Graph:
    sizes = sizes_from(graph, options.input_shape)
    return specialize(graph, sizes) if sizes else graph

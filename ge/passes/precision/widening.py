"""`precision_mode=force_fp32`: a graph with float32 wherever it had a half float."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ge.errors import UnsupportedError
from ge.graph import Graph, Node, TensorType, Value
from ge.graph.constants import freeze
from ge.graph.dtypes import HALVES, widened
from ge.graph.ir import map_operands
from ge.ops.arrays.graph_ops import Bitcast


def has_halves(graph: Graph) -> bool:
    return any(value.type.dtype in HALVES for node in graph.walk() for value in node.outputs)


def _widen_attr(attr: Any) -> Any:
    if isinstance(attr, Graph):
        return widen(attr)
    if type(attr) is tuple:
        return tuple(map(_widen_attr, attr))
    if isinstance(attr, np.ndarray) and attr.dtype in HALVES:
        return freeze(attr.astype(widened(attr.dtype)))
    return widened(attr) if isinstance(attr, np.dtype) else attr


def widen(graph: Graph) -> Graph:
    """`graph` in float32, its inputs and outputs too. No contents are known in the result, so it must be replayed."""
    values: dict[Value, Value] = {}
    nodes = []
    for old in graph.nodes:
        if old.op is Bitcast and any(value.type.dtype in HALVES for value in (*old.inputs, *old.outputs)):
            raise UnsupportedError(
                f"force_fp32 would change the bits that {old.name} reads", "Leave precision_mode out.", old.source
            )
        attrs = {name: _widen_attr(attr) for name, attr in old.attrs.items()}
        node = Node(old.op, old.name, map_operands(values.__getitem__, old.operands), attrs, old.source)
        node.outputs = tuple(Value(node, v.index, TensorType(widened(v.type.dtype), v.type.shape)) for v in old.outputs)
        values.update(zip(old.outputs, node.outputs, strict=True))
        nodes.append(node)
    inputs, outputs = (tuple(values[value] for value in side) for side in (graph.inputs, graph.outputs))
    return replace(graph, inputs=inputs, nodes=tuple(nodes), outputs=outputs)

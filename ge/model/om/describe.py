"""A graph as JSON for people and scripts, laid out as `atc --mode=1` lays it out. It holds no large weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ge.graph import DType, Graph, TensorType, Value
from ge.graph.dtypes import GE_NAMES
from ge.graph.names import distinct
from ge.model.om.manifest import Json
from ge.model.om.weights import Weight

_MAX_SHOWN_ELEMENTS = 16  # of a constant


def to_json(graph: Graph) -> Json:
    """The graph as JSON, in which `graph[0].op[]` has each node's `name`, `type` and `attr[]`. Subgraphs follow."""
    return {"name": graph.name, "graph": list(_graphs(graph, graph.name))}


def _graphs(graph: Graph, title: str) -> Iterator[Json]:
    # Of the ops that one source node became, the last gives its result, and so keeps the name that out_nodes takes.
    nodes = dict.fromkeys([*(value.node for value in graph.inputs), *reversed(graph.nodes)])
    names = dict(zip(nodes, distinct([node.name for node in nodes], "#"), strict=True))
    titles = {
        subgraph: f"{title}/{names[node]}/{subgraph.name}_{number}"
        for node in graph.nodes
        for number, subgraph in enumerate(node.subgraphs())
    }

    def edges(values: tuple[Value, ...]) -> list[str]:
        return [f"{names[value.node]}:{value.index}" for value in values]

    ops = [
        {
            "name": names[node],
            "type": node.type,
            "input": edges(node.inputs),
            "attr": [{"key": key, "value": _attribute(a, titles)} for key, a in node.attrs.items() if a is not None],
            "input_desc": [_description(value.type) for value in node.inputs],
            "output_desc": [_description(value.type) for value in node.outputs],
        }
        for node in graph.nodes
    ]
    yield {"name": title, "input": edges(graph.inputs), "output": edges(graph.outputs), "op": ops}
    for subgraph, subtitle in titles.items():
        yield from _graphs(subgraph, subtitle)


def _description(tensor_type: TensorType) -> Json:
    shape: Json = {"dim": [dim if isinstance(dim, int) else -1 for dim in tensor_type.shape]}
    if not tensor_type.is_static:
        shape["symbolic"] = list(map(str, tensor_type.shape))
    return {"dtype": GE_NAMES[tensor_type.dtype], "shape": shape}


def _number(x: Any) -> Any:
    return x if isinstance(x, int) or (not isinstance(x, complex) and math.isfinite(x)) else str(x)


def _constant(value: Any) -> Json:
    described: Json = {"desc": _description(TensorType(value.dtype, value.shape))}
    if math.prod(value.shape) <= _MAX_SHOWN_ELEMENTS:
        array = value.unpacked() if isinstance(value, Weight) else value
        wide: DType = array.dtype if array.dtype.kind in "biuc" else np.dtype(float)
        described["values"] = list(map(_number, array.astype(wide).ravel().tolist()))
    return described


def _attribute(attr: Any, titles: dict[Graph, str]) -> Json:
    """An attribute as an object whose one key gives its kind: b, i, f, s, dt, t, g or list."""
    if isinstance(attr, tuple):
        items = [next(iter(_attribute(item, titles).items())) for item in attr]
        if len(kinds := {kind for kind, _ in items}) > 1:  # sizes, some of them symbolic
            return {"list": {"s": list(map(str, attr))}}
        return {"list": {kind: [value for _, value in items] for kind in kinds}}
    if isinstance(attr, np.ndarray | Weight):
        return {"t": _constant(attr)}
    if isinstance(attr, Graph):
        return {"g": titles[attr]}
    if isinstance(attr, np.dtype):
        return {"dt": GE_NAMES[attr]}
    if not isinstance(attr, int | float | np.generic):
        return {"s": str(attr)}
    return {"b" if isinstance(attr, bool) else "i" if isinstance(attr, int) else "f": _number(attr)}

"""A graph in ONNX's text format, for viewers such as Netron. The ops stay GE's, so it is not a model that runs."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format
from onnx import helper, numpy_helper

from ge.graph import Graph, Node, Value
from ge.graph.dtypes import GE_NAMES
from ge.graph.names import distinct

_IR_VERSION, _OPSET = 8, 17


class Detail(enum.IntEnum):
    """The values of DUMP_GE_GRAPH."""

    EVERYTHING = 1
    NO_DATA = 2
    EDGES_ONLY = 3


def pieces(graph: Graph, detail: Detail) -> Iterator[str]:
    """The text of a `ModelProto`, a node at a time, so that neither memory nor protobuf's 2 GiB limits the weights."""
    opsets = [helper.make_opsetid("", _OPSET)]
    yield text_format.MessageToString(onnx.ModelProto(ir_version=_IR_VERSION, producer_name="ge", opset_import=opsets))
    yield "graph {\n"
    yield from (text_format.MessageToString(part, indent=2) for part in _Exporter(graph, detail).parts(graph))
    yield "}\n"


def _text(name: object) -> str:
    """Text that protobuf takes. It refuses the lone surrogates that a name taken from a path may have."""
    return str(name).encode(errors="backslashreplace").decode()


def _by_claim(graph: Graph) -> Iterator[Node]:
    """Of the ops that one source node became, the last gives its result, and so keeps the name."""
    yield from dict.fromkeys([*(value.node for value in graph.inputs), *reversed(graph.nodes)])
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            yield from _by_claim(subgraph)


def _shown_attributes(node: Node) -> Iterator[tuple[str, Any]]:
    """Each of a list of graphs is an attribute of its own, since Netron opens no graph in a list."""
    for name, attr in node.attrs.items():
        if isinstance(attr, tuple) and attr and isinstance(attr[0], Graph):
            yield from ((f"{name}[{index}]", graph) for index, graph in enumerate(attr))
        else:
            yield name, attr


class _Exporter:
    def __init__(self, graph: Graph, detail: Detail) -> None:
        self._detail = detail
        # ONNX joins nodes by name, across subgraphs too, while ours may share one.
        nodes = list(_by_claim(graph))
        self._names = dict(zip(nodes, distinct([_text(node.name) for node in nodes], "#"), strict=True))

    def _edge(self, value: Value | None) -> str:
        return f"{self._names[value.node]}:{value.index}" if value else ""

    def _declare(self, value: Value) -> onnx.ValueInfoProto:
        if self._detail is Detail.EDGES_ONLY:
            return onnx.ValueInfoProto(name=self._edge(value))
        shape = [dim if isinstance(dim, int) else _text(dim) for dim in value.type.shape]
        return helper.make_tensor_value_info(
            self._edge(value), helper.np_dtype_to_tensor_dtype(value.type.dtype), shape
        )

    def parts(self, graph: Graph) -> Iterator[onnx.GraphProto]:
        """Graphs that give the whole one when they are merged."""
        waits = graph.control_inputs()
        awaited = set(itertools.chain(*waits.values()))
        for node in graph.nodes:
            proto = self._node(node)
            # As in GE, a control edge leaves by output -1.
            proto.input.extend(f"{self._names[before]}:-1" for before in waits.get(node, ()))
            proto.output.extend([f"{proto.name}:-1"] if node in awaited else [])
            yield onnx.GraphProto(node=[proto])
        outputs = set(graph.outputs)
        inner = [value for node in graph.nodes for value in node.outputs if value not in outputs]
        yield onnx.GraphProto(
            name=_text(graph.name),
            output=map(self._declare, graph.outputs),
            value_info=[] if self._detail is Detail.EDGES_ONLY else map(self._declare, inner),
        )

    def _node(self, node: Node) -> onnx.NodeProto:
        inputs = [self._edge(v) for o in node.operands for v in (o if isinstance(o, tuple) else (o,))]
        while inputs and not inputs[-1]:
            inputs.pop()
        proto = helper.make_node(
            f"ge:{_text(node.type)}", inputs, list(map(self._edge, node.outputs)), self._names[node]
        )
        shows_all = self._detail is not Detail.EDGES_ONLY
        for name, attr in _shown_attributes(node):
            if attr is not None and (shows_all or isinstance(attr, Graph)):
                kind = onnx.AttributeProto.INTS if isinstance(attr, tuple) and not attr else None
                proto.attribute.append(helper.make_attribute(name, self._attribute(attr), attr_type=kind))
        if shows_all and node.source:
            proto.doc_string = _text(node.source)
        return proto

    def _attribute(self, attr: Any) -> Any:
        """`attr` as one of the kinds that ONNX has. What has no such kind is shown as text."""
        attr = attr.item() if isinstance(attr, np.generic) else attr
        if isinstance(attr, tuple):
            items = list(map(self._attribute, attr))
            is_uniform = len(set(map(type, items))) <= 1 and not any(isinstance(item, list) for item in items)
            return items if is_uniform else list(map(_text, attr))
        if isinstance(attr, Graph):
            whole = onnx.GraphProto()
            for part in self.parts(attr):
                whole.MergeFrom(part)
            return whole
        if isinstance(attr, np.ndarray):
            if self._detail is Detail.EVERYTHING:
                return numpy_helper.from_array(attr)
            return onnx.TensorProto(dims=attr.shape, data_type=helper.np_dtype_to_tensor_dtype(attr.dtype))
        if isinstance(attr, np.dtype):
            return GE_NAMES[attr]
        if isinstance(attr, float) or (isinstance(attr, int) and -(2**63) <= attr < 2**63):
            return attr
        return _text(getattr(attr, "__name__", attr))

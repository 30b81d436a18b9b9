"""A graph's primitives as the chip would see them. The result is for pricing alone, and must never run.

Lowering does two things that only the host needs. It widens half floats and bytes to compute with them, where the
chip has instructions for both. And it pads images in memory, where the chip pads them as it loads.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from ge.graph import CONST, DATA, DType, Graph, Node, TensorType, Trait, Value, dtypes
from ge.graph.index_maps import AXIS
from ge.graph.ir import map_operands, map_subgraphs, origin
from ge.model.estimate import byte_products
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import lower
from ge.ops.nn.quantization import AscendDequant
from ge.passes.host import grouped_products
from ge.passes.simplify import complex_parts
from ge.passes.simplify.builtin import simplify


def device_form(graph: Graph) -> Graph:
    """The primitives of a graph of GE ops, in the chip's dtypes and without padding."""
    narrow: dict[str, DType | None] = {}
    for node in filter(_has_data, graph.walk()):
        dtype = _narrow_dtype(node)
        narrow[node.name] = dtype if narrow.get(node.name, dtype) is dtype else None  # nodes may share a name
    primitives = byte_products.apply(complex_parts.split(lower(grouped_products.apply(graph))))
    if any(map(byte_products.is_byte_product, primitives.walk())):  # a card quantises from float16, and back to it
        narrow |= {node.name: dtypes.F16 for node in primitives.walk() if byte_products.converts_bytes(node)}
        narrow |= {node.name: dtypes.F16 for node in graph.walk() if node.op is AscendDequant}
    return _copy(simplify(primitives), narrow)


def _has_data(node: Node) -> bool:
    """Whether it works on more than constants and indices, which often go by the name of the op that uses them."""
    return any(
        v.node.op is not CONST and (v.type.dtype in dtypes.FLOATS or v.type.dtype.itemsize < 4) for v in node.inputs
    )


def _narrow_dtype(node: Node) -> DType | None:
    """The dtype of under four bytes in which a GE op works, if it does."""
    found = [value.type.dtype for value in node.inputs if value.type.dtype != dtypes.BOOL]
    widest = max([d for d in found if d in dtypes.FLOATS] or found, key=lambda d: d.itemsize, default=None)
    return widest if widest is not None and widest.itemsize < 4 else None


def _dtype_on_chip(node: Node, declared: DType, narrow: DType | None) -> DType:
    if node.has(Trait.MOVES_DATA):
        return node.inputs[0].type.dtype
    is_biased = node.op is p.add and declared == dtypes.I32 and node.inputs[0].type.dtype == dtypes.F16
    if is_biased or byte_products.is_byte_product(node):
        return dtypes.F16  # sums of bytes, with their bias, are scaled as they leave the cube
    if narrow is None or node.has(Trait.OPAQUE) or node.op is DATA:
        return declared
    if narrow in dtypes.HALVES:
        return narrow if declared == dtypes.F32 else declared
    return narrow if declared == dtypes.I32 and node.op in (p.cast, CONST) else declared  # sums stay wide


def _is_border(value: Value) -> bool:
    value = origin(value)
    return value.node.op is CONST and value.type.size == 1


def _without_borders(node: Node, result: TensorType) -> Node:
    """A concat of one tensor and constant borders, as a view that reaches beyond that tensor."""
    axis, pieces = node.attrs["axis"], node.inputs
    starts = itertools.accumulate((piece.type.shape[axis] for piece in pieces), initial=0)
    inner = [(piece, start) for piece, start in zip(pieces, starts, strict=False) if not _is_border(piece)]
    if len(inner) != 1:
        return node
    ((piece, start),) = inner
    index = p.replaced(AXIS[: len(result.shape)], axis, AXIS[axis] - start)
    return Node(p.view, node.name, (piece,), {"shape": result.shape, "index": index}, node.source)


def _copy(graph: Graph, narrow: Mapping[str, DType | None]) -> Graph:
    values: dict[Value, Value] = {}
    nodes, results = [], set(graph.outputs)
    for old in graph.nodes:
        attrs = map_subgraphs(lambda subgraph: _copy(subgraph, narrow), old.attrs)
        node = Node(old.op, old.name, map_operands(values.__getitem__, old.operands), attrs, old.source)
        if node.op is p.concat:
            node = _without_borders(node, old.outputs[0].type)
        types = [
            v.type if v in results else v.type._replace(dtype=_dtype_on_chip(node, v.type.dtype, narrow.get(old.name)))
            for v in old.outputs
        ]
        if node.op is p.cast and types[0] == node.inputs[0].type:
            values[old.outputs[0]] = node.inputs[0]
            continue
        node.outputs = tuple(Value(node, index, item) for index, item in enumerate(types))
        values.update(zip(old.outputs, node.outputs, strict=True))
        nodes.append(node)
    inputs, outputs = (tuple(values[value] for value in side) for side in (graph.inputs, graph.outputs))
    return replace(graph, inputs=inputs, nodes=tuple(nodes), outputs=outputs)

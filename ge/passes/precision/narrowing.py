"""The precision modes that narrow: casts around the float32 nodes that are to compute in 16 bits."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

from ge.graph import CONST, Array, DType, Graph, Node, Value
from ge.graph.constants import freeze
from ge.graph.dtypes import F32, HALVES, as_dtype, short_name
from ge.graph.ir import map_operands, map_subgraphs
from ge.graph.names import suggestion
from ge.ops.arrays.graph_ops import Cast, Shape, Size
from ge.ops.core.operands import OPS
from ge.ops.nn.normalization import BNInfer
from ge.options import Options
from ge.options.precision import NARROWINGS, TYPE_PREFIX
from ge.options.values import OptionError
from ge.passes.engine.rewriting import in_every_variant, remove_dead_nodes
from ge.passes.precision.narrowing_plan import Plan, is_mask
from ge.support.log import log

_READ_ANY_DTYPE = (Cast, Shape, Size)


def apply(graph: Graph, options: Options, original: Graph | None) -> Graph:
    """`graph` in the options' precision, with the same inputs and outputs. `keep_dtype` names nodes of `original`."""
    if original is None or (options.precision_mode not in NARROWINGS and options.weight_quantization == "none"):
        return graph
    _check_names(graph, options, original)
    if options.precision_mode not in NARROWINGS:
        return graph
    # A convolution into which a batch norm was folded has the batch norm's name.
    names = {node.name for node in graph.walk()}
    pairs = [(node, node.inputs[0].node) for node in original.walk() if node.op is BNInfer]
    folded = {norm.name for norm, node in pairs if node.name not in names and is_named(node, options)}

    def narrowed(graph: Graph) -> Graph:
        name, reach = NARROWINGS[options.precision_mode]
        dtype = as_dtype(name)
        kept = {node for node in graph.walk() if node.name in folded or is_named(node, options)}
        kept.update([inner for node in kept for subgraph in node.subgraphs() for inner in subgraph.walk()])
        return _Copier(Plan(graph, reach, kept, options.modify_mixlist), dtype).copy(graph)

    return in_every_variant(graph, narrowed(graph), narrowed)  # the variants need `folded` too


def is_inserted_cast(node: Node) -> bool:
    """Whether it only hands a layer's result on in another dtype: to the next layer, or as a float32 output."""
    if node.op is not Cast:
        return False
    source, dtype = node.inputs[0], node.attrs["dst_type"]
    restores = node.name == source.node.name and source.type.dtype in HALVES and dtype == F32
    return restores or node.name == _cast_name(source.node, dtype)


def _cast_name(source: Node, dtype: DType) -> str:
    return f"{source.name}_to_{short_name(dtype)}"


def is_named(node: Node, options: Options) -> bool:
    return node.name in options.keep_dtype or TYPE_PREFIX + node.type in options.keep_dtype


def _check_names(graph: Graph, options: Options, original: Graph) -> None:
    nodes = [*graph.walk(), *original.walk()]
    names, types = {node.name for node in nodes}, {node.type for node in nodes}
    nearest = partial(suggestion, otherwise="`ge compare` lists the nodes and their types.")

    for entry in options.keep_dtype:
        if not entry.startswith(TYPE_PREFIX):
            if entry not in names:
                remedy = f"Write {TYPE_PREFIX}{entry} for a type." if entry in types else nearest(entry, names)
                raise OptionError(f"keep_dtype names {entry}, but {graph.name} has no such node", remedy)
        elif (op_type := entry.removeprefix(TYPE_PREFIX)) not in types:  # one file may serve several models
            log.warning("keep_dtype: %s has no op of type %s. %s", graph.name, op_type, nearest(op_type, types))
    for op_type in (name for edits in options.modify_mixlist.values() for item in edits.values() for name in item):
        if op_type not in OPS:
            log.warning("modify_mixlist: there is no op of type %s. %s", op_type, nearest(op_type, types))


def _rounded(array: Array, dtype: DType) -> Array:
    """`array` in `dtype`. A mask stays finite, since 0 times an infinity would be NaN. Other large numbers overflow."""
    least = float(ml_dtypes.finfo(dtype).min)
    if not array.min(initial=0) >= least:
        array = np.where(is_mask(array), np.maximum(array, least), array)
    with np.errstate(over="ignore"):
        return freeze(array.astype(dtype))


class _Copier:
    """Copies one graph. A value is cast when a node first needs it in another dtype."""

    def __init__(self, plan: Plan, half: DType) -> None:
        self._plan, self._half = plan, half
        self._nodes: list[Node] = []
        self._values: dict[Value, Value] = {}
        self._casts: dict[tuple[Value, DType], Value] = {}

    def copy(self, graph: Graph) -> Graph:
        for node in graph.nodes:
            self._copy_node(node)
        # acl names an output after its node.
        outputs = tuple(self._cast(self._values[y], y.type.dtype, y.node.name) for y in graph.outputs)
        inputs = tuple(self._values[x] for x in graph.inputs)
        return remove_dead_nodes(replace(graph, inputs=inputs, nodes=tuple(self._nodes), outputs=outputs))

    def _copy_node(self, old: Node) -> None:
        is_narrowed, reads_halves = old in self._plan.narrowed, iter(self._plan.reads_halves(old))

        def operand(value: Value) -> Value:
            new = self._values[value]
            if next(reads_halves):
                new = self._cast(new, self._half)
                if (old, value) not in self._plan.rounded_inputs:
                    return new
            return new if old.op in _READ_ANY_DTYPE else self._cast(new, value.type.dtype)

        operands = map_operands(operand, old.operands)
        attrs = map_subgraphs(lambda subgraph: _Copier(self._plan, self._half).copy(subgraph), old.attrs)
        if is_narrowed and attrs.get("dtype") is not None and attrs["dtype"] == F32:
            attrs["dtype"] = self._half
        node = Node(old.op, old.name, operands, attrs, old.source)
        narrows_results = is_narrowed and not attrs.get("half_to_float")
        node.outputs = tuple(
            Value(node, y.index, y.type._replace(dtype=self._half))
            if (narrows_results and y.type.dtype == F32) or y in self._plan.halved_inputs
            else Value(node, y.index, y.type, y.known)
            for y in old.outputs
        )
        self._nodes.append(node)
        for y, new in zip(old.outputs, node.outputs, strict=True):
            self._values[y] = self._cast(new, self._half, old.name) if y in self._plan.rounded_outputs else new

    def _cast(self, value: Value, dtype: DType, name: str | None = None) -> Value:
        if value.type.dtype == dtype:
            return value
        if name or (value, dtype) not in self._casts:
            source = value.node
            if source.op is CONST and dtype == self._half:
                known = _rounded(source.attrs["value"], dtype)
                node = Node(CONST, source.name, (), {"value": known}, source.source)
            else:
                known, name = None, name or _cast_name(source, dtype)
                node = Node(Cast, name, (value,), {"dst_type": dtype}, source.source)
            node.outputs = (Value(node, 0, value.type._replace(dtype=dtype), known),)
            self._nodes.append(node)
            self._casts[value, dtype] = node.outputs[0]
        return self._casts[value, dtype]

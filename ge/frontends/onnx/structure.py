"""The structure of ONNX graphs: what a node reads, the order of nodes, and the schema that governs each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

import onnx
from onnx import NodeProto
from onnx.defs import OpSchema

from ge.errors import FormatError, UnsupportedError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.ordering import producers_first

OLDEST_OPSET = 7
_EARLY = {"LayerNormalization": 17, "ThresholdedRelu": 10}  # ONNX Runtime has these before the opset that brought them
Opsets = Mapping[str, int]  # by domain


def domain_of(item: NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> Opsets:
    opsets = {domain_of(entry): entry.version for entry in owner.opset_import}
    newest = onnx.defs.onnx_opset_version()
    if not 0 < opsets.get("", newest) <= newest:
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and the installed onnx package knows 1 to {newest}",
            "Upgrade onnx, or export with an older opset.",
        )
    return opsets


@cache
def schema_of(domain: str, op_type: str, opset: int) -> OpSchema | None:
    opset = opset if domain else max(opset, _EARLY.get(op_type, 0))
    return onnx.defs.get_schema(op_type, opset, domain) if onnx.defs.has(op_type, opset, domain) else None


def name_of(node: NodeProto) -> str:
    """The node's name, or else that of its first output."""
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """`nodes`, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def callees(nodes: Iterable[NodeProto], times: int = 1) -> Counter[tuple[str, str, str]]:
    """How often each domain, op type and overload is translated. A Loop's body is tried before it is translated."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for node in nodes:
        counts[domain_of(node), node.op_type, node.overload] += times
        for graph in subgraphs(node):
            counts.update(callees(graph.node, 2 * times if node.op_type == "Loop" else times))
    return counts


def reads(node: NodeProto) -> list[str]:
    """The tensors that `node` takes, and those that its subgraphs use from around it."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own |= {tensor.values.name for tensor in graph.sparse_initializer}
        own.update(*(inner.output for inner in graph.node))
        used = [*(name for inner in graph.node for name in reads(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def schedule(nodes: Sequence[NodeProto], given: Collection[str], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` need, producers first, and otherwise in the order of the file."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, position) != position:
                raise FormatError(f"two nodes write the tensor {name!r}", EXPORT_AGAIN)

    def sources(names: Iterable[str], reader: str) -> set[int]:
        if missing := [name for name in names if name not in producers and name not in given]:
            raise FormatError(f"{reader} needs the tensor {missing[0]!r}, which is not defined", "Export it again.")
        return {producers[name] for name in names if name in producers}

    def operands(position: int) -> set[int]:
        return sources(reads(nodes[position]), f"node {name_of(nodes[position])}")

    order = producers_first(sources(list(outputs), "the graph's output"), operands, lambda k: name_of(nodes[k]))
    return [nodes[position] for position in order]

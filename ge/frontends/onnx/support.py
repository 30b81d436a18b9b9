"""Finding everything in a model that ge cannot import, so that one error lists it all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import onnx
from onnx import NodeProto

from ge.errors import FormatError, UnsupportedError
from ge.frontends.findings import Findings
from ge.frontends.onnx import checking, structure
from ge.frontends.onnx.registry import TRANSLATORS
from ge.frontends.onnx.structure import OLDEST_OPSET, Opsets, domain_of, name_of, schema_of
from ge.frontends.onnx.tensors import is_supported, type_name
from ge.frontends.onnx.text import is_text
from ge.ops.core import custom

Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]  # by domain, name and overload


class OnnxFindings(Findings):
    binding = 'onnx="{}"'

    def add_node(self, node: NodeProto, reason: str) -> None:
        self.add_op("::".join(filter(None, [domain_of(node), node.op_type])), reason, name_of(node))

    def check_type(self, value: onnx.ValueInfoProto, role: str) -> None:
        kind, element_type = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
        if is_text(value) or (role == "output" and value.type.sequence_type.elem_type.HasField("map_type")):
            return
        if kind not in (None, "tensor_type"):
            self.add(str(kind).replace("_", " "), "inputs and outputs must be tensors", f"{role} {value.name}")
        elif element_type and not is_supported(element_type):
            self.add(f"dtype {type_name(element_type)}", "it is not supported", f"{role} {value.name}")

    def check_nodes(self, nodes: Iterable[NodeProto], opsets: Opsets, functions: Functions) -> None:
        pending, seen = [(nodes, opsets)], set()
        while pending:
            nodes, opsets = pending.pop()
            for node in structure.walk(nodes):
                key = (domain_of(node), node.op_type, node.overload)
                if custom.bound_to(*key[:2]):
                    continue
                if key in functions and key not in seen:
                    seen.add(key)
                    pending.append((functions[key].node, {**opsets, **structure.opsets_of(functions[key])}))
                elif key not in functions and (reason := objection(node, opsets) or _unknown_part(node, opsets)):
                    self.add_node(node, reason)


def _unknown_part(node: NodeProto, opsets: Opsets) -> str | None:
    """An attribute or an input of `node` that its translator does not know."""
    domain = domain_of(node)
    translator = TRANSLATORS.get((domain, node.op_type))
    if translator is None or any(attribute.ref_attr_name for attribute in node.attribute):
        return None
    try:
        checking.check_known(node, translator, schema_of(domain, node.op_type, opsets.get(domain, 1)))
    except (UnsupportedError, FormatError) as error:
        return error.cause if isinstance(error, UnsupportedError) else None
    return None


def objection(node: NodeProto, opsets: Opsets) -> str | None:
    """Why `node` cannot be translated, whatever its inputs are."""
    domain, opset = domain_of(node), opsets.get(domain_of(node), 1)
    schema = schema_of(domain, node.op_type, opset)
    has_body = schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
    translator = TRANSLATORS.get((domain, node.op_type))
    if domain == "com.microsoft.nchwc":
        return "its layout is for one processor: save the model at ORT_ENABLE_EXTENDED or below"
    if translator is None and not has_body:
        return "ge has no such op"
    if domain == "" and schema is None and onnx.defs.has(node.op_type) and not (translator and translator.attributes):
        return f"opset {opset} has no such op"
    later = schema_of(domain, node.op_type, OLDEST_OPSET)
    if domain == "" and schema and later and schema.since_version < later.since_version:
        return f"its form before opset {OLDEST_OPSET} is not supported"
    targets = [a.i for a in node.attribute if node.op_type == "Cast" and a.name == "to" and not a.ref_attr_name]
    lacking = (to for to in targets if not is_supported(to) and to != onnx.TensorProto.STRING)
    return next((f"dtype {type_name(to)} is not supported" for to in lacking), None)

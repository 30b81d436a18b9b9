"""Checking a node against what its translator knows. Any other attribute, input or output is refused, never ignored."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema

from ge.errors import FormatError, UnsupportedError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx import structure
from ge.frontends.onnx.registry import Only, Translator

AUDITED_OPSET = 29  # the translators know all that the schemas declare, up to this opset

_EXPORT_WITHOUT = "Export the model without it, or give the op a custom translation."
_KINDS: dict[type, int] = {int: AttributeProto.INT, float: AttributeProto.FLOAT, str: AttributeProto.STRING}
_KINDS |= {tuple: AttributeProto.INTS, list[float]: AttributeProto.FLOATS, list[str]: AttributeProto.STRINGS}

Attributes = Mapping[str, AttributeProto]


def attributes_of(node: NodeProto) -> dict[str, AttributeProto]:
    """A node's attributes by name, without those that a leading underscore marks as a tool's own notes."""
    given: dict[str, AttributeProto] = {}
    for attribute in node.attribute:
        if given.setdefault(attribute.name, attribute) != attribute:
            raise FormatError(f"the attribute {attribute.name} has two values", EXPORT_AGAIN)
    return {name: attribute for name, attribute in given.items() if not name.startswith("_")}


def defaults_of(schema: OpSchema | None) -> dict[str, AttributeProto]:
    declared = schema.attributes.items() if schema else ()
    return {name: attribute.default_value for name, attribute in declared if attribute.default_value.type}


def _check_kind(attribute: AttributeProto, kind: int) -> None:
    if attribute.type != kind:
        name = AttributeProto.AttributeType.Name(kind)
        raise FormatError(f"the attribute {attribute.name} must be of type {name}", EXPORT_AGAIN)


def check_schema(node: NodeProto, schema: OpSchema, opset: int) -> None:
    """Check the number of inputs and the attributes' names and types, so that a translator may rely on them."""
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise FormatError(f"{node.op_type} cannot have {len(node.input)} inputs in opset {opset}", EXPORT_AGAIN)
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == OpSchema.FormalParameterOption.Single:
            raise FormatError(f"the input {formal.name} is missing", EXPORT_AGAIN)
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in attributes_of(node).items():
        if name not in declared:
            raise FormatError(f"{node.op_type} has no attribute {name} in opset {opset}", EXPORT_AGAIN)
        _check_kind(attribute, declared[name].type.value)


def _refuse_others(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UnsupportedError(f"the attribute {name} is not supported", _EXPORT_WITHOUT)


def _value(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check_known(node: NodeProto, translator: Translator, schema: OpSchema | None) -> None:
    """Refuse an attribute or an input that the translator does not know. New releases of ONNX add them to old ops."""
    given, most = attributes_of(node), translator.most_inputs
    if schema is None:
        _refuse_others(given, translator.attributes)
        for name, attribute in given.items():
            if not isinstance(declared := translator.attributes[name], Only):
                _check_kind(attribute, _KINDS[declared])
            elif _value(attribute) not in declared.values:
                raise UnsupportedError(f"the attribute {name} cannot be {_value(attribute)!r}", _EXPORT_WITHOUT)
    elif schema.since_version > AUDITED_OPSET:
        audited = structure.schema_of(schema.domain, node.op_type, AUDITED_OPSET)
        defaults = {name: _value(attribute) for name, attribute in defaults_of(schema).items()}
        changed = [name for name, attribute in given.items() if _value(attribute) != defaults.get(name)]
        _refuse_others(changed, audited.attributes if audited else ())
        most = min(most, audited.max_input if audited else 0)
    for position, name in enumerate(node.input):
        if name and position >= most:
            raise UnsupportedError(f"input {position}, {name}, is not supported", _EXPORT_WITHOUT)


def check_call(given: Attributes, function: onnx.FunctionProto) -> None:
    """Refuse an attribute in a call of a local function, unless the function declares it or refers to it."""
    known = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
    if not given.keys() <= known:
        nodes = structure.walk(function.node)
        _refuse_others(given, known | {attribute.ref_attr_name for node in nodes for attribute in node.attribute})


def check_outputs(node: NodeProto, results: Sequence[Any]) -> None:
    """Refuse a wanted output that an op without a schema lacks. With a schema, None is an empty optional."""
    for position, name in enumerate(node.output):
        if name and (position >= len(results) or results[position] is None):
            raise UnsupportedError(f"output {position}, {name}, is not supported", _EXPORT_WITHOUT)

"""Checking a node against what its translator knows. Any other attribute, input or output is refused, never ignored."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema

from ge.errors import FormatError, UnsupportedError
from ge.frontends.onnx import structure
from ge.frontends.onnx.registry import Only, Translator

AUDITED_OPSET = 29  # the translators know all that the schemas declare, up to this opset

_EXPORT_AGAIN = "Export the model again."
_EXPORT_WITHOUT = "Export the model without it, or give the op a custom translation."
_KINDS = {int: AttributeProto.INT, float: AttributeProto.FLOAT, str: AttributeProto.STRING, tuple: AttributeProto.INTS}

Attributes = Mapping[str, AttributeProto]


def attributes_of(node: NodeProto) -> dict[str, AttributeProto]:
    """By name, and without those that a leading underscore marks as a tool's own notes."""
    given: dict[str, AttributeProto] = {}
    for attribute in node.attribute:
        if given.setdefault(attribute.name, attribute) != attribute:
            raise FormatError(f"the attribute {attribute.name} has two values", _EXPORT_AGAIN)
    return {name: attribute for name, attribute in given.items() if not name.startswith("_")}


def defaults_of(schema: OpSchema | None) -> dict[str, AttributeProto]:
    declared = schema.attributes.items() if schema else ()
    return {name: attribute.default_value for name, attribute in declared if attribute.default_value.type}


def _check_kind(attribute: AttributeProto, kind: int) -> None:
    if attribute.type != kind:
        name = AttributeProto.AttributeType.Name(kind)
        raise FormatError(f"the attribute {attribute.name} must be of type {name}", _EXPORT_AGAIN)


def check_schema(node: NodeProto, schema: OpSchema, opset: int) -> None:
    """A translator may rely on the number of inputs, and on the names and types of the attributes."""
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise FormatError(f"{node.op_type} cannot have {len(node.input)} inputs in opset {opset}", _EXPORT_AGAIN)
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == OpSchema.FormalParameterOption.Single:
            raise FormatError(f"the input {formal.name} is missing", _EXPORT_AGAIN)
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in attributes_of(node).items():
        if name not in declared:
            raise FormatError(f"{node.op_type} has no attribute {name} in opset {opset}", _EXPORT_AGAIN)
        _check_kind(attribute, declared[name].type.value)


def _refuse_others(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UnsupportedError(f"the attribute {name} is not supported", _EXPORT_WITHOUT)


def _value(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check_known(node: NodeProto, translator: Translator, schema: OpSchema | None) -> None:
    """New releases of ONNX and of ONNX Runtime add attributes and inputs to their ops."""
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
    """A call of a local function may pass the attributes that the function declares or refers to."""
    known = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
    if not given.keys() <= known:
        nodes = structure.walk(function.node)
        _refuse_others(given, known | {attribute.ref_attr_name for node in nodes for attribute in node.attribute})


def check_outputs(node: NodeProto, results: Sequence[Any]) -> None:
    """For an op without a schema. Where there is one, a result that is None is an empty optional."""
    for position, name in enumerate(node.output):
        if name and (position >= len(results) or results[position] is None):
            raise UnsupportedError(f"output {position}, {name}, is not supported", _EXPORT_WITHOUT)

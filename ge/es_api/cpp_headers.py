"""The headers of the C++ SDK that come from the op registry. `ge set-env` writes them."""

from __future__ import annotations

import inspect
import json
import textwrap
from typing import Any

import numpy as np

from ge.graph import dtypes
from ge.graph.dtypes import DataType
from ge.ops.core.registry import Composite, public_ops

_HEAD = "// Generated from the op registry by `ge set-env`.\n#pragma once\n\n"
_TENSORS = "std::vector<EsTensorHolder>"
# An op with another kind of attribute, such as a subgraph, has no function.
_ATTRIBUTE_TYPES = {
    "bool": "bool",
    "int": "int64_t",
    "Dim": "int64_t",
    "float": "double",
    "str": "std::string",
    "DType": "DataType",
    "Sequence[int]": "std::vector<int64_t>",
    "Sequence[Dim]": "std::vector<int64_t>",
}


def _attribute_type(parameter: inspect.Parameter) -> str | None:
    kind = parameter.annotation.removesuffix(" | None")
    name = _ATTRIBUTE_TYPES.get(kind)
    return name if name is None or kind == parameter.annotation else f"std::optional<{name}>"


def _literal(default: Any) -> str:
    if default is None:
        return "std::nullopt"
    if isinstance(default, np.dtype):
        return dtypes.GE_NAMES[default]
    if isinstance(default, tuple):
        return f"{{{', '.join(map(_literal, default))}}}"
    return json.dumps(default)


def _parameters(op: Composite) -> list[str]:
    declared = [
        (f"const {_TENSORS if spec.is_list else 'Input'} &{spec.name}", "nullptr" if spec.is_optional else None)
        for spec in op.inputs
    ]
    for name, parameter in op.attributes.items():
        kind = str(_attribute_type(parameter))
        default = None if parameter.default is parameter.empty else _literal(parameter.default)
        declared.append((f"const {kind} &{name}" if kind.startswith("std::") else f"{kind} {name}", default))
    # In C++, only the last parameters can have defaults.
    required = max((position + 1 for position, (_, default) in enumerate(declared) if default is None), default=0)
    return [text for text, _ in declared[:required]] + [f"{text} = {default}" for text, default in declared[required:]]


def _function(op: Composite) -> str:
    inputs = ", ".join(spec.name for spec in op.inputs)
    attrs = ", ".join(f'{{"{name}", {name}}}' for name in op.attributes)
    result, value = _TENSORS, f'Apply("{op.name}", {{{inputs}}}, {{{attrs}}})'
    if op.result_form is tuple:
        count = op.signature.return_annotation.count("Tensor")
        result, value = f"std::array<EsTensorHolder, {count}>", f"detail::AsArray<{count}>({value})"
    elif op.result_form is None:
        result, value = "EsTensorHolder", f"{value}.at(0)"
    comment = textwrap.indent(inspect.getdoc(op.function) or "", "// ", lambda _: True)
    parameters = ",".join(f"\n    {text}" for text in _parameters(op))
    return f"{comment}\ninline {result} {op.name}({parameters}) {{\n  return {value};\n}}\n\n"


def texts() -> dict[str, str]:
    """Each header, by its name."""
    ops = (op for _, op in sorted(public_ops().items()) if all(map(_attribute_type, op.attributes.values())))
    functions = "".join(map(_function, ops))
    members = "".join(f"  {member.name} = {member.value},\n" for member in DataType)
    return {
        "data_type.h": f"{_HEAD}namespace ge {{\n\nenum DataType : int {{\n{members}}};\n\n}}\n",
        "es_all.h": f'{_HEAD}#include "builder.h"\n\nnamespace ge::es {{\n\n{functions}}}\n',
    }

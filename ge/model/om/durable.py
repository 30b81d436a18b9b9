"""The part of a model that every later release reads. It needs the ops, which running stored code does not."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from msgspec import UNSET

from ge.codegen.custom.code import Code, Portable
from ge.device.runtime.program import Program, Raised, Raises
from ge.errors import UnsupportedError
from ge.graph import Graph
from ge.graph.constants import content_key
from ge.graph.dtypes import U8
from ge.model.om import graph_form, manifest
from ge.model.om.arrays import ArrayReader, ArrayWriter
from ge.model.om.plain_forms import decode_error, encode_error, encode_source
from ge.model.om.weights import Packer, Weight
from ge.options import Options


def encode(graph: Graph, program: Program, options: Options, arrays: ArrayWriter) -> manifest.Model:
    packer = Packer(program)
    numbers: dict[Hashable, int] = {}
    weights: list[manifest.Weight] = []
    code: dict[Portable, int] = {}

    def number_of(constant: Any) -> int:
        if isinstance(constant, Code):
            return code.setdefault(constant.portable, len(code))
        if not isinstance(constant, np.ndarray | Weight):
            raise UnsupportedError(f"an attribute that is a {type(constant).__name__} cannot be saved")
        key = constant if isinstance(constant, Weight) else content_key(constant)
        if key not in numbers:
            numbers[key] = len(weights)
            weights.append(packer.weight(constant).encode(arrays, options.external_weight))
        return numbers[key]

    form = graph_form.encode(graph, number_of)
    return manifest.Model(options.to_json(), form, weights, [_encode_code(c, arrays) for c in code] or UNSET)


def _encode_code(portable: Portable, arrays: ArrayWriter) -> manifest.Code:
    op, cases = portable.raises
    raises = [(encode_error(error), text, encode_source(at)) for error, text, at in cases]
    return manifest.Code(op, arrays.add(np.frombuffer(portable.bitcode, U8)), raises)


def decode_code(form: manifest.Code, arrays: ArrayReader) -> Code:
    cases = tuple(Raised(decode_error(error), text, at) for error, text, at in form.raises)
    if not (bitcode := arrays.get(form.bitcode).tobytes()):
        raise ValueError(f"the code of the custom op {form.op} is empty")
    portable = Portable(bitcode, Raises(form.op, cases))
    return Code(form.op, lambda: portable)

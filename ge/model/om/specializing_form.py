"""A model that compiles as it runs, as a file holds it: its interface, its source, and what it has compiled so far."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from ge.errors import Source
from ge.graph import Array, Graph, dims
from ge.graph.dtypes import U8
from ge.graph.signature import TensorSpec, bare_graph
from ge.model.om import manifest
from ge.model.om.arrays import ArrayReader, ArrayWriter
from ge.model.om.plain_forms import decode_type, encode_source, encode_type
from ge.model.serialized import ExternalData, Serialized
from ge.options import Options
from ge.support import limits


class Specializing(NamedTuple):
    interface: Graph  # which has only inputs
    outputs: Sequence[TensorSpec]
    options: Options
    values: tuple[str, ...]  # the inputs that it is specialised on
    sizes: tuple[str, ...]
    source: Source | None  # the node that first needed them
    onnx: Serialized | None = None
    cases: Sequence[tuple[Mapping[str, Array], Mapping[str, int]]] = ()  # the values and sizes of each of `models`
    models: Sequence[Any] = ()  # as `om.Compiled`


def encode(model: Specializing, arrays: ArrayWriter) -> manifest.Specializing:
    def stored(named: Mapping[str, Array]) -> dict[str, manifest.Array]:
        return {name: arrays.add(array, model.options.external_weight) for name, array in named.items()}

    graph, onnx = model.interface, model.onnx
    return manifest.Specializing(
        name=graph.name,
        options=model.options.to_json(),
        inputs={value.node.name: encode_type(value.type) for value in graph.inputs},
        outputs=list(model.outputs),
        values=model.values,
        sizes=model.sizes,
        source=encode_source(model.source),
        metadata=dict(graph.metadata),
        declared=dict(graph.declared),
        cases=[manifest.Case(stored(values), dict(sizes)) for values, sizes in model.cases],
        onnx=manifest.Onnx(str(onnx.path), arrays.add(np.frombuffer(onnx.data, U8)), stored(onnx.external.contents))
        if onnx
        else UNSET,
    )


def decode(form: manifest.Specializing, arrays: ArrayReader) -> Specializing:
    def read(named: Mapping[str, manifest.Array]) -> dict[str, Array]:
        return {name: arrays.get(reference) for name, reference in named.items()}

    graph = bare_graph(form.name, {name: decode_type(item) for name, item in form.inputs.items()})
    graph.metadata, graph.declared = form.metadata, form.declared
    sizes = {symbol.name for value in graph.inputs for symbol in dims.symbols(*value.type.shape)}
    if unknown := {*form.values} - form.inputs.keys() | {*form.sizes} - sizes:
        raise ValueError(f"it is specialised on {min(unknown)}, which its inputs lack")
    limits.check_nesting(form.options, "an option")
    onnx = None
    if form.onnx:
        external = ExternalData(None, {name: np.ravel(x).view(U8) for name, x in read(form.onnx.external).items()})
        onnx = Serialized(Path(form.onnx.name), arrays.get(form.onnx.data).tobytes(), external)
    outputs, options = [TensorSpec(*item) for item in form.outputs], Options.from_json(form.options)
    cases = [(read(case.values), case.sizes) for case in form.cases]
    return Specializing(graph, outputs, options, form.values, form.sizes, form.source, onnx, cases)

"""From an ONNX model to a graph of GE ops."""

from __future__ import annotations

from collections import ChainMap
from typing import Any

from ge.errors import GEError, UnsupportedError
from ge.frontends import expansion
from ge.frontends.findings import UnsupportedOpsError
from ge.frontends.importing import BaseImporter
from ge.frontends.onnx import declarations, files, signature, structure, tensors
from ge.frontends.onnx.support import OnnxFindings
from ge.frontends.onnx.text import Maps, Text, Vocabulary, is_text
from ge.frontends.onnx.translation import Frame
from ge.graph.signature import TensorSpec
from ge.model import presentation
from ge.model.serialized import Serialized
from ge.ops.core import Scope, Tensor
from ge.options import Options


class Importer(BaseImporter):
    may_untie = True

    def __init__(self, source: files.ModelSource, options: Options) -> None:
        super().__init__()
        self._model = model = files.load(source)
        graph = model.proto.graph
        self.name = model.name.removesuffix(".onnx")
        self.metadata, self.declared = model.metadata, model.declared
        self._opsets = structure.opsets_of(model.proto)
        self._functions = {(structure.domain_of(f), f.name, f.overload): f for f in model.proto.functions}
        inputs = [value for value in graph.input if value.name not in model.weights]
        given = {*model.weights, *(value.name for value in inputs)}
        out_nodes = signature.resolved_out_nodes(graph, given, options.out_nodes)
        self._outputs = signature.output_tensors(graph, given, out_nodes)
        self.output_names = out_nodes or self._outputs
        self._nodes = structure.schedule(graph.node, given, self._outputs)
        bodies = {key: structure.callees(function.node) for key, function in self._functions.items()}
        expansion.check_nodes(model.name, structure.callees(self._nodes), bodies)
        self._declared = [value for value in graph.output if value.name in self._outputs]
        findings = OnnxFindings()
        for role, values in (("input", inputs), ("output", self._declared)):
            for value in values:
                findings.check_type(value, role)
        if findings:
            raise self._refusal(findings)
        self.inputs = signature.input_types(inputs, options)
        self._text_inputs, self._vocabulary = [value.name for value in inputs if is_text(value)], Vocabulary()

    def declared_outputs(self) -> list[TensorSpec] | None:
        types = {value.name: value for value in self._declared if value.type.tensor_type.elem_type}
        if self._text_inputs or any(tensor not in types or is_text(types[tensor]) for tensor in self._outputs):
            return None
        return [
            TensorSpec(
                name,
                tensors.dtype_of(types[tensor].type.tensor_type.elem_type),
                tuple("?" if size is None else size for size in declarations.declared_shape(types[tensor]) or ()),
            )
            for name, tensor in zip(self.output_names, self._outputs, strict=True)
        ]

    def serialized(self) -> Serialized:
        return files.serialize(self._model)

    def _translate(self, inputs: dict[str, Tensor], scopes: set[Scope]) -> list[Tensor]:
        """Translate the nodes in order, going on past one that is not supported so as to find the others."""
        given: dict[str, Any] = {name: Text(x) if name in self._text_inputs else x for name, x in inputs.items()}
        frame = Frame(self._model, self._functions, self._opsets, ChainMap(given), self._vocabulary, scopes)
        used = {*self._outputs, *(name for node in self._nodes for name in structure.reads(node))}
        frame.add_constants({name: array for name, array in self._model.weights.items() if name in used})
        findings = OnnxFindings()
        for position, node in enumerate(self._nodes):
            if findings and not all(name in frame.values for name in structure.reads(node)):
                continue
            try:
                frame.apply(node, position)
            except UnsupportedError as error:
                count = findings.count
                findings.check_nodes([node], self._opsets, self._functions)
                if findings.count == count:  # the op is known, so it is this use of it that is not
                    findings.add_node(node, error.cause)
            except GEError:
                if (refusal := self._refusal(findings)).ops:
                    raise refusal from None
                raise
        results = {name: self._vocabulary.text(frame.values[name]) for name in self._outputs if name in frame.values}
        for name in (name for name, y in results.items() if not isinstance(y, Tensor | Text | Maps)):
            findings.add("a sequence, or a dtype that ge lacks", "outputs must be tensors", f"output {name}")
        if findings:
            raise self._refusal(findings)
        return self._as_numbers([results[name] for name in self._outputs])

    def _as_numbers(self, results: list[Tensor | Text | Maps]) -> list[Tensor]:
        """The graph's outputs. How a run is to present them is noted in `declared`."""
        named = list(zip(self.output_names, results, strict=True))
        texts = [name for name, y in named if isinstance(y, Text)]
        maps = {name: y.keys for name, y in named if isinstance(y, Maps)}
        if self._text_inputs or texts or maps:
            form = presentation.describe(list(self._vocabulary.codes), self._text_inputs, texts, maps)
            self.declared = {**self.declared, presentation.KEY: form}
        return [y.codes if isinstance(y, Text) else y.values if isinstance(y, Maps) else y for y in results]

    def _refusal(self, findings: OnnxFindings) -> UnsupportedOpsError:
        findings.check_nodes(self._nodes, self._opsets, self._functions)
        return UnsupportedOpsError(self._model.name, findings)

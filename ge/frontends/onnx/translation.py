"""The walk over a graph's nodes, which calls their translators and expands function bodies."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema

from ge.errors import FormatError, Source, UnsupportedError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.importing import site, translating
from ge.frontends.onnx import checking, structure, support
from ge.frontends.onnx.files import ModelFile, read_constants
from ge.frontends.onnx.registry import TRANSLATORS, Node, Translator
from ge.frontends.onnx.structure import Opsets, domain_of, name_of
from ge.frontends.onnx.text import Maps, Text, Vocabulary, on_codes
from ge.graph import Array, dtypes
from ge.ops.core import Scope, Tensor, active, custom
from ge.support import limits


def literal(array: Array) -> Tensor | Array:
    """A constant. One of a dtype that ge lacks stays an array, for the translators that can unpack it."""
    return Tensor(active(), active().add_constant(array)) if array.dtype in dtypes.REAL else array


@dataclass(frozen=True)
class Frame:
    """What the nodes of one graph, or of one call of a function, can see."""

    model: ModelFile
    functions: support.Functions
    opsets: Opsets
    # By name: a tensor, a list of them for a sequence, None for an empty optional, a `literal` array, `Text` or `Maps`.
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    scopes: set[Scope] = field(default_factory=set)  # of all the subgraphs so far
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # the attributes of the call
    calls: tuple[onnx.FunctionProto, ...] = ()
    applied: Iterator[int] = field(default_factory=itertools.count)  # in all frames, since unrolled loops may nest
    prefix: str = ""
    is_inlined: bool = False  # within the body of a standard op, whose nodes all take that op's name

    def add_constants(self, constants: Mapping[str, Array]) -> None:
        for name, array in constants.items():
            with site(self.prefix + name, None):
                self.values[name] = literal(array)

    def run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Any]:
        for position, node in enumerate(structure.schedule(nodes, self.values, outputs)):
            self.apply(node, position)
        return [self.values[name] for name in outputs]

    def apply(self, node: NodeProto, position: int) -> None:
        """Translate `node`, and bind the names of its outputs."""
        limits.NODES.check(next(self.applied), f"{self.model.name}, with its loops unrolled,")
        name = self.prefix + name_of(node)
        source = Source(self.model.name, position, f"node {name} ({node.op_type})")
        outer = active().site
        if self.is_inlined and outer and outer.source:
            name, source = outer.name, outer.source
        with translating(name, source, "Check the model with onnx.checker."):
            results = self._translate(self._with_arguments(node), name)
        if any(node.output[len(results) :]):
            raise FormatError(f"the node has {len(node.output)} outputs, not {len(results)}", EXPORT_AGAIN, source)
        self.values.update({output: y for output, y in zip(node.output, results, strict=False) if output})

    def _with_arguments(self, node: NodeProto) -> NodeProto:
        """`node` with its references to the attributes of the call replaced."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        resolved = NodeProto()
        resolved.CopyFrom(node)
        del resolved.attribute[:]
        for attribute in node.attribute:
            if not attribute.ref_attr_name or attribute.ref_attr_name in self.arguments:
                resolved.attribute.append(self.arguments.get(attribute.ref_attr_name, attribute))
                resolved.attribute[-1].name = attribute.name
        return resolved

    def _translate(self, node: NodeProto, name: str) -> Sequence[Any]:
        domain = domain_of(node)
        inputs = [self.values[item] if item else None for item in node.input]
        given = checking.attributes_of(node)
        if op := custom.bound_to(domain, node.op_type):
            return self._apply_custom(op, node, inputs)
        if function := self.functions.get((domain, node.op_type, node.overload)):
            checking.check_call(given, function)
            arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
            return replace(self, prefix=f"{name}/")._call(function, node, inputs, arguments)
        if reason := support.objection(node, self.opsets):
            raise UnsupportedError(reason)
        opset = self.opsets.get(domain, 1)
        if schema := structure.schema_of(domain, node.op_type, opset):
            checking.check_schema(node, schema, opset)
            given = checking.defaults_of(schema) | given
        if translator := TRANSLATORS.get((domain, node.op_type)):
            checking.check_known(node, translator, schema)
            attributes = {key: self._attribute(attribute) for key, attribute in given.items()}
            while inputs and not node.input[len(inputs) - 1]:
                inputs.pop()
            seen = Node(name, node.op_type, opset, attributes, tuple(node.output), self.vocabulary)
            results = _call_translator(translator, seen, inputs)
            if results is not NotImplemented:
                is_several = isinstance(results, tuple) or (isinstance(results, list) and not _gives_sequence(schema))
                results = results if is_several else [results]
                if schema is None:
                    checking.check_outputs(node, results)
                return results
        return replace(self, is_inlined=True)._call(_body(schema, node, inputs, opset), node, inputs, given)

    def _apply_custom(self, op: custom.CustomOp, node: NodeProto, inputs: list[Any]) -> Sequence[Any]:
        """Apply a custom op, with inputs by position and attributes by name. A standard op's schema has defaults."""
        schema = structure.schema_of(domain_of(node), node.op_type, self.opsets.get(domain_of(node), 1))
        given = {key: default for key, default in checking.defaults_of(schema).items() if key in op.attributes}
        given |= checking.attributes_of(node)
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = op(*inputs, **{key: self._attribute(attribute) for key, attribute in given.items()})
        return results if isinstance(results, tuple) else [results]

    def _attribute(self, attribute: AttributeProto) -> Any:
        def convert(value: Any) -> Any:
            if isinstance(value, bytes):
                return value.decode(errors="replace")
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return self.model.reader.read(value)
            return Subgraph(self, value) if isinstance(value, onnx.GraphProto) else value

        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS):  # a forest has millions
            return tuple(value)
        return tuple(map(convert, value)) if isinstance(value, list) else convert(value)

    def _call(
        self, function: onnx.FunctionProto, node: NodeProto, inputs: list[Any], arguments: Mapping[str, AttributeProto]
    ) -> list[Any]:
        if any(function is caller for caller in self.calls):
            raise FormatError(f"the function {function.name} calls itself", EXPORT_AGAIN)
        limits.CALL_NESTING.check(len(self.calls) + 1, self.model.name)
        if len(inputs) > len(function.input):
            raise FormatError(f"{function.name} takes {len(function.input)} inputs, not {len(inputs)}", EXPORT_AGAIN)
        frame = replace(
            self,
            opsets={**self.opsets, **structure.opsets_of(function)},
            values=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))),
            arguments=arguments,
            calls=(*self.calls, function),
        )
        wanted = [inner for inner, outer in zip(function.output, node.output, strict=False) if outer]
        frame.run(function.node, wanted)
        return [frame.values.get(name) for name in function.output]


class Subgraph:
    """A branch or a loop's body. Calling it translates its nodes in the active scope."""

    def __init__(self, frame: Frame, graph: onnx.GraphProto) -> None:
        self._frame, self.graph = frame, graph
        self._constants = read_constants(graph, frame.model.reader)

    def __call__(self, *inputs: Any) -> list[Any]:
        names = [value.name for value in self.graph.input if value.name not in self._constants]
        if len(inputs) != len(names):
            raise FormatError(f"its subgraph takes {len(names)} inputs, not {len(inputs)}", EXPORT_AGAIN)
        frame = replace(self._frame, values=self._frame.values.new_child(dict(zip(names, inputs, strict=True))))
        frame.scopes.add(active())
        frame.add_constants(self._constants)
        known = len(frame.vocabulary.codes)  # it must be the same in a variant that takes another branch
        results = frame.run(self.graph.node, [value.name for value in self.graph.output])
        if len(frame.vocabulary.codes) > known or any(isinstance(y, Text | Maps) for y in results):
            raise UnsupportedError("a branch or a loop cannot have strings of its own, or give strings or maps")
        return results


def _call_translator(translator: Translator, node: Node, inputs: list[Any]) -> Any:
    if not translator.raw_constants:
        inputs = list(map(node.vocabulary.text, inputs))
        for x in (x for x in inputs if isinstance(x, np.ndarray)):
            raise UnsupportedError(f"dtype {x.dtype} is not supported")
    if any(isinstance(x, Maps if translator.takes_text else Maps | Text) for x in inputs):
        return on_codes(node.op_type, partial(translator.function, node), inputs)
    return translator.function(node, *inputs)


def _gives_sequence(schema: OpSchema | None) -> bool:
    return schema is not None and any(name.startswith("seq") for name in schema.outputs[0].types)


def _body(schema: Any, node: NodeProto, inputs: Sequence[Any], opset: int) -> onnx.FunctionProto:
    """The function that the standard defines an op by."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    data = b""
    if schema and schema.has_context_dependent_function:
        types = [_type_of(x).SerializeToString() for x in inputs]
        version = nearest(schema.context_dependent_function_opset_versions)
        try:
            data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except Exception as error:  # each class of error in ONNX's C++ becomes one of its own
            raise FormatError(f"ONNX cannot expand {node.op_type}: {error}", EXPORT_AGAIN) from None
    elif schema and schema.has_function:
        data = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise UnsupportedError("these inputs and attributes are not supported")
    return function


def _type_of(x: Any) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    if isinstance(x, list):
        return onnx.helper.make_sequence_type_proto(_type_of(x[0] if x else None))
    shape = [size if isinstance(size, int) else None for size in (x.dims if isinstance(x, Tensor) else x.shape)]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)

"""From an ONNX model to a graph of GE ops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from ge import plugins
from ge.errors import GEError, TraceError, UnsupportedError
from ge.frontends.onnx import files, signature, structure, tensors
from ge.frontends.onnx.support import Findings, UnsupportedOpsError
from ge.frontends.onnx.translation import Frame, ModelScope
from ge.frontends.specializing import ValuesNeededError
from ge.graph import dims, dtypes
from ge.graph.constants import Array
from ge.graph.ir import Graph, TensorType, Value, substitute_attr
from ge.graph.signature import TensorSpec
from ge.ops.operands import ValueNeededError
from ge.ops.scope import Mode, Scope, active, suspended
from ge.ops.tensor import Tensor
from ge.options import Options

_SETTING_SIZE = 64  # an input with more elements than this is data
# A float input that reaches a shape through any other op is data as well.
_SETTING_OPS = frozenset(
    {"Data", "Cast", "Reshape", "Squeeze", "Unsqueeze", "ConcatD", "GatherV2", "StridedSliceV2"}
    | {"Add", "Sub", "Mul", "Div", "RealDiv", "Floor", "Ceil"}
)


class Importer:
    """A model that has been read, and can be translated any number of times."""

    def __init__(self, source: files.ModelSource, options: Options) -> None:
        with suspended():
            plugins.refresh()  # they may translate op types of their own
        self._model = model = files.load(source)
        graph = model.proto.graph
        self.name = model.name.removesuffix(".onnx")
        self._opsets = structure.opsets_of(model.proto)
        self._functions = {(structure.domain_of(f), f.name, f.overload): f for f in model.proto.functions}
        inputs = [value for value in graph.input if value.name not in model.weights]
        given = {*model.weights, *(value.name for value in inputs)}
        self._outputs = signature.output_tensors(graph, given, options.out_nodes)
        self._output_names = options.out_nodes or self._outputs
        self._nodes = structure.schedule(graph.node, given, self._outputs)
        self._declared = [value for value in graph.output if value.name in self._outputs]
        findings = Findings()
        for role, values in (("input", inputs), ("output", self._declared)):
            for value in values:
                findings.check_type(value, role)
        if findings:
            raise self._refusal(findings)
        self.inputs = signature.input_types(inputs, options)

    def declared_outputs(self) -> list[TensorSpec] | None:
        """The outputs as the file describes them, if it describes them all. A size that it leaves open is "?"."""
        types = {value.name: value for value in self._declared if value.type.tensor_type.elem_type}
        if any(tensor not in types for tensor in self._outputs):
            return None
        return [
            TensorSpec(
                name,
                tensors.dtype_of(types[tensor].type.tensor_type.elem_type),
                tuple("?" if size is None else size for size in signature.declared_shape(types[tensor]) or ()),
            )
            for name, tensor in zip(self._output_names, self._outputs, strict=True)
        ]

    def graph(
        self,
        hints: Mapping[str, int] | None = None,
        *,
        values: Mapping[str, Array] | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Graph:
        """`hints` are typical symbolic sizes. `values` fixes the contents of some inputs, and `sizes` some sizes."""
        frame = Frame(self._model, self._functions, self._opsets)
        with ModelScope(Mode.RECORD, hints=hints) as scope:
            for name, (dtype, shape) in self.inputs.items():
                tensor_type = TensorType(dtype, substitute_attr(shape, sizes or {}))
                frame.values[name] = Tensor(scope, scope.add_input(name, tensor_type))
            used = {*self._outputs, *(name for node in self._nodes for name in structure.reads(node))}
            frame.add_constants({name: array for name, array in self._model.weights.items() if name in used})
            frame.add_constants(values or {})
            graph = scope.finish(self.name, self._translate(frame), self._output_names)
        graph.rebuild = partial(self.graph, values=values, sizes=sizes)
        graph.is_replayable = not hints and not scope.has_guessed
        return graph

    def _translate(self, frame: Frame) -> list[Value]:
        """Go on past a node that is not supported, to find the others."""
        findings = Findings()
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
            except GEError as error:
                if (refusal := self._refusal(findings)).ops:
                    raise refusal from None
                if isinstance(error, ValueNeededError):
                    raise self._explain(error, frame.scopes) from None
                raise
        for name in self._outputs:
            if name in frame.values and not isinstance(frame.values[name], Tensor):
                findings.add("a sequence, or a dtype that ge lacks", "outputs must be tensors", f"output {name}")
        if findings:
            raise self._refusal(findings)
        return [frame.values[name].value_in(active()) for name in self._outputs]

    def _refusal(self, findings: Findings) -> UnsupportedOpsError:
        findings.check_nodes(self._nodes, self._opsets, self._functions)
        return UnsupportedOpsError(self._model.name, findings)

    def _explain(self, error: ValueNeededError, scopes: Iterable[Scope]) -> GEError:
        """Which inputs and sizes would make the value known, if they are ones that a model may specialise on."""
        captured = {inner: outer for scope in scopes for outer, inner in scope.captures.items()}
        declared = dims.symbols(*(size for tensor_type in self.inputs.values() for size in tensor_type.shape))
        names: set[str] = set()
        symbols: set[dims.Symbol] = set()
        pending, seen, is_data = [(error.value, True)], set(), False
        while pending and not is_data:
            value, is_plain = item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if value.known is not None:
                symbols |= dims.symbols(*value.known.flat) if value.known.dtype == object else set()
                continue
            symbols |= dims.symbols(*value.type.shape)
            if value in captured:
                pending.append((captured[value], is_plain))
            elif value.node.type != "Data":
                pending += [(x, is_plain and value.node.type in _SETTING_OPS) for x in value.node.inputs]
            else:
                size = value.type.size
                is_small = isinstance(size, int) and size <= _SETTING_SIZE and len(value.type.shape) <= 1
                is_data = value not in active().inputs or not is_small
                is_data |= value.type.dtype in dtypes.FLOATS and not is_plain
                names.add(value.node.name)
        if is_data or not symbols <= declared or not (names or symbols):
            cause = f"it needs the contents of {error.value.node.name} at compile time, but they depend on data"
            if isinstance(error.__cause__, GEError):
                cause += f"; it cannot wait until run time, since {error.__cause__.cause}"
            return TraceError(cause, "Export the model with a constant there.", error.source)
        return ValuesNeededError([n for n in self.inputs if n in names], sorted(s.name for s in symbols), error.source)


def import_model(source: files.ModelSource, options: Options | None = None) -> Graph:
    """The graph of an ONNX file or `ModelProto`, with the options `input_shape` and `out_nodes` applied."""
    return Importer(source, options or Options()).graph()

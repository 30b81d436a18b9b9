"""From a frozen TensorFlow graph to a graph of GE ops."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ge.errors import FormatError, GEError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends import expansion
from ge.frontends.findings import Findings, UnsupportedOpsError
from ge.frontends.importing import BaseImporter, site
from ge.frontends.inputs import resolved_types
from ge.frontends.tensorflow import files, freezing, signature
from ge.frontends.tensorflow.assertions import with_messages
from ge.frontends.tensorflow.attributes import objections
from ge.frontends.tensorflow.dataflow import Dataflow
from ge.frontends.tensorflow.graphs import Block, Foreign, Function, Node, Nodes, Ref
from ge.frontends.tensorflow.scheduling import Scheduler
from ge.frontends.tensorflow.translation import Frame, callees, is_known
from ge.ops.core import Scope, Tensor
from ge.options import Options

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_FREEZE = (
    "Freeze it with tf.compat.v1.graph_util.convert_variables_to_constants, "
    "or pass ge.compile the tf.function or the Keras model itself."
)


def _structured(nodes: Nodes) -> Nodes:
    return Dataflow(with_messages(nodes)).structured()


class Importer(BaseImporter):
    def __init__(self, source: Any, options: Options) -> None:
        super().__init__()
        is_file = isinstance(source, str | os.PathLike)
        graph = files.read(Path(source)) if is_file else freezing.freeze(source, options)
        self._file, self.name = graph.name, Path(graph.name).stem if is_file else graph.name
        bodies = {name: callees(function.nodes) for name, function in graph.functions.items()}
        expansion.check_nodes(graph.name, callees(graph.nodes), bodies)
        flow = Dataflow(with_messages(graph.nodes))
        self._outputs = signature.outputs(graph, flow, options.out_nodes)
        self.output_names = list(self._outputs)
        self._nodes = flow.structured()
        functions = {name: f._replace(nodes=_structured(f.nodes)) for name, f in graph.functions.items()}
        self._scheduler = Scheduler(functions)
        fed = {Ref(node.name) for node in signature.overridden(graph, options)}
        needed = self._scheduler.schedule(self._nodes, Block((), tuple(self._outputs.values())), fed)
        self._check_frozen(needed)
        self._order = [node for node in needed if node.op not in signature.PLACEHOLDERS]
        inputs, findings = signature.placeholders(graph, needed, options), Findings()
        for node in inputs:
            for reason in objections(node, ()):
                findings.add(node.op, reason, f"input {node.name}")
            if isinstance(dtype := node.attributes.get("dtype"), Foreign):
                findings.add(f"dtype {dtype.name}", "it is not supported", f"input {node.name}")
        if findings:
            raise self._refusal(findings)
        self.inputs = resolved_types([signature.declared(graph, node, options) for node in inputs], options)

    def _check_frozen(self, needed: list[Node]) -> None:
        for node in needed:
            dtype = node.attributes.get("dtype")
            if node.op in _VARIABLES or (isinstance(dtype, Foreign) and dtype.name == "resource"):
                raise FormatError(f"{self._file} is not frozen: {node.name} is a variable", _FREEZE)

    def _translate(self, inputs: dict[str, Tensor], scopes: set[Scope]) -> list[Tensor]:
        """Translate the nodes in order, going on past one that is not supported so as to find the others."""
        frame, findings = Frame(self._file, self._scheduler, self._nodes, scopes), Findings()
        frame.values.update({Ref(name): x for name, x in inputs.items()})
        for node in self._order:
            if findings and not all(ref in frame.values for ref in (*node.inputs, *node.captures)):
                continue
            try:
                frame.apply(node)
            except UnsupportedError as error:
                count = findings.count
                self._add_unknown([node], findings)
                if findings.count == count:  # the op is known, so it is this use of it that is not
                    findings.add_op(node.op, error.cause, node.name)
            except GEError:
                if findings:
                    break
                raise
        if findings:
            raise self._refusal(findings)
        return [self._result(frame, ref) for ref in self._outputs.values()]

    def _result(self, frame: Frame, ref: Ref) -> Tensor:
        """An output of the graph. An Identity is kept only here, where options and acl refer to its name."""
        if not isinstance(y := frame.value(ref), Tensor):
            raise UnsupportedError(f"output {ref} of {self._file} is not a tensor", "Choose others with out_nodes.")
        with site(ref.node, None):
            return y if y.value.node.name == ref.node else es.Identity(y)

    def _refusal(self, findings: Findings) -> UnsupportedOpsError:
        self._add_unknown(self._order, findings)
        return UnsupportedOpsError(self._file, findings)

    def _add_unknown(self, nodes: list[Node], findings: Findings) -> None:
        for node in self._within(nodes):
            if node.op not in signature.PLACEHOLDERS and not is_known(node.op, self._scheduler.functions):
                findings.add_op(node.op, "ge has no such op", node.name)

    def _within(self, nodes: list[Node]) -> Iterator[Node]:
        """`nodes`, and those that their blocks and functions need."""
        pending = [(self._nodes, node) for node in reversed(nodes)]
        seen: set[Function] = set()
        while pending:
            around, node = pending.pop()
            yield node
            for body in self._scheduler.bodies(around, node):
                if body not in seen:
                    seen.add(body)
                    pending += [(body.nodes, inner) for inner in self._scheduler.within(node, body)]

"""The walk over a graph's nodes, which calls their translators and inlines functions."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ge.errors import FormatError, Source, UnsupportedError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.importing import translating
from ge.frontends.tensorflow import graphs
from ge.frontends.tensorflow.attributes import objections
from ge.frontends.tensorflow.graphs import Block, Function, Node, Nodes, Ref, subgraphs
from ge.frontends.tensorflow.registry import TRANSLATORS
from ge.frontends.tensorflow.scheduling import Scheduler
from ge.ops.core import Scope, active, custom
from ge.support import limits


def is_known(op: str, functions: Mapping[str, Function]) -> bool:
    return op in TRANSLATORS or op in functions or custom.named(op) is not None


def callees(nodes: Nodes) -> Counter[str]:
    """The op of each node, which may be a function, and the functions that its attributes name."""
    named = (item.name for node in nodes.all for item in subgraphs(node) if isinstance(item, graphs.FunctionName))
    return Counter([*(node.op for node in nodes.all), *named])


@dataclass(frozen=True)
class Frame:
    """What the nodes of the graph, of one call of a function, or of one block can see."""

    file: str
    scheduler: Scheduler
    nodes: Nodes
    scopes: set[Scope]
    values: ChainMap[Ref, Any] = field(default_factory=ChainMap)  # tensors, and lists that have no elements yet
    prefix: str = ""
    depth: int = 0

    def value(self, ref: Ref) -> Any:
        if ref not in self.values:
            raise FormatError(f"node {self.prefix}{ref.node} has no output {ref.output}", "Count from 0.")
        return self.values[ref]

    def apply(self, node: Node) -> None:
        """Translate `node`, and bind its outputs."""
        name = self.prefix + node.name
        source = Source(self.file, self.nodes.position(node.name), f"node {name} ({node.op})")
        with translating(name, source, EXPORT_AGAIN):
            results = self._translate(node, [self.value(ref) for ref in node.inputs])
        results = results if isinstance(results, list | tuple) else [results]
        for index, result in enumerate(results or [None]):  # which marks a node without outputs as done
            self.values[Ref(node.name, index)] = result

    def _translate(self, node: Node, inputs: list[Any]) -> Any:
        if op := custom.named(node.op):
            results = op(*inputs, **{key: value for key, value in node.attributes.items() if key in op.attributes})
            if isinstance(results, tuple) and self.prefix:  # which refers to them by names that only TensorFlow knows
                raise UnsupportedError("a custom op within a function must have one output")
            return results
        if node.op in self.scheduler.functions:
            return self._call(node, graphs.FunctionName(node.op), *inputs)
        if node.op not in TRANSLATORS:
            raise UnsupportedError("ge has no such op")
        translator = TRANSLATORS[node.op]
        if reasons := objections(node, translator.attributes):
            raise UnsupportedError("; ".join(reasons))
        if not translator.takes_text and any(isinstance(x, graphs.Text) for x in inputs):
            raise UnsupportedError("dtype string is not supported")
        given = {key: self._attribute(node, x) for key, x in node.attributes.items() if key in translator.attributes}
        return translator.function(*inputs, **given)

    def _attribute(self, node: Node, value: Any) -> Any:
        if isinstance(value, graphs.Foreign):
            raise UnsupportedError(f"dtype {value.name} is not supported")
        if isinstance(value, graphs.Inherited):
            raise UnsupportedError(f"an attribute that stands for its function's {value.name} is not supported")
        if isinstance(value, Block | graphs.FunctionName):
            return partial(self._call, node, value)
        return tuple(self._attribute(node, item) for item in value) if isinstance(value, tuple) else value

    def _call(self, node: Node, callee: Block | graphs.FunctionName, *arguments: Any) -> Sequence[Any]:
        """Translate a block or a function in the active scope."""
        limits.CALL_NESTING.check(self.depth + 1, f"a function calls itself, or {self.file}")
        if isinstance(callee, Block):
            block, frame = callee, replace(self, values=self.values.new_child(), depth=self.depth + 1)
        elif callee.name in self.scheduler.functions:
            (nodes, block), prefix = self.scheduler.functions[callee.name], f"{self.prefix}{node.name}/"
            frame = replace(self, nodes=nodes, values=ChainMap(), prefix=prefix, depth=self.depth + 1)
        else:
            raise FormatError(f"the function {callee.name} is not in the graph's library", EXPORT_AGAIN)
        self.scopes.add(active())
        frame.values.update(zip(block.parameters, arguments, strict=True))
        for inner in self.scheduler.schedule(frame.nodes, block, frame.values):
            frame.apply(inner)
        return [frame.value(ref) for ref in block.results]

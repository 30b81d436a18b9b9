"""Which nodes are translated, and in what order: those that compute the results, and the assertions before them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from ge.frontends.tensorflow.assertions import ASSERTIONS
from ge.frontends.tensorflow.graphs import Block, Function, FunctionName, Node, Nodes, Ref, subgraphs


class Scheduler:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = functions
        self._verdicts: dict[tuple[Nodes, Block], bool] = {}

    def schedule(self, nodes: Nodes, block: Block, given: Container[Ref]) -> list[Node]:
        """The nodes of `block` in order. Of those that only control inputs reach, just the assertions are kept."""

        def producers(refs: Iterable[Ref]) -> list[str]:
            return [ref.node for ref in refs if ref not in given]

        def operands(node: Node) -> list[str]:
            return producers((*node.inputs, *node.captures))

        def awaited(names: Iterable[str]) -> list[str]:
            """The control inputs that are still to run. The body of a TF1 loop is given each Switch's second output."""
            return [name for name in names if name in nodes and Ref(name) not in given and Ref(name, 1) not in given]

        def predecessors(node: Node) -> list[str]:
            earlier = operands(node) + awaited(node.controls)
            return [name for name in earlier if node.op != "Merge" or nodes[name].op != "NextIteration"]

        reached = nodes.ordered(producers(block.results) + awaited(block.controls), predecessors)
        assertions = [node.name for node in reached if self._asserts(nodes, node)]
        needed = {node.name for node in nodes.ordered(producers(block.results) + assertions, operands)}
        return [node for node in reached if node.name in needed]

    def bodies(self, nodes: Nodes, node: Node) -> list[Function]:
        """The blocks and functions of `node`, each with the nodes that it lies among."""
        callees = [*subgraphs(node), FunctionName(node.op)]
        blocks = [Function(nodes, callee) for callee in callees if isinstance(callee, Block)]
        names = [callee.name for callee in callees if isinstance(callee, FunctionName)]
        return blocks + [self.functions[name] for name in names if name in self.functions]

    def within(self, node: Node, body: Function) -> list[Node]:
        """The schedule of one of the `bodies` of `node`."""
        around = () if body in self.functions.values() else (*node.captures, *map(Ref, node.controls))
        return self.schedule(*body, {*body.block.parameters, *around})

    def _asserts(self, nodes: Nodes, node: Node) -> bool:
        """Whether `node` is an assertion, or runs one."""
        for body in (bodies := self.bodies(nodes, node)):
            if body not in self._verdicts:
                self._verdicts[body] = False  # for a function that calls itself, which its translation refuses
                self._verdicts[body] = any(self._asserts(body.nodes, inner) for inner in self.within(node, body))
        return node.op in ASSERTIONS or any(self._verdicts[body] for body in bodies)

"""Making a graph pure: its variables become extra inputs, and their last values extra outputs.

Every read and assignment is then ordered by data alone, so no later pass needs to know of state.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ge.errors import ArgumentError, DTypeError, ShapeError, Source
from ge.graph import Array, Graph, Node, Operator, TensorType, Trait, Value
from ge.graph.ir import Attrs, Operands, map_operands
from ge.ops.core import Mode, Scope, op_of, suspended
from ge.ops.core.interpreter import rebuild
from ge.ops.core.scope import Results
from ge.ops.flow import variables


class Variable(NamedTuple):
    name: str  # empty for one that no other graph can share
    initial: Array
    source: Source | None

    @property
    def type(self) -> TensorType:
        return TensorType(self.initial.dtype, self.initial.shape)

    def check_same_type(self, again: Variable) -> None:
        if again.type != self.type:
            raise (ShapeError if again.type.dtype == self.type.dtype else DTypeError)(
                f"the variable {self.name} is {self.type}, but is declared again as {again.type}",
                "Give them one dtype and shape, or different names.",
                again.source,
            )


class PureGraph(NamedTuple):
    graph: Graph
    variables: tuple[Variable, ...]  # what its last inputs are
    assigned: tuple[int, ...]  # which of those its last outputs are

    @property
    def signature(self) -> object:
        return [(variable.name, variable.type) for variable in self.variables], self.assigned


def without_state(graph: Graph) -> Graph:
    """Refuse a graph that has variables, and drop its control edges, which the order of its nodes obeys already."""
    if stateful := next((node for node in graph.nodes if node.has(Trait.STATEFUL)), None):
        raise ArgumentError(
            f"graph {graph.name} has the variable {stateful.name}, and only a session keeps variables",
            "Pass the graph, or the trace of a ge.jit function, to ge.Session().add_graph.",
            stateful.source,
        )
    return replace(graph, control_edges=()) if graph.control_edges else graph


def functionalize(graph: Graph) -> PureGraph:
    if not any(node.has(Trait.STATEFUL) for node in graph.nodes):
        return PureGraph(graph, (), ())
    scope = _StateScope(graph.hints)
    with suspended():
        pure = PureGraph(rebuild(graph, scope), tuple(scope.variables), tuple(sorted(scope.assigned)))
    if rebuild_stateful := graph.rebuild:
        signature, name = pure.signature, graph.name

        def variant(hints: Mapping[str, int]) -> Graph:
            other = functionalize(rebuild_stateful(hints))
            if other.signature != signature:
                raise ArgumentError(f"{name} uses other variables for the sizes {hints}", "Add a graph for them.")
            return other.graph

        pure.graph.rebuild = variant
    return pure


class _StateScope(Scope):
    """Replays a graph without its stateful ops. Each gives a placeholder, whose users get the contents by then."""

    def __init__(self, hints: Mapping[str, int]) -> None:
        super().__init__(Mode.RECORD, hints=hints)
        self.variables: list[Variable] = []
        self.assigned: set[int] = set()
        self._numbers: dict[str, int] = {}  # of the variables that have names
        self._contents: list[Value] = []  # of each variable, so far
        self._targets: dict[Value, int] = {}  # the variable of each placeholder
        self._results: dict[Value, Value] = {}  # of the assignments
        self._labels: list[str] = []

    def _read(self, value: Value) -> Value:
        if value not in self._targets:
            return value
        return self._results.get(value) or self._contents[self._targets[value]]

    def add_node(
        self, op: Operator, operands: Operands, attrs: Attrs, results: Results, name: str | None = None
    ) -> tuple[Value, ...]:
        node = Node(op, name or op.name, operands, attrs, self.source())
        if not node.has(Trait.STATEFUL):
            return super().add_node(op, map_operands(self._read, operands), attrs, results, name)
        (result,) = results
        placeholder = Value(node, 0, *result)
        if op is variables.Variable:
            self._targets[placeholder] = self._declare(node)
        else:
            target, *others = node.inputs
            number = self._targets[placeholder] = self._targets[target]
            tensors = op_of(node)._tensors(self, (self._contents[number], *map(self._read, others)))
            self._contents[number] = self._results[placeholder] = op_of(node).function(*tensors, **attrs).value
            self.assigned.add(number)
        return (placeholder,)

    def _declare(self, node: Node) -> int:
        container, name = node.attrs["container"], node.attrs["shared_name"]
        variable = Variable(f"{container}/{name}" if container and name else name, node.attrs["value"], node.source)
        if variable.name in self._numbers:
            self.variables[self._numbers[variable.name]].check_same_type(variable)
            return self._numbers[variable.name]
        number = len(self.variables)
        if variable.name:
            self._numbers[variable.name] = number
        self.variables.append(variable)
        self._labels.append(f"{variable.name or 'Variable'}@{number}")
        self._contents.append(self.add_input(self._labels[number], variable.type))
        return number

    def finish(self, name: str, outputs: Sequence[Value], output_names: Sequence[str] = ()) -> Graph:
        assigned = sorted(self.assigned)
        return super().finish(
            name,
            [*map(self._read, outputs), *(self._contents[number] for number in assigned)],
            [*output_names, *(f"{self._labels[number]}'" for number in assigned)],
        )

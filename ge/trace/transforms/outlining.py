"""Tracing a function where it is called, and then moving what depends on its arguments into a graph of its own.

So it reads state, draws and takes branches exactly as any other traced code does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ge.errors import TraceError
from ge.graph import CONST, DATA, Graph, Node, Symbol, Value, dims
from ge.graph.ir import map_operands, sizes_in
from ge.ops.arrays.graph_ops import Identity
from ge.ops.core import Scope, Tensor, active
from ge.ops.core.interpreter import call
from ge.ops.flow.assertions import Assert
from ge.ops.flow.python_call import _PythonCall
from ge.ops.transforms.steps import state_guards
from ge.trace.state.recording import OTHER_BRANCH, Recording


@dataclass
class Outline:
    """A graph, and what it takes after the function's own arguments."""

    graph: Graph
    captured: list[Tensor]
    _shown: list[int]  # the outputs of the trace, as for a print, that are the last results of the graph

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        return call(self.graph, *arguments, *self.captured, sizes={})

    def own(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Of the results of the graph, those that the function gave. The others go where they are shown."""
        count, root = len(self.graph.outputs) - len(self._shown), active().root
        for position, y in zip(self._shown, results[count:], strict=False):
            root.outputs[position] = y.value_in(root), root.outputs[position][1]  # type: ignore[attr-defined]
        return list(results[:count])


def callee(function: Callable[..., Any]) -> Callable[..., Any]:
    root = active().root
    return root.hooks.callee(function) if isinstance(root, Recording) else function


class Outliner:
    """Follows one call of a function under the transformation `name`."""

    def __init__(self, name: str) -> None:
        self._name, self._scope = name, active()
        self._start, self._arguments = len(self._scope.nodes), list[Value]()
        self._outputs = len(getattr(self._scope.root, "outputs", ()))

    def argument(self, x: Tensor) -> Tensor:
        """A copy of `x` for the function. Its contents count as unknown, so that nothing is folded into a constant."""
        (value,) = self._scope.add_node(Identity, (x.value_in(self._scope),), {}, [(x.value.type, None)])
        self._arguments.append(value)
        copy = Tensor(self._scope, value, x.weak)
        copy.is_0d_array, copy.is_dense = x.is_array, True
        return copy

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Refuse what the function writes to anything that outlives it."""
        root, subject = self._scope.root, f"a function under {self._name}"
        arrays = root.arrays if isinstance(root, Recording) else []
        before = {item: item.tensor.value for item in arrays if item.tensor is not None}
        root.transformations.append(self._name)
        try:
            if isinstance(root, Recording):
                with root.without_effects(subject), root.hooks.flow.learning_anew():
                    yield
            else:
                yield
        finally:
            root.transformations.pop()
        for item in arrays:
            if item.tensor is not None and item.tensor.value is not before.get(item, item.initial):
                raise TraceError(f"{subject} writes to {item.given.path}", "Update a copy, and return that.")

    def _dependent_nodes(self) -> tuple[list[Node], set[Symbol]]:
        """Those that depend on the arguments, and the sizes that they bring in."""
        values, nodes, sizes, outer_sizes, has_host_call = set(self._arguments), [], set[Symbol](), set[Symbol](), False
        for position, node in enumerate(self._scope.nodes):
            shapes = dims.symbols(*(size for y in node.outputs for size in y.type.shape))
            if position >= self._start and node.op is not DATA and not values.intersection(node.outputs):
                calls = any(
                    each.op is _PythonCall for each in Graph("", (), (node,), ()).walk()
                )  # they keep their order
                if values.intersection(node.inputs) or (sizes and sizes & sizes_in(node)) or (calls and has_host_call):
                    nodes.append(node)
                    values.update(node.outputs)
                    sizes |= {size for size in shapes - outer_sizes if dims.depends_on_data(size) and _is_new(size)}
                    has_host_call |= calls
                    continue
            outer_sizes |= shapes
        return nodes, sizes

    def finish(self, results: Sequence[Tensor]) -> Outline:
        scope, root = self._scope, self._scope.root
        outputs = [y.value_in(scope) for y in results]
        nodes, sizes = self._dependent_nodes()
        self._require_no_speculation(nodes)
        count = len(scope.nodes)
        state_guards(sizes)
        nodes += scope.nodes[count:]
        own = {*self._arguments, *(y for node in nodes for y in node.outputs)}
        shown = [k for k, (y, _) in enumerate(getattr(root, "outputs", ())) if k >= self._outputs and y in own]
        outputs += (root.outputs[k][0] for k in shown)  # type: ignore[attr-defined]
        inner, captured = Scope(scope.mode, scope), list[Tensor]()
        stand_ins = {value: inner.add_input(f"input_{k}", value.type) for k, value in enumerate(self._arguments)}

        def within(value: Value) -> Value:
            if value not in stand_ins and value not in own:
                if value.node.op is CONST:
                    stand_ins[value] = inner.add_constant(value.node.attrs["value"])
                else:
                    stand_ins[value] = inner.add_input(value.node.name, value.type)
                    stand_ins[value].known = value.known
                    captured.append(Tensor(scope, value))
            return stand_ins.get(value, value)

        for node in nodes:
            node.operands = map_operands(within, node.operands)
        outputs = list(map(within, outputs))
        inner.nodes += nodes
        moved = {*nodes, *(value.node for value in self._arguments)}
        scope.nodes[self._start :] = [node for node in scope.nodes[self._start :] if node not in moved]
        root.withdrawn |= own
        return Outline(inner.finish(self._name, outputs), captured, shown)

    def _require_no_speculation(self, nodes: Sequence[Node]) -> None:
        for node in nodes if self._name == "vmap" else ():
            if node.op is Assert and node.attrs["message"].startswith(OTHER_BRANCH):
                cause = "a test under vmap may differ between the items, and its branches cannot be compiled as one"
                raise TraceError(
                    cause, "Give each variable one type and one shape in both, or use np.where.", node.source
                )


def _is_new(size: Symbol) -> bool:
    return not size.name.startswith(dims.COUNTER)

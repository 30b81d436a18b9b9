"""Replaying a graph in a scope. What that does depends on the scope: it inlines, lowers, rewrites or computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError
from ge.graph import CONST, DATA, Array, Dim, Graph, Node, Symbol, Value, dims
from ge.graph.ir import Attrs, Operands, map_operands, substitute_attr
from ge.ops.core import guards
from ge.ops.core.operands import as_tensor
from ge.ops.core.registry import op_of
from ge.ops.core.scope import Mode, Scope, Site, current
from ge.ops.core.tensor import Tensor

Apply = Callable[[Node, Operands, Attrs], Sequence[Value]]  # in place of a node's own op


def _learn_sizes(old: Sequence[Value], new: Sequence[Value], sizes: dict[str, Dim]) -> None:
    for before, after in zip(old, new, strict=True):
        for dim, actual in zip(before.type.shape[::-1], after.type.shape[::-1], strict=False):  # a batch axis may lead
            if isinstance(dim, Symbol):
                sizes.setdefault(dim.name, actual)


def _renames(sizes: Mapping[str, Dim]) -> bool:
    """Whether any symbol stands for something other than itself."""
    return any(size != Symbol(name) for name, size in sizes.items())


def replay(
    scope: Scope, graph: Graph, inputs: Sequence[Value], sizes: Mapping[str, Dim], apply: Apply | None = None
) -> list[Value]:
    """Apply each node of `graph` in `scope`, which must be active. `sizes` gives symbols that `inputs` do not."""
    return _replay(scope, graph, inputs, dict(sizes), apply)


def _replay(
    scope: Scope, graph: Graph, inputs: Sequence[Value], sizes: dict[str, Dim], apply: Apply | None = None
) -> list[Value]:
    """As `replay`. It adds to `sizes` what each of the graph's symbols has become."""
    _learn_sizes(graph.inputs, inputs, sizes)
    values = dict(zip(graph.inputs, inputs, strict=True))

    def translate(attr: Any) -> Any:
        if isinstance(attr, tuple) and attr and isinstance(attr[0], Graph):
            return tuple(map(translate, attr))
        return partial(call, attr, sizes=sizes) if isinstance(attr, Graph) else substitute_attr(attr, sizes)

    outer_site, renames = scope.site, _renames(sizes)
    try:
        for node in graph.nodes:
            scope.site = Site(node.name, node.source)
            if node.op is CONST:
                values[node.outputs[0]] = scope.add_constant(node.attrs["value"])
            elif node.op is not DATA:
                attrs = node.attrs
                if attrs and (renames or node.op.has_subgraphs):
                    attrs = {name: translate(attr) for name, attr in attrs.items()}
                operands = map_operands(values.__getitem__, node.operands)
                outputs = apply(node, operands, attrs) if apply else op_of(node).rebind(scope, node, operands, attrs)
                outputs = outputs[: len(node.outputs)]  # an evaluated loop also returns what it left alone
                count = len(sizes)
                _learn_sizes(node.outputs, outputs, sizes)
                renames = renames or (len(sizes) > count and _renames(sizes))
                for old, new in zip(node.outputs, outputs, strict=True):
                    values[old] = new
                    scope.copied(old, new)
    finally:
        scope.site = outer_site
    return [values[output] for output in graph.outputs]


def call(graph: Graph, *arguments: Any, sizes: Mapping[str, Dim] | None = None) -> list[Any]:
    """Apply `graph` as if it were a function of ops: to tensors within a scope, and otherwise to arrays."""
    scope = current()
    if scope is None:
        with Scope(Mode.EVALUATE):
            return [np.array(tensor.value.known) for tensor in call(graph, *arguments, sizes=sizes)]
    if len(arguments) != len(graph.inputs):
        raise ArgumentError(f"graph {graph.name} takes {len(graph.inputs)} inputs, not {len(arguments)}")
    inputs = [as_tensor(x, value.type.dtype).value_in(scope) for x, value in zip(arguments, graph.inputs, strict=True)]
    bound = dict(sizes or {})
    _learn_sizes(graph.inputs, inputs, bound)
    # A replay's subgraphs were typed under its old guards, and their ops check the new types.
    for declared, given in zip(graph.inputs, inputs, strict=True) if sizes is None else ():
        cause = f"input {declared.node.name} of graph {graph.name} is {declared.type}, not {given.type}"
        if declared.type.dtype != given.type.dtype:
            raise DTypeError(cause, "Cast it.")
        guards.require_shape(substitute_attr(declared.type.shape, bound), given.type.shape, cause)
    return [Tensor(scope, value) for value in replay(scope, graph, inputs, bound)]


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Compute the outputs of `graph` with the NumPy references, one op at a time."""
    return call(graph, *inputs)


def rebuild(graph: Graph, scope: Scope, keep_guards: bool = True) -> Graph:
    """`graph` replayed into a new scope."""
    kept, sizes = graph.guards if keep_guards else (), dict[str, Dim]()
    scope.guards.update({guard.margin: guard for guard in kept if not dims.depends_on_data(guard.margin)})
    with scope:
        inputs = [scope.add_input(value.node.name, value.type) for value in graph.inputs]
        outputs = _replay(scope, graph, inputs, sizes)
        late = (guard._replace(margin=dims.substitute(guard.margin, sizes)) for guard in kept)  # they get new names
        renamed = {guard.margin: guard for guard in late if dims.depends_on_data(guard.margin)}
        scope.guards = renamed | scope.guards | renamed  # in their old order, in which the cause comes first
        rebuilt = scope.finish(graph.name, outputs, graph.output_names)
    rebuilt.rebuild, rebuilt.is_replayable = graph.rebuild, graph.is_replayable
    return rebuilt


def lower(graph: Graph) -> Graph:
    """`graph` with every GE op expanded into primitives."""
    return rebuild(graph, Scope(Mode.EXPAND, hints=graph.hints))

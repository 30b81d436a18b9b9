"""Ending a graph or a subgraph: its outputs, and the unused ops that can fail, which NumPy would raise for too."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ge.errors import TraceError
from ge.graph import DATA, Graph, Node, Trait, Value, dtypes
from ge.graph.ir import map_operands
from ge.graph.subclasses import plain_array
from ge.ops.arrays.routines import is_routine
from ge.ops.core import Handle, Mode, Scope, Size, Tensor, active, as_tensor, op_of
from ge.ops.core.scope import Site
from ge.ops.flow.assertions import Assert
from ge.ops.flow.custom_call import custom_call
from ge.ops.library.basics import filled, flat
from ge.passes.engine.rewriting import pinned_nodes


def own_tensor(leaf: Any, role: str) -> Tensor:
    """A leaf of a result, with the dtype that NumPy would give it."""
    if isinstance(leaf, Tensor):
        return as_tensor(leaf, leaf.dtype)
    if isinstance(leaf, Size):
        return as_tensor(leaf, dtypes.I64)
    if type(leaf) not in (bool, int, float, complex) and not isinstance(leaf, np.ndarray | np.generic | Handle):
        remedy = "Use arrays and numbers, in dicts, lists, tuples or dataclasses."
        raise TraceError(f"{role} holds a {leaf.__class__.__name__}", remedy)
    return as_tensor(plain_array(leaf, f"a value in {role}"))


def _can_fail(scope: Scope, node: Node) -> bool:
    if node.op is DATA or all(value.known is not None for value in node.outputs):
        return False
    if inner := [item for graph in node.subgraphs() for item in graph.nodes]:
        return any(_can_fail(scope, item) for item in inner)
    with Scope(Mode.EXPAND) as scratch:
        scratch.hints, scratch.nesting = scope.root.hints, scope.nesting
        op = op_of(node)
        op.function(*op._tensors(scratch, node.operands), **node.attrs)
    failing = (step for step in scratch.nodes if step.has(Trait.CHECKS) or step.op is custom_call or is_routine(step))
    return any(step.outputs[0].known is None for step in failing)


def _sure_inputs(node: Node) -> Iterable[Value]:
    """The inputs of `node` that the compiler cannot find to be needless."""
    if node.type != "SelectV2":
        return [value for value in node.inputs if value.type.size != 0]
    condition, a, b = node.inputs
    return () if condition.known is not None else (a,) if a is b else node.inputs


def _keep(scope: Scope, node: Node) -> Iterable[Value]:
    """Tie an assertion that always holds to one element of the result. Returns the inputs that are then needed."""
    op, outputs, inputs = op_of(node), node.outputs, node.inputs
    if any(spec.kind == "Index" for spec in op.inputs) and not any(node.subgraphs()):  # only its indices matter

        def blank(value: Value) -> Value:
            return filled(value.type.shape, 0, value.type.dtype).value

        pairs = zip(op.inputs, node.operands, strict=True)
        operands = tuple(map_operands(blank, [x])[0] if spec.kind == "Tensor" else x for spec, x in pairs)
        outputs = op.bind(scope, operands, node.attrs)
        inputs = outputs[0].node.inputs
    for value in outputs:
        first: Any = flat(Tensor(scope, value))[:1]
        Assert((first == first) | (first != first))
    return inputs


def keep_failures(outputs: Iterable[Value]) -> None:
    """Make each op of the active scope run that can fail, although `outputs` do not need it."""
    scope = active()
    needed = {value.node for value in outputs} | pinned_nodes(Graph("", (), tuple(scope.nodes), ()))
    outer_site = scope.site
    for node in scope.nodes[::-1]:
        if node in needed or node.has(Trait.STATEFUL):
            needed.update(value.node for value in _sure_inputs(node))
        elif _can_fail(scope, node):
            scope.site = Site(node.name, node.source)
            needed.update(value.node for value in _keep(scope, node))
            scope.site = outer_site


def finished(outputs: list[Tensor]) -> list[Tensor]:
    """The `outputs` of the active subgraph, whose unused ops still fail."""
    keep_failures([x.value_in(active()) for x in outputs])
    return outputs

"""Forward and reverse mode over primitives.

An op states a rule for either mode or for both. Each rule is linear in what it is given, so the reverse mode turns it
into the other. As in JAX, a cotangent pairs with a tangent as Re(ct * t), with no conjugate.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ge.errors import UnsupportedError
from ge.graph import Graph, Node, Operator, Trait, Value
from ge.graph.dtypes import INEXACT, INTEGERS
from ge.ops.core import Tensor, active
from ge.ops.core import primitives as p
from ge.ops.core.registry import Composite
from ge.ops.core.scope import Site
from ge.ops.transforms import attention
from ge.ops.transforms.dependence import Dependence, members
from ge.ops.transforms.steps import (
    KEPT,
    Function,
    Sparse,
    Step,
    dense,
    picked,
    placed,
    positions_of,
    traced,
    types_of,
    walk,
    zeros_like,
)

Rule: TypeAlias = Callable[[Step, Sparse], Sparse]
Pullback: TypeAlias = Callable[[Sparse], Sparse]

_PUSH: dict[Operator, Rule] = {}  # from the inputs' tangents to the outputs'
_PULL: dict[Operator, Rule] = {}  # from the outputs' cotangents to the inputs', or to NotImplemented
# For ops that must do more than usual on the way forward. These rules also compute the outputs.
_JVP: dict[Operator, Callable[[Step, Sparse], tuple[Sequence[Tensor], Sparse]]] = {}
_VJP: dict[Operator, Callable[[Step], tuple[Sequence[Tensor], Pullback]]] = {}
FLAT: set[Operator] = {p.floor, p.ceil, p.rint, p.trunc, p.floordiv}  # their slope is zero wherever they have one


def _declarer(table: dict[Operator, Any]) -> Callable[..., Callable[[Any], Any]]:
    def for_ops(*ops: Operator) -> Callable[[Any], Any]:
        KEPT.update(op for op in ops if isinstance(op, Composite))
        return lambda rule: table.update(dict.fromkeys(ops, rule)) or rule

    return for_ops


pushes, pulls, jvp_rule, vjp_rule = _declarer(_PUSH), _declarer(_PULL), _declarer(_JVP), _declarer(_VJP)


def no_derivative(node: Node, subject: str = "") -> UnsupportedError:
    """The error for a node that has no rule. It names the line, since the transformation's own will be its source."""
    settings = dict(node.attrs.get("settings", ()))
    subject = subject or str(settings.get("call") or node.name.rstrip("_0123456789"))
    cause = f"{subject}{f' at {node.source}' if node.source else ''} has no derivative"
    return UnsupportedError(cause, "Give it one with ge.custom_vjp, or apply ge.stop_gradient to its arguments.")


def _passes(node: Node, x: Value, y: Value) -> bool:
    """Whether `y` has a slope in `x`. A float's bits are followed too, to refuse them should they become a float."""
    if node.op is p.bitcast:
        return True
    kinds = {x.type.dtype, y.type.dtype}
    return node.op not in FLAT and (kinds <= INEXACT or (kinds <= INTEGERS and node.has(Trait.ELEMENTWISE)))


def slopes() -> Dependence:
    return Dependence(_passes, with_control=False)


def _live(graph: Graph, inputs: int, outputs: int | None) -> set[Value]:
    """The values on a way from one of the first `inputs` to one of the first `outputs`."""
    dependence = slopes()
    reached = {value for value, mask in dependence.of_values(graph).items() if mask & (1 << inputs) - 1}
    live = {y for y in graph.outputs[:outputs] if y in reached and y.type.dtype in INEXACT}
    for node in reversed(graph.nodes):
        for y, mask in zip(node.outputs, dependence.of_node(node), strict=True):
            live.update(reached.intersection(picked(node.inputs, members(mask))) if y in live else ())
    return live


def _marked(step: Step, live: set[Value]) -> bool:
    step.is_active, step.is_wanted = ([x in live for x in side] for side in (step.node.inputs, step.node.outputs))
    return any(step.is_wanted)


def _transposed(rule: Rule, step: Step, flags: Sequence[bool], models: Sequence[Tensor], given: Sparse) -> Sparse:
    """The transpose of `rule`, applied to `given`. The rule takes a tensor like each of `models` that is flagged."""
    taken, nothing, results = positions_of(flags), [None] * len(flags), []

    def linear(*xs: Tensor) -> list[Tensor]:
        found = rule(replace(step, seize=lambda position: None), placed(xs, taken, nothing))
        results.extend(positions_of(y is not None and x is not None for x, y in zip(given, found, strict=True)))
        return picked(found, results)

    _, pullback = vjp(linear, [zeros_like(x) for x in picked(models, taken)])
    return placed(pullback(picked(given, results)), taken, nothing)


def push(step: Step, tangents: Sparse) -> Sparse:
    if rule := _PUSH.get(step.node.op):
        return rule(step, tangents)
    if rule := _PULL.get(step.node.op):
        return _transposed(rule, step, step.is_wanted, step.outputs, tangents)
    raise no_derivative(step.node)


def pull(step: Step, cotangents: Sparse) -> Sparse:
    if (rule := _PULL.get(step.node.op)) and (found := rule(step, cotangents)) is not NotImplemented:
        return found
    if rule := _PUSH.get(step.node.op):
        return _transposed(rule, step, step.is_active, step.inputs, cotangents)
    raise no_derivative(step.node)


def jvp(
    function: Function, xs: Sequence[Tensor], tangents: Sequence[Tensor], count: int | None = None
) -> tuple[list[Tensor], Sparse]:
    """The results of `function(*xs)`, and the tangents of the first `count` of them."""
    graph, captured = traced(function, types_of(xs))
    live, found = _live(graph, len(xs), count), dict[Value, Any](zip(graph.inputs, tangents, strict=False))

    def visit(step: Step) -> Sequence[Tensor]:
        if not _marked(step, live):
            return step.again()
        node, given = step.node, [found.get(x) if x in live else None for x in step.node.inputs]
        if all(x is None for x in given):
            return step.again()
        step.is_active = [x is not None for x in given]
        if node.op in _JVP:
            step.outputs, results = _JVP[node.op](step, given)
        else:
            step.outputs = step.again()
            results = push(step, given)
        found.update(zip(node.outputs, results, strict=True))
        return step.outputs

    return walk(graph, [*xs, *captured], visit), [found.get(y) for y in graph.outputs[:count]]


def vjp(
    function: Function, xs: Sequence[Tensor], count: int | None = None
) -> tuple[list[Tensor], Callable[..., Sparse]]:
    """The results of `function(*xs)`, and what takes cotangents of the first `count` to those of `xs`.

    That may also be given totals for `xs`, to which it adds in place where only a few elements change.
    """
    graph, captured = traced(function, types_of(xs))
    live = _live(graph, len(xs), count)
    if blocked := attention.in_blocks(graph, live):
        graph, captured = blocked[0], [*captured, *blocked[1]]
        live = _live(graph, len(xs), count)
    tape: list[tuple[Step, Pullback]] = []

    def visit(step: Step) -> Sequence[Tensor]:
        if not _marked(step, live):
            return step.again()
        rule = _VJP.get(step.node.op)
        step.outputs, back = rule(step) if rule else (step.again(), functools.partial(pull, step))
        tape.append((step, back))
        return step.outputs

    def pullback(cotangents: Sparse, totals: Sparse | None = None) -> Sparse:
        scope, found = active(), dict[Value, Any](zip(graph.inputs, totals or (), strict=False))

        def add(values: Sequence[Value], parts: Sparse) -> None:
            for value, part in zip(values, parts, strict=False):
                if part is not None and value in live:
                    found[value] = part if found.get(value) is None else p.add(found[value], part)

        add(graph.outputs, cotangents)
        outer = scope.site
        try:
            for step, back in reversed(tape):
                node, given = step.node, [found.pop(y, None) for y in step.node.outputs]
                if any(x is not None for x in given):
                    step.seize = lambda position, inputs=node.inputs: found.pop(inputs[position], None)  # type: ignore[misc]
                    scope.site = Site(f"{node.name}_grad", node.source)
                    add(node.inputs, back(given))
        finally:
            scope.site = outer
        return [found.get(x) for x in graph.inputs[: len(xs)]]

    return walk(graph, [*xs, *captured], visit), pullback


def like(equivalent: Callable[..., Sequence[Tensor]]) -> Rule:
    """The rule that pushes as `equivalent(step, *inputs)` does, which computes the same with other ops."""

    def rule(step: Step, tangents: Sparse) -> Sparse:
        taken, inputs = positions_of(step.is_active), step.inputs
        given = dense(picked(tangents, taken), picked(inputs, taken))
        return jvp(lambda *xs: equivalent(step, *placed(xs, taken, inputs)), picked(inputs, taken), given)[1]

    return rule

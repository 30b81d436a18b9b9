"""Control flow becomes GE's where every path gives the same shapes, and is inlined if not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ge.errors import BoundsError, ShapeError
from ge.es_api import es_all as es
from ge.graph import DATA, dims, ir
from ge.ops.core import Scope, Tensor, active, guards
from ge.ops.core.tensor import ValueNeededError
from ge.ops.library.basics import as_scalar
from ge.ops.library.sizes import number

_TYPICAL_SIZE = 64  # stands in for a symbolic size when a branch has to be guessed


def only_tensors(values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(x, Tensor) for x in values):
        raise ShapeError("a sequence cannot pass through control flow that is decided at run time")
    return list(values)


def _sizes_in(nodes: Iterable[ir.Node]) -> frozenset[dims.Symbol]:
    return dims.symbols(*(size for node in nodes for value in node.outputs for size in value.type.shape))


def _check_no_data_sizes(node: ir.Node) -> None:
    """Refuse a branch or a loop in which a size depends on data, since a run cannot return to Python from there."""
    inner = _sizes_in(inner for graph in node.subgraphs() for inner in graph.walk())
    scope: Scope | None = active()
    while scope and inner:
        inner -= _sizes_in(other for other in scope.nodes if other is not node)
        scope = scope.parent
    if inner:
        raise ShapeError("a size within it depends on data")


def rolled_or_inlined(
    rolled: Callable[[], Sequence[Tensor]], inlined: Callable[[], Sequence[Any]], *, may_assume: bool = True
) -> tuple[Any, ...]:
    """The results of `rolled`, which records a branch or a loop as one node, if its shapes work out.

    Otherwise that node and its assumptions are withdrawn, and `inlined` translates the paths that are taken.
    """
    scope = active()
    assumed, count, failure = dict(scope.root.guards), len(scope.nodes), None
    try:
        results = rolled()
        _check_no_data_sizes(scope.nodes[-1])
        if may_assume or len(scope.root.guards) == len(assumed):
            return tuple(results)
    except (ShapeError, BoundsError, ValueNeededError) as error:
        failure = error
    scope.root.guards = assumed
    scope.nodes[count:] = [node for node in scope.nodes[count:] if node.op is DATA]  # captures stay
    try:
        return tuple(inlined())
    except ValueNeededError as need:
        raise need from need.__cause__ or failure


def _guess(flag: Any) -> bool:
    """Whether a condition on sizes holds, in the call at hand or a typical one. Other calls get a variant."""
    value = guards.hint(flag)
    if value is None:
        value = dims.evaluate(flag, {symbol.name: _TYPICAL_SIZE for symbol in dims.symbols(flag)})
    guards.require_equal(flag, value, "the sizes choose the other branch")
    active().root.has_guessed = True
    return bool(value)


def branch(
    condition: Tensor, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]
) -> tuple[Any, ...]:
    """The results of `then` or of `otherwise`: as an If, or just one of them if the condition is or must be known."""
    condition = as_scalar(condition)
    known = condition.value.known
    flag = known.item() if known is not None and known.dtype == object else None

    def rolled() -> Sequence[Tensor]:
        return es.If(
            condition, [], then_branch=lambda: only_tensors(then()), else_branch=lambda: only_tensors(otherwise())
        )

    def inlined() -> Sequence[Any]:
        return then() if (number(condition) if flag is None else _guess(flag)) else otherwise()

    if known is not None and (flag is None or guards.hint(flag) is not None):
        return tuple(inlined())
    # What a branch assumes of sizes holds for the whole graph, which would defeat a test of those sizes.
    return rolled_or_inlined(rolled, inlined, may_assume=flag is None)

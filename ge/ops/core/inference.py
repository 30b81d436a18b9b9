"""Inferring the types of a repeated layer once. An op's body is its type rule, and costs far more than a look-up."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from ge.graph import Dim, Operator, Value, dims, dtypes
from ge.graph.ir import Attrs, Guard, Operands, flatten_operands, map_operands
from ge.ops.core.scope import Results, Scope

_MOST_SCALES = 16  # floats that may decide a shape, as those of a Resize do. More are weights.
_MOST_INDICES = 1024


def _is_weight(value: Value) -> bool:
    return value.known is not None and value.known.dtype in dtypes.FLOATS and value.known.size > _MOST_SCALES


def _signature(value: Value) -> Hashable:
    """All of an operand that can decide a type."""
    if (known := value.known) is None or _is_weight(value):
        return value.type, known is None
    if known.size > _MOST_INDICES:
        return value
    return value.type, tuple(known.flat) if known.dtype == object else known.tobytes()


def _assume(guards: dict[Dim, Guard], more: Mapping[Dim, Guard]) -> None:
    for margin, guard in more.items():
        guards.setdefault(margin, guard)


def once(scope: Scope, op: Operator, operands: Operands, attrs: Attrs, infer: Callable[[], Results]) -> Results:
    """What `infer` gives, or gave for such operands earlier in the graph. What it assumed of sizes is assumed again."""
    root, key = scope.root, (op, scope.nesting, map_operands(_signature, operands), *attrs.items())
    if found := root.inferred.get(key):
        _assume(root.guards, found[1])
        return found[0]
    earlier, root.guards = root.guards, {}
    try:
        results = list(infer())
    finally:  # an error may follow from an assumption too
        assumed, root.guards = root.guards, earlier
        _assume(earlier, assumed)
    # Contents that come from weights are this node's own, and so is a size that it reads from data.
    has_weights = any(map(_is_weight, flatten_operands(operands)))
    if not any((has_weights and known is not None) or dims.depends_on_data(*kind.shape) for kind, known in results):
        root.inferred[key] = results, assumed
    return results

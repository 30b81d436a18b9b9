"""Computing, while a call is traced, what some of its graph gives for that call."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np

from ge.compiler import build
from ge.errors import TraceError
from ge.graph import DATA, Array, Expr, Graph, Node, TensorType, Value, dims
from ge.ops.core import Mode, Scope, guards, suspended
from ge.ops.core.interpreter import call, replay
from ge.ops.core.operands import leaves
from ge.ops.flow.control import ForRange
from ge.options import Options

_RECENT_BYTES, _RECENT_VALUES = 1 << 28, 1024


def evaluate(recording: Any, scope: Scope, wanted: Sequence[Value]) -> list[Array]:
    """The contents of values of `scope`, with the counter of each loop around it at 0."""
    sizes = {f"{dims.COUNTER}{level}": 0 for level in range(scope.nesting)}
    known = recording.values | recording.recent
    given: dict[Value, Any] = {}
    needed, pending = set(), list(wanted)
    while pending:
        if (value := pending.pop()) in known or value in recording.feeds:
            given[value] = known[value] if value in known else np.asarray(recording.feeds[value].ref.value)
        elif value.node.op is DATA and scope.parent:
            outer = {inner: outer for outer, inner in scope.captures.items()} | recording.first_values
            (given[value],) = evaluate(recording, scope.parent, [outer[value]])
            known[value] = given[value]
        elif value.node not in needed:
            needed.add(value.node)
            pending += [*value.node.inputs, *_givers_of_sizes(scope, value.node, sizes | recording.hints)]
    nodes = tuple(islice((node for node in reversed(scope.nodes) if node in needed), len(needed)))[::-1]
    latest = [value for node in reversed(nodes) for value in node.outputs]
    totals = accumulate(guards.hint(value.type.nbytes) or 0 for value in latest)
    kept = [value for value, total in zip(latest, totals, strict=True) if total <= _RECENT_BYTES]
    graph = Graph("rehearsal", tuple(given), nodes, (*wanted, *kept))
    with suspended():
        run = _compiled if any(node.op is ForRange for node in graph.walk()) else call
        arrays = run(graph, *given.values(), sizes=sizes | recording.hints)
    _keep_recent(recording.recent, given | dict(zip(kept[::-1], arrays[len(wanted) :][::-1], strict=True)))
    recording.values.update(zip(wanted, arrays, strict=False))
    return arrays[: len(wanted)]


def _keep_recent(recent: dict[Value, Any], used: Mapping[Value, Any]) -> None:
    """Add what a rehearsal has used, so that the next need not start from the top. The oldest of the rest goes."""
    for value, array in used.items():
        recent.pop(value, None)
        recent[value] = array
    older = list(recent)[: len(recent) - len(used)][::-1]
    totals = list(accumulate(np.asarray(recent[value]).nbytes for value in older))
    for value in older[min(bisect(totals, _RECENT_BYTES), _RECENT_VALUES) :]:
        del recent[value]


def _compiled(graph: Graph, *arrays: Array, sizes: Mapping[str, int]) -> list[Array]:
    """As `call`, for a graph with loops, which the ops' references would take far too long over."""
    with Scope(Mode.RECORD) as scope:
        inputs = [scope.add_input(f"input_{k}", TensorType(x.dtype, x.shape)) for k, x in enumerate(arrays)]
        fixed = scope.finish(graph.name, replay(scope, graph, inputs, sizes))
    return build(fixed, Options()).run(arrays)


def _named_sizes(*nodes: Node) -> frozenset[dims.Symbol]:
    return dims.symbols(*(x for x in leaves([list(node.attrs.values()) for node in nodes]) if isinstance(x, Expr)))


def _givers_of_sizes(scope: Scope, node: Node, known: Mapping[str, int]) -> list[Value]:
    """A value for each size that depends on data and that the attributes of `node`, or of the nodes in it, name."""
    sizes = _named_sizes(node, *(inner for graph in node.subgraphs() for inner in graph.walk()))
    givers = {size: _first_with(scope, size) for size in sizes if size.name not in known}
    if not all(givers.get(size, True) for size in _named_sizes(node)):
        raise TraceError(
            "code that is not traced depends on a size that is read from data", "Call it outside the loop."
        )
    return [value for value in givers.values() if value]


def _first_with(scope: Scope, size: dims.Symbol) -> Value | None:
    return next((value for node in scope.nodes for value in node.outputs if size in value.type.shape), None)

"""A stored graph with its ops applied again: as it was saved, or as a variant for other sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ge.graph import Graph, Symbol, Value, dims
from ge.graph.ir import Guard
from ge.ops.core import Mode, Scope, interpreter, suspended
from ge.ops.core.operands import leaves


def classified_guards(graph: Graph) -> tuple[Guard, ...]:
    """The guards, each marked with whether an op implies it.

    Only the release that made a guard can tell, since a later one may spell that op's guard otherwise.
    """
    open_margins = [guard.margin for guard in graph.guards if guard.is_implied is None]
    matters = any(graph.is_replayable or dims.depends_on_data(margin) for margin in open_margins)
    of_ops = {guard.margin for guard in reapply(replace(graph, guards=())).guards} if matters else set()
    return tuple(g._replace(is_implied=g.margin in of_ops) if g.is_implied is None else g for g in graph.guards)


def variant(stated: Graph, sizes: Mapping[str, int]) -> Graph:
    """A replayable graph, for sizes that break guards of its ops. Any other guard must still hold."""
    kept = tuple(guard for guard in classified_guards(stated) if not guard.is_implied)
    for guard in kept:
        if all(symbol.name in sizes for symbol in dims.symbols(guard.margin)) and not guard.holds(sizes):
            raise guard.failure(sizes)
    return reapply(replace(stated, guards=kept, hints=sizes))


def check_reapplied(stated: Graph, graph: Graph) -> None:
    """Check that `graph`, from `reapply`, has the outputs that the file states. Its symbolic sizes may differ."""
    defined = dims.symbols(*(dim for value in graph.inputs for dim in value.type.shape))
    for node in graph.walk():
        if early := dims.symbols(*leaves(list(node.attrs.values()))) - defined:
            raise ValueError(f"node {node.name} uses the size {min(early, key=str)} before any output has it")
        defined |= dims.symbols(*(dim for value in node.outputs for dim in value.type.shape))
    if unknown := dims.symbols(*(guard.margin for guard in graph.guards if guard.is_implied is False)) - defined:
        raise ValueError(f"a guard uses the size {min(unknown, key=str)}, which no output has")
    for name, before, after in zip(stated.output_names, stated.outputs, graph.outputs, strict=True):
        (dtype, shape), found = before.type, after.type
        sizes = zip(shape, found.shape, strict=False)
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        if differ or (dtype, len(shape)) != (found.dtype, len(found.shape)):
            raise ValueError(f"output {name} is stated to be {before.type}, but its ops give {found}")


def reapply(stated: Graph) -> Graph:
    """A decoded graph with each op applied again, so that its types are those that this release infers."""
    # The names of sizes that depend on data are the release's own choice, so the guards on them are left to the
    # ops that imply them, or else translated.
    kept = [guard for guard in stated.guards if not (guard.is_implied and dims.depends_on_data(guard.margin))]
    guarded = dims.symbols(*(guard.margin for guard in kept))
    origins: dict[Symbol, tuple[Value, int]] = {}
    for value in (value for node in stated.nodes for value in node.outputs):
        for axis, dim in enumerate(value.type.shape):
            if isinstance(dim, Symbol) and dim in guarded:
                origins.setdefault(dim, (value, axis))
    with suspended(), Scope(Mode.RECORD, hints=stated.hints) as scope:
        inputs = [scope.add_input(value.node.name, value.type) for value in stated.inputs]
        wanted = replace(stated, outputs=(*stated.outputs, *(value for value, _ in origins.values())))
        results = interpreter.replay(scope, wanted, inputs, {})
    outputs, carriers = results[: len(stated.outputs)], results[len(stated.outputs) :]
    sizes = {s.name: value.type.shape[axis] for (s, (_, axis)), value in zip(origins.items(), carriers, strict=True)}
    guards = (guard._replace(margin=dims.substitute(guard.margin, sizes)) for guard in kept)
    stored = {guard.margin: guard for guard in guards}
    scope.guards = stored | scope.guards | stored  # they come first, and keep their errors
    graph = scope.finish(stated.name, outputs, stated.output_names)
    graph.fusion_summary, graph.metadata, graph.declared = stated.fusion_summary, stated.metadata, stated.declared
    graph.is_replayable, graph.rebuild = stated.is_replayable, partial(variant, graph) if stated.is_replayable else None
    return graph

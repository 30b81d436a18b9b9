"""The driver of a list of passes. It skips, times, verifies and dumps them, so that no pass has to."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ge.compiler.dumps import Dumps, Stage
from ge.graph import Graph, Value
from ge.ops.core import suspended
from ge.options import Options
from ge.passes.engine.rewriting import in_every_variant
from ge.passes.user.stages import UserPasses
from ge.support import progress
from ge.support.log import log


@dataclass(frozen=True)
class Context:
    """All that a pass may know besides its graph. It is settled before the first pass runs."""

    options: Options
    user_passes: UserPasses = field(default_factory=partial(UserPasses, Options(), ()))
    original: Graph | None = None  # as the user gave it; None while a variant for other sizes is compiled


@dataclass(frozen=True)
class Pass:
    """A step from a graph to a graph. `run` must leave the graph that it is given as it is."""

    name: str
    run: Callable[[Graph, Context], Graph]
    when: Callable[[Context], object] = lambda context: True
    has_switch: bool = False  # a switch file can turn it off by its name, as it must if it changes roundings
    changes_interface: bool = False  # the dtypes, ranks or number of the inputs and outputs
    dump: Stage | None = None  # of its result

    def is_due(self, context: Context) -> bool:
        is_on = not self.has_switch or context.options.disabled_passes.enables(self.name)
        return is_on and bool(self.when(context))


def run(passes: Sequence[Pass], graph: Graph, context: Context, dumps: Dumps) -> Graph:
    """`graph` after `passes`. The variants that it later builds for other sizes go through them too, without dumps."""
    for_variants = replace(context, original=None)  # a model keeps this, and must not keep the original's weights
    for done, item in enumerate(passes):
        if item.is_due(context):
            progress.report("Optimising", done, len(passes))
            graph = in_every_variant(graph, _run_one(item, context, graph), partial(_run_one, item, for_variants))
            if item.dump:
                dumps.stage(item.dump, graph)
    return graph


def _run_one(item: Pass, context: Context, graph: Graph) -> Graph:
    start = time.perf_counter()
    with suspended():
        result = item.run(graph, context)
    if result is not graph:
        seconds = time.perf_counter() - start
        log.debug("%s took %.1f ms, from %d nodes to %d", item.name, seconds * 1e3, len(graph.nodes), len(result.nodes))
        assert not (fault := _fault(result)), f"after the pass {item.name}, {fault}"
        is_same = item.changes_interface or _interface(result) == _interface(graph)
        assert is_same, f"the pass {item.name} changed the inputs or the outputs"
    return result


def _fault(graph: Graph) -> str | None:
    """What is wrong with the structure of `graph`. Types need no check, since ops infer them."""
    defined: set[Value] = set()
    for node in graph.nodes:
        if not defined.issuperset(node.inputs):
            return f"{node.name} uses a value that no earlier node gives"
        for subgraph in node.subgraphs():
            if fault := _fault(subgraph):
                return fault
        defined.update(node.outputs)
    return None if defined.issuperset((*graph.inputs, *graph.outputs)) else "an input or an output has no node"


def _interface(graph: Graph) -> object:
    """The dtypes and ranks of the inputs and outputs. A replay renumbers sizes that depend on data."""
    return [[(value.type.dtype, len(value.type.shape)) for value in side] for side in (graph.inputs, graph.outputs)]

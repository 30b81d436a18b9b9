"""Running users' passes at their stages of one compilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ge import plugins
from ge.graph.ir import Graph
from ge.log import log
from ge.ops.scope import suspended
from ge.options import Options
from ge.passes import registry
from ge.passes.editor import Tally
from ge.passes.interface_outputs import cut, output_dtypes
from ge.passes.registry import PassStage, Registration


class UserPasses:
    """The passes that are registered and switched on when a compilation begins."""

    def __init__(self, options: Options, passes: Sequence[Registration] | None = None) -> None:
        self._passes = []
        for item in registry.registered() if passes is None else passes:
            if options.disabled_passes.enables(item.name):
                self._passes.append(item)
            else:
                log.info("pass %s is switched off", item.name)
        self.tallies: list[Tally] = []

    def settle_outputs(self, graph: Graph, options: Options) -> tuple[Graph, Options]:
        """Apply the options that name nodes, since a pass may remove those. The new options name only outputs."""
        if not self._passes or not (options.out_nodes or options.output_type):
            return graph, options
        if options.out_nodes not in ((), graph.output_names):
            graph = _in_every_variant(partial(cut, out_nodes=options.out_nodes), graph)
        dtypes = zip(graph.output_names, output_dtypes(graph, options), strict=True) if options.output_type else ()
        return graph, replace(options, out_nodes=(), output_type=dict(dtypes))

    def has(self, stage: PassStage) -> bool:
        return any(item.stage is stage for item in self._passes)

    def run(self, stage: PassStage, graph: Graph, first: Callable[[Graph], Graph] | None = None) -> Graph:
        """`graph` after the passes of `stage`. `first` prepares it for them."""
        passes = [item for item in self._passes if item.stage is stage]
        if not passes:
            return graph
        first_only = iter([self.tallies])  # the summary is of the graph itself, and not of its variants

        def apply(graph: Graph) -> Graph:
            tallies = next(first_only, [])
            with suspended():
                graph = first(graph) if first else graph
                for item in passes:
                    tallies.append(tally := Tally(item.name))
                    with plugins.blamed(f"pass {item.name}", item.cls._source):
                        graph = item.cls()._apply(graph, tally)
                    log.info("pass %s: %d matched, %d replaced", item.name, tally.matches, tally.replacements)
            return graph

        return _in_every_variant(apply, graph)

    def summarised(self, graph: Graph) -> Graph:
        """`graph`, with the counts for its report."""
        counts = {tally.name: {"matches": tally.matches, "replacements": tally.replacements} for tally in self.tallies}
        return replace(graph, fusion_summary=counts) if counts else graph


def _in_every_variant(transform: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """A variant for other sizes is built from the start again, and transformed on its own terms."""
    rebuild = graph.rebuild
    again = None if rebuild is None else lambda hints: _in_every_variant(transform, rebuild(hints))
    return replace(transform(graph), rebuild=again)

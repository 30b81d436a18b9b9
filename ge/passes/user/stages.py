"""Running users' passes at their stages of one compilation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ge.errors import PluginError
from ge.graph import Graph
from ge.options import Options
from ge.passes.engine.rewriting import in_every_variant
from ge.passes.interface.outputs import cut, output_dtypes
from ge.passes.user.cpp.adapter import passes_of
from ge.passes.user.editor import Tally
from ge.passes.user.registry import PassStage, Registration, check_pass
from ge.support import plugins
from ge.support.log import log


def registered() -> list[Registration]:
    """The passes of the libraries and then those of Python, as their files are now, in the order of registration."""
    with plugins.lock:
        plugins.refresh()
        libraries = (plugins.shared.libraries or {}).items()
        current = [*(item for library in libraries for item in passes_of(*library)), *plugins.shared.passes]
    by_name: dict[str, Registration] = {}
    for item in current:
        if item.is_implicit and item.cls._lacks() and any(item.cls in other.cls.__mro__[1:] for other in current):
            continue  # it only holds what other passes share
        check_pass(item.cls)
        if (other := by_name.get(item.name)) and other.plugin and item.plugin:
            cause = f"two passes are named {item.name}, in {other.plugin} and in {item.plugin}"
            raise PluginError(cause, "Rename one.", item.cls._source)
        by_name[item.name] = item
    return list(by_name.values())


class UserPasses:
    """The passes that are registered and switched on when a compilation begins."""

    def __init__(self, options: Options, passes: Sequence[Registration] | None = None) -> None:
        self._passes = []
        for item in registered() if passes is None else passes:
            if options.disabled_passes.enables(item.name):
                self._passes.append(item)
            else:
                log.info("pass %s is switched off", item.name)
        self.tallies: list[Tally] = []  # of each pass's first run, which is on the graph and not on a variant
        self.settled = options  # what is left of them for the graph's interface, after `settle_outputs`

    def settle_outputs(self, graph: Graph) -> Graph:
        """Apply the options that name nodes, since a pass may remove those. `settled` then names only outputs."""
        options = self.settled
        if not self._passes or not (options.out_nodes or options.output_type):
            return graph
        if options.out_nodes not in ((), graph.output_names):
            shorten = partial(cut, out_nodes=options.out_nodes)
            graph = in_every_variant(graph, shorten(graph), shorten)
        dtypes = zip(graph.output_names, output_dtypes(graph, options), strict=True) if options.output_type else ()
        self.settled = replace(options, out_nodes=(), output_type=dict(dtypes))
        return graph

    def has(self, stage: PassStage) -> bool:
        return any(item.stage is stage for item in self._passes)

    def run(self, stage: PassStage, graph: Graph) -> Graph:
        """`graph` after the passes of `stage`."""
        for item in self._passes:
            if item.stage is stage:
                tally = Tally(item.name)
                if all(earlier.name != item.name for earlier in self.tallies):
                    self.tallies.append(tally)
                library = f" of {item.plugin}" if item.plugin and not item.cls._source else ""
                with plugins.blamed(f"pass {item.name}{library}", item.cls._source):
                    graph = item.cls()._apply(graph, tally)
                log.info("pass %s: %d matched, %d replaced", item.name, tally.matches, tally.replacements)
        return graph

    def summarised(self, graph: Graph) -> Graph:
        """`graph`, with the counts for its report."""
        counts = {tally.name: {"matches": tally.matches, "replacements": tally.replacements} for tally in self.tallies}
        return replace(graph, fusion_summary=counts) if counts else graph

"""What a model is made of: its ops, its tasks and its memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ge.device.program import Program
from ge.graph import dims
from ge.graph.ir import Graph


def build_report(graph: Graph, program: Program, sizes: Mapping[str, int]) -> dict[str, Any]:
    """The arena's figures are None while they depend on a size that is not in `sizes`."""
    arenas = [stage.arena for stage in program.stages]
    needed = dims.symbols(*(allocation.nbytes for arena in arenas for allocation in arena.allocations))
    memory: dict[str, int | None] = dict.fromkeys(("workspace_bytes", "live_bytes", "no_reuse_bytes"))
    if all(symbol.name in sizes for symbol in needed):
        figures = [(arena.layout(sizes)[1], *arena.demand(sizes)) for arena in arenas]
        memory = dict(zip(memory, map(sum, zip(*figures, strict=True)), strict=True))
    return {
        "op_counts": dict(sorted(Counter(node.type for node in graph.walk()).items())),
        "tasks": [{"name": t.name, "unit": t.unit, "stream": 0, "ops": list(t.ops)} for t in program.tasks if t.unit],
        "streams": 1,
        **memory,
        "weight_bytes": sum({id(array): array.nbytes for array in program.constants.values()}.values()),
    }

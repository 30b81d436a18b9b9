"""How the time of a user's pass grows from a graph of 1,000 nodes to one of 10,000.

usage: python -m bench.passes

It exits with status 1 if any ratio is above the target.
"""

from __future__ import annotations

import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Table

from ge import Graph
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.options import Options
from ge.passes import PassStage, PatternFusionPass, pattern
from ge.passes.user.registry import Registration
from ge.passes.user.stages import UserPasses

SIZES = (1_000, 10_000)
TARGET = 15
ROUNDS = 3


class AddZero(PatternFusionPass):
    @pattern
    def add_zero(self, inputs: Any) -> Any:
        return inputs[0] + 0

    def replacement(self, inputs: Any) -> Any:
        return inputs[0]


class Gemm(PatternFusionPass):
    @pattern
    def product_plus_addend(self, inputs: Any) -> Any:
        return inputs[0] @ inputs[1] + inputs[2]

    def replacement(self, inputs: Any) -> Any:
        a, b, c = inputs
        return es.GEMM(a, b, c, 1, 1)


class BothRoots(PatternFusionPass):
    @pattern
    def both(self, inputs: Any) -> Any:
        return es.Sqrt(inputs[0]), es.Rsqrt(inputs[0])

    def replacement(self, inputs: Any) -> Any:
        root = es.Sqrt(inputs[0])
        return root, es.Reciprocal(root)


def chain(step: Callable[[Any, Any], Any]) -> Callable[[Any, int], Any]:
    """Steps of three nodes, each a function of the last one's result and of the input."""

    def build(x: Any, count: int) -> Any:
        y = x
        for _ in range(count):
            y = step(y, x)
        return y

    return build


CASES: dict[str, tuple[type, Callable[[Any, int], Any]]] = {
    "x + 0, in a chain": (AddZero, chain(lambda y, x: es.Relu(y + 0))),
    "x + 0, side by side into one list": (AddZero, lambda x, count: es.AddN([-x + 0 for _ in range(count)])),
    "GEMM, in a chain": (Gemm, chain(lambda y, x: es.Relu(y @ x + x))),
    "two outputs, in a chain": (BothRoots, chain(lambda y, x: es.Sqrt(y) * es.Rsqrt(y))),
    "two outputs, all of one input": (BothRoots, lambda x, count: [es.Sqrt(x) * es.Rsqrt(x) for _ in range(count)]),
}


def seconds(cls: type, graph: Graph) -> float:
    passes = UserPasses(Options(), [Registration(cls, cls.__name__, PassStage.BEFORE_INFER_SHAPE)])
    gc.collect()
    start = time.process_time()
    passes.run(PassStage.BEFORE_INFER_SHAPE, graph)
    elapsed = time.process_time() - start
    assert passes.tallies[0].replacements == (len(graph.nodes) - 1) // 3
    return elapsed


def main() -> int:
    table = Table("Pass and graph", *(f"{size:,} nodes" for size in SIZES), f"Ratio (at most {TARGET})")
    ratios = []
    for name, (cls, build) in CASES.items():
        builders = [GraphBuilder() for _ in SIZES]
        graphs = [
            b.build(build(b.create_input(shape=[4, 4]), size // 3)) for b, size in zip(builders, SIZES, strict=True)
        ]
        rounds = [[seconds(cls, graph) for graph in graphs] for _ in range(ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(large / small)
        table.add_row(name, f"{small * 1e3:.0f} ms", f"{large * 1e3:.0f} ms", f"{ratios[-1]:.1f}")
    Console().print(table)
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())

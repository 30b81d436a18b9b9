"""The speed that ge aims for, and whether the results reach it."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from bench.results.store import Results
from bench.suite import workloads
from bench.suite.engines import ENGINES
from bench.suite.workloads import StartUp, Workload

MODEL_PEERS = ("ort", "openvino")
MICRO_PEERS = ("numpy", "jax", "ort", "torch")
MODEL_SPEED_UPS = {"resnet50": 1.35, "mobilenet": 1.25, "mobilenet_v2": 1.25, "minilm": 1.25, "vit_base": 1.25}
SHORT = 50e-6  # seconds
CLOSENESS = 1.1


class Target(NamedTuple):
    title: str
    measured: float | None
    bound: float | None = None  # a figure without one is only reported
    is_upper: bool = False
    form: str = "{:.2f}x"
    detail: str = ""

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        if self.bound is None:
            return "reported"
        return "met" if (self.measured <= self.bound if self.is_upper else self.measured >= self.bound) else "missed"


def summary(statistic: Callable[[list[float]], float], ratios: Iterable[float | None]) -> float | None:
    """One figure for the ratios, or None if one is missing, so that leaving out a hard case meets no target."""
    ratios = list(ratios)
    return statistic([x for x in ratios if x is not None]) if ratios and None not in ratios else None


def mean_speed_up(results: Results, rows: Iterable[Workload | StartUp], *peers: str) -> float | None:
    return summary(statistics.geometric_mean, (results.speed_up(row.name, *peers) for row in rows))


def share_of_peak(results: Results, row: Workload | StartUp) -> float | None:
    seconds = results.seconds.get(row.name, {}).get("ge")
    return row.flops / seconds / results.machine["flops"] if row.flops and seconds else None


def worst(title: str, ratios: dict[str, float | None], bound: float, is_upper: bool = False) -> Target:
    extreme = summary(max if is_upper else min, ratios.values())
    if extreme is not None:
        title += f" ({next(name for name, ratio in ratios.items() if ratio == extreme)})"
    return Target(title, extreme, bound, is_upper)


def worst_and_misses(title: str, ratios: Mapping[str, float], bound: float, is_upper: bool = False) -> list[Target]:
    """The worst of the ratios, and each of the others that misses `bound`."""
    ranked = sorted(ratios, key=ratios.__getitem__, reverse=is_upper)
    first = [Target(f"{title}, at worst ({name})", ratios[name], bound, is_upper) for name in ranked[:1]]
    others = (Target(f"{title} ({name})", ratios[name], bound, is_upper) for name in ranked[1:])
    return first + [target for target in others if target.verdict == "missed"]


def _of_models(results: Results) -> Iterator[Target]:
    for row in workloads.MODELS:
        bound = MODEL_SPEED_UPS[row.name.rpartition("-")[0]]
        yield Target(f"{row.name} vs the faster peer", results.speed_up(row.name, *MODEL_PEERS), bound)
    ratios = {row.name: results.speed_up(row.name, *MODEL_PEERS) for row in workloads.ON_ONE_THREAD}
    yield worst("One thread vs the faster peer, at worst", ratios, 1)
    ratios = {row.name: results.speed_up(row.name, "ort") for row in workloads.INT8}
    yield worst("int8 vs ONNX Runtime, at worst", ratios, 1)
    errors = {row.name: results.errors.get(row.name, {}) for row in workloads.INT8}
    ratios = {name: row["ge"] / row["ort"] if {"ge", "ort"} <= row.keys() else None for name, row in errors.items()}
    yield worst("int8 error over ONNX Runtime's, at worst", ratios, CLOSENESS, is_upper=True)
    ratios = {row.name: results.speed_up(row.name, "ge", own="static") for row in workloads.MODELS}
    yield worst("Symbolic time over static, at worst", ratios, 1.05, is_upper=True)
    ratio = results.speed_up(workloads.BUSY.name, "ge", own="one")
    yield Target("ResNet-50 beside a busy process, over its one-thread time", ratio, 1.2, is_upper=True)
    yield Target("MiniLM as a `@ge.jit` function vs ONNX Runtime", results.speed_up("minilm-128", "ort", own="jit"), 1)


def _of_functions(results: Results) -> Iterator[Target]:
    micro = {row.name: row for row in workloads.MICRO}
    yield Target("Micro-benchmarks vs `jax.jit`, geometric mean", mean_speed_up(results, micro.values(), "jax"), 1.7)
    for peer in MICRO_PEERS:
        if peer != "jax":
            yield Target(f"The same vs {ENGINES[peer].title}", mean_speed_up(results, micro.values(), peer))
    long = (name for name in micro if results.seconds.get(name, {}).get("ge", SHORT) >= SHORT)
    ratios = {name: results.speed_up(name, *MICRO_PEERS) for name in long}
    yield worst("Those over 50 µs vs the fastest peer, at worst", ratios, 0.95)
    share = share_of_peak(results, micro["matmul_constant-large"])
    yield Target("1024³ matmul with constant weights, share of the FMA peak", share, 0.85, form="{:.1%}")
    yield Target("1024³ matmul of two arguments vs NumPy", results.speed_up("matmul_arguments-large", "numpy"), 1)
    yield Target("Small parallel branches vs one stream", mean_speed_up(results, workloads.BRANCHES, "single"), 1.3)


def _of_start_up(results: Results) -> Iterator[Target]:
    yield Target("A cached call on tiny arrays vs `jax.jit`", results.speed_up(workloads.TINY.name, "jax"), 3)
    ratios = (results.speed_up(row.name, "jax") for row in workloads.COMPILATIONS)
    yield Target(
        "Compiling a micro-benchmark vs `jax.jit`, geometric mean", summary(statistics.geometric_mean, ratios), 1
    )
    starts = results.speed_up(workloads.CONVERT.name, "ge", own="ort")
    yield Target("Converting ResNet-50, in ONNX Runtime session starts", starts, 8, is_upper=True, form="{:.1f}")
    yield Target("Loading its `.om` vs one session start", results.speed_up(workloads.LOAD.name, "ort"), 1)


def targets(results: Results) -> list[Target]:
    return [*_of_models(results), *_of_functions(results), *_of_start_up(results)]

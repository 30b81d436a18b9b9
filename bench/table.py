"""The ratio table, its notes, and the targets."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping
from importlib import metadata

from rich import box
from rich.console import Group
from rich.table import Column, Table

from bench.engines import ENGINES
from bench.machine import Limits
from bench.workloads import BRANCHES, MICRO, RESNET, START_UPS, TINY, WORKLOADS, StartUp, Workload
from ge.cli.units import duration
from ge.device import host

WIDTH = 160
NOTES = """\
Times are medians over alternating rounds, after each output is checked against NumPy in float64. All data is float32.
"vs" is the peer's time over ge's: above 1, ge is faster. "peak" is ge's share of the FMA peak.
ge, NumPy and ORT (ONNX Runtime) take and return NumPy arrays. ORT has all its graph optimisations, and the fastest of
the graphs written for a case. jax.jit gets device-resident inputs and block_until_ready, with no copy back, except in
tiny_call, where it too takes and returns NumPy arrays. In minilm, both engines have symbolic batch and length, ORT
runs onnx/model.onnx of Xenova/all-MiniLM-L6-v2 as published, and ge also pools the token states. resnet50 has a
symbolic batch, and is checked against ORT. resnet50-convert is the whole atc command with an empty kernel cache, and
resnet50-load is ge.load in a new process, imports aside; for both, ORT's time is that of starting a session there.
"one stream" is ge with enable_single_stream, on all threads."""

Medians = Mapping[tuple[str, str], float]  # seconds, by workload and engine


def _speed_up(medians: Medians, name: str, peer: str) -> float | None:
    return medians[name, peer] / medians[name, "ge"] if {(name, peer), (name, "ge")} <= medians.keys() else None


def _mean_speed_up(medians: Medians, workloads: Iterable[Workload], peer: str) -> float | None:
    ratios = [ratio for workload in workloads if (ratio := _speed_up(medians, workload.name, peer))]
    return statistics.geometric_mean(ratios) if ratios else None


def _share_of_peak(medians: Medians, workload: Workload | StartUp, limits: Limits) -> float | None:
    seconds = medians.get((workload.name, "ge"))
    return workload.flops / seconds / limits.flops if workload.flops and seconds else None


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"[{'green' if ratio >= 1 else 'red'}]{ratio:.2f}x[/]"


def _times(medians: Medians, limits: Limits) -> Table:
    engines = [engine for engine in ENGINES if any(engine == timed for _, timed in medians)]
    peers = [engine for engine in engines if engine != "ge"]
    figures = [*(ENGINES[engine] for engine in engines), *(f"vs {ENGINES[peer]}" for peer in peers), "peak"]
    columns = (Column(title, justify="right") for title in figures)
    table = Table("benchmark", "first input", *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    rows: list[Workload | StartUp] = [*WORKLOADS, *START_UPS]
    for workload in rows:
        times = [medians.get((workload.name, engine)) for engine in engines]
        if any(times):
            share = _share_of_peak(medians, workload, limits)
            table.add_row(
                workload.name,
                workload.shape,
                *(duration(seconds) if seconds else "" for seconds in times),
                *(_ratio(_speed_up(medians, workload.name, peer)) for peer in peers),
                f"{share:.0%}" if share else "",
            )
    table.add_section()
    for size in ("small", "large", ""):
        workloads = [workload for workload in MICRO if workload.name.endswith(size)]
        if any(means := [_mean_speed_up(medians, workloads, peer) for peer in peers]):
            count = sum((workload.name, "ge") in medians for workload in workloads)
            blanks = [""] * len(engines)
            table.add_row(
                f"geometric mean, {size or 'micro'}", f"{count} of {len(workloads)} cases", *blanks, *map(_ratio, means)
            )
    return table


def _targets(medians: Medians, limits: Limits) -> Table:
    is_complete = all(_speed_up(medians, workload.name, "jax") for workload in MICRO)
    mean = _mean_speed_up(medians, MICRO, "jax") if is_complete else None
    share = _share_of_peak(medians, next(w for w in MICRO if w.name == "matmul_constant-large"), limits)
    times, percent = "{:.2f}x".format, "{:.1%}".format
    targets = [
        ("Micro-benchmarks vs jax.jit, geometric mean", mean, 1.3, times),
        ("1024³ matmul with constant weights, share of the FMA peak", share, 0.85, percent),
        ("1024³ matmul of two arguments vs NumPy", _speed_up(medians, "matmul_arguments-large", "numpy"), 1, times),
        ("Tiny cached call vs jax.jit (half its cost)", _speed_up(medians, TINY.name, "jax"), 2, times),
        ("MiniLM at 1x128 tokens vs ONNX Runtime", _speed_up(medians, "minilm-1x128", "ort"), 1, times),
        ("ResNet-50 at batch 1 vs ONNX Runtime", _speed_up(medians, RESNET.name, "ort"), 1, times),
        (
            "Cold atc vs 40 session starts",
            (ratio := _speed_up(medians, "resnet50-convert", "ort")) and 40 * ratio,
            1,
            times,
        ),
        ("Small parallel branches vs one stream", _mean_speed_up(medians, BRANCHES, "single"), 1.3, times),
        ("Loading the .om vs one session start", _speed_up(medians, "resnet50-load", "ort"), 1, times),
    ]
    table = Table("target", "at least", "measured", "", box=box.SIMPLE_HEAD, pad_edge=False)
    for title, measured, least, show in targets:
        if measured is None:
            table.add_row(title, show(least), "", "not measured")
        else:
            table.add_row(title, show(least), show(measured), "[green]met" if measured >= least else "[red]missed")
    return table


def render(medians: Medians, limits: Limits) -> Group:
    target = host.target()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numpy", "jax", "onnxruntime"))
    machine = (
        f"{target.cpu}, {8 * target.vector_bytes}-bit vectors, {host.thread_count()} threads: "
        f"FMA peak {limits.flops / 1e9:.0f} GFLOP/s, memory read bandwidth {limits.bandwidth / 1e9:.1f} GB/s"
    )
    return Group(_times(medians, limits), NOTES, "", machine, versions, _targets(medians, limits))

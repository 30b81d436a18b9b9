"""A profile as plain data. What is `estimated` for the chip and what is `measured` on the host never share a figure."""

from __future__ import annotations

import bisect
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ge.device import host
from ge.device.ascend import cost, soc
from ge.device.runtime import checker
from ge.device.runtime.executor import Launcher
from ge.device.runtime.program import Program
from ge.device.runtime.stepping import Timer
from ge.graph import Array
from ge.graph.constants import ALIGNMENT
from ge.model.estimate.report import caveats, memory_figures
from ge.model.model import Model

T = TypeVar("T")

_MOST_RUNS = 100
_SECONDS = 1.0  # after which no further run starts


def record(model: Model, inputs: Sequence[Array], runs: int | None = None) -> dict[str, Any]:
    """Estimate and measure `model` on `inputs`. docs/cli.md lists the keys."""
    model = model.variant_for(inputs)
    model.run_graph(inputs)  # warms the caches and the threads
    shapes = {spec.name: array.shape for spec, array in zip(model.inputs, inputs, strict=True)}
    program, sizes = model.program, model.sizes_of(list(shapes.values()))
    types = {node.name: node.type for node in model.outline.walk()}

    def whole_run() -> float:
        start = time.perf_counter()
        model.run_graph(inputs)
        return time.perf_counter() - start

    def stepped_run() -> Timer:
        arrays = [array.copy() if k in program.overwritten else array for k, array in enumerate(inputs)]
        Launcher(model.executable, sizes, timer := Timer(program)).run(arrays)
        return timer

    seconds, timers = _repeated(whole_run, runs), _repeated(stepped_run, runs)
    rows = [row for row, task in enumerate(program.tasks) if task.unit]
    return {
        "inputs": [{"name": s.name, "dtype": s.dtype.name, "shape": list(shapes[s.name])} for s in model.inputs],
        "precision_mode": model.options.precision_mode,
        "estimated": _estimated(model.report(shapes), types),
        "measured": _measured(program, rows, seconds, timers, types),
        "memory": _memory(program, rows, sizes | timers[-1].sizes),
    }


def _repeated(run: Callable[[], T], count: int | None) -> list[T]:
    results, deadline = [run()], time.perf_counter() + _SECONDS
    while len(results) < (count or _MOST_RUNS) and (count or time.perf_counter() < deadline):
        results.append(run())
    return results


def _grouped(tasks: Sequence[Mapping[str, Any]], key: str) -> list[dict[str, Any]]:
    """The tasks' time by their value of `key`, the largest first."""
    times = defaultdict[str, list[float]](list)
    for task in tasks:
        if task["us"]:
            times[task[key]].append(task["us"])
    total = sum(map(sum, times.values()))
    ranked = sorted(times.items(), key=lambda item: -sum(item[1]))
    return [{"name": name, "tasks": len(us), "us": sum(us), "share": sum(us) / total} for name, us in ranked]


def _main_type(ops: Sequence[str], types: Mapping[str, str]) -> str:
    return next((types[name] for name in ops if name in types), "other")


def _estimated(report: Mapping[str, Any], types: Mapping[str, str]) -> dict[str, Any]:
    tasks: list[dict[str, Any]] = [
        {"us" if key == "estimated_us" else key: item for key, item in task.items()}
        | {"type": _main_type(task["ops"], types)}
        for task in report["tasks"]
    ]
    chip = soc.lookup(report["soc"]["name"])
    itemsizes = sorted({task["product"]["itemsize"] for task in tasks if task["product"]} or {2})
    return {
        "soc": report["soc"],
        "cube_peaks": [{"bits": 8 * size, "tflops": cost.peak_flops(chip, size) / 1e12} for size in itemsizes],
        "us": report["estimated_us"],
        **{key: report[key] for key in ("low_us", "high_us", "startup_us")},
        "caveats": caveats(report),
        "streams": report["streams"],
        "by_limit": _grouped(tasks, "limit"),
        "by_type": _grouped(tasks, "type"),
        "tasks": tasks,
    }


def _measured(
    program: Program, rows: Sequence[int], seconds: Sequence[float], timers: Sequence[Timer], types: Mapping[str, str]
) -> dict[str, Any]:
    """The host's part of a profile. The tasks are laid end to end, each with its median time."""
    tasks, now = [], 0.0
    for row in rows:
        task, us = program.tasks[row], statistics.median(timer.seconds[row] for timer in timers) * 1e6
        runs = max(timer.runs[row] for timer in timers)
        about = {"name": task.name, "type": _main_type(task.ops, types), "ops": list(task.ops), "unit": task.unit}
        tasks.append(about | {"runs": runs, "start_us": now, "us": us})
        now += us
    return {
        "threads": host.thread_count(),
        "runs": len(seconds),
        "us": statistics.median(seconds) * 1e6,
        "least_us": min(seconds) * 1e6,
        "stepped_us": now,
        "by_type": _grouped(tasks, "type"),
        "tasks": tasks,
    }


def _memory(program: Program, rows: Sequence[int], sizes: Mapping[str, int]) -> dict[str, Any]:
    """Each buffer's place, and its lifetime as positions in `rows`. Each stage's arena lies above the one before."""
    buffers: list[dict[str, Any]] = []
    changes, base = [0] * (len(rows) + 1), 0
    for number, stage in enumerate(program.stages):
        for slot, offset, nbytes, users in checker.blocks(program, number, sizes):
            first, stop = bisect.bisect_left(rows, users[0]), bisect.bisect_right(rows, users[-1])
            if nbytes and first < stop:
                place = {"offset": base + offset, "bytes": nbytes, "first": first, "last": stop - 1}
                buffers.append({"name": program.names.get(slot, f"buffer {slot}"), **place})
                held = nbytes + -nbytes % ALIGNMENT
                changes[first] += held
                changes[stop] -= held
        base += stage.arena.layout(sizes).nbytes
    return {**memory_figures(program, sizes), "buffers": buffers, "live": list(itertools.accumulate(changes[:-1]))}

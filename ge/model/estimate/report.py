"""What a model is made of: its ops, its memory, and its tasks on the chip with their estimated times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from ge.device.ascend import cost, timeline
from ge.device.ascend.soc import UNVALIDATED, Soc
from ge.device.ascend.timeline import Span
from ge.device.ascend.work import Work
from ge.device.runtime import checker
from ge.device.runtime.program import Program
from ge.graph import Graph, dims
from ge.model.estimate.workload import Workload

_CALIBRATED_SHARE = 0.99  # of the products' work must be in float16
_FIGURES = ("start_us", "estimated_us", "alone_us", "limit", "runs", "flops", "bytes", "memory_bytes", "product")


def memory_figures(program: Program, sizes: Mapping[str, int]) -> dict[str, Any]:
    """A program's memory in bytes. The arena's figures are None while they need a size that `sizes` lacks."""
    needed = dims.symbols(*(item.nbytes for stage in program.stages for item in stage.arena.allocations))
    is_bound = all(symbol.name in sizes for symbol in needed)
    memory = checker.memory(program, sizes)._asdict() if is_bound else dict.fromkeys(checker.Memory._fields)
    return {**memory, "weight_bytes": sum({id(array): array.nbytes for array in program.constants.values()}.values())}


def _describe_soc(soc: Soc) -> dict[str, Any]:
    return {
        "name": soc.name,
        "is_validated": soc.interval is not None,
        "memory_bytes": soc.memory_bytes,
        "memory_gb_per_s": soc.memory_gb_per_s,
        "l2_gb_per_s": soc.l2_gb_per_s,
        "cube_tflops": cost.peak_flops(soc) / 1e12,
        "vector_tflops": cost.peak_vector_flops(soc) / 1e12,
    }


def _describe_task(task: Work, span: Span | None) -> dict[str, Any]:
    described = {
        "name": task.ops[0],
        "unit": task.unit,
        "stream": task.stream,
        "waits": list(task.waits),
        "ops": list(task.ops),
    }
    if span is None:
        return described | dict.fromkeys(_FIGURES)
    product = task.product and {key: getattr(task.product, key) for key in ("batch", "m", "n", "k", "itemsize")}
    times = (span.start_us, span.end_us - span.start_us, span.alone_us, span.limit)
    amounts = (task.runs, task.flops * task.runs, task.nbytes * task.runs, span.memory_bytes, product)
    return described | dict(zip(_FIGURES, times + amounts, strict=True))


def _doubt(tasks: Sequence[Work], assumptions: Sequence[str], soc: Soc) -> str | None:
    """Why the chip's held-out errors say nothing of this estimate, or None if they do."""
    if soc.interval is None:
        return "the model is not calibrated on whole networks for this chip"
    if assumptions:
        return "it rests on assumptions that no timing has checked"
    flops = Counter[int]()
    for task in tasks:
        if task.product:
            flops[task.product.right_bits] += task.product.flops * task.runs
    if flops[16] <= _CALIBRATED_SHARE * flops.total():
        return "the model is calibrated only on networks of float16 products, as precision_mode=force_fp16 gives"
    return None


def build_report(
    graph: Graph, program: Program, workload: Workload, soc: Soc, sizes: Mapping[str, int]
) -> dict[str, Any]:
    """What `Model.report` gives. Times and amounts of work are None while `sizes` lacks the size of an input."""
    tasks, assumptions = workload.tasks(sizes, soc)
    is_bound = all(s.name in sizes for value in graph.inputs for s in dims.symbols(*value.type.shape))
    spans = timeline.simulate(tasks, soc) if is_bound else []
    total_us = max((span.end_us for span in spans), default=soc.calibration.startup_us) if is_bound else None
    doubt = _doubt(tasks, assumptions, soc)
    low, high = soc.interval if soc.interval and not doubt else UNVALIDATED
    return {
        "op_counts": dict(sorted(Counter(node.type for node in graph.walk()).items())),
        **({"fusion": deepcopy(graph.fusion_summary)} if graph.fusion_summary else {}),
        "soc": _describe_soc(soc),
        "tasks": [_describe_task(task, spans[k] if is_bound else None) for k, task in enumerate(tasks)],
        "streams": max((task.stream for task in tasks), default=0) + 1,
        "estimated_us": total_us,
        "low_us": total_us and total_us * low,
        "high_us": total_us and total_us * high,
        "startup_us": total_us and soc.calibration.startup_us,
        "doubt": doubt if is_bound else None,
        "assumptions": assumptions if is_bound else [],
        "host_kernels": sum(bool(task.unit) for task in program.tasks),
        **memory_figures(program, sizes),
    }


def caveats(report: Mapping[str, Any]) -> list[str]:
    """The sentences that go with a report's estimate, wherever it is shown."""
    notes = [f"It assumes that {assumption}." for assumption in report["assumptions"]]
    if report["doubt"]:
        return [*notes, f"It is rough: {report['doubt']}. Low and high span the worst errors on any chip."]
    if report["estimated_us"] is not None:
        notes.append("About 80% of this chip's held-out timings lie between their low and high figures.")
    return notes

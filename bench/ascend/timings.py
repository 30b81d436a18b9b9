"""The published timings, each with the tasks that its network has at its precision."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.ascend.networks import NETWORKS
from ge import Graph, compiler
from ge.compiler.dumps import Dumps
from ge.device.ascend import soc
from ge.device.ascend.work import Work
from ge.es_api import GraphBuilder
from ge.graph import dtypes
from ge.model.estimate.workload import Workload
from ge.options import Options

# The source names only the server. Its peak needs 24 cores, and the 910B2 is the slower of the two chips with so many.
_SOCS = {"Ascend910B_unknown_sku": "Ascend910B2"}
_DTYPES = {"fp16": dtypes.F16, "bf16": dtypes.BF16, "fp32": dtypes.F32, "int8": dtypes.I8}
_AIPP = {"aipp_mode": "static", "input_format": "RGB888_U8"} | {
    f"{key}_chn_{channel}": value for key, value in (("min", 120.0), ("var_reci", 0.017)) for channel in range(3)
}


class Timing(NamedTuple):
    model: str
    shape: tuple[int, ...]
    batch: int
    soc: str
    measured_us: float
    is_chip_named: bool
    has_aipp: bool
    precision: str
    is_queued: bool  # its calls follow each other without waiting, which hides the start-up of each
    is_suspect: bool  # it breaks its own series. It is fitted and counted all the same.

    @property
    def family(self) -> str:
        return NETWORKS[self.model][0]

    @property
    def is_network(self) -> bool:
        return not self.model.startswith("op:")

    @property
    def is_fitted(self) -> bool:
        """Whether the fit uses it: in float16, but not for a guessed chip, nor a short eager call, which is host time.

        Every timing is tested, fitted or not.
        """
        return self.precision == "fp16" and self.is_chip_named and (self.is_network or self.measured_us >= 40)

    def __str__(self) -> str:
        return f"{self.model}, {'x'.join(map(str, self.shape))}, batch {self.batch}"


def read() -> Iterator[Timing]:
    """The timings, less the three that include the CPU's work on the images."""
    with Path(__file__).with_name("measured.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        shape, batch, value = tuple(map(int, row["input_shape"].split("x"))), int(row["batch"]), float(row["value"])
        microseconds = {
            "samples_per_s": batch / value * 1e6,
            "latency_ms": value * 1e3,
            "latency_us": value,
            **dict.fromkeys(("tflops", "tops"), 2 * math.prod(shape) / value / 1e6),
        }
        if row["metric"] != "e2e_latency_ms":
            chip = _SOCS.get(row["soc"], row["soc"])
            precision, is_queued = row["precision"].removesuffix("_assumed"), row["metric"] in ("tflops", "tops")
            model = row["model"] + " in int8" * (precision == "int8")
            marks = (chip == row["soc"], "AIPP" in row["source"], precision, is_queued, "suspect" in row["source"])
            yield Timing(model, shape, batch, chip, microseconds[row["metric"]], *marks)


def _inputs(timing: Timing) -> tuple[Any, list[tuple[int | str, ...]]]:
    """The dtype and shapes of the inputs. Symbolic sizes let one graph serve many timings."""
    if timing.family == "MatMul":
        m, k, n = timing.shape
        return _DTYPES[timing.precision], [(m, k), (k, n)]
    if timing.family == "Copy":
        return np.float16, [timing.shape]
    if timing.family == "BERT":
        return np.int64, [("batch", "length")] * 3
    return np.float32, [("batch", *timing.shape)]


def graph(model: str, dtype: Any, shapes: tuple[tuple[int | str, ...], ...]) -> Graph:
    builder = GraphBuilder("network")
    inputs = [builder.create_input(k, name=f"x{k}", dtype=dtype, shape=shape) for k, shape in enumerate(shapes)]
    return builder.build([NETWORKS[model][1](*inputs)])


def options(has_aipp: bool) -> dict[str, Any]:
    return {"precision_mode": "force_fp16"} | ({"insert_op_conf": _AIPP} if has_aipp else {})


@lru_cache(maxsize=1)
def _workload(
    model: str, dtype: Any, shapes: tuple[tuple[int | str, ...], ...], has_aipp: bool, forces_fp16: bool
) -> Workload:
    """The tasks' work as `ge.estimate` finds it, without also planning the host's memory."""
    parsed = Options.parse(options(has_aipp) if forces_fp16 else {})
    return Workload(compiler.final_form(graph(model, dtype, shapes), parsed, Dumps()), parsed)


def tasks(timing: Timing) -> list[Work]:
    dtype, declared = _inputs(timing)
    workload = _workload(timing.model, dtype, tuple(declared), timing.has_aipp, timing.precision in ("fp16", "int8"))
    return workload.tasks({"batch": timing.batch, "length": timing.shape[0]}, soc.lookup(timing.soc))[0]

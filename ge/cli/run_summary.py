"""What `ge run` and `ais_bench` say of their runs: in the terminal, and in the summary file."""

from __future__ import annotations

import json
import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ge.ais_bench import MemorySummary
from ge.cli.report import new_console, plain_table, shape_text
from ge.device import host
from ge.graph import Array, dtypes
from ge.model import files
from ge.model.model import Model

_SHOWN = 4  # elements of each tensor
_COMPUTE, _TRANSFERS = "NPU_compute_time", ("H2D_latency", "D2H_latency")


def _figures(times: Sequence[float]) -> dict[str, float]:
    count, times = len(times), times or [0.0]  # a model may have no inputs
    return {
        "min": min(times),
        "max": max(times),
        "mean": statistics.fmean(times),
        "median": statistics.median(times),
        "percentile(99%)": float(np.percentile(times, 99)),
        "count": count,
    }


class Summary:
    """The times of all the runs, in milliseconds, under the names that scripts for `ais_bench` look for."""

    def __init__(self, times: Sequence[float], batch_sizes: Sequence[int]) -> None:
        lists = (times, MemorySummary.get_H2D_time_list(), MemorySummary.get_D2H_time_list())
        self._times, self._figures = times, dict(zip((_COMPUTE, *_TRANSFERS), map(_figures, lists), strict=True))
        self._batch_size = statistics.mean(batch_sizes)
        self._throughput = 1000 * self._batch_size / self._figures[_COMPUTE]["mean"]

    def show(self, with_transfers: bool) -> None:
        print(f"[INFO] Measured on the host CPU, not on an Ascend device (threads: {host.thread_count()})")
        for name in (_COMPUTE, *(_TRANSFERS if with_transfers else ())):
            figures = (f"{key} = {_decimal(x)}" for key, x in self._figures[name].items() if key != "count")
            print(f"[INFO] {name} (ms): {', '.join(figures)}")
        mean = _decimal(self._figures[_COMPUTE]["mean"])
        formula = f"1000*batchsize.mean({self._batch_size})/{_COMPUTE}.mean({mean})"
        print(f"[INFO] throughput {formula}: {_decimal(self._throughput)}")

    def write(self, path: str, flags: Mapping[str, Any], samples: Sequence[tuple[Sequence[Path], ...]]) -> None:
        """`samples` has the input files and the output files of each."""
        contents = {
            "measured_on": "host CPU",
            "args": flags,
            "pid": os.getpid(),
            "runs": len(self._times),
            "throughput": self._throughput,
            "host_cpu_time_ms": self._figures[_COMPUTE],
            **self._figures,
            "npu_compute_time_list": self._times,
            "filesinfo": {k: {"infiles": read, "outfiles": written} for k, (read, written) in enumerate(samples)},
        }
        files.write_atomically(path, [json.dumps(contents, indent=2, default=os.fspath).encode()])


def _decimal(number: float) -> str:
    """Without an exponent, which the scripts that read these lines do not expect."""
    return np.format_float_positional(number, trim="0")


def show_tensors(model: Model, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    console = new_console()
    for title, specs, arrays in (("input", model.inputs, inputs), ("output", model.outputs, outputs)):
        rows = ((spec.name, x.dtype, shape_text(x.shape), _preview(x)) for spec, x in zip(specs, arrays, strict=True))
        console.print(plain_table((title, "dtype", "shape", "values"), rows))


def _preview(array: Array) -> str:
    values = [f"{float(x):.4g}" if array.dtype in dtypes.FLOATS else str(x) for x in array.flat[:_SHOWN]]
    return " ".join([*values, "..."] if array.size > _SHOWN else values)

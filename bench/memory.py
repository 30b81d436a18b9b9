"""How tight the HBM plan of some ONNX models is, and whether a run's memory agrees with the report. Linux only.

usage: python -m bench.memory MODEL.onnx...

Each model needs its inputs beside it, in MODEL.npz.
"""

from __future__ import annotations

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import ge
from ge.cli.units import size


def _resident() -> int:
    """The bytes in memory that no file backs, which leaves out mapped weights."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon"))
    return int(line.split()[1]) * 1024


def _growth(model_file: Path, inputs_file: Path) -> int:
    """What a first run adds to a new process, its outputs aside."""
    model, inputs = ge.load(model_file), dict(np.load(inputs_file))
    before = _resident()
    outputs = model.run(inputs)
    return _resident() - before - sum(output.nbytes for output in outputs)


def main(paths: list[str]) -> int:
    if not paths or paths[0].startswith("-"):
        print(__doc__)
        return 2
    table = Table("model", "streams", "live", "workspace", "ratio", "no reuse", "measured growth", box=box.SIMPLE_HEAD)
    for path in map(Path, paths):
        shapes = {name: array.shape for name, array in np.load(path.with_suffix(".npz")).items()}
        for is_single in (True, False):
            model = ge.compile(path, enable_single_stream=is_single)
            report = model.report(shapes)
            with TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                model.save(saved := Path(folder, "model.om"))
                growth = pool.submit(_growth, saved, path.with_suffix(".npz")).result()
            live, workspace = report["live_bytes"], report["workspace_bytes"]
            figures = (size(live), size(workspace), f"{workspace / max(live, 1):.3f}", size(report["no_reuse_bytes"]))
            table.add_row(path.stem, str(report["streams"]), *figures, size(growth))
    Console().print(table)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

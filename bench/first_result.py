"""The time from the interpreter's start to a model's first result, against ONNX Runtime's. It exits with 1 on a miss.

usage: python -m bench.first_result [NAME... | --page PAGE]

Both engines run the same program on the same file, in alternating new processes. ge's first one has an empty cache.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from bench.results import page
from bench.results.targets import Target
from bench.suite.cases import Array
from bench.suite.model_files import onnx_file
from bench.suite.models import Run
from ge.device import host

ROUNDS = 7
ENGINES = ("ge.onnxruntime", "onnxruntime")
PROGRAM = """
import sys, numpy as np, {engine} as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
results = ort.InferenceSession(sys.argv[1], options).run(None, dict(np.load(sys.argv[2])))
print(flush=True)
np.save(sys.argv[3], results[0])
"""


class Workload(NamedTuple):
    inputs: dict[str, Array]
    times: float = 1.5  # the target is this many times ONNX Runtime's time, and `more` seconds
    more: float = 0.0


_random = np.random.default_rng(0)
_PHONEMES = {"input": _random.integers(1, 100, (1, 100)), "input_lengths": np.array([100])}
_SOUND = {"input": _random.standard_normal((1, 576), np.float32), "state": np.zeros((2, 1, 128), np.float32)}
WORKLOADS = {
    "minilm": Workload(Run("minilm", (1, 128)).inputs()),
    "resnet50": Workload(Run("resnet50", (1, 3, 224, 224)).inputs()),
    "piper": Workload(_PHONEMES | {"scales": np.array([0, 1, 0], np.float32)}),  # without noise, to be compared
    "silero": Workload(_SOUND | {"sr": np.array(16000)}, times=1, more=0.15),
}


def _seconds(engine: str, model: str, folder: Path) -> float:
    program = PROGRAM.format(engine=engine, threads=host.thread_count())
    files = onnx_file(model), folder / "inputs.npz", folder / f"{engine}.npy"
    command = [sys.executable, "-c", program, *map(str, files)]
    environment = os.environ | {"GE_CACHE_DIR": str(folder), "ORT_DISABLE_TELEMETRY": "1"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"{engine} failed on {model}")
    return seconds


def measure(model: str) -> tuple[float, float, float]:
    """ge's first process, the median of its later ones, and that of ONNX Runtime's."""
    with TemporaryDirectory() as name:
        np.savez(Path(name, "inputs.npz"), allow_pickle=False, **WORKLOADS[model].inputs)
        first, *later = [[_seconds(engine, model, Path(name)) for engine in ENGINES] for _ in range(1 + ROUNDS)]
        ours, theirs = (np.load(Path(name, f"{engine}.npy")) for engine in ENGINES)
    np.testing.assert_allclose(ours, theirs, 0, 2e-3 * np.abs(theirs).max())
    return first[0], statistics.median(pair[0] for pair in later), statistics.median(pair[1] for pair in later)


def main() -> int:
    options = page.parse_models("first_result", __doc__, WORKLOADS)
    targets = []
    for name in options.names or WORKLOADS:
        cold, ours, theirs = measure(name)
        limit = theirs * WORKLOADS[name].times + WORKLOADS[name].more
        detail = f"ONNX Runtime {theirs:.2f} s; empty cache {cold:.1f} s"
        targets.append(Target(name, ours, limit, True, "{:.2f} s", detail))
    return page.publish(options.page, "first_result", targets)


if __name__ == "__main__":
    sys.exit(main())

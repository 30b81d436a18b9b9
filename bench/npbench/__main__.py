"""Run NPBench's NumPy kernels under `ge.jit`, against NumPy and the ports to Numba and JAX. It exits with 1 on a miss.

FOLDER is a copy of github.com/spcl/npbench: it has `bench_info` and `npbench`.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bench.npbench import kernels, report
from bench.npbench.measure import measure, regression_seconds
from bench.results import page
from bench.results.targets import Target
from ge.device import host


def _in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench.npbench", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--presets", default="S,M", help="(default: S,M)")
    parser.add_argument("--engines", default="numba,jax", help="the peers besides NumPy (default: numba,jax)")
    parser.add_argument("--rounds", type=int, default=5, help="(default: 5)")
    parser.add_argument("-k", metavar="NAMES", help="only these kernels, with commas between them")
    parser.add_argument("--save", type=Path, help="a JSON file, whose other kernels are kept and reported too")
    page.add_argument(parser)
    return parser


def main() -> int:
    options = (parser := _parser()).parse_args()
    if not (known := kernels.names(options.folder)):
        parser.error(f"{options.folder} has no bench_info/*.json")
    wanted = known if options.k is None else list(filter(None, options.k.split(",")))
    if unknown := set(wanted) - set(known):
        parser.error(f"there is no kernel {min(unknown)}")
    threads = str(host.thread_count())
    os.environ.update(dict.fromkeys(["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], threads))
    results = json.loads(options.save.read_bytes()) if options.save and options.save.exists() else {}
    for name in wanted:
        settings = options.presets.split(","), options.engines.split(","), options.rounds
        results[name] = _in_new_process(measure, options.folder, name, *settings)
        failures = {form: why for row in results[name].values() for form, why in row["failures"].items()}
        print(name, *(f"\n  {form}: {why[:110]}" for form, why in failures.items()), file=sys.stderr)
        if options.save:
            options.save.write_text(json.dumps(results, indent=1))
    results = dict(sorted(results.items()))
    regression = _in_new_process(regression_seconds)
    targets = [
        *report.targets(results),
        Target("Compiling a regression of 4,000 steps", regression, 1, True, report.SECONDS),
    ]
    print(report.of_kernels(results), end="\n\n")
    if options.page:
        options.page.with_name("npbench.svg").write_text(report.svg(results), encoding="utf-8")
    return page.publish(options.page, "npbench", targets, "![Each kernel's speed](npbench.svg)")


if __name__ == "__main__":
    sys.exit(main())

"""Time ge beside its peers, and print the tables and the targets.

    python -m bench
    python -m bench models int8 --save results.json
    python -m bench micro -k "softmax and large" --engines ge,jax

Options that are not listed here go to pytest. `python -m bench.report` shows saved results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import report
from bench.results.store import Results
from bench.suite.engines import ENGINES
from bench.suite.workloads import ONE_THREAD, PARTS
from ge.device import host

# OpenBLAS, MKL, Accelerate, OpenMP, XLA and ge size their pools as they load, hence a new process.
THREAD_VARIABLES = (
    *("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("OMP_NUM_THREADS", "PJRT_NPROC", "GE_NUM_THREADS"),
)
NOTHING_SELECTED = 5  # pytest's status


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m bench", description=__doc__, formatter_class=layout, allow_abbrev=False)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="select workloads by name, as in pytest")
    parser.add_argument("--engines", default=",".join(ENGINES), help="the engines to time (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="each engine's turns at a workload (default: 5)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="merge the results into this JSON file")
    parser.add_argument("--models", metavar="FOLDER", help="where the ONNX files are, and missing ones are put")
    options, rest = parser.parse_known_args(arguments)
    for kind, chosen, known in (("part", options.parts, PARTS), ("engine", options.engines.split(","), ENGINES)):
        if unknown := set(chosen) - set(known):
            parser.error(f"there is no {kind} {min(unknown)!r}. Choose among {', '.join(known)}.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    return options, rest


def run_pytest(parts: list[str], threads: int, arguments: list[str]) -> int:
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    command = [sys.executable, "-m", "pytest", str(Path(__file__).parent), "-q", "--tb=short"]
    return subprocess.call([*command, f"--parts={','.join(parts)}", *arguments], env=environment)


def main(arguments: list[str]) -> int:
    options, rest = parse(arguments)
    if options.models:
        os.environ["GE_BENCH_MODELS"] = os.path.abspath(options.models)
    parts = options.parts or list(PARTS)
    runs = [([part for part in parts if part != ONE_THREAD], host.thread_count())]
    runs.append(([part for part in parts if part == ONE_THREAD], 1))
    with tempfile.TemporaryDirectory() as folder:
        path = options.save or Path(folder, "results.json")
        Results.read(path).write(path)  # a bad path fails now, before any time is spent
        rest += ["-k", options.k, f"--engines={options.engines}", f"--rounds={options.rounds}", f"--save={path}"]
        statuses = {run_pytest(chosen, threads, rest) for chosen, threads in runs if chosen}
        print(report.markdown(Results.read(path)))
    return max(statuses - {NOTHING_SELECTED}, default=NOTHING_SELECTED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

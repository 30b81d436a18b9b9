"""Single calls of NumPy's functions, with the decorator and without. It exits with 1 on a miss.

usage: python -m bench.single_calls [-k PATTERN | --page PAGE]

Times are medians of alternating rounds, after the results have been compared. Memory is the arguments plus the most
that the process grows by in one call, for which ge has to allocate its workspace anew.
"""

from __future__ import annotations

import argparse
import ctypes
import linecache
import re
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from scipy import special

import ge
from bench.results import page
from bench.results.targets import Target, summary, worst_and_misses
from bench.test_speed import alternating

ROUNDS, ROUND_SECONDS = 5, 0.02
LEAST_COUNTED_SECONDS = 50e-6
LEAST_SPEED, LEAST_MEAN, MOST_MEMORY = 0.85, 1.5, 1.5


class Result(NamedTuple):
    call: str
    arrays: str
    numpys_seconds: float
    speed: float  # over NumPy's, as is memory
    memory: float

    @property
    def counts(self) -> bool:
        return self.numpys_seconds >= LEAST_COUNTED_SECONDS


def argument(description: str, random: np.random.Generator) -> Any:
    """What `single_calls.txt` describes."""
    if " " not in description:
        return float(description) if "." in description else int(description)
    dtype, sizes, *kinds = description.split()
    *batch, length = map(int, sizes.split("x"))
    shape = (*batch, length * (2 if "step" in kinds else 1))
    if limits := [int(kind[1:]) for kind in kinds if kind[0] == "<"]:
        x: Any = random.integers(limits[0], size=shape)
    else:
        x = random.normal(size=shape) + (1j * random.normal(size=shape) if dtype[0] == "c" else 0)
    x = (x @ x.mT + np.eye(length) if "spd" in kinds else np.sort(x) if "sorted" in kinds else x).astype(dtype)
    x = np.broadcast_to(x[0].copy(), shape) if "rows" in kinds else x[..., ::2] if "step" in kinds else x
    return np.asfortranarray(x) if "F" in kinds else x


def function_of(call: str, names: list[str]) -> Callable[..., Any]:
    """A function whose source `ge.jit` can find."""
    text = f"def call({', '.join(names)}):\n    return {call}\n"
    scope: dict[str, Any] = {"np": np, "special": special}
    linecache.cache[f"<{text}>"] = len(text), None, text.splitlines(True), f"<{text}>"
    exec(compile(text, f"<{text}>", "exec"), scope)
    return scope["call"]


def seconds(*calls: Callable[[], Any]) -> list[float]:
    return alternating(calls, ROUNDS, max(round(ROUND_SECONDS / timeit.timeit(calls[0], number=1)), 1))


def growth(call: Callable[[], Any]) -> int:
    """The most bytes that the process gains during the call. It needs Linux and glibc."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return peak() - before


def assert_same(ours: Any, theirs: Any) -> None:
    for a, b in zip(*(y if isinstance(y, tuple) else [y] for y in (ours, theirs)), strict=True):
        margin = np.finfo(b.dtype).eps ** 0.4 if np.asarray(b).dtype.kind in "fc" else 0
        np.testing.assert_allclose(a, b, margin, margin, strict=True)


def measure(line: str) -> Result:
    call, arrays = line.split(" | ")
    described, random = dict(item.split("=") for item in arrays.split(", ")), np.random.default_rng(0)
    arguments = [argument(item, random) for item in described.values()]
    jitted = ge.jit(plain := function_of(call, list(described)))
    assert_same(*(f(*(x.copy() if "out=" in call else x for x in arguments)) for f in (jitted, plain)))
    ours, theirs = partial(jitted, *arguments), partial(plain, *arguments)
    numpys, own = seconds(theirs, ours)
    jitted._workspaces.clear()
    given = sum(np.asarray(x).nbytes for x in arguments)
    return Result(call, arrays, numpys, numpys / own, (given + growth(ours)) / (given + growth(theirs)))


def targets(results: list[Result]) -> list[Target]:
    counted = {f"`{result.call}` on {result.arrays}": result for result in results if result.counts}
    speeds = {name: result.speed for name, result in counted.items()}
    mean = summary(statistics.geometric_mean, speeds.values())
    return [
        Target(f"Single calls vs NumPy, geometric mean of {len(counted)}", mean, LEAST_MEAN),
        *worst_and_misses("Speed", speeds, LEAST_SPEED),
        *worst_and_misses("Memory", {name: result.memory for name, result in counted.items()}, MOST_MEMORY, True),
    ]


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.single_calls", description=__doc__)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-k", default="", metavar="PATTERN", help="only the lines that this regular expression finds")
    page.add_argument(group)
    options = parser.parse_args()
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    results = [measure(line) for line in lines if line[0] != "#" and re.search(options.k, line)]
    table = Table("Call", "Arrays", "NumPy, ms", "Speed", "Memory", box=box.SIMPLE)
    for call, arrays, numpys, speed, memory in results:
        note = "" if numpys >= LEAST_COUNTED_SECONDS else " (not counted)"
        table.add_row(f"`{call}`", arrays, f"{numpys * 1e3:.3g}", f"{speed:.2f}x{note}", f"{memory:.2f}x")
    Console(width=160, markup=False).print(table)
    return page.publish(options.page, "single_calls", targets(results))


if __name__ == "__main__":
    sys.exit(main())

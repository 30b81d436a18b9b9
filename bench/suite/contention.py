"""A process that keeps a core busy, and ge on one thread to compare with."""

from __future__ import annotations

import functools
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from bench.suite import models
from bench.suite.cases import Array, Call

_SPIN = "import os; parent = os.getppid(); print(flush=True)\nwhile os.getppid() == parent: sum(range(100_000))"


@contextmanager
def busy_core(engine: str) -> Iterator[None]:
    """Keep a core busy, except for the engine "one", which is timed on an idle machine."""
    if engine == "one":
        yield
        return
    with subprocess.Popen([sys.executable, "-S", "-c", _SPIN], stdout=subprocess.PIPE) as process:
        try:
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            assert process.stdout and process.stdout.readline()
            yield
        finally:
            process.kill()


@functools.cache
def _call_on_one_thread(run: models.Run) -> Call:
    os.environ["GE_NUM_THREADS"] = "1"
    return models.with_ge(run)


def _run_on_one_thread(run: models.Run) -> Array:
    return _call_on_one_thread(run)()


def with_one_thread(run: models.Run) -> Call:
    """Run ge on one thread, in another process. The round trip adds a fraction of a millisecond."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    return lambda: process.submit(_run_on_one_thread, run).result()

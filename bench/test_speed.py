"""One round of one engine on one workload. conftest.py orders the rounds so that engines alternate."""

from __future__ import annotations

import functools
import math
import time
from typing import Any

import numpy as np

from bench.cases import Array
from bench.engines import ENGINES, Call
from bench.workloads import StartUp, Workload

PAUSE = 0.25  # seconds for the last engine's threads to stop spinning; OpenBLAS's take over 0.1
WARM_UP = 0.04
MEASURED = 0.1
SAMPLE = 0.001  # quicker calls are timed in batches of this length
MIN_SAMPLES = 3
TOLERANCE = 1e-4  # as a share of the largest expected value
PEER_TOLERANCE = 1e-3  # ONNX Runtime's float32 sum of 4 million terms is off by 2e-4


@functools.lru_cache(maxsize=1)
def expected(workload: Workload) -> Array:
    return workload.expected()


@functools.lru_cache(maxsize=len(ENGINES))
def checked_call(workload: Workload, engine: str) -> Call:
    call = workload.prepare[engine]()
    result, wanted = np.asarray(call()), expected(workload)
    assert (result.dtype, result.shape) == (np.float32, wanted.shape)
    tolerance = TOLERANCE if engine == "ge" else PEER_TOLERANCE
    assert np.abs(result - wanted).max() <= tolerance * np.abs(wanted).max()
    return call


def warm_up(call: Call) -> float:
    """Returns a rough time for one call."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < WARM_UP:
        call()
        calls += 1
    return elapsed / calls


def test_speed(benchmark: Any, samples: list[float], workload: Workload, engine: str) -> None:
    call = checked_call(workload, engine)
    time.sleep(PAUSE)
    seconds = warm_up(call)
    iterations = math.ceil(SAMPLE / seconds)
    benchmark.group = workload.name
    benchmark.pedantic(call, iterations=iterations, rounds=max(MIN_SAMPLES, round(MEASURED / seconds / iterations)))
    samples.extend(benchmark.stats.stats.data)


def test_start_up(samples: list[float], workload: StartUp, engine: str) -> None:
    time.sleep(PAUSE)
    samples.append(workload.prepare[engine]())

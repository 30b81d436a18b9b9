"""One round of one engine on one workload. conftest.py orders the rounds so that engines alternate."""

from __future__ import annotations

import functools
import math
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.suite.cases import Array, Call
from bench.suite.engines import ENGINES
from bench.suite.workloads import StartUp, Workload

IDLE = 0.02  # seconds; longer than a tick of the clock that counts other threads' time
LONGEST_PAUSE = 1.0
WARM_UP = 0.03
MEASURED = (0.05, 0.25)  # the least and the most, unless one call takes longer
CALLS = 10  # in a round, if that fits
SAMPLE = 0.001  # quicker calls are timed in batches of this length
TOLERANCE = 1e-4  # as a share of the largest expected value
PEER_TOLERANCE = 1e-3  # ONNX Runtime's float32 sum of 4 million terms is off by 2e-4


@dataclass
class Record:
    """The measurements of one engine on one workload, over all rounds."""

    samples: list[float] = field(default_factory=list)  # seconds
    error: float | None = None  # the RMS of the difference from the expected result, over the RMS of that result


@functools.lru_cache(maxsize=1)
def expected(workload: Workload) -> Array:
    return workload.expected()


@functools.lru_cache(maxsize=1)
def calls(workload: Workload) -> dict[str, tuple[Call, float]]:
    """The prepared calls, by engine. Those of the last workload are freed."""
    return {}


def checked_call(workload: Workload, engine: str) -> tuple[Call, float]:
    """The call, and its error."""
    call = workload.prepare[engine]()
    result, wanted = np.asarray(call()), expected(workload)
    assert (result.dtype, result.shape) == (np.float32, wanted.shape)
    if not workload.is_quantised:
        tolerance = PEER_TOLERANCE if ENGINES[engine].is_peer else TOLERANCE
        assert np.abs(result - wanted).max() <= tolerance * np.abs(wanted).max()
    return call, math.sqrt(np.square(result - wanted).sum() / np.square(wanted).sum())


def alternating(calls: Sequence[Callable[[], Any]], rounds: int, number: int) -> list[float]:
    """The median seconds of each of `calls`, which take turns to be made `number` times."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            wait_until_idle()
            call()
            times.append(timeit.timeit(call, number=number) / number)
    return list(map(statistics.median, samples))


def wait_until_idle() -> None:
    """Wait until the last engine's threads have stopped spinning. OpenBLAS's take over 0.1 s."""
    for _ in range(round(LONGEST_PAUSE / IDLE)):
        start = time.process_time()
        time.sleep(IDLE)
        if time.process_time() - start < IDLE / 10:
            return


def warm_up(call: Call) -> float:
    """Make some calls, and return a rough time for one."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < WARM_UP:
        call()
        count += 1
    return elapsed / count


def test_speed(request: Any, record: Record, workload: Workload | StartUp, engine: str) -> None:
    if isinstance(workload, StartUp):
        wait_until_idle()
        record.samples.append(workload.prepare[engine]())
        return
    if engine not in calls(workload):
        calls(workload)[engine] = checked_call(workload, engine)
    call, record.error = calls(workload)[engine]
    benchmark = request.getfixturevalue("benchmark")
    benchmark.group = workload.name
    wait_until_idle()
    with workload.surroundings(engine):
        seconds = warm_up(call)
        iterations = math.ceil(SAMPLE / seconds)
        rounds = math.ceil(np.clip(CALLS * seconds, *MEASURED) / seconds / iterations)
        benchmark.pedantic(call, iterations=iterations, rounds=rounds)
    record.samples.extend(benchmark.stats.stats.data)

"""The order of rounds, and the saving of results. The options come from `python -m bench`."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from bench.results.store import Results, describe_machine
from bench.suite import machine
from bench.suite.workloads import ONE_THREAD, PARTS, StartUp, Workload
from bench.test_speed import Record, wait_until_idle


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, kind in (("--parts", str), ("--engines", str), ("--rounds", int), ("--save", Path)):
        parser.addoption(name, type=kind)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    options = metafunc.config.option
    if not options.parts:
        raise pytest.UsageError("run the benchmarks with python -m bench")
    turns = [
        pytest.param(workload, engine, id=f"{workload.name}-{engine}-{turn}")
        for part, workloads in PARTS.items()
        if part in options.parts.split(",")
        for workload in workloads
        for turn in range(min(options.rounds, workload.rounds) if isinstance(workload, StartUp) else options.rounds)
        for engine in workload.prepare
        if engine in options.engines.split(",")
    ]
    metafunc.parametrize(("workload", "engine"), turns)


@pytest.fixture(scope="session")
def records(pytestconfig: pytest.Config) -> Iterator[dict[str, dict[str, Record]]]:
    """The records, by workload and engine. They are saved at the end, even of an interrupted run."""
    found: dict[str, dict[str, Record]] = defaultdict(dict)
    # A busy moment would lower the peak and flatter our share of it, so it is measured both before and after.
    first_limits = None if pytestconfig.option.parts == ONE_THREAD else machine.measure()
    yield found
    wait_until_idle()
    results = Results()
    if first_limits:
        results.machine = describe_machine(machine.Limits(*map(max, first_limits, machine.measure())))
    for name, row in found.items():
        results.seconds[name] = {engine: statistics.median(x.samples) for engine, x in row.items() if x.samples}
        results.errors[name] = {engine: x.error for engine, x in row.items() if x.error is not None}
    path = pytestconfig.option.save
    Results.read(path).merged(results).write(path)


@pytest.fixture
def record(records: dict[str, dict[str, Record]], workload: Workload | StartUp, engine: str) -> Record:
    row = records[workload.name]
    if engine in row and not row[engine].samples:
        pytest.skip("its first round failed")
    return row.setdefault(engine, Record())


def pytest_benchmark_group_stats() -> list[Any]:
    """With no groups, the plug-in prints no table of its own, which would have a row for every round."""
    return []

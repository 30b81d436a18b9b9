"""The options, the order of rounds, and the table that replaces pytest-benchmark's."""

from __future__ import annotations

import statistics
import time
from typing import Any

import pytest
from rich.console import Console

from bench import machine, table
from bench.engines import ENGINES
from bench.test_speed import PAUSE
from bench.workloads import START_UPS, WORKLOADS, Workload

SAMPLES = pytest.StashKey[dict[tuple[str, str], list[float]]]()  # seconds, by workload and engine
FIRST_LIMITS = pytest.StashKey[machine.Limits]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--engines", default=",".join(ENGINES), help="the engines to time (default: %(default)s)")
    parser.addoption("--rounds", type=int, default=3, help="each engine's turns at a workload (default: %(default)s)")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[SAMPLES] = {}
    if unknown := set(config.getoption("engines").split(",")) - set(ENGINES):
        raise pytest.UsageError(f"there is no engine {min(unknown)!r}. Choose among {','.join(ENGINES)}.")
    if config.getoption("rounds") < 1:
        raise pytest.UsageError("--rounds must be at least 1.")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    chosen = metafunc.config.getoption("engines").split(",")
    turns = [
        pytest.param(workload, engine, id=f"{workload.name}-{engine}-{turn}")
        for workload in (START_UPS if metafunc.function.__name__ == "test_start_up" else WORKLOADS)
        for turn in range(metafunc.config.getoption("rounds"))
        for engine in workload.prepare
        if engine in chosen
    ]
    metafunc.parametrize(("workload", "engine"), turns)


@pytest.fixture(scope="session", autouse=True)
def first_limits(pytestconfig: pytest.Config) -> None:
    """A busy moment would lower the peak and flatter our share of it, so it is measured both before and after."""
    pytestconfig.stash[FIRST_LIMITS] = machine.measure()


@pytest.fixture
def samples(pytestconfig: pytest.Config, workload: Workload, engine: str) -> list[float]:
    """The times of every round so far."""
    return pytestconfig.stash[SAMPLES].setdefault((workload.name, engine), [])


def pytest_benchmark_group_stats() -> list[Any]:
    """With no groups, the plug-in prints no table of its own, which would have a row for every round."""
    return []


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    medians = {key: statistics.median(times) for key, times in config.stash[SAMPLES].items() if times}
    if medians:
        time.sleep(PAUSE)
        limits = machine.Limits(*map(max, config.stash[FIRST_LIMITS], machine.measure()))
        console = Console(width=table.WIDTH)
        with console.capture() as capture:
            console.print(table.render(medians, limits))
        terminalreporter.write("\n" + capture.get())

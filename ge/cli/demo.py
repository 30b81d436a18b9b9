"""`ge demo`: a transformer block in plain NumPy, compiled, checked and timed."""

from __future__ import annotations

import math
import statistics
import time
import timeit
from collections.abc import Callable

import numpy as np
from numpy import ndarray
from rich.console import Console
from rich.table import Column

from ge.cli import report
from ge.cli.units import duration
from ge.device import host
from ge.trace.jit import jit

TOKENS, WIDTH, HEADS = 128, 256, 4
TOLERANCE = 1e-4  # absolute; the outputs are of order 1
_ROUNDS, _CALLS = 3, 15
_PAUSE = 0.2  # seconds for one engine's threads to stop spinning before the other is timed


def _layer_norm(x: ndarray) -> ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def _softmax(x: ndarray) -> ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _gelu(x: ndarray) -> ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _make_block(random: np.random.Generator) -> Callable[[ndarray], ndarray]:
    def dense(inputs: int, outputs: int) -> Callable[[ndarray], ndarray]:
        weight = random.standard_normal((inputs, outputs), np.float32) / math.sqrt(inputs)
        bias = 0.1 * random.standard_normal(outputs, np.float32)
        return lambda x: x @ weight + bias

    query, key, value, mix = (dense(WIDTH, WIDTH) for _ in range(4))
    expand, contract = dense(WIDTH, 4 * WIDTH), dense(4 * WIDTH, WIDTH)

    def transformer_block(x: ndarray) -> ndarray:
        normal = _layer_norm(x)
        q, k, v = (project(normal).reshape(TOKENS, HEADS, -1).swapaxes(0, 1) for project in (query, key, value))
        attention = _softmax(q @ k.swapaxes(1, 2) / math.sqrt(WIDTH // HEADS))
        x = x + mix((attention @ v).swapaxes(0, 1).reshape(TOKENS, WIDTH))
        return x + contract(_gelu(expand(_layer_norm(x))))

    return transformer_block


def _median_seconds(*calls: Callable[[], object]) -> list[float]:
    """The median time of each call. They take turns, so that a busy machine slows them alike."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, seconds in zip(calls, samples, strict=True):
            time.sleep(_PAUSE)
            seconds.extend(timeit.repeat(call, number=1, repeat=_CALLS))
    return [statistics.median(seconds) for seconds in samples]


def run() -> int:
    """Run the demo, and return the exit status, which is 1 if the compiled block disagrees with NumPy."""
    console, threads = Console(highlight=False), host.thread_count()
    random = np.random.default_rng(0)
    block, x = _make_block(random), random.standard_normal((TOKENS, WIDTH), np.float32)
    console.print(f"[bold]A transformer block in plain NumPy[/]: {TOKENS} tokens, width {WIDTH}, {HEADS} heads\n")

    compiled, start = jit(block), time.perf_counter()
    with console.status("Compiling"):
        model = compiled.compile(x)
    console.print(f"Traced and compiled in {duration(time.perf_counter() - start)}.\n")
    console.print(report.render(model.report()))

    difference = np.abs(compiled(x) - block(x)).max()
    if not difference <= TOLERANCE:  # NaN fails too
        message = f"[red]Differs from NumPy[/] by up to {difference:.1e}; the limit is {TOLERANCE:.0e}."
        Console(stderr=True, highlight=False).print(message)
        return 1
    console.print(f"[green]Matches NumPy[/]: the largest difference is {difference:.1e}.")

    ours, numpys = _median_seconds(lambda: compiled(x), lambda: block(x))
    times = report.table("measured on this host", Column("median", justify="right"), Column("speed", justify="right"))
    times.add_row("NumPy", duration(numpys), "1.00x")
    times.add_row(f"ge.jit, {threads} thread{'s' if threads > 1 else ''}", duration(ours), f"{numpys / ours:.2f}x")
    console.print(times)
    return 0

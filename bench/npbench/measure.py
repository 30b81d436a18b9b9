"""Checking and timing one kernel. It has a process of its own, so that every engine starts cold."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import ge
from bench.npbench.kernels import Kernel
from bench.test_speed import wait_until_idle

TURN = 0.04  # seconds of calls for one form in one round, after one call that is not counted if it is quick
PATIENCE = 1.5  # seconds of calls for one form in all rounds, though each gets one


class Form:
    """One way to run a kernel. `updated` has the positions of the arguments that it writes to."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self._function = name, function
        self.samples: list[float] = []

    def bind(self, arguments: Sequence[Any], updated: Collection[int]) -> None:
        self._arguments, self._updated, self.samples = list(arguments), updated, []
        if self.name.startswith("jax"):
            import jax

            self._arguments = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in arguments]
            self._updated = ()

    def run(self) -> tuple[float, list[Any], list[Any]]:
        """The time of a call on fresh inputs, its results, and its arguments afterwards."""
        arguments = [x.copy() if k in self._updated else x for k, x in enumerate(self._arguments)]
        start = time.perf_counter()
        result = self._function(*arguments)
        results = [] if result is None else list(result) if isinstance(result, tuple | list) else [result]
        for x in results if self.name.startswith("jax") else ():
            getattr(x, "block_until_ready", int)()
        return time.perf_counter() - start, results, arguments

    def take_turn(self) -> None:
        if sum(self.samples) < PATIENCE:
            wait_until_idle()
            end, first = time.perf_counter() + TURN, self.run()[0]
            self.samples += [first] if first > TURN else [self.run()[0]]
            while time.perf_counter() < end:
                self.samples.append(self.run()[0])


def _forms(kernel: Kernel, engines: Collection[str]) -> Iterator[Form]:
    """Each engine compiles something tiny first, so that its imports do not count as compile time."""
    ((_, plain),) = kernel.forms("numpy")
    yield Form("numpy", plain)
    ge.jit(lambda x: x + 1)(np.ones(1))
    yield Form("ge", ge.jit(plain))
    if "numba" in engines:
        import numba

        numba.njit(lambda x: x + 1)(np.ones(1))
        yield from (Form(*form) for form in kernel.forms("numba"))
    if "jax" in engines:
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.jit(lambda x: x + 1)(np.ones(1))
        yield from (Form(*form) for form in kernel.forms("jax"))


def _is_right(kernel: Kernel, form: Form, got: Sequence[Any], wanted: Sequence[Any], updated: Collection[int]) -> bool:
    (results, arguments), (wanted_results, wanted_arguments) = got, wanted
    expected = [*wanted_results, *(wanted_arguments[k] for k in updated)]
    if form.name.startswith("jax"):  # it returns what the others update, in any order, and some ports leave some out
        return any(kernel.agrees(x, y) for x in results for y in expected)
    if form.name != "ge" and updated and not results:  # the NumPy form may return what it has updated as well
        expected = expected[len(wanted_results) :]
    found = [*results, *(arguments[k] for k in updated)]
    is_typed = form.name != "ge" or [np.asarray(x).dtype for x in found] == [np.asarray(x).dtype for x in expected]
    return len(found) == len(expected) and is_typed and all(map(kernel.agrees, found, expected))


def _measure(kernel: Kernel, forms: Sequence[Form], preset: str, rounds: int) -> dict[str, Any]:
    arguments = kernel.arguments(preset)
    arrays = [k for k, x in enumerate(arguments) if isinstance(x, np.ndarray)]
    forms[0].bind(arguments, arrays)
    _, *wanted = forms[0].run()
    updated = [k for k in arrays if not np.array_equal(arguments[k], wanted[1][k])]
    wanted[1] = [x if k in updated else None for k, x in enumerate(wanted[1])]
    row: dict[str, Any] = {"seconds": {}, "compile": {}, "failures": {}}
    first_calls = {}
    for form in forms:
        form.bind(arguments, updated)
        try:
            seconds, *got = form.run()
        except Exception as error:
            row["failures"][form.name] = f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
            continue
        if _is_right(kernel, form, got, wanted, updated):
            first_calls[form] = seconds
        else:
            row["failures"][form.name] = "a wrong result"
    for _ in range(rounds):
        for form in first_calls:
            form.take_turn()
    for form, first in first_calls.items():
        row["seconds"][form.name] = typical = statistics.median(form.samples)
        row["compile"][form.name] = max(first - typical, 0)
    # With no model, tracing has worked the whole result out, and a call only copies it.
    row["is_folded"] = forms[1] in first_calls and not forms[1]._function._models  # type: ignore[attr-defined]
    return row


def measure(folder: Path, name: str, presets: Sequence[str], engines: Collection[str], rounds: int) -> dict[str, Any]:
    """For each preset: each form's time, its first call's time less that, and why any other form failed."""
    warnings.simplefilter("ignore")
    kernel, rows = Kernel(folder, name), {}
    with tempfile.TemporaryDirectory() as caches:
        os.environ["GE_CACHE_DIR"] = caches
        forms = list(_forms(kernel, engines))
        for preset in presets:
            os.environ["GE_CACHE_DIR"] = os.path.join(caches, preset)
            forms[1] = Form("ge", ge.jit(forms[0]._function))
            rows[preset] = _measure(kernel, forms, preset, rounds)
    return rows


def regression(x: Any, y: Any, steps: int = 4000) -> Any:
    w, b, losses = np.zeros(x.shape[1]), 0.0, []
    for _ in range(steps):
        p = 1 / (1 + np.exp(-(x @ w + b)))
        w -= 0.1 * x.T @ (p - y) / len(y)
        b -= 0.1 * np.mean(p - y)
        losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
    return w, b, losses


def regression_seconds() -> float:
    """How long a logistic regression of 4,000 steps takes to compile, with a cold cache."""
    rng, form = np.random.default_rng(0), Form("ge", ge.jit(regression))
    form.bind(arguments := (rng.normal(size=(500, 20)), rng.integers(0, 2, 500) * 1.0), ())
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GE_CACHE_DIR"] = cache
        ge.jit(lambda x: x + 1)(np.ones(1))
        (first, results, _), (second, *_) = form.run(), form.run()
    np.testing.assert_allclose(results[2], regression(*arguments)[2])
    return first - second

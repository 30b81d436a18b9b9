"""Programs that alternate NumPy's routines and compiled kernels. It exits with 1 on a miss.

usage: python -m bench.routines [--page PAGE]
"""

from __future__ import annotations

import argparse
import sys
from functools import partial
from typing import Any

import numpy as np

import ge
from bench.results import page
from bench.results.targets import Target
from bench.single_calls import assert_same, seconds

LEAST_SOLVER_SPEED = 1.5
MOST_ALTERNATING = 1.15  # over the time of its two halves, each run by itself


def turbulence(vorticity: Any, steps: int, dt: float = 0.01, viscosity: float = 1e-3) -> Any:
    """Navier-Stokes on a periodic square: pseudo-spectral in space, with the classic Runge-Kutta steps in time."""
    n = len(vorticity)
    kx, ky = np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)
    k2 = kx**2 + ky**2
    inverse_k2, is_kept = 1 / np.where(k2 == 0, np.inf, k2), (abs(kx) < n / 3) & (ky < n / 3)

    def rate(w: Any) -> Any:
        stream = w * inverse_k2
        u, v = np.fft.irfft2(1j * ky * stream), np.fft.irfft2(-1j * kx * stream)
        advection = u * np.fft.irfft2(1j * kx * w) + v * np.fft.irfft2(1j * ky * w)
        return -np.fft.rfft2(advection) * is_kept - viscosity * k2 * w

    w = np.fft.rfft2(vorticity)
    for _ in range(steps):
        a = rate(w)
        b = rate(w + dt / 2 * a)
        c = rate(w + dt / 2 * b)
        w = w + dt / 6 * (a + 2 * b + 2 * c + rate(w + dt * c))
    return np.fft.irfft2(w)


def _factorise(a: Any) -> Any:
    return np.linalg.solve(a, a)


def _stir(weights: Any, x: Any) -> Any:
    for k in range(4):
        x = np.sin(x) * weights[0, k] + np.cos(x - x.mean())
    return x


def _both(a: Any, x: Any) -> Any:
    return _stir(_factorise(a), x)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.routines", description=__doc__)
    page.add_argument(parser)
    options = parser.parse_args()
    random, targets = np.random.default_rng(0), []
    for n in (128, 256, 512):
        ours, theirs = (partial(f, random.normal(size=(n, n)), 10) for f in (ge.jit(turbulence), turbulence))
        assert_same(ours(), turbulence(*ours.args))
        numpys, own = seconds(theirs, ours)
        targets.append(Target(f"The solver on {n}² vs NumPy", numpys / own, LEAST_SOLVER_SPEED))
    a, x = random.normal(size=(400, 400)) + 30 * np.eye(400), random.normal(size=4_000_000)
    calls = partial(ge.jit(_factorise), a), partial(ge.jit(_stir), a, x), partial(ge.jit(_both), a, x)
    assert_same(calls[2](), _both(a, x))
    *halves, both = seconds(*calls)
    targets.append(
        Target("LAPACK and then kernels, time over the two apart", both / sum(halves), MOST_ALTERNATING, True)
    )
    return page.publish(options.page, "routines", targets)


if __name__ == "__main__":
    sys.exit(main())

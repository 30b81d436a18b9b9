"""Find a pendulum's length and friction from noisy angles, through its time loop: `python examples/fit_pendulum.py`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize

import ge

GRAVITY, SECONDS, STEPS = 9.81, 4, 2000


def swing(length: Any, friction: Any) -> Any:
    angle, speed, dt, angles = 1.0, 0.0, SECONDS / STEPS, np.zeros(STEPS)
    for step in range(STEPS):
        speed -= dt * (GRAVITY / length * np.sin(angle) + friction * speed)
        angle += dt * speed
        angles[step] = angle
    return angles


def misfit(parameters: Any, measured: Any) -> Any:
    return np.mean((swing(*parameters) - measured) ** 2)


def main() -> Any:
    measured = swing(1.3, 0.4) + np.random.default_rng(0).normal(0, 0.05, STEPS)
    fit = scipy.optimize.minimize(
        ge.value_and_grad(misfit), [1.0, 0.1], (measured,), jac=True, bounds=[(0.5, 2), (0, 1)]
    )
    print(f"After {fit.nfev} gradients, length {fit.x[0]:.3f} m (truly 1.3) and friction {fit.x[1]:.3f} (0.4).")
    return fit.x


if __name__ == "__main__":
    main()

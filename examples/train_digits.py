"""Train a small network on scikit-learn's digits, in plain NumPy: `python examples/train_digits.py`."""

from __future__ import annotations

from typing import Any

import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits

import ge

EPOCHS, BATCH, HELD_OUT = 30, 64, 325
Weights = dict[str, Any]


def logits(weights: Weights, images: Any) -> Any:
    return np.maximum(images @ weights["w1"] + weights["b1"], 0) @ weights["w2"] + weights["b2"]


def loss(weights: Weights, images: Any, labels: Any) -> Any:
    scores = logits(weights, images)
    return np.mean(np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels])


@ge.jit
def step(weights: Weights, momenta: Weights, images: Any, labels: Any) -> None:
    """One native call, which updates the weights and their momenta in place."""
    for name, slope in ge.grad(loss)(weights, images, labels).items():
        momenta[name] *= 0.9
        momenta[name] += slope
        weights[name] -= 0.1 * momenta[name]


def main() -> float:
    random, (images, labels) = np.random.default_rng(0), load_digits(return_X_y=True)
    images, order = images / 16, random.permutation(len(labels))
    held_out, training = order[:HELD_OUT], order[HELD_OUT:]
    weights = {"w1": random.normal(0, 0.15, (64, 64)), "b1": np.zeros(64)}
    weights |= {"w2": random.normal(0, 0.15, (64, 10)), "b2": np.zeros(10)}
    momenta = {name: np.zeros_like(x) for name, x in weights.items()}
    for _ in track(range(EPOCHS), "Training"):
        for rows in random.permutation(training).reshape(-1, BATCH):
            step(weights, momenta, images[rows], labels[rows])
    accuracy = float(np.mean(logits(weights, images[held_out]).argmax(1) == labels[held_out]))
    print(f"{accuracy:.1%} of {HELD_OUT} digits that it has not seen are right.")
    return accuracy


if __name__ == "__main__":
    main()

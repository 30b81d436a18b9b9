"""Write classifier.om, which the other two examples serve: a softmax over ten classes, for rows of 64 numbers."""

from typing import Any

import numpy as np

import ge

WEIGHTS = np.random.default_rng(0).standard_normal((64, 10), np.float32)


def classify(x: Any) -> dict[str, Any]:
    logits = x @ WEIGHTS
    e = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return {"label": logits.argmax(axis=-1), "scores": e / e.sum(axis=-1, keepdims=True)}


if __name__ == "__main__":
    ge.jit(classify, dynamic={"x": {0: "batch"}}).compile(np.zeros((8, 64), np.float32)).save("classifier.om")

"""Slicing a symbolic axis over and over stays within the limits on a size, and gives NumPy's result."""

import itertools

import numpy as np
import pytest

import ge
from ge.graph import dims

STEPS = {
    "crop": lambda x, y: x[1:-1],
    "window": lambda x, y: np.concatenate([x, y])[-64:],
    "delayed window": lambda x, y: np.concatenate([x, y])[-64:-1],
    "head": lambda x, y: np.concatenate([y, x])[:64],
    "rotation": lambda x, y: np.concatenate([x[-1:], x[:-1]]),
    "rotation of a head": lambda x, y: np.concatenate([x[:64][-1:], x[:64][:-1]]),
}
DYNAMIC = {"x": {0: "n"}, "y": {0: "m"}}


def repeated(step, times):
    def function(x, y):
        for _ in range(times):
            x = step(x, y)
        return x

    return function


@pytest.mark.parametrize("name", STEPS)
def test_many_steps_trace(name):
    times = 30 if name == "delayed window" else 120  # its size gains two levels at each step
    function, x, y = repeated(STEPS[name], times), np.ones(300), np.ones(2)
    (output,) = ge.jit(function, dynamic=DYNAMIC).trace(x, y).outputs
    for n, m in itertools.product([0, 5, 64, 300], [0, 1, 2]):
        assert dims.evaluate(output.type.shape[0], {"n": n, "m": m}) == len(function(np.ones(n), np.ones(m)))


@pytest.mark.parametrize("name", STEPS)
def test_a_few_steps_give_numpys_values(name):
    function = repeated(STEPS[name], 3)
    compiled = ge.jit(function, dynamic=DYNAMIC)
    for n, m in itertools.product([300, 0, 1, 5, 63, 64, 65], [2, 0, 70]):
        x, y = np.arange(n), -np.arange(m)
        np.testing.assert_array_equal(compiled(x, y), function(x, y), strict=True)


def test_a_size_beyond_the_limits_does_not_bury_the_cause():
    function = ge.jit(repeated(lambda x, y: x[: x.shape[0] * 2 // 3 + y.shape[0] // 5], 200), dynamic=DYNAMIC)
    with pytest.raises(ge.GEError, match="a symbolic size has more than") as caught:
        function.trace(np.ones(300), np.ones(2))
    assert len(str(caught.value)) < 1000

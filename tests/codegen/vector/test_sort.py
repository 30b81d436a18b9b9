"""Both ways of sorting, against NumPy's stable sort."""

import numpy as np
import pytest

import ge

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64, np.uint32])
def test_rows_of_any_length(dtype):
    compiled = ge.jit(lambda x: np.argsort(x, kind="stable"), dynamic={"x": {1: "n"}})
    for length in (0, 1, 2, 47, 48, 95, 96, 1000):
        x = rng.integers(0, 256, (4, length * np.dtype(dtype).itemsize), np.uint8).view(dtype)  # any bits
        x[1], x[2] = rng.integers(-3, 4, length), 7
        np.testing.assert_array_equal(compiled(x), np.argsort(x, kind="stable"), strict=True)

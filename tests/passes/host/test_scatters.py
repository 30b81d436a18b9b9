"""Scatters that are long enough for vectors, threads and tables of their own, against NumPy's `at`."""

import numpy as np
import pytest

import ge

rng = np.random.default_rng(0)


@pytest.mark.parametrize("count", [37, 65_536, 100_003])
@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.minimum])
def test_many_updates_of_few_places(ufunc, dtype, count):
    def tally(table, at, updates):
        ufunc.at(table, (at * 7 % 5, at % 3), updates)

    table, at = np.full((6, 3), -0.0, dtype), rng.integers(1000, size=count)
    table[:5] = 3
    updates = rng.choice([-1, 1] if ufunc is np.multiply else 9, count).astype(dtype)
    ge.jit(tally)(ours := table.copy(), at, updates)
    tally(table, at, updates)
    assert ours.tobytes() == table.tobytes()


@pytest.mark.parametrize("shape", [(3, 29), (700, 301)])
def test_the_last_of_colliding_stores_wins_in_each_row(shape):
    def store(table, at, updates):
        np.put_along_axis(table, at * at % 11, updates, 1)

    table, at, updates = np.zeros((shape[0], 11)), rng.integers(1000, size=shape), rng.random(shape)
    ge.jit(store)(ours := table.copy(), at, updates)
    store(table, at, updates)
    np.testing.assert_array_equal(ours, table)


def test_a_long_histogram_counts_each_element_once():
    def counted(x):
        return np.histogram(x, 50, (-2, 2))[0]

    x = rng.normal(size=200_001)
    np.testing.assert_array_equal(ge.jit(counted)(x), counted(x))

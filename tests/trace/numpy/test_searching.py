"""Searches in tables of every length, against NumPy."""

import numpy as np
import pytest

import ge

WANTED = np.float32([[-9, 0, 1, 2.5], [4, 7, 99, np.nan]])


def searches(table, wanted):
    ordered = np.sort(table)
    return np.searchsorted(ordered, wanted), ordered.searchsorted(wanted, "right"), np.isin(wanted, table)


def assert_agrees(run, function, *arguments):
    for actual, expected in zip(run(*arguments), function(*arguments), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def table_of(length):
    return np.random.default_rng(length).choice(np.float32([1, 2, 4, 7, 8, np.nan]), length)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 4, 5, 8, 100])
def test_a_table_of_a_fixed_length(length):
    assert_agrees(ge.jit(searches), searches, table_of(length), WANTED)


@pytest.mark.parametrize("first", [0, 5])
def test_one_saved_model_serves_every_length(first, tmp_path):
    ge.jit(searches, dynamic={"table": {0: "n"}}).compile(table_of(first), WANTED).save(tmp_path / "search.om")
    model = ge.load(tmp_path / "search.om")
    for length in [*range(18), 1000]:
        assert_agrees(lambda *arguments: model.run(arguments), searches, table_of(length), WANTED)


def test_a_table_whose_length_depends_on_data():
    def ranks(x):
        return *searches(x[x > 2], x), np.searchsorted(np.unique(x), x)

    jitted = ge.jit(ranks)
    for x in ([5, 1, 5, 9, 3], [1, 1, 1, 1, 1], [9, 8, 7, 6, 5]):
        assert_agrees(jitted, ranks, np.array(x))


@pytest.mark.parametrize("dynamic", [None, {"x": {0: "rows", 1: "columns"}}])
def test_kth_is_checked_unless_the_array_is_empty(dynamic):
    partition = ge.jit(lambda x: np.partition(x, 2), dynamic=dynamic)
    for shape in [(1, 3), (2, 0), (0, 1)]:
        np.testing.assert_array_equal(partition(np.ones(shape)), np.partition(np.ones(shape), 2), strict=True)
    with pytest.raises(ge.errors.ShapeError, match="kth 2 is out of range"):
        partition(np.ones((3, 2)))

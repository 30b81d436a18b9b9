"""cond, while_loop and scan, traced and untraced, against loops written in plain Python."""

import numpy as np
import pytest

import ge
from tests.model.checks import assert_same, check, floats, whole


def assert_both_give(expected, function, *arguments, **options):
    assert_same(check(function, *arguments, **options), expected)


@pytest.mark.parametrize("flag", [True, False, np.True_, np.array([False]), 2, 0.0])
def test_cond(flag):
    def function(flag, x):
        return ge.cond(flag, lambda d: {"a": d["x"] + 1, "b": x}, lambda d: {"b": d["x"] * 2, "a": x}, {"x": x})

    x = floats(3)
    assert_both_give({"a": x + 1, "b": x} if flag else {"a": x, "b": x * 2}, function, flag, x)


def test_only_the_chosen_branch_runs():
    def safe(x, i):
        return ge.cond(i < 3, lambda: x[i], lambda: np.float32(-1))

    assert_both_give(floats(3)[2], safe, floats(3), 2)
    assert_both_give(np.float32(-1), safe, floats(3), 99)


def test_a_constant_bad_index_in_a_branch_that_does_not_run():
    def function(x, flag):
        return ge.cond(flag, lambda: ge.constant(floats(3))[x.astype(np.int64) + 9], lambda: x)

    assert_both_give(np.ones(2, np.float32), function, np.ones(2, np.float32), False)


def test_a_branch_updates_its_own_copy():
    def bump(y):
        y[0] = 9
        return y

    def function(x):
        y = x * 2
        return ge.cond(x[0] > 0, bump, lambda y: y, y), y

    assert_both_give((np.int32([9, 4]), np.int32([2, 4])), function, np.int32([1, 2]))


def test_while_loop_runs_as_long_as_the_data_says():
    def collatz(n):
        def step(s):
            return ge.cond(s[0] % 2 == 0, lambda: s[0] // 2, lambda: 3 * s[0] + 1), s[1] + 1

        return ge.while_loop(lambda s: s[0] != 1, step, (n, 0))[1]

    compiled = ge.jit(collatz)
    assert [compiled(n) for n in (1, 6, 27)] == [collatz(n) for n in (1, 6, 27)] == [0, 8, 111]
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("turns", [0, 1, 2, 5])
@pytest.mark.parametrize(
    "step",
    [
        lambda a, b, c: (b, c, a),
        lambda a, b, c: (b, a + b, c),
        lambda a, b, c: (a.T, a, a),
        lambda a, b, c: (a + b, a - b, c @ c % 7),
        lambda a, b, c: ((t := a + 1), t, np.ones((3, 3), np.int64)),
    ],
)
def test_carried_values_may_be_swapped_shared_or_passed_through(step, turns):
    def function(x, y, turns):
        return ge.while_loop(lambda s: s[0] < turns, lambda s: (s[0] + 1, step(*s[1])), (0, (x, y, x)))[1]

    x, y = np.arange(18).reshape(2, 3, 3)
    expected = (x, y, x)
    for _ in range(turns):
        expected = step(*expected)
    assert_both_give(expected, function, x, y, turns)
    assert_both_give(expected, function, x.copy(), y.copy(), turns, donate_argnums=(0, 1))


def test_a_carried_array_is_updated_in_place():
    def fill(state):
        i, y = state
        y[i] = y[i - 1] + y[i - 2]
        return i + 1, y

    def function(x):
        return ge.while_loop(lambda s: s[0] < x.shape[0], fill, (2, x))[1], x

    ones = np.ones(7, np.int32)
    assert_both_give((np.int32([1, 1, 2, 3, 5, 8, 13]), ones), function, ones, dynamic={"x": {0: "n"}})


def test_a_long_loop_resumes_where_it_paused():
    total = ge.jit(lambda n: ge.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + s[0]), (0, 0))[1])
    assert total(100_000) == sum(range(100_000))


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    def function(xs, w):
        return ge.scan(lambda h, x: ((h @ w + x["a"]) % 5, {"h": h, "n": x["n"] * 2}), w[0], xs, reverse=reverse)

    compiled, w = ge.jit(function, dynamic={"xs": {0: "steps"}}), whole(4, 4)
    for steps in (5, 0, 1):
        xs, h, hs = {"a": whole(steps, 4), "n": np.arange(steps)}, w[0], np.zeros((steps, 4), np.float32)
        for t in sorted(range(steps), reverse=reverse):
            hs[t], h = h, (h @ w + xs["a"][t]) % 5
        assert_same([compiled(xs, w), function(xs, w)], [(h, {"h": hs, "n": xs["n"] * 2})] * 2)
    assert compiled.cache_info().misses == 1


def test_scan_by_length():
    def powers(x):
        return ge.scan(lambda c, _: (c * 2, c), x, None, length=4)

    assert_both_give((np.int32(16), np.int32([1, 2, 4, 8])), powers, np.int32(1))


def test_a_python_number_that_starts_a_carry_takes_the_arrays_dtype():
    x = whole(6)
    assert_both_give((x.sum(), None), lambda x: ge.scan(lambda c, row: (c + row, None), 0, x), x)


def test_nested_scans():
    def function(x):
        return ge.scan(lambda c, row: ge.scan(lambda c, item: (c + item, c + item), c, row), np.float32(0), x)[1]

    x = whole(4, 5) + 0.5
    assert_both_give(np.cumsum(x).reshape(4, 5), function, x)


def test_a_bad_index_in_a_loop_stops_it():
    endless = ge.jit(lambda x: ge.while_loop(lambda i: x[i] == x[i], lambda i: i + 1, 0))
    with pytest.raises(IndexError, match=r"test_control\.py"):
        endless(floats(4))

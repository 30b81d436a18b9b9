"""Python's tests of values that the graph computes. Each way through the function is traced once."""

import types

import numpy as np

import ge
from ge.trace.state.recording import Recording
from tests.trace.state.twins import outcome, ramp, twins


@twins(compilations=3)
def test_a_branch_stores_prints_and_updates(jit):
    state = types.SimpleNamespace(w=ramp(), best=np.float64(9), kept=None, history=[])

    @jit
    def step(x):
        state.w -= x
        if (loss := (state.w**2).sum()) < state.best:
            state.best, state.kept = loss, state.w.copy()
            print("better", loss)
            return "better"
        state.history.append(loss)

    for change in (0.25, -1, 0.5, 0.75, -2, 1.75, 0.125):
        yield step(np.full(3, change))


@twins(compilations=4)
def test_tests_in_turn_with_draws_between(jit):
    rng = np.random.default_rng(0)

    @jit
    def f(x):
        x = x + rng.normal(x)
        x = x if x[0] > 0 else -x * rng.random()
        return x[1] > 0 and x.sum()

    for _ in range(12):
        yield f(np.zeros(2))


@twins
def test_checks_raise_after_what_came_before(jit):
    calls = []

    @jit
    def root(x):
        calls.append(x[0])
        assert np.all(np.isfinite(x)), "not finite"
        if (x < 0).any():
            raise ValueError(f"{x.min()} is negative")
        return np.sqrt(x)

    for x in (ramp(), -ramp(), ramp() * np.inf, ramp() + 1):
        yield outcome(root, x)


@twins
def test_a_test_guards_what_would_fail_or_never_end(jit):
    @jit
    def f(x, i):
        if i[0] < len(x):
            return x[i[0]] + ge.while_loop(lambda n: n != 3, lambda n: n + 1, i[0])
        return x[0]

    for i in (1, 7, 2, 9):
        yield f(ramp(), np.array([i]))


@twins
def test_a_test_of_a_size_that_depends_on_data(jit):
    @jit
    def mean_of_positives(x):
        kept = x[x > 0]
        return kept.mean() if len(kept) > 0 and kept.size else 0.0

    for x in (ramp(), -ramp(), ramp() - 0.3, -ramp()):
        yield mean_of_positives(x)


@twins
def test_a_short_loop_and_pythons_own_tests(jit):
    @jit
    def f(x):
        while x.max() > 1:
            x = x / 2
        return x, any(x > 0.6), 0.5 in x, sorted(-x)

    for scale in (1, 8, 3, 8):
        yield f(ramp() * scale)


@twins
def test_a_donated_array_survives_a_run_that_goes_the_other_way(jit):
    def f(x):
        y = x * 2
        return y + 1 if y.sum() > 0 else y - 1

    f = ge.jit(f, donate_argnums=0) if jit is ge.jit else f
    for sign in (1, -1, 1):
        yield f(ramp() * sign)


def test_the_run_decides_where_the_reference_rounds_otherwise(monkeypatch):
    monkeypatch.setattr(Recording, "evaluate", lambda recording, wanted: [np.array(False)])
    f = ge.jit(lambda x: [bool(item > 0) for item in x])
    assert f(np.array([1.0, 1, -1, 1, 1])) == [True, True, False, True, True]

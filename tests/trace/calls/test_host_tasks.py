"""Compiled code that ge does not know runs at each call, on that call's values."""

import os
import tempfile
import time

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.special
import scipy.stats
from scipy.interpolate import CubicSpline

import ge
from ge.trace.state import rehearsal
from tests.trace.state.twins import check, outcome, ramp, twins, twins_or_refused

CALLS = {
    "banded": lambda a, x: scipy.linalg.solve_banded((1, 1), a, x * 2) + 1,
    "lapack": lambda a, x: scipy.linalg.lapack.dgesv(a, x)[2],
    "factor and solve": lambda a, x: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), x),
    "ufuncs": lambda a, x: (scipy.special.gammaln(x), scipy.special.expit(x)),
    "python and ufuncs": lambda a, x: (scipy.special.logsumexp(a, 1), scipy.stats.norm.cdf(x)),
    "into an array": lambda a, x: (scipy.ndimage.uniform_filter1d(a[0], 2, output=x), scipy.special.j0(x, out=x)),
    "overwriting": lambda a, x: scipy.linalg.blas.daxpy(a[0], x),
    "that fails for some values": lambda a, x: scipy.linalg.cholesky(a @ a.T - np.eye(3) * x[0] ** 4),
    "with a callback": lambda a, x: scipy.ndimage.generic_filter(x, lambda window: window.max(), 2),
    "that draws": lambda a, x: x + scipy.stats.norm.rvs(size=3),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    def program(jit):
        f = jit(CALLS[name])
        for k in (0, 5, 1):
            a, x = ramp(3, 3) + np.eye(3), ramp() + k
            yield outcome(f, a, x)

    check(program)


@twins
def test_a_captured_sparse_matrix_is_live(jit):
    matrix = scipy.sparse.csr_array(np.eye(3))
    f = jit(lambda x: matrix @ x + matrix.dot(x))
    yield f(ramp())
    matrix.data[0] = 5
    yield f(ramp())


@twins
def test_a_captured_spline_is_live(jit):
    f = jit(lambda x: spline(x) * 2)
    for k in (1, 2):
        spline = CubicSpline(ramp(4), ramp(4) ** k)
        yield f(ramp())


@twins_or_refused
def test_a_callback_sees_state_as_it_is_now(jit):
    state = {"gain": 1.0}
    f = jit(lambda x: scipy.ndimage.generic_filter(x, lambda window: window.max() * state["gain"], 2))
    for state["gain"] in (1.0, 2.0, 3.0):
        yield f(ramp())


@twins
def test_files_are_read_at_each_call(jit):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/w.npy"
        f = jit(lambda x: x + np.load(path))
        results = []
        for k in range(2):
            np.save(path, ramp() + k)
            results.append(f(ramp()))
    folder = path = None
    yield results


@twins_or_refused
def test_a_file_is_saved_and_then_loaded(jit):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/w.npy"
        np.save(path, ramp())
        f = jit(lambda x: (np.save(path, x), np.load(path)))
        results = f(ramp() + 1)
    folder = path = None
    yield results


@twins
def test_the_environment_is_live(jit):
    f = jit(lambda x: x * float(os.environ.get("GAIN_OF_A_TEST", "1")))
    with pytest.MonkeyPatch.context() as patch:
        results = [f(ramp())]
        patch.setenv("GAIN_OF_A_TEST", "2")
        results.append(f(ramp()))
    yield results


@twins_or_refused
def test_a_clock(jit):
    @jit
    def f(x):
        start = time.perf_counter()
        return x * 2, time.perf_counter() >= start

    yield f(ramp())


def test_the_copies_of_a_call_in_unrolled_loops_share_a_rehearsal(monkeypatch):
    evaluate, rehearsals = rehearsal.evaluate, []
    monkeypatch.setattr(rehearsal, "evaluate", lambda *args: rehearsals.append(1) or evaluate(*args))

    def f(x):
        for shift in [1.0] * 12:
            for _ in range(20):
                x = np.polynomial.chebyshev.chebval(x, [1, 1]) * 0.5 + shift
        return x

    np.testing.assert_allclose(ge.jit(f)(np.arange(5.0)), f(np.arange(5.0)))
    assert len(rehearsals) == 2  # in the loop, and of its first state


@twins
def test_an_error_in_a_later_call_is_caught_as_the_first_would_be(jit):
    @jit
    def f(a, log):
        log.append(a[0, 0])
        try:
            return scipy.linalg.cholesky(a) + np.linalg.cholesky(a + 2 * np.eye(20))
        except np.linalg.LinAlgError:
            return a * 0

    log = []
    for scale in (1, -1, -3, 2):
        yield f(np.eye(20) * scale, log)

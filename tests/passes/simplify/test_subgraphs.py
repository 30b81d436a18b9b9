"""Constants that loops and branches use."""

import numpy as np

import ge
from tests.model.checks import host_units

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((2, 40, 40), np.float32) / 8


def test_a_view_of_a_constant_is_packed_within_a_loop():
    def recur(h, xs):
        weights = ge.constant(WEIGHTS)[1].T
        return ge.scan(lambda h, x: (np.tanh(h @ weights + x), None), h, xs)[0]

    h, xs = rng.standard_normal((1, 40), np.float32), rng.standard_normal((5, 1, 40), np.float32)
    compiled = ge.jit(recur)
    np.testing.assert_allclose(compiled(h, xs), recur(h, xs), atol=1e-5)
    assert "cube" in host_units(compiled.compile(h, xs))  # one row times anything else is a reduction


def test_constants_that_are_carried_or_returned():
    def run(x, flag):
        table = ge.constant(WEIGHTS)[0].T
        count, total = ge.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x + table), (0, table))
        return ge.cond(flag, lambda a, b: a, lambda a, b: b + table, table, total), count

    x, compiled = rng.standard_normal((40, 40), np.float32), ge.jit(run)
    for flag in map(np.array, (True, False)):
        np.testing.assert_allclose(compiled(x, flag)[0], run(x, flag)[0], atol=1e-5)

"""Plain arrays and Python's own functions meet traced values, with no `like=` and no `ge.constant`."""

import math

import numpy as np
import pytest

from tests.trace.state.twins import check, outcome, ramp, twins

TABLE = ramp(4, 3)

EXPRESSIONS = {
    "array": lambda x: (np.array([x[0], x[1]]), np.array([x, x]), np.array([[1, x[0]], [0, 1]], np.float32)),
    "asarray": lambda x: (np.asarray(x), np.asarray(x, np.float32), np.asanyarray([x.sum()]), np.atleast_2d(x)),
    "scalar types": lambda x: (np.float32(x), np.float32(x[0]), np.int64(x[0] * 9), x.dtype.type(x[1])),
    "r_ and c_": lambda x: (np.r_[0, x, x[0]], np.c_[x, np.ones(3)], np.r_[x, 0:2]),
    "table": lambda x: (TABLE[x.argmax()], np.eye(4)[(x * 2).astype(int)], TABLE.take(x.argsort(), 0)),
    "dot": lambda x: (TABLE.dot(x), np.eye(3).dot(x), np.ones(3) @ x),
    "out": lambda x: (np.add(x, 1, out=np.empty(3)), np.dot(TABLE, x, out=np.empty(4)), x.cumsum(out=np.zeros(3))),
    "full": lambda x: (np.full(2, x[0]), np.linspace(0, x[2], 3), np.full_like(np.ones(2), x[1])),
    "math": lambda x: (math.sqrt(x[0]), math.exp(-x.sum()), math.log(x[1], 2), math.floor(x[2]), math.isnan(x[0])),
    "more math": lambda x: (math.gamma(x[0]), math.fsum(x), math.prod(x), math.isclose(x[0], 0.25), math.hypot(*x)),
    "out of math's domain": lambda x: math.sqrt(1 - x[0]),
    "conversions": lambda x: (float(x[0]), int(x[2] * 3), bool(x[0]), x.sum().item(), x.tolist(), round(x[2])),
    "extremes": lambda x: (min(x[0], x[1]), max(x), max(float(x[0]), 1.0), sum(x), abs(x[0]), pow(x[0], 2)),
    "lists of scalars": lambda x: (np.mean([x[0], x[1]]), np.sum([a * a for a in x]), np.stack([x, np.ones(3)])),
    "like": lambda x: np.zeros(3, like=x) + x,
    "along an axis": lambda x: np.apply_along_axis(lambda row: row / row.sum(), 1, TABLE * x),
    "vectorize": lambda x: np.vectorize(lambda a: a if a > 0.3 else 0.0)(x),
    "polynomials": lambda x: (np.polyval([1, 2], x), np.poly1d([1, 2])(x), np.polynomial.Polynomial([1, 2])(x)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    def program(jit):
        f = jit(EXPRESSIONS[name])
        yield outcome(f, ramp()), outcome(f, ramp() + 1)

    check(program)


@twins
def test_made_and_then_filled(jit):
    @jit
    def f(x):
        table, eye, counts = np.empty((2, 3)), np.eye(3) * 2, np.zeros(3, int)
        row = table[1]
        table[0] = x
        row[:] = 1
        row += x
        eye[0, 1:] = x[1:]
        np.add.at(counts, x.argsort()[:2], 1)
        return table, row, eye, counts

    yield f(ramp()), f(-ramp())


@twins
def test_made_in_helpers_and_comprehensions(jit):
    def blank():
        return np.zeros(3)

    @jit
    def f(x):
        rows, kept = [blank() for _ in range(2)], blank()
        rows[1] += x
        np.copyto(rows[0], x)
        return rows, kept, x if kept.sum() == 0 else None

    yield f(ramp()), f(-ramp())


@twins
def test_a_plain_array_is_read_as_it_was_then(jit):
    @jit
    def f(x):
        mask, results = np.zeros(3), []
        for k in range(3):
            mask[k] = 1
            results.append(x * mask)
        return results

    yield f(ramp())


@twins
def test_plain_results_are_new_at_each_call(jit):
    f = jit(lambda: (a := np.arange(4), a[1:], np.zeros((2, 2), order="F").flags.f_contiguous))
    for _ in range(2):
        yield (made := f())
        made[0][1] += 5


@twins
def test_scratch_arrays_made_by_other_routes(jit):
    @jit
    def f(x):
        a, b = map(np.zeros, (3, 3))
        c, d = np.meshgrid(np.arange(3.0), np.arange(3.0))
        e = np.ones((3, 3)).T.copy().T
        a[:], b[0], c[0], d[0], e[0] = x, x[0], x, x, x
        return a, b, c, d, e

    yield f(ramp())

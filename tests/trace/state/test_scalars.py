"""Numbers, flags and sizes need no declaration, and those that keep changing stop compiling."""

import math
import numbers
from fractions import Fraction

import numpy as np
import pytest

from tests.trace.state.twins import check, outcome, ramp, twins

VALUES = (2, 3, 2.0, -0.0, 0.0, math.nan, True, False, None, "a", np.float32(2), np.int64(2), np.True_, Fraction(1, 2))

QUESTIONS = {
    "isinstance": lambda a: [isinstance(a, kind) for kind in (int, float, bool, np.generic, np.ndarray, numbers.Real)],
    "type": lambda a: (type(a).__name__, a.__class__ is int, type(a) in (int, float)),
    "is": lambda a: (a is True, a is False, a is None, a is np.True_, a is a),
    "isscalar": lambda a: (np.isscalar(a), np.ndim(a), hasattr(a, "shape"), hasattr(a, "__len__"), callable(a)),
    "truth": lambda a: (1 if a else 0, not a, a or "other"),
    "equality": lambda a: (a == 2, a in (2, "a"), {2: "two"}.get(a), a != a),
    "text": lambda a: (repr(a), f"{a}", str(a).upper()),
    "arithmetic": lambda a: (a + 1, -a, a / 2, a**2, abs(a), divmod(a, 2)),
    "conversions": lambda a: (float(a), int(a), round(a), math.floor(a)),
    "division": lambda a: 1 / float(a),
    "count": lambda a: (list(range(a)), "ab" * a, [0] * a),
    "itself": lambda a: a,
}


@pytest.mark.filterwarnings("ignore:.*compiled again and again")
@pytest.mark.parametrize("name", QUESTIONS)
def test_questions_about_an_argument(name):
    def program(jit):
        f = jit(QUESTIONS[name])
        yield [outcome(f, a) for a in (*VALUES, *VALUES)]

    check(program)


@twins
def test_questions_about_traced_arrays(jit):
    @jit
    def f(x):
        values = (x, x.sum(), x.argmax(), float(x[0]), x.shape[0], x[0].item())
        return [(type(a).__name__, np.isscalar(a), isinstance(a, float), isinstance(a, np.ndarray)) for a in values]

    yield f(ramp())


@twins(compilations=2)
def test_a_rate_that_decays_outside(jit):
    config = {"rate": 1.0}
    f = jit(lambda x: x * config["rate"])
    for _ in range(6):
        yield f(ramp().astype(np.float32))
        config["rate"] *= 0.9


@twins
def test_a_counter_outgrows_int64(jit):
    state = {"seed": 1}

    @jit
    def f(x):
        state["seed"] = (state["seed"] * 6364136223846793005 + 1) % 2**64
        return x * (state["seed"] >> 40)

    for _ in range(5):
        yield f(ramp())


@twins
def test_an_int_that_becomes_a_numpy_scalar(jit):
    state = {"total": 0, "best": math.inf}

    @jit
    def f(x):
        state["total"] += x.sum()
        state["best"] = min(state["best"], float(x.sum()))

    for k in (2, 1, 3):
        yield f(ramp() * k)


@twins(compilations=3)
def test_a_size_that_keeps_changing(jit):
    f = jit(lambda x: (x.sum(0) / len(x), x.shape, np.arange(x.shape[0]), f"{len(x)} rows"))
    for rows in range(2, 9):
        yield f(ramp(rows, 3))


@twins(compilations=1)
def test_a_size_that_is_declared(jit):
    f = jit(lambda x: x * 2, dynamic={"x": {0: "rows"}})
    for rows in range(2, 6):
        yield f(ramp(rows))


@twins
def test_tests_of_a_symbolic_size(jit):
    f = jit(lambda x, y: x + y if len(x) % 2 else x[: len(x) // 2])
    for sizes in ((3, 3), (5, 5), (7, 7), (9, 9), (4, 4), (5, 1), (5, 7), (1, 5), (0, 0), (6, 2)):
        yield outcome(f, ramp(sizes[0]), ramp(sizes[1]))


@twins
def test_slice_bounds_that_keep_changing(jit):
    f = jit(lambda x, a, b: x[a:b] * 2)
    for bounds in ((0, 2), (1, 3), (2, 5), (3, 3), (4, 2), (-2, 9), (1, -1), (0, 0), (2, 6), (-9, 2)):
        yield f(ramp(6), *bounds)


@twins
def test_an_index_that_keeps_changing(jit):
    @jit
    def f(x, k):
        x[k] += 1
        return x[k]

    x = ramp(4, 3)
    for k in (0, 1, 2, -1, 4, 3, -5, True):
        yield outcome(f, x, k)


@twins
def test_ints_as_axes_shapes_and_counts(jit):
    @jit
    def f(x, axis, count, shape):
        for _ in range(count):
            x = x * 2
        return x.sum(axis), x.reshape(shape)

    for arguments in ((0, 1, (3, 2)), (1, 2, (6,)), (0, 0, (1, -1)), (-1, 1, (3, 2))):
        yield f(ramp(2, 3), *arguments)


@twins
def test_keywords_defaults_and_stars(jit):
    @jit
    def f(x, /, gain=2.0, *rest, shift=0, **others):
        return x * gain + shift, rest, others

    yield f(ramp()), f(ramp(), shift=1), f(ramp(), gain=3.0), f(ramp(), 1.0, "a", x=1, b=None), f(ramp(), b=1, x=2)
    yield outcome(f)


@twins
def test_static_arguments_that_are_equal_but_differ(jit):
    f = jit(lambda a: np.copysign(np.ones(2, np.float32), a[0]) * a[0], static_argnums=0)
    for a in ((0.0,), (-0.0,), (1,), (True,), (np.float64(1),), [1], [2]):
        yield f(a)


@twins
def test_tests_of_a_size_hold_where_nothing_is_computed(jit):
    f, g = jit(lambda x: "long" if len(x) > 5 else "short"), jit(lambda count: [0 for _ in range(count)])
    for size in (2, 3, 4, 5, 6, 7, 3):
        yield f(ramp(size)), g(size)


@twins
def test_min_and_max_keep_the_type_of_the_winner(jit):
    f = jit(lambda x: (max(0, x.sum()), min(1.0, x.sum())))
    yield f(ramp()), f(-ramp())


@twins
def test_the_truth_of_a_list_does_not_depend_on_its_items(jit):
    @jit
    def f(x):
        return bool([x[0]]), bool((x.sum(),)), outcome(float, [x[0]]), outcome(math.sqrt, [x[0]])

    yield f(np.zeros(2))

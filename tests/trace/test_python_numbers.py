"""Arithmetic on traced Python numbers and on symbolic sizes, against Python's own.

A call leaves arithmetic on its arguments to Python, so most of these run models, which do it in kernels.
"""

import itertools
import math
import operator
import random
import warnings

import numpy as np
import pytest

import ge
from ge.errors import RangeError, TraceError, UnsupportedError
from tests.trace.numpy.oracle import table
from tests.trace.test_value_errors import outcome

MAX = 2**63 - 1
INTS = [0, 1, -1, 2, -2, 3, 7, 62, 63, 64, -25, 35, 3037000499, 3037000500, -(2**32), 2**53 + 1, 2**62, MAX, -MAX - 1]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, -3.0, 400.0, 2.0**53, 2.0**63, -(2.0**63), 1e300, 5e-324]
FLOATS += [math.inf, -math.inf, math.nan]
NUMBERS = [*INTS, *FLOATS, True, False]


def in_kernels(function, **options):
    """`function`, as the model for each call's types of argument."""
    jitted, models = ge.jit(function, **options), {}

    def run(*arguments):
        if (types := tuple(map(type, arguments))) not in models:
            models[types] = jitted.compile(*arguments)
        return models[types].run([np.asarray(x) for x in arguments])[0]

    return run


def in_python(function, *numbers):
    """The result, or the class of the error that the compiled function must raise."""
    try:
        result = function(*numbers)
    except (ArithmeticError, ValueError) as error:
        return type(error)
    if isinstance(result, complex):
        return UnsupportedError
    return RangeError if type(result) is int and not -MAX - 1 <= result <= MAX else result


def check(compiled, expected, *numbers, tolerance=0):
    if isinstance(expected, type):
        with pytest.raises(expected) as caught:
            compiled(*numbers)
        assert isinstance(caught.value, ge.GEError)
        return
    actual = compiled(*numbers).item()
    assert type(actual) is type(expected), numbers
    assert repr(actual) == repr(expected) or 0 < abs(actual - expected) < tolerance * abs(expected), numbers


def are_ints(*numbers):
    return all(isinstance(x, int) for x in numbers)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "ge", "eq", "ne"])
def test_operators(name):
    function = getattr(operator, name)
    compiled = in_kernels(function)
    for a, b in itertools.product(NUMBERS, repeat=2):
        check(compiled, in_python(function, a, b), a, b)


@pytest.mark.parametrize("function", [operator.lshift, operator.rshift])
def test_shifts(function):
    compiled = in_kernels(function)
    for a, b in itertools.product([*INTS, True], repeat=2):
        check(compiled, in_python(function, a, min(b, 200)), a, b)


def test_powers():
    compiled = in_kernels(operator.pow)
    for a, b in itertools.product(NUMBERS, repeat=2):
        if are_ints(a, b):
            expected = RangeError if a and b < 0 else in_python(pow, a, min(b, 200 + b % 2))
        else:
            is_complex = -math.inf < a < 0 and math.isfinite(b) and b % 1  # even if it would overflow
            expected = UnsupportedError if is_complex else in_python(pow, a, b)
        check(compiled, expected, a, b, tolerance=1e-15)


@table("""
    -a
    abs(a)
    a + 1
    1 - a
    a * 3
    a // -1
    a // 0
    1 / a
    divmod(7, a)[1]
    a ** 2
    a ** -1
    a ** 0.5
    a ** -0.5
    a == 2.0**53
    a <= 2**53 + 1
    a < 10**400
    a / 10**30
    a / 2**1000
    round(a)
    math.floor(a)
    math.ceil(a)
    math.trunc(a)
    round(a, 1) + 0
    round(a, -1) + 0
    round(a, -19) + 0
""")
def test_expressions(source):
    function = eval(f"lambda a: {source}")
    compiled = in_kernels(function)
    for a in INTS + FLOATS:
        check(compiled, in_python(function, a), a, tolerance=1e-15 if "**" in source else 0)


def test_ints_are_divided_before_they_are_rounded():
    compiled, rng = in_kernels(operator.truediv), random.Random(0)
    for _ in range(20000):
        a, b = (rng.getrandbits(rng.randint(40, 63)) * rng.choice([1, -1]) for _ in range(2))
        assert compiled(a, b) == a / b
    assert all(compiled(k * (2**53 + 1), k) == 2.0**53 for k in range(1, 1000))


@pytest.mark.parametrize("digits", [2, -2])
def test_round_goes_by_the_exact_value(digits):
    compiled = in_kernels(lambda a: round(a, digits))
    for k in range(-2000, 2000):
        tie = (k + 0.5) / 10**digits
        for a in (tie, math.nextafter(tie, 0)):
            assert compiled(a) == round(a, digits)


@pytest.mark.parametrize("name", ["add", "mul", "truediv", "floordiv", "mod", "lt"])
def test_a_call_gives_pythons_own_result(name):
    function = getattr(operator, name)
    compiled = ge.jit(lambda a, b: function(a, b))
    with warnings.catch_warnings(action="ignore"):  # ints beyond int64 are traced for each value
        for a, b in itertools.product([*NUMBERS, MAX + 1], [0, 3, -MAX - 1, 2.5, True]):
            assert repr(outcome(compiled, a, b)) == repr(outcome(function, a, b))


def test_an_int_beyond_int64_is_refused_only_where_it_meets_an_array():
    compiled, x = ge.jit(lambda x, n: x + (n + 1) % 7 + (n + 1)), np.arange(2)
    np.testing.assert_array_equal(compiled(x, 5), x + 12)
    with pytest.raises(OverflowError):
        compiled(x, MAX)


def test_a_list_is_repeated_and_not_multiplied():
    def function(x, n):
        return [1.0] * n, (1, 2) * x.shape[0]

    assert ge.jit(function, dynamic={"x": {0: "size"}})(np.ones(3), 2) == function(np.ones(3), 2)
    with pytest.raises(TraceError):
        ge.jit(lambda x: [1] * x[0])(np.ones(100, int))


def collatz(n):
    def step(state):
        n, count = state
        return n // 2 * (1 - n % 2) + (3 * n + 1) * (n % 2), count + 1

    return ge.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def test_a_loop_stops_at_an_overflow():
    compiled = ge.jit(collatz)
    assert compiled(27) == collatz(27)
    with pytest.raises(RangeError, match="int64"):
        compiled(2**62 + 1)  # which wraps to a negative number, and would then never reach 1


@pytest.mark.parametrize(
    ("condition", "step", "error"),
    [
        (lambda i, x, n: i * i < 30, lambda i, x, n: 1 / (i - n), ZeroDivisionError),
        (lambda i, x, n: 9 // (i - n) * 0 + i < 6, lambda i, x, n: 1.0, ZeroDivisionError),
        (lambda i, x, n: i < 6, lambda i, x, n: x[1 // (i - n) * 0 + (i == n) * 9], ZeroDivisionError),
        (lambda i, x, n: i < 6, lambda i, x, n: (1 >> (i + 1) % (n + 2) - 1) / (i - n - 1), ValueError),
    ],
)
def test_a_loop_raises_the_first_error_of_its_numbers(condition, step, error):
    def function(x, n):
        return ge.while_loop(lambda s: condition(s[0], x, n), lambda s: (s[0] + 1, s[1] + step(s[0], x, n)), (0, x))[1]

    compiled = ge.jit(function)
    np.testing.assert_allclose(compiled(np.ones(2), 20), function(np.ones(2), 20))
    for each in (function, compiled):
        with pytest.raises(error):
            each(np.ones(2), 3)


def test_an_overflow_leaves_nested_loops():
    def power(n):
        def twice(product, _):
            return ge.scan(lambda c, _: (c * n, None), product, length=2)[0], product

        return ge.scan(twice, 1, length=3)

    compiled = ge.jit(power)
    assert compiled(10)[0] == 10**6
    np.testing.assert_array_equal(compiled(10)[1], [1, 100, 10000])
    with pytest.raises(RangeError):
        compiled(10**4)


@pytest.mark.parametrize(
    ("source", "good", "bad", "error"),
    [
        ("x / n**5", 100, 10000, RangeError),
        ("x * (n**5 // (n**4 + 1))", 100, 10000, RangeError),
        ("x * (n << 60)", 7, 8, RangeError),
        ("x.astype(np.int32) + n**3", 1290, 1291, OverflowError),
        ("x.astype(np.int32) + n**3 // (n + 1)", 10000, 50000, OverflowError),
        ("x * (6 // (n - 3))", 2, 3, ZeroDivisionError),
        ("x * (n % (n - 3))", 5, 3, ZeroDivisionError),
        ("x * (1 / n)", 2, 0, ZeroDivisionError),
        ("x * n**-0.5", 2, 0, ZeroDivisionError),
        ("x * (1 << n - 3)", 5, 2, ValueError),
        ("x * 2**n", 62, 63, RangeError),
    ],
)
def test_symbolic_sizes(source, good, bad, error):
    function = eval(f"lambda x: (lambda n: {source})(x.shape[0])")
    compiled = in_kernels(function, dynamic={"x": {0: "n"}})
    for _ in range(2):
        np.testing.assert_allclose(compiled(np.ones(good)), function(np.ones(good)))
        with pytest.raises(error) as caught:
            compiled(np.ones(bad))
        assert isinstance(caught.value, ge.GEError)

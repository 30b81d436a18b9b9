"""Ufuncs and operators on every dtype and on Python numbers, against NumPy."""

import itertools
import math
import operator
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from ge.errors import DTypeError, RangeError
from ge.graph import dtypes
from ge.ops.core.handle import FUNCTIONS
from tests.trace.numpy.oracle import DTYPES, check, check_source, interpreted, on_arrays, table, trace_source, weak
from tests.tracing import record, run

UFUNCS = [f for f in FUNCTIONS if isinstance(f, np.ufunc) and not f.signature]
UFUNCS += [scipy.special.erf, scipy.special.erfc, scipy.special.expit]
# Which of two zeros these give depends on the CPU.
EITHER_ZERO = (np.maximum, np.minimum, np.fmax, np.fmin)


def samples(dtype):
    if dtype in dtypes.FLOATS:
        return np.array([0, -0.0, 0.3, -0.5, 1, -1, 2.5, -7, 64, np.inf, -np.inf, np.nan]).astype(dtype)
    return np.array([0, 1, 2, 7, *dtypes.limits(dtype), *[-1, -3] * (dtype in dtypes.SIGNED)], dtype)


def operands(ufunc, first, second):
    a, b = samples(first), samples(second)
    if ufunc is np.reciprocal and first not in dtypes.FLOATS:
        return [a[a != 0] if first != dtypes.BOOL else a[a]]  # the integer 1 / 0 depends on the CPU
    if ufunc is np.power and second in dtypes.INTEGERS:
        b = b[:4]
    if ufunc in (np.sin, np.cos, np.tan) and first not in dtypes.FLOATS:
        a = a[:4]
    return [a[:, None], b] if ufunc.nin == 2 else [a]


def agree(function, arrays, **options):
    try:
        on_arrays(function, arrays)
    except TypeError:
        with pytest.raises(DTypeError):
            record(function, *arrays)
    else:
        check(function, *arrays, **options)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_every_dtype(ufunc):
    mixed = [(dtypes.I8, dtypes.U8), (dtypes.I64, dtypes.U64), (dtypes.U64, dtypes.I8), (dtypes.BOOL, dtypes.F16)]
    for pair in [*zip(DTYPES, DTYPES, strict=True), *mixed * (ufunc.nin - 1)]:
        runner = run if pair[0] == dtypes.F32 else interpreted
        agree(ufunc, operands(ufunc, *pair), runner=runner, label=str(pair), zero_signs=ufunc not in EITHER_ZERO)


OPERATORS = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "xor", "lshift", "lt", "eq", "ge"]
]


@pytest.mark.parametrize("function", OPERATORS, ids=lambda f: f.__name__)
def test_python_numbers_are_weak_whether_traced_or_not(function):
    for dtype, number in itertools.product(DTYPES, [True, 3, 2.5]):

        def both_ways(x, traced, number=number):
            return [function(*pair) for n in (number, weak(traced)) for pair in ((x, n), (n, x))]

        agree(both_ways, [np.array([1, 2, 5]).astype(dtype), np.asarray(number)], runner=interpreted, label=str(dtype))


@pytest.mark.parametrize("function", OPERATORS, ids=lambda f: f.__name__)
def test_traced_numbers_compute_as_python_does(function):
    def compute(a, b, x):
        result = function(weak(a), weak(b))
        return result, x * result

    for a, b in itertools.product([True, -7, 2.5], [True, 2]):
        agree(compute, [np.asarray(a), np.asarray(b), np.ones(1, np.float32)], runner=interpreted, label=f"{a}, {b}")


def test_signs_and_negative_powers_of_traced_numbers():
    check(lambda a, b: [weak(a) ** -1, -weak(b), abs(weak(b)), round(weak(a) / 4)], np.asarray(2), np.asarray(True))
    with pytest.raises(RangeError, match="negative power"):
        run(lambda a: 2 ** weak(a), -1)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_integers_compare_by_value(dtype):
    def compare(x, big, negative):
        numbers = [300, -300, 2**70, -(2**70), weak(big), weak(negative)]
        return [[x < n, x == n, x != n, np.greater_equal(n, x), np.less(n, x)] for n in numbers]

    check(compare, samples(np.dtype(dtype)), np.asarray(300), np.asarray(-300), runner=interpreted)


@pytest.mark.parametrize("dtype", [np.float16, dtypes.BF16, np.float32, np.float64])
@pytest.mark.parametrize("runner", [run, interpreted])
def test_logarithms_are_exact_at_powers(dtype, runner):
    info = ml_dtypes.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(math.ceil(math.log10(info.tiny)), math.floor(math.log10(info.max)) + 1)
    powers = np.ldexp(1.0, twos).astype(dtype), np.array([float(f"1e{k}") for k in tens]).astype(dtype)
    actual = runner(lambda a, b: [np.log2(a), np.log10(b)], *powers)
    assert [x.tolist() for x in actual] == [twos.astype(dtype).tolist(), tens.astype(dtype).tolist()]


def test_logarithms_are_accurate_beside_powers():
    powers = np.array([1, 2, 8, 0.1, 10, 1e15, 1e-300, 1e-312, 2.0**1023 * 1.99])
    x = (powers[:, None] * (1 + np.array([-1e-8, -5e-10, -1e-15, -2e-16, 2e-16, 1e-15, 5e-10, 1e-8]))).ravel()
    np.testing.assert_allclose(run(lambda x: [np.log2(x), np.log10(x)], x), [np.log2(x), np.log10(x)], rtol=5e-16)


@pytest.mark.parametrize(("dtype", "reach", "tolerance"), [(np.float32, 9, 1e-6), (np.float64, 26.5, 1e-13)])
def test_erfc_keeps_its_tail(dtype, reach, tolerance):
    x = np.append(np.linspace(-6, reach, 5000), [30, np.inf, -np.inf, np.nan, 0]).astype(dtype)
    (actual,) = run(scipy.special.erfc, x)
    np.testing.assert_allclose(actual, [math.erfc(value) for value in x], rtol=tolerance, atol=1e-320)
    assert actual[-1] == 1


@table("""
    np.add(k, k, dtype=np.float32), np.multiply(x, 2, dtype="f8"), np.add(x, y, dtype=int, casting="unsafe")
    np.exp(x, out=y), y, np.add(x, 1, x, where=m), np.negative(v, out=t), np.divmod(k, 2, out=(None, h))
    odd**0.5, odd**-1, odd**2, m**2, np.power(odd, 0.5), s**0.5, x + [1, 2, 3, 4]
""")
def test_keywords_and_shortcuts(source):
    check_source(source)


def test_a_float64_scalar_warns_once_at_the_users_line():
    with pytest.warns(UserWarning, match=r"float32 work into float64.*float\(\)") as caught:
        trace_source("a = np.sqrt(2 / np.pi) * x; a, y / np.sqrt(2.0)")
    assert [(warning.filename, warning.lineno) for warning in caught] == [("<string>", 2)]


def test_harmless_float64_scalars_do_not_warn():
    with warnings.catch_warnings(action="error"):
        trace_source("x *= np.sqrt(2.0); x * float(np.sqrt(2)), v * np.sqrt(2), x > np.sqrt(2), k * np.sqrt(2)")

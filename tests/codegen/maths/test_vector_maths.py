"""Error bounds and special values of the vector functions."""

import mpmath
import numpy as np
import pytest

from ge.codegen.maths import derived_maths, vector_maths
from ge.graph.dtypes import F32, F64
from ge.ops.core import primitives
from tests.codegen.maths.lanes import run, runnable_target

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("target", ["native", "sse4"]),
    pytest.mark.parametrize("dtype", [F32, F64], ids=str),
]

ULP_BOUNDS = {"exp": 2, "expm1": 2.5, "log": 1, "log1p": 1, "tanh": 3, "erf": 4, "sin": 2.5, "cos": 2.5, "power": 2}
ULP_BOUNDS |= dict.fromkeys(["tan", "atan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh"], 4)
UNARY = [name for name in ULP_BOUNDS if name != "power"]


def compute(name, target, *arrays, width=8):
    function = getattr(derived_maths if name in primitives.LIBM else vector_maths, name)
    return run(lambda *x: {name: function(*x)}, arrays, width, runnable_target(target))[name]


def reference(name, *arrays):
    """In float64, from NumPy or the C library."""
    op = primitives.pow if name == "power" else primitives.LIBM.get(name) or getattr(primitives, name)
    return np.asarray(op.reference(*(x.astype(F64) for x in arrays)), F64)


def ulp_errors(name, actual, *arrays):
    """Against float64 for float32, and against mpmath for float64. Results that are not finite must be the same."""
    expected = reference(name, *arrays)
    rounded = expected.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    actual, expected = actual[finite], expected[finite]
    ulp = np.spacing(np.nextafter(abs(rounded[finite]), 0)).astype(F64)
    if actual.dtype == F32:
        return abs(actual - expected) / ulp
    function, rows = getattr(mpmath, name), zip(actual, ulp, *(x[finite] for x in arrays), strict=True)
    with mpmath.workprec(90):
        return np.array([float(abs(function(*map(mpmath.mpf, x)) - y) / unit) for y, unit, *x in rows])


def sample_count(dtype):
    return 100_000 if dtype == F32 else 1500


def any_positive(dtype, rng, count):
    info = np.finfo(dtype)
    return 2 ** rng.uniform(np.log2(float(info.smallest_subnormal)), info.maxexp, count)


def arguments(name, dtype, count):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    signs = rng.choice([-1, 1], count)
    parts = [any_positive(dtype, rng, count) * signs, 2 ** rng.uniform(-30, 5, count) * signs]
    parts += [rng.uniform(-1, 1, count), rng.uniform(-7, 7, count)]
    if name in ("exp", "expm1", "sinh", "cosh"):
        least, greatest = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
        parts += [rng.uniform(2.2 * least, greatest, count), greatest + rng.normal(0, 0.5, count)]
    elif name in ("sin", "cos", "tan"):
        parts += [np.rint(2 ** rng.uniform(0, 19, count)) * (np.pi / 2), rng.uniform(-3e5, 3e5, count)]
    elif name in ("log", "asin", "acos", "acosh", "atanh"):
        parts += [1 + parts[1]]
    elif name == "log1p":
        parts += [parts[1] - 1]
    return np.concatenate(parts).astype(dtype)


def power_arguments(dtype, count):
    """Bases of any size and near 1, with exponents that spread the results over the whole range and beyond."""
    rng = np.random.default_rng(1)
    x = np.concatenate([any_positive(dtype, rng, count), rng.uniform(0.5, 2, count), rng.normal(1, 1e-5, count)])
    y = np.log(any_positive(dtype, rng, len(x))) * 1.05 / np.log(x)
    x, y = np.append(x, rng.normal(0, 10, count)), np.append(y, rng.integers(-20, 20, count))
    return x.astype(dtype), y.astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", ULP_BOUNDS)
def test_error_bound(name, dtype, target):
    count = sample_count(dtype)
    arrays = power_arguments(dtype, count) if name == "power" else [arguments(name, dtype, count)]
    assert ulp_errors(name, compute(name, target, *arrays), *arrays).max() <= ULP_BOUNDS[name]


@pytest.mark.parametrize("name", UNARY)
def test_special_values_are_exact(name, dtype, target):
    extras = {"exp": [1e9, 3.4e38], "log": [1], "tanh": [20, 1e9], "erf": [6, 1e9]}.get(name, [])
    extras += [] if name in ("log", "erf") else [np.finfo(dtype).smallest_subnormal, np.finfo(dtype).tiny]
    x = np.array([0, np.inf, np.nan, *extras], dtype)
    payload = (np.array([np.nan], dtype).view(f"u{dtype.itemsize}") | 0x1FF).view(dtype)
    x = np.concatenate([x, -x, payload, np.array([-1, -2] if name == "log1p" else [], dtype)])
    assert_identical(compute(name, target, x), reference(name, x).astype(dtype))


@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_functions_of_a_point(name, dtype, target):
    x = arguments(name, dtype, sample_count(dtype))
    y = np.random.default_rng(3).permutation(x)
    assert ulp_errors(name, compute(name, target, y, x), y, x).max() <= 3
    limits = np.array([0, 1, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.inf, np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([limits, -limits])] * 2))
    assert_identical(compute(name, target, y, x), reference(name, y, x).astype(dtype))


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturation_is_odd_and_never_passes_one(name, dtype, target):
    x = np.linspace(2, 21, 2_000_000, dtype=dtype)
    y = compute(name, target, x)
    assert y.max() == y[-1] == 1
    assert_identical(compute(name, target, -x), -y)


def test_powers_that_are_exact(dtype, target):
    limits = np.array([0, 0.5, 1, 2, 3, np.finfo(dtype).max, np.inf, np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([limits, -limits])] * 2))
    expected = reference("power", x, y).astype(dtype)
    is_limit = ~np.isfinite(expected) | np.isin(abs(expected), [0, 1])
    assert_identical(compute("power", target, x, y)[is_limit], expected[is_limit])

    pairs = [(base, n) for base in range(-12, 13) for n in range(54) if abs(base**n) <= 2 ** np.finfo(dtype).nmant]
    actual = compute("power", target, *np.array(pairs, dtype).T)
    assert actual.tolist() == [base**n for base, n in pairs]


@pytest.mark.parametrize("name", UNARY)
def test_a_lane_does_not_depend_on_its_neighbours(name, dtype, target):
    x = np.random.default_rng(2).permutation(arguments(name, dtype, 500))
    assert_identical(compute(name, target, x, width=32), compute(name, target, x, width=1))


def test_a_decay_has_the_bits_of_the_exponential(dtype, target):
    edge = np.log(np.finfo(dtype).smallest_normal)
    x = np.concatenate([np.linspace(2 * edge, 0, 20_001), [np.nan, -np.inf, -0.0, -1e-40, -1e30]]).astype(dtype)
    np.testing.assert_array_equal(compute("decay", target, x), compute("exp", target, x), strict=True)

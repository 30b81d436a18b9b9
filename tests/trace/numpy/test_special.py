"""The special functions that are kernels, against mpmath in their tails and SciPy at their edges."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import ge
from ge.trace.numpy import special

EDGES = [0, -0.0, 1e-300, 1e-20, 0.25, 0.5, 1, 2, 2.5, 8.5, 30, 171.5, 800, 1e300, np.inf, np.nan]
EDGES = np.array([*EDGES, *np.negative(EDGES[2:-1]), -7.25])


def spread(low, high, count=120):
    return np.geomspace(low, high, count)


def around(low, high):
    return np.random.default_rng(0).uniform(low, high, 200)


def inverse_ndtr(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), float(scipy.special.ndtri(float(p))))


# The reference, the arguments, and the relative error. Rounding x / sqrt(2) costs the normal tail x² units.
TAILS = {
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [spread(1e-9, 1e9), around(-26, 30)], 5e-15),
    "erfinv": (mpmath.erfinv, [spread(1e-300, 0.9), 1 - spread(1e-16, 0.1), around(-1, 1)], 3e-14),
    "ndtri": (inverse_ndtr, [spread(1e-307, 0.4), 1 - spread(1e-16, 0.4)], 6e-14),
    "erfcinv": (lambda x: -inverse_ndtr(x / 2) / mpmath.sqrt(2), [spread(1e-300, 0.9)], 3e-14),
    "ndtr": (mpmath.ncdf, [around(-37, 9)], 4e-13),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [-spread(1e-9, 1e9), around(-9, 9)], 4e-14),
    "gamma": (mpmath.gamma, [spread(1e-300, 171), around(-170, 171), around(-9, 9)], 4e-15),
    "gammaln": (
        mpmath.loggamma,
        [spread(1e-300, 1e300), around(0, 12), 1 + spread(1e-15, 1), 2 - spread(1e-15, 0.5)],
        4e-15,
    ),
    "psi": (mpmath.digamma, [spread(1e-300, 1.3), spread(1.6, 1e300), around(2, 12)], 4e-15),
    "logit": (lambda x: mpmath.log(x / (1 - x)), [spread(1e-300, 0.4), 0.5 + spread(1e-15, 0.4999)], 1e-15),
    "log_expit": (lambda x: -mpmath.log1p(mpmath.exp(-x)), [around(-700, 700), around(-5, 5)], 1e-15),
    "exprel": (lambda x: mpmath.expm1(x) / x, [spread(1e-300, 700), -spread(1e-300, 1e300)], 1e-15),
}


@pytest.mark.parametrize("name", TAILS)
def test_tails(name):
    reference, parts, tolerance = TAILS[name]
    x, function = np.concatenate(parts), getattr(scipy.special, name)
    with mpmath.workdps(40):
        wanted = [float(reference(mpmath.mpf(item))) for item in x]
    np.testing.assert_allclose(ge.jit(lambda x: function(x))(x), wanted, tolerance)


@pytest.mark.parametrize(("name", "dtype"), list(itertools.product(special._LOOPS, [np.float64, np.float32])))
def test_kernels_at_the_edges(name, dtype):
    function = getattr(scipy.special, name)
    with np.errstate(all="ignore"):
        arguments = [EDGES.astype(dtype)[:, None], EDGES.astype(dtype)][-function.nin :]
    model = ge.jit(lambda *arrays: function(*arrays) * 1).compile(*arguments)
    info = np.finfo(dtype)
    np.testing.assert_allclose(model.run(arguments)[0], function(*arguments), info.eps**0.75, info.tiny, strict=True)
    assert {task["unit"] for task in model.report()["tasks"]} == {"vector"}


def test_the_others_are_host_tasks_that_take_symbolic_sizes():
    def f(x):
        return scipy.special.jv(2, x[:, None] + x), scipy.special.sici(x), scipy.special.erf(x * 1j)

    jitted = ge.jit(f, dynamic={"x": {0: "n"}})
    for x in (np.linspace(0.1, 3, 5), np.linspace(0.1, 3, 200)):
        np.testing.assert_equal(jitted(x), f(x))
    assert jitted.cache_info().misses == 1

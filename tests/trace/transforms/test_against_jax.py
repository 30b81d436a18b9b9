"""Derivatives where finite differences say nothing: at kinks, ties and limits, and of complex numbers."""

import numpy as np
import pytest
import scipy.special

import ge
from ge.es_api import es_all as es

pytestmark = pytest.mark.models

EDGES = np.array([-2, -1, -0.5, 0, 0, 0.5, 1, 1, 2, 6, 800, -800])
AT_EDGES = """abs(x); xp.maximum(x, 0); xp.minimum(x, x[::-1]); xp.clip(x, -1, 1); x[:-2].max() * x; x[3:5].min() * x
    xp.sqrt(x); xp.log(x); xp.log1p(x); x**2; x**3; x**0.5; x**0; abs(x[:-2]) ** x[:-2]; 2.0**x[:-2]
    xp.sign(x); xp.floor(x)
    xp.logaddexp(x, 0); xp.logaddexp(x, x); xp.tanh(x); xp.arcsin(x); xp.arctanh(x); xp.hypot(x, 1); xp.arctan2(x, 1)
    x[2:7].prod() * x; x[4:9].prod() * x; xp.cumprod(x[:-2]); xp.sort(x); x % 0.75; xp.where(x > 0, x, 2 * x)
    abs(x * 1j); special.expit(x); special.erf(x); special.gammaln(x + 900); special.digamma(x[:-1] + 0.25); xp.cbrt(x)
    xp.median(x[:-1]) * x; xp.interp(x, xp.arange(3.0) - 0.25, xp.arange(3.0) ** 2); xp.log2(x + 801); xp.sinc(x)
    xp.interp(x, xp.arange(4.0), xp.arange(4.0) ** 2 + 1); special.xlogy(x, abs(x[::-1]) + 1)
    special.rel_entr(0.0, abs(x))"""
OF_COMPLEX = """z * z; z.conj() * z; abs(z); xp.angle(z); z.imag * z; xp.exp(z); xp.sqrt(z); z @ z; xp.fft.fft(z)
    xp.fft.irfft(z); xp.fft.rfft(z.real, 7); xp.linalg.inv(z); xp.linalg.det(z); xp.linalg.eigh(z + z.conj().T)[0]
    xp.linalg.cholesky(z @ z.conj().T); xp.linalg.svd(z)[1]; xp.linalg.qr(z)[1]; abs(xp.linalg.svd(z[:2], False)[2])"""


def each(text):
    return pytest.mark.parametrize("source", [item.strip() for line in text.splitlines() for item in line.split(";")])


@pytest.fixture(scope="module")
def jax():
    import jax
    import jax.scipy.special

    with jax.enable_x64():
        yield jax


def both_modes(tool, function, x):
    y, pullback = tool.vjp(function, x)
    ramp = np.linspace(1, 2, y.size).reshape(y.shape)
    return pullback(ramp * (1 - 2j) if np.iscomplexobj(y) else ramp)[0], tool.jvp(function, (x,), (x * 0 + 1.5,))[1]


def compare(jax, ours, theirs, x):
    for found, expected in zip(both_modes(ge, ours, x), both_modes(jax, theirs, x), strict=True):
        is_defined = ~np.isnan(expected)
        np.testing.assert_allclose(found[is_defined], np.asarray(expected)[is_defined], 1e-9, 1e-12)


def functions(jax, name, source):
    scopes = {"xp": np, "special": scipy.special}, {"xp": jax.numpy, "special": jax.scipy.special}
    return (eval(f"lambda {name}: {source}", scope) for scope in scopes)


@each(AT_EDGES)
def test_at_edges(jax, source):
    compare(jax, *functions(jax, "x", source), EDGES)


@each(OF_COMPLEX)
def test_complex_numbers(jax, source):
    compare(jax, *functions(jax, "z", source), np.random.default_rng(0).normal(size=(3, 3, 2)) @ [1, 1j])


@pytest.mark.parametrize(
    ("op", "name"),
    [
        *(("Relu", "relu"), ("Relu6", "relu6"), ("Sigmoid", "sigmoid"), ("Softplus", "softplus"), ("Elu", "elu")),
        *(("Swish", "silu"), ("Mish", "mish"), ("SoftmaxV2", "softmax"), ("LogSoftmaxV2", "log_softmax")),
    ],
)
def test_activations(jax, op, name):
    compare(jax, getattr(es, op), getattr(jax.nn, name), EDGES)

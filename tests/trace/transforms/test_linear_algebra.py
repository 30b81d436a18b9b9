"""The parts of factorisations that have a derivative, in forms that do not depend on the phases that LAPACK picks."""

import numpy as np
import pytest

from tests.trace.numpy.decorated import function_of
from tests.trace.transforms.oracles import check_derivatives, check_vmap, interpreted, noise_like

SOURCES = [
    "w, v = np.linalg.eigh(a[:4], 'U'); w, (v * np.exp(w)) @ v.conj().T",
    *(f"u, s, v = np.linalg.svd({x}, False); s, (u * np.log(s)) @ v" for x in ("a", "a.T", "a[:4]")),
    "np.linalg.svd(a)[1], np.linalg.norm(a, 2), np.linalg.norm(a, 'nuc')",
    "np.linalg.qr(a), np.linalg.qr(a.T), np.linalg.qr(a, 'r')",
    "np.linalg.pinv(a), np.linalg.lstsq(a, a[:, 0] ** 2)[0]",
    "np.linalg.cholesky(a[:4] + 9 * np.eye(4), upper=True), np.linalg.slogdet(a[1:5])",
]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("source", SOURCES)
def test_derivatives(source, dtype):
    check_derivatives(
        function_of(source, ["a"]), [noise_like(np.ones((6, 4), dtype), np.random.default_rng(0))], interpreted
    )


@pytest.mark.parametrize("source", SOURCES)
def test_batching(source):
    check_vmap(function_of(source, ["a"]), [[x] for x in np.random.default_rng(0).normal(size=(3, 6, 4))], interpreted)


def test_eigenvalues():
    a = noise_like(np.ones((4, 4), complex), np.random.default_rng(0))
    check_derivatives(lambda a: np.linalg.eigvals(a), [a], interpreted, order=1)


def test_a_large_cholesky_factor():
    a = np.random.default_rng(0).normal(size=(2, 131, 131)) + 40 * np.eye(131)
    check_derivatives(lambda a: np.linalg.cholesky(a), [a], interpreted, order=1)

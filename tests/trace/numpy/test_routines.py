"""Calls that NumPy's own routines compute, selection and compaction, at the sizes where their paths change."""

import subprocess

import numpy as np
import pytest

import ge
from bench.routines import turbulence
from ge.errors import ArgumentError, DTypeError, UnsupportedError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.ops.core import primitives as p
from tests.model.checks import units
from tests.trace.numpy.decorated import assert_same, check, function_of


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def twice(*shape):
    return [{"x": noise(*shape, seed=seed)} for seed in range(2)]


@pytest.mark.parametrize(
    "source",
    [
        "np.sort(x, 0), np.sort(x[::2].T, 1), np.argsort(x, kind='stable'), np.partition(x, 7)[:, 7]",
        "np.fft.rfft2(x), np.fft.ifft(x, 500, 0), np.fft.irfft(x[:, ::-3])",
        "np.median(x, 0), np.quantile(x, [0.1, 0.7], 1, keepdims=True), np.unique(x.round(1), return_counts=True)",
    ],
)
def test_routines_that_threads_share(source):
    check(source, *twice(301, 403))


def test_a_result_is_not_reused_by_the_next_call():
    routines = ge.jit(function_of("np.sort(x), np.linalg.qr(x)[1], np.unique(x)", ["x"]))
    first = routines(x := noise(200, 200))
    routines(x + 1)
    assert_same(first, (np.sort(x), np.linalg.qr(x)[1], np.unique(x)), "the first results")


@pytest.mark.parametrize("share", [0, 1e-5, 0.5, 1])
def test_long_masks(share):
    masks = [np.random.default_rng(seed).random(400_003) < share for seed in range(2)]
    source = "x[m], np.flatnonzero(m), x[1:].reshape(-1, 2)[m[1::2]], m.any(), (~m).all(), m.argmax()"
    check(source, *({"x": noise(len(m)), "m": m} for m in masks))


@pytest.mark.parametrize("at", [0, 4095, 4096, 70_000, 1_000_002])
def test_one_element_decides_a_long_reduction(at):
    x = np.zeros(1_000_003)
    x[at] = 1
    check("x.any(), (x < 1).all(), (x > 0).argmax(), x.argmax(), (x > 1).any()", {"x": x}, {"x": x * 0})


@pytest.mark.parametrize("k", [1, 5, 300])
def test_top_k_keeps_the_order_of_ties(k):
    x = noise(3, 5000).round(1)
    values, positions = ge.jit(lambda x: es.TopKV2(x, k))(x)
    np.testing.assert_array_equal(positions, np.argsort(-x, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))


@pytest.mark.parametrize(
    ("index", "is_checked"),
    [("np.clip(i, 0, 9)", False), ("i % 10", False), ("np.clip(i, 0, 10)", True), ("np.maximum(i, 0)", True)],
)
def test_only_an_index_that_is_proved_goes_unchecked(index, is_checked, monkeypatch):
    lookup, x, seen = function_of(f"x[{index}]", ["x", "i"]), noise(10), []
    assemble = ge.compiler.assemble
    monkeypatch.setattr(ge.compiler, "assemble", lambda graph, *a, **k: seen.append(graph) or assemble(graph, *a, **k))
    np.testing.assert_array_equal(ge.jit(lookup)(x, i := np.arange(-12, 10)), lookup(x, i))
    assert any(node.op is p.check for node in seen[0].nodes) == is_checked


def test_batches_of_small_matrices_are_compiled_and_large_ones_are_not():
    assert "host" not in units(np.linalg.det, noise(100, 4, 4))[:1]
    assert "host" in units(np.linalg.det, noise(40, 40))


def test_a_pseudo_spectral_solver():
    solver, start = ge.jit(turbulence), noise(32, 32)
    assert_same(solver(start, 20), turbulence(start, 20), "the vorticity")


@pytest.mark.parametrize("trust", [True, False])
def test_a_file_keeps_routines(tmp_path, trust):
    plain = function_of("np.linalg.svd(x)[1], np.fft.rfft(x), np.unique(x.round()), np.percentile(x, 30, 0)", ["x"])
    ge.jit(plain).compile(noise(20, 30)).save(tmp_path / "routines.om")
    results = ge.load(tmp_path / "routines.om", trust_code=trust).run([x := noise(20, 30, seed=1)])
    assert_same(tuple(results), plain(x), "the results")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        *(({"function": name}, UnsupportedError) for name in ("numpy.load", "os.remove", "numpy.sort.__call__")),
        *(({"args": [form]}, ArgumentError) for form in (("array", 1), ("eval", "1"), print)),
        ({"shapes": [(4,), (4,)]}, ArgumentError),
        ({"batch": [0, 1]}, ArgumentError),
    ],
)
def test_the_op_calls_nothing_but_a_listed_routine(change, error):
    x = GraphBuilder("routine").create_input(name="x", shape=[4])
    call = {"function": "numpy.sort", "args": [("array", 0)], "dtypes": [np.float32], "shapes": [(4,)]}
    assert es.NumpyCall([x], **call)[0].shape == (4,)
    with pytest.raises(error):
        es.NumpyCall([x], **call | change)


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (np.array([None, 1]), "object"),
        (np.array(["a", "b"]), "string"),
        (np.array(["2020-01-01"], "datetime64[D]"), "date"),
        (np.zeros(2, [("a", float)]), "structured"),
    ],
)
def test_arrays_that_are_not_numeric_are_refused_by_name(array, name):
    with pytest.raises(DTypeError, match=name) as caught:
        ge.jit(lambda x: x[::-1]).compile(array)
    assert caught.value.remedy


def test_blas_works_on_after_its_threads_were_told_to_spin_less():
    a = noise(400, 400) + 30 * np.eye(400)
    for solve in (ge.jit(np.linalg.solve), np.linalg.solve) * 2:
        np.testing.assert_allclose(a @ solve(a, a), a, atol=1e-9)
    assert "OPENBLAS_THREAD_TIMEOUT" not in subprocess.check_output(["env"], text=True)

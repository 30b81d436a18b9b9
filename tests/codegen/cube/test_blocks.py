"""Blocks follow the caches and the threads, and change no bit of a result."""

from dataclasses import replace

import numpy as np
import pytest
from llvmlite.binding import ObjectFileRef

import ge
from ge import compiler
from ge.device import host
from ge.device.runtime import pool
from tests.codegen.cube.test_attention import softmax
from tests.codegen.cube.test_chains import depthwise, pointwise, windows
from tests.codegen.cube.test_grouped_bytes import weights
from tests.marks import heavy

SMALL, LARGE = host.Caches(8 << 10, 64 << 10), host.Caches(128 << 10, 16 << 20)
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def frozen(array):
    array.flags.writeable = False
    return array


def product():
    def function(a, b):
        return np.tanh(a @ b / 30)

    calls = [(floats(m, k), floats(k, n)) for m, k, n in [(128, 576, 576), (200, 2100, 330), (401, 40, 700)]]
    return function, function, {"a": {0: "m", 1: "k"}, "b": {0: "k", 1: "n"}}, calls


def narrow_weights():
    w = frozen(floats(300, 440).astype(np.float16).astype(np.float32))

    def function(x):
        return np.tanh(x @ w / 20)

    return function, function, {"x": {0: "m"}}, [(floats(m, 300),) for m in (1, 8, 13, 19, 20, 49, 128, 333)]


def uneven_weights():
    """Where there is a fast inner product, some tiles of rows take it and some do not."""
    w, x = frozen(floats(900, 330) * np.geomspace(1e-3, 1, 330, dtype=np.float32)), floats(401, 900)
    x[::50, 1:] = 0

    def function(x):
        return x @ w

    return function, function, {"x": {0: "m"}}, [(x[:m],) for m in (49, 128, 401)]


def grouped_weights():
    traced, values = weights(2048, 70)
    return lambda x: x @ traced().T, lambda x: x @ values.T, {}, [(rng.choice(np.float32([-1, 0, 1]), (100, 2048)),)]


def chain():
    first, second = frozen(floats(64, 96)), frozen(floats(3, 3, 96))

    def in_numpy(x):
        return np.einsum("nhwcij,ijc->nhwc", windows(x @ first, 3, 1, [1] * 4), second)

    return lambda x: depthwise(pointwise(x, first), second), in_numpy, {}, [(floats(2, 43, 37, 64),)]


def attention():
    """A row that sees no key, or has a NaN, takes another round. The rows that share its block must not show it."""

    def function(q, k, v, mask):
        return softmax(q @ k.mT / 3 + mask) @ v

    q, k, v = floats(3, 400, 20), floats(3, 600, 20), floats(3, 600, 40)
    causal = np.where(np.tri(400, 600, 200), 0, np.finfo(np.float32).min).astype(np.float32)
    padded, damaged = causal.copy(), q.copy()
    padded[:3], damaged[:, 7, 0] = causal.min(), np.nan
    return function, function, {}, [(q, k, v, causal), (q, k, v, padded), (damaged, k, v, causal)]


def widest_attention():
    def function(q, k, v):
        return softmax(q @ k.mT / 20) @ v

    return function, function, {}, [tuple(floats(rows, 482).astype(float) for rows in (100, 70, 70))]


def instructions(model):
    """Its machine code, without the kernels' names, which differ in any case."""
    files = [ObjectFileRef.from_data(kernel.data) for kernel in model.program.kernels]
    return {section.data() for file in files for section in file.sections() if section.is_text()}


@pytest.fixture
def become(monkeypatch):
    """Makes this machine one with other caches and threads."""

    def change(caches, threads):
        monkeypatch.setenv("GE_CPU_TARGET", "native")
        monkeypatch.setattr(host.shared, "native", replace(host.shared.native, caches=caches))
        monkeypatch.setenv("GE_NUM_THREADS", str(threads))
        monkeypatch.setattr(pool.shared, "_default", 0)

    return change


@pytest.mark.parametrize(
    "case", [product, narrow_weights, uneven_weights, chain, attention, heavy(grouped_weights), heavy(widest_attention)]
)
def test_caches_and_threads_change_no_bit(case, become):
    function, in_numpy, dynamic, calls = case()
    results = []
    for caches, threads in [(LARGE, 1), (LARGE, 2), (LARGE, 7), (SMALL, 2), (SMALL, 3), (SMALL, 4)]:
        become(caches, threads)
        compiled = ge.jit(function, dynamic=dynamic)
        results.append([compiled(*arrays) for arrays in calls])
        assert compiled.compile(*calls[0]).executable.pool.threads == threads
    for arrays, first, *others in zip(calls, *results, strict=True):
        expected = in_numpy(*(x.astype(float) for x in arrays))
        np.testing.assert_allclose(first, expected, rtol=0, atol=2e-5 * np.nanmax(abs(expected)))
        np.testing.assert_array_equal(others, [first] * len(others))


@pytest.mark.parametrize("case", [product, chain, attention])
def test_other_caches_get_their_own_code_but_run_a_saved_file_as_it_is(case, become, tmp_path, monkeypatch):
    function, _, dynamic, (arrays, *_) = case()
    models = []
    for caches in (LARGE, SMALL):
        become(caches, 2)
        models.append(ge.jit(function, dynamic=dynamic).compile(*arrays))
    assert instructions(models[0]) != instructions(models[1])
    models[0].save(tmp_path / "large.om")
    monkeypatch.delattr(compiler, "build")
    np.testing.assert_array_equal(ge.load(tmp_path / "large.om").run(arrays), models[1].run(arrays))


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([(1, "Data", "32K"), (1, "Instruction", "64K"), (2, "Unified", "512K"), (3, "Unified", "32768K")], (32, 512)),
        ([(1, "Data", "64K"), (2, "Unified", None)], (64, 1024)),
        ([(1, "Data", "0K"), (2, "Unified", "")], (48, 1024)),
        ([], (48, 1024)),
    ],
)
def test_the_caches_that_linux_lists(listed, expected, tmp_path):
    for number, fields in enumerate(listed):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, text in zip(("level", "type", "size"), fields, strict=True):
            if text is not None:
                (folder / name).write_text(f"{text}\n")
    assert host._read_caches(tmp_path) == tuple(size << 10 for size in expected)

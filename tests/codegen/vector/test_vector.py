"""Fused vector kernels against NumPy, at sizes around the vector widths and the block sizes."""

import numpy as np
import pytest

import ge
from ge.codegen.assembly.assemble import assemble
from ge.codegen.vector import lanes
from ge.device import host
from ge.ops.core.interpreter import lower
from ge.options import Options
from ge.passes.simplify.builtin import simplify

rng = np.random.default_rng(0)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def normalize(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-3)


# Each takes a matrix, and has this many kernels when its shape is (37, 45).
PROGRAMS = {
    "chain": (lambda x: np.tanh(x * 2 + 1) - x, 1),
    "broadcasts": (lambda x: x * x[0] + x[:, :1], 1),
    "outer product": (lambda x: x[:, :1] * x[:1], 1),
    "comparison": (lambda x: x > x[::-1, ::-1], 1),
    "narrow integers": (lambda x: (x * 20).astype(np.int8) // 3, 1),
    "half floats": (lambda x: x.astype(np.float16) * 3, 1),
    "every other column": (lambda x: x[:, ::2] + 1, 1),
    "every third and fourth": (lambda x: (x[:, ::3].astype(np.float64), x[:, ::4] > 0), 2),
    "transpose": (lambda x: x.T + 1, 1),
    "transposed doubles": (lambda x: x.astype(np.float64).T * x.T, 1),
    "softmax": (softmax, 1),
    "column softmax": (lambda x: softmax(x, 0), 2),
    "layer norm": (lambda x: normalize(x + x[0]), 1),
    "shared residual": (lambda x: (t := np.sin(x) + x, normalize(t)), 1),
    "row sum": (lambda x: (x * x).sum(1), 1),
    "column sum": (lambda x: x.sum(0), 1),
    "column minimum": (lambda x: x.min(0), 1),
    "total": (lambda x: np.abs(x).sum(), 1),
    "centred": (lambda x: x - x.mean(), 1),
    "argmax": (lambda x: x.argmax(1), 1),
    "any": (lambda x: (x > 2).any(1), 1),
    "running sums": (lambda x: (x.cumsum(0), x.cumsum(1)), 2),
    "sort": (lambda x: np.argsort(x, kind="stable"), 1),
    "concatenation": (lambda x: np.concatenate([x * 2, np.exp(x)], 1), 1),
    "reflection": (lambda x: np.pad(x, 1, "edge") * 2, 1),
    "look-up": (lambda x: x[:, np.array([0, -1, 0])] + 1, 1),
    "positions": (lambda x: np.triu(x, 1), 1),
}
SHAPES = [(37, 45), (1, 1), (3, 4), (2, 7), (9, 8), (5, 33), (70, 64), (301, 517), (2, 70001), (40001, 3)]


def check(compiled, function, x):
    actual, expected = (r if isinstance(r, tuple) else (r,) for r in (compiled(x), function(x)))
    for got, wanted in zip(actual, expected, strict=True):
        scale = np.abs(wanted.astype(np.float64)).max()
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=2e-5 * scale, strict=True)


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize("name", PROGRAMS)
def test_symbolic_shapes(name):
    function, _ = PROGRAMS[name]
    compiled = ge.jit(function, dynamic={"x": {0: "rows", 1: "columns"}})
    for shape in SHAPES:
        check(compiled, function, rng.standard_normal(shape, np.float32))
    assert compiled.cache_info().misses == 1


@pytest.mark.usefixtures("every_target")
@pytest.mark.parametrize(("number", "name"), list(enumerate(PROGRAMS)), ids=list(PROGRAMS))
def test_static_shapes(number, name):
    function, kernels = PROGRAMS[name]
    compiled = ge.jit(function)
    for shape in (SHAPES[7 + number % 3], SHAPES[2 + number % 5], SHAPES[0]):
        check(compiled, function, x := rng.standard_normal(shape, np.float32))
    assert compiled.compile(x).report()["host_kernels"] == kernels


def test_a_short_last_chunk_never_shares_lanes_with_whole_ones(monkeypatch):
    monkeypatch.setattr(lanes.Body, "best", lambda body, nest, target: None)  # so that the chunks' own loop looks best
    x = rng.integers(0, 100, (700_001,), np.int32)
    assert ge.jit(lambda x: (x % 7 + 3).sum())(x) == (x % 7 + 3).sum()


def test_layers_and_rows_share_their_kernels():
    def unrolled(x):
        return np.stack([softmax(row) for row in x])

    graph = ge.jit(unrolled).trace(np.zeros((20, 30), np.float32))
    assert len(assemble(simplify(lower(graph)), Options(), host.target()).kernels) == 1


@pytest.mark.parametrize(("target", "machine"), [("avx512", 62), ("neon", 183)])
def test_kernels_compile_for_other_processors(target, machine):
    def attention(x):
        return softmax(x @ x.T) @ x.astype(np.float16) + np.sort(x).T.sum(1)[:, None]

    graph = ge.jit(attention, dynamic={"x": {0: "n", 1: "n"}}).trace(np.zeros((20, 20), np.float32))
    program = assemble(simplify(lower(graph)), Options(), host.TARGETS[target])
    machines = {int.from_bytes(code.data[18:20], "little") for code in (*program.kernels, *program.executor)}
    assert machines == {machine}  # the ELF header's number for the architecture


def test_a_constant_read_across_the_lanes_is_laid_out_again():
    table = rng.standard_normal((40, 9), np.float32)

    def function(x):
        return x * ge.constant(table).T[::-1] + (x[None] * ge.constant(table).T[:3, None]).sum(0)

    check(ge.jit(function), function, rng.standard_normal((9, 40), np.float32))


@pytest.mark.parametrize("axis", [None, (1, 2, 3), (0, 1, 2)])
def test_a_reduction_over_a_symbolic_batch_and_length(axis):
    compiled = ge.jit(lambda x: x.sum(axis), dynamic={"x": {1: "batch", 2: "length"}})
    for shape in [(1, 1, 300, 384), (1, 3, 70, 384), (1, 2, 0, 384)]:
        x = np.random.default_rng(0).integers(-9, 9, shape)
        np.testing.assert_array_equal(compiled(x), x.sum(axis), strict=True)


def test_the_stages_of_a_large_stencil_are_one_kernel():
    def limited(u):
        curve = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        flux = np.where(curve[1:] > curve[:-1], 0, curve[1:] - curve[:-1])
        return flux[1:] - flux[:-1]

    u = np.random.default_rng(0).random((400, 400))
    model = ge.jit(limited).compile(u)
    np.testing.assert_array_equal(model.run([u])[0], limited(u))
    assert model.report()["host_kernels"] == 1

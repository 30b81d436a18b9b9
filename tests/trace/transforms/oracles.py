"""Comparing derivatives with finite differences, and `vmap` with a loop."""

import itertools

import numpy as np

import ge
from ge.ops.core.interpreter import interpret
from ge.ops.core.operands import leaves

STEP = 1e-6


def compiled(function, *arguments):
    return ge.jit(function)(*arguments)


def interpreted(function, *arguments):
    graph, inputs = ge.jit(lambda *given: function(*given)).trace_with_inputs(arguments, {})
    return interpret(graph, inputs)


def is_inexact(x):
    return np.asarray(x).dtype.kind in "fc"


def noise_like(x, random):
    x = np.asarray(x)
    return np.asarray(random.normal(size=x.shape) + (1j * random.normal(size=x.shape) if x.dtype.kind == "c" else 0))


def assert_near(ours, theirs, tolerance, label):
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        b = np.asarray(b)
        assert np.shape(a) == b.shape, f"{label} {position} has the shape {np.shape(a)}, not {b.shape}"
        is_known = np.isfinite(b)
        scale = np.max(abs(b[is_known] + 0.0), initial=1)
        np.testing.assert_allclose(
            np.asarray(a)[is_known], b[is_known], 0, tolerance * scale, err_msg=f"{label} {position}"
        )


def check_derivatives(function, arrays, run=compiled, order=2, tolerance=1e-6):
    """`function` gives nested arrays, and its plain form is the oracle. Floats must have 64 bits."""
    random, varied = np.random.default_rng(1), [k for k, x in enumerate(arrays) if is_inexact(x)]
    kept = [k for k, y in enumerate(leaves(function(*map(np.copy, arrays)))) if is_inexact(y)]
    if not varied or not kept:
        return

    def on_floats(xs, others):
        given = list(others)
        for k, x in zip(varied, xs, strict=True):
            given[k] = x
        results = list(leaves(function(*given)))
        return [results[k] for k in kept]

    def derivatives(xs, others, tangents, cotangents):
        def pulled(xs):
            return ge.vjp(lambda xs: on_floats(xs, others), xs)[1](cotangents)[0]

        results, pushed = ge.jvp(lambda xs: on_floats(xs, others), (xs,), (tangents,))
        return [*results, *pushed, *leaves(ge.jvp(pulled, (xs,), (tangents,)) if order > 1 else pulled(xs))]

    xs = [arrays[k] for k in varied]
    tangents, expected = [noise_like(x, random) for x in xs], on_floats(map(np.copy, xs), map(np.copy, arrays))
    cotangents = [np.where(np.isfinite(y), noise_like(y, random), 0).astype(np.asarray(y).dtype) for y in expected]
    found = run(derivatives, xs, arrays, tangents, cotangents)
    results, pushed, pulled, second = (found[a:b] for a, b in _ranges(len(kept), len(kept), len(xs), len(xs)))
    around = [[np.asarray(x + step * t) for x, t in zip(xs, tangents, strict=True)] for step in (STEP, -STEP)]
    assert_near(results, expected, 1e-9, "result")
    assert_near(
        pushed, _slopes(*(on_floats(map(np.copy, x), map(np.copy, arrays)) for x in around)), tolerance, "tangent"
    )
    if all(np.isfinite(x).all() for x in (*expected, *xs)):
        forward, backward = _paired(cotangents, pushed), _paired(pulled, tangents)
        assert abs(forward - backward) < 1e-3 * tolerance * (1 + abs(forward)), (
            f"reverse mode gives {backward}, not {forward}"
        )
        if order > 1:
            beside = (run(derivatives, x, arrays, tangents, cotangents)[2 * len(kept) :][: len(xs)] for x in around)
            assert_near(second, _slopes(*beside), 100 * tolerance, "second derivative")


def _ranges(*counts):
    return itertools.pairwise(np.cumsum([0, *counts]))


def _slopes(above, below):
    return [(np.asarray(a) - b) / (2 * STEP) for a, b in zip(above, below, strict=True)]


def _paired(cotangents, tangents):
    return sum(np.sum(ct * t).real for ct, t in zip(cotangents, tangents, strict=True))


def check_vmap(function, calls, run=compiled, mapped=None):
    """Each of `calls` has the arguments of one item. Those that are not `mapped` are taken from the first."""
    mapped = range(len(calls[0])) if mapped is None else mapped
    calls = [[x if k in mapped else calls[0][k] for k, x in enumerate(call)] for call in calls]
    expected = [np.stack(rows) for rows in zip(*(leaves(function(*map(np.copy, call))) for call in calls), strict=True)]
    arguments = [np.stack(rows) if k in mapped else rows[0] for k, rows in enumerate(zip(*calls, strict=True))]
    axes = tuple(0 if k in mapped else None for k in range(len(arguments)))
    found = run(ge.vmap(lambda *xs: list(leaves(function(*xs))), axes), *arguments)
    found = list(found)
    assert [y.dtype for y in found] == [y.dtype for y in expected]
    assert_near(found, expected, 1e-9 if all(y.dtype != np.float32 for y in found) else 1e-5, "stacked result")

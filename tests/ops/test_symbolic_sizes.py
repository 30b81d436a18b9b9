"""Ops whose axes or static operands are symbolic: one graph must be right at every size, and stay simple."""

import itertools

import numpy as np
import pytest

from ge.errors import BoundsError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.graph.dims import Symbol
from ge.ops.core.interpreter import interpret, lower
from tests.tracing import record, run

END = 2**63 - 1


def check_every_size(function, formula, sizes=range(7)):
    """Both take a vector and its size."""
    with GraphBuilder() as builder:
        x = builder.create_input(dtype=np.int64, shape=["n"])
        graph = lower(builder.build(function(x, x.shape[0])))
    for size in sizes:
        assert all(guard.holds({"n": size}) for guard in graph.guards)
        x = np.arange(1, size + 1)
        np.testing.assert_array_equal(interpret(graph, [x])[0], formula(x, size), strict=True)


@pytest.mark.parametrize("step", [1, 2, -1, -3, END, -END - 1])
def test_slices_clamp_as_python_does(step):
    for start, stop in itertools.product([0, 2, 5, -1, -4, END, -END - 1], repeat=2):

        def sliced(x, n, start=start, stop=stop):
            return es.StridedSlice(x, [start], [stop], [step])

        key = slice(start, stop, step)
        check_every_size(sliced, lambda x, n, key=key: x[key])
        for size in range(7):
            np.testing.assert_array_equal(sliced(np.arange(size), size), np.arange(size)[key])


@pytest.mark.parametrize(
    "bounds",
    [
        lambda n: (0, n - 2, 1),
        lambda n: (-n, n // 2, 1),
        lambda n: (n - 3, 2 * n, 2),
        lambda n: (3 - n, -n - 1, -1),
        lambda n: (0, n, n // 2 + 1),
    ],
)
def test_symbolic_bounds(bounds):
    def sliced(x, n):
        return es.StridedSlice(x, *([bound] for bound in bounds(n)))

    check_every_size(sliced, lambda x, n: x[slice(*bounds(n))])
    check_every_size(lambda x, n: es.Range(*bounds(n)), lambda x, n: np.arange(*bounds(n)))
    x = np.arange(5)
    np.testing.assert_array_equal(run(lambda x: sliced(x, x.shape[0]), x, symbolic=True)[0], x[slice(*bounds(5))])


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("amounts", [lambda n: (0, 1), lambda n: (2, 9), lambda n: (n, n - 1), lambda n: (1, 3 - n)])
def test_padding(mode, amounts):
    def padded(x, n):
        return es.PadV3(x, amounts(n), mode=mode.replace("wrap", "circular"))

    def formula(x, n):
        before, after = amounts(n)
        return np.pad(x[: n + min(after, 0)], (before, max(after, 0)), mode)

    check_every_size(padded, formula, range(1, 7))
    for size in range(1, 7):
        np.testing.assert_array_equal(padded(np.arange(size), size), formula(np.arange(size), size))


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda x, n: es.Fill([n, 2], n), lambda x, n: np.full((n, 2), n)),
        (lambda x, n: es.Tile(x, [n]), np.tile),
        (lambda x, n: es.Slice(x, [n // 2], [-1]), lambda x, n: x[n // 2 :]),
        (lambda x, n: es.SplitV(x, [n // 3, -1], 0, num_split=2)[1], lambda x, n: x[n // 3 :]),
        (lambda x, n: es.Reshape(es.Tile(x, [2]), [2, n]), lambda x, n: np.stack([x, x])),
        (lambda x, n: es.TopKV2(x, n // 2)[0], lambda x, n: x[::-1][: n // 2]),
        (lambda x, n: es.OneHot(x, n, 1, 0), lambda x, n: np.eye(n, k=1, dtype=np.int32)),
        (lambda x, n: es.Triu(es.Expand(x, [3, 1]), diagonal=n - 3), lambda x, n: np.triu(np.tile(x, (3, 1)), n - 3)),
        (lambda x, n: es.Cumsum(x, 0, exclusive=True), lambda x, n: x.cumsum() - x),
        (lambda x, n: es.Fill(es.Div(es.Shape(x), 2), True), lambda x, n: np.full(n // 2, True)),
        (lambda x, n: es.Range(0, es.Gather(es.Shape(x), 0), 1), lambda x, n: np.arange(n, dtype=np.int32)),
        (lambda x, n: es.Gather(x, es.NonZero(es.Mod(x, 2))), lambda x, n: x[::2, None]),
    ],
)
def test_sizes_as_operands(function, formula):
    check_every_size(function, formula)


def test_sizes_stay_simple():
    def function(x):
        n = x.shape[0]
        return [
            es.StridedSlice(x, [0], [END], [1]),
            es.StridedSlice(x, [-1], [-END], [-1]),
            es.StridedSlice(x, [0], [n], [1]),
            es.Range(3, n + 3, 1),
            es.Reshape(es.Tile(x, [4]), [-1, 4]),
            es.Pad(es.Pad(x, [2, 1]), [-1, -2]),
        ]

    graph = record(function, np.ones(5), symbolic=True)
    assert {output.type.shape[0] for output in graph.outputs} == {Symbol("n5")}
    assert not graph.guards


def test_an_index_into_a_symbolic_axis_is_guarded():
    builder = GraphBuilder()
    x = builder.create_input(shape=["n"])
    (guard,) = builder.build(es.StridedSlice(x, [2], [0], [1], shrink_axis_mask=1)).guards
    assert guard.holds({"n": 3}) and not guard.holds({"n": 2}) and guard.error is BoundsError

"""Each kind of fault that fuzzing has found, as a small case that does not depend on the generators."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es


def assert_agrees(function, *arguments, **options):
    np.testing.assert_array_equal(ge.jit(function, **options)(*arguments), function(*arguments), strict=True)


def test_a_reduction_that_is_the_same_for_every_row():
    assert_agrees(lambda x: np.broadcast_to(x, (3, 1000)).sum(axis=1), np.arange(1000, dtype=np.float32))


@pytest.mark.parametrize("shape", [(1,), (3,), (1, 3), (2, 1), (2, 40)])
@pytest.mark.parametrize("count", [5, 64, 100_000])
def test_a_scatter_whose_indices_are_known_to_be_equal(shape, count):
    def scatter(x, index, updates):
        added, counted, assigned = x.copy(), x.copy(), x.copy()
        np.add.at(added, np.broadcast_to(index, count), updates)
        np.add.at(counted, np.broadcast_to(-1, count), 1)
        assigned[np.broadcast_to(index, count)] = updates
        return np.stack([added, counted, assigned])

    updates = np.random.default_rng(0).integers(1, 9, (count, *shape[1:])).astype(np.float32)
    assert_agrees(scatter, np.zeros(shape, np.float32), np.array([-1]), updates)


@pytest.mark.parametrize("equation", ["ab,bz->a", "ab,cz->a", "ab,cz,cz->b"])
@pytest.mark.parametrize("dynamic", [None, {"y": {1: "n"}}])
@pytest.mark.parametrize("length", [0, 3])
def test_an_einsum_over_an_empty_axis_ignores_the_other_factors(equation, dynamic, length):
    def contract(x, y):
        return np.einsum(equation, x, *[y] * equation.count(","))

    assert_agrees(contract, np.float32([[np.nan, 1], [2, np.inf]]), np.ones((2, length), np.float32), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [None, {"x": {0: "rows", 1: "columns"}}])
def test_take_checks_its_index_as_indexing_does_though_there_are_no_rows(dynamic):
    def third(x):
        return np.take(x, 2, axis=1)

    assert_agrees(third, np.ones((0, 3)), dynamic=dynamic)
    for x in (np.ones((0, 2)), np.ones((0, 0))):
        with pytest.raises(IndexError):
            x[:, 2]
        with pytest.raises(ge.errors.BoundsError, match="index 2 is out of range"):
            ge.jit(third, dynamic=dynamic)(x)


@pytest.mark.parametrize("rows", [64, 256, 520, 1024])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dynamic", [None, {"k": {1: "keys"}, "v": {0: "keys"}}])
def test_attention_whose_transposed_queries_are_cut_within_a_vector(rows, dtype, dynamic):
    def attend(q, k, v):
        scores = q.T @ k / 8
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ v

    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, dtype) for shape in [(32, rows), (32, 200), (200, 32)]]
    np.testing.assert_allclose(ge.jit(attend, dynamic=dynamic)(*arrays), attend(*arrays), atol=2e-5, rtol=0)


@pytest.mark.parametrize("channels", [75, 101, 233])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_convolution_whose_transposed_filter_is_cut_within_a_vector(channels, dtype):
    def convolve(x, filters):
        return es.Conv2D(x, filters.transpose(1, 2, 3, 0), strides=(1, 1, 1, 1), pads=(0, 0, 0, 0))

    rng = np.random.default_rng(0)
    x, filters = (rng.integers(-3, 4, (*shape, channels)).astype(dtype) for shape in [(1, 12, 12), (24, 8, 3)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (8, 3), axis=(1, 2))
    np.testing.assert_array_equal(ge.jit(convolve)(x, filters), np.einsum("nhwcij,oijc->nhwo", windows, filters))


def test_a_complex_update_in_place_waits_for_those_that_read_the_old_contents():
    def turn(z):
        z *= 1j
        return z.T.imag == 0

    z = np.random.default_rng(0).integers(-3, 4, (130, 130, 2)) @ [1, 1j]
    jitted = ge.jit(turn)
    for _ in range(5):
        np.testing.assert_array_equal(jitted(z.copy()), turn(z.copy()))
    (_, model), *_ = jitted._models.values()
    assert not any(set(task.access.fills) & set(task.access.reads) for task in model.program.tasks)


def test_the_streams_of_a_checkpoint_wait_for_those_around_it():
    def f(x, y, k):
        return (ge.checkpoint(lambda v: np.sin(v) * y)(x[k])[::-1] * np.cos(y)).sum()

    x, y, k = np.arange(4.0), np.ones(4), np.array([1, 1, 0, 3])
    plain = ge.grad(lambda x, y: ((np.sin(x[k]) * y)[::-1] * np.cos(y)).sum(), (0, 1))
    np.testing.assert_allclose(ge.hessian(f)(x, y, k), ge.jacrev(lambda x: plain(x, y)[0])(x))


@pytest.mark.parametrize("function", [lambda x: x - x[:1], lambda x: np.where(x[-1:] > 2, x[:1], x) * x[:1]])
def test_a_slice_of_one_row_broadcasts_though_the_example_has_only_that_row(function):
    jitted = ge.jit(function, dynamic={"x": {0: "rows"}})
    model = jitted.compile(np.ones((1, 2)))
    for rows in (1, 3):
        x = np.arange(2.0 * rows).reshape(rows, 2)
        np.testing.assert_array_equal(model.run([x])[0], function(x), strict=True)
    assert jitted(np.ones((0, 2))).shape == (0, 2)

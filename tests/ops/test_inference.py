"""A repeated layer's types are inferred once, and are what its own body would give."""

import numpy as np
import pytest

from ge.errors import BoundsError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.ops.core import active
from ge.ops.core.operands import OPS
from tests.tracing import record, run

rng = np.random.default_rng(0)


def test_a_body_runs_once_for_layers_that_differ_in_their_weights(monkeypatch):
    op, calls = OPS["MatMulV2"], []
    monkeypatch.setattr(op, "function", lambda *x, body=op.function, **attrs: calls.append(1) or body(*x, **attrs))

    def layers(x):
        for width in (8, 8, 8, 8, 5):
            x = es.MatMulV2(x, rng.standard_normal((8, width)))
        return x

    assert record(layers, np.zeros((3, 8))).outputs[0].type.shape == (3, 5)
    assert len(calls) == 2


def test_contents_and_attributes_that_decide_a_result_are_told_apart():
    x, first, second = rng.standard_normal((3, 24))

    def function(x):
        shapes = [es.Reshape(x, [4, 6]), es.Reshape(x, [6, 4])]
        sums = [es.ReduceSum(shapes[0], [0], keep_dims=keep) for keep in (False, True)]
        return [*shapes, *sums, es.Neg(first), es.Neg(second)]

    sums = x.reshape(4, 6).sum(0)
    expected = [x.reshape(4, 6), x.reshape(6, 4), sums, sums[None], -first, -second]
    graph = record(function, x)
    assert [y.type.shape for y in graph.outputs] == [y.shape for y in expected]
    np.testing.assert_array_equal([y.known for y in graph.outputs[-2:]], expected[-2:])


@pytest.mark.parametrize("count", [20, 2000])
def test_a_bad_index_is_found_after_a_good_one(count):
    def function(x):
        es.GatherV2(x, np.arange(count) % 3, 0)
        return es.GatherV2(x, np.arange(count) % 4, 0)

    with pytest.raises(BoundsError):
        run(function, np.zeros(3))


def test_each_node_reads_its_own_size_from_data():
    a, b = np.array([True, False, False]), np.array([True, False, True])
    found = run(lambda a, b: [es.NonZero(a), es.NonZero(b)], a, b)
    assert [y.ravel().tolist() for y in found] == [[0], [0, 2]]


def test_an_assumption_that_was_taken_back_is_made_again():
    with GraphBuilder() as builder:
        x, y = (builder.create_input(dtype=np.float32, shape=[name]) for name in "mn")
        es.Add(x, y)
        active().root.guards.clear()  # as an importer does with a branch that it gives up
        (guard,) = builder.build(es.Add(x, y)).guards
    assert guard.holds({"m": 3, "n": 3}) and not guard.holds({"m": 3, "n": 4})

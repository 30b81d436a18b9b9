"""From GraphBuilder, through ge.compile, to Model.run and the report."""

import json

import numpy as np
import pytest

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from tests.model.checks import assert_same, floats, report, whole

WEIGHT = whole(16, 32)


def layer_graph(rows="batch"):
    builder = GraphBuilder("layer")
    x = builder.create_input(0, name="x", dtype=ge.DataType.DT_FLOAT, shape=[rows, 16])
    ids = builder.create_input(1, name="ids", dtype=ge.DataType.DT_INT32, shape=[rows])
    return builder.build({"y": es.Relu(es.MatMul(x, WEIGHT)), "twice": np.concatenate([ids, ids])})


def assert_runs(model, rows):
    x, ids = whole(rows, 16), np.arange(rows, dtype=np.int32)
    expected = [np.maximum(x @ WEIGHT, 0) + 0, np.concatenate([ids, ids])]
    assert_same(model.run({"ids": ids, "x": x}), expected)
    assert_same(model.run([x, ids]), expected)


def chain_graph():
    """Five stored intermediates, of which two are live at a time."""
    builder = GraphBuilder("chain")
    x = builder.create_input(name="x", dtype=np.int64, shape=["n", 8])
    for axis in (0, 1) * 3:
        x = np.cumsum(x[::-1], axis)  # backwards, so that it cannot work in place
    return builder.build([x])


@pytest.fixture(scope="module")
def layer():
    return ge.compile(layer_graph())


def test_inputs_and_outputs(layer):
    assert [(s.name, s.dtype, s.shape) for s in layer.inputs + layer.outputs] == [
        ("x", np.float32, ("batch", 16)),
        ("ids", np.int32, ("batch",)),
        ("y", np.float32, ("batch", 32)),
        ("twice", np.int32, ("2*batch",)),
    ]


def test_one_model_serves_every_size(layer):
    for rows in (3, 0, 1, 700, 3):
        assert_runs(layer, rows)


def test_lists_take_the_inputs_dtype(layer):
    assert_same(layer.run([[[1] * 16], [7]]), [np.maximum(WEIGHT.sum(0, keepdims=True), 0), np.int32([7, 7])])


def test_a_graph_without_inputs():
    builder = GraphBuilder()
    assert_same(ge.compile(builder.build([builder.create_const(WEIGHT) + 1])).run({}), [WEIGHT + 1])


def test_unknown_sizes_may_be_equal_or_broadcast():
    builder = GraphBuilder()
    model = ge.compile(builder.build([builder.create_input(shape=[-1]) - builder.create_input(shape=[-1])]))
    for a, b in [(3, 3), (3, 1), (1, 4), (1, 1), (0, 1), (5, 5)]:
        assert_same(model.run([floats(a), floats(b, seed=1)]), [floats(a) - floats(b, seed=1)])
    with pytest.raises(ge.GEError):
        model.run([floats(3), floats(4)])


def test_a_size_that_depends_on_data():
    builder = GraphBuilder()
    x = builder.create_input(shape=["n"])
    found = es.NonZero(x > 0)
    model = ge.compile(builder.build([found, np.cumsum(x[found[:, 0]]) * 2, x + 1]))
    for x in (whole(9), -np.ones(9, np.float32), whole(5000), whole(0), whole(9, seed=1)):
        assert_same(model.run([x]), [np.argwhere(x > 0), np.cumsum(x[x > 0]) * 2, x + 1])


@pytest.mark.parametrize("input_shape", [{"x": [5, 16]}, "x:5,16;ids:5", "x:-1,16; ids:5"])
def test_input_shape_fixes_sizes(input_shape):
    model = ge.compile(layer_graph(), input_shape=input_shape)
    assert [spec.shape for spec in model.inputs + model.outputs] == [(5, 16), (5,), (5, 32), (10,)]
    assert_runs(model, 5)
    with pytest.raises(ge.GEError, match="shape"):
        assert_runs(model, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {}}, "Did you mean input_shape"),
        ({"colour": 1}, "no option colour"),
        ({"input_shape": "x=5,16"}, "input_shape=.* is not valid"),
        ({"input_shape": {"x": [-2, 16]}}, "input_shape=.* is not valid"),
        ({"input_shape": {"z": [5]}}, "no input 'z'"),
        ({"input_shape": {"x": [5, 17]}}, "input x"),
        ({"input_shape": "x:5,16;ids:6"}, "batch is 5"),
        ({"disable_reuse_memory": "perhaps"}, "disable_reuse_memory=.perhaps. is not valid"),
    ],
)
def test_a_bad_option(options, message):
    with pytest.raises(ge.GEError, match=message):
        ge.compile(layer_graph(), **options)


@pytest.mark.parametrize(
    ("inputs", "builtin", "message"),
    [
        ({"x": floats(1, 16)}, TypeError, "input ids"),
        ({"x": floats(1, 16), "ids": [1], "z": 1}, TypeError, "no input 'z'"),
        ([floats(1, 16)], TypeError, "takes 2 inputs"),
        (floats(2, 16), TypeError, "a dict or a list"),
        ([np.ones((1, 16)), [1]], TypeError, "float64"),
        ([floats(1, 16), [1.5]], TypeError, "input ids"),
        ([floats(1, 16), [2**40]], ValueError, "input ids"),
        ([floats(1, 16), ["a"]], TypeError, "input ids"),
        ([floats(1, 16), None], TypeError, "input ids"),
        ([[[1], [1, 2]], [1]], ValueError, "input x"),
        ([floats(16), [1]], ValueError, "input x"),
        ([floats(1, 15), [1]], ValueError, r"\[1, 15\]"),
        ([floats(2, 16), [1]], ValueError, "batch is 2 in input x, but 1 in input ids"),
    ],
)
def test_a_bad_input(layer, inputs, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        layer.run(inputs)
    assert isinstance(caught.value, ge.GEError)
    assert "test_model.py" in str(caught.value)
    assert_runs(layer, 2)


def test_only_a_graph_compiles():
    with pytest.raises(ge.GEError, match="GraphBuilder"):
        ge.compile(GraphBuilder())


def test_report(layer):
    figures = layer.report(input_shape={"x": [4, 16]})
    assert json.loads(json.dumps(figures)) == figures
    assert {"workspace_bytes", "live_bytes", "no_reuse_bytes"} < figures.keys()
    assert (figures["op_counts"]["MatMul"], figures["op_counts"]["Relu"], figures["streams"]) == (1, 1, 2)
    assert {task["unit"] for task in figures["tasks"]} == {"cube", "vector"}
    assert all(task["name"] and task["stream"] in (0, 1) for task in figures["tasks"])


def test_a_weight_is_counted_once():
    weight = floats(4096)
    assert report(lambda x: (x + weight, np.cumsum(x) * weight.copy()), weight)["weight_bytes"] == weight.nbytes


@pytest.mark.parametrize(("disable", "buffers"), [(False, 2), (True, 5), ("1", 5)])
def test_the_arena_is_reused_unless_that_is_disabled(disable, buffers):
    model = ge.compile(chain_graph(), disable_reuse_memory=disable)
    for rows in (10, 1000):
        x = expected = whole(rows, 8).astype(np.int64)
        figures = model.report(input_shape=f"x:{rows},8")
        assert (figures["workspace_bytes"], figures["no_reuse_bytes"]) == (buffers * x.nbytes, 5 * x.nbytes)
        assert 2 * x.nbytes <= figures["live_bytes"] <= figures["workspace_bytes"]
        for axis in (0, 1) * 3:
            expected = np.cumsum(expected[::-1], axis)
        assert_same(model.run([x]), [expected])


def test_the_report_of_unbound_sizes_has_no_arena_figures():
    figures = ge.compile(chain_graph()).report()
    assert (figures["workspace_bytes"], len(figures["tasks"])) == (None, 6)


def test_a_run_that_cannot_fit_in_memory():
    outer = ge.jit(lambda x: x[:, None, None] + x[:, None] + x, dynamic={"x": {0: "n"}})
    with pytest.raises(MemoryError) as caught:
        outer(floats(10**6))
    assert isinstance(caught.value, ge.GEError)
    assert outer(floats(2)).shape == (2, 2, 2)

import numpy as np
import pytest

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret
from ge.options import Options
from ge.passes.interface import adapting


def added(x_shape=(-1, -1), y_shape=(-1, -1)):
    builder = GraphBuilder("net")
    x, y = builder.create_input(name="x", shape=x_shape), builder.create_input(name="y", shape=y_shape)
    return builder.build({"sum": es.Relu(es.Add(x, y)), "total": es.ReduceSum(x, [1])})


def applied(graph, **options):
    return adapting.apply(graph, Options.parse(options))


def ramp(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)).reshape(shape) - 2.25).astype(dtype)


def test_a_graph_that_needs_no_change_is_not_replayed():
    graph = added()
    assert applied(graph, input_shape="x:-1,-1", precision_mode="force_fp32", log="error") is graph


@pytest.mark.parametrize("option", [{"input_shape": "x:[2~4,3]"}, {"input_shape_range": {"x": [(2, 4), 3]}}])
@pytest.mark.parametrize("reloaded", [False, True])
def test_ranges_are_enforced_while_variants_still_serve(option, reloaded, tmp_path):
    model = ge.compile(added(), **option)
    if reloaded:
        model.save(tmp_path / "net.om")
        model = ge.load(tmp_path / "net.om")
    for x_rows, y_rows in [(2, 2), (4, 4), (3, 1)]:  # the last breaks the assumption that nothing broadcasts
        x, y = ramp(x_rows, 3), ramp(y_rows, 3)
        np.testing.assert_array_equal(model.run([x, y])[0], np.maximum(x + y, 0))
    for x_rows, y_rows in [(1, 1), (5, 5), (5, 1)]:
        with pytest.raises(ge.GEError, match=f"axis 0 of input x to be 2 to 4, but .* = {x_rows}"):
            model.run([ramp(x_rows, 3), ramp(y_rows, 3)])


def test_static_sizes_may_break_what_the_graph_assumed():
    x, y = ramp(4, 3), ramp(1, 3)
    graph = applied(added(), input_shape="x:4,3;y:1,3")
    np.testing.assert_array_equal(interpret(graph, [x, y])[0], np.maximum(x + y, 0))


def test_a_dynamic_batch_is_one_symbol():
    model = ge.compile(added(), input_shape="x:-1,3;y:-1,3", dynamic_batch_size="1,8,2")
    assert model.inputs[0].shape == model.inputs[1].shape == model.outputs[0].shape
    assert not model.graph.guards
    assert list(model.graph.hints.values()).count(8) == 1
    np.testing.assert_array_equal(model.run([ramp(2, 3)] * 2)[0], np.maximum(2 * ramp(2, 3), 0))


def test_dims_gears_may_need_a_variant():
    model = ge.compile(added(), input_shape="x:-1,3;y:-1,3", dynamic_dims="2,2;4,1")
    x, y = (ramp(*shape) for shape in model.options.gear_shapes(1).values())
    np.testing.assert_array_equal(model.run([x, y])[0], np.maximum(x + y, 0))


def test_a_variant_keeps_the_interface():
    model = ge.compile(added(), input_fp16_nodes="y", out_nodes="Add_0:0", output_type="FP16")
    x, y = ramp(3, 2), ramp(1, 2, dtype=np.float16)
    (result,) = model.run([x, y])
    np.testing.assert_array_equal(result, (x + y).astype(np.float16), strict=True)


def test_out_nodes_cut_the_graph_and_order_the_outputs():
    graph = applied(added(), out_nodes="total;Add_0:0", output_type="Add_0:0:INT8")
    assert graph.output_names == ("total", "Add_0")
    assert [value.node.name for value in graph.outputs] == ["ReduceSum_0", "Add_0"]
    assert "Relu" not in [node.type for node in graph.nodes]
    x = ramp(2, 3)
    total, doubled = interpret(graph, [x, x])
    np.testing.assert_array_equal(total, x.sum(1), strict=True)
    np.testing.assert_array_equal(doubled, (2 * x).astype(np.int8), strict=True)


def test_bytes_saturate():
    x = np.float32([[-3, 1.7, 300, np.inf]])
    graph = applied(added(), out_nodes="Add_0", output_type="UINT8")
    np.testing.assert_array_equal(interpret(graph, [x, np.zeros_like(x)])[0], [[0, 1, 255, 255]])


def test_a_cut_keeps_the_source_of_a_size_that_depends_on_data():
    builder = GraphBuilder()
    x = builder.create_input(name="x", shape=[5])
    with builder:
        count = es.Fill([es.NonZero(x, transpose=True).shape[1]], 1.0)
    model = ge.compile(builder.build({"ones": count, "other": -x}), out_nodes="ones")
    np.testing.assert_array_equal(model.run([np.float32([0, 1, 0, 2, 3])])[0], np.ones(3))


def test_force_fp32_widens_the_arithmetic_but_not_the_interface():
    def function(x):
        big = x * np.float16(1024)
        return ge.cond(x[0] > 0, lambda y: (y * y).astype(np.float16) / y, lambda y: y, big)

    x = np.float16([1, 2])
    graph = ge.jit(function).trace(x)
    assert np.isinf(interpret(graph, [x])[0]).all()
    np.testing.assert_array_equal(ge.compile(graph, precision_mode="force_fp32").run([x])[0], x * 1024, strict=True)


def test_jit_takes_the_same_options():
    x = ramp(2, 3)
    np.testing.assert_array_equal(ge.jit(np.negative, output_type="FP16")(x), -x.astype(np.float16), strict=True)
    narrowed = ge.jit(lambda x: -x, input_fp16_nodes="x")
    np.testing.assert_array_equal(narrowed.compile(x).run([x.astype(np.float16)])[0], -x, strict=True)
    with pytest.raises(ge.GEError, match="float16"):
        narrowed(x)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ((), {"input_shape": "z:1,2"}, "no input 'z'"),
        ((), {"input_fp16_nodes": "z"}, "no input 'z'"),
        ((), {"input_shape": "x:2,3;y:4,3"}, "do not broadcast"),
        ((), {"out_nodes": "Rleu_0:0"}, "Did you mean Relu_0:0"),
        ((), {"out_nodes": "Relu_0:1"}, "no output 1"),
        ((), {"out_nodes": "sum;sum"}, "twice"),
        ((), {"output_type": "Add_0:0:FP16"}, "Add it to out_nodes"),
        ((), {"input_shape": "x:-1,3", "dynamic_batch_size": "1,2"}, "input y has open sizes"),
        ((), {"input_shape": "x:-1,3;y:-1,3", "dynamic_dims": "2,2;4,3"}, "gear 4,3, which does not fit"),
        (([2, 3], [2, 3]), {"input_shape": "x:-1,3", "dynamic_batch_size": "2,4"}, "fixed at 2"),
        (([2, 3], [2, 3]), {"input_shape": "x:1~4,3"}, "fixed at 2"),
    ],
)
def test_options_that_do_not_fit_the_graph(shapes, options, message):
    with pytest.raises(ge.GEError, match=message):
        applied(added(*shapes), **options)

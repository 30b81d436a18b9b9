import numpy as np
import pytest

from ge.errors import ArgumentError, DTypeError, ShapeError, TraceError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.graph.dims import Symbol
from ge.graph.dtypes import F16, F32, DataType
from ge.ops.core.interpreter import interpret, lower


def test_builds_a_graph_of_ge_ops():
    builder = GraphBuilder("head")
    x = builder.create_input(0, name="x", dtype=DataType.DT_FLOAT, shape=[2, 3])
    graph = builder.build([es.Relu(x + 1.0)])
    assert (graph.name, [node.type for node in graph.nodes]) == ("head", ["Data", "Const", "Add", "Relu"])
    array = np.arange(-3, 3, dtype=F32).reshape(2, 3)
    np.testing.assert_array_equal(interpret(lower(graph), [array])[0], np.maximum(array + 1, 0), strict=True)


def test_inputs_are_ordered_by_index():
    builder = GraphBuilder()
    second, first = builder.create_input(1), builder.create_input()
    graph = builder.build({"difference": first - second})
    assert [(value.node.name, value.node.get_attr("index")) for value in graph.inputs] == [
        ("input_0", 0),
        ("input_1", 1),
    ]
    assert (graph.inputs[0].type, graph.output_names) == ((F32, ()), ("difference",))
    assert interpret(graph, [np.float32(5), np.float32(3)]) == [2]


def test_names_share_a_size_and_minus_ones_do_not():
    a, b, c, d = GraphBuilder().create_input(shape=["n", "n", -1, -1]).dims
    assert a == b == Symbol("n") and len({a, c, d}) == 3


def test_unused_nodes_and_inputs_are_kept():
    builder = GraphBuilder()
    x, unused = builder.create_input(), builder.create_input()
    es.Neg(unused)
    assert [node.type for node in builder.build(x).nodes] == ["Data", "Data", "Neg"]


def test_constants():
    builder, array = GraphBuilder(), np.arange(3)
    constants = [builder.create_const(array), builder.create_const(array, F16), builder.create_const([1, 2], F32)]
    array[:] = 9
    results = interpret(builder.build([*constants, builder.create_const(0.5)]), [])
    for got, want in zip(
        results, [np.arange(3), np.float16([0, 1, 2]), np.float32([1, 2]), np.float32(0.5)], strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)


def test_only_a_with_block_records_ops_that_have_no_tensor_input():
    builder = GraphBuilder()
    assert isinstance(es.Range(0, 3, 1), np.ndarray)
    with builder:
        steps = es.Range(0, 3, 1)
    assert builder.build(steps).nodes[-1].type == "Range"


def test_a_graph_is_rebuilt_for_a_size_that_broadcasts():
    builder = GraphBuilder()
    graph = builder.build(builder.create_input(shape=["m"]) + builder.create_input(shape=["n"]))
    sizes = {"m": 1, "n": 3}
    assert not all(guard.holds(sizes) for guard in graph.guards)
    variant = graph.rebuild(sizes)
    assert all(guard.holds(sizes) for guard in variant.guards)
    assert interpret(lower(variant), [np.float32([1]), np.float32([1, 2, 3])])[0].tolist() == [2, 3, 4]


def test_a_graph_whose_sizes_python_saw_is_not_rebuilt():
    builder = GraphBuilder()
    x = builder.create_input(shape=["n"])
    assert builder.build(es.Fill(x.shape, 0)).rebuild is None


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (ArgumentError, "input 0 is already", lambda b: b.create_input(0)),
        (ArgumentError, "index cannot be -1", lambda b: b.create_input(-1)),
        (ArgumentError, "index cannot be 'y'", lambda b: b.create_input("y")),
        (ArgumentError, "named 'x'", lambda b: b.create_input(name="x")),
        (ArgumentError, "name of an input", lambda b: b.create_input(name="")),
        (ArgumentError, "no input 1", lambda b: b.build(b.create_input(2))),
        (ArgumentError, "no outputs", lambda b: b.build([])),
        (ArgumentError, "name of an output", lambda b: b.build({0: b.create_input()})),
        (ArgumentError, "NoneType", lambda b: b.build([None])),
        (DTypeError, "datetime64", lambda b: b.create_input(dtype=np.datetime64)),
        (ShapeError, "list of sizes", lambda b: b.create_input(shape=3)),
        (ShapeError, "size -2", lambda b: b.create_input(shape=[-2])),
        (ShapeError, "size 1.5", lambda b: b.create_input(shape=[1.5])),
        (ShapeError, "size '@0'", lambda b: b.create_input(shape=["@0"])),
        (TraceError, "outside its own", lambda b: b.build(GraphBuilder().create_input())),
        (TraceError, "outside its own", lambda b: es.Add(b.create_input(), GraphBuilder().create_input())),
    ],
)
def test_mistake(error, message, mistake):
    builder = GraphBuilder()
    builder.create_input(0, name="x")
    with pytest.raises(error, match=message):
        mistake(builder)

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ge
from ge.errors import ShapeError
from ge.ops.core.interpreter import interpret
from tests.frontends.onnx.models import check, expected, floats, import_model, op_types, parse

X = floats(2, 3, 4)


def agrees(model, *inputs):
    for actual, wanted in zip(interpret(import_model(model), inputs), expected(model, inputs), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_importing_ge_does_not_import_onnx():
    subprocess.run([sys.executable, "-c", "import ge, sys; sys.exit('onnx' in sys.modules)"], check=True)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("attributes", ["", "<axis=0>", "<axis=1>"])
def test_each_opset_has_its_own_axis_rule(op, attributes):
    old, new = (parse(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ y = {op}{attributes}(x) }}", v) for v in (11, 13))
    assert not np.allclose(expected(old, [X]), expected(new, [X]))
    check(old, [X])
    check(new, [X])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Clip<min=-0.5>(x)"),
        (11, 'c = Constant<value=float{0.5}>() y = Clip(x, "", c)'),
        (11, "s = ReduceSum<keepdims=0>(x) c = Constant<value=float[1]{0.5}>() y = Clip(s, c)"),
        (9, "y = Slice<starts=[1,-3], ends=[9,-1], axes=[1,2]>(x)"),
        (10, "y = Pad<pads=[0,1,0,0,0,2], value=1.5>(x)"),
        (10, 'y = Pad<pads=[0,1,0,0,0,2], mode="reflect">(x)'),
        (11, "a = Unsqueeze<axes=[0,-1]>(x) y = Squeeze<axes=[0]>(a)"),
        (11, "a = Unsqueeze<axes=[0,-1]>(x) y = Squeeze(a)"),
        (11, "a, y = Split<axis=2, split=[1,3]>(x)"),
        (13, "a, y = Split<axis=2>(x)"),
        (18, "a, y = Split<axis=1, num_outputs=2>(x)"),
        (11, "y = ReduceSum<axes=[-1,0], keepdims=0>(x)"),
        (13, "y = ReduceSum<noop_with_empty_axes=1>(x)"),
        (17, "y = ReduceLogSumExp<axes=[1]>(x)"),
        (9, "y, i = TopK<k=2, axis=1>(x)"),
        (9, "s = Constant<value=float[4]{1,2,3,4}>() y = PRelu(x, s)"),
        (9, "y = Shrink<lambd=0.7, bias=0.1>(x)"),
        (10, "y = ThresholdedRelu(x)"),
        (7, "y = Softsign(x)"),
        (13, "s = Constant<value_ints=[-9]>() e = Constant<value_ints=[-99]>() a = Constant<value_ints=[-1]>()"
             "y = Slice(x, s, e, a, a)"),
        (13, "s = SplitToSequence<axis=1, keepdims=0>(x) i = Constant<value_int=-1>() t = SequenceAt(s, i)"
             "z = Constant<value_int=0>() u = SequenceInsert(s, t, z) v = SequenceErase(u)"
             "y = ConcatFromSequence<axis=2, new_axis=1>(v)"),
        (17, "n = Constant<value_int=3>() s = SplitToSequence<axis=2>(x, n)"
             "t = SequenceMap<body = b (float[] p) => (float[] q) { q = Neg(p) }>(s)"
             "y = ConcatFromSequence<axis=2>(t)".replace("float[]", "float[?,?,?]")),
    ],
)  # fmt: skip
def test_the_forms_of_older_and_newer_opsets(opset, body):
    model = parse(f"g (float[2,3,4] x) => (float y) {{ {body} }}", opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    agrees(model, X)


@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(a, b) s = Constant<value_float=0.37>() q = Mul(p, s) w = Softmax<axis=0>(q) y = MatMul(w, a)",
        "t = Transpose<perm=[0,1]>(a) y = Gemm<transB=1>(t, b, c)",
        "m = ReduceMean<axes=[1], keepdims=0>(a) d = Sub(a, m) e = Mul(d, d) v = ReduceMean<axes=[1], keepdims=0>(e)"
        "r = Sqrt(v) y = Div(d, r)",
        "g = Gemm<beta=2.0, alpha=0.5, transA=1>(a, b, c) v = Exp(c) y = BatchNormalization(g, c, c, c, v)",
    ],
)
def test_attributes_are_honoured(body):
    model = parse(f"g (float[4,4] a) => (float[4,4] y) {{ {body} }}", 15)
    model.graph.initializer.extend(map(numpy_helper.from_array, [X[:, :2].reshape(4, 4), floats(4)], "bc"))
    check(model, [floats(4, 4)])


def test_untidy_graphs():
    model = parse("g (float[3] x, float[3] w) => (float[3] y, float[3] x) { y = Mul(a, s) a = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    values, indices = numpy_helper.from_array(np.float32([2, 5]), "s"), numpy_helper.from_array(np.int64([0, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    compiled = ge.compile(model)
    assert [spec.name for spec in compiled.inputs] == ["x"]
    np.testing.assert_array_equal(compiled.run([np.ones(3, np.float32)]), [[4, 0, 20], [1, 1, 1]])


def test_a_long_chain_needs_no_recursion():
    body = " ".join(f"t{k + 1} = Neg(t{k})" for k in reversed(range(1501)))
    graph = import_model(parse(f"g (float[2] t0) => (float[2] t1501) {{ {body} }}"))
    assert sum(node.type == "Neg" for node in graph.nodes) == 1501


def test_external_data(tmp_path):
    model = parse("g (float[n,32] x) => (float[n,16] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(32, 16) + 7, "w"))
    (wanted,) = expected(model, [floats(3, 32)])
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    compiled = ge.compile(tmp_path / "m.onnx")
    np.testing.assert_allclose(compiled.run([floats(3, 32)])[0], wanted, atol=1e-4)
    assert "BatchMatMulV2" in op_types(compiled)


def test_local_functions():
    model = parse(
        """g (float[2,3,4] x) => (float[2,3,4] y) { [first] a = local.Outer<slope=0.5>(x) y = local.Inner(a) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope> (p) => (q) { t = local.Inner<k: float = @slope>(p) [twice] q = Add(t, t) }
        <domain: "local", opset_import: ["": 18]>
        Inner <k: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }""",
        domains=', "local": 1',
    )
    compiled = ge.compile(model)
    np.testing.assert_allclose(compiled.run([X])[0], np.where(X < 0, X / 4, 2 * X))
    assert "first/twice" in {node.name for node in compiled.graph.nodes}


def test_out_nodes_cut_off_what_is_not_supported():
    model = parse("g (float[2,3,4] x) => (float y) { [cut] a, b = Split<axis=2>(x) c = Abs(a) y = Mystery(c) }", 13)
    compiled = ge.compile(model, out_nodes="cut:1;c")
    assert [spec.name for spec in compiled.outputs] == ["cut:1", "c"]
    np.testing.assert_array_equal(compiled.run([X]), [X[..., 2:], abs(X[..., :2])])


def test_the_names_of_sizes():
    model = parse("g (float[a,b,c,d] x, float[a,b,c,d] z) => (float[a,b,c,d] y) { y = Add(x, z) }")
    for value in model.graph.input:
        first, second, third, fourth = value.type.tensor_type.shape.dim
        first.dim_param, second.dim_param, third.dim_param, fourth.dim_value = "n + m", "$1", "?", -1
    compiled = check(model, [floats(2, 3, 4, 5)] * 2, [floats(2, 3, 1, 5), floats(2, 3, 4, 1)])
    assert [spec.shape for spec in compiled.inputs] == [("n + m", "_$1", f"{n}_2", f"{n}_3") for n in "xz"]


def test_input_shape_overrides_the_file():
    model = parse("g (float[1,n] x, float[n] z) => (float[1,n] y) { y = Add(x, z) }")
    compiled = ge.compile(model, input_shape="x:-1,3")
    assert [spec.shape for spec in compiled.inputs] == [("x_0", 3), (3,)]
    np.testing.assert_array_equal(compiled.run([floats(5, 3), floats(3)])[0], floats(5, 3) + floats(3))
    with pytest.raises(ShapeError):
        compiled.run([floats(5, 4), floats(4)])


def test_a_model_does_not_depend_on_its_file(tmp_path):
    model, weight = parse("g (float[600] x) => (float[600] y) { y = Add(x, w) }"), floats(600) * 7
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, path := tmp_path / "g.onnx")
    compiled = ge.compile(path)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(compiled.run([weight])[0], 2 * weight)


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization(x, scale)",
        "ThresholdedRelu<alpha = 0.5>(x)",
        "MeanVarianceNormalization(x)",
        "MeanVarianceNormalization<across_channels = 1>(x)",
        "MeanVarianceNormalization<normalize_variance = 0>(x)",
    ],
)
def test_ops_below_the_opset_that_brought_them(node):
    model = parse(f"g (float[2, 3, 4, 5] x, float[5] scale) => (float[2, 3, 4, 5] y) {{ y = {node} }}", opset=8)
    check(model, [floats(2, 3, 4, 5), floats(5)])


def test_one_error_lists_what_lies_behind_a_missing_op():
    text = """g (float[2, 2, 2] x) => (float[2, 2, 2] y) {
        a = com.microsoft.Novelty(x)
        b = com.microsoft.Attention<num_heads = 1, do_rotary = 1>(a, x)
        c = com.microsoft.Gelu(b, x)
        d = com.microsoft.nchwc.ReorderInput(c)
        y = com.microsoft.Novelty(d) }"""
    with pytest.raises(ge.GEError) as caught:
        ge.compile(parse(text, domains=', "com.microsoft": 1'))
    for part in ("Novelty: ge has no such op", "do_rotary cannot be 1", "input 1, x,", "ORT_ENABLE_EXTENDED"):
        assert str(caught.value).count(part) == 1

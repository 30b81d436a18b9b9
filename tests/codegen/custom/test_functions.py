"""Custom ops that are functions of other ops, and what both forms share."""

import re

import numpy as np
import pytest

import ge
from ge import errors
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret
from ge.ops.core.registry import public_ops
from ge.support import plugins
from tests.frontends.onnx.models import expected, floats, import_model, parse

X = floats(3, 5)
DOMAIN = ', "com.example": 1'


def swish(x, *, beta=1.0):
    return x / (1 + np.exp(-beta * x))


def test_it_is_one_node_that_fuses_and_is_saved_expanded(tmp_path):
    op = ge.custom_op(swish, name="MySwish")
    assert es.MySwish is op and "MySwish" in dir(es) and "MySwish" not in public_ops()
    np.testing.assert_allclose(op(X, beta=2), swish(X, beta=2), rtol=1e-6, strict=True)
    model = ge.jit(lambda x: op(x + 1, beta=2) * 3, dynamic={"x": {0: "n"}}).compile(X)
    assert model.report()["op_counts"]["MySwish"] == 1 and len(model.report()["tasks"]) == 1

    ge.custom_op(lambda x, *, beta: -x, name="MySwish")  # the model keeps the op that it was compiled with
    model.save(tmp_path / "a.om")
    loaded = ge.load(tmp_path / "a.om", trust_code=False)
    assert set(loaded.report()["op_counts"]) <= {"Data", *public_ops()}
    for item in model, loaded:
        np.testing.assert_allclose(item.run([X[:2]])[0], swish(X[:2] + 1, beta=2) * 3, rtol=1e-5, strict=True)


def test_two_ops_of_one_name_keep_their_meanings():
    double, triple = (ge.custom_op(lambda x, k=None, *, by=by: x * by, name="Times") for by in (2, 3))
    ge.custom_op(lambda x: x, name="Times")
    graph = ge.jit(lambda x: double(x) + triple(x)).trace(X)
    np.testing.assert_array_equal(interpret(graph, [X])[0], X * 2 + X * 3)


def test_outputs_optional_inputs_numbers_nesting_and_symbolic_attributes():
    @ge.custom_op
    def Both(x, shift=None, *, rows: int = 1, axes=(0,)):
        return (x if shift is None else x + shift), np.sum(x, axis=axes) / rows

    @ge.custom_op
    def Outer(x):
        return ge.cond(x.sum() > -99, lambda x: Both(x, 0.1, rows=x.shape[0], axes=[0]), lambda x: Both(x), x)

    x = X.astype(np.float64)
    graph = ge.jit(Outer, dynamic={"x": {0: "n"}}).trace(x)
    portable = ge.ops.core.custom.expanded(graph)
    assert not {"Both", "Outer"} & {node.type for node in portable.walk()}
    for shifted, mean in Outer(x), interpret(graph, [x]), interpret(portable, [x]), ge.compile(graph).run([x]):
        np.testing.assert_array_equal(shifted, x + 0.1, strict=True)
        np.testing.assert_allclose(mean, x.mean(0), strict=True)


def test_a_graph_builder_takes_it():
    builder = GraphBuilder("g")
    y = ge.custom_op(swish)(builder.create_input(name="x", shape=[3, 5]))
    np.testing.assert_allclose(interpret(builder.build([y]), [X])[0], swish(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: ge.custom_op(swish, name="Relu"), "Relu is the name of a built-in op"),
        (lambda: ge.custom_op(swish, name="add"), "built-in"),
        (lambda: ge.custom_op(swish, name="Data"), "built-in"),
        (lambda: ge.custom_op(lambda x: x), "cannot be called '<lambda>'"),
        (lambda: ge.custom_op("Swish"), "must be a Python function"),
        (lambda: ge.custom_op(lambda *xs: xs, name="A"), r"takes \*xs"),
        (lambda: ge.custom_op(lambda x, beta=1.0: x, name="A"), r"def A\(x, \*, beta=1.0\)"),
        (lambda: ge.custom_op(swish, onnx="com.example::"), "is not an ONNX op type"),
        (lambda: ge.custom_op(swish)(X, beta="high"), "attribute beta must be float"),
        (lambda: ge.custom_op(swish)(X, gamma=1), r"It takes \(x, beta=\)"),
        (lambda: ge.custom_op(lambda x, *, k: x, name="A")(X, k={}), "attribute k cannot be a dict"),
        (lambda: ge.custom_op(lambda x: None, name="A")(X), "returns nothing"),
        (lambda: ge.custom_kernel(lambda x: None, name="A"), "no parameter left for an output"),
        (lambda: ge.custom_kernel(lambda x, y: None, name="A", outputs=lambda x, *, k: x), "does not fit it"),
        (lambda: ge.custom_kernel(lambda x, y: None, name="A", outputs=lambda x: x.shape)(X), r"returns \(3, 5\)"),
        (lambda: ge.custom_kernel(lambda x, y: None, name="A", outputs=lambda x: [x, x])(X), "describes 2 outputs"),
        (lambda: ge.custom_kernel(lambda x, y: None, name="A", outputs=lambda x: ([-1], "f4"))(X), "negative size"),
    ],
)
def test_mistakes(declare, cause):
    with pytest.raises(ge.GEError, match=cause):
        declare()


@pytest.mark.parametrize(("mistake", "kind"), [("x @ x", errors.ShapeError), ("1 // 0", errors.CustomOpError)])
def test_an_error_in_the_function_names_its_line(plugin, mistake, kind):
    file = plugin(f"@ge.custom_op\ndef Wrong(x):\n    return {mistake}\n")
    with pytest.raises(kind, match=rf"Wrong of f32\[3,5\]: its function failed in {re.escape(str(file))}, line 4"):
        ge.jit(lambda x: es.Wrong(x))(X)


def test_onnx_binding_and_its_hint(plugin):
    model = parse("g (float[3,5] x) => (float[3,5] y) { y = com.example.Scale<by = 3.0>(x) }", domains=DOMAIN)
    with pytest.raises(errors.UnsupportedError, match=r'custom_kernel and onnx="com\.example::Scale"'):
        import_model(model)
    file = plugin("ge.custom_op(lambda x, *, by=1.0: x * by, name='Times', onnx=['Other', 'com.example::Scale'])")
    graph = import_model(model)
    assert [node.type for node in graph.nodes] == ["Data", "Times"]
    np.testing.assert_array_equal(interpret(graph, [X])[0], X * 3)

    plugin("ge.custom_op(lambda x: x, name='Times', onnx='com.example::Scale')")
    with pytest.raises(errors.ArgumentError, match="unexpected keyword argument 'by'"):
        import_model(model)
    file.unlink()
    with pytest.raises(errors.UnsupportedError, match="example::Scale"):
        import_model(model)
    assert not hasattr(es, "Times")


def test_binding_a_standard_op_replaces_its_import_and_takes_its_defaults():
    ge.custom_op(lambda x, *, alpha: np.where(x > 0, x, alpha * x), name="MyLeaky", onnx="ai.onnx::LeakyRelu")
    model = parse("g (float[3,5] x) => (float[3,5] y) { y = LeakyRelu(x) }")
    graph = import_model(model)
    assert graph.nodes[-1].type == "MyLeaky"
    np.testing.assert_allclose(interpret(graph, [X])[0], expected(model, [X])[0], rtol=1e-6)


def test_two_plugins_cannot_define_one_name(plugin):
    for name in "ab":
        plugin("ge.custom_op(lambda x: x, name='Same')", f"{name}.py")
    with pytest.raises(errors.PluginError, match=r"b\.py, line 2: .*a\.py defines the op Same too"):
        plugins.refresh()


def test_defining_an_op_again_retraces():
    function = ge.jit(lambda x: es.Mine(x))
    for body in np.negative, np.abs:
        ge.custom_op(lambda x: body(x), name="Mine")  # noqa: B023
        np.testing.assert_array_equal(function(X), body(X))


def test_a_pass_matches_a_custom_op_and_puts_in_another(plugin):
    plugin("""
        from ge.passes import PatternFusionPass, pattern

        @ge.custom_op
        def Parts(x) -> tuple[np.ndarray[int, int], np.ndarray]:
            return np.maximum(x, 0), np.minimum(x, 0)

        @ge.custom_op
        def Magnitude(x):
            return np.abs(x)

        class JoinParts(PatternFusionPass):
            @pattern
            def difference(self, inputs):
                above, below = Parts(inputs[0])
                return above - below

            def replacement(self, inputs):
                return Magnitude(inputs[0])
    """)
    model = ge.jit(lambda x: np.subtract(*es.Parts(x))).compile(X)
    assert model.report()["op_counts"] == {"Data": 1, "Magnitude": 1}
    np.testing.assert_array_equal(model.run([X])[0], np.abs(X))

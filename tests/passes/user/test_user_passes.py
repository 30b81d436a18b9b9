"""Users' passes within a compilation: registration, stages, the other base classes, and the test aid."""

import logging

import numpy as np
import pytest

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.ops.core.interpreter import interpret
from ge.passes import (
    DecomposePass,
    FusionBasePass,
    PassStage,
    PatternFusionPass,
    pattern,
    register_fusion_pass,
    unregister_fusion_pass,
)
from ge.passes.simplify.folding import fold_ops
from ge.testing import compare_pass
from tests.passes.user.user_passes import apply, array, fusion, op_types, outcome
from tests.tracing import record

X, W = array(2, 3), array(3, 3)
VARIABLE = "ASCEND_GE_PY_PASS_PATH"
PLUGIN = """
from ge.passes import PatternFusionPass, pattern

class Base(PatternFusionPass):
    @pattern
    def negation(self, inputs):
        return -inputs[0]

class Scale(Base):
    def replacement(self, inputs):
        return inputs[0] * {factor}
"""


@pytest.fixture
def register(own_plugins):
    def register(cls, name="Test", **keywords):
        return register_fusion_pass(name=name, **keywords)(cls)

    return register


def counts(function, *arrays, **options):
    return ge.estimate(record(function, *arrays), **options)["op_counts"]


def test_jit_follows_edits_to_a_plugin_and_a_saved_model_needs_none(tmp_path, monkeypatch):
    negate, path = ge.jit(lambda x: -x), tmp_path / "scale.py"
    np.testing.assert_array_equal(negate(X), -X)
    monkeypatch.setenv(VARIABLE, str(path))
    for factor in (2, 3):
        path.write_text(PLUGIN.format(factor=factor))
        for _ in range(2):
            np.testing.assert_array_equal(negate(X), X * factor)
    assert negate.cache_info() == (2, 3)
    assert negate.compile(X).report()["fusion"] == {"Scale": {"matches": 1, "replacements": 1}}
    negate.compile(X).save(tmp_path / "m.om")
    monkeypatch.delenv(VARIABLE)
    np.testing.assert_array_equal(negate(x=X), -X)
    np.testing.assert_array_equal(ge.load(tmp_path / "m.om", trust_code=False).run([X])[0], X * 3)
    assert all("Scale" in ge.load(tmp_path / "m.om", trusts).report()["fusion"] for trusts in (False, True))


def test_jit_follows_registrations(register):
    negate = ge.jit(lambda x: -x)
    np.testing.assert_array_equal(negate(X), -X)
    register(fusion(lambda x: -x[0], lambda x: x[0] * 2))
    np.testing.assert_array_equal(negate(X), X * 2)
    register(fusion(lambda x: -x[0], lambda x: x[0] * 3))
    np.testing.assert_array_equal(negate(X), X * 3)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([PLUGIN.format(factor="(1 / 0)")], r"pass Scale failed in .*0\.py, line 11: ZeroDivisionError"),
        ([PLUGIN.replace("replacement", "replace")], r"pass Scale \(.*0\.py, line 9\) does not define replacement"),
        ([PLUGIN + "    def patterns(self): ..."], r"0\.py, line 9: Scale has both"),
        ([PLUGIN, PLUGIN], r"two passes are named Scale, in .*0\.py and in .*1\.py"),
    ],
)
def test_faulty_plugins(tmp_path, monkeypatch, files, cause):
    for number, text in enumerate(files):
        (tmp_path / f"{number}.py").write_text(text)
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with pytest.raises(ge.GEError, match=cause):
        counts(np.negative, X)


def test_faulty_registrations():
    for arguments, cls in [(("",), object), (("A", "before"), object), ((), object), ((), PatternFusionPass)]:
        with pytest.raises(ge.GEError):
            register_fusion_pass(*arguments)(cls)
    with pytest.raises(ge.GEError, match="no pass named 'A'"):
        unregister_fusion_pass("A")


@pytest.mark.parametrize(
    ("text", "is_on"),
    [
        ("Test:off", False),
        ("Other:off", True),
        ('{"Switch": {"GraphFusion": {"ALL": "off"}}}', False),
        ('{"Switch": {"GraphFusion": {"ALL": "off", "Test": "on"}, "UBFusion": {"ALL": "off"}}}', True),
    ],
)
def test_the_switch_file(register, tmp_path, text, is_on):
    register(fusion(lambda x: x[0] + 0, lambda x: x[0]))
    (tmp_path / "switch.cfg").write_text(text)
    assert ("Add" not in counts(lambda x: -(x + 0), X, fusion_switch_file=tmp_path / "switch.cfg")) == is_on


def test_the_summary_and_the_log(register, caplog):
    register(fusion(lambda x: x[0] + 0, lambda x: x[0]))
    register(fusion(lambda x: -x[0], lambda x: x[0]), name="Idle")
    with caplog.at_level(logging.DEBUG, "ge"):
        report = ge.estimate(record(lambda x: x + 0 + 5 + np.zeros((2, 2, 3), np.float32), X))
    assert report["fusion"] == {"Test": {"matches": 2, "replacements": 1}, "Idle": {"matches": 0, "replacements": 0}}
    assert "pass Test: 2 matched, 1 replaced" in caplog.messages
    assert sum(message.startswith("pass Test declined Add_") for message in caplog.messages) == 2


@pytest.mark.parametrize(("stage", "adds"), [(PassStage.BEFORE_INFER_SHAPE, 1), (PassStage.AFTER_INFER_SHAPE, 0)])
def test_only_the_later_stage_sees_folded_constants_and_shapes(register, stage, adds):
    register(fusion(lambda x: x[0] + 0, lambda x: x[0]), stage=stage)
    builder = GraphBuilder()
    x = builder.create_input(name="x", shape=["n"])
    graph = builder.build([-(x + (es.Cast(es.Size(x), dst_type=np.float32) - 3))])
    assert ge.estimate(graph, input_shape="x:3")["op_counts"].get("Add", 0) == adds


def test_folding_takes_large_weights_but_neither_grows_them_nor_draws_numbers():
    weights = array(60, 50)

    def function(x):
        with x.scope:
            table = es.Transpose(es.Const(value=weights), [1, 0]) * 2
            return table, es.Fill([1000, 1000], 1.0), es.RandomUniform([3], dtype=np.float32, seed=1)

    folded = fold_ops(record(function, X))
    assert op_types(folded) == ["Fill", "RandomUniform"]
    np.testing.assert_array_equal(interpret(folded, [X])[0], weights.T * 2)


def test_options_may_name_nodes_that_a_pass_would_remove(register):
    register(fusion(lambda x: x[0] @ x[1] + x[2], lambda x: es.GEMM(*x, 1, 1)))
    register(fusion(lambda x: x[0] * 1, lambda x: x[0]), name="One")
    graph = record(lambda x, w: (x @ w + x) * 1, X, W)
    model = ge.compile(graph, out_nodes="MatMul_0:0;Mul_0:0", output_type="Mul_0:0:FP16")
    assert [(spec.name, spec.dtype) for spec in model.outputs] == [("MatMul_0", np.float32), ("output_0", np.float16)]
    assert not {"GEMM", "Mul"} & model.report()["op_counts"].keys()
    np.testing.assert_allclose(model.run([X, W])[0], X @ W, rtol=1e-6)


def test_a_variant_for_other_sizes_is_judged_anew(register, tmp_path):
    register(fusion(lambda x: x[0] + x[1] * 0, lambda x: x[0]))
    builder = GraphBuilder()
    x, y = builder.create_input(shape=["n"]), builder.create_input(shape=["n2"])
    model = ge.compile(builder.build([x + y * 0]))
    assert model.report()["fusion"]["Test"]["replacements"] == 1
    np.testing.assert_array_equal(model.run([X[0, :1], X[1]])[0], np.repeat(X[0, 0], 3), strict=True)
    model.save(tmp_path / "m.om")
    with pytest.raises(ge.GEError, match="needs n == n2"):  # the file no longer knows that y gave the size
        ge.load(tmp_path / "m.om").run([X[0, :1], X[1]])


def test_a_replacement_may_assume_that_inputs_are_not_empty(register):
    register(fusion(lambda x: -x[0], lambda x: np.minimum(0 - x[0], (0 - x[0]).max())))
    negate = ge.jit(lambda x: -x, dynamic={"x": {0: "n"}})
    for x, replacements in [(X[0], 1), (X[0, :0], 0)]:
        np.testing.assert_array_equal(negate(x), -x, strict=True)
        assert negate.compile(x).report()["fusion"]["Test"]["replacements"] == replacements
    assert negate.compile(X[0]).run([X[0, :0]])[0].shape == (0,)


def test_sessions_load_plugins(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with ge.Session() as session:
        for factor in (2, 3):
            (tmp_path / "scale.py").write_text(PLUGIN.format(factor=factor))
            session.add_graph(factor, record(np.negative, X))
            np.testing.assert_array_equal(session.run_graph(factor, [X])[0], X * factor)


class ExpandLayerNorm(DecomposePass):
    op_types = ("LayerNorm",)

    def meet_requirements(self, node):
        return node.get_attr("begin_norm_axis") == -1

    def replacement(self, inputs, node):
        x, gamma, beta = inputs
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + node.get_attr("epsilon")) * gamma + beta


@pytest.mark.parametrize(("axis", "used", "reason"), [(-1, 0, ""), (1, 0, "refused"), (-1, 1, "LayerNorm_0:1 is used")])
def test_decomposing_an_op(axis, used, reason):
    def function(x, w):
        return es.LayerNorm(x, w, w, begin_norm_axis=axis, begin_params_axis=-1, epsilon=0.5)[used]

    left, reasons = outcome(ExpandLayerNorm, function, X, W[0])
    assert ("LayerNorm" in left) == bool(reason) and reason in reasons


def whole(run):
    return type("Whole", (FusionBasePass,), {"run": lambda self, graph: run(graph)})


def test_editing_the_whole_graph():
    def run(graph):
        (x,), (y,) = graph.inputs, graph.outputs
        first, second = graph.find("Sin")
        assert graph.users(x) == [first, second] and y.node.type == "Mul"
        assert graph.replace(graph.outputs_of(second), graph.outputs_of(first))
        assert not graph.replace(graph.outputs_of(second), x)
        assert not graph.replace(x, y)
        assert not graph.replace(y, y[0])
        assert graph.replace(x, abs(x)) and graph.replace(y, y + 1)

    graph, tally = apply(whole(run), record(lambda x: np.sin(x) * np.sin(x), X))
    assert op_types(graph) == ["Abs", "Sin", "Mul", "Add"] and (tally.matches, tally.replacements) == (6, 3)
    assert len({node.name for node in graph.nodes}) == len(graph.nodes)
    assert all(word in reason for word, reason in zip(["not in", "cycle", "shape"], tally.declined, strict=True))
    np.testing.assert_allclose(interpret(graph, [-X])[0], np.sin(X) ** 2 + 1, rtol=1e-6)


def test_editing_a_branch():
    def run(graph):
        branch = graph.subgraphs(graph.find("If", "Case")[0])[0]
        branch.replace(branch.outputs[0], es.Square(branch.outputs[0]))

    graph, _ = apply(whole(run), record(lambda x: ge.cond(x[0, 0] > 0, lambda: x + 1, lambda: x), X))
    np.testing.assert_array_equal(interpret(graph, [X])[0], (X + 1) ** 2)


def test_an_edit_to_a_constant_that_decides_a_shape_is_checked():
    def run(graph):
        graph.replace(graph.inputs_of(graph.find("Reshape")[0])[1], np.array([5, 5]))

    with pytest.raises(ge.GEError, match=r"pass Whole failed.*Reshape"):
        apply(whole(run), record(lambda x: es.Reshape(x, [3, 2]), X))


def test_the_test_aid():
    class Careless(PatternFusionPass):
        @pattern
        def add(self, inputs):
            return inputs[0] + 0

        def meet_requirements(self, match):
            return True

        def replacement(self, inputs):
            return inputs[0]

    good = compare_pass(Careless, ge.jit(lambda x: np.log(x + 0) + x), [-X])
    assert good and (good.matches, good.replacements) == (1, 1) and op_types(good.after) == ["Log", "Add"]
    assert str(good).startswith("Careless: 1 matched, 1 replaced; the results agree\n  declined Add_1")
    bad = compare_pass(Careless, record(lambda x, n: [x, x + 0.001, n + 1], X, np.arange(3), symbolic=True))
    assert not bad and [line.split(":")[0] for line in bad.differences] == [
        "output output_1 differs in 6 of 6 elements",
        "output output_2 differs in 3 of 3 elements",
    ]
    assert compare_pass(Careless, record(lambda x: x + 0.001, X), {"x0": X}, tolerance=0.01)
    for arguments in [("Absent", good.before), (Careless, np.sin, [X]), (Careless, good.before, []), (Careless, 3)]:
        with pytest.raises(ge.GEError):
            compare_pass(*arguments)

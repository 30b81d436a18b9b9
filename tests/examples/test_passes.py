"""Each example pass, through `pyatc` on an ONNX model and through `ge.jit`."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ge
from examples.passes import models
from ge.cli.atc import main as pyatc
from ge.es_api import es_all as es
from ge.testing import compare_pass

PLUGINS = Path(models.__file__).with_name("plugins")
VARIABLE = "ASCEND_GE_PY_PASS_PATH"
A, B, C = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(2, 3), (3, 4), (2, 4)])
ZERO, STRICT, GEMM = "PythonAddZeroPass", "PythonAddZeroConstValueMatchPass", "MatMulAddFusionPass"


def add_zero(input_0):
    return es.Relu(input_0 + 0)


def matmul_add(a, b, c):
    return a @ b + c


EXAMPLES = {
    "add_zero": (
        *(ZERO, add_zero, [A], ["ge:Relu"]),
        f"[{ZERO}] matched={ZERO}_add_zero_pattern captured=input_0:0 const_dtype=DT_FLOAT zero=True",
    ),
    "add_zero_strict": (
        *(STRICT, add_zero, [A], ["ge:Relu"]),
        f"[{STRICT}] matched={STRICT}_add_zero_pattern captured=input_0:0",
    ),
    "matmul_add": (GEMM, matmul_add, [A, B, C], ["ge:GEMM"], "_add captured=[a:0, b:0, c:0, "),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUMP_GE_GRAPH", "1")
    models.write(tmp_path)


def dumped(stage):
    (path,) = Path().glob(f"ge_onnx_*_{stage}.pbtxt")
    types = [node.op_type for node in onnx.load(path, format="textproto").graph.node]
    return [name for name in types if name not in ("ge:Data", "ge:Const", "ge:NetOutput")]


def through_pyatc(function, arrays):
    path = f"{function.__name__}.onnx"
    assert pyatc([f"--model={path}", "--framework=5", "--output=model", "--soc_version=Ascend910B1"]) == 0
    session = onnxruntime.InferenceSession(path)
    feed = {item.name: x for item, x in zip(session.get_inputs(), arrays, strict=True)}
    return ge.load("model.om").run(feed)[0], session.run(None, feed)[0]


def through_jit(function, arrays):
    return ge.jit(function)(*arrays), function(*arrays)


@pytest.mark.parametrize("route", [through_pyatc, through_jit])
@pytest.mark.parametrize("example", EXAMPLES)
def test_examples(example, route, monkeypatch, capsys):
    name, function, arrays, left, line = EXAMPLES[example]
    monkeypatch.setenv(VARIABLE, str(PLUGINS / f"{example}.py"))
    np.testing.assert_allclose(*route(function, arrays), rtol=1e-5, strict=True)
    assert "ge:Add" in dumped("PreRunBegin")
    assert dumped("RunCustomPassBeforeInferShape") == dumped("Build") == left
    out = capsys.readouterr().out
    steps = [f"Define {step} for {name}" for step in ("pattern", "MeetRequirements", "replacement")]
    assert [text for text in out.splitlines() if text.startswith("Define")] == steps and line in out
    assert route is through_jit or f"Fusion pass {name}: 1 matched, 1 replaced" in out


@pytest.mark.parametrize("route", [through_pyatc, through_jit])
def test_without_the_plugin_the_add_stays(route):
    np.testing.assert_array_equal(*route(add_zero, [A]))
    assert dumped("PreRunBegin") == dumped("RunCustomPassBeforeInferShape") == ["ge:Add", "ge:Relu"]


@pytest.mark.parametrize(("dtype", "name"), [(np.float64, "DT_DOUBLE"), (np.int32, "DT_INT32")])
def test_add_zero_reads_each_dtype(dtype, name, monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, str(PLUGINS))
    result = compare_pass(ZERO, ge.jit(lambda x: x + 0 + 5), [A.astype(dtype)])
    assert result and (result.matches, result.replacements) == (2, 1)
    out = capsys.readouterr().out
    assert f"const_dtype={name} zero=True" in out and f"const_dtype={name} zero=False" in out


@pytest.mark.parametrize(
    ("name", "function", "arrays", "reason"),
    [
        (ZERO, lambda x: x + np.zeros((2, 3), np.float32), [A[0]], "would change the shape"),
        (GEMM, lambda a, b, c: ((p := a @ b) + c, p), [A, B, C], "as an output of the graph"),
        (GEMM, lambda a, b, c: es.MatMul(a, b, transpose_x2=True) + c, [A, B.T, C], "attribute transpose_x2"),
        (GEMM, matmul_add, [A[None], B, C], "GEMM of f32[1,2,3]"),
        (STRICT, lambda x: x + -0.0, [A], "its value is -0.0, not 0.0"),
        (STRICT, lambda x: x + 0, [np.arange(3, dtype=np.int32)], "has dtype i32, not f32"),
    ],
)
def test_near_misses_keep_their_results_and_are_explained(name, function, arrays, reason, monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, str(PLUGINS / f"{next(k for k, v in EXAMPLES.items() if v[0] == name)}.py"))
    monkeypatch.setenv("ASCEND_GLOBAL_LOG_LEVEL", "0")
    np.testing.assert_allclose(*through_jit(function, arrays), rtol=1e-5, strict=True)
    assert "ge:Add" in dumped("Build")
    (line,) = (text for text in capsys.readouterr().err.splitlines() if f"pass {name} declined Add_0" in text)
    assert reason in line


def test_pyatc_reports_a_faulty_plugin(monkeypatch, capsys):
    Path("bad.py").write_text("import ge\nraise ValueError('no luck')\n")
    monkeypatch.setenv(VARIABLE, "bad.py")
    assert pyatc(["--model=add_zero.onnx", "--framework=5", "--output=model"]) != 0
    assert "bad.py, line 2: ValueError: no luck" in capsys.readouterr().out and not Path("model.om").exists()

import json
import re

import numpy as np
import onnx
import pytest

import ge
from ge.cli import atc
from ge.cli.main import main
from ge.es_api import es_all as es
from tests.frontends.onnx.models import floats, parse

NET = """net (float[n, 4] x) => (float[n, 4] y) <float gain = {100.0}> {
    scaled = Mul(x, gain)
    squared = Mul(scaled, scaled)
    y = Sqrt(squared)
}"""
X = np.array([[0.1234, 0.7, 1.3, 5]], np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(NET), "net.onnx")
    np.save("x.npy", X)
    return tmp_path


def shown(capsys, command):
    capsys.readouterr()
    assert main(["compare", *command.split()]) == 0
    return capsys.readouterr().out


def test_each_layer_has_its_error_and_the_first_overflow_is_marked(folder, capsys):
    text = shown(capsys, "net.onnx x.npy")
    assert re.search(r"squared +Mul +float16 +2.5e\+05 .* FIRST: 1", text)
    assert text.count("FIRST") == 1
    result = json.loads(shown(capsys, "net.onnx x.npy --json"))
    assert [(row["name"], row["overflows"]) for row in result["layers"]] == [("scaled", 0), ("squared", 1), ("y", 1)]
    exact, half = (X * 100).astype(float).ravel(), (X.astype(np.float16) * 100).astype(float).ravel()
    first = result["layers"][0]
    assert first["max_error"] == abs(half - exact).max() > 0
    assert first["relative_error"] == pytest.approx(np.linalg.norm(half - exact) / np.linalg.norm(exact))
    assert (result["first_overflow"], result["outputs"][0]["overflows"]) == ("squared", 1)


def test_keep_dtype_cures_it_and_two_om_files_can_be_compared(folder, capsys):
    (folder / "keep.cfg").write_text("squared\nOpType::Sqrt\n")
    assert "No layer overflows" in shown(capsys, "net.onnx --keep_dtype keep.cfg --input_shape x:64,4")
    for name, flags in {"exact": "", "half": "--precision_mode_v2=fp16", "kept": "--keep_dtype=keep.cfg"}.items():
        flags += " --precision_mode=force_fp16" * (name == "kept")
        assert atc.main(f"--model=net.onnx --output={name} {flags}".split()) == 0
    (folder / "keep.cfg").unlink()
    assert "first overflow is in squared" in shown(capsys, "half.om x.npy --reference exact.om")
    assert "first overflow is in squared" in shown(capsys, "exact.om x.npy")
    assert "No layer overflows" in shown(capsys, "kept.om x.npy --reference exact.om")
    assert main(["compare", "half.om"]) == 1
    assert "converted with force_fp16" in capsys.readouterr().err


def compared(function, *arrays):
    models = (ge.jit(function, precision_mode=mode).compile(*arrays) for mode in ("origin", "force_fp16"))
    return ge.compare(*models, arrays)


def test_a_mask_is_neither_an_error_nor_an_overflow():
    result = compared(lambda x, mask: es.SoftmaxV2(x * -20 + (1 - mask) * -1e30), X, np.float32([[1, 1, 0, 0]]))
    assert result["first_overflow"] is None
    assert max(row["relative_error"] for row in result["layers"]) < 1e-3
    assert compared(lambda x: x * x * -x, 1000 * X[:, 3:])["layers"][-1]["overflows"] == 1


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision"])
def test_an_onnx_node_is_one_layer_whatever_is_cast_inside_it(mode):
    net = parse(
        "g (float[3, 2, 2] x, float[1, 15, 2] w, float[1, 15, 5] r) => (float[1, 1, 1, 1] y)"
        "{ h = GRU<hidden_size = 5>(x, w, r) y = ReduceL2(h) }"
    )
    inputs = [floats(3, 2, 2), floats(1, 15, 2), floats(1, 15, 5)]
    result = ge.compare(ge.compile(net), ge.compile(net, precision_mode=mode), inputs)
    assert [(row["name"], row["shape"]) for row in result["layers"]] == [("h", [3, 1, 2, 5]), ("y", [1, 1, 1, 1])]
    assert all(0 < row["relative_error"] < 3e-3 for row in result["layers"])


def test_a_run_that_fails_still_shows_the_layers_before():
    result = compared(lambda x: x[0, (x * 20000 / 20000 > 6).astype(np.int64) * 9], X)
    assert (result["first_overflow"], result["outputs"]) == ("Mul_0", [])
    assert "9" in result["failure"]


def test_models_that_differ_in_more_than_precision_are_refused():
    model = ge.jit(lambda x: x).compile(X)
    with pytest.raises(ge.GEError, match="differ in their inputs"):
        ge.compare(model, ge.jit(lambda x: x).compile(X.T), [X])
    with pytest.raises(ge.GEError, match="takes two models"):
        ge.compare("net.onnx", model, [X])

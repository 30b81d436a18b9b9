import json

import numpy as np
import pytest

import ge
from ge.cli.main import main
from tests.frontends.onnx.models import parse
from tests.profiling import models


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved(models.branches(), "net.onnx")
    return tmp_path


def shown(capsys, command):
    assert main(["profile", *command.split(), "--loop", "2"]) == 0
    return capsys.readouterr().out


def test_it_prints_a_summary_and_writes_a_page_and_a_trace(folder, capsys):
    text = shown(capsys, "net.onnx -o out/new --top 20")
    estimated, measured = text.split("Measured on the host CPU")
    assert "on random inputs" in estimated
    assert "Estimated on Ascend910B1" in estimated
    assert "not measured (low " in estimated
    assert "estimated" not in measured
    assert "</script><b>" in estimated
    assert "\x1b" not in text
    assert json.loads((folder / "out/new/net.trace.json").read_text())["traceEvents"]
    page = (folder / "out/new/net.profile.html").read_text()
    assert page.count("</script>") == 2
    assert "<b>" not in page


def test_an_om_file_takes_other_sizes_and_another_chip(capsys):
    ge.compile("net.onnx").save("net.om")
    profile = json.loads(shown(capsys, "net.om --input_shape x:512,64 --soc_version 310p3 --json"))
    assert profile["inputs"][0]["shape"] == [512, 64]
    assert profile["measured"]["runs"] == 2
    expected = ge.estimate("net.onnx", input_shape="x:512,64", soc_version="Ascend310P3")
    assert profile["estimated"]["us"] == expected["estimated_us"]
    assert [profile["estimated"][key] for key in ("low_us", "high_us")] == [expected["low_us"], expected["high_us"]]


def test_a_model_whose_structure_depends_on_its_inputs_takes_them_from_files(capsys):
    text = "net (float[2, 3] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum(x, axes) }"
    models.saved(parse(text), "sum.onnx")
    np.savez("given.npz", x=np.ones((2, 3), np.float32), axes=[1])
    profile = json.loads(shown(capsys, "sum.onnx given.npz --json"))
    assert not profile["has_random_inputs"]
    assert [task["type"] for task in profile["measured"]["tasks"]] == ["ReduceSum"]


def test_a_model_may_have_no_tasks(capsys):
    models.saved(parse("net (float[0] x) => (float[0] y) { y = Identity(x) }"), "none.onnx")
    assert "workspace 0 B" in shown(capsys, "none.onnx")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("missing.om", "cannot read missing.om"),
        ("net.onnx --soc_version 911", "The choices are"),
        ("net.om --precision_mode force_fp16", "was settled when net.om was converted"),
        ("net.onnx net.onnx", "takes 4 inputs"),
        ("net.onnx -o net.onnx --loop 1", "cannot write net.onnx"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(folder, capsys, command, message):
    assert main(["profile", *command.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in folder.iterdir()] == ["net.onnx"]

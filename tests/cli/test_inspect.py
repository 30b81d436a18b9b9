import json
import re

import onnx
import onnx.parser

import ge
from ge.cli.main import main
from ge.es_api import GraphBuilder
from ge.offline_compile import GraphWithOptions, bundle_build_model, bundle_save_model
from tests.model.saved import WEIGHT, linear_graph, save_linear


def shown(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_a_model_is_shown_as_tables_or_as_json(tmp_path, capsys):
    path = save_linear(tmp_path / "m.om", WEIGHT, soc_version="Ascend310P3")
    text = shown(capsys, "inspect", path)
    for row in (r"x +float32 +\[batch, 20\]", "soc_version +Ascend310P3", "MatMul +1", "cube", r"weights +[\d.]+ KiB"):
        assert re.search(row, text)
    described = json.loads(shown(capsys, "inspect", path, "--json", "--input_shape", "x:2,20"))
    assert described["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["batch", 20]}]
    assert described.items() >= ge.load(path).report("x:2,20").items()


def test_a_bundle_shows_each_member(tmp_path, capsys):
    bundle_save_model(tmp_path / "b", bundle_build_model([GraphWithOptions(linear_graph(WEIGHT, n)) for n in "pq"]))
    assert re.findall(r"Model (\w)", shown(capsys, "inspect", tmp_path / "b.om")) == ["p", "q"]
    members = json.loads(shown(capsys, "inspect", tmp_path / "b.om", "--json"))["models"]
    assert [member["name"] for member in members] == ["p", "q"]


def test_an_onnx_file_is_compiled_first(tmp_path, capsys):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert json.loads(shown(capsys, "inspect", tmp_path / "m.onnx", "--json"))["op_counts"]["Relu"] == 1


def test_an_onnx_file_that_atc_would_refuse_is_refused_alike(tmp_path, capsys):
    text = "g (float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text), tmp_path / "m.onnx")
    assert main(["inspect", str(tmp_path / "m.onnx")]) == 1
    assert "make such an input a constant" in capsys.readouterr().err


def test_names_are_text_and_never_markup(tmp_path, capsys):
    builder = GraphBuilder("[/bold]")
    ge.compile(builder.build({":smile:\x1b[2J": -builder.create_input(name="[red]x", shape=[2])})).save(tmp_path / "m")
    for command in ("inspect", "run"):
        text = shown(capsys, command, tmp_path / "m")
        assert "[red]x" in text
        assert r":smile:\x1b[2J" in text

"""Bad input gets a quick error that names its cause. Caps on memory and time need a process of their own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.errors import FormatError, OutOfMemoryError
from ge.frontends.tensorflow.freezing import freeze
from ge.options import Options
from ge.support import limits
from ge.support.imports import MissingExtraError
from tests.marks import LACKS_ONNXRUNTIME
from tests.model.saved import WEIGHT, rewrite, save_linear
from tests.model.stored import path_of
from tests.readers import beyond

ROOT = Path(__file__).parents[2]
LIMITS = [item for item in vars(limits).values() if isinstance(item, limits.Limit)]


def output_of(module, *arguments):
    done = subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_campaign(readers, cases):
    lines = output_of("tests.readers.campaign", *readers, f"--cases={cases}").splitlines()
    for reader, line in zip(readers, lines, strict=True):
        assert re.fullmatch(rf"{reader}: \d+ read, [1-9]\d* refused, 0 faults", line)


def test_damaged_input_is_read_or_refused():
    readers = "om_bytes om_manifest atc_flags config_files option_values run_inputs checkpoint onnx_model"
    check_campaign([*readers.split(), "tensorflow_graph"], cases=30)


@pytest.mark.skipif(LACKS_ONNXRUNTIME, reason="it judges the trees")
def test_damaged_weights_trees_and_calls_of_passes_are_read_rightly_or_refused():
    check_campaign(["gguf_file", "tree_ensemble", "pass_table"], cases=200)


def test_a_damaged_cache_is_made_again():
    assert output_of("tests.readers.campaign", "model_cache", "--cases=15").endswith("15 read, 0 refused, 0 faults\n")


@pytest.mark.models
def test_damaged_chat_files_node_tests_and_libraries_are_read_or_refused():
    check_campaign(["chat", "onnx_suite", "pass_library"], cases=20)


def test_past_each_limit_is_refused_within_the_caps():
    refusals = json.loads(output_of("tests.readers.beyond"))
    assert len(refusals) == len(LIMITS)
    for limit, causes in refusals.items():
        assert [cause for cause in causes if f"more than {limit}" not in cause] == []


def test_up_to_the_limits_is_accepted(tmp_path):
    ge.compile(beyond.branches(limits.SUBGRAPH_NESTING.most)).save(tmp_path / "deep.om")
    assert ge.load(tmp_path / "deep.om", trust_code=False).run([2.0]) == [3]
    assert beyond.onnx_calls(limits.CALL_NESTING.most, 1)["op_counts"]["Neg"] == 1
    deep = beyond.nested(lambda x: [x], limits.DATA_NESTING.most, np.float32(1))
    assert ge.jit(lambda x: x)(deep) == deep


def test_a_large_number_in_a_small_model_allocates_nothing():
    body = "b () => () {}"
    with pytest.raises(FormatError, match="num_scan_inputs is 1099511627776, but there are 1 inputs"):
        beyond.onnx_graph("(float[2] x) => (y)", f"y = Scan<num_scan_inputs = {beyond.HUGE}, body = {body}>(x)")
    with pytest.raises(OutOfMemoryError, match="but Ascend910B1 has"):
        beyond.onnx_graph(f"(float[{beyond.HUGE}, 1, 1] x) => (y, at)", "y, at = MaxPool<kernel_shape = [1]>(x)")
    long = ge.jit(lambda x: np.arange(7, -(2**22), -3, like=x)[::1000])(np.ones(1))
    np.testing.assert_array_equal(long, np.arange(7, -(2**22), -3)[::1000], strict=True)


def test_a_tensor_where_a_dtype_belongs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensor = {"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 2}]}}}
    with pytest.raises(FormatError, match="input y has no type"):
        y = {"name": "y", "op": "Placeholder", "attr": beyond.attributes(dtype=tensor)}
        beyond.tensorflow_graph(y, {"name": "z", "op": "Neg", "input": ["y"]})


def test_the_page_lists_every_limit():
    powers = {2**62 - 1: "2⁶² \N{MINUS SIGN} 1", 2**31: "2³¹", 2**20: "2²⁰"}
    rows = re.findall(r"^\|.*\| (.+) \| `(\w+)` \|$", (ROOT / "docs" / "limits.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(rows) == sorted((powers.get(most, f"{most:,}"), error.__name__) for most, _, error in LIMITS)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g["nodes"][2].update(name=5), r"models\[0\]\.graph\.nodes\[2\]\.name is 5, not text"),
        (lambda g: g["nodes"][2]["inputs"].update(x1=-1), r"inputs\.x1 is -1, not a number from 0 up"),
        (lambda g: g["nodes"][2]["inputs"].update(x1=2), "value 2 is used where only 2 are defined"),
        (lambda g: g["nodes"][2]["inputs"].update(x1=[0]), "x1 of node .* must not be a list"),
        (lambda g: g["nodes"][2]["inputs"].pop("x2"), "has no x2"),
        (lambda g: g["nodes"][1].update(name="x"), "two inputs have one name"),
        (lambda g: g["nodes"][1].update(outputs=[["int8", ["m"]]]), "Add of f32.* dtypes differ"),
        (lambda g: g["nodes"][2].update(outputs=[["int8", ["n"]]]), r"stated to be i8\[n\], but its ops give f32"),
        (lambda g: g["guards"][0].update(margin="ghost"), "no input has the size ghost"),
        (lambda g: g["guards"][0].update(margin="?5", implied=False), "which no output has"),
        (lambda g: g["inputs"].pop(), "are not its Data nodes"),
        (lambda g: g["output_names"].pop(), "1 outputs, and 0 names"),
        (lambda g: g.pop("hints"), "graph has no hints"),
    ],
)
def test_a_malformed_manifest_is_refused_by_its_fault(edit, message, tmp_path):
    (path := tmp_path / "m.om").write_bytes(path_of("broadcast").read_bytes())
    rewrite(path, lambda manifest, _: edit(manifest["models"][0]["graph"]))
    with pytest.raises(FormatError, match=rf"m\.om is malformed: .*{message}"):
        ge.load(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("sizes", '["*", 1, "m"]', '["*", "?1", "m"]', r"uses the size \?1 before any output has it"),
        ("custom", '"shape": [3544]', '"shape": [0]', "RunningPeak is empty"),
        ("custom", '{"code": 0}', "0.5", "has no code"),
    ],
)
def test_faults_that_only_the_compiler_would_meet_are_refused(name, old, new, message, tmp_path):
    (path := tmp_path / "m.om").write_bytes(path_of(name).read_bytes())
    rewrite(path, lambda manifest, _: manifest.update(json.loads(json.dumps(manifest).replace(old, new))))
    with pytest.raises(FormatError, match=message):
        ge.load(path, trust_code=True)


def test_code_is_not_run_under_an_edited_manifest(tmp_path):
    path = save_linear(tmp_path / "m.om", WEIGHT)
    rewrite(path, lambda manifest, _: manifest["models"][0]["graph"]["nodes"][-1]["attrs"].update(transpose_x2=True))
    np.testing.assert_array_equal(ge.load(path).run([np.eye(20, dtype=np.float32)])[0], WEIGHT.T)


def test_a_missing_tensorflow_is_named_like_any_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[tensorflow\]"'):
        freeze(object(), Options())

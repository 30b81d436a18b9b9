"""Config files as editors save them, and paths with spaces and Chinese characters."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import acl
import ge
from ge.cli.atc import main as atc
from ge.cli.main import main as ge_command
from ge.options import Options
from ge.support import plugins
from ge.zoo.checkpoint import Checkpoint
from tests.acl.scripts import ok
from tests.frontends.onnx.models import floats, parse
from tests.readers import samples
from tests.zoo import checkpoints

SAVED_AS = {
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "a stray nul": lambda text: f"{text}\0".encode(),
    "spaces": lambda text: text.replace("\n", " \t\n\n  ").encode(),
    "comments": lambda text: ("# 说明: {a}\n" + text.replace("\n", '  # "why", [b]\n')).encode(),
}


def options_of(option, contents, tmp_path):
    (path := tmp_path / "配置 文件.cfg").write_bytes(contents)
    return Options.parse({option: path})


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_config_file_reads_as_a_clean_one(save, tmp_path):
    for option, text in samples.CONFIGS:
        assert options_of(option, save(text), tmp_path) == options_of(option, text.encode(), tmp_path) != Options()


def test_op_types_may_be_in_any_case(tmp_path):
    assert options_of("keep_dtype", b"optype::exp\nOPTYPE::CONV2D", tmp_path).keep_dtype == (
        "OpType::Exp",
        "OpType::Conv2D",
    )
    assert options_of("modify_mixlist", json.dumps(samples.MIXLIST).upper().encode(), tmp_path) == Options.parse(
        {"modify_mixlist": samples.MIXLIST}
    )


def test_json_may_have_comments_and_trailing_commas(tmp_path):
    text = b'/* two\nlines */ {"Black-List": {"to-add": ["Add", // why\n "a#b//c",],},}'
    assert options_of("modify_mixlist", text, tmp_path).modify_mixlist == {"black-list": {"to-add": ("Add", "a#b//c")}}
    with pytest.raises(ge.GEError, match="line 3"):
        options_of("modify_mixlist", text.replace(b",],", b"?"), tmp_path)
    assert options_of("keep_dtype", b"Conv#1 # why", tmp_path).keep_dtype == ("Conv#1",)


@pytest.mark.parametrize("name", ["crlf and bom", "utf-16"])
def test_text_graphs_and_checkpoints_read_as_clean_ones(name, tmp_path):
    (tmp_path / "m.pbtxt").write_bytes(SAVED_AS[name](samples.GRAPH_TEXT))
    assert ge.compile(tmp_path / "m.pbtxt").run([np.ones((2, 4), np.float32)])[0].tolist() == [4, 9, 9, 9]
    (tmp_path / "config.json").write_bytes(SAVED_AS[name](json.dumps(checkpoints.CONFIG, indent=1)))
    assert Checkpoint(tmp_path).settings("config.json").values == checkpoints.CONFIG


PLUGIN = """import ge

@ge.custom_op(onnx="local::Halve")
def Halve(x):
    return x / 2  # 一半
"""
# The second is as an archive from Chinese Windows unpacks: its bytes are GBK.
NAMES = {"utf-8": "我的 模型 (1)", "gbk": os.fsdecode("我的 模型".encode("gbk"))}


@pytest.fixture(params=NAMES.values(), ids=NAMES)
def stem(request, tmp_path, monkeypatch, own_plugins):
    """An odd name in a folder of that name, as are the plug-in, the kernel cache and the dumps."""
    (folder := tmp_path / request.param).mkdir()
    stem = str(folder / request.param)
    Path(f"{stem}.py").write_bytes(PLUGIN.replace("\n", "\r\n").encode("utf-8-sig"))
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        patch.setenv(plugins.VARIABLE, f"{stem}.py")
        patch.setenv("GE_CACHE_DIR", f"{stem} cache")
        patch.setenv("DUMP_GE_GRAPH", "1")
        patch.setenv("DUMP_GRAPH_PATH", f"{stem} dumps")
        yield stem


def test_odd_paths_work_everywhere(stem, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))  # a terminal that cannot show them
    folder, weight, x = Path(stem).parent, floats(20, 20), floats(2, 20)
    model = parse("g (float[2,20] x) => (y) { [product] p = MatMul(x, w) y = local.Halve(p) }", domains=', "local": 1')
    model.graph.initializer.append(tensor := onnx.numpy_helper.from_array(weight, "w"))
    (folder / "权重 数据.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "权重 数据.bin")
    model.graph.initializer[0].ClearField("raw_data")
    Path(f"{stem}.onnx").write_bytes(model.SerializeToString())
    Path(f"{stem}.cfg").write_text("ALL:on")
    np.save(f"{stem}.npy", x)

    convert = [f"--model={stem}.onnx", f"--output={stem}", f"--fusion_switch_file={stem}.cfg", "--external_weight=1"]
    assert atc([*convert, f"--check_report={stem} check.json", "--display_model_info=1"]) == 0
    assert atc(["--mode=1", "--om", f"{stem}.om", "--json", f"{stem}.json"]) == 0
    for command in (
        ["run", f"{stem}.om", f"{stem}.npy", "--output", f"{stem} out", "--output_dirname=结果 1", "--outfmt=NPY"],
        ["inspect", f"{stem}.om"],
        ["inspect", f"{stem}.onnx", "--json"],
        ["profile", f"{stem}.om", f"{stem}.npy", "--output", f"{stem} out", "--loop=1"],
        ["compare", f"{stem}.onnx", f"{stem}.npy"],
        ["gen-es", f"{stem}.py", "--output", f"{stem} out"],
    ):
        assert ge_command(command) == 0, command

    out, name = Path(f"{stem} out"), Path(stem).name
    np.testing.assert_allclose(np.load(out / "结果 1" / f"{name}_0.npy"), x @ weight / 2, atol=1e-5)
    np.testing.assert_allclose(ge.load(os.fsencode(f"{stem}.om"), False).run([x])[0], x @ weight / 2, atol=1e-5)
    assert (out / f"{name}.profile.html").stat().st_size
    with zipfile.ZipFile(next(out.glob("*.whl"))) as wheel:
        assert any(b"def Halve" in wheel.read(item) for item in wheel.namelist())
    assert all(any(place.iterdir()) for place in (folder / "weight", Path(f"{stem} dumps")))

    ok(acl.init())
    try:
        ok(acl.rt.set_device(0))
        ok(acl.mdl.unload(ok(acl.mdl.load_from_file(f"{stem}.om"))))
    finally:
        acl.rt.reset_device(0)
        acl.finalize()

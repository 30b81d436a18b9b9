import json
import os
import platform
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import ge
from ge import compiler
from ge.cli.atc import main
from ge.options.flags import FLAGS

START = "ATC start working now, please wait for a moment."
SUCCESS = "ATC run success, welcome to the next use."
FAILURE = "ATC run failed, Please check the detail log, Try 'atc --help' for more information"
CONVERT = ["--model=net.onnx", "--framework=5", "--output=net", "--soc_version=Ascend310P3"]
STATIC = [*CONVERT, "--input_shape=image:1,3,4,4"]

NET = """<ir_version: 8, opset_import: ["": 17]>
net (float[batch, 3, 4, 4] image) => (float[batch, 2, 4, 4] scores) {
    [Conv_0] features = Conv(image, w)
    [Norm_1] normal = BatchNormalization(features, v, v, v, v)
    [Relu_2] scores = Relu(normal)
}"""


def save_net(path, text=NET):
    model, rng = parser.parse_model(text), np.random.default_rng(0)
    weights = {"w": rng.standard_normal((2, 3, 1, 1)), "v": np.array([0.5, 2])}
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(x), name) for name, x in weights.items())
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ASCEND_GLOBAL_LOG_LEVEL", raising=False)
    save_net("net.onnx")


@pytest.fixture
def succeeds(capsys):
    def run(*arguments):
        status, (out, err) = main(arguments), capsys.readouterr()
        lines = out.splitlines()
        assert (status, lines[0], lines[-1]) == (0, START, SUCCESS), out
        return "\n".join(lines[1:-1]), err

    return run


@pytest.fixture
def fails(capsys):
    def run(*arguments, status=255):
        assert main(arguments) == status
        out, err = capsys.readouterr()
        start, failure, detail = out.split("\n", 2)
        assert (start, failure, err) == (START, FAILURE, "")
        return detail

    return run


def images(batch):
    return np.random.default_rng(batch).standard_normal((batch, 3, 4, 4), np.float32)


def expected(x):
    return onnxruntime.InferenceSession("net.onnx").run(None, {"image": x})[0]


def check(path, batch):
    np.testing.assert_allclose(ge.load(path).run([images(batch)])[0], expected(images(batch)), atol=1e-5)


def written():
    return sorted(str(path) for path in Path().rglob("*") if path.name != "net.onnx")


def test_a_command_in_every_spelling(succeeds):
    arguments = ["--model", "net.onnx", "-framework=5", " ", "--output=other", " --output", "out/模型 1.v2"]
    arguments += ["--input-shape=image:2,3,4,4", "--enable_single_stream", "--input_format", "NCHW"]
    arguments += ["--log=error", "--enable_small_channel=1", "--input_fp16_nodes=", "--soc_version=Ascend310"]
    assert succeeds(*arguments) == ("", "")
    assert written() == ["out", "out/模型 1.v2.om"]
    check("out/模型 1.v2.om", 2)
    options = ge.load("out/模型 1.v2.om").options
    assert (options.soc_version, options.enable_single_stream) == ("Ascend310", True)


@pytest.mark.parametrize(
    ("arguments", "cpu"),
    [([], platform.machine()), (["--input_shape=image:[1~4,3,4,4]", "--host_env_cpu=aarch64"], "aarch64")],
)
def test_a_dynamic_shape_model_gets_both_names(succeeds, arguments, cpu):
    succeeds(*CONVERT, *arguments)
    assert written() == ["net.om", f"net_linux_{cpu}.om"]
    for batch, path in enumerate(written(), 2):
        check(path, batch)


def test_gears_with_aipp_outlive_their_file(succeeds):
    Path("aipp.cfg").write_text("aipp_op { aipp_mode: static input_format: RGB888_U8 var_reci_chn_1: 0.25 }")
    succeeds(*CONVERT, "--input_shape=image:-1,3,4,4", "--dynamic_batch_size=1,4", "--insert_op_conf=aipp.cfg")
    os.remove("aipp.cfg")
    assert written() == ["net.om"]
    data = np.random.default_rng(0).integers(0, 256, (4, 4, 4, 3), np.uint8)
    reference = expected((data * np.float32([1, 0.25, 1])).transpose(0, 3, 1, 2))
    for trust_code in (True, False):
        np.testing.assert_allclose(ge.load("net.om", trust_code).run([data])[0], reference, rtol=1e-5, atol=1e-4)


def test_out_nodes_and_types(succeeds):
    succeeds(*STATIC, "--out_nodes=Relu_2:0;Conv_0:0", "--output_type=Relu_2:0:FP16", "--input_fp16_nodes=image")
    model, x = ge.load("net.om"), images(1).astype(np.float16)
    assert [value.node.name for value in model.outline.outputs] == ["Relu_2", "Conv_0"]
    scores, features = model.run([x])
    assert (scores.dtype, features.dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(scores, expected(np.float32(x)), rtol=1e-3, atol=1e-5)


def test_the_fusion_switch_keeps_the_batch_norm(succeeds):
    Path("switch.cfg").write_text("NoSuchPass:off\nConvBatchnormFusionPass:off\n")
    for arguments, count in (([], 0), (["--fusion_switch_file=switch.cfg"], 1)):
        succeeds(*STATIC, *arguments)
        assert ge.load("net.om").report()["op_counts"].get("BNInfer", 0) == count


def test_external_weights(succeeds):
    save_net("net.onnx", NET.replace("Relu(normal)", "Mul(normal, big)"))
    model = onnx.load("net.onnx")
    model.graph.initializer.append(numpy_helper.from_array(images(400).reshape(-1, 2, 4, 4), "big"))
    onnx.save(model, "net.onnx")
    succeeds(*STATIC, "--external_weight=1", "--output=out/net")
    assert list(Path("out/weight").iterdir())
    np.testing.assert_allclose(ge.load("out/net.om").run([images(1)])[0], expected(images(1)), atol=1e-4)


def test_modes_1_and_6(succeeds):
    shown, _ = succeeds(*STATIC, "--display_model_info=1")
    assert "Ascend310P3" in shown
    assert succeeds("--mode=6", "--om=net.om")[0] == shown
    for source, has_norm in ((["--om=net.om"], False), (["--om=net.onnx", "--framework=5"], True)):
        succeeds("--mode=1", "--json=dump/net.json", *source)
        ops = {op["type"]: op for op in json.loads(Path("dump/net.json").read_text())["graph"][0]["op"]}
        assert ("BNInfer" in ops) == has_norm
        assert "strides" in [attr["key"] for attr in ops["Conv2D"]["attr"]]
        assert ops["Conv2D"]["name"] == ("Conv_0" if has_norm else "Norm_1")


def test_mode_3_reports_and_converts_nothing(succeeds, fails):
    succeeds(*CONVERT, "--mode=3")
    assert written() == ["check_result.json"]
    assert json.loads(Path("check_result.json").read_text())["result"] == "success"
    save_net("net.onnx", NET.replace("Relu(", "Mystery("))
    for mode in "03":
        detail = fails(*CONVERT, f"--mode={mode}", f"--check_report={mode}.json")
        assert detail.startswith("E19010: ")
        assert "Mystery" in detail
        report = json.loads(Path(f"{mode}.json").read_text())
        assert report["result"] == "failed"
        assert report["op"] == [{"name": "Relu_2", "type": "Mystery", "result": "failed"}]


def test_log_levels(succeeds):
    relative = [*STATIC, "--soc_version=Ascend710"]
    assert succeeds(*relative)[1].startswith("[WARNING] GE: Ascend710 is emulated as Ascend310P3")
    assert "[INFO] GE: built net" in succeeds(*relative, "--log=info")[1]
    assert succeeds(*relative, "--log=null")[1] == ""
    assert "ASCEND_GLOBAL_LOG_LEVEL" not in os.environ


@pytest.mark.parametrize(
    ("arguments", "detail"),
    [
        (["--input_shap=x:1"], "E10001: there is no option input_shap. Did you mean input_shape?"),
        (["--output"], "E10001: --output has no value"),
        (["--output="], "E10001: --output is required"),
        (["--output=out/"], "E10001: --output=out/ names a folder"),
        (["--dynamic_batch_size=1,", "2"], "E10001: '2' is not a flag"),
        (["--framework=3"], "E10003: net.onnx is an ONNX model, not a TensorFlow graph"),
        (["--precision_mode_v2=cube_hif8"], "E10001: precision_mode_v2=cube_hif8 is not supported"),
        (["--mode=5"], "E10001: mode=5 is not supported"),
        (["--input_shape=image:-1,3,4,4", "--dynamic_batch_size=2"], "E10035: "),
        (["--input_shape_range=image:[4~1,3,4,4]"], "E10048: "),
        (["--input_shape=imgae:1,3,4,4"], "E10003: the model has no input 'imgae'. Its inputs are image."),
        (["--model=absent.onnx"], "E10003: there is no file absent.onnx"),
        (["--insert_op_conf=net.onnx"], "E10001: net.onnx, line 1: expected aipp_op"),
        (["--model=absent.onnx", "--output=net.onnx/net"], "E10003: cannot write net.onnx/net.om: Not a directory"),
        (["--mode=1", "--om=net.onnx", "--json=net.onnx"], "E10003: cannot write net.onnx: it is the model"),
        (["--mode=6", "--om=net.onnx"], "E10003: net.onnx"),
    ],
)
def test_a_failure_gives_a_code_and_writes_nothing(fails, arguments, detail):
    assert fails(*CONVERT, *arguments).startswith(detail)
    assert written() == []


@pytest.mark.parametrize(
    ("error", "status", "detail"),
    [(KeyboardInterrupt(), 130, "E19999: interrupted"), (IndexError("oops"), 255, "E19999: internal error")],
)
@pytest.mark.parametrize("place", [(compiler, "build"), (os, "fsync")])
def test_a_conversion_that_stops_leaves_the_old_output(fails, monkeypatch, place, error, status, detail):
    def stop(*arguments):
        raise error

    Path("net.om").write_bytes(b"old")
    monkeypatch.setattr(*place, stop)
    assert fails(*STATIC, status=status).startswith(detail)
    assert (written(), Path("net.om").read_bytes()) == (["net.om"], b"old")


def test_a_conversion_that_is_killed_while_writing_leaves_the_old_output():
    Path("net.om").write_bytes(b"old")
    script = "import os; from ge.cli.atc import main; os.fsync = lambda _: os.kill(os.getpid(), 9); main()"
    assert subprocess.run([sys.executable, "-c", script, *STATIC], capture_output=True).returncode == -signal.SIGKILL
    assert Path("net.om").read_bytes() == b"old"


def test_a_terminal_gets_a_progress_bar():
    shown, (ours, theirs) = b"", pty.openpty()
    command = [sys.executable, "-m", "ge.cli.atc", *STATIC]
    with (
        subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as process,
        open(ours, "rb", 0) as terminal,
    ):
        os.close(theirs)
        while SUCCESS.encode() not in shown:
            shown += terminal.read(4096)
        process.wait()  # before the terminal closes under its last line
    assert process.returncode == 0
    assert b"Saving" in shown


@pytest.mark.parametrize("flag", ["--help", "--h", "-h"])
def test_help_and_the_manual_list_every_flag(flag, capsys, pytestconfig):
    assert main([flag]) == 0
    text, manual = capsys.readouterr().out, (pytestconfig.rootpath / "docs/atc.md").read_text()
    assert all(f"--{name}" in text for name in FLAGS)
    assert [name for name, item in FLAGS.items() if item.help and f"`{name}`" not in manual] == []

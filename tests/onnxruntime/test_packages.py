"""Real packages and files, unchanged, against their results on ONNX Runtime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ge.onnxruntime

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[2]
VENV = ROOT / os.environ.get("PACKAGES_VENV", ".venv-packages")  # which `make test-models` builds
PROGRAMS = Path(__file__).with_name("package_programs.py")


def results(engine, name, folder, *arguments):
    path, output = (ROOT, VENV / "oracle")[engine == "onnxruntime"], folder / f"{name} on {engine}.npz"
    switch = ["-m", engine] * (engine != "onnxruntime")
    command = [VENV / "bin/python", *switch, PROGRAMS, name, output, *arguments]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(path)}, cwd=folder, text=True)
    assert printed.split()[-1] == engine
    return output


def test_onnx_runtime_is_not_installed_there(tmp_path):
    script = "import importlib.util; assert not importlib.util.find_spec('onnxruntime')"
    subprocess.run([VENV / "bin/python", "-I", "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("silero", 1e-4), ("rapidocr", 1e-3), ("piper", 2e-3), ("fastembed", 1e-5)]
)
def test_a_package(name, tolerance, tmp_path):
    arguments = [results("onnxruntime", "piper", tmp_path)] if name == "silero" else []
    ours = np.load(results("ge.onnxruntime", name, tmp_path, *arguments))
    theirs = np.load(results("onnxruntime", name, tmp_path, *arguments))
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        assert expected.size >= 3, key
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours[key], expected, 0, tolerance, err_msg=key, strict=True)
        else:
            np.testing.assert_array_equal(ours[key], expected, key, strict=True)


def kokoro(name, op_type, *engines):
    """Each engine's waveform, and what goes into the first node of `op_type`."""
    from huggingface_hub import hf_hub_download

    proto = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}.onnx"))
    inner = next(node.input[0] for node in proto.graph.node if node.op_type == op_type)
    proto.graph.output.append(onnx.helper.make_tensor_value_info(inner, onnx.TensorProto.FLOAT, None))
    feed = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": np.random.default_rng(0).standard_normal((1, 256), np.float32) / 20,
        "speed": np.ones(1, np.float32),
    }
    return [ort.InferenceSession(proto.SerializeToString()).run(None, feed) for ort in engines]


def test_kokoro():
    """The phase of a silent frequency is rounding noise, and reaches the waveform. So the signal before is compared."""
    (waveform, signal), (their_waveform, their_signal) = kokoro("model", "STFT", ge.onnxruntime, onnxruntime)
    np.testing.assert_allclose(signal, their_signal, 0, 2e-3, strict=True)
    assert waveform.shape == their_waveform.shape and np.isfinite(waveform).all()


def test_quantised_kokoro():
    """One byte that rounds the other way grows from layer to layer, until a phoneme lasts a frame longer.

    So the durations are compared before they are rounded, by their distance from those of the float model.
    """
    (waveform, ours), (_, theirs) = kokoro("model_quantized", "Round", ge.onnxruntime, onnxruntime)
    ((_, exact),) = kokoro("model", "Round", onnxruntime)
    assert np.linalg.norm(ours - exact) < 2 * np.linalg.norm(theirs - exact)
    assert waveform.shape == (1, 600 * np.round(ours).sum()) and 0.01 < waveform.std() < 1

"""examples/resnet50 on its real weights, against ONNX Runtime on the same ONNX file."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

pytestmark = pytest.mark.models

FOLDER = Path(__file__).parents[2] / "examples/resnet50"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("resnet50")


@pytest.fixture(scope="module")
def printed(output):
    environment = {**os.environ, "PYTHON": sys.executable, "OUTPUT_DIR": str(output)}
    done = subprocess.run([FOLDER / "run.sh"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_cat_is_a_cat(printed):
    assert "ATC run success" in printed
    shares, labels = zip(*(line.split("%  ") for line in printed.splitlines()[-5:]), strict=True)
    assert labels[0] in ("tabby, tabby cat", "tiger cat", "Egyptian cat")
    assert float(shares[0]) > 30


@pytest.mark.usefixtures("printed")
def test_the_logits_match_onnx_runtime(output):
    import onnxruntime

    from examples.resnet50 import classify

    pixels = classify.preprocess(classify.open_photo(None))
    session = onnxruntime.InferenceSession(output / "resnet50.onnx", providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, {"pixel_values": pixels})
    logits = classify.infer(str(output / "resnet50.om"), pixels)
    np.testing.assert_allclose(logits, expected[0], rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.usefixtures("printed")
def test_a_photo_from_the_command_line(output):
    from PIL import Image
    from skimage import data

    Image.fromarray(data.coffee()).save(output / "cup.jpg")
    command = [sys.executable, FOLDER / "classify.py", "--model", output / "resnet50.om"]
    done = subprocess.run([*command, output / "cup.jpg"], capture_output=True, text=True, check=True)
    assert "espresso" in done.stdout.splitlines()[0]
    done = subprocess.run([*command, output / "resnet50.labels"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: cannot identify image")

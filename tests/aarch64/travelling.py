"""A model whose weights each processor packs in its own way. `python -m tests.aarch64.travelling save|check PATH`."""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import ge
from ge import compiler
from ge.device import host
from tests.model import stored
from tests.model.checks import assert_same
from tests.model.saved import sections
from tests.model.stored import ramp

FILTER, HALVES = ramp(32, 32, 3, 3), ramp(32, 21, dtype=np.float16)
BYTES = (np.arange(70 * 37).reshape(70, 37) * 37 % 256 - 128).astype(np.int8)
INPUTS = [ramp(1, 32, 16, 16), (np.arange(9 * 70).reshape(9, 70) * 91 % 256).astype(np.uint8)]


def function(image, counts, convolve=stored.convolution):
    features = np.tanh(convolve(image, FILTER)).mean(axis=3)[0].T
    return [features @ HALVES.astype(np.float32), (counts.astype(np.int32) - 3) @ BYTES.astype(np.int32)]


def save(path):
    ge.jit(function).compile(*INPUTS).save(path)


def check(path, own_code=False):
    """Load a file that holds machine code and packed weights. Even trusted, the code must run only on its own CPU."""
    _, manifest, cache = sections(path)
    assert cache["programs"] and (cache["target"] == host.target().tag) == own_code
    assert any(weight["steps"] for weight in manifest["models"][0]["weights"])
    with mock.patch.object(compiler, "build", None) if own_code else contextlib.nullcontext():
        model = ge.load(path, trust_code=True)
        floats, sums = model.run(INPUTS)
    expected = function(*INPUTS, convolve=stored.convolution_in_numpy)
    assert_same(floats, expected[0], tolerance=1e-3)
    assert_same(sums, expected[1])
    return model


if __name__ == "__main__":
    {"save": save, "check": check}[sys.argv[1]](Path(sys.argv[2]))
    print(host.target().triple)

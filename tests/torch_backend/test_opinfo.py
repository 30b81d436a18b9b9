"""A seeded part of the sweep in `opinfo.py`. It runs apart, since PyTorch's samples change global settings."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.models

# Those in which a kernel is most likely to part from the interpreter: tails, ties, rounding and run-time checks.
WITH_KERNELS = (
    r"^(log2|log10|exp2|erfc|expm1|log1p|sigmoid|logit|tanh|pow|remainder|fmod|floor_divide|round|logaddexp|clamp|cumsum"
    r"|logsumexp|argmax|sort|std|searchsorted|gather|index_add|repeat_interleave)$"
    r"|functional\.(relu6|silu|mish|softplus|hardsigmoid|logsigmoid|max_pool2d|cross_entropy|interpolate.bicubic)$"
)


@pytest.mark.parametrize(
    ("options", "least_calls"),
    [
        (["--dtypes", "float32", "--samples", "2"], 700),
        (["--dtypes", "bfloat16", "int64", "complex64", "--samples", "1", "--share", "0.3"], 200),
        (["--dtypes", "float32", "int64", "--samples", "1", "--kernels", "--ops", WITH_KERNELS], 50),
        (["--dtypes", "float32", "--samples", "1", "--share", "0.4", "--gradients"], 120),
    ],
    ids=["float32", "other dtypes", "kernels", "gradients"],
)
def test_pytorchs_samples_and_special_values(options, least_calls):
    command = [sys.executable, "-m", "tests.torch_backend.opinfo", *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) calls compiled", done.stdout)[1]) >= least_calls

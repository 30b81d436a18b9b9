"""Run by test_servers.py, in Triton's environment, on files that were written under NumPy 2."""

import sys

import numpy as np

import ge
from examples.serving.classifier import classify
from tests.model.saved import check_recurrent
from tests.serving.isolation import ROOT
from tests.serving.models import check_embedded, embed_inputs

assert np.__version__.startswith("1.26.")
x = np.eye(5, 64, dtype=np.float32)
for trust_code in True, False:
    check_embedded(ge.load("embed.om", trust_code).run(embed_inputs(0)), embed_inputs(0))
    for actual, expected in zip(ge.load("classifier.om", trust_code).run([x]), classify(x).values(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert not trust_code or "numba" not in sys.modules
check_recurrent(ge.load(ROOT / "tests/model/files/version_1.om"))

# Tracing keeps NumPy 2's rules.
assert ge.jit(lambda x: x + 1).trace(np.array(1, np.int8)).outputs[0].type.dtype == np.int8
try:
    ge.jit(lambda x: x + 300).trace(np.ones(2, np.int8))
except ge.errors.RangeError:
    pass
else:
    sys.exit("300 was taken for an int8")

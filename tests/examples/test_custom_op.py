import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ge.cli import atc
from ge.support import plugins

FOLDER = Path(__file__).parents[2] / "examples/custom_op"
RUN = """
import sys, numpy as np, ge.ops.core.custom
np.savez("results.npz", *ge.load("spiking.om").run([np.load("current.npy")]))
assert not {"numba", "onnx"} & sys.modules.keys() and not ge.ops.core.custom.defined()
"""


def check(spikes, counts):
    """Against NumPy, a step at a time."""
    x = np.maximum(np.load("current.npy"), 0)
    potentials, wanted = np.zeros(len(x)), np.zeros_like(x)
    for step, current in enumerate((x + np.sin(2 * x) ** 2 / 2).T):
        potentials = 0.5 * potentials + current
        wanted[:, step] = potentials >= 1
        potentials[potentials >= 1] = 0
    assert 0 < wanted.sum() < wanted.size
    np.testing.assert_array_equal(spikes, wanted, strict=True)
    np.testing.assert_array_equal(counts, wanted.sum(1, dtype=np.int64), strict=True)


def check_dumps(folder):
    for stage in "PreRunBegin", "Build":
        (dump,) = Path(folder).glob(f"ge_onnx_*_{stage}.pbtxt")
        assert {"ge:Snake", "ge:SpikingNeuron"} <= {node.op_type for node in onnx.load(dump, "textproto").graph.node}
    (kernels,) = Path(folder).glob("ge_kernels_*")
    fused, own = kernels.read_text().split("\nkernel ")
    assert "max(" in fused and "sin(" in fused and "custom op SpikingNeuron" in own


@pytest.fixture
def workspace(tmp_path, monkeypatch, own_plugins):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(FOLDER / "model.py"), run_name="__main__")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(plugins.VARIABLE, shutil.copy(FOLDER / "ops.py", tmp_path))
        patch.setenv("DUMP_GE_GRAPH", "2")
        patch.setenv("DUMP_GRAPH_PATH", "dumps")
        yield patch


def test_pyatc_writes_a_file_that_runs_without_the_plugin(workspace):
    assert atc.main(["--model=spiking.onnx", "--framework=5", "--output=spiking", "--soc_version=Ascend910B1"]) == 0
    check_dumps("dumps")
    os.remove("ops.py")
    workspace.undo()
    assert atc.main(["--mode=1", "--om=spiking.om", "--json=graph.json"]) == 0
    assert "CustomCall" in Path("graph.json").read_text()
    subprocess.run([sys.executable, "-c", RUN], check=True)
    check(*np.load("results.npz").values())


def test_jit(workspace):
    check(*runpy.run_path(str(FOLDER / "traced.py"))["spiking"](np.load("current.npy")))
    check_dumps("dumps")


@pytest.mark.models
def test_the_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([FOLDER / "run.sh"], check=True, env={**os.environ, "PYTHON": sys.executable})
    check(*(np.load(f"results/om/current_{k}.npy") for k in range(2)))
    check_dumps("dumps/pyatc")
    check_dumps("dumps/jit")

"""The real servers. Each is started by one test, so that parallel test processes do not start it again."""

import importlib.util
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ge.cli.main import main
from tests.serving.isolation import ROOT, run_isolated, unavailable
from tests.serving.models import embedder, oddities

pytestmark = pytest.mark.models


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/serving/classifier.py"), run_name="__main__")
    embedder().save("embed.om")
    return tmp_path


@pytest.fixture
def triton_python():
    python = ROOT / os.environ.get("TRITON_VENV", ".venv-triton") / "bin/python"
    if not python.exists():
        unavailable(f"{python} is missing, which `make test-models` builds")
    return python


def test_triton(triton_python, folder):
    oddities().save("oddities.om")
    for name, *flags in [["classifier"], ["oddities"], ["embed", "--max_queue_delay_us=100000"]]:
        assert main(["triton", "add", f"{name}.om", "models", *flags]) == 0
    run_isolated(triton_python, "-m", "tests.serving.triton_clients", sys.executable, folder=folder)


def test_numpy_1_runs_and_recompiles_files_from_numpy_2(triton_python, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([triton_python, "-m", "tests.serving.on_numpy_1"], env=environment, check=True)


def test_ray(folder):
    if not importlib.util.find_spec("ray"):
        unavailable("ray is not installed")
    Path("ray_bootstrap_config.yaml").write_text("{}")  # in HOME, it keeps Ray from looking for a cloud
    with tempfile.TemporaryDirectory() as short:  # the path of a socket has at most 107 bytes
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": short}
        # With an empty kernel cache, a worker that compiled anything would have to import Numba.
        variables |= {"HOME": str(folder), "GE_CACHE_DIR": str(folder / "cache")}
        variables |= {"RAY_agent_register_timeout_ms": "300000", "RAY_worker_register_timeout_seconds": "300"}
        variables |= {"RAY_raylet_start_wait_time_s": "300"}
        variables |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}  # a lighter start
        run_isolated(sys.executable, "-m", "tests.serving.ray_jobs", folder=folder, **variables)

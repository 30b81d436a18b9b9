"""ge as users install it: in a new environment outside the checkout, with only its required dependencies."""

import os
import shutil
import subprocess
import sys

import onnx.parser
import pytest

from tests.manual import ROOT

pytestmark = pytest.mark.models

ADD = """<ir_version: 10, opset_import: ["": 18]>
    add (float[2, 3] a, float[2, 3] b) => (float[2, 3] y) { y = Add(a, b) }"""
# With the checkout on the path, or its kernels in the cache, a broken install could pass.
# Bytecode is written on first use, which is quicker than pip compiling every dependency whole.
LEFT_OUT = ("PYTHONPATH", "GE_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in LEFT_OUT}


def run(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


def git_url(folder):
    """What is committed, so a file that was never added shows here."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install_runs_the_demo_atc_and_acl(source, tmp_path):
    def installed(name, *arguments):
        return run(tmp_path / "venv/bin" / name, *arguments, cwd=tmp_path, GE_CACHE_DIR=str(tmp_path / "cache"))

    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    installed("pip", "install", "--no-compile", source(tmp_path))
    assert installed("python", "-c", "import ge; print(ge.__file__)").startswith(str(tmp_path.resolve() / "venv"))
    assert "Matches NumPy" in installed("ge", "demo")

    onnx.save(onnx.parser.parse_model(ADD), tmp_path / "add.onnx")
    assert "ATC run success" in installed("atc", "--model=add.onnx", "--framework=5", "--output=add")
    script = shutil.copy(ROOT / "examples/offline_compile/infer.py", tmp_path)
    assert "add matches NumPy" in installed("python", script, "add.om")
    assert "NPU_compute_time" in installed("python", "-m", "ais_bench", "--model", "add.om")
    installed("python", "-c", "import aclruntime")

    installed("ge", "profile", "add.om")  # its page is made from the package's only data files
    assert "<script" in (tmp_path / "add.profile.html").read_text()
    shutil.rmtree(tmp_path / "venv")  # pytest would keep its hundreds of megabytes

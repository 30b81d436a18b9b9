"""`install()` and `python -m ge.onnxruntime`."""

import subprocess
import sys

import pytest

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
import beside, onnxruntime

def home():
    return onnxruntime.__name__

if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(home(), pool.apply(home), sys.argv[1:])
    try:
        onnxruntime.InferenceSession("none.onnx")
    except NoSuchFile:
        sys.exit(3)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60, **options)


@pytest.mark.parametrize("is_module", [False, True])
def test_a_program_and_its_workers_get_ge(tmp_path, is_module):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "beside.py").touch()
    command = ["-m", "program"] if is_module else [tmp_path / "program.py"]
    done = python("-m", "ge.onnxruntime", *command, "-m", "--help", cwd=tmp_path if is_module else None)
    assert (done.returncode, done.stdout) == (3, "ge.onnxruntime ge.onnxruntime ['-m', '--help']\n"), done.stderr


def test_a_missing_script_is_named():
    done = python("-m", "ge.onnxruntime", "none.py")
    assert done.returncode == 2 and "there is no file none.py" in done.stderr


def test_installing_too_late_warns():
    script = "import sys, ge.onnxruntime as o; sys.modules['onnxruntime'] = sys; o.install(); import onnxruntime"
    done = python("-c", f"{script}; assert onnxruntime is o; o.install()")
    assert done.returncode == 0 and done.stderr.count("imported already") == 1

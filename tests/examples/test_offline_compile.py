import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.marks import heavy

SCRIPT = Path(__file__).parents[2] / "examples/offline_compile/run_sample.sh"
SUCCESS = "[Success] sample execution successful"


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        environment = {**os.environ, "PYTHON": sys.executable, "OUTPUT_DIR": str(tmp_path)}
        return subprocess.run([SCRIPT, *arguments], capture_output=True, text=True, env=environment, cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    ("targets", "file", "ops"),
    [
        (["sample_and_run_python"], "add_sample.om", ["add"]),
        heavy(["build_model", "run_infer"], "add_sample.om", ["add"]),
        heavy(["sample_and_run_bundle_python"], "bundle_sample.om", ["add", "multiply"]),
        (["build_bundle_model", "run_bundle_infer"], "bundle_sample.om", ["add", "multiply"]),
    ],
)
def test_every_target(run, tmp_path, targets, file, ops):
    soc = ["--soc-version=Ascend310P3"] if len(targets) == 1 else ["--soc-version", "Ascend310P3"]
    for target in targets:
        done = run(*soc, "-t", target)
        assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, [SUCCESS]), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == [file]
    assert all(f"{op} on Ascend310P3" in done.stdout and f"{op} matches NumPy" in done.stdout for op in ops)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-t", "run_infer"], "add_sample.om"),
        (["-t", "fly"], "unknown target fly"),
        (["--soc-version"], "needs a value"),
        (["--soc-version=Pentium"], "Pentium"),
    ],
)
def test_mistakes(run, arguments, cause):
    done = run(*arguments)
    assert done.returncode != 0 and SUCCESS not in done.stdout
    assert cause in done.stderr and "Traceback" not in done.stderr

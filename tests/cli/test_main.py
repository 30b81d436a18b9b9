import os
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from ge.cli import demo
from ge.cli.main import main
from ge.cli.units import duration, size


def test_version_is_the_projects(capsys, pytestconfig):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out == f"ge {project['version']}\n"


@pytest.mark.parametrize("arguments", [[], ["dome"], ["demo", "--fast"]])
def test_bad_arguments_show_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: ge")


def test_demo_checks_reports_and_times(capsys):
    assert main(["demo"]) == 0
    shown = capsys.readouterr().out
    assert "Matches NumPy" in shown
    assert re.search(r"\d+ ops: .*MatMul", shown, re.DOTALL)
    assert set(re.findall(r"^ +\d+ +(cube|vector|host) ", shown, re.MULTILINE)) == {"cube", "vector"}
    assert re.search(r"weights +3\.\d MiB", shown)  # 12 * 256 * 256 floats, and padding
    assert len(re.findall(r"(NumPy|ge\.jit, \d+ threads?) +[\d.]+ [mµ]?s ", shown)) == 2


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_demo_fails_when_the_compiled_block_is_wrong(error, monkeypatch, capsys):
    jit = demo.jit
    monkeypatch.setattr(demo, "jit", lambda block: jit(lambda x: block(x) + error))
    assert main(["demo"]) == 1
    shown = capsys.readouterr()
    assert "Differs from NumPy" in shown.err
    assert "Matches" not in shown.out


def test_an_error_is_a_short_message():
    environment = os.environ | {"GE_NUM_THREADS": "many"}
    done = subprocess.run([sys.executable, "-m", "ge.cli", "demo"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "ge: error: GE_NUM_THREADS=many is not a thread count\n  Use 1 to 256.\n"


def test_quantities_take_the_largest_unit_that_fits():
    assert [duration(seconds) for seconds in (2.5e-6, 0.001, 61)] == ["2.50 µs", "1.00 ms", "61.00 s"]
    assert [size(count) for count in (0, 1023, 1536, 2**20, 2**40)] == [
        "0 B",
        "1023 B",
        "1.5 KiB",
        "1.0 MiB",
        "1024.0 GiB",
    ]

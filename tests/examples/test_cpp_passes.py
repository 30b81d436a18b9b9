"""The C++ samples as users build them: with CMake, against a wheel that is installed outside the checkout."""

import re
import shutil
import sys
import sysconfig

import pytest

from tests import manual
from tests.manual import ROOT
from tests.test_install import ENVIRONMENT, run, wheel

pytestmark = pytest.mark.models

SAMPLES = {
    "add_zero": ("AddZeroPass", ["pattern", "MeetRequirements", "replacement"]),
    "matmul_add": ("FuseMatMulAndAddPass", ["pattern", "replacement"]),
}


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """An environment with ge's wheel. It borrows the other packages, since installing PyTorch would take minutes."""
    top = tmp_path_factory.mktemp("my passes")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=top)
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-deps", wheel(top), cwd=top)
    (packages,) = top.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(ROOT / "examples/passes", top / "passes")
    assert shell(top, "python -c 'import ge; print(ge.__file__)'").startswith(str(packages))
    return top


def shell(top, script):
    path = f"{top / 'venv/bin'}:{ENVIRONMENT['PATH']}"
    variables = {"PATH": path, "XDG_STATE_HOME": str(top / "state"), "GE_CACHE_DIR": str(top / "cache")}
    return run("bash", "-ec", script, cwd=top / "passes", **variables)


def graphs(folder, stage):
    """New constants are named after their pass, which is left out."""
    return [re.sub(r"%\w+Pass/", "%", path.read_text()) for path in sorted(folder.glob(f"ge_proto_*_{stage}.txt"))]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_makes_the_graphs_of_its_python_twin(top, sample):
    """By the manual's own commands."""
    steps = manual.code("docs/cpp_passes.md", "sh").replace("add_zero", sample)
    printed = shell(top, f'diff() {{ ! command diff "$@"; }}\n{steps}')
    name, methods = SAMPLES[sample]
    through_atc, _, through_torch = printed.partition("ATC run success")
    lines = [f"Define {method} for {name}" for method in methods]
    assert [line for line in through_atc.splitlines() if line.startswith("Define")] == lines
    assert set(lines) <= set(through_torch.splitlines()) and "Both match PyTorch" in through_torch
    assert not list((top / "state").rglob("*.so"))

    build, twin = top / f"passes/cpp/{sample}/build", top / f"passes/cpp/{sample}/twin"
    runs = steps[steps.index("export DUMP") : steps.index("make clean")]
    plugin = f'export ASCEND_GE_PY_PASS_PATH="$PWD/plugins/{sample}.py"'
    shell(top, f"diff() {{ :; }}; {plugin}; mkdir '{twin}'; cd '{twin}'\n{runs}")
    stage = "RunCustomPassBeforeInferShape"
    assert len(graphs(build, stage)) == 3 and graphs(build, stage) == graphs(twin, stage)
    pairs = zip(graphs(build, "PreRunBegin"), graphs(build, stage), strict=True)
    assert sum("= Add(" in before and "= Add(" not in after for before, after in pairs) == 2  # once on each way


def test_build_es_all(top):
    script = f"""
        source "$(ge set-env)"
        cmake -S cpp/add_zero -B build && cmake --build build --target build_es_all
        '{sys.executable}' -m pip install --no-index --target build/whl_package \\
            build/es_output/whl/es_all-1.0.0-py3-none-any.whl
        PYTHONPATH=build/whl_package python -c 'import es_all; print(es_all.Relu([-1.0, 2.0]))'"""
    assert shell(top, script).endswith("[0. 2.]\n")

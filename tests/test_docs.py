"""Every page's code runs, among small stand-ins for the files that it names, and every link leads somewhere."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import ge
from bench.results import headline
from bench.results.page import publish
from bench.results.targets import Target, worst_and_misses
from ge.compiler.pipeline import SWITCHES
from tests import manual
from tests.manual import GUIDES, PAGES, ROOT
from tests.marks import heavy

HEAVY = ("docs/guides/ascend.md", "docs/guides/chat.md", "docs/guides/pytorch.md")
# tests/serving/ray_jobs.py runs the first where Ray has no network, and a test below runs the second.
SPECIAL = ("docs/serving.md", "docs/architecture.md")
# tests/examples/test_cpp_passes.py runs its commands, whose targets are CMake's.
CMAKE = "docs/cpp_passes.md"
# These install, download, serve or measure. The tests of the examples and the servers run those scripts.
NOT_RUN = re.compile(r"pip install|^make |-m bench|^examples/\S*\.sh|embed\.py|HuggingFaceTB/|triton serve|ask_triton")

IMAGE_MODEL = """<ir_version: 10, opset_import: ["": 18]>
    net (float[batch, 3, 224, 224] x) => (float[batch, 3, 1, 1] y) { y = GlobalAveragePool(x) }"""
FROZEN_GRAPH = """
    node { name: "input" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "y" op: "Relu" input: "input" }"""


def pages_with(language):
    return [page for page in PAGES if manual.code(page, language)]


def commands(page):
    return [line for line in manual.code(page, "sh").splitlines() if not NOT_RUN.search(line)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("resnet50", "net", "model"):
        onnx.save(onnx.parser.parse_model(IMAGE_MODEL), f"{name}.onnx")
    return tmp_path


def run(*command):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)


@pytest.mark.parametrize("page", [heavy(page) if page in HEAVY else page for page in GUIDES])
def test_a_guide_runs_as_it_stands_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(sys.executable, "-P", manual.__file__, page)


@pytest.mark.parametrize("page", [page for page in pages_with("python") if page not in (*SPECIAL, *GUIDES)])
def test_the_python_runs(page, folder):
    manual.run_python(page)


def test_the_architectures_op_and_pass_need_nothing_but_their_functions():
    """In a process of its own, since the op cannot be taken back."""
    check = """
import numpy as np, ge
x = np.linspace(-3, 3, 20, dtype=np.float32)
for function in (Softsign, ge.jit(lambda x: Softsign(x))):
    np.testing.assert_allclose(function(x), x / (1 + abs(x)), rtol=1e-6)

from ge.compiler import pipeline
pipeline.FOR_THE_HOST += (entry,)
graph = ge.jit(lambda x: abs(-x)).trace(x)
assert "neg" not in str(entry.run(ge.ops.core.interpreter.lower(graph), None))
np.testing.assert_array_equal(ge.compile(graph).run([x])[0], abs(x))
"""
    modules = ("ops.nn.activations", "passes.engine", "passes.simplify.builtin", "compiler.driver")
    imports = "from __future__ import annotations\n" + "".join(f"from ge.{module} import *\n" for module in modules)
    script = imports + manual.code("docs/architecture.md", "python") + check
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_architecture_lists_every_built_in_switch():
    rows = re.findall(r"^\| `(\w+Pass)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(SWITCHES)


def write_stand_ins(folder):
    x = np.ones((1, 3, 224, 224), np.float32)
    for name in ("images", "more_ops"):
        (folder / name).mkdir()
    for name, array in {"x": x, "images/a": x, "ids": np.arange(4), "mask": np.ones(4, bool)}.items():
        np.save(name, array)
    np.savez("inputs", x=x)
    for name, mode in {"model": "origin", "exact": "origin", "half": "force_fp16"}.items():
        ge.compile("net.onnx", precision_mode=mode).save(f"{name}.om")
    ge.jit(lambda ids, mask: ids * mask).compile(np.arange(4), np.ones(4, bool)).save("bert.om")
    for path, name in {"my_ops.py": "Twice", "more_ops/ops.py": "Double"}.items():
        Path(path).write_text(f"import ge\n@ge.custom_op\ndef {name}(x):\n    return x + x\n")
    Path("resnet50.pb").write_text(FROZEN_GRAPH)
    Path("keep.cfg").write_text("y\n")
    Path("examples").symlink_to(ROOT / "examples")


@pytest.mark.models
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in (CMAKE, *GUIDES)])
def test_the_commands_run(page, folder):
    write_stand_ins(folder)
    script = "\n".join(['diff() { command diff "$@" || [ $? = 1 ]; }', *commands(page)])  # the files may differ
    run("bash", "-exc", script)


@pytest.mark.parametrize("page", PAGES)
def test_the_scripts_targets_and_extras_exist(page):
    text = (ROOT / page).read_text()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r'"\.\[([\w-]+)\]"', text)) <= set(extras)
    assert page == CMAKE or set(re.findall(r"(?:`|^)make ([\w-]+)(?:`|  | [A-Z])", text, re.MULTILINE)) <= set(targets)
    paths = re.findall(r"(?<![\w/.<-])(?:ge|tests|bench|examples)/[\w/]+(?:\.\w+)?", text)
    paths += [module.replace(".", "/") for module in re.findall(r"-m ((?:ge|tests|bench)\b[\w.]*)", text)]
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / f"{path}.py").exists()] == []


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each local link's file and anchor."""
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(ROOT / page)):
        yield ((ROOT / page).parent / file if file else ROOT / page).resolve(), anchor


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    assert [(path, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))] == []


@pytest.mark.parametrize(("index", "pages"), [("README.md", "docs/guides/*.md"), ("docs/README.md", "docs/**/*.md")])
def test_the_indexes_list_every_page(index, pages):
    listed = {path for path, _ in links(index)} | {(ROOT / index).resolve()}
    assert {path.resolve() for path in ROOT.glob(pages)} <= listed


def test_the_chart_shows_the_figures_of_the_page():
    """If not, run `python -m bench.results.headline docs/performance.md`."""
    assert (ROOT / "docs/headline.svg").read_text() == headline.svg((ROOT / "docs/performance.md").read_text())


def test_a_benchmark_writes_its_own_section_with_its_misses_and_its_bar(tmp_path):
    before = (ROOT / "docs/performance.md").read_text()
    (path := tmp_path / "performance.md").write_text(before)
    rows = [Target("Speed vs JAX, geometric mean", 1.234, 1.5)]
    rows += worst_and_misses("Memory", {"a": 0.5, "b": 3, "c": 2}, 1, is_upper=True)
    assert publish(path, "transformations", rows) == 1
    section = r"(?s)<!-- bench.transformations -->.*?<!-- End -->"
    assert re.sub(section, "", path.read_text()) == re.sub(section, "", before)
    assert re.findall(section, path.read_text())[0].splitlines()[3:-1] == [
        "| Speed vs JAX, geometric mean | ≥ 1.50x | **1.23x, missed** |",
        "| Memory, at worst (b) | ≤ 1.00x | **3.00x, missed** |",
        "| Memory (c) | ≤ 1.00x | **2.00x, missed** |",
    ]
    assert "1.23x vs JAX" in (tmp_path / "headline.svg").read_text()

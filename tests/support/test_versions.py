"""The private interfaces of Numba and llvmlite: where they are used, and which versions they need."""

import ast
import re
import tomllib
from pathlib import Path

import llvmlite
import numba
import pytest

from tests.device.runtime.processes import output_of
from tests.manual import ROOT

ADAPTERS = {"numba": "ge/codegen/llvm/numba_internals.py", "llvmlite": "ge/support/llvmlite_internals.py"}


@pytest.mark.parametrize(
    "action", ["ge.jit(lambda x: x * 3)(np.ones(3))", "ge.custom_kernel(lambda x, y: None, name='Nothing')(np.ones(3))"]
)
def test_another_numba_is_named_before_a_private_import_fails(action, tmp_path):
    script = f"""
        import numba
        numba.__version__, sys.modules["numba.core.compiler_machinery"] = "0.680.1", None
        try:
            {action}
        except ge.GEError as error:
            print(error)
    """
    output = output_of(script, GE_CACHE_DIR=tmp_path)
    assert "ge needs numba 0.68, but 0.680.1 is installed" in output and 'pip install "numba==0.68.*"' in output


def test_another_llvmlite_is_named_before_a_private_name_fails():
    script = """
        import importlib, llvmlite.binding
        llvmlite.__version__, llvmlite.binding.newpassmanagers = "0.49.0", None
        try:
            importlib.reload(ge.support.llvmlite_internals)
        except ge.GEError as error:
            print(error)
    """
    assert "ge needs llvmlite 0.50, but 0.49.0 is installed" in output_of(script)


@pytest.mark.parametrize("name", ADAPTERS)
def test_pyproject_has_the_same_bounds(name):
    series = (ROOT / ADAPTERS[name]).read_text().partition(f'require_series({name}, "')[2].partition('"')[0]
    major, minor = map(int, series.split("."))
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"{name}>={series},<{major}.{minor + 1}" in dependencies


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def walk(*paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def defined_members(nodes):
    """The names of the methods that `nodes` define, and of the attributes that they assign."""
    methods = (item for node in nodes if isinstance(node, ast.ClassDef) for item in node.body)
    assigned = (node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return {*assigned, *(item.name for item in methods if isinstance(item, ast.FunctionDef))}


def test_only_the_adapters_use_private_attributes():
    """ruff bans the imports. This finds the libraries' private names as attributes, and as overridden methods."""
    numbas = [Path(numba.__file__).parent / f"core/{name}.py" for name in ("codegen", "base", "cgutils", "dispatcher")]
    members = defined_members(walk(*numbas, *Path(llvmlite.__file__).parent.glob("[bi]*/*.py")))
    private, users = set(filter(is_private, members)), set()
    for path in (ROOT / "ge").rglob("*.py"):
        if not re.search(r"^(from|import) (numba|llvmlite|ge.codegen.llvm)", path.read_text(), re.MULTILINE):
            continue
        nodes = walk(path)
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)} - defined_members(nodes)
        for node in nodes:
            if isinstance(node, ast.ClassDef) and any("." in ast.unparse(base) for base in node.bases):
                used |= defined_members([node])
        if used & private:
            users.add(path.relative_to(ROOT).as_posix())
    assert users == set(ADAPTERS.values())

"""PyTorch's private interfaces: where they are used, and which versions they need."""

import ast
import importlib.util
import re
import sys
import tomllib

import pytest
import torch

import ge
from ge.frontends.torch import internals
from tests.manual import ROOT

UNSTABLE = re.compile(r"_[A-Za-z]\w*|py_kernels|experimental|functorch")
NAMED_TUPLE_METHODS = {"_replace"}


def import_afresh():
    internals.__spec__.loader.exec_module(importlib.util.module_from_spec(internals.__spec__))


@pytest.mark.parametrize("version", ["2.12.1", "2.9.0+cpu", "1.13.1", "3.0.0"])
def test_a_version_outside_the_bounds_is_refused(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(ge.GEError, match=f"needs torch 2.13 or a later 2.x, but {re.escape(version)} is installed"):
        import_afresh()


def test_a_newer_release_is_refused_only_if_it_lacks_something(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.20.0a0+git1234567")
    import_afresh()
    monkeypatch.setitem(sys.modules, "torch._decomp", None)
    with pytest.raises(ge.GEError, match=r'(?s)2\.20\.0.* lacks .*torch\._decomp.*pip install "torch==2\.13\.\*"'):
        import_afresh()


def test_pyproject_has_the_same_bounds():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["torch"] == ["torch>={}.{},<{}".format(*internals.OLDEST, internals.FIRST_REFUSED[0])]


def foreign_names(path):
    """The parts of the names that a module imports, and the attributes that it uses on anything but `self`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from f"{getattr(node, 'module', '')}.{alias.name}".split(".")
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield node.attr


def test_only_one_module_uses_private_names():
    paths = [path for path in (ROOT / "ge").rglob("*.py") if re.search(r"(from|import) .*torch", path.read_text())]
    users = {path for path in paths if any(map(UNSTABLE.fullmatch, set(foreign_names(path)) - NAMED_TUPLE_METHODS))}
    assert users == {ROOT / "ge/frontends/torch/internals.py"}

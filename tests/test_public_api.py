import re

import pytest

from tests import public_api


@pytest.fixture(scope="module")
def present():
    return public_api.present()


def test_all_that_was_released_is_still_there(present):
    gone = "\n".join(sorted(set(public_api.stored()) - set(present)))
    assert not gone, (
        f"Users rely on these, which are gone or changed:\n{gone}\n"
        "Restore them. If a signature has only gained an optional parameter, edit its line in tests/public_api.txt."
    )


def test_nothing_becomes_public_by_accident(present):
    new = "\n".join(sorted(set(present) - set(public_api.stored())))
    assert not new, (
        f"These are new, and would have to work in every later release:\n{new}\n"
        "Make them private, or else document them and run `python -m tests.public_api`."
    )


def test_the_manual_lists_every_environment_variable(pytestconfig):
    table = (pytestconfig.rootpath / "docs/models.md").read_text().partition("## Environment variables")[2]
    assert sorted(set(re.findall(r"`((?:GE|ASCEND|DUMP)_[A-Z_]+)`", table))) == public_api.variables()


def test_the_manual_and_the_examples_import_only_public_names(pytestconfig, present):
    root, public = pytestconfig.rootpath, {"ge", *public_api.MODULES, *(re.split("[( ]", line)[0] for line in present)}
    used = set()
    for path in [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/**/*.py")]:
        for module, names in re.findall(r"^ *from (ge\b[\w.]*) import (\([^)]*|.*)", path.read_text(), re.MULTILINE):
            used |= {f"{module}.{name}" for name in re.findall(r"(\w+)(?: as \w+)?", names.partition("#")[0])}
    assert "ge.passes.pattern" in used
    assert not used - public

import textwrap

import pytest

from ge.support import plugins


@pytest.fixture(autouse=True)
def forget_ops(own_plugins):
    pass


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Writes a file into a folder of plug-ins, which is on the path."""
    folder = tmp_path / "plugins"
    folder.mkdir()

    def write(text, name="ops.py"):
        (folder / name).write_text("import numpy as np, ge\n" + textwrap.dedent(text).lstrip("\n"))
        return folder / name

    monkeypatch.setenv(plugins.VARIABLE, str(folder))
    return write

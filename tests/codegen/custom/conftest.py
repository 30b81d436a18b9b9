import textwrap

import pytest

from ge.ops.core import custom
from ge.support import plugins


@pytest.fixture(autouse=True)
def forget_ops():
    before = custom.defined()
    yield
    for name in custom.defined().keys() - before.keys():
        custom._set(name, None)


@pytest.fixture
def plugin(tmp_path, forget_ops):
    """Writes a file into a folder of plug-ins, which is on the path."""
    folder = tmp_path / "plugins"
    folder.mkdir()

    def write(text, name="ops.py"):
        (folder / name).write_text("import numpy as np, ge\n" + textwrap.dedent(text).lstrip("\n"))
        return folder / name

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(plugins.VARIABLE, str(folder))
        yield write
    plugins.refresh()

import os
import sys
import threading

import numpy as np
import pytest

import ge
from ge.ops.core import custom
from ge.passes import register_fusion_pass
from ge.support import plugins
from tests.passes.user.user_passes import fusion

RECORDS = """
import sys
from ge.support import plugins
sys.defined.append(({value}, plugins.loading()))
plugins.on_unload(sys.defined.pop)
"""


@pytest.fixture
def defined(tmp_path, monkeypatch):
    """What the plug-ins in `tmp_path` have registered."""
    monkeypatch.setattr(sys, "defined", [], raising=False)
    monkeypatch.setenv(plugins.VARIABLE, str(tmp_path))
    yield sys.defined
    monkeypatch.delenv(plugins.VARIABLE)
    plugins.refresh()
    assert sys.defined == []


def test_files_load_once_and_again_when_edited_or_removed(tmp_path, defined):
    path = tmp_path / "a.py"
    path.write_text(RECORDS.format(value=1))
    version, stat = plugins.refresh(), path.stat()
    assert plugins.refresh() == version and defined == [(1, str(path))] and plugins.loading() is None
    path.write_text(RECORDS.format(value=2))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert plugins.refresh() != version and defined == [(2, str(path))]
    path.unlink()
    plugins.refresh()
    assert defined == [] and os.listdir(tmp_path) == []


@pytest.mark.parametrize("helper", ["_helper", "a_helper", "z_helper", "package.helper"])
def test_a_module_beside_a_plugin_runs_once_and_is_watched(tmp_path, defined, helper):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").touch()
    (tmp_path / "main.py").write_text(f"from {helper} import VALUE\n" + RECORDS.format(value="-VALUE"))
    for value in (1, 2):
        (tmp_path / f"{helper.replace('.', '/')}.py").write_text(f"VALUE = {value}\n" + RECORDS.format(value="VALUE"))
        plugins.refresh()
        assert [item for item, _ in defined] == [value, -value]


def test_a_list_as_users_write_it(tmp_path, defined, monkeypatch):
    (tmp_path / "my pass.py").write_bytes(b"\xef\xbb\xbf" + RECORDS.format(value=1).replace("\n", "\r\n").encode())
    (tmp_path / "json.py").write_text("import json\n" + RECORDS.format(value="json.loads('2')"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(plugins.VARIABLE, f":my pass.py: {tmp_path}/ :")
    plugins.refresh()
    assert [item for item, _ in defined] == [1, 2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def f(:", "SyntaxError"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("import json; json.loads('{')", "JSONDecodeError"),
        ("sys.exit(3)", "SystemExit: 3"),
    ],
)
def test_a_failure_names_its_file_and_line_and_leaves_nothing(tmp_path, defined, line, cause):
    (tmp_path / "bad.py").write_text(RECORDS.format(value=1) + line)
    for _ in range(2):
        with pytest.raises(ge.GEError, match=rf"bad\.py, line 6: .*{cause}"):
            ge.jit(lambda x: -x)(np.ones(2))
        assert defined == []


@pytest.mark.parametrize(("name", "cause"), [("absent.py", "does not exist"), ("pass.so", "is neither")])
def test_an_entry_that_is_no_plugin(tmp_path, defined, monkeypatch, name, cause):
    (tmp_path / "pass.so").touch()
    monkeypatch.setenv(plugins.VARIABLE, str(tmp_path / name))
    with pytest.raises(ge.GEError, match=f"{name} {cause}"):
        plugins.refresh()


def test_threads_wait_for_one_loading(tmp_path, defined):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.05)\n" + RECORDS.format(value=1))
    seen = []
    threads = [threading.Thread(target=lambda: seen.append((plugins.refresh(), len(defined)))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [(plugins.refresh(), 1)] * 8


def test_replacing_the_owner_hides_passes_and_ops_and_recompiles(own_plugins, monkeypatch):
    register_fusion_pass("Doubling")(fusion(lambda x: -x[0], lambda x: x[0] * 2))
    ge.custom_op(lambda x: x, name="Same")
    function, x = ge.jit(lambda x: -x), np.ones(2, np.float32)
    assert function(x).tolist() == [2, 2] and "Same" in custom.defined()
    with monkeypatch.context() as patch:
        patch.setattr(plugins, "shared", plugins.Plugins())
        assert function(x).tolist() == [-1, -1] and not custom.defined()
    assert function(x).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("libadd_zero.so", "", "C++ passes are not loaded from there"),
        ("notes.txt", "", "yields no pass"),
        ("plain.py", "x = 1", "yields no pass"),
        ("ops.py", "import ge\nge.custom_op(lambda x: x, name='Same')", None),
    ],
)
def test_a_folder_that_yields_nothing_warns_once(own_plugins, tmp_path, monkeypatch, caplog, name, text, warning):
    (tmp_path / name).write_text(text)
    monkeypatch.setenv(plugins.VARIABLE, str(tmp_path))
    plugins.refresh()
    plugins.refresh()
    assert [warning in line and str(tmp_path) in line for line in caplog.messages] == [True] * bool(warning)

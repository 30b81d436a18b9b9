"""The log, and its two variables."""

import logging

import numpy as np
import pytest

import ge
from ge.support import log
from tests.model.checks import floats


@pytest.fixture(autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ASCEND_GLOBAL_LOG_LEVEL", "ASCEND_SLOG_PRINT_TO_STDOUT"):
            patch.delenv(name, raising=False)
        yield patch
    log.configure()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"x": floats(6)}, "x was f32[4] and is f32[6]"),
        ({"params": {"scale": np.float16([2])}}, "params.scale was a Python float and is f16[1]"),
        ({"mode": "b"}, "mode was 'a' and is 'b'"),
        ({"rows": 1}, "rows, in a size, was 2 and is 1"),
    ],
)
def test_a_recompilation_names_its_cause(change, reason, caplog):
    @ge.jit(static_argnames="mode")
    def function(x, params, mode, rows):
        return x.reshape(rows, -1) * params["scale"]

    arguments = {"x": floats(4), "params": {"scale": 2.0}, "mode": "a", "rows": 2}
    with caplog.at_level(logging.INFO, "ge"):
        for call in (arguments, arguments | change, arguments):
            function(**call)
    assert [text for text in caplog.messages if "recompiling" in text] == [f"recompiling function: {reason}"]


@pytest.mark.parametrize(
    ("level", "shown"), [("0", {"[DEBUG]", "[INFO]"}), ("1", {"[INFO]"}), ("2", set()), ("4", set()), ("", set())]
)
@pytest.mark.parametrize("to_stdout", [False, True])
def test_level_and_stream(level, shown, to_stdout, environment, capsys):
    environment.setenv("ASCEND_GLOBAL_LOG_LEVEL", level)
    environment.setenv("ASCEND_SLOG_PRINT_TO_STDOUT", str(int(to_stdout)))
    ge.jit(lambda x: x + 1)(floats(3))
    chosen, other = capsys.readouterr()[:: 1 if to_stdout else -1]
    assert ({line.split()[0] for line in chosen.splitlines() if "] GE: " in line}, other) == (shown, "")


@pytest.mark.parametrize(("level", "is_shown"), [("2", True), ("3", False), ("4", False)])
def test_a_warning_is_shown_up_to_its_level(level, is_shown, environment, tmp_path, capsys):
    (tmp_path / "file").touch()
    environment.setenv("GE_CACHE_DIR", str(tmp_path / "file"))
    environment.setenv("ASCEND_GLOBAL_LOG_LEVEL", level)
    ge.jit(lambda x: x + 1)(floats(3))
    assert ("[WARNING]" in capsys.readouterr().err) == is_shown


def test_a_bad_level_is_ignored_with_a_warning(environment):
    environment.setenv("ASCEND_GLOBAL_LOG_LEVEL", "loud")
    with pytest.warns(UserWarning, match="0 to 4"):
        assert ge.jit(lambda x: x + 1)(1) == 2

import errno
import os
import signal
import stat

import pytest

import ge
from ge.errors import MissingFileError, ModelFileError
from ge.model import files
from tests.device.runtime.processes import finished, started
from tests.model.saved import WEIGHT, save_linear


@pytest.fixture(params=["unnamed", "named"])
def temporaries(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return request.param


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, temporaries):
    def pieces():
        yield b"new"
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    files.write_atomically(tmp_path / "f", [b"o", b"ld"])
    with pytest.raises(ModelFileError, match="No space"):
        files.write_atomically(tmp_path / "f", pieces())
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("f", b"old")]


def test_a_killed_save_leaves_the_old_file(tmp_path, temporaries):
    path = save_linear(tmp_path / "m.om", WEIGHT)
    other, before = save_linear(tmp_path / "other.om", -WEIGHT), path.read_bytes()
    script = f"""
        if {temporaries == "named"}:
            vars(os).pop("O_TMPFILE", None)
        model = ge.load({str(other)!r})
        os.fsync = lambda descriptor: os.kill(os.getpid(), {int(signal.SIGKILL)})
        model.save({str(path)!r})
    """
    with started(script) as child:
        finished(child, -signal.SIGKILL)
    assert path.read_bytes() == before
    if temporaries == "named":
        assert len(os.listdir(tmp_path)) == 3
    ge.load(other).save(path)
    assert sorted(os.listdir(tmp_path)) == ["m.om", "other.om"]


def test_a_write_spares_the_temporary_of_one_under_way(tmp_path, temporaries):
    def pieces():
        yield bytes(1 << 20)
        files.write_atomically(tmp_path / "inner", [b"x"])

    files.write_atomically(tmp_path / "outer", pieces())
    assert {path.name: path.stat().st_size for path in tmp_path.iterdir()} == {"inner": 1, "outer": 1 << 20}


def test_permissions_and_links_are_as_after_a_plain_write(tmp_path, temporaries):
    (tmp_path / "plain").touch()
    files.write_atomically(tmp_path / "f", [b"1"])
    assert (tmp_path / "f").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "f").chmod(0o600)
    (tmp_path / "link").symlink_to("f")
    files.write_atomically(tmp_path / "link", [b"2"])
    assert (stat.S_IMODE((tmp_path / "f").stat().st_mode), (tmp_path / "f").read_bytes()) == (0o600, b"2")


def test_a_pipe_is_written_to_and_never_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelFileError, match="not a regular file"):
        files.read(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_atomically(tmp_path / "pipe", [b"through"])
        assert reader.read() == b"through"


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(MissingFileError, match=r"cannot write .*absent"):
        files.write_atomically(tmp_path / "absent" / "f", [b""])
    with pytest.raises(ModelFileError, match="Is a directory"):
        files.write_atomically(tmp_path, [b""])

"""The kernel cache: its bound, and disks that are full, read-only or damaged."""

import os
import pwd
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge
from ge.codegen.llvm import cache
from ge.device import host
from ge.support import disk_cache
from tests.codegen.llvm.test_cache import emit_scaling
from tests.device.runtime.processes import finished, output_of, started

MIB = 1 << 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GE_CACHE_MAX_MB", "1")
    monkeypatch.setattr(disk_cache, "shared", disk_cache.Writer())
    return tmp_path / "kernels"


def store(name, nbytes=30_000, kind="kernels"):
    disk_cache.shared.write_checked(path := disk_cache.path_of(kind, name), bytes(nbytes))
    return path


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def scaling(factor):
    return cache.object_code(f"times {factor}", host.target(), lambda *where: emit_scaling(factor, *where))


def test_the_least_recently_used_kernels_go(folder):
    used, paths = store("used"), []
    (folder / "notes.txt").write_text("not ours")
    (folder / "ge_killed.tmp").write_bytes(bytes(100))
    os.utime(folder / "ge_killed.tmp", (0, 0))
    for number in range(100):
        os.utime(used, (0, 0))
        assert disk_cache.read_checked(used)
        paths.append(store(number))
        os.utime(paths[-1], (number + 1, number + 1))
        assert size_of(folder) <= MIB
    kept = [path.exists() for path in paths]
    assert kept == sorted(kept)
    assert size_of(folder) > MIB // 2
    assert [(folder / name).exists() for name in ("notes.txt", "ge_killed.tmp")] == [True, False]


def test_models_and_kernels_share_the_bound(folder):
    old, used = store("old", MIB // 3, "models"), store("used", MIB // 4)
    os.utime(old, (0, 0))
    new, huge = store("new", MIB * 4 // 9, "models"), store("huge", MIB, "models")
    assert [path.exists() for path in (old, used, new, huge)] == [False, True, True, False]


def test_the_folder_is_seldom_listed(folder, monkeypatch):
    listings, evict = [], disk_cache._evict
    monkeypatch.setattr(disk_cache, "_evict", lambda *arguments: listings.append(1) or evict(*arguments))
    for number in range(512):
        store(number, 100)
    assert 2 <= len(listings) <= 6


@pytest.mark.parametrize("tally", [None, b"", b"junk" * MIB], ids=["missing", "empty", "huge"])
def test_a_wrong_tally_is_put_right(folder, tally):
    folder.mkdir()
    for number in range(3):
        (folder / f"ge_{number}.kernel").write_bytes(bytes(MIB // 2))
    if tally is not None:
        (folder.parent / "tally").write_bytes(tally)
    code = scaling(3)
    assert MIB // 2 < size_of(folder) <= MIB
    assert cache._read(folder / f"{code.name}.kernel") == code


def test_processes_fill_and_evict_together(folder):
    script = """
        from ge.support import disk_cache
        print(flush=True)
        while not os.path.exists(os.environ["GE_CACHE_DIR"] + "/go"):
            time.sleep(0.001)
        for number in np.random.default_rng({}).integers(200, size=1500).tolist():
            path, code = disk_cache.path_of("kernels", number), bytes([number]) * 12_000
            assert (disk_cache.read_checked(path) or disk_cache.shared.write_checked(path, code)) in (code, None)
    """
    with started(script.format(1)) as first, started(script.format(2)) as second, ThreadPoolExecutor(2) as threads:
        first.stdout.readline(), second.stdout.readline()
        (folder.parent / "go").touch()
        assert "damaged" not in str(list(threads.map(finished, (first, second))))
    assert MIB // 2 < size_of(folder) < MIB * 1.25
    assert not list(folder.glob("*.tmp"))


def test_a_size_of_zero_stores_nothing_and_a_bad_one_is_named(folder, monkeypatch):
    monkeypatch.setenv("GE_CACHE_MAX_MB", "0")
    assert scaling(3).data
    assert not folder.exists()
    monkeypatch.setenv("GE_CACHE_MAX_MB", "1 GB")
    with pytest.raises(ge.GEError, match="GE_CACHE_MAX_MB"):
        scaling(3)


def test_a_user_without_a_home_compiles(monkeypatch, caplog, tmp_path):
    for name in ("GE_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert scaling(3).data
    assert "GE_CACHE_DIR" in caplog.text
    assert not os.listdir()


@pytest.mark.parametrize("damage", ["empty", "zeros", "folder", "dangling"])
def test_whatever_is_in_an_entrys_place_is_a_miss(folder, damage):
    code = scaling(3)
    (path := folder / f"{code.name}.kernel").unlink()
    if damage == "folder":
        path.mkdir()
    elif damage == "dangling":
        path.symlink_to("nowhere")
    else:
        path.write_bytes(bytes(4096 * (damage == "zeros")))
    assert scaling(3) == code
    assert cache._read(path) == (None if damage == "folder" else code)


def test_a_full_disk_and_a_read_only_cache_only_warn(folder):
    np.testing.assert_array_equal(ge.jit(lambda x: x * 3)(np.arange(3)), [0, 3, 6])
    before = {path.name: path.read_bytes() for path in folder.glob("ge_*")}
    script = """
        import logging, resource
        from ge.codegen.llvm import jit
        from ge.support import folders
        logging.getLogger("ge").addHandler(logging.StreamHandler(sys.stdout))
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, resource.RLIM_INFINITY))
        print(ge.jit(lambda x: x * 5)(np.arange(3)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

        os.chdir(folders.cache())
        os.environ["GE_CACHE_DIR"] = "."
        for path in folders.cache().glob("kernels/*"):
            path.chmod(0o444)
        os.chmod("kernels", 0o555), os.chmod(".", 0o755)
        if os.geteuid() == 0:  # root may write anywhere
            os.seteuid(65534)
        print(ge.jit(lambda x: x * 7)(np.arange(3)))
        jit.Compilation = None
        print(ge.jit(lambda x: x * 3)(np.arange(3)))
    """
    full, first, read_only, *others = output_of(script).splitlines()
    folder.chmod(0o700)
    assert "File too large" in full
    assert "Permission denied" in read_only
    assert [first, *others] == ["[ 0  5 10]", "[ 0  7 14]", "[0 3 6]"]
    assert {path.name: path.read_bytes() for path in folder.glob("ge_*")} == before

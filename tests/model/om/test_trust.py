"""A file's machine code runs only if this user saved the file, or says so."""

import itertools
import pickle
import struct
import zlib

import numpy as np
import pytest

import acl
import ge
from ge import compiler
from ge.cli.main import main
from ge.errors import ArgumentError, FormatError, UnsupportedError
from ge.model.om import trust
from ge.offline_compile import GraphWithOptions, bundle_build_model, bundle_save_model
from tests.acl.scripts import ok
from tests.device.runtime.processes import finished, output_of, started
from tests.model.checks import whole
from tests.model.saved import WEIGHT, linear_graph, save_linear
from tests.model.stored import path_of, ramp

X = whole(2, 20)


@pytest.fixture
def become(tmp_path, monkeypatch):
    """Makes this process another user's, as far as the secret goes."""
    monkeypatch.delenv("GE_TRUST_CODE", raising=False)
    return lambda user: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))


@pytest.fixture
def compiles(monkeypatch):
    """Tells whether a function compiles a graph, rather than taking the stored code."""
    count, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *a, **k: count.append(1) or build(*a, **k))

    def tell(function):
        count.clear()
        function()
        return bool(count)

    return tell


def with_acl(load):
    ok(acl.init())
    ok(acl.rt.set_device(0))
    try:
        ok(acl.mdl.unload(ok(load())))
    finally:
        ok(acl.rt.reset_device(0))
        ok(acl.finalize())


def from_memory(path):
    contents = np.frombuffer(path.read_bytes(), np.uint8)
    with_acl(lambda: acl.mdl.load_from_mem(contents.ctypes.data, contents.size))


def command(*arguments):
    assert main(list(map(str, arguments))) == 0


WAYS = {
    "load": lambda path: np.testing.assert_array_equal(ge.load(path).run([X])[0], X @ WEIGHT),
    "load_bundle": lambda path: ge.load_bundle(path.with_name("bundle.om")),
    "acl": lambda path: with_acl(lambda: acl.mdl.load_from_file(str(path))),
    "acl from memory": from_memory,
    "ge inspect": lambda path: command("inspect", path),
    "ge run": lambda path: command("run", path),
    "ge triton add": lambda path: command("triton", "add", path, path.with_name("models")),
}


@pytest.mark.parametrize("way", WAYS)
def test_one_rule_serves_every_way_in(way, tmp_path, become, compiles, monkeypatch):
    become("maker")
    path = save_linear(tmp_path / "m.om", WEIGHT, shape=[2, 20])
    members = [GraphWithOptions(linear_graph(WEIGHT), {})] * 2
    bundle_save_model(tmp_path / "bundle", bundle_build_model(members))
    assert not compiles(lambda: WAYS[way](path))
    become("receiver")
    assert compiles(lambda: WAYS[way](path))
    monkeypatch.setenv("GE_TRUST_CODE", "1")
    assert not compiles(lambda: WAYS[way](path))


def test_the_argument_wins_and_saving_again_adopts_a_file(tmp_path, become, compiles, monkeypatch):
    become("maker")
    path = save_linear(tmp_path / "m.om", WEIGHT)
    become("receiver")
    assert not compiles(lambda: ge.load(path, trust_code=True))
    ge.load(path).save(path)
    assert not compiles(lambda: ge.load(path))
    monkeypatch.setenv("GE_TRUST_CODE", "1")
    assert compiles(lambda: ge.load(path, trust_code=False))
    monkeypatch.setenv("GE_TRUST_CODE", "no")
    with pytest.raises(ArgumentError, match="GE_TRUST_CODE=no"):
        ge.load(path)
    with pytest.raises(ArgumentError, match="trust_code"):
        ge.load(path, trust_code="false")


def test_the_seal_covers_every_section(tmp_path, become, monkeypatch):
    become("maker")
    monkeypatch.setattr(trust, "_CHUNK_BYTES", 1000)
    contents = np.frombuffer(save_linear(tmp_path / "m.om", WEIGHT).read_bytes(), np.uint8)
    ends = np.cumsum([64, *struct.unpack_from("<3Q", contents, 12)])

    def is_own(changed):
        copy = contents.copy()
        copy[changed] ^= 1
        return trust.is_own([copy[start:end] for start, end in itertools.pairwise(ends)])

    assert is_own([])
    assert not any(is_own([at]) for at in [*range(64, ends[-1], 331), *ends[:-1], *ends[1:] - 1])


def test_an_external_weight_with_a_forged_checksum_is_refused(tmp_path):
    path = save_linear(tmp_path / "m.om", WEIGHT, external_weight=True)
    (stored,) = (tmp_path / "weight").iterdir()
    contents = bytearray(stored.read_bytes())
    for at, byte in enumerate((0x1DB710641).to_bytes(5, "little")):  # a multiple of CRC-32's polynomial
        contents[at] ^= byte
    assert zlib.crc32(contents) == zlib.crc32(stored.read_bytes())
    stored.write_bytes(contents)
    with pytest.raises(FormatError, match="has changed"):
        ge.load(path)


def test_a_strangers_custom_kernel_is_refused_with_the_remedy(tmp_path, become):
    become("receiver")
    with pytest.raises(UnsupportedError, match=r"(?s)RunningPeak.*trust_code=True.*GE_TRUST_CODE=1"):
        ge.load(path_of("custom"))
    model = ge.load(path_of("custom"), trust_code=True)
    model.save(tmp_path / "mine.om")
    pickled = pickle.dumps(model)
    np.testing.assert_array_equal(ge.load(tmp_path / "mine.om").run([ramp(5)])[0], model.run([ramp(5)])[0])
    become("worker")
    np.testing.assert_array_equal(pickle.loads(pickled).run([ramp(5)])[0], model.run([ramp(5)])[0])


def test_a_secret_that_others_can_read_is_not_used(tmp_path, become, compiles, caplog):
    become("maker")
    path = save_linear(tmp_path / "m.om", WEIGHT)
    (secret,) = (tmp_path / "maker" / "ge").iterdir()
    assert secret.stat().st_mode & 0o777 == 0o600 and secret.read_bytes() not in path.read_bytes()
    secret.chmod(0o644)
    assert compiles(lambda: ge.load(path))
    assert "other users have access" in caplog.text


def test_without_a_home_a_process_still_trusts_itself(tmp_path, become, compiles):
    (tmp_path / "a file").touch()
    become("a file")
    path = save_linear(tmp_path / "m.om", WEIGHT)
    assert not compiles(lambda: ge.load(path))
    assert output_of(f"print(type(ge.load({str(path)!r})).__name__)") == "Model"


def test_processes_that_save_at_once_share_one_secret(tmp_path, become, compiles):
    become("new user")
    script = "ge.jit(lambda x: x + 1).compile(np.ones(3)).save({!r})"
    with started(script.format(f"{tmp_path}/a.om")) as a, started(script.format(f"{tmp_path}/b.om")) as b:
        finished(a), finished(b)
    assert not compiles(lambda: [ge.load(tmp_path / name) for name in ("a.om", "b.om")])


def test_a_stand_in_secret_belongs_to_its_keyring(tmp_path, become, compiles, monkeypatch):
    (tmp_path / "blocked").touch()  # so that no folder can be made there
    become("blocked")
    path = save_linear(tmp_path / "m.om", WEIGHT)
    assert not compiles(lambda: ge.load(path))
    monkeypatch.setattr(trust, "keyring", trust.Keyring())
    assert compiles(lambda: ge.load(path))

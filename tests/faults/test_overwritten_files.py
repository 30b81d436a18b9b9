"""Nothing that happens to a file changes a model that was read from it, and the weights are still held once."""

import os
import sys
import weakref

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import ge
from ge import compiler
from ge.errors import FormatError
from ge.graph import spilling
from ge.graph.constants import Spiller, freeze, owner
from ge.model import files
from tests.model.checks import whole
from tests.model.saved import save_linear
from tests.zoo import checkpoints


@pytest.fixture(params=["memory", "spill", "no room to spill"])
def place(request, monkeypatch):
    if request.param != "memory":
        monkeypatch.setattr(spilling, "LEAST_BYTES", 4096)
        monkeypatch.setattr(spilling, "PIECE_BYTES", 1000)
    if request.param == "no room to spill":
        monkeypatch.setenv("GE_CACHE_DIR", os.devnull)
    return ["memory", "spill", "no room to spill"].index(request.param)  # a seed: equal constants would be shared


def spoil(folder):
    """Overwrite every file in place, and then cut it short."""
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        with open(path, "r+b") as file:
            file.write(b"\x55" * path.stat().st_size)
            file.flush()
            file.truncate(1)


@pytest.mark.parametrize("trust_code", [None, False])
@pytest.mark.parametrize("external_weight", [False, True])
def test_an_om_file(tmp_path, place, trust_code, external_weight):
    weight, x = whole(200, 64) + place, whole(1, 200)
    model = ge.load(save_linear(tmp_path / "m.om", weight, external_weight=external_weight), trust_code)
    spoil(tmp_path)
    model.save(tmp_path / "again.om")
    for survivor in (model, ge.load(tmp_path / "again.om", trust_code=False)):
        np.testing.assert_array_equal(survivor.run([x])[0], x @ weight)


def test_external_data_that_only_a_later_variant_reads(tmp_path, place):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[4000] x, bool c) => (float[n] y) {
            y = If<then_branch = a () => (float[4000] t) { t = Add(x, outer) },
                   else_branch = b () => (float[8000] e) { e = Concat<axis = 0>(x, inner) }>(c) }""")
    outer, inner = whole(4000) + place, whole(4000) - 9 - place
    proto.graph.initializer.append(numpy_helper.from_array(outer, "outer"))
    proto.graph.node[0].attribute[1].g.initializer.append(numpy_helper.from_array(inner, "inner"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    model, x = ge.compile(tmp_path / "m.onnx"), whole(4000)
    assert model.specialized_on and len(list(tmp_path.iterdir())) == 3
    spoil(tmp_path)
    np.testing.assert_array_equal(model.run([x, True])[0], x + outer)
    np.testing.assert_array_equal(model.run([x, False])[0], np.concatenate([x, inner]))


def test_a_checkpoint_before_it_is_compiled(tmp_path, place):
    from ge.zoo import Decoder

    decoder = Decoder(checkpoints.write(tmp_path))
    expected = checkpoints.uncompiled_logits(decoder, [1, 2, 3])
    spoil(tmp_path)
    np.testing.assert_allclose(decoder.logits([1, 2, 3]), expected, atol=1e-4)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_mapped_array(tmp_path, place, mode):
    table = np.arange(5000.0) + place + 10 * ord(mode[-1])
    np.save(tmp_path / "table.npy", table)
    frozen = freeze(np.load(tmp_path / "table.npy", mmap_mode=mode))
    spoil(tmp_path)
    np.testing.assert_array_equal(frozen, table)
    assert freeze(table) is frozen


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_spills_hold_no_descriptor_and_leave_nothing(monkeypatch, tmp_path):
    def mappings():
        with open("/proc/self/maps") as file:
            return file.read().count(str(tmp_path))

    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))
    descriptors = os.listdir("/proc/self/fd")
    copies = [Spiller().copy(np.full(spilling.LEAST_BYTES, k, np.uint8)) for k in range(3)]
    assert all(isinstance(owner(copy), spilling.Spill) and (copy == k).all() for k, copy in enumerate(copies))
    assert (mappings(), os.listdir("/proc/self/fd"), os.listdir(tmp_path)) == (3, descriptors, [])
    del copies
    assert mappings() == 0


def test_a_huge_file_of_another_kind_is_refused_unread(tmp_path):
    with open(tmp_path / "m.om", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(FormatError, match=r"not an \.om file"):
        ge.load(tmp_path / "m.om")


def test_a_model_that_is_compiled_again_lets_go_of_the_file_first(tmp_path, monkeypatch):
    path, read, build, contents = save_linear(tmp_path / "m.om", whole(20, 8)), files.read, compiler.build, []

    def noting_read(path):
        contents.append(weakref.ref(owner(array := read(path))))
        return array

    def checking_build(*arguments):
        assert [reference() for reference in contents] == [None]
        return build(*arguments)

    monkeypatch.setattr(files, "read", noting_read)
    monkeypatch.setattr(compiler, "build", checking_build)
    assert ge.load(path, trust_code=False).inputs

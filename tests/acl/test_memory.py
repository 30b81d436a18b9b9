import ctypes
import mmap
import resource

import numpy as np
import pytest

import acl
from tests.acl.scripts import DEVICE_TO_DEVICE, DEVICE_TO_HOST, HOST_TO_DEVICE, download, fails, ok, upload

pytestmark = pytest.mark.usefixtures("context")
GIB = 2**30


@pytest.fixture
def board(monkeypatch):
    monkeypatch.setenv("GE_RUN_MODE", "device")


def test_the_host_cannot_reach_a_cards_memory(caplog):
    pointer = upload(np.arange(8, dtype=np.uint8))
    assert acl.util.ptr_to_bytes(pointer + 1, 4) == b""
    assert acl.util.ptr_to_numpy(pointer, (8,), 2) is None
    assert "ptr_to_numpy failed with 107000" in acl.get_recent_err_msg()
    assert [record.levelname for record in caplog.records if "GE_RUN_MODE" in record.message] == ["WARNING"] * 2
    assert ctypes.string_at(pointer, 8) == bytes(8)
    ctypes.memset(pointer, 9, 8)
    assert download(pointer, 8).tolist() == list(range(8))


@pytest.mark.parametrize("kind", range(5))
def test_only_a_queued_copy_needs_the_right_kind(kind, stream):
    pointer, x = ok(acl.rt.malloc(4, 0)), np.uint8([1, 2, 3, 4])
    ok(acl.rt.memcpy(pointer, 4, x.ctypes.data, 4, kind))
    assert np.array_equal(download(pointer, 4), x)
    ret = acl.rt.memcpy_async(pointer, 4, x.ctypes.data, 4, kind, stream)
    ok(ret) if kind in (HOST_TO_DEVICE, 4) else fails(ret, 107000, "the copy is host to device, kind 1")
    ok(acl.rt.synchronize_stream(stream))


def test_pointers_are_real_addresses_on_a_board(board):
    assert ok(acl.rt.get_run_mode()) == 0
    pointer = upload(np.arange(8, dtype=np.uint8))
    assert ctypes.string_at(pointer, 8) == bytes(range(8))
    theirs = ctypes.create_string_buffer(4)
    ok(acl.rt.memcpy(ctypes.addressof(theirs), 4, pointer + 2, np.int64(4), DEVICE_TO_HOST))
    assert theirs.raw == bytes([2, 3, 4, 5])


def test_memset_and_an_overlapping_copy():
    pointer = upload(np.arange(8, dtype=np.uint8))
    ok(acl.rt.memcpy(pointer + 1, 7, pointer, 5, DEVICE_TO_DEVICE))
    ok(acl.rt.memset(pointer + 6, 2, -1, 1))
    assert download(pointer, 8).tolist() == [0, 0, 1, 2, 3, 4, 255, 7]


def test_a_bytes_object_takes_a_copy():
    target = np.zeros(3, np.uint8).tobytes()
    ok(acl.rt.memcpy(acl.util.bytes_to_ptr(target), 3, upload(np.uint8([7, 8, 9])), 3, DEVICE_TO_HOST))
    assert target == bytes([7, 8, 9])


@pytest.mark.parametrize(("type_num", "dtype"), [(0, "?"), (1, "i1"), (5, "i4"), (7, "i8"), (11, "f4"), (23, "f2")])
def test_ptr_to_numpy_is_a_writable_view(type_num, dtype, board):
    pointer = upload(np.zeros((2, 3), dtype))
    view = acl.util.ptr_to_numpy(pointer, (2, 3), type_num)
    view[1] = 1
    assert view.dtype == dtype
    assert acl.util.ptr_to_bytes(pointer, view.nbytes) == np.array([[0] * 3, [1] * 3], dtype).tobytes()


def test_a_view_outlives_its_block(board):
    pointer = upload(np.float32([1, 2]))
    view = acl.util.ptr_to_numpy(pointer, (2,), 11)
    ok(acl.rt.free(pointer))
    for _ in range(300):
        ok(acl.rt.free(upload(np.float32([3, 4]))))
    assert view.tolist() == [1, 2]


def test_temporaries_stay_alive():
    assert {"bytes_to_ptr", "numpy_to_ptr"} <= set(dir(acl.util))
    held = acl.create_data_buffer(acl.util.bytes_to_ptr(bytes([200]) * 999), 999)
    pointers = [acl.util.bytes_to_ptr(bytes([k % 100]) * 999) for k in range(2000)]
    assert [ctypes.string_at(at, 999) for at in pointers[-100:]] == [bytes([k]) * 999 for k in range(100)]
    assert ctypes.string_at(acl.get_data_buffer_addr(held), 999) == bytes([200]) * 999


def test_a_strided_array_is_made_contiguous():
    x = np.arange(6, dtype=np.int32).reshape(2, 3).T
    pointer, contiguous = acl.util.numpy_contiguous_to_ptr(x)
    assert pointer == contiguous.ctypes.data
    assert ctypes.string_at(pointer, 24) == ctypes.string_at(acl.util.numpy_to_ptr(x), 24) == x.tobytes()


def test_malloc_counts_against_the_soc_and_costs_no_ram(monkeypatch):
    assert (acl.get_soc_name(), ok(acl.rt.get_mem_info(1))[1]) == ("Ascend910B1", 64 * GIB)
    monkeypatch.setenv("GE_SOC_VERSION", "Ascend310P3")
    free, total = ok(acl.rt.get_mem_info(0))
    assert (acl.get_soc_name(), total) == ("Ascend310P3", 24 * GIB)
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    pointer = ok(acl.rt.malloc(free, 0))
    ok(acl.rt.memset(pointer + free - 1, 1, 5, 1))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 2**20
    assert ok(acl.rt.get_mem_info(1)) == [0, total]
    fails(acl.rt.malloc(1, 0), 207001, "Ascend310P3")
    ok(acl.rt.free_host(ok(acl.rt.malloc_host(64))))
    ok(acl.rt.free(pointer))
    assert ok(acl.rt.get_mem_info(1)) == [free, total]


def test_bad_allocations_and_frees():
    fails(acl.rt.malloc(0, 0), 100000, "size is 0")
    fails(acl.rt.malloc(-1, 0), 100000, "size must be")
    fails(acl.rt.malloc(8, 6), 100000, "policy")
    fails(acl.rt.malloc_host(2**63), 207001, "cannot map")
    pointer, host = ok(acl.rt.malloc(8, 0)), ok(acl.rt.malloc_host(8))
    fails(acl.rt.free(0), 100000, "null")
    fails(acl.rt.free(pointer + 1), 107000, "not the start")
    fails(acl.rt.free(host), 107000, "needs free_host")
    fails(acl.rt.free_host(pointer), 107000, "needs free")
    ok(acl.rt.free(pointer))
    assert ok(acl.rt.malloc(8, 0)) != pointer
    fails(acl.rt.free(pointer), 107000, "already freed")
    fails(acl.rt.memset(pointer, 8, 0, 8), 107000, "was freed")


@pytest.mark.parametrize("size", [8, mmap.PAGESIZE])
def test_bad_copies_change_nothing(size):
    pointer, source = upload(np.zeros(size, np.uint8)), upload(np.ones(2 * size, np.uint8))
    fails(acl.rt.memcpy(pointer, 4, source, 5, DEVICE_TO_DEVICE), 107000, "do not fit")
    fails(acl.rt.memcpy(pointer, size + 1, source, size + 1, DEVICE_TO_DEVICE), 107000, "past the end")
    fails(acl.rt.memcpy(pointer + size, 1, source, 1, DEVICE_TO_DEVICE), 107000, "past the end")
    fails(acl.rt.memcpy(pointer, 8, acl.util.bytes_to_ptr(b"abc"), 8, HOST_TO_DEVICE), 107000, "past the end")
    fails(acl.rt.memcpy(pointer, 8, 0, 8, HOST_TO_DEVICE), 100000, "the source is a null")
    fails(acl.rt.memcpy(None, 8, source, 8, HOST_TO_DEVICE), 100000, "the destination is a null")
    fails(acl.rt.memcpy(pointer, 8, 1234, 8, HOST_TO_DEVICE), 107000, "not readable")
    fails(acl.rt.memcpy(pointer, 8, source, 8, 9), 100000, "kind")
    assert not download(pointer, size).any()


def test_a_read_only_mapping_is_a_source_but_no_destination(tmp_path):
    (tmp_path / "data").write_bytes(b"abcd")
    mapped = np.memmap(tmp_path / "data", mode="r")
    pointer = ok(acl.rt.malloc(4, 0))
    ok(acl.rt.memcpy(pointer, 4, mapped.ctypes.data, 4, HOST_TO_DEVICE))
    assert download(pointer, 4).tobytes() == b"abcd"
    fails(acl.rt.memset(mapped.ctypes.data, 4, 0, 4), 107000, "not writable")

"""Each handle and pointer of each call is made wrong in turn, while the call's other arguments are good."""

import ctypes
import inspect
import mmap
import threading
from pathlib import Path

import numpy as np
import pytest

import acl
import ge
from acl import mdl, rt, util
from ge.acl.calls import Address
from ge.acl.handles import Resource
from ge.acl.models import LoadedModel
from ge.acl.streams import Stream
from ge.offline_compile import bundle_save_model
from tests.acl.scripts import Net, fails, ok
from tests.acl.test_calls import CALLS

PAGE = mmap.PAGESIZE
X = np.arange(6, dtype=np.float32).reshape(2, 3)
NONSENSE = [1, 0xDEAD, 2**47 - 1, 2**63, 2**64 - 1, 2**64, -1, 1.0, "1", b"1", [1]]
STORES_ANY_POINTER = ("create_data_buffer", "update_data_buffer")


@pytest.fixture(scope="module")
def bundle_om(add_om, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "bundle.om"
    bundle_save_model(path, [ge.load(add_om)] * 2)
    return str(path)


@pytest.fixture
def handles(context, add_om, bundle_om):
    """A live handle of each kind, and a freed one."""
    kinds = {
        "Context": (lambda: ok(rt.create_context(0)), rt.destroy_context),
        "Stream": (lambda: ok(rt.create_stream()), rt.destroy_stream),
        "Event": (lambda: ok(rt.create_event()), rt.destroy_event),
        "LoadedModel": (lambda: ok(mdl.load_from_file(add_om)), mdl.unload),
        "Bundle": (lambda: ok(mdl.bundle_load_from_file(bundle_om)), mdl.bundle_unload),
        "Description": (mdl.create_desc, mdl.destroy_desc),
        "Dataset": (mdl.create_dataset, mdl.destroy_dataset),
        "DataBuffer": (lambda: acl.create_data_buffer(0, 0), acl.destroy_data_buffer),
        "TensorDesc": (lambda: acl.create_tensor_desc(0, [2], 2), acl.destroy_tensor_desc),
        "pointer": (lambda: ok(rt.malloc(8, 0)), rt.free),
    }
    assert {kind.__name__ for kind in Resource.__subclasses__()} < kinds.keys()
    live, freed = {}, {}
    for kind, (create, destroy) in kinds.items():
        freed[kind], live[kind] = create(), create()
        ok(destroy(freed[kind]))
    yield live, freed
    for kind, (_, destroy) in kinds.items():
        ok(destroy(live[kind]))


def kind_of(parameter):
    if parameter.annotation is Address:
        return "Stream" if parameter.name == "stream" else "pointer"
    return parameter.annotation.__name__ if parameter.annotation in Resource.__subclasses__() else None


def test_freed_wrong_and_nonsense_handles_are_refused(handles, add_om):
    live, freed = handles
    plain = {"function": len, "name": "x", "shape": [2], "type_num": 11, "size": 8, "capacity": 8, "count": 8}
    plain |= {"thread_id": threading.get_ident(), "dims": {"dims": [2]}}
    free_before, tried = ok(rt.get_mem_info(0)), 0
    for call in CALLS:
        parameters = inspect.signature(call, eval_str=True).parameters.values()
        good = {item.name: live.get(kind_of(item), plain.get(item.name, 0)) for item in parameters}
        for item in filter(kind_of, () if call.__name__ in STORES_ANY_POINTER else parameters):
            kind = kind_of(item)
            others = [handle for other, handle in live.items() if other != kind]
            nulls = [] if (item.name, item.annotation) == ("stream", Address) else [0, None]
            for bad in [*freed.values(), *others, *NONSENSE, *nulls]:
                rt.set_device(1)  # it fails, and so replaces the message
                result = call(**good | {item.name: bad})
                name, _, code, cause = acl.get_recent_err_msg().replace(" with", "", 1).split(" ", 3)
                assert name == call.__name__, (call, item, bad, result)
                assert code in ("100000:", "107000:", "145003:"), cause
                named = (str(bad), hex(bad)) if isinstance(bad, int) else ()
                assert any(text in cause for text in (*named, item.name, "null")), (call, item, bad, cause)
            tried += 1
    assert tried > 80
    assert ok(rt.get_mem_info(0)) == free_before
    net = Net(live["LoadedModel"])
    net.feed(X, X)
    ok(net.execute())
    np.testing.assert_array_equal(net.result(), X + X)


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_run_checks_the_pointers_in_its_buffers(side, handles):
    live, freed = handles
    net = Net(live["LoadedModel"])
    buffer = mdl.get_dataset_buffer(getattr(net, side), 0)
    good = acl.get_data_buffer_addr(buffer)

    def attempts():
        return net.execute(), mdl.execute_async(net.id, net.inputs, net.outputs, live["Stream"])

    for bad in [0, 1, 2**63, 2**64 - 1, good + 4, *freed.values(), *live.values()]:
        ok(net.execute())
        ok(acl.update_data_buffer(buffer, bad, 24))
        assert attempts() == (107000 if bad else 100000,) * 2
        ok(acl.update_data_buffer(buffer, good, 24))
    ok(net.execute())
    ok(rt.free(good))
    assert attempts() == (107000, 107000)
    ok(acl.destroy_data_buffer(buffer))
    assert attempts() == (100000, 100000)


@pytest.mark.parametrize("page", [0, 1, 600, 699])
def test_one_protected_page_anywhere_in_the_scripts_memory_is_found(page, context):
    size = 700 * PAGE
    array = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    array[:] = pattern = np.arange(size) % 251
    start = array.ctypes.data

    def protect(access):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + page * PAGE), PAGE, access) == 0

    protect(0)
    assert util.ptr_to_bytes(start + 1, size - 2) == b""
    fails(mdl.load_from_mem(start, size), 107000, "not readable")
    protect(mmap.PROT_READ)
    fails(rt.memset(start + 1, size, 0, size - 2), 107000, "not writable")
    assert util.ptr_to_bytes(start, size) == pattern.astype(np.uint8).tobytes()


def test_memory_that_holds_no_model_is_refused(context, add_om):
    contents = Path(add_om).read_bytes()
    for wrong in (bytes(len(contents)), contents[:-1], contents[1:]):
        assert mdl.load_from_mem(util.bytes_to_ptr(wrong), len(wrong)) == (0, 100013)


def test_a_thread_that_loses_the_race_to_destroy_does_no_harm(context, save, monkeypatch):
    """It has looked the handle up just before another thread destroys it."""
    before = ok(rt.get_mem_info(0))
    model = LoadedModel.find(ok(mdl.load_from_file(save(lambda x: x @ X, {"x": [2, 2]}))))
    stream = Stream.find(ok(rt.create_stream()))
    assert ok(rt.get_mem_info(0)) != before
    ok(mdl.unload(model.handle)), ok(rt.synchronize_stream(stream.handle)), ok(rt.destroy_stream(stream.handle))
    with monkeypatch.context() as patch:
        patch.setattr(LoadedModel, "find", lambda _: model)
        patch.setattr(Stream, "find", lambda _: stream)
        mdl.unload(model.handle)
        fails(rt.memset_async(0, 0, 0, 0, stream.handle), 100000, "destroyed")
    assert ok(rt.get_mem_info(0)) == before

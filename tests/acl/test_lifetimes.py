"""Several devices, and what ends with a context, a device or `finalize`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acl
from acl import mdl, rt
from tests.acl.scripts import Net, address, download, fails, ok, upload

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def two_devices(monkeypatch):
    monkeypatch.setenv("GE_DEVICE_COUNT", "2")
    ok(acl.init()), ok(acl.finalize())  # which takes the leaks of earlier tests
    ok(acl.init())
    yield
    acl.finalize()


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (rt.destroy_context, "was destroyed"),
        (lambda _: rt.reset_device(1), "device 1 was reset"),
        (lambda _: acl.finalize(), "finalize was called"),
    ],
)
def test_a_handle_that_outlives_its_owner_can_only_be_released(add_om, end, cause):
    ok(rt.set_device(1))
    free = ok(rt.get_mem_info(0))
    context, stream, event = ok(rt.create_context(1)), ok(rt.create_stream()), ok(rt.create_event())
    net, pointer = Net.load(add_om), upload(X)
    ok(mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    ok(end(context))
    ok(rt.set_device(1))
    for ret in (net.execute(), mdl.get_desc(net.desc, net.id), rt.synchronize_stream(stream)):
        assert ret == 107002
    fails(rt.record_event(event, 0), 107002, cause)
    if end is rt.destroy_context:  # memory is the device's
        assert np.array_equal(download(pointer, (2, 3), "f4"), X)
    else:
        fails(rt.memset(pointer, 4, 0, 4), 107000, cause)
        fails(rt.set_context(context), 107002, cause)
        assert ok(rt.get_mem_info(0)) == free
        ok(rt.destroy_context(context))
    for dataset in (net.inputs, net.outputs):
        ok(rt.free(address(dataset, 0))), ok(rt.free(address(dataset, 1)))
    ok(mdl.unload(net.id)), ok(rt.destroy_stream(stream)), ok(rt.destroy_event(event)), ok(rt.free(pointer))
    fails(rt.free(pointer), 107000, "already freed")
    assert ok(rt.get_mem_info(0)) == free


@pytest.mark.parametrize("opens", [rt.set_device, rt.create_context])
def test_a_device_stays_open_for_its_last_user(opens):
    users, pointer = [(ok(opens(0)), ok(rt.get_context()))[1] for _ in range(2)], upload(X)
    for context in users:
        ok(rt.memset(pointer, 4, 0, 4))
        rt.destroy_context(context), ok(rt.reset_device(0))
    fails(rt.memset(pointer, 4, 0, 4), 107000, "device 0 was reset")


def test_leaks_are_one_warning(add_om, caplog):
    ok(rt.set_device(0))
    ok(rt.free(upload(X))), ok(rt.destroy_stream(ok(rt.create_stream())))
    upload(X), upload(X), ok(rt.malloc_host(4)), ok(mdl.load_from_file(add_om)), ok(rt.create_event())
    caplog.clear()
    ok(rt.reset_device(0)), ok(acl.finalize())
    assert caplog.messages == [acl.get_recent_err_msg()]
    for leak in ("2 from malloc", "1 from malloc_host", "1 from load_from_file", "1 from create_event"):
        assert leak in caplog.text
    assert "stream" not in caplog.text
    ok(acl.init()), ok(rt.set_device(0)), ok(acl.finalize())
    assert len(caplog.messages) == 1
    fails(rt.malloc(4, 0), 100001, "was finalised")


def test_each_device_has_its_own_memory_and_models(add_om):
    assert ok(rt.get_device_count()) == 2
    fails(rt.create_context(2), 107001, "no device 2: they are 0 to 1. Set GE_DEVICE_COUNT=3")
    ok(rt.set_device(0))
    first = Net.load(add_om)
    ok(rt.malloc(ok(rt.get_mem_info(0))[0], 0))
    fails(rt.malloc(1, 0), 207001, "on device 0")
    ok(rt.set_device(1))
    second = Net.load(add_om)
    fails(first.execute(), 107001, "is on device 0, but this thread's is 1")
    fails(mdl.execute(second.id, first.inputs, second.outputs), 107000, "the memory of device 0")
    ok(rt.reset_device(0))
    assert ok(rt.get_device()) == 1
    ok(second.execute())


def test_threads_come_and_go_on_two_devices(add_om):
    def work(number):
        ok(rt.set_device(number % 2))
        context, stream, net = ok(rt.create_context(number % 2)), ok(rt.create_stream()), Net.load(add_om)
        for step in range(10):
            net.feed(X + number, X * step)
            ok(mdl.execute_async(net.id, net.inputs, net.outputs, stream))
            ok(rt.synchronize_stream(stream) if step % 2 else rt.synchronize_device())
            assert np.array_equal(net.result(), X + number + X * step)
        ok(mdl.unload(net.id)), ok(rt.destroy_stream(stream))
        ok(rt.destroy_context(context)), ok(rt.reset_device(number % 2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


@pytest.mark.parametrize(
    ("name", "value"), [("GE_DEVICE_COUNT", "0"), ("GE_DEVICE_COUNT", "²"), ("GE_RUN_MODE", "board")]
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    fails(acl.init(), 100000, f"{name} is {value!r}")

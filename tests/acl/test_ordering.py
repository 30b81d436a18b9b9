"""A race fails however long ago the work ran, and a program that is rightly ordered never does."""

import queue
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acl
import ge
from acl import mdl, rt, util
from ge.acl.codes import AclError
from ge.acl.ordering import Access, Ordering
from ge.acl.streams import Stream
from tests.acl.scripts import DEVICE_TO_HOST, HOST_TO_DEVICE, Net, address, download, fails, ok, upload

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def let_finish(stream):
    """Waits as a sleep that is long enough would: without synchronising."""
    Stream.find(stream).mark().wait()


def recorded(stream):
    ok(rt.record_event(event := ok(rt.create_event()), stream))
    return event


@pytest.fixture
def running(stream, add_om):
    net = Net.load(add_om)
    net.feed(X, X)
    ok(mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    let_finish(stream)
    return net


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda net: rt.memcpy(ok(rt.malloc_host(4)), 4, address(net.outputs, 0) + 20, 4, 2), "source is written"),
        (lambda net: rt.memcpy(address(net.inputs, 1), 24, X.ctypes.data, 24, 1), "destination is used"),
        (lambda net: rt.memset(address(net.outputs, 1), 6, 0, 6), "destination is written"),
        (lambda net: rt.memset_async(address(net.inputs, 0), 4, 0, 4, 0), "destination is used"),
        (lambda net: rt.free(address(net.inputs, 0)), "is used"),
        (lambda net: rt.free(address(net.outputs, 0)), "is written"),
        (lambda net: mdl.unload(net.id), "is used"),
        (lambda net: net.execute(), "sum) is written"),
        (lambda net: mdl.execute_async(net.id, net.inputs, net.outputs, 0), "sum) is written"),
    ],
)
def test_a_race_with_a_run_fails_until_the_stream_is_synchronised(running, stream, call, cause):
    ok(rt.synchronize_stream(0))
    fails(call(running), 107000, f"{cause} by execute_async on stream {stream}")
    ok(rt.synchronize_stream(stream))
    assert np.array_equal(running.result(), X + X)
    ok(call(running))


def poll(stream):
    event = recorded(stream)
    while not ok(rt.query_event_status(event)):
        time.sleep(0.001)


def through_another_stream(stream):
    ok(rt.stream_wait_event(0, event := recorded(stream)))
    ok(rt.reset_event(event, 0))
    ok(rt.synchronize_stream(0))


def on_another_thread(stream):
    context = ok(rt.get_context())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (ok(rt.set_context(context)), ok(rt.synchronize_stream(stream)))).result()


def from_another_context(_):
    ok(rt.create_context(0))
    ok(rt.synchronize_device())
    ok(rt.destroy_context(ok(rt.get_context())))


def by_an_event(stream):
    ok(rt.synchronize_event(recorded(stream)))


@pytest.mark.parametrize("wait", [by_an_event, poll, through_another_stream, on_another_thread, from_another_context])
def test_every_way_to_synchronise(running, stream, wait):
    assert np.array_equal(download(address(running.inputs, 0), (2, 3), "f4"), X)  # two reads never race
    wait(stream)
    assert np.array_equal(running.result(), X + X)


def test_an_event_covers_only_the_work_before_it(stream):
    pointer = upload(np.zeros(2, np.uint8))
    ok(rt.memset_async(pointer, 1, 5, 1, stream))
    event = recorded(stream)
    ok(rt.memset_async(pointer + 1, 1, 6, 1, stream))
    let_finish(stream)
    ok(rt.synchronize_event(event))
    assert download(pointer, 1) == 5
    fails(rt.memset(pointer, 2, 0, 2), 107000, "memset_async")


def test_a_result_reaches_the_hosts_memory_only_when_it_is_synchronised(stream):
    pointer, other, host, y = upload(X), upload(0 * X), ok(rt.malloc_host(24)), np.zeros_like(X)
    view = util.ptr_to_numpy(host, (2, 3), 11)
    for target in (host, y.ctypes.data):
        ok(rt.memcpy_async(target, 24, pointer, 24, DEVICE_TO_HOST, stream))
    let_finish(stream)
    assert not view.any() and not y.any()
    assert util.ptr_to_bytes(host, 24) == b""
    fails(rt.free_host(host), 107000, "is written by memcpy_async")
    ok(rt.memcpy_async(other, 24, host, 24, HOST_TO_DEVICE, stream))
    ok(rt.memset_async(y.ctypes.data + 12, 12, 0, 12, stream))
    ok(rt.synchronize_stream(stream))
    assert np.array_equal(view, X) and np.array_equal(download(other, (2, 3), "f4"), X)
    assert np.array_equal(y, X * [[1], [0]])


def test_a_shape_is_a_result_too(stream, save):
    net = Net.load(save(lambda x: -x, {"x": [-1, 3]}))
    net.describe(0, X.shape)
    ok(mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    let_finish(stream)
    assert mdl.get_dataset_tensor_desc(net.outputs, 0) == 0
    assert "the shape of output 0 is written by execute_async" in acl.get_recent_err_msg()
    ok(rt.synchronize_stream(stream))
    assert acl.get_tensor_desc_size(mdl.get_dataset_tensor_desc(net.outputs, 0)) == 24


def test_a_gear_is_not_set_under_a_queued_write(stream, save):
    net = Net.load(save(lambda x: -x, {"x": [-1, 3]}, input_shape="x:-1,3", dynamic_batch_size="1,2"))
    ok(rt.memset_async(address(net.inputs, 1), 8, 0, 8, stream))
    fails(mdl.set_dynamic_batch_size(net.id, net.inputs, 1, 1), 107000, "is written by memset_async")


def test_a_donated_input_is_written(stream, tmp_path):
    ge.jit(lambda x: x + 1, donate_argnums=0).compile(X).save(tmp_path / "m.om")
    net = Net.load(tmp_path / "m.om")
    ok(mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    fails(rt.memcpy(ok(rt.malloc_host(4)), 4, address(net.inputs, 0), 4, 2), 107000, "is written")


@pytest.mark.parametrize(("block", "code"), [(1, 0), (0, 107000)])
def test_only_a_blocking_callback_precedes_later_work(stream, worker, block, code):
    pointer, y, gate, codes = upload(np.uint8([0])), np.uint8([0]), queue.Queue(), queue.Queue()

    def read(_):
        gate.get(timeout=30)
        codes.put(rt.memcpy(y.ctypes.data, 1, pointer, 1, DEVICE_TO_HOST))

    ok(rt.memset_async(pointer, 1, 1, 1, stream))
    ok(rt.launch_callback(read, [], block, stream))
    ok(rt.memset_async(pointer, 1, 2, 1, stream))
    gate.put(None)
    assert (codes.get(timeout=30), y[0]) == (code, block)


def test_a_callback_may_hand_its_result_to_another_thread(running, stream, worker):
    ok(rt.launch_callback((done := queue.Queue()).put, [], 0, stream))
    done.get(timeout=30)
    assert np.array_equal(running.result(), X + X)


@pytest.mark.parametrize("omitted", [None, "uploaded", "computed", "reused"])
def test_a_pipeline_needs_each_of_its_events(context, add_om, omitted):
    """Two sets of buffers, with a stream each for uploads, runs and downloads."""
    up, compute, down = (ok(rt.create_stream()) for _ in range(3))
    nets, frames = [Net.load(add_om) for _ in range(2)], np.arange(48, dtype=np.float32).reshape(8, 2, 3)
    results, free, codes = np.zeros_like(frames), [ok(rt.create_event()) for _ in nets], []

    def wait(name, stream, event):
        if name != omitted:
            ok(rt.stream_wait_event(stream, event))

    for k, frame in enumerate(frames):
        net = nets[k % 2]
        wait("reused", up, free[k % 2])
        codes.append(rt.memcpy_async(address(net.inputs, 0), 24, frame.ctypes.data, 24, HOST_TO_DEVICE, up))
        wait("uploaded", compute, recorded(up))
        codes.append(mdl.execute_async(net.id, net.inputs, net.outputs, compute))
        wait("computed", down, recorded(compute))
        codes.append(rt.memcpy_async(results[k].ctypes.data, 24, address(net.outputs, 0), 24, DEVICE_TO_HOST, down))
        ok(rt.record_event(free[k % 2], down))
    ok(rt.synchronize_device())
    assert set(codes) == ({0, 107000} if omitted else {0})
    assert omitted or np.array_equal(results, frames)


@pytest.mark.parametrize("seed", range(20))
def test_clocks_agree_with_the_closure_of_the_order(seed):
    """Each step of a random program lists all the steps before it. Stream 0 stands for the host."""
    draw, ordering, before, steps = random.Random(seed), Ordering(), {k: set() for k in range(4)}, []
    for number in range(150):
        stream, start = draw.randrange(4), draw.randrange(200)
        access = Access(start, draw.choice([1, 3, 4, 17, 64]), draw.random() < 0.4, "it")
        awaited = draw.choice(steps[-8:]) if steps and draw.random() < 0.4 else None
        earlier = before[stream] | before[0] | (awaited["past"] if awaited else set())
        races = any(
            step["number"] not in earlier
            and (access.writes or step["access"].writes)
            and set(range(start, start + access.size)) & step["bytes"]
            for step in steps
        )
        clock = awaited["work"].clock if awaited else {}
        try:
            if stream:
                work = ordering.enqueue("call", stream, [access], clock, None)
                before[stream], span = earlier | {number}, set(range(start, start + access.size))
                steps.append({"number": number, "work": work, "past": before[stream], "access": access, "bytes": span})
            else:
                before[0] = earlier
                ordering.synchronize(clock)
                ordering.check([access])
        except AclError:
            assert races
        else:
            assert not races

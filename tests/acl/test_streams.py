import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acl
from tests.acl.scripts import DEVICE_TO_DEVICE, HOST_TO_DEVICE, Net, download, fails, ok, upload

PATIENCE = 30


@pytest.fixture
def hold(worker, stream):
    """Queues a callback that lasts until the test calls what is returned."""

    def hold(block=1):
        gate = threading.Event()
        ok(acl.rt.launch_callback(lambda _: gate.wait(PATIENCE), [], block, stream))
        return gate.set

    return hold


def test_work_is_asynchronous_and_ordered(stream, hold):
    a, b = upload(np.zeros(4, np.uint8)), upload(np.zeros(4, np.uint8))
    release = hold()
    ok(acl.rt.memcpy_async(a, 4, acl.util.bytes_to_ptr(bytes([1, 2, 3, 4])), 4, HOST_TO_DEVICE, stream))
    ok(acl.rt.memset_async(a, 4, 9, 2, stream))
    ok(acl.rt.memcpy_async(b, 4, a, 4, DEVICE_TO_DEVICE, stream))
    ok(acl.rt.record_event(done := ok(acl.rt.create_event()), stream))
    assert ok(acl.rt.query_event_status(done)) == 0
    release()
    ok(acl.rt.synchronize_device(0))
    assert download(b, 4).tolist() == [9, 9, 3, 4]


def test_a_callback_that_does_not_block_lets_the_stream_go_on(stream, hold):
    pointer, release = upload(np.zeros(1, np.uint8)), hold(block=0)
    ok(acl.rt.memset_async(pointer, 1, 7, 1, stream))
    ok(acl.rt.synchronize_stream(stream))
    assert download(pointer, 1) == 7
    release()


def test_callbacks_see_each_run_on_the_subscribed_thread(stream, worker, add_om):
    net, seen = Net.load(add_om), []
    first = acl.get_data_buffer_addr(acl.mdl.get_dataset_buffer(net.inputs, 0))

    def collect(arguments):
        seen.append((arguments, threading.get_ident(), net.result().max()))

    for k in range(20):
        source = acl.util.numpy_to_ptr(np.full((2, 3), k, np.float32))
        ok(acl.rt.memcpy_async(first, 24, source, 24, HOST_TO_DEVICE, stream))
        ok(acl.mdl.execute_async(net.id, net.inputs, net.outputs, stream))
        ok(acl.rt.launch_callback(collect, [k], 1, stream))
    ok(acl.rt.synchronize_stream(stream))
    assert seen == [([k], worker, k) for k in range(20)]


def test_queued_work_survives_the_release_of_its_datasets(stream, hold, add_om):
    net, x = Net.load(add_om), np.ones((2, 3), np.float32)
    net.feed(x, x)
    release = hold()
    ok(acl.mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    ok(acl.destroy_data_buffer(acl.mdl.get_dataset_buffer(net.inputs, 0)))
    ok(acl.mdl.destroy_dataset(net.inputs))
    release()
    ok(acl.rt.synchronize_stream(stream))
    assert np.array_equal(net.result(), x + x)


def test_an_event_orders_two_streams(stream, hold):
    other, a, b = ok(acl.rt.create_stream()), upload(np.uint8([0])), upload(np.uint8([0]))
    start, end = ok(acl.rt.create_event()), ok(acl.rt.create_event_with_flag(8))
    ok(acl.rt.record_event(start, stream))
    release = hold()
    ok(acl.rt.memset_async(a, 1, 5, 1, stream))
    ok(acl.rt.record_event(end, stream))
    ok(acl.rt.stream_wait_event(other, end))
    ok(acl.rt.memcpy_async(b, 1, a, 1, DEVICE_TO_DEVICE, other))
    ok(acl.rt.synchronize_event(start))
    assert [ok(acl.rt.query_event_status(event)) for event in (start, end)] == [1, 0]
    fails(acl.rt.event_elapsed_time(start, end), 107000, "recorded and reached")
    threading.Timer(0.05, release).start()
    ok(acl.rt.destroy_stream(other))
    assert download(b, 1) == 5
    assert ok(acl.rt.event_elapsed_time(start, end)) >= 49
    ok(acl.rt.reset_event(end, stream))
    ok(acl.rt.synchronize_stream(stream))
    assert ok(acl.rt.query_event_status(end)) == 0
    ok(acl.rt.destroy_event(end))
    fails(acl.rt.synchronize_event(end), 100000, "destroyed")


def test_the_null_stream_is_the_default_one(context):
    pointer = upload(np.uint8([0]))
    ok(acl.rt.memset_async(pointer, 1, 3, 1, 0))
    ok(acl.rt.synchronize_stream(None))
    assert download(pointer, 1) == 3


def test_a_callback_cannot_hang_its_stream(stream, worker, capsys):
    codes = []
    ok(acl.rt.launch_callback(lambda _: codes.append(acl.rt.synchronize_stream(stream)), [], 1, stream))
    ok(acl.rt.synchronize_stream(stream))
    assert codes == [100000]
    ok(acl.rt.launch_callback(lambda _: 1 / 0, [], 1, stream))
    fails(acl.rt.synchronize_stream(stream), 500002, "ZeroDivisionError")
    assert "Traceback" in capsys.readouterr().err


def test_callbacks_need_a_live_subscriber(stream):
    fails(acl.rt.launch_callback(print, [], 1, stream), 100000, "subscribe_report")
    fails(acl.rt.subscribe_report(1, stream), 100000, "no running thread")
    fails(acl.rt.process_report(1), 100036, "in time")
    leave = threading.Event()
    thread_id = ok(acl.util.start_thread(lambda _: leave.wait(PATIENCE), []))
    ok(acl.rt.subscribe_report(thread_id, stream))
    ok(acl.rt.launch_callback(print, [], 1, stream))
    leave.set()
    fails(acl.rt.synchronize_stream(stream), 500002, "thread ended")
    ok(acl.util.stop_thread(thread_id))
    fails(acl.util.stop_thread(thread_id), 100000, "already stopped")


def test_stop_thread_ends_an_endless_loop():
    def serve(_):
        while True:
            acl.rt.process_report(-1)

    thread_id = ok(acl.util.start_thread(serve, []))
    ok(acl.util.stop_thread(thread_id))
    assert thread_id not in [thread.ident for thread in threading.enumerate()]


def test_contexts_and_messages_are_per_thread(context, stream):
    def work():
        assert acl.get_recent_err_msg() == ""
        fails(acl.rt.get_device(), 107002, "no context")
        fails(acl.rt.malloc(8, 0), 107002, "set_context")
        own = ok(acl.rt.create_context(0))
        fails(acl.rt.synchronize_stream(stream), 107003, "belongs to context")
        ok(acl.rt.destroy_context(own))
        fails(acl.rt.set_context(own), 100000, "destroyed")
        ok(acl.rt.set_context(context))
        ok(acl.rt.synchronize_stream(stream))

    fails(acl.rt.set_device(1), 107001, "no device 1")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    assert "no device 1" in acl.get_recent_err_msg()
    assert ok(acl.rt.get_context()) == context


def test_a_thread_may_wait_for_a_stream_as_soon_as_it_has_run_its_callback(stream):
    ok(acl.rt.subscribe_report(threading.get_ident(), stream))
    for _ in range(20):
        ok(acl.rt.launch_callback(len, [], 1, stream))
        ok(acl.rt.process_report(-1))
        ok(acl.rt.synchronize_stream(stream))

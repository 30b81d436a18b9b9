"""`acl.rt`: the device, contexts, memory, streams, callbacks and events."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ge.acl import contexts, device, memory, streams
from ge.acl.calls import Address, Unsigned, check_choice, not_provided, returns_code, returns_with_code
from ge.acl.codes import AclError, Code
from ge.acl.contexts import Context
from ge.acl.streams import Event, Stream
from ge.graph import Array

__getattr__ = partial(not_provided, "acl.rt")

_RUNS_ON_HOST = 1
_COPY_KINDS, _MALLOC_POLICIES, _MEMORY_ATTRIBUTES = 4, 6, 2


@returns_code
def set_device(device_id: int) -> None:
    device.check_id(device_id)
    contexts.runtime.open_device()


@returns_code
def reset_device(device_id: int) -> None:
    device.check_id(device_id)
    contexts.runtime.close_device()


@returns_with_code(0)
def get_device() -> int:
    contexts.runtime.current()
    return 0


@returns_with_code(0)
def get_device_count() -> int:
    return device.COUNT


@returns_with_code(_RUNS_ON_HOST)
def get_run_mode() -> int:
    return _RUNS_ON_HOST


@returns_code
def synchronize_device(device_id: int = 0) -> None:
    """Wait for the streams of this thread's context."""
    device.check_id(device_id)
    contexts.runtime.current().synchronize()


@returns_with_code(0)
def create_context(device_id: int) -> int:
    device.check_id(device_id)
    contexts.runtime.choose(context := Context())
    return context.handle


@returns_with_code(0)
def get_context() -> int:
    return contexts.runtime.current().handle


@returns_code
def set_context(context: Context) -> None:
    contexts.runtime.choose(context)


@returns_code
def destroy_context(context: Context) -> None:
    contexts.runtime.destroy(context)


@returns_with_code(0)
def malloc(size: Unsigned, policy: int) -> int:
    contexts.runtime.current()
    check_choice("the policy", policy, _MALLOC_POLICIES)
    return memory.heap.allocate(size, is_device=True)


@returns_with_code(0)
def malloc_host(size: Unsigned) -> int:
    return memory.heap.allocate(size, is_device=False)


@returns_code
def free(pointer: Address) -> None:
    memory.heap.free(pointer, is_device=True)


@returns_code
def free_host(pointer: Address) -> None:
    memory.heap.free(pointer, is_device=False)


@returns_with_code(0, 0)
def get_mem_info(attribute: int) -> tuple[int, int]:
    """The free and the total bytes. DDR and HBM are the one memory."""
    contexts.runtime.current()
    check_choice("the attribute", attribute, _MEMORY_ATTRIBUTES)
    return device.account.free_bytes(), device.chip().memory_bytes


def _destination(address: int, capacity: int, count: int) -> Array:
    if count > capacity:
        raise AclError(f"{count:,} bytes do not fit in a destination of {capacity:,}", Code.BAD_RUNTIME_PARAMETER)
    return memory.view(address, count, "the destination")


def _copying(destination: int, capacity: int, source: int, count: int, kind: int) -> Callable[[], None]:
    check_choice("the kind", kind, _COPY_KINDS)
    return partial(memory.write, _destination(destination, capacity, count), memory.view(source, count, "the source"))


def _filling(pointer: int, capacity: int, value: int, count: int) -> Callable[[], None]:
    return partial(memory.write, _destination(pointer, capacity, count), value & 0xFF)


@returns_code
def memcpy(destination: Address, capacity: Unsigned, source: Address, count: Unsigned, kind: int) -> None:
    _copying(destination, capacity, source, count, kind)()


@returns_code
def memcpy_async(
    destination: Address, capacity: Unsigned, source: Address, count: Unsigned, kind: int, stream: Address
) -> None:
    contexts.runtime.stream(stream).submit(_copying(destination, capacity, source, count, kind))


@returns_code
def memset(pointer: Address, capacity: Unsigned, value: int, count: Unsigned) -> None:
    _filling(pointer, capacity, value, count)()


@returns_code
def memset_async(pointer: Address, capacity: Unsigned, value: int, count: Unsigned, stream: Address) -> None:
    contexts.runtime.stream(stream).submit(_filling(pointer, capacity, value, count))


@returns_with_code(0)
def create_stream() -> int:
    return Stream(contexts.runtime.current()).handle


@returns_code
def synchronize_stream(stream: Address) -> None:
    """Wait for the stream's work, and return its first failure since the last synchronisation."""
    contexts.runtime.stream(stream).synchronize()


@returns_code
def destroy_stream(stream: Stream) -> None:
    stream.destroy()


@returns_code
def subscribe_report(thread_id: Unsigned, stream: Address) -> None:
    """Give a stream's callbacks to a thread: one from `acl.util.start_thread`, or any other by its `ident`."""
    found = contexts.runtime.stream(stream)
    if found.subscriber:
        raise AclError(f"thread {found.subscriber.ident} already takes this stream's callbacks")
    found.subscriber = next((thread for thread in threading.enumerate() if thread.ident == thread_id), None)
    if found.subscriber is None:
        raise AclError(f"no running thread has the id {thread_id}")


@returns_code
def unsubscribe_report(thread_id: Unsigned, stream: Address) -> None:
    found = Stream.find(stream) if stream else contexts.runtime.current().default_stream
    if found.subscriber is None or found.subscriber.ident != thread_id:
        raise AclError(f"thread {thread_id} is not subscribed to this stream")
    found.subscriber = None


@returns_code
def launch_callback(function: Any, arguments: Any, block: int, stream: Address) -> None:
    """Queue `function(arguments)`. If `block` is 1, the stream's later work waits for it to return."""
    if not callable(function):
        raise AclError(f"the callback must be a function, not a {type(function).__name__}")
    check_choice("block", block, 2)
    contexts.runtime.stream(stream).call_back(function, arguments, bool(block))


@returns_code
def process_report(timeout_ms: int) -> None:
    """Run one callback. A timeout of -1 waits without limit."""
    if timeout_ms < -1:
        raise AclError(f"the timeout is {timeout_ms}, but must be -1 or a number of milliseconds")
    streams.run_callback(float("inf") if timeout_ms == -1 else timeout_ms / 1e3)


@returns_with_code(0)
def create_event(flag: int = 0) -> int:
    """Create an event. Each can both synchronise and time, whatever its flag."""
    contexts.runtime.current()
    return Event().handle


create_event_with_flag = create_event


@returns_code
def record_event(event: Event, stream: Address) -> None:
    event.mark = contexts.runtime.stream(stream).mark()


@returns_code
def reset_event(event: Event, stream: Address) -> None:
    recording = event.mark

    def reset() -> None:
        if event.mark is recording:
            event.mark = None

    contexts.runtime.stream(stream).submit(reset)


@returns_code
def stream_wait_event(stream: Address, event: Event) -> None:
    """Hold the stream's later work until the event's latest recording, if it has one, is reached."""
    waiting = contexts.runtime.stream(stream)
    if mark := event.mark:
        waiting.submit(mark.wait)


@returns_code
def synchronize_event(event: Event) -> None:
    if mark := event.mark:
        mark.wait()


def _time_of(event: Event) -> float | None:
    return mark.time if (mark := event.mark) else None


@returns_with_code(0)
def query_event_status(event: Event) -> int:
    return int(_time_of(event) is not None)


@returns_with_code(0.0)
def event_elapsed_time(start: Event, end: Event) -> float:
    """Milliseconds as measured on this host. It says nothing of the time that a card would take."""
    first, last = _time_of(start), _time_of(end)
    if first is None or last is None:
        raise AclError("both events must be recorded and reached. Synchronise first.", Code.BAD_RUNTIME_PARAMETER)
    return (last - first) * 1e3


@returns_code
def destroy_event(event: Event) -> None:
    event.release()

"""`acl.rt`: devices, contexts, memory, streams, callbacks and events."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any

from ge.acl import contexts, device, memory, streams
from ge.acl.calls import Address, Unsigned, check_choice, not_provided, releases, returns_code, returns_with_code
from ge.acl.codes import AclError, Code
from ge.acl.contexts import Context
from ge.acl.streams import Event, Stream
from ge.acl.transfers import Transfer

__getattr__ = partial(not_provided, "acl.rt")

_RUNS_ON_DEVICE, _RUNS_ON_HOST = 0, 1
_MALLOC_POLICIES, _MEMORY_ATTRIBUTES = 6, 2


@returns_code
def set_device(device_id: int) -> None:
    device.check_id(device_id)
    contexts.runtime.set_device(device_id)


@returns_code
def reset_device(device_id: int) -> None:
    device.check_id(device_id)
    contexts.runtime.reset_device(device_id)


@returns_with_code(0)
def get_device() -> int:
    return contexts.runtime.current().device.id


@returns_with_code(0)
def get_device_count() -> int:
    return device.count()


@returns_with_code(_RUNS_ON_HOST)
def get_run_mode() -> int:
    return _RUNS_ON_DEVICE if device.shares_memory() else _RUNS_ON_HOST


@returns_code
def synchronize_device(device_id: int = 0) -> None:
    """Wait for the streams of this thread's device, whichever id is given."""
    device.check_id(device_id)
    contexts.runtime.current().synchronize_device()


@returns_with_code(0)
def create_context(device_id: int) -> int:
    device.check_id(device_id)
    return contexts.runtime.create_context(device_id).handle


@returns_with_code(0)
def get_context() -> int:
    return contexts.runtime.current().handle


@returns_code
def set_context(context: Context) -> None:
    contexts.runtime.choose(context)


@releases
def destroy_context(context: Context) -> None:
    contexts.runtime.destroy(context)


@returns_with_code(0)
def malloc(size: Unsigned, policy: int) -> int:
    context = contexts.runtime.current()
    check_choice("the policy", policy, _MALLOC_POLICIES)
    return memory.heap.allocate(size, context.device)


@returns_with_code(0)
def malloc_host(size: Unsigned) -> int:
    return memory.heap.allocate(size, None)


@returns_code
def free(pointer: Address) -> None:
    memory.heap.free(pointer, is_device=True)


@returns_code
def free_host(pointer: Address) -> None:
    memory.heap.free(pointer, is_device=False)


@returns_with_code(0, 0)
def get_mem_info(attribute: int) -> tuple[int, int]:
    """The free and the total bytes. DDR and HBM are the one memory."""
    context = contexts.runtime.current()
    check_choice("the attribute", attribute, _MEMORY_ATTRIBUTES)
    return context.device.free_bytes(), device.chip().memory_bytes


@returns_code
def memcpy(destination: Address, capacity: Unsigned, source: Address, count: Unsigned, kind: int) -> None:
    """Copy at once, without waiting for any stream. The addresses give the direction, whatever the kind."""
    Transfer(destination, capacity, count).of_memory(source, kind).run()


@returns_code
def memcpy_async(
    destination: Address, capacity: Unsigned, source: Address, count: Unsigned, kind: int, stream: Address
) -> None:
    """Queue a copy. Its kind must be its direction, or else 4."""
    found = contexts.runtime.stream(stream)
    Transfer(destination, capacity, count).of_memory(source, kind).submit("memcpy_async", found)


@returns_code
def memset(pointer: Address, capacity: Unsigned, value: int, count: Unsigned) -> None:
    Transfer(pointer, capacity, count).of_byte(value).run()


@returns_code
def memset_async(pointer: Address, capacity: Unsigned, value: int, count: Unsigned, stream: Address) -> None:
    found = contexts.runtime.stream(stream)
    Transfer(pointer, capacity, count).of_byte(value).submit("memset_async", found)


@returns_with_code(0)
def create_stream() -> int:
    return Stream(contexts.runtime.current()).handle


@returns_code
def synchronize_stream(stream: Address) -> None:
    """Wait for the stream's work, and return its first failure since the last synchronisation."""
    contexts.runtime.stream(stream).synchronize()


@releases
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
    return Event(contexts.runtime.current()).handle


create_event_with_flag = create_event


@returns_code
def record_event(event: Event, stream: Address) -> None:
    event.mark = contexts.runtime.stream(stream).mark()


@returns_code
def reset_event(event: Event, stream: Address) -> None:
    """Clear the event's status. A wait for it still follows its latest recording, whenever the reset happens to run."""
    contexts.runtime.stream(stream).submit("reset_event", partial(setattr, event, "cleared", event.mark))


@returns_code
def stream_wait_event(stream: Address, event: Event) -> None:
    """Hold the stream's later work until the event's latest recording, if it has one, is reached."""
    waiting = contexts.runtime.stream(stream)
    if mark := event.mark:
        waiting.submit("stream_wait_event", mark.follow, after=mark)


@returns_code
def synchronize_event(event: Event) -> None:
    if mark := event.mark:
        mark.synchronize()


@returns_with_code(0)
def query_event_status(event: Event) -> int:
    return int(event.poll() is not None)


@returns_with_code(0.0)
def event_elapsed_time(start: Event, end: Event) -> float:
    """Milliseconds as measured on this host. It says nothing of the time that a card would take."""
    first, last = start.poll(), end.poll()
    if first is None or last is None:
        raise AclError("both events must be recorded and reached. Synchronise first.", Code.BAD_RUNTIME_PARAMETER)
    return (last - first) * 1e3


@releases
def destroy_event(event: Event) -> None:
    event.release()

"""Streams, which run their work in order on a thread each, and the events and callbacks that are queued in them."""

from __future__ import annotations

import atexit
import ctypes
import os
import queue
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ge.acl import ordering
from ge.acl.codes import AclError, Code, as_acl_error
from ge.acl.handles import Resource
from ge.acl.ordering import Access, Clock, Work
from ge.support import locks

_POLL_SECONDS = 0.1  # a thread that ends notifies nobody
_GRACE_SECONDS = 1.0


def end(thread: threading.Thread) -> None:
    """End a thread: give it a moment to end by itself, and then raise SystemExit in it."""
    thread.join(_GRACE_SECONDS)
    if thread.is_alive():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
        thread.join(_GRACE_SECONDS)


@dataclass
class Mark:
    """A place in a stream. Once the stream reaches it, it has the time, and any failure not yet reported."""

    stream: Stream
    clock: Clock = field(default_factory=dict)
    time: float | None = None
    error: AclError | None = None

    def wait(self) -> None:
        """Return once it is reached."""
        me = threading.current_thread()
        threads.wait_until(lambda: self.time is not None or self.stream.is_held_by(me))
        if self.time is None and not threads.exiting.is_set():
            raise AclError("the stream waits for this thread to finish a callback, so this thread cannot wait for it")

    def follow(self) -> None:
        """Wait, and raise the first failure before it that no synchronisation had reported."""
        self.wait()
        if self.error:
            raise self.error

    def synchronize(self, reports_failure: bool = True) -> None:
        """As `follow`, for the host, which may then use what the work before it has used."""
        self.wait()
        ordering.shared.synchronize(self.clock)
        if self.error and reports_failure:
            raise self.error


class Event(Resource):
    noun, made_by = "an event", "create_event"

    def __init__(self, context: Resource) -> None:
        self.context = context
        self.mark: Mark | None = None  # of its latest recording
        self.cleared: Mark | None = None  # the latest recording that a stream has reset
        super().__init__()

    def poll(self) -> float | None:
        """The time at which it was reached, if it was. A host that learns this has synchronised with it."""
        if (mark := self.mark) is None or mark.time is None or mark is self.cleared:
            return None
        ordering.shared.synchronize(mark.clock)
        return mark.time


@dataclass
class _Callback:
    function: Callable[[Any], Any]
    arguments: Any
    blocks: bool
    place: Work = field(init=False)
    is_done: bool = False
    error: AclError | None = None


@dataclass
class _Inbox:
    """The callbacks that are ready for one thread to run."""

    callbacks: deque[_Callback] = field(default_factory=deque)
    is_woken: bool = False


class Threads:
    """What the threads of streams and callbacks share. It ends them at exit, and forgets them after a fork."""

    def __init__(self) -> None:
        self.exiting = threading.Event()
        self.streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self.workers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self.started: dict[int, list[threading.Thread]] = {}  # from start_thread, by an id that may be used again
        self._inboxes: weakref.WeakKeyDictionary[threading.Thread, _Inbox] = weakref.WeakKeyDictionary()
        self._lock = locks.new()  # entered directly, so that the SystemExit of stop_thread cannot leave it held
        self._progress = threading.Condition(self._lock)
        atexit.register(self._abandon_work)
        os.register_at_fork(after_in_child=self._disown_work)

    def announce(self) -> None:
        """Have every waiting thread test its condition again."""
        with self._lock:
            self._progress.notify_all()

    def wait_until(self, is_over: Callable[[], Any], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        if self.exiting.is_set():  # a stopped thread may hold the lock for ever
            return
        with self._lock:
            while not is_over() and not self.exiting.is_set() and (left := deadline - time.monotonic()) > 0:
                self._progress.wait(min(left, _POLL_SECONDS))

    def inbox(self, thread: threading.Thread) -> _Inbox:
        return self._inboxes.setdefault(thread, _Inbox())

    def wake(self, thread: threading.Thread) -> None:
        """Make the thread's present or next wait for a callback time out at once."""
        self.inbox(thread).is_woken = True
        self.announce()

    def _abandon_work(self) -> None:
        """Drop what is queued, and end what is running before the interpreter frees its code and memory."""
        self.exiting.set()
        self.announce()
        for stream in Stream.all():
            stream.stop()
        for worker in list(self.workers):
            end(worker)  # it may be in an endless loop
            worker.join()

    def _disown_work(self) -> None:
        """Drop the queued work in a forked child, which has none of the threads. It is the parent's to do."""
        self._inboxes.clear()
        for stream in list(self.streams):
            stream.disown_work()


threads = Threads()


def run_callback(seconds: float) -> None:
    """Run the next callback that is meant for this thread."""
    inbox = threads.inbox(threading.current_thread())
    threads.wait_until(lambda: inbox.callbacks or inbox.is_woken, seconds)
    if not inbox.callbacks:
        inbox.is_woken = False
        if threads.exiting.is_set() and threading.current_thread().daemon:
            raise SystemExit  # or its loop would spin until the process ends
        raise AclError("no callback arrived in time", Code.CALLBACK_TIMEOUT)
    callback = inbox.callbacks.popleft()
    try:
        with ordering.shared.callback(callback.place, callback.blocks):
            callback.function(callback.arguments)
    except Exception as error:
        traceback.print_exc()
        callback.error = AclError(f"a callback raised {error!r}", Code.FAILURE)
        raise callback.error from None
    finally:
        callback.is_done = True
        threads.announce()


class Stream(Resource):
    """A queue of work. It goes on after a failure, and keeps the first one for the next synchronisation."""

    noun, made_by = "a stream", "create_stream"
    context: Resource

    def __init__(self, context: Resource) -> None:
        self.context = context
        self.subscriber: threading.Thread | None = None
        self._blocker: tuple[threading.Thread, _Callback] | None = None
        self._work: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._worker: threading.Thread | None = None
        self._lock = locks.new()
        self._is_stopped = False
        self._unfinished: deque[Mark | None] = deque()  # for each piece of work, the mark that it reaches
        self._error: AclError | None = None
        threads.streams.add(self)
        super().__init__()

    def submit(
        self,
        call: str,
        work: Callable[[], Any],
        accesses: Iterable[Access] = (),
        *,
        after: Mark | None = None,
        deliver: Callable[[], None] | None = None,
        mark: Mark | None = None,
    ) -> Work:
        """Queue the `work` of a call, unless it races with another stream's. `work` itself must wait for `after`."""
        if threads.exiting.is_set():
            raise AclError("the process is exiting, so streams take no more work", Code.FAILURE)
        with self._lock:
            if self._is_stopped:  # by another thread, since this one looked it up
                raise AclError(f"stream {self.handle} was destroyed")
            if self._worker is None or not self._worker.is_alive():
                self._worker = threading.Thread(target=self._serve, name=f"acl-stream-{self.handle}", daemon=True)
                self._worker.start()
                threads.workers.add(self._worker)
            place = ordering.shared.enqueue(call, self.handle, accesses, after.clock if after else {}, deliver)
            self._unfinished.append(mark)
            self._work.put(work)
        return place

    def disown_work(self) -> None:
        if lost := [mark for mark in self._unfinished if not mark or mark.time is None]:
            self._error = AclError("the work that was queued before the fork is not done in the child", Code.FAILURE)
        for mark in filter(None, lost):
            mark.error, mark.time = self._error, time.perf_counter()
        self._work, self._unfinished, self._blocker = queue.SimpleQueue(), deque(), None

    def _serve(self) -> None:
        while (work := self._work.get()) and not threads.exiting.is_set():
            try:
                work()
            except Exception as error:
                self._error = self._error or as_acl_error(error).with_traceback(None)
            self._unfinished.popleft()
            del work  # it holds memory that the script may have freed

    def mark(self, reports_failure: bool = False) -> Mark:
        mark = Mark(self)

        def reach() -> None:
            mark.error = self._error
            if reports_failure:
                self._error = None
            mark.time = time.perf_counter()
            threads.announce()

        mark.clock = self.submit("record_event", reach, mark=mark).clock
        return mark

    def synchronize(self, reports_failure: bool = True) -> None:
        if self._worker and not self._is_stopped and not threads.exiting.is_set():
            self.mark(reports_failure).synchronize(reports_failure)

    def is_held_by(self, thread: threading.Thread) -> bool:
        """Whether it waits for a callback that `thread` has yet to finish."""
        blocker = self._blocker
        return blocker is not None and blocker[0] is thread and not blocker[1].is_done

    def call_back(self, function: Callable[[Any], Any], arguments: Any, blocks: bool) -> None:
        thread, callback = self.subscriber, _Callback(function, arguments, blocks)
        if thread is None:
            raise AclError("no thread takes this stream's callbacks. Call subscribe_report first.")

        def deliver() -> None:
            with self._lock:  # by which time the callback has its place
                self._blocker = (thread, callback) if blocks else None
            threads.inbox(thread).callbacks.append(callback)
            threads.announce()
            if blocks:
                threads.wait_until(lambda: callback.is_done or not thread.is_alive())
                self._blocker = None
            if callback.error and blocks:
                raise callback.error
            if not thread.is_alive() and not callback.is_done:
                raise AclError("the subscribed thread ended before it ran a callback", Code.FAILURE)

        with self._lock:
            callback.place = self.submit("launch_callback", deliver)

    def stop(self) -> None:
        """End the worker, after the work that is already queued."""
        with self._lock:
            self._is_stopped = True
            self._work.put(None)
        ordering.shared.forget(self.handle)

    def abandon(self, cause: str) -> None:
        super().abandon(cause)
        self.stop()

    def release(self) -> None:
        super().release()
        self.stop()

    def destroy(self) -> None:
        try:
            self.synchronize()
        finally:
            self.release()

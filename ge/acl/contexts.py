"""The process's initialisation, the devices that are open, and which context each thread works in."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from ge.acl import memory
from ge.acl.codes import AclError, Code
from ge.acl.device import Device
from ge.acl.handles import Resource
from ge.acl.streams import Stream
from ge.support import locks


def _do_all(steps: Iterable[Callable[[], None]]) -> None:
    """Take every step, even if one fails, and then raise the first failure."""
    errors = []
    for step in steps:
        try:
            step()
        except AclError as error:
            errors.append(error)
    if errors:
        raise errors[0]


class Context(Resource):
    noun = "a context"

    def __init__(self, device: Device) -> None:
        self.device, self.default_stream = device, Stream(self)
        super().__init__()

    @classmethod
    def on(cls, device: Device) -> list[Context]:
        return [context for context in cls.all() if context.device is device and not context.loss]

    def streams(self) -> list[Stream]:
        return [stream for stream in Stream.all() if stream.context is self]

    def synchronize_device(self) -> None:
        """Wait for every stream of the device. The failures of another context's are left for it to find."""
        streams = (stream for context in Context.on(self.device) for stream in context.streams())
        _do_all(partial(stream.synchronize, reports_failure=stream.context is self) for stream in streams)

    def abandon(self, cause: str) -> None:
        """Wait for its work, and end its streams, events and models. Memory is the device's, and stays."""
        try:
            _do_all(stream.synchronize for stream in self.streams())
        finally:
            self.default_stream.release()
            for resource in Resource.all():
                if resource.context is self:
                    resource.abandon(cause)
            super().abandon(cause)


class _Thread(threading.local):
    chosen: Context | None = None
    default: Context | None = None  # from set_device; it serves when the chosen one is gone


class Runtime:
    """Whether acl is initialised, the open devices, and each thread's context."""

    def __init__(self) -> None:
        self._lock, self._thread = locks.new(), _Thread()
        self._devices: dict[int, Device] = {}
        self._defaults: dict[Device, Context] = {}
        self._is_initialised = self._was_finalised = False

    def initialise(self) -> None:
        with self._lock:
            if self._is_initialised:
                raise AclError("acl is already initialised", Code.REPEATED_INIT)
            self._is_initialised = True

    def finalise(self) -> list[str]:
        """Close every device, and describe what the script has not released."""
        with self._lock:
            if not self._is_initialised and self._was_finalised:
                raise AclError("acl is already finalised", Code.REPEATED_FINALIZE)
            if not self._is_initialised:
                raise AclError("acl.init was not called", Code.NOT_INITIALISED)
            self._is_initialised, self._was_finalised = False, True
            closing, self._devices = self._devices, {}
        for device in closing.values():
            with contextlib.suppress(AclError):  # the failure of work whose results nobody can read now
                self._close(device, "acl.finalize was called")
        leaks = Counter([*memory.heap.take_leaks(), *Resource.take_leaks()])
        return [f"{count} from {call}" for call, count in leaks.items()]

    def _open(self, device_id: int) -> Device:
        return self._devices.setdefault(device_id, Device(device_id))

    def _close(self, device: Device, cause: str) -> None:
        try:
            _do_all(partial(context.abandon, cause) for context in Context.on(device))
        finally:
            if default := self._defaults.pop(device, None):
                default.release()
            memory.heap.abandon(device, cause)

    def set_device(self, device_id: int) -> None:
        with self._lock:
            if (device := self._open(device_id)) not in self._defaults:
                self._defaults[device] = Context(device)
            self._thread.chosen = self._thread.default = self._defaults[device]
            device.users += 1

    def reset_device(self, device_id: int) -> None:
        """Close the device, unless a `set_device` is still unmatched, or contexts alone opened it and one is left."""
        with self._lock:
            device = self._devices.get(device_id)
            if device is None or (not device.users and Context.on(device)):
                return
            if device.users > 1:
                device.users -= 1
                return
            del self._devices[device_id]
        self._close(device, f"device {device_id} was reset")

    def create_context(self, device_id: int) -> Context:
        with self._lock:
            self.choose(context := Context(self._open(device_id)))
        return context

    def choose(self, context: Context) -> None:
        self._thread.chosen = context

    def destroy(self, context: Context) -> None:
        if context is self._defaults.get(context.device):
            raise AclError(
                "this is the device's default context, which reset_device destroys", Code.BAD_RUNTIME_PARAMETER
            )
        try:
            if not context.loss:
                context.abandon(f"its context {context.handle} was destroyed")
        finally:
            context.release()

    def current(self) -> Context:
        for context in (self._thread.chosen, self._thread.default):
            if context and not context.loss:
                return context
        if not self._is_initialised and not self._defaults:
            state = "was finalised" if self._was_finalised else "is not initialised"
            raise AclError(f"acl {state}. Call acl.init, and then acl.rt.set_device.", Code.NOT_INITIALISED)
        raise AclError("this thread has no context. Call set_device, create_context or set_context.", Code.NO_CONTEXT)

    def stream(self, handle: int) -> Stream:
        """A stream of this thread's context. The null handle names its default stream."""
        if not handle:
            return self.current().default_stream
        found, context = Stream.find(handle).usable(), self.current()
        if found.context is not context:
            raise AclError(
                f"stream {handle} belongs to context {found.context.handle}, but this thread's is {context.handle}",
                Code.FOREIGN_STREAM,
            )
        return found


runtime = Runtime()

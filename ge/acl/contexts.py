"""The process's initialisation, and which context each thread works in."""

from __future__ import annotations

import threading

from ge.acl.codes import AclError, Code
from ge.acl.handles import Resource
from ge.acl.streams import Stream
from ge.support import locks


class Context(Resource):
    noun = "a context"

    def __init__(self) -> None:
        self.default_stream = Stream(self)
        super().__init__()

    def synchronize(self) -> None:
        """Wait for every stream, even if one has failed."""
        errors = []
        for stream in Stream.all():
            try:
                if stream.context is self:
                    stream.synchronize()
            except AclError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def destroy(self) -> None:
        """Wait for its work, and release it. Streams and memory stay valid, as scripts release them in any order."""
        try:
            self.synchronize()
        finally:
            self.default_stream.release()
            self.release()


class _Thread(threading.local):
    chosen: Context | None = None
    default: Context | None = None  # from set_device; it serves when the chosen one is gone


class Runtime:
    """Whether acl is initialised and the device is open, and each thread's context."""

    def __init__(self) -> None:
        self._lock, self._thread = locks.new(), _Thread()
        self._default: Context | None = None
        self._users = 0  # calls of set_device that no reset_device has matched
        self._is_initialised = self._was_finalised = False

    def initialise(self) -> None:
        with self._lock:
            if self._is_initialised:
                raise AclError("acl is already initialised", Code.REPEATED_INIT)
            self._is_initialised = True

    def finalise(self) -> None:
        with self._lock:
            if not self._is_initialised and self._was_finalised:
                raise AclError("acl is already finalised", Code.REPEATED_FINALIZE)
            if not self._is_initialised:
                raise AclError("acl.init was not called", Code.NOT_INITIALISED)
            self._is_initialised, self._was_finalised = False, True

    def open_device(self) -> None:
        with self._lock:
            self._default = self._thread.chosen = self._thread.default = self._default or Context()
            self._users += 1

    def close_device(self) -> None:
        with self._lock:
            self._users = max(self._users - 1, 0)
            if self._users:
                return
            closing, self._default, self._thread.chosen = self._default, None, None
        if closing:
            closing.destroy()

    def choose(self, context: Context) -> None:
        self._thread.chosen = context

    def destroy(self, context: Context) -> None:
        if context is self._default:
            raise AclError(
                "this is the device's default context, which reset_device destroys", Code.BAD_RUNTIME_PARAMETER
            )
        context.destroy()

    def current(self) -> Context:
        for context in (self._thread.chosen, self._thread.default):
            if context and context.is_live:
                return context
        if not self._is_initialised and not self._users:
            raise AclError("acl is not initialised. Call acl.init, and then acl.rt.set_device.", Code.NOT_INITIALISED)
        raise AclError("this thread has no context. Call set_device, create_context or set_context.", Code.NO_CONTEXT)

    def stream(self, handle: int) -> Stream:
        """A stream of this thread's context. The null handle names its default stream."""
        context = self.current()
        found = Stream.find(handle) if handle else context.default_stream
        if found.context is not context:
            raise AclError(
                f"stream {handle} belongs to context {found.context.handle}, but this thread's is {context.handle}",
                Code.FOREIGN_STREAM,
            )
        return found


runtime = Runtime()

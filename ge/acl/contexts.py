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
        """Streams and memory stay valid, as scripts release them in any order."""
        try:
            self.synchronize()
        finally:
            self.default_stream.release()
            self.default_stream.stop()
            self.release()


class _Thread(threading.local):
    chosen: Context | None = None
    default: Context | None = None  # from set_device; it serves when the chosen one is gone


_lock = locks.new()
_thread = _Thread()
_default: Context | None = None
_users = 0  # calls of set_device that no reset_device has matched
_is_initialised = _was_finalised = False


def initialise() -> None:
    global _is_initialised
    with _lock:
        if _is_initialised:
            raise AclError("acl is already initialised", Code.REPEATED_INIT)
        _is_initialised = True


def finalise() -> None:
    global _is_initialised, _was_finalised
    with _lock:
        if not _is_initialised and _was_finalised:
            raise AclError("acl is already finalised", Code.REPEATED_FINALIZE)
        if not _is_initialised:
            raise AclError("acl.init was not called", Code.NOT_INITIALISED)
        _is_initialised, _was_finalised = False, True


def open_device() -> None:
    global _default, _users
    with _lock:
        _default = _thread.chosen = _thread.default = _default or Context()
        _users += 1


def close_device() -> None:
    global _default, _users
    with _lock:
        _users = max(_users - 1, 0)
        if _users:
            return
        closing, _default, _thread.chosen = _default, None, None
    if closing:
        closing.destroy()


def choose(context: Context) -> None:
    _thread.chosen = context


def destroy(context: Context) -> None:
    if context is _default:
        raise AclError("this is the device's default context, which reset_device destroys", Code.BAD_RUNTIME_PARAMETER)
    context.destroy()


def current() -> Context:
    for context in (_thread.chosen, _thread.default):
        if context and context.is_live:
            return context
    if not _is_initialised and not _users:
        raise AclError("acl is not initialised. Call acl.init, and then acl.rt.set_device.", Code.NOT_INITIALISED)
    raise AclError("this thread has no context. Call set_device, create_context or set_context.", Code.NO_CONTEXT)


def stream(handle: int) -> Stream:
    """A stream of this thread's context. The null handle names its default stream."""
    context = current()
    found = Stream.find(handle) if handle else context.default_stream
    if found.context is not context:
        raise AclError(
            f"stream {handle} belongs to context {found.context.handle}, but this thread's is {context.handle}",
            Code.FOREIGN_STREAM,
        )
    return found

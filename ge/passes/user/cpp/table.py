"""ge's side of `ge/sdk/include/ge/table.h`: calling a library, and the function table through which it calls back."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import struct
import sys
from collections.abc import Callable
from contextvars import ContextVar
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from ge.errors import ArgumentError, FormatError, GEError
from ge.ops.core import suspended, untyped
from ge.passes.user.cpp import functions
from ge.passes.user.cpp.functions import expect
from ge.passes.user.cpp.loading import REBUILD, open_library
from ge.support import locks

VERSION = 1

_NONE, _BOOL, _INT, _FLOAT, _TEXT, _BYTES, _LIST = b"nbifsyl"
_NUMBERS: dict[int, tuple[str, Any]] = {_BOOL: ("?", bool), _INT: ("q", int), _FLOAT: ("d", int | float)}
_SEE_HEADER = "ge/table.h lists the kinds, and their items."

_handles = itertools.count(1)  # none is used twice, so a stale one is never taken for a live one


class _Call:
    """One call of a library's method. It owns the handles, and has the table's entries as its methods."""

    def __init__(self, method: str, deliver_signals: Callable[[], None]) -> None:
        self.method, self.deliver_signals = method, deliver_signals
        self.error: BaseException | None = None
        self._objects: dict[int, Any] = {}
        self._last_read: Any = None  # the library copies it before its next call

    def handle_of(self, value: Any) -> int:
        self._objects[handle := next(_handles)] = value
        return handle

    def object_of(self, handle: int) -> Any:
        if handle not in self._objects:
            raise ArgumentError(
                f"{self.method} uses an object that is empty, or that is left from an earlier call",
                "Keep no tensor, node, builder or graph once a method has returned.",
            )
        return self._objects[handle]

    def make(self, kind: int, items: int | None, size: int) -> int:
        data = bytes((ctypes.c_char * size).from_address(items)) if items else b""
        if kind in _NUMBERS and len(data) == struct.calcsize(code := _NUMBERS[kind][0]):
            return self.handle_of(*struct.unpack(code, data))
        if kind == _LIST and len(data) % ctypes.sizeof(c_uint64) == 0:
            return self.handle_of([self.object_of(handle) for handle in memoryview(data).cast("Q")])
        if kind not in (_NONE, _TEXT, _BYTES):
            raise ArgumentError(f"{self.method} makes a value of kind {kind} from {len(data)} bytes", _SEE_HEADER)
        return self.handle_of(data.decode(errors="replace") if kind == _TEXT else data if kind == _BYTES else None)

    def read(self, handle: int, kind: int, size: Any) -> int:
        data = self._items(self.object_of(handle), kind)
        self._last_read, size[0] = ctypes.create_string_buffer(data), len(data)
        return ctypes.addressof(self._last_read)

    def _items(self, value: Any, kind: int) -> bytes:
        if kind in _NUMBERS:
            code, wanted = _NUMBERS[kind]
            return struct.pack(code, expect(value, wanted, f"what is read as {getattr(wanted, '__name__', 'float')}"))
        if kind == _LIST:
            items = expect(value, list | tuple, "what is read as a vector")
            return struct.pack(f"{len(items)}Q", *map(self.handle_of, items))
        if kind == _TEXT:
            return expect(value, str, "what is read as a string").encode(errors="backslashreplace")
        if kind not in (_NONE, _BYTES):
            raise ArgumentError(f"{self.method} reads a value as the unknown kind {kind}", _SEE_HEADER)
        return bytes([value is None]) if kind == _NONE else expect(value, bytes, "what is read as bytes")

    def call(self, function: bytes, arguments: int) -> int:
        listed = expect(self.object_of(arguments), list, "the list of arguments")
        return self.handle_of(functions.call(function.decode(), listed))

    def fail(self, message: bytes) -> None:
        raise GEError(f"{self.method} threw: {message.decode(errors='replace')}")


_current: ContextVar[_Call | None] = ContextVar("current", default=None)


def _entry(method: Callable[..., Any], *signature: Any) -> Any:
    """`method` as a C function. ctypes would only print an exception, so it is kept until the library has returned."""

    def guarded(*arguments: Any) -> Any:
        if call := _current.get():
            try:
                call.deliver_signals()
                return method(call, *arguments)
            except BaseException as error:
                call.error = call.error if call.error and isinstance(error, Exception) else error
        return 0

    return CFUNCTYPE(*signature)(guarded)


_ENTRIES = (
    _entry(_Call.make, c_uint64, c_int, c_void_p, c_size_t),
    _entry(_Call.read, c_void_p, c_uint64, c_int, POINTER(c_size_t)),
    _entry(_Call.call, c_uint64, c_char_p, c_uint64),
    _entry(_Call.fail, None, c_char_p),
)
_TABLE = (c_void_p * len(_ENTRIES))(*(ctypes.cast(entry, c_void_p) for entry in _ENTRIES))


class Library:
    """A loaded library of passes."""

    def __init__(self, contents: bytes) -> None:
        library = open_library(contents)
        if not hasattr(library, "ge_table_version"):
            raise FormatError("it was not built with ge's header ge/pass.h", REBUILD)
        if (version := library.ge_table_version()) != VERSION:
            raise FormatError(f"it was built for version {version} of ge's function table, not {VERSION}", REBUILD)
        self._entry = library.ge_pass_call
        self._entry.restype, self._entry.argtypes = c_uint64, [c_void_p, c_char_p, c_uint64]

    def call(self, method: str, *arguments: Any) -> Any:
        with contextlib.suppress(AttributeError, ValueError):  # it may be None, or closed
            sys.stdout.flush()  # the library prints past Python's buffer
        # A signal's handler must not raise on the way into an entry, where nothing would catch it.
        with locks.uninterrupted() as deliver_signals, suspended(), untyped.recording():
            token = _current.set(call := _Call(method, deliver_signals))
            try:
                result = self._entry(_TABLE, method.encode(), call.handle_of(list(arguments)))
            finally:
                _current.reset(token)
        if call.error:
            raise call.error
        return call.object_of(result)

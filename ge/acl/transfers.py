"""Copies and fills, made at once or queued in a stream."""

from __future__ import annotations

import contextlib
from functools import partial

import numpy as np

from ge.acl import device, memory, ordering
from ge.acl.calls import check_choice
from ge.acl.codes import AclError, Code
from ge.acl.ordering import Access
from ge.acl.streams import Stream
from ge.graph import Array
from ge.support import locks

_DIRECTIONS = ("host to host", "host to device", "device to host", "device to device")  # by kind
_ANY_DIRECTION = 4  # the kind that leaves it to the addresses


class _HeldResult:
    """What a stream writes to the host's memory. It arrives only once something is ordered after it.

    A script can read its own memory without a call that could fail, so one that reads too early must get stale bytes.
    """

    def __init__(self, target: Array) -> None:
        self._lock, self._target, self._is_due = locks.new(), target, False
        self._held: Array | None = None

    def write(self, source: Array | int) -> None:
        with self._lock:
            memory.check_writable(self._target)
            if self._is_due:
                self._target[...] = source
            else:
                self._held = np.array(source, np.uint8)

    def deliver(self) -> None:
        with self._lock, contextlib.suppress(AclError):  # the script has unmapped the memory since
            held, self._held, self._is_due = self._held, None, True
            if held is not None:
                memory.write(self._target, held)


class Transfer:
    """A write of `count` bytes, whose addresses have been checked."""

    def __init__(self, destination: int, capacity: int, count: int) -> None:
        if count > capacity:
            raise AclError(f"{count:,} bytes do not fit in a destination of {capacity:,}", Code.BAD_RUNTIME_PARAMETER)
        self._target = memory.view(destination, count, "the destination")
        self._source: Array | int = 0
        self._accesses = [Access(destination, count, True, "the destination", self._target)]
        self._kind = _ANY_DIRECTION

    def of_byte(self, value: int) -> Transfer:
        self._source = value & 0xFF
        return self

    def of_memory(self, source: int, kind: int) -> Transfer:
        check_choice("the kind", kind, _ANY_DIRECTION + 1)
        self._source, self._kind = memory.view(source, self._target.size, "the source"), kind
        self._accesses.append(Access(source, self._target.size, False, "the source", self._source))
        return self

    def run(self) -> None:
        ordering.shared.check(self._accesses)
        memory.write(self._target, self._source)

    def submit(self, call: str, stream: Stream) -> None:
        to_device, *from_device = (memory.device_of(access.address) is not None for access in self._accesses)
        if self._kind != _ANY_DIRECTION and self._target.size and not device.shares_memory():
            self._check_kind(2 * from_device[0] + to_device)
        if to_device:
            stream.submit(call, partial(memory.write, self._target, self._source), self._accesses)
        else:
            result = _HeldResult(self._target)
            stream.submit(call, partial(result.write, self._source), self._accesses, deliver=result.deliver)

    def _check_kind(self, actual: int) -> None:
        if self._kind != actual:
            raise AclError(
                f"kind {self._kind} is {_DIRECTIONS[self._kind]}, but the copy is {_DIRECTIONS[actual]}, kind {actual}",
                Code.BAD_RUNTIME_PARAMETER,
            )

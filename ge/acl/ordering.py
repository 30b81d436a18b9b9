"""Finds races on memory from the order that streams, events and synchronisations give, and never from timing.

Each piece of queued work has a vector clock. It stays *pending* until the host synchronises with it, however long ago
it ran. The host's threads count as one, since the locks and queues between them cannot be seen. So the host needs no
clock: whatever is not pending happened before all that it does next.
"""

from __future__ import annotations

import bisect
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ge.acl.codes import AclError, Code
from ge.support import locks

Clock: TypeAlias = Mapping[int, int]  # by a stream's handle, the tick of its latest work that comes no later


class Access(NamedTuple):
    """A call's use of some bytes. `role` names them in errors."""

    address: int
    size: int
    writes: bool
    role: str
    owner: Any = None  # keeps a script's object alive, so that no other takes its address while the work is pending


@dataclass(eq=False, slots=True)
class Work:
    """A place in a stream. `deliver` shows the host a result that is held back until something is ordered after it."""

    call: str
    stream: int
    clock: Clock
    accesses: Sequence[Access]
    deliver: Callable[[], None] | None

    def precedes(self, clock: Clock) -> bool:
        return self.clock[self.stream] <= clock.get(self.stream, 0)


_Use: TypeAlias = tuple[int, int, bool, int]  # an address, a size, whether it is written, and by which stream


class _Uses:
    """The pending work on each span of bytes, oldest first."""

    def __init__(self) -> None:
        self._work: dict[_Use, deque[Work]] = {}
        # Sorted, and kept apart by the size's bit length, which bounds how far before a span an overlapping one starts.
        self._levels: dict[int, list[_Use]] = {}

    def add(self, work: Work) -> None:
        for access in work.accesses:
            if (use := (*access[:3], work.stream)) not in self._work:
                self._work[use] = deque()
                bisect.insort(self._levels.setdefault(access.size.bit_length(), []), use)
            self._work[use].append(work)

    def remove(self, work: Work) -> None:
        for access in work.accesses:
            self._work[use := (*access[:3], work.stream)].remove(work)
            if not self._work[use]:
                level = self._levels[bits := access.size.bit_length()]
                del self._work[use], level[bisect.bisect_left(level, use)]
                if not level:
                    del self._levels[bits]

    def conflicts(self, access: Access) -> Iterator[tuple[deque[Work], bool]]:
        """The work whose order with `access` matters, and whether it writes."""
        start, stop = access.address, access.address + access.size
        for bits, level in list(self._levels.items()):
            for use in level[bisect.bisect_left(level, (start - 2**bits,)) : bisect.bisect_left(level, (stop,))]:
                address, size, writes, _ = use
                if address + size > start and (writes or access.writes) and (work := self._work.get(use)):
                    yield work, writes


def _race(access: Access, work: Work, writes: bool, remedy: str) -> AclError:
    use = f"{access.role} is {'written' if writes else 'used'} by {work.call} on stream {work.stream}"
    return AclError(f"{use}, which nothing has synchronised with. {remedy}", Code.BAD_RUNTIME_PARAMETER)


class _Thread(threading.local):
    holding: Work | None = None  # the blocking callback that it is running


class Ordering:
    """The pending work of all streams."""

    def __init__(self) -> None:
        self._lock, self._thread, self._ticks = locks.new(), _Thread(), itertools.count(1)
        self._pending: dict[int, deque[Work]] = {}
        self._uses = _Uses()

    def enqueue(
        self, call: str, stream: int, accesses: Iterable[Access], after: Clock, deliver: Callable[[], None] | None
    ) -> Work:
        """Add work that follows the stream's own and that of `after`, unless it races with another stream's."""
        with self._lock:
            earlier = queue[-1].clock if (queue := self._pending.get(stream)) else {}
            clock = {x: max(earlier.get(x, 0), after.get(x, 0)) for x in {*earlier, *after} if x in self._pending}
            clock[stream] = next(self._ticks)
            work = Work(call, stream, clock, [access for access in accesses if access.size], deliver)
            met = [(x, others[-1], writes) for x in work.accesses for others, writes in self._uses.conflicts(x)]
            for access, other, writes in met:
                if not other.precedes(clock):
                    raise _race(access, other, writes, "Order the streams with record_event and stream_wait_event.")
            for _, other, _ in met:
                if other.deliver:
                    other.deliver()
            self._uses.add(work)
            self._pending.setdefault(stream, deque()).append(work)
            return work

    def check(self, accesses: Iterable[Access]) -> None:
        """Refuse what the host is about to do, if it races with pending work."""
        if not self._pending:
            return
        holding = self._thread.holding
        with self._lock:
            for access in (access for access in accesses if access.size):
                for others, writes in self._uses.conflicts(access):
                    if not (holding and holding.precedes(others[0].clock)):
                        raise _race(access, others[0], writes, "Call synchronize_stream or synchronize_event first.")

    def synchronize(self, clock: Clock) -> None:
        """Note that the host has seen this work finish, and so all that came before it."""
        with self._lock:
            for work in [work for stream, tick in clock.items() for work in self._retire(stream, tick)]:
                if work.deliver:
                    work.deliver()

    def forget(self, stream: int) -> None:
        """Drop the work of a stream that is gone, with any results that the host has not waited for."""
        with self._lock:
            self._retire(stream, math.inf)

    def _retire(self, stream: int, tick: float) -> list[Work]:
        retired = []
        while (queue := self._pending.get(stream)) and queue[0].clock[stream] <= tick:
            retired.append(work := queue.popleft())
            if not queue:
                del self._pending[stream]
            self._uses.remove(work)
        return retired

    @contextmanager
    def callback(self, work: Work, blocks: bool) -> Iterator[None]:
        """Run a callback. It follows its stream's earlier work, and if it blocks, it precedes the later."""
        self.synchronize(work.clock)
        outer, self._thread.holding = self._thread.holding, work if blocks else None
        try:
            yield
        finally:
            self._thread.holding = outer


shared = Ordering()

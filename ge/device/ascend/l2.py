"""The L2 cache: how much of the tasks' traffic goes on to memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from ge.device.ascend.work import Access, Work

_SCRATCH = -1  # the buffer of a task's own copies


class _Cache:
    """Holds parts of buffers, and evicts the least recently used. A write reaches memory only when it is evicted."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._held: OrderedDict[int, int] = OrderedDict()
        self._dirty: dict[int, int] = {}

    def missing(self, access: Access) -> int:
        return max(access.nbytes - self._held.get(access.buffer, 0), 0)

    def touch(self, access: Access, is_write: bool) -> int:
        """Bring an access into the cache, and return the bytes that are written back to make room."""
        before = self._held.pop(access.buffer, 0)
        held = min(before + access.nbytes, access.size) if is_write else max(before, access.nbytes)
        self._held[access.buffer] = held
        self._free -= held - before
        if is_write and access.kind == "workspace":
            self._dirty[access.buffer] = min(self._dirty.get(access.buffer, 0) + access.nbytes, held)
        written = 0
        while self._free < 0:
            oldest, held = next(iter(self._held.items()))
            evicted = min(held, -self._free)
            flushed = min(evicted, self._dirty.get(oldest, 0))
            self._held[oldest] -= evicted
            self._dirty[oldest] = self._dirty.get(oldest, 0) - flushed
            self._free += evicted
            written += flushed
            if evicted == held:
                self.drop(oldest)
        return written

    def drop(self, buffer: int) -> None:
        self._free += self._held.pop(buffer, 0)
        self._dirty.pop(buffer, None)


def memory_traffic(tasks: Sequence[Work], capacity: int) -> list[int]:
    """The bytes that each task moves between L2 and memory, in a run that follows another.

    Weights may stay from the run before. Inputs come from memory and outputs go there. A dead buffer costs no
    write-back, since the next one takes over its addresses.
    """
    last_use = {
        access.buffer: position
        for position, task in enumerate(tasks)
        for access in (*task.reads, *task.writes)
        if access.kind != "weight" and task.runs
    }
    cache, traffic = _Cache(capacity), [0] * len(tasks)
    for position, task in [(position, task) for position, task in enumerate(tasks) if task.runs] * 2:
        moved = sum(map(cache.missing, task.reads)) + sum(a.nbytes for a in task.writes if a.kind != "workspace")
        moved += sum(cache.touch(access, False) for access in task.reads)
        for size in task.copies:
            copy = Access(_SCRATCH, size, size, "workspace")
            moved += cache.touch(copy, True) + cache.missing(copy)
            cache.drop(_SCRATCH)
        moved += sum(cache.touch(access, True) for access in task.writes)
        for access in (*task.reads, *task.writes):
            if last_use.get(access.buffer) == position:
                cache.drop(access.buffer)
        traffic[position] = moved
    return traffic

"""Giving tasks their streams. A stream runs its tasks in order, and an event makes a task wait for one of another.

Sets of tasks are the bits of an int. Every `WINDOW` tasks all streams join, which keeps those ints short.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ge.device.abi import MAX_STREAMS
from ge.device.memory.ordering import Needs, Temporary, peak

WINDOW = 256

# Tasks that overlap cannot share memory. They may add this much to what one stream needs, whichever is more.
_EXTRA_SHARE = 0.08
_EXTRA_BYTES = 1 << 20


class Place(NamedTuple):
    stream: int
    waits: tuple[int, ...]
    settled: int  # every task below this number has finished when this one starts


class _MemoryBudget:
    """Hands the bytes of dead buffers to new ones. A task that finds too few waits for the oldest to be free."""

    def __init__(self, buffers: Sequence[Temporary], count: int) -> None:
        serial = peak(buffers, range(count))
        self._spare = serial + max(int(serial * _EXTRA_SHARE), _EXTRA_BYTES)
        self._allocated = [0] * count
        self._freed: defaultdict[int, list[Temporary]] = defaultdict(list)
        self._dead: list[Temporary] = []
        self._siblings: defaultdict[int, list[int]] = defaultdict(list)  # fill the rest of what a task starts
        self._inherited: defaultdict[int, list[int]] = defaultdict(list)
        for buffer in buffers:
            self._allocated[buffer.users[0]] += buffer.nbytes
            self._siblings[buffer.users[0]] += buffer.fillers[1:]
            self._freed[buffer.users[-1]].append(buffer)

    def join(self) -> None:
        self._spare += sum(buffer.nbytes for buffer in self._dead)
        self._dead = []

    def claim(self, task: int, has_finished: Callable[[int], bool]) -> list[int]:
        """Take the bytes that `task` allocates, and return the tasks that used them before."""
        wanted, siblings = self._allocated[task], self._siblings.pop(task, [])
        former: list[int] = []
        for position in reversed(range(len(self._dead))):
            if not wanted or siblings:  # they would have to wait for this task's own predecessors
                break
            if all(map(has_finished, self._dead[position].users)):
                wanted = self._take(position, wanted, former)
        taken = min(wanted, self._spare)
        self._spare, wanted = self._spare - taken, wanted - taken
        while wanted:
            wanted = self._take(0, wanted, former)
        self._dead += self._freed.pop(task, ())
        for sibling in siblings:
            self._inherited[sibling] += former
        return former + self._inherited.pop(task, [])

    def _take(self, position: int, wanted: int, former_users: list[int]) -> int:
        nbytes, users, _ = self._dead.pop(position)
        if nbytes > wanted:
            self._dead.insert(position, Temporary(nbytes - wanted, users, []))
        former_users += users
        return max(wanted - nbytes, 0)


class _Assigner:
    def __init__(self, budget: _MemoryBudget) -> None:
        self.places: list[Place] = []
        self._budget = budget
        self._tails: list[int] = []  # each stream's last task
        self._first = 0  # of the window; it follows every task before it, and precedes every one after
        self._through: list[int] = []  # for each of the window's tasks, itself and those that precede it
        self._continued: set[int] = set()

    def _closure(self, tasks: Sequence[int]) -> int:
        closure = int(self._first > 0)
        for task in tasks:
            closure |= self._through[task - self._first] if task >= self._first else 0
        return closure

    def _is_among(self, task: int, tasks: int) -> bool:
        return task < self._first or bool(tasks >> (task - self._first) & 1)

    def _stream(self, needs: Sequence[int]) -> int:
        finished, tails = self._closure(needs), self._tails
        idle = [s for s, tail in enumerate(tails) if self._is_among(tail, finished)]
        if idle:
            return min(idle, key=lambda stream: tails[stream] not in needs)
        if len(tails) < MAX_STREAMS:
            return len(tails)
        chains = [task for task in needs if task not in self._continued]
        return self.places[max(chains)].stream if chains else tails.index(min(tails))

    def add(self, needs: Sequence[int]) -> None:
        task = len(self.places)
        is_join = task - self._first == WINDOW
        if is_join:
            self._budget.join()
            needs = self._tails
        finished = self._closure(needs)
        holders = self._budget.claim(task, lambda other: self._is_among(other, finished))
        needs = [*needs, *(other for other in holders if not self._is_among(other, finished))]
        if not needs and self._first:
            needs = [self._first]
        needs = sorted({max(other, self._first) for other in needs}, reverse=True)
        stream = self._stream(needs)
        previous = [tail for tail in self._tails[stream : stream + 1] if tail >= self._first]
        finished = self._through[previous[0] - self._first] if previous else 0
        waits = []
        for other in needs:  # the latest first, since it may follow the others already
            if not self._is_among(other, finished):
                waits.append(other)
                finished |= self._through[other - self._first]
        self._continued.update(other for other in needs if self.places[other].stream == stream)
        self._tails[stream : stream + 1] = [task]
        lowest_clear_bit = (~finished & (finished + 1)).bit_length() - 1
        self.places.append(Place(stream, tuple(waits), self._first + lowest_clear_bit))
        if is_join:
            self._first, self._through, finished = task, [], 0
        self._through.append(finished | 1 << (task - self._first))


def assign(needs: Needs, buffers: Sequence[Temporary]) -> list[Place]:
    """Place each task. Chains keep their streams, idle streams are reused, and no event repeats another."""
    assigner = _Assigner(_MemoryBudget(buffers, len(needs)))
    for earlier in needs:
        assigner.add(earlier)
    return assigner.places


def forks(places: Sequence[Place]) -> Iterator[range]:
    """The shortest stretches, of several tasks, that follow all before them and precede all after."""
    stop = settled = len(places)
    for task in reversed(range(len(places))):
        settled = min(settled, places[task].settled)
        if settled == task:
            if stop - task > 1:
                yield range(task, stop)
            stop = task

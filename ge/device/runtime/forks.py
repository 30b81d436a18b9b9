"""A fork is a stretch of the task table that lies on several streams. The host's threads share them out, if that pays.

The table's own order always obeys the streams and events, so a fork that does not pay is simply walked through.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ge.device.abi import STREAM_END, STREAM_RUN
from ge.device.runtime.program import Load, Task
from ge.graph import Dim, dims

# Work is counted as the vector emitter does. A thread gets through about 20,000 in a microsecond.
_LEAST_GAIN = 40_000  # waking another thread and waiting for it costs about this
_EVENT_COST = 10_000  # a task that waits for another stream gets its operands from another core's cache
_LARGE_TASK = 1_000_000  # all threads work well on it together, and find its operands in their own caches
_LEAST_SHARE = 0.03


def _rounded(work: int) -> int:
    """Down to three significant bits."""
    dropped = max(work.bit_length() - 3, 0)
    return work >> dropped << dropped


class Balance:
    """The tasks of a fork, by their work. Layers repeat a few amounts, which every call with new sizes works out."""

    def __init__(self, loads: Sequence[Load]) -> None:
        amounts: dict[Dim, int] = {}
        self._tasks = [(load, amounts.setdefault(load.work, len(amounts))) for load in loads]
        self._amounts = list(amounts)
        self._cost = _LEAST_GAIN + _EVENT_COST * sum(len(load.waits) for load in loads)
        self._latest: tuple[list[int], bool] = [], False

    def pays(self, sizes: Mapping[str, int]) -> bool:
        # Rounded, the amounts seldom change from one call to the next, as when a cache of keys grows.
        works, latest = [_rounded(dims.evaluate(amount, sizes)) for amount in self._amounts], self._latest
        if works != latest[0]:
            self._latest = latest = works, self._gains(works)
        return latest[1]

    def _gains(self, works: Sequence[int]) -> bool:
        """Whether enough of the work is in tasks that cannot keep all threads busy, and lies off the critical path."""
        total = small = 0
        ends: list[int] = []  # when each task would finish, if only the small ones took time
        clocks: dict[int, int] = {}
        for (stream, waits, _, is_divisible), amount in self._tasks:
            work = works[amount]
            own = 0 if is_divisible and work >= _LARGE_TASK else work
            total, small = total + work, small + own
            clocks[stream] = max([clocks.get(stream, 0), *map(ends.__getitem__, waits)]) + own
            ends.append(clocks[stream])
        return small - max(ends) >= max(self._cost, total * _LEAST_SHARE)


class _Instruction(NamedTuple):
    what: int  # STREAM_RUN, STREAM_END, or the stream to wait for
    task: int = 0


def arguments(tasks: Sequence[Task], fork: int) -> list[int]:
    """The argument list of the fork in row `fork`, as `ge.device.abi` describes it."""
    end, switch = tasks[fork].operands
    members = range(fork + 1, end)
    numbers = {stream: number for number, stream in enumerate(dict.fromkeys(tasks[row].stream for row in members))}
    lists: list[list[_Instruction]] = [[] for _ in numbers]
    for row in members:
        waits = [_Instruction(numbers[tasks[other].stream], other) for other in tasks[row].waits if other > fork]
        lists[numbers[tasks[row].stream]] += [*waits, _Instruction(STREAM_RUN, row)]
    words = [switch, len(lists), *[0] * len(lists)]
    for number, instructions in enumerate(lists):
        words[2 + number] = len(words)
        words += [word for instruction in (*instructions, _Instruction(STREAM_END)) for word in instruction]
    return words

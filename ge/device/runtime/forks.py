"""A fork is a stretch of the task table that lies on several streams. The host's threads share them out, if that pays.

The table's own order always obeys the streams and events, so a fork that does not pay is simply walked through.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ge.device.abi import STREAM_END, STREAM_RUN
from ge.device.runtime.program import Load, Task
from ge.graph import Dim, dims

# Work is counted as the vector emitter does. A thread gets through about 20,000 in a microsecond.
_LEAST_GAIN = 40_000  # waking another thread and waiting for it costs about this
_LARGE_TASK = 1_000_000  # all threads work well on it together, and find its operands in their own caches
_LEAST_SHARE = 0.03


class Balance:
    """The tasks of a fork, by their work. Layers repeat a few amounts, which every call with new sizes works out."""

    def __init__(self, loads: Sequence[Load]) -> None:
        self._streams = 1 + max(load.stream for load in loads)
        self._counts: defaultdict[tuple[Dim, bool], Counter[int]] = defaultdict(Counter)  # on each stream
        for stream, work, is_divisible in loads:
            self._counts[work, is_divisible][stream] += 1

    def pays(self, sizes: Mapping[str, int]) -> bool:
        """Whether enough of the work is in tasks that cannot keep all threads busy, and can overlap."""
        total, small = 0, [0] * self._streams
        for (amount, is_divisible), counts in self._counts.items():
            work = dims.evaluate(amount, sizes)
            for stream, count in counts.items():
                total += work * count
                if not is_divisible or work < _LARGE_TASK:
                    small[stream] += work * count
        return sum(small) - max(small) >= max(_LEAST_GAIN, total * _LEAST_SHARE)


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

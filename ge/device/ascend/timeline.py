"""The simulated timeline: streams run side by side, and slow each other where they need the same resource."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ge.device.ascend import cost, l2
from ge.device.ascend.cost import Cost
from ge.device.ascend.soc import Soc
from ge.device.ascend.work import Work


class Span(NamedTuple):
    """A task on the timeline, with all its runs."""

    start_us: float
    end_us: float
    alone_us: float  # what it would take without the other streams
    limit: str
    memory_bytes: int


@dataclass
class _Running:
    position: int
    left_us: float  # of its launch, and then of its work, at full speed
    is_launched: bool = False

    def loads(self, price: Cost) -> dict[str, float]:
        return price.cores | price.paths if self.is_launched else price.cores


def simulate(tasks: Sequence[Work], soc: Soc) -> list[Span]:
    traffic = l2.memory_traffic(tasks, soc.usable_l2_bytes)
    costs = [cost.price(task, nbytes, soc) for task, nbytes in zip(tasks, traffic, strict=True)]
    starts: dict[int, float] = {}
    ends: dict[int, float] = {}
    barriers = [position for position, task in enumerate(tasks) if task.is_after_barrier and position]
    now = soc.calibration.startup_us
    for first, stop in itertools.pairwise([0, *barriers, len(tasks)]):
        now = _run(tasks, costs, range(first, stop), now, starts, ends)
    return [
        Span(starts[k], ends[k], (item.launch_us + item.busy_us) * task.runs, item.limit, nbytes * task.runs)
        for k, (task, item, nbytes) in enumerate(zip(tasks, costs, traffic, strict=True))
    ]


def _run(
    tasks: Sequence[Work],
    costs: Sequence[Cost],
    positions: range,
    now: float,
    starts: dict[int, float],
    ends: dict[int, float],
) -> float:
    """Fill in the times of the tasks between two barriers, and return the time at which the last ends."""
    queues: defaultdict[int, deque[int]] = defaultdict(deque)
    for position in positions:
        queues[tasks[position].stream].append(position)
    running: dict[int, _Running] = {}
    while running or any(queues.values()):
        for stream, queue in queues.items():
            if queue and stream not in running and all(earlier in ends for earlier in tasks[queue[0]].waits):
                position = queue.popleft()
                starts[position] = now
                running[stream] = _Running(position, costs[position].launch_us * tasks[position].runs)
        loads = {stream: item.loads(costs[item.position]) for stream, item in running.items()}
        asked: Counter[str] = Counter()
        for shares in loads.values():
            asked.update(shares)
        # A resource that is asked for more than it has slows all its users alike.
        slowdowns = {stream: max([1.0, *(asked[name] for name in shares)]) for stream, shares in loads.items()}
        step = min(item.left_us * slowdowns[stream] for stream, item in running.items())
        now += step
        for stream, item in list(running.items()):
            if item.left_us * slowdowns[stream] > step:
                item.left_us -= step / slowdowns[stream]
            elif item.is_launched:
                ends[running.pop(stream).position] = now
            else:
                item.left_us, item.is_launched = costs[item.position].busy_us * tasks[item.position].runs, True
    return now

"""The tasks that a graph would be on the chip, in order, with its branches and loops laid out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ge.codegen.schedule.scheduler import outermost
from ge.codegen.schedule.steps import Buffer, CallOut, Launch, Repeat, Step, Switch
from ge.device.ascend import cost
from ge.device.ascend.soc import Soc
from ge.device.ascend.work import Access, Work
from ge.graph import Dim, Graph, dims
from ge.graph.operators import Operator
from ge.model.estimate import card_fusion
from ge.model.estimate.device_form import device_form
from ge.model.estimate.ge_ops import GeOps
from ge.model.estimate.kernel_work import KernelWork
from ge.model.estimate.trip_counts import Scalars
from ge.ops.core import suspended
from ge.ops.flow.custom_call import custom_call
from ge.ops.nn.trees import descend
from ge.options import Options

DATA_SIZE = 100  # stands for a size that depends on data
_CALLS: Mapping[Operator, tuple[str, str]] = {
    custom_call: ("vector", "a custom op"),
    descend: ("vector", "a tree ensemble"),
}


class Workload:
    """A graph of GE ops, fused and given streams as for the host, but without the rewrites that only help the host."""

    def __init__(self, graph: Graph, options: Options, donated: Collection[int] = ()) -> None:
        self._ops = GeOps.of(graph)
        with suspended():
            _, self._schedule = outermost(device_form(graph), options, donated)

    def tasks(self, sizes: Mapping[str, int], soc: Soc) -> tuple[list[Work], list[str]]:
        """The tasks in order, and what had to be assumed."""
        lister = _Lister(sizes, soc, set(self._schedule.outputs), self._ops)
        lister.add(self._schedule.steps, 1)
        return lister.tasks, list(lister.assumptions)


class _Lister:
    def __init__(self, sizes: Mapping[str, int], soc: Soc, outputs: set[Buffer], ops: GeOps) -> None:
        self.tasks: list[Work] = []
        self.assumptions: dict[str, None] = {}
        self._sizes, self._soc, self._outputs, self._ops = sizes, soc, outputs, ops
        self._numbers: dict[Buffer, int] = {}
        self._after: dict[Launch, set[int]] = {}  # the tasks to wait for in place of each launch
        self._latest: dict[int, set[int]] = {}  # the same for each stream
        self._scalars = Scalars(sizes)
        self._is_after_barrier = False

    def add(self, steps: Sequence[Step], runs: int) -> None:
        hosts = card_fusion.hosts([step for step in steps if isinstance(step, Launch)], self._ops, self._soc.core)
        parts: defaultdict[Launch, list[Work]] = defaultdict(list)
        for step in steps:
            if isinstance(step, Launch):
                self._scalars.follow([step])
                parts[hosts[step]].append(self._work(step))
                self._add_launch(step, parts.pop(step, []), runs)
                continue
            self._is_after_barrier = True
            if isinstance(step, Switch):
                self._add_switch(step, runs)
            elif isinstance(step, Repeat):
                self._add_loop(step, runs)
            elif isinstance(step, CallOut):
                self._add_call(step, runs)
            self._scalars.follow([step])
            self._is_after_barrier = True

    def _add_launch(self, launch: Launch, parts: Sequence[Work], runs: int) -> None:
        """A launch without `parts` has joined a later one, and only passes on what it would have waited for."""
        after = self._latest.get(launch.stream, set()).union(*(self._after[earlier] for earlier in launch.waits))
        if parts:
            waits = tuple(sorted(k for k in after if self.tasks[k].stream != launch.stream))
            after = {len(self.tasks)}
            self._append(card_fusion.joined(parts)._replace(stream=launch.stream, waits=waits, runs=runs))
        self._after[launch] = self._latest[launch.stream] = after

    def _append(self, task: Work) -> None:
        self.tasks.append(task._replace(is_after_barrier=self._is_after_barrier))
        self._is_after_barrier = False

    def _add_switch(self, step: Switch, runs: int) -> None:
        self.assumptions["each branching takes its costliest branch"] = None
        branches = []
        for branch in step.branches:
            first, self._is_after_barrier = len(self.tasks), True
            self.add(branch, runs)
            branches.append(range(first, len(self.tasks)))

        def time_of(branch: range) -> float:
            prices = ((self.tasks[k].runs, cost.price(self.tasks[k], self.tasks[k].nbytes, self._soc)) for k in branch)
            return sum(count * (price.launch_us + price.busy_us) for count, price in prices)

        for position in (k for skipped in sorted(branches, key=time_of)[:-1] for k in skipped):
            self.tasks[position] = self.tasks[position]._replace(runs=0)

    def _add_loop(self, step: Repeat, runs: int) -> None:
        if step.counter is None:
            trips = self._scalars.trip_count(step)
        else:
            trips = None if dims.is_nonnegative(step.trips - dims.UNBOUNDED) else self._value(step.trips)
            if trips and step.flag:
                self.assumptions["a counted loop does not stop early"] = None
        if trips is None:
            self.assumptions["a loop whose length depends on data runs once"] = None
            trips = 1
        self._scalars.follow([step])  # what the loop changes is not known within it
        self.add(step.condition, runs * (trips + 1))
        self._is_after_barrier = True
        self.add(step.body, runs * trips)

    def _add_call(self, step: CallOut, runs: int) -> None:
        unit, kind = _CALLS.get(step.node.op, ("host", "a host task"))
        self.assumptions[f"{kind} costs its transfers alone"] = None
        accesses = tuple(self._access(buffer, self._value(buffer.type.nbytes)) for buffer in step.buffers)
        count = len(step.node.inputs)
        self._append(Work((step.node.name,), unit, accesses[:count], accesses[count:], runs=runs))

    def _value(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return max(dim, 0)
        if dims.local_sizes(dim):
            self.assumptions["a size that changes within a loop is as it is halfway through"] = None
            dim = dims.typical(dim)
        if unknown := {symbol.name: DATA_SIZE for symbol in dims.symbols(dim) if symbol.name not in self._sizes}:
            self.assumptions[f"a size that depends on data is {DATA_SIZE}"] = None
        return max(dims.evaluate(dim, {**self._sizes, **unknown}), 0)

    def _access(self, buffer: Buffer, nbytes: int) -> Access:
        root = buffer.root
        outside = "input" if root.is_input else "output" if root in self._outputs else None
        kind = outside or ("workspace" if root.contents is None else "weight")
        size = self._value(root.type.nbytes)
        return Access(self._numbers.setdefault(root, len(self._numbers)), min(nbytes, size), size, kind)

    def _work(self, launch: Launch) -> Work:
        work = KernelWork(launch.kernel, self._value)
        reads, writes = (tuple(self._access(*item) for item in side.items()) for side in (work.reads(), work.writes()))
        product, rows = work.product(), self._ops.rows.get(launch.names[0])
        flops, vector_bytes = work.vector_work()
        if card_fusion.is_aipp(launch, self._ops):
            vector_bytes = 0  # AIPP has circuits of its own
        copies = () if rows is None or self._soc.core.retiles_on_load else work.copies(self._value(rows))
        unit = "cube" if product else "vector"
        return Work(launch.names, unit, reads, writes, product, flops, vector_bytes, work.row_bytes(), copies)

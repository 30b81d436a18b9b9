"""Steering one function call through its jumps and its loops, and choosing which loops to stage."""

from __future__ import annotations

import itertools
import math
import operator
import types
from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

from ge.graph import Dim, dims
from ge.ops.core import guards
from ge.ops.library.promotion import as_array
from ge.ops.library.python_numbers import as_number
from ge.support import limits
from ge.support.log import log
from ge.trace.calls.refusals import as_refusal
from ge.trace.flow import sequences
from ge.trace.flow.branches import Branch, Path
from ge.trace.flow.loops import Lessons, Loop
from ge.trace.flow.sequences import Counted
from ge.trace.flow.stager import LAST_SETBACK, Construct, Stager
from ge.trace.source.sites import Exit, Site
from ge.trace.state.plan import Signal

_SHORT_STEPS, _SHORT_COPIES = 8, 16  # a loop is unrolled, and so fused, up to these steps and these copies of its body
_PURE_STEPS = 4096  # of loops over constants alone, which Python works out now
_GUARDED_STEPS = 64  # of an unrolled loop whose jumps are staged
# For each setback: how many steps come before the staged loop, and how many its body has.
_WAYS = (0, 1), (1, 1), (2, 1), (0, 2)


class Jump(Signal):
    """A jump out of staged code. It ends the path that is being traced, and the innermost region takes over."""


class Activation:
    """A call of a function whose statements have hooks."""

    def __init__(self, stager: Stager, frame: types.FrameType) -> None:
        self.stager, self.frame, self.depth, self.path = stager, frame, len(stager.regions), Path()
        self.loops: dict[int, Driver] = {}

    def take(self, way: Exit, result: Any = None) -> None:
        self.path.set_exits([way])
        if way is Exit.RETURN:
            self.path.values["result"] = result

    def jump(self, way: Exit, depth: int, is_blocked: bool, result: Any = None) -> None:
        """Let Python make a jump, unless it would leave regions beyond the first `depth`."""
        if regions := self.stager.regions[depth:]:
            if is_blocked:
                regions[-1].give_up("a jump out of it passes a `with` or a `finally`")
            self.take(way, result)
            raise Jump

    def go_on(self) -> None:
        """Go on with the next statement, on the paths that have not jumped."""
        path = self.path
        if Exit.NONE not in path.exits:
            raise Jump
        if len(path.exits) > 1:
            assert path.decided_by
            Branch(self.stager, path.decided_by, self.frame, path, as_array(path.values["exit"]) == 0, is_guard=True)

    def absorbs(self, error: BaseException) -> bool:
        """Whether `error` only ends the present path. Any other ends the trace."""
        return isinstance(error, Jump) or (
            isinstance(error, Exception) and not as_refusal(self.stager.recording, error)
        )

    def close_guards(self, depth: int, error: BaseException | None, dead: Collection[str]) -> bool:
        """Join the guards beyond the first `depth` regions. Says whether that has dealt with `error`."""
        regions = self.stager.regions
        if error is not None and not self.absorbs(error):
            return False
        is_done, error = (True, None) if isinstance(error, Jump) else (len(regions) > depth, error)
        while len(regions) > depth:
            if not (guard := regions[-1]).is_guard:
                guard.give_up(f"it raises a {type(error).__name__}")
            guard.end_arm(error)
            guard.end_arm()
            guard.join(dead)
            error = None
        return is_done


class Driver:
    """The iterator of one loop. It gives real items to unroll, and to stage a symbolic one for each pass."""

    ENDLESS = Counted(lambda: dims.UNBOUNDED, lambda position: (), lambda: itertools.repeat(()))

    def __init__(
        self, call: Activation, construct: Construct, site: Site, items: Any, lessons: Lessons, around: Sequence[Driver]
    ) -> None:
        self._call, self.construct, self._site, self._lessons, self._around = call, construct, site, lessons, [*around]
        self._stager, self._path = call.stager, call.path
        self.depth = self._step_depth = len(self._stager.regions)
        self.has_broken, self._broken = False, None
        self.copies = 1  # how many steps it has, if they are known
        self.is_short = False
        self._loop: Loop | None = None
        counted = sequences.counted(items) if self._stager.is_on else None
        self._setbacks = self._stager.setbacks(construct)
        is_staged = counted and self._setbacks < LAST_SETBACK
        self._items = self._staged(counted) if counted and is_staged else self._unrolled(iter(items))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._items)
        except StopIteration:
            self._end()
            raise

    @property
    def completed(self) -> Any:
        """Whether it has ended without a `break`."""
        return not self.has_broken if self._broken is None else as_number(~self._broken)

    # Steps

    def begin_step(self) -> None:
        if self._loop:
            self._loop.is_covered = True

    def end_step(self, error: BaseException | None) -> bool:
        is_done = self._call.close_guards(self._step_depth, error, self._site.dead)
        if error is not None and not is_done and self._loop and self._call.absorbs(error):
            self._loop.give_up(f"it raises a {type(error).__name__}")
        return is_done

    def _may_go_on(self) -> bool:
        """After a step: forget a `continue`, and say whether any path is still in the loop."""
        path = self._path
        if Exit.CONTINUE in path.exits:
            if len(path.exits) > 1:
                way = as_array(path.values["exit"])
                path.values["exit"] = as_number(way * (way != int(Exit.CONTINUE)))
            path.set_exits(path.exits - {Exit.CONTINUE} | {Exit.NONE})
        return Exit.NONE in path.exits

    def _end(self) -> None:
        """After the last step: forget a `break`, and go on with the paths that have not returned."""
        path = self._path
        self._call.close_guards(self.depth, None, self._site.dead)
        if not path.exits.isdisjoint([Exit.BREAK, Exit.DONE]):
            self.has_broken = path.exits == {Exit.BREAK}
            if len(path.exits) > 1:
                way = as_array(path.values["exit"])
                self._broken = way == int(Exit.BREAK) if Exit.BREAK in path.exits and self._site.has_else else None
                path.values["exit"] = as_number(way * (way == int(Exit.RETURN))) if Exit.RETURN in path.exits else 0
            path.set_exits(path.exits - {Exit.BREAK, Exit.DONE} | {Exit.NONE})
        if len(path.exits) > 1 and not self._stager.regions and not self._stager.recording.plan.is_frozen:
            # Whether it has returned is a branch of its own, which can be speculated while the loop stays staged.
            path.decided_by = self.construct._replace(number=~self.construct.number, is_loop=False)
            if self._stager.setbacks(path.decided_by) >= LAST_SETBACK:
                path.set_exits([Exit.NONE] if as_array(path.values["exit"]) == 0 else path.exits - {Exit.NONE})
        self._call.go_on()

    def _unrolled(self, items: Iterator[Any], is_bounded: bool = False) -> Iterator[Any]:
        """Real items, each under a guard if an earlier step may have left the loop."""
        stager, path = self._stager, self._path
        nodes, count = len(stager.scope.nodes), operator.length_hint(items, _GUARDED_STEPS + 1)
        for number in itertools.count(1):
            if not self._may_go_on():
                return
            if len(path.exits) > 1 and count > _GUARDED_STEPS and not is_bounded and path.decided_by:
                stager.give_up(path.decided_by, f"it may leave {self.construct}, which is unrolled")
            self._call.go_on()
            try:
                item = next(items)
            except StopIteration:
                return
            yield item
            if self._setbacks >= LAST_SETBACK and number > _SHORT_STEPS:
                self._limit((len(stager.scope.nodes) - nodes) * max(count, number) // number)

    def _limit(self, nodes: int) -> None:
        if nodes > limits.UNROLLED_NODES.most:
            raise self._stager.refusal(self.construct, f"; and unrolled, {limits.UNROLLED_NODES.refusal('it').cause}")

    # Staging

    def _staged(self, items: Counted) -> Iterator[Any]:
        plan, number = self._stager.recording.plan, items.number
        if number is not None and self._site.ignores_items and number.ref.value > _SHORT_STEPS:
            count = number.size_form(is_wanted=True)  # nothing gains from knowing it
        else:
            count = items.count()
        self.copies = max(count, 1) if isinstance(count, int) and items is not self.ENDLESS else 1
        copies = math.prod(outer.copies for outer in self._around if outer.is_short) * self.copies
        is_short = isinstance(count, int) and count <= _SHORT_STEPS and copies <= _SHORT_COPIES
        is_single = isinstance(count, int) and count <= 1
        if (is_short and self.construct not in plan.long_loops) or is_single or self._is_empty(count):
            self.is_short = True
            log.debug("%s is unrolled, since it is short", self.construct)
            yield from self._unrolled(map(items.item, range(guards.hint(count) or 0)), is_bounded=True)
            return
        first, period = _WAYS[self._setbacks]
        if period > 1 and items is not self.ENDLESS:
            if not isinstance(count, int) and not self._can_guard(count):
                self._stager.give_up(self.construct, "arrays trade places in it")
            first = next(k for k in range(period) if guards.decide_equal(count % period, k))
        yield from self._peeled(items, count, first)
        yield from self._body(items, count, first, period)

    def _can_guard(self, count: Dim) -> bool:
        return guards.hint(count) is not None and not self._stager.recording.plan.is_frozen

    def _is_empty(self, count: Dim) -> bool:
        return self._can_guard(count) and not self._is_at_least(count, 1)

    def _is_at_least(self, count: Dim, least: int) -> bool:
        """Whether that is known, or can be guarded."""
        return guards.decide_at_most(least, count) if self._can_guard(count) else dims.is_nonnegative(count - least)

    def _peeled(self, items: Counted, count: Dim, steps: int) -> Iterator[Any]:
        """The first steps, before the loop, so that what they change only once has settled."""
        path = self._path
        for position in range(steps):
            if not self._may_go_on():
                return
            if not self._is_at_least(count, position + 1):
                way = as_array(path.values["exit"])
                is_done = (way == 0) & (as_array(count) <= position)
                path.values["exit"] = as_number(way + is_done * int(Exit.DONE))
                path.exits, path.decided_by = path.exits | {Exit.DONE}, self.construct
            self._call.go_on()
            yield items.item(position)

    def _body(self, items: Counted, count: Dim, first: int, period: int) -> Iterator[Any]:
        call, stager, plan = self._call, self._stager, self._stager.recording.plan
        if not self._may_go_on():
            return
        call.go_on()
        steps = count if items is self.ENDLESS else (count - first) // period
        runs_once = self._is_at_least(steps, 1)
        loop = Loop(stager, self.construct, call.frame, self._path, self._site, steps, runs_once, self._lessons)
        is_settled, may_unroll = False, self.construct not in plan.long_loops
        may_be_short = may_unroll and items is self.ENDLESS and not self._setbacks and not self._around
        while not is_settled:
            counter = loop.open()
            self._loop, self._step_depth = loop, len(stager.regions)
            body = (items.item(first + counter * period + k) for k in range(period))
            yield from self._unrolled(body, is_bounded=True) if period > 1 else body
            call.close_guards(self._step_depth, None, self._site.dead)
            self._loop, self._step_depth = None, self.depth
            is_settled = loop.close()
            if may_unroll and loop.exits.isdisjoint([Exit.NONE, Exit.CONTINUE]):  # the first step is the last
                if not self._is_at_least(count, first + 1):
                    stager.give_up(self.construct, "it never takes a second step", may_peel=True)
                yield from self._unrolled(map(items.item, range(first, first + period)), is_bounded=True)
                if self._may_go_on():  # outside the loop, Python has not known the way
                    self._stager.stage_next_time(self.construct)
                return
            if may_be_short and loop.exits <= {Exit.NONE, Exit.CONTINUE}:  # Python has known the way so far
                yield from self._tried_as_short(items)
                return
            may_be_short = False
        budget = _PURE_STEPS // math.prod(outer.copies for outer in self._around)
        is_few = first < budget and isinstance(count, int) and (items is self.ENDLESS or count <= budget)
        if may_unroll and is_few and loop.is_pure:
            log.debug("%s is unrolled, since it only works on constants", self.construct)
            yield from self._worked_out(map(items.item, range(first, min(cast(int, count), budget))))
            if items is self.ENDLESS:
                yield from self._body(items, count, _PURE_STEPS, 1)
            return
        for outer in self._around:
            if outer.is_short and outer.copies > 2:  # each copy would be compiled
                stager.stage_next_time(outer.construct)
        loop.finish()

    def _tried_as_short(self, items: Counted) -> Iterator[Any]:
        """Unroll a `while` loop, in the hope that constants alone end it soon."""
        self.is_short, self.copies = True, _SHORT_STEPS
        self._stager.on_trial.append(self.construct)
        try:
            yield from self._worked_out(map(items.item, range(_SHORT_STEPS + 1)))
        finally:
            self._stager.on_trial.remove(self.construct)
        if self._may_go_on():
            self._stager.stage_next_time(self.construct)
        log.debug("%s is unrolled, since it is short", self.construct)

    def _worked_out(self, items: Iterator[Any]) -> Iterator[Any]:
        """Real items, of a loop whose way Python should know at each step."""
        for item in self._unrolled(items, is_bounded=True):
            if len(self._stager.regions) > self._step_depth:
                self._stager.stage_next_time(self.construct)
            yield item

"""The hooks of `ge.trace.source.control_flow`. They steer Python through what is plain, and stage what is traced."""

from __future__ import annotations

import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ge.errors import Source
from ge.ops.library.python_numbers import as_number
from ge.trace.calls.hooks import Hooks
from ge.trace.flow import sequences
from ge.trace.flow.branches import Branch, Path, as_condition
from ge.trace.flow.driver import Activation, Driver, Jump
from ge.trace.flow.forms import ANYTHING
from ge.trace.flow.loops import Lessons
from ge.trace.flow.stager import LAST_SETBACK, Construct, Stager
from ge.trace.source.sites import Exit, Site
from ge.trace.state.recording import Recording

_SKIPPED = object()


class _Block(AbstractContextManager[None]):
    """A `with` whose `leave` gets the error that ends it, if any, and says whether it has dealt with that."""

    def __init__(self, leave: Callable[[BaseException | None], bool]) -> None:
        self._leave = leave

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        return self._leave(error)


class Flow:
    """What rewritten branches and loops call, for one recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._stager: Stager = recording.stager
        self._calls: list[Activation] = []
        self.running: list[Driver] = []  # the loops whose bodies are being traced
        self.failed_in: dict[BaseException, list[Construct]] = {}  # and those that were when an error arose
        self._lessons: defaultdict[Construct, Lessons] = defaultdict(Lessons)
        self._kept: dict[tuple[int, int], Any] = {}
        self._passed: Any = None  # from one hook to the next, with none of the user's code between them

    @classmethod
    def equip(cls, recording: Recording) -> Recording:
        """Give a new recording all its hooks."""
        recording.hooks, recording.stager = Hooks(recording), Stager(recording)
        recording.hooks.flow = cls(recording)
        return recording

    def _construct(self, frame: types.FrameType, site: Site, is_loop: bool = False) -> Construct:
        source = Source(frame.f_code.co_filename, site.line, frame.f_code.co_name)
        return Construct(source, site.number, self._stager.loop, is_loop)

    # Calls and jumps

    def call(self) -> _Block:
        self._calls.append(call := Activation(self._stager, sys._getframe(1)))

        def leave(error: BaseException | None) -> bool:
            self._calls.pop()
            if error is None and call.depth < len(self._stager.regions):
                call.take(Exit.RETURN, None)
            is_done = call.close_guards(call.depth, error, ())
            self._passed = call.path.values["result"]
            return is_done

        return _Block(leave)

    def result(self) -> Any:
        result, self._passed = self._passed, None
        return None if result is ANYTHING else result

    def returning(self, value: Any, is_blocked: bool) -> Any:
        self._calls[-1].jump(Exit.RETURN, self._calls[-1].depth, is_blocked, value)
        return value

    def jump(self, way: int, loop: int, is_blocked: bool) -> None:
        driver = self._calls[-1].loops[loop]
        self._calls[-1].jump(Exit(way), driver.depth, is_blocked)
        driver.has_broken = way == Exit.BREAK

    # Branches

    def _staged_condition(self, frame: types.FrameType, x: Any, site: Site) -> tuple[Construct, Any]:
        construct, stager = self._construct(frame, site), self._stager
        if not stager.is_on or stager.setbacks(construct) >= LAST_SETBACK:
            return construct, None
        return construct, as_condition(x)

    def _open(self, frame: types.FrameType, x: Any, site: tuple[Any, ...], is_statement: bool) -> Branch | None:
        construct, condition = (None, None) if type(x) is bool else self._staged_condition(frame, x, Site(*site))
        if construct is None or condition is None:
            return None
        if any(region.construct == construct and not region.is_guard for region in self._stager.regions):
            self._stager.give_up(construct, "it is recursive")
        is_own = self._calls and self._calls[-1].frame is frame and is_statement
        branch = Branch(self._stager, construct, frame, self._calls[-1].path if is_own else Path(), condition, False)
        branch.dead = Site(*site).dead
        return branch

    def _branch(self, frame: types.FrameType, number: int) -> Branch | None:
        """The staged branch that `frame` is in an arm of, if it has this number."""
        regions = (x for x in reversed(self._stager.regions) if not x.is_guard)
        region = next(regions, None)
        return region if region and region.frame is frame and region.construct.number == number else None

    def test(self, x: Any, site: tuple[Any, ...], is_statement: bool) -> bool:
        return bool(self._open(sys._getframe(1), x, site, is_statement) or x)

    def arm(self, number: int) -> _Block:
        branch = self._branch(sys._getframe(1), number)

        def leave(error: BaseException | None) -> bool:
            self._passed = False
            if branch is None:
                return False
            call = self._calls[-1]
            if error is not None and not call.absorbs(error):
                return False
            is_done = call.close_guards(self._stager.regions.index(branch) + 1, error, branch.dead)
            branch.end_arm(None if is_done or isinstance(error, Jump) else error)
            if len(branch.arms) == 2:
                branch.join(branch.dead)
                call.go_on()
            self._passed = len(branch.arms) == 1
            return True

        if branch:
            branch.is_covered = True
        return _Block(leave)

    def skip(self) -> None:
        self._passed = True

    def goes_on(self) -> bool:
        return self._passed

    # Expressions

    def skipped(self) -> Any:
        return _SKIPPED

    def first(self, value: Any, number: int) -> bool:
        """Take the value of the first arm, and say whether the second is needed."""
        if value is _SKIPPED:
            return True
        if branch := self._branch(sys._getframe(1), number):
            branch.path.values["result"] = value
            branch.end_arm()
        self._passed = value
        return branch is not None

    def second(self, value: Any, number: int) -> Any:
        if not (branch := self._branch(sys._getframe(1), number)):
            return value
        branch.path.values["result"] = value
        branch.end_arm()
        branch.join(())
        return branch.path.values["result"]

    def taken(self) -> Any:
        value, self._passed = self._passed, None
        return value

    def needs_more(self, x: Any, site: tuple[Any, ...], is_and: bool) -> bool:
        """Whether `and` or `or` goes on from `x` to its second operand."""
        frame = sys._getframe(1)
        condition = None if type(x) is bool else self._staged_condition(frame, x, Site(*site))[1]
        if branch := condition is not None and self._open(frame, ~condition if is_and else condition, site, False):
            branch.path.values["result"] = x
            branch.end_arm()
            return True
        goes_on, self._passed = bool(x) is is_and, x
        return goes_on

    def truth(self, x: Any) -> Any:
        """`bool(x)`, which may be traced."""
        condition = as_condition(x) if self._stager.is_on else None
        return bool(x) if condition is None else as_number(condition)

    def negated(self, x: Any, site: tuple[Any, ...]) -> Any:
        construct, condition = (
            (None, None) if type(x) is bool else self._staged_condition(sys._getframe(1), x, Site(*site))
        )
        if construct is None or condition is None:
            return not x
        result = as_number(~condition)
        self._stager.staged[result.value.node] = construct
        return result

    def keep(self, x: Any, number: int) -> Any:
        self._kept[id(sys._getframe(1)), number] = x
        return x

    def kept(self, number: int) -> Any:
        return self._kept.pop((id(sys._getframe(1)), number))

    # Loops

    def source(self, function: Any) -> Callable[..., Any]:
        plain = self._recording.hooks.callee(function)
        return sequences.source(function, plain) if self._stager.is_on and type(function) is type else plain

    @contextmanager
    def learning_anew(self) -> Iterator[None]:
        """For a function under a transformation, whose loops share no arrays with those of its other calls."""
        outer, self._lessons = self._lessons, defaultdict(Lessons)
        try:
            yield
        finally:
            self._lessons = outer

    def iterate(self, items: Any, site: tuple[Any, ...]) -> Iterator[Any]:
        return self._drive(sys._getframe(1), items, Site(*site))

    def forever(self, site: tuple[Any, ...]) -> Iterator[Any]:
        return self._drive(sys._getframe(1), Driver.ENDLESS, Site(*site))

    def _drive(self, frame: types.FrameType, items: Any, site: Site) -> Iterator[Any]:
        construct, call = self._construct(frame, site, is_loop=True), self._calls[-1]
        call.loops[site.number] = Driver(call, construct, site, items, self._lessons[construct], self.running)
        return call.loops[site.number]

    def step(self, number: int) -> _Block:
        driver = self._calls[-1].loops[number]
        driver.begin_step()
        self.running.append(driver)

        def leave(error: BaseException | None) -> bool:
            if error is not None:
                self.failed_in.setdefault(error, [driver.construct for driver in self.running])
            self.running.pop()
            return driver.end_step(error)

        return _Block(leave)

    def completed(self, number: int) -> Any:
        return self._calls[-1].loops[number].completed

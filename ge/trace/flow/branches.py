"""Staging a branch. Both arms are traced from the same state, and what they leave is joined by an `If`."""

from __future__ import annotations

import traceback
import types
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge import errors
from ge.errors import GEError
from ge.graph import Symbol, Value
from ge.graph.dtypes import BOOL
from ge.ops.core import Size, Tensor, active, guards
from ge.ops.core.handle import is_traced
from ge.ops.flow.assertions import asserts, require
from ge.ops.flow.control import If, Traced, subscope, with_captures
from ge.ops.library.basics import reshaped
from ge.ops.library.promotion import as_array, convert
from ge.trace.flow import forms, places
from ge.trace.flow.forms import ANYTHING
from ge.trace.flow.places import Place
from ge.trace.flow.regions import Outcome, Region
from ge.trace.flow.stager import Construct, Stager
from ge.trace.outputs import keep_failures
from ge.trace.source.sites import Exit
from ge.trace.state.containers import LazyList
from ge.trace.state.recording import RAISES
from ge.trace.state.scalars import Number

# The errors that a branch is often there to avoid, and the errors of ge's that are those too.
AVOIDABLE: dict[type[Exception], type[GEError]] = {
    IndexError: errors.BoundsError,
    OverflowError: errors.RangeError,
    ZeroDivisionError: errors.DivisionByZeroError,
    np.linalg.LinAlgError: errors.LinAlgError,
}


def fail_if(is_taken: Tensor, error: BaseException, message: str) -> None:
    """Put off an error that tracing a branch raised until a run takes that branch."""
    if isinstance(error, GEError):  # it may hold only for the sizes of this call
        for name, size in active().root.hints.items():
            guards.decide_equal(Symbol(name), size)
    kinds = (ours for theirs, ours in AVOIDABLE.items() if isinstance(error, theirs))
    require(~is_taken, next(kinds, errors.FailedAssertionError), message)


def as_condition(x: Any) -> Tensor | None:
    """The truth of `x` as a bool scalar, if only a run can tell it."""
    if type(x) is LazyList and x._contents.recording.stager.stack_of(x._contents):
        x = x._contents.length()
    x = x != 0 if isinstance(x, Size) else x
    if not isinstance(x, Tensor) or type(x) is Number or x.value.type.size != 1:
        return None
    is_known = x.value.known is not None and x.value.known.dtype != object
    return None if is_known else convert(reshaped(as_array(x), ()), BOOL)


class Path:
    """How the path that is being traced leaves the statements of one function call."""

    def __init__(self) -> None:
        self.exits: frozenset[Exit] = frozenset([Exit.NONE])  # the ways that are possible
        self.values: dict[str, Any] = {"exit": 0, "result": ANYTHING}  # which of them it is, and what it returns
        self.holder = places.of_dict(self.values, "a function")
        self.decided_by: Construct | None = None  # what last left the way open

    def set_exits(self, exits: Collection[Exit]) -> None:
        self.exits = frozenset(exits)
        if len(self.exits) == 1:
            self.values["exit"] = int(*self.exits)


class _Arm(NamedTuple):
    outcome: Outcome
    exits: frozenset[Exit]  # none if it has raised an error


class Branch(Region):
    """An `if`, a conditional expression, or the *guard* around what comes after a jump that may have been taken."""

    dead: Collection[str] = ()

    def __init__(
        self,
        stager: Stager,
        construct: Construct,
        frame: types.FrameType,
        path: Path,
        condition: Tensor,
        is_guard: bool,
    ) -> None:
        super().__init__(stager, construct, frame, [path.holder])
        self.path, self.condition, self.is_guard, self.is_covered = path, condition.detached(), is_guard, is_guard
        self._exits = path.exits
        self.arms: list[_Arm] = []
        self.enter()
        if is_guard:
            path.set_exits([Exit.NONE])

    def end_arm(self, error: BaseException | None = None) -> None:
        """End the present arm, which has raised `error` if there is one. After the first, start the other."""
        recording, side = self.stager.recording, not self.arms
        outcome = self.leave()
        if error is not None:
            has_other_way = self.is_outermost and not recording.plan.is_frozen
            if (recording.has_handlers and has_other_way) or any(error is other for other in recording.fragile):
                self.give_up(f"it raises a {type(error).__name__} that may be caught")
            text = error.cause if isinstance(error, GEError) else ", ".join(x for x in error.args if type(x) is str)
            with self.parent.at(_origin(error), "Assert"):
                fail_if(self.condition if side else ~self.condition, error, f"{RAISES}{type(error).__name__}: {text}")
            outcome = Outcome(subscope(self.parent), {}, {}, {})
        self.arms.append(_Arm(outcome, frozenset() if error is not None else self.path.exits))
        self.path.exits = self._exits
        if side:
            self.enter()
            self.is_covered = self.is_guard
            self.path.set_exits(self._exits - {Exit.NONE} if self.is_guard else self._exits)

    def join(self, dead: Collection[str]) -> None:
        """Add the op, and give each place what it holds after either arm. Variables in `dead` are not needed."""
        if not (exits := self.arms[0].exits | self.arms[1].exits):
            self.give_up("both its arms raise errors")
        changes = self.arms[0].outcome.changes | self.arms[1].outcome.changes
        merged: dict[Place, tuple[Any, list[Any]]] = {}
        joiner = self.joiner()
        for place, (old, _) in changes.items():
            if not (place.is_variable and place.key in dead):
                values = [self._left_in(place, old, arm) for arm in self.arms]
                merged[place] = self.form(joiner, place, values, old), values
        roots = list({key: root for arm in self.arms for key, (root, _) in arm.outcome.contents.items()}.values())
        results = iter(self._add_op(list(merged.values()), roots))
        made = {place: self.unpack(place, form, results) for place, (form, _) in merged.items()}
        for root, tensor in zip(roots, results, strict=True):
            root.state = tensor.state
        for place, value in made.items():
            place.set(value)

        def parts(values: Any) -> list[Any]:
            return [
                x for (form, _), value in zip(merged.values(), values, strict=True) for _, x in forms.slots(form, value)
            ]

        paths = [parts(values[k] for _, values in merged.values()) for k in range(2)]
        self.stager.link(self.construct, parts(made.values()), paths)
        self.stager.doubt(self.arms[0].outcome.doubts | self.arms[1].outcome.doubts)
        self.path.set_exits(exits)
        if len(exits) > 1 and not self.is_guard:
            self.path.decided_by = self.construct

    def _left_in(self, place: Place, old: Any, arm: _Arm) -> Any:
        code = self.frame.f_code
        is_gone = (
            place.is_variable and arm.exits == {Exit.RETURN} and place.key not in code.co_cellvars + code.co_freevars
        )
        return ANYTHING if is_gone or not arm.exits else arm.outcome.changes.get(place, (old, old))[1]

    def _add_op(self, merged: Sequence[tuple[Any, list[Any]]], roots: Sequence[Tensor]) -> list[Tensor]:
        traces = []
        for k, (name, arm) in enumerate(zip(("then_branch", "else_branch"), self.arms, strict=True)):
            with self.revisiting(arm.outcome) as scope:
                tensors = [x for form, values in merged for x in self.pack(form, values[k])]
                outputs: list[Value] = [x.value_in(scope) for x in (*tensors, *(Tensor(*root.state) for root in roots))]
                keep_failures(outputs)
            self.require_bounds(scope)
            traces.append(Traced(name, scope, (), (), outputs))
        if not outputs and not any(map(asserts, (node for trace in traces for node in trace.scope.nodes))):
            return []
        (first, second), captured = with_captures(traces)
        operands, attrs = (
            (self.condition.value_in(self.parent), captured),
            {"then_branch": first, "else_branch": second},
        )
        with self.parent.at(self.construct.source, "If"):
            values = self.parent.add_node(If, operands, attrs, [(value.type, None) for value in outputs])
        self.stager.staged[self.parent.nodes[-1]] = self.construct
        return [Tensor(self.parent, value) for value in values]


def _origin(error: BaseException) -> errors.Source | None:
    """The user's line that `error` was raised from."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_traced(frame)]
    return next((errors.Source(code.co_filename, line, code.co_name) for code, line in reversed(frames)), None)

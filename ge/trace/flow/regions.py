"""A region: a branch or a loop that is being staged. It finds what a pass through it has changed, and undoes that."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ge.graph import Value, dims
from ge.ops.core import Scope, Size, Tensor
from ge.ops.flow.control import subscope
from ge.trace.calls.plain_arrays import birthplace
from ge.trace.flow import forms, places
from ge.trace.flow.forms import Form, Joiner
from ge.trace.flow.places import Change, Holder, Opaque, Place, Snapshot
from ge.trace.flow.stager import Construct, Doubts, Stager
from ge.trace.state.merged import Maybe
from ge.trace.state.scalars import Number

State = tuple[Scope, Value]


class Outcome(NamedTuple):
    """What one pass through a region has changed."""

    scope: Scope
    changes: dict[Place, Change]
    contents: dict[int, tuple[Tensor, State]]  # of arrays from outside, by id
    doubts: Doubts


class Region:
    """A construct that is being staged. Each pass through it has a scope of its own, and is undone at its end."""

    is_guard = False
    is_covered = False  # whether an error in it reaches a hook of its own, before any of the user's handlers

    def __init__(self, stager: Stager, construct: Construct, frame: types.FrameType, holders: Sequence[Holder]) -> None:
        self.stager, self.construct, self.frame, self.parent = stager, construct, frame, stager.scope
        self.roots = [places.variables(frame), *holders]
        self.is_outermost, stager.has_staged = not stager.regions, True
        self.saved: dict[int, tuple[Tensor, State]] = {}
        self.doubts: Doubts = {}
        self._first_size = next(stager.recording.late_sizes)
        self.before = self._latest = self._snapshot()
        if stager.locations.are_carried:
            stager.locations.meet(self.before.objects.values())

    def _snapshot(self) -> Snapshot:
        try:
            return Snapshot(self.stager.recording, self.roots)
        except Opaque as opaque:
            self.give_up(str(opaque))

    def give_up(self, cause: str, may_peel: bool = False) -> NoReturn:
        self.stager.give_up(self.construct, cause, may_peel)

    def enter(self) -> Scope:
        self.scope, self.saved, self.doubts = subscope(self.parent).__enter__(), {}, {}
        self.stager.regions.append(self)
        return self.scope

    def watch(self) -> None:
        """Take the places as they are now for the start of this pass."""
        self._latest = self._snapshot()

    def leave(self) -> Outcome:
        """End a pass, and undo it."""
        if self.stager.regions[-1] is not self:
            self.stager.regions[-1].give_up("an error has left it halfway")
        changes = self._latest.changes()
        made_for_it = self._latest.holders.keys() - self.before.holders.keys() - self._stand_ins()
        for place, change in changes.items():
            if place.is_fixed or place.owner_id in made_for_it:
                self._refuse_change(place, change)
        contents = {key: (root, root.state) for key, (root, _) in self.saved.items()}
        outcome = Outcome(self.scope, changes, contents, self.doubts)
        self._undo(outcome, self.saved)
        self.stager.regions.pop()
        self.scope.__exit__()
        return outcome

    def _stand_ins(self) -> set[int]:
        return {id(held[0] if type(held) is tuple else held) for held in self.stager.recording.holders}

    def _refuse_change(self, place: Place, change: Change) -> NoReturn:
        owner, recording = place.holder.owner, self.stager.recording
        if type(owner) is np.ndarray:
            self.stager.lift(birthplace(recording, owner))
        if type(owner) is list and place.is_fixed and change.new > change.old and self.stager.loop:
            self.stager.lift(recording.lists.get(id(owner), (None, None))[1])
        self.give_up(f"it changes {place} in a way that cannot be traced")

    def _undo(self, outcome: Outcome, saved: Mapping[int, tuple[Tensor, State]]) -> None:
        for place, change in outcome.changes.items():
            place.set(change.old)
        for key, (root, _) in outcome.contents.items():
            root.state = saved[key][1]
        for array, _ in outcome.doubts.values():
            array.doubt(None)

    @contextmanager
    def revisiting(self, outcome: Outcome) -> Iterator[Scope]:
        """Go back to the end of a pass, as far as arrays are concerned."""
        saved = [(root, root.state) for root, _ in outcome.contents.values()]
        for root, state in outcome.contents.values():
            root.state = state
        for array, on_use in outcome.doubts.values():
            array.doubt(on_use)
        try:
            with outcome.scope:
                yield outcome.scope
        finally:
            for array, _ in outcome.doubts.values():
                array.doubt(None)
            for root, state in saved:
                root.state = state

    # Joining what the passes have left

    def is_outer(self, x: Any) -> bool:
        if isinstance(x, Size):
            return not self._is_inner_size(x.dim)
        return id(x) in self.before.objects or type(x) is Number or bool(self.stager.recording.origin(x))

    def _is_inner_size(self, *sizes: dims.Dim) -> bool:
        def is_inner(name: str) -> bool:
            if name.startswith(dims.COUNTER):
                return int(name.removeprefix(dims.COUNTER)) >= self.parent.nesting
            return int(name[1:]) > self._first_size

        return any(is_inner(size.name) for size in dims.local_sizes(*sizes))

    def joiner(self) -> Joiner:
        recording, is_branch = self.stager.recording, not self.construct.is_loop

        def is_visible(x: Any) -> bool:
            return (
                isinstance(x, Tensor)
                and type(x) is not Maybe
                and x.is_array
                and (is_branch or recording.hooks.outlives(x.root))
            )

        is_exact = is_branch and not self.stager.is_in_loop and not recording.plan.is_frozen
        return Joiner(self.is_outer, is_visible, self.is_outermost and not recording.plan.is_frozen, is_exact)

    def form(self, joiner: Joiner, place: Place, values: Sequence[Any], entry: Any, is_loop: bool = False) -> Form:
        try:
            form = joiner.join(values, entry, is_loop, may_be_unset=place.is_variable and not self._may_catch())
        except forms.Conflict as conflict:
            self.give_up(f"{place} {conflict}", may_peel=True)
        for slot, _ in forms.slots(form):
            if self._is_inner_size(*slot.leaf.type.shape):
                self.give_up(f"{place} has a shape that is only known within it, {slot.leaf.type}")
        for value in (*values, entry)[: len(values) + is_loop]:
            for k, (_, x) in enumerate(forms.slots(form, value)):
                self.stager.take_plain(x, (place, k), id(x) in self.before.objects)
        return form

    def _may_catch(self) -> bool:
        return "caught" in self.frame.f_code.co_names

    def located(self, form: Form, x: Any = forms.ANYTHING) -> list[tuple[forms.Slot, Any]]:
        """The slots of `form` that a location goes with, each with its part of `x`."""
        slots = forms.slots(form, x) if self.stager.locations.are_carried else ()
        return [(slot, part) for slot, part in slots if slot.leaf.is_array]

    def pack(self, form: Form, x: Any) -> list[Tensor]:
        """The tensors that carry `x` through the op."""
        return [*forms.pack(form, x), *(self.stager.location(*pair, self.construct) for pair in self.located(form, x))]

    def unpack(self, place: Place, form: Form, tensors: Iterator[Tensor]) -> Any:
        cause = f"{place} changes its type or its shape"
        value = forms.unpack(form, tensors, partial(self.stager.give_up, self.construct, cause, True))
        for _, x in self.located(form, value):
            self.stager.locations.assign(x, next(tensors))
        return value

    def require_bounds(self, scope: Scope) -> None:
        """Give up unless memory can be planned for all that `scope` computes."""
        for value in (value for node in scope.nodes for value in node.outputs):
            if dims.local_sizes(size := value.type.size) and dims.is_nonnegative(
                dims.greatest(size) - dims.UNBOUNDED // 4
            ):
                self.give_up("it makes an array whose size has no bound")

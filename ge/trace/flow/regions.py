"""Regions: the branches and loops that are being staged, and what happens when one cannot be."""

from __future__ import annotations

import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ge.errors import GEError, Source, TraceError
from ge.graph import Node, Value, dims
from ge.ops.core import Scope, Size, Tensor, current
from ge.ops.core.tensor import TRUTH, ValueNeededError
from ge.ops.flow.control import subscope
from ge.support.log import log
from ge.trace.calls.plain_arrays import birthplace
from ge.trace.flow import forms, places
from ge.trace.flow.forms import Form, Joiner
from ge.trace.flow.places import Change, Holder, Opaque, Place, Snapshot
from ge.trace.state.containers import Items
from ge.trace.state.merged import Maybe
from ge.trace.state.plan import Retrace, Signal
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Number

State = tuple[Scope, Value]
Doubts = dict[int, tuple[Tensor, Callable[[], NoReturn]]]  # arrays that an update may have reached, by id
LAST_SETBACK = 4  # after it, a loop is unrolled and a branch is speculated
_REMEDY = "Keep that out of it, and give each variable one type and one shape throughout."


class Construct(NamedTuple):
    """A branch or a loop of the source, in the staged loop that it is met in, if any."""

    source: Source
    number: int
    within: Construct | None
    is_loop: bool

    def __str__(self) -> str:
        return f"the {'loop' if self.is_loop else 'branch'} at {self.source}"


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
        for x in (part for value in (*values, entry)[: len(values) + is_loop] for _, part in forms.slots(form, value)):
            if type(x) is np.ndarray and id(x) in self.before.objects and x.flags.writeable:
                self.stager.lift(birthplace(self.stager.recording, x))  # so that later writes to it are seen
        return form

    def _may_catch(self) -> bool:
        return "caught" in self.frame.f_code.co_names

    def unpack(self, place: Place, form: Form, tensors: Iterator[Tensor]) -> Any:
        cause = f"{place} changes its type or its shape"
        return forms.unpack(form, tensors, partial(self.stager.give_up, self.construct, cause, True))

    def require_bounds(self, scope: Scope) -> None:
        """Give up unless memory can be planned for all that `scope` computes."""
        for value in (value for node in scope.nodes for value in node.outputs):
            if dims.local_sizes(size := value.type.size) and dims.is_nonnegative(
                dims.greatest(size) - dims.UNBOUNDED // 4
            ):
                self.give_up("it makes an array whose size has no bound")


class Stager:
    """The regions of one trace. It also knows which arrays that came out of them may be one and the same."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.regions: list[Any] = []
        self.staged: dict[Node, Construct] = {}
        self.has_signalled = self.has_staged = False
        self._twins: dict[int, dict[int, tuple[Tensor, Construct]]] = {}  # by the ids of both
        self._frozen: dict[int, Construct] = {}
        self._kept: list[Tensor] = []  # so that no id is used again

    @property
    def scope(self) -> Scope:
        return self.regions[-1].scope if self.regions else self.recording

    @property
    def is_on(self) -> bool:
        """Whether what is met now can be staged: it is not within `ge.cond` and its like, or a rehearsal."""
        return current() is self.scope and not self.recording.plan.is_eager

    @property
    def loop(self) -> Construct | None:
        return next((x.construct for x in reversed(self.regions) if hasattr(x, "counter")), None)

    @property
    def is_in_loop(self) -> bool:
        return self.loop is not None and current() is self.scope

    def outside(self, nesting: int) -> Scope:
        """The scope that has `nesting` regions around it."""
        return self.regions[nesting].parent if nesting < len(self.regions) else current() or self.scope

    # Setbacks

    def setbacks(self, construct: Construct) -> int:
        return self.recording.plan.setbacks[construct]

    def set_back(self, construct: Construct, cause: str, may_peel: bool = False) -> None:
        """Have later traces treat `construct` in the next way."""
        plan = self.recording.plan
        plan.setbacks[construct] = plan.setbacks[construct] + 1 if may_peel and construct.is_loop else LAST_SETBACK
        plan.reasons.setdefault(construct, cause)
        if plan.setbacks[construct] >= LAST_SETBACK:
            log.info("%s is %s, since %s", construct, "unrolled" if construct.is_loop else "speculated", cause)
            plan.lifted.clear()

    def refusal(self, construct: Construct, more: str = "") -> GEError:
        """The error for a construct that could be traced in no way."""
        cause = f"{construct} cannot be compiled as one: {self.recording.plan.reasons[construct]}{more}"
        return TraceError(cause, _REMEDY, construct.source)

    def give_up(self, construct: Construct, cause: str, may_peel: bool = False) -> NoReturn:
        self.set_back(construct, cause, may_peel)
        self.retrace()

    def retrace(self) -> NoReturn:
        self.has_signalled = True
        raise Retrace

    def lift(self, birthplace: Hashable) -> None:
        """Trace again with a stand-in for what is made at `birthplace`, if that is known."""
        if birthplace and birthplace not in self.recording.plan.lifted:
            self.recording.plan.lifted.add(birthplace)
            self.retrace()

    def blame(self, error: GEError, ancestors: Iterable[Value] = ()) -> bool:
        """Set back what has most likely caused a refusal, if anything is staged."""
        if self.regions:
            suspects = [self.regions[-1].construct]
        else:
            suspects = [self.staged[value.node] for value in ancestors if value.node in self.staged][:1]
        if not suspects and not isinstance(error, ValueNeededError):
            outermost = [x for x in self.staged.values() if x.within is None]
            suspects = [x for x in outermost if not x.is_loop] or outermost[-1:]
        # A test that could not be staged is only a symptom.
        earlier = (why for x, why in self.recording.plan.reasons.items() if x.source == error.source and not x.is_loop)
        cause = next(earlier, error.cause) if TRUTH in error.cause else error.cause
        for construct in suspects:
            self.set_back(construct, cause)
        return bool(suspects)

    def end(self, is_refused: bool) -> None:
        """See to what code without hooks may have swallowed, once the function has returned or raised."""
        if self.has_signalled:
            raise Retrace
        if self.regions and not is_refused:
            self.regions[-1].give_up("an error has left it halfway")

    def before_handler(self, error: BaseException | None) -> None:
        if isinstance(error, Signal):
            raise error
        if self.regions and not self.regions[-1].is_covered:
            self.regions[-1].give_up("it raises an error that is caught outside it")

    # Arrays

    def may_update(self, root: Tensor) -> bool:
        if current() is not self.scope and root.scope is not current():
            return False
        if construct := self._frozen.get(id(root)):
            self.give_up(construct, "it appends an array to a list, and that array is updated in place")
        self.save(root)
        cause = "an array that it may have left as it was is updated in place"
        self.doubt({id(x): (x, partial(self.give_up, construct, cause, True)) for x, construct in self.twins(root)})
        return True

    def doubt(self, doubts: Doubts) -> None:
        for key, (array, on_use) in doubts.items():
            if array._doubt is None:
                array.doubt(on_use)
                if self.regions:
                    self.regions[-1].doubts[key] = array, on_use

    def save(self, root: Tensor) -> None:
        """Keep the contents of `root`, for each region that it is older than."""
        for region in self.regions:
            if root.scope.nesting < region.scope.nesting:
                region.saved.setdefault(id(root), (root, root.state))

    def freeze(self, root: Tensor, construct: Construct) -> None:
        """Give up on `construct` if `root`, or what may be the same array, is updated from now on."""
        for x in (root, *(twin for twin, _ in self.twins(root))):
            self._frozen[id(x)] = construct
            self._kept.append(x)

    def is_frozen(self, x: Tensor) -> bool:
        return id(x.root) in self._frozen

    def twins(self, root: Tensor) -> list[tuple[Tensor, Construct]]:
        """The arrays that NumPy might have in the memory of `root`, each with the construct that left that open."""
        live = set(self.scope.lineage())
        return [pair for pair in self._twins.get(id(root), {}).values() if pair[0].scope in live]

    def are_twins(self, a: Tensor, b: Tensor) -> bool:
        return a is b or id(b) in self._twins.get(id(a), ())

    def link(self, construct: Construct, arrays: Sequence[Any], sources: Sequence[Sequence[Any]]) -> None:
        """Note what new `arrays` may share memory with. Each of `sources` has what they are on one path."""
        live = set(self.scope.lineage())

        def pair(a: Tensor, b: Tensor) -> None:
            self._kept += a, b
            self._twins.setdefault(id(a), {})[id(b)] = b, construct
            self._twins.setdefault(id(b), {})[id(a)] = a, construct

        found = [
            [(array, x.root) for array, x in zip(arrays, path, strict=True) if _is_array(array) and _is_array(x)]
            for path in sources
        ]
        older = [
            (array, x)
            for path in found
            for array, root in path
            for x in (root, *(t for t, _ in self.twins(root)))
            if x.scope in live
        ]
        shared = [
            (a, b) for path in found for k, (a, x) in enumerate(path) for b, y in path[:k] if self.are_twins(x, y)
        ]
        for a, b in older + shared:
            pair(a, b)
        for array, *on_paths in zip(arrays, *sources, strict=True):
            if _is_array(array):
                given = [x for x in on_paths if _is_array(x) or type(x) is np.ndarray]
                array.is_dense = all(x.is_dense if isinstance(x, Tensor) else x.flags.c_contiguous for x in given)
                if any(x.read_only if isinstance(x, Tensor) else not x.flags.writeable for x in given):
                    array.read_only = "it is read-only on some path"
                for x in (x for x in given if isinstance(x, Tensor) and self.is_frozen(x)):
                    self._frozen[id(array)] = self._frozen[id(x.root)]
                    self._kept.append(array)

    def require_identity(self, x: Tensor) -> None:
        """Give up if whether `x` is another array depends on the path."""
        if type(x) is Maybe and x.otherwise is not None:
            x.give_up()
        for _, construct in self.twins(x.root) if _is_array(x) else ():
            self.give_up(construct, "`is` asks about an array that it gives", True)

    def require_type(self, x: Any) -> None:
        if type(x) is Maybe and x.stands_in and forms.leaf_of(x) != forms.leaf_of(x.otherwise):
            x.give_up()

    def require_own_memory(self, x: Tensor, exported: Collection[int]) -> None:
        """Give up if the caller could see that `x` is a copy. Two results of one loop are always distinct."""
        known = x.otherwise.root if type(x) is Maybe and isinstance(x.otherwise, Tensor) else None
        for twin, construct in self.twins(x.root):
            is_seen = self.recording.hooks.outlives(twin) or (
                id(twin) in exported and not construct.is_loop and not construct.within
            )
            if is_seen and twin is not known:
                self.give_up(construct, "an array that it gives may be one from before it", True)

    # Lists and effects, which only a loop can hold

    def _home(self, nesting: int, what: str) -> Any:
        """The outermost region that has at least `nesting` around it."""
        home = self.regions[nesting]
        if not hasattr(home, "counter"):
            home.give_up(what)
        return home

    def stack_of(self, contents: Items) -> Any:
        regions = self.regions[contents.nesting : contents.nesting + 1]
        return next((getattr(region, "stacks", {}).get(id(contents)) for region in regions), None)

    def appends(self, contents: Items, items: list[Any]) -> bool:
        """Append `items` in each step, if a region is open that the list is older than."""
        if len(self.regions) <= contents.nesting or current() is not self.scope:
            return False
        home = self._home(contents.nesting, f"it appends to {contents.ref.path}")
        for item in items:
            home.append(contents, item)
        return True

    def log(self) -> Any:
        return self._home(0, "it prints or makes text").log

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """Have what is added to the epilogue within happen whenever a run has come this way."""
        with self.log().recording() if self.regions and current() is self.scope else nullcontext():
            yield


def _is_array(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.tensor if type(x) is Maybe else x).is_array

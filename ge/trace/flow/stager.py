"""What one trace knows of all its staged branches and loops, and what happens when one cannot be staged."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ge.errors import GEError, Source, TraceError
from ge.graph import Node, Value
from ge.ops.core import Scope, Tensor, current
from ge.ops.core.tensor import TRUTH, ValueNeededError
from ge.support.log import log
from ge.trace.calls.plain_arrays import birthplace
from ge.trace.flow import forms
from ge.trace.flow.locations import Locations, UnknownLayout
from ge.trace.state.arrays import base_of
from ge.trace.state.containers import Items
from ge.trace.state.merged import Maybe
from ge.trace.state.plan import Retrace, Signal
from ge.trace.state.recording import Recording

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


class Stager:
    """The regions of one trace. It also knows which arrays that came out of them may be one and the same."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.regions: list[Any] = []
        self.staged: dict[Node, Construct] = {}
        self.has_signalled = self.has_staged = False
        self.on_trial: list[Construct] = []  # the `while` loops that are being unrolled in the hope that they are short
        self._twins: dict[int, dict[int, tuple[Tensor, Construct]]] = {}  # by the ids of both
        self.locations = Locations(recording)
        self._plain: dict[int, tuple[Any, Hashable]] = {}  # by id: plain arrays that constructs hold, and in which role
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

    def stage_next_time(self, loop: Construct) -> NoReturn:
        self.recording.plan.long_loops.add(loop)
        self.retrace()

    def retrace(self) -> NoReturn:
        self.has_signalled = True
        raise Retrace

    def lift(self, birthplace: Hashable) -> None:
        """Trace again with a stand-in for what is made at `birthplace`, if that is known."""
        if birthplace and birthplace not in self.recording.plan.lifted:
            self.recording.plan.lifted.add(birthplace)
            self.retrace()

    def take_plain(self, array: Any, role: Hashable, is_older: bool) -> None:
        """Lift a plain array that a construct takes, if writes to it must be seen or it has another `role` too."""
        if type(array) is np.ndarray and array.flags.writeable:
            base = base_of(array)
            if is_older or self._plain.setdefault(id(base), (base, role))[1] != role:
                self.lift(birthplace(self.recording, array))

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
                alike = (x for x in given if isinstance(x, Tensor) and forms.leaf_of(x) == forms.leaf_of(array))
                array.order = next((x.order for x in alike), None)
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

    def location(self, slot: forms.Slot, x: Any, construct: Construct) -> Tensor:
        """The location of what `construct` puts into an array's `slot`."""
        if not isinstance(x, Tensor) or forms.leaf_of(x) != slot.leaf:
            return self.locations.unshared(slot.leaf.type.shape)
        try:
            return self.locations.of(x)
        except UnknownLayout:
            self.give_up(construct, "it keeps an array that may or may not be a view of another")

    def require_locations(self) -> None:
        if not self.recording.plan.carries_locations:
            self.recording.plan.carries_locations = True
            self.retrace()

    def is_located(self, x: Tensor, exported: Collection[int]) -> bool:
        """Whether the result `x` must be put at its location. `exported` has the ids of all results' roots."""
        twins = [(twin, construct) for twin, construct in self.twins(x.root) if twin is not _otherwise(x)]
        for twin, construct in twins:
            if self.recording.hooks.outlives(twin):
                self.give_up(construct, "an array that it gives may be one from before it", True)
        is_listed = self.is_frozen(x) and any(key in self._frozen and key != id(x.root) for key in exported)
        if is_listed or any(id(twin) in exported and _otherwise(twin) is not x.root for twin, _ in twins):
            self.require_locations()
        return self.locations.are_carried and (self.is_frozen(x) or bool(self.twins(x.root)))

    # Lists and effects, which only a loop can hold

    def _home(self, nesting: int, what: str) -> Any:
        """The outermost region that has at least `nesting` around it."""
        home = self.regions[nesting]
        if not hasattr(home, "counter"):
            if self.on_trial:
                self.stage_next_time(self.on_trial[-1])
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


def _otherwise(x: Tensor) -> Tensor | None:
    """The root of the array that a `Maybe` is when it is not set. Its flag tells that without any location."""
    return x.otherwise.root if type(x) is Maybe and isinstance(x.otherwise, Tensor) else None


def _is_array(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.tensor if type(x) is Maybe else x).is_array

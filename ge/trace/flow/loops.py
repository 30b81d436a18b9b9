"""Staging a loop. Its body is traced until the forms of all that it changes have settled, and becomes a `ForRange`."""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Hashable
from typing import Any

from ge.graph import DATA, Dim, Expr, Symbol, TensorType, Value, dims
from ge.graph.dtypes import BOOL
from ge.ops.arrays.elementwise import SelectV2
from ge.ops.core import Scope, Tensor, as_tensor
from ge.ops.core.operands import leaves
from ge.ops.flow.control import ForRange, Traced, step_type, with_captures
from ge.ops.flow.python_call import _PythonCall
from ge.ops.library.promotion import as_array
from ge.ops.library.python_numbers import as_number
from ge.trace.flow import forms
from ge.trace.flow.branches import Path
from ge.trace.flow.forms import ANYTHING, Form
from ge.trace.flow.places import Place
from ge.trace.flow.regions import Region
from ge.trace.flow.stacks import Log, Stack, item_form
from ge.trace.flow.stager import Construct, Doubts, Stager
from ge.trace.outputs import keep_failures
from ge.trace.source.sites import Exit, Site
from ge.trace.state.containers import Items
from ge.trace.state.merged import Maybe

_MOST_PASSES = 10
_GOES_ON = frozenset([Exit.NONE, Exit.CONTINUE])


class Lessons:
    """What a loop was last seen to change. It saves an inner loop its first passes, in each pass of the outer ones."""

    def __init__(self) -> None:
        self.variables: dict[Hashable, Any] = {}
        self.arrays: dict[int, Tensor] = {}


class Loop(Region):
    """`count` steps. Between `open` and `close`, the caller has the body traced."""

    def __init__(
        self,
        stager: Stager,
        construct: Construct,
        frame: types.FrameType,
        path: Path,
        site: Site,
        count: Dim,
        runs_once: bool,
        lessons: Lessons,
    ) -> None:
        """`runs_once` says that `count` is known to be 1 or more."""
        super().__init__(stager, construct, frame, [path.holder])
        self.path, self.site, self.count, self._runs_once, self._lessons = path, site, count, runs_once, lessons
        self.counter: Symbol = step_type(self.parent, count).shape[0]  # type: ignore[assignment]
        self.may_skip = site.has_jumps
        self.stacks: dict[int, Stack] = {}
        self._lists: dict[int, Items] = {}
        self._passes = 0
        self._doubts: Doubts = {}  # of arrays from before it, which the next step may use
        holder, variables = self.before.holders[id(frame)]
        # Of each place that the body changes: what it held before the loop, and what it held after the latest pass.
        self._entries: dict[Place, Any] = {}
        self._ends: dict[Place, Any] = {}
        for name, value in lessons.variables.items():
            if forms.leaf_of(entry := variables.get(name)) == forms.leaf_of(value) or _is_number(entry):
                self._entries[place := Place(id(frame), name, holder)], self._ends[place] = entry, value
        live = set(self.parent.lineage())
        self._arrays = {key: root for key, root in lessons.arrays.items() if root.scope in live and not root.view_of}
        self._forms = self._joined()

    def _joined(self) -> dict[Place, Form]:
        joiner = self.joiner()
        return {place: self.form(joiner, place, [end], self._entries[place], True) for place, end in self._ends.items()}

    def _parts(self, values: dict[Place, Any]) -> list[Any]:
        return [x for place, form in self._forms.items() for _, x in forms.slots(form, values[place])]

    def _outline(self) -> Any:
        """All that a pass depends on."""
        stager, arrays = self.stager, [x for x in self._parts(self._ends) if isinstance(x, Tensor)]
        live = set(self.parent.lineage())
        others = [
            frozenset(id(t) for t in (x.root, *(t for t, _ in stager.twins(x.root))) if t.scope in live) for x in arrays
        ]
        shared = [stager.are_twins(x.root, y.root) for k, x in enumerate(arrays) for y in arrays[:k]]
        flags = [(x.is_dense, bool(x.read_only), stager.is_frozen(x)) for x in arrays]
        shapes = {place: forms.outline(form) for place, form in self._forms.items()}
        return shapes, set(self._arrays), set(self._doubts), others, shared, flags

    # One pass

    def open(self) -> Symbol:
        """Start a pass, and give its counter."""
        self._passes += 1
        self._initial = [x for place, form in self._forms.items() for x in self.pack(form, self._entries[place])]
        self._initial += (Tensor(*root.state) for root in self._arrays.values())
        self._expected = self._outline()
        self._first_values = [x.value_in(self.parent) for x in self._initial]
        scope = self.enter()
        self.is_covered = False
        self._inputs = [scope.add_input(f"input_{k}", value.type) for k, value in enumerate(self._first_values)]
        self.stager.recording.first_values.update(zip(self._inputs, self._first_values, strict=True))
        tensors = (Tensor(scope, value) for value in self._inputs)
        self._starts = {place: self.unpack(place, form, tensors) for place, form in self._forms.items()}
        self.stager.link(
            self.construct, self._parts(self._starts), [self._parts(self._entries), self._parts(self._ends)]
        )
        for place, value in self._starts.items():
            place.set(value)
        for root, tensor in zip(self._arrays.values(), tensors, strict=True):
            self.stager.save(root)
            root.state = tensor.state
        self.stager.doubt(self._doubts)
        if any(map(self.located, self._forms.values())):
            self.stager.locations.tick()
        self.watch()
        return self.counter

    def close(self) -> bool:
        """End a pass, and say whether it was the last that is needed."""
        self.exits, self._ways = self.path.exits, dict(self.path.values)
        self._outcome = outcome = self.leave()
        self.path.set_exits([Exit.NONE])
        for place in self._starts:
            place.set(self._entries[place])
        self._ends |= self._starts
        for place, (old, new) in outcome.changes.items():
            if place.holder is not self.path.holder and not (place.is_variable and place.key in self.site.dead):
                self._entries.setdefault(place, old)
                self._ends[place] = new
        self._arrays |= {key: root for key, (root, _) in outcome.contents.items()}
        self._forms = self._joined()
        self._doubts |= {key: pair for key, pair in outcome.doubts.items() if pair[0].scope in self.parent.lineage()}
        is_settled = self._outline() == self._expected
        if not is_settled and self._passes >= _MOST_PASSES:
            self.give_up("the types of what it changes never settle", may_peel=True)
        return is_settled

    @property
    def is_pure(self) -> bool:
        """Whether Python could work all of it out now."""
        is_known = all(value.known is not None and value.known.dtype != object for value in self._first_values)
        sizes = dims.symbols(
            *(x for node in self.scope.nodes for x in leaves(list(node.attrs.values())) if isinstance(x, Expr))
        )
        is_plain = not any(node.op in (ForRange, _PythonCall) for node in self.scope.nodes)
        return is_known and is_plain and not self._arrays and not self.scope.captures and sizes <= {self.counter}

    # The op

    def finish(self) -> None:
        """Add the op, and give each place what it holds after the loop."""
        path, stops = self.path, not self.exits <= _GOES_ON
        endings = {Exit.NONE if way in _GOES_ON or way is Exit.DONE else way for way in self.exits} | {Exit.NONE}
        endings -= set() if self.site.has_else else {Exit.BREAK}
        # How the loop has ended is only a result, which no step reads.
        told = {
            key: Place(id(path.values), key, path.holder)
            for key in ("exit", "result")[: (len(endings) > 1) + (Exit.RETURN in endings)]
        }
        with self.revisiting(self._outcome) as scope:
            ways: dict[Any, Any] = self._ways | {"exit": self._ending(endings)} if told else self._ways
            extra = {place: self.form(self.joiner(), place, [ways[key]], ANYTHING) for key, place in told.items()}
            goes_on = [as_array(self._ways["exit"] <= int(Exit.CONTINUE))] if stops else []
            ends = [x for place, form in self._forms.items() for x in self.pack(form, self._ends[place])]
            ends += (Tensor(*root.state) for root in self._arrays.values())
            ends += (x for place, form in extra.items() for x in self.pack(form, ways[place.key]))
            outputs = [x.value_in(scope) for x in (*goes_on, *ends)]
            keep_failures(outputs)
        self.require_bounds(scope)
        blanks = [x.value_in(self.parent) for form in extra.values() for x in self.pack(form, ANYTHING)]
        initial = [as_tensor(True).value] * stops + self._first_values + blanks
        inputs = [scope.add_input("goes on", TensorType(BOOL, ())) for _ in goes_on] + self._inputs
        inputs += (scope.add_input("outcome", value.type) for value in blanks)
        results = iter(self._add_op(scope, initial, inputs, outputs, stops)[stops:])
        made = self._merged({place: self.unpack(place, form, results) for place, form in self._forms.items()})
        for root in self._arrays.values():
            root.state = next(results).state
        sources = [self._parts(self._ends), *([] if self._runs_once else [self._parts(self._entries)])]
        arrays = self._parts(made)
        for place, form in extra.items():
            made[place] = self.unpack(place, form, results)
            arrays += (x for _, x in forms.slots(form, made[place]))
            sources[0] += (x for _, x in forms.slots(form, ways[place.key]))
            for source in sources[1:]:
                source += (x for _, x in forms.slots(form))
        self.stager.link(self.construct, arrays, sources)
        for place, value in made.items():
            place.set(value)
        self.stager.doubt(self._doubts)
        path.set_exits(endings)
        path.decided_by = self.construct if len(endings) > 1 else path.decided_by
        self._lessons.variables = {
            place.key: end for place, end in self._ends.items() if place.is_variable and _is_scalar(end)
        }
        self._lessons.arrays = self._arrays
        self._finish_stacks()

    def _merged(self, made: dict[Place, Any]) -> dict[Place, Any]:
        """Places that are sure to end up with one and the same array get one result."""
        firsts: dict[tuple[int, int], Tensor] = {}
        for place, x in made.items():
            if type(x) is Tensor and x.is_array:
                key = id(self._ends[place]), 0 if self._runs_once else id(self._entries[place])
                made[place] = firsts.setdefault(key, x)
        return made

    def _ending(self, endings: Collection[Exit]) -> Tensor:
        """The way in which this step leaves, as a traced number. Those that do not matter afterwards count as none."""
        way = as_array(self._ways["exit"])
        return as_number(SelectV2(way >= int(min(set(endings) - {Exit.NONE})), way, 0))

    def _add_op(
        self, scope: Scope, initial: list[Value], inputs: list[Value], outputs: list[Value], stops: bool
    ) -> list[Tensor]:
        """The loop's results. A flag that no step reads and that each sets need not go around the loop."""
        used = {value for node in scope.nodes for value in node.inputs}.union(outputs)
        # If its first value is a formula of sizes, a row of such loops would double that formula each time.
        is_flag = [
            k >= stops and x not in used and _is_known_flag(last) and (start.known is None or _is_known_flag(start))
            for k, (start, x, last) in enumerate(zip(initial, inputs, outputs, strict=True))
        ]
        first, carried, returned = (
            [x for x, drop in zip(side, is_flag, strict=True) if not drop] for side in (initial, inputs, outputs)
        )
        dropped = set(inputs) - set(carried)
        scope.nodes = [node for node in scope.nodes if node.op is not DATA or node.outputs[0] not in dropped]
        step = scope.add_input("step", step_type(self.parent, self.count))
        (body,), captured = with_captures([Traced("body", scope, carried, [step], returned)])
        attrs = {"count": self.count, "stops": stops, "body": body}
        with self.parent.at(self.construct.source, "ForRange"):
            values = iter(
                self.parent.add_node(ForRange, ((*first, *captured),), attrs, [(x.type, None) for x in first])
            )
        self.stager.staged[self.parent.nodes[-1]] = self.construct

        def flag(start: Value, end: Value) -> Tensor:
            last = as_tensor(end.known)
            return last if self._runs_once else SelectV2(as_array(self.count) > 0, last, Tensor(self.parent, start))

        return [
            flag(x, y) if drop else Tensor(self.parent, next(values))
            for x, y, drop in zip(initial, outputs, is_flag, strict=True)
        ]

    # Lists and effects

    @functools.cached_property
    def log(self) -> Log:
        return Log(self)

    def append(self, contents: Items, item: Any) -> None:
        """Append to a list from before the loop, in the present step."""
        plan = self.stager.recording.plan
        if contents.base is not list:
            self.give_up(f"it appends to a {contents.base.__name__}")
        form = self._form_of_item(item)
        may_repeat = [self._hand_over(*x) for x in forms.slots(form, item)]
        if id(contents) not in self.stacks:
            key = self.construct, len(self.stacks)
            self.stacks[id(contents)] = Stack(self, key, form, self.construct not in plan.irregular_lists, True)
            self._lists[id(contents)] = contents
        stack = self.stacks[id(contents)]
        if forms.outline(form) != forms.outline(stack.form):
            self.give_up("the items that it appends to a list differ in type or in shape", may_peel=True)
        if (stack.has_appended() or stack.is_misplaced()) and self.construct not in plan.irregular_lists:
            plan.irregular_lists.add(self.construct)
            self.stager.retrace()
        stack.may_repeat |= any(may_repeat)
        stack.append(item)

    def _form_of_item(self, item: Any) -> Form:
        try:
            form = item_form(item, self.is_outer)
        except forms.Conflict as conflict:
            self.give_up(f"a list {conflict}")
        if not (slots := [slot for slot, _ in forms.slots(form)]) or any(
            self._is_inner_size(*slot.leaf.type.shape) for slot in slots
        ):
            self.give_up("it appends what has no fixed shape to a list")
        return form

    def _hand_over(self, slot: forms.Slot, x: Any) -> bool:
        """Keep `x` from changing, since the stack takes a copy. Says whether another item may share its memory."""
        stager = self.stager
        if type(x) is Maybe and (not x.stands_in or forms.leaf_of(x.otherwise) != slot.leaf):
            x.give_up()
        stager.take_plain(x, object(), id(x) in stager.regions[-1].before.objects)
        if not (isinstance(x, Tensor) and slot.leaf.is_array):
            return False
        recording, roots = stager.recording, (x.root, *(twin for twin, _ in stager.twins(x.root)))
        if not recording.plan.is_frozen and any(map(recording.hooks.outlives, roots)):
            self.give_up("it appends an array that the caller has too", may_peel=True)
        step = next(region for region in reversed(stager.regions) if isinstance(region, Loop))
        is_older = x.root.scope.nesting < step.scope.nesting or id(x.root) in step.saved
        may_repeat = len(roots) > 1 or is_older or stager.is_frozen(x)
        stager.freeze(x.root, self.construct)
        return may_repeat

    def _finish_stacks(self) -> None:
        for key, stack in self.stacks.items():
            if rows := stack.rows():
                self._lists[key].appended.append(rows)
        if "log" in vars(self):
            self.log.finish()


def _is_known_flag(value: Value) -> bool:
    return value.type == TensorType(BOOL, ()) and value.known is not None and value.known.dtype == BOOL


def _is_number(x: Any) -> bool:
    return (leaf := forms.leaf_of(x)) is not None and leaf.is_number


def _is_scalar(x: Any) -> bool:
    return type(x) is not Maybe and (leaf := forms.leaf_of(x)) is not None and not leaf.is_array

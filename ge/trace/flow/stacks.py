"""What a staged loop appends to lists, and what it prints. Each goes into the next row of an array made for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge.errors import BoundsError, FailedAssertionError, TraceError
from ge.graph import Array, Dim, TensorType, Value, dims
from ge.graph.dtypes import I64
from ge.ops.arrays.data_sizes import ReadSize
from ge.ops.arrays.elementwise import SelectV2
from ge.ops.arrays.slicing import Slice
from ge.ops.core import Scope, Tensor, active, as_dim, guards
from ge.ops.core.tensor import expose
from ge.ops.flow.assertions import require
from ge.ops.library.basics import filled
from ge.ops.library.promotion import as_array
from ge.ops.library.python_numbers import as_number
from ge.trace.flow import forms
from ge.trace.flow.forms import Form, Slot
from ge.trace.state.memories import HEAD
from ge.trace.state.merged import Rows
from ge.trace.state.recording import OUT_OF_ROOM
from ge.trace.state.tape import Ref
from ge.trace.state.values import ABSENT, is_constant

_PLANNED_BYTES = 1 << 22  # for items that may never come. Beyond it, the room grows when a run needs more.
_FIRST_ROOM = 8, 1024  # the least and the most rows


def _new_array(shape: Sequence[Dim], dtype: Any) -> Tensor:
    array = filled(shape, 0, dtype).detached()
    array.is_0d_array = True
    return array


def item_form(item: Any, is_outer: Callable[[Any], bool] = lambda x: False) -> Form:
    """The form that all items of a stack must have. Every number in it gets a slot."""
    if leaf := forms.leaf_of(item):
        return Slot(leaf)
    if (type(item) in (list, dict) and not is_outer(item)) or isinstance(item, tuple):
        keys = tuple(item) if type(item) is dict else tuple(range(len(item)))
        return forms.Tree(type(item), keys, [item_form(item[key], is_outer) for key in keys])
    if not is_constant(item):
        raise forms.Conflict(f"gets a {item.__class__.__name__} that cannot be traced")
    return forms.Fixed(item)


class Stack:
    """The rows that the loop `home`, and all within it, append to one list."""

    def __init__(self, home: Any, key: Hashable, form: Form, is_single: bool, is_list: bool = False) -> None:
        """`is_single` promises that a step of the innermost loop appends at most once."""
        stager, self._home, self.form = home.stager, home, form
        self._leaves = [slot.leaf for slot, _ in forms.slots(form)]
        regions = stager.regions[stager.regions.index(home) :]
        loops = [region for region in regions if hasattr(region, "counter")]
        counts = [dims.maximum(loop.count, 0) for loop in loops]
        # The position of a regular append follows from the counters, which leaves the steps independent.
        self._is_regular = is_single and loops == regions and not any(loop.may_skip for loop in loops)
        self._is_regular &= not any(dims.local_sizes(count) for count in counts[1:])
        self._position = dims.flatten([loop.counter for loop in loops], counts) if self._is_regular else 0
        self._key, self._first_place = key, self._place()
        self.may_repeat = False  # whether an item may share memory with another, of this list or not
        self._room: int | None = None  # its number among the rooms that grow
        self._capacity = dims.product(counts if self._is_regular else map(dims.greatest, counts))
        row_bytes = max(sum(guards.hint(leaf.type.nbytes) or 0 for leaf in self._leaves), 1)
        is_bounded = is_single and not dims.is_nonnegative(self._capacity - dims.UNBOUNDED // 4)
        is_small = (guards.hint(self._capacity) or _PLANNED_BYTES) * row_bytes < _PLANNED_BYTES
        if not self._is_regular and not (is_bounded and (is_small or stager.recording.plan.is_frozen)):
            self._capacity = self._growing_room(min(max(_PLANNED_BYTES // row_bytes, _FIRST_ROOM[0]), _FIRST_ROOM[1]))
        with home.parent:
            self._columns = [_new_array((self._capacity, *leaf.type.shape), leaf.type.dtype) for leaf in self._leaves]
            self._count = _new_array((), I64)
            self._locations = {
                k: _new_array((self._capacity, HEAD + len(leaf.type.shape)), I64)
                for k, leaf in enumerate(self._leaves)
                if is_list and leaf.is_array and stager.locations.are_carried
            }
        self._empty = self._columns[0].value
        self._appenders: list[list[tuple[Any, Scope]]] = []  # for each append: the regions around it, with their passes

    def _place(self) -> list[Any]:
        """The regions that are open within the home, with all that positions and room were worked out from."""
        regions = self._home.stager.regions
        return [
            (x.construct, getattr(x, "count", None), getattr(x, "may_skip", None))
            for x in regions[regions.index(self._home) :]
        ]

    def is_misplaced(self) -> bool:
        """Whether a later pass appends under other branches or loops than the first, for which it was planned."""
        return self._place() != self._first_place

    def _growing_room(self, first: int) -> Dim:
        recording = self._home.stager.recording
        if recording.plan.is_frozen:
            self._home.give_up("it appends a number of items that has no bound")
        rooms = recording.plan.history.rooms
        rooms.setdefault(self._key, first)
        self._room = list(rooms).index(self._key)
        return recording.symbol(recording.tape.compute("{}[{}]", rooms, self._key), [], f"room{self._room}")

    def append(self, item: Any) -> None:
        position = expose(self._position, active()) if self._is_regular else self._count[()]
        if self._room is not None:
            capacity = expose(self._capacity, active())
            require(as_array(position < capacity), FailedAssertionError, f"{OUT_OF_ROOM}{self._room}")
            position = np.minimum(position, capacity - 1)  # that check may come second
        stager, slots = self._home.stager, list(forms.slots(self.form, item))
        for column, (slot, part) in zip(self._columns, slots, strict=True):
            column[position] = slot.pack(part)[0]
        for k, column in self._locations.items():
            column[position] = stager.location(*slots[k], self._home.construct)
        if self._locations:
            stager.locations.tick()
        if not self._is_regular:
            self._count[...] = position + 1
        self._appenders.append([(region, region.scope) for region in stager.regions])

    def has_appended(self) -> bool:
        """Whether the present step may have appended already. Earlier passes through the loops do not count."""
        return any(
            all(region.scope is scope or not hasattr(region, "counter") for region, scope in around)
            for around in self._appenders
        )

    @property
    def length(self) -> Any:
        """How many items it has, at this point of a step."""
        if not self._is_regular:
            return as_number(self._count[()])
        counters = {getattr(region, "counter", None) for region in self._home.stager.regions}
        if not counters.issuperset(dims.local_sizes(self._position)):
            raise TraceError("a list is read outside the inner loop that appends to it")
        return expose(self._position + self.has_appended(), active())

    def recent_item(self, index: Any, earlier_item: Callable[[int], Any]) -> Any:
        """The item at a small negative `index`, which may be among those that the list had before the loop."""
        if type(index) is not int or not -4 <= index < 0:
            raise TraceError("a loop reads an item of a list that it appends to", "Read only the last few.")
        length = self.length
        position = np.maximum(length + index, 0)
        parts, locations = _row(position, self._columns, self._locations)
        for count in range(-index):
            if not isinstance(length, Tensor) and dims.is_nonnegative(as_dim(length) - count - 1):
                continue
            if (older := earlier_item(index + count)) is ABSENT:
                require(as_array(length != count), BoundsError, "list index out of range")
                continue
            if forms.outline(item_form(older)) != forms.outline(self.form):
                self._home.give_up("the items of a list differ in type or in shape", may_peel=True)
            for part, x in zip(parts, forms.pack(self.form, older), strict=True):
                part.state = SelectV2(as_array(length == count), x, Tensor(*part.state)).state
            slots = list(forms.slots(self.form, older))
            for k, location in locations.items():
                earlier = self._home.stager.location(*slots[k], self._home.construct)
                locations[k] = SelectV2(as_array(length == count), earlier, location)
        return self._item(parts, locations)

    def _item(self, parts: list[Tensor], locations: dict[int, Tensor]) -> Any:
        stager = self._home.stager
        for part, leaf in zip(parts, self._leaves, strict=True):
            part.weak, part.is_0d_array = leaf.is_number, leaf.is_array
            if leaf.is_array:
                part.read_only = "it is an item of a list that a loop has built"
                stager.freeze(part, self._home.construct)
        for k, location in locations.items():
            stager.locations.assign(parts[k], location)
        return forms.assemble(self.form, iter(parts))

    def rows(self) -> Rows | None:
        """All its items, once the loop has been added. None if no path appends."""
        if self._columns[0].value is self._empty:
            return None
        count = self._capacity if self._is_regular else ReadSize(self._count, most=self._capacity).dims[0]

        def used(x: Tensor) -> Tensor:
            return x.detached() if self._is_regular else Slice(x, [0] * x.ndim, [count, *x.dims[1:]])

        columns, locations = list(map(used, self._columns)), {k: used(x) for k, x in self._locations.items()}
        for column in (x for x, leaf in zip(columns, self._leaves, strict=True) if leaf.is_array):
            self._home.stager.freeze(column, self._home.construct)

        def item(position: Any) -> Any:
            return self._item(*_row(position, columns, locations))

        kinds = [leaf.is_number for leaf in self._leaves], [leaf.is_array for leaf in self._leaves]
        build = functools.partial(forms.assemble, self.form)
        return Rows(columns, locations, count, item, build, *kinds, self.may_repeat)


def _row(position: Any, columns: list[Tensor], locations: dict[int, Tensor]) -> tuple[list[Tensor], dict[int, Tensor]]:
    """The parts of an item, and their locations."""
    return [x[position].detached() for x in columns], {k: x[position].detached() for k, x in locations.items()}


def _arrays(column: Array) -> Iterator[Array]:
    return (column[k, ...] for k in range(len(column)))


class Log:
    """The parts of the epilogue that the loop `home` comes to, in their order, and the values that they take."""

    def __init__(self, home: Any) -> None:
        self._home, self._tape = home, home.stager.recording.tape
        self._stacks: dict[TensorType | None, tuple[Stack, Ref]] = {}  # each with its iterator. None has the order.
        self._blocks: list[str] = []
        self._reads: list[str] = []

    def _append(self, key: TensorType | None, x: Any) -> Ref:
        if key not in self._stacks:
            form = item_form(x)
            self._stacks[key] = Stack(self._home, (self._home.construct, key), form, False), self._tape.variable()
        self._stacks[key][0].append(x)
        return self._stacks[key][1]

    def output(self, value: Value) -> Ref:
        """As `Recording.output`, for the present step."""
        if dims.local_sizes(*value.type.shape):
            self._home.give_up("it prints an array whose shape changes")
        ref, tensor = self._tape.variable(), Tensor(active(), value)
        self._reads.append(f"{ref.name} = next({self._append(value.type, tensor).name})")
        return ref

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Take the statements that are added to the epilogue within as one block."""
        earlier, reads, self._reads = self._tape.take_epilogue(), self._reads, []
        try:
            yield
            self._blocks.append("; ".join([*self._reads, *self._tape.take_epilogue()]))
            self._append(None, np.int64(len(self._blocks) - 1))
        finally:
            self._tape.take_epilogue()
            self._tape.extend_epilogue(earlier)
            self._reads = reads

    def finish(self) -> None:
        """Add the statement that goes through the blocks, once the loop has been added."""
        recording, tape = self._home.stager.recording, self._tape
        found = {key: (rows, ref) for key, (stack, ref) in self._stacks.items() if (rows := stack.rows())}
        for rows, ref in found.values():
            tape.after("{} = {}({})", ref, _arrays, recording.output(rows.columns[0].value))
        if None in found:
            number = tape.variable().name
            tape.extend_epilogue([f"for {number} in map(int, {found[None][1].name}):"])
            tape.extend_epilogue([f" if {number} == {k}: {block}" for k, block in enumerate(self._blocks)])

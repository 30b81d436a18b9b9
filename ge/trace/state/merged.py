"""Values that come out of staged branches and loops, and that are more than one tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ge.errors import FailedAssertionError
from ge.graph import Array, Dim, Value
from ge.ops.core import Scope, Tensor, active, current
from ge.ops.core.tensor import expose
from ge.ops.flow.assertions import require
from ge.trace.state.memories import Memories


class Unbound:
    """What a variable holds in place of nothing, since a frame's variables cannot be unbound from outside."""

    def __getattr__(self, name: str) -> NoReturn:
        raise UnboundLocalError("a variable is used before it has a value")

    def __bool__(self) -> NoReturn:
        raise UnboundLocalError("a variable is tested before it has a value")


UNBOUND = Unbound()


class Maybe(Tensor):
    """A tensor if `is_set`, and otherwise still what its variable held before: the very object `otherwise`.

    If it `stands_in`, the tensor equals that object then, and only a result or `is` tells them apart. If not, to use
    it when it is None or unbound fails the run, and for anything else `give_up` ends the trace.
    """

    def __init__(
        self, tensor: Tensor, is_set: Tensor, otherwise: Any, stands_in: bool, give_up: Callable[[], NoReturn]
    ) -> None:
        super().__init__(tensor.scope, tensor.value, tensor.weak)
        self.is_0d_array = tensor.is_0d_array
        self.is_set, self.otherwise, self.stands_in, self.give_up = is_set, otherwise, stands_in, give_up
        self._checked: list[Scope] = []

    @property
    def _value(self) -> Value:
        scope = current()
        if not self.stands_in and scope and not any(outer in self._checked for outer in scope.lineage()):
            if self.otherwise is not None and self.otherwise is not UNBOUND:
                self.give_up()
            self._checked.append(scope)
            require(self.is_set, FailedAssertionError, "a variable is used while it is None or has no value")
        return self._contents

    @_value.setter
    def _value(self, value: Value) -> None:
        self._contents = value

    @property
    def tensor(self) -> Tensor:
        """A copy of it as a plain tensor, whose contents mean nothing unless it is set or stands in."""
        if self._doubt:
            self._doubt()
        tensor = Tensor(self.scope, self._contents, self.weak)
        tensor.is_0d_array = self.is_0d_array
        return tensor


@dataclass(eq=False)
class Rows:
    """The items that a staged loop has appended to a list. Each part of an item is a row of one of `columns`."""

    columns: Sequence[Tensor]
    locations: Mapping[int, Tensor]  # of the arrays in each column, if the trace carries them
    count: Dim
    item: Callable[[Any], Any]  # the item at a position
    build: Callable[[Iterator[Any]], Any]  # an item, from its parts
    are_numbers: Sequence[bool]  # of each column: whether its rows are Python's numbers
    are_arrays: Sequence[bool]
    may_repeat: bool  # whether an item may share memory with another

    @property
    def length(self) -> Any:
        return expose(self.count, active())

    def real_items(self) -> Callable[..., list[Any]]:
        """What makes the real items from the real columns and their locations. It holds nothing of the trace."""
        build, located = self.build, list(self.locations)
        kinds = list(zip(self.are_numbers, self.are_arrays, strict=True))

        def items(columns: Sequence[Array], locations: Sequence[Array], memories: Memories) -> list[Any]:
            parts = [_real_rows(column, *kind) for column, kind in zip(columns, kinds, strict=True)]
            for k, places in zip(located, locations, strict=True):
                parts[k] = memories.place_all(parts[k], places)
            return [build(iter(row)) for row in zip(*parts, strict=True)]

        return items


def _real_rows(column: Array, is_number: bool, is_array: bool) -> Any:
    return column.tolist() if is_number else [column[k, ...].copy() for k in range(len(column))] if is_array else column

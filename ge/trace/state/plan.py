"""What earlier traces of a function have taught, which decides how the next one treats each value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

_STATIC_COMPILATIONS = 2  # before sizes that have changed become symbolic


@dataclass
class History:
    """It lasts as long as a function's cache. A *key* is the path of a number, or that of an array with an axis."""

    first: dict[Hashable, Any] = field(default_factory=dict)  # the value that each key had when it was first read
    changed: set[Hashable] = field(default_factory=set)
    evolving: set[Hashable] = field(default_factory=set)  # the function itself changes these
    lifted: set[Hashable] = field(default_factory=set)  # the places that make arrays into which traced values go
    opaque: set[CodeType] = field(default_factory=set)  # libraries' functions that run as host tasks
    rooms: dict[Hashable, int] = field(default_factory=dict)  # for the items that loops of unknown length append
    traces: int = 0

    def varies(self, key: Hashable, value: Any) -> bool:
        """Note a value of `key`, and say whether it has had others."""
        if self.first.setdefault(key, value) != value:
            self.changed.add(key)
        return key in self.changed or key in self.evolving

    def keeps_changing(self, key: Hashable) -> bool:
        """Whether a size should be symbolic. Code for a fixed size is a little faster, so one change is not enough."""
        return key in self.evolving or (key in self.changed and self.traces >= _STATIC_COMPILATIONS)


@dataclass
class Plan:
    """The choices for one call. A trace that fails changes them, and is tried again."""

    history: History
    is_frozen: bool  # whether the graph must stand alone, with captured values as constants and no effects
    narrows: bool = False  # whether a precision mode applies
    pinned: set[Hashable] = field(default_factory=set)  # the keys and paths whose values Python needs
    needed: set[Hashable] = field(default_factory=set)  # arrays that have been pinned for their values
    joined: set[str] = field(default_factory=set)  # the arrays that overlap one that is updated
    copied: set[str] = field(default_factory=set)  # the arrays with gaps that are updated, and so passed as copies
    is_eager: bool = False  # whether each op is computed as it is traced, so that errors arise where NumPy's do
    may_raise: bool = False  # whether an error has proved to be the function's own, and not the trace's
    pins_all: bool = False  # the last resort: only the arrays among the arguments are traced
    reads_slices: bool = False  # whether slices take their bounds from data outside loops too
    carries_locations: bool = False  # whether a run must tell which of its results share memory
    setbacks: Counter[Hashable] = field(default_factory=Counter)  # of each branch and loop that could not be staged
    reasons: dict[Any, str] = field(default_factory=dict)  # for the first setback of each
    long_loops: set[Hashable] = field(default_factory=set)  # those that are staged though they have few steps
    irregular_lists: set[Hashable] = field(default_factory=set)  # those that get several items in one step
    lifted: set[Hashable] = field(default_factory=set)  # as in `History`, for arrays and lists that staged code changes
    rehearsals: dict[Hashable, Any] = field(default_factory=dict)  # of the host tasks in staged loops

    def pins(self, key: Hashable) -> bool:
        return self.pins_all or key in self.pinned


class Signal(BaseException):
    """What the tracer raises through the user's code, whose handlers let it pass."""


class Retrace(Signal):
    """The plan has changed."""

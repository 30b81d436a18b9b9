"""Lists whose length changes between calls, such as histories and tokens.

To read each item would need a trace for each length. So the prologue combines those that the list had before the call,
and only what the call has appended is traced.
"""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from ge.ops.core import Tensor, guards
from ge.trace.calls.taping import place_of
from ge.trace.state.containers import Items, LazyList, OwnItems
from ge.trace.state.merged import Rows
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import is_number
from ge.trace.state.tape import Role

JOINS = (np.stack, np.concatenate, np.vstack, np.hstack)


def made(recording: Recording, items: list[Any], frame: types.FrameType) -> list[Any]:
    """A list that `frame` has just made. It is noted, or gets a stand-in if a staged loop is going to append to it."""
    if (place := place_of(frame)) in recording.plan.lifted:
        return OwnItems(recording, items).shadow
    recording.lists[id(items)] = items, place
    return items


def _with_rows(recording: Recording, function: Any, x: Any, axes: tuple[int, ...]) -> Any:
    """`np.array` or `np.stack` of a list to which a staged loop has appended arrays or numbers."""
    contents = x._contents
    if (function is not np.array and function is not np.stack) or any(axes) or recording.stager.stack_of(contents):
        return NotImplemented
    pieces = [_earlier(recording, contents, function)] if _unread(recording, x) else []
    if (
        not pieces
        and type(contents) is not OwnItems
        and recording.pin(recording.tape.compute("bool({})", contents.ref))
    ):
        return NotImplemented
    for item in contents.appended:
        if type(item) is Rows and not (len(item.columns) == 1 and item.build(iter([None])) is None):
            return NotImplemented
        pieces.append(item.columns[0] if type(item) is Rows else recording.hooks.callee(function)([item]))
    if len(pieces) == 1 and not isinstance(count := pieces[0].dims[0], int):
        guards.require_at_most(1, count, "a list that a loop has built is empty")  # its array would have another type
    return np.concatenate(pieces)


def _unread(recording: Recording, x: Any) -> Items | None:
    """The contents of `x`, if it is such a list, and the trace has not needed all its items yet."""
    if type(x) is not LazyList or x._contents.is_open or recording.plan.is_frozen or recording.plan.pins_all:
        return None
    if recording.stager.stack_of(x._contents):
        return None
    ref, history = x._contents.ref, recording.plan.history
    has_numbers = ref.role is Role.ARGUMENT and all(map(is_number, ref.value))
    is_changing = history.varies((ref.path, "length"), len(ref.value)) or x._contents.appended or has_numbers
    is_plain = all(map(_is_plain, ref.value)) and all(
        _is_plain(item) or isinstance(item, Tensor | Rows) for item in x._contents.appended
    )
    return x._contents if is_changing and is_plain and ref.value and not recording.plan.pins(ref.path) else None


def _is_plain(item: Any) -> bool:
    return is_number(item) or type(item) is np.ndarray


def _of_plain(function: Any, items: list[Any], *args: Any) -> Any:
    if not all(map(_is_plain, items)):
        raise TypeError
    return function(items, *args)


def _earlier(recording: Recording, contents: Items, function: Any, *args: Any) -> Any:
    """`function` of the items that the list had before the call."""
    ref = contents.ref
    recording.combined.append(ref)
    return recording.load(
        recording.tape.compute("{}({}, {}, *{})", _of_plain, function, ref, args, path=ref.path, role=Role.DRAWN)
    )


def joined(recording: Recording, function: Any, x: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """`np.array` or one of `JOINS` of such a list, or else NotImplemented."""
    axes = (*args, *kwargs.values())
    if kwargs.keys() - {"axis"} or [type(axis) for axis in axes] not in ([], [int]) or type(x) is not LazyList:
        return NotImplemented
    if x._contents.has_rows:
        return _with_rows(recording, function, x, axes)
    if not (contents := _unread(recording, x)):
        return NotImplemented
    try:
        shape = function(contents.ref.value, *axes).shape
    except ValueError:  # its items do not fit together, which is better said of them one by one
        return NotImplemented
    axis = (axes[0] if axes else int(function is np.hstack and len(shape) > 1)) % len(shape)
    if not contents.appended:
        return _earlier(recording, contents, function, *axes)
    recording.plan.history.evolving.add((contents.ref.path, axis))
    latest = recording.hooks.callee(function)(list(contents.appended), *axes)
    return np.concatenate([_earlier(recording, contents, function, *axes), latest], axis)


def combined(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function` of such a list, if it joins arrays, or is `sum`, `min` or `max` of numbers. Else NotImplemented."""
    if any(function is known for known in JOINS):
        return joined(recording, function, *args, **kwargs)
    is_fold = any(function is known for known in (sum, min, max)) and len(args) == 1 and not kwargs
    if not is_fold or not (contents := _unread(recording, args[0])) or not all(map(is_number, contents.ref.value)):
        return NotImplemented
    if contents.has_rows:
        return NotImplemented
    return recording.hooks.callee(function)([_earlier(recording, contents, function), *contents.appended])

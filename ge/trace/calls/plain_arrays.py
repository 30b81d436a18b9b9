"""Plain arrays in a traced function.

They stay NumPy's own, so that anything can be done with them. If a traced value is written into one, the place that
made it is noted, and the next trace *lifts* what is made there to a traced constant, before it has any views.
"""

from __future__ import annotations

import operator
import types
import weakref
from typing import Any

import numpy as np

from ge.graph import Expr, dtypes
from ge.ops.core import Handle, Tensor, active, guards
from ge.ops.core.tensor import expose, unwritable
from ge.ops.library.basics import filled
from ge.ops.library.promotion import as_array
from ge.trace.calls import histories
from ge.trace.calls.opaque import call_opaque
from ge.trace.calls.taping import place_of, traced_in
from ge.trace.numpy.layouts import order_of
from ge.trace.numpy.views import as_base, copy_of
from ge.trace.state.arrays import base_of
from ge.trace.state.exports import Wrapper
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Number, is_number

_LARGE_BYTES = 1 << 16


def made(recording: Recording, x: Any, frame: types.FrameType) -> Any:
    """`x`, which `frame` has just computed. New arrays in it are noted, or lifted."""
    if type(x) in (tuple, list) and x and type(x[0]) is np.ndarray:
        items = [made(recording, item, frame) for item in x]
        return x if all(map(operator.is_, items, x)) else type(x)(items)
    if type(x) is not np.ndarray or not x.flags.writeable or birthplace(recording, x):
        return x
    place = place_of(frame)
    if (place in recording.plan.history.lifted or place in recording.plan.lifted) and x.dtype in dtypes.ALL:
        is_uniform = x.size > 1 and all(map(_has_one_value, (x.real, x.imag) if x.dtype.kind == "c" else [x]))
        return copy_of(filled(x.shape, x.flat[0], x.dtype) if is_uniform else as_array(x)).lie(
            order_of(x), x.flags.forc
        )
    recording.birthplaces[id(base_of(x))] = weakref.ref(base_of(x)), place
    return x


def _has_one_value(x: Any) -> bool:
    bits = x.view(f"u{x.itemsize}")
    return bool((bits == bits.flat[0]).all())


def birthplace(recording: Recording, array: Any) -> Any:
    """Where the memory of `array` was made, if the trace made it."""
    if not isinstance(array, np.ndarray):
        return None
    reference, place = recording.birthplaces.get(id(base_of(array)), (lambda: None, None))
    return place if reference() is base_of(array) else None


class Range(Wrapper):
    """A `range` with a symbolic bound. As an index it stays symbolic; anything else takes the bounds' values."""

    def __init__(self, *bounds: Any) -> None:
        self.bounds = bounds

    @property
    def wrapped(self) -> range:
        return range(*self.bounds)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def __iter__(self) -> Any:
        return iter(self.wrapped)

    def __len__(self) -> int:
        return len(self.wrapped)

    def __getitem__(self, index: Any) -> Any:
        return self.wrapped[index]

    def __eq__(self, other: object) -> bool:
        return self.wrapped == other

    def __hash__(self) -> int:
        return hash(self.wrapped)

    def __repr__(self) -> str:
        return repr(self.wrapped)


def new_range(recording: Recording, *bounds: Any) -> Any:
    sizes = list(map(as_python_int, bounds))
    return Range(*sizes) if any(isinstance(x, Handle) and not isinstance(x, Tensor) for x in sizes) else range(*sizes)


def as_operand(recording: Recording, x: Any) -> Any:
    """`x`, about to be read by NumPy. A range or a list whose length changes becomes one array."""
    if type(x) is Range:
        return next(bound for bound in x.bounds if isinstance(bound, Handle))._call(np.arange, *x.bounds)
    return x if (whole := histories.joined(recording, np.array, x)) is NotImplemented else whole


class Indexed:
    """The subscripts of an array, plain or traced, or of `np.r_` and its like."""

    __slots__ = ("_array", "_frame", "_recording")

    def __init__(self, recording: Recording, array: Any, frame: types.FrameType) -> None:
        self._recording, self._array, self._frame = recording, array, frame

    def _key(self, key: Any) -> Any:
        parts = [as_operand(self._recording, part) for part in (key if type(key) is tuple else [key])]
        if self._recording.stager.regions:  # a size shows the compiler which elements a step touches
            parts = [as_python_int(part) for part in parts]
        return tuple(parts) if type(key) is tuple else parts[0]

    def __getitem__(self, key: Any) -> Any:
        recording, array, key = self._recording, self._array, self._key(key)
        if isinstance(array, Tensor):
            return array[key]
        if not traced_in(recording, key):
            return made(recording, array[key], self._frame)
        if isinstance(array, np.ndarray):
            return as_base(array)[key]
        parts = key if type(key) is tuple else (key,)
        if (array is not np.r_ and array is not np.c_) or any(isinstance(part, str | slice) for part in parts):
            return call_opaque(recording, operator.getitem, (array, key), {}, f"np.{type(array).__name__}")
        return _joined(parts, as_columns=array is np.c_)

    def __setitem__(self, key: Any, value: Any) -> None:
        array, key = self._array, self._key(key)
        if not isinstance(array, Tensor):
            if traced_in(self._recording, (key, value)):
                raise unwritable(array)
        elif not self._recording.plan.is_frozen and (guards.hint(array.value.type.nbytes) or 0) >= _LARGE_BYTES:
            # The prologue checks a size. An index that a kernel checks could fail, so the array would be backed up.
            parts = [_as_position(part) for part in (key if type(key) is tuple else [key])]
            key = tuple(parts)
        array[key] = value

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")


def as_python_int(x: Any) -> Any:
    """`x` as an int or a symbolic size, if it is an integer that the prologue knows."""
    return expose(x.size_form(), active()) if isinstance(x, Number) and x.dtype.kind in "iu" else x


def _as_position(x: Any) -> Any:
    is_index = isinstance(x, Number) and x.dtype.kind in "iu"
    return expose(x.size_form(is_wanted=True), active()) if is_index else x


def _joined(parts: tuple[Any, ...], as_columns: bool) -> Any:
    """`np.r_` or `np.c_` of arrays and numbers. Python's numbers take the others' dtype."""
    operands = [x if isinstance(x, Handle | Expr) or is_number(x) else as_array(x) for x in parts]
    dtype = np.result_type(*operands)
    arrays = [as_array(x).astype(dtype) for x in operands]
    if as_columns:
        return np.concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in arrays], axis=-1)
    return np.concatenate([np.atleast_1d(x) for x in arrays])

"""What a loop can count through: ranges, the rows of arrays, and `enumerate`, `zip` and `reversed` of those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.graph import Dim, dims, dtypes
from ge.ops.arrays.data_sizes import ReadSize
from ge.ops.core import Size, Tensor, active, as_dim
from ge.ops.core.tensor import expose
from ge.ops.library.basics import int64
from ge.ops.library.python_numbers import as_number
from ge.trace.calls.plain_arrays import Range, as_python_int
from ge.trace.numpy.views import as_base
from ge.trace.state.scalars import Number


@dataclass
class Counted:
    """Items by position. `count` may be negative, which means none. `plain` gives them as Python would."""

    count: Callable[[], Dim]
    item: Callable[[Dim], Any]
    plain: Callable[[], Iterable[Any]]
    number: Number | None = None  # the count as the prologue has it, if it is `range` of one such number
    is_iterator: bool = False

    def __iter__(self) -> Iterator[Any]:
        return iter(self.plain())


def _is_integer(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not x.ndim and x.dtype in dtypes.INTEGERS and x.dtype != dtypes.U64
    return isinstance(x, Size) or (isinstance(x, int | np.integer) and abs(int(x)) < dims.UNBOUNDED)


def _bound(x: Any) -> Any:
    """A dim, or an int64 tensor if only a run knows it."""
    if isinstance(x := as_python_int(x), Tensor):
        return int64(Tensor(*x.detached().state)) if x.value.known is None else as_dim(x.value.known.item())
    return as_dim(x)


def _range(plain: Callable[..., Any], *given: Any) -> Counted | None:
    if not 1 <= len(given) <= 3 or not all(map(_is_integer, given)):
        return None
    step = _bound(given[2]) if len(given) == 3 else 1
    if not isinstance(step, int) or step == 0:
        return None
    ends = functools.cache(lambda: (0, _bound(given[0])) if len(given) == 1 else tuple(map(_bound, given[:2])))

    def count() -> Dim:
        first, last = ends() if step > 0 else ends()[::-1]
        if not isinstance(first, Tensor) and not isinstance(last, Tensor):
            return dims.ceildiv(last - first, abs(step))
        distance: Any = int64(last) - int64(first)
        return ReadSize(np.maximum(distance if abs(step) == 1 else -(-distance // abs(step)), 0)).dims[0]

    def item(position: Dim) -> Any:
        start = ends()[0]
        if isinstance(start, Tensor):
            return as_number(start + int64(position * step))
        return expose(start + position * step, active())

    number = given[0] if len(given) == 1 and type(given[0]) is Number else None
    return Counted(count, item, lambda: plain(*given), number)


def counted(x: Any) -> Counted | None:
    if type(x) is Counted:
        return x
    if type(x) in (range, Range):
        return _range(lambda *bounds: x, *(x.bounds if type(x) is Range else (x.start, x.stop, x.step)))
    is_plain = type(x) is np.ndarray and x.dtype in dtypes.ALL
    if not (is_plain or isinstance(x, Tensor)) or not x.ndim:
        return None

    def item(position: Dim) -> Any:
        return (as_base(x) if is_plain and not isinstance(position, int) else x)[expose(position, active())]

    return Counted(lambda: as_dim(x.shape[0]), item, lambda: x)


def _enumerate(plain: Callable[..., Any], iterable: Any, start: Any = 0) -> Counted | None:
    if not (inner := counted(iterable)) or not isinstance(start, int | Size):
        return None
    return Counted(
        inner.count, lambda k: (expose(k + as_dim(start), active()), inner.item(k)), lambda: plain(iterable, start)
    )


def _zip(plain: Callable[..., Any], *iterables: Any, strict: bool = False) -> Counted | None:
    parts = [part for x in iterables if (part := counted(x))]
    if not parts or len(parts) < len(iterables) or (strict and len({part.count() for part in parts}) > 1):
        return None
    return Counted(
        lambda: functools.reduce(dims.minimum, [part.count() for part in parts]),
        lambda k: tuple(part.item(k) for part in parts),
        lambda: plain(*iterables, strict=strict),
    )


def _reversed(plain: Callable[..., Any], sequence: Any, /) -> Counted | None:
    if not (inner := counted(sequence)) or inner.is_iterator:
        return None
    count = functools.cache(inner.count)
    return Counted(count, lambda k: inner.item(count() - 1 - k), lambda: plain(inner.plain()))


_MAKERS: dict[Any, Callable[..., Counted | None]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
}


def source(function: Any, plain: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of `function`, in the head of a loop. `plain` is that function as it is traced."""
    make = _MAKERS.get(function) if type(function) is type else None

    def call(*args: Any, **kwargs: Any) -> Any:
        found = make(plain, *args, **kwargs) if make else None
        if found is None:
            return plain(*(x.plain() if type(x) is Counted else x for x in args), **kwargs)
        found.is_iterator = function is not range
        return found

    return call

"""A rehearsed call of one of NumPy's routines, as a `NumpyCall`, which needs no Python objects and can be saved."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge.graph import Array, Dim, TensorType, dims
from ge.graph.dtypes import as_dtype, with_parts
from ge.ops.arrays.routine_tasks import MAYBE_REAL, name_of
from ge.ops.arrays.routines import is_argument, routine
from ge.ops.core import Tensor, guards
from ge.ops.core.tensor import is_weak
from ge.trace.numpy.decompositions import real_if_possible
from ge.trace.numpy.layouts import order_of
from ge.trace.state.scalars import is_number

# Those whose results' sizes depend on values.
_SELECTING = (
    *("intersect1d", "union1d", "setdiff1d", "setxor1d", "trim_zeros", "compress", "extract", "roots"),
    *("unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "polydiv", "polymul"),
)
_BINNING = ("histogram", "histogram_bin_edges")  # they do so for bins="auto" and its like


def suits(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    may_write = not {"out", "overwrite_input", "overwrite_x"}.isdisjoint(kwargs)
    return not may_write and is_argument([*args, *kwargs.values()]) and name_of(function) is not None


def are_own(results: list[Any], given: list[Array]) -> bool:
    """Whether the results are all numbers, or arrays that share no memory with those that were given."""
    arrays = [x for x in results if not is_number(x)]
    are_arrays = all(type(x) is np.ndarray for x in arrays)
    return bool(results) and are_arrays and not any(np.may_share_memory(x, y) for x in arrays for y in given)


def resemble(tensor: Tensor, real: Any) -> Tensor:
    """Make `tensor` the kind of thing that `real` is: a Python number, a scalar or an array of its layout."""
    tensor.weak, tensor.is_0d_array = is_weak(real), isinstance(real, np.ndarray)
    return tensor.lie(order_of(real)) if tensor.is_0d_array else tensor


def _varying_axes(name: str, arguments: list[Any], axis: Any, position: int, result: Array) -> Sequence[int]:
    """The axes of a result whose sizes the operands' values decide."""
    has_mask = name == "delete" and any(
        isinstance(x, Tensor) and x.dtype.kind in "biu" and x.ndim for x in arguments[1:]
    )
    if name in _SELECTING or has_mask or (name in _BINNING and any(isinstance(x, str) for x in arguments)):
        is_inverse = name in ("unique_all", "unique_inverse") and position == (2 if name == "unique_all" else 1)
        return (
            () if is_inverse else [axis % result.ndim] if isinstance(axis, int) and result.ndim else range(result.ndim)
        )
    return [0] if name == "lstsq" and position == 1 else ()  # the residuals are empty if the rank is low


def record(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    inputs: list[Tensor],
    arrays: list[Array],
    results: list[Any],
    rehearse: Callable[[list[Array]], list[Any]],
) -> list[Tensor]:
    """The traced results of a call which has given `results` for the `arrays` in its `inputs`."""
    name, arguments, open_sizes = function.__name__, [*args, *kwargs.values()], itertools.count(-1, -1)
    axis = kwargs.get("axis", args[2] if name in ("delete", "compress") and len(args) > 2 else None)
    others = _with_doubled_sizes(inputs, arrays, rehearse) or [None] * len(results)
    late = {size: real for x, a in zip(inputs, arrays, strict=True) for size, real in zip(x.dims, a.shape, strict=True)}
    late = {size: real for size, real in late.items() if guards.hint(size) is None}

    def size_of(real: int, other: int | None) -> Dim:
        followed = [size - known + real for size, known in late.items() if other is not None and other - real == known]
        return real if not late or other == real else followed[0] if len(followed) == 1 else next(open_sizes)

    may_be_real = name_of(function) in MAYBE_REAL and np.iscomplexobj(arrays[0]) == (name == "poly")
    types = []
    for position, (result, other) in enumerate(zip(map(np.asarray, results), others, strict=True)):
        varying = _varying_axes(name, arguments, axis, position, result)
        doubled = np.shape(other) if np.ndim(other) == result.ndim else [None] * result.ndim
        sizes = (
            next(open_sizes) if k in varying else size_of(*pair)
            for k, pair in enumerate(zip(result.shape, doubled, strict=True))
        )
        types.append(TensorType((with_parts if may_be_real else as_dtype)(result.dtype), tuple(sizes)))
    most = (
        sum(x.value.type.size for x in inputs) + 1
        if name in _SELECTING or name in ("delete", "lstsq")
        else dims.UNBOUNDED
    )
    traced = routine(function, types, *args, most=most, **kwargs)
    return list(map(resemble, real_if_possible(traced) if may_be_real else traced, results))


def _with_doubled_sizes(inputs: list[Tensor], arrays: list[Array], rehearse: Callable[[list[Array]], list[Any]]) -> Any:
    """The results for inputs that are twice as long wherever data decides that, which show what follows those sizes."""
    counts = [[2 if guards.hint(size) is None else 1 for size in x.dims] for x in inputs]
    if not any(2 in item for item in counts) or not all(array.size for array in arrays):
        return None
    try:
        return rehearse(list(map(np.tile, arrays, counts)))
    except (ValueError, IndexError):
        return None

"""Arrays that outlive a call: inputs that are read in place, or constants whose contents are guarded."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.device.runtime.overlap import address, neighbours
from ge.errors import ArgumentError, AxisError, ShapeError, TraceError
from ge.graph import Array, Dim, Shape, TensorType, Value, dtypes
from ge.graph.constants import is_immutable
from ge.graph.index_maps import inverse
from ge.graph.subclasses import refuse_subclasses
from ge.ops.arrays.slicing import AsStrided
from ge.ops.core import Tensor
from ge.ops.library.basics import positions
from ge.trace.digests import digest
from ge.trace.numpy.layouts import order_of, repeated_axes
from ge.trace.state.plan import Retrace
from ge.trace.state.recording import Feed, Recording, refusal, stand_in
from ge.trace.state.tape import Ref, Role, slots
from ge.trace.state.values import is_constant

_LEAST_STRIDED = 4096  # elements. Fewer are copied sooner than they are described.
_OVERLAP_EFFORT = 10_000  # for np.shares_memory, whose exact answer can take exponential time


@dataclass(eq=False)
class OuterArray:
    ref: Ref  # as the graph takes it
    tensor: Tensor | None = None  # None for a constant
    initial: Value | None = None
    original: Ref | None = None  # as the user has it, if that may differ

    @property
    def given(self) -> Ref:
        return self.original or self.ref

    @property
    def is_updated(self) -> bool:
        return self.tensor is not None and self.tensor.value is not self.initial


def base_of(array: Array) -> Array:
    """The last array in the chain of bases."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@stand_in.register(np.ndarray)
def _array(array: Array, recording: Recording, ref: Ref) -> Any:
    plan, tape, subject = (
        recording.plan,
        recording.tape,
        f"argument {ref.path}" if ref.role is Role.ARGUMENT else ref.path,
    )
    refuse_subclasses(array, subject)
    if ref.role is Role.STATE and is_immutable(array) and _is_lasting(recording, ref):
        tape.guard("{0}() is {1} and not {1}.flags.writeable", weakref.ref(array), ref)
        return recording.register(ref, _read_only(array))
    is_supported = array.dtype.newbyteorder("=") in dtypes.ALL
    is_data = ref.role in (Role.ARGUMENT, Role.DRAWN)
    is_pinned = ref.path in plan.pinned or (not is_data and (plan.is_frozen or plan.pins_all))
    if is_pinned or ref.role is Role.STATIC or not is_supported:
        return _pinned(recording, ref)
    tape.guard("type({0}) is {1} and ({0}.dtype is {2} or {0}.dtype == {2})", ref, type(array), array.dtype)
    if ref.path in plan.joined:
        return recording.register(ref, _within_base(recording, ref))
    tensor = _input(recording, ref, is_data)
    return tensor if ref.role is Role.DRAWN or plan.is_frozen else recording.register(ref, tensor)


def _is_lasting(recording: Recording, ref: Ref) -> bool:
    """Whether the same array has been at this path whenever a trace looked."""
    return recording.plan.is_frozen or not recording.plan.history.varies((ref.path, "identity"), id(ref.value))


def _read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def contents_key(array: Array) -> Any:
    return array.dtype, array.shape, digest(array)


def _pinned(recording: Recording, ref: Ref) -> Array:
    """The array as a constant. Each call compares all of it with a digest."""
    array = ref.value
    if array.dtype.hasobject and not is_constant(tuple(array.flat)):
        raise refusal(array, ref.path, "Use a list.")
    key: Any = np.ndarray.tolist if array.dtype.hasobject else contents_key
    recording.tape.guard("type({}) is {}", ref, type(array))
    if recording.plan.is_frozen:
        recording.unchecked.append((ref, key))
    else:
        recording.tape.guard("{}({}) == {}", key, ref, known := key(array))
        recording.seen[f"{ref.path}, whose contents Python needs,"] = f"#{hash(repr(known)) % 10**6}"
    recording.arrays.append(OuterArray(ref))
    return recording.register(ref, _read_only(array))


def _input(recording: Recording, ref: Ref, is_data: bool) -> Tensor:
    array, tape = ref.value, recording.tape
    shape = _shape(recording, ref)
    dtype = dtypes.as_dtype(array.dtype)
    recording.seen[ref.path] = str(TensorType(dtype, shape))
    if not array.dtype.isnative:
        fed, read = tape.compute("{}.astype({}, 'C')", ref, dtype, path=ref.path), None
    elif recording.plan.is_frozen:  # a model takes its inputs in C order
        fed, read = ref, None
    else:
        fed, shape, read = _as_it_lies(recording, ref, shape)
    value = recording.feed(TensorType(dtype, shape), Feed(fed, frozenset([ref.path]), is_data))
    tensor = Tensor(recording, value)
    tensor.is_0d_array, tensor.is_dense = True, fed.value.flags.c_contiguous
    if not array.flags.writeable or not array.dtype.isnative:
        tensor.read_only = f"NumPy has marked {ref.path} read-only" if array.dtype.isnative else "its bytes are swapped"
    if ref.role is not Role.DRAWN:
        recording.arrays.append(OuterArray(fed, tensor, value, ref))
    with recording:
        tensor = read(tensor) if read else tensor
    tensor.has_gaps = not array.flags.forc
    tensor.repeated = repeated_axes(array) if array.ndim > 1 and not recording.plan.is_frozen else ()
    return tensor


def _as_it_lies(recording: Recording, ref: Ref, shape: Shape) -> tuple[Ref, Shape, Callable[[Tensor], Tensor] | None]:
    """What to pass so that an array need not be copied: that, its shape, and what makes the array of it again."""
    array, tape, plan = ref.value, recording.tape, recording.plan
    order = order_of(array)
    is_ordered = order == tuple(range(array.ndim))
    fed = ref if is_ordered else tape.compute("{}.transpose({})", ref, order, path=ref.path)
    read = None if is_ordered else operator.methodcaller("transpose", inverse(order))
    key = ref.path, "strides"
    may_stride = shape == array.shape and array.size >= _LEAST_STRIDED and ref.path not in plan.copied
    if may_stride and not fed.value.flags.c_contiguous:
        plan.history.varies(key, array.strides)
        may_stride = not plan.history.keeps_changing(key) and not any(step % array.itemsize for step in array.strides)
    if fed.value.flags.c_contiguous or not may_stride:  # a run copies one that has gaps
        if may_stride or sum(size != 1 for size in shape) > 1:
            is_alike = functools.partial(_lies_in_c_order, repeated := repeated_axes(fed.value))
            tests = ["{0}.flags.c_contiguous"] * (not repeated) + ["{1}({0})"] * (not may_stride)
            tape.guard(" or ".join(tests), fed, is_alike)
        recording.seen[ref.path] += "" if is_ordered else f" with its axes in the order {order}"
        return fed, tuple(shape[axis] for axis in order), read
    tape.guard("{}.strides == {}", ref, array.strides)
    recording.seen[ref.path] += f" with the strides {array.strides}"
    span, steps = tape.compute("{}({})", _span, ref, path=ref.path), [step // array.itemsize for step in array.strides]
    start = (address(array) - address(span.value)) // array.itemsize

    def write(base: Tensor, new: Tensor) -> Any:  # what lies in the gaps is not ours to store again
        plan.copied.add(ref.path)
        recording.stager.retrace()

    return (
        span,
        span.value.shape,
        lambda x: x.viewed(lambda base: AsStrided(base, shape, steps, start), write).lie(order),
    )


def _lies_in_c_order(repeated: tuple[int, ...], array: Array) -> bool:
    return order_of(array) == tuple(range(array.ndim)) and repeated_axes(array) == repeated


def _span(array: Array) -> Array:
    """The memory from the lowest element of `array` to its highest, as a vector."""
    lowest = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    reach = sum(abs(step) * (size - 1) for step, size in zip(array.strides, array.shape, strict=True))
    return np.lib.stride_tricks.as_strided(lowest, (reach // array.itemsize + 1,), (array.itemsize,))


def _shape(recording: Recording, ref: Ref) -> tuple[Dim, ...]:
    """The shape of an input, with a symbol for each axis that `dynamic=` names or whose size keeps changing."""
    array, plan, tape = ref.value, recording.plan, recording.tape
    names: dict[int, str | None] = {}
    for axis, name in recording.declared(ref.path).items() if ref.role is Role.ARGUMENT else ():
        if not -array.ndim <= axis < array.ndim:
            raise AxisError(f"argument {ref.path} has no axis {axis} to make dynamic", f"Its shape is {array.shape}.")
        names[axis % array.ndim] = name
    for axis, size in enumerate(array.shape):
        plan.history.varies(key := (ref.path, axis), size)
        is_shared = ref.role is Role.DRAWN and size in recording.drawn_sizes
        if (is_shared or (size > 1 and plan.history.keeps_changing(key))) and not (plan.pins(key) or plan.is_frozen):
            names.setdefault(axis, None)
        elif axis not in names and size > 1:
            recording.fixed.add(key)
    if not names:
        tape.guard("{}.shape == {}", ref, array.shape)
        return array.shape
    sizes = tape.compute("{}.shape", ref)
    tape.guard("len({}) == {}", sizes, array.ndim)
    shape = list(array.shape)
    for axis, size in enumerate(array.shape):
        if axis not in names:
            tape.guard(f"{{}}[{axis}] == {size}", sizes)
            continue
        if (given := names[axis]) is not None and recording.hints.get(given, size) != size:
            cause = f"{given} is {recording.hints[given]}, but {size} in input {ref.path}"
            raise ShapeError(cause, "Pass equal sizes, or give the axes different names.")
        shape[axis] = recording.symbol(tape.compute(f"{{}}[{axis}]", sizes), [] if given else [(ref.path, axis)], given)
    return tuple(shape)


# Arrays that share memory


def layout(array: Array) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """Where `array` lies within its base: its offset and strides in bytes, and its shape."""
    return address(array) - address(base_of(array)), array.strides, array.shape


def _within_base(recording: Recording, ref: Ref) -> Tensor:
    """The array as a view of all the memory that it is part of, so that it sees updates through other views."""
    array, tape = ref.value, recording.tape
    offset, strides, shape = place = layout(array)
    base = tape.compute("{}({})", base_of, ref)
    is_aligned = not any(step % array.itemsize for step in (offset, *strides))
    if base.value.dtype != array.dtype or not base.value.flags.forc or not is_aligned or not array.dtype.isnative:
        cause = f"{ref.path} shares memory with an array that is updated in place, but in another dtype or layout"
        raise TraceError(cause, "Pass a copy.")
    tape.guard("{0}({1}) == {2} and {3}.flags.forc and {3}.dtype == {1}.dtype", layout, ref, place, base)
    if id(base.value) in recording.bases:
        tape.guard("{} is {}", base, recording.bases[id(base.value)][0])
    else:
        memory = tape.compute("{}.ravel('K')", base, path=f"the memory of {ref.path}")
        recording.bases[id(base.value)] = base, _input(recording, memory, is_data=True)
    flat, start = recording.bases[id(base.value)][1], offset // array.itemsize
    with recording:
        if array.flags.c_contiguous:
            part = flat[start : start + array.size]
            part.is_dense = True
            view = part.reshape(shape)
        else:
            steps = (positions(n, axis, array.ndim) * (strides[axis] // array.itemsize) for axis, n in enumerate(shape))
            index = functools.reduce(np.add, steps, start)
            view = flat.viewed(lambda base: base[index], functools.partial(_with_items, index))
    view.read_only = view.read_only if array.flags.writeable else f"NumPy has marked {ref.path} read-only"
    tape.guard("{}.flags.writeable is {}", ref, array.flags.writeable)
    return view


def _with_items(index: Tensor, base: Tensor, items: Tensor) -> Tensor:
    result = base.copy()
    result[index] = items
    return result


def _share(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlapping(arrays: Sequence[Array], updated: frozenset[int]) -> list[int]:
    """The positions of the updated arrays that share memory with another, and of those others."""
    pairs = ((i, j) for group in neighbours(arrays) for i in group if i in updated for j in group if j != i)
    return [position for i, j in pairs if _share(arrays[i], arrays[j]) for position in (i, j)]


def _any_shared(items: list[Any], *updated: Array) -> bool:
    return bool(overlapping([*updated, *items], frozenset(range(len(updated)))))


def guard_memory(recording: Recording, used: set[Value], escaped: set[Value]) -> None:
    """Guard what views and updates in place rely on: that arrays are laid out as they are now, writable, and apart."""
    tape, plan = recording.tape, recording.plan
    arrays = [item for item in recording.arrays if item.tensor is None or item.initial in used or item.is_updated]
    updated = frozenset(position for position, item in enumerate(arrays) if item.is_updated)
    for item in recording.arrays:
        if item.tensor is not None and item.tensor.is_dense and (recording.relies_on_flags or item.initial in escaped):
            tape.guard("{}.flags.c_contiguous", item.ref)  # which decides whether NumPy makes a view or a copy
        if item.tensor is not None and (recording.relies_on_flags or recording.has_handlers):
            tape.guard("{}.flags.writeable is {}", item.ref, item.ref.value.flags.writeable)
        if recording.compares_identities:
            recording.keep_distinct(item.given, np.ndarray)
    written = [arrays[position].ref for position in updated]
    for items in recording.combined if written else ():  # it has read them as they were before the update
        if _any_shared(items.value, *(ref.value for ref in written)):
            plan.pinned.add(items.path)
            raise Retrace
        tape.guard(f"not {{}}({{}}, {slots(len(written))})", _any_shared, items, *written)
    if not updated or len(arrays) == 1:
        return
    if shared := [arrays[position] for position in overlapping([item.given.value for item in arrays], updated)]:
        paths = {item.ref.path for item in shared}
        if paths <= plan.joined or any(item.tensor is None for item in shared):
            cause = f"{' and '.join(sorted(paths))} share memory, and one of them is updated in place"
            raise ArgumentError(cause, "Pass a copy.")
        plan.joined |= paths
        raise Retrace
    tape.guard(f"not {{}}(({slots(len(arrays))}), {{}})", overlapping, *(item.given for item in arrays), updated)

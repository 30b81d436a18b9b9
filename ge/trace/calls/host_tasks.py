"""Host tasks that call Python, in the middle of a run."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ge.errors import UnsupportedError, user_source
from ge.graph import Array, TensorType, dims, dtypes
from ge.graph.index_maps import inverse
from ge.ops.core import Handle, Size, Tensor, active
from ge.ops.core.scope import Site
from ge.ops.core.tensor import is_weak
from ge.ops.flow.assertions import Assert
from ge.ops.flow.python_call import _PythonCall
from ge.ops.library.promotion import as_array, as_target
from ge.support.log import log
from ge.trace import trees
from ge.trace.calls import routines
from ge.trace.calls.isolation import OUTSIDE, global_stream, is_callback, rehearsing, require_no_draw
from ge.trace.calls.taping import is_early, traced_in
from ge.trace.state.exports import Exporter, Moment
from ge.trace.state.recording import FROM_VALUES, Recording
from ge.trace.state.scalars import is_number
from ge.trace.state.streams import pickled
from ge.trace.state.tape import Ref, slots
from ge.trace.state.values import is_constant, package_of, value_key


class _HostCall:
    """What a host task calls. The arrays come from the graph, and all else from the prologue, through `bind`."""

    def __init__(self, name: str, structure: trees.Structure, forms: list[Any]) -> None:
        """`forms` has, for each leaf of the arguments, None or what makes it of the next array."""
        self._name, self._source, self._structure, self._forms = name, user_source(), structure, forms
        self._bound = threading.local()
        self.objects: Sequence[Any] = ()  # for a run without the prologue: a frozen model's, or a rehearsal
        self.orders: list[Any] = []  # of each array's axes, as NumPy would have them
        self.changed: list[int] = []  # the arrays that it writes to
        self.outline: Any = None
        self.draws = False  # whether it is given a generator
        self.lent: Callable[[Array], Array] | None = None  # how it is given the run's own memory, if it only reads

    def __repr__(self) -> str:
        return self._name

    def bind(self, *objects: Any) -> None:
        self._bound.objects = objects

    def unbind(self) -> None:
        vars(self._bound).clear()

    def make(
        self, arrays: Sequence[Array], function: Any, *objects: Any
    ) -> tuple[list[Any], trees.Structure, list[Any]]:
        """The leaves and structure of the result, and the copies of `arrays` that the function was given."""
        copies = [
            self.lent(x) if self.lent and not order else _copy(x, order)
            for x, order in zip(arrays, self.orders, strict=True)
        ]
        rest, others = iter(copies), iter(objects)
        args, kwargs = self._structure.unflatten(form(next(rest)) if form else next(others) for form in self._forms)
        return *trees.flatten(function(*args, **kwargs)), copies

    def describe(self, results: list[Any], structure: trees.Structure, copies: list[Any]) -> Any:
        positions = {id(array): position for position, array in enumerate(copies)}

        def outline(x: Any) -> Any:
            if isinstance(x, np.ndarray):
                return positions.get(id(x), (type(x), x.dtype, x.shape))
            return type(x) if is_number(x) else value_key(x)

        return structure, [outline(x) for x in results]

    def __call__(self, *arrays: Array) -> tuple[Any, ...]:
        try:
            results, structure, copies = self.make(arrays, *vars(self._bound).get("objects", self.objects))
        except (ValueError, ArithmeticError, LookupError, RuntimeError) as error:
            vars(error)[FROM_VALUES] = True
            raise
        is_changed = (
            arrays
            and not self.lent
            and any(
                not _same(a, b) for k, (a, b) in enumerate(zip(arrays, copies, strict=True)) if k not in self.changed
            )
        )
        if is_changed or self.describe(results, structure, copies) != self.outline:
            cause = (
                f"{self._name} cannot be traced, and the types or shapes of what it gives or writes depend on values"
            )
            raise UnsupportedError(cause, OUTSIDE, self._source)
        return True, *_outputs(results, copies), *(copies[position] for position in self.changed)


def _copy(x: Array, order: Sequence[int] | None) -> Array:
    return np.array(x.transpose(order), order="C").transpose(inverse(order)) if order else np.array(x, order="C")


def _same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _outputs(results: list[Any], copies: list[Array]) -> list[Any]:
    return [x for x in results if is_number(x) or (isinstance(x, np.ndarray) and all(x is not y for y in copies))]


def _form(x: Any) -> Any:
    if not isinstance(x, Handle | np.ndarray):
        return None
    return np.ndarray.item if is_weak(x) else np.asarray if isinstance(x, np.ndarray) or x.is_array else _scalar


def _scalar(array: Array) -> Any:
    return array[()]


def _locked(array: Array) -> Array:
    array.flags.writeable = False
    return array


# Other compiled code may refuse a read-only array, or write to it all the same. SciPy's does only the first.
_LENDERS: dict[str, Callable[[Array], Array]] = {
    "numpy": lambda x: _locked(x.view()),
    "scipy": lambda x: np.require(x, requirements="W"),
}


def _package(function: Any) -> str:
    return "scipy" if type(function).__name__ == "fortran" else package_of(function)  # f2py names no module


def _is_off(option: Any) -> bool:
    return option is None or (type(option) in (bool, int) and not option)


def _is_read_only(recording: Recording, x: Any) -> bool:
    """Whether NumPy would refuse to write to the array that `x` stands for."""
    if isinstance(x, Tensor):
        return (x.read_only or "").startswith("NumPy")
    ref = recording.origin(x) if isinstance(x, np.ndarray) else None
    return ref is not None and not ref.value.flags.writeable


def as_host_task(
    recording: Recording,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    name: str,
    generators: list[Ref],
    writes: bool,
) -> Any:
    """Record a call as a host task. Its results' types are learnt from a rehearsal, and checked at each run.

    `writes` says that it is known to write to the arrays that it is given.
    """
    scope = active()
    if scope is not recording and not recording.stager.is_in_loop:
        raise UnsupportedError(f"{name} cannot be traced, so a branch or a loop's body cannot call it", OUTSIDE)
    parts, structure = trees.flatten((tuple(args), kwargs))
    given = [x for x in parts if _form(x)]
    others = [function, *(x for x in parts if not _form(x))]
    if not all(is_early(recording, x) for x in traced_in(recording, others)):
        raise UnsupportedError(f"{name} cannot be traced, and is given an object that holds traced values", OUTSIDE)
    inputs = [as_array(x) for x in given]
    refs = list(map(Exporter(recording, Moment.EARLY), others))
    objects = [ref.value for ref in refs]
    is_routine = routines.suits(objects[0], args, kwargs)
    _fix_sizes(recording, inputs, name, but_from_data=is_routine)
    recording.passed.append((name, objects))
    host_call = _HostCall(name, structure, [_locked if _is_read_only(recording, x) else _form(x) for x in parts])
    host_call.orders, host_call.draws = [x.order for x in inputs], bool(generators)
    key = _repeat_key(recording, structure, parts, objects)
    if is_repeat := key in recording.plan.rehearsals:
        host_call.objects = objects
        arrays, (results, nesting, copies) = recording.plan.rehearsals[key]
    else:
        arrays = recording.evaluate([x.value_in(scope) for x in inputs])
        results, nesting, copies = _rehearse(recording, host_call, arrays, objects, generators)
        if key:
            recording.plan.rehearsals[key] = arrays, (results, nesting, copies)
    _check_results(name, results)
    # One that returns nothing is called for what it writes, even if that makes no difference this time.
    host_call.changed = _changed(given, arrays, copies, writes or not results)
    if is_routine and not host_call.changed and routines.are_own(results, copies):
        log.info("%s runs as a host task", name)

        def again(others: list[Array]) -> list[Any]:
            return host_call.make(others, *objects)[0]

        return nesting.unflatten(routines.record(objects[0], args, kwargs, inputs, arrays, results, again))
    _fix_sizes(recording, inputs, name)
    targets = [as_target(given[position]) for position in host_call.changed]
    host_call.outline = host_call.describe(results, nesting, copies)
    may_write = any(name.startswith(("out", "overwrite", "inplace")) and not _is_off(x) for name, x in kwargs.items())
    if not (host_call.changed or may_write or "copy" in kwargs or any(map(is_callback, others[1:]))):
        host_call.lent = _LENDERS.get(_package(objects[0]))
    if recording.plan.is_frozen or recording.transformations:  # a pullback may run it without the prologue
        host_call.objects = objects
    recording.tape.before(f"{{}}({slots(len(refs))})", host_call.bind, *refs)
    recording.host_calls.append(host_call)
    log.info("%s cannot be traced, and runs as a host task", name)
    values = [*map(np.asarray, _outputs(results, copies)), *(copies[position] for position in host_call.changed)]
    outputs = _add_node(recording, host_call, name, inputs, values)
    if not is_repeat:
        recording.values.update((x.value, value) for x, value in zip(outputs, values, strict=True))
    made = iter(outputs)
    result = nesting.unflatten(_result(x, made, given, copies) for x in results)
    for target in targets:
        target.update(as_array(next(made)))
    return result


def _check_results(name: str, results: Sequence[Any]) -> None:
    for x in results:
        is_array = type(x) is np.ndarray and x.dtype in dtypes.ALL
        if not (is_array or is_number(x) or (is_constant(x) and not isinstance(x, np.generic | str))):
            kind = f"{x.dtype} numbers" if isinstance(x, np.ndarray | np.generic) else f"a {type(x).__name__}"
            raise UnsupportedError(f"{name} cannot be traced, and gives {kind}", OUTSIDE)


def _changed(given: Sequence[Any], before: Sequence[Array], after: Sequence[Array], writes: bool) -> list[int]:
    """The positions of the arrays that a rehearsal changed, and with `writes`, of all that it could have."""
    writable = (
        _form(x) is np.asarray and (x.flags.writeable if isinstance(x, np.ndarray) else not x.read_only) for x in given
    )
    return [k for k, may_write in enumerate(writable) if (may_write and writes) or not _same(before[k], after[k])]


def _add_node(
    recording: Recording, host_call: _HostCall, name: str, inputs: list[Tensor], values: Sequence[Array]
) -> list[Tensor]:
    """The results of the task's node, which have the types of `values`."""
    types_ = [TensorType(dtypes.BOOL, ()), *(TensorType(dtypes.as_dtype(x.dtype), x.shape) for x in values)]
    with active().naming(Site(recording.step_name(name), user_source())):
        is_done, *outputs = _PythonCall(inputs, call=host_call, types=tuple(types_))
        recording.values[is_done.value] = np.array(True)
        Assert(is_done)  # so that it runs even if its results are not used
    return outputs


def _fix_sizes(recording: Recording, inputs: list[Tensor], name: str, but_from_data: bool = False) -> None:
    for size in (size for x in inputs for size in x.dims if not isinstance(size, int)):
        if not (but_from_data and dims.depends_on_data(size) and not dims.local_sizes(size)):
            Size(recording, size).contents(f"{name}, which cannot be traced,")


def _repeat_key(recording: Recording, structure: trees.Structure, parts: list[Any], objects: list[Any]) -> Any:
    """What is equal for the copies of one call in a staged loop, which must all give the same types. Else None.

    One rehearsal serves them all, since each would have to run the loops before it.
    """
    function, *others = objects
    if not recording.stager.is_in_loop or not all(map(is_constant, others)) or not isinstance(function, Hashable):
        return None
    types = [(_form(x), _is_read_only(recording, x), as_array(x).value.type) for x in parts if _form(x)]
    return user_source(), function, structure, value_key(tuple(others)), tuple(types)


def _result(x: Any, outputs: Any, given: list[Any], copies: list[Array]) -> Any:
    """The traced form of the leaf `x` of a rehearsal's result."""
    for original, array in zip(given, copies, strict=True):
        if x is array:
            return original
    if not is_number(x) and not isinstance(x, np.ndarray):
        return x
    tensor = next(outputs)
    routines.resemble(tensor, x)
    for original, array in zip(given, copies, strict=True):
        if isinstance(original, Tensor) and isinstance(x, np.ndarray) and np.may_share_memory(x, array):
            return original.viewed(lambda _: tensor, certain=False)
    return tensor


def _rehearse(
    recording: Recording, host_call: _HostCall, arrays: list[Array], objects: list[Any], generators: list[Ref]
) -> Any:
    """Make the call on copies of the objects, so that it changes nothing. The generators' copies last for the trace."""
    streams = {id(ref.value): recording.rehearsed.get(id(ref.value)) or copy.deepcopy(ref.value) for ref in generators}
    recording.rehearsed.update(streams)
    doubles, watched = [], []
    for x in objects:
        is_copied = not (id(x) in streams or is_constant(x) or is_callback(x)) and pickled(x) is not None
        if not (is_copied or is_constant(x) or callable(x) or id(x) in streams):
            raise UnsupportedError(f"{host_call} cannot be traced, and is given a {type(x).__name__}", OUTSIDE)
        doubles.append(copy.deepcopy(x) if is_copied else streams.get(id(x), x))
        watched += doubles[-1:] if is_copied else []
    before, state = pickled(watched), global_stream()
    with rehearsing(recording, repr(host_call)) as stand_in:
        made = host_call.make(arrays, *map(stand_in, doubles))
    require_no_draw(repr(host_call), state)
    host_call.objects = doubles if recording.stager.regions else ()
    if pickled(watched) != before:
        raise UnsupportedError(f"{host_call} cannot be traced, and changes an object that it is given", OUTSIDE)
    return made

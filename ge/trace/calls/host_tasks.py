"""Calls of code that cannot be traced. Each runs as it is: in the prologue, or as a host task if it needs an array."""

from __future__ import annotations

import copy
import functools
import gc
import inspect
import pickle
import random
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge.errors import TraceError, UnsupportedError, user_source
from ge.graph import Array, TensorType, dtypes
from ge.ops.core import Handle, Size, Tensor, current, guards, suspended
from ge.ops.core.handle import function_name
from ge.ops.core.scope import Site
from ge.ops.core.tensor import Method, is_weak
from ge.ops.flow.assertions import Assert
from ge.ops.flow.python_call import _PythonCall
from ge.ops.library.promotion import as_array, as_target
from ge.support.log import log
from ge.trace import trees
from ge.trace.calls.taping import is_early, once, traced_in
from ge.trace.state.exports import Exporter, Moment, leaves
from ge.trace.state.functions import cell_contents, named_globals
from ge.trace.state.objects import OwnAttributes
from ge.trace.state.plan import History, Plan
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import is_number
from ge.trace.state.streams import GENERATORS, Generator, noted, pickled
from ge.trace.state.tape import Ref, Role, Tape, slots
from ge.trace.state.values import is_constant, is_fixed, is_users, value_key

_OUTSIDE = "Call it outside the function, and pass in its result."


def name_of(function: Any) -> str:
    if isinstance(function, Method):
        return f".{function.name}()"
    return function_name(function) if hasattr(function, "__name__") else f"a {function.__class__.__name__}"


def _global_state() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))


def _reachable(objects: Iterable[Any]) -> set[int]:
    """The ids of all that `objects` hold, and that the user's code among that names."""
    found: set[int] = set()
    level = list(objects)
    while level := [x for x in level if id(x) not in found]:
        found.update(map(id, level))
        functions = [x for x in level if _is_users_function(x)]
        classes = [x for x in level if isinstance(x, type) and not is_fixed(x)]
        level = gc.get_referents(*(x for x in level if not isinstance(x, type | types.ModuleType | types.FunctionType)))
        level += (part for kind in classes for part in (*kind.__bases__, *vars(kind).values()))
        for function in functions:
            named = list(named_globals(function).values())
            cells = [cell_contents(cell) for cell in function.__closure__ or ()]
            modules = [vars(x) for x in (*named, *cells) if isinstance(x, types.ModuleType)]
            found.update(map(id, [function.__globals__, *modules]))
            level += [function.__closure__, function.__defaults__, *named]
            level += (module.get(name) for module in modules for name in function.__code__.co_names)
    return found


def _is_users_function(x: Any) -> bool:
    return type(x) is types.FunctionType and is_users(x.__code__.co_filename)


def _is_callback(x: Any) -> bool:
    """Whether calling `x` runs the user's own code."""
    if isinstance(x, types.MethodType | functools.partial):
        return _is_callback(x.__func__ if isinstance(x, types.MethodType) else x.func)
    return _is_users_function(x) or (callable(x) and _is_users_function(inspect.getattr_static(x, "__call__", None)))


@contextmanager
def _without_effects(recording: Recording, name: str) -> Iterator[Callable[[Any], Any]]:
    """Gives what makes a stand-in of a callback, which keeps it from real state. If it has effects, it is refused."""
    scratch = Recording(Plan(History(), is_frozen=True), Tape((), {}, {}))
    scratch.hooks = type(recording.hooks)(scratch)
    try:
        with suspended(), np.errstate(all="ignore"):
            yield lambda x: scratch.load_constant(x, "a callback") if _is_callback(x) else x
    except TraceError:
        if not scratch.effects:
            raise
    if scratch.effects or scratch.changes():
        raise UnsupportedError(f"{name} cannot be traced, and calls a function that has effects", _OUTSIDE)


def require_unwritten(recording: Recording, name: str, objects: Iterable[Any], but_within: str = "") -> None:
    """Refuse to pass real objects to code that is not traced, if the trace has changed what they hold."""
    held = _reachable(x for x in objects if not is_constant(x))
    updated = (item.ref for item in recording.arrays if item.is_updated)
    for ref in [*(change.target for change in recording.changes()), *updated] if held else ():
        target = ref.value.owner if type(ref.value) is OwnAttributes else ref.value
        if id(target) in held and not (but_within and ref.path.startswith(f"{but_within}.")):
            raise TraceError(f"{name} cannot be traced, and would not see the change to {ref.path}", _OUTSIDE)


def call_opaque(
    recording: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str = ""
) -> Any:
    """Call `function` on real values at each call."""
    name = name or name_of(function)
    found = list(leaves(recording, (args, kwargs), Moment.NOW))
    generators = [ref for x in found if type(x) is Generator and (ref := recording.origin(x))]
    for ref in generators:
        if id(ref.value) not in recording.seeded or current() is not recording:
            recording.require_effects(f"draws from {ref.path}")
    is_shuffle = bool(generators) and (function == Method("shuffle") or kwargs.get("out") is not None)
    is_late = is_shuffle or any(id(ref.value) in recording.rehearsed for ref in generators)
    traced = traced_in(recording, (args, kwargs))
    for ref in generators:
        recording.tape.compute("{}({}, {})", noted, recording.tape.journal, ref)
    try:
        if is_late or not all(is_early(recording, x) for x in traced):
            return _as_host_task(recording, function, args, kwargs, name, generators, is_shuffle)
        recording.drawn_sizes = {guards.hint(x.dim) for x in traced if isinstance(x, Size)}
        return _in_prologue(recording, function, args, kwargs, name, generators)
    except Exception as error:
        if not recording.plan.is_eager:
            recording.fragile.append(error)  # other values might not raise it
        raise


def draw(recording: Recording, generator: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a random generator. Among the items of a list, only their positions are drawn."""
    title = f"{generator.__class__.__name__}.{name}"
    items = args[0] if args and isinstance(args[0], list | tuple | deque) else None
    is_pythons = isinstance(generator, random.Random) and name in ("choice", "sample", "choices")
    if items is None or not (is_pythons or name == "shuffle"):
        return call_opaque(recording, Method(name), (generator, *args), kwargs, title)
    count = recording.hooks.callee(len)(items)
    drawn = call_opaque(recording, _positions, (generator, name, count, *args[1:]), kwargs, title)
    if name != "shuffle":
        return items[drawn] if name == "choice" else [items[position] for position in drawn]
    for position, item in enumerate([items[position] for position in drawn]):
        items[position] = item  # type: ignore[index]


def _positions(generator: Any, name: str, count: int, /, *args: Any, **kwargs: Any) -> Any:
    if name != "shuffle":
        return getattr(generator, name)(range(count), *args, **kwargs)
    generator.shuffle(positions := list(range(count)))
    return positions


def _in_prologue(
    recording: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str, generators: list[Ref]
) -> Any:
    tape, export = recording.tape, Exporter(recording, Moment.EARLY)
    if generators:
        role = Role.STATIC if recording.plan.is_frozen else Role.DRAWN
        return recording.load(
            tape.compute(*export.call(function, args, kwargs), path=recording.step_name("a draw"), role=role)
        )
    refs, keywords = [export(x) for x in (function, *args)], export(kwargs)
    require_unwritten(recording, name, (ref.value for ref in (*refs, keywords)))
    if any(_is_callback(x) for x in (*(ref.value for ref in refs[1:]), *keywords.value.values())):
        with _without_effects(recording, name) as stand_in:
            refs[0].value(
                *(stand_in(ref.value) for ref in refs[1:]), **{k: stand_in(x) for k, x in keywords.value.items()}
            )
    copies = [export(x).value for x in (*args, *kwargs.values()) if isinstance(x, list | dict | np.ndarray)]
    before, state = pickled(copies), _global_state()
    result = once(recording, *refs, path=recording.step_name(name), keywords=keywords)
    _require_no_draw(name, state)
    if pickled(copies) != before:
        for x in (*args, *kwargs.values()):
            if type(x) is np.ndarray and not np.array_equal(x, export(x).value):
                as_target(x)
        raise TraceError(f"{name} cannot be traced, and changes a list or a dict that it is given", _OUTSIDE)
    if isinstance(result.value, GENERATORS) and any(x is not None for x in args):
        recording.seeded.add(id(result.value))
    return recording.load(result)


def _require_no_draw(name: str, state: bytes) -> None:
    if _global_state() != state:
        np.random.set_state(pickle.loads(state))
        raise TraceError(f"{name} cannot be traced, and draws from NumPy's global stream", "Pass it a Generator.")


class _HostCall:
    """What a host task calls. The arrays come from the graph, and all else from the prologue, through `bind`."""

    def __init__(self, name: str, structure: trees.Structure, forms: list[Any]) -> None:
        """`forms` has, for each leaf of the arguments, None or what makes it of the next array."""
        self._name, self._source, self._structure, self._forms = name, user_source(), structure, forms
        self._bound = threading.local()
        self.objects: Sequence[Any] = ()  # for a model that runs without its prologue
        self.changed: list[int] = []  # the arrays that it writes to
        self.outline: Any = None

    def __repr__(self) -> str:
        return self._name

    def bind(self, *objects: Any) -> None:
        self._bound.objects = objects

    def make(
        self, arrays: Sequence[Array], function: Any, *objects: Any
    ) -> tuple[list[Any], trees.Structure, list[Any]]:
        """The leaves and structure of the result, and the copies of `arrays` that the function was given."""
        copies = [np.array(array, order="C") for array in arrays]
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
        results, structure, copies = self.make(arrays, *vars(self._bound).pop("objects", self.objects))
        is_changed = any(
            not _same(a, b) for k, (a, b) in enumerate(zip(arrays, copies, strict=True)) if k not in self.changed
        )
        if is_changed or self.describe(results, structure, copies) != self.outline:
            cause = (
                f"{self._name} cannot be traced, and the types or shapes of what it gives or writes depend on values"
            )
            raise UnsupportedError(cause, _OUTSIDE, self._source)
        return True, *_outputs(results, copies), *(copies[position] for position in self.changed)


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


def _as_host_task(
    recording: Recording,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    name: str,
    generators: list[Ref],
    writes: bool,
) -> Any:
    """The types of its results are learnt from a rehearsal on this call's values, and checked at each call."""
    if current() is not recording:
        raise UnsupportedError(f"{name} cannot be traced, so a branch or a loop's body cannot call it", _OUTSIDE)
    parts, structure = trees.flatten((tuple(args), kwargs))
    given = [x for x in parts if _form(x)]
    others = [function, *(x for x in parts if not _form(x))]
    if not all(is_early(recording, x) for x in traced_in(recording, others)):
        raise UnsupportedError(f"{name} cannot be traced, and is given an object that holds traced values", _OUTSIDE)
    inputs = [as_array(x) for x in given]
    for size in (size for x in inputs for size in x.dims if not isinstance(size, int)):
        Size(recording, size).contents(f"{name}, which cannot be traced,")
    refs = list(map(Exporter(recording, Moment.EARLY), others))
    recording.passed.append((name, [ref.value for ref in refs]))
    host_call = _HostCall(name, structure, [_form(x) for x in parts])
    arrays = recording.evaluate([x.value_in(recording) for x in inputs])
    results, nesting, copies = _rehearse(recording, host_call, arrays, [ref.value for ref in refs], generators)
    for x in results:
        is_array = type(x) is np.ndarray and x.dtype in dtypes.ALL
        if not (is_array or is_number(x) or (is_constant(x) and not isinstance(x, complex | np.generic | str))):
            kind = f"{x.dtype} numbers" if isinstance(x, np.ndarray | np.generic) else f"a {type(x).__name__}"
            raise UnsupportedError(f"{name} cannot be traced, and gives {kind}", _OUTSIDE)
    # One that returns nothing is called for what it writes, even if that makes no difference this time.
    writable = (
        _form(x) is np.asarray and (x.flags.writeable if isinstance(x, np.ndarray) else not x.read_only) for x in given
    )
    host_call.changed = [
        position
        for position, may_write in enumerate(writable)
        if (may_write and (writes or not results)) or not _same(arrays[position], copies[position])
    ]
    targets = [as_target(given[position]) for position in host_call.changed]
    host_call.outline = host_call.describe(results, nesting, copies)
    if recording.plan.is_frozen:
        host_call.objects = [ref.value for ref in refs]
    recording.tape.before(f"{{}}({slots(len(refs))})", host_call.bind, *refs)
    log.info("%s cannot be traced, and runs as a host task", name)
    values = [*map(np.asarray, _outputs(results, copies)), *(copies[position] for position in host_call.changed)]
    types_ = [TensorType(dtypes.BOOL, ()), *(TensorType(dtypes.as_dtype(x.dtype), x.shape) for x in values)]
    outer, recording.site = recording.site, Site(recording.step_name(name), user_source())
    try:
        is_done, *outputs = _PythonCall(inputs, call=host_call, types=tuple(types_))
        recording.values[is_done.value] = np.array(True)
        Assert(is_done)  # so that it runs even if its results are not used
    finally:
        recording.site = outer
    recording.values.update((x.value, value) for x, value in zip(outputs, values, strict=True))
    made = iter(outputs)
    result = nesting.unflatten(_result(x, made, given, copies) for x in results)
    for target in targets:
        target.update(as_array(next(made)))
    return result


def _result(x: Any, outputs: Any, given: list[Any], copies: list[Array]) -> Any:
    """The traced form of the leaf `x` of a rehearsal's result."""
    for original, array in zip(given, copies, strict=True):
        if x is array:
            return original
    if not is_number(x) and not isinstance(x, np.ndarray):
        return x
    tensor = next(outputs)
    tensor.weak, tensor.is_0d_array = is_weak(x), isinstance(x, np.ndarray)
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
        is_copied = not (id(x) in streams or is_constant(x) or _is_callback(x)) and pickled(x) is not None
        if not (is_copied or is_constant(x) or callable(x) or id(x) in streams):
            raise UnsupportedError(f"{host_call} cannot be traced, and is given a {type(x).__name__}", _OUTSIDE)
        doubles.append(copy.deepcopy(x) if is_copied else streams.get(id(x), x))
        watched += doubles[-1:] if is_copied else []
    before, state = pickled(watched), _global_state()
    with _without_effects(recording, repr(host_call)) as stand_in:
        made = host_call.make(arrays, *map(stand_in, doubles))
    _require_no_draw(repr(host_call), state)
    if pickled(watched) != before:
        raise UnsupportedError(f"{host_call} cannot be traced, and changes an object that it is given", _OUTSIDE)
    return made

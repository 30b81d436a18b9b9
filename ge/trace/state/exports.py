"""The way back: from what the user's code holds to tape that builds the real values. No stand-in gets out."""

from __future__ import annotations

import copy
import enum
import functools
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ge.errors import Source, TraceError
from ge.graph import Array, Value, dtypes
from ge.graph.index_maps import inverse
from ge.graph.subclasses import plain_array
from ge.ops.core import Handle, Size, Tensor, as_tensor
from ge.ops.core.tensor import Method
from ge.ops.library.basics import permuted
from ge.trace.state.arrays import base_of, layout
from ge.trace.state.containers import stored_items
from ge.trace.state.functions import cell_contents
from ge.trace.state.memories import Memories
from ge.trace.state.merged import UNBOUND, Maybe, Rows
from ge.trace.state.modules import Namespace
from ge.trace.state.objects import Instance, StandIn, state_of
from ge.trace.state.recording import Recording
from ge.trace.state.scalars import Deferred, Number
from ge.trace.state.tape import Ref, slots
from ge.trace.state.values import ABSENT, is_compiled, is_constant, is_native, package_of

_COLLECTIONS = (list, deque, set, OrderedDict, dict, tuple, frozenset)


class Moment(enum.Enum):
    """When a value is wanted."""

    EARLY = enum.auto()  # in the prologue, as it is now
    NOW = enum.auto()  # in the epilogue, as it is now
    END = enum.auto()  # in the epilogue, as the very object, when the trace is over


class Wrapper:
    """The base of what stands in for a function or a class that is not the trace's to copy."""

    wrapped: Any


def _base(kind: type) -> Any:
    return next((base for base in _COLLECTIONS if issubclass(kind, base)), None)


def _instance(recording: Recording, x: Any, moment: Moment) -> Instance | None:
    """The attributes of `x`, if it has to be built anew from them."""
    kind = type(x)
    if issubclass(kind, StandIn):
        state = state_of(x)
        is_shown = any(isinstance(getattr(state.kind, name), types.FunctionType) for name in ("__str__", "__repr__"))
        is_copied = moment is Moment.NOW and is_shown and not state.is_opaque and not is_compiled(state.kind)
        return state if state.ref is None or is_copied else None
    is_plain = not is_compiled(kind) or _base(kind) or issubclass(kind, types.SimpleNamespace | BaseException)
    is_own = (
        issubclass(kind, types.SimpleNamespace | BaseException) or not is_native(kind) or package_of(kind) == "numpy"
    )
    return Instance(recording, x) if is_plain and is_own and not is_constant(x) and not recording.origin(x) else None


def _is_local_function(recording: Recording, x: Any) -> bool:
    """Whether `x` is a function that the traced code has made."""
    return type(x) is types.FunctionType and isinstance(x.__globals__, Namespace) and not recording.origin(x)


def leaves(recording: Recording, x: Any, moment: Moment, seen: set[int] | None = None) -> Iterator[Any]:
    """Everything within `x` that is not built from parts."""
    seen = set() if seen is None else seen
    kind = type(x)
    if kind in (int, float, str, bool) or id(x) in seen:
        return
    parts: list[Any] = []
    if kind is Rows:
        parts = list(x.columns)
    elif kind is functools.partial and not recording.origin(x):
        parts = [x.func, x.args, x.keywords]
    elif kind is slice or kind is types.MethodType:
        parts = [x.start, x.stop, x.step] if kind is slice else [x.__self__, x.__func__]
    elif _is_local_function(recording, x):
        seen.add(id(x))
        cells = (cell for cell in x.__closure__ or () if not recording.origin(cell))
        parts = [x.__defaults__, x.__kwdefaults__, vars(x), *map(cell_contents, cells)]
    elif (base := _base(kind)) and not (moment is Moment.END and recording.origin(x)):
        seen.add(id(x))
        parts = [*stored_items(x, base), *(dict.values(x) if isinstance(x, dict) else ())]
    if instance := _instance(recording, x, moment):
        seen.add(id(x))
        parts += (value for _, value in instance.items())
        parts += x.args if issubclass(kind, BaseException) else ()
    if not parts and id(x) not in seen:
        yield x
    for part in parts:
        yield from leaves(recording, part, moment, seen)


def _is_array(x: Tensor) -> bool:
    return type(x) is not Maybe and x.is_array


def _view_of(base: Array, offset: int, strides: tuple[int, ...], shape: tuple[int, ...], dtype: Any) -> Array:
    return np.ndarray(shape, dtype, base if base.flags.c_contiguous else base.T, offset, strides)


def _fill(container: Any, base: Any, items: list[Any], attributes: dict[str, Any]) -> None:
    if base in (dict, OrderedDict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(container, key, value)
    elif base in (list, deque, set):
        (set.update if base is set else base.extend)(container, items)
    for name, value in attributes.items():
        is_slot = isinstance(getattr(type(container), name, None), types.MemberDescriptorType)
        object.__setattr__(container, name, value) if is_slot else vars(container).update({name: value})


class Exporter:
    """Gives a `Ref` for each value. Values that share parts or memory still do so afterwards."""

    def __init__(self, recording: Recording, moment: Moment, everything: Iterable[Any] = ()) -> None:
        """`everything` is all that will be exported at the end."""
        self._recording, self._moment, self._tape = recording, moment, recording.tape
        self._emit = self._tape.compute if moment is Moment.EARLY else self._tape.later
        self._done: dict[int, tuple[Any, Ref]] = {}
        found = {id(x): x for x in leaves(recording, list(everything), moment) if isinstance(x, Tensor)}
        found |= {id(y): y for x in found.values() if type(x) is Maybe and isinstance(y := x.otherwise, Tensor)}
        self._sharers = Counter(id(x.root) for x in found.values())

    def __call__(self, x: Any) -> Ref:
        if id(x) not in self._done:
            self._done[id(x)] = x, self._export(x)
        return self._done[id(x)][1]

    def repair(self, error: BaseException | None) -> None:
        """Give an error that the trace has raised, and those that led to it, real values in the epilogue."""
        while error is not None and id(error) not in self._done:
            self._done[id(error)] = error, self._tape.constant(error)
            self._tape.after(
                "{0}.args = {1}; {0}.__dict__.update({2})", error, self(error.args), self(dict(vars(error)))
            )
            self.repair(error.__cause__)
            error = error.__context__

    def escaped(self) -> set[Value]:
        """The contents of the arrays that have been exported, or of which a view has."""
        return {x.root.value for x, _ in self._done.values() if isinstance(x, Tensor) and _is_array(x)}

    def call(self, function: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The template and operands of a call."""
        operands = [self(function), *map(self, args)]
        keywords = [self(kwargs)] if kwargs else []
        return f"{{}}({slots(len(operands) - 1)}{'**{}' if kwargs else ''})", *operands, *keywords

    def _export(self, x: Any) -> Ref:
        recording, kind = self._recording, type(x)
        if is_constant(x):
            if isinstance(x, type) and x in recording.local_classes:
                raise _refusal(f"the class {x.__name__}")
            return self._tape.constant(x)
        if issubclass(kind, Number | Deferred):
            return x.ref
        if kind is Maybe and x.otherwise is not UNBOUND:
            contents = self._placed(self._contents(x.tensor), x) if self._is_located(x) else self._contents(x.tensor)
            return self._emit("{} if {} else {}", contents, self._contents(x.is_set), self(x.otherwise))
        if kind is Rows:
            return self._rows(x)
        if issubclass(kind, Handle):
            return self._traced(x)
        if issubclass(kind, Wrapper):
            return recording.origin(x) or self(x.wrapped)
        origin, instance, base = recording.origin(x), _instance(recording, x, self._moment), _base(kind)
        if origin and not instance and (self._moment is Moment.END or not base):
            return origin
        if issubclass(kind, np.ndarray):
            return self._plain(plain_array(x))
        if kind is slice or kind is types.MethodType:
            parts = (x.start, x.stop, x.step) if kind is slice else (x.__func__, x.__self__)
            return self._emit(*self.call(kind, parts, {}))
        if _is_local_function(recording, x):
            return self._function(x)
        if kind is types.CellType:
            self._done[id(x)] = x, (cell := self._emit("{}()", types.CellType))
            if (contents := cell_contents(x)) is not ABSENT:
                self._emit("setattr({}, 'cell_contents', {})", cell, self(contents))
            return cell
        if kind is functools.partial:
            return self._emit(*self.call(kind, (x.func, *x.args), x.keywords))
        if base or instance:
            return self._built(x, base, instance)
        if kind is Method or (kind is types.FunctionType and is_native(x) and not x.__closure__):
            return self._tape.constant(x)
        if callable(x) or isinstance(x, Iterator) or kind.__module__.startswith("ge.trace"):
            code = getattr(x, "gi_code", None)
            raise _refusal(f"a {kind.__name__}", code and Source(code.co_filename, code.co_firstlineno, code.co_name))
        try:
            return self._emit("{}({})", copy.deepcopy, copy.deepcopy(x))
        except TypeError:
            raise _refusal(f"a {kind.__name__}") from None

    def _function(self, x: Any) -> Ref:
        """A function that the traced code has made, with its own code again, over the real globals."""
        code = self._recording.originals.get(x.__code__, x.__code__)
        cells = dict(zip(x.__code__.co_freevars, x.__closure__ or (), strict=True))
        closure = self(tuple(cells[name] for name in code.co_freevars))
        if id(x) in self._done:  # it refers to itself
            return self._done[id(x)][1]
        made = self._emit(
            "{}({}, {}, {}, {}, {})",
            types.FunctionType,
            code,
            x.__globals__.real,
            x.__name__,
            self(x.__defaults__),
            closure,
        )
        for name in ("__kwdefaults__", "__dict__", "__doc__", "__qualname__"):
            if getattr(x, name):
                self._emit("setattr({}, {}, {})", made, name, self(getattr(x, name)))
        return made

    def _built(self, x: Any, base: Any, instance: Instance | None) -> Ref:
        kind = x.__class__
        self(kind)
        items = [] if base is None else stored_items(x, base)
        if any(type(item) is Rows for item in items):
            stars = "".join("*{}, " if type(item) is Rows else "{}, " for item in items)
            return self._emit(f"[{stars}]", *map(self, items))
        if isinstance(x, dict):
            items = [part for key in items for part in (key, dict.__getitem__(x, key))]
        attributes = dict(instance.items()) if instance else {}
        is_frozen = base in (tuple, frozenset)
        if is_frozen or (kind in (list, dict) and all(isinstance(item, Handle) or is_constant(item) for item in items)):
            refs = [self(item) for item in items]
            template = f"{{{{{'{}: {}, ' * (len(refs) // 2)}}}}}" if kind is dict else f"[{slots(len(refs))}]"
            if kind is tuple:
                return self._emit(f"({slots(len(refs))})", *refs)
            return (
                self._emit(f"{{}}.__new__({{}}, {template})", base, kind, *refs)
                if is_frozen
                else self._emit(template, *refs)
            )
        maker = next(k for k in kind.__mro__ if isinstance(vars(k).get("__new__"), types.BuiltinFunctionType))
        empty = self._emit("{}.__new__({})", maker, kind)
        self._done[id(x)] = x, empty  # before its parts, which may lead back to it
        if base is deque:
            self._emit("{}.__init__({}, (), {})", deque, empty, x.maxlen)
        if isinstance(x, defaultdict):
            attributes["default_factory"] = x.default_factory
        if isinstance(x, BaseException):
            self._emit("setattr({}, 'args', {})", empty, self(x.args))
        parts, values = [self(item) for item in items], [self(value) for value in attributes.values()]
        template = f"{{}}({{}}, {{}}, [{slots(len(parts))}], dict(zip({{}}, [{slots(len(values))}])))"
        self._emit(template, _fill, empty, base, *parts, tuple(attributes), *values)
        return empty

    def _plain(self, array: Array) -> Ref:
        """A plain array is the same at every call, but each call gets its own."""
        base = base_of(array)
        if self._moment is not Moment.END or base is array or not base.flags.forc or array.dtype.hasobject:
            return self._emit("{}.copy('K')", array.copy("K"))
        if self._recording.is_loaded(base) or not base.flags.writeable or not array.flags.writeable:
            return self._emit("{}.view()", array)
        return self._emit("{}({}, *{}, {})", _view_of, self(base), layout(array), array.dtype)

    def _rows(self, x: Rows) -> Ref:
        if self._moment is Moment.END and x.may_repeat:
            self._recording.stager.require_locations()
        columns, locations = (
            self._emit(f"[{slots(len(tensors))}]", *map(self._contents, tensors))
            for tensors in (x.columns, x.locations.values())
        )
        return self._emit("{}({}, {}, {})", x.real_items(), columns, locations, self._memories)

    @functools.cached_property
    def _memories(self) -> Ref:
        return self._emit("{}()", Memories)

    def _is_located(self, x: Tensor) -> bool:
        """Whether only a run can tell what `x` shares memory with."""
        return self._moment is Moment.END and self._recording.stager.is_located(x, self._sharers.keys())

    def _placed(self, contents: Ref, x: Tensor) -> Ref:
        with self._recording:
            location = self._contents(self._recording.stager.locations.of(x))
        return self._emit("{}.place({}, {}.tolist())", self._memories, contents, location)

    def _traced(self, x: Any) -> Ref:
        recording = self._recording
        if isinstance(x, Size):
            if ref := recording.size_ref(x.dim):
                return ref
            with recording.stager.scope as scope:
                return self._tape.later("{}.item()", recording.output(as_tensor(x, dtypes.I64).value_in(scope)))
        if self._moment is Moment.END and x.is_array:
            if origin := recording.origin(x):
                return origin
            view, root, is_located = x.view_of, x.root, self._is_located(x)
            if view and view.recipe and (is_located or self._sharers[id(root)] > 1 or recording.hooks.outlives(root)):
                x.value_in(recording)  # it raises if NumPy may have copied, and the base has changed since
                function, args, kwargs, position = view.recipe
                made = self._emit(*self.call(function, args, kwargs))
                return made if position is None else self._emit("{}[{}]", made, position)
            if is_located and not view:
                return self._placed(self._contents(x), x)
        return self._contents(x)

    def _contents(self, x: Tensor) -> Ref:
        """A result of the run, of its own, that equals `x`."""
        recording = self._recording
        if x.order and x.is_array:
            with recording.stager.scope as scope:
                stored = recording.output(permuted(x, x.order).value_in(scope))
            return self._tape.later("{}.transpose({})", stored, tuple(inverse(x.order)))
        array = recording.output(x.value_in(recording.stager.scope))
        return array if x.is_array else self._tape.later("{}.item()" if x.weak else "{}[()]", array)


def _refusal(what: str, source: Source | None = None) -> TraceError:
    cause = f"{what} that the function makes would outlive the call"
    return TraceError(
        cause, "Make it outside, or keep only arrays, numbers, text, containers and plain objects.", source
    )

"""Stand-ins for objects and classes. They look attributes up as Python does, through stand-ins of the real dicts."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ge.errors import TraceError
from ge.graph.subclasses import is_foreign_array, refuse_foreign_array
from ge.ops.core import Handle
from ge.trace.state.containers import Entries
from ge.trace.state.recording import Recording, refusal, stand_in
from ge.trace.state.scalars import Deferred
from ge.trace.state.streams import stream
from ge.trace.state.tape import Ref, Role
from ge.trace.state.values import ABSENT, OTHER_THREADS, is_compiled, is_constant, is_fixed, is_native, package_of

BUILT_IN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_NOT_MIRRORED = frozenset(
    f"__{name}__"
    for name in [
        "new",
        "init",
        "del",
        "class",
        "getattribute",
        "getattr",
        "setattr",
        "delattr",
        "init_subclass",
        "subclasshook",
        "class_getitem",
    ]
)
_CONVERSIONS = {"__bool__", "__hash__", "__str__", "__repr__", "__format__", "__float__", "__int__", "__index__"}


class OwnAttributes:
    """The attributes that one class defines itself, or an object's slots, as a mapping for the tape."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def get(self, key: Any, default: Any) -> Any:
        if isinstance(key, str):
            return vars(self.owner).get(key, default)
        try:
            return key.__get__(self.owner)
        except AttributeError:
            return default

    def __setitem__(self, key: Any, value: Any) -> None:
        setattr(self.owner, key, value) if isinstance(key, str) else key.__set__(self.owner, value)

    def pop(self, key: Any, default: None) -> None:
        if self.get(key, ABSENT) is not ABSENT:
            delattr(self.owner, key) if isinstance(key, str) else key.__delete__(self.owner)


def _own_attributes(recording: Recording, ref: Ref) -> Entries:
    if id(ref.value) not in recording.attributes:
        view = recording.tape.compute("{}({})", OwnAttributes, ref, path=ref.path, role=ref.role)
        recording.attributes[id(ref.value)] = Entries(recording, view, object(), None)
    return recording.attributes[id(ref.value)]


def _class_attributes(recording: Recording, kind: type) -> Entries:
    if id(kind) not in recording.attributes:
        view = recording.tape.constant(OwnAttributes(kind), kind.__qualname__)
        recording.attributes[id(kind)] = Entries(recording, view, object(), None)
    return recording.attributes[id(kind)]


def find(recording: Recording, classes: Sequence[type], name: str) -> Any:
    """The stand-in for what the first of `classes` that defines `name` has there, unbound; or ABSENT."""
    for kind in classes:
        is_raw = is_fixed(kind) or kind in recording.local_classes
        found = vars(kind).get(name, ABSENT) if is_raw else _class_attributes(recording, kind).get(name)
        if found is not ABSENT:
            return found
    return ABSENT


def bind(recording: Recording, found: Any, instance: Any, kind: type) -> Any:
    """What the descriptor protocol makes of a class's attribute. `instance` is None for the class itself."""
    if isinstance(found, BUILT_IN_METHODS) and isinstance(instance, StandIn):
        return functools.partial(recording.hooks.callee(found), instance)
    if isinstance(found, types.MemberDescriptorType | types.GetSetDescriptorType) and isinstance(instance, StandIn):
        return state_of(instance).field(found)
    getter = getattr(type(found), "__get__", None)
    return found if getter is None or isinstance(found, type) else getter(found, instance, kind)


class Instance:
    """The attributes of one object. With a `ref` it outlives the call; otherwise the trace made it, and owns it."""

    def __init__(self, recording: Recording, real: Any, ref: Ref | None = None) -> None:
        self.recording, self.real, self.ref, self.kind = recording, real, ref, cast(Any, type(real))
        is_traceable = is_constant(real) or not (is_native(real) or is_foreign_array(real) or is_compiled(self.kind))
        # Whether its methods and properties run as they are, without being traced into.
        self.is_opaque = ref is not None and not is_traceable and self.kind is not types.SimpleNamespace
        self.self: Any = real  # what its methods are given

    @functools.cached_property
    def variables(self) -> Any:
        """Its `__dict__`."""
        if not self.kind.__dictoffset__:
            return {}
        if self.ref is None:
            return object.__getattribute__(self.real, "__dict__")
        is_plain = self.kind.__getattribute__ is object.__getattribute__
        template = "{}.__dict__" if is_plain else "object.__getattribute__({}, '__dict__')"
        return self.recording.load(
            self.recording.tape.compute(template, self.ref, path=self.ref.path, role=self.ref.role)
        )

    def field(self, descriptor: Any) -> Any:
        """The value of a slot, or of a field of a class written in C."""
        if descriptor.__name__ in ("__dict__", "__class__"):
            return self.variables if descriptor.__name__ == "__dict__" else self.kind
        if self.ref is None:
            return descriptor.__get__(self.real)
        if (value := _own_attributes(self.recording, self.ref).get(descriptor)) is ABSENT:
            raise self._missing(descriptor.__name__)
        return value

    def _missing(self, name: str) -> AttributeError:
        return AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}", name=name)

    def _find(self, name: str) -> Any:
        return find(self.recording, self.kind.__mro__, name)

    def _defines(self, name: str) -> bool:
        """Whether its class has its own form of the special method `name`. That is taken not to change."""
        found = next((vars(kind)[name] for kind in self.kind.__mro__ if name in vars(kind)), None)
        return found is not None and not (isinstance(found, types.WrapperDescriptorType) and found.__name__ == name)

    def special(self, name: str) -> Any:
        """A method as an operator finds it: in the class alone."""
        if self.is_opaque:
            return self.get(name)
        return bind(self.recording, self._find(name), self.self, self.kind)

    def get(self, name: str) -> Any:
        if self.is_opaque and self.ref and name != "__class__":
            return self.recording.hooks.opaque_attribute(self.self, self.ref, name)
        try:
            return self.special("__getattribute__")(name) if self._defines("__getattribute__") else self.plain_get(name)
        except AttributeError:
            if not self._defines("__getattr__"):
                raise
        return self.special("__getattr__")(name)

    def _data_descriptor(self, name: str) -> Any:
        found = next((vars(kind)[name] for kind in self.kind.__mro__ if name in vars(kind)), None)
        return self._find(name) if hasattr(type(found), "__set__") or hasattr(type(found), "__delete__") else ABSENT

    def plain_get(self, name: str) -> Any:
        """`object.__getattribute__`."""
        if (found := self._data_descriptor(name)) is ABSENT or not hasattr(type(found), "__get__"):
            if (value := self.variables.get(name, ABSENT)) is not ABSENT:
                return value
            found = self._find(name)
        if found is ABSENT:
            raise self._missing(name)
        return bind(self.recording, found, self.self, self.kind)

    def set(self, name: str, value: Any = ABSENT) -> None:
        """Store an attribute, or delete it if there is no `value`."""
        special, operands = ("__delattr__", (name,)) if value is ABSENT else ("__setattr__", (name, value))
        self.special(special)(*operands) if self._defines(special) or self.is_opaque else self.plain_set(name, value)

    def plain_set(self, name: str, value: Any = ABSENT) -> None:
        """`object.__setattr__` and `object.__delattr__`."""
        if name in ("__class__", "__dict__") and self.self is not self.real:
            raise TraceError(f"an object's {name} cannot be replaced in a traced function", "Set its attributes.")
        found = self._data_descriptor(name)
        if isinstance(found, types.MemberDescriptorType | types.GetSetDescriptorType):
            if self.ref is None:
                found.__delete__(self.real) if value is ABSENT else found.__set__(self.real, value)
            else:
                _own_attributes(self.recording, self.ref).set(found, value)
        elif found is not ABSENT:
            found.__delete__(self.self) if value is ABSENT else found.__set__(self.self, value)
        elif not self.kind.__dictoffset__ or (value is ABSENT and name not in self.variables):
            raise self._missing(name)
        elif value is ABSENT:
            del self.variables[name]
        else:
            self.variables[name] = value

    def items(self) -> Iterator[tuple[str, Any]]:
        """Every slot and variable that is set."""
        for kind in self.kind.__mro__:
            for name, slot in vars(kind).items():
                if isinstance(slot, types.MemberDescriptorType):
                    try:
                        yield name, self.field(slot)
                    except AttributeError:
                        continue
        yield from self.variables.items()

    def copy(self, part: Callable[[Any], Any] = lambda x: x, made: Callable[[Any], Any] = id) -> Any:
        """A stand-in for a new object with the same attributes, each passed through `part`."""
        made(copy := new_object(self.recording, self.kind))
        for name, value in self.items():
            state_of(copy).plain_set(name, part(value))
        return copy


class StandIn:
    """An object as the user's code sees it. Each real class gets a subclass with the same special methods."""

    __slots__ = ("__weakref__", "_state")

    def __getattribute__(self, name: str) -> Any:
        return state_of(self).get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        state_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        state_of(self).set(name)

    def __repr__(self) -> str:
        return object.__repr__(state_of(self).real)


def state_of(x: Any) -> Any:
    return object.__getattribute__(x, "_state")


def _special_method(name: str) -> Callable[..., Any]:
    def method(self: StandIn, /, *args: Any, **kwargs: Any) -> Any:
        result = state_of(self).special(name)(*args, **kwargs)
        if name in _CONVERSIONS and isinstance(result, Handle | Deferred):  # Python checks these results' types
            return bool(result) if name == "__bool__" else result.contents(f"{name}()")
        return result

    return method


def _as_record(x: StandIn) -> Any:
    """A real dataclass with the attributes of the stand-in `x`."""
    return state_of(state_of(x).copy()).real


@functools.lru_cache(maxsize=512)
def _mirror(kind: type) -> Any:
    defined = {name: x for base in reversed(kind.__mro__[:-1]) for name, x in vars(base).items()}
    specials = {name: x for name, x in defined.items() if name[:2] == name[-2:] == "__" and name not in _NOT_MIRRORED}
    methods = {name: x and _special_method(name) for name, x in specials.items() if callable(x) or x is None}
    methods.pop("__doc__", None)
    if "__array_priority__" in defined:
        methods["__array_priority__"] = defined["__array_priority__"]
    if hasattr(kind, "__dataclass_fields__"):
        methods["_as_tree"] = _as_record
    return type(f"StandIn[{kind.__name__}]", (StandIn,), {**methods, "__slots__": ()})


def _standing_for(state: Instance) -> Any:
    state.self = object.__new__(_mirror(state.kind))
    object.__setattr__(state.self, "_state", state)
    return state.self


def new_object(recording: Recording, kind: type) -> Any:
    """`object.__new__(kind)`. It gets a stand-in too, so that its operators run rewritten code."""
    if hasattr(kind, "__del__"):
        raise TraceError(f"a {kind.__name__} has a finalizer, which a trace cannot repeat", "Make it outside.")
    real: Any = object.__new__(kind)
    return real if is_fixed(kind) else _standing_for(Instance(recording, real))


@stand_in.register(object)
def _object(real: Any, recording: Recording, ref: Ref) -> Any:
    kind, tape = type(real), recording.tape
    if isinstance(real, Handle):
        raise real.escaped()
    if is_constant(real):
        return recording.pin(ref)
    if package_of(real) == "ge":
        tape.guard("{} is {}", ref, real)
        return real
    if type(name := getattr(real, "__name__", None) if callable(real) else None) is str and _is_global_draw(real, name):
        tape.guard("{} is {}", ref, real)
        return getattr(recording.load_constant(np.random.random.__self__, "np.random"), name)  # type: ignore[attr-defined]
    if (found := stream(real, recording, ref)) is not None:
        return found
    if package_of(real) in OTHER_THREADS and not is_compiled(kind):
        raise refusal(real, ref.path)
    if ref.role is Role.ARGUMENT:
        refuse_foreign_array(real, f"argument {ref.path}")
    tape.guard("type({}) is {}", ref, kind)
    if is_compiled(kind) and callable(real):
        tape.guard("{} is {}", ref, real)
    recording.seen[ref.path] = f"a {kind.__name__}"
    if not (ref.role is Role.ARGUMENT and hasattr(kind, "__dataclass_fields__")):
        ref = Ref(ref.name, real, ref.path)
    return recording.register(ref, _standing_for(Instance(recording, real, ref)), kind)


def _is_global_draw(function: Any, name: str) -> bool:
    """Whether `function` is one of `np.random`'s that act on the global stream without being its methods."""
    return name in ("seed", "get_state", "set_state") and function is getattr(np.random, name)


def _descriptor_loader(make: Callable[..., Any], *parts: str) -> Callable[..., Any]:
    def load(real: Any, recording: Recording, ref: Ref) -> Any:
        if type(real) not in (property, staticmethod, classmethod, functools.cached_property):
            return _object(real, recording, ref)
        recording.tape.guard("{} is {}", ref, real)
        return make(*(getattr(real, name) and recording.load_constant(getattr(real, name), ref.path) for name in parts))

    return load


class _CachedProperty:
    """`functools.cached_property`, without the lock that it has in Python 3.11."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name

    def __get__(self, instance: Any, kind: type) -> Any:
        return self if instance is None else instance.__dict__.setdefault(self._name, self._function(instance))


stand_in.register(property, _descriptor_loader(property, "fget", "fset", "fdel"))
stand_in.register(staticmethod, _descriptor_loader(staticmethod, "__func__"))
stand_in.register(classmethod, _descriptor_loader(classmethod, "__func__"))
stand_in.register(functools.cached_property, _descriptor_loader(_CachedProperty, "func", "attrname"))


class View:
    """The attributes of a real object, a class or a `super()`, read and written as through a stand-in."""

    __slots__ = ("_state",)

    def __init__(self, state: Any) -> None:
        object.__setattr__(self, "_state", state)

    __getattribute__ = StandIn.__getattribute__
    __setattr__ = StandIn.__setattr__
    __delattr__ = StandIn.__delattr__


class Class:
    """The attributes of a class."""

    def __init__(self, recording: Recording, kind: type) -> None:
        self._recording, self._kind = recording, kind

    def get(self, name: str) -> Any:
        recording, kind, meta = self._recording, self._kind, type(self._kind)
        if name == "__dict__":
            return recording.load(recording.tape.compute("vars({})", kind, path=kind.__qualname__))
        is_metaclasses = inspect.isdatadescriptor(inspect.getattr_static(meta, name, None))
        if not is_metaclasses and (found := find(recording, kind.__mro__, name)) is not ABSENT:
            return bind(recording, found, None, kind)
        if not is_fixed(meta) and (found := find(recording, meta.__mro__, name)) is not ABSENT:
            return bind(recording, found, kind, meta)
        return getattr(kind, name)

    def set(self, name: str, value: Any = ABSENT) -> None:
        _class_attributes(self._recording, self._kind).set(name, value)


class Super:
    """The attributes of `super(kind, instance)`."""

    def __init__(self, recording: Recording, kind: type, instance: Any) -> None:
        self._recording, self._instance = recording, None if isinstance(instance, type) else instance
        self._owner = instance if isinstance(instance, type) and issubclass(instance, kind) else instance.__class__
        self._classes = self._owner.__mro__[self._owner.__mro__.index(kind) + 1 :]

    def get(self, name: str) -> Any:
        if (found := find(self._recording, self._classes, name)) is ABSENT:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return bind(self._recording, found, self._instance, self._owner)


def attributes_of(recording: Recording, x: Any) -> Any:
    """What to read and write the attributes of `x` through: `x` itself, unless its class is the user's."""
    kind = type(x)
    if issubclass(kind, type):
        return x if is_fixed(x) or x in recording.local_classes else View(Class(recording, x))
    if is_fixed(kind) or issubclass(kind, StandIn):
        return x
    if is_constant(x):  # an enum's member, say, which outlives the call
        return View(Instance(recording, x, recording.tape.constant(x, kind.__name__)))
    return x if is_compiled(kind) and not issubclass(kind, tuple | dict | list) else View(Instance(recording, x))

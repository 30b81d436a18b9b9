"""Stand-ins for functions and modules. A function's is a copy with rewritten code, and globals and cells of its own."""

from __future__ import annotations

import builtins
import dis
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from ge.errors import Source, TraceError
from ge.ops.core.handle import HOOKS, is_traced
from ge.trace.source.compiling import nested, rewritten
from ge.trace.state.containers import opened
from ge.trace.state.recording import Change, Recording, stand_in
from ge.trace.state.streams import GENERATORS
from ge.trace.state.tape import Ref
from ge.trace.state.values import (
    ABSENT,
    OTHER_THREADS,
    PURE,
    STRUCTURAL,
    is_constant,
    is_fixed,
    is_native,
    is_users,
    package_of,
)

_SINGLE_DISPATCH = functools.singledispatch(id).__code__  # type: ignore[attr-defined]
_CALLED_BY_HOOKS = ("__new__", "__init__", "__call__", "__getattr__", "__setattr__", "__delattr__", "__init_subclass__")
_READ_DIRECTLY = ("__name__", "__package__", "__spec__", "__loader__", "__file__")  # by Python's own machinery


def for_code(recording: Recording, value: Any, code: types.CodeType) -> Any:
    """`value` as `code` should get it. Code that has no source calls no hooks, so its functions come hooked."""
    return value if HOOKS in code.co_names else recording.hooks.hooked(value)


class Namespace(dict[str, Any]):
    """A module's globals, and its own built-ins too. It holds only what the trace has stored."""

    def __init__(self, recording: Recording, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _READ_DIRECTLY if name in real})
        self.update({HOOKS: recording.hooks, "__builtins__": self, "__import__": self._import})
        self["__build_class__"] = self._build_class
        self._recording, self._ref, self.real = recording, recording.tape.constant(real), real
        self._prefix = f"{real.get('__name__')}." if recording.namespaces else ""
        self._own = {*self, "__warningregistry__"}
        self._read: dict[str, Any] = {}
        recording.watchers.append(self._changes)

    def lookup(self, name: str) -> Any:
        """The module's own global, or ABSENT."""
        if name in self:
            return self.get(name)
        if name not in self._read:
            tape, is_there = self._recording.tape, name in self._ref.value
            if is_there:
                self._read[name] = self._recording.load(
                    tape.compute("{}[{}]", self._ref, name, path=self._prefix + name)
                )
            else:
                tape.guard("{} not in {}", name, self._ref)
                self._read[name] = ABSENT
        return self._read[name]

    def __missing__(self, name: str) -> Any:
        value = self.lookup(name)
        return for_code(self._recording, vars(builtins)[name] if value is ABSENT else value, sys._getframe(1).f_code)

    def as_dict(self) -> Any:
        """What `globals()` gives."""
        if self.keys() - self._own:
            raise TraceError("globals() cannot be traced once a global has been set", "Use the names themselves.")
        return types.MappingProxyType(self._recording.load(self._ref))

    def _build_class(self, *args: Any, **kwargs: Any) -> type:
        self._recording.local_classes.add(kind := builtins.__build_class__(*args, **kwargs))
        return kind

    def _import(self, name: str, *args: Any) -> Any:
        module = builtins.__import__(name, self._ref.value, *args[1:]) if args else builtins.__import__(name)
        return self._recording.load_constant(module, name)

    def _changes(self) -> Iterator[Change]:
        for name, value in self.items():
            if name not in self._own and value is not self._read.get(name, ABSENT):
                old = self._ref.value.get(name, ABSENT)
                yield Change("{0}[{1}] = {2}", self._ref, (name, value), self._prefix + name, old, None)


def namespace(recording: Recording, real: dict[str, Any]) -> Namespace:
    if id(real) not in recording.namespaces:
        recording.namespaces[id(real)] = Namespace(recording, real)
    return recording.namespaces[id(real)]


class Module(types.ModuleType):
    """A module, whose attributes are its globals. Those of NumPy and the like are taken to stay as they are."""

    def __init__(self, recording: Recording, real: types.ModuleType) -> None:
        super().__init__(real.__name__)
        super().__setattr__("state", (recording, real))

    def __getattribute__(self, name: str) -> Any:
        recording, real = super().__getattribute__("state")
        is_built_in = (package := real.__name__.partition(".")[0]) in PURE or package in STRUCTURAL or package == "ge"
        value = ABSENT if is_built_in or name.startswith("__") else namespace(recording, vars(real)).lookup(name)
        is_own = not is_built_in and is_users(vars(real).get("__file__") or "")
        if value is ABSENT and is_own and "__getattr__" in vars(real) and not name.startswith("__"):
            value = namespace(recording, vars(real)).lookup("__getattr__")(name)
        if value is ABSENT:
            value = getattr(real, name)
            if name.startswith("__") and name != "__dict__":
                return value
            if not is_constant(value):
                value = recording.load_constant(value, f"{real.__name__}.{name}")
        return for_code(recording, value, frame.f_code) if is_traced(frame := sys._getframe(1)) else value

    def __setattr__(self, name: str, value: Any) -> None:
        recording, real = super().__getattribute__("state")
        namespace(recording, vars(real))[name] = value


@stand_in.register(types.ModuleType)
def _module(real: types.ModuleType, recording: Recording, ref: Ref) -> Module:
    recording.tape.guard("{} is {}", ref, real)
    return recording.register(ref, Module(recording, real))


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _fill_cell(recording: Recording, ref: Ref, cell: types.CellType, code: types.CodeType) -> None:
    tape, old = recording.tape, cell_contents(ref.value)
    template = ("{}({})", cell_contents) if old is ABSENT else ("{}.cell_contents",)
    if (first := recording.load(tape.compute(*template, ref, path=ref.path))) is not ABSENT:
        cell.cell_contents = first = first if ref.path.endswith("__class__") else for_code(recording, first, code)
    source = Source(code.co_filename, code.co_firstlineno, code.co_name)

    def changes() -> Iterator[Change]:
        if (now := cell_contents(cell)) is ABSENT and first is not ABSENT:
            yield Change("del {0}.cell_contents", ref, (), ref.path, ABSENT, source)
        elif now is not first:
            yield Change("{0}.cell_contents = {1}", ref, (now,), ref.path, old, source)

    recording.watchers.append(changes)


@stand_in.register(types.FunctionType)
def _function(real: types.FunctionType, recording: Recording, ref: Ref) -> Any:
    """Its code counts rather than its identity, so a lambda that is made anew for each call compiles once."""
    tape, code = recording.tape, real.__code__
    if HOOKS in real.__globals__:  # the trace has made it
        return real
    if is_native(real) or id(real) in recording.hooks.handled:
        tape.guard("{} is {}", ref, real)
        return real
    if package_of(real) in OTHER_THREADS:
        return functools.partial(_refuse, real)
    if code is _SINGLE_DISPATCH:  # its registry is taken as it is, and the function that it picks is traced
        tape.guard("{} is {}", ref, real)
        return functools.partial(_dispatched, recording.hooks, real)
    if code in recording.plan.history.opaque:
        tape.guard("{} is {}", ref, real)
        return recording.register(ref, recording.hooks.as_host_task(real))
    tape.guard("{0}.__code__ is {1} and {0}.__globals__ is {2}", ref, code, real.__globals__)
    recording.seen[ref.path] = f"the function at {code.co_filename}:{code.co_firstlineno}"
    new_code, cells, unfilled = rewritten(code, real.__globals__), {}, []
    _check_statements(code, is_rewritten=new_code is not code)
    for position, name in enumerate(code.co_freevars):
        path = ref.part(name) if recording.namespaces else name
        cell = tape.compute(f"{{}}.__closure__[{position}]", ref, path=path)
        if not recording.is_loaded(cell.value):
            unfilled.append((cell, recording.register(cell, types.CellType(), (types.CellType, name))))
        cells[name] = recording.load(cell)
    closure = tuple(cells[name] for name in new_code.co_freevars)
    copy = types.FunctionType(new_code, namespace(recording, real.__globals__), real.__name__, None, closure)
    recording.register(ref, copy, code)
    recording.originals.update(zip((new_code, *nested(new_code)), (code, *nested(code)), strict=False))
    copy.__qualname__, copy.__module__, copy.__doc__ = real.__qualname__, real.__module__, real.__doc__
    for cell, shadow in unfilled:
        _fill_cell(recording, cell, shadow, new_code)
    for name in ("__defaults__", "__kwdefaults__"):
        if getattr(real, name):
            setattr(copy, name, opened(recording.load(tape.compute(f"{{}}.{name}", ref, path=ref.part(name)))))
    _copy_attributes(recording, ref, copy)
    return copy


def _refuse(function: Any, /, *args: Any, **kwargs: Any) -> None:
    raise TraceError(f"{function.__module__}.{function.__qualname__} cannot be traced", "Call it outside the function.")


def _check_statements(code: types.CodeType, is_rewritten: bool) -> None:
    """Refuse the two statements that neither a stand-in nor a hook would see."""
    used = {dis.opname[opcode] for each in (code, *nested(code)) for opcode in each.co_code[::2]}
    source = Source(code.co_filename, code.co_firstlineno, code.co_name)
    if "DELETE_GLOBAL" in used:
        raise TraceError("deleting a global cannot be traced", "Set it to None.", source)
    if "MATCH_CLASS" in used and not is_rewritten:
        raise TraceError("a class pattern cannot be traced without the source", "Use isinstance().", source)


def named_globals(function: Any) -> dict[str, Any]:
    """The globals whose names appear in the code of `function`."""
    names = (name for code in (function.__code__, *nested(function.__code__)) for name in code.co_names)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def guard_special_methods(recording: Recording, kind: type) -> None:
    """Guard what the special methods of the user's subclass of a built-in read. Python calls those as they are."""
    if is_fixed(kind) or kind in recording.checked:
        return
    recording.checked.add(kind)
    for name, method in (item for base in kind.__mro__ if not is_fixed(base) for item in vars(base).items()):
        if name[:2] == name[-2:] == "__" and name not in _CALLED_BY_HOOKS:
            _guard_untraced(recording, method, f"{kind.__name__}.{name}")


def _untraceable(title: str, used: str) -> TraceError:
    cause = f"{title} uses {used}, and such a method of a built-in's subclass cannot be traced into"
    return TraceError(cause, "Make the class a plain one or a dataclass.")


def _guard_untraced(recording: Recording, function: Any, title: str) -> None:
    if (
        type(function) is not types.FunctionType
        or not is_users(function.__code__.co_filename)
        or HOOKS in function.__globals__
    ):
        return
    if function in recording.checked:
        return
    recording.checked.add(function)
    if effects := {"print", "random"}.intersection(function.__code__.co_names):
        raise _untraceable(title, min(effects))
    tape, cells = recording.tape, zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    refs = [tape.compute("{}[{}]", function.__globals__, name, path=name) for name in named_globals(function)]
    for ref in (*refs, *(tape.compute("{}({})", cell_contents, cell, path=name) for name, cell in cells)):
        if is_constant(ref.value):
            recording.pin(ref)
        elif isinstance(ref.value, types.FunctionType | types.ModuleType):
            tape.guard("{} is {}", ref, ref.value)
            _guard_untraced(recording, ref.value, title)
        else:
            raise _untraceable(title, ref.path)


def _dispatched(hooks: Any, function: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return hooks.callee(function.dispatch(hooks.owner(x).__class__))(x, *args, **kwargs)


def _copy_attributes(recording: Recording, ref: Ref, copy: Callable[..., Any]) -> None:
    """Python reads and writes a function's attributes in its dict's own storage, so they cannot be read on demand."""
    if vars(ref.value):
        copy.__dict__ = opened(recording.load(recording.tape.compute("{}.__dict__", ref, path=ref.path)))
        return
    recording.tape.guard("not {}.__dict__", ref)
    stores = vars(copy).items()
    recording.watchers.append(
        lambda: (Change("setattr({0}, {1}, {2})", ref, item, ref.part(item[0]), ABSENT, None) for item in stores)
    )


@stand_in.register(types.MethodType)
def _method(real: types.MethodType, recording: Recording, ref: Ref) -> Any:
    tape = recording.tape
    tape.guard("type({}) is {}", ref, types.MethodType)
    instance = recording.load(
        tape.compute("{}.__self__", ref, path=ref.part("self") if recording.namespaces else "self")
    )
    if isinstance(real.__self__, GENERATORS):
        tape.guard("{}.__func__ is {}", ref, real.__func__)
        return getattr(instance, real.__name__)
    return types.MethodType(recording.load(tape.compute("{}.__func__", ref, path=ref.path)), instance)


@stand_in.register(types.BuiltinMethodType)
@stand_in.register(types.MethodWrapperType)
def _built_in_method(real: Any, recording: Recording, ref: Ref) -> Any:
    if is_constant(real):
        return recording.pin(ref)
    recording.tape.guard("type({0}) is {1} and {0}.__name__ == {2}", ref, type(real), real.__name__)
    return getattr(recording.load(recording.tape.compute("{}.__self__", ref, path=ref.part("self"))), real.__name__)


@stand_in.register(functools.partial)
def _partial(real: functools.partial[Any], recording: Recording, ref: Ref) -> Any:
    recording.tape.guard("type({}) is {}", ref, type(real))
    parts = (recording.tape.compute(f"{{}}.{name}", ref, path=ref.part(name)) for name in ("func", "args", "keywords"))
    function, args, keywords = map(recording.load, parts)
    return recording.register(ref, functools.partial(recording.hooks.hooked(function), *args, **keywords))

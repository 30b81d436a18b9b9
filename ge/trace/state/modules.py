"""Stand-ins for modules, and for the globals of traced functions."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Iterator
from typing import Any

from ge.errors import TraceError
from ge.ops.core.handle import HOOKS, is_traced
from ge.trace.state.recording import Change, Recording, stand_in
from ge.trace.state.tape import Ref
from ge.trace.state.values import ABSENT, PURE, STRUCTURAL, is_constant, is_users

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
        recording.holders.append(self)

    def lookup(self, name: str) -> Any:
        """The module's own global, or ABSENT."""
        return self.get(name) if name in self else self.original(name)

    def known(self) -> dict[str, Any]:
        """What the trace has read or written, as it is now."""
        return self._read | {name: value for name, value in self.items() if name not in self._own}

    def set(self, name: str, value: Any) -> None:
        if value is self._read.get(name, ABSENT):
            self.pop(name, None)
        else:
            self[name] = value

    def original(self, name: str) -> Any:
        """The global as it was before the call, or ABSENT."""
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

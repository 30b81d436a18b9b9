"""A function's parameters, what `jit` was told about them, and the stand-ins for one call's arguments."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.graph import TensorType
from ge.ops.core import Tensor
from ge.support.log import log
from ge.trace import trees
from ge.trace.state.recording import Feed, Recording, stand_in
from ge.trace.state.scalars import is_number
from ge.trace.state.tape import Ref, Role

MAX_DECIDING_ELEMENTS = 64  # of an argument that may be specialised by value
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ANY_CALL = inspect.signature(lambda *args, **kwargs: None)


def _listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, Iterable) and not isinstance(x, str) else [x]


def _is_within(name: str, path: str) -> bool:
    return name == path or name.startswith(f"{path}.")


class Parameters:
    """A function's parameters, and what `jit` was told about them."""

    def __init__(
        self,
        function: Callable[..., Any],
        is_always_frozen: bool,
        static_argnums: Any,
        static_argnames: Any,
        donate_argnums: Any,
        dynamic: Any,
    ) -> None:
        self.is_always_frozen = is_always_frozen  # as it is if options change the graph's inputs or outputs
        self.is_method = False
        self._is_wrapper = hasattr(function, "__wrapped__")  # it may take other arguments than its signature says
        self.function_name = getattr(function, "__name__", type(function).__name__)
        try:
            self.signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            self.signature = _ANY_CALL
        parameters = self.signature.parameters.values()
        self.positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self.rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.static = {*map(self._numbered, _listed(static_argnums)), *map(self._named, _listed(static_argnames))}
        if parts := sorted(name for name in _listed(static_argnames) if "." in name):
            raise ArgumentError(f"{parts[0]} is only part of an argument", "Pass static values as arguments apart.")
        self.donated = set(map(self._numbered, _listed(donate_argnums)))
        self.dynamic = self._parse_dynamic(dynamic or {})
        if both := self.static & (self.donated | self.dynamic.keys()):
            raise ArgumentError(f"the static argument {min(both)} cannot also be donated or dynamic", "List it once.")

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raise unless the function takes these arguments."""
        try:
            self._is_wrapper or self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.function_name}: {error}", f"It takes {self.signature}.") from None

    def normalised(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same call, with as many arguments as possible given by position."""
        for name in () if self._is_wrapper else self.positional[len(args) :]:
            if name not in kwargs or self.signature.parameters[name].kind is inspect.Parameter.POSITIONAL_ONLY:
                break
            args += (kwargs.pop(name),)
        return args, kwargs

    def name_at(self, position: int) -> str:
        extra = position - len(self.positional)
        return self.positional[position] if extra < 0 else f"{self.rest}.{extra}"

    def _numbered(self, position: Any) -> str:
        count = len(self.positional)
        if not isinstance(position, int) or not (position >= 0 if self.rest else -count <= position < count):
            raise ArgumentError(
                f"{self.function_name} has no argument number {position!r}", f"It takes {self.signature}."
            )
        return self.name_at(position if position >= 0 else position + count)

    def _named(self, name: Any) -> str:
        if not isinstance(name, str) or not (
            name.partition(".")[0] in self.signature.parameters or self._takes_any_name
        ):
            raise ArgumentError(f"{self.function_name} has no argument {name!r}", f"It takes {self.signature}.")
        return name

    def _parse_dynamic(self, dynamic: Any) -> dict[str, Mapping[int, str]]:
        def is_well_formed(axes: Any) -> bool:
            return isinstance(axes, Mapping) and all(
                isinstance(axis, int) and isinstance(size, str) and size.isidentifier() for axis, size in axes.items()
            )

        if not isinstance(dynamic, Mapping) or not all(map(is_well_formed, dynamic.values())):
            raise ArgumentError(f"dynamic={dynamic!r} is malformed", 'Write {"x": {0: "batch"}}, with plain names.')
        return {self._named(name): dict(axes) for name, axes in dynamic.items()}

    def dynamic_axes(self, leaf_name: str) -> Mapping[int, str]:
        """The symbolic axes that were given for a leaf, or else for the nearest container of it."""
        while leaf_name and leaf_name not in self.dynamic:
            leaf_name = leaf_name.rpartition(".")[0]
        return self.dynamic.get(leaf_name, {})

    def is_donated(self, path: str) -> bool:
        return any(_is_within(path, stem) for stem in self.donated)

    def _role(self, name: str) -> Role:
        return (
            Role.STATIC
            if name in self.static
            else Role.STATE
            if self.is_method and name == self.name_at(0)
            else Role.ARGUMENT
        )

    def load(self, recording: Recording) -> tuple[list[Any], dict[str, Any]]:
        """The stand-ins for the arguments of the call that is being recorded."""
        tape, recording.declared = recording.tape, self.dynamic_axes
        args, kwargs = tape.args, tape.kwargs
        keywords = ("tuple({1}) == {2}", tuple(kwargs.value)) if kwargs.value else ("not {1}",)
        tape.guard(f"len({{0}}) == {len(args.value)} and {keywords[0]}", args, kwargs, *keywords[1:])

        def argument(name: str, template: str, *operands: Any) -> Any:
            ref = tape.compute(template, *operands, path=name, role=self._role(name))
            self._check_dynamic(name, ref.value)
            return (
                self._flattened(recording, ref)
                if recording.plan.is_frozen and ref.role is Role.ARGUMENT
                else recording.load(ref)
            )

        positional = [argument(self.name_at(k), f"{{}}[{k}]", args) for k in range(len(args.value))]
        return positional, {name: argument(name, "{}[{}]", kwargs, name) for name in kwargs.value}

    def _check_dynamic(self, name: str, value: Any) -> None:
        for path in (path for path in self.dynamic if path != name and _is_within(path, name)):
            parts = trees.leaf_names(trees.flatten(value)[1], name)
            if not any(_is_within(part, path) for part in parts):
                log.warning("there is no %s to make dynamic: %s holds %s", path, name, reprlib.repr(parts))

    def _flattened(self, recording: Recording, ref: Ref) -> Any:
        """A copy of an argument, in which every array and number is an input, whether the function reads it or not."""
        tape = recording.tape
        parts = tape.compute("{}({})", trees.flatten, ref)
        tape.guard("{}[1] == {}", parts, structure := parts.value[1])
        names = enumerate(trees.leaf_names(structure, ref.path))
        leaves = (tape.compute(f"{{}}[0][{k}]", parts, path=name, role=ref.role) for k, name in names)
        return structure.unflatten([self._input(recording, leaf) for leaf in leaves])

    def _input(self, recording: Recording, ref: Ref) -> Any:
        x = ref.value
        if isinstance(x, np.ndarray):
            tensor = stand_in(x, recording, ref)  # an input of its own, even if the same array is passed twice
            if isinstance(tensor, Tensor):
                tensor.read_only = (
                    None if self.is_donated(ref.path) else f"a model cannot write to its input {ref.path}"
                )
            return tensor
        if not is_number(x) or ref.path in recording.plan.pinned:
            return recording.load(ref)
        recording.tape.guard("type({}) is {}", ref, type(x))
        value = recording.feed(TensorType(np.asarray(x).dtype, ()), Feed(ref, frozenset([ref.path]), is_data=True))
        return Tensor(recording, value, weak=not isinstance(x, np.generic))

    def template(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Callable[[Mapping[str, int]], tuple[Any, Any]]:
        """A function that gives arguments like these for other symbolic sizes. It keeps no large array alive."""

        def blank(name: str, x: Any) -> Callable[[Mapping[str, int]], Any]:
            if self._role(name) is not Role.ARGUMENT:
                return lambda sizes: x
            leaves, structure = trees.flatten(x)
            makers = [self._maker(*pair) for pair in zip(trees.leaf_names(structure, name), leaves, strict=True)]
            return lambda sizes: structure.unflatten(make(sizes) for make in makers)

        positional = [blank(self.name_at(position), x) for position, x in enumerate(args)]
        named = {name: blank(name, x) for name, x in kwargs.items()}
        return lambda sizes: (tuple(make(sizes) for make in positional), {k: make(sizes) for k, make in named.items()})

    def _maker(self, path: str, leaf: Any) -> Callable[[Mapping[str, int]], Any]:
        axes = self.dynamic_axes(path)
        if not isinstance(leaf, np.ndarray) or (leaf.size <= MAX_DECIDING_ELEMENTS and not axes):
            kept = leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            return lambda sizes: kept
        shape, dtype = list(leaf.shape), leaf.dtype
        for axis, name in axes.items():
            shape[axis] = name
        return lambda sizes: np.zeros([sizes.get(size, size) for size in shape], dtype)

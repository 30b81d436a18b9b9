"""One call's arguments: named after their parameters, and split into static ones and flat lists of arrays."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge.errors import ArgumentError, AxisError, DTypeError, RangeError
from ge.graph import Dim, Symbol, TensorType
from ge.graph.dtypes import ALL, as_dtype
from ge.graph.subclasses import plain_array, refuse_foreign_array
from ge.ops.core import Handle
from ge.support.log import log
from ge.trace import trees
from ge.trace.static import static_key

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ANY_CALL = inspect.signature(lambda *args, **kwargs: None)


def _listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, Iterable) and not isinstance(x, str) else [x]


def _is_within(name: str, path: str) -> bool:
    return name == path or name.startswith(f"{path}.")


class Parameters:
    """A function's parameters, and what `jit` was told about them."""

    def __init__(
        self, function: Callable[..., Any], static_argnums: Any, static_argnames: Any, donate_argnums: Any, dynamic: Any
    ) -> None:
        self.function_name = getattr(function, "__name__", type(function).__name__)
        try:
            self.signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            self.signature = _ANY_CALL
        parameters = self.signature.parameters.values()
        self.positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self.rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.required_count = 0 if hasattr(function, "__wrapped__") else len(required)  # a wrapper may supply some
        self._takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.static = {*map(self._numbered, _listed(static_argnums)), *map(self._named, _listed(static_argnames))}
        if parts := sorted(name for name in _listed(static_argnames) if "." in name):
            raise ArgumentError(f"{parts[0]} is only part of an argument", "Pass static values as arguments apart.")
        self.donated = set(map(self._numbered, _listed(donate_argnums)))
        self.dynamic = self._parse_dynamic(dynamic or {})
        if both := self.static & (self.donated | self.dynamic.keys()):
            raise ArgumentError(f"the static argument {min(both)} cannot also be donated or dynamic", "List it once.")

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.function_name}: {error}", f"It takes {self.signature}.") from None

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


def is_number(x: object) -> bool:
    return type(x) in (bool, int, float)


class Input(NamedTuple):
    name: str
    type: TensorType
    kind: Any  # ndarray, np.generic for a NumPy scalar, or the type of a Python number
    is_donated: bool

    def __str__(self) -> str:
        if self.kind is np.ndarray:
            return str(self.type)
        return f"a scalar {self.type}" if self.kind is np.generic else f"a Python {self.kind.__name__}"


class Call:
    def __init__(self, parameters: Parameters, args: Sequence[Any], kwargs: Mapping[str, Any], is_method: bool) -> None:
        self.parameters = parameters
        if kwargs or not parameters.required_count <= len(args) <= len(parameters.positional):
            bound = parameters.bind(args, kwargs)
            args, kwargs = bound.args, bound.kwargs
        self._positional_count = len(args)
        self.arguments = {parameters.name_at(position): x for position, x in enumerate(args)} | dict(kwargs)
        static = parameters.static | {parameters.name_at(0)} if is_method else parameters.static
        self.static = {name: static_key(x) for name, x in self.arguments.items() if name in static}
        self._traced = [name for name in self.arguments if name not in static]
        self.leaves, self.structure = trees.flatten([self.arguments[name] for name in self._traced])
        for position, leaf in enumerate(self.leaves):
            if type(leaf) is not np.ndarray or leaf.dtype not in ALL:
                self.leaves[position] = self._as_leaf(leaf, position)

    @property
    def names(self) -> list[str]:
        children = zip(self._traced, self.structure.children(), strict=True)
        return [name for stem, child in children for name in trees.leaf_names(child, stem)]

    def _as_leaf(self, x: Any, position: int) -> Any:
        if isinstance(x, Handle):
            raise x.escaped()
        if type(x) is int and not -(2**63) <= x < 2**63:
            raise RangeError(f"argument {self.names[position]} does not fit int64", "List it in static_argnums.")
        if is_number(x) or (isinstance(x, np.generic) and x.dtype in ALL):
            return x
        if not hasattr(x, "__array__") or isinstance(x, type):
            raise ArgumentError(
                f"argument {self.names[position]} of {self.parameters.function_name} is a {type(x).__name__}",
                "Pass arrays and numbers, in dicts, lists, tuples or dataclasses, or list it in static_argnums.",
            )
        try:
            refuse_foreign_array(x, "it")
            array = plain_array(x, "it")
            return array.astype(as_dtype(array.dtype), copy=False)
        except (ArgumentError, DTypeError) as error:
            error.subject = f"argument {self.names[position]}"
            raise

    @property
    def form(self) -> Hashable:
        """A key for everything about the call but its leaves."""
        return tuple(self.arguments), tuple(self.static.values()), self.structure

    def inputs(self) -> tuple[Input, ...]:
        result, names = [], self.names
        for path in self.parameters.dynamic:
            stem = path.partition(".")[0]
            parts = [name for name in names if _is_within(name, stem)]
            if parts and not any(_is_within(name, path) for name in parts):
                log.warning("there is no %s to make dynamic: %s holds %s", path, stem, reprlib.repr(parts))
        for name, leaf in zip(names, self.leaves, strict=True):
            array = np.asarray(leaf)
            shape: list[Dim] = list(array.shape)
            for axis, size in self.parameters.dynamic_axes(name).items():
                if not -array.ndim <= axis < array.ndim:
                    raise AxisError(
                        f"argument {name} has no axis {axis} to make dynamic", f"Its shape is {array.shape}."
                    )
                shape[axis] = Symbol(size)
            is_donated = any(_is_within(name, stem) for stem in self.parameters.donated)
            kind = np.generic if isinstance(leaf, np.generic) else type(leaf)
            result.append(Input(name, TensorType(as_dtype(array.dtype), tuple(shape)), kind, is_donated))
        return tuple(result)

    def template(self) -> Callable[[Callable[..., Any], Sequence[Any]], Any]:
        """A function that repeats this call with other leaves. It keeps none of this call's alive."""
        fixed = {name: self.arguments[name] if name in self.static else None for name in self.arguments}
        traced, structure, count = self._traced, self.structure, self._positional_count

        def repeat(function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
            named = list((fixed | dict(zip(traced, structure.unflatten(leaves), strict=True))).items())
            return function(*(x for _, x in named[:count]), **dict(named[count:]))

        return repeat

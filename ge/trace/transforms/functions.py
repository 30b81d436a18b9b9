"""What a transformation returns: a function that is traced along within a trace, and compiled anywhere else."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError, TraceError
from ge.graph.dtypes import INEXACT
from ge.ops.core import Handle, Tensor, current
from ge.options import Options
from ge.trace import trees
from ge.trace.jit import Jitted
from ge.trace.outputs import own_tensor
from ge.trace.state.recording import Recording, stand_in
from ge.trace.state.tape import Ref
from ge.trace.state.values import Sealed
from ge.trace.tracing import Request

_MOST_COMPILED = 256  # kinds of transformed function whose code is kept


class _Compiled(Jitted):
    """Compiles calls of transformed functions, which have no plain form to fall back on."""

    def __init__(self, name: str) -> None:
        def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        apply.__name__ = name
        settings = {"static_argnums": (), "static_argnames": (), "donate_argnums": (), "dynamic": None}
        super().__init__(apply, settings, Options())

    def _call_plainly(self, request: Request, error: Any) -> Any:
        raise error


@functools.lru_cache(_MOST_COMPILED)
def compiled(name: str, kind: Hashable) -> Jitted:
    """What compiles the calls of one kind of function. So a `grad(f)` that is made anew for each call compiles once."""
    return _Compiled(name)


def _kind(function: Any) -> Any:
    if isinstance(function, Transformed):
        return function.transformation, repr(function.options), _kind(function.function)
    if isinstance(function, Sealed):
        return function
    inner = getattr(function, "__func__", None) or getattr(function, "func", None)
    return _kind(inner) if inner else getattr(inspect.unwrap(function), "__code__", type(function))


class Transformed:
    """`transformation(function, args, kwargs, **options)`, as a function of the arguments."""

    def __init__(self, transformation: Callable[..., Any], function: Any, /, **options: Any) -> None:
        name = transformation.__name__.lstrip("_")
        if not callable(function):
            raise ArgumentError(f"ge.{name} takes a function, not a {type(function).__name__}")
        self.transformation, self.function, self.options = transformation, function, options
        self.__name__ = self.__qualname__ = f"{name}({getattr(function, '__name__', type(function).__name__)})"

    @property
    def __wrapped__(self) -> Any:
        return self.function

    @functools.cached_property
    def _compiled(self) -> Jitted:
        return compiled(self.__name__, _kind(self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = current() or next((x.home() for x in args if isinstance(x, Handle)), None)
        if scope is None:
            return self._compiled(self, *args, **kwargs)
        with scope:
            return self.transformation(self.function, args, kwargs, **self.options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> Any:
        return functools.partial(type(self), **self.options), (self.transformation, self.function)

    def __repr__(self) -> str:
        return f"<ge.{self.__name__}>"


@stand_in.register(Transformed)
def _transformed(real: Transformed, recording: Recording, ref: Ref) -> Any:
    tape = recording.tape
    test = "type({0}) is {1} and {0}.transformation is {2} and {0}.options == {3}"
    tape.guard(test, ref, type(real), real.transformation, real.options)
    function = recording.load(tape.compute("{}.function", ref, path=ref.path))
    return recording.register(ref, type(real)(real.transformation, function, **real.options))


@dataclass
class Leaves:
    """The arrays and numbers in some nested values, as tensors, each with its name for errors."""

    tensors: list[Tensor]
    names: list[str]
    structure: trees.Structure

    @classmethod
    def of(cls, tree: Any, stems: str | Sequence[str]) -> Leaves:
        """With several `stems`, `tree` is a tuple that has an item for each."""
        leaves, structure = trees.flatten(tree)
        parts = [(structure, stems)] if isinstance(stems, str) else zip(structure.children(), stems, strict=True)
        names = [name for part, stem in parts for name in trees.leaf_names(part, stem)]
        return cls(list(map(as_leaf, leaves, names)), names, structure)

    def require_inexact(self, transformation: str) -> Leaves:
        for x, name in zip(self.tensors, self.names, strict=True):
            if x.dtype not in INEXACT:
                kind = "an int" if x.weak else f"of {x.dtype}"
                raise DTypeError(
                    f"{transformation} cannot differentiate in {name}, which is {kind}", "Make it a float."
                )
        return self

    def with_values(self, values: Sequence[Tensor], are_numbers: bool = False) -> Any:
        """The same nesting of other tensors. Each is an array if its model is."""
        return self.structure.unflatten(
            resembling(x, model, are_numbers) for x, model in zip(values, self.tensors, strict=True)
        )


def as_leaf(x: Any, name: str) -> Tensor:
    if isinstance(x, Tensor):
        return x
    tensor = own_tensor(np.asarray(x) if type(x) in (float, complex) else x, name).detached()
    tensor.weak, tensor.is_0d_array = type(x) in (bool, int, float, complex), isinstance(x, np.ndarray)
    return tensor


def resembling(x: Tensor, model: Tensor, may_be_number: bool = False) -> Tensor:
    copy = Tensor(x.scope, x.value, model.weak and may_be_number and not x.ndim)
    copy.is_0d_array, copy.is_dense = model.is_array, True
    return copy


def argument_names(function: Any, count: int) -> list[str]:
    """Those of the first `count` positional arguments."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError, TraceError):
        parameters = ()  # type: ignore[assignment]
    names = [item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
    return [f"argument {names[k] if k < len(names) else k}" for k in range(count)]

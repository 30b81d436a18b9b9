"""Registering an implementation under NumPy's own signature, so that no argument is ever dropped unnoticed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar

import numpy as np

from ge.errors import ArgumentError, GEError, ShapeError
from ge.ops.core import Tensor, guards
from ge.ops.core.handle import FUNCTIONS, MissingFunctionError, function_name
from ge.ops.core.tensor import METHODS
from ge.ops.library.promotion import as_target, store

F = TypeVar("F", bound=Callable[..., Any])

# What NumPy returns: a new array, or a scalar at rank 0; a new array at any rank; a new array in C order;
# or something that may share memory with an argument, which the implementation has then linked.
Returns = Literal["value", "array", "dense", "alias"]

_NO_EFFECT = {"subok": (True, False), "device": (None, "cpu")}


def unsupported(name: str, what: str, remedy: str = "Leave it out, or call the function outside.") -> GEError:
    return MissingFunctionError(f"{name} cannot be traced with {what}", remedy)


def if_present(*names: str) -> list[Any]:
    """Those of NumPy's functions, such as "linalg.vecdot", that the installed release has."""
    root: Any = np
    found = (functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), root) for name in names)
    return [function for function in found if function is not None]


def _numpy_signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # functions written in C have none before NumPy 2.4
        return None


def _is_among(value: Any, choices: Collection[Any]) -> bool:
    return any(value is choice or (type(value) in (str, int) and value == choice) for choice in choices)


def _fresh(result: Any, returns: Returns) -> Any:
    if isinstance(result, list | tuple):
        return getattr(type(result), "_make", type(result))(_fresh(item, returns) for item in result)
    if isinstance(result, Tensor):
        order, result = result.order, result.detached()
        result.is_0d_array, result.is_dense = returns != "value", returns == "dense"
        result.order = None if returns == "dense" else order
    return result


def adapt(
    implementation: Callable[..., Any],
    name: str,
    numpy_function: Any = None,
    returns: Returns = "value",
    ignored: Collection[str] = (),
) -> Callable[..., Any]:
    """`implementation`, called as `numpy_function` is. See `implements`."""

    @functools.cache
    def signatures() -> tuple[inspect.Signature, inspect.Signature]:
        own = inspect.signature(implementation)
        return own, (numpy_function and _numpy_signature(numpy_function)) or own

    @functools.cache
    def takes_any() -> bool:
        return any(item.kind is item.VAR_KEYWORD for item in signatures()[0].parameters.values())

    def call(*args: Any, **kwargs: Any) -> Any:
        own, public = signatures()
        extra = {key: kwargs.pop(key) for key in list(kwargs) if key not in public.parameters}
        try:
            given = public.bind(*args, **kwargs).arguments | extra
        except TypeError as error:
            raise ArgumentError(f"{name}: {error}", "Call it as in NumPy.") from None
        out = given.pop("out", None)
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for key, value in given.items():
            declared = public.parameters.get(key)
            if declared and declared.kind is declared.VAR_POSITIONAL:
                positional = [*keywords.values(), *value]
                keywords.clear()
            elif type(value).__name__ == "_NoValueType" or key in ignored:
                continue
            elif key in own.parameters or (takes_any() and declared):
                keywords[key] = value
            elif not _is_among(value, _NO_EFFECT.get(key, [declared.default] if declared else [])):
                raise unsupported(name, f"{key}=")
        result = implementation(*positional, **keywords)
        if out is not None:
            return _deliver(name, result, out[0] if isinstance(out, tuple) else out)
        return result if returns == "alias" else _fresh(result, returns)

    return call


def _deliver(name: str, result: Tensor, out: Any) -> Tensor:
    out = as_target(out)
    if result.dtype != out.dtype:  # each function has its own rule on the dtype that it then computes in
        raise unsupported(name, f"an out= of {out.dtype} for a result of {result.dtype}", "Write out[...] = result.")
    if result.ndim != out.ndim:
        raise ShapeError(f"{name} gives {result.value.type}, but out= is {out.value.type}", "Match the shapes.")
    guards.require_shape(result.dims, out.dims, f"{name} gives {result.value.type}, but out= is {out.value.type}")
    return store(out, result)


def implements(
    *functions: Any,
    method: str | None = None,
    returns: Returns = "value",
    ignored: Collection[str] = (),
    own_signature: bool = False,
) -> Callable[[F], F]:
    """Trace NumPy's `functions`, and the array method that takes the same arguments, with the decorated function.

    It declares, by NumPy's names, the parameters that it supports. `out=` is seen to here. Any other must have its
    default, or be `ignored` as having no bearing on the result.
    """

    def register(implementation: F) -> F:
        for function in functions:
            source = None if own_signature else function
            FUNCTIONS[function] = adapt(implementation, function_name(function), source, returns, ignored)
        if method:
            source = functions[0] if functions and not own_signature else None
            METHODS[method] = adapt(implementation, f".{method}()", source, returns, ignored)
        return implementation

    return register

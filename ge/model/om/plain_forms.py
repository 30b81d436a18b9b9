"""Sizes, source lines and error classes as JSON, for the graph and the program alike."""

from __future__ import annotations

import functools
import ntpath
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ge import errors
from ge.errors import GEError, Source
from ge.graph import Dim, DType, Expr, Symbol, TensorType, dims
from ge.model.om.manifest import known

OPERATORS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": dims.floordiv,
    "%": dims.mod,
    "min": dims.minimum,
    "max": dims.maximum,
}


def encode_dim(dim: Dim) -> Any:
    """A number, a name, or a list of an operator and its operands."""
    if not isinstance(dim, Expr):
        return int(dim)
    if isinstance(dim, Symbol):
        return dim.name
    if isinstance(dim, dims.Call):
        return [dim.operator, encode_dim(dim.left), encode_dim(dim.right)]
    return ["+", *(["*", factor, *map(encode_dim, atoms)] if atoms else factor for atoms, factor in dim.terms)]


def decode_dim(form: Any) -> Dim:
    size = _as_tuples(form)
    return size if isinstance(size, int) else _expression(size)


def _as_tuples(form: Any) -> Any:
    """A stored size, checked and made hashable."""
    if type(form) is str or (type(form) is int and abs(form) < 2**256):
        return form
    if type(form) is not list or len(form) < 2:
        raise ValueError(f"{form!r:.60} is not a size")
    return known(OPERATORS, form[0], "operator"), *map(_as_tuples, form[1:])


@functools.lru_cache(maxsize=1 << 12)
def _expression(form: Any) -> Dim:
    if isinstance(form, tuple):
        return functools.reduce(form[0], map(_expression, form[1:]))
    return Symbol(form) if isinstance(form, str) else form


def encode_source(source: Source | None) -> Source | None:
    """Keep only the file's base name, so that nothing tells of the machine that saved it."""
    return source and source._replace(file=ntpath.basename(source.file))


def encode_error(error: type[GEError]) -> str:
    """The name of its nearest base class in `ge.errors`."""
    return next(base.__name__ for base in error.__mro__ if getattr(errors, base.__name__, None) is base)


def decode_error(name: str) -> type[GEError]:
    """The error class of this name, or `GEError` for one from a later release."""
    error = getattr(errors, name, None)
    return error if isinstance(error, type) and issubclass(error, GEError) else GEError


def encode_type(tensor_type: TensorType) -> tuple[DType, list[Any]]:
    return tensor_type.dtype, list(map(encode_dim, tensor_type.shape))


def decode_type(form: tuple[DType, Sequence[Any]]) -> TensorType:
    return TensorType(form[0], tuple(map(decode_dim, form[1])))

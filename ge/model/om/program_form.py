"""A `Program` as JSON: the cache part of an `.om` file. Only the release that wrote it reads it, so it mirrors ours."""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ge.device import host
from ge.device.runtime.program import Program
from ge.errors import GEError, Source
from ge.graph import Array, Expr
from ge.graph.dtypes import U8
from ge.model.om import derived, manifest, plain_forms
from ge.model.om.arrays import ArrayReader, ArrayWriter
from ge.model.om.manifest import Json
from ge.support import fingerprints

# What decides a program from a graph of GE ops, stores it, or runs it.
_SOURCES = (
    *("codegen", "device", "graph", "host_functions", "model", "ops", "passes", "compiler"),
    *("errors", "options", "support/llvmlite_internals"),
)


def tag() -> Json:
    """What must be the same where a program was compiled and where it runs.

    NumPy's version is not: the code reads only an array's data pointer, which NumPy 1 and 2 keep in one place.
    """
    return {"target": host.target().tag, "compiler": fingerprints.of(_SOURCES)}


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _fields(record: Any) -> list[Any]:
    return list(record) if isinstance(record, tuple) else [getattr(record, f.name) for f in dataclasses.fields(record)]


def encode(program: Program, arrays: ArrayWriter, external: bool) -> Json:
    """The program as JSON, with tuples as lists. Anything else that JSON lacks is `{its kind: its contents}`."""
    derivations = derived.find(program.constants.values())

    def form(x: Any) -> Any:
        kind = type(x)
        if x is None or kind in (bool, int, float, str):
            return x
        if kind is tuple:
            return list(map(form, x))
        if isinstance(x, Source):
            return {"source": plain_forms.encode_source(x)}
        if isinstance(x, enum.Enum) or _is_record(kind):
            fields = [x.value] if isinstance(x, enum.Enum) else _fields(x)
            return {f"{kind.__module__}:{kind.__name__}": list(map(form, fields))}
        if isinstance(x, Mapping):
            return {"dict": [[form(key), form(value)] for key, value in x.items()]}
        if isinstance(x, list | set | frozenset):
            return {kind.__name__: list(map(form, x))}
        if isinstance(x, Expr):
            return {"size": plain_forms.encode_dim(x)}
        if isinstance(x, np.dtype):
            return {"dtype": x.name}
        if derivation := derivations.get(id(x)):
            return {"derived": [arrays.add(derivation.source, external), derivation.tile]}
        if isinstance(x, np.ndarray):
            return {"array": arrays.add(x, external)}
        if isinstance(x, np.generic):
            return {"scalar": arrays.add(np.asarray(x))}
        if isinstance(x, bytes):
            return {"bytes": arrays.add(np.frombuffer(x, U8))}
        if isinstance(x, type) and issubclass(x, GEError):
            return {"error": plain_forms.encode_error(x)}
        raise TypeError(f"a program cannot hold a {kind.__name__}")

    # The packings' sources are the graph's weights, which the durable part describes.
    return form(dataclasses.replace(program, packings={}))


def _constructor(name: str) -> Callable[..., Any]:
    module, _, title = name.partition(":")
    kind = getattr(sys.modules[module], title)
    if not kind.__module__.startswith("ge.") or not (_is_record(kind) or issubclass(kind, enum.Enum)):
        raise ValueError(f"a program cannot hold a {name}")
    return kind


def decode(program: Json, arrays: ArrayReader) -> Program:
    def value(form: Any) -> Any:
        if type(form) is list:
            return tuple([item if type(item) is int else value(item) for item in form])
        if type(form) is not dict:
            return form
        ((kind, content),) = form.items()
        return kinds[kind](content) if kind in kinds else _constructor(kind)(*value(content))

    def array(form: Json) -> Array:
        return arrays.get(manifest.checked(form, manifest.Array))

    def worked_out(content: Any) -> Array:
        source, tile = content
        return arrays.once(repr(content), derived.Derivation(array(source), tile).result)

    kinds: Mapping[str, Callable[[Any], Any]] = {
        "source": lambda content: Source(*content),
        "dict": lambda content: dict(value(content)),
        "list": lambda content: list(value(content)),
        "set": lambda content: set(value(content)),
        "frozenset": lambda content: frozenset(value(content)),
        "size": plain_forms.decode_dim,
        "dtype": manifest.dtype_named,
        "array": array,
        "derived": worked_out,
        "scalar": lambda content: array(content)[()],
        "bytes": lambda content: array(content).tobytes(),
        "error": plain_forms.decode_error,
    }
    return value(program)

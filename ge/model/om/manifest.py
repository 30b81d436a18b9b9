"""An `.om` file's manifest as typed records, which msgspec checks. docs/om.md is the specification.

The JSON text is left to `json`, since msgspec's own reader and writer refuse the lone surrogates that a name may hold.
msgspec has no recursive unions, so the inside of a size or an attribute is checked where it is decoded.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, TypeAlias, TypedDict, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from ge.errors import Source, UnsupportedError
from ge.graph import dtypes

T = TypeVar("T")

Json: TypeAlias = dict[str, Any]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Type: TypeAlias = tuple[np.dtype, list[Count | str | list[Any]]]

_DTYPES = {name: functools.cache(functools.partial(dtypes.as_dtype, name)) for name in dtypes.NAMES}
OBJECTS = (dict, MappingProxyType)  # what `loads` makes of a JSON object


class Array(Struct):
    """It lies at `offset` in the data section, or else in `file`."""

    dtype: np.dtype
    shape: tuple[Count, ...]
    offset: Count | UnsetType = UNSET
    file: str | UnsetType = UNSET
    crc32: Count | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.offset if self.file is UNSET else self.crc32) is UNSET:
            raise ValueError("it needs an offset, or a file and its crc32")


class Weight(Struct):
    dtype: np.dtype
    shape: tuple[Count, ...]
    stored: Array
    steps: tuple[tuple[str, str | list[Count]], ...]


class Code(Struct):
    op: str
    bitcode: Array
    raises: list[tuple[str, str, Source | None]]


class Node(Struct):
    op: str
    name: str
    inputs: dict[str, int | list[int]]
    attrs: Json
    outputs: list[Type]
    source: Source | None


class Subgraph(Struct):
    name: str
    nodes: list[Node]
    inputs: list[Count]
    outputs: list[Count]
    output_names: tuple[str, ...]


class Guard(Struct):
    margin: int | str | list[Any]
    claim: str
    source: Source | None
    error: str
    implied: bool | UnsetType = UNSET


class Tally(TypedDict):
    matches: Count
    replacements: Count


class Graph(Subgraph):
    guards: list[Guard]
    hints: dict[str, Count]
    replayable: bool
    fusion: dict[str, Tally] | UnsetType = UNSET
    metadata: dict[str, str] | UnsetType = UNSET
    declared: Json | UnsetType = UNSET


class Model(Struct):
    options: Json
    graph: Graph
    weights: list[Weight]
    code: list[Code] | UnsetType = UNSET


class Case(Struct):
    values: dict[str, Array]
    sizes: dict[str, Count]


class Onnx(Struct):
    name: str
    data: Array
    external: dict[str, Array]


class Specializing(Struct):
    """The file's `models` are compiled for its `cases`. Only the model cache leaves `onnx` out."""

    name: str
    options: Json
    inputs: dict[str, Type]
    outputs: list[tuple[str, np.dtype, tuple[Count | str, ...]]]
    values: tuple[str, ...]
    sizes: tuple[str, ...]
    source: Source | None
    metadata: dict[str, str]
    declared: Json
    cases: list[Case]
    onnx: Onnx | UnsetType = UNSET


class Manifest(Struct):
    kind: str
    models: list[Model]
    specializing: Specializing | UnsetType = UNSET


def loads(text: bytes) -> Manifest:
    try:
        return checked(json.loads(text), Manifest)
    except UnicodeEncodeError:  # msgspec ignores an unknown key with a lone surrogate only in a mapping that is no dict
        form = json.loads(text, object_hook=lambda keys: keys if "".join(keys).isascii() else MappingProxyType(keys))
        return checked(form, Manifest)


def dumps(form: Any) -> bytes:
    """The JSON text of a record, or of plain data that holds some."""
    return json.dumps(form, separators=(",", ":"), default=as_plain).encode()


def as_plain(item: Struct | np.dtype) -> Any:
    """What `json` writes for a dtype or a record."""
    if isinstance(item, np.dtype):
        return item.name
    return {key: value for key, value in msgspec.structs.asdict(item).items() if value is not UNSET}


def known(table: Mapping[str, T], name: Any, kind: str) -> T:
    """`table[name]`. A name that it lacks is taken to come from a later release."""
    if not isinstance(name, str):
        raise ValueError(f"the {kind} {name!r:.60} is not text")
    if name not in table:
        raise UnsupportedError(f"it uses the {kind} {name!r:.60}, which this release lacks", "Upgrade ge.")
    return table[name]


def dtype_named(name: Any) -> np.dtype:
    return known(_DTYPES, name, "dtype")()


def checked(form: Any, kind: Any, place: str = "") -> Any:
    """Parsed JSON as the type `kind`, or a ValueError that says where it does not fit. `place` names `form` there."""
    try:
        return msgspec.convert(form, kind, dec_hook=lambda _, name: dtype_named(name))
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, UnsupportedError):  # for a dtype
            raise error.__cause__ from None
        raise ValueError(_explained(str(error), form, place)) from None


def _explained(message: str, form: Any, place: str) -> str:
    """msgspec's message, with the value at fault. It gives only the path, and in that no key of a dict."""
    fault, _, path = message.partition(" - at `$")
    path = path.removesuffix("`")
    place = f"{place}{path}".lstrip(".") or "the manifest"
    if missing := re.fullmatch("Object missing required field `(.*)`", fault):
        return f"{place} has no {missing[1]}"
    expected = re.match("Expected ([^,]*)", fault)
    if not expected or "[...]" in path:
        return f"{place} is wrong: {fault}"
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        form = form[key or int(index)]
    wording = {"`str`": "text", "`int` >= 0": "a number from 0 up"}.get(expected[1], expected[1])
    return f"{place} is {form!r:.60}, not {wording}"

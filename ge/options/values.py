"""Readers for the values of options. Each takes atc's text or the same thing as Python values.

A reader raises a plain ValueError or TypeError for a malformed value, and the flag's table entry words the error.
"""

from __future__ import annotations

import contextlib
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ge.errors import ArgumentError
from ge.graph import DType, dtypes
from ge.options.spelling import QUOTES, as_written, kept_apart, keyword, tidied
from ge.support import limits

_LARGEST_SIZE = 2**63 - 1


class OptionError(ArgumentError):
    """A bad option, with the code under which `atc` reports it."""

    def __init__(self, cause: str, remedy: str = "", code: str = "E10001") -> None:
        super().__init__(cause, remedy)
        self.code = code


class Range(NamedTuple):
    """The sizes that an axis may have. A `high` of -1 sets no limit."""

    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.low}~{self.high}"


Axes: TypeAlias = tuple[int | Range, ...]


def _items(given: Any, separator: str) -> list[Any]:
    """Text split at `separator`, where spaces and a trailing separator do not count, or the items of a sequence."""
    if not isinstance(given, str):
        return list(given)
    text = given.strip().strip(QUOTES).strip().removesuffix(separator)
    return [item.strip() for item in text.split(separator)] if text else []


def _integer(given: Any, least: int) -> int:
    number = int(given) if isinstance(given, str) else operator.index(given)
    if not least <= number <= _LARGEST_SIZE:
        raise ValueError(number)
    return number


def switch(given: Any) -> bool:
    return {"0": False, "false": False, "off": False, "1": True, "true": True, "on": True}[keyword(given)]


def choice(*choices: str) -> Callable[[Any], str]:
    spellings = {item.lower(): item for item in choices}
    return lambda given: spellings[keyword(given)]


def _from_json(given: Any, kind: type) -> Any:
    """Parse text that is JSON of the type `kind`, a form that can hold any name. Anything else stays as it is."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        if isinstance(parsed := json.loads(given), kind):
            limits.check_nesting(parsed, "an option")
            return parsed
    return given


def _pieces(text: str) -> list[str]:
    """`text` split at semicolons. Spaces around a piece, and quotes around the whole, are tidied away."""
    whole = text.strip()
    is_paired = whole[:1] in QUOTES and whole[1:].endswith(whole[:1])
    tidy = [piece.strip() for piece in (whole[1:-1] if is_paired else whole.strip(QUOTES)).split(";")]
    return [tidied(*pair) for pair in zip(text.split(";"), tidy, strict=True) if pair[1]]


def names(given: Any) -> tuple[str, ...]:
    given = _from_json(given, list)
    return tuple(kept_apart(_pieces(given) if isinstance(given, str) else [tidied(x) for x in given if x != ""]))


def _named(given: Any, is_whole: Callable[[str], bool] = lambda piece: False) -> Iterator[tuple[str, Any]]:
    """The names and values of a dict, or of text such as "name:value;name:value".

    A name may hold colons. A piece without any is the start of a name that holds a semicolon, unless it `is_whole`.
    """
    given, start = _from_json(given, dict), ""
    if isinstance(given, Mapping):
        entries = [(tidied(name), value) for name, value in given.items()]
    else:
        entries = []
        for piece in _pieces(given) if isinstance(given, str) else map(tidied, given):
            if ":" not in piece and not is_whole(piece):
                start += f"{as_written(piece)};"
                continue
            (name, _, value), written = piece.rpartition(":"), as_written(piece).rpartition(":")[0]
            entries.append((tidied(start + written, None if start else name.strip()), value))
            start = ""
    if start:
        raise ValueError(start)
    return zip(kept_apart([name for name, _ in entries]), (value for _, value in entries), strict=True)


def _axis(given: Any) -> int | Range:
    if isinstance(given, str) and "~" in given:
        given = given.split("~")
    if not isinstance(given, tuple | list):
        return -1 if given is None else _integer(given, -1)
    try:
        low, high = given
        span = Range(_integer(low, 0), -1 if high is None else _integer(high, -1))
        if span.high == -1 or span.low <= span.high:
            return span
    except (TypeError, ValueError):
        pass
    raise OptionError(
        f"{'~'.join(map(str, given))} is not a range of sizes", "Write the least size, ~ and the greatest.", "E10048"
    )


def shapes(given: Any) -> dict[str, Axes]:
    """Read "x:1,3,-1;y:[1~8,4]" or {"x": [1, 3, -1], "y": [(1, 8), 4]}."""
    result: dict[str, Axes] = {}
    for name, sizes in _named(given):
        if isinstance(sizes, str):
            sizes = re.sub(r"^\s*\[(.*)\]\s*$", r"\1", sizes)
        axes = tuple(map(_axis, _items(sizes, ",")))
        limits.RANK.check(len(axes), f"the shape of input {name}")
        if result.setdefault(name, axes) != axes:
            raise OptionError(f"input {name} is given two shapes", "Name each input once.")
    return result


def batch_gears(given: Any) -> tuple[tuple[int, ...], ...]:
    return gears(size if np.ndim(size) else [size] for size in _items(given, ","))


def gears(given: str | Iterable[Any]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(_integer(size, 1) for size in _items(gear, ",")) for gear in _items(given, ";"))


_TYPE_NAMES = {
    **{member.name.removeprefix("DT_"): member for member in dtypes.DataType if "COMPLEX" not in member.name},
    **{"FP16": "float16", "FP32": "float32", "FP64": "float64", "BFLOAT16": "bfloat16"},
    **{"FLOAT32": "float32", "FLOAT64": "float64"},
}


def _type_name(given: str) -> str:
    return given.strip().upper().removeprefix("DT_")


def _dtype(given: Any) -> DType:
    dtype = dtypes.as_dtype(_TYPE_NAMES[_type_name(given)] if isinstance(given, str) else given)
    if dtype in dtypes.COMPLEX:
        raise ValueError(dtype)
    return dtype


def output_types(given: Any) -> dict[str, DType]:
    """Read "FP16", which is filed under the name "", or "node:0:FP16;other:1:FP32" or a dict."""
    if isinstance(given, Mapping | str):
        return {name: _dtype(item) for name, item in _named(given, lambda piece: _type_name(piece) in _TYPE_NAMES)}
    return {"": _dtype(given)}

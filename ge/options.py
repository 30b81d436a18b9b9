"""Compilation options. They have the names of `atc`'s flags, wherever they are given."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ge.errors import ArgumentError

InputShapes = Mapping[str, tuple[int, ...]]


def parse_input_shape(given: Any) -> InputShapes:
    """From a dict, or from text such as "x:1,3,224,224;mask:1,-1". A size of -1 stays symbolic."""
    try:
        if not isinstance(given, str):
            shapes = {name: tuple(map(operator.index, shape)) for name, shape in given.items()}
        else:
            entries = (entry.rsplit(":", 1) for entry in given.split(";") if entry.strip())
            shapes = {
                name.strip(): tuple(map(int, sizes.split(","))) if sizes.strip() else () for name, sizes in entries
            }
        if all(size >= -1 for shape in shapes.values() for size in shape):
            return shapes
    except (AttributeError, TypeError, ValueError):
        pass
    raise ArgumentError(f"input_shape={given!r} is malformed", 'Write {"x": [1, 3]} or "x:1,3;y:2".')


def _parse_switch(name: str, given: Any) -> bool:
    spelling = str(given).strip().lower()
    if spelling not in ("0", "1", "false", "true"):
        raise ArgumentError(f"{name}={given!r} is not a switch", "Use True or False.")
    return spelling in ("1", "true")


@dataclass(frozen=True)
class Options:
    input_shape: InputShapes = field(default_factory=dict)
    disable_reuse_memory: bool = False
    enable_single_stream: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any], also_known: tuple[str, ...] = ()) -> Options:
        names = [item.name for item in fields(cls)]
        parsed: dict[str, Any] = {}
        for name, value in given.items():
            if name not in names:
                nearest = difflib.get_close_matches(name, [*names, *also_known], n=1)
                remedy = f"Did you mean {nearest[0]}?" if nearest else f"The options are {', '.join(names)}."
                raise ArgumentError(f"there is no option {name}", remedy)
            parsed[name] = parse_input_shape(value) if name == "input_shape" else _parse_switch(name, value)
        return cls(**parsed)

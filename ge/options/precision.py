"""The precision modes, and the files that exempt nodes from them: `keep_dtype` and `modify_mixlist`."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ge.device.ascend import soc
from ge.errors import UnsupportedError
from ge.options.files import parse_json, read_syntax, read_text
from ge.options.spelling import folded, kept_apart, keyword, tidied
from ge.options.values import OptionError
from ge.support import locks

TYPE_PREFIX = "OpType::"

Mixlist = Mapping[str, Mapping[str, tuple[str, ...]]]


class Reach(enum.Enum):
    """What a mode narrows."""

    ALL = enum.auto()
    MIXED = enum.auto()
    CUBE = enum.auto()
    CUBE_INPUTS = enum.auto()


class Narrowing(NamedTuple):
    dtype: str
    reach: Reach


NARROWINGS = {
    "force_fp16": Narrowing("float16", Reach.ALL),
    "allow_mix_precision_fp16": Narrowing("float16", Reach.MIXED),
    "allow_mix_precision_bf16": Narrowing("bfloat16", Reach.MIXED),
    "allow_fp32_to_fp16": Narrowing("float16", Reach.CUBE),
    "allow_fp32_to_bf16": Narrowing("bfloat16", Reach.CUBE),
    "cube_fp16in_fp32out": Narrowing("float16", Reach.CUBE_INPUTS),
}
# Each flag's values, and the modes that they stand for.
SPELLINGS = {
    "precision_mode": {
        "must_keep_origin_dtype": "origin",
        "origin": "origin",
        "force_fp32": "force_fp32",
        "allow_mix_precision": "allow_mix_precision_fp16",
        **{name: name for name in NARROWINGS},
    },
    "precision_mode_v2": {
        "origin": "origin",
        "fp16": "force_fp16",
        "mixed_float16": "allow_mix_precision_fp16",
        "mixed_bfloat16": "allow_mix_precision_bf16",
        "cube_fp16in_fp32out": "cube_fp16in_fp32out",
    },
}
_BFLOAT16_CHIPS = tuple(chip.name for chip in soc.SOCS if chip.core.has_bfloat16)


def chosen_mode(read: Mapping[str, Any]) -> str:
    """The mode that the flags in `read` ask for, under its one name."""
    given = [flag for flag in SPELLINGS if flag in read]
    if not given:
        return "origin"
    if len(given) > 1:
        raise OptionError("precision_mode and precision_mode_v2 exclude each other", "Give one of them.")
    flag, chip = given[0], read.get("soc_version", soc.DEFAULT)
    mode = SPELLINGS[flag][read[flag]]
    if mode in NARROWINGS and NARROWINGS[mode].dtype == "bfloat16" and chip not in _BFLOAT16_CHIPS:
        raise UnsupportedError(
            f"{flag}={read[flag]} needs bfloat16, which {chip} does not have",
            f"Use a float16 mode, or one of {', '.join(_BFLOAT16_CHIPS)}.",
        )
    return mode


def _speller() -> Callable[[str], str]:
    """A function that corrects the upper and lower case of an op type."""
    with locks.importing():
        from ge.ops.core.operands import OPS
        from ge.ops.core.registry import Composite, public_ops
    names = {name.lower(): name for name in public_ops()}
    return lambda op_type: op_type if isinstance(OPS.get(op_type), Composite) else names.get(op_type.lower(), op_type)


def _kept_line(line: str) -> str:
    """The name on a line, or "" for a comment. One in double quotes is a JSON string, and so can hold anything."""
    with contextlib.suppress(ValueError):
        if line.lstrip().startswith('"'):
            return tidied(line, json.JSONDecoder().raw_decode(line.lstrip())[0])
    entry = re.sub(r"(?<!\S)[#\N{FULLWIDTH NUMBER SIGN}].*", "", line).strip()  # a name may hold a #
    return entry and tidied(line, entry)


def kept_nodes(given: Any) -> tuple[str, ...]:
    """Read a file with a node's name or `OpType::Pow` on each line, or a list of the same."""
    is_file = isinstance(given, str | os.PathLike)
    entries = map(_kept_line, read_text(given, "keep_dtype file").split("\n")) if is_file else map(tidied, given)
    spelt = _speller()

    def with_type_spelt(entry: str) -> str:
        prefix, separator, op_type = (part.strip() for part in folded(entry).partition("::"))
        return TYPE_PREFIX + spelt(op_type) if separator and prefix.lower() == "optype" else entry

    return tuple(dict.fromkeys(kept_apart([with_type_spelt(entry) for entry in entries if entry])))


def mixlist(given: Any) -> Mixlist:
    """Read a JSON file such as {"black-list": {"to-add": ["Add"]}}, or the same as a dict."""
    if not isinstance(given, Mapping):
        given = parse_json(read_syntax(given, "mixlist file"), given)
    lists = {
        name: {edit: _op_types(types) for edit, types in _section(edits, "to-add", "to-remove").items()}
        for name, edits in _section(given, "black-list", "white-list", "gray-list").items()
    }
    added = Counter(op_type for edits in lists.values() for op_type in edits.get("to-add", ()))
    if twice := [op_type for op_type, count in added.items() if count > 1]:
        raise OptionError(f"{twice[0]} is added to two lists", "Add it to one.")
    return lists


def _section(given: Any, *keys: str) -> dict[str, Any]:
    remedy = f"Write an object with the keys {' or '.join(keys)}."
    if not isinstance(given, Mapping):
        raise OptionError(f"{given!r:.80} is not an object", remedy)
    section = {keyword(key): item for key, item in given.items()}
    if unknown := [key for key in section if key not in keys]:
        raise OptionError(f"there is no key {unknown[0]!r} here", remedy)
    return section


def _op_types(given: Any) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        raise OptionError(f"{given!r:.80} is not a list of op types", 'Write one such as ["Add", "Exp"].')
    return tuple(dict.fromkeys(map(_speller(), (folded(item).strip() for item in given))))

"""Users' names in text. A name may hold any characters, and several nodes may share one."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

# What would break a line, command a terminal, reorder the text around it, or fit no encoding.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """`text` on one line, with Python's escapes for control codes. Every script's letters and spaces stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def quoted(name: str) -> str:
    """`name` as a Python string, unless it is plain enough to stand among other text as it is."""
    if re.fullmatch(r"[\w./-]+", name):
        return name
    return '"' + escaped(name.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def suggestion(name: str, choices: Iterable[str], otherwise: str) -> str:
    """The remedy for an unknown `name`: the nearest of `choices`, if one is near."""
    nearest = difflib.get_close_matches(name, list(choices), n=1)
    return f"Did you mean {nearest[0]}?" if nearest else otherwise


def distinct(names: Sequence[str], separator: str) -> list[str]:
    """The first to have a name keeps it. The others get `separator` and a number, which gives nobody's name."""
    taken, repeats, result = set(names), Counter[str](), []
    for name in names:
        fresh, is_first = name, name not in repeats
        repeats[name] += 0
        while not is_first and fresh in taken:
            repeats[name] += 1
            fresh = f"{name}{separator}{repeats[name]}"
        taken.add(fresh)
        result.append(fresh)
    return result

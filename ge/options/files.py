"""Reading the text files that options name."""

from __future__ import annotations

import codecs
import json
import os
import re
from typing import Any

from ge.errors import FormatError, MissingFileError, ModelFileError
from ge.options.spelling import folded
from ge.support import limits

# Strings come first, since they may hold what looks like a comment, or like other syntax.
_STRING = r'"(?:[^"\\\n]|\\.)*"|"[^"\n]*"?'
_COMMENT = re.compile(rf"({_STRING})|(?:#|//)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_OUTSIDE_STRINGS = re.compile(rf'({_STRING})|[^"]+')
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    # In UTF-16 without a mark, the zero half of an ASCII character tells the byte order.
    if data.count(0) > len(data) // 8:
        return data.decode("utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("gb18030", "replace")  # the syntax is ASCII, and a garbled name is reported as unknown


def read_text(path: str | os.PathLike[str], kind: str) -> str:
    """The text of a configuration file in any usual encoding, with its lines ended by line feeds."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(limits.CONFIG_BYTES.most + 1)
    except FileNotFoundError:
        raise MissingFileError(f"the {kind} {path} does not exist", "Check the path.") from None
    except OSError as error:
        raise ModelFileError(f"the {kind} {path} cannot be read: {error.strerror}", "Check the path.") from None
    limits.CONFIG_BYTES.check(len(data), f"the {kind} {path}")
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "").replace("\0", "").rstrip("\x1a")


def read_syntax(path: str | os.PathLike[str], kind: str) -> str:
    """As `read_text`, and `folded` outside double quotes, within which a name stays as it is."""
    return _OUTSIDE_STRINGS.sub(lambda match: match[1] or folded(match[0]), read_text(path, kind))


def without_comments(text: str) -> str:
    """`text` without its comments. Every line keeps its number."""
    return _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)


def parse_json(text: str, path: str | os.PathLike[str]) -> Any:
    """Parse JSON as people edit it: with comments, and with the comma that deleting a last entry leaves behind."""
    try:
        parsed = json.loads(_LAST_COMMA.sub(lambda match: match[1] or "", without_comments(text)))
    except json.JSONDecodeError as error:
        raise FormatError(f"{path}, line {error.lineno}: {error.msg}", "Correct the JSON.") from None
    except RecursionError:
        raise limits.DATA_NESTING.refusal(str(path)) from None
    limits.check_nesting(parsed, str(path))
    return parsed

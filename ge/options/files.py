"""Reading the text files that options name."""

from __future__ import annotations

import codecs
import json
import os
import re
import unicodedata
from typing import Any

from ge import limits
from ge.errors import FormatError, MissingFileError, ModelFileError

# Strings come first, since they may hold what looks like a comment.
_COMMENT = re.compile(r'("[^"\n]*"?)|(?:#|//)[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if (
        data.count(0) > len(data) // 8
    ):  # UTF-16 without a mark: the zero half of an ASCII character tells the byte order
        return data.decode("utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("gb18030", "replace")  # the syntax is ASCII, so a wrong guess only garbles comments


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
    # Normalising turns no-break spaces, and the full-width colons and digits of a Chinese keyboard, into ASCII.
    return unicodedata.normalize("NFKC", text).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")


def without_comments(text: str) -> str:
    """Every line keeps its number."""
    return _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)


def parse_json(text: str, path: str | os.PathLike[str]) -> Any:
    """JSON as people edit it: with comments, and with the comma that deleting a last entry leaves behind."""
    try:
        parsed = json.loads(re.sub(r",(?=\s*[}\]])", "", without_comments(text)))
    except json.JSONDecodeError as error:
        raise FormatError(f"{path}, line {error.lineno}: {error.msg}", "Correct the JSON.") from None
    except RecursionError:
        raise limits.DATA_NESTING.refusal(str(path)) from None
    limits.check_nesting(parsed, str(path))
    return parsed

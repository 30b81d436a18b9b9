"""Reading the text files that options name."""

from __future__ import annotations

import codecs
import os
import unicodedata
from pathlib import Path

from ge.errors import FormatError, MissingFileError, ModelFileError

_MAX_BYTES = 1 << 20


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data:  # UTF-16 without a mark: the zero half of an ASCII character tells the byte order
        return data.decode("utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("gb18030", "replace")  # the syntax is ASCII, so a wrong guess only garbles comments


def read_text(path: str | os.PathLike[str], kind: str) -> str:
    """The text of a configuration file in any usual encoding, with its lines ended by line feeds."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        raise MissingFileError(f"the {kind} {path} does not exist", "Check the path.") from None
    except OSError as error:
        raise ModelFileError(f"the {kind} {path} cannot be read: {error.strerror}", "Check the path.") from None
    if len(data) > _MAX_BYTES:
        raise FormatError(f"{path} is too large to be the {kind}", "Check the path.")
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    # Normalising turns no-break spaces, and the full-width colons and digits of a Chinese keyboard, into ASCII.
    return unicodedata.normalize("NFKC", text).replace("\ufeff", "").rstrip("\x1a")

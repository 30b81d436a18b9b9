"""Static AIPP settings, and the protobuf text in which users write them."""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ge.errors import FormatError, GEError, UnsupportedError
from ge.graph import Dim, Shape
from ge.graph.names import listed, suggestion
from ge.options import values
from ge.options.files import read_syntax
from ge.options.spelling import QUOTES, tidied


class ImageFormat(NamedTuple):
    """How an image of h by w pixels is stored: as bytes of shape [h * half_rows / 2, w, depth]."""

    half_rows: int
    depth: int
    is_yuv: bool


IMAGE_FORMATS = {
    "RGB888_U8": ImageFormat(2, 3, False),
    "XRGB8888_U8": ImageFormat(2, 4, False),
    "ARGB8888_U8": ImageFormat(2, 4, False),
    "YUV400_U8": ImageFormat(2, 1, True),
    "YUV420SP_U8": ImageFormat(3, 1, True),
    "YUV422SP_U8": ImageFormat(4, 1, True),
    "YUYV_U8": ImageFormat(2, 2, True),
    "AYUV444_U8": ImageFormat(2, 4, True),
}


class _Key(NamedTuple):
    read: Callable[[Any], Any]
    expected: str
    default: Any


def _integer(low: int, high: int) -> _Key:
    def read(given: Any) -> int:
        number = float(given)
        if not (low <= number <= high and number.is_integer()):
            raise ValueError(given)
        return int(number)

    return _Key(read, f"an integer from {low} to {high}", 0)


def _finite(given: Any) -> float:
    number = float(given.rstrip("fF") if isinstance(given, str) else given)
    if not math.isfinite(number):
        raise ValueError(given)
    return number


_SIZE = _integer(0, 65535)
_SWITCH = _Key(values.switch, "true or false", False)
_NUMBER = _Key(_finite, "a number", 0.0)
_KEYS = {
    "aipp_mode": _Key(values.choice("static", "dynamic"), "static", "static"),
    "related_input_rank": _SIZE,
    "related_input_name": _Key(lambda given: given if isinstance(given, str) else str(given), "a name", ""),
    "input_format": _Key(values.choice(*IMAGE_FORMATS), f"one of {', '.join(IMAGE_FORMATS)}", None),
    **{f"{stem}_{axis}": _SIZE for stem in ("src_image_size", "load_start_pos", "crop_size") for axis in "hw"},
    **dict.fromkeys(("crop", "rbuv_swap_switch", "ax_swap_switch", "csc_switch", "padding"), _SWITCH),
    **{f"matrix_r{i}c{j}": _integer(-32768, 32767) for i in range(3) for j in range(3)},
    **{f"{side}_bias_{i}": _integer(0, 255) for side in ("input", "output") for i in range(3)},
    **{f"mean_chn_{i}": _integer(0, 255) for i in range(4)},
    **{f"min_chn_{i}": _NUMBER for i in range(4)},
    **{f"var_reci_chn_{i}": _NUMBER._replace(default=1.0) for i in range(4)},
    **{f"{side}_padding_size": _SIZE for side in ("left", "right", "top", "bottom")},
    "padding_value": _NUMBER,
    # These have no effect on static AIPP, or none while the switches below are off.
    "max_src_image_size": _integer(0, 2**32 - 1),
    "cpadding_value": _NUMBER,
    **dict.fromkeys(("resize_output_h", "resize_output_w"), _SIZE),
    **dict.fromkeys(("resize", "single_line_mode", "support_rotation"), _SWITCH),
}
_UNSUPPORTED = {
    ("aipp_mode", "dynamic"): "Write the settings into the file, with aipp_mode: static.",
    ("resize", True): "Resize the image before the model.",
    ("single_line_mode", True): "Crop to a height of 1 instead.",
    ("support_rotation", True): "Rotate the image before the model.",
}


@dataclass(frozen=True)
class Aipp:
    """One `aipp_op` block. Indexing it gives a key's setting or its default."""

    settings: Mapping[str, Any]
    place: str = field(default="aipp_op", compare=False)  # for messages

    def __getitem__(self, key: str) -> Any:
        return self.settings.get(key, _KEYS[key].default)

    @property
    def format(self) -> ImageFormat:
        return IMAGE_FORMATS[self["input_format"]]

    @property
    def borders(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after the rows, and before and after the columns."""
        if not self["padding"]:
            return (0, 0), (0, 0)
        top, bottom, left, right = (self[f"{side}_padding_size"] for side in ("top", "bottom", "left", "right"))
        return (top, bottom), (left, right)

    def crop(self, axis: str) -> tuple[int, int]:
        """The start and the size of the crop along "h" or "w". A size of 0 means the network's."""
        return (self[f"load_start_pos_{axis}"], self[f"crop_size_{axis}"]) if self["crop"] else (0, 0)

    def renamed(self, rename: Callable[[str], str]) -> Aipp:
        name = self["related_input_name"]
        return Aipp({**self.settings, "related_input_name": rename(name)}, self.place) if name else self

    def input_name(self, names: list[str]) -> str:
        """Which of a network's inputs this block feeds."""
        name, rank = self["related_input_name"], self["related_input_rank"]
        if name in names or (not name and rank < len(names)):
            return name or names[rank]
        raise values.OptionError(
            f"{self.place}: the model has no input {name or rank}", f"Its inputs are {listed(names)}, from rank 0."
        )

    def source_size(self, height: Dim, width: Dim) -> tuple[Dim, ...]:
        """The height and width of the image that is passed in, given those that the network takes."""
        return tuple(
            self[f"src_image_size_{axis}"] or size - sum(border)
            for axis, size, border in zip("hw", (height, width), self.borders, strict=True)
        )

    def input_shape(self, batch: Dim, height: Dim, width: Dim) -> Shape:
        """The shape of the bytes that are passed in, given the sizes that the network takes."""
        height, width = self.source_size(height, width)
        return batch, height * self.format.half_rows // 2, width, self.format.depth


def _block(place: str, entries: list[tuple[str, str, Any]]) -> Aipp:
    settings: dict[str, Any] = {}
    for where, spelling, given in entries:
        name = spelling.lower()
        if name not in _KEYS:
            remedy = suggestion(name, _KEYS, "Remove it.")
            raise FormatError(f"{where}: AIPP has no key {spelling}", remedy)
        try:
            value = _KEYS[name].read(given)
        except (KeyError, TypeError, ValueError):
            raise FormatError(f"{where}: {name} cannot be {given}", f"It must be {_KEYS[name].expected}.") from None
        if remedy := _UNSUPPORTED.get((name, value), ""):
            raise UnsupportedError(f"{where}: {name}: {given} is not supported", remedy)
        if settings.setdefault(name, value) != value:
            raise FormatError(f"{where}: {name} is {given}, but was {settings[name]} above", "Set each key once.")
    if "input_format" not in settings:
        raise FormatError(f"{place}: the aipp_op has no input_format", f"Set it to {_KEYS['input_format'].expected}.")
    return Aipp(settings, place)


_TOKEN = re.compile(r"""(?:\#|//).*|"(?:[^"\\]|\\.)*"|"[^"]*"|'[^']*'|[{}<>:,;]|[^\s{}<>:,;#]+""")


class _Reader:
    """The tokens of a file, one at a time."""

    def __init__(self, path: Any) -> None:
        lines = read_syntax(path, "AIPP file").split("\n")
        found = ((number, token) for number, line in enumerate(lines, 1) for token in _TOKEN.findall(line))
        self._tokens = [item for item in found if not item[1].startswith(("#", "//"))][::-1]
        self._path, self._last_line = path, len(lines)

    @property
    def token(self) -> str:
        return self._tokens[-1][1] if self._tokens else ""

    @property
    def place(self) -> str:
        return f"{self._path}, line {self._tokens[-1][0] if self._tokens else self._last_line}"

    def accept(self, pattern: str) -> str:
        return self._tokens.pop()[1] if self._tokens and re.fullmatch(pattern, self.token, re.IGNORECASE) else ""

    def expect(self, pattern: str, description: str) -> str:
        if token := self.accept(pattern):
            return token
        raise self.error(description)

    def error(self, expected: str) -> GEError:
        found = repr(self.token[:40]) if self.token else "the end of the file"
        return FormatError(
            f"{self.place}: expected {expected}, but found {found}", "Write aipp_op { key: value }, one key to a line."
        )


def _unquoted(token: str) -> str:
    """A token's text, with Protocol Buffers' escapes undone, unless the model's name has the backslashes too."""
    text = token[1:-1] if token[0] in QUOTES and token[1:].endswith(token[0]) else token.strip(QUOTES)
    if "\\" in text:
        from google.protobuf import text_encoding  # running a stored model needs no protobuf

        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            return tidied(text, text_encoding.CUnescape(text).decode())
    return text


def _file_blocks(path: Any) -> Iterator[Aipp]:
    reader = _Reader(path)
    if not reader.token:
        raise reader.error("aipp_op")
    while reader.token:
        place, entries = reader.place, []
        reader.expect("aipp_op", "aipp_op")
        reader.accept(":")
        reader.expect("[{<]", "{")
        while not reader.accept("[}>]"):
            where, key = reader.place, reader.expect(r"[a-z_]\w*", "a key or }")
            reader.expect(":", f"a colon after {key}")
            entries.append((where, key, _unquoted(reader.expect(r"[^{}<>:,;].*", f"the value of {key}"))))
            reader.accept("[,;]")
        reader.accept("[,;]")
        yield _block(place, entries)


def aipp_blocks(given: Any) -> tuple[Aipp, ...]:
    """Read a file, or a dict of keys for each block."""
    if not isinstance(given, Mapping | list | tuple):
        return tuple(_file_blocks(given))
    blocks = [given] if isinstance(given, Mapping) else given
    return tuple(_block("aipp_op", [("aipp_op", key, item) for key, item in block.items()]) for block in blocks)

"""The header and the tensors of a GGUF file.

The gguf package gives the format's tables. Its own reader takes seconds over a vocabulary, and believes any count that
a damaged file states, so the header is read here.
"""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ge.errors import FormatError, UnsupportedError
from ge.graph import Array
from ge.graph.constants import Spiller, release
from ge.model import files
from ge.support import limits
from ge.support.imports import require
from ge.zoo import gguf_blocks
from ge.zoo.checkpoint import DTYPES, FETCH_AGAIN, check_layout
from ge.zoo.config import Weight

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}  # by type
_STRING, _ARRAY = 8, 9
_MOST_AXES = 4


class Entry(NamedTuple):
    """Where a tensor's blocks lie among the file's data."""

    kind: str
    shape: tuple[int, ...]
    start: int
    blocks: int
    block_bytes: int

    @property
    def stop(self) -> int:
        return self.start + self.blocks * self.block_bytes


class _Header:
    def __init__(self, path: Path) -> None:
        self.path, self.position, self._items = path, 0, 0
        self._data, self._size = files.peek(path, limits.HEADER_BYTES.most)

    def damaged(self, what: str) -> FormatError:
        return FormatError(f"{self.path} is damaged or cut short: {what}", FETCH_AGAIN)

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self._data):
            if self.position > self._size:
                raise self.damaged("its header runs past its end")
            raise limits.HEADER_BYTES.refusal(f"the header of {self.path}")
        return self._data[start : self.position]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.number(self._code(kind))
        kind, count = self.number("I"), self.number("Q")
        self._items += count
        limits.GGUF_ITEMS.check(self._items, f"the header of {self.path}")
        if kind == _STRING:
            return [self.text() for _ in range(count)]
        dtype = np.dtype(f"<{self._code(kind)}")
        return np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist()

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self.damaged(f"its header has a nested list or an unknown type ({kind})")
        return _NUMBERS[kind]

    def entry(self, name: str) -> Entry:
        gguf, rank = require("gguf", "chat"), self.number("I")
        if not 0 < rank <= _MOST_AXES:
            raise self.damaged(f"the tensor {name:.80} has {rank} axes")
        shape, number, start = tuple([self.number("Q") for _ in range(rank)][::-1]), self.number("I"), self.number("Q")
        kind = gguf.GGMLQuantizationType(number).name if number in gguf.GGML_QUANT_SIZES else str(number)
        if kind not in DTYPES and (kind not in gguf_blocks.FORMATS or rank != 2):
            cause = f"the tensor {name:.80} in {self.path} has type {kind}, which is not supported"
            raise UnsupportedError(cause, f"Supported: {', '.join([*DTYPES, *gguf_blocks.FORMATS])}.")
        weights, block_bytes = gguf.GGML_QUANT_SIZES[number]
        if 0 in shape or shape[-1] % weights:
            raise self.damaged(f"the {kind} tensor {name:.80} has shape {shape}")
        return Entry(kind, shape, start, math.prod(shape) // weights, block_bytes)


class GgufFile:
    """`metadata` and `entries` are read and checked at once, and the tensors only when they are asked for."""

    def __init__(self, path: Path) -> None:
        magic, self._size = files.peek(path, 4)
        if magic != b"GGUF":
            raise FormatError(f"{path} is not a GGUF file", "Give one, or the folder that holds config.json.")
        self._path, header = path, _Header(path)
        header.take(len(magic))
        if (version := header.number("I")) not in (2, 3):
            raise UnsupportedError(f"{path} has GGUF version {version}", "Use a little-endian file of version 2 or 3.")
        tensors, keys = header.number("Q"), header.number("Q")
        limits.GGUF_ENTRIES.check(tensors + keys, f"the header of {path}")
        self.metadata = {header.text(): header.value(header.number("I")) for _ in range(keys)}
        self.entries = {(name := header.text()): header.entry(name) for _ in range(tensors)}
        if (len(self.metadata), len(self.entries)) != (keys, tensors):
            raise header.damaged("it has a key or a tensor twice")
        alignment = self.metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise header.damaged(f"general.alignment is {alignment!r:.80}")
        self._start = header.position + -header.position % alignment
        spans = {name: (entry.start, entry.stop) for name, entry in self.entries.items()}
        check_layout(path, spans, self._size - self._start, alignment)

    def tensors(self) -> dict[str, Weight]:
        contents, spiller = files.read(self._path, Spiller()), Spiller()
        if contents.size != self._size:
            raise FormatError(f"{self._path} changed while it was read", "Wait for its writer.")
        return {name: _tensor(entry, contents[self._start :], spiller) for name, entry in self.entries.items()}


def _tensor(entry: Entry, data: Array, spiller: Spiller) -> Weight:
    data = data[entry.start : entry.stop]
    if entry.kind in DTYPES:
        return np.require(data.view(DTYPES[entry.kind]).reshape(entry.shape), requirements="A")
    weight = gguf_blocks.unpack(entry.kind, data.reshape(entry.blocks, -1), entry.shape)
    release(data)
    return weight.mapped(spiller.copy)

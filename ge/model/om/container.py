"""The bytes of an `.om` file: a header, and three sections with their checksums. docs/om.md is the specification."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from ge.errors import FormatError
from ge.graph import Array

MAGIC = b"\x89GEOM\r\n\x1a"
VERSION = 1

# Every version keeps the magic, the version and the header's own checksum where they are.
_FIELDS = struct.Struct("<8sI3Q3I12x")
_CHECKSUM = struct.Struct("<I")
HEADER_BYTES = _FIELDS.size + _CHECKSUM.size

_HUAWEI_MAGIC = b"IMOD"
_RESTORE = "Copy or convert it again."

Pieces = Sequence[bytes | memoryview]


class Sections(NamedTuple):
    data: Array
    manifest: Array
    cache: Array


def join(data: Pieces, manifest: bytes, cache: bytes) -> Pieces:
    """The pieces of a whole file."""
    sizes, checksums = [], []
    for section in (data, [manifest], [cache]):
        checksum = 0
        for piece in section:
            checksum = zlib.crc32(piece, checksum)
        sizes.append(sum(map(len, section)))
        checksums.append(checksum)
    fields = _FIELDS.pack(MAGIC, VERSION, *sizes, *checksums)
    return [fields, _CHECKSUM.pack(zlib.crc32(fields)), *data, manifest, cache]


def check_header(header: bytes, file_size: int, name: str) -> list[tuple[int, int]]:
    """The size and the checksum of each section of the file called `name`."""
    if not header.startswith(MAGIC[: len(header)]):
        raise _foreign(header, name)
    if len(header) < HEADER_BYTES:
        raise FormatError(f"{name} is truncated: it has only {len(header)} bytes", _RESTORE)
    if _CHECKSUM.pack(zlib.crc32(header[: _FIELDS.size])) != header[_FIELDS.size :]:
        raise FormatError(f"{name} is corrupt: the checksum of its header is wrong", _RESTORE)
    _, version, *numbers = _FIELDS.unpack_from(header)
    if version > VERSION:
        raise FormatError(
            f"{name} has format version {version}, which is newer than this release's {VERSION}", "Upgrade ge."
        )
    if version < 1:
        raise FormatError(f"{name} is corrupt: it has format version {version}", _RESTORE)
    sizes, checksums = numbers[:3], numbers[3:]
    if (expected := HEADER_BYTES + sum(sizes)) != file_size:
        fault = "truncated" if file_size < expected else "corrupt"
        raise FormatError(f"{name} is {fault}: it has {file_size:,} bytes, not {expected:,}", _RESTORE)
    return list(zip(sizes, checksums, strict=True))


def split(contents: Array, name: str) -> Sections:
    """The sections of the file called `name`, once every byte of it has been checked."""
    listed = check_header(contents[:HEADER_BYTES].tobytes(), contents.size, name)
    sections, start = [], HEADER_BYTES
    for title, (size, checksum) in zip(Sections._fields, listed, strict=True):
        sections.append(contents[start : start + size])
        start += size
        if zlib.crc32(sections[-1].data) != checksum:
            raise FormatError(f"{name} is corrupt: the checksum of its {title} is wrong", _RESTORE)
    return Sections(*sections)


def _foreign(header: bytes, name: str) -> FormatError:
    if header.startswith(_HUAWEI_MAGIC):
        return FormatError(
            f"{name} was made by Huawei's atc, and holds code for a real Ascend card, which ge cannot run",
            "Convert the source model again with ge's atc.",
        )
    # An ONNX model starts with field 1, its IR version, and goes on with a field of text or the graph.
    if len(header) > 2 and header[0] == 0x08 and header[1] < 0x40 and header[2] & 7 in (0, 2):
        return FormatError(f"{name} looks like an ONNX model, not an .om file", "Convert it with atc or ge.compile.")
    return FormatError(f"{name} is not an .om file, or its start is corrupt", "Make one with atc or Model.save.")

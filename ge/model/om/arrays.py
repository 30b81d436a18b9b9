"""Where an `.om` file's arrays lie: in its data section, or in files of their own. Equal bytes are stored once."""

from __future__ import annotations

import hashlib
import math
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec import UNSET

from ge.errors import FormatError, MissingFileError
from ge.graph import Array, dtypes
from ge.graph.constants import ALIGNMENT
from ge.model import files
from ge.model.om import manifest
from ge.model.om.manifest import Json

FOLDER = "weight"

_MIN_EXTERNAL_BYTES = 1024  # shapes, axes and scalars stay with the graph
_FILE_NAME = re.compile("weight_[0-9a-f]{64}")


def raw(array: Array) -> memoryview:
    """An array's bytes, in row-major order."""
    return np.ascontiguousarray(array).reshape(-1).view(dtypes.U8).data


def _file_name(contents: memoryview) -> str:
    return f"weight_{hashlib.sha256(contents).hexdigest()}"


class Contents:
    """An array's bytes as the key of a dict. A checksum and a comparison are several times quicker than SHA-256."""

    def __init__(self, array: Array) -> None:
        self._array, self.crc32 = array, zlib.crc32(raw(array))

    def __hash__(self) -> int:
        return self.crc32

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Contents):
            return NotImplemented
        return self._array is other._array or np.array_equal(raw(self._array), raw(other._array))


class ArrayWriter:
    """Collects the data section, and the external files unless all arrays are to be `embedded`."""

    def __init__(self, embedded: bool = False) -> None:
        self._embedded = embedded
        self.pieces: list[bytes | memoryview] = []
        self._size = 0
        self._places: dict[tuple[Contents, bool], Json] = {}
        self._external: dict[str, memoryview] = {}
        self._contents: dict[int, Contents] = {}  # by the id of the array, since a weight is added more than once

    def add(self, array: Array, external: bool = False) -> manifest.Array:
        """The reference by which an `ArrayReader` finds `array`."""
        contents = raw(array)
        is_external = external and not self._embedded and array.nbytes >= _MIN_EXTERNAL_BYTES
        if id(array) not in self._contents:
            self._contents[id(array)] = Contents(array)
        key = self._contents[id(array)], is_external
        if key not in self._places and is_external:
            name = _file_name(contents)
            self._places[key] = {"file": name, "crc32": key[0].crc32}
            self._external[name] = contents
        elif key not in self._places:
            self._places[key] = {"offset": self._size}
            padding = bytes(-len(contents) % ALIGNMENT)
            self.pieces += [contents, padding]
            self._size += len(contents) + len(padding)
        return manifest.Array(array.dtype, array.shape, **self._places[key])

    def write_external(self, beside: Path) -> None:
        """Write the files that are not yet in the folder `beside`, and replace any that are damaged."""
        for name, contents in self._external.items():
            path = beside / FOLDER / name
            with files.file_errors(path, "write"):
                path.parent.mkdir(exist_ok=True)
                is_there = path.is_file() and np.array_equal(files.read(path), contents)
            if not is_there:
                files.write_atomically(path, [contents])


class ArrayReader:
    """Gives read-only views of `data`, and of the external files. `beside` is the folder of the file `name`."""

    def __init__(self, data: Array, name: str, beside: Path | None) -> None:
        self._data, self._name, self._beside = data, name, beside
        self._external: dict[str, Array] = {}
        self._made: dict[str, Array] = {}

    def once(self, key: str, make: Callable[[], Array]) -> Array:
        """An array that is made from the file's own. The models of a bundle share it."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def get(self, reference: manifest.Array) -> Array:
        nbytes, offset = math.prod(reference.shape) * reference.dtype.itemsize, reference.offset
        if reference.file is not UNSET:
            contents = self._read_external(reference.file, nbytes)
        elif offset is UNSET or offset % ALIGNMENT:
            raise ValueError(f"an array starts at {offset}")
        else:
            contents = self._data[offset : offset + nbytes]
        return contents.view(reference.dtype).reshape(reference.shape)

    def _read_external(self, name: str, nbytes: int) -> Array:
        if name in self._external:
            return self._external[name]
        if not _FILE_NAME.fullmatch(name):
            raise ValueError(f"a weight file is called {name!r}")
        if self._beside is None:
            raise MissingFileError(f"{self._name} has external weights, but no folder", "Load it from its path.")
        path = self._beside / FOLDER / name
        try:
            contents = files.read(path)
        except MissingFileError:
            raise MissingFileError(
                f"{self._name} needs the external weight {path}, which is missing",
                f"Keep the {FOLDER} folder beside the model.",
            ) from None
        # The seal covers only the name, and a CRC could be forged.
        if contents.size != nbytes or _file_name(contents.data) != name:
            raise FormatError(
                f"the external weight {path} has changed since {self._name} was saved",
                "Restore it, or convert the model again.",
            )
        self._external[name] = contents
        return contents

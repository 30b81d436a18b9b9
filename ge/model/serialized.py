"""An ONNX model as the bytes that were read. What is compiled from them stays right whatever befalls the files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ge.errors import FormatError, MissingFileError
from ge.graph import Array
from ge.graph.constants import Spiller
from ge.model import files


class ExternalData:
    """The files that a model names. Each is copied, once, from within the model's `folder`."""

    def __init__(self, folder: Path | None = None, contents: Mapping[str, Array] | None = None) -> None:
        self.contents = dict(contents or {})  # of those read so far, by location
        self._folder = folder.resolve() if folder else None
        self._by_path: dict[Path, Array] = {}
        self._spiller = Spiller()

    def read(self, location: str, what: str) -> Array:
        """The bytes of a file, which errors say holds `what`."""
        if location not in self.contents:
            path = self._find(location, f"{what} is stored in {location!r}")
            if path not in self._by_path:
                self._by_path[path] = files.read(path, self._spiller)
            self.contents[location] = self._by_path[path]
        return self.contents[location]

    def _find(self, location: str, subject: str) -> Path:
        if self._folder is None:
            raise FormatError(f"{subject}, but the model has no folder", "Pass the model's path, or load its data.")
        path = (self._folder / location).resolve()
        if Path(location).is_absolute() or not path.is_relative_to(self._folder):
            raise FormatError(
                f"{subject}, which is outside the model's folder",
                "Copy the data beside the model; a link is not enough.",
            )
        if not path.is_file():
            raise MissingFileError(f"{subject}, which is not a file in {self._folder}", "Copy it beside the model.")
        return path


class Serialized(NamedTuple):
    path: Path | None  # that it was read from, or only its name
    data: bytes
    external: ExternalData
    fed: tuple[str, ...] = ()  # the initializers that are to be inputs instead

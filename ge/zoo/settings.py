"""Checked reading of a checkpoint's JSON settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ge.errors import FormatError, UnsupportedError

_LARGEST = 1e38  # so that a number fits a float32, and a product of a few is finite


class Settings:
    """A JSON object, in which null stands for an absent key. A key without a default is required."""

    def __init__(self, values: Mapping[str, Any], source: str) -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self.nulls = values.keys() - self.values.keys()  # for the few keys whose null is not their default
        self.source = source

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value: Any = self.values.get(key, default)
        if type(value) not in (int, float) or not least <= value < 2**31 or value != int(value):
            raise self.invalid(key, f"an integer, {least} or more")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value: Any = self.values.get(key, default)
        if type(value) not in (int, float) or not 1 / _LARGEST < value < _LARGEST:
            raise self.invalid(key, "a positive number")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self.values.get(key, default)) not in (True, False):
            raise self.invalid(key, "true or false")
        return bool(value)

    def listed(self, key: str) -> list[Any]:
        """The value of a key that may hold no item, one, or a list."""
        value = self.values.get(key, [])
        return value if isinstance(value, list) else [value]

    def mapping(self, key: str) -> dict[str, Any]:
        if not isinstance(value := self.values.get(key, {}), dict):
            raise self.invalid(key, "an object")
        return value

    def choice(self, key: str, *supported: Any, required: bool = False) -> Any:
        """One of `supported`, of which the first is the default."""
        if required and key not in self.values:
            raise self.invalid(key, " or ".join(supported))
        if (value := self.values.get(key, supported[0])) not in supported:
            raise self.unsupported(key, f"Supported: {', '.join(map(str, supported))}.")
        return value

    def refuse_unless_neutral(self, neutral: Mapping[str, Any]) -> None:
        """Refuse the fields that transformers acts on and ge lacks, unless absent or at the value that does nothing."""
        for key, value in neutral.items():
            if self.values.get(key, value) != value:
                raise self.unsupported(key, "To run without what it does, remove it in a copy of the checkpoint.")

    def invalid(self, key: str, expected: str) -> FormatError:
        found = f"{self.values[key]!r:.80}" if key in self.values else "missing"
        return FormatError(f"{key} in {self.source} is {found}", f"It must be {expected}.")

    def unsupported(self, key: str, remedy: str) -> UnsupportedError:
        return UnsupportedError(f"{key} = {self.values[key]!r:.80} in {self.source} is not supported", remedy)

"""Options as GE's own interfaces take them: a dict, whose keys may be such as `ge.socVersion`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ge.errors import ArgumentError


def by_flag_name(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """`options` under the names of `atc`'s flags."""
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise ArgumentError(f"the options cannot be {options!r:.80}", 'Pass a dict, as in {"input_format": "ND"}.')
    return {_flag_name(key): value for key, value in options.items()}


def _flag_name(key: str) -> str:
    if not key.startswith("ge."):
        return key
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in key.rpartition(".")[2])

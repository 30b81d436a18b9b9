"""Which fusion passes are switched off, and the `fusion_switch_file` that says so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ge.errors import FormatError
from ge.options import values
from ge.options.files import parse_json, read_syntax, without_comments
from ge.options.spelling import QUOTES, keyword


@dataclass(frozen=True)
class PassSwitches:
    """Graph passes by name, each on or off. "ALL" stands for those that are not named."""

    settings: Mapping[str, bool] = field(default_factory=dict)

    def enables(self, name: str) -> bool:
        settings = {keyword(key): on for key, on in self.settings.items()}
        return settings.get(keyword(name), settings.get("all", True))


def _json_entries(tree: Any) -> Iterator[tuple[str, Any]]:
    for name, item in tree.items():
        if isinstance(item, Mapping):
            # UBFusion's "ALL" is about fusing ops into one kernel. It must not switch off the graph passes.
            yield from (e for e in _json_entries(item) if (name.lower(), e[0].lower()) != ("ubfusion", "all"))
        else:
            yield name, item


def _file_entries(path: Any) -> Iterator[tuple[str, str, Any]]:
    """Where each setting stands, the name of its pass, and the setting."""
    text = without_comments(read_syntax(path, "fusion switch file"))
    if text.lstrip().startswith("{"):
        yield from ((str(path), *entry) for entry in _json_entries(parse_json(text, path)))
        return
    for number, line in enumerate(text.split("\n"), 1):
        parts = line.rpartition(":") if ":" in line else (line, "", "")
        name, _, setting = (part.strip().strip(QUOTES) for part in parts)
        if name or setting:
            yield f"{path}, line {number}", name, setting


def pass_switches(given: Any) -> PassSwitches:
    """Read a file, in JSON or with lines of `PassName:off`, or a dict like the JSON."""
    if isinstance(given, Mapping):
        return PassSwitches({name: values.switch(setting) for name, setting in _json_entries(given)})
    settings = {}
    for place, name, setting in _file_entries(given):
        try:
            settings[name.strip()] = values.switch(setting)
        except KeyError:
            raise FormatError(
                f"{place}: {name!r:.80} is set neither on nor off", "Write PassName:on or PassName:off."
            ) from None
    return PassSwitches(settings)

"""Names within options. A space or a quote beside a name may belong to it or to the syntax: only the model can tell."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from ge.graph import Graph

QUOTES = "\"'"


class Tidied(str):
    """A name without what usually is syntax. `written` has it as it was given."""

    written: str


def tidied(written: str, tidy: str | None = None) -> str:
    """`tidy`, by default `written` stripped, as a name that remembers how it was written."""
    tidy = str.strip(written) if tidy is None else tidy
    if tidy in (written, ""):
        return written
    name = Tidied(tidy)
    name.written = written
    return name


def as_written(name: str) -> str:
    return name.written if isinstance(name, Tidied) else name


def kept_apart(names: Sequence[str]) -> list[str]:
    """`names`, with those that differ only in what was tidied away put back as they were written."""
    spellings = Counter(tidy for tidy, _ in {(str(name), as_written(name)) for name in names})
    return [as_written(name) if spellings[name] > 1 else name for name in names]


def folded(text: str) -> str:
    """`text` with ASCII for no-break spaces, and for a Chinese keyboard's full-width letters, digits and signs."""
    return unicodedata.normalize("NFKC", text)


def keyword(given: object) -> str:
    """`given` as it is compared with a word of the syntax, in which neither case nor spaces around it count."""
    return _loose(str(given)).lower()


def _loose(name: str) -> str:
    return folded(name).strip()


class Names:
    """The names that a model has, against which those in options are matched."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)

    @classmethod
    def of_nodes(cls, graph: Graph) -> Names:
        """The names of a graph's outputs, its nodes, and their results as `node:index`."""
        nodes = list(graph.walk())
        results = (f"{node.name}:{value.index}" for node in nodes for value in node.outputs)
        return cls([*graph.output_names, *(node.name for node in nodes), *results])

    @cached_property
    def _by_loose(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self._names:
            alike.setdefault(_loose(name), []).append(name)
        return alike

    def find(self, name: str) -> str:
        """The most literal reading of `name` that the model has, or else the only one of its names that looks alike.

        Failing both, it stays as it is, for whatever needs it to report.
        """
        written = as_written(name)
        for reading in (written, written.strip(), str(name)):
            if reading in self._names:
                return reading
        alike = self._by_loose.get(_loose(name), ())
        return alike[0] if len(alike) == 1 else name

    def find_all(self, pieces: Sequence[str]) -> tuple[str, ...]:
        """As `find`, for text that was split at semicolons. Pieces are joined again where only that gives names."""
        longest = max((name.count(";") for name in self._names), default=0) + 1
        readings: dict[int, tuple[str, ...]] = {len(pieces): ()}
        for start in reversed(range(len(pieces))):
            for stop in (stop for stop in range(start + 1, start + longest + 1) if stop in readings):
                joined = pieces[start] if stop == start + 1 else ";".join(map(as_written, pieces[start:stop]))
                if (name := self.find(joined)) in self._names:
                    readings.setdefault(start, (name, *readings[stop]))
        return readings.get(0) or tuple(map(self.find, pieces))

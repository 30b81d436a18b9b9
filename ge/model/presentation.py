"""Strings and maps at a model's edge. Its graph has only numbers, in which a string is its place in a vocabulary."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ge.errors import DTypeError, FormatError
from ge.graph import Array, Graph
from ge.graph.dtypes import I64
from ge.model.inputs import Inputs, in_order

KEY = "presentation"  # in a graph's `declared`


def describe(
    vocabulary: Sequence[str], inputs: Sequence[str], outputs: Sequence[str], maps: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """As plain data: the names of the `inputs` and `outputs` that are strings, and the keys of those that are maps."""
    keys = {name: list(labels) for name, labels in maps.items()}
    return {"vocabulary": list(vocabulary), "inputs": list(inputs), "outputs": list(outputs), "maps": keys}


class Presentation:
    """Turns strings into numbers before a run of `graph`, and numbers into strings and lists of dicts after it."""

    def __init__(self, graph: Graph) -> None:
        form, self._graph = graph.declared[KEY], graph
        try:
            self._strings = np.array(form["vocabulary"], object)
            self._codes = {string: code for code, string in enumerate(form["vocabulary"])}
            self._inputs = {k: x.node.name for k, x in enumerate(graph.inputs) if x.node.name in form["inputs"]}
            self._outputs = [k for k, name in enumerate(graph.output_names) if name in form["outputs"]]
            self._maps = [(k, form["maps"][name]) for k, name in enumerate(graph.output_names) if name in form["maps"]]
            self.string_names = [*form["inputs"], *form["outputs"]]
        except (LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{graph.name} describes its strings wrongly: {error!r}", "Convert it again.") from None

    def run(self, run_graph: Callable[[Inputs], list[Any]], inputs: Inputs) -> list[Any]:
        strings = self._strings
        if self._inputs:
            inputs, unknown = list(in_order(self._graph, inputs)), dict[str, int]()
            for position, name in self._inputs.items():
                inputs[position] = self._encoded(name, inputs[position], unknown)
            strings = np.append(strings, np.array(list(unknown), object)) if unknown and self._outputs else strings
        results = run_graph(inputs)
        for position in self._outputs:
            results[position] = np.asarray(strings[results[position]], object)
        for position, keys in self._maps:
            results[position] = [dict(zip(keys, row)) for row in results[position].tolist()]  # noqa: B905  (faster)
        return results

    def _encoded(self, name: str, given: Any, unknown: dict[str, int]) -> Array:
        """Strings that the model does not know get codes after the vocabulary's, which last for this run."""
        array = np.asarray(given, None if hasattr(given, "dtype") else object)
        if array.dtype.kind not in "OSUT":
            raise DTypeError(f"input {name} takes strings, but has dtype {array.dtype}", "Pass an array of str.")
        items = (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).ravel().tolist()
        codes = np.fromiter(map(self._codes.get, map(str, items), itertools.repeat(-1)), I64, len(items))
        for place in np.flatnonzero(codes < 0):
            codes[place] = unknown.setdefault(str(items[place]), len(self._codes) + len(unknown))
        return codes.reshape(array.shape)

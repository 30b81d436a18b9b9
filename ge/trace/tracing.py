"""Turning one call of a Python function into a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ge.errors import ArgumentError, GEError, TraceError
from ge.graph import DATA, Graph, Node, Value, dtypes
from ge.graph.subclasses import plain_array
from ge.ops.core import Handle, Size, Tensor, as_tensor, suspended
from ge.ops.core.operands import ValueNeededError
from ge.trace import trees
from ge.trace.arguments import Input, is_number
from ge.trace.capture import Snapshots, TraceScope
from ge.trace.static import static_key
from ge.trace.unused import keep_failures

_MAX_DECIDING_ELEMENTS = 64  # of an input that may be specialised by value


class InputsDecideShapes(Exception):
    """The trace needs the values of the inputs at `positions`."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


def own_tensor(leaf: Any, role: str) -> Tensor:
    """A leaf of a result, with the dtype that NumPy would give it."""
    if isinstance(leaf, Tensor):
        return as_tensor(leaf, leaf.dtype)
    if isinstance(leaf, Size):
        return as_tensor(leaf, dtypes.I64)
    if not is_number(leaf) and not isinstance(leaf, np.ndarray | np.generic | Handle):
        remedy = "Use arrays and numbers, in dicts, lists, tuples or dataclasses."
        raise TraceError(f"{role} holds a {type(leaf).__name__}", remedy)
    return as_tensor(plain_array(leaf, f"a value in {role}"))


@dataclass(frozen=True)
class Tracer:
    """A call whose arrays are left open. `fixed` gives the leaves, by position, that are passed as they are."""

    name: str
    call: Callable[[Sequence[Any]], Any]
    inputs: Sequence[Input]
    fixed: Mapping[int, Any]
    snapshots: Snapshots
    static: Mapping[str, Any]  # the arguments that `call` holds

    def trace(self, hints: Mapping[str, int]) -> tuple[Graph, trees.Structure]:
        with suspended(), TraceScope(hints, self.snapshots) as scope:
            positions: dict[Node, int] = {}
            leaves = []
            for position, item in enumerate(self.inputs):
                if position in self.fixed:
                    leaves.append(self.fixed[position])
                    continue
                tensor = Tensor(scope, scope.add_input(item.name, item.type), weak=item.kind in (bool, int, float))
                tensor.is_0d_array = item.kind is np.ndarray
                if tensor.is_0d_array and not item.is_donated:
                    tensor.read_only = f"it is the caller's argument {item.name}"
                positions[tensor.value.node] = position
                leaves.append(tensor)
            try:
                results, structure = trees.flatten(self.call(leaves))
            except ValueNeededError as error:
                if deciding := _deciding_inputs(error.value, positions):
                    raise InputsDecideShapes(deciding) from None
                raise
            except ValueError as error:  # NumPy wraps ours when a traced value is assigned into a plain array
                if isinstance(error.__cause__, GEError):
                    raise error.__cause__ from None
                raise
            outputs = [own_tensor(leaf, f"the result of {self.name}").value_in(scope) for leaf in results]
            del results
            keep_failures(outputs)
            scope.keep_snapshots()
        names = [n if n[:1].isalpha() else f"output_{n or 0}" for n in trees.leaf_names(structure)]
        # NumPy's functions choose their ops by the sizes too, so only tracing again gives a variant.
        graph = replace(scope.finish(self.name, outputs, names), rebuild=self._retrace(structure), is_replayable=False)
        return graph, structure

    def _static_keys(self) -> dict[str, Hashable]:
        keys: dict[str, Hashable] = dict.fromkeys(self.static)
        for name, x in self.static.items():
            with suppress(GEError):  # the trace stored a value in it, which the next call reports
                keys[name] = static_key(x)
        return keys

    def _retrace(self, expected: trees.Structure) -> Callable[[Mapping[str, int]], Graph]:
        seen = self._static_keys()

        def retrace(hints: Mapping[str, int]) -> Graph:
            if changed := [name for name, key in self._static_keys().items() if key != seen[name]]:
                cause = f"{self.name} needs another trace for the sizes {hints}, but {changed[0]} has changed"
                raise TraceError(cause, "Compile it again.")
            graph, structure = self.trace(hints)
            seen.update(self._static_keys())
            if structure != expected:
                raise ArgumentError(f"{self.name} returns other outputs for the sizes {hints}", "Compile it for them.")
            return graph

        return retrace


def _deciding_inputs(value: Value, positions: Mapping[Node, int]) -> set[int]:
    """The inputs that `value` is computed from, if they are all a few integers."""
    found, pending, seen = set(), [value], {value}
    while pending:
        value = pending.pop()
        if value.node.op is DATA:
            size = value.type.size
            is_small = isinstance(size, int) and size <= _MAX_DECIDING_ELEMENTS
            if value.node not in positions or value.type.dtype not in dtypes.INTEGERS or not is_small:
                return set()
            found.add(positions[value.node])
        pending += (fresh := [v for v in value.node.inputs if v.known is None and v not in seen])
        seen.update(fresh)
    return found

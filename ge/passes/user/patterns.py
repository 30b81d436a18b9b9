"""Turning the graph that a user wrote as a pattern into the matcher's form, and finding where it occurs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ge.errors import ArgumentError, UnsupportedError
from ge.graph import CONST, Array, Graph, Node, Trait, Value, dtypes
from ge.graph.dtypes import short_name
from ge.graph.ir import map_operands
from ge.ops.core import op_of
from ge.ops.core.operands import OPS, default_dtype
from ge.ops.core.untyped import UfuncOperator
from ge.ops.library.operators import UFUNC_OPS
from ge.passes.engine import Pattern
from ge.passes.engine.matching import Bindings, Constant, Miss, Output
from ge.passes.user.editor import GraphEditor

# What an operator may have been traced or imported as, besides the ops that tracing its ufunc gives.
_SPELLINGS = {
    np.add: ["AddV2"],
    np.true_divide: ["Div"],
    np.power: ["Pow"],
    np.absolute: ["Abs"],
    np.matmul: ["MatMul", "MatMulV2", "BatchMatMul", "BatchMatMulV2"],
}
_POWERS = {2: "Square", -1: "Reciprocal", 0.5: "Sqrt"}  # tracing `**` gives these, as NumPy's operator does
_INTEGER_INPUTS = ("Index", "Ints", "Int")


def _text(array: Array) -> str:
    return str(array.tolist()) if array.size <= 8 else f"an array of shape {list(array.shape)}"


def _is_comparable(wanted: Array, array: Array) -> bool:
    """A scalar stands for any array that is filled with it."""
    return wanted.shape == array.shape or (wanted.ndim == 0 < array.size) or wanted.size == array.size == 1


@dataclass(frozen=True, eq=False)
class _Equal(Constant):
    literal: Any

    def objection(self, array: Array) -> str | None:
        written = wanted = np.asarray(self.literal)
        with np.errstate(all="ignore"):
            if not hasattr(self.literal, "dtype") and array.dtype in dtypes.FLOATS:
                wanted = wanted.astype(array.dtype)  # 0.1 means the nearest value of that dtype
            if _is_comparable(wanted, array) and ((wanted == array) | ((wanted != wanted) & (array != array))).all():
                return None
        return f"has another value: it is {_text(array)}, not {_text(written)}"


@dataclass(frozen=True, eq=False)
class _Identical(Constant):
    literal: Any

    def objection(self, array: Array) -> str | None:
        with np.errstate(all="ignore"):
            wanted = np.asarray(self.literal, None if hasattr(self.literal, "dtype") else default_dtype(self.literal))
        if wanted.dtype != array.dtype:
            return f"has dtype {short_name(array.dtype)}, not {short_name(wanted.dtype)}"
        bits = f"u{array.itemsize}"
        if _is_comparable(wanted, array) and (wanted.view(bits) == array.view(bits)).all():
            return None
        return f"has other bits: its value is {_text(array)}, not {_text(wanted)}"


class Constants(NamedTuple):
    """How a pass matches constants."""

    is_strict: bool
    is_judged: bool  # by its meet_requirements

    def like(self, literal: Any, is_integer_input: bool) -> Constant:
        if np.asarray(literal).dtype.kind in "OSUc":
            raise ArgumentError(f"a pattern's constant cannot be {literal!r}", "Use a number, a list or an array.")
        if self.is_strict:  # but an axis written as a number has no dtype of its own to insist on
            return _Equal(literal) if is_integer_input and not hasattr(literal, "dtype") else _Identical(literal)
        return Constant() if self.is_judged else _Equal(literal)


class Occurrence(NamedTuple):
    """A part of a graph that a pass may replace."""

    pattern_name: str
    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    captured: tuple[Value, ...]


class _Search(NamedTuple):
    """The way to an output's node: from something that is bound already, up through users of these types."""

    output: Pattern
    start: Pattern | str
    steps: tuple[Pattern, ...]


class Finder:
    """A pattern graph, ready to be matched. `captured` lists values of that graph."""

    def __init__(self, graph: Graph, captured: Sequence[Value], constants: Constants, shortens_powers: bool) -> None:
        self._name, self._constants, self._shortens_powers = graph.name, constants, shortens_powers
        self._parts: dict[Node, Pattern] = {}
        for node in graph.nodes:
            if not node.has(Trait.SOURCE):
                self._parts[node] = self._translate(node)
        if any(value.node not in self._parts for value in graph.outputs) or len({*graph.outputs}) < len(graph.outputs):
            raise ArgumentError(
                f"an output of pattern {graph.name} is an input, a constant or a repeat", "Return results of ops."
            )
        self._inputs = [value.node.name for value in graph.inputs]
        self._outputs = [Output(self._parts[value.node], value.index) for value in graph.outputs]
        self.root, *others = dict.fromkeys(output.pattern for output in self._outputs)
        reached = set(_paths(self.root))
        self._searches = list(self._plan(others, reached))
        if unused := [name for name in self._inputs if name not in reached]:
            raise ArgumentError(f"pattern {graph.name} does not use {unused[0]}", "Use every input, from 0 up.")
        self._captured = [self._reference(value) for value in captured]
        if not all(getattr(item, "pattern", item) in reached for item in self._captured):
            raise ArgumentError(f"pattern {graph.name} captures a tensor that is no input or op's result of it")

    def _reference(self, value: Value) -> Output | str:
        return Output(self._parts[value.node], value.index) if value.node in self._parts else value.node.name

    def _translate(self, node: Node) -> Pattern:
        if any(node.subgraphs()) or any(map(callable, node.attrs.values())):
            raise UnsupportedError(f"a pattern cannot hold {node.type}", "Use a DecomposePass.", node.source)

        def expect(is_integer_input: bool, value: Value) -> Output | Constant | str:
            if value.node.op is CONST:
                return self._constants.like(value.node.attrs["value"], is_integer_input)
            return self._reference(value)

        if not isinstance(node.op, UfuncOperator):
            kinds = (spec.kind in _INTEGER_INPUTS for spec in op_of(node).inputs)
            operands = (
                map_operands(lambda value, kind=kind: expect(kind, value), [operand])[0]  # type: ignore[misc]
                for kind, operand in zip(kinds, node.operands, strict=True)
            )
            return Pattern({node.type: node.attrs}, *operands)
        if self._shortens_powers and (name := short_power(node)):
            return Pattern(name, expect(False, node.inputs[0]))
        if not (names := [*UFUNC_OPS.get(node.op.ufunc, ()), *_SPELLINGS.get(node.op.ufunc, ())]):
            raise UnsupportedError(f"{node.type} is not one op", "Write the pattern with es_all.", node.source)
        forms = {name: {key: item.default for key, item in OPS[name].attributes.items()} for name in names}
        return Pattern(forms, *(expect(False, value) for value in node.inputs))

    def _plan(self, remaining: list[Pattern], reached: set[Any]) -> Iterator[_Search]:
        """A search for each further output, which keeps the work for a match independent of the graph's size."""
        while remaining := [output for output in remaining if output not in reached]:
            searches = (
                _Search(output, start, steps)
                for output in remaining
                for start, steps in _paths(output).items()
                if start in reached
            )
            # An op's result has fewer users, as a rule, than a tensor that may be anything.
            search = min(searches, key=lambda s: (isinstance(s.start, str), len(s.steps)), default=None)
            if search is None:
                raise ArgumentError(
                    f"the outputs of pattern {self._name} share no input or op", "Make a pattern of each part."
                )
            reached.update(_paths(search.output))
            yield search

    def find(self, editor: GraphEditor, node: Node, misses: list[Miss]) -> Iterator[Occurrence]:
        """Each occurrence whose first output comes from `node`."""
        for start in self.root.matches(node, {}, misses):
            for bound in self._complete(editor, self._searches, start, misses):
                nodes = [item for item in bound.values() if isinstance(item, Node)]
                outputs = _resolve(self._outputs, bound)
                if len(set(outputs)) == len(outputs):
                    inputs, captured = _resolve(self._inputs, bound), _resolve(self._captured, bound)
                    yield Occurrence(self._name, tuple(editor._in_order(nodes)), inputs, outputs, captured)

    def _complete(
        self, editor: GraphEditor, searches: Sequence[_Search], bound: Bindings, misses: list[Miss]
    ) -> Iterator[Bindings]:
        if not searches:
            yield bound
            return
        output, start, steps = searches[0]
        values = [bound[start]] if isinstance(start, str) else bound[start].outputs
        for candidate in _above(editor, values, steps):
            for extended in output.matches(candidate, bound, misses):
                yield from self._complete(editor, searches[1:], extended, misses)
        misses.append(Miss(False, len(bound), f"no {' or '.join(output.forms)} that follows {values[0]} fits"))


def short_power(node: Node) -> str | None:
    """The op that tracing gives for this node of a pattern, if it is a power that has one."""
    exponent = node.inputs[1].node.attrs.get("value") if node.type == "np.power" else None
    return _POWERS.get(exponent) if isinstance(exponent, int | float) else None


def _paths(output: Pattern) -> Mapping[Any, tuple[Pattern, ...]]:
    """For each op and input that `output` depends on, the shortest chain of ops that leads from it to `output`."""
    paths: dict[Any, tuple[Pattern, ...]] = {output: ()}
    queue = [output]
    for pattern in queue:
        for part in pattern.edges():
            if part not in paths and not isinstance(part, Constant):
                paths[part] = (pattern, *paths[pattern])
                queue += [part] if isinstance(part, Pattern) else []
    return paths


def _above(editor: GraphEditor, values: Sequence[Value], steps: Sequence[Pattern]) -> Iterator[Node]:
    for value in values:
        for user in editor._users_of(value, steps[0].forms):
            yield from _above(editor, user.outputs, steps[1:]) if steps[1:] else [user]


def _resolve(references: Sequence[Output | str], bound: Bindings) -> tuple[Value, ...]:
    return tuple(bound[x] if isinstance(x, str) else bound[x.pattern].outputs[x.index] for x in references)

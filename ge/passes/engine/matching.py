"""Patterns, and the matcher that serves both the built-in rules and users' passes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ge.graph import CONST, Array, Node, Operator, Trait
from ge.graph.ir import Operand, flatten_operands

# From each name to its value, and from each `Pattern` and `Constant` to its node.
Bindings: TypeAlias = dict[Any, Any]


class Miss(NamedTuple):
    """Why a node does not fit. The greatest is the nearest."""

    has_right_op: bool
    progress: int
    reason: str


class Constant:
    """An operand that must be a `Const`, of any value unless a subclass objects to it."""

    def objection(self, array: Array) -> str | None:
        return None


@dataclass(frozen=True, eq=False)
class _Scalar(Constant):
    number: float

    def objection(self, array: Array) -> str | None:
        if array.shape:
            return "is no scalar"
        wanted = np.array(self.number).astype(array.dtype)
        is_same = wanted == self.number and wanted.tobytes() == array.tobytes()  # bits tell -0.0 from 0.0
        return None if is_same else "has another value"


@dataclass(frozen=True)
class Output:
    """One of the results of a pattern's op."""

    pattern: Pattern
    index: int


Expected: TypeAlias = "Output | Constant | str | tuple[Expected, ...] | None"


class Pattern:
    """An op and its operands. One that has no operands takes any, and one that is used twice is one node.

    `op` is an op, its name, or a mapping from each name that will do to the attributes that it needs. An operand is
    another pattern or its `Output`, a name for any value, a number that a scalar must equal, a `Constant`, a tuple of
    those for a list, or None for an input that is left out.
    """

    def __init__(
        self, op: Operator | str | Mapping[str, Mapping[str, Any]], *operands: Pattern | float | Expected
    ) -> None:
        op = op.name if isinstance(op, Operator) else op
        self.forms: Mapping[str, Mapping[str, Any]] = {op: {}} if isinstance(op, str) else op
        self.operands: tuple[Expected, ...] = tuple(
            Output(x, 0) if isinstance(x, Pattern) else _Scalar(x) if isinstance(x, int | float) else x
            for x in operands
        )
        makers = (x for x in self.operands if isinstance(x, Output | Constant))
        self._makers = [x.pattern.forms.keys() if isinstance(x, Output) else {CONST.name} for x in makers]

    def may_match(self, node: Node) -> bool:
        """A quick test that most nodes fail: whether it has the right op, and operands from the right ops."""
        if node.op.name not in self.forms:
            return False
        names = [value.node.op.name for value in node.inputs]
        return not any(wanted.isdisjoint(names) for wanted in self._makers)

    def matches(self, node: Node, bound: Bindings, misses: list[Miss] | None = None) -> Iterator[Bindings]:
        """Each way to extend `bound` so that `node` fits. `misses` is told of the ways that fail."""
        attrs = self.forms.get(node.type)
        if attrs is None:
            if misses is not None:
                misses.append(Miss(False, len(bound), f"{node.name} is {node.type}, not {' or '.join(self.forms)}"))
            return
        if self in bound:
            if bound[self] is node:
                yield bound
            else:
                _note(misses, bound, f"{bound[self].name} and {node.name} are two nodes, where the pattern has one")
            return
        bound = {**bound, self: node}
        for name, wanted in attrs.items():
            if not _is_same_attr(wanted, actual := node.attrs[name]):
                _note(misses, bound, f"attribute {name} of {node.name} is {actual}, not {wanted}")
                return
        operands = node.operands if self.operands else ()
        for order in (operands, operands[::-1]) if node.has(Trait.COMMUTATIVE) else (operands,):
            yield from _match_all(self.operands, order, node, bound, misses)

    def edges(self) -> Iterator[Any]:
        """The patterns, constants and names that are its operands."""
        return (x.pattern if isinstance(x, Output) else x for x in flatten_operands(self.operands))  # type: ignore[arg-type]


def _match_all(
    wanted: tuple[Expected, ...], operands: tuple[Operand, ...], user: Node, bound: Bindings, misses: list[Miss] | None
) -> list[Bindings]:
    ways = [bound]
    for expected, operand in itertools.zip_longest(wanted, operands):
        ways = [extended for way in ways for extended in _match(expected, operand, user, way, misses)]
    return ways


def _match(
    expected: Expected, operand: Operand, user: Node, bound: Bindings, misses: list[Miss] | None
) -> Iterator[Bindings]:
    if expected is None or operand is None:
        if expected is operand:
            yield bound
        else:
            _note(misses, bound, f"{user.name} {'lacks an' if operand is None else 'has another'} optional input")
    elif isinstance(operand, tuple):
        assert isinstance(expected, tuple)
        if len(expected) == len(operand):
            yield from _match_all(expected, operand, user, bound, misses)
        else:
            _note(misses, bound, f"{user.name} has a list of {len(operand)} inputs, not {len(expected)}")
    elif isinstance(expected, str):
        if bound.get(expected, operand) is operand:
            yield {**bound, expected: operand}
        elif misses is not None:
            _note(misses, bound, f"{expected} would be both {bound[expected]} and {operand}")
    elif isinstance(expected, Output):
        if operand.index == expected.index or operand.node.type not in expected.pattern.forms:
            yield from expected.pattern.matches(operand.node, bound, misses)
        else:
            _note(misses, bound, f"{user.name} takes {operand}, not output {expected.index} of that node")
    elif operand.node.op is not CONST:
        if misses is not None:
            misses.append(Miss(False, len(bound), f"{operand.node.name} is {operand.node.type}, not Const"))
    else:
        assert isinstance(expected, Constant)
        if (objection := expected.objection(operand.node.attrs["value"])) is None:
            yield {**bound, expected: operand.node}
        elif misses is not None:
            _note(misses, bound, f"the constant {operand.node.name} {objection}")


def _note(misses: list[Miss] | None, bound: Bindings, reason: str) -> None:
    if misses is not None:
        misses.append(Miss(True, len(bound), reason))


def _is_same_attr(wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, float) and isinstance(actual, float):  # model files hold attributes as float32
        with np.errstate(over="ignore"):
            return wanted == actual or float(np.float32(wanted)) == actual
    if isinstance(wanted, np.ndarray) or isinstance(actual, np.ndarray):
        return np.array_equal(wanted, actual)
    return (wanted is None) == (actual is None) and bool(wanted == actual)  # a float64 dtype equals None

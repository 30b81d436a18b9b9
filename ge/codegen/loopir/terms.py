"""The scalar terms of the loop IR. The classes here are its whole grammar.

Terms are shared when equal, and know which loop variables they depend on, so an emitter computes each once and as far
out as it can. That is all there is to a fused softmax: its maximum and its sum depend on the row alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeGuard, TypeVar

import numpy as np

from ge.codegen.loopir.loops import Nest, extent, variables
from ge.graph import Dim, DType, Symbol
from ge.ops.core.primitives import Elementwise, Groups, Softmax

# What stands for memory: a graph's `Value` in fusion, a `Buffer` in a schedule, and a `Parameter` in an emitter.
Memory = TypeVar("Memory")
AnyTerm = TypeVar("AnyTerm", bound="Term")


class Address(NamedTuple, Generic[Memory]):
    """An element of a buffer. `offset` may use LOOKUP[k], the k-th index term of the load or store."""

    buffer: Memory
    offset: Dim


@dataclass(eq=False)
class Term:
    """One scalar, computed from the terms `args`. It never changes once it is made."""

    dtype: DType
    args: tuple[Term, ...]
    free: frozenset[Symbol] = field(init=False)  # the loop variables that it depends on

    def __post_init__(self) -> None:
        self.free = variables(*self.expressions).union(*[arg.free for arg in self.args])

    @property
    def expressions(self) -> tuple[Dim, ...]:
        """The sizes and index expressions that it holds itself."""
        return ()


@dataclass(eq=False)
class Literal(Term):
    bits: bytes

    @property
    def number(self) -> Any:
        return np.frombuffer(self.bits, self.dtype).item()


@dataclass(eq=False)
class Index(Term):
    """The value of an expression over loop variables and sizes."""

    value: Dim

    @property
    def expressions(self) -> tuple[Dim, ...]:
        return (self.value,)


@dataclass(eq=False)
class Load(Term, Generic[Memory]):
    """An element of memory. Its `args` are the indices that it looks up, if it is a gather."""

    buffer: Memory
    offset: Dim

    @property
    def address(self) -> Address[Memory]:
        return Address(self.buffer, self.offset)

    @property
    def expressions(self) -> tuple[Dim, ...]:
        return (self.offset,)


@dataclass(eq=False)
class Check(Term):
    """Its operand, which fails the run unless it lies from `low` to `high`."""

    low: Dim
    high: Dim

    @property
    def expressions(self) -> tuple[Dim, ...]:
        return self.low, self.high


@dataclass(eq=False)
class Apply(Term):
    """An elementwise primitive."""

    op: Elementwise


@dataclass(eq=False)
class MultiplyAdd(Term):
    """args[0] * args[1] + args[2], with one rounding where the target can."""


@dataclass(eq=False)
class Over(Term):
    """A term that goes over the points of an inner nest of its own."""

    nest: Nest

    @property
    def expressions(self) -> tuple[Dim, ...]:
        return tuple(map(extent, self.nest))


class Fold(Over):
    """One result for the whole of its nest."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.free -= set(self.nest)


@dataclass(eq=False)
class Reduce(Fold):
    combine: Elementwise


class Product(Fold):
    """A fold that the cube computes."""


@dataclass(eq=False)
class Dot(Product):
    """The sum of args[0] * args[1].

    With `in_pairs`, they are bytes whose neighbouring products are added as int16, and args[2], if there is one, loads
    a table of the places where that saturates. `ge.codegen.cube.byte_products` explains both.

    With `groups`, args[1] is the byte that holds a weight's code, args[2] its scale, and any args[3] its zero point.

    With `is_fast`, it is summed as `ge.codegen.cube.fast_tile` explains, and args[2] loads the weights' records.
    """

    in_pairs: bool = False
    is_fast: bool = False
    groups: Groups | None = None


@dataclass(eq=False)
class Attend(Product):
    """The values, weighted by the softmax of the scores. Its nest is the keys.

    Its `args` are a score, a value, the index of that value's column, and how many keys are visible and written.
    """

    softmax: Softmax


class Serial(Over):
    """A result for each point of its nest, which depends on the other points."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.free |= set(self.nest)


@dataclass(eq=False)
class Scan(Serial):
    """Its operand, combined over the points up to the present one."""

    combine: Elementwise


class Argsort(Serial):
    """The point whose operand comes at the present place in a stable ascending order."""


class Previous(Serial):
    """What a `Recurrence` has reached before the present point. It starts as its operand."""


class Recurrence(Fold):
    """The last value of args[1], which is computed at each point in turn from args[0], a `Previous`."""


def applies(term: Term, op: Elementwise) -> TypeGuard[Apply]:
    return isinstance(term, Apply) and term.op is op


class Terms:
    """Keeps one of each term, so that equal terms are the same object."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], Any] = {}

    def share(self, term: AnyTerm) -> AnyTerm:
        """The first term that was equal to `term`. Its operands must be shared already."""
        return self._kept.setdefault((type(term), *vars(term).values()), term)


def walk(roots: Iterable[Term], stop: Callable[[Term], bool] | None = None) -> list[Term]:
    """The terms under `roots`, operands first. A term for which `stop` holds is listed, but not entered."""
    order: dict[Term, None] = {}
    stack: list[tuple[Term | None, Iterator[Term]]] = [(None, iter(roots))]  # terms, with the operands still to visit
    while stack:
        for term in stack[-1][1]:
            if term in order:
                continue
            if term.args and not (stop and stop(term)):
                stack.append((term, iter(term.args)))
                break
            order[term] = None
        else:
            if finished := stack.pop()[0]:
                order[finished] = None
    return list(order)


def loads_in(terms: Iterable[Term]) -> list[Load[Any]]:
    return [term for term in terms if isinstance(term, Load)]

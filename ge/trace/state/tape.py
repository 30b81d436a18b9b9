"""The Python that runs around a compiled graph at every call, recorded as straight-line code.

The *prologue* reads arguments and state, checks that they suit the graph, and draws random numbers. The *epilogue*
writes state, prints, and builds the result. Only names of our own making enter the text: every value of the user's is a
constant of the generated function.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

MISS: Any = object()  # what the function returns for a call that it does not serve
_LATE: Any = object()
_ON_IDENTITY = ("{} is {}", "type({}) is {}")  # guards that constants cannot fail


class Role(enum.Enum):
    """Where a value comes from, which decides how much a trace assumes of it."""

    ARGUMENT = enum.auto()  # numbers and arrays are expected to change
    STATE = enum.auto()  # a number is a constant until it is seen to change
    STATIC = enum.auto()  # numbers and arrays are constants
    DRAWN = enum.auto()  # new at every call, and nobody else's


@dataclass(eq=False, slots=True)
class Ref:
    """A variable of the generated function."""

    name: str
    value: Any = _LATE  # in the call that is being traced, if the prologue computes it
    path: str = ""  # how the user would name it, as in "self.layers.0.w"
    role: Role = Role.STATE

    @property
    def is_early(self) -> bool:
        return self.value is not _LATE

    def part(self, step: object) -> str:
        """The path of one of its items or attributes."""
        return f"{self.path}.{step}"


@functools.lru_cache(maxsize=1024)
def _evaluator(template: str, count: int) -> Callable[..., Any]:
    names = [f"x{k}" for k in range(count)]
    return eval(f"lambda {', '.join(names)}: ({template.format(*names)})", {})


class Tape:
    """Records the function `(args, kwargs, journal)`. A template is Python text with `{}` for each operand."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], journal: dict[Any, Any]) -> None:
        self.args, self.kwargs = Ref("args", args), Ref("kwargs", kwargs)
        self.journal = Ref("journal", journal)  # what this call has done that must not be done twice
        self._prologue: list[str] = []
        self._epilogue: list[str] = []
        self._constants: dict[int, Ref] = {}
        self._guards: set[str] = set()
        self._count = 0

    def variable(self) -> Ref:
        self._count += 1
        return Ref(f"v{self._count}")

    def constant(self, value: Any, path: str = "") -> Ref:
        if id(value) not in self._constants:
            self._constants[id(value)] = Ref(f"c{len(self._constants)}", value, path)
        return self._constants[id(value)]

    def _refs(self, operands: Sequence[Any]) -> list[Ref]:
        return [x if type(x) is Ref else self.constant(x) for x in operands]

    def _text(self, template: str, operands: Sequence[Any]) -> str:
        return template.format(*(ref.name for ref in self._refs(operands)))

    def compute(self, template: str, *operands: Any, path: str = "", role: Role = Role.STATE) -> Ref:
        """Evaluate an expression now, and in the prologue. If it raises there, the call is not served."""
        value = _evaluator(template, len(operands))(*(ref.value for ref in self._refs(operands)))
        ref = Ref(self.variable().name, value, path, role)
        self._prologue.append(f"{ref.name} = {self._text(template, operands)}")
        return ref

    def guard(self, template: str, *operands: Any) -> None:
        """Serve only calls in which a condition holds, as it does in this one."""
        if template in _ON_IDENTITY and all(ref.name[0] == "c" for ref in self._refs(operands)):
            return
        if (text := self._text(template, operands)) not in self._guards:
            self._guards.add(text)
            self._prologue.append(f"if not ({text}): return MISS")

    def before(self, template: str, *operands: Any) -> None:
        """Add a statement to the prologue, without running it now."""
        self._prologue.append(self._text(template, operands))

    def later(self, template: str, *operands: Any) -> Ref:
        """Evaluate an expression in the epilogue."""
        ref = self.variable()
        self._epilogue.append(f"{ref.name} = {self._text(template, operands)}")
        return ref

    def after(self, template: str, *operands: Any) -> None:
        """Add a statement to the epilogue."""
        self._epilogue.append(self._text(template, operands))

    def take_epilogue(self) -> list[str]:
        """Remove and return the statements of the epilogue so far."""
        statements, self._epilogue = self._epilogue, []
        return statements

    def extend_epilogue(self, statements: Sequence[str]) -> None:
        self._epilogue += statements

    def function(self, statements: Sequence[str] = ()) -> Callable[..., Any]:
        """The prologue followed by `statements`. It holds the constants, and nothing else of the traced call."""
        lines = ["def call(args, kwargs, journal):", " try:", "  pass", *(f"  {line}" for line in self._prologue)]
        lines += [" except Exception:", "  return MISS", *(f" {line}" for line in statements)]
        namespace = {ref.name: ref.value for ref in self._constants.values()}
        namespace.update(MISS=MISS, __name__=__name__)
        exec(compile("\n".join(lines), f"{__file__} (generated)", "exec"), namespace)
        return namespace.pop("call")


def slots(count: int) -> str:
    """A template of `count` items, each with its comma."""
    return "{}, " * count

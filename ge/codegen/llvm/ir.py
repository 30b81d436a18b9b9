"""LLVM IR, written straight into text. llvmlite's builder makes objects of it first, and is many times slower."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeAlias

Type: TypeAlias = str  # as LLVM spells it

VOID, POINTER, BIT = "void", "ptr", "i1"

_WEIGHTS = {
    None: "",
    True: ', !prof !{!"branch_weights", i32 99, i32 1}',
    False: ', !prof !{!"branch_weights", i32 1, i32 99}',
}


def vector_of(scalar: Type, width: int) -> Type:
    return scalar if width == 1 else f"<{width} x {scalar}>"


@functools.cache
def width_of(kind: Type) -> int:
    return int(kind[1:].partition(" ")[0]) if kind.startswith("<") else 1


class Module(NamedTuple):
    """The text of a module that defines one function, of that name."""

    name: str
    text: str


class Block:
    """A basic block. Instructions may still be added after it has its terminator."""

    __slots__ = ("label", "lines", "terminator")

    def __init__(self, label: str) -> None:
        self.label, self.terminator = label, ""
        self.lines: list[str] = []


class Value:
    """An operand. One that an instruction makes knows its `block`, and has an `age` that grows as code is added."""

    __slots__ = ("age", "block", "name", "type", "typed")

    def __init__(self, kind: Type, name: str, block: Block | None = None, age: int = -1) -> None:
        self.type, self.name, self.typed, self.block, self.age = kind, name, f"{kind} {name}", block, age


class Constant(Value):
    """A literal. If it is one number, or the same in every lane, that is its `number`."""

    __slots__ = ("number",)

    def __init__(self, kind: Type, name: str, number: float | None = None) -> None:
        super().__init__(kind, name)
        self.number = number

    def splat(self, width: int) -> Constant:
        return self if width == 1 else Constant(vector_of(self.type, width), f"splat ({self.typed})", self.number)


def integer(number: int, bits: int = 32) -> Constant:
    return Constant(f"i{bits}", str(number), number)


def integers(numbers: Sequence[int], scalar: Type = "i32") -> Constant:
    return Constant(f"<{len(numbers)} x {scalar}>", f"<{', '.join([f'{scalar} {number}' for number in numbers])}>")


def zeros(kind: Type) -> Constant:
    return Constant(kind, "zeroinitializer")


def undefined(kind: Type) -> Constant:
    return Constant(kind, "undef")


def _listed(values: Sequence[Value]) -> str:
    return ", ".join([value.typed for value in values])


class Writer:
    """A function that returns an int64, under construction. Instructions go to the end of `block`."""

    def __init__(self, name: str, parameters: Sequence[Type]) -> None:
        self.name = name
        self.parameters = [Value(kind, f"%p{position}") for position, kind in enumerate(parameters)]
        self.age: int | None = None  # for new values, if they are not to count as the youngest
        self._numbers = itertools.count()
        self._blocks: list[Block] = []
        self._declarations: dict[str, str] = {}
        self._loops = 0
        self.block = self._entry = self.new_block()  # which is kept for allocations
        self.continue_in(self.new_block())

    def module(self) -> Module:
        lines = [f'define i64 @"{self.name}"({_listed(self.parameters)}) nounwind {{']
        for block in self._blocks:
            lines += (f"{block.label}:", *block.lines, block.terminator)
        # Emitters choose their own unrolling, and LLVM's would only cost compile time.
        loops = [f'!{k} = distinct !{{!{k}, !{{!"llvm.loop.unroll.disable"}}}}' for k in range(self._loops)]
        return Module(self.name, "\n".join([*lines, "}", *self._declarations.values(), *loops]))

    def instruction(self, kind: Type, text: str) -> Value:
        """Add any instruction, whose result is of that type."""
        number, block = next(self._numbers), self.block
        name = f"%v{number}"
        block.lines.append(text if kind == VOID else f"{name} = {text}")
        return Value(kind, name, block, number if self.age is None else self.age)

    def allocate(self, kind: Type, alignment: int | None = None) -> Value:
        """Room on the stack, for as long as the function runs."""
        cell = Value(POINTER, f"%v{next(self._numbers)}")
        self._entry.lines.insert(0, f"{cell.name} = alloca {kind}" + (f", align {alignment}" if alignment else ""))
        return cell

    def load(self, kind: Type, pointer: Value, suffix: str = "") -> Value:
        return self.instruction(kind, f"load {kind}, {pointer.typed}{suffix}")

    def store(self, x: Value, pointer: Value, suffix: str = "") -> None:
        self.block.lines.append(f"store {x.typed}, {pointer.typed}{suffix}")

    def cast(self, opcode: str, x: Value, kind: Type) -> Value:
        return x if x.type == kind else self.instruction(kind, f"{opcode} {x.typed} to {kind}")

    def bitcast(self, x: Value, kind: Type) -> Value:
        return self.cast("bitcast", x, kind)

    def member(self, kind: Type, structure: Value, position: int) -> Value:
        return self.instruction(kind, f"extractvalue {structure.typed}, {position}")

    def call(self, callee: str, result: Type, arguments: Sequence[Value]) -> Value:
        return self.instruction(result, f"call {result} {callee}({_listed(arguments)})")

    def declared(self, name: str, result: Type, arguments: Sequence[Value]) -> Value:
        """Call an intrinsic or an external function."""
        if name not in self._declarations:
            self._declarations[name] = f'declare {result} @"{name}"({", ".join(x.type for x in arguments)})'
        return self.call(f'@"{name}"', result, arguments)

    def asm(
        self, result: Type, text: str, constraints: str, arguments: Sequence[Value], side_effect: bool = False
    ) -> Value:
        return self.call(f'asm {"sideeffect " * side_effect}"{text}", "{constraints}"', result, arguments)

    def new_block(self) -> Block:
        self._blocks.append(block := Block(f"b{len(self._blocks)}"))
        return block

    def terminate(self, text: str) -> None:
        assert not self.block.terminator, "the block has ended already"
        self.block.terminator = text

    def branch(self, target: Block) -> None:
        self.terminate(f"br label %{target.label}")

    def continue_in(self, target: Block) -> None:
        """Go on writing in `target`, to which the present block leads unless it has ended."""
        if not self.block.terminator:
            self.branch(target)
        self.block = target

    def branch_if(self, condition: Value, then: Block, otherwise: Block, likely: bool | None = None) -> None:
        self.terminate(f"br {condition.typed}, label %{then.label}, label %{otherwise.label}{_WEIGHTS[likely]}")

    def loop_back_if(self, condition: Value, head: Block, after: Block) -> None:
        """End a loop, and go on writing in `after`."""
        self.terminate(f"br {condition.typed}, label %{head.label}, label %{after.label}, !llvm.loop !{self._loops}")
        self._loops += 1
        self.block = after

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        """Add to an earlier block for a while."""
        present, self.block = self.block, block
        yield
        self.block = present

    @contextmanager
    def arm(self, block: Block, after: Block) -> Iterator[None]:
        """Write one arm of a branch, and then go on where the arms meet."""
        self.block = block
        yield
        self.continue_in(after)

    def if_then(self, condition: Value, likely: bool | None = None) -> AbstractContextManager[None]:
        then, after = self.new_block(), self.new_block()
        self.branch_if(condition, then, after, likely)
        return self.arm(then, after)

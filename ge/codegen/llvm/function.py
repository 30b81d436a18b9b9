"""An LLVM function under construction, with structured control flow: `with f.loop(...)`, `with f.when(...)`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from ge.codegen.llvm import ir
from ge.codegen.llvm.values import Builder, Operand, Ptr, Val, constant, llvm_type
from ge.device.host import Target
from ge.graph import DType
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import BOOL, I64, U8

T = TypeVar("T")

_WORD = llvm_type(I64)


class Variable:
    """A value that changes. LLVM keeps it in registers."""

    def __init__(self, initial: Val) -> None:
        self._model = initial
        self._cell = initial.b.allocate(initial.ir.type)
        self.set(initial)

    def get(self) -> Val:
        return Val(self._model.b, self._model.b.load(self._model.ir.type, self._cell), self._model.dtype)

    def set(self, x: Operand) -> None:
        self._model.b.store(self._model.like(x).ir, self._cell)


def when(condition: Val, likely: bool | None = None) -> AbstractContextManager[None]:
    return condition.b.if_then(condition.ir, likely)


@contextmanager
def either(condition: Val) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
    """`with either(c) as (then, otherwise):`, each of which is a context."""
    b = condition.b
    then, otherwise, after = b.new_block(), b.new_block(), b.new_block()
    b.branch_if(condition.ir, then, otherwise)
    yield b.arm(then, after), b.arm(otherwise, after)


class Loop:
    """The inside of an endless loop."""

    def __init__(self, b: Builder, after: ir.Block) -> None:
        self._b, self._after = b, after

    def leave_if(self, condition: Val) -> None:
        onward = self._b.new_block()
        self._b.branch_if(condition.ir, self._after, onward)
        self._b.continue_in(onward)


class Function:
    """A function in a module of its own. A parameter is `int` for an int64, or the dtype that it points to."""

    def __init__(self, name: str, parameters: Sequence[Any], target: Target) -> None:
        self.target = target
        self.b = Builder(name, [_WORD if kind is int else ir.POINTER for kind in parameters], target)
        self.parameters: list[Any] = [
            Val(self.b, argument, I64) if kind is int else Ptr(self.b, argument, kind)
            for argument, kind in zip(self.b.parameters, parameters, strict=True)
        ]

    def value(self, x: Operand, dtype: DType = I64) -> Val:
        return x if isinstance(x, Val) else constant(self.b, x, dtype)

    def variable(self, initial: Operand) -> Variable:
        return Variable(self.value(initial))

    def stack(self, dtype: DType, elements: int) -> Ptr:
        return Ptr(self.b, self.b.allocate(f"[{elements} x {llvm_type(dtype)}]", ALIGNMENT), dtype)

    def leave(self, result: Val | int = 0) -> None:
        """Return an int64."""
        self.b.terminate(f"ret {self.value(result).ir.typed}")

    def finish(self) -> ir.Module:
        if not self.b.block.terminator:
            self.leave()
        return self.b.module()

    def call(self, function: str | Val, *arguments: Val | Ptr | int) -> Val:
        """Call, by name or address, a function that returns an int64."""
        values = [x.ir if isinstance(x, Ptr) else self.value(x).ir for x in arguments]
        if isinstance(function, str):
            return Val(self.b, self.b.declared(function, _WORD, values), I64)
        return Val(self.b, self.b.call(Ptr.at(function, U8).ir.name, _WORD, values), I64)

    def acquire(self, word: Ptr) -> Val:
        return Val(self.b, self.b.instruction(_WORD, f"load atomic i64, {word.ir.typed} seq_cst, align 8"), I64)

    def update(self, operation: str, word: Ptr, operand: Operand) -> Val:
        """An atomic read-modify-write, which returns the old value."""
        text = f"atomicrmw {operation} {word.ir.typed}, {self.value(operand).ir.typed} seq_cst"
        return Val(self.b, self.b.instruction(_WORD, text), I64)

    def exchange_if(self, word: Ptr, expected: Operand, new: Operand) -> Val:
        text = f"cmpxchg {word.ir.typed}, {self.value(expected).ir.typed}, {self.value(new).ir.typed} seq_cst seq_cst"
        return Val(self.b, self.b.member(ir.BIT, self.b.instruction("{i64, i1}", text), 1), BOOL)

    def pin(self, vectors: Sequence[Val]) -> None:
        """Have `vectors` in registers by now, and move no memory access across this place. It emits no code."""
        constraints = ["v" if self.target.is_x86 else "w"] * len(vectors) + ["~{memory}"]
        self.b.asm(ir.VOID, "", ",".join(constraints), [x.ir for x in vectors], side_effect=True)

    def hidden(self, x: Val) -> Val:
        """An int64 whose origin LLVM cannot see, and so cannot trade for more registers than there are."""
        return Val(self.b, self.b.asm(x.ir.type, "", "=r,0", [x.ir]), x.dtype)

    def cases(self, choice: Val, items: Sequence[T]) -> Iterator[T]:
        """Yields each item inside the branch that is taken when `choice` is its position."""
        b, after = self.b, self.b.new_block()
        start, targets = b.block, []
        for position, item in enumerate(items):
            with b.arm(block := b.new_block(), after):
                yield item
            targets.append(f"{choice.ir.type} {position}, label %{block.label}")
        b.block = start
        b.terminate(f"switch {choice.ir.typed}, label %{after.label} [{' '.join(targets)}]")
        b.continue_in(after)

    @contextmanager
    def forever(self) -> Iterator[Loop]:
        head, after = self.b.new_block(), self.b.new_block()
        self.b.continue_in(head)
        yield Loop(self.b, after)
        self.b.continue_in(head)
        self.b.block = after

    @contextmanager
    def loop(self, start: Val | int, stop: Val | int, step: Val | int = 1) -> Iterator[Val]:
        """`for i in range(start, stop, step)`, for a positive step."""
        if all(isinstance(x, int) for x in (start, stop, step)) and len(range(start, stop, step)) == 1:  # type: ignore[arg-type]
            yield self.value(start)
            return
        b, before, first = self.b, self.b.block, self.value(start)
        head, after = b.new_block(), b.new_block()
        b.branch_if((first < stop).ir, head, after)
        b.continue_in(head)
        phi = b.instruction(_WORD, f"phi i64 [{first.ir.name}, %{before.label}]")
        yield Val(b, phi, I64)
        following = Val(b, b.instruction(_WORD, f"add nsw {phi.typed}, {self.value(step).ir.name}"), I64)
        head.lines[0] += f", [{following.ir.name}, %{b.block.label}]"
        b.loop_back_if((following < stop).ir, head, after)


def kernel_function(name: str, target: Target) -> Function:
    """A function with the signature that `ge.device.abi` gives a kernel: slots, arguments, block and scratch."""
    return Function(name, [I64, I64, int, U8], target)

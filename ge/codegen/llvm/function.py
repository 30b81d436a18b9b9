"""An LLVM function under construction, with structured control flow: `with f.loop(...)`, `with f.when(...)`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir

from ge.codegen.llvm.values import POINTER, Builder, Operand, Ptr, Val, constant, llvm_type
from ge.device.host import Target
from ge.graph import DType
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import BOOL, I64, U8

T = TypeVar("T")


def _allocate(b: Builder, kind: ir.Type) -> ir.Value:
    entry = ir.IRBuilder()
    entry.position_at_start(b.function.entry_basic_block)
    return entry.alloca(kind)


class Variable:
    """A value that changes. LLVM keeps it in registers."""

    def __init__(self, initial: Val) -> None:
        self._model = initial
        self._cell = _allocate(initial.b, initial.ir.type)
        self.set(initial)

    def get(self) -> Val:
        return Val(self._model.b, self._model.b.load(self._cell), self._model.dtype)

    def set(self, x: Operand) -> None:
        self._model.b.store(self._model.like(x).ir, self._cell)


@contextmanager
def when(condition: Val, likely: bool | None = None) -> Iterator[None]:
    with condition.b.if_then(condition.ir, likely):
        yield


def either(condition: Val) -> Any:
    """`with either(c) as (then, otherwise):`, each of which is a context."""
    return condition.b.if_else(condition.ir)


class Loop:
    """The inside of an endless loop."""

    def __init__(self, b: Builder, after: ir.Block) -> None:
        self._b, self._after = b, after

    def leave_if(self, condition: Val) -> None:
        onward = self._b.append_basic_block()
        self._b.cbranch(condition.ir, self._after, onward)
        self._b.position_at_end(onward)


class Function:
    """A function in a module of its own. A parameter is `int` for an int64, or the dtype that it points to."""

    def __init__(self, name: str, parameters: Sequence[Any], target: Target) -> None:
        self.module = ir.Module(name)
        self.module.triple = target.triple
        self.target = target
        types = [llvm_type(I64) if kind is int else POINTER for kind in parameters]
        function = ir.Function(self.module, ir.FunctionType(llvm_type(I64), types), name)
        function.attributes.add("nounwind")
        self.b = Builder(function.append_basic_block(), target)
        body = function.append_basic_block()
        self.b.branch(body)  # the entry block is kept for variables
        self.b.position_at_end(body)
        self.parameters: list[Any] = [
            Val(self.b, argument, I64) if kind is int else Ptr(self.b, argument, kind)
            for argument, kind in zip(function.args, parameters, strict=True)
        ]

    def value(self, x: Operand, dtype: DType = I64) -> Val:
        return x if isinstance(x, Val) else constant(self.b, x, dtype)

    def variable(self, initial: Operand) -> Variable:
        return Variable(self.value(initial))

    def stack(self, dtype: DType, elements: int) -> Ptr:
        cell = _allocate(self.b, ir.ArrayType(llvm_type(dtype), elements))
        cell.align, cell.type = ALIGNMENT, POINTER
        return Ptr(self.b, cell, dtype)

    def leave(self, result: Val | int = 0) -> None:
        """Return an int64."""
        self.b.ret(self.value(result).ir)

    def finish(self) -> ir.Module:
        if not self.b.block.is_terminated:
            self.leave()
        return self.module

    def call(self, function: str | Val, *arguments: Val | Ptr | int) -> Val:
        """Call, by name or address, a function that returns an int64."""
        values = [x.ir if isinstance(x, Ptr) else self.value(x).ir for x in arguments]
        if isinstance(function, str):
            return Val(self.b, self.b.declared(function, llvm_type(I64), values), I64)
        signature = ir.FunctionType(llvm_type(I64), [x.type for x in values])
        return Val(self.b, self.b.call(self.b.inttoptr(function.ir, signature.as_pointer()), values), I64)

    def acquire(self, word: Ptr) -> Val:
        return Val(self.b, self.b.load_atomic(word.ir, "seq_cst", 8, typ=llvm_type(I64)), I64)

    def update(self, operation: str, word: Ptr, operand: Operand) -> Val:
        """An atomic read-modify-write, which returns the old value."""
        return Val(self.b, self.b.atomic_rmw(operation, word.ir, self.value(operand).ir, "seq_cst"), I64)

    def exchange_if(self, word: Ptr, expected: Operand, new: Operand) -> Val:
        pair = self.b.cmpxchg(word.ir, self.value(expected).ir, self.value(new).ir, "seq_cst")
        return Val(self.b, self.b.extract_value(pair, 1), BOOL)

    def pin(self, vectors: Sequence[Val]) -> None:
        """Have `vectors` in registers by now, and move no memory access across this place. It emits no code."""
        constraints = ["v" if self.target.is_x86 else "w"] * len(vectors) + ["~{memory}"]
        signature = ir.FunctionType(ir.VoidType(), [x.ir.type for x in vectors])
        self.b.asm(signature, "", ",".join(constraints), [x.ir for x in vectors], side_effect=True)

    def hidden(self, x: Val) -> Val:
        """An int64 whose origin LLVM cannot see, and so cannot trade for more registers than there are."""
        signature = ir.FunctionType(x.ir.type, [x.ir.type])
        return Val(self.b, self.b.asm(signature, "", "=r,0", [x.ir], side_effect=False), x.dtype)

    def cases(self, choice: Val, items: Sequence[T]) -> Iterator[T]:
        """Yields each item inside the branch that is taken when `choice` is its position."""
        b, after = self.b, self.b.append_basic_block()
        switch = b.switch(choice.ir, after)
        for position, item in enumerate(items):
            switch.add_case(position, block := b.append_basic_block())
            b.position_at_end(block)
            yield item
            b.branch(after)
        b.position_at_end(after)

    @contextmanager
    def forever(self) -> Iterator[Loop]:
        head, after = self.b.append_basic_block(), self.b.append_basic_block()
        self.b.branch(head)
        self.b.position_at_end(head)
        yield Loop(self.b, after)
        if not self.b.block.is_terminated:
            self.b.branch(head)
        self.b.position_at_end(after)

    @contextmanager
    def loop(self, start: Val | int, stop: Val | int, step: Val | int = 1) -> Iterator[Val]:
        """`for i in range(start, stop, step)`, for a positive step."""
        if all(isinstance(x, int) for x in (start, stop, step)) and len(range(start, stop, step)) == 1:  # type: ignore[arg-type]
            yield self.value(start)
            return
        b, before, first = self.b, self.b.block, self.value(start)
        head, after = b.append_basic_block(), b.append_basic_block()
        b.cbranch((first < stop).ir, head, after)
        b.position_at_end(head)
        phi = b.phi(llvm_type(I64))
        phi.add_incoming(first.ir, before)
        yield Val(b, phi, I64)
        following = Val(b, b.add(phi, self.value(step).ir, flags=["nsw"]), I64)
        phi.add_incoming(following.ir, b.block)
        b.cbranch((following < stop).ir, head, after).set_metadata("llvm.loop", b.no_unrolling())
        b.position_at_end(after)


def kernel_function(name: str, target: Target) -> Function:
    """A function with the signature that `ge.device.abi` gives a kernel: slots, arguments, block and scratch."""
    return Function(name, [I64, I64, int, U8], target)

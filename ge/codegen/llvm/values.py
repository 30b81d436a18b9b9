"""Typed scalars, vectors and pointers over LLVM IR, with Python's operators.

Each operator is one machine operation: integers wrap, `//` and `%` truncate and must not meet a zero divisor, and
floats follow IEEE with no relaxed flags. A bool is one bit in a register and a byte in memory. A half float is its
16 bits, which `convert` widens. A scalar that meets a vector, or a Python number, is repeated in every lane.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ge.codegen.llvm import ir
from ge.device.host import Target
from ge.graph import DType
from ge.graph.dtypes import BOOL, F32, F64, HALVES, I32, I64, SIGNED, U8

_FLOATS = frozenset({F32, F64})
_UNALIGNED = ", align 1"
_ORDERED = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}  # a NaN is only unequal

Operand: TypeAlias = "Val | float"


class Builder(ir.Writer):
    """A writer that knows its target."""

    def __init__(self, name: str, parameters: Sequence[ir.Type], target: Target) -> None:
        super().__init__(name, parameters)
        self.target = target
        self._hoisted: dict[tuple[Any, ...], Any] = {}

    def hoisted(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function(*operands)`, which is pure arithmetic, computed once and in the block of its youngest operand.

        Control flow is structured, so that block comes before every place where all of the operands are at hand.
        """
        youngest = max(operands, key=age)
        if age(youngest) < 0:
            return function(*operands)
        key = (function, *(x.ir if isinstance(x, Val) else x for x in operands))
        if key not in self._hoisted:
            outer, self.age = self.age, age(youngest)
            with self.within(youngest.ir.block):
                self._hoisted[key] = function(*operands)
            self.age = outer
        return self._hoisted[key]

    def repeat(self, step: Callable[[], Val]) -> None:
        """A loop that runs `step` once, and again while its result holds."""
        head, after = self.new_block(), self.new_block()
        self.continue_in(head)
        self.loop_back_if(step().ir, head, after)


def age(x: object) -> int:
    """The position of the instruction that made a value, or -1 for a constant."""
    return x.ir.age if isinstance(x, Val) else -1


@functools.cache
def llvm_type(dtype: DType, width: int = 1) -> ir.Type:
    return ir.vector_of({F32: "float", F64: "double", BOOL: ir.BIT}.get(dtype, f"i{8 * dtype.itemsize}"), width)


@functools.cache
def _suffix(dtype: DType, width: int) -> str:
    scalar = "i1" if dtype == BOOL else f"{'f' if dtype in (F32, F64) else 'i'}{8 * dtype.itemsize}"
    return scalar if width == 1 else f"v{width}{scalar}"


def constant(b: Builder, number: float, dtype: DType, width: int = 1) -> Val:
    """`number` rounded to `dtype`, in every lane."""
    if dtype in HALVES:
        number = int(np.array(number, dtype).view(np.uint16))
    if dtype in _FLOATS:  # LLVM spells either as the bits of a double
        number = ctypes.c_float(number).value if dtype == F32 else float(number)
        text = f"0x{struct.pack('>d', number).hex()}"
    else:
        text = str(number := int(number))
    return Val(b, ir.Constant(llvm_type(dtype), text, number).splat(width), dtype)


def lane_numbers(b: Builder, width: int, dtype: DType = I32) -> Val:
    """The vector 0, 1, 2, ..."""
    return Val(b, ir.integers(range(width), llvm_type(dtype)), dtype) if width > 1 else constant(b, 0, dtype)


class Val:
    """A scalar or a vector in registers."""

    __slots__ = ("b", "dtype", "ir", "width")

    def __init__(self, b: Builder, value: ir.Value, dtype: DType) -> None:
        self.b, self.ir, self.dtype = b, value, dtype
        self.width: int = ir.width_of(value.type)

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def known(self) -> float | None:
        """The number in every lane, if this is a `constant`. A half float gives its bits."""
        number = self.ir.number if isinstance(self.ir, ir.Constant) else None
        if number is None or self.is_float:
            return number
        span = 1 << 8 * self.dtype.itemsize  # the constant may have been made with the other signedness
        least = -span // 2 if self.dtype in SIGNED else 0
        return (number - least) % span + least

    def like(self, x: Operand) -> Val:
        """`x` with this dtype, and at least this width."""
        if not isinstance(x, Val):
            return constant(self.b, x, self.dtype, self.width)
        assert x.dtype == self.dtype, f"{x.dtype} meets {self.dtype}"
        return x if x.width >= self.width else x.splat(self.width)

    def splat(self, width: int) -> Val:
        if width == self.width:
            return self
        assert self.width == 1
        if isinstance(self.ir, ir.Constant):
            return Val(self.b, self.ir.splat(width), self.dtype)
        first = _inserted(self.b, ir.undefined(llvm_type(self.dtype, width)), self.ir, 0)
        return Val(self.b, first, self.dtype)._shuffled(first, ir.zeros(llvm_type(I32, width)))

    def _aligned(self, *others: Operand) -> list[ir.Value]:
        wide = self
        for x in others:
            if isinstance(x, Val) and x.width > wide.width:
                wide = self.splat(x.width)
        return [wide.ir, *[wide.like(x).ir for x in others]]

    def _binary(self, other: Operand, on_float: str, on_signed: str, on_unsigned: str = "") -> Val:
        opcode = on_float if self.is_float else on_signed if self.dtype in SIGNED else on_unsigned or on_signed
        x, y = self._aligned(other)
        return Val(self.b, self.b.instruction(x.type, f"{opcode} {x.typed}, {y.name}"), self.dtype)

    def __add__(self, other: Operand) -> Val:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Val:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Operand) -> Val:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Val:
        return self._binary(other, "fdiv", "")

    def __floordiv__(self, other: Operand) -> Val:
        return self._binary(other, "", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Val:
        return self._binary(other, "", "srem", "urem")

    def __and__(self, other: Operand) -> Val:
        return self._binary(other, "", "and")

    def __or__(self, other: Operand) -> Val:
        return self._binary(other, "", "or")

    def __xor__(self, other: Operand) -> Val:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Operand) -> Val:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Val:
        return self._binary(other, "", "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Val:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Val:
        return self.like(other) / self

    def __neg__(self) -> Val:
        if not self.is_float:
            return 0 - self
        return Val(self.b, self.b.instruction(self.ir.type, f"fneg {self.ir.typed}"), self.dtype)

    def __invert__(self) -> Val:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Val:
        return self.intrinsic("fabs") if self.is_float else select(self < 0, -self, self)

    def _compare(self, relation: str, other: Operand) -> Val:
        if self.is_float:
            opcode = f"fcmp {_ORDERED[relation]}"
        else:
            opcode = f"icmp {'' if relation in ('eq', 'ne') else 's' if self.dtype in SIGNED else 'u'}{relation}"
        x, y = self._aligned(other)
        return Val(
            self.b, self.b.instruction(llvm_type(BOOL, ir.width_of(x.type)), f"{opcode} {x.typed}, {y.name}"), BOOL
        )

    def __lt__(self, other: Operand) -> Val:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Val:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Val:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Val:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Val:
        return self._compare("eq", other)

    def ne(self, other: Operand) -> Val:
        return self._compare("ne", other)

    def __bool__(self) -> bool:
        raise TypeError("a register has no value while code is generated")

    def at_least(self, floor: Operand) -> Val:
        """One max instruction. A NaN in `self` stays, and one in `floor` is ignored."""
        return select(self < floor, self.like(floor), self)

    def at_most(self, ceiling: Operand) -> Val:
        return select(self > ceiling, self.like(ceiling), self)

    def intrinsic(self, name: str, *others: Operand) -> Val:
        """`llvm.<name>`, whose operands and result all have one type."""
        arguments = self._aligned(*others)
        width = ir.width_of(arguments[0].type)
        result = self.b.declared(f"llvm.{name}.{_suffix(self.dtype, width)}", arguments[0].type, arguments)
        return Val(self.b, result, self.dtype)

    def fma(self, factor: Operand, addend: Operand) -> Val:
        """self * factor + addend, rounded once where the target has FMA."""
        return self.intrinsic("fmuladd", factor, addend) if self.is_float else self * factor + addend

    def view(self, dtype: DType) -> Val:
        """The same bits as another dtype of the same size."""
        return Val(self.b, self.b.bitcast(self.ir, llvm_type(dtype, self.width)), dtype)

    def to(self, dtype: DType) -> Val:
        """The machine's conversion. A float must fit an integer `dtype`, and half floats are not handled."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.ne(0)
        grows = dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL
        if self.dtype == F32 and dtype == F64:
            return extended(self.b, self.ir, F64, self.width)
        if self.is_float:
            name = "fptrunc" if dtype == F32 else "fptosi" if dtype in SIGNED else "fptoui"
        elif dtype in _FLOATS:
            name = "sitofp" if self.dtype in SIGNED else "uitofp"
        else:
            name = ("sext" if self.dtype in SIGNED else "zext") if grows else "trunc"
        return Val(self.b, self.b.cast(name, self.ir, llvm_type(dtype, self.width)), dtype)

    def lane(self, position: int) -> Val:
        if self.width == 1:
            return self
        text = f"extractelement {self.ir.typed}, i32 {position}"
        return Val(self.b, self.b.instruction(llvm_type(self.dtype), text), self.dtype)

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        """The lanes `picks` of `self` followed by `other`."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        return self._shuffled((self if other is None else other).ir, ir.integers(picks))

    def _shuffled(self, other: ir.Value, picks: ir.Value) -> Val:
        text = f"shufflevector {self.ir.typed}, {other.typed}, {picks.typed}"
        return Val(self.b, self.b.instruction(llvm_type(self.dtype, ir.width_of(picks.type)), text), self.dtype)

    def across(self, combine: Callable[[Val, Val], Val], width: int = 1) -> Val:
        """The lanes combined by halves, until `width` are left."""
        x = self
        while x.width > width:
            half = x.width // 2
            x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
        return x

    def any(self) -> Val:
        """Whether any lane of a bool vector is set."""
        bits = self.b.bitcast(self.ir, f"i{self.width}")
        return Val(self.b, self.b.instruction(ir.BIT, f"icmp ne {bits.typed}, 0"), BOOL)


def _inserted(b: Builder, lanes: ir.Value, scalar: ir.Value, position: int) -> ir.Value:
    return b.instruction(lanes.type, f"insertelement {lanes.typed}, {scalar.typed}, i32 {position}")


def extended(b: Builder, narrow: ir.Value, dtype: DType, width: int) -> Val:
    """An LLVM float as the wider `dtype`.

    The fence costs no instruction. Without it, LLVM 22 moves `x < 0 ? 0 : x` to the narrow type and turns -0 into 0.
    """
    wide = Val(b, b.cast("fpext", narrow, llvm_type(dtype, width)), dtype)
    return wide if isinstance(narrow, ir.Constant) else wide.intrinsic("arithmetic.fence")


def select(condition: Val, a: Operand, b: Operand) -> Val:
    """`a` where `condition` holds, else `b`. One of the two must be a `Val`."""
    model = a if isinstance(a, Val) else b
    assert isinstance(model, Val)
    _, first, second = model.splat(max(model.width, condition.width))._aligned(a, b)
    text = f"select {condition.ir.typed}, {first.typed}, {second.typed}"
    return Val(model.b, model.b.instruction(first.type, text), model.dtype)


def vector(lanes: Sequence[Val]) -> Val:
    """A vector of scalars."""
    first = lanes[0]
    if len(lanes) == 1:
        return first
    result: ir.Value = ir.undefined(llvm_type(first.dtype, len(lanes)))
    for position, lane in enumerate(lanes):
        result = _inserted(first.b, result, lane.ir, position)
    return Val(first.b, result, first.dtype)


class Lanes(NamedTuple):
    """A vector's width, and how many of its leading lanes are in use. The others never touch memory."""

    width: int
    used: int | Val

    @property
    def is_full(self) -> bool:
        return isinstance(self.used, int) and self.used == self.width

    def mask(self, b: Builder) -> Val:
        return lane_numbers(b, self.width) < (self.used.to(I32) if isinstance(self.used, Val) else self.used)


SCALAR = Lanes(1, 1)


def full(width: int) -> Lanes:
    return Lanes(width, width)


class Ptr:
    """The address of an array of `dtype`. Offsets count elements, in signed 64 bits. No alignment is assumed."""

    __slots__ = ("b", "dtype", "ir")

    def __init__(self, b: Builder, value: ir.Value, dtype: DType) -> None:
        self.b, self.ir, self.dtype = b, value, dtype

    @classmethod
    def at(cls, address: Val, dtype: DType) -> Ptr:
        return cls(address.b, address.b.cast("inttoptr", address.ir, ir.POINTER), dtype)

    @property
    def address(self) -> Val:
        return Val(self.b, self.b.cast("ptrtoint", self.ir, llvm_type(I64)), I64)

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def view(self, dtype: DType) -> Ptr:
        return Ptr(self.b, self.ir, dtype)

    def __add__(self, offset: Val | int) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        index = offset.ir.typed if isinstance(offset, Val) else f"i64 {offset}"
        text = f"getelementptr {llvm_type(self._stored)}, {self.ir.typed}, {index}"
        return Ptr(self.b, self.b.instruction(ir.POINTER, text), self.dtype)

    def __getitem__(self, offset: Val | int) -> Val:
        return (self + offset).load()

    def __setitem__(self, offset: Val | int, x: Operand) -> None:
        (self + offset).store(x if isinstance(x, Val) else constant(self.b, x, self.dtype))

    def load(self, lanes: Lanes = SCALAR) -> Val:
        """Consecutive elements. Spare lanes hold something harmless."""
        b, stored, (width, count) = self.b, self._stored, lanes
        if isinstance(count, int):
            x = Val(b, b.load(llvm_type(stored, count), self.ir, _UNALIGNED), stored)
            if count < width:
                x = x.splat(width) if count == 1 else x.shuffle([lane % count for lane in range(width)])
        else:
            zeros = constant(b, 0, stored, width).ir
            arguments = [self.ir, ir.integer(1), lanes.mask(b).ir, zeros]
            x = Val(b, b.declared(f"llvm.masked.load.{_suffix(stored, width)}.p0", zeros.type, arguments), stored)
        return x.to(BOOL) if self.dtype == BOOL else x

    def store(self, x: Val, lanes: Lanes = SCALAR) -> None:
        assert x.dtype == self.dtype, f"{x.dtype} is stored as {self.dtype}"
        b, (width, count) = self.b, lanes
        x = x.to(self._stored).splat(width)
        if isinstance(count, int):
            b.store((x if count == width else x.shuffle(range(count))).ir, self.ir, _UNALIGNED)
        else:
            arguments = [x.ir, self.ir, ir.integer(1), lanes.mask(b).ir]
            b.declared(f"llvm.masked.store.{_suffix(x.dtype, width)}.p0", ir.VOID, arguments)

    def prefetch(self, level: int = 2) -> None:
        """Ask for this line in the cache of that level. The address need not be valid."""
        self.b.declared("llvm.prefetch.p0", ir.VOID, [self.ir, *map(ir.integer, (0, 4 - level, 1))])

"""Typed scalars, vectors and pointers over llvmlite, with Python's operators.

Each operator is one machine operation: integers wrap, `//` and `%` truncate and must not meet a zero divisor, and
floats follow IEEE with no relaxed flags. A bool is one bit in a register and a byte in memory. A half float is its
16 bits, which `convert` widens. A scalar that meets a vector, or a Python number, is repeated in every lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir

from ge.device.host import Target
from ge.graph import DType
from ge.graph.dtypes import BOOL, F32, F64, HALVES, I32, I64, SIGNED, U8, U64
from ge.support.llvmlite_internals import HookedBuilder, Splat

POINTER = ir.PointerType()
_LANE = ir.IntType(32)

Operand: TypeAlias = "Val | float"


class Builder(HookedBuilder):
    """llvmlite's builder, with the target that it builds for."""

    def __init__(self, block: ir.Block, target: Target) -> None:
        super().__init__(block)
        self.target = target
        self._ages = itertools.count()
        self._age: int | None = None  # while instructions are hoisted, that of the place where they go
        self._hoisted: dict[tuple[Any, ...], Any] = {}

    def on_insert(self, instruction: ir.Instruction) -> None:
        instruction.age = next(self._ages) if self._age is None else self._age

    def hoisted(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function(*operands)`, which is pure arithmetic, computed once and in the block of its youngest operand.

        Control flow is structured, so that block comes before every place where all of the operands are at hand.
        """
        youngest = max(operands, key=age)
        if age(youngest) < 0:
            return function(*operands)
        key = (function, *(x.ir if isinstance(x, Val) else x for x in operands))
        if key not in self._hoisted:
            outer, self._age = self._age, age(youngest)
            with self.goto_block(youngest.ir.parent):
                self._hoisted[key] = function(*operands)
            self._age = outer
        return self._hoisted[key]

    def declared(self, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        """Call an intrinsic or an external function."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def repeat(self, step: Callable[[], Val]) -> None:
        """A loop that runs `step` once, and again while its result holds."""
        head, after = self.append_basic_block(), self.append_basic_block()
        self.branch(head)
        self.position_at_end(head)
        self.cbranch(step().ir, head, after).set_metadata("llvm.loop", self.no_unrolling())
        self.position_at_end(after)

    def no_unrolling(self) -> ir.MDValue:
        """Emitters choose their own unrolling, and LLVM's would only cost compile time."""
        hint = self.module.add_metadata([ir.MetaDataString(self.module, "llvm.loop.unroll.disable")])
        node = ir.MDValue(self.module, [hint], name=str(len(self.module.metadata)))
        node.operands = (node, hint)  # a loop's identity refers to itself
        return node


def age(x: object) -> int:
    """The position of the instruction that made a value, or -1 for a constant."""
    return getattr(x.ir, "age", -1) if isinstance(x, Val) else -1


def llvm_type(dtype: DType, width: int = 1) -> ir.Type:
    scalar = {F32: ir.FloatType(), F64: ir.DoubleType(), BOOL: ir.IntType(1)}.get(dtype)
    scalar = scalar or ir.IntType(8 * dtype.itemsize)
    return scalar if width == 1 else ir.VectorType(scalar, width)


def _suffix(dtype: DType, width: int) -> str:
    scalar = "i1" if dtype == BOOL else f"{'f' if dtype in (F32, F64) else 'i'}{8 * dtype.itemsize}"
    return scalar if width == 1 else f"v{width}{scalar}"


def constant(b: Builder, number: float, dtype: DType, width: int = 1) -> Val:
    """`number` rounded to `dtype`, in every lane."""
    if dtype in HALVES:
        number = int(np.array(number, dtype).view(np.uint16))
    scalar = ir.Constant(llvm_type(dtype), float(number) if dtype in (F32, F64) else int(number))
    return Val(b, scalar if width == 1 else Splat(llvm_type(dtype, width), scalar), dtype)


def lane_numbers(b: Builder, width: int, dtype: DType = I32) -> Val:
    """The vector 0, 1, 2, ..."""
    return Val(b, ir.Constant(llvm_type(dtype, width), list(range(width)) if width > 1 else 0), dtype)


class Val:
    """A scalar or a vector in registers."""

    __slots__ = ("b", "dtype", "ir", "width")

    def __init__(self, b: Builder, value: ir.Value, dtype: DType) -> None:
        self.b, self.ir, self.dtype = b, value, dtype
        self.width: int = value.type.count if isinstance(value.type, ir.VectorType) else 1

    @property
    def is_float(self) -> bool:
        return self.dtype in (F32, F64)

    @property
    def known(self) -> float | None:
        """The number in every lane, if this is a `constant`. A half float gives its bits."""
        scalar = self.ir.constant if isinstance(self.ir, Splat) else self.ir
        if not isinstance(scalar, ir.Constant) or not isinstance(scalar.constant, int | float):
            return None
        if self.is_float:
            return float(self.dtype.type(scalar.constant))
        span = 1 << 8 * self.dtype.itemsize  # the constant may have been made with the other signedness
        least = -span // 2 if self.dtype in SIGNED else 0
        return (scalar.constant - least) % span + least

    def like(self, x: Operand) -> Val:
        """`x` with this dtype, and at least this width."""
        if not isinstance(x, Val):
            return constant(self.b, x, self.dtype, self.width)
        assert x.dtype == self.dtype, f"{x.dtype} meets {self.dtype}"
        return x.splat(max(self.width, x.width))

    def splat(self, width: int) -> Val:
        if width == self.width:
            return self
        assert self.width == 1
        if isinstance(self.ir, ir.Constant):
            return Val(self.b, Splat(llvm_type(self.dtype, width), self.ir), self.dtype)
        first = self.b.insert_element(ir.Constant(llvm_type(self.dtype, width), ir.Undefined), self.ir, _LANE(0))
        return Val(self.b, self.b.shuffle_vector(first, first, ir.Constant(llvm_type(I32, width), None)), self.dtype)

    def _aligned(self, *others: Operand) -> list[ir.Value]:
        wide = self.splat(max(x.width for x in (self, *others) if isinstance(x, Val)))
        return [wide.ir, *(wide.like(x).ir for x in others)]

    def _binary(self, other: Operand, on_float: str, on_signed: str, on_unsigned: str = "") -> Val:
        name = on_float if self.is_float else on_signed if self.dtype in SIGNED else on_unsigned or on_signed
        return Val(self.b, getattr(self.b, name)(*self._aligned(other)), self.dtype)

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
        return self._binary(other, "", "and_")

    def __or__(self, other: Operand) -> Val:
        return self._binary(other, "", "or_")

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
        return Val(self.b, self.b.fneg(self.ir), self.dtype) if self.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Val:
        return self.intrinsic("fabs") if self.is_float else select(self < 0, -self, self)

    def _compare(self, relation: str, other: Operand) -> Val:
        if self.is_float:
            compare = self.b.fcmp_unordered if relation == "!=" else self.b.fcmp_ordered
        else:
            compare = self.b.icmp_signed if self.dtype in SIGNED else self.b.icmp_unsigned
        return Val(self.b, compare(relation, *self._aligned(other)), BOOL)

    def __lt__(self, other: Operand) -> Val:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Val:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Val:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Val:
        return self._compare(">=", other)

    def eq(self, other: Operand) -> Val:
        return self._compare("==", other)

    def ne(self, other: Operand) -> Val:
        return self._compare("!=", other)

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
        width = Val(self.b, arguments[0], self.dtype).width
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
        elif dtype in (F32, F64):
            name = "sitofp" if self.dtype in SIGNED else "uitofp"
        else:
            name = ("sext" if self.dtype in SIGNED else "zext") if grows else "trunc"
        return Val(self.b, getattr(self.b, name)(self.ir, llvm_type(dtype, self.width)), dtype)

    def lane(self, position: int) -> Val:
        return self if self.width == 1 else Val(self.b, self.b.extract_element(self.ir, _LANE(position)), self.dtype)

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        """The lanes `picks` of `self` followed by `other`."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        mask = ir.Constant(llvm_type(I32, len(picks)), list(picks))
        return Val(self.b, self.b.shuffle_vector(self.ir, (self if other is None else other).ir, mask), self.dtype)

    def across(self, combine: Callable[[Val, Val], Val], width: int = 1) -> Val:
        """The lanes combined by halves, until `width` are left."""
        x = self
        while x.width > width:
            half = x.width // 2
            x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
        return x

    def any(self) -> Val:
        """Whether any lane of a bool vector is set."""
        return Val(self.b, self.b.icmp_unsigned("!=", bits := self._packed(), bits.type(0)), BOOL)

    def _packed(self) -> ir.Value:
        return self.b.bitcast(self.ir, ir.IntType(self.width))


def extended(b: Builder, narrow: ir.Value, dtype: DType, width: int) -> Val:
    """An LLVM float as the wider `dtype`.

    The fence costs no instruction. Without it, LLVM 22 moves `x < 0 ? 0 : x` to the narrow type and turns -0 into 0.
    """
    wide = Val(b, b.fpext(narrow, llvm_type(dtype, width)), dtype)
    return wide if isinstance(narrow, ir.Constant) else wide.intrinsic("arithmetic.fence")


def select(condition: Val, a: Operand, b: Operand) -> Val:
    """`a` where `condition` holds, else `b`. One of the two must be a `Val`."""
    model = a if isinstance(a, Val) else b
    assert isinstance(model, Val)
    _, first, second = model.splat(max(model.width, condition.width))._aligned(a, b)
    return Val(model.b, model.b.select(condition.ir, first, second), model.dtype)


def vector(lanes: Sequence[Val]) -> Val:
    """A vector of scalars."""
    first = lanes[0]
    if len(lanes) == 1:
        return first
    result = ir.Constant(llvm_type(first.dtype, len(lanes)), ir.Undefined)
    for position, lane in enumerate(lanes):
        result = first.b.insert_element(result, lane.ir, _LANE(position))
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
        return cls(address.b, address.b.inttoptr(address.ir, POINTER), dtype)

    @property
    def address(self) -> Val:
        return Val(self.b, self.b.ptrtoint(self.ir, llvm_type(I64)), I64)

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def view(self, dtype: DType) -> Ptr:
        return Ptr(self.b, self.ir, dtype)

    def __add__(self, offset: Val | int) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        index = offset.ir if isinstance(offset, Val) else llvm_type(U64)(offset)
        return Ptr(self.b, self.b.gep(self.ir, [index], source_etype=llvm_type(self._stored)), self.dtype)

    def __getitem__(self, offset: Val | int) -> Val:
        return (self + offset).load()

    def __setitem__(self, offset: Val | int, x: Operand) -> None:
        (self + offset).store(x if isinstance(x, Val) else constant(self.b, x, self.dtype))

    def load(self, lanes: Lanes = SCALAR) -> Val:
        """Consecutive elements. Spare lanes hold something harmless."""
        b, stored, (width, count) = self.b, self._stored, lanes
        if isinstance(count, int):
            x = Val(b, b.load(self.ir, typ=llvm_type(stored, count), align=1), stored)
            if count < width:
                x = x.splat(width) if count == 1 else x.shuffle([lane % count for lane in range(width)])
        else:
            zeros = constant(b, 0, stored, width).ir
            arguments = [self.ir, _LANE(1), lanes.mask(b).ir, zeros]
            x = Val(b, b.declared(f"llvm.masked.load.{_suffix(stored, width)}.p0", zeros.type, arguments), stored)
        return x.to(BOOL) if self.dtype == BOOL else x

    def store(self, x: Val, lanes: Lanes = SCALAR) -> None:
        assert x.dtype == self.dtype, f"{x.dtype} is stored as {self.dtype}"
        b, (width, count) = self.b, lanes
        x = x.to(self._stored).splat(width)
        if isinstance(count, int):
            b.store((x if count == width else x.shuffle(range(count))).ir, self.ir, align=1)
        else:
            arguments = [x.ir, self.ir, _LANE(1), lanes.mask(b).ir]
            b.declared(f"llvm.masked.store.{_suffix(x.dtype, width)}.p0", ir.VoidType(), arguments)

    def prefetch(self, level: int = 2) -> None:
        """Ask for this line in the cache of that level. The address need not be valid."""
        self.b.declared("llvm.prefetch.p0", ir.VoidType(), [self.ir, _LANE(0), _LANE(4 - level), _LANE(1)])

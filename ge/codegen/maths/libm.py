"""Calls to the C maths library, one lane at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.codegen.llvm import Ptr, Val, Variable, constant, full, select, when
from ge.codegen.llvm.values import llvm_type
from ge.graph.dtypes import F32, F64, I64


def call(name: str, *operands: Val) -> Val:
    """The function whose float64 form is `name`, on operands of one width and dtype."""
    b, dtype = operands[0].b, operands[0].dtype

    def on_scalars(scalars: Sequence[Val]) -> Val:
        return Val(b, b.declared(name + "f" * (dtype == F32), llvm_type(dtype), [x.ir for x in scalars]), dtype)

    return _by_lanes(on_scalars, operands)


def complex_part(name: str, real: Val, imag: Val, side: int) -> Val:
    """One part of the complex function `name`. x86-64 and AArch64 pass a `double complex` as two doubles."""
    b, pair = real.b, "{double, double}"

    def on_scalars(scalars: Sequence[Val]) -> Val:
        result = b.declared(name, pair, [x.to(F64).ir for x in scalars])
        return Val(b, b.member(llvm_type(F64), result, side), F64).to(real.dtype)

    return _by_lanes(on_scalars, (real, imag))


def _by_lanes(on_scalars: Callable[[Sequence[Val]], Val], operands: Sequence[Val]) -> Val:
    b, width = operands[0].b, operands[0].width
    if width == 1:
        return on_scalars(operands)
    arrays = [_on_stack(x) for x in operands]
    position = Variable(constant(b, 0, I64))

    def next_lane() -> Val:
        lane = position.get()
        arrays[0][lane] = on_scalars([array[lane] for array in arrays])
        position.set(lane + 1)
        return lane < width - 1

    b.repeat(next_lane)
    return arrays[0].load(full(width))


def patched(usual: Val, is_rare: Val, name: str, *operands: Val, by: Callable[..., Val] = call) -> Val:
    """`usual`, with the library's result in the rare lanes. The call is skipped if there are none."""
    result = Variable(usual)
    with when(is_rare.any(), likely=False):
        result.set(select(is_rare, by(name, *operands), usual))
    return result.get()


def _on_stack(x: Val) -> Ptr:
    array = Ptr(x.b, x.b.allocate(f"[{x.width} x {llvm_type(x.dtype)}]"), x.dtype)
    array.store(x, full(x.width))
    return array

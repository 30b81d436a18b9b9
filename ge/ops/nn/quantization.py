"""Conversions between floats and the integers of a quantised network."""

from __future__ import annotations

from ge.errors import ArgumentError, DTypeError
from ge.graph import DType, dims, dtypes
from ge.graph.dtypes import FLOATS, short_name
from ge.graph.index_maps import AXIS
from ge.ops.arrays.mathematics import scaled
from ge.ops.core import Other, Tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.nn.interpolation import saturated

_ROUNDINGS = {"Round": p.rint, "Floor": p.floor, "Ceil": p.ceil, "Trunc": p.trunc}


@op(FLOATS)
def AscendQuant(
    x: Tensor,
    *,
    scale: float,
    offset: float,
    sqrt_mode: bool = False,
    round_mode: str = "Round",
    dst_type: DType = dtypes.I8,
) -> Tensor:
    """x * scale + offset, rounded and held within the integer `dst_type`. With `sqrt_mode`, `scale` applies twice.

    `round_mode` is "Round", in which ties go to the even neighbour, "Floor", "Ceil" or "Trunc".
    """
    checks.one_of("round_mode", round_mode, _ROUNDINGS)
    if dst_type not in dtypes.INTEGERS:
        raise DTypeError(f"dst_type cannot be {short_name(dst_type)}", "Use an integer dtype.")
    x = scaled(widen(x), scale, 0) if sqrt_mode else widen(x)
    return saturated(_ROUNDINGS[round_mode](scaled(x, scale, offset)), dst_type)


@op([dtypes.I32])
def AscendDequant(
    x: Tensor, deq_scale: Other, *, sqrt_mode: bool = False, relu_flag: bool = False, dtype: DType = dtypes.F32
) -> Tensor:
    """x * deq_scale as the float `dtype`. With `sqrt_mode` the scale applies twice, and `relu_flag` adds a Relu.

    The scale is one number, or one for each channel on axis 1. A uint64 scale holds a float32 in its low 32 bits.
    """
    if dtype not in FLOATS or deq_scale.dtype not in {*FLOATS, dtypes.U64}:
        raise DTypeError("dtype must be a float, and deq_scale a float or uint64", "Cast the scale to float32.")
    if deq_scale.dtype == dtypes.U64:
        deq_scale = p.bitcast(p.astype(deq_scale, dtypes.U32), dtype=dtypes.F32)
    scale = p.astype(deq_scale, dtypes.widened(dtype))
    if scale.value.type.size == 1:
        scale = checks.scalar("deq_scale", scale)
    else:
        checks.channel_vector("deq_scale", scale, x.dims[checks.channel_axis(x, "NCHW")])
        scale = views.place(scale, x.dims, [1])
    y = p.mul(p.astype(x, scale.dtype), scale)
    y = p.mul(y, scale) if sqrt_mode else y
    return p.astype(p.max(y, 0) if relu_flag else y, dtype)


def codes_per_byte(bits: int) -> int:
    if bits not in (2, 4, 8):
        raise ArgumentError(f"bits cannot be {bits}", "Use 2, 4 or 8.")
    return 8 // bits


@op([dtypes.U8])
def DequantizeGroups(
    codes: Tensor,
    scales: Other,
    zeros: Other | None = None,
    *,
    bits: int,
    group_size: int,
    size: int,
    scaled_zeros: bool = False,
    integer_products: bool = False,
) -> Tensor:
    """(code - zero) * scale in float32, for `size` codes of 2, 4 or 8 `bits` that are packed along the last axis.

    A byte holds its first code in its low bits. Each `group_size` codes share a scale and a zero point, which is a
    uint8 or a float, and 2 ** (bits - 1) by default. The bytes hold whole groups. With `scaled_zeros`, the result is
    code * scale - zero. With `integer_products`, a product with it may round its other factor to 8 bits in each group.
    """
    per_byte = codes_per_byte(bits)
    checks.positive("group_size", group_size)
    checks.sizes("size", [size])
    checks.rank_at_least("codes", codes, 1)
    if scales.dtype not in FLOATS or (zeros is not None and zeros.dtype not in {*FLOATS, dtypes.U8}):
        raise DTypeError("scales must be floats, and zeros floats or uint8", "Cast them to float32.")
    if scaled_zeros and zeros is None:
        raise ArgumentError("scaled_zeros is set, and there are no zeros", "Give zeros, or leave it out.")
    rows, count = codes.dims[:-1], dims.ceildiv(size, group_size)
    lengths = {"codes": count * checks.divided(group_size, per_byte), "scales": count, "zeros": count}
    for (name, length), x in zip(lengths.items(), (codes, scales, zeros), strict=True):
        if x is not None:
            guards.require_shape(x.dims, (*rows, length), f"{name} has shape {list(x.dims)}, not {[*rows, length]}")
    *outer, group, byte, place = AXIS[: len(rows) + 3]
    shape = (*rows, count, group_size // per_byte, per_byte)
    held = p.astype(p.remap(codes, shape, (*outer, group * shape[-2] + byte)), dtypes.I32)
    steps = p.bit_and(p.shift_right(held, p.iota(shape=shape, value=place * bits, dtype=dtypes.I32)), 2**bits - 1)
    scale, *zero = (p.astype(p.remap(x, shape, (*outer, group)), dtypes.F32) for x in (scales, zeros) if x is not None)
    y = p.astype(steps, dtypes.F32)
    y = (
        p.sub(p.mul(y, scale), zero[0])
        if scaled_zeros
        else p.mul(p.sub(y, zero[0] if zero else 2 ** (bits - 1)), scale)
    )
    return p.narrow(views.reshaped(y, (*rows, count * group_size)), len(rows), 0, size)

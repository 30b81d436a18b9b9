"""Conversions between floats and the integers of a quantised network."""

from __future__ import annotations

from ge.errors import DTypeError
from ge.graph import DType, dtypes
from ge.graph.dtypes import FLOATS, short_name
from ge.ops.arrays.mathematics import scaled
from ge.ops.core import Other, Tensor, checks, op, views, widen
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

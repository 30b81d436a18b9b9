"""Fills, ranges and random numbers."""

from __future__ import annotations

from typing import Any

from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast
from ge.frontends.torch.ops.arithmetic import is_one
from ge.frontends.torch.registry import Call, translates
from ge.graph import Dim, dims, dtypes
from ge.ops.core import Tensor
from ge.ops.library import requirements
from ge.ops.library.basics import broadcast, filled, positions, reshaped, widened


@translates("zeros zeros_like new_zeros zero")
@translates("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
@translates("prims.empty_strided prims.empty_permuted")
def zeros(call: Call, *_: Any) -> Tensor:
    return filled(call.shape, 0, call.dtype)


@translates("ones ones_like new_ones")
def ones(call: Call, *_: Any) -> Tensor:
    return filled(call.shape, 1, call.dtype)


@translates("full full_like new_full scalar_tensor fill prims.fill")
def full(call: Call, *arguments: Any) -> Tensor:
    return filled(call.shape, cast(arguments[-1], call.dtype), call.dtype)


@translates("copy")
def copy(call: Call, x: Tensor, source: Any, non_blocking: bool) -> Tensor:
    source = cast(source, x.dtype)
    return broadcast(es.Reshape(source, list(source.dims[-x.ndim :])) if source.ndim > x.ndim else source, x.dims)


@translates("arange")
def arange(call: Call, *bounds: Any) -> Tensor:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    return iota(call, call.shape[0], start=start, step=step)


@translates("prims.iota")
def iota(call: Call, count: Dim, *, start: Any, step: Any) -> Tensor:
    if isinstance(start, int) and start == 0 and is_one(step):
        return reshaped(positions(count), [count])
    dtype = dtypes.F64 if call.dtype in dtypes.FLOATS else dtypes.I64
    return es.Add(es.Mul(cast(positions(count), dtype), cast(step, dtype)), cast(start, dtype))


@translates("linspace")
def linspace(call: Call, start: Any, end: Any, count: Dim) -> Tensor:
    """Evenly spaced numbers, each half counted from its own end. For integers the ends are truncated, not the step."""
    is_float = call.dtype in dtypes.FLOATS
    dtype = dtypes.widened(call.dtype) if is_float else dtypes.F64
    start, end = (cast(cast(x, call.dtype), dtype) for x in (start, end))
    step = cast(es.Div(es.Sub(end, start), cast(dims.maximum(count - 1, 1), dtype)), dtypes.F64)
    is_early = es.Less(positions(count), dims.maximum(count // 2, 1))
    steps = cast(es.SelectV2(is_early, positions(count), es.Sub(positions(count), count - 1)), dtypes.F64)
    return es.Add(cast(es.SelectV2(is_early, start, end), dtypes.F64), es.Mul(steps, step))


@translates("one_hot")
def one_hot(call: Call, x: Tensor, _: Any) -> Tensor:
    requirements.indices_below(x, call.shape[-1], "a class of one_hot")
    return es.Equal(es.ExpandDims(x, -1), positions(call.shape[-1]))


@translates("tril")
def tril(call: Call, x: Tensor, diagonal: Any) -> Tensor:
    return es.Tril(x, diagonal=diagonal)


@translates("triu")
def triu(call: Call, x: Tensor, diagonal: Any) -> Tensor:
    return es.Triu(x, diagonal=diagonal)


# Only exported programs come to these. Under `torch.compile`, PyTorch's own generator draws.


@translates("rand.default rand_like.default")
def rand(call: Call, *_: Any) -> Tensor:
    return es.RandomUniform(list(call.shape), dtype=call.dtype)


@translates("randn.default randn_like.default")
def randn(call: Call, *_: Any) -> Tensor:
    return es.RandomStandardNormal(list(call.shape), dtype=call.dtype)


@translates("randperm.default")
def randperm(call: Call, count: Dim) -> Tensor:
    return es.Sort(es.RandomUniform([count], dtype=dtypes.F64))[1]


@translates("native_dropout")
def dropout(call: Call, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, filled(x.dims, True, dtypes.BOOL)
    kept = es.GreaterEqual(es.RandomUniform(list(x.dims)), p)
    return es.Mul(widened(x), es.Mul(cast(kept, dtypes.widened(x.dtype)), 1 / (1 - p) if p < 1 else 0.0)), kept

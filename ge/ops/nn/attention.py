"""Attention. All of it is softmax(f(q @ k.T)) @ v, the form that is fused into one kernel."""

from __future__ import annotations

import functools
import math
from typing import Any

from ge.errors import ArgumentError, ShapeError, UnsupportedError
from ge.graph import Dim, Shape, dims, dtypes
from ge.graph.dtypes import FLOATS
from ge.graph.index_maps import AXIS
from ge.ops.arrays.graph_ops import StopGradient
from ge.ops.arrays.indexing import as_int64
from ge.ops.arrays.mathematics import scaled
from ge.ops.arrays.reduction import combined
from ge.ops.core import Index, Mask, Other, Tensor, active, as_dim, as_tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.nn.normalization import SoftmaxV2

# Scores have the axes (batch, key head, query head within that group, query, key).
_QUERY, _KEY = AXIS[3], AXIS[4]


def _grouped(x: Tensor, key_heads: Dim, group: Dim) -> Tensor:
    batch, _, rows, columns = x.dims
    return p.remap(x, (batch, key_heads, group, rows, columns), (AXIS[0], AXIS[1] * group + AXIS[2], *AXIS[3:5]))


def _for_each_sample(name: str, numbers: Tensor, shape: Shape) -> Tensor:
    """One integer, or one for each sample, repeated to fill `shape`."""
    if numbers.ndim > 1:
        raise ShapeError(f"{name} has rank {numbers.ndim}", "Give one number, or one for each sample.")
    if numbers.dims in ((), (1,)):
        return checks.scalar(name, as_int64(numbers))
    guards.require_equal(numbers.dims[0], shape[0], f"{name} does not have an entry for each sample")
    return views.place(as_int64(numbers), shape, [0])


def _positions(shape: Shape, value: Dim) -> Tensor:
    return p.iota(shape=shape, value=value, dtype=dtypes.I64)


@op(FLOATS)
def ScaledDotProductAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Mask | None = None,
    key_lengths: Index | None = None,
    query_start: Index | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window: int | None = None,
    right_window: int | None = None,
) -> Tensor:
    """softmax(query @ key.T * scale + bias) @ value, for operands of shape [batch, heads, length, size].

    Consecutive query heads share a head of `key` and `value` if those have fewer. `scale` defaults to 1 / sqrt(size).
    A `softcap` turns a score s into softcap * tanh(s / softcap), before `bias`. `bias` and `mask` broadcast to the
    scores. Query i sees key j if `mask` is true there, j < key_lengths, and j - (query_start + i) lies from
    -left_window to right_window: so right_window=0 is causal. `key_lengths` and `query_start` are one number, or one
    for each sample. A query that sees no key gives zeros.
    """
    for name, x in (("query", query), ("key", key), ("value", value)):
        checks.rank_is(name, x, 4)
    batch, heads, rows, size = query.dims
    cause = "key and value differ in their batch, heads or length"
    key_batch, key_heads, columns = guards.require_shape(key.dims[:3], value.dims[:3], cause)
    guards.require_equal(batch, key_batch, "query and key have different batch sizes")
    guards.require_at_most(1, key_heads, "key has no heads")
    guards.require_equal(heads % key_heads, 0, f"{heads} query heads cannot share {key_heads} key heads equally")
    group = heads // key_heads
    shape = (batch, key_heads, group, rows, columns)

    def shared(x: Tensor) -> Tensor:
        return views.place(widen(x), (*shape[:3], *x.dims[2:]), [0, 1, 3, 4])

    def for_each_score(x: Tensor) -> Tensor:
        return _grouped(p.broadcast(x, (batch, heads, rows, columns)), key_heads, group)

    scores = p.matmul(_grouped(widen(query), key_heads, group), views.swap_axes(shared(key), -1, -2))
    scores = p.div(scores, p.sqrt(as_tensor(size, scores.dtype))) if scale is None else scaled(scores, scale)
    if softcap:
        scores = p.mul(p.tanh(p.div(scores, softcap)), softcap)
    if bias is not None:
        scores = p.add(scores, for_each_score(widen(bias)))

    conditions = [] if mask is None else [for_each_score(mask)]
    if key_lengths is not None:
        conditions.append(p.lt(_positions(shape, _KEY), _for_each_sample("key_lengths", key_lengths, shape)))
    start = as_tensor(0, dtypes.I64) if query_start is None else _for_each_sample("query_start", query_start, shape)
    if right_window is not None:
        conditions.append(p.le(_positions(shape, _KEY - _QUERY - right_window), start))
    if left_window is not None:
        conditions.append(p.le(start, _positions(shape, _KEY - _QUERY + left_window)))
    if conditions:
        scores = p.select(functools.reduce(p.bit_and, conditions), scores, -math.inf)

    sees_first_key = bias is None and mask is None and key_lengths is None and left_window is None
    if not sees_first_key or not (right_window is None or _is_at_least(start, -right_window)):
        is_blind = p.eq(views.spread(combined(scores, [4], "max"), shape, [4]), -math.inf)
        if active().is_transformed:  # the softmax of such a row is NaN, which must not reach the scores' gradient
            scores = p.select(is_blind, StopGradient(scores), scores)
        weights = p.select(is_blind, 0, SoftmaxV2(scores, axes=[-1]))
    else:
        weights = SoftmaxV2(scores, axes=[-1])
    values = shared(value)
    if key_lengths is not None:  # the rest of a cache may hold anything
        is_written = p.lt(_positions(values.dims, AXIS[3]), _for_each_sample("key_lengths", key_lengths, values.dims))
        values = p.select(is_written, values, 0)
    result = p.matmul(weights, values)
    return p.astype(views.reshaped(result, (batch, heads, rows, value.dims[3])), query.dtype)


def _is_at_least(x: Tensor, least: int) -> bool:
    """Whether every element of `x` is known now to be `least` or more."""
    return x.value.known is not None and all(dims.is_nonnegative(as_dim(n) - least) for n in x.value.known.flat)


def _refuse(**inputs: Any) -> None:
    if given := [name for name, x in inputs.items() if x is not None]:
        raise UnsupportedError(f"{given[0]} is not supported", "Leave it out, and pass plain float keys and values.")


def _heads_first(name: str, x: Tensor, layout: str, heads: int, attribute: str) -> Tensor:
    """`x` in the layout BNSD."""
    checks.positive(attribute, heads)
    checks.rank_is(name, x, len(layout))
    x = x if "B" in layout else views.insert_axes(x, [0])
    if "H" in layout:
        x = views.reshaped(x, (*x.dims[:2], heads, checks.divided(x.dims[2], heads)))
    x = x if "NS" in layout else views.swap_axes(x, 1, 2)
    guards.require_equal(x.dims[1], heads, f"{name} has {x.dims[1]} heads, but {attribute} gives {heads}")
    return x


def _in_layout(x: Tensor, layout: str) -> Tensor:
    x = x if "NS" in layout else views.swap_axes(x, 1, 2)
    x = views.reshaped(x, (*x.dims[:2], x.dims[2] * x.dims[3])) if "H" in layout else x
    return x if "B" in layout else views.pick(x, [0])


def _corner(x: Tensor, rows: Dim, columns: Dim) -> Tensor:
    """The first `rows` and `columns` of a mask or a bias, which may be larger than the scores."""
    for axis, size in ((x.ndim - 2, rows), (x.ndim - 1, columns)):
        if x.dims[axis] != 1:
            guards.require_at_most(size, x.dims[axis], "atten_mask or pse_shift is smaller than the scores")
            x = p.narrow(x, axis, 0, size)
    return x


def _bias_and_mask(
    pse_shift: Tensor | None, atten_mask: Tensor | None, rows: Dim, columns: Dim
) -> tuple[Tensor | None, Tensor | None]:
    bias = mask = None
    if pse_shift is not None:
        checks.rank_is("pse_shift", pse_shift, 4)
        bias = _corner(pse_shift, rows, columns)
    if atten_mask is not None:
        checks.rank_at_least("atten_mask", atten_mask, 2)
        hidden = views.insert_axes(atten_mask, [1]) if atten_mask.ndim == 3 else atten_mask
        mask = p.invert(p.astype(_corner(hidden, rows, columns), dtypes.BOOL))
    return bias, mask


@op(FLOATS)
def PromptFlashAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse_shift: Tensor | None = None,
    atten_mask: Other | None = None,
    actual_seq_lengths: Index | None = None,
    actual_seq_lengths_kv: Index | None = None,
    deq_scale1: Other | None = None,
    quant_scale1: Other | None = None,
    deq_scale2: Other | None = None,
    quant_scale2: Other | None = None,
    quant_offset2: Other | None = None,
    *,
    num_heads: int,
    scale_value: float = 1.0,
    pre_tokens: int = 214748647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """softmax(query @ key.T * scale_value + pse_shift) @ value, in the layout BSH, BNSD, BSND, NSD or SH.

    In sparse modes 0 and 1, a true entry of `atten_mask`, [S, S], [B, S, S] or [B, N, S, S], hides a key, and nothing
    else does. The other modes ignore it: 2 is causal from the first query and key, 3 is causal from the last, and 4
    shows `pre_tokens` keys before that diagonal and `next_tokens` after it. Keys beyond `actual_seq_lengths_kv` are
    hidden, and queries beyond `actual_seq_lengths` give zeros. num_key_value_heads=0 means `num_heads`. Sums are in
    float32 whatever `inner_precise` says. The quantisation inputs must be left out.
    """
    _refuse(deq_scale1=deq_scale1, quant_scale1=quant_scale1, deq_scale2=deq_scale2)
    _refuse(quant_scale2=quant_scale2, quant_offset2=quant_offset2)
    checks.one_of("input_layout", input_layout, ("BSH", "BNSD", "BSND", "NSD", "SH"))
    if sparse_mode not in range(5):
        raise ArgumentError(f"sparse_mode cannot be {sparse_mode}", "Use 0 to 4.")
    q = _heads_first("query", query, input_layout, num_heads, "num_heads")
    k, v = (
        _heads_first(name, x, input_layout, num_key_value_heads or num_heads, "num_key_value_heads")
        for name, x in (("key", key), ("value", value))
    )
    rows, columns = q.dims[2], k.dims[2]
    bias, mask = _bias_and_mask(pse_shift, atten_mask if sparse_mode < 2 else None, rows, columns)
    start = None
    if sparse_mode > 2:
        keys, queries = (
            as_tensor(size, dtypes.I64) if given is None else as_int64(given)
            for given, size in ((actual_seq_lengths_kv, columns), (actual_seq_lengths, rows))
        )
        start = p.sub(keys, queries)
    left, right = {2: (None, 0), 3: (None, 0), 4: (pre_tokens, next_tokens)}.get(sparse_mode, (None, None))
    y = ScaledDotProductAttention(
        q, k, v, bias, mask, actual_seq_lengths_kv, start, scale=scale_value, left_window=left, right_window=right
    )
    if actual_seq_lengths is not None:
        lengths = _for_each_sample("actual_seq_lengths", actual_seq_lengths, y.dims)
        y = p.select(p.lt(_positions(y.dims, AXIS[2]), lengths), y, 0)
    return _in_layout(y, input_layout)


@op(FLOATS)
def IncreFlashAttention(
    query: Tensor,
    key: list[Tensor],
    value: list[Tensor],
    pse_shift: Tensor | None = None,
    atten_mask: Other | None = None,
    actual_seq_lengths: Index | None = None,
    dequant_scale1: Other | None = None,
    quant_scale1: Other | None = None,
    dequant_scale2: Other | None = None,
    quant_scale2: Other | None = None,
    quant_offset2: Other | None = None,
    antiquant_scale: Other | None = None,
    antiquant_offset: Other | None = None,
    block_table: Other | None = None,
    kv_padding_size: Other | None = None,
    *,
    num_heads: int,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 1,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """PromptFlashAttention for a new token, in the layout BSH, BNSD or BSND. `actual_seq_lengths` counts keys.

    `key` and `value` each list one tensor, or one for each sample. `atten_mask` may also be [B, S]. The inputs for
    quantisation and paging, from `dequant_scale1` on, must be left out; without them `block_size` changes nothing.
    """
    _refuse(dequant_scale1=dequant_scale1, quant_scale1=quant_scale1, dequant_scale2=dequant_scale2)
    _refuse(quant_scale2=quant_scale2, quant_offset2=quant_offset2, antiquant_scale=antiquant_scale)
    _refuse(antiquant_offset=antiquant_offset, block_table=block_table, kv_padding_size=kv_padding_size)
    checks.one_of("input_layout", input_layout, ("BSH", "BNSD", "BSND"))
    checks.rank_is("query", query, len(input_layout))
    checks.listed(key, None)
    if len(key) != len(value):
        raise ShapeError(f"there are {len(key)} keys, but {len(value)} values", "Give lists of one length.")
    if len(key) > 1:
        guards.require_equal(len(key), query.dims[0], "key lists neither one tensor, nor one for each sample")
    if atten_mask is not None and atten_mask.ndim == 2:
        atten_mask = views.insert_axes(atten_mask, [1])

    def sample(x: Tensor | None, index: int) -> Tensor | None:
        if x is None or len(key) == 1 or x.dims[:1] in ((), (1,)):
            return x
        guards.require_equal(x.dims[0], len(key), f"{x.value.type} does not have an entry for each sample")
        return p.narrow(x, 0, index, 1)

    attend = functools.partial(
        PromptFlashAttention,
        num_heads=num_heads,
        scale_value=scale_value,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
    )
    results = [
        attend(sample(query, n), k, v, sample(pse_shift, n), sample(atten_mask, n), None, sample(actual_seq_lengths, n))
        for n, (k, v) in enumerate(zip(key, value, strict=True))
    ]
    return views.joined(results, 0)

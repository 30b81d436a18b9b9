"""Matrix products, softmax and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_vector, cast, in_one_dtype
from ge.frontends.torch.ops.arithmetic import is_one
from ge.frontends.torch.registry import Call, translates
from ge.graph import Dim, Shape, dims, dtypes
from ge.ops.core import Tensor
from ge.ops.library.basics import broadcast, reshaped, widened


@translates("matmul mm.default bmm.default mv dot")
def matmul(call: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return (es.MatMul if a.ndim == b.ndim == 2 else es.BatchMatMulV2)(a, b, bias)


@translates("linear")
def linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else cast(bias, x.dtype)
    if x.ndim == weight.ndim == 2:
        return es.MatMul(x, weight, bias, transpose_x2=True)
    return es.BatchMatMulV2(x, weight, bias, adj_x2=weight.ndim > 1)


@translates("addmm.default baddbmm.default addmv")
def addmm(call: Call, addend: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    if is_one(alpha) and is_one(beta):
        return matmul(call, a, b, addend)
    dtype = dtypes.widened(call.dtype)
    product = es.Mul(matmul(call, widened(a), widened(b)), cast(alpha, dtype))
    if isinstance(beta, int | float) and beta == 0:  # even a NaN in the addend is ignored
        return product
    return es.Add(product, es.Mul(widened(addend), cast(beta, dtype)))


@translates("addbmm")
def addbmm(call: Call, addend: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    depth = b.dims[0] * b.dims[1]
    left, right = reshaped(es.Transpose(a, [1, 0, 2]), [a.dims[1], depth]), reshaped(b, [depth, b.dims[2]])
    return addmm(call, addend, left, right, beta=beta, alpha=alpha)


@translates("_softmax")
def softmax(call: Call, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return es.SoftmaxV2(as_vector(cast(x, call.dtype)), axes=[axis])


@translates("_log_softmax")
def log_softmax(call: Call, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return es.LogSoftmaxV2(as_vector(cast(x, call.dtype)), axes=[axis])


def _by_head(x: Tensor, batch: Sequence[Dim], is_shared: bool = False) -> Tensor:
    """`x` as [batch, heads, rows, columns]. If `is_shared`, a batch of 1 is left to broadcast."""
    tail = (1, 1, 1, *x.dims)[-3:]
    if is_shared and all(size == 1 for size in x.dims[:-3]):
        return reshaped(x, [1, *tail])
    return reshaped(broadcast(x, [*batch, *tail]), [dims.product(batch), *tail])


def _attended(
    shape: Shape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    """Attention. The shapes show whether heads are shared. Even a bool mask is added, so a hidden NaN spreads."""
    batch, heads = shape[:-3], shape[-3:-2] or (1,)
    if dropout:
        raise UnsupportedError("it has dropout")
    query, key, value = (_by_head(x, batch) for x in (query, key, value))
    query = broadcast(query, [query.dims[0], *heads, *query.dims[2:]])
    if key.dims[1] != value.dims[1]:
        key, value = (broadcast(x, [x.dims[0], *heads, *x.dims[2:]]) for x in (key, value))
    if mask is not None:
        mask = es.SelectV2(mask, cast(0, query.dtype), -math.inf) if mask.dtype == dtypes.BOOL else mask
        query, key, value, mask = in_one_dtype(query, key, value, _by_head(mask, batch, is_shared=True))
    # With a mask, even one that hides nothing, a row whose scores are all -inf gives zeros.
    window, shown = 0 if is_causal else None, True if mask is None else None
    result = es.ScaledDotProductAttention(query, key, value, mask, shown, scale=scale, right_window=window)
    return reshaped(result, shape)


@translates("scaled_dot_product_attention")
def attention(call: Call, *arguments: Any, scale: float | None, enable_gqa: bool) -> Tensor:
    query, key, value, mask, dropout, is_causal = arguments
    return _attended(call.shape, query, key, value, mask, dropout, is_causal, scale)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(call: Call, *arguments: Any, attn_mask: Tensor | None, scale: float | None) -> list[Tensor]:
    if call.wants(1):
        raise UnsupportedError("the logarithms of its sums are used")
    query, key, value, dropout, is_causal = arguments
    return [_attended(call.shape, query, key, value, attn_mask, dropout, is_causal, scale)]


@translates("ge.attention_backward")
def attention_backward(call: Call, grad: Tensor, *arguments: Any) -> list[Tensor]:
    *operands, is_causal, mask, scale = arguments

    def forward(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return cast(_attended(grad.dims, query, key, value, mask, 0, is_causal, scale), grad.dtype)

    return es.SymbolicGradient([grad], operands, count=3, body=forward)[1:]


@translates("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call, x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in eval mode. Its mask hides wherever it is not zero."""
    project_in, project_out, (uses_gelu, norm_first, epsilon) = arguments[:2], arguments[2:4], arguments[4:7]
    first_norm, second_norm, expand, contract, (mask, mask_type) = (arguments[k : k + 2] for k in range(7, 17, 2))
    batch, length, _ = x.dims
    if mask is not None:
        mask = es.LogicalNot(cast(mask, dtypes.BOOL))
        mask = reshaped(mask, [batch, 1, 1, length]) if mask_type == 1 else mask  # which stands for padded keys

    def attend(h: Tensor) -> Tensor:
        packed = reshaped(linear(call, h, *project_in), [batch, length, 3, heads, width // heads])
        query, key, value = es.Unpack(es.Transpose(packed, [2, 0, 3, 1, 4]), num=3)
        mixed = es.Transpose(es.ScaledDotProductAttention(query, key, value, None, mask), [0, 2, 1, 3])
        if mask is not None:  # unlike scaled_dot_product_attention, it gives NaN for a query that sees no key
            sees_some = es.ReduceAny(_by_head(mask, [batch], is_shared=True), [3], keep_dims=True)
            mixed = es.SelectV2(es.Transpose(sees_some, [0, 2, 1, 3]), mixed, math.nan)
        return linear(call, reshaped(mixed, h.dims), *project_out)

    def feed_forward(h: Tensor) -> Tensor:
        return linear(call, (es.Gelu if uses_gelu else es.Relu)(linear(call, h, *expand)), *contract)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        normalised = partial(es.LayerNormV4, normalized_shape=[width], gamma=weight, beta=bias, epsilon=epsilon)
        x = es.Add(x, block(normalised(x)[0])) if norm_first else normalised(es.Add(x, block(x)))[0]
    return x

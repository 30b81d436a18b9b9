"""ONNX Runtime's Attention and MultiHeadAttention, which differ in who projects the input."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import FormatError, ShapeError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.nn.attention import appended
from ge.frontends.onnx.registry import Node, Only, translates_microsoft
from ge.ops.core import Tensor, as_dim, checks, guards
from ge.ops.library.basics import int64, positions
from ge.ops.library.layers import merge_heads, split_heads

_ATTRIBUTES: dict[str, type | Only] = {"num_heads": int, "scale": float, "unidirectional": int}
_ATTRIBUTES |= {"mask_filter_value": float}
PACKED_ATTRIBUTES = _ATTRIBUTES | {"do_rotary": Only(0), "past_present_share_buffer": Only(0)}


def _shown(mask: Tensor, keys: Tensor) -> Tensor:
    """Which scores a mask leaves alone. A vector has where each sample's keys end, and then maybe where they start."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if mask.ndim != 1:
        raise UnsupportedError(f"a mask of rank {mask.ndim} is not supported")
    batch, columns, bounds = keys.shape[0], positions(keys.shape[2]), int64(mask)[:, None, None, None]
    if mask.dims[0] == keys.dims[0] or not guards.decide_equal(mask.dims[0], 2 * keys.dims[0]):
        guards.require_equal(mask.dims[0], keys.dims[0], "the mask has neither one nor two entries for each sample")
        return columns < bounds
    return (columns < bounds[:batch]) & (columns >= bounds[batch:])


def _attended(
    node: Node, operands: list[Tensor], mask: Tensor | None, bias: Tensor | None, past_key: Any, past_value: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The result for a query, a key and a value, and the new caches."""
    query, key, value = (split_heads(x, node["num_heads"]) if x.ndim == 3 else x for x in operands)
    key, value = appended(past_key, key), appended(past_value, value)
    if mask is not None:
        penalty = es.SelectV2(_shown(mask, key), *np.array([0, node.get("mask_filter_value", -1e4)], query.dtype))
        bias = penalty if bias is None else bias + penalty
    start, is_causal, seen = 0 if past_key is None else past_key.shape[2], bool(node.get("unidirectional")), None
    if is_causal and as_dim(start) + query.dims[2] != key.dims[2]:  # the last query sees every key, however many
        rows, columns = positions(query.shape[2])[:, None], positions(key.shape[2])
        is_causal, seen = False, (columns <= rows + start) | (rows == query.shape[2] - 1)
    y = es.ScaledDotProductAttention(
        *(query, key, value, bias, seen),
        query_start=None if past_key is None else start,
        scale=node.get("scale") or None,
        right_window=0 if is_causal else None,
    )
    return merge_heads(y), key, value


@translates_microsoft("MultiHeadAttention", attributes=_ATTRIBUTES)
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    input_bias: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
) -> Any:
    if key is None or value is None:
        raise UnsupportedError("packed keys and values are not supported")
    operands = [query, key, value]
    if input_bias is not None:
        size = query.shape[2]
        parts = input_bias[:size], input_bias[size : 2 * size], input_bias[2 * size :]
        operands = [x + part if x.ndim == 3 else x for x, part in zip(operands, parts, strict=True)]
    return _attended(node, operands, mask, bias, past_key, past_value)


def self_attention(node: Node, packed: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None) -> Any:
    """Attention of queries, keys and values that lie side by side. The two caches are stacked."""
    checks.rank_is("the input", packed, 3)
    widths = node.get("qkv_hidden_sizes") or [checks.divided(packed.dims[2], 3)] * 3
    checks.length_is("qkv_hidden_sizes", widths, 3)
    if past is not None and (past.ndim != 5 or past.dims[0] != 2):
        raise ShapeError(f"past is {past.value.type}", "Give [2, batch, heads, length, size].")
    if past is not None and not node.wants(1):
        raise FormatError("past needs the output present", EXPORT_AGAIN)
    operands = list(es.SplitV(packed, list(widths), 2, num_split=3))
    y, *caches = _attended(node, operands, mask, bias, *([None, None] if past is None else [past[0], past[1]]))
    return y, es.Pack(caches, axis=0) if node.wants(1) else None


@translates_microsoft(
    "Attention",
    attributes=PACKED_ATTRIBUTES | {"qkv_hidden_sizes": tuple, "rotary_embedding_dim": Only(0)},
)
def packed_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    input_bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    bias: Tensor | None = None,
) -> Any:
    return self_attention(node, es.BatchMatMulV2(x, weights, input_bias), mask, past, bias)

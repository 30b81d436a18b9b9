"""ONNX Runtime's GroupQueryAttention and RotaryEmbedding, which its model builder emits. They have no schemas."""

from __future__ import annotations

from typing import Any

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.nn.attention import appended, padded_mask, rotated
from ge.frontends.onnx.registry import Node, Only, translates_microsoft
from ge.graph import dims
from ge.graph.dtypes import I64
from ge.ops.core import Tensor, as_dim, checks
from ge.ops.core.tensor import expose
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import cast, filled, flat, positions, reshaped
from ge.ops.library.layers import merge_heads, split_heads
from ge.ops.library.sizes import ints


def _following(start: Tensor, count: Any) -> Any:
    """`count` positions from each of `start` on, in a row for each."""
    return reshaped(cast(start, I64), [start.size, 1]) + positions(count)


_ROTARY = {"interleaved": int, "num_heads": int, "rotary_embedding_dim": int}


@translates_microsoft("RotaryEmbedding", attributes={**_ROTARY, "scale": Only(1), "is_packed_batching": Only(0)})
def rotary_embedding(node: Node, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = node.get("rotary_embedding_dim") or 2 * cos.shape[1]
    heads = split_heads(x, node.get("num_heads") or x.shape[2] // width) if x.ndim == 3 else x
    positions = positions if positions.ndim == 2 else _following(positions, heads.shape[2])
    # ONNX Runtime takes each row to have an entry for each pair, even where the table is declared wider.
    tables = (reshaped(flat(table)[: table.shape[0] * (width // 2)], [-1, width // 2]) for table in (cos, sin))
    cos, sin = (es.Gather(table, positions) for table in tables)
    y = rotated(heads, cos, sin, bool(node.get("interleaved")))
    return merge_heads(y) if x.ndim == 3 else y


def _written(past: Tensor | None, new: Tensor, places: Tensor, total: Any) -> Tensor:
    """The cache, grown to `total` positions if it is shorter, with `new` at `places`."""
    if past is None:
        return new
    missing = expose(dims.maximum(as_dim(total) - past.dims[2], 0), past.scope)
    room = filled([*new.shape[:2], missing, new.shape[3]], 0, new.dtype)
    return es.ScatterElements(appended(past, room), es.BroadcastTo(places[:, None, :, None], new.shape), new, axis=2)


_GROUP_QUERY_ATTRIBUTES: dict[str, type | Only] = {
    **dict.fromkeys(["num_heads", "kv_num_heads", "local_window_size", "causal"], int),
    **dict.fromkeys(["do_rotary", "rotary_interleaved"], int),
    **dict.fromkeys(["scale", "softcap"], float),
    **dict.fromkeys(["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"], float),  # of inputs that are refused
    **dict.fromkeys(["qk_output", "sliding_window_cache", "kv_cache_bit_width"], Only(0)),
    **dict.fromkeys(["k_quant_type", "v_quant_type"], Only("NONE")),
    "smooth_softmax": Only(0, -1),
}


@translates_microsoft("GroupQueryAttention", attributes=_GROUP_QUERY_ATTRIBUTES)
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
) -> Any:
    heads, key_heads = node["num_heads"], node["kv_num_heads"]
    if key is None or value is None:
        packed = split_heads(query, heads + 2 * key_heads)
        query, key, value = packed[:, :heads], packed[:, heads:-key_heads], packed[:, -key_heads:]
    else:
        query, key, value = split_heads(query, heads), split_heads(key, key_heads), split_heads(value, key_heads)
    lengths = flat(cast(last_positions, I64)) + 1
    start = es.Maximum(lengths - query.shape[2], 0)  # a first prompt is padded on the right
    places = _following(start, query.shape[2])
    if node.get("do_rotary"):
        if cos is None or sin is None:
            raise FormatError("do_rotary needs cos_cache and sin_cache", EXPORT_AGAIN)
        if positions is None:
            positions = places
        else:  # a first prompt counts on from the very first of them
            is_first_prompt = es.Equal(sizes.scalar(total), query.shape[2])
            positions = es.SelectV2(is_first_prompt, _following(positions[0, 0], query.shape[2]), positions)
        cos, sin = es.Gather(cos, positions), es.Gather(sin, positions)
        checks.rank_is("the cosines of the positions", cos, 3)
        query, key = (rotated(x, cos, sin, bool(node.get("rotary_interleaved"))) for x in (query, key))
    key, value = (_written(*pair, places, *ints(total)) for pair in ((past_key, key), (past_value, value)))
    requirements.lengths_within("seqlens_k", last_positions, key.shape[2] - 1)
    bias = None if bias is None else padded_mask(bias, key)  # a cache may have room for more than the sequence
    window = node.get("local_window_size", -1)
    if window != -1 and (window < 1 or not node.get("causal", 1)):
        raise FormatError(f"local_window_size cannot be {window} here", "Give -1, or with causal, 1 or more.")
    y = es.ScaledDotProductAttention(
        *(query, key, value, bias, None, lengths, start),
        scale=node.get("scale") or None,
        softcap=node.get("softcap", 0),
        left_window=window - 1 if window > 0 else None,
        right_window=0 if node.get("causal", 1) else None,
    )
    return merge_heads(y), key, value

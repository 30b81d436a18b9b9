"""Attention, its key and value caches, and rotary embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from ge.errors import ArgumentError, AxisError, FormatError
from ge.es_api import es_all as es
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.registry import Node, translates
from ge.graph import dims, dtypes
from ge.ops.core import Tensor, as_dim, checks, guards
from ge.ops.library import requirements
from ge.ops.library.basics import cast, joined, positions, repeated
from ge.ops.library.indexing import without_wrapping
from ge.ops.library.layers import merge_heads, split_heads


def appended(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else es.ConcatD([past, new], concat_dim=2)


def _window(node: Node, name: str) -> int | None:
    size: int = node.get(name, -1)
    if size < -1:
        raise ArgumentError(f"{name} cannot be {size}", "Use -1 for no limit.")
    return None if size == -1 else size


def padded_mask(mask: Tensor, keys: Tensor) -> Tensor:
    """`mask`, extended to hide the keys beyond its end. One of unrelated symbolic length is taken to cover them all."""
    missing = keys.dims[2] - mask.dims[-1]
    if missing == 0 or not (dims.is_nonnegative(missing) or (guards.hint(missing) or 0) > 0):
        return mask
    hidden = np.array(False if mask.dtype == dtypes.BOOL else -np.inf, mask.dtype)
    return es.ConcatD([mask, es.Fill([*mask.shape[:-1], keys.shape[2] - mask.shape[-1]], hidden)], concat_dim=-1)


@translates("Attention")
def attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> Any:
    if lengths is not None:
        requirements.lengths_within("nonpad_kv_seqlen", lengths, key.shape[-2])
    is_narrowed = node.get("softmax_precision", TensorProto.FLOAT) != TensorProto.FLOAT
    if node.wants(3) or is_narrowed or value.dtype != query.dtype:
        return NotImplemented  # the scores are wanted, or their rounding is prescribed
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise FormatError("past_key needs past_value, and excludes nonpad_kv_seqlen", EXPORT_AGAIN)
    is_merged = query.ndim == 3
    if is_merged:
        query = split_heads(query, node["q_num_heads"])
        key, value = split_heads(key, node["kv_num_heads"]), split_heads(value, node["kv_num_heads"])
    key, value = appended(past_key, key), appended(past_value, value)
    bias = None
    if mask is not None:
        mask = padded_mask(mask if mask.dtype == dtypes.BOOL else cast(mask, query.dtype), key)
        bias, mask = (None, mask) if mask.dtype == dtypes.BOOL else (mask, None)
    past_length = None if past_key is None else past_key.shape[2]
    start = past_length if lengths is None else lengths - query.shape[2]
    y = es.ScaledDotProductAttention(
        *(query, key, value, bias, mask, lengths, start),
        scale=node.get("scale"),
        softcap=max(node["softcap"], 0),
        left_window=_window(node, "left_window_size"),
        right_window=0 if node["is_causal"] else _window(node, "right_window_size"),
    )
    return merge_heads(y) if is_merged else y, key, value


def rotated(x: Tensor, cos: Any, sin: Any, interleaved: bool) -> Tensor:
    """`x`, [batch, heads, length, size], with its leading pairs turned by angles of shape [batch, length, pairs]."""
    width = 2 * cos.shape[-1]
    cos, sin = (repeated(t, 2, t.ndim - 1) if interleaved else joined([t, t], t.ndim - 1) for t in (cos, sin))
    mode = "interleave" if interleaved else "half"
    if as_dim(width) == x.dims[-1]:
        return es.RotaryMul(x, cos[:, None], sin[:, None], rotary_mode=mode)
    turned = es.RotaryMul(x[..., :width], cos[:, None], sin[:, None], rotary_mode=mode)
    return es.ConcatD([turned, x[..., width:]], concat_dim=-1)


@translates("RotaryEmbedding")
def rotary_embedding(node: Node, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
    heads = split_heads(x, node["num_heads"]) if x.ndim == 3 else x
    checks.rank_is("X", heads, 4)
    width = node.get("rotary_embedding_dim") or heads.dims[3]
    guards.require_equal(2 * cos.dims[-1], width, f"cos_cache does not have an entry for each pair of {width} elements")
    if positions is not None:
        cos, sin = es.Gather(cos, positions), es.Gather(sin, positions)
    checks.rank_is("the cosines of the positions", cos, 3)
    y = rotated(heads, cos, sin, bool(node.get("interleaved")))
    return merge_heads(y) if x.ndim == 3 else y


@translates("TensorScatter")
def tensor_scatter(node: Node, cache: Tensor, update: Tensor, write_indices: Tensor | None = None) -> Tensor:
    checks.one_of("mode", node["mode"], ("linear", "circular"))
    axis = guards.normalize_axis(node["axis"], cache.ndim)
    if axis == 0:
        raise AxisError("axis 0 is the batch", "Name the axis of the sequence.")
    kept, given = (x.dims[:axis] + x.dims[axis + 1 :] for x in (cache, update))
    guards.require_shape(kept, given, f"the cache and the update differ on an axis other than {axis}")
    if write_indices is None:
        return es.DynamicUpdateSlice(cache, update, [0] * cache.ndim)
    checks.channel_vector("write_indices", write_indices, cache.dims[0])
    steps = es.Unsqueeze(positions(update.shape[axis]), axes=range(1, cache.ndim - axis))
    places, capacity = es.Unsqueeze(write_indices, axes=range(1, cache.ndim)) + steps, cache.shape[axis]
    places = places % capacity if node["mode"] == "circular" else without_wrapping(places, capacity)
    return es.ScatterElements(cache, es.BroadcastTo(places, update.shape), update, axis=axis)

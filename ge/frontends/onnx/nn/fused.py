"""The fused transformer ops that ONNX Runtime's optimiser and model builder emit. They have no schemas."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ge.errors import FormatError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.contents import ints
from ge.frontends.onnx.nn.attention import appended, merge_heads, rotated, split_heads
from ge.frontends.onnx.nn.normalization import rms_normalization
from ge.frontends.onnx.nn.precision import converted
from ge.frontends.onnx.registry import Node, translates
from ge.graph import dims
from ge.graph.dtypes import I64
from ge.ops import checks
from ge.ops.tensor import Tensor, as_dim, expose

_translates = partial(translates, domain="com.microsoft")


def _refuse_others(node: Node, known: str, outputs: tuple[int, ...], more_inputs: tuple[Any, ...] = ()) -> None:
    """New releases add to these ops, so all that is not known, and is not switched off, is refused."""
    for name, value in node.attributes.items():
        is_off = value in (0, "NONE") or (name, value) == ("smooth_softmax", -1)
        if name not in known.split() and not is_off and not name.startswith("_"):
            raise UnsupportedError(f"the attribute {name} is not supported")
    if more_inputs:
        raise UnsupportedError("its inputs for sinks, beams, and paged or quantised caches are not supported")
    for index, name in enumerate(node.outputs):
        if name and index not in outputs:
            raise UnsupportedError(f"output {index} is not supported")


@translates("SimplifiedLayerNormalization")
def simplified_layer_normalization(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    _refuse_others(node, "axis epsilon stash_type", (0,))
    return rms_normalization(replace(node, attributes={"axis": -1, "epsilon": 1e-5, **node.attributes}), x, scale)


@_translates("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(node: Node, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None) -> Any:
    _refuse_others(node, "epsilon", (0, 3))
    y, _, total = es.AddRmsNorm(x if bias is None else x + bias, skip, gamma, epsilon=node.get("epsilon", 1e-12))
    return y, None, None, total


@_translates("SkipLayerNormalization")
def skip_layer_normalization(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor | None = None, bias: Tensor | None = None
) -> Any:
    _refuse_others(node, "epsilon", (0, 3))
    total = (x if bias is None else x + bias) + skip
    return es.LayerNormV4(total, x.shape[-1:], gamma, beta, epsilon=node.get("epsilon", 1e-12))[0], None, None, total


def _following(start: Tensor, count: Any) -> Any:
    """`count` positions from each of `start` on, in a row for each."""
    return converted(start, I64).reshape(-1, 1) + np.arange(count, like=start)


@_translates("RotaryEmbedding")
def rotary_embedding(node: Node, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    _refuse_others(node, "interleaved num_heads rotary_embedding_dim" + " scale" * (node.get("scale") == 1), (0,))
    width = node.get("rotary_embedding_dim") or 2 * cos.shape[1]
    heads = split_heads(x, node.get("num_heads") or x.shape[2] // width) if x.ndim == 3 else x
    positions = positions if positions.ndim == 2 else _following(positions, heads.shape[2])
    cos, sin = (es.Gather(table[:, : width // 2], positions) for table in (cos, sin))
    y = rotated(heads, cos, sin, bool(node.get("interleaved")))
    return merge_heads(y) if x.ndim == 3 else y


@_translates("MultiHeadAttention")
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    input_bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *more: Any,
) -> Any:
    _refuse_others(node, "num_heads scale unidirectional mask_filter_value", (0, 1, 2), more)
    if key is None or value is None:
        raise UnsupportedError("packed keys and values are not supported")
    operands = [query, key, value]
    if input_bias is not None:
        size = query.shape[2]
        parts = input_bias[:size], input_bias[size : 2 * size], input_bias[2 * size :]
        operands = [x + part if x.ndim == 3 else x for x, part in zip(operands, parts, strict=True)]
    query, key, value = (split_heads(x, node["num_heads"]) if x.ndim == 3 else x for x in operands)
    key, value = appended(past_key, key), appended(past_value, value)
    if key_mask is not None:
        if key_mask.ndim not in (2, 3):
            raise UnsupportedError("a key_padding_mask of lengths is not supported")
        shown: Any = key_mask[:, None, None] if key_mask.ndim == 2 else key_mask[:, None]
        penalty: Any = np.where(shown > 0, *np.array([0, node.get("mask_filter_value", -1e4)], query.dtype))
        bias = penalty if bias is None else bias + penalty
    y = es.ScaledDotProductAttention(
        *(query, key, value, bias),
        query_start=None if past_key is None else past_key.shape[2],
        scale=node.get("scale") or None,
        right_window=0 if node.get("unidirectional") else None,
    )
    return merge_heads(y), key, value


def _written(past: Tensor | None, new: Tensor, places: Tensor, total: Any) -> Tensor:
    """The cache, grown to `total` positions if it is shorter, with `new` at `places`."""
    if past is None:
        return new
    missing = expose(dims.maximum(as_dim(total) - past.dims[2], 0), past.scope)
    room = es.Fill([*new.shape[:2], missing, new.shape[3]], np.zeros((), new.dtype))
    return es.ScatterElements(appended(past, room), es.BroadcastTo(places[:, None, :, None], new.shape), new, axis=2)


@_translates("GroupQueryAttention")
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
    *more: Any,
) -> Any:
    known = "num_heads kv_num_heads scale softcap local_window_size do_rotary rotary_interleaved causal"
    _refuse_others(node, known, (0, 1, 2), more)
    heads, key_heads = node["num_heads"], node["kv_num_heads"]
    if key is None or value is None:
        packed = split_heads(query, heads + 2 * key_heads)
        query, key, value = packed[:, :heads], packed[:, heads:-key_heads], packed[:, -key_heads:]
    else:
        query, key, value = split_heads(query, heads), split_heads(key, key_heads), split_heads(value, key_heads)
    lengths = converted(last_positions, I64).ravel() + 1
    start = es.Maximum(lengths - query.shape[2], 0)  # a first prompt is padded on the right
    places = _following(start, query.shape[2])
    if node.get("do_rotary"):
        if cos is None or sin is None:
            raise FormatError("do_rotary needs cos_cache and sin_cache", "Export the model again.")
        positions = places if positions is None else positions
        cos, sin = es.Gather(cos, positions), es.Gather(sin, positions)
        checks.rank_is("the cosines of the positions", cos, 3)
        query, key = (rotated(x, cos, sin, bool(node.get("rotary_interleaved"))) for x in (query, key))
    key, value = (_written(*pair, places, *ints(total)) for pair in ((past_key, key), (past_value, value)))
    window = node.get("local_window_size", -1)
    y = es.ScaledDotProductAttention(
        *(query, key, value, bias, None, lengths, start),
        scale=node.get("scale") or None,
        softcap=node.get("softcap", 0),
        left_window=window - 1 if window > 0 else None,
        right_window=0 if node.get("causal", 1) else None,
    )
    return merge_heads(y), key, value

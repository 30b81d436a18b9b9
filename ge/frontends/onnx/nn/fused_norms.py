"""The fused normalisations that ONNX Runtime's optimiser and model builder emit. They have no schemas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.nn.normalization import rms_normalization
from ge.frontends.onnx.registry import Node, translates, translates_microsoft
from ge.graph.dtypes import F32, FLOATS, I32
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import cast, filled, positions, widened


@translates("SimplifiedLayerNormalization", attributes={"axis": int, "epsilon": float, "stash_type": int})
def simplified_layer_normalization(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    return rms_normalization(node.with_defaults(axis=-1, epsilon=1e-5), x, scale)


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """The sum that is normalised. Half floats are not rounded on the way."""
    total = widened(x) + widened(skip)
    return total if bias is None else total + widened(bias)


@translates_microsoft("SkipSimplifiedLayerNormalization", attributes={"epsilon": float})
def skip_rms_normalization(node: Node, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None) -> Any:
    total = _skipped(x, skip, bias)
    y, _ = es.RmsNorm(total, widened(gamma), epsilon=node.get("epsilon", 1e-12))
    return cast(y, x.dtype), None, None, cast(total, x.dtype) if node.wants(3) else None


@translates_microsoft("SkipLayerNormalization", attributes={"epsilon": float})
def skip_layer_normalization(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor | None = None, bias: Tensor | None = None
) -> Any:
    total, shift = _skipped(x, skip, bias), None if beta is None else widened(beta)
    y, *_ = es.LayerNormV4(total, x.shape[-1:], widened(gamma), shift, epsilon=node.get("epsilon", 1e-12))
    return cast(y, x.dtype), None, None, cast(total, x.dtype) if node.wants(3) else None


@translates_microsoft("EmbedLayerNormalization", attributes={"epsilon": float, "mask_index_type": int})
def embed_layer_normalization(
    node: Node,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    place_ids: Tensor | None = None,
    *,
    real: Callable[[int, Tensor], Tensor] = lambda position, x: widened(x),
) -> tuple[Tensor, ...]:
    """`real` gives the numbers that a part of the input at a position stands for."""
    checks.rank_is("input_ids", ids, 2)
    if (segment_ids is None) != (segments is None):
        raise FormatError("segment_ids and segment_embedding must be given together", EXPORT_AGAIN)
    place_ids = positions(ids.shape[1]) if place_ids is None else place_ids
    total = real(2, es.Gather(words, ids)) + real(3, es.Gather(places, place_ids))
    if segments is not None and segment_ids is not None:
        total = total + real(4, es.Gather(segments, segment_ids))
    y, *_ = es.LayerNormV4(total, total.shape[-1:], real(5, gamma), real(6, beta), epsilon=node.get("epsilon", 1e-12))
    lengths = filled(ids.shape[:1], 0, I32) if mask is None else es.ReduceSum(cast(mask == 1, I32), [1])
    dtype = gamma.dtype if gamma.dtype in FLOATS else F32
    return cast(y, dtype), lengths, cast(total, dtype)

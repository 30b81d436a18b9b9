"""The encoder of examples/embed.py, and ONNX Runtime on the published export of the same model."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from bench.cases import Array, Shape
from bench.engines import Call, onnx_session
from examples import embed

SHAPES = [(1, 16), (1, 128), (8, 64)]
_ORDINARY_TOKENS = (1000, 30000)


def _tokens(shape: Shape) -> tuple[Array, Array]:
    return np.random.default_rng(0).integers(*_ORDINARY_TOKENS, shape), np.ones(shape, np.int64)


@functools.cache
def _encoder(enable_single_stream: bool) -> Any:
    """One compilation, with symbolic sizes, serves every shape."""
    return embed.make_encoder(embed.load_weights(), enable_single_stream=enable_single_stream)


def in_float64(shape: Shape) -> Array:
    weights = {name: array.astype(np.float64) for name, array in embed.load_weights().items()}
    return embed.make_encoder(weights).__wrapped__(*_tokens(shape))["tokens"]


def with_ge(shape: Shape, enable_single_stream: bool = False) -> Call:
    encode, (ids, mask) = _encoder(enable_single_stream), _tokens(shape)
    return lambda: encode(ids, mask)["tokens"]


def with_onnxruntime(shape: Shape) -> Call:
    session = onnx_session(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids, mask = _tokens(shape)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return lambda: session.run(["last_hidden_state"], inputs)[0]

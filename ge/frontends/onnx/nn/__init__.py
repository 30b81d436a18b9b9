"""The translators of neural-network layers."""

from ge.frontends.onnx.nn import (
    attention,
    convolution,
    counting,
    fused,
    images,
    microsoft,
    normalization,
    packed,
    pooling,
    quantization,
    randomness,
    recurrent,
    signal,
)

__all__ = [
    "attention",
    "convolution",
    "counting",
    "fused",
    "images",
    "microsoft",
    "normalization",
    "packed",
    "pooling",
    "quantization",
    "randomness",
    "recurrent",
    "signal",
]

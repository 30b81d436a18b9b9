"""The translators of neural-network layers."""

# ruff: noqa: F401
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

"""The translators of neural-network layers."""

from ge.frontends.onnx.nn import convolution, normalization, pooling

__all__ = ["convolution", "normalization", "pooling"]

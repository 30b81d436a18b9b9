"""Models behind Triton Inference Server and on Ray."""

from ge.serving.ray_data import predict

__all__ = ["predict"]

"""The part of `ge.ais_bench` that Ascend scripts import under this name."""

from ge.ais_bench import InferenceSession, Tensor, dtype, session_options

__all__ = ["InferenceSession", "Tensor", "dtype", "session_options"]

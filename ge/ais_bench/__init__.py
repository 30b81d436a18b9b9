"""Sessions that run an offline model and time it. Scripts import them from `ais_bench` and `aclruntime`."""

from ge.ais_bench.interface import InferenceSession, InferSession, session_options
from ge.ais_bench.tensors import MemorySummary, Tensor, dtype

__all__ = ["InferSession", "InferenceSession", "MemorySummary", "Tensor", "dtype", "session_options"]

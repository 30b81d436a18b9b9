"""Where scripts look for `InferSession`."""

from ge.ais_bench import InferSession, MemorySummary

__all__ = ["InferSession", "MemorySummary"]

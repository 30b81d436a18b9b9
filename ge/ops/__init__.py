"""Every operator, defined once; the tensor handle that they are written with; the NumPy interpreter."""

from ge.ops import control, elementwise, graph_ops, promotion, shape

__all__ = ["control", "elementwise", "graph_ops", "promotion", "shape"]

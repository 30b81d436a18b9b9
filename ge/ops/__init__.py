"""Every operator, defined once; the tensor handle that they are written with; the NumPy interpreter."""

from ge.ops import (
    activations,
    control,
    creation,
    einsum,
    elementwise,
    graph_ops,
    indexing,
    mathematics,
    matrix,
    normalization,
    padding,
    promotion,
    reduction,
    shape,
    slicing,
    sorting,
)

__all__ = [
    "activations",
    "control",
    "creation",
    "einsum",
    "elementwise",
    "graph_ops",
    "indexing",
    "mathematics",
    "matrix",
    "normalization",
    "padding",
    "promotion",
    "reduction",
    "shape",
    "slicing",
    "sorting",
]

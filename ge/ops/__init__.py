"""Every operator, defined once; the tensor handle that they are written with; the NumPy interpreter."""

# Importing a module registers its ops.
# ruff: noqa: F401
from ge.ops.algebra import einsum, linalg, matrix
from ge.ops.arrays import (
    creation,
    data_sizes,
    elementwise,
    graph_ops,
    indexing,
    irregular,
    mathematics,
    padding,
    random,
    reduction,
    shape,
    slicing,
    sorting,
)
from ge.ops.flow import assertions, control, custom_call, variables
from ge.ops.library import promotion, subscripts
from ge.ops.nn import (
    activations,
    attention,
    convolution,
    normalization,
    pooling,
    quantization,
    resizing,
    rotary,
    sampling,
)

"""NumPy's functions, methods and indexing, written with GE ops. Importing this package makes them trace."""

# ruff: noqa: F401
from ge.trace.numpy import (
    attributes,
    counting,
    creation,
    elementwise,
    joining,
    linalg,
    products,
    reductions,
    selection,
    statistics,
    ufunc_methods,
    ufuncs,
    views,
)

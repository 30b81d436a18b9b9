"""Linear systems and factorisations as NumPy computes them, on the host. Leading axes hold a batch of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.graph import TensorType, dims
from ge.graph.dtypes import COMPLEX, F32, F64, FLOATS, part_of
from ge.ops.arrays.routines import batch_axis, routine
from ge.ops.core import Tensor, checks, guards, in_float32, op

_LAPACK = {F32, F64} | COMPLEX
_LARGEST_SHARED = 64  # rows. LAPACK has threads of its own for a larger matrix.


def on_matrices(function: Any, results: Sequence[TensorType], x: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
    """A routine of `np.linalg`. Threads share out a batch of small matrices."""
    is_small = all(dims.is_nonnegative(_LARGEST_SHARED - size) for size in x.dims[-2:])
    batch = batch_axis(x, (x.ndim - 2, x.ndim - 1)) if is_small else ()
    return routine(function, results, x, *args, batch=batch, **kwargs)


def require_square(name: str, x: Tensor) -> None:
    checks.rank_at_least(name, x, 2)
    guards.require_equal(x.dims[-2], x.dims[-1], f"{name} is not square", "Give its last two axes one size.")


@op(_LAPACK)
def MatrixSolve(matrix: Tensor, rhs: Tensor) -> Tensor:
    """The y for which matrix @ y is `rhs`, with the same leading axes. A singular matrix is an error. Runs in NumPy."""
    require_square("matrix", matrix)
    guards.require_shape(matrix.dims[:-1], rhs.dims[:-1], "rhs does not fit matrix", "Give it a row for each equation.")
    return on_matrices(np.linalg.solve, [rhs.value.type], matrix, rhs)[0]


@op(_LAPACK)
def Cholesky(x: Tensor) -> Tensor:
    """The lower triangle L for which L @ L.T is `x`, which must be positive definite. Runs in NumPy."""
    require_square("x", x)
    return on_matrices(np.linalg.cholesky, [x.value.type], x)[0]


@op(_LAPACK)
def LogMatrixDeterminant(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its magnitude. Runs in NumPy."""
    require_square("x", x)
    types = [TensorType(dtype, x.dims[:-2]) for dtype in (x.dtype, part_of(x.dtype))]
    sign, logarithm = on_matrices(np.linalg.slogdet, types, x)
    return sign, logarithm


@op(FLOATS | COMPLEX)
@in_float32
def MatrixDeterminant(x: Tensor) -> Tensor:
    """The determinant of each square matrix on the last two axes. Runs in NumPy."""
    require_square("x", x)
    return on_matrices(np.linalg.det, [TensorType(x.dtype, x.dims[:-2])], x)[0]

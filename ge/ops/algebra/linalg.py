"""Linear systems and factorisations as NumPy computes them, on the host. Leading axes hold a batch of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import LinAlgError
from ge.graph import Array, TensorType
from ge.graph.dtypes import BOOL, F32, F64
from ge.ops.core import Tensor, checks, guards, host, op
from ge.ops.flow.assertions import require

_FLAG = TensorType(BOOL, ())


def _attempt(function: Callable[..., Any], *arrays: Array) -> tuple[Array, bool]:
    """The result, which is like the last of `arrays`, and whether there is one."""
    try:
        return function(*arrays), True
    except np.linalg.LinAlgError:
        return np.zeros_like(arrays[-1]), False


@host.function
def solve_systems(matrix: Array, sides: Array) -> tuple[Array, bool]:
    return _attempt(np.linalg.solve, matrix, sides)


@host.function
def factor_matrices(x: Array) -> tuple[Array, bool]:
    return _attempt(np.linalg.cholesky, x)


@host.function
def log_determinants(x: Array) -> tuple[Array, ...]:
    return tuple(np.linalg.slogdet(x))


def _require_square(name: str, x: Tensor) -> None:
    checks.rank_at_least(name, x, 2)
    guards.require_equal(x.dims[-2], x.dims[-1], f"{name} is not square", "Give its last two axes one size.")


@op([F32, F64])
def MatrixSolve(matrix: Tensor, rhs: Tensor) -> Tensor:
    """The y for which matrix @ y is `rhs`, with the same leading axes. A singular matrix is an error. Runs in NumPy."""
    _require_square("matrix", matrix)
    guards.require_shape(matrix.dims[:-1], rhs.dims[:-1], "rhs does not fit matrix", "Give it a row for each equation.")
    y, is_regular = host.call(solve_systems, [matrix, rhs], [rhs.value.type, _FLAG])
    require(is_regular, LinAlgError, "the matrix is singular")
    return y


@op([F32, F64])
def Cholesky(x: Tensor) -> Tensor:
    """The lower triangle L for which L @ L.T is `x`, which must be positive definite. Runs in NumPy."""
    _require_square("x", x)
    y, is_definite = host.call(factor_matrices, [x], [x.value.type, _FLAG])
    require(is_definite, LinAlgError, "the matrix is not positive definite")
    return y


@op([F32, F64])
def LogMatrixDeterminant(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its magnitude. Runs in NumPy."""
    _require_square("x", x)
    sign, logarithm = host.call(log_determinants, [x], [TensorType(x.dtype, x.dims[:-2])] * 2)
    return sign, logarithm

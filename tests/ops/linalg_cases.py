"""Adds the cases of linear systems and factorisations. The formulas are SciPy's."""

import numpy as np
import scipy.linalg

from ge.graph.dtypes import F32, F64
from tests.ops.cases import B, T, case


def each_matrix(function):
    """`function` of the last two axes. Its result is like the last operand."""
    return lambda *stacks: np.reshape([function(*items) for items in zip(*stacks, strict=True)], stacks[-1].shape)


def log_determinant(x):
    determinants = np.array([scipy.linalg.det(matrix) for matrix in x])
    return np.sign(determinants), np.log(abs(determinants))


options = {"dtypes": (F64, F32), "special": False}
case("MatrixSolve", [T(B, 3, 3), T(B, 3, 2)], each_matrix(scipy.linalg.solve), **options)
case("Cholesky", [T(B, 1, 1, low=1)], np.sqrt, **options)
case("Cholesky", [np.eye(3) + 1], lambda x: scipy.linalg.cholesky(x, lower=True), (F64,), special=False)
case("LogMatrixDeterminant", [T(B, 3, 3)], log_determinant, **options)

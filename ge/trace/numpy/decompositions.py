"""Eigenvalues, singular values and QR. NumPy's routines compute them, so signs and orders are NumPy's."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge.errors import LinAlgError
from ge.es_api import es_all as es
from ge.graph import Shape, TensorType, dims, dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.algebra.linalg import on_matrices
from ge.ops.arrays.routine_tasks import own_errors
from ge.ops.core import Tensor, guards
from ge.ops.core.handle import function_name
from ge.ops.core.operands import leaves
from ge.ops.library.promotion import as_array
from ge.trace.numpy.basics import specimen_of
from ge.trace.numpy.dispatch import if_present, implements, unsupported


def matrices(a: Any, name: str, is_square: bool = True) -> Tensor:
    """`a` as a stack of matrices."""
    x = as_array(a)
    if x.ndim < 2:
        raise LinAlgError(f"{name} needs matrices, not {x.value.type}", "Give it two axes or more.")
    if is_square:
        gap = dims.maximum(x.dims[-2] - x.dims[-1], x.dims[-1] - x.dims[-2])
        guards.require_at_most(gap, 0, f"{name} needs square matrices, not {x.value.type}", error=LinAlgError)
    return x


def real_if_possible(results: list[Tensor]) -> list[Tensor]:
    """The real parts, if the first has no imaginary ones. That is a test, as a Python `if` is."""
    return results if es.Imag(results[0]).any() else [es.Real(y).detached() for y in results]


def _decomposed(function: Any, x: Tensor, shapes: list[Shape], is_complex: bool = False, **options: Any) -> Any:
    """The results that have these shapes for each matrix. A trial shows their dtypes, and what holds them."""
    with own_errors(function_name(function)):
        trial = function(specimen_of(x), **options)
    kinds = [dtypes.with_parts(y.dtype) if is_complex else as_dtype(y.dtype) for y in leaves(trial)]
    types = [TensorType(dtype, (*x.dims[:-2], *shape)) for dtype, shape in zip(kinds, shapes, strict=False)]
    results = on_matrices(function, types, x, **options)
    if is_complex and not np.iscomplexobj(next(leaves(trial))):
        results = real_if_possible(results)
    return type(trial)(*results) if hasattr(trial, "_fields") else tuple(results) if len(results) > 1 else results[0]


def _eigen(function: Any, a: Any, **options: Any) -> Any:
    x = matrices(a, function_name(function))
    return _decomposed(
        function, x, [x.dims[-1:], x.dims[-2:]], function in (np.linalg.eig, np.linalg.eigvals), **options
    )


for _function in (np.linalg.eig, np.linalg.eigvals, np.linalg.eigh, np.linalg.eigvalsh):
    implements(_function)(partial(_eigen, _function))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    x = matrices(a, "np.linalg.svd", is_square=bool(hermitian))
    (m, n), k = x.dims[-2:], dims.minimum(*x.dims[-2:])
    shapes: list[Shape] = [(m, m), (k,), (n, n)] if full_matrices else [(m, k), (k,), (k, n)]
    options = {"full_matrices": bool(full_matrices), "compute_uv": bool(compute_uv), "hermitian": bool(hermitian)}
    return _decomposed(np.linalg.svd, x, shapes if compute_uv else [(k,)], False, **options)


@implements(*if_present("linalg.svdvals"))
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


@implements(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    x = matrices(a, "np.linalg.qr", is_square=False)
    (m, n), k = x.dims[-2:], dims.minimum(*x.dims[-2:])
    shapes: dict[str, list[Shape]] = {"reduced": [(m, k), (k, n)], "complete": [(m, m), (m, n)], "r": [(k, n)]}
    if mode not in shapes:
        raise unsupported("np.linalg.qr", f"mode={mode!r}")
    return _decomposed(np.linalg.qr, x, shapes[mode], mode=mode)

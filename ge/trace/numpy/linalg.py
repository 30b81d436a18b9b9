"""Linear systems, by elimination in a native loop. Like NumPy's, they work in float64 and round once.

Whether a nearly singular matrix counts as singular hangs on the order of roundings, so NumPy itself decides that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import DTypeError
from ge.es_api import es_all as es
from ge.graph import Dim, DType, dtypes
from ge.graph.dtypes import short_name
from ge.ops.core import Tensor, guards
from ge.ops.flow import control
from ge.ops.library.basics import broadcast, filled, joined, positions
from ge.ops.library.promotion import as_array, convert
from ge.trace.numpy.basics import inexact, with_rank
from ge.trace.numpy.dispatch import implements

_LEAST_FOR_NUMPY = 48
_PIVOT_TOLERANCE = 1e-9  # a pivot that has shrunk to this share of what it was made from may be nothing but rounding


def _result_dtype(*operands: Any) -> DType:
    kinds = [inexact(as_array(x)).dtype for x in operands]
    if narrow := [kind for kind in kinds if kind not in (dtypes.F32, dtypes.F64)]:
        raise DTypeError(f"np.linalg does not take {short_name(narrow[0])}", "Cast it to float32.")
    return np.result_type(*kinds)


def _square(a: Any, name: str) -> tuple[Tensor, Dim]:
    x = with_rank(a, 2, name)
    guards.require_equal(x.dims[-2], x.dims[-1], f"{name} needs square matrices, not {x.value.type}")
    return convert(x, dtypes.F64), x.dims[-2]


def _for_each(count: Dim, step: Callable[..., list[Any]], *state: Tensor) -> Any:
    """`state = step(*state, k)` for each k below `count`."""
    if guards.decide_equal(count, 0):
        return state
    return control.Scan([*state, positions(count)], num_carried=len(state), num_scanned=1, length=count, body=step)


def _eliminate(rows: Tensor, size: Dim) -> tuple[Any, Any]:
    """Gauss-Jordan with partial pivoting: the reduced `rows`, and the pivots, whose product is the determinant."""

    def step(m: Any, pivots: Any, k: Any) -> list[Any]:
        at: Any = positions(size)[:, None]
        best = np.argmax(np.where(at >= k, abs(m[..., k, None]), -1), -2, keepdims=True)
        chosen = np.take_along_axis(m, best, -2)
        pivot = chosen[..., k, None]
        scaled = chosen / pivot
        m = np.where(at == best, m[..., k, None, :], m)
        signed = np.where(best == k, pivot, -pivot)
        return [np.where(at == k, scaled, m - m[..., k, None] * scaled), np.where(at == k, signed, pivots)]

    reduced, pivots = _for_each(size, step, rows, filled((*rows.dims[:-1], 1), 1, dtypes.F64))
    return reduced, pivots[..., 0]


def _with_fallback(is_sure: Any, results: list[Tensor], by_numpy: Callable[[], Any]) -> list[Tensor]:
    """`results` if all of `is_sure` holds, which it must not for a NaN or an infinity, and otherwise NumPy's."""
    return control.If(is_sure.all(), [], then_branch=lambda: results, else_branch=by_numpy)


def _is_large(size: Dim) -> bool:
    """Whether NumPy's blocked routine is faster than an elimination, in spite of the host task."""
    return isinstance(size, int) and size >= _LEAST_FOR_NUMPY


def _are_sound(pivots: Any, x: Any) -> Any:
    """Whether each pivot is large enough, beside the elements of `x`, to be more than rounding."""
    return abs(pivots) > _PIVOT_TOLERANCE * abs(x).max((-2, -1), initial=0)[..., None]


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    (x, size), given = _square(a, "np.linalg.solve"), convert(with_rank(b, 1, "np.linalg.solve"), dtypes.F64)
    sides = given[:, None] if given.ndim == 1 else given
    guards.require_equal(size, sides.dims[-2], f"{size} equations cannot have {sides.dims[-2]} right-hand sides")
    batch = (filled(x.dims[:-2], True, dtypes.BOOL) & filled(sides.dims[:-2], True, dtypes.BOOL)).dims
    system = [broadcast(m, (*batch, size, m.dims[-1])) for m in (x, sides)]
    if _is_large(size):
        result = es.MatrixSolve(*system)
    else:
        reduced, pivots = _eliminate(joined(system, -1), size)
        is_sure = _are_sound(pivots, x).all() & np.isfinite(reduced).all()
        (result,) = _with_fallback(is_sure, [reduced[..., x.shape[-1] :]], lambda: es.MatrixSolve(*system))
    return convert(result[..., 0] if given.ndim == 1 else result, _result_dtype(a, b))


@implements(np.linalg.inv)
def inv(a: Any) -> Tensor:
    at = positions(_square(a, "np.linalg.inv")[1])
    return solve(a, convert(at[:, None] == at, _result_dtype(a)))


@implements(np.linalg.det)
def det(a: Any) -> Tensor:
    x, size = _square(a, "np.linalg.det")
    pivots = _eliminate(x, size)[1]
    product = pivots.prod(-1)

    def by_numpy() -> Tensor:
        sign, logarithm = es.LogMatrixDeterminant(x)
        return sign * es.Exp(logarithm)

    is_sure = _are_sound(pivots, x).all(-1) & np.isfinite(product) & (product != 0)
    return convert(_with_fallback(is_sure, [product], by_numpy)[0], _result_dtype(a))


@implements(np.linalg.slogdet, returns="alias")
def slogdet(a: Any) -> Any:
    x, size = _square(a, "np.linalg.slogdet")
    pivots = _eliminate(x, size)[1]
    parts = [np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1)]
    parts = _with_fallback(_are_sound(pivots, x), parts, lambda: es.LogMatrixDeterminant(x))
    pair: Any = type(np.linalg.slogdet([[1]]))  # NumPy does not export it
    return pair(*(convert(part, _result_dtype(a)) for part in parts))


@implements(np.linalg.cholesky)
def cholesky(a: Any, upper: bool = False) -> Tensor:
    x, size = _square(a, "np.linalg.cholesky")
    x = x.mT if upper else x

    def step(m: Any, k: Any) -> list[Any]:
        at: Any = positions(size)
        column = m[..., k, None] / np.sqrt(m[..., k, k, None, None])
        return [np.where(at < k, m, np.where(at == k, column, m - column * column.mT))]

    lower: Any = es.Cholesky(x) if _is_large(size) else np.tril(_for_each(size, step, x)[0])
    if not _is_large(size):
        is_sure = lower.diagonal(0, -2, -1) ** 2 > _PIVOT_TOLERANCE * abs(x.diagonal(0, -2, -1))
        (lower,) = _with_fallback(is_sure, [lower], lambda: es.Cholesky(x))
    return convert(lower.mT if upper else lower, _result_dtype(a))

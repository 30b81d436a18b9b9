"""Linear systems, by elimination in a native loop. Like NumPy's, they work in float64 and round once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import DTypeError
from ge.graph import dtypes
from ge.graph.dims import Dim
from ge.graph.dtypes import DType, short_name
from ge.ops import control, guards
from ge.ops.promotion import as_array, convert, stretch
from ge.ops.tensor import Tensor
from ge.trace.numpy.basics import filled, inexact, joined, positions, with_rank
from ge.trace.numpy.dispatch import implements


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
        scaled = np.where(pivot == 0, 0, chosen / pivot)
        m = np.where(at == best, m[..., k, None, :], m)
        signed = np.where(best == k, pivot, -pivot)
        return [np.where(at == k, scaled, m - m[..., k, None] * scaled), np.where(at == k, signed, pivots)]

    reduced, pivots = _for_each(size, step, rows, filled((*rows.dims[:-1], 1), 1, dtypes.F64))
    return reduced, pivots[..., 0]


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    (x, size), given = _square(a, "np.linalg.solve"), convert(with_rank(b, 1, "np.linalg.solve"), dtypes.F64)
    sides = given[:, None] if given.ndim == 1 else given
    guards.require_equal(size, sides.dims[-2], f"{size} equations cannot have {sides.dims[-2]} right-hand sides")
    batch = (filled(x.dims[:-2], True, dtypes.BOOL) & filled(sides.dims[:-2], True, dtypes.BOOL)).dims
    reduced, pivots = _eliminate(joined([stretch(m, (*batch, size, m.dims[-1])) for m in (x, sides)], -1), size)
    result = np.where((pivots == 0).any(-1)[..., None, None], math.nan, reduced[..., x.shape[-1] :])
    return convert(result[..., 0] if given.ndim == 1 else result, _result_dtype(a, b))


@implements(np.linalg.inv)
def inv(a: Any) -> Tensor:
    at = positions(_square(a, "np.linalg.inv")[1])
    return solve(a, convert(at[:, None] == at, _result_dtype(a)))


@implements(np.linalg.det)
def det(a: Any) -> Tensor:
    return convert(_eliminate(*_square(a, "np.linalg.det"))[1].prod(-1) + 0, _result_dtype(a))  # never -0.0


@implements(np.linalg.slogdet, returns="alias")
def slogdet(a: Any) -> Any:
    pivots = _eliminate(*_square(a, "np.linalg.slogdet"))[1]
    parts = np.sign(pivots).prod(-1) + 0, np.log(abs(pivots)).sum(-1)
    pair: Any = type(np.linalg.slogdet([[1]]))  # NumPy does not export it
    return pair(*(convert(part, _result_dtype(a)) for part in parts))


@implements(np.linalg.cholesky)
def cholesky(a: Any, upper: bool = False) -> Tensor:
    x, size = _square(a, "np.linalg.cholesky")

    def step(m: Any, k: Any) -> list[Any]:
        at: Any = positions(size)
        column = m[..., k, None] / np.sqrt(m[..., k, k, None, None])
        return [np.where(at < k, m, np.where(at == k, column, m - column * column.mT))]

    lower = np.tril(_for_each(size, step, x.mT if upper else x)[0])
    return convert(lower.mT if upper else lower, _result_dtype(a))

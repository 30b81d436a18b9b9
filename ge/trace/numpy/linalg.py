"""Linear systems. Small real ones are eliminated in a native loop, with a matrix in each vector lane.

Like NumPy's, they work in float64 and round once. Whether a nearly singular matrix counts as singular hangs on the
order of roundings, so NumPy itself decides that.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import DTypeError
from ge.es_api import es_all as es
from ge.graph import Dim, DType, Shape, dims, dtypes
from ge.graph.dtypes import short_name
from ge.ops.algebra.linalg import on_matrices
from ge.ops.core import Tensor, active, guards
from ge.ops.flow import control
from ge.ops.library.basics import broadcast, filled, joined, moved, positions, reshaped
from ge.ops.library.promotion import as_array, convert
from ge.trace.numpy.basics import inexact, with_rank
from ge.trace.numpy.decompositions import matrices
from ge.trace.numpy.dispatch import implements

_MOST_ROWS = 12  # of a matrix that is eliminated, and the columns of its right-hand side
_BLOCK = 32  # matrices, which stay in the cache throughout
_PIVOT_TOLERANCE = 1e-9  # a pivot that has shrunk to this share of what it was made from may be nothing but rounding


def _result_dtype(*operands: Tensor) -> DType:
    kinds = [inexact(x).dtype for x in operands]
    if narrow := [kind for kind in kinds if kind in dtypes.HALVES]:
        raise DTypeError(f"np.linalg does not take {short_name(narrow[0])}", "Cast it to float32.")
    return np.result_type(*kinds)


def _square(a: Any, name: str) -> Tensor:
    x = matrices(a, name)
    return convert(x, _result_dtype(x))


def _are_small(*operands: Tensor) -> bool:
    if active().root.transformations:  # the routines have rules of their own
        return False
    sizes = (size for x in operands for size in x.dims[-2:])
    return operands[0].dtype in dtypes.FLOATS and all(isinstance(n, int) and 0 < n <= _MOST_ROWS for n in sizes)


def _compiled(formula: Callable[..., Any], shape: Shape, by_numpy: Callable[[], Tensor], *operands: Tensor) -> Tensor:
    """A result of `shape` for each matrix. If any is not finite, NumPy's routine gives them all.

    `formula` takes and gives float64 arrays whose last axis is the batch.
    """
    batch, dtype = operands[0].dims[:-2], operands[0].dtype
    count = dims.product(batch)
    stacks = [reshaped(x, (count, *x.dims[-2:])) for x in operands]

    def on_block(start: Dim, length: Dim) -> Tensor:
        blocks = (es.Slice(x, [start, 0, 0], [length, *x.dims[1:]]) for x in stacks)
        return convert(moved(formula(*(moved(convert(x, dtypes.F64), 0, -1) for x in blocks)), -1, 0), dtype)

    def step(result: Tensor, counter: Tensor) -> Tensor:
        start = counter.dims[0] * _BLOCK
        length = _BLOCK if dims.mod(count, _BLOCK) == 0 else dims.minimum(count - start, _BLOCK)
        return es.StridedSliceUpdate(result, on_block(start, length), [start], [start + length], [1])

    def replaced(result: Tensor) -> Tensor:
        """As an update, so that neither branch has to copy the result."""
        return es.DynamicUpdateSlice(result, reshaped(by_numpy(), result.dims), [0] * result.ndim)

    if dims.is_nonnegative(_BLOCK - count):
        result = on_block(0, count)
    else:
        (result,) = control.ForRange([filled((count, *shape), 0, dtype)], count=dims.ceildiv(count, _BLOCK), body=step)
    (result,) = control.If(es.IsFinite(result).all(), [result], then_branch=lambda y: y, else_branch=replaced)
    return reshaped(result, (*batch, *shape))


def _for_each_row(step: Callable[..., list[Any]], *state: Tensor) -> Any:
    """`state = step(*state, k)` for each row k of the first."""
    return control.ForRange(
        list(state), count=state[0].dims[0], body=lambda *given: step(*given[:-1], given[-1].dims[0])
    )


def _eliminated(x: Any, *sides: Tensor) -> tuple[Any, Any]:
    """Gauss-Jordan with partial pivoting: the reduced `sides`, and the pivots, whose product is the determinant.

    Both are NaN if a pivot is too small, beside the elements of `x`, to be more than rounding.
    """
    size, at = x.dims[0], positions(x.dims[0])[:, None, None]

    def step(m: Any, pivots: Any, k: Dim) -> list[Any]:
        row = as_array(k)
        best = np.argmax(np.where(at >= row, abs(m[:, k, None]), -1), 0, keepdims=True)
        chosen = np.where(at == best, m, 0).sum(0, keepdims=True)
        pivot = chosen[:, k, None]
        scaled, m = chosen / pivot, np.where(at == best, m[k], m)
        signed = np.where(best == row, pivot, -pivot)
        return [np.where(at == row, scaled, m - m[:, k, None] * scaled), np.where(at == row, signed, pivots)]

    reduced, pivots = _for_each_row(step, joined([x, *sides], 1), filled((size, 1, x.dims[-1]), 1, dtypes.F64))
    is_sound = (abs(pivots) > _PIVOT_TOLERANCE * abs(x).max((0, 1))).all((0, 1))
    return np.where(is_sound, reduced[:, size:], math.nan), np.where(is_sound, pivots[:, 0], math.nan)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    x, given = _square(a, "np.linalg.solve"), with_rank(b, 1, "np.linalg.solve")
    sides, size, dtype = given[:, None] if given.ndim == 1 else given, x.dims[-1], _result_dtype(x, given)
    guards.require_equal(size, sides.dims[-2], f"{size} equations cannot have {sides.dims[-2]} right-hand sides")
    batch = guards.broadcast_shapes(x.dims[:-2], sides.dims[:-2])
    system = [broadcast(convert(m, dtype), (*batch, size, m.dims[-1])) for m in (x, sides)]
    if _are_small(*system):
        result = _compiled(lambda *m: _eliminated(*m)[0], system[1].dims[-2:], lambda: es.MatrixSolve(*system), *system)
    else:
        result = es.MatrixSolve(*system)
    return result[..., 0] if given.ndim == 1 else result


@implements(np.linalg.inv)
def inv(a: Any) -> Tensor:
    x = _square(a, "np.linalg.inv")

    def by_numpy() -> Tensor:
        return on_matrices(np.linalg.inv, [x.value.type], x)[0]

    def formula(m: Tensor) -> Any:
        at = positions(m.dims[0])[:, None]
        return _eliminated(m, broadcast(convert(at[:, None] == at, dtypes.F64), m.dims))[0]

    return _compiled(formula, x.dims[-2:], by_numpy, x) if _are_small(x) else by_numpy()


@implements(np.linalg.det)
def det(a: Any) -> Tensor:
    x = _square(a, "np.linalg.det")

    def formula(m: Tensor) -> Any:
        product = _eliminated(m)[1].prod(0)
        return np.where(product == 0, math.nan, product)  # it may have underflowed on the way

    return _compiled(formula, (), lambda: es.MatrixDeterminant(x), x) if _are_small(x) else es.MatrixDeterminant(x)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    x, pair = _square(a, "np.linalg.slogdet"), type(np.linalg.slogdet([[1]]))  # NumPy does not export it

    def formula(m: Tensor) -> Any:
        pivots = _eliminated(m)[1]
        return np.stack([np.sign(pivots).prod(0), np.log(abs(pivots)).sum(0)])

    if not _are_small(x):
        return pair(*es.LogMatrixDeterminant(x))
    both = _compiled(formula, (2,), lambda: es.Pack(list(es.LogMatrixDeterminant(x)), axis=-1), x)
    return pair(both[..., 0], both[..., 1])


@implements(np.linalg.cholesky)
def cholesky(a: Any, upper: bool = False) -> Tensor:
    x = _square(a, "np.linalg.cholesky")

    def by_numpy() -> Tensor:
        return on_matrices(np.linalg.cholesky, [x.value.type], x, upper=True)[0] if upper else es.Cholesky(x)

    def formula(given: Any) -> Any:
        columns = positions(given.dims[0])[:, None]
        rows, given = columns[:, None], given.swapaxes(0, 1) if upper else given

        def step(m: Any, k: Dim) -> list[Any]:
            is_sound = m[k, k] > _PIVOT_TOLERANCE * abs(given[k, k])
            column, at = m[:, k, None] / np.sqrt(np.where(is_sound, m[k, k], math.nan)), as_array(k)
            return [np.where(columns < at, m, np.where(columns == at, column, m - column * column.swapaxes(0, 1)))]

        lower = np.where(rows >= columns, _for_each_row(step, given)[0], 0)
        return lower.swapaxes(0, 1) if upper else lower

    return _compiled(formula, x.dims[-2:], by_numpy, x) if _are_small(x) else by_numpy()

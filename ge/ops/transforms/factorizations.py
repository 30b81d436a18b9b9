"""The tangents of `np.linalg`'s routines. Those that read one triangle of a matrix have no slope in the other."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.graph import Dim, TensorType, dims, dtypes
from ge.graph.dtypes import COMPLEX, I64
from ge.graph.index_maps import AXIS
from ge.ops.algebra.linalg import MatrixSolve, on_matrices
from ge.ops.arrays.complex_numbers import Conj
from ge.ops.core import Tensor, as_tensor, guards, views
from ge.ops.core import primitives as p
from ge.ops.transforms.steps import Sparse, Step, dense
from ge.ops.transforms.transposes import summed

Arguments = dict[str, Any]

_LARGEST_BLOCK = 64
TAKE_STACKS = ("solve", "inv", "det", "slogdet", "cholesky", "eigh", "eigvalsh", "svd", "qr")


def _product(*factors: Tensor) -> Tensor:
    return functools.reduce(p.matmul, factors)


def _adjoint(x: Tensor) -> Tensor:
    return Conj(views.swap_axes(x, -1, -2))


def _inverse(x: Tensor) -> Tensor:
    return on_matrices(np.linalg.inv, [x.value.type], x)[0]


def _lower_inverse(x: Tensor) -> Tensor:
    """That of a lower triangle, by halves, since products are far faster than NumPy's general inverse."""
    size, rows, columns = x.dims[-1], x.ndim - 2, x.ndim - 1
    if not isinstance(size, int) or size <= _LARGEST_BLOCK:
        return _inverse(x)
    halves = (0, size // 2), (size // 2, size - size // 2)
    first, below, last = (
        p.narrow(p.narrow(x, rows, *halves[i]), columns, *halves[j]) for i, j in ((0, 0), (1, 0), (1, 1))
    )
    first, last = _lower_inverse(first), _lower_inverse(last)
    upper = [first, views.filled((*first.dims[:-1], last.dims[-1]), 0, x.dtype)]
    lower = [p.neg(_product(last, below, first)), last]
    return p.concat([p.concat(upper, axis=columns), p.concat(lower, axis=columns)], axis=rows)


def _below_diagonal(x: Tensor) -> Tensor:
    """How far each element is."""
    return p.iota(shape=x.dims, value=AXIS[x.ndim - 2] - AXIS[x.ndim - 1], dtype=I64)


def _diagonal(x: Tensor) -> Tensor:
    return p.remap(x, x.dims[:-1], (*AXIS[: x.ndim - 1], AXIS[x.ndim - 2]))


def _real(x: Tensor) -> Tensor:
    return p.real(x) if x.dtype in COMPLEX else x


def _lower(x: Tensor, on_diagonal: Any = 0) -> Tensor:
    distance = _below_diagonal(x)
    return p.select(p.lt(0, distance), x, p.select(p.eq(distance, 0), on_diagonal, as_tensor(0, x.dtype)))


def _hermitian(x: Tensor, is_upper: bool) -> Tensor:
    """The matrix of which `x` holds one triangle."""
    x = _adjoint(x) if is_upper else x
    return p.add(_lower(x, p.astype(_real(x), x.dtype)), _adjoint(_lower(x)))


def _by_row_and_column(values: Tensor, like: Tensor) -> list[Tensor]:
    batch = range(like.ndim - 2)
    return [
        views.place(p.astype(values, like.dtype), like.dims, [*batch, axis]) for axis in (like.ndim - 2, like.ndim - 1)
    ]


def _over_gaps(x: Tensor, gaps: Tensor) -> Tensor:
    """x / gaps, with zeros on the diagonal."""
    is_diagonal = p.eq(_below_diagonal(x), 0)
    return p.select(is_diagonal, 0, p.div(x, p.select(is_diagonal, 1, gaps)))


def _solve(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    (a, b), (da, db), (y,) = step.inputs, tangents, step.outputs
    if b.ndim != a.ndim or a.dims[:-2] != b.dims[:-2]:
        return NotImplemented
    side = db if da is None else p.neg(p.matmul(da, y)) if db is None else p.sub(db, p.matmul(da, y))
    return [MatrixSolve(a, side)]


def pull_solve(step: Step, cotangents: Sparse) -> Sparse:
    (a, b), (y,) = step.inputs, step.outputs
    if b.ndim != a.ndim or a.dims[:-2] != b.dims[:-2]:
        return NotImplemented
    side = MatrixSolve(views.swap_axes(a, -1, -2), cotangents[0])
    return [p.neg(p.matmul(side, views.swap_axes(y, -1, -2))) if step.is_active[0] else None, side]


def _of_logarithm(step: Step, tangent: Tensor) -> Tensor:
    """The tangent of the determinant's logarithm."""
    return summed(
        p.mul(views.swap_axes(_inverse(step.inputs[0]), -1, -2), tangent), (tangent.ndim - 2, tangent.ndim - 1)
    )


def _slogdet(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    both = _of_logarithm(step, tangents[0])
    return [p.mul(step.outputs[0], p.from_parts(0, p.imag(both))) if both.dtype in COMPLEX else None, _real(both)]


def _cholesky(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    is_upper = arguments.get("upper", False)
    lower = _adjoint(step.outputs[0]) if is_upper else step.outputs[0]
    inverse = _lower_inverse(lower)
    inner = _product(inverse, _hermitian(tangents[0], is_upper), _adjoint(inverse))
    y = p.matmul(lower, _lower(inner, p.mul(inner, 0.5)))
    return [_adjoint(y) if is_upper else y]


def _eigh(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    (a,), triangle = step.inputs, arguments["UPLO"]
    types = [step.outputs[0].value.type, a.value.type]
    values, vectors = step.outputs if len(step.outputs) == 2 else on_matrices(np.linalg.eigh, types, a, UPLO=triangle)
    inner = _product(_adjoint(vectors), _hermitian(tangents[0], triangle.upper() == "U"), vectors)
    rows, columns = _by_row_and_column(values, inner)
    turned = p.matmul(vectors, _over_gaps(inner, p.sub(columns, rows))) if any(step.is_wanted[1:]) else None
    return [_real(_diagonal(inner)), turned][: len(step.outputs)]


def _eig(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    if any(step.is_wanted[1:]):
        return NotImplemented
    (a,), dtype = step.inputs, step.outputs[0].dtype
    types = [step.outputs[0].value.type, TensorType(dtype, a.dims)]
    vectors = step.outputs[1] if len(step.outputs) == 2 else on_matrices(np.linalg.eig, types, a)[1]
    return [_diagonal(_product(_inverse(vectors), p.astype(tangents[0], dtype), vectors)), None][: len(step.outputs)]


def _svd(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    (a,), (da,), has_vectors = step.inputs, tangents, len(step.outputs) == 3
    (*batch, m, n), k = a.dims, dims.minimum(*a.dims[-2:])
    wants_vectors = has_vectors and (step.is_wanted[0] or step.is_wanted[2])
    is_thin = has_vectors and step.outputs[0].dims[-1] == step.outputs[2].dims[-2]
    if arguments.get("hermitian") or (wants_vectors and not is_thin):  # further columns are not determined
        return NotImplemented
    kinds = (a.dtype, (m, k)), (dtypes.part_of(a.dtype), (k,)), (a.dtype, (k, n))
    types = [TensorType(dtype, (*batch, *shape)) for dtype, shape in kinds]
    u, values, vh = step.outputs if is_thin else on_matrices(np.linalg.svd, types, a, full_matrices=False)
    v = _adjoint(vh)
    inner = _product(_adjoint(u), da, v)
    if not wants_vectors:
        return [None, _real(_diagonal(inner)), None] if has_vectors else [_real(_diagonal(inner))]
    rows, columns = _by_row_and_column(values, inner)
    gaps = p.mul(p.sub(columns, rows), p.add(columns, rows))
    left, right = (_over_gaps(p.add(x, _adjoint(x)), gaps) for x in (p.mul(inner, columns), p.mul(rows, inner)))
    if a.dtype in COMPLEX:  # the phase, which u takes
        phase = p.div(p.sub(inner, _adjoint(inner)), p.mul(p.select(p.eq(rows, 0), 1, rows), 2))
        left = p.select(p.eq(_below_diagonal(inner), 0), phase, left)

    def tangent(basis: Tensor, turn: Tensor, image: Tensor, size: Dim) -> Tensor:
        within = p.matmul(basis, turn)
        if size == k:
            return within
        beyond = p.sub(image, _product(basis, p.matmul(_adjoint(basis), image)))
        return p.add(within, p.div(beyond, _columns(values, image)))

    du, dv = tangent(u, left, p.matmul(da, v), m), tangent(v, right, p.matmul(_adjoint(da), u), n)
    return [du, _real(_diagonal(inner)), _adjoint(dv)]


def _columns(values: Tensor, like: Tensor) -> Tensor:
    return views.place(p.astype(values, like.dtype), like.dims, [*range(like.ndim - 2), like.ndim - 1])


def _qr(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    (a,), (da,), r = step.inputs, tangents, step.outputs[-1]
    k = dims.minimum(*a.dims[-2:])
    if arguments["mode"] == "raw" or r.dims[-2] != k:  # further columns are not determined
        return NotImplemented
    types = [TensorType(a.dtype, (*a.dims[:-1], k)), r.value.type]
    q = step.outputs[0] if len(step.outputs) == 2 else on_matrices(np.linalg.qr, types, a)[0]
    scaled = p.matmul(p.narrow(da, a.ndim - 1, 0, k), _inverse(p.narrow(r, a.ndim - 1, 0, k)))
    inner = p.matmul(_adjoint(q), scaled)
    turn = p.sub(_lower(inner, p.sub(inner, p.astype(_real(inner), a.dtype))), _adjoint(_lower(inner)))
    dq = p.add(p.matmul(q, p.sub(turn, inner)), scaled)
    return [dq, p.sub(p.matmul(_adjoint(q), da), p.matmul(turn, r))][-len(step.outputs) :]


def _pinv(a: Tensor, inverse: Tensor, da: Tensor) -> Tensor:
    turned, square = _adjoint(da), p.matmul(inverse, _adjoint(inverse))
    left = p.matmul(square, p.sub(turned, _product(turned, a, inverse)))
    right = p.matmul(turned, p.matmul(_adjoint(inverse), inverse))
    return p.sub(p.add(left, p.sub(right, p.matmul(inverse, p.matmul(a, right)))), _product(inverse, da, inverse))


def _lstsq(step: Step, tangents: Sparse, arguments: Arguments) -> Sparse:
    if any(step.is_wanted[1:]) or len(step.inputs) != 2 or len({x.dtype for x in step.inputs}) > 1:
        return NotImplemented
    (a, b), (da, db) = step.inputs, dense(tangents, step.inputs)
    limit = arguments["rcond"]
    limit = float(np.finfo(a.dtype).eps) * (guards.hint(dims.maximum(*a.dims)) or 1) if limit is None else limit
    (inverse,) = on_matrices(np.linalg.pinv, [TensorType(a.dtype, a.dims[::-1])], a, max(limit, 0))
    b, db = (views.reshaped(x, (*x.dims, 1)[:2]) for x in (b, db))
    y = (
        p.matmul(inverse, db)
        if tangents[0] is None
        else p.add(p.matmul(inverse, db), p.matmul(_pinv(a, inverse, da), b))
    )
    return [views.reshaped(y, step.outputs[0].dims), None, None, None]


RULES: dict[str, Callable[[Step, Sparse, Arguments], Sparse]] = {
    "solve": _solve,
    "inv": lambda step, tangents, _: [p.neg(_product(step.outputs[0], tangents[0], step.outputs[0]))],
    "det": lambda step, tangents, _: [p.mul(step.outputs[0], _of_logarithm(step, tangents[0]))],
    "slogdet": _slogdet,
    "cholesky": _cholesky,
    **dict.fromkeys(["eigh", "eigvalsh"], _eigh),
    **dict.fromkeys(["eig", "eigvals"], _eig),
    **dict.fromkeys(["svd", "svdvals"], _svd),
    "qr": _qr,
    "pinv": lambda step, tangents, _: [_pinv(step.inputs[0], step.outputs[0], tangents[0])],
    "lstsq": _lstsq,
}

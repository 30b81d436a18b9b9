"""Matrix products. Half floats accumulate in float32, integers wrap, and bools combine with `and` and `or`."""

from __future__ import annotations

from ge.errors import UnsupportedError
from ge.graph import dtypes
from ge.graph.dtypes import NUMBERS
from ge.ops.core import Other, Tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p


def as_factor(x: Tensor) -> Tensor:
    """`x` in a dtype that `matmul` takes, and from which a sum of products casts back to the right result."""
    if x.dtype in dtypes.INTEGERS:
        return p.astype(x, dtypes.I64 if x.dtype.itemsize == 8 else dtypes.I32)
    # A count of true products could wrap to zero in an integer, but not in a float.
    return p.astype(x, dtypes.F32) if x.dtype == dtypes.BOOL else widen(x)


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    """NumPy's `matmul`, in the dtype of `as_factor`."""
    checks.rank_at_least("x1", a, 1)
    checks.rank_at_least("x2", b, 1)
    left, right = _as_matrix(a, transpose_a, 0), _as_matrix(b, transpose_b, 1)
    batch = guards.broadcast_shapes(left.dims[:-2], right.dims[:-2])
    product = p.matmul(*(p.broadcast(x, batch + x.dims[-2:]) for x in (left, right)))
    return views.pick(product, [len(batch) + axis for axis, x in enumerate((a, b)) if x.ndim == 1])


def _as_matrix(x: Tensor, transposed: bool, missing_axis: int) -> Tensor:
    x = as_factor(x)
    if x.ndim == 1:
        return views.insert_axes(x, [missing_axis])
    return views.swap_axes(x, -1, -2) if transposed else x


def _biased(product: Tensor, bias: Tensor | None) -> Tensor:
    return product if bias is None else p.add(product, p.broadcast(as_factor(bias), product.dims))


def refuse_offsets(offset_w: Tensor | None, offset_x: int) -> None:
    if offset_w is not None or offset_x:
        raise UnsupportedError("offset_w and offset_x are not supported", "Subtract the offsets from the operands.")


@op()
def MatMul(
    x1: Tensor, x2: Tensor, bias: Tensor | None = None, *, transpose_x1: bool = False, transpose_x2: bool = False
) -> Tensor:
    """x1 @ x2 + bias, for two matrices, either of which may be transposed first. BatchMatMulV2 takes other ranks."""
    checks.rank_is("x1", x1, 2)
    checks.rank_is("x2", x2, 2)
    return p.astype(_biased(_product(x1, x2, transpose_x1, transpose_x2), bias), x1.dtype)


@op()
def MatMulV2(
    x1: Tensor,
    x2: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    offset_x: int = 0,
) -> Tensor:
    """The same as MatMul. The quantisation offsets must be left out."""
    refuse_offsets(offset_w, offset_x)
    return MatMul(x1, x2, bias, transpose_x1=transpose_x1, transpose_x2=transpose_x2)


@op()
def BatchMatMul(x1: Tensor, x2: Tensor, *, adj_x1: bool = False, adj_x2: bool = False) -> Tensor:
    """x1 @ x2 as in NumPy: leading axes broadcast, and either may be a vector. `adj_x*` swaps the last two axes."""
    return p.astype(_product(x1, x2, adj_x1, adj_x2), x1.dtype)


@op()
def BatchMatMulV2(
    x1: Tensor,
    x2: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    adj_x1: bool = False,
    adj_x2: bool = False,
    offset_x: int = 0,
) -> Tensor:
    """BatchMatMul plus `bias`, which broadcasts to the product. The quantisation offsets must be left out."""
    refuse_offsets(offset_w, offset_x)
    return p.astype(_biased(_product(x1, x2, adj_x1, adj_x2), bias), x1.dtype)


@op(NUMBERS)
def GEMM(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    alpha: Tensor,
    beta: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """alpha * (a @ b) + beta * c, for matrices `a` and `b`. `alpha` and `beta` have one element, and `c` broadcasts."""
    checks.rank_is("a", a, 2)
    checks.rank_is("b", b, 2)
    product = p.mul(_product(a, b, transpose_a, transpose_b), as_factor(checks.scalar("alpha", alpha)))
    return p.astype(_biased(product, p.mul(as_factor(c), as_factor(checks.scalar("beta", beta)))), a.dtype)

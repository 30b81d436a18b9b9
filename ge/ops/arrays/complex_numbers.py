"""Making complex numbers, and taking them apart."""

from __future__ import annotations

from collections.abc import Callable

from ge.graph.dtypes import ALL, COMPLEX, F32, F64
from ge.ops.arrays.families import Family
from ge.ops.core import Tensor, checks, guards, op
from ge.ops.core import primitives as p

_unary = Family(__name__, inputs=1)


def by_parts(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`function` of the real parts, plus i times `function` of the imaginary ones."""
    return p.from_parts(*(function(*map(part, operands)) for part in (p.real, p.imag)))


@op([F32, F64])
def Complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers that have these parts, which broadcast."""
    return p.from_parts(real, imag)


Real = _unary("Real", COMPLEX, p.real, "The real part.")
Imag = _unary("Imag", COMPLEX, p.imag, "The imaginary part.")
ViewAsReal = _unary("ViewAsReal", COMPLEX, p.to_pairs, "The real and imaginary parts, along a new last axis.")


@op([F32, F64])
def ViewAsComplex(x: Tensor) -> Tensor:
    """The complex numbers whose real and imaginary parts lie along the last axis."""
    checks.rank_at_least("x", x, 1)
    guards.require_equal(x.dims[-1], 2, f"the last axis has {x.dims[-1]} parts", "Give it two.")
    return p.from_pairs(p.reshape(x, shape=(*x.dims[:-1], 2)))


@op(ALL)
def Conj(x: Tensor) -> Tensor:
    """The complex conjugate. A real number is its own."""
    return p.from_parts(p.real(x), p.neg(p.imag(x))) if x.dtype in COMPLEX else x

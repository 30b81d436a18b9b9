"""An array's properties, and the functions that ask about its type."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.graph import DType, dims
from ge.graph.dtypes import as_dtype
from ge.ops.core import Handle, Tensor
from ge.ops.core.handle import FUNCTIONS
from ge.ops.core.tensor import PROPERTIES, expose, is_weak
from ge.ops.library import promotion
from ge.ops.library.basics import filled
from ge.ops.library.promotion import as_array
from ge.trace.numpy.basics import read_axes
from ge.trace.numpy.dispatch import implements
from ge.trace.numpy.views import matrix_transpose, transpose


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return as_array(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return as_array(a).ndim


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    x = as_array(a)
    return expose(dims.product(x.dims[k] for k in read_axes(axis, x.ndim)), x.scope)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    return promotion.result_type(
        *(x if isinstance(x, Handle) or is_weak(x) else np.empty(0, np.result_type(x)) for x in arrays_and_dtypes)
    )


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return bool(np.can_cast(promotion.own_dtype(from_), as_dtype(to), casting))


@implements(np.real, returns="alias")
def real(val: Any) -> Any:
    return val


@implements(method="conj", returns="alias")
@implements(method="conjugate", returns="alias")
def conjugate(a: Tensor) -> Tensor:
    return a


@implements(np.imag, returns="alias")
def imag(val: Any) -> Tensor:
    x = as_array(val)
    zeros = filled(x.dims, 0, x.dtype).detached()
    zeros.weak = is_weak(val)
    zeros.read_only = "NumPy makes the imaginary part of real numbers read-only" if x.is_array else None
    return zeros


FUNCTIONS[np.iscomplexobj] = lambda x: False
FUNCTIONS[np.isrealobj] = lambda x: True
PROPERTIES.update(
    T=transpose,
    mT=matrix_transpose,
    real=real,
    imag=imag,
    device=lambda x: "cpu",
    itemsize=lambda x: x.dtype.itemsize,
    nbytes=lambda x: x.size * x.dtype.itemsize,
)

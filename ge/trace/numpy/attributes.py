"""An array's properties, and the functions that ask about its type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import DType, dims, dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.core import Handle, Tensor
from ge.ops.core.handle import FUNCTIONS
from ge.ops.core.tensor import PROPERTIES, UnsupportedAttributeError, expose, is_weak
from ge.ops.library import promotion
from ge.ops.library.basics import filled, flat, positions, reshaped
from ge.ops.library.promotion import as_array
from ge.trace.numpy.basics import conjugated, read_axes, specimen_of
from ge.trace.numpy.dispatch import implements
from ge.trace.numpy.views import as_base, matrix_transpose, transpose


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


def _part(x: Tensor, read: Callable[[Tensor], Tensor], write: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    part = x.viewed(read, write)
    part.weak, part.order, part.repeated = x.weak, x.order, x.repeated
    return part


@implements(np.real, returns="alias")
def real(val: Any) -> Any:
    x = val if isinstance(val, Handle) else as_array(val)
    is_complex = isinstance(x, Tensor) and x.dtype in dtypes.COMPLEX
    return _part(x, es.Real, lambda base, new: es.Complex(new, es.Imag(base))) if is_complex else x  # type: ignore[arg-type]


@implements(np.imag, returns="alias")
def imag(val: Any) -> Tensor:
    if (x := as_array(val)).dtype in dtypes.COMPLEX:
        return _part(val if is_weak(val) else x, es.Imag, lambda base, new: es.Complex(es.Real(base), new))
    zeros = filled(x.dims, 0, x.dtype).detached()
    zeros.weak = is_weak(val)
    zeros.read_only = "NumPy makes the imaginary part of real numbers read-only" if x.is_array else None
    return zeros


@implements(method="conj", returns="alias")
@implements(method="conjugate", returns="alias")
def conjugate(a: Tensor) -> Tensor:
    if a.dtype not in dtypes.COMPLEX:
        return a
    result = conjugated(as_array(a))
    result.weak = a.weak
    return result


@implements(method="to_device", returns="alias")
def _to_device(a: Tensor, device: Any, stream: Any = None) -> Tensor:
    np.empty(0).to_device(device, stream=stream)
    return a


class Flat(Tensor):
    """`x.flat`. Unlike a view, it gives copies, and repeats the values that it is given."""

    def __getitem__(self, key: Any) -> Any:
        picked = super().__getitem__(key)
        return picked.copy() if picked.is_array else picked

    def __setitem__(self, key: Any, update: Any) -> None:
        with self.home():
            if np.ndim(update):
                values = as_array(update)
                place = self.detached()[key].dims
                update = (
                    values
                    if values.dims == place
                    else np.take(values, positions(dims.product(place)), mode="wrap").reshape(place)
                )
        super().__setitem__(key, update)


def _flat(x: Tensor) -> Tensor:
    view = as_base(x).viewed(flat, lambda base, new: reshaped(new, base.dims))
    view.__class__ = Flat
    return view


def _strides(x: Tensor) -> tuple[Any, ...]:
    if not x.is_packed and x.ndim:
        raise UnsupportedAttributeError("the strides of this traced array are not known", "Ask before the call.")
    x.scope.root.relies_on_flags, order = True, x.order or range(x.ndim)
    steps = {axis: dims.product(x.dims[k] for k in order[place + 1 :]) for place, axis in enumerate(order)}
    return tuple(expose(steps[axis] * x.dtype.itemsize, x.scope) for axis in range(x.ndim))


FUNCTIONS[np.iscomplexobj] = lambda x: as_array(x).dtype in dtypes.COMPLEX
FUNCTIONS[np.isrealobj] = lambda x: as_array(x).dtype not in dtypes.COMPLEX
FUNCTIONS[np.common_type] = lambda *arrays: np.common_type(*map(specimen_of, arrays))
PROPERTIES.update(
    T=transpose,
    mT=matrix_transpose,
    real=real,
    imag=imag,
    flat=_flat,
    strides=_strides,
    device=lambda x: "cpu",
    itemsize=lambda x: x.dtype.itemsize,
    nbytes=lambda x: x.size * x.dtype.itemsize,
)

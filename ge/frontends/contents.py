"""The contents of tensors that a translation needs at compile time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import ShapeError
from ge.es_api import es_all as es
from ge.graph.constants import Array
from ge.ops.core.operands import ValueNeededError, static_ints
from ge.ops.core.tensor import Tensor, expose


def as_scalar(x: Tensor) -> Tensor:
    """Where an op asks for a scalar, exporters also write a vector of one element."""
    return es.Reshape(x, np.empty(0, np.int64)) if x.ndim else x


# An input that these need, but that is not known, makes the model specialise on the graph inputs behind it.


def ints(x: Tensor) -> tuple[Any, ...]:
    """The contents of an integer tensor, flattened. Each is an int or a symbolic size, as in `x.shape`."""
    return tuple(expose(dim, x.scope) for dim in static_ints(x.value))


def array(x: Tensor) -> Array:
    """The contents of a tensor of any dtype, which must not depend on symbolic sizes."""
    known = x.value.known
    if known is None or known.dtype == object:
        raise ValueNeededError(x.value)
    return np.asarray(known)


def number(x: Tensor) -> Any:
    """The Python number that a tensor of one element holds."""
    if x.value.type.size != 1:
        raise ShapeError(f"{x.value.type} is used as one number", "Pass a scalar.")
    return array(x).item()

"""The call of a custom op's own code. Its node says everything about it, so a file can hold one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ge.graph import Array, DType, Shape, TensorType, Trait
from ge.graph.dtypes import REAL
from ge.ops.core import Other, Tensor
from ge.ops.core.registry import Composite, primitive


class Runnable(Protocol):
    """What `ge.codegen` makes of a custom op's loops."""

    def run(self, arrays: Sequence[Array]) -> None: ...


def _evaluate(inputs: list[Tensor], *, code: Runnable, dtypes: Any, shapes: Any) -> list[Array]:
    outputs = list(map(np.empty, shapes, dtypes))
    code.run([*(np.asarray(x.value.known, order="C") for x in inputs), *outputs])
    return outputs


@primitive(_evaluate, traits=Trait.OPAQUE)
def custom_call(
    inputs: list[Other], *, code: Runnable, dtypes: tuple[DType, ...], shapes: tuple[Shape, ...]
) -> list[TensorType]:
    return list(map(TensorType, dtypes, shapes))


def _call(inputs: list[Other], *, code: Runnable, dtypes: tuple[DType, ...], shapes: tuple[Shape, ...]) -> list[Tensor]:
    """The outputs, of `dtypes` and `shapes`, that `code` computes from `inputs`."""
    return custom_call(inputs, code=code, dtypes=dtypes, shapes=shapes)


CustomCall = Composite(_call, "CustomCall", REAL, None)
CustomCall.is_listed = False

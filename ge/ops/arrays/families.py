"""Declaring the elementwise GE ops that only apply a function to their inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ge.graph import DType, Trait
from ge.ops.core import Tensor, op
from ge.ops.core.registry import Composite


@dataclass(frozen=True)
class Family:
    """Declares ops of one input, `x`, or of two, `x1` and `x2`, as if `module` had defined a function for each."""

    module: str
    inputs: int

    def __call__(
        self, name: str, allowed: Collection[DType], apply: Callable[..., Tensor], doc: str, traits: Trait = Trait.NONE
    ) -> Composite:
        def unary(x: Tensor) -> Tensor:
            return apply(x)

        def binary(x1: Tensor, x2: Tensor) -> Tensor:
            return apply(x1, x2)

        body = unary if self.inputs == 1 else binary
        body.__name__, body.__module__, body.__doc__ = name, self.module, doc
        return op(allowed, traits=traits)(body)

"""What a translator is: a function from a call of an ATen op and its arguments to the tensors of its results.

It takes the `Call`, then the op's positional arguments with their defaults filled in, and then those of its keywords
that it names. A size is a `Dim`, and a `Scalar` is a number, a `Dim` or a tensor of rank 0. It returns a tensor or a
sequence of them, with None for one that is not wanted. Results are then cast to the dtypes that PyTorch gives them.
If it returns NotImplemented, or an op has no translator, PyTorch's decomposition of the op is translated instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from ge.es_api import es_all as es
from ge.frontends import casts
from ge.frontends.torch.tensors import dtype_of
from ge.graph import dtypes
from ge.graph.dims import Dim, Expr, Shape
from ge.graph.dtypes import DType
from ge.ops.operands import as_tensor
from ge.ops.tensor import Tensor

if TYPE_CHECKING:
    from ge.frontends.torch.sizes import Symbols

Function = TypeVar("Function", bound=Callable[..., Any])

TRANSLATORS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Call:
    """One node of an FX graph, as a translator sees it."""

    node: torch.fx.Node
    symbols: Symbols

    @property
    def _first_result(self) -> torch.Tensor:
        result = self.node.meta["val"]
        return result[0] if isinstance(result, list | tuple) else result

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        return dtype_of(self._first_result.dtype)

    @property
    def shape(self) -> Shape:
        """That of the first result."""
        return self.symbols.shape(self._first_result.shape)

    def example(self, position: int) -> Any:
        """The fake tensor, or the number, that PyTorch traced a positional argument with."""
        return torch.fx.node.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def common_dtype(self) -> DType:
        """What PyTorch promotes the first two arguments to."""
        stand_ins = {torch.SymBool: False, torch.SymInt: 0, torch.SymFloat: 0.0}
        return dtype_of(torch.result_type(*(stand_ins.get(type(x), x) for x in map(self.example, range(2)))))

    def wants(self, result: int) -> bool:
        return any(user.op == "output" or (user.args[1] == result and user.users) for user in self.node.users)


def translates(names: str) -> Callable[[Function], Function]:
    """Declare the translator of some ops, as in "relu sum.dim_IntList prims.rev". A bare name takes every overload."""

    def declare(function: Function) -> Function:
        for name in names.split():
            qualified = name if name.startswith(("prims.", "higher_order.")) else f"aten.{name}"
            assert qualified not in TRANSLATORS, f"{name} is translated twice"
            TRANSLATORS[qualified] = function
        return function

    return declare


def name_of(op: Any) -> str:
    if isinstance(op, torch._ops.HigherOrderOperator):
        return f"higher_order.{op.name()}"
    return str(op) if isinstance(op, torch._ops.OpOverload) else getattr(op, "__name__", str(op))


def translator_of(op: Any) -> Callable[..., Any] | None:
    name = name_of(op)
    return TRANSLATORS.get(name) or TRANSLATORS.get(name.rpartition(".")[0])


def cast(x: Any, dtype: DType) -> Tensor:
    """A tensor, a number or a size as a tensor of `dtype`. An integer that does not fit wraps, as in PyTorch."""
    if isinstance(x, Expr):
        x = as_tensor(x, dtypes.I64)
    if isinstance(x, Tensor):
        return casts.cast(x, dtype)
    with np.errstate(all="ignore"):
        return as_tensor(np.asarray(x).astype(dtype))


def widened(x: Tensor) -> Tensor:
    return cast(x, dtypes.widened(x.dtype))


def filled(shape: Sequence[Dim], value: Any, dtype: DType) -> Tensor:
    return es.Fill(list(shape), cast(value, dtype)) if shape else cast(value, dtype)


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x if x.dims == tuple(shape) else es.Reshape(x, list(shape))


def broadcast(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x if x.dims == tuple(shape) else es.BroadcastTo(x, list(shape))


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else es.Transpose(x, list(order))


def as_vector(x: Tensor) -> Tensor:
    """PyTorch lets a tensor of rank 0 stand for one that has an axis."""
    return x if x.ndim else es.Reshape(x, [1])


def positions(count: Dim, axis: int = 0, rank: int = 1) -> Tensor:
    """0 to `count`, laid along one of `rank` axes."""
    return reshaped(es.Range(np.int64(0), count, 1), [count if k == axis else 1 for k in range(rank)])

"""What a translator is: a function from a call of an ATen op and its arguments to the tensors of its results.

It takes the `Call`, then the op's positional arguments with their defaults filled in, and then those of its keywords
that it names. A size is a `Dim`, and a `Scalar` is a number, a `Dim` or a tensor of rank 0. It returns a tensor or a
sequence of them, with None for one that is not wanted. Results are then cast to the dtypes that PyTorch gives them.
If it returns NotImplemented, or an op has no translator, PyTorch's decomposition of the op is translated instead.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from ge.frontends.torch import internals
from ge.frontends.torch.tensors import dtype_of
from ge.graph import DType, Shape

if TYPE_CHECKING:
    from ge.frontends.torch.sizes import Symbols

Function = TypeVar("Function", bound=Callable[..., Any])

TRANSLATORS: dict[str, Callable[..., Any]] = {}
_TAKE_COMPLEX: set[str] = set()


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
        """The dtype of the first result."""
        return dtype_of(self._first_result.dtype)

    @property
    def shape(self) -> Shape:
        """The shape of the first result."""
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
            qualified = name if name.startswith(("prims.", "higher_order.", "ge.")) else f"aten.{name}"
            assert qualified not in TRANSLATORS, f"{name} is translated twice"
            TRANSLATORS[qualified] = function
        return function

    return declare


def takes_complex(names: str) -> None:
    """Declare ops, by their bare names, whose translators are right for complex tensors. No other is given one."""
    _TAKE_COMPLEX.update(names.split())


def name_of(op: Any) -> str:
    if isinstance(op, internals.HigherOrderOperator):
        return f"higher_order.{op.name()}"
    return str(op) if isinstance(op, internals.OpOverload) else getattr(op, "__name__", str(op))


def translator_of(op: Any, is_complex: bool = False) -> Callable[..., Any] | None:
    name = name_of(op)
    bare = name.partition(".")[2].partition(".")[0]
    if is_complex and _TAKE_COMPLEX.isdisjoint({bare, bare.removesuffix("_copy")}):
        return None
    return TRANSLATORS.get(name) or TRANSLATORS.get(name.rpartition(".")[0])

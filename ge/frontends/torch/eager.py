"""Asking PyTorch's own kernels, on blank tensors, what its tracer does not tell.

The tracer computes no values. So it passes some calls that a kernel refuses, such as one that fills a half float with
-1e9, and it guesses the order of a result's axes in memory, not always rightly.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ge.frontends.torch import internals
from ge.frontends.torch.internals import pytree
from ge.frontends.torch.sizes import SYMBOLIC
from ge.frontends.torch.tensors import is_plain, is_row_major, memory_order
from ge.graph.index_maps import inverse

_MOST_ELEMENTS = 2**24  # of a call that is run only to see whether it raises
# These take long to run, and the tracer checks them and lays them out by the kernels' own rules.
_PRODUCTS = ("mm", "linear", "matmul", "convolution", "attention", "_transformer_encoder_layer_fwd")
_NEEDS_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _traced_value(x: Any) -> Any:
    return x.node.hint if isinstance(x, SYMBOLIC) else x


def _layout(x: torch.Tensor) -> tuple[Any, ...]:
    return [_traced_value(n) for n in x.shape], [_traced_value(n) for n in x.stride()], x.dtype


def _may_run(op: Any, arguments: Any) -> bool:
    """Whether the op makes new tensors and draws no random numbers, and the traced call gives all its sizes."""
    if not isinstance(op, internals.OpOverload) or op.namespace != "aten" or internals.returns_alias(op):
        return False
    is_product = op.overloadpacket.__name__.endswith(_PRODUCTS)
    if is_product or torch.Tag.nondeterministic_seeded in op.tags or not all(map(is_plain, _tensors(arguments))):
        return False
    leaves = pytree.tree_leaves(arguments)
    numbers = (n for x in leaves for n in ((*x.shape, *x.stride()) if isinstance(x, torch.Tensor) else [x]))
    return all(n.node.hint is not None for n in numbers if isinstance(n, SYMBOLIC))


def _run(op: Any, arguments: Any, fill: int) -> Any:
    """The results of the op, or its error, for tensors that hold `fill` and are laid out like those of `arguments`."""

    def blank(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return _traced_value(x)
        shape, strides, dtype = _layout(x)
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        memory = torch.from_numpy(np.zeros(span * dtype.itemsize, np.uint8)).view(dtype)  # free until it is written
        return (memory.fill_(fill) if fill else memory).as_strided(shape, strides)

    with internals.as_in_eager_mode(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        args, kwargs = pytree.tree_map(blank, arguments)
        try:
            return op(*args, **kwargs)
        except Exception as error:  # a kernel may refuse its arguments in any way
            return error


def refusal(node: Node) -> str | None:
    """The error that a call raises in eager mode because of its dtypes, sizes or settings, if there is one."""
    arguments = map_arg((node.args, node.kwargs), lambda item: item.meta.get("val"))
    results = _tensors(node.meta.get("val"))
    if not results or any("val" not in item.meta for item in node.all_input_nodes):
        return None
    if not _may_run(node.target, (arguments, results)) or _NEEDS_VALUES.intersection(node.target.tags):
        return None
    if any(_traced_value(x.numel()) > _MOST_ELEMENTS for x in (*_tensors(arguments), *results)):
        return None
    # Zeros are fit to be indices, and ones to be divisors. An error that differs between them is about the values.
    error = _run(node.target, arguments, 0)
    is_certain = isinstance(error, Exception) and repr(_run(node.target, arguments, 1)) == repr(error)
    return str(error).partition("\n")[0] if is_certain else None


class EagerLayouts(internals.TorchDispatchMode):
    """Gives each result that is traced the order in memory that it has in eager mode, which `as_strided` can see."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._orders: dict[str, list[tuple[int, ...]]] = {}  # a model's layers repeat the same calls

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        arguments = args, kwargs or {}
        result = op(*args, **arguments[1])
        results = _tensors(result)
        if not results or not all(isinstance(x, internals.FunctionalTensor) for x in results):
            return result
        if not _may_run(op, (arguments, results)) or all(map(is_row_major, (*_tensors(arguments), *results))):
            return result
        key = repr((op, pytree.tree_map_only(torch.Tensor, _layout, arguments)))
        if key not in self._orders:
            self._orders[key] = [memory_order(y) for y in _tensors(_run(op, arguments, 0))]
        if len(self._orders[key]) != len(results):
            return result
        orders = iter(self._orders[key])
        return pytree.tree_map_only(torch.Tensor, lambda y: _in_order(y, next(orders)), result)


def _in_order(x: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    if len(order) != x.ndim or memory_order(x) == order or 0 in _layout(x)[0]:
        return x
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse(order))

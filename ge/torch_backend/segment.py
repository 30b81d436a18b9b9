"""A part of a graph that ge runs, as a function from PyTorch's tensors to PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from ge import compiler
from ge.frontends.torch import internals
from ge.frontends.torch.sizes import is_size, number_dtype, symbols_in
from ge.frontends.torch.support import traced_sizes
from ge.frontends.torch.tensors import as_array, as_torch, is_dense, memory_order
from ge.frontends.torch.translation import Frame
from ge.graph import Array, Graph, dtypes
from ge.graph.constants import freeze
from ge.graph.index_maps import inverse
from ge.model.model import Model
from ge.ops.core import Mode, Scope, suspended
from ge.ops.library.basics import permuted
from ge.options import Options
from ge.torch_backend.weights import PackedModels


def _is_worth_packing(weight: Node) -> bool:
    """Whether to compile a weight in as a constant. A table that is only looked up in is as fast where it is."""
    is_table = all(user.target is torch.ops.aten.embedding.default for user in weight.users)
    return not is_table and not symbols_in(weight.meta["val"])


def _order(node: Node) -> tuple[int, ...] | None:
    """The order of a tensor's axes in memory, unless that is the usual one."""
    order = memory_order(node.meta["val"])
    return None if order == tuple(sorted(order)) else order


def _size_input(size: int) -> Array:
    return np.empty((size, 0), dtypes.BOOL)


class Segment:
    """Calls that ge compiles. It takes its `weights`, its other `tensors`, and the origin of each symbol they lack.

    Tensors cross with their axes in the order that they have in memory, so a transposed or a channels-last one is
    not copied, and a result has the strides that PyTorch expects.
    """

    def __init__(
        self,
        calls: Sequence[Node],
        inputs: Sequence[Node],
        origins: Mapping[Any, tuple[Node, int | None]],
        outputs: Sequence[Node],
        weights: Collection[Node],
        options: Options,
    ) -> None:
        self.weights = [node for node in inputs if node in weights and _is_worth_packing(node)]
        self.tensors = [node for node in inputs if node not in self.weights]
        self.outputs = outputs
        self._calls, self._options = calls, options
        self._orders = {node: _order(node) for node in (*inputs, *outputs)}
        environment = internals.shape_environment()
        self._hints = traced_sizes(environment)
        self._symbols = {symbol: is_size(symbol, environment) for symbol in origins}
        self._weight_readers = [self._tensor_reader(node) for node in self.weights]
        self._readers = [self._tensor_reader(node) for node in self.tensors]
        self._readers += [self._symbol_reader(symbol, axis) for symbol, (_, axis) in origins.items()]
        self._writers = [self._tensor_writer(node) for node in outputs]
        self._models = PackedModels(self._compile)

    def _tensor_reader(self, node: Node) -> Callable[[Any], Array]:
        order = self._orders[node]
        return as_array if order is None else lambda tensor: as_array(tensor).transpose(order)

    def _symbol_reader(self, symbol: Any, axis: int | None) -> Callable[[Any], Array]:
        wrap = _size_input if self._symbols[symbol] else partial(np.array, dtype=number_dtype(symbol))
        return wrap if axis is None else lambda tensor: wrap(tensor.shape[axis])

    def _tensor_writer(self, node: Node) -> Callable[[Array], torch.Tensor]:
        order, example = self._orders[node], node.meta["val"]
        layout = (*example.shape, *example.stride())
        if all(isinstance(n, int) for n in layout) and is_dense(example) and 1 in example.shape:
            # An axis of size 1 may have any stride, from which PyTorch guesses the memory format of later results.
            shape, strides = tuple(example.shape), example.stride()
            return lambda array: as_torch(array).as_strided_(shape, strides)
        axes = None if order is None else inverse(order)
        return as_torch if axes is None else lambda array: as_torch(array.transpose(axes))

    def function(self) -> Callable[..., list[torch.Tensor]]:
        """The function that an FX graph calls to run the segment."""
        count = len(self.weights)

        def ge_segment(*arguments: Any) -> list[torch.Tensor]:
            model, unpacked = self._models.serving(arguments[:count])
            arrays = [read(x) for read, x in zip(self._readers, arguments[count:], strict=True)]
            arrays += [self._weight_readers[k](arguments[k]) for k in unpacked]
            return [write(y) for write, y in zip(self._writers, model.run(arrays), strict=True)]

        return ge_segment

    def _compile(self, packed: Mapping[int, torch.Tensor]) -> Model:
        """Compile the segment, with the weights at the positions of `packed` as constants."""
        constants = {self.weights[k]: freeze(as_array(weight)) for k, weight in packed.items()}
        with suspended():
            return compiler.convert(self._graph(constants, self._hints), self._options)

    def _graph(self, constants: Mapping[Node, Array], hints: Mapping[str, int]) -> Graph:
        frame, unpacked = Frame(), [node for node in self.weights if node not in constants]
        with Scope(Mode.RECORD, hints=hints) as scope:
            for node in self.tensors:
                frame.add_input(node, self._orders[node])
            for symbol, as_size in self._symbols.items():
                frame.add_symbol(symbol, as_size)
            for node in unpacked:
                frame.add_input(node, self._orders[node])
            for node in (*self.tensors, *unpacked):
                frame.conform(node)
            for node, array in constants.items():
                frame.add_constant(node, array)
            for node in self._calls:
                frame.apply(node)
            results = [permuted(frame.values[node], memory_order(node.meta["val"])) for node in self.outputs]
            graph = scope.finish("torch", [y.value_in(scope) for y in results], [node.name for node in self.outputs])
        graph.rebuild, graph.is_replayable = partial(self._graph, constants), False
        return graph

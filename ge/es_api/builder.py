"""Building a graph op by op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.es_api.annotations import DTypeLike, TensorLike
from ge.graph import Dim, Graph, Symbol, TensorType, Trait, Value
from ge.graph.dims import RESERVED
from ge.graph.dtypes import DataType, as_dtype
from ge.graph.ir import ControlEdge
from ge.graph.order import with_control_edges
from ge.graph.subclasses import plain_array
from ge.ops.arrays.graph_ops import Const
from ge.ops.core import Mode, Scope, Tensor, as_tensor, checks, interpreter, untyped
from ge.ops.flow.variables import Variable


class GraphBuilder:
    """Records the ops that are applied to its tensors, until `build` returns them as a graph.

        builder = GraphBuilder("add")
        x = builder.create_input(0, name="x", shape=["batch", 3])
        graph = builder.build([x + 1.0])

    An op that has none of the builder's tensors among its inputs runs at once, unless it is called within
    `with builder:`. A builder that a pass makes for a pattern or a replacement ignores dtypes and shapes.
    """

    def __init__(self, name: str = "graph") -> None:
        self.name = _checked_name("a graph", name)
        self._scope = Scope(Mode.RECORD, stays_open=True)
        self._scope.is_untyped = untyped.is_recording.get()
        self._by_index: dict[int, Value] = {}
        self._control_edges: list[ControlEdge] = []

    def __enter__(self) -> GraphBuilder:
        self._scope.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._scope.__exit__(*exception)

    def create_input(
        self,
        index: int | None = None,
        *,
        name: str | None = None,
        dtype: DTypeLike = DataType.DT_FLOAT,
        shape: Sequence[int | str] = (),
    ) -> Tensor:
        """Declare input number `index`, by default the first that is free, with the default name `input_<index>`.

        A size that is a string is symbolic, and equal strings are equal sizes. Each -1 is a symbol of its own.
        """
        scope, index = self._scope, self._free_index(index)
        name = _checked_name("an input", f"input_{index}" if name is None else name)
        if any(value.node.name == name for value in scope.inputs):
            raise ArgumentError(f"there is already an input named {name!r}", "Give each input its own name.")
        if isinstance(shape, str) or not np.iterable(shape):
            raise ShapeError(f"the shape of {name} is {shape!r}", "Give a list of sizes.")
        sizes = tuple(_declared_size(size, name, axis) for axis, size in enumerate(shape))
        checks.rank_fits(len(sizes))
        tensor_type = untyped.NO_TYPE if scope.is_untyped else TensorType(as_dtype(dtype), sizes)
        value = self._by_index[index] = scope.add_input(name, tensor_type)
        value.node.attrs = {"index": index}
        return cast(Tensor, untyped.Placeholder(scope, value)) if scope.is_untyped else Tensor(scope, value)

    def _free_index(self, index: Any) -> int:
        if index is None:
            return next(free for free in range(len(self._by_index) + 1) if free not in self._by_index)
        if not isinstance(index, int | np.integer) or index < 0:
            raise ArgumentError(f"an input's index cannot be {index!r}", "Number the inputs from 0.")
        if index in self._by_index:
            raise ArgumentError(f"input {index} is already declared", "Give each input its own index.")
        return int(index)

    def create_const(self, value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
        """A constant with the present contents of `value`, converted to `dtype` if that is given."""
        with self:
            if dtype is None or isinstance(value, Tensor):
                return Const(value=value)
            if isinstance(value, np.ndarray | np.generic) or self._scope.is_untyped:
                return Const(value=plain_array(value, "the value").astype(as_dtype(dtype)))
            return as_tensor(value, as_dtype(dtype))

    def create_variable(self, name: str, value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
        """The variable that a session knows by `name`. It starts as `value`, converted to `dtype` if that is given."""
        name = _checked_name("a variable", name)
        if dtype is not None and not isinstance(value, Tensor):
            value = GraphBuilder().create_const(value, dtype)
        with self:
            return Variable(value=value, shared_name=name)

    def add_control_dependency(self, dst_tensor: Tensor, src_tensors: Tensor | Sequence[Tensor]) -> None:
        """Make the op that gave `dst_tensor` run after those that gave `src_tensors`."""
        ends = [dst_tensor, *(src_tensors if isinstance(src_tensors, list | tuple) else [src_tensors])]
        for end in ends:
            if not isinstance(end, Tensor) or end.scope is not self._scope:
                what = "a tensor of another graph" if isinstance(end, Tensor) else f"a {type(end).__name__}"
                raise ArgumentError(f"a control edge cannot join {what}", f"Pass tensors of graph {self.name}.")
        self._control_edges += [ControlEdge(end.value.node, dst_tensor.value.node) for end in ends[1:]]

    def build(self, outputs: TensorLike | Sequence[TensorLike] | Mapping[str, TensorLike]) -> Graph:
        """The graph of everything recorded so far. `outputs` is a tensor, a list, or a dict from names to tensors."""
        names = [_checked_name("an output", name) for name in outputs] if isinstance(outputs, Mapping) else []
        results: Any = list(outputs.values()) if isinstance(outputs, Mapping) else outputs
        results = results if isinstance(results, list | tuple) else [results]
        if not results and not any(node.has(Trait.STATEFUL) for node in self._scope.nodes):
            raise ArgumentError(f"graph {self.name} has no outputs", "Pass at least one tensor.")
        if missing := [index for index in range(len(self._by_index)) if index not in self._by_index]:
            raise ArgumentError(
                f"graph {self.name} has no input {missing[0]}", "Number the inputs from 0, with no gap."
            )
        with self._scope as scope:
            values = [untyped.value_of(scope, x) if scope.is_untyped else as_tensor(x).value_in(scope) for x in results]
        inputs = tuple(self._by_index[index] for index in range(len(self._by_index)))
        graph = with_control_edges(replace(scope.finish(self.name, values, names), inputs=inputs), self._control_edges)
        if not scope.exposes_sizes:  # Python code that has seen a size may have chosen ops by it
            graph.rebuild = partial(_rebuild, graph)
        return graph


def _rebuild(graph: Graph, hints: Mapping[str, int]) -> Graph:
    return interpreter.rebuild(graph, Scope(Mode.RECORD, hints=hints), keep_guards=False)


def _checked_name(owner: str, name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"the name of {owner} cannot be {name!r}", "Use a string that is not empty.")
    return name


def _declared_size(size: Any, input_name: str, axis: int) -> Dim:
    if isinstance(size, str) and size and not size.startswith(RESERVED):
        return Symbol(size)
    if isinstance(size, int | np.integer) and not isinstance(size, bool) and -1 <= size < 2**63:
        return Symbol(f"size({input_name}, {axis})") if size == -1 else int(size)
    raise ShapeError(
        f"axis {axis} of {input_name} cannot have size {size!r}",
        f"Give 0 or more, -1, or a name that starts with none of {' '.join(RESERVED)}.",
    )

"""A graph's inputs and outputs as users see them, and the matching of actual shapes against them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ge.errors import ArgumentError, ShapeError
from ge.graph.dims import Dim, Symbol
from ge.graph.dtypes import DType
from ge.graph.ir import Graph, Node, TensorType, Value
from ge.graph.operators import DATA


class TensorSpec(NamedTuple):
    """An input or an output. A symbolic size appears as text, such as "batch" or "2*length"."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]

    @classmethod
    def of(cls, name: str, tensor_type: TensorType) -> TensorSpec:
        return cls(name, tensor_type.dtype, tuple(d if isinstance(d, int) else str(d) for d in tensor_type.shape))


class SharedSizeError(ShapeError):
    """Axes that have one name, but different sizes."""


def bare_graph(name: str, inputs: Mapping[str, TensorType], outputs: Iterable[tuple[str, TensorType]] = ()) -> Graph:
    """A graph that only states an interface. Nothing computes its outputs."""

    def value(title: str, tensor_type: TensorType) -> Value:
        return Value(Node(DATA, title, (), {}, None), 0, tensor_type)

    results = tuple(value(*item) for item in outputs)
    return Graph(name, tuple(value(*item) for item in inputs.items()), (), results, tuple(y.node.name for y in results))


def untied(inputs: Mapping[str, TensorType]) -> dict[str, TensorType]:
    """The same inputs, in which no two axes share a symbolic size. Its first axis keeps each."""
    taken = {d.name for _, shape in inputs.values() for d in shape if isinstance(d, Symbol)}
    seen: set[Dim] = set()

    def own(dim: Dim) -> Dim:
        if isinstance(dim, Symbol) and dim in seen:
            name = dim.name
            while name in taken:
                name += "_"
            taken.add(name)
            return Symbol(name)
        seen.add(dim)
        return dim

    return {name: TensorType(dtype, tuple(map(own, shape))) for name, (dtype, shape) in inputs.items()}


def check_input_names(graph: Graph, given: Iterable[str]) -> None:
    names = [value.node.name for value in graph.inputs]
    if unknown := [name for name in given if name not in names]:
        raise ArgumentError(f"{graph.name} has no input {unknown[0]!r}", f"Its inputs are {', '.join(names)}.")


def bind_sizes(inputs: Sequence[tuple[str, TensorType]], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The values that `shapes` give the symbolic sizes of `inputs`. A size of -1 gives none."""
    sizes: dict[str, int] = {}
    origins: dict[str, str] = {}
    matched = None  # the layers of a key/value cache are many inputs, and all alike
    for (name, tensor_type), shape in zip(inputs, shapes, strict=True):
        declared = tensor_type.shape
        if (declared, shape) == matched:
            continue
        matched = declared, shape
        pairs = [(dim, size) for dim, size in zip(declared, shape, strict=False) if size != -1]
        if len(shape) != len(declared) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            raise ShapeError(
                f"input {name} is {tensor_type}, but has shape {list(shape)}", "Reshape it, or make the size symbolic."
            )
        for dim, size in pairs:
            if isinstance(dim, Symbol):
                origins.setdefault(dim.name, name)
                if sizes.setdefault(dim.name, size) != size:
                    raise SharedSizeError(
                        f"{dim} is {sizes[dim.name]} in input {origins[dim.name]}, but {size} in input {name}",
                        "Pass equal sizes, or give the axes different names.",
                    )
    return sizes


def sizes_from(graph: Graph, input_shape: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that the `input_shape` option binds."""
    check_input_names(graph, input_shape)
    named = [(value.node.name, value.type) for value in graph.inputs if value.node.name in input_shape]
    return bind_sizes(named, [input_shape[name] for name, _ in named])

"""What a caller passes to a run, checked and turned into arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ge.errors import ArgumentError, DTypeError
from ge.graph import Array, DType, Graph, TensorType
from ge.graph.dtypes import is_float
from ge.graph.signature import check_input_names
from ge.graph.subclasses import refuse_subclasses

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any]  # by name, or in order


def as_input(given: Any, subject: str, declared: TensorType) -> Array:
    """`given` as an array of the declared dtype. Only Python numbers are converted. `subject` names it in errors."""
    dtype = declared.dtype
    refuse_subclasses(given, subject)
    try:
        array = np.asarray(given)
        kinds = "biufc" if dtype.kind == "c" else "biuf"
        if not hasattr(given, "dtype") and array.dtype.kind in kinds:  # Python numbers take the input's dtype
            converted = np.asarray(given, dtype)
            if dtype.kind in "fcV" or np.array_equal(converted, array):
                return converted
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"{subject} is not an array of {dtype}: {error}") from None
    if array.dtype.newbyteorder("=") != dtype and array.dtype != dtype:
        raise DTypeError(f"{subject} is {declared}, but has dtype {array.dtype}", f"Cast it to {dtype}.")
    return array.astype(dtype, copy=False)


def in_order(graph: Graph, inputs: Inputs) -> Sequence[Any]:
    """The inputs of `graph`, which are given by name or in order."""
    declared = graph.inputs
    if isinstance(inputs, Mapping):
        if len(inputs) != len(declared) or not all(value.node.name in inputs for value in declared):
            check_input_names(graph, inputs)
            missing = ", ".join(value.node.name for value in declared if value.node.name not in inputs)
            raise ArgumentError(f"{graph.name} was not given the input {missing}", "Pass every input.")
        inputs = [inputs[value.node.name] for value in declared]
    elif not isinstance(inputs, list | tuple) or len(inputs) != len(declared):
        names = ", ".join(value.node.name for value in declared)
        remedy = f"Pass a dict or a list of: {names}." if declared else "Pass an empty list."
        raise ArgumentError(f"{graph.name} takes {len(declared)} inputs", remedy)
    return inputs


def input_arrays(graph: Graph, inputs: Inputs) -> list[Array]:
    """As `in_order`, as arrays of their dtypes."""
    if type(inputs) is dict and len(inputs) == len(graph.inputs):  # the usual call, which this spares a microsecond
        arrays = []
        for value in graph.inputs:
            if type(x := inputs.get(value.node.name)) is not np.ndarray or x.dtype != value.type.dtype:
                break
            arrays.append(x)
        else:
            return arrays
    return [
        x if type(x) is np.ndarray and x.dtype == v.type.dtype else as_input(x, f"input {v.node.name}", v.type)
        for x, v in zip(in_order(graph, inputs), graph.inputs, strict=True)
    ]


def random_input(random: np.random.Generator, shape: Sequence[int], dtype: DType) -> Array:
    """Normal floats, or else 0 and 1, which are valid as indices, masks and token types alike."""
    return np.asarray(random.standard_normal(shape) if is_float(dtype) else random.integers(2, size=shape), dtype)

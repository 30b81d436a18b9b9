"""What a session tells of its model, and the checks of a feed against that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.graph import Array
from ge.graph.signature import TensorSpec
from ge.onnxruntime.errors import Fail, InvalidArgument
from ge.onnxruntime.values import OrtValue, as_dtype, type_text

Shape = list[int | str | None]

_NO_VERSION = 2**63 - 1


class NodeArg:
    def __init__(self, name: str, type_name: str, shape: Shape) -> None:
        self.name, self.type, self._shape = name, type_name, shape

    @property
    def shape(self) -> Shape:
        """A new list, since programs fill in its open sizes. It is empty if the model gives no rank."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def of(cls, declared: Mapping[str, Any], metadata: Mapping[str, str]) -> ModelMetadata:
        header = {name: declared[name] for name in cls.__annotations__ if declared.get(name) is not None}
        return cls(**{"version": _NO_VERSION, **header, "custom_metadata_map": dict(metadata)})


def output_shape(declared: Shape | None, found: TensorSpec | None, inputs: Sequence[NodeArg]) -> Shape:
    """The shape that a file declares, put right and filled in by the one that compiling has `found`."""
    if found is None:
        return declared or []
    names = {size for value in inputs for size in value.shape}
    if declared is None or len(declared) != len(found.shape):
        declared = [None] * len(found.shape)
    return [
        size if isinstance(size, int) else stated if stated is not None else size if size in names else None
        for stated, size in zip(declared, found.shape, strict=True)
    ]


class Input:
    """An input, or an initializer that a feed may replace."""

    def __init__(self, name: str, type_name: str, shape: Shape | None, fixed_sizes: Mapping[str, int]) -> None:
        sizes = [fixed_sizes.get(size, size) if isinstance(size, str) else size for size in shape or ()]
        self.arg, self.has_rank = NodeArg(name, type_name, sizes), shape is not None
        self._dtype = as_dtype(type_name) if type_name.startswith("tensor(") else None
        self._passed: tuple[int, ...] | None = None  # the latest shape that was found to fit

    def checked(self, given: Any) -> Array:
        array = given if type(given) is np.ndarray else self._as_array(given)
        if array.dtype != self._dtype and (actual := type_text(array.dtype)) != self.arg.type:
            raise InvalidArgument.saying(
                f"Unexpected input data type for input {self.arg.name}: it is {self.arg.type}, but got {actual}"
            )
        if array.shape != self._passed and self.has_rank:
            name, declared = self.arg.name, self.arg.shape
            contrast = f"it is {declared}, but got {list(array.shape)}"
            if array.ndim != len(declared):
                raise InvalidArgument.saying(f"Invalid rank for input: {name}: {contrast}")
            if any(isinstance(size, int) and size != n for size, n in zip(declared, array.shape, strict=True)):
                raise InvalidArgument.saying(f"Got invalid dimensions for input: {name}: {contrast}")
            self._passed = array.shape
        return array

    def _as_array(self, given: Any) -> Array:
        if isinstance(given, OrtValue | np.ndarray):
            return np.asarray(given)
        if given is None:
            raise Fail.saying(f"input {self.arg.name} is None")
        if not isinstance(given, list):
            raise RuntimeError(f"input {self.arg.name} is a {type(given).__name__}, not an array or a list")
        try:
            return np.array(given, self._dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise RuntimeError(f"the list for input {self.arg.name} is not a {self.arg.type}: {error}") from None

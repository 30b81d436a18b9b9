"""Strings and maps. A graph holds only numbers, so a string is its position in the model's vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from ge.errors import UnsupportedError
from ge.graph import Array
from ge.ops.core import Tensor, as_tensor

# The ops that only move strings about, or compare them, and so can work on their codes.
_MOVING = "Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Expand Tile Where Compress Gather"
_GIVE_STRINGS = {*_MOVING.split(), "GatherElements", "GatherND", "ArrayFeatureExtractor"}
_TAKE_CODES = {*_GIVE_STRINGS, "Equal", "Shape", "Size"}


@dataclass(frozen=True)
class Text:
    """A tensor of strings."""

    codes: Tensor


@dataclass(frozen=True)
class Maps:
    """A sequence with a map for each row of `values`. It can only be an output."""

    keys: tuple[int | str, ...]
    values: Tensor


@dataclass
class Vocabulary:
    """The strings that a model mentions. One keeps its code in every later translation."""

    codes: dict[str, int] = field(default_factory=dict)

    def encode(self, strings: Sequence[str] | Array) -> Array:
        array = np.asarray(strings, object)
        codes = [self.codes.setdefault(item, len(self.codes)) for item in array.flat]
        return np.array(codes, np.int64).reshape(array.shape)

    def text(self, x: Any) -> Any:
        """`x`, as `Text` if it is a constant array of strings."""
        return Text(as_tensor(self.encode(x))) if isinstance(x, np.ndarray) and x.dtype == object else x


def is_text(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type == onnx.TensorProto.STRING


def on_codes(op_type: str, translate: Any, inputs: Sequence[Any]) -> Any:
    """What `translate`, which knows only numbers, makes of inputs that are `Text` or `Maps`."""
    if any(isinstance(x, Maps) for x in inputs):
        raise UnsupportedError("the result of ZipMap can only be an output")
    if op_type not in _TAKE_CODES:
        raise UnsupportedError("it cannot work on strings")
    results = translate(*(x.codes if isinstance(x, Text) else x for x in inputs))
    if op_type not in _GIVE_STRINGS:
        return results
    return Text(results) if isinstance(results, Tensor) else tuple(map(Text, results))

"""What a translator is: a function from an ONNX node and its inputs to the tensors of its outputs.

A translator takes the `Node`, and then the node's inputs by position, with None for one that is left out. It returns a
tensor, or a tuple of them. Results beyond the node's outputs are dropped, and one that is not wanted may be None.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ge.errors import FormatError
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.text import Vocabulary

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own ops

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """One ONNX node, as a translator sees it."""

    name: str
    op_type: str
    opset: int  # the version of the op's domain that the model imports
    # With the defaults of that opset's schema. Text is a str, a list is a tuple, a tensor is an array, and a graph is
    # a `Subgraph`.
    attributes: Mapping[str, Any]
    outputs: Sequence[str]  # their names, which are empty for those that are not wanted
    vocabulary: Vocabulary  # the model's

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise FormatError(f"the attribute {name} is missing", EXPORT_AGAIN)
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def with_defaults(self, **defaults: Any) -> Node:
        """For an op without a schema, so that it can share the translator of one that has these defaults."""
        return replace(self, attributes={**defaults, **self.attributes})


class Only:
    """Declares an attribute that is supported only with the `values` that switch its feature off."""

    def __init__(self, *values: Any) -> None:
        self.values = values


class Translator(NamedTuple):
    function: Callable[..., Any]
    raw_constants: bool
    takes_text: bool
    attributes: Mapping[str, type | Only]
    most_inputs: int


TRANSLATORS: dict[tuple[str, str], Translator] = {}  # by domain and op type


def translates(
    *op_types: str,
    domain: str = "",
    raw_constants: bool = False,
    takes_text: bool = False,
    attributes: Mapping[str, type | Only] | None = None,
    inputs: int = sys.maxsize,
) -> Callable[[Function], Function]:
    """Declare the translator of `op_types`. If it returns NotImplemented, the op's function body is expanded.

    With `raw_constants`, a constant of a dtype that ge lacks, such as int4, arrives as an `ml_dtypes` array. With
    `takes_text`, strings arrive as `Text`. An op that ONNX has no schema for may have only `attributes`, each of the
    type int, float, str, tuple (which is of ints), list[float] or list[str]. `inputs` is the most that a function with
    `*inputs` knows.
    """

    def declare(function: Function) -> Function:
        _, *given = (x for x in inspect.signature(function).parameters.values() if x.kind is not x.KEYWORD_ONLY)
        most = inputs if any(x.kind is x.VAR_POSITIONAL for x in given) else len(given)
        for op_type in op_types:
            assert (domain, op_type) not in TRANSLATORS, f"{op_type} is translated twice"
            TRANSLATORS[domain, op_type] = Translator(function, raw_constants, takes_text, attributes or {}, most)
        return function

    return declare


translates_microsoft = partial(translates, domain=MICROSOFT)

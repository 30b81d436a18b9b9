"""What a translator is: a function from a node's inputs, by position, to its output or a sequence of its outputs.

Its keyword-only parameters are the attributes that it uses. They have TensorFlow's defaults, which a file may omit.
A node with any other attribute is refused, unless attributes.py lists it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Translator(NamedTuple):
    function: Callable[..., Any]
    attributes: Collection[str]
    takes_text: bool


TRANSLATORS: dict[str, Translator] = {}  # by op type


def translates(*op_types: str, takes_text: bool = False) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        names = [p.name for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY]
        for op_type in op_types:
            assert op_type not in TRANSLATORS, f"{op_type} is translated twice"
            TRANSLATORS[op_type] = Translator(function, names, takes_text)
        return function

    return declare


def table(**translators: Callable[..., Any]) -> None:
    """Declare translators by op type. An `es` op can be its own, if its attributes mean the same in TensorFlow."""
    for op_type, function in translators.items():
        translates(op_type)(function)

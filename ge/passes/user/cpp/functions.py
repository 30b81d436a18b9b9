"""What a library can ask for by name, through the table's entry `call`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from types import NoneType, UnionType
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.es_api import GraphBuilder
from ge.graph import CONST, Graph, Node, Value, dtypes
from ge.graph.dtypes import DataType, as_dtype, short_name
from ge.ops.core import checks
from ge.ops.core.operands import OPS, leaves
from ge.ops.core.registry import Composite
from ge.ops.core.untyped import Placeholder
from ge.passes.user.bases import MatchResult, Pattern
from ge.support import limits

_NUMBER = int | float
_INPUT = Placeholder | _NUMBER | list


def _apply(name: str, inputs: list[Any], attrs: list[Any]) -> list[Any]:
    if not isinstance(op := OPS.get(name), Composite):
        raise ArgumentError(f"there is no op {name!r}", "Use the names in es_all.h, or that of a custom op.")
    named = dict(fields(pair, [str, object], f"an attribute of {name}") for pair in attrs)
    return list(leaves(op(*_of_one_graph(name, inputs), **named)))


def _operate(ufunc: np.ufunc, *inputs: Any) -> Any:
    return ufunc(*_of_one_graph(ufunc.__name__, list(inputs)))


def _of_one_graph(op: str, inputs: list[Any]) -> list[Any]:
    for x in leaves(inputs):
        expect(x, _INPUT | None, f"an input of {op}")
    if not any(isinstance(x, Placeholder) for x in leaves(inputs)):
        raise ArgumentError(f"no input of {op} is a tensor", "Make one with CreateScalar or CreateConst.")
    return inputs


def _scalar(builder: GraphBuilder, number: float, dtype: int | None) -> Any:
    return builder.create_const(number if dtype is None else _converted(np.array(number), dtype))


def _const(builder: GraphBuilder, data: bytes, given: int, shape: list[int], dtype: int) -> Any:
    checks.rank_fits(len(shape))
    count = len(data) / as_dtype(given).itemsize
    if any(expect(size, int, "a size") < 0 for size in shape) or math.prod(shape) != count:
        raise ArgumentError(f"a constant of shape {shape} cannot have {count:.15g} values")
    limits.TENSOR_BYTES.check(math.prod(filter(None, shape)) * 16, f"a constant of shape {shape}")
    return builder.create_const(_converted(np.frombuffer(data, as_dtype(given)).reshape(shape), dtype))


def _converted(array: Any, number: int) -> Any:
    """Floats may round, but nothing else may change."""
    with warnings.catch_warnings(action="ignore"):
        result = array.astype(dtype := as_dtype(number))
    may_round = dtype in dtypes.COMPLEX or (dtype in dtypes.FLOATS and array.dtype not in dtypes.COMPLEX)
    if not may_round and not np.array_equal(result, array):
        raise ArgumentError(f"the values of a {short_name(array.dtype)} constant do not fit {short_name(dtype)}")
    return result


def _values(tensor: Value, dtype: int) -> bytes:
    if tensor.node.op is not CONST:
        raise ArgumentError(f"{tensor} is not a constant", "Ask IsConst first.")
    return _converted(np.asarray(tensor.node.attrs["value"]), dtype).tobytes()


def _data_type(dtype: dtypes.DType) -> int:
    return DataType[dtypes.GE_NAMES[dtype]].value


def _attribute(node: Node, name: str) -> Any:
    if name not in node.attrs:
        raise ArgumentError(f"{node.type} has no attribute {name!r}", f"It has {', '.join(node.attrs) or 'none'}.")
    return _data_type(value) if isinstance(value := node.attrs[name], np.dtype) else value


# Each function, and the types of its arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], list[Any]]] = {
    "apply": (_apply, [str, list, list]),
    "+": (partial(_operate, np.add), [_INPUT, _INPUT]),
    "-": (partial(_operate, np.subtract), [_INPUT, _INPUT]),
    "*": (partial(_operate, np.multiply), [_INPUT, _INPUT]),
    "/": (partial(_operate, np.true_divide), [_INPUT, _INPUT]),
    "negative": (np.negative, [Placeholder]),
    "builder": (GraphBuilder, [str]),
    "builder.input": (GraphBuilder.create_input, [GraphBuilder, int]),
    "builder.scalar": (_scalar, [GraphBuilder, _NUMBER, int | NoneType]),
    "builder.const": (_const, [GraphBuilder, bytes, int, list, int]),
    "builder.build": (
        lambda builder, outputs: builder.build([expect(x, Placeholder, "an output") for x in outputs]),
        [GraphBuilder, list],
    ),
    "pattern": (Pattern, [Graph]),
    "pattern.capture": (Pattern.capture_tensor, [Pattern, Placeholder]),
    "match.pattern_name": (lambda match: match.pattern_name, [MatchResult]),
    "match.nodes": (lambda match: match.nodes, [MatchResult]),
    "match.inputs": (lambda match: [x.value for x in match.inputs], [MatchResult]),
    "match.outputs": (lambda match: [x.value for x in match.outputs], [MatchResult]),
    "match.captured": (lambda match: [x.value for x in match.captured], [MatchResult]),
    "node.type": (lambda node: node.type, [Node]),
    "node.name": (lambda node: node.name, [Node]),
    "node.inputs": (lambda node: node.inputs, [Node]),
    "node.outputs": (lambda node: node.outputs, [Node]),
    "node.attr": (_attribute, [Node, str]),
    "tensor.name": (repr, [Value]),
    "tensor.node": (lambda x: x.node, [Value]),
    "tensor.dtype": (lambda x: _data_type(x.type.dtype), [Value]),
    "tensor.shape": (lambda x: [size if isinstance(size, int) else -1 for size in x.type.shape], [Value]),
    "tensor.has_shape_of": (lambda x, other: x.type.shape == other.type.shape, [Value, Value]),
    "tensor.values": (_values, [Value, int]),
}


def expect(value: Any, kind: type | UnionType, role: str) -> Any:
    """`value`, which a library has given or asked for, if it is of that kind."""
    if not isinstance(value, kind):
        raise ArgumentError(f"{role} cannot be the {type(value).__name__} {value!r:.80}")
    return value


def fields(value: Any, kinds: list[Any], role: str) -> list[Any]:
    """`value`, if it is a list with an item of each of `kinds`."""
    if len(expect(value, list, role)) != len(kinds):
        raise ArgumentError(f"{role} has {len(value)} items, not {len(kinds)}")
    return [expect(item, kind, f"an item of {role}") for item, kind in zip(value, kinds, strict=True)]


def call(name: str, arguments: list[Any]) -> Any:
    if name not in _FUNCTIONS or len(arguments) != len(_FUNCTIONS[name][1]):
        raise ArgumentError(f"ge has no function {name!r} of {len(arguments)} arguments")
    function, kinds = _FUNCTIONS[name]
    return function(*(expect(x, kind, f"an argument of {name}") for x, kind in zip(arguments, kinds, strict=True)))

"""Recording ops without types or shapes, for the patterns of users' passes and for their replacement graphs.

An untyped graph keeps things as they were written, since their meaning depends on types: a Python number is a `Const`
whose value is that number, and an operator is a node whose type is its ufunc's name, such as `np.add`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from ge.errors import ArgumentError, TraceError, UnsupportedError
from ge.graph import CONST, DATA, Graph, Operator, TensorType, Value, dtypes
from ge.graph.ir import Operand, map_operands
from ge.ops.core.handle import Handle, function_name
from ge.ops.core.operands import leaves
from ge.ops.core.scope import Scope, current
from ge.ops.core.tensor import UnsupportedAttributeError

_USE_AN_OP = "Write it with the ops of es_all, which are what a graph holds."

is_recording: ContextVar[bool] = ContextVar("is_recording", default=False)


class _NoType(TensorType):
    def __str__(self) -> str:
        return "?"


NO_TYPE = _NoType(dtypes.BOOL, ())


@contextmanager
def recording() -> Iterator[None]:
    """Each `GraphBuilder` that is made within it is untyped."""
    token = is_recording.set(True)
    try:
        yield
    finally:
        is_recording.reset(token)


class Placeholder(Handle):
    """A tensor of an untyped graph."""

    __hash__ = object.__hash__

    def __init__(self, scope: Scope, value: Value) -> None:
        self.scope, self.value = scope, value

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is operator.call:
            function, *args = args  # type: ignore[assignment]
        if kwargs or not isinstance(function, np.ufunc) or vars(np).get(function.__name__) != function:
            raise UnsupportedError(f"{function_name(function)} needs types, which this graph lacks", _USE_AN_OP)
        return _add(self.scope, UfuncOperator(function), [value_of(self.scope, x) for x in args], {}, 1)[0]

    def __getitem__(self, key: Any) -> NoReturn:
        raise UnsupportedError("indexing needs types, which this graph lacks", _USE_AN_OP)

    def __getattr__(self, name: str) -> NoReturn:
        remedy = "Use the ops of es_all, and look at types and shapes in meet_requirements."
        raise UnsupportedAttributeError(f"a tensor of a pattern or replacement graph has no {name}", remedy)

    def contents(self, use: str = "") -> NoReturn:
        raise TraceError("a tensor of a pattern or replacement graph has no value", "Test it in meet_requirements.")

    __bool__ = contents

    def _text(self) -> str:
        return str(self.value)


class UfuncOperator(Operator):
    """A Python operator or a ufunc, whose GE op is not known without types."""

    def __init__(self, ufunc: np.ufunc) -> None:
        super().__init__(function_name(ufunc))
        self.ufunc = ufunc

    def __call__(self, *operands: Any) -> Any:
        return self.ufunc(*operands)


def _add(
    scope: Scope, op: Operator, operands: Sequence[Operand], attrs: Mapping[str, Any], count: int
) -> list[Placeholder]:
    return [Placeholder(scope, v) for v in scope.add_node(op, tuple(operands), attrs, [(NO_TYPE, None)] * count)]


def value_of(scope: Scope, x: Any) -> Value:
    """The value of a placeholder of `scope`, or a `Const` that holds anything else as it is."""
    if isinstance(x, Placeholder):
        if x.scope is not scope:
            raise TraceError(f"{x} belongs to another graph", "Use the tensors of one builder.")
        return x.value
    if any(isinstance(leaf, Placeholder) for leaf in leaves(x)):
        raise ArgumentError("a list of tensors is given where one tensor belongs", "Join them with es.Pack.")
    return _add(scope, CONST, (), {"value": x}, 1)[0].value


def home(arguments: Sequence[Any]) -> Scope | None:
    """The untyped scope that an op with these arguments goes to, if there is one."""
    scope = next((x.scope for x in leaves(arguments) if isinstance(x, Placeholder)), None) or current()
    return scope if scope and scope.is_untyped else None


def record(scope: Scope, op: Any, arguments: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
    """Apply `op` in an untyped scope."""
    if op.name in ("Const", "Constant"):
        return Placeholder(scope, value_of(scope, [] if attrs["value"] is None else attrs["value"]))
    operands: list[Operand] = []
    for spec in op.inputs:
        x = arguments[spec.name]
        if x is None and spec.is_optional:
            operands.append(None)
        elif spec.is_list and not isinstance(x, list | tuple):
            raise ArgumentError(f"{op.name}: input {spec.name} is a list of tensors", "Put it in a list.")
        else:
            operands.append(tuple(value_of(scope, item) for item in x) if spec.is_list else value_of(scope, x))
    results = _add(scope, op, operands, attrs, _result_count(op, attrs))
    return op.result_form(results) if op.result_form else results[0]


def _result_count(op: Any, attrs: Mapping[str, Any]) -> int:
    if op.result_form is not list:
        return op.signature.return_annotation.count(",") + 1
    if (count := attrs.get("num_split", attrs.get("num"))) is None:
        raise UnsupportedError(f"the number of {op.name}'s results depends on types, which this graph lacks")
    return count


def inline(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """Apply the ops of `graph` to tensors, whatever types it was recorded with. Its numbers adopt their dtypes."""
    values = dict(zip(graph.inputs, inputs, strict=False))
    for node in graph.nodes:
        if node.op is CONST:
            values[node.outputs[0]] = node.attrs["value"]
        elif node.op is not DATA:
            assert callable(node.op)
            results = node.op(*map_operands(values.__getitem__, node.operands), **node.attrs)
            values.update(zip(node.outputs, leaves(results), strict=True))
    return [values[output] for output in graph.outputs]

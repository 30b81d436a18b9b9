"""Variables, and the ops that assign to them. They exist only in recorded graphs, which a session makes pure.

A variable's tensor is a reference: an op that takes it reads what the variable holds at that op's place in the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ge.errors import ArgumentError, UnsupportedError
from ge.graph import Array, DType, TensorType, Trait, Value, dtypes
from ge.graph.constants import freeze
from ge.graph.ir import Attrs, Operands
from ge.graph.subclasses import plain_array
from ge.ops.arrays.elementwise import Add, Sub
from ge.ops.arrays.graph_ops import Const, Identity
from ge.ops.arrays.indexing import TensorScatterAdd, TensorScatterUpdate
from ge.ops.arrays.shape import BroadcastTo, Unsqueeze
from ge.ops.core import Index, Mode, Other, Scope, Tensor, guards, suspended
from ge.ops.core.operands import leaves
from ge.ops.core.registry import Composite


class _Stateful(Composite):
    def __init__(self, function: Callable[..., Any], allowed: Collection[DType] = dtypes.ALL) -> None:
        super().__init__(function, function.__name__, allowed, traits=Trait.STATEFUL)

    def _check_place(self, scope: Scope) -> None:
        if scope.parent is not None:
            raise UnsupportedError(
                "a variable cannot be made or assigned to inside a branch, a loop or another op",
                "Return the new value, and assign it outside.",
            )
        if scope.mode is not Mode.RECORD:
            raise UnsupportedError(
                "a variable exists only in a graph that a ge.Session runs",
                "Make it with GraphBuilder.create_variable, and add the graph to a session.",
            )


class _Reference(Tensor):
    read_only = "it is a variable, which only Assign and its kin change"

    def dispatch(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Apply `function` to the variable's present contents, even one that adds no node, such as `copy`."""
        result = super().dispatch(function, *args, **kwargs)
        for item in leaves(result) if self.home() is self.scope else ():  # within a branch, it cannot change
            if isinstance(item, Tensor) and not isinstance(item, _Reference) and item._value is self._value:
                item._value = Identity(self).value
        return result


class _Declaration(_Stateful):
    """An op that declares a variable. Its function gives the initial value."""

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        tensor = super().__call__(*args, **kwargs)
        return _Reference(tensor.scope, tensor.value)

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        self._check_place(scope)
        initial = self.function(*self._tensors(scope, operands), **attrs)
        result = TensorType(initial.dtype, initial.shape), None
        return scope.add_node(self, (None,), {**attrs, "value": initial}, [result], attrs["shared_name"] or None)


def _contents(given: Any) -> Array:
    if isinstance(given, Tensor):
        if given.value.known is None or given.value.known.dtype == object:
            raise ArgumentError("its initial value is not a constant", "Start from an array, and Assign this to it.")
        return given.value.known
    with suspended():
        return plain_array(given, "the initial value") if isinstance(given, np.ndarray) else Const(value=given)


@_Declaration
def Variable(
    x: Other | None = None, *, index: int = 0, value: Any = None, container: str = "", shared_name: str = ""
) -> Tensor:
    """A tensor that a `ge.Session` keeps between runs. It starts as `value`, or else as the constant `x`.

    The graphs of a session share the variables that have one `container` and `shared_name`. `index` has no effect.
    """
    if x is None and value is None:
        raise ArgumentError("it has no initial value", "Pass value=array, which also gives its dtype and shape.")
    return freeze(_contents(x if value is None else value))  # type: ignore[return-value]


class _Assignment(_Stateful):
    """An op that assigns to a variable. Its function gives the new contents from the old ones."""

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        self._check_place(scope)
        target = operands[0]
        assert isinstance(target, Value)
        if not target.node.has(Trait.STATEFUL):
            raise ArgumentError(
                f"{self.inputs[0].name} is the result of {target.node.type}, not a variable",
                "Pass a Variable, or the result of an assignment to one.",
            )
        with Scope(Mode.EXPAND, scope) as scratch:  # only to check the operands
            scratch.site = scope.site or scope.locate(self.name)
            self.function(*self._tensors(scratch, operands), **attrs)
        return scope.add_node(self, operands, attrs, [(target.type, None)])


def _assignment(allowed: Collection[DType]) -> Callable[[Callable[..., Any]], Composite]:
    return lambda function: _Assignment(function, allowed)


def _fitted(value: Tensor, ref: Tensor) -> Tensor:
    if value.ndim:
        remedy = "Give a scalar, or a value of the variable's shape."
        guards.require_shape(value.dims, ref.dims, "the value's shape is not the variable's", remedy)
    return value if value.dims == ref.dims else BroadcastTo(value, ref.dims)


@_assignment(dtypes.ALL)
def Assign(ref: Tensor, value: Tensor, *, validate_shape: bool = True, use_locking: bool = False) -> Tensor:
    """Sets the variable `ref` to `value`, a scalar or of its shape, and gives the new contents.

    The attributes have no effect: a variable's shape never changes, and every run is atomic.
    """
    return Identity(_fitted(value, ref))


@_assignment(dtypes.NUMBERS)
def AssignAdd(ref: Tensor, value: Tensor, *, use_locking: bool = False) -> Tensor:
    """As Assign, with `ref + value`."""
    return Add(ref, _fitted(value, ref))


@_assignment(dtypes.NUMBERS)
def AssignSub(ref: Tensor, value: Tensor, *, use_locking: bool = False) -> Tensor:
    """As Assign, with `ref - value`."""
    return Sub(ref, _fitted(value, ref))


@_assignment(dtypes.ALL)
def ScatterUpdate(var: Tensor, indices: Index, updates: Tensor, *, use_locking: bool = False) -> Tensor:
    """As Assign, but only for the rows `var[indices]`. Negative indices wrap, and the last write to a row wins."""
    return TensorScatterUpdate(var, Unsqueeze(indices, axes=[-1]), updates)


@_assignment(dtypes.NUMBERS)
def ScatterAdd(var: Tensor, indices: Index, updates: Tensor, *, use_locking: bool = False) -> Tensor:
    """As ScatterUpdate, but every update is added to its row."""
    return TensorScatterAdd(var, Unsqueeze(indices, axes=[-1]), updates)

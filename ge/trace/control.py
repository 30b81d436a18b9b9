"""`cond`, `while_loop` and `scan` over nested arrays. Outside a trace they are plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ge.errors import ArgumentError, ShapeError, TraceError
from ge.graph import DATA, DType
from ge.graph.dtypes import BOOL
from ge.ops.core import Handle, Scope, Size, Tensor, current
from ge.ops.core.tensor import is_weak
from ge.ops.flow import control
from ge.ops.library.keys import read_dim
from ge.ops.library.promotion import convert
from ge.trace import trees
from ge.trace.flow.branches import AVOIDABLE, fail_if
from ge.trace.outputs import finished, own_tensor
from ge.trace.state.recording import Recording


class _Kind(NamedTuple):
    dtype: DType
    is_weak: bool


class _Widened(Exception):
    """A value that was taken for a Python number has met an array, so what was traced must be traced again."""


class _BranchFailed(Exception):
    """Tracing the branch for `side` raised `error`, because of a value and not of a mistake in the program."""

    def __init__(self, side: bool, error: Exception) -> None:
        self.side, self.error = side, error


class _Channel:
    """The nested values that pass out of branches or around a loop, which must agree wherever they come from."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._structure: trees.Structure | None = None
        self._kinds: list[_Kind] = []

    def pack(self, tree: Any) -> list[Tensor]:
        leaves, structure = trees.flatten(tree)
        tensors = [own_tensor(leaf, self._role) for leaf in leaves]
        kinds = [_Kind(tensor.dtype, is_weak(leaf)) for leaf, tensor in zip(leaves, tensors, strict=True)]
        if self._structure is None:
            self._structure, self._kinds = structure, kinds
        if structure != self._structure:
            return self.pack(self._reordered(tree, structure))
        joined = list(map(_join, self._kinds, kinds))
        if joined != self._kinds:
            self._kinds = joined
            raise _Widened
        pairs = zip(leaves, tensors, joined, strict=True)
        return [convert(leaf, kind.dtype) if is_weak(leaf) else tensor for leaf, tensor, kind in pairs]

    def _reordered(self, tree: Any, structure: trees.Structure) -> Any:
        """`tree` with its dicts' keys in the order first seen, if that is all that differs."""
        assert self._structure is not None
        if not (self._structure.is_prefix(structure) and structure.is_prefix(self._structure)):
            first, second = map(trees.describe, (self._structure, structure))
            raise TraceError(f"{self._role} is nested as {first} and as {second}", "Keep one nesting.")
        return self._structure.unflatten(self._structure.flatten_up_to(tree))

    def unpack(self, tensors: Sequence[Tensor]) -> Any:
        assert self._structure is not None
        pairs = zip(tensors, self._kinds, strict=True)
        return self._structure.unflatten(Tensor(tensor.scope, tensor.value, kind.is_weak) for tensor, kind in pairs)


def _join(old: _Kind, new: _Kind) -> _Kind:
    """The kind that serves both. A Python number takes an array's dtype; two arrays' are left for the op to refuse."""
    if not old.is_weak:
        return old
    return _Kind(np.result_type(old.dtype, new.dtype), True) if new.is_weak else new


def _scope_of(*arguments: Any) -> Scope | None:
    return current() or next((x.home() for x in trees.flatten(arguments)[0] if isinstance(x, Handle)), None)


def _recorded(scope: Scope, record: Callable[[], Any]) -> Any:
    """Call `record` in `scope`, again and again until no Python number changes its dtype."""
    with scope, scope.root.without_effects() if isinstance(scope.root, Recording) else nullcontext():
        while True:
            recorded = len(scope.nodes)
            try:
                return record()
            except _Widened:
                scope.nodes[recorded:] = [node for node in scope.nodes[recorded:] if node.op is DATA]


def _copied(tree: Any) -> Any:
    return trees.map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def _holds(condition: Any) -> bool:
    if np.size(condition) != 1:
        raise ShapeError(f"the condition has shape {np.shape(condition)}", "Reduce it with np.any or np.all.")
    return bool(condition)


def _require_functions(caller: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(f"{name} of {caller} is not a function", "Pass a function, such as a lambda.")


def _count(length: Any) -> Any:
    count = read_dim(length)
    if isinstance(count, int) and count < 0:
        raise ArgumentError(f"scan cannot take {count} steps", "Pass a length of 0 or more.")
    return count if isinstance(count, int) else Size(length.scope, count)


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`. Both must return the same shapes and dtypes."""
    _require_functions("cond", true_fn=true_fn, false_fn=false_fn)
    scope = _scope_of(pred, operands)
    if scope is None:
        return _copied((true_fn if _holds(pred) else false_fn)(*_copied(operands)))
    results = _Channel("the result of cond")

    def call(side: bool) -> list[Tensor]:
        return results.pack((true_fn if side else false_fn)(*trees.map_leaves(_local, operands)))

    def branch(side: bool) -> list[Tensor]:
        try:
            return finished(call(side))
        except tuple(AVOIDABLE) as error:
            if isinstance(error, ShapeError):
                raise
            raise _BranchFailed(side, error) from error

    def record() -> Any:
        flag = own_tensor(pred, "the condition")
        try:
            outputs = control.If(flag, [], then_branch=lambda: branch(True), else_branch=lambda: branch(False))
        except _BranchFailed as failed:
            fail_if(convert(flag, BOOL) == failed.side, failed.error, str(failed.error))
            outputs = call(not failed.side)
        return results.unpack(outputs)

    if isinstance(pred, bool | np.bool_):  # as from a question about sizes, which the other branch may not suit
        with scope:
            return results.unpack(call(bool(pred)))
    return _recorded(scope, record)


def _local(leaf: Any) -> Any:
    """A branch's own copy of an operand."""
    scope = current()
    if isinstance(leaf, Tensor) and scope is not None:
        return Tensor(scope, leaf.value_in(scope), leaf.weak)
    return own_tensor(leaf, "an operand of cond") if isinstance(leaf, np.ndarray) else leaf


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(state): state = body_fn(state)`, from `init`. The state keeps its shapes and dtypes."""
    _require_functions("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    scope = _scope_of(init)
    if scope is None:
        while _holds(cond_fn(init := _copied(init))):
            init = body_fn(init)
        return init
    state = _Channel("the state of while_loop")

    def holds(*carried: Tensor) -> list[Tensor]:
        return finished([own_tensor(cond_fn(state.unpack(carried)), "the condition")])

    def advance(*carried: Tensor) -> list[Tensor]:
        return finished(state.pack(body_fn(state.unpack(carried))))

    return _recorded(scope, lambda: state.unpack(control.While(state.pack(init), cond=holds, body=advance)))


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`carry, y = fn(carry, x)` for each row `x` of `xs`, from `init`. Returns the last carry and the stacked ys."""
    _require_functions("scan", fn=fn)
    arrays, nesting = trees.flatten(xs)
    if any(np.ndim(array) == 0 for array in arrays):
        raise ShapeError("scan cannot take rows from a scalar", "Give each array in xs a leading axis.")
    if length is None and not arrays:
        raise ArgumentError("scan has nothing to count by", "Pass xs or length.")
    length = arrays[0].shape[0] if length is None else _count(length)

    def step(carry: Any, rows: Sequence[Any]) -> Any:
        pair = fn(carry, nesting.unflatten(rows))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TraceError("the function of scan must return a pair", "Return (carry, y), with None for no y.")
        return pair

    scope = _scope_of(init, xs, length)
    if scope is None:
        return _scan_in_python(step, init, arrays, length, reverse)
    state = _Channel("the carry of scan")

    def record() -> tuple[Any, Any]:
        initial, outputs = state.pack(init), []

        def advance(*inputs: Tensor) -> list[Tensor]:
            carry, y = step(state.unpack(inputs[: len(initial)]), inputs[len(initial) :])
            rows, structure = trees.flatten(y)
            outputs.append(structure)
            return finished([*state.pack(carry), *(own_tensor(row, "an output of scan") for row in rows)])

        counts = {"num_carried": len(initial), "num_scanned": len(arrays), "length": length}
        results = control.Scan([*initial, *arrays], **counts, reverse=reverse, body=advance)
        return state.unpack(results[: len(initial)]), outputs[0].unflatten(results[len(initial) :])

    return _recorded(scope, record)


def _scan_in_python(step: Callable[..., Any], carry: Any, arrays: Sequence[Any], length: int, reverse: bool) -> Any:
    if any(len(array) != length for array in arrays):
        raise ShapeError(f"the arrays of scan do not all have {length} rows", "Give them all one leading size.")
    if length == 0:  # only a call can tell the shapes of its outputs
        _, y = step(_copied(carry), [np.zeros(array.shape[1:], array.dtype) for array in arrays])
        return _copied(carry), trees.map_leaves(lambda row: np.stack([row])[:0], y)
    ys = [None] * length
    for position in reversed(range(length)) if reverse else range(length):
        carry, ys[position] = _copied(step(_copied(carry), [array[position].copy() for array in arrays]))
    return carry, trees.map_leaves(lambda *rows: np.stack(rows), *ys)

"""Control flow. A subgraph attribute is a `Graph`, or a function of tensors, and takes the op's list of inputs.

Whatever a subgraph captures from around it is appended to that list. A loop's body may therefore return fewer
values than it takes: the rest stay as they are.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ge.errors import ArgumentError, DTypeError, ShapeError
from ge.graph import Dim, Graph, Node, Symbol, TensorType, Trait, Value, dims, dtypes
from ge.graph.index_maps import AXIS, LOOKUP
from ge.graph.ir import Attrs, Operands
from ge.ops.core import Index, Mode, Other, Scope, Tensor, active, as_tensor, guards, op, suspended, views
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import call
from ge.ops.core.registry import Prepare, primitive
from ge.support import limits

Subgraph: TypeAlias = Any


def as_function(subgraph: Subgraph) -> Callable[..., Any]:
    if isinstance(subgraph, Graph):
        return partial(call, subgraph)
    if not callable(subgraph):
        raise ArgumentError(f"a subgraph cannot be a {type(subgraph).__name__}", "Pass a Graph or a function.")
    return subgraph


def results_of(returned: Any) -> list[Tensor]:
    return [as_tensor(x) for x in (returned if isinstance(returned, list | tuple) else [returned])]


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a user's function so that, outside a trace, it gets plain arrays of its own."""

    def run(*tensors: Tensor) -> Any:
        with suspended():
            return function(*(np.array(tensor.value.known) for tensor in tensors))

    return run


def _subgraphs(*names: str, public: bool = True, input_types: Callable[..., list[TensorType]] | None = None) -> Prepare:
    """The step that traces the attributes `names` on the op's last input, which is a list.

    If the op has the attribute `count`, they take its step last of all.
    """

    def prepare(scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Operands, Attrs]:
        *leading, inputs = operands
        assert isinstance(inputs, tuple)
        given = {n: attrs[n] if isinstance(attrs[n], list | tuple) else [attrs[n]] for n in names}
        functions = [(name, as_function(item)) for name, items in given.items() for item in items]
        converted: list[Any] = [_on_arrays(function) if public else function for _, function in functions]
        if scope.mode is not Mode.EVALUATE:
            types = input_types(inputs, **attrs) if input_types else _types(inputs)
            steps = [step_type(scope, attrs["count"])] if "count" in attrs else []
            converted, captured = _trace_together(scope, functions, types, steps)
            inputs += captured
        remaining = iter(converted)
        attrs = dict(attrs)
        for name, items in given.items():
            taken = tuple(next(remaining) for _ in items)
            attrs[name] = taken if items is attrs[name] else taken[0]
        return (*leading, inputs), attrs

    return prepare


def step_type(scope: Scope, count: Dim) -> TensorType:
    """The type of the empty tensor whose first size is the counter of a loop in `scope`."""
    return TensorType(dtypes.BOOL, (Symbol(f"{dims.COUNTER}{scope.nesting}", limit=count), 0))


def subscope(scope: Scope) -> Scope:
    """The scope of a branch or a loop's body."""
    limits.SUBGRAPH_NESTING.check(scope.nesting + 1, "the graph")
    inner = scope.child()
    inner.nesting = scope.nesting + 1
    return inner


class Traced(NamedTuple):
    """A subgraph whose captures have no places among its inputs yet. Those will lie between `first` and `last`."""

    name: str
    scope: Scope
    first: Sequence[Value]
    last: Sequence[Value]
    outputs: Sequence[Value]


def with_captures(traces: Sequence[Traced]) -> tuple[list[Graph], tuple[Value, ...]]:
    """Graphs that all take everything that any of them captures, and those captured values."""
    captured = tuple(dict.fromkeys(value for trace in traces for value in trace.scope.captures))
    graphs = []
    for name, inner, first, last, outputs in traces:
        stand_ins = [inner.captures.get(value) or inner.add_input(value.node.name, value.type) for value in captured]
        graphs.append(replace(inner.finish(name, outputs), inputs=(*first, *stand_ins, *last)))
    return graphs, captured


def _trace_together(
    scope: Scope, functions: Sequence[tuple[str, Any]], types: Sequence[TensorType], last: Sequence[TensorType]
) -> tuple[list[Graph], tuple[Value, ...]]:
    traces = []
    for name, function in functions:
        with subscope(scope) as inner:
            inputs = [inner.add_input(f"input_{k}", item) for k, item in enumerate([*types, *last])]
            outputs = [x.value_in(inner) for x in results_of(function(*(Tensor(inner, value) for value in inputs)))]
            traces.append(Traced(name, inner, inputs[: len(types)], inputs[len(types) :], outputs))
    return with_captures(traces)


def _types(values: Iterable[Value | Tensor]) -> list[TensorType]:
    return [(item.value if isinstance(item, Tensor) else item).type for item in values]


def _agree(first: Sequence[TensorType], second: Sequence[TensorType], subject: str, remedy: str) -> list[TensorType]:
    if len(first) != len(second):
        raise ShapeError(f"{subject} {len(first)} and {len(second)} values", remedy)
    agreed = []
    for a, b in zip(first, second, strict=True):
        if a.dtype != b.dtype:
            raise DTypeError(f"{subject} {a} and {b}", remedy)
        agreed.append(TensorType(a.dtype, guards.require_shape(a.shape, b.shape, f"{subject} {a} and {b}", remedy)))
    return agreed


def _carried_types(before: Sequence[TensorType], after: Sequence[TensorType]) -> list[TensorType]:
    _agree(before[: len(after)], after, "the loop's body takes and returns", "Keep the shapes and dtypes fixed.")
    return list(before[: len(after)])


def _scalar(x: Tensor, role: str) -> Tensor:
    if x.value.type.size != 1:
        raise ShapeError(f"{role} must have one element, but is {x.value.type}", "Reduce it with np.any or np.all.")
    return p.reshape(x, shape=())


# The references of these primitives work on tensors whose contents are known.


def _run_case(index: Tensor, inputs: list[Tensor], *, branches: Sequence[Subgraph]) -> list[Tensor]:
    return results_of(branches[int(index) if 0 <= int(index) < len(branches) else -1](*inputs))


@primitive(_run_case, prepare=_subgraphs("branches", public=False), traits=Trait.CONTROL_FLOW | Trait.OPAQUE)
def case(index: Index, inputs: list[Other], *, branches: Sequence[Subgraph]) -> list[TensorType]:
    """Runs the branch that an int64 scalar names, or the last one if it names none."""
    types = _types(branches[0].outputs)
    for branch in branches[1:]:
        types = _agree(types, _types(branch.outputs), "the branches return", "Give them equal shapes and dtypes.")
    return types


def _run_loop(state: list[Tensor], *, cond: Subgraph, body: Subgraph) -> list[Tensor]:
    while results_of(cond(*state))[0]:
        carried = results_of(body(*state))
        _carried_types(_types(state), _types(carried))
        state[: len(carried)] = carried
    return state


@primitive(_run_loop, prepare=_subgraphs("cond", "body", public=False), traits=Trait.CONTROL_FLOW | Trait.OPAQUE)
def loop(inputs: list[Other], *, cond: Subgraph, body: Subgraph) -> list[TensorType]:
    """Replaces the leading inputs by the results of `body` for as long as `cond`, a bool scalar, holds."""
    return _carried_types(_types(body.inputs), _types(body.outputs))


def _run_repeat(state: list[Tensor], *, count: Any, stops: bool, body: Subgraph) -> list[Tensor]:
    for number in range(count):
        if stops and not state[0]:
            break
        carried = results_of(body(*state, as_tensor(np.empty((number, 0), bool))))
        _carried_types(_types(state), _types(carried))
        state[: len(carried)] = carried
    return state


@primitive(_run_repeat, prepare=_subgraphs("body", public=False), traits=Trait.CONTROL_FLOW | Trait.OPAQUE)
def repeat(inputs: list[Other], *, count: Dim, stops: bool, body: Subgraph) -> list[TensorType]:
    """As `ForRange`."""
    return _carried_types(_types(body.inputs), _types(body.outputs))


def updated_operands(node: Node) -> dict[int, Value]:
    """The operands that a primitive could update in place, by the position of the result that each would become."""
    if node.op is p.scatter or node.op in (loop, repeat):
        return dict(enumerate(node.inputs[: len(node.outputs)]))
    found: dict[int, Value] = {}
    for branch in node.attrs["branches"] if node.op is case else ():
        operands = dict(zip(branch.inputs, node.inputs[1:], strict=True))
        for position, output in enumerate(branch.outputs):
            operand = operands.get(earlier_versions(output)[-1])
            if operand and operand not in found.values():
                found.setdefault(position, operand)
    return found


def earlier_versions(value: Value) -> list[Value]:
    """`value`, the value that it is an update of, and so on."""
    versions = [value]
    while older := updated_operands(versions[-1].node).get(versions[-1].index):
        versions.append(older)
    return versions


@op(prepare=_subgraphs("branches"))
def Case(branch_index: Index, input: list[Other], *, branches: Sequence[Subgraph]) -> list[Tensor]:
    """The results of `branches[branch_index]` on `input`. An index out of range takes the last branch."""
    if not isinstance(branches, tuple) or not branches:
        raise ArgumentError("branches must be a list of at least one subgraph")
    return case(p.astype(_scalar(branch_index, "the branch index"), dtypes.I64), input, branches=branches)


@op(prepare=_subgraphs("then_branch", "else_branch"))
def If(cond: Other, input: list[Other], *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    """The results of `then_branch` on `input` if `cond` is not zero, and otherwise those of `else_branch`."""
    is_zero = p.eq(_scalar(cond, "the condition"), 0)
    return case(p.cast(is_zero, dtype=dtypes.I64), input, branches=(then_branch, else_branch))


@op(prepare=_subgraphs("cond", "body"))
def While(input: list[Other], *, parallel_iterations: int = 10, cond: Subgraph, body: Subgraph) -> list[Tensor]:
    """Applies `body` to `input` for as long as `cond` of it is not zero. `parallel_iterations` has no effect."""

    def holds(*state: Tensor) -> Tensor:
        flags = results_of(as_function(cond)(*state))
        if len(flags) != 1:
            raise ShapeError(f"the loop's condition returns {len(flags)} values", "Return one.")
        return p.astype(_scalar(flags[0], "the loop's condition"), dtypes.BOOL)

    return loop(input, cond=holds, body=body)


@op(prepare=_subgraphs("body"))
def ForRange(input: list[Other], *, count: Dim, stops: bool = False, body: Subgraph) -> list[Tensor]:
    """Applies `body` to `input` `count` times. With `stops`, the first input is a bool, and false ends the loop.

    After the inputs, `body` takes an empty tensor of shape [step, 0]. So the number of the step is a symbolic size.
    """
    if stops and _types(input[:1]) != [TensorType(dtypes.BOOL, ())]:
        raise ShapeError("the first input of a loop that stops is no bool scalar", "Put the flag first.")
    return repeat(input, count=count, stops=stops, body=body)


def _scan_inputs(inputs: Sequence[Any], *, num_carried: int, num_scanned: int, **attrs: Any) -> list[TensorType]:
    types = _types(inputs)
    if min(num_carried, num_scanned, len(types) - num_carried - num_scanned) < 0:
        raise ArgumentError(f"{len(types)} inputs do not hold {num_carried} carried and {num_scanned} scanned ones")
    for position in range(num_carried, num_carried + num_scanned):
        if not types[position].shape:
            raise ShapeError(f"the scalar {types[position]} cannot be scanned", "Give it a leading axis.")
        types[position] = TensorType(types[position].dtype, types[position].shape[1:])
    return types


@op(prepare=_subgraphs("body", input_types=_scan_inputs))
def Scan(
    input: list[Other], *, num_carried: int, num_scanned: int, length: Dim, reverse: bool = False, body: Subgraph
) -> list[Tensor]:
    """Runs `body` `length` times, on `num_carried` inputs, a row of each of the next `num_scanned`, and the rest.

    `body` returns the new carried values, and then any number of rows. The results are the last carried values and
    the stacked rows.
    """
    types = _scan_inputs(input, num_carried=num_carried, num_scanned=num_scanned)
    scanned = range(num_carried, num_carried + num_scanned)
    for position in scanned:
        cause = f"a scanned input has {input[position].dims[0]} rows, not {length}"
        guards.require_equal(input[position].dims[0], length, cause, "Give them all one leading size.")

    def step(count: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        at = p.sub(p.iota(shape=(), value=length - 1, dtype=dtypes.I64), count) if reverse else count
        arguments = [
            p.gather(x, [at], shape=x.dims[1:], index=(LOOKUP[0], *AXIS[: x.ndim - 1])) if k in scanned else x
            for k, x in enumerate(state)
        ]
        return at, results_of(as_function(body)(*arguments))

    if isinstance(body, Graph):
        return _scan_as_loop(step, input, _types(body.outputs[num_carried:]), num_carried, length)
    if length == 0:  # only a call can tell the rows' types
        rows = results_of(body(*(views.filled(item.shape, 0, item.dtype) for item in types)))[num_carried:]
        return [*input[:num_carried], *(views.filled((0, *row.dims), 0, row.dtype) for row in rows)]
    history = []
    for count in range(operator.index(length)):  # type: ignore[arg-type]
        _, results = step(as_tensor(count, dtypes.I64), input)
        _carried_types(types, _types(results[:num_carried]))
        input[:num_carried] = results[:num_carried]
        history.append([p.reshape(row, shape=(1, *row.dims)) for row in results[num_carried:]])
    stacks = zip(*(history[::-1] if reverse else history), strict=True)
    return [*input[:num_carried], *(p.concat(list(rows), axis=0) for rows in stacks)]


def _scan_as_loop(
    step: Callable[..., tuple[Tensor, list[Tensor]]],
    inputs: list[Tensor],
    rows: Sequence[TensorType],
    num_carried: int,
    length: Dim,
) -> list[Tensor]:
    def advance(count: Tensor, *state: Tensor) -> list[Tensor]:
        at, results = step(count, state[len(rows) :])
        stacks = [
            p.scatter(stack, row, [at], index=(LOOKUP[0], *AXIS[: row.ndim]), combine=None)
            for stack, row in zip(state, results[num_carried:], strict=False)
        ]
        return [p.add(count, 1), *stacks, *results[:num_carried]]

    def unfinished(count: Tensor, *state: Tensor) -> Tensor:
        return p.lt(count, p.iota(shape=(), value=length, dtype=dtypes.I64))

    state = [as_tensor(0, dtypes.I64), *(views.filled((length, *row.shape), 0, row.dtype) for row in rows), *inputs]
    if active().is_transformed:  # a gradient would run any other kind of loop twice
        _, *results = repeat(state, count=length, stops=False, body=lambda *given: advance(*given[:-1]))
    else:
        _, *results = loop(state, cond=unfinished, body=advance)
    return [*results[len(rows) :], *results[: len(rows)]]

"""Giving primitives a leading batch axis. What has no rule runs in a loop over the batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from ge.errors import ShapeError
from ge.graph import Dim, Graph, Node, Operator, Shape, TensorType, Trait, dims, index_maps
from ge.graph.dtypes import I64, INEXACT
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, active, views
from ge.ops.core import primitives as p
from ge.ops.flow.assertions import verify
from ge.ops.flow.control import case, loop, repeat
from ge.ops.transforms import masking
from ge.ops.transforms.custom import Checkpoint, CustomGradient
from ge.ops.transforms.dependence import Dependence, mask_of, new_sizes
from ge.ops.transforms.derivatives import pull
from ge.ops.transforms.steps import (
    KEPT,
    KEPT_ELEMENTWISE,
    Function,
    Step,
    dense,
    picked,
    positions_of,
    restricted,
    traced,
    walk,
)
from ge.ops.transforms.transposes import summed

# Of a step whose active inputs have the batch axis, and the size of that. All its outputs have it too.
Rule: TypeAlias = Callable[[Step, Dim], Sequence[Tensor]]

_RULES: dict[Operator, Rule] = {}
_FEW_COLUMNS = 16


def batches(*ops: Operator) -> Callable[[Rule], Rule]:
    return lambda rule: _RULES.update(dict.fromkeys(ops, rule)) or rule


def _dependence() -> Dependence:
    return Dependence(lambda node, x, y: True, with_control=True)


def _rows(xs: Sequence[Tensor]) -> list[TensorType]:
    return [TensorType(x.dtype, x.dims[1:]) for x in xs]


def _stacked(x: Tensor, size: Dim) -> Tensor:
    return views.spread(x, (size, *x.dims), [0])


def stacked_inputs(step: Step, size: Dim) -> list[Tensor]:
    return [x if has_axis else _stacked(x, size) for x, has_axis in zip(step.inputs, step.is_active, strict=True)]


def _looped(function: Function, xs: Sequence[Tensor], size: Dim) -> list[Tensor]:
    def body(*given: Tensor) -> list[Tensor]:
        *stacks, at = *given[:-1], given[-1].dims[0]
        pairs = zip(stacks, function(*(views.pick(x, [0], at) for x in xs)), strict=True)
        return [p.scatter(stack, y, [], index=(at, *AXIS[: y.ndim]), combine=None) for stack, y in pairs]

    types = [y.type for y in traced(function, _rows(xs))[0].outputs]
    return repeat(
        [views.filled((size, *item.shape), 0, item.dtype) for item in types], count=size, stops=False, body=body
    )


def one_by_one(step: Step, size: Dim) -> list[Tensor]:
    mapped = positions_of(step.is_active)
    return _looped(restricted(lambda *xs: step.again(xs), step.inputs, mapped), picked(step.inputs, mapped), size)


def vmap(function: Function, xs: Sequence[Tensor], size: Dim, flags: Sequence[Any] | None = None) -> list[Tensor]:
    """`function` of each row of `xs`. All results have the batch axis, or else those that `flags` says."""
    graph, captured = traced(function, _rows(xs))
    dependence = _dependence()
    batched = {value for value, mask in dependence.of_values(graph).items() if mask & (1 << len(xs)) - 1}
    if uneven := [node for node in graph.nodes if new_sizes(node) and node.outputs[0] in batched]:
        if masking.only_count_steps(graph, uneven, batched):
            return vmap(masking.with_tests_for_counts(graph, uneven, captured), xs, size, flags)
        _require_even(graph, uneven)
        return _looped(function, xs, size)

    def visit(step: Step) -> Sequence[Tensor]:
        node = step.node
        step.is_active, step.is_wanted = ([x in batched for x in side] for side in (node.inputs, node.outputs))
        if not any(step.is_active):
            return step.again()
        is_elementwise = node.has(Trait.ELEMENTWISE) or node.op in KEPT_ELEMENTWISE or node.op is p.check
        return _RULES.get(node.op, _elementwise if is_elementwise else _kept if node.op in KEPT else one_by_one)(
            step, size
        )

    results = zip(
        walk(graph, [*xs, *captured], visit), graph.outputs, flags or [True] * len(graph.outputs), strict=True
    )
    return [_stacked(y, size) if is_wanted and value not in batched else y for y, value, is_wanted in results]


def _require_even(graph: Graph, uneven: Collection[Node]) -> None:
    for node in uneven:
        if any(new_sizes(node) & dims.symbols(*y.type.shape) for y in graph.outputs):
            cause = f"a result has a size that depends on data, from {node.source}, and so may differ within the batch"
            raise ShapeError(cause, "Reduce it, or use np.where in place of a mask.")


def _mapped(function: Function, inputs: Sequence[Tensor], flags: Sequence[Any], size: Dim, results: Any = None) -> Any:
    """As `vmap`, of which only the flagged inputs have the batch axis."""
    mapped = positions_of(flags)
    return vmap(restricted(function, inputs, mapped), picked(inputs, mapped), size, results)


def _shifted(index: Shape) -> Shape:
    return index_maps.apply(index, AXIS[1:])


def _filling(x: Tensor, has_axis: bool, shape: Shape) -> Tensor:
    """An operand that is a scalar or has the shape of a row, as one that is a scalar or has all of `shape`."""
    if has_axis:
        return views.place(x, shape, range(x.ndim))
    return views.place(x, shape, range(1, x.ndim + 1)) if x.ndim else x


def _elementwise(step: Step, size: Dim) -> list[Tensor]:
    pairs = list(zip(step.inputs, step.is_active, strict=True))
    shape = (size, *max((x.dims[has_axis:] for x, has_axis in pairs), key=len))
    return step.again([_filling(x, has_axis, shape) for x, has_axis in pairs])


@batches(p.view, p.gather)
def _view(step: Step, size: Dim) -> list[Tensor]:
    (x, *indices), shape = step.inputs, (size, *step.attrs["shape"])
    indices = [_filling(at, has_axis, shape) for at, has_axis in zip(indices, step.is_active[1:], strict=True)]
    return step.again([x, *indices], shape=shape, index=(*AXIS[: step.is_active[0]], *_shifted(step.attrs["index"])))


@batches(p.scatter)
def _scatter(step: Step, size: Dim) -> list[Tensor]:
    x, updates = stacked_inputs(step, size)[:2]
    pairs = zip(step.inputs[2:], step.is_active[2:], strict=True)
    indices = [_filling(at, has_axis, updates.dims) for at, has_axis in pairs]
    return step.again([x, updates, *indices], index=(AXIS[0], *_shifted(step.attrs["index"])))


@batches(p.concat, p.cumulate, p.reduce, p.reduce_chunks, p.reshape, p.argsort, p.from_pairs, p.to_pairs)
def _along_axes(step: Step, size: Dim) -> list[Tensor]:
    moves = {
        "axis": lambda k: k + 1,
        "axes": lambda ks: tuple(k + 1 for k in ks),
        "shape": lambda shape: (size, *shape),
    }
    (y,) = step.again(stacked_inputs(step, size), **{k: moves[k](x) for k, x in step.attrs.items() if k in moves})
    return [views.swap_axes(y, 0, 1) if step.node.op is p.reduce_chunks else y]


@batches(p.matmul)
def _matmul(step: Step, size: Dim) -> list[Tensor]:
    a, b = stacked_inputs(step, size)
    if step.is_active[0] or not dims.is_nonnegative(_FEW_COLUMNS - b.dims[-1]):
        return [p.matmul(a, b)]
    turned = partial(views.swap_axes, first=-1, second=-2)  # a batch shares a product's right operand, as more rows
    return [turned(p.matmul(turned(b), turned(a)))]


@batches(verify)
def _verify(step: Step, size: Dim) -> list[Tensor]:
    return [_stacked(step.again([p.min(p.reduce(step.inputs[0], axes=(0,), combine="min"), 1)])[0], size)]


@batches(Checkpoint)
def _checkpoint(step: Step, size: Dim) -> list[Tensor]:
    return Checkpoint(step.inputs, body=lambda *xs: _mapped(step.attrs["body"], xs, step.is_active, size))


def _kept(step: Step, size: Dim) -> list[Tensor]:
    """An op that has a derivative of its own, which it keeps if it may yet be differentiated."""
    flags, inputs = step.is_active, step.inputs

    def body(*xs: Tensor) -> list[Tensor]:
        return _mapped(lambda *rows: step.expanded(rows), xs, flags, size)

    if not active().is_transformed:
        return body(*inputs)
    count = len(step.node.attrs["backward"].outputs) if step.node.op is CustomGradient else len(inputs)

    def of_rows(*given: Tensor) -> list[Tensor]:
        xs, rest = given[: len(inputs)], given[len(inputs) :]
        ys, cotangents = rest[: len(rest) // 2], list(rest[len(rest) // 2 :])
        is_active = [k < count and x.dtype in INEXACT for k, x in enumerate(xs)]
        row = replace(step, scope=active(), operands=step.with_inputs(xs), is_active=is_active, outputs=ys)
        return dense(pull(row, cotangents)[:count], xs[:count])

    def backward(*given: Tensor) -> list[Tensor]:
        found = _mapped(of_rows, given, [*flags, *[True] * (len(given) - len(flags))], size)
        return [y if has_axis else summed(y, [0]) for y, has_axis in zip(found, flags, strict=False)]

    return CustomGradient(inputs, body=body, backward=backward)


# Control flow


def _is_worth_masking(step: Step, size: Dim) -> bool:
    return size != 0 and masking.is_worth_masking(step.node, picked(step.node.inputs, positions_of(step.is_active)))


@batches(case)
def _case(step: Step, size: Dim) -> list[Tensor]:
    (index, *inputs), flags = step.inputs, step.is_active[1:]
    branches = step.attrs["branches"]

    def taken(branch: Function, xs: Sequence[Tensor]) -> list[Tensor]:
        return _mapped(branch, xs, flags, size, step.is_wanted)

    if not step.is_active[0]:
        return case(index, [], branches=tuple(partial(taken, branch, inputs) for branch in branches))
    if not _is_worth_masking(step, size):
        return one_by_one(step, size)

    def taken_by(is_busy: Tensor, branch: Function) -> list[Tensor]:
        if not masking.must_borrow(step.node):
            return taken(branch, inputs)
        types = [y.type for y in traced(branch, _rows(stacked_inputs(step, size)[1:]))[0].outputs]
        ways = (
            lambda: [views.filled((size, *item.shape), 0, item.dtype) for item in types],
            lambda: taken(branch, masking.lent(is_busy, inputs, flags)),
        )
        return case(p.cast(masking.any_of(is_busy), dtype=I64), [], branches=ways)

    results = taken_by(p.bit_or(p.lt(index, 0), p.le(len(branches) - 1, index)), branches[-1])
    for number, branch in enumerate(branches[:-1]):
        results = masking.chosen(is_busy := p.eq(index, number), taken_by(is_busy, branch), results)
    return results


@batches(loop, repeat)
def _loop(step: Step, size: Dim) -> list[Tensor]:
    """If the items take different numbers of steps, those that have finished keep their state."""
    count, attrs, is_while = len(step.node.outputs), step.attrs, step.node.op is loop
    flags, fixed = [*step.is_wanted, *step.is_active[count:]], step.inputs[count:]
    pairs = zip(step.inputs, step.is_active, step.is_wanted, strict=False)
    state = [_stacked(x, size) if gets_axis and not has_axis else x for x, has_axis, gets_axis in pairs]
    tested = _dependence().of_outputs(step.node.attrs["cond"])[0] if is_while else int(attrs["stops"])
    is_uneven = bool(tested & mask_of(flags))

    def body(*given: Tensor, running: Tensor | None = None) -> list[Tensor]:
        xs = [*given[:count], *fixed]
        xs = masking.lent(running, xs, flags) if running is not None and masking.must_borrow(step.node) else xs
        return _mapped(attrs["body"], [*xs, *given[count:]], flags, size, step.is_wanted)

    def holds(*given: Tensor) -> Tensor:
        return _mapped(attrs["cond"], [*given, *fixed], flags, size, [is_uneven])[0] if is_while else given[0]

    if not is_uneven:
        return loop(state, cond=holds, body=body) if is_while else repeat(state, **{**attrs, "body": body})
    if not _is_worth_masking(step, size):
        return one_by_one(step, size)

    def masked(goes_on: Tensor, running: Tensor, *given: Tensor) -> list[Tensor]:
        following = masking.chosen(running, body(*given, running=running), given[:count])
        return [masking.any_of(running := holds(*following)), running, *following]

    state = [masking.any_of(running := holds(*state)), running, *state]
    if is_while:
        return loop(state, cond=lambda goes_on, *rest: goes_on, body=masked)[2:]
    return repeat(state, count=attrs["count"], stops=True, body=masked)[2:]

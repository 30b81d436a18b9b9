"""The derivatives of branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ge.errors import UnsupportedError
from ge.graph import Dim, dims
from ge.graph.dtypes import BOOL, I64, INEXACT
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, active, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.flow.assertions import require
from ge.ops.flow.control import case, loop, repeat, updated_operands
from ge.ops.transforms.dependence import mask_of, members, union
from ge.ops.transforms.derivatives import Pullback, jvp, jvp_rule, slopes, vjp_rule
from ge.ops.transforms.residuals import Reversal, nbytes
from ge.ops.transforms.steps import (
    Function,
    Sparse,
    Step,
    dense,
    draws,
    picked,
    placed,
    positions_of,
    restricted,
    traced,
    types_of,
)

_INNER_BYTES, _INNER_STEPS = 1 << 26, (256, 1 << 20)  # for the states of an inner loop whose length has no bound


def _tangents(function: Function, inputs: Sequence[Tensor], given: Sparse, targets: Sequence[int]) -> list[Tensor]:
    """The results of `function`, and then the tangents of those at `targets`."""
    sources = positions_of(t is not None for t in given)
    some = restricted(function, inputs, sources)

    def targets_first(*xs: Tensor) -> list[Tensor]:
        return [*picked(ys := some(*xs), targets), *ys]

    ys, found = jvp(targets_first, picked(inputs, sources), picked(given, sources), len(targets))
    return [*ys[len(targets) :], *dense(found, ys[: len(targets)])]


def _split(step: Step, results: Sequence[Tensor], targets: Sequence[int]) -> tuple[Sequence[Tensor], Sparse]:
    count = len(step.node.outputs)
    return results[:count], placed(results[count:], targets, [None] * count)


# Branches


@jvp_rule(case)
def _jvp_case(step: Step, tangents: Sparse) -> tuple[Sequence[Tensor], Sparse]:
    (index, *inputs), targets = step.inputs, positions_of(step.is_wanted)
    branches = tuple(partial(_tangents, branch, inputs, tangents[1:], targets) for branch in step.attrs["branches"])
    return _split(step, case(index, [], branches=branches), targets)


@vjp_rule(case)
def _vjp_case(step: Step) -> tuple[Sequence[Tensor], Pullback]:
    """Each branch gives what it stores, and zeros for what the others do."""
    (index, *inputs), branches = step.inputs, step.attrs["branches"]
    sources, targets = positions_of(step.is_active[1:]), positions_of(step.is_wanted)
    # The cotangent of what is updated in place is updated in place too, and so starts from that of the result.
    updated = picked(step.node.outputs, targets)
    passed = [x for k, x in updated_operands(step.node).items() if step.node.outputs[k] in updated]
    summed = [k for k in sources if step.node.inputs[k + 1] not in passed]
    types = [y.type for y in traced(branches[0], types_of(inputs))[0].outputs]
    reversals = [Reversal(branch, inputs, types, sources, targets, summed, len(inputs)) for branch in branches]
    stored = [value for each in reversals for value in each.stored if each.input_position(value) is None]

    def forward(reversal: Reversal) -> list[Tensor]:
        results, own = reversal.forward(inputs)
        values = dict(zip(reversal.stored, own, strict=True))
        return [*results, *(values[x] if x in values else views.filled(x.type.shape, 0, x.type.dtype) for x in stored)]

    outputs = case(index, [], branches=tuple(partial(forward, each) for each in reversals))
    kept = dict(zip(stored, outputs[len(types) :], strict=True))

    def pullback(cotangents: Sparse) -> Sparse:
        totals = dense([step.seize(k + 1) for k in summed], picked(inputs, summed))
        seeds = [*dense(picked(cotangents, targets), picked(outputs, targets)), *totals]

        def backward(each: Reversal) -> list[Tensor]:
            own = [kept[x] if x in kept else inputs[each.input_position(x) or 0] for x in each.stored]
            return each.backward([None] * len(inputs), own, seeds)

        found = case(index, [], branches=tuple(partial(backward, each) for each in reversals))
        return [None, *placed(found, sources, [None] * len(inputs))]

    return outputs[: len(types)], pullback


# Loops


def _carried(step: Step) -> list[int]:
    """The positions of the state that has a derivative in some step, on the way to a result that matters."""
    masks, inputs = slopes().of_node(step.node), mask_of(step.is_active)
    needed = union(picked(masks, positions_of(step.is_wanted)))
    return [k for k in members(needed) if k < len(masks) and masks[k] & inputs and step.inputs[k].dtype in INEXACT]


@jvp_rule(loop, repeat)
def _jvp_loop(step: Step, tangents: Sparse) -> tuple[Sequence[Tensor], Sparse]:
    inputs, count, carried = step.inputs, len(step.node.outputs), _carried(step)

    def body(*state: Tensor) -> list[Tensor]:
        own, counter = state[count:][: len(carried)], state[count + len(carried) :]
        given = [*placed(own, carried, [None] * count), *tangents[count:]]
        return _tangents(step.attrs["body"], [*state[:count], *inputs[count:], *counter], given, carried)

    state = [*inputs[:count], *dense(picked(tangents, carried), picked(inputs, carried))]
    if step.node.op is loop:
        results = loop(state, cond=lambda *now: step.attrs["cond"](*now[:count], *inputs[count:]), body=body)
    else:
        results = repeat(state, count=step.attrs["count"], stops=step.attrs["stops"], body=body)
    return _split(step, results, carried)


def _steps_taken(step: Step) -> Tensor:
    """Run the loop once, just to count."""
    inputs, count, attrs = step.inputs, len(step.node.outputs), step.attrs
    if draws(step.node):
        cause = f"the loop at {step.node.source} draws random numbers and ends by a test, and so has no gradient"
        raise UnsupportedError(cause, "Draw them before it, or give it a fixed number of steps.")

    def body(*state: Tensor) -> list[Tensor]:
        return [*attrs["body"](*state[:count], *inputs[count:], *state[count + 1 :]), p.add(state[count], 1)]

    state = [*inputs[:count], as_tensor(0, I64)]
    if step.node.op is loop:
        return loop(state, cond=lambda *now: attrs["cond"](*now[:count], *inputs[count:]), body=body)[-1]
    return repeat(state, count=attrs["count"], stops=True, body=body)[-1]


def _length(step: Step) -> Dim:
    """The number of steps, as a size for which memory can be planned."""
    count = step.attrs.get("count", dims.UNBOUNDED)
    is_counted = step.node.op is repeat and not step.attrs["stops"]
    if is_counted and not dims.is_nonnegative(dims.greatest(count) - dims.UNBOUNDED // 4):
        return count
    taken = as_tensor(count, I64) if is_counted else _steps_taken(step)
    if not active().nesting:
        return p.size_from(taken)
    least, most = _INNER_STEPS
    room = min(max(_INNER_BYTES // max(sum(map(nbytes, step.inputs[: len(step.node.outputs)])), 1), least), most)
    cause = (
        f"the loop at {step.node.source} lies in another loop or a branch, where a gradient has room for {room} steps"
    )
    require(p.le(taken, room), UnsupportedError, cause)
    return p.size_from(p.min(taken, room), dims.minimum(room, dims.greatest(count)))


@vjp_rule(loop, repeat)
def _vjp_loop(step: Step) -> tuple[Sequence[Tensor], Pullback]:
    """Each step stores a row of each stack, and a second loop goes back through those."""
    inputs, count, carried, length = step.inputs, len(step.node.outputs), _carried(step), _length(step)
    fixed, summed = inputs[count:], [k for k in positions_of(step.is_active) if k >= count]
    body: Callable[..., Sequence[Tensor]] = step.attrs["body"]
    function = body if step.node.op is repeat else lambda *given: body(*given[:-1])
    sources = [*carried, *summed]
    reversal = Reversal(function, inputs, types_of(inputs[:count]), sources, carried, summed, count, length)

    def forward(*given: Tensor) -> list[Tensor]:
        *state, counter = given
        results, rows = reversal.forward([*state[:count], *fixed, counter])
        pairs = zip(state[count:], rows, strict=True)
        return [
            *results,
            *(p.scatter(x, row, [], index=(counter.dims[0], *AXIS[: row.ndim]), combine=None) for x, row in pairs),
        ]

    empty = [views.filled((length, *value.type.shape), 0, value.type.dtype) for value in reversal.stored]
    results = repeat([*inputs[:count], *empty], count=length, stops=False, body=forward)

    def backward(*given: Tensor) -> list[Tensor]:
        at = length - 1 - given[-1].dims[0]
        rows = [views.pick(stack, [0], at) for stack in results[count:]]
        return reversal.backward([*[None] * count, *fixed, views.filled((at, 0), False, BOOL)], rows, given[:-1])

    def pullback(cotangents: Sparse) -> Sparse:
        seeds = dense([*picked(cotangents, carried), *map(step.seize, summed)], picked(inputs, sources))
        return placed(repeat(seeds, count=length, stops=False, body=backward), sources, [None] * len(inputs))

    return results[:count], pullback

"""If, Loop and Scan. They become GE's control flow where every path gives the same shapes, and are inlined if not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import FormatError, ShapeError, TraceError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.branching import branch, only_tensors, rolled_or_inlined
from ge.frontends.onnx import structure
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.translation import Subgraph
from ge.graph import dims
from ge.ops.core import Tensor, active, as_tensor, checks
from ge.ops.library import sizes
from ge.ops.library.basics import as_scalar, int64, known_numbers, moving
from ge.ops.library.sizes import number

MAX_UNROLLED = 4096  # iterations
_RANDOM_OPS = ("Random", "Bernoulli", "Multinomial")


@translates("If")
def if_(node: Node, condition: Tensor) -> tuple[Any, ...]:
    return branch(condition, node["then_branch"], node["else_branch"])


def _stacked(history: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [es.Pack(list(rows)) for rows in zip(*history, strict=True)]


class _Loop:
    """A Loop node, which can be translated as GE's loop or unrolled.

    Its body takes the iteration's number, the condition and the state, and returns a condition, a state and rows.
    """

    def __init__(self, body: Subgraph, limit: Tensor | None, condition: Tensor | None, state: Sequence[Any]) -> None:
        self.body, self.state = body, list(state)
        self.limit = None if limit is None else as_scalar(limit)
        self.condition = as_tensor(True) if condition is None else as_scalar(condition)

    def step(self, iteration: Tensor, state: Sequence[Any]) -> tuple[Tensor, list[Any], list[Tensor]]:
        condition, *results = self.body(iteration, as_tensor(True), *state)
        # As in ONNX Runtime, the body's condition counts even if the loop was given none.
        return as_scalar(condition), results[: len(state)], results[len(state) :]

    def rolled(self) -> Sequence[Tensor]:
        state = only_tensors(self.state)
        with active().child() as trial:
            stand_ins = [Tensor(trial, trial.add_input("state", x.value.type)) for x in [int64(0), *state]]
            goes_on, following, rows = self.step(stand_ins[0], stand_ins[1:])
            known = known_numbers(goes_on)
        # Symbolic sizes that merely differ are assumed to be equal, if the loop could not be unrolled anyway.
        pairs = zip(state, only_tensors(following), strict=True)
        changes = [new - old for x, y in pairs for old, new in zip(x.dims, y.dims, strict=False) if new != old]
        if changes and (self._has_fixed_limit() or any(map(dims.is_nonnegative, changes))):
            raise ShapeError("the state changes its shape")
        if not rows:
            return self._while()[2:]
        if self.limit is not None and known is not None and known:
            count = es.SelectV2(self.condition, es.Maximum(self.limit, 0), 0)
        elif any(node.op_type.startswith(_RANDOM_OPS) for node in structure.walk(self.body.graph.node)):
            raise UnsupportedError("a loop cannot have scan outputs, random ops and a condition all at once")
        else:  # the rows can be stored only once their number is known, so a first pass counts them
            count = self._while()[0]

        def advance(iteration: Tensor, *state: Tensor) -> list[Tensor]:
            _, following, rows = self.step(iteration, state)
            return [es.Add(iteration, 1), *following, *only_tensors(rows)]

        carried = [int64(0), *state]
        return es.Scan(carried, num_carried=len(carried), num_scanned=0, length=sizes.read(count), body=advance)[1:]

    def _has_fixed_limit(self) -> bool:
        known = None if self.limit is None else known_numbers(self.limit)
        return known is not None and known.item() <= MAX_UNROLLED

    def _while(self) -> Sequence[Tensor]:
        def holds(iteration: Tensor, condition: Tensor, *state: Tensor) -> Tensor:
            return condition if self.limit is None else es.LogicalAnd(condition, es.Less(iteration, self.limit))

        def advance(iteration: Tensor, condition: Tensor, *state: Tensor) -> list[Tensor]:
            goes_on, following, _ = self.step(iteration, state)
            return [es.Add(iteration, 1), goes_on, *following]

        return es.While([int64(0), self.condition, *self.state], cond=holds, body=advance)

    def unrolled(self) -> Sequence[Any]:
        limit = np.inf if self.limit is None else number(self.limit)
        goes_on, state = self.condition, self.state
        history: list[list[Tensor]] = []
        while len(history) < limit and number(goes_on):
            if len(history) == MAX_UNROLLED:
                raise TraceError(f"the loop's shapes change, and it runs more than {MAX_UNROLLED} times")
            goes_on, state, rows = self.step(int64(len(history)), state)
            history.append(rows)
        if not history and len(self.body.graph.output) > 1 + len(state):  # only the body can tell the rows' types
            return [*state, *(es.Pack([row])[:0] for row in self.step(int64(0), state)[2])]
        return [*state, *_stacked(history)]


@translates("Loop")
def loop(node: Node, limit: Tensor | None = None, condition: Tensor | None = None, *state: Any) -> tuple[Any, ...]:
    subject = _Loop(node["body"], limit, condition, state)
    return rolled_or_inlined(subject.rolled, subject.unrolled)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    order = moving(x.ndim, [source], [target])
    return x if order == sorted(order) else es.TransposeD(x, perm=order)


def _oriented(x: Tensor, is_reversed: int) -> Tensor:
    return es.ReverseV2(x, [0]) if is_reversed else x


def _scan(node: Node, *inputs: Tensor) -> list[Tensor]:
    def each(name: str, count: int) -> Sequence[int]:
        checks.length_is(name, values := node.get(name, [0] * count), count)
        return values

    scanned = node["num_scan_inputs"]
    checks.positive("num_scan_inputs", scanned)
    if (carried := len(inputs) - scanned) < 0:
        raise FormatError(f"num_scan_inputs is {scanned}, but there are {len(inputs)} inputs")
    directions = each("directions" if node.opset < 9 else "scan_input_directions", scanned)
    sources = [
        _oriented(_moved(x, axis, 0), direction)
        for x, axis, direction in zip(inputs[carried:], each("scan_input_axes", scanned), directions, strict=True)
    ]
    length = sources[0].shape[0]
    results = es.Scan(
        [*inputs[:carried], *sources], num_carried=carried, num_scanned=scanned, length=length, body=node["body"]
    )
    stacks = results[carried:]
    layouts = zip(each("scan_output_axes", len(stacks)), each("scan_output_directions", len(stacks)), strict=True)
    return [
        *results[:carried],
        *(_moved(_oriented(y, direction), 0, axis) for y, (axis, direction) in zip(stacks, layouts, strict=True)),
    ]


@translates("Scan")
def scan(node: Node, *inputs: Any) -> tuple[Tensor, ...]:
    if node.opset >= 9:
        return tuple(_scan(node, *inputs))
    lengths, *batched = inputs  # opset 8 gives everything a leading batch axis
    if lengths is not None:
        raise UnsupportedError("the input sequence_lens of opset 8 is not supported")
    rows = {"num_carried": 0, "num_scanned": len(batched), "length": batched[0].shape[0]}
    return tuple(es.Scan(batched, **rows, body=lambda *row: _scan(node, *row)))

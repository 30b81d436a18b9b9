"""How often a loop runs, where that follows from constants and sizes alone, as in a scan or a counted loop."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ge.codegen.loopir import Kernel, Term, applies, volume
from ge.codegen.loopir.terms import Apply, Check, Index, Literal, Load
from ge.codegen.schedule.steps import Buffer, CallOut, Launch, Repeat, Step, Switch
from ge.graph import dims, dtypes
from ge.ops.core import primitives as p

_MOST_TRIPS = 1 << 30


def _written(steps: Iterable[Step]) -> Iterator[Buffer]:
    for step in steps:
        if isinstance(step, Launch):
            yield from (store.address.buffer.root for store in step.kernel.stores)
        elif isinstance(step, Switch):
            yield from _written(item for branch in step.branches for item in branch)
        elif isinstance(step, Repeat):
            yield from _written([*step.condition, *step.body])
            yield from (buffer.root for pair in step.swaps for buffer in pair)
        elif isinstance(step, CallOut):
            yield from (buffer.root for buffer in step.buffers[len(step.node.inputs) :])


class Scalars:
    """The integers and bools in buffers of one element, as far as they are known without the model's inputs."""

    def __init__(self, sizes: Mapping[str, int], known: Mapping[Buffer, int] | None = None) -> None:
        self._sizes, self._known = sizes, dict(known or {})

    def follow(self, steps: Iterable[Step]) -> None:
        for step in steps:
            results = self._results(step.kernel) if isinstance(step, Launch) else {}
            for buffer in _written([step]):
                self._known.pop(buffer, None)
            self._known.update(results)

    def _read(self, buffer: Buffer) -> int | None:
        root = buffer.root
        return int(root.contents.item()) if root.contents is not None and root.type.size == 1 else self._known.get(root)

    def _results(self, kernel: Kernel) -> dict[Buffer, int]:
        stores = [store for store in kernel.stores if store.address.buffer.type.size == 1 and not store.combine]
        values: dict[Term, Any] = {}
        for term in kernel.terms if stores else ():
            is_whole = term.dtype in dtypes.INTEGERS or term.dtype == dtypes.BOOL
            if is_whole and volume(term.free) == 1 and all(arg in values for arg in term.args):
                value = self._evaluate(term, [values[arg] for arg in term.args])
                if value is not None:
                    values[term] = np.asarray(value).astype(term.dtype)
        return {store.address.buffer.root: int(values[store.value]) for store in stores if store.value in values}

    def _evaluate(self, term: Term, operands: list[Any]) -> Any:
        if isinstance(term, Literal):
            return term.number
        if isinstance(term, Load):
            return self._read(term.buffer)
        if isinstance(term, Index):
            value = dims.substitute(term.value, self._sizes)
            return value if isinstance(value, int) else None
        if isinstance(term, Check) or applies(term, p.cast):
            return operands[0]
        if not isinstance(term, Apply) or term.op in (p.bitcast, p.pow):
            return None
        with np.errstate(all="ignore"):
            return term.op.reference(*operands)

    def _after_trip(self, loop: Repeat) -> Scalars:
        after = Scalars(self._sizes, self._known)
        after.follow([*loop.condition, *loop.body])
        for old, new in loop.swaps:
            after._known.pop(old.root, None)
            if new.root in after._known:
                after._known[old.root] = after._known.pop(new.root)
        return after

    def _goes_on(self, loop: Repeat) -> int | None:
        tested = Scalars(self._sizes, self._known)
        tested.follow(loop.condition)
        return tested._read(loop.flag) if loop.flag else 1

    def trip_count(self, loop: Repeat) -> int | None:
        """None unless the condition depends only on values that move in even steps."""
        if self._goes_on(loop) == 0:
            return 0
        once = self._after_trip(loop)
        twice = once._after_trip(loop)
        strides = {
            buffer: once._known[buffer] - start
            for buffer, start in self._known.items()
            if buffer in once._known and twice._known.get(buffer) == 2 * once._known[buffer] - start
        }

        def at(trip: int) -> Scalars:
            return Scalars(self._sizes, {buffer: self._known[buffer] + trip * step for buffer, step in strides.items()})

        bound = 1
        while bound < _MOST_TRIPS and at(bound)._goes_on(loop):
            bound *= 2
        trips = bisect.bisect_left(range(bound), True, key=lambda trip: not at(trip)._goes_on(loop))
        # The last trip is really made, which catches a flag that the body computes from the counter.
        ends = trips > 0 and at(trips - 1)._after_trip(loop)._goes_on(loop) == 0 == at(trips)._goes_on(loop)
        return trips if ends else None

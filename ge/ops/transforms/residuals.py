"""The reverse mode of a loop's body or a branch, split into its way forward, what that stores, and its way back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ge.graph import CONST, DATA, Dim, Graph, Node, TensorType, Trait, Value, dims
from ge.graph.ir import sizes_in
from ge.ops.core import Tensor, active, guards
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import call
from ge.ops.flow.assertions import asserts
from ge.ops.flow.control import step_type, subscope
from ge.ops.transforms.dependence import new_sizes
from ge.ops.transforms.derivatives import vjp
from ge.ops.transforms.steps import Function, dense, draws, picked, placed, restricted, traced, types_of

_CHEAP = Trait.ELEMENTWISE | Trait.MOVES_DATA | Trait.CHECKS | Trait.CONTROL_FLOW
_GUESSED_SIZE = 1000  # of an axis, for weighing what to store


def nbytes(value: Value | Tensor) -> int:
    size = dims.greatest((value.value if isinstance(value, Tensor) else value).type.nbytes)
    guess = dict.fromkeys((symbol.name for symbol in dims.symbols(size)), _GUESSED_SIZE)
    return guards.hint(size) or dims.evaluate(size, guess)


class Reversal:
    """`function` of `inputs`, differentiated in those at `sources`, and in its results at `targets`.

    The first `varying` inputs are not at hand on the way back. Those at `summed` have totals to add to. With a `count`,
    `function` is a loop's body, and takes its counter last.
    """

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Tensor],
        results: Sequence[TensorType],
        sources: Sequence[int],
        targets: Sequence[int],
        summed: Sequence[int],
        varying: int,
        count: Dim | None = None,
    ) -> None:
        types = [*types_of(inputs), *([] if count is None else [step_type(active(), count)])]
        others = [k for k in range(len(results)) if k not in targets]

        def both_ways(*given: Tensor) -> list[Tensor]:
            xs, cotangents, totals = (
                given[: len(types)],
                given[len(types) :][: len(targets)],
                given[::-1][: len(summed)],
            )
            partial = restricted(function, xs, sources)
            ys, pullback = vjp(
                lambda *some: picked(partial(*some), [*targets, *others]), picked(xs, sources), len(targets)
            )
            found = pullback(cotangents, picked(placed(totals[::-1], summed, [None] * len(xs)), sources))
            return [*placed(ys, [*targets, *others], results), *dense(found, picked(xs, sources))]

        seeds = [*picked(results, targets), *picked(types, summed)]
        self._graph, self._captured = traced(both_ways, [*types, *seeds], subscope(active()))
        self._inputs, self._seeds = self._graph.inputs[: len(types)], self._graph.inputs[len(types) :][: len(seeds)]
        self._results, self._gradients = self._graph.outputs[: len(results)], self._graph.outputs[len(results) :]
        self._find_needs(count is not None)
        self.stored = self._choose(self._inputs[:varying])

    def _find_needs(self, has_counter: bool) -> None:
        """What each node needs: its inputs, and what gives the sizes that it names."""
        self._givers = {self._inputs[-1].type.shape[0]: self._inputs[-1]} if has_counter else {}
        self._needs: dict[Node, tuple[Value, ...]] = {}
        for node in self._graph.nodes:
            sizes = sizes_in(node) & self._givers.keys() if node.op is not DATA else ()
            self._needs[node] = (*node.inputs, *map(self._givers.__getitem__, sorted(sizes, key=str)))
            for size in new_sizes(node) - self._givers.keys():
                self._givers[size] = next(y for y in node.outputs if size in dims.symbols(*y.type.shape))

    def _needed(self, wanted: Iterable[Value], given: Collection[Value] = ()) -> set[Node]:
        needed, pending = set(), list(wanted)
        while pending:
            if (value := pending.pop()) not in given and value.node not in needed:
                needed.add(value.node)
                pending += self._needs[value.node]
        return needed

    def _choose(self, varying: Sequence[Value]) -> list[Value]:
        """What to store for the way back. A cheap value is computed again, unless its operands would take more room."""
        backward = set(self._seeds)
        for node in self._graph.nodes:
            backward.update(node.outputs if backward.intersection(self._needs[node]) else ())
        self._backward = backward
        readers = (node for node in self._needed(self._gradients) if backward.intersection(node.outputs))
        read = {*self._gradients, *(value for node in readers for value in self._needs[node])} - backward
        plans: dict[Value, frozenset[Value]] = {}
        stored: set[Value] = set()
        for node in self._graph.nodes:
            for value in (y for y in node.outputs if y not in backward):
                parts = frozenset().union(*map(plans.__getitem__, self._needs[node]))
                is_cheap = node.has(_CHEAP) or node.op in (p.gather, p.scatter) or not parts
                is_better = is_cheap and sum(map(nbytes, parts - stored)) <= nbytes(value)
                can_store = not dims.symbols(*value.type.shape) & self._givers.keys()
                if node.op in (DATA, CONST):
                    plans[value] = frozenset([value] if value in varying else [])
                else:
                    plans[value] = parts if (is_better and not draws(node)) or not can_store else frozenset([value])
                stored.update(plans[value] if value in read else ())
        return [value for node in self._graph.nodes for value in node.outputs if value in stored]

    def _replayed(
        self, given: Mapping[Value, Tensor], wanted: Sequence[Value], checks: Collection[Node] = ()
    ) -> list[Tensor]:
        captured = self._graph.inputs[len(self._inputs) + len(self._seeds) :]
        given = {**dict(zip(captured, self._captured, strict=True)), **given}
        needed = {*checks, *self._needed([*wanted, *(x for node in checks for x in self._needs[node])], given)}
        nodes = tuple(node for node in self._graph.nodes if node in needed)
        return call(Graph("part", tuple(given), nodes, tuple(wanted)), *given.values(), sizes={})

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and the values of `stored`."""
        checks = [node for node in self._graph.nodes if asserts(node) and self._backward.isdisjoint(self._needs[node])]
        found = self._replayed(dict(zip(self._inputs, inputs, strict=True)), [*self._results, *self.stored], checks)
        return found[: len(self._results)], found[len(self._results) :]

    def backward(
        self, inputs: Sequence[Tensor | None], stored: Sequence[Tensor], seeds: Sequence[Tensor]
    ) -> list[Tensor]:
        """The cotangents of the sources. `seeds` are those of the targets, and then the totals."""
        pairs = zip((*self._inputs, *self.stored, *self._seeds), (*inputs, *stored, *seeds), strict=True)
        return self._replayed({value: x for value, x in pairs if x is not None}, self._gradients)

    def input_position(self, value: Value) -> int | None:
        return self._inputs.index(value) if value in self._inputs else None

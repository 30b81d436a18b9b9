"""What the transformations share: tracing a function into primitives, and going through those one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ge.graph import DATA, Graph, Node, Operator, Symbol, TensorType, Value, dims
from ge.graph.ir import Attrs, Operands, flatten_operands, map_operands
from ge.ops.core import Mode, Scope, Tensor, active, as_tensor, op_of, views
from ge.ops.core.interpreter import replay
from ge.ops.flow.assertions import AssertSize
from ge.ops.transforms.dependence import new_sizes

Function: TypeAlias = Callable[..., Sequence[Tensor]]  # of tensors; it closes over whatever is not transformed
Sparse: TypeAlias = list[Any]  # tensors, with None for zeros

KEPT: set[Operator] = {AssertSize}  # and the GE ops that have rules of their own. They are not expanded.
KEPT_ELEMENTWISE: set[Operator] = set()  # the elementwise ones among those, each of which has one operand


class Transformed(Scope):
    """The scope of a function that is about to be transformed."""

    is_transformed = True
    kept = KEPT

    def __init__(self, parent: Scope) -> None:
        super().__init__(Mode.EXPAND, parent)

    def child(self) -> Scope:
        return Transformed(self)


def state_guards(sizes: Set[Symbol]) -> None:
    """Turn the guards on these sizes, which were read from data, into nodes. A replay gives such sizes new names."""
    guards = active().root.guards
    for guard in [guard for margin, guard in guards.items() if sizes & dims.symbols(margin)] if sizes else ():
        AssertSize(margin=guard.margin, message=f"the graph needs {guard.claim}", error=guard.error.__name__)


def traced(function: Function, types: Iterable[TensorType], scope: Scope | None = None) -> tuple[Graph, list[Tensor]]:
    """The graph of `function`, and what that has captured from the active scope, which it takes after `types`."""
    outer = active()
    with scope or Transformed(outer) as inner:
        inputs = [Tensor(inner, inner.add_input(f"input_{k}", item)) for k, item in enumerate(types)]
        outputs = [as_tensor(y).value_in(inner) for y in function(*inputs)]
        state_guards({size for node in inner.nodes for size in new_sizes(node)})
    return inner.finish("transformed", outputs), [Tensor(outer, value) for value in inner.captures]


@dataclass
class Step:
    """A node of a traced graph, as a rule sees it. Its operands are values of `scope`."""

    node: Node
    scope: Scope
    operands: Operands
    attrs: Attrs
    is_active: Sequence[bool] = ()  # of each input: whether it has a derivative that matters, or a batch axis
    is_wanted: Sequence[bool] = ()  # of each output: whether its derivative matters
    outputs: Sequence[Tensor] = ()
    # Takes over the cotangent that an input has so far, if any. The rule must then include it in what it gives.
    seize: Callable[[int], Tensor | None] = field(default=lambda position: None)

    @property
    def inputs(self) -> list[Tensor]:
        return [Tensor(self.scope, value) for value in flatten_operands(self.operands)]

    def with_inputs(self, inputs: Iterable[Tensor]) -> Operands:
        remaining = iter(inputs)
        return map_operands(lambda _: next(remaining).value_in(active()), self.operands)

    def again(self, inputs: Iterable[Tensor] | None = None, **attrs: Any) -> list[Tensor]:
        """The op applied in the active scope, to its own inputs or to others."""
        scope, operands = active(), self.with_inputs(self.inputs if inputs is None else inputs)
        outputs = op_of(self.node).bind(scope, operands, {**self.attrs, **attrs})
        return [Tensor(scope, value) for value in outputs]

    def expanded(self, inputs: Iterable[Tensor]) -> list[Tensor]:
        """The body of a kept op."""
        op: Any = op_of(self.node)
        return [Tensor(active(), value) for value in op._inline(active(), self.with_inputs(inputs), self.attrs)]


def walk(graph: Graph, inputs: Sequence[Tensor], visit: Callable[[Step], Sequence[Tensor]]) -> list[Tensor]:
    """Replay `graph` in the active scope, with `visit` to give the outputs of each node."""
    scope = active()

    def apply(node: Node, operands: Operands, attrs: Attrs) -> list[Value]:
        return [y.value_in(scope) for y in visit(Step(node, scope, operands, attrs))]

    return [Tensor(scope, y) for y in replay(scope, graph, [x.value_in(scope) for x in inputs], {}, apply)]


def types_of(tensors: Iterable[Tensor]) -> list[TensorType]:
    return [x.value.type for x in tensors]


def zeros_like(x: Tensor) -> Tensor:
    return views.filled(x.dims, 0, x.dtype)


def dense(items: Sparse, models: Iterable[Tensor]) -> list[Tensor]:
    return [zeros_like(model) if x is None else x for x, model in zip(items, models, strict=True)]


def positions_of(flags: Iterable[Any]) -> list[int]:
    return [position for position, flag in enumerate(flags) if flag]


def picked(items: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    return [items[position] for position in positions]


def placed(items: Iterable[Any], positions: Collection[int], others: Sequence[Any]) -> list[Any]:
    """`others`, with `items` in place of those at `positions`."""
    replacements = dict(zip(positions, items, strict=True))
    return [replacements.get(position, x) for position, x in enumerate(others)]


def restricted(function: Function, inputs: Sequence[Tensor], positions: Collection[int], *last: Tensor) -> Function:
    """`function` of the inputs at `positions` alone."""
    return lambda *some: function(*placed(some, positions, inputs), *last)


def draws(node: Node) -> bool:
    """Whether running `node` twice would give other random numbers."""
    call = dict(node.attrs.get("settings", ())).get("call") if node.op is not DATA else None
    if node.attrs.get("name") == "draw" or getattr(call, "draws", False):
        return True
    return any(draws(inner) for graph in node.subgraphs() for inner in graph.nodes)

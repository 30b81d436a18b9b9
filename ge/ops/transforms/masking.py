"""Taking a whole batch down a branch or through a loop, when some of its items would not have come that way.

Those items are *idle*. Their results are dropped. Where working on their own values could do harm, they borrow those of
an item that is not idle, so that the batch raises no error, takes no step and has no NaN that its items would not.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ge.graph import Dim, Graph, Node, Symbol, Trait, Value, dims
from ge.graph.dtypes import BOOL, I64
from ge.graph.index_maps import AXIS, LOOKUP
from ge.graph.ir import sizes_in
from ge.ops.core import Tensor, active, views
from ge.ops.core import primitives as p
from ge.ops.flow.control import case, repeat
from ge.ops.transforms.steps import Function, Step, walk

_FEW_ELEMENTS = 64  # of an item, which are always worth masking


def _within(node: Node) -> list[Node]:
    return [inner for graph in node.subgraphs() for inner in graph.walk()]


def _elements(values: Collection[Value]) -> int:
    return sum(dims.nominal(value.type.size) for value in values)


def must_borrow(node: Node) -> bool:
    """Whether an idle item could fail in the subgraphs, go on for ever, or put a NaN into a derivative."""
    risks = (x.has(Trait.CHECKS | Trait.ASSERTS | Trait.OPAQUE) and x.op is not case for x in _within(node))
    return active().is_transformed or any(risks)


def is_worth_masking(node: Node, batched: Collection[Value]) -> bool:
    """Otherwise the items had better go one by one. `batched` has the inputs that differ between them.

    A mask passes over the whole of each array, which must not outweigh a step that touches a few of its elements.
    """
    inner = _within(node)
    if any(
        (x.has(Trait.OPAQUE) and not x.has(Trait.CONTROL_FLOW | Trait.ASSERTS)) or x.type == "NumpyCall" for x in inner
    ):
        return False
    if node.op is not case and active().is_transformed and active().nesting:  # its gradient has little room for steps
        return False
    made = [
        y for x in inner if not x.has(Trait.SOURCE | Trait.CONTROL_FLOW) and x.op is not p.scatter for y in x.outputs
    ]
    borrowed = [x for x in node.inputs if x in batched] if must_borrow(node) else []
    return max(_elements(node.outputs), _elements(borrowed)) <= max(2 * _elements(made), _FEW_ELEMENTS)


def any_of(flags: Tensor) -> Tensor:
    return p.reduce(flags, axes=(0,), combine="max")


def chosen(flags: Tensor, new: Sequence[Tensor], old: Sequence[Tensor]) -> list[Tensor]:
    return [p.select(views.place(flags, a.dims, [0]), a, b) for a, b in zip(new, old, strict=True)]


def lent(is_busy: Tensor, xs: Sequence[Tensor], has_axis: Sequence[bool]) -> list[Tensor]:
    """`xs`, in which each idle item has the values of the last busy one. There must be one."""
    positions = p.iota(shape=is_busy.dims, value=AXIS[0], dtype=I64)
    lender = p.reduce(p.select(is_busy, positions, 0), axes=(0,), combine="max")

    def filled(x: Tensor) -> Tensor:
        return chosen(is_busy, [x], [p.gather(x, [lender], shape=x.dims, index=(LOOKUP[0], *AXIS[1 : x.ndim]))])[0]

    return [filled(x) if flag else x for x, flag in zip(xs, has_axis, strict=True)]


def _size_in(iota: Node) -> Dim:
    """Its value without the constant term. A loop's counter ends as such a size, less one."""
    return iota.attrs["value"] - dict(dims.terms(iota.attrs["value"])).get((), 0)


def only_count_steps(graph: Graph, readers: Collection[Node], batched: Collection[Value]) -> bool:
    """Whether the sizes that `readers` take from data are nothing but the lengths of loops that are worth masking."""
    if any(node.op is not p.read_size for node in readers):
        return False
    sizes: set[Symbol] = {node.outputs[0].type.shape[0] for node in readers}  # type: ignore[misc]

    def is_free(node: Node) -> bool:
        if node.op is repeat and node.attrs["count"] in sizes:
            return is_worth_masking(node, batched) and not any(sizes & sizes_in(x) for x in _within(node))
        if node.op is p.iota and node.outputs[0].type.size == 1 and _size_in(node) in sizes:
            return True
        return not sizes & sizes_in(node) or all(y.type.size == 0 for y in node.outputs)

    return all(map(is_free, graph.nodes)) and not any(sizes & dims.symbols(*y.type.shape) for y in graph.outputs)


def with_tests_for_counts(graph: Graph, readers: Collection[Node], captured: Sequence[Tensor]) -> Function:
    """`graph` as a function whose loops test their counters, where they had those sizes for lengths."""

    def function(*xs: Tensor) -> list[Tensor]:
        counts: dict[Dim, tuple[Tensor, Dim]] = {}  # each with its greatest value

        def visit(step: Step) -> Sequence[Tensor]:
            node = step.node
            if node in readers:
                counts[node.outputs[0].type.shape[0]] = step.inputs[0], step.attrs["most"]
                return [views.filled((0, 0), False, BOOL)]  # so the size is 0 from here on
            if node.op is repeat and node.attrs["count"] in counts:
                return _repeat_until(step, *counts[node.attrs["count"]])
            if node.op is p.iota and (size := _size_in(node)) in counts:
                (constant,) = step.again()
                return [p.add(constant, p.astype(counts[size][0], constant.dtype))]
            return step.again()

        return walk(graph, [*xs, *captured], visit)

    return function


def _repeat_until(step: Step, count: Tensor, most: Dim) -> list[Tensor]:
    inputs, carried = step.inputs, len(step.node.outputs)

    def goes_on(taken: Dim, state: Sequence[Tensor]) -> Tensor:
        has_steps = p.lt(p.iota(shape=(), value=taken, dtype=I64), count)
        return p.bit_and(has_steps, state[0]) if step.attrs["stops"] else has_steps

    def body(_: Tensor, *given: Tensor) -> list[Tensor]:
        state = step.attrs["body"](*given[:-1], *inputs[carried:], given[-1])
        return [goes_on(given[-1].dims[0] + 1, state), *state]

    return repeat([goes_on(0, inputs), *inputs[:carried]], count=most, stops=True, body=body)[1:]

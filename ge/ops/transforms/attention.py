"""Keeping attention's matrix of weights from being stored for a gradient.

Large attention becomes a loop over blocks of its rows, whose body is a checkpoint. The way back through that loop then
computes each block's weights again, and has finished with them while they are in the cache.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ge.graph import Graph, Node, Shape, Trait, Value, dims, index_maps
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, guards, views
from ge.ops.core import primitives as p
from ge.ops.flow.control import repeat
from ge.ops.nn.normalization import SoftmaxV2
from ge.ops.transforms.custom import Checkpoint
from ge.ops.transforms.steps import KEPT_ELEMENTWISE, Step, traced, walk

_BLOCK_WEIGHTS = 1 << 17
_LEAST_ROWS = 128  # of a block, however many keys there are


class _Blocks(NamedTuple):
    """`rows`, cut into single positions before `axis`, and into `size` positions along it."""

    rows: Shape
    axis: int
    size: int

    @property
    def counts(self) -> Shape:
        return (*self.rows[: self.axis], dims.ceildiv(self.rows[self.axis], self.size))

    def box(self, counters: Shape) -> tuple[Shape, Shape]:
        """A block's index and shape, as far as the last axis that is cut. The last may overlap the one before."""
        *outer, turn = counters
        length = self.rows[self.axis]
        size = dims.minimum(self.size, length)
        start = turn * size if dims.mod(length, self.size) == 0 else dims.minimum(turn * self.size, length - size)
        return (*outer, AXIS[self.axis] + start), (*[1] * self.axis, size)


def _blocks(weights: Shape) -> _Blocks | None:
    """How to cut the rows of `weights`, unless one block would have them all."""
    sizes = [guards.hint(size) or 0 for size in weights]
    for axis in range(len(weights) - 1) if all(sizes) else ():
        size = _BLOCK_WEIGHTS // math.prod(sizes[axis + 1 :])
        if size := max(size, _LEAST_ROWS) if axis == len(weights) - 2 else size:
            count = -(-sizes[axis] // size)
            size = -(-sizes[axis] // count) if isinstance(weights[axis], int) else size
            return _Blocks(weights[:-1], axis, size) if count * math.prod(sizes[:axis]) > 1 else None
    return None


def _works_by_rows(node: Node, rows: Shape) -> bool:
    """Whether each row of the node's result comes from the same row of its first operand."""
    rank = len(rows)
    if node.has(Trait.ELEMENTWISE) or node.op in KEPT_ELEMENTWISE:
        return True
    if not node.inputs or node.inputs[0].type.shape[:rank] != rows:
        return False
    if node.op in (p.reduce, SoftmaxV2):
        return all(axis % len(node.inputs[0].type.shape) >= rank for axis in node.attrs["axes"])
    if node.op is p.view:
        index = node.attrs["index"]
        return index[:rank] == index_maps.identity(rows) and dims.symbols(*index[rank:]).isdisjoint(AXIS[:rank])
    return node.op is p.reshape or (node.op is p.matmul and len(node.inputs[0].type.shape) == rank + 1)


def _attention(product: Node, order: Mapping[Node, int], uses: Mapping[Value, int]) -> list[Node] | None:
    """The nodes from the products of the scores, through a softmax, to `product`, if nothing else reads between."""
    rows, members, pending = product.inputs[0].type.shape[:-1], {product}, [product.inputs[0]]
    while pending:
        if (value := pending.pop()).type.shape and (node := value.node) not in members and _works_by_rows(node, rows):
            members.add(node)
            pending += () if node.op is p.matmul else node.inputs
    nodes, scored = sorted(members, key=order.__getitem__), set[Value]()
    for node in nodes[:-1]:
        scored.update(node.outputs if node.op is p.matmul or not scored.isdisjoint(node.inputs) else ())
    ops = {value.node.op for value in scored}
    inside = Counter(value for node in nodes for value in node.inputs)
    is_closed = product.inputs[1] not in scored and all(inside[value] == uses[value] for value in scored)
    return nodes if is_closed and (SoftmaxV2 in ops or {p.exp, p.reduce} <= ops) else None


def _part(x: Tensor, index: Shape, shape: Shape) -> Tensor:
    """A block of `x`, taken from whatever that is a view of, so that no broadcast is stored."""
    index, shape = (*index, *AXIS[len(index) : x.ndim]), (*shape, *x.dims[len(shape) :])
    while (node := x.value.node).op is p.view:
        x, index = Tensor(x.scope, node.inputs[0]), index_maps.apply(node.attrs["index"], index)
    if node.op is p.iota:
        return p.iota(shape=shape, value=index_maps.apply([node.attrs["value"]], index)[0], dtype=x.dtype)
    return p.remap(x, shape, index)


def _block_by_block(steps: Sequence[Step], blocks: _Blocks) -> Tensor:
    made = {value for step in steps for value in step.node.outputs}

    def filled_in(result: Tensor, counters: Shape = ()) -> list[Tensor]:
        if counts := blocks.counts[len(counters) :]:
            return repeat(
                [result], count=counts[0], stops=False, body=lambda y, at: filled_in(y, (*counters, at.dims[0]))
            )
        index, shape = blocks.box(counters)
        parts: dict[tuple[Node, int], Tensor] = {}
        for step in steps:
            for k, (value, x) in enumerate(zip(step.node.inputs, step.inputs, strict=True)):
                is_product = step.node.op is p.matmul
                if value not in made or (is_product and (k == 1 or step is not steps[-1])):
                    cut = x.ndim - 2 if is_product and k == 1 else x.ndim  # all rows share the keys and the values
                    parts[step.node, k] = _part(x, index[:cut], shape[:cut])

        def attend(*given: Tensor) -> list[Tensor]:
            operands, found = dict(zip(parts, given, strict=True)), dict[Value, Tensor]()
            for step in steps:
                places = enumerate(step.node.inputs)
                xs = [operands[step.node, k] if (step.node, k) in operands else found[value] for k, value in places]
                attrs = {"shape": (*shape, *step.attrs["shape"][len(shape) :])} if "shape" in step.attrs else {}
                found[step.node.outputs[0]] = step.again(xs, **attrs)[0]
            return [found[steps[-1].node.outputs[0]]]

        (block,) = Checkpoint(list(parts.values()), body=attend)
        return [p.scatter(result, block, [], index=(*index, *AXIS[len(index) : block.ndim]), combine=None)]

    weights, values = steps[-1].inputs
    return filled_in(views.filled((*weights.dims[:-1], values.dims[-1]), 0, values.dtype))[0]


def in_blocks(graph: Graph, live: Collection[Value]) -> tuple[Graph, list[Tensor]] | None:
    """`graph` with each large attention whose result is `live` as such a loop, as `traced` gives it; or None."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    uses = Counter([*(value for node in graph.nodes for value in node.inputs), *graph.outputs])
    regions: dict[Node, list[Node]] = {}
    for node in (node for node in graph.nodes if node.op is p.matmul and node.outputs[0] in live):
        keys, columns = (guards.hint(size) or 0 for size in node.inputs[1].type.shape[-2:])
        if keys > columns and _blocks(node.inputs[0].type.shape) and (nodes := _attention(node, order, uses)):
            regions[node] = nodes
    steps: dict[Node, Step] = {}

    def visit(step: Step) -> Sequence[Tensor]:
        steps[step.node] = step
        if step.node in regions and (blocks := _blocks(step.inputs[0].dims)):
            return [_block_by_block([steps[node] for node in regions[step.node]], blocks)]
        return step.again()

    return traced(lambda *xs: walk(graph, xs, visit), [x.type for x in graph.inputs]) if regions else None

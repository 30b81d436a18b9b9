"""Rewrites that suit reductions and products to the host's cores. They depend on shapes alone, never on the
number of threads, so that results are bitwise repeatable.
"""

from __future__ import annotations

import functools

from ge.graph import Dim, Graph, Node, Shape, Trait, Value, dims, index_maps
from ge.graph.dtypes import F32, F64, FLOATS, HALVES, I64
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, as_tensor
from ge.ops.core import primitives as p
from ge.passes.engine import Match, Pattern, rule
from ge.passes.host.masks import products_under
from ge.passes.simplify.builtin import simplify
from ge.passes.simplify.folding import is_constant

_CHUNK_ELEMENTS = 1 << 15
_CHUNK_ROWS = 16  # a column reduction follows this many rows at once, about as many as the prefetcher can
_TINY_PRODUCT = 256  # multiplications; below it, a register tile is mostly padding
_SLIM_COLUMNS, _SLIM_WEIGHTS = 4, 64  # likewise, however many rows there are
_SMALL_RESULT = 64 * 64  # elements of a product, which are too few to share out
_MOST_SEARCHED = 64  # values
_DEPTH_PARTS, _LEAST_PART = 8, 1024
_TABLES, _LEAST_UPDATES = 8, 32  # of a long scatter; and the updates that it must have for each place


def starves_threads(rows: Dim, length: Dim) -> bool:
    """Whether `rows` rows of `length` elements are too few to share out, and long enough for that to matter."""
    rows, length = dims.typical(rows), dims.typical(length)
    if not isinstance(rows, int):
        return False
    if not isinstance(length, int):
        return rows == 1
    return length >= 2 * _CHUNK_ELEMENTS if rows == 1 else rows < 8 and length >= 8 * _CHUNK_ELEMENTS


def _is_long(node: Node) -> bool:
    """Whether a reduction is worth splitting into chunks."""
    shape = node.inputs[0].type.shape
    axes = [axis for axis in node.attrs["axes"] if shape[axis] != 1]
    if not axes or node.inputs[0].node.op is p.reduce_chunks:
        return False
    length, columns = dims.product(shape[axis] for axis in axes), dims.product(shape[axes[-1] + 1 :])
    if columns == 1:
        return starves_threads(node.outputs[0].type.size, length)
    length, columns = dims.typical(length), dims.typical(columns)
    is_short = dims.is_nonnegative(4 * _CHUNK_ROWS - length)
    return not is_short and not dims.is_nonnegative(2 * _CHUNK_ELEMENTS - length * columns)


@rule(Pattern(p.reduce, "x"))
def split_long_reduction(match: Match, x: Tensor) -> Tensor | None:
    if not _is_long(match.node):
        return None
    combine = match.node.attrs["combine"]
    axes = tuple(axis for axis in match.node.attrs["axes"] if x.dims[axis] != 1)
    per_position = dims.maximum(dims.typical(dims.product(x.dims[axes[0] + 1 :])), 1)
    least = _CHUNK_ROWS if len(axes) == 1 and per_position != 1 else 1
    if axes[1:2] == (axes[0] + 1,) and len(axes) > 2 and not isinstance(per_position, int):
        # Chunks are cut along the first axis, which may be a batch of one.
        first, kept = axes[0], match.node.attrs["axes"]
        merged = p.reshape(x, shape=(*x.dims[:first], x.dims[first] * x.dims[first + 1], *x.dims[first + 2 :]))
        return p.reduce(merged, axes=tuple(a - (a > first) for a in kept if a != first + 1), combine=combine)
    chunk = dims.maximum(_CHUNK_ELEMENTS // per_position, least)
    squeezed = [a for a in range(x.ndim) if a in axes or a not in match.node.attrs["axes"]]
    x = p.reshape(x, shape=tuple(x.dims[axis] for axis in squeezed))
    partial = p.reduce_chunks(x, axes=tuple(map(squeezed.index, axes)), combine=combine, chunk=chunk)
    return p.reduce(partial, axes=(0,), combine=combine)


def _is_tally(node: Node) -> bool:
    """Whether a scatter combines one long row of updates into few places, as a histogram does."""
    table, updates, *indices = (value.type for value in node.inputs)
    if not node.attrs["combine"] or len(updates.shape) != 1 or not any(index.shape for index in indices):
        return False
    is_long = dims.is_nonnegative(updates.size - dims.maximum(2 * _CHUNK_ELEMENTS, _LEAST_UPDATES * table.size))
    return is_long and table.dtype not in HALVES and not dims.symbols(*node.attrs["index"]) & {AXIS[0]}


@rule(Pattern(p.scatter))
def split_long_scatter(match: Match) -> Tensor | None:
    """Each part of the updates goes into a table of its own, so that the parts are independent."""
    if not _is_tally(node := match.node):
        return None
    table, updates, *indices = (Tensor(match.scope, value) for value in node.inputs)
    combine, (length,) = node.attrs["combine"], updates.dims
    shape = _TABLES, dims.ceildiv(length, _TABLES)
    position = AXIS[0] * shape[1] + AXIS[1]
    updates, *indices = (
        p.remap(x, shape, [dims.minimum(position, length - 1)]) if x.ndim else x for x in (updates, *indices)
    )
    nothing = as_tensor(
        -0.0 if combine == "add" and table.dtype in FLOATS else p.identity_of(combine, table.dtype), table.dtype
    )
    if dims.mod(length, _TABLES) != 0:
        updates = p.select(p.lt(p.iota(shape=shape, value=position - length, dtype=I64), 0), updates, nothing)
    tables = p.broadcast(nothing, (_TABLES, *table.dims))
    tables = p.scatter(tables, updates, indices, index=(AXIS[0], *node.attrs["index"]), combine=combine)
    parts = (p.remap(tables, table.dims, (k, *AXIS[: table.ndim])) for k in range(_TABLES))
    return functools.reduce(p.COMBINERS[combine], parts, table)


def _memory_order(node: Node) -> list[int] | None:
    """The order of a large reduction's axes in which all that it reads lies, if there is one and it is another."""
    shape = node.inputs[0].type.shape
    long = [axis for axis, size in enumerate(shape) if size != 1]
    if len(long) < 2 or dims.is_nonnegative(_CHUNK_ELEMENTS - dims.product(shape)):
        return None
    pending: list[tuple[Value, Shape]] = [(node.inputs[0], AXIS[: len(shape)])]
    seen, reads = set(), []
    while pending:
        value, index = read = pending.pop()
        if read in seen or not value.type.shape or value.node.op is p.iota:
            continue
        seen.add(read)
        if len(seen) > _MOST_SEARCHED:
            return None
        if value.node.op is p.view:
            pending.append((value.node.inputs[0], index_maps.apply(value.node.attrs["index"], index)))
        elif value.node.has(Trait.ELEMENTWISE):
            pending += [(operand, index) for operand in value.node.inputs]
        else:
            steps = {axis: dims.stride(dims.flatten(index, value.type.shape), AXIS[axis]) for axis in long}
            if None in steps.values():
                return None
            reads.append({axis: abs(dims.nominal(step)) for axis, step in steps.items() if step not in (0, None)})
    if all(len(steps) < len(long) for steps in reads):  # two sums of the same, as of complex parts, stay neighbours
        long = [axis for axis in long if shape[axis] != 2 or axis in node.attrs["axes"]]
    # A broadcast has no say.
    orders = {tuple(sorted(long, key=lambda axis: -steps[axis])) for steps in reads if steps.keys() >= set(long)}
    order = list(orders.pop()) if len(orders) == 1 else long
    return None if order == long else [*order, *(axis for axis in range(len(shape)) if axis not in long)]


@rule(Pattern(p.reduce, "x"))
def reduce_in_memory_order(match: Match, x: Tensor) -> Tensor | None:
    if match.memo or not (order := _memory_order(match.node)):
        return None
    axes, match.memo["is busy"] = match.node.attrs["axes"], True  # a layout rule may turn the new one back
    y = p.reduce(p.transpose(x, order), axes=tuple(sorted(map(order.index, axes))), combine=match.node.attrs["combine"])
    match.memo.clear()
    return p.transpose(y, index_maps.inverse([axis for axis in order if axis not in axes]))


def _is_thin(node: Node) -> bool:
    """Whether a product reuses so little that it is better a fused reduction. One row times weights is not."""
    a, b = node.inputs
    (*batch, m, k), n = a.type.shape, b.type.shape[-1]
    b_is_shared = b.node.op is p.view and not dims.symbols(*b.node.attrs["index"]) & {*AXIS[: len(batch)]}
    rows = m * dims.product(batch) if b_is_shared else m
    is_tiny = dims.is_nonnegative(_TINY_PRODUCT - rows * k * n)
    is_slim = dims.is_nonnegative(_SLIM_COLUMNS - n) and dims.is_nonnegative(_SLIM_WEIGHTS - k * n)
    return n == 1 or k in (0, 1) or is_tiny or is_slim or (rows == 1 and not is_constant(b))


def _as_reduction(a: Tensor, b: Tensor) -> Tensor:
    (*batch, m, k), n = a.dims, b.dims[-1]
    *outer, row, inner, column = AXIS[: len(batch) + 3]
    shape = (*batch, m, k, n)
    products = p.mul(p.remap(a, shape, (*outer, row, inner)), p.remap(b, shape, (*outer, inner, column)))
    return p.reduce(products, axes=(len(batch) + 1,), combine="add")


def _is_deep(node: Node) -> bool:
    """Whether a product, such as a tall matrix's x.T @ x, has work to share out only along its depth."""
    a, b = node.inputs
    depth, size = a.type.shape[-1], node.outputs[0].type.size
    is_plain = len(a.type.shape) == 2 and a.type.dtype in (F32, F64) and not is_constant(b)
    is_long = isinstance(depth, int) and depth >= _DEPTH_PARTS * _LEAST_PART
    return is_plain and is_long and dims.is_nonnegative(_SMALL_RESULT - size)


def _in_parts(a: Tensor, b: Tensor) -> Tensor:
    (m, k), n, (number, row, column) = a.dims, b.dims[1], AXIS[:3]
    part, left = k // _DEPTH_PARTS, k % _DEPTH_PARTS
    parts = p.matmul(
        p.remap(a, (_DEPTH_PARTS, m, part), (row, number * part + column)),
        p.remap(b, (_DEPTH_PARTS, part, n), (number * part + row, column)),
    )
    total = p.reduce(parts, axes=(0,), combine="add")
    return (
        p.add(total, _as_reduction(p.narrow(a, 1, k - left, left), p.narrow(b, 0, k - left, left))) if left else total
    )


def prepare(graph: Graph) -> Graph:
    """Split long reductions, long scatters and deep products, and turn thin products into reductions."""
    scoring = {x.name for node in graph.walk() if node.op is p.attend for x in products_under(node.inputs[0])}

    @rule(Pattern(p.matmul, "a", "b"))
    def reshape_product(match: Match, a: Tensor, b: Tensor) -> Tensor | None:
        if match.node.name in scoring:
            return None
        return _as_reduction(a, b) if _is_thin(match.node) else _in_parts(a, b) if _is_deep(match.node) else None

    tests = [("matmul", _is_thin), ("matmul", _is_deep), ("reduce", _is_long), ("reduce", _memory_order)]
    tests.append(("scatter", _is_tally))
    has_work = any(node.type == kind and test(node) for node in graph.walk() for kind, test in tests)
    rules = reshape_product, reduce_in_memory_order, split_long_reduction, split_long_scatter
    return simplify(graph, *rules) if has_work else graph

"""What a graph says about the keys of an attention: which a mask hides, and which of a cache's are not yet written."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from ge.graph import CONST, Dim, Node, Shape, Trait, Value, dims, dtypes, index_maps
from ge.graph.dtypes import I32, I64, widened
from ge.graph.index_maps import AXIS
from ge.ops.core import Tensor, as_tensor, op_of
from ge.ops.core import primitives as p
from ge.ops.core.primitives import MASKED
from ge.passes.engine.rewriting import scalar_constant

_MAX_NODES = 32  # between the first product and the softmax


def products_under(scores: Value) -> list[Node]:
    """The products whose elements become those of `scores`, one for one."""
    found, pending = {scores: None}, [scores]
    while pending and len(found) < _MAX_NODES:
        node = pending.pop().node
        if node.has(Trait.MOVES_DATA | Trait.ELEMENTWISE):
            pending += (fresh := [x for x in node.inputs if x not in found and x.type.size == scores.type.size])
            found.update(dict.fromkeys(fresh))
    return [value.node for value in found if value.node.op is p.matmul]


def _masking_steps(scores: Value) -> list[tuple[Node, Value]]:
    """The last steps that add to the scores, replace some or cast them, outermost first, each with its own scores."""
    steps: list[tuple[Node, Value]] = []
    while (node := scores.node).op in (p.add, p.select, p.cast):
        onward = [x for x in node.inputs if x.type.shape and products_under(x)]
        if len(onward) != 1 or onward[0].type.dtype not in dtypes.FLOATS:
            break
        if node.op is p.select:
            filler = scalar_constant(node.inputs[2 if onward[0] is node.inputs[1] else 1])
            if filler is None or not float(filler) <= MASKED:
                break
        steps.append((node, scores := onward[0]))
    return steps


def _greatest(value: Value) -> float:
    return float(ml_dtypes.finfo(value.type.dtype).max) / 2


def _largest_product(value: Value, limit: float) -> float | None:
    """A magnitude of the product that `value` is made from, up to which `value` stays within `limit`."""
    while value.type.dtype in dtypes.FLOATS:
        node, limit = value.node, min(limit, _greatest(value))
        if node.op is p.matmul:
            return limit
        if node.op in (p.mul, p.div):
            value, other = node.inputs[:: -1 if node.op is p.mul and not node.inputs[0].type.shape else 1]
            factor = scalar_constant(other)
            if factor is None or not 0 < abs(float(factor)) < math.inf:
                return None
            limit *= abs(float(factor)) ** (-1 if node.op is p.mul else 1)
        elif node.has(Trait.MOVES_DATA) or node.op in (p.cast, p.tanh):  # none makes anything larger
            (value,) = node.inputs
        else:
            return None
    return None


def visible_lengths(scores: Tensor) -> tuple[Tensor | None, float]:
    """For each row, the number of keys up to its last that is not hidden, and `Softmax.largest_product`.

    Layers that share a mask share the lengths too.
    """
    steps, largest = _masking_steps(scores.value), None
    if additions := [place for place, (node, _) in enumerate(steps) if node.op is p.add]:
        # What is added to hide a score does not hide a NaN or a huge one, as what replaces it does.
        largest = _largest_product(steps[-1][1], min(-MASKED / 4, *(_greatest(x) for _, x in steps)))
        steps = steps if largest else steps[: additions[0]]
    masks = [x for node, inner in steps for x in node.inputs if x is not inner and x.type.shape]
    if not masks:
        return None, math.inf
    shape, key = scores.dims, AXIS[scores.ndim - 1]
    indices = [x.node.attrs["index"] if x.node.op is p.view else index_maps.identity(shape) for x in masks]
    varying = dims.symbols(*(entry for index in indices for entry in index)) | {key}
    small = tuple(size if axis in varying else 1 for axis, size in zip(AXIS, shape, strict=False))

    def reduced(value: Value) -> Tensor:
        x = Tensor(scores.scope, value)
        return p.remap(x, small, index_maps.identity(small)) if x.ndim else x

    offsets = as_tensor(0, steps[-1][1].type.dtype)  # what the steps make of scores that are all zero
    for node, inner in reversed(steps):
        offsets = op_of(node)(*(offsets if x is inner else reduced(x) for x in node.inputs), **node.attrs)
    is_hidden = p.le(p.astype(offsets, widened(offsets.dtype)), MASKED)
    counts = p.select(is_hidden, 0, p.iota(shape=small, value=key + 1, dtype=I64))
    last = p.reduce(counts, axes=(len(shape) - 1,), combine="max")
    # Where all are hidden, none outweighs the others.
    lengths = p.select(p.lt(0, last), last, p.iota(shape=small[:-1], value=shape[-1], dtype=I64))
    return p.broadcast(lengths, shape[:-1]), largest or math.inf


def _behind_views(value: Value, index: Shape) -> tuple[Value, Shape]:
    """Where the element at `index` comes from. A scalar operand serves every index."""
    while value.node.op is p.view:
        value, index = value.node.inputs[0], index_maps.apply(value.node.attrs["index"], index)
    return value, index if value.type.shape else ()


def _position(value: Value, index: Shape) -> Dim | None:
    """The element at `index`, if `value` only counts."""
    value, index = _behind_views(value, index)
    if value.node.op is p.iota:
        return index_maps.apply([value.node.attrs["value"]], index)[0]
    if value.node.op is CONST and np.array_equal(numbers := value.node.attrs["value"].ravel(), range(numbers.size)):
        return dims.flatten(index, value.type.shape)
    return None


def written_part(values: Tensor) -> tuple[Tensor, Tensor | None]:
    """For `where(key < count, cache, 0)`, the cache and each matrix's count. Otherwise `values` and None."""
    shape, scope = values.dims, values.scope
    key, column = AXIS[values.ndim - 2 : values.ndim]
    chosen, index = _behind_views(values.value, index_maps.identity(shape))
    if chosen.node.op is not p.select or scalar_constant(chosen.node.inputs[2]) != 0:
        return values, None
    (test, at), (cache, place) = (_behind_views(x, index) for x in chosen.node.inputs[:2])
    if test.node.op not in (p.lt, p.le) or test.node.inputs[0].type.dtype not in (I32, I64):
        return values, None
    count, where = _behind_views(test.node.inputs[1], at)
    if _position(test.node.inputs[0], at) != key or {key, column} & dims.symbols(*where):
        return values, None
    counts = p.astype(Tensor(scope, count), I64)
    counts = p.add(p.min(counts, 2**62), 1) if test.node.op is p.le else counts
    # The view comes last, so that the kernel sees which heads share a count, and can take them as rows of one matrix.
    return p.remap(Tensor(scope, cache), shape, place), p.remap(counts, shape[:-2], where)

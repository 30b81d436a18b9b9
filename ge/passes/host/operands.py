"""Looking at the operands of quantised arithmetic, whose scales and zero points are mostly broadcast constants."""

from __future__ import annotations

from collections.abc import Sequence

from ge.graph import CONST, Array, Trait, Value, dims, index_maps
from ge.graph.index_maps import AXIS
from ge.graph.ir import origin
from ge.ops.core import Tensor
from ge.ops.core import primitives as p
from ge.ops.core.registry import has_symbols, primitive_of
from ge.passes.simplify import algebra, views

MAX_DEPTH = 32  # of the nodes that are looked through
VIEW_RULES = (algebra.use_scalar_directly, *views.RULES)  # these keep each broadcast one view, and fold nothing


def operands_of(x: Tensor) -> list[Tensor]:
    return [Tensor(x.scope, value) for value in x.value.node.inputs]


def is_zero(x: Tensor) -> bool:
    node = origin(x.value, p.cast).node
    return node.op is CONST and not node.attrs["value"].any()


def unrepeated(x: Tensor, keep: Sequence[int] = ()) -> Tensor:
    """`x` with a size of 1 on each axis, but for those to `keep`, along which it is broadcast."""
    if x.value.node.op is not p.view:
        return x
    used = dims.symbols(*x.value.node.attrs["index"])
    shape = [size if AXIS[axis] in used or axis in keep or size == 0 else 1 for axis, size in enumerate(x.dims)]
    return p.remap(x, shape, index_maps.identity(tuple(shape)))


def contents(value: Value) -> Array | None:
    """The elements of a constant, or of a view of one."""
    node = value.node
    if not node.has(Trait.MOVES_DATA) or has_symbols(node.attrs):
        return None if value.known is None or value.known.dtype == object else value.known
    source = contents(node.inputs[0])
    return None if source is None else primitive_of(node).evaluate([source], node.attrs, value.type)


def compact_constant(x: Tensor) -> Array | None:
    """The elements of `x`, if it is constant, in the least shape that broadcasts to it."""
    return None if origin(x.value).known is None else contents(unrepeated(x).value)

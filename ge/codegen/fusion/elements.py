"""Following an element back through views, reshapes and casts, to the memory that it comes from."""

from __future__ import annotations

from ge.codegen.fusion.groups import Element, Read
from ge.codegen.loopir import variables
from ge.graph import Dim, Node, Shape, Symbol, Value, dims, index_maps
from ge.ops.core import primitives as p
from ge.passes.engine.rewriting import scalar_constant


def is_alias(node: Node) -> bool:
    """Whether the node's result has the very layout of its operand."""
    if node.op is not p.view:
        return node.op is p.reshape
    source, result = node.inputs[0].type, node.outputs[0].type
    in_order = dims.flatten(index_maps.identity(result.shape), result.shape)
    return source.size == result.size and dims.flatten(node.attrs["index"], source.shape) == in_order


def owner_of(value: Value) -> Value:
    while is_alias(value.node):
        value = value.node.inputs[0]
    return value


def source_of(element: Element) -> Element:
    """The element that a view, reshape, cast or scaling takes."""
    node = element.value.node
    source = node.inputs[0]
    if node.op is p.view:
        return Element(source, index_maps.apply(node.attrs["index"], element.at))
    if node.op is p.reshape:
        at, shape, before = element.at, element.value.type.shape, source.type.shape
        kept: Shape = ()  # the last axes that both have, which a division by symbolic sizes might not recover
        while len(shape) > 1 and len(before) > 1 and shape[-1] == before[-1] != 0:
            kept, at, shape, before = (at[-1], *kept), at[:-1], shape[:-1], before[:-1]
        return Element(source, (*dims.unflatten(dims.flatten(at, shape), before), *kept))
    return Element(source, element.at)


def offset_of(element: Element) -> Dim:
    return dims.flatten(element.at, element.value.type.shape)


def broadcast_operands(values: tuple[Value, ...], at: Shape) -> tuple[Element, ...]:
    return tuple(Element(value, at if value.type.shape else ()) for value in values)


def divides(index: Shape, among: frozenset[Symbol] | None = None) -> bool:
    found = variables(*(call for entry in index for call in dims.calls(entry)))
    return bool(found if among is None else found & among)


def regular(reads: list[Read], among: frozenset[Symbol]) -> Read:
    """The furthest read whose offset divides none of these variables."""
    return next(read for read in reversed(reads) if not divides((read.offset,), among))


def is_scaling(node: Node) -> bool:
    return node.op in (p.mul, p.div) and scalar_constant(node.inputs[1]) is not None

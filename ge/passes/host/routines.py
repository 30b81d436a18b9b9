"""Giving NumPy's routines strided views, which they read where they lie, in place of copies."""

from __future__ import annotations

from typing import Any

from ge.graph import Graph, Node, Shape, Value, dims, index_maps
from ge.graph.index_maps import AXIS
from ge.ops.arrays.routines import is_routine
from ge.ops.core import Tensor
from ge.ops.core import primitives as p
from ge.ops.core.host import host_call
from ge.passes.engine import Match, Pattern, rewrite, rule


def _window(value: Value) -> tuple[Value, Any]:
    """What `value` is an even view of, with the view's shape, offset and strides. Else it is itself, with None."""
    shape, source = value.type.shape, value
    index: Shape = AXIS[: len(shape)]
    while source.node.op is p.view:
        source, index = source.node.inputs[0], index_maps.apply(source.node.attrs["index"], index)
    offset = dims.flatten(index, source.type.shape)
    strides = tuple(dims.stride(offset, axis) for axis in AXIS[: len(shape)])
    if source is value or None in strides or dims.symbols(*filter(None, strides)) & {*AXIS}:
        return value, None
    return source, (shape, index_maps.apply([offset], [0] * len(shape))[0], strides)


def _has_views(node: Node) -> bool:
    is_untouched = is_routine(node) and not any(dict(node.attrs["settings"])["windows"])
    return is_untouched and any(_window(value)[1] for value in node.inputs)


@rule(Pattern(host_call))
def pass_windows(match: Match) -> list[Tensor] | None:
    if not _has_views(node := match.node):
        return None
    sources, windows = zip(*map(_window, node.inputs), strict=True)
    settings = tuple((dict(node.attrs["settings"]) | {"windows": windows}).items())
    return host_call([Tensor(match.scope, value) for value in sources], **{**node.attrs, "settings": settings})


def view_in_place(graph: Graph) -> Graph:
    return rewrite(graph, [pass_windows]) if any(map(_has_views, graph.walk())) else graph

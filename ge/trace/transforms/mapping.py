"""`vmap`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ge.errors import ArgumentError, AxisError, ShapeError
from ge.es_api import es_all as es
from ge.graph import dims
from ge.ops.core import Tensor, guards
from ge.ops.library.basics import filled, moved
from ge.ops.library.keys import read_dim
from ge.ops.transforms.steps import picked, placed, positions_of
from ge.ops.transforms.transformations import VectorizedMap
from ge.trace import trees
from ge.trace.transforms.functions import Leaves, Transformed, argument_names, as_leaf, resembling
from ge.trace.transforms.outlining import Outliner, callee


def _axes(axes: Any, tree: Any, keyword: str) -> list[int | None]:
    """An axis for each leaf of `tree`, from `axes`, which is nested as its upper levels."""
    try:
        return [None if axis is None else operator.index(axis) for axis in trees.broadcast_prefix(axes, tree)]
    except (ValueError, TypeError):
        cause = f"{keyword}={axes!r} does not fit what is nested as {trees.describe(trees.flatten(tree)[1])}"
        raise ArgumentError(cause, "Give an int or None, or one for each item.") from None


def _to_front(x: Tensor, axis: int, name: str) -> Tensor:
    if not -x.ndim <= axis < x.ndim:
        raise AxisError(f"vmap cannot map axis {axis} of {name}, which is {x.value.type}", "Give it None in in_axes.")
    return moved(Tensor(x.scope, x.value), axis % x.ndim, 0)


def _an_item(x: Tensor) -> Tensor:
    """What stands for any row. It is the first, should the tracer need contents for a trial."""
    if dims.is_nonnegative(x.dims[0] - 1):
        return es.GatherV2(x, 0, 0)
    return es.GatherV2(es.ConcatD([x, filled((1, *x.dims[1:]), 1, x.dtype)], concat_dim=0), 0, 0)


def _vmap(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any, out_axes: Any, axis_size: Any
) -> Any:
    tree = args, kwargs
    axes = [*_axes(in_axes, args, "in_axes"), *_axes(0, kwargs, "in_axes")]
    leaves, structure = trees.flatten(tree)
    stems = [*argument_names(function, len(args)), *(f"argument {name}" for name in kwargs)]
    parts = zip((*args, *kwargs.values()), stems, strict=True)
    names = [name for part, stem in parts for name in trees.leaf_names(trees.flatten(part)[1], stem)]
    mapped = positions_of(axis is not None for axis in axes)
    stacks = [_to_front(as_leaf(leaves[k], names[k]), axes[k] or 0, names[k]) for k in mapped]
    sizes = [
        *([("axis_size", read_dim(axis_size))] if axis_size is not None else []),
        *((names[k], x.dims[0]) for k, x in zip(mapped, stacks, strict=True)),
    ]
    if not sizes:
        raise ArgumentError("vmap has no axis to map", "Give an axis in in_axes, or pass axis_size.")
    (first, size), *others = sizes
    for name, other in others:
        cause = f"vmap maps {size} items of {first}, but {other} of {name}"
        size = guards.require_equal(size, other, cause, "Give them one size, or give one of them None in in_axes.")
    items = list(map(_an_item, stacks))
    outliner = Outliner("vmap")
    own_args, own_kwargs = structure.unflatten(placed(map(outliner.argument, items), mapped, leaves))
    with outliner.tracing():
        result = callee(function)(*own_args, **own_kwargs)
    results = Leaves.of(result, "the result")
    places = _axes(out_axes, result, "out_axes")
    stacked = positions_of(axis is not None for axis in places)
    outline = outliner.finish(picked(results.tensors, stacked))
    for y, name, axis in zip(results.tensors, results.names, places, strict=True):
        if axis is None and y.value in y.scope.root.withdrawn:
            raise ShapeError(f"{name} differs between the items, but has None in out_axes", "Give it an axis.")
        if axis is not None and not -y.ndim - 1 <= axis <= y.ndim:
            raise AxisError(f"vmap cannot stack {name}, which is {y.value.type}, along axis {axis}")
    found = VectorizedMap([*stacks, *outline.captured], count=len(stacks), axis_size=size, body=outline.graph)
    turned = (resembling(moved(y, 0, (places[k] or 0) % y.ndim), y) for k, y in zip(stacked, found, strict=True))
    return results.structure.unflatten(placed(turned, stacked, results.tensors))


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None) -> Any:
    """`fun` of each item along an axis of its arguments, with the results stacked along `out_axes`.

    `in_axes` is an axis or None, or a tuple that has one for each positional argument, and so on into their nesting.
    Keyword arguments are mapped along their first axis.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    return Transformed(_vmap, fun, in_axes=in_axes, out_axes=out_axes, axis_size=axis_size)

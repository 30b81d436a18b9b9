"""Ops that rearrange, repeat, join, split and pad."""

from __future__ import annotations

from typing import Any

from ge.errors import ShapeError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.graph import dims
from ge.ops.core import Tensor, as_dim, checks, guards
from ge.ops.library import sizes
from ge.ops.library.sizes import ints
from ge.support import limits


def listed_axes(node: Node, axes: Tensor | None) -> Any:
    """The attribute `axes`, or the input that later opsets have in its place; None without either."""
    return node.get("axes") if axes is None else [sizes.fixed(axis) for axis in ints(axes)]


@translates("Identity", raw_constants=True)
def identity(node: Node, x: Any) -> tuple[Any]:
    return (x,)


def _unless_zero(size: Any, original: Any) -> Any:
    """`size`, or `original` if that is 0. A symbolic size is assumed not to be, unless `original` is 0 as well."""
    if isinstance(size, Tensor):
        return es.SelectV2(es.Equal(size, 0), original, size)
    if isinstance(size, int):
        return size or original
    if dims.mod(as_dim(original), as_dim(size)) == 0:
        return size
    try:
        guards.require_at_most(dims.minimum(as_dim(original), 1), as_dim(size), "")
    except ShapeError:
        return original if size == 0 else size
    return size


@translates("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    target = sizes.entries(shape, specialize=True)
    if not node.get("allowzero"):
        target[: x.ndim] = map(_unless_zero, target, x.shape)
    return sizes.reshaped_to(x, target)


@translates("Flatten")
def flatten(node: Node, x: Tensor) -> Tensor:
    return es.Flatten(x, axis=node["axis"])


@translates("Squeeze")
def squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return es.Squeeze(x, axis=listed_axes(node, axes) or ())


@translates("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return es.Unsqueeze(x, axes=node["axes"] if axes is None else listed_axes(node, axes))


@translates("Transpose")
def transpose(node: Node, x: Tensor) -> Tensor:
    return es.TransposeD(x, perm=node.get("perm", range(x.ndim)[::-1]))


@translates("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    target = sizes.entries(shape, specialize=True)
    for axis in range(-min(x.ndim, len(target)), 0):
        if isinstance(target[axis], Tensor) and x.dims[axis] != 1:
            target[axis] = es.SelectV2(es.Equal(target[axis], 1), x.shape[axis], target[axis])
    return es.Expand(x, [sizes.read(size) for size in target])


@translates("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    counts = sizes.read_all(repeats)
    checks.length_is("repeats", counts, x.ndim)
    return es.Tile(x, counts)


@translates("Concat")
def concat(node: Node, *pieces: Tensor) -> Tensor:
    # Exporters start a growing tensor as an empty vector, whatever its rank will be.
    kept = [x for x in pieces if x.dims != (0,)] or list(pieces)
    return es.ConcatD(kept, concat_dim=node["axis"])


@translates("Split")
def split(node: Node, x: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, ...]:
    axis, count = guards.normalize_axis(node["axis"], x.ndim), node.get("num_outputs", len(node.outputs))
    parts = node.get("split") if lengths is None else sizes.read_all(lengths, specialize=True)
    checks.positive("the number of outputs", count)
    limits.PIECES.check(count, "the result")
    if not parts and "num_outputs" in node.attributes:  # the last may be shorter
        parts = [(x.shape[axis] + count - 1) // count] * (count - 1) + [-1]
    if not parts:
        return tuple(es.SplitD(x, split_dim=axis, num_split=count))
    return tuple(es.SplitV(x, parts, axis, num_split=count))


@translates("Pad")
def pad(node: Node, x: Tensor, pads: Tensor | None = None, value: Any = None, axes: Tensor | None = None) -> Tensor:
    amounts = node["pads"] if pads is None else ints(pads)
    padded = range(x.ndim) if axes is None else guards.normalize_axes(listed_axes(node, axes), x.ndim)
    checks.length_is("pads", amounts, 2 * len(padded))
    pairs = {axis: [amounts[k], amounts[len(padded) + k]] for k, axis in enumerate(padded)}
    if pads is None:
        value = node["value"]
    elif value is not None and value.dims == (0,):
        value = None
    mode = "circular" if node["mode"] == "wrap" else node["mode"]
    return es.PadV3(x, [amount for axis in range(x.ndim) for amount in pairs.get(axis, [0, 0])], value, mode=mode)


@translates("DepthToSpace")
def depth_to_space(node: Node, x: Tensor) -> Tensor:
    return es.DepthToSpace(x, block_size=node["blocksize"], mode=node.get("mode", "DCR"), data_format="NCHW")


@translates("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor) -> Tensor:
    block, mode = node["blocksize"], node.get("mode", "DCR")
    checks.rank_is("the input", x, 4)
    checks.positive("blocksize", block)
    checks.one_of("mode", mode, ("DCR", "CRD"))
    batch, channels = x.dims[:2]
    height, width = (checks.divided(size, block) for size in x.dims[2:])
    blocks = es.Reshape(x, [batch, channels, height, block, width, block])
    moved = es.TransposeD(blocks, perm=(0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return es.Reshape(moved, [batch, channels * block * block, height, width])

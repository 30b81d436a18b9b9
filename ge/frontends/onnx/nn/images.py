"""Resizing, sampling and detection."""

from __future__ import annotations

from functools import partial

import numpy as np

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.graph import dtypes
from ge.ops.core import Tensor, as_dim, checks, guards
from ge.ops.library import requirements
from ge.ops.library.basics import cast, int64, positions, swapped, widened
from ge.ops.library.sizes import array, ints

_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}  # opset 20 renamed them
_resize = partial(es.Resize, float32_positions=True)


@translates("Upsample")
def upsample(node: Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    factors = np.array(node["scales"], np.float32) if scales is None else array(scales)
    scale = partial(_resize, coordinate_transformation_mode="asymmetric", mode=node["mode"].removeprefix("bi"))
    if node["mode"] == "nearest" and (factors < 1).any():  # an axis that shrinks takes the next pixel, not the last
        x, factors = scale(x, scales=np.minimum(factors, 1), nearest_mode="ceil"), np.maximum(factors, 1)
    return scale(x, scales=factors, nearest_mode="floor")


@translates("Resize")
def resize(
    node: Node, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, sizes: Tensor | None = None
) -> Tensor:
    if node.opset < 11:  # it is Upsample by another name, with the scales as its second input
        return upsample(node, x, roi)
    return _resize(x, roi, scales, sizes, **node.attributes)


@translates("GridSample")
def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    sampler = es.GridSampler2D if x.ndim == 4 and x.dtype == grid.dtype else es.GridSamplerND
    mode, padding = _GRID_MODES.get(node["mode"], node["mode"]), node["padding_mode"]
    return sampler(x, grid, interpolation_mode=mode, padding_mode=padding, align_corners=bool(node["align_corners"]))


@translates("AffineGrid")
def affine_grid(node: Node, theta: Tensor, size: Tensor) -> Tensor:
    checks.rank_is("theta", theta, 3)
    sizes, matrices = ints(size), widened(theta)
    rank = len(sizes) - 2
    checks.positive("the number of spatial sizes", rank)
    guards.require_shape(theta.dims, (as_dim(sizes[0]), rank, rank + 1), f"theta does not suit the size {list(sizes)}")
    columns = es.Unsqueeze(matrices, axes=range(1, rank + 1))
    grid = columns[..., rank]
    for axis, length in enumerate(sizes[2:]):
        steps = cast(positions(length, 0, rank - axis + 1), matrices.dtype)
        fractions = steps / es.Maximum(steps[-1:], 1) if node["align_corners"] else (steps + 0.5) / length
        grid = grid + columns[..., rank - 1 - axis] * (2 * fractions - 1)
    return cast(grid, theta.dtype)


@translates("RoiAlign")
def roi_align(node: Node, x: Tensor, rois: Tensor, batch_indices: Tensor) -> Tensor:
    transformation = node.get("coordinate_transformation_mode", "output_half_pixel")  # as it was before opset 16
    checks.one_of("coordinate_transformation_mode", transformation, ("half_pixel", "output_half_pixel"))
    attrs = {name: node[name] for name in ("spatial_scale", "sampling_ratio", "mode")}
    size = node["output_height"], node["output_width"]
    return es.RoiAlign(x, rois, batch_indices, output_size=size, aligned=transformation == "half_pixel", **attrs)


def _bin_members(first: Tensor, last: Tensor, bins: int, length: int) -> Tensor:
    """[regions, bins, length]: whether each pixel of an axis lies in each bin."""
    width = es.Maximum(last - first + 1, 1)[:, None, None] / bins
    bin, pixels = np.arange(bins, dtype=first.dtype)[:, None], positions(length) - first[:, None, None]
    return (es.Floor(bin * width) <= pixels) & (pixels < es.Ceil((bin + 1) * width))


@translates("MaxRoiPool")
def max_roi_pool(node: Node, x: Tensor, rois: Tensor) -> Tensor:
    checks.rank_is("X", x, 4)
    checks.length_is("pooled_shape", node["pooled_shape"], 2)
    guards.require_shape(rois.dims[1:], (5,), "each of rois must be an image's index and two corners")
    corners = widened(rois)[:, 1:] * node["spatial_scale"]
    left, top, right, bottom = swapped(es.Trunc(corners + es.CopySign(0.5, corners)), 0, 1)
    rows, columns = map(_bin_members, (top, left), (bottom, right), node["pooled_shape"], x.shape[2:])
    images = es.Gather(x, int64(rois[:, 0]))
    y = es.ReduceMax(es.SelectV2(columns[:, None, None], images[:, :, :, None], -np.inf), [4])
    y = es.ReduceMax(es.SelectV2(rows[:, None, :, :, None], y[:, :, None], -np.inf), [3])
    has_pixels = es.ReduceAny(rows, [2])[:, None, :, None] & es.ReduceAny(columns, [2])[:, None, None]
    return cast(es.SelectV2(has_pixels, y, 0), x.dtype)


@translates("NonMaxSuppression")
def non_max_suppression(node: Node, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> Tensor:
    if len(limits) > 1 and (overlap := limits[1]) is not None:
        requirements.between(overlap, 0, 1, ArgumentError, "iou_threshold is out of range: keep it from 0 to 1")
    rows = es.NonMaxSuppressionV6(boxes, scores, *limits, center_point_box=node["center_point_box"])
    return cast(rows, dtypes.I64)

"""Cases of resizing, sampling and detection, in which a rounding of a position can choose another pixel."""

import numpy as np

from tests.frontends.onnx.differential.arithmetic import FLAG
from tests.frontends.onnx.differential.draws import Case, cases, f32, i32, i64, u8

SCALES = [0.1, 0.3, 1 / 3, 0.5, 0.6, 0.7, 0.9, 1, 1.05, 1.1, 1.2, 1.3, 1.5, 5 / 3, 2, 2.1, 2.3, 3, 4]


def picture(d, mode):
    dtype = d.pick(f32, f32, f32, u8, i32) if mode != "cubic" else f32
    x = d.between(0, 200, [1, 2, d.pick(1, d.int(2, 15), 10), d.pick(d.int(2, 60), 10, 30, 50, 90)], dtype)
    return d.spoiled(x) if mode in (None, "nearest") else x  # how far a weight of 0 takes a NaN is not specified


def step(x):
    """ONNX Runtime truncates blended integers, and ge rounds them, as the reference does."""
    return 2e-3 if x.dtype == f32 else 1


@cases("Upsample")
def upsample(d):
    attrs = d.attrs(mode=["nearest", "linear"])
    x, scales = picture(d, attrs.get("mode")), f32([1, 1, *(max(d.pick(*SCALES), 1) for _ in range(2))])
    scales[3] = max(scales[3], 2 if x.shape[3] < 20 else 1.05)  # or else ONNX Runtime may return its input
    if d.has("scales"):
        return Case([x], attrs | {"scales": scales.tolist()}, error=step(x))
    return Case([x, scales], attrs, error=step(x))


@cases("Resize")
def resize(d):
    attrs = d.attrs(mode=["nearest", "linear", *["cubic"] * (d.opset >= 11)])
    x, scales = picture(d, mode := attrs.get("mode", "nearest")), f32([1, 1, d.pick(*SCALES), d.pick(*SCALES)])
    if (scales * x.shape).astype(int).tolist() == list(x.shape):  # ONNX Runtime would return its input
        scales[2] = 3
    if d.opset < 11:
        return Case([x, scales], attrs, error=step(x))
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transformations += ["tf_half_pixel_for_nn"] * (d.opset < 13) + ["half_pixel_symmetric"] * (d.opset >= 19)
    attrs |= d.attrs(coordinate_transformation_mode=transformations, cubic_coeff_a=[-0.5, -0.75])
    attrs |= d.attrs(nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    attrs |= d.attrs(extrapolation_value=[7.0], axes=[[2, 3], [3, 2]])
    attrs |= d.attrs(antialias=FLAG) if mode != "nearest" else {}
    attrs |= d.attrs(exclude_outside=FLAG) if mode == "cubic" or attrs.get("antialias") else {}
    axes, absent = attrs.get("axes", [0, 1, 2, 3]), f32([]) if d.opset < 13 else None
    roi = f32([[0, 0, *(d.pick(0, 0.1, 0.4, -0.2) for _ in "hw")], [1, 1, *(d.pick(1, 0.6, 1.3, 0.2) for _ in "hw")]])
    roi = roi[:, axes].ravel() if attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize" else absent
    sizes = i64([1, 2, d.int(1, 20), d.int(1, 100)])
    if roi is not absent:  # ONNX Runtime does not crop an axis that keeps its size
        scales[2:], sizes[2:] = scales[2:] + (scales[2:] == 1), sizes[2:] + (sizes[2:] == x.shape[2:])
    if d.chance():
        return Case([x, roi, scales[axes]], attrs, error=step(x))
    attrs |= (
        d.attrs(keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"])
        if "axes" in attrs and roi is absent
        else {}
    )
    return Case([x, roi, absent, sizes[axes]], attrs, error=step(x))


@cases("GridSample")
def grid_sample(d):
    modes = ["nearest", "bilinear", "bicubic"] if d.opset < 20 else ["nearest", "linear", "cubic"]
    attrs = d.attrs(mode=modes, padding_mode=["zeros", "border", "reflection"], align_corners=FLAG)
    rank = d.pick(2, 2, 3) if d.opset >= 20 and attrs.get("mode") != "cubic" else 2
    x, shape = d.normal(2, 2, *d.ints(1, 10, rank)), [2, *d.ints(2, 5, rank), rank]
    grid = d.between(-60, 60, shape, f32) / f32(d.pick(10, 20, 30, 2 * x.shape[-1], 37))
    return Case([d.spoiled(x, probability=0.1), d.spoiled(grid, [50, -99.5], 0.2)], attrs, error=1e-4)


@cases("AffineGrid")
def affine_grid(d):
    rank = d.int(2, 3)
    size = i64([2, 3, *d.ints(1, 5, rank)])
    departs = "it puts a lone aligned position at 1 rather than -1" * (1 in size)
    return Case([d.normal(2, rank, rank + 1), size], d.attrs(align_corners=FLAG), error=1e-5, departs=departs)


def regions(d):
    corners = d.between(-8, 60, [d.pick(0, 5, 5, 5, 5), 4], f32) / f32(d.pick(2, 5, 4))
    return corners if d.chance(0.3) else np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4)


@cases("RoiAlign")
def roi_align(d):
    attrs = d.attrs(mode=["avg", "max"], output_height=[2, 3, 7], output_width=[2, 3, 5], sampling_ratio=[0, 1, 2])
    attrs |= d.attrs(spatial_scale=[0.5, 0.3, 1.0], coordinate_transformation_mode=["half_pixel", "output_half_pixel"])
    rois = regions(d)
    images = d.sprinkled(d.between(0, 1, [len(rois)]), [-1, 2], 0.03)
    return Case([d.normal(2, 2, 8, d.int(1, 9)), rois, images], attrs, error=1e-5, invalid=bool((images // 2).any()))


@cases("MaxRoiPool")
def max_roi_pool(d):
    rois = regions(d)
    images = d.sprinkled(d.between(0, 1, [len(rois), 1], f32), [-1, 2], 0.03)
    attrs = {"pooled_shape": d.ints(1, 7, 2)} | d.attrs(spatial_scale=[0.5, 0.3, 2.0])
    return Case([d.normal(2, 2, 12, 15), np.hstack([images, rois])], attrs, invalid=bool((images // 2).any()))


@cases("NonMaxSuppression")
def non_max_suppression(d):
    count, overlap = d.pick(0, 6, 12, 12, 30), d.pick(0, 0.25, 0.5, 1 / 3, 1, 0.2, 1.5, -0.5)
    boxes = d.between(d.pick(0, 0, -1), 4, [2, count, 4], f32) * f32(d.pick(1, 0.1))
    limits = [i64([d.pick(0, 3, 100, 100, -1, 2**63 - 1)]), f32([overlap]), f32([d.pick(0, 0.5, -np.inf)])]
    limits = limits[: d.pick(0, 1, 2, 3, 3, 3)]
    odd = [np.inf, -np.inf, *[np.nan] * (len(limits) == 3)]  # without a threshold, a NaN has no rank
    scores = d.spoiled(d.between(-1, 4, [2, 2, count], f32) / 4, odd)
    invalid = len(limits) > 1 and not 0 <= overlap <= 1
    return Case([boxes, scores, *limits], d.attrs(center_point_box=FLAG), invalid=invalid)

"""Adds the cases of convolutions, pools, image ops and host ops. Most formulas are ONNX Runtime's own kernels."""

from functools import partial

import numpy as np

from ge.graph.dtypes import BF16, F16, F32, F64, I8, I32, U8
from tests.ops.cases import ALL, CASES, B, Index, T, case
from tests.ops.oracle import onnx_results

__all__ = ["CASES"]

Small = partial(T, low=-1, high=1)
layer = partial(case, dtypes=(F32, F16, BF16), special=False)


def onnx(op_type, *extras, count=1, **attrs):
    """A formula of channels-first operands. Some kernels refuse an empty batch, so one image is added and removed."""

    def formula(x, *others):
        padded = np.concatenate([x, np.zeros((1, *x.shape[1:]))]).astype(F32)
        results = onnx_results(op_type, [padded, *(item.astype(F32) for item in others), *extras], attrs, count)
        results = [y[:-1].astype(F64) if y.dtype == F32 else y[:-1] for y in results]
        return results if count > 1 else results[0]

    return formula


def channels_last(formula):
    def moved(x, *others):
        filters = [np.moveaxis(w, (-1, -2), (0, 1)) if w.ndim > 1 else w for w in others]
        return np.moveaxis(formula(np.moveaxis(x, -1, 1), *filters), 1, -1)

    return moved


def skipping_size(formula):
    return lambda size, *operands: formula(*operands)


# Convolutions

FIRST = {"data_format": "NCHW"}
layer(
    "Conv2D",
    [Small(B, 3, 9, 8), Small(5, 3, 3, 2), Small(5)],
    onnx("Conv", strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 3]),
    strides=[1, 1, 2, 1],
    pads=[1, 2, 0, 1],
    dilations=[1, 1, 1, 3],
    **FIRST,
)
layer(
    "Conv2D",
    [Small(B, 7, 7, 6), Small(3, 3, 3, 4)],
    channels_last(onnx("Conv", strides=[1, 2], pads=[1] * 4, group=2)),
    strides=[1, 1, 2, 1],
    pads=[1] * 4,
    groups=2,
)
case(
    "Conv2D",
    [T(B, 3, 8, 7), T(4, 3, 3, 3)],
    lambda x, w: onnx("Conv", pads=[0, 1, 1, 0])(x[:, :, 2:, :-1], w).astype(x.dtype),
    [I32, I8],
    strides=[1] * 4,
    pads=[-2, 1, 1, -1],
    **FIRST,
)
layer(
    "Conv3D",
    [Small(B, 5, 6, 7, 4), Small(2, 3, 2, 2, 6), Small(6)],
    channels_last(onnx("Conv", strides=[1, 2, 1], pads=[0, 1, 1, 1, 0, 2], dilations=[2, 1, 1], group=2)),
    strides=[1, 1, 2, 1, 1],
    pads=[0, 1, 1, 0, 1, 2],
    dilations=[1, 2, 1, 1, 1],
    groups=2,
)
layer(
    "DepthwiseConv2D",
    [Small(B, 7, 8, 5), Small(3, 3, 5, 2), Small(10)],
    lambda x, w, b: channels_last(onnx("Conv", strides=[2, 2], pads=[0, 1, 1, 1], group=5))(
        x, w.reshape(3, 3, 1, 10), b
    ),
    strides=[1, 2, 2, 1],
    pads=[0, 1, 1, 1],
)
layer(
    "DepthwiseConv2D",
    [Small(B, 19, 7, 8), Small(19, 1, 3, 2)],
    onnx("Conv", dilations=[2, 1], pads=[2, 0, 2, 0], group=19),
    strides=[1] * 4,
    dilations=[1, 1, 2, 1],
    pads=[2, 2, 0, 0],
    **FIRST,
)
layer(
    "Conv2DTranspose",
    [(0, 0, 0, 0), Small(B, 4, 5, 6), Small(4, 3, 3, 2), Small(6)],
    skipping_size(
        onnx("ConvTranspose", strides=[2, 3], pads=[1, 0, 2, 1], dilations=[1, 2], group=2, output_padding=[1, 2])
    ),
    strides=[1, 1, 2, 3],
    pads=[1, 2, 0, 1],
    dilations=[1, 1, 1, 2],
    groups=2,
    output_padding=[0, 0, 1, 2],
    **FIRST,
)
layer(
    "Conv2DTranspose",
    [(0, 0, 0, 0), Small(B, 5, 4, 3), Small(4, 4, 6, 3)],
    lambda _, x, w: np.pad(
        channels_last(onnx("ConvTranspose", strides=[2, 2], pads=[0, 1, 1, 0]))(x, w), [(0, 0), (1, 0), (0, 3), (0, 0)]
    ),
    strides=[1, 2, 2, 1],
    pads=[-1, 1, 1, -3],
)
layer(
    "Conv3DTranspose",
    [(0,) * 5, Small(B, 3, 4, 3, 5), Small(3, 4, 2, 3, 1)],
    skipping_size(onnx("ConvTranspose", strides=[2, 1, 2], pads=[0, 1, 0, 1, 1, 0])),
    strides=[1, 1, 2, 1, 2],
    pads=[0, 1, 1, 1, 0, 0],
    data_format="NCDHW",
)

# Pools

IMAGE = T(B, 3, 7, 10)
for name, reference in [("MaxPool", "MaxPool"), ("AvgPool", "AveragePool")]:
    same = onnx(reference, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER")
    layer(name, [T(B, 7, 10, 3)], channels_last(same), ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding="SAME")

WINDOWS = {"ksize": [1, 1, 3, 3], "strides": [1, 1, 3, 2], "pads": [1, 2, 1, 1], "ceil_mode": True}
pool = partial(onnx, kernel_shape=[3, 3], strides=[3, 2], pads=[1, 1, 2, 1], ceil_mode=1)
layer("MaxPoolV3", [IMAGE], pool("MaxPool"), **WINDOWS)
layer("AvgPoolV2", [IMAGE], pool("AveragePool", count_include_pad=1), exclusive=False, **WINDOWS)
WHOLE = {"ksize": [1] * 4, "strides": [1] * 4, "global_pooling": True}
case("MaxPoolV3", [IMAGE], lambda x: x.max((2, 3), keepdims=True), [I8, U8, F32], **WHOLE)
case("AvgPoolV2", [IMAGE], lambda x: x.sum((2, 3), keepdims=True) / 50, divisor_override=50, **WHOLE)
case("GlobalAveragePool", [IMAGE], lambda x: x.mean((2, 3), keepdims=True))


def max_pool_3d(x):
    y, indices = onnx("MaxPool", count=2, kernel_shape=[2, 2, 3], pads=[0, 1, 1, 1, 0, 1], dilations=[1, 2, 1])(x)
    return y, indices % (4 * 5 * 6)


layer(
    "MaxPoolND",
    [T(B, 3, 4, 5, 6)],
    max_pool_3d,
    ksize=[2, 2, 3],
    strides=[1] * 3,
    pads=[0, 1, 1, 0, 1, 1],
    dilations=[1, 2, 1],
)
layer(
    "AvgPoolND",
    [T(B, 3, 11)],
    onnx("AveragePool", kernel_shape=[3], strides=[2], pads=[2, 1], dilations=[2]),
    ksize=[3],
    strides=[2],
    pads=[2, 1],
    dilations=[2],
)


def adaptive_average(x):
    rows, columns = [(0, 3), (2, 5), (4, 7)], [(0, 5), (5, 10)]
    means = [[x[:, :, a:b, c:d].mean((2, 3)) for c, d in columns] for a, b in rows]
    return np.moveaxis(np.array(means), (0, 1), (2, 3))


case("AdaptiveAvgPool2d", [IMAGE], adaptive_average, output_size=[3, 2])

# Images


def resized(factors, **attrs):
    return lambda x, *_: onnx("Resize", None, np.float32(factors), **attrs)(x)


def resized_to(size, **attrs):
    return lambda x, _: onnx("Resize", None, None, np.int64(size), axes=[2, 3], **attrs)(x)


for factors, attrs in [
    ((1.0, 1.0, 2.0, 3.0), {}),
    ((1.0, 1.0, 1.5, 0.5), {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}),
    ((1.0, 1.0, 0.75, 2.0), {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}),
    ((1.0, 1.0, 0.5, 0.25), {"mode": "linear", "antialias": 1, "exclude_outside": 1}),
]:
    layer("Resize", [Small(B, 3, 7, 12), None, factors], resized(factors, **attrs), **attrs)

bilinear = resized_to((9, 4), mode="linear", coordinate_transformation_mode="align_corners")
case("ResizeBilinearV2", [IMAGE, (9, 4)], bilinear, [F32, U8], F32, special=False, align_corners=True)
nearest = resized_to((16, 4), nearest_mode="floor", coordinate_transformation_mode="asymmetric")
layer(
    "ResizeNearestNeighborV2",
    [T(B, 7, 10, 3), (16, 4)],
    lambda x, size: np.moveaxis(nearest(np.moveaxis(x, 3, 1), size), 1, 3),
    data_format="NHWC",
)


def sampled(**attrs):
    return lambda x, grid: onnx("GridSample", **attrs)(x, np.concatenate([grid, np.zeros((1, *grid.shape[1:]))]))


Grid = partial(T, low=-2, high=2)
layer("GridSampler2D", [Small(B, 3, 7, 10), Grid(B, 4, 5, 2)], sampled())
layer(
    "GridSamplerND",
    [T(B, 2, 4, 5, 6), Grid(B, 2, 4, 5, 3)],
    sampled(mode="nearest", padding_mode="border"),
    interpolation_mode="nearest",
    padding_mode="border",
)


def roi_align(x, rois, indices):
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    attrs["coordinate_transformation_mode"] = "output_half_pixel"
    return onnx_results("RoiAlign", [F32.type(x), F32.type(rois), np.int64(indices)], attrs, opset=16)[0].astype(F64)


layer(
    "RoiAlign",
    [Small(3, 5, 7, 10), T(B, 4, low=-5, high=24), Index(B, high=2)],
    roi_align,
    output_size=[2, 3],
    spatial_scale=0.5,
    aligned=False,
)


def suppressed(boxes, scores, limit, overlap, threshold):
    inputs = [boxes.astype(F32), scores.astype(F32), np.int64([limit]), np.float32([overlap]), np.float32([threshold])]
    return onnx_results("NonMaxSuppression", inputs, {})[0].astype(I32)


case("NonMaxSuppressionV6", [T(B, 30, 4), T(B, 3, 30), 9, 0.25, -1.0], suppressed, [F32], special=False)

# Quantisation

case(
    "AscendQuant",
    [T(B, 19)],
    lambda x: np.clip(np.rint(x * 64 + 3), -128, 127).astype(I8),
    special=False,
    scale=8,
    offset=3,
    sqrt_mode=True,
)
case(
    "AscendQuant",
    [T(B, 19)],
    lambda x: np.floor(x + 5).astype(U8),
    special=False,
    scale=1,
    offset=5,
    round_mode="Floor",
    dst_type=U8,
)
case(
    "AscendDequant",
    [T(B, 3, 4), T(3, dtype=F32)],
    lambda x, s: np.maximum(x * s[:, None], 0),
    [I32],
    F32,
    relu_flag=True,
)
case("AscendDequant", [T(B, 3), np.uint64([0xABCD_3F00_0000])], lambda x, _: x / 2, [I32], F16, dtype=F16)
case(
    "DequantizeGroups",
    [T(B, 4, low=0, high=255), T(B, 2, dtype=F32), T(B, 2, dtype=F32)],
    lambda x, s, z: ((np.stack([x & 15, x >> 4], -1).reshape(-1, 8) - z.repeat(4, 1)) * s.repeat(4, 1))[:, :7],
    [U8],
    F32,
    bits=4,
    group_size=4,
    size=7,
)

# Host ops


def unique_in_order(x):
    y, firsts, inverse, counts = np.unique(x, True, True, True, axis=0)
    order = np.argsort(firsts)
    return y[order], firsts[order], np.argsort(order)[inverse], counts[order]


case("Unique", [T(B, 19)], lambda x: tuple(np.unique(x.ravel(), True, True, True)), ALL)
case("Unique", [T(19, 3, low=0, high=1)], unique_in_order, [I32], axis=0, sorted=False)
case("MatrixDeterminant", [T(B, 3, 3)], lambda x: (x[:, 0] * np.cross(x[:, 1], x[:, 2])).sum(1), special=False)
case("RandomUniform", [(3, 4)], lambda shape: np.random.RandomState(7).uniform(size=shape), [F32], seed=7)
case("RandomStandardNormal", [(3, 4)], lambda shape: np.random.RandomState(7).normal(size=shape), [F32], seed=7)

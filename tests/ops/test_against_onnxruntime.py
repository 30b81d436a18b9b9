"""Composite ops against an implementation that shares no formula with ours."""

import numpy as np
import pytest

from ge.es_api import es_all as es
from ge.ops.core.operands import leaves
from tests.ops.oracle import onnx_results

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32) * 2


X = normal(2, 8, 5, 5)
CHANNELS = [normal(8), normal(8), normal(8), np.abs(normal(8))]
INDICES = rng.integers(-5, 5, (2, 8, 5, 3))
INTEGERS = [np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])]
PADS = np.int64([0, 1, -1, 2, 0, -2, 3, 1])
ZERO, ONE = np.float32(0), np.float32(1)

# The ONNX op, its inputs and attributes, and the same computation in es.
CASES = [
    ("Erf", [X], {}, es.Erf),
    ("Sigmoid", [X], {}, es.Sigmoid),
    ("Softplus", [X], {}, es.Softplus),
    ("Mish", [X], {}, es.Mish),
    ("Elu", [X], {}, es.Elu),
    ("Selu", [X], {"alpha": 1.5, "gamma": 1.25}, lambda x: es.Elu(x, alpha=1.5, scale=1.25)),
    ("Celu", [X], {"alpha": 2.0}, lambda x: es.Elu(x, alpha=2, input_scale=0.5)),
    ("Gelu", [X], {}, es.Gelu),
    ("Gelu", [X], {"approximate": "tanh"}, lambda x: es.GeluV2(x, approximate="tanh")),
    ("HardSwish", [X], {}, es.HardSwish),
    ("HardSigmoid", [X], {}, lambda x: es.HardSigmoid(x, alpha=0.2)),
    ("LeakyRelu", [X], {}, lambda x: es.LeakyRelu(x, negative_slope=0.01)),
    ("PRelu", [X, normal(8, 1, 1)], {}, lambda x, slope: es.PRelu(x, slope.ravel())),
    ("Round", [np.float32([0.5, 1.5, -2.5, 2.6])], {}, es.Round),
    ("Div", INTEGERS, {}, es.Div),
    ("Mod", INTEGERS, {"fmod": 1}, es.Mod),
    ("Mod", INTEGERS, {}, es.FloorMod),
    ("Clip", [X, ONE, ZERO], {}, es.ClipByValue),
    ("MatMul", [X, normal(8, 5, 3)], {}, es.BatchMatMulV2),
    (
        "Gemm",
        [normal(3, 4), normal(5, 4), normal(3, 1)],
        {"alpha": 0.5, "beta": 2.0, "transB": 1},
        lambda a, b, c: es.GEMM(a, b, c, 0.5, 2, transpose_b=True),
    ),
    ("Einsum", [X, X], {"equation": "abii,...ij->...ja"}, lambda *x: es.Einsum(x, equation="abii,...ij->...ja")),
    ("Softmax", [X], {"axis": 1}, lambda x: es.SoftmaxV2(x, axes=[1])),
    ("LogSoftmax", [X], {}, es.LogSoftmaxV2),
    (
        "LayerNormalization",
        [X, normal(5, 5), normal(5, 5)],
        {"axis": 2},
        lambda *x: es.LayerNormV3(*x, begin_norm_axis=2, begin_params_axis=2),
    ),
    ("RMSNormalization", [X, normal(5)], {"epsilon": 1e-6}, lambda *x: es.RmsNorm(*x)[0]),
    ("BatchNormalization", [X, *CHANNELS], {}, lambda *x: es.BNInfer(*x, epsilon=1e-5)),
    (
        "InstanceNormalization",
        [X, *CHANNELS[:2]],
        {"epsilon": 1e-6},
        lambda *x: es.InstanceNorm(*x, data_format="NCHW")[0],
    ),
    (
        "GroupNormalization",
        [X, *CHANNELS[:2]],
        {"num_groups": 4, "epsilon": 1e-4},
        lambda *x: es.GroupNorm(*x, num_groups=4, data_format="NCHW")[0],
    ),
    ("LRN", [X], {"size": 5, "alpha": 0.5}, lambda x: es.LRN(x, depth_radius=2, alpha=0.5 / 5, beta=0.75)),
    ("ArgMax", [X.round()], {"axis": 1, "keepdims": 0}, lambda x: es.ArgMaxV2(x, 1)),
    ("TopK", [X.round(), np.int64([3])], {"axis": 1}, lambda x, k: es.TopKV2(x, k, dim=1)),
    ("CumSum", [X, 1], {"exclusive": 1, "reverse": 1}, lambda *x: es.Cumsum(*x, exclusive=True, reverse=True)),
    ("Flatten", [X], {"axis": -1}, lambda x: es.Flatten(x, axis=-1)),
    ("Slice", [X, [-1, 1], [-99, 99], [1, -1], [-3, 2]], {}, es.StridedSliceV2),
    ("Expand", [normal(3, 1), [2, 1, 4]], {}, es.Expand),
    ("Tile", [X, [1, 2, 1, 3]], {}, es.Tile),
    ("Pad", [X, PADS, ONE], {}, lambda *x: es.PadV3(*x, paddings_contiguous=False)),
    ("Pad", [X, PADS], {"mode": "edge"}, lambda *x: es.PadV3(*x, mode="edge", paddings_contiguous=False)),
    ("Pad", [X, PADS], {"mode": "reflect"}, lambda *x: es.PadV3(*x, mode="reflect", paddings_contiguous=False)),
    ("Range", [ONE, -2 * ONE, -0.4 * ONE], {}, es.Range),
    ("OneHot", [[[0, 2], [9, 1]], 3, np.float32([0, 1])], {"axis": 0}, lambda x, n, _: es.OneHot(x, n, 1.0, 0, axis=0)),
    ("Trilu", [X, -1], {}, lambda x, k: es.Triu(x, diagonal=k)),
    ("NonZero", [X.round()], {}, lambda x: es.NonZero(x, transpose=True)),
    ("DepthToSpace", [X], {"blocksize": 2}, lambda x: es.DepthToSpace(x, block_size=2, data_format="NCHW")),
    (
        "DepthToSpace",
        [X],
        {"blocksize": 2, "mode": "CRD"},
        lambda x: es.DepthToSpace(x, block_size=2, mode="CRD", data_format="NCHW"),
    ),
    ("Gather", [X, INDICES[0, 0]], {"axis": 2}, lambda *x: es.GatherV2(*x, 2, negative_index_support=True)),
    ("GatherElements", [X, INDICES], {"axis": 3}, lambda *x: es.GatherElements(*x, dim=3)),
    ("GatherND", [X[0], INDICES], {}, lambda *x: es.GatherNd(*x, negative_index_support=True)),
    (
        "ScatterElements",
        [X, INDICES, normal(*INDICES.shape)],
        {"axis": 2, "reduction": "add"},
        lambda *x: es.ScatterElements(*x, axis=2, reduction="add"),
    ),
    ("ScatterND", [X, [[1, -1], [0, 2]], normal(2, 5, 5)], {}, es.TensorScatterUpdate),
]


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "function"), CASES, ids=[case[0] for case in CASES])
def test_agrees(op_type, inputs, attrs, function):
    ours = list(leaves(function(*inputs)))
    for got, want in zip(ours, onnx_results(op_type, inputs, attrs, len(ours)), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)

"""Each mistake gives the right kind of error, which names the op, the cause and the caller's line."""

import numpy as np
import pytest

from ge.errors import ArgumentError, AxisError, BoundsError, DTypeError, ShapeError, TraceError, UnsupportedError
from ge.es_api import es_all as es
from tests.tracing import record, run

V, M, IMAGE = np.ones(3, np.float32), np.ones((2, 3), np.float32), np.ones((1, 2, 2, 3), np.float32)

MISTAKES = [
    (DTypeError, "Add.*dtypes differ", lambda: es.Add(V, V.astype(float))),
    (DTypeError, "Sigmoid.*cannot be i32", lambda: es.Sigmoid(np.int32(1))),
    (DTypeError, "Adds.*0.5", lambda: es.Adds(np.int32(1), value=0.5)),
    (DTypeError, "Bitcast.*f64", lambda: es.Bitcast(V, type=np.float64)),
    (DTypeError, "Shape.*f32", lambda: es.Shape(V, dtype=np.float32)),
    (DTypeError, "Gather.*indices", lambda: es.Gather(V, V)),
    (ArgumentError, "Const.*str", lambda: es.Const(value="one")),
    (ArgumentError, "Const.*traced", lambda: record(lambda x: es.Const(value=x), V)),
    (ArgumentError, "Exp.*base", lambda: es.Exp(V, base=0)),
    (ArgumentError, "Log.*base", lambda: es.Log(V, base=1)),
    (ArgumentError, "Round.*decimals", lambda: es.Round(V, decimals=999)),
    (ArgumentError, "GeluV2.*'fast'", lambda: es.GeluV2(V, approximate="fast")),
    (ArgumentError, "AddN.*N is 3", lambda: es.AddN([V, V], N=3)),
    (ArgumentError, "BiasAdd.*data_format", lambda: es.BiasAdd(M, V, data_format="HWC")),
    (ShapeError, "BiasAdd.*2 channels", lambda: es.BiasAdd(IMAGE, V, data_format="NCHW")),
    (ShapeError, "PRelu.*broadcast", lambda: es.PRelu(IMAGE, V)),
    (ShapeError, "Select.*broadcast", lambda: es.Select(V > 0, M, M)),
    (ArgumentError, "MaxPool.*ksize", lambda: es.MaxPool(IMAGE, ksize=[2] * 4, strides=[1] * 4, padding="SAME")),
    (ShapeError, "AvgPoolV2.*does not fit", lambda: es.AvgPoolV2(IMAGE, ksize=[1, 1, 3, 3], strides=[1] * 4)),
    (ShapeError, "Resize.*empty axis", lambda: es.Resize(V[:0], sizes=[2])),
    (ShapeError, "GridSampler2D.*2 coordinates", lambda: es.GridSampler2D(IMAGE, IMAGE)),
    (ShapeError, "NonMaxSuppressionV6.*4 numbers", lambda: es.NonMaxSuppressionV6(M[None], M[None])),
    (ShapeError, "MatrixDeterminant.*square", lambda: es.MatrixDeterminant(M)),
    (DTypeError, "RandomUniform.*i32", lambda: es.RandomUniform([2], dtype=np.int32)),
    (UnsupportedError, "block_table", lambda: es.IncreFlashAttention(M, [M], [M], block_table=V, num_heads=1)),
    (UnsupportedError, "quant_scale2", lambda: es.PromptFlashAttention(M, M, M, quant_scale2=V, num_heads=1)),
    (ArgumentError, "sparse_mode", lambda: es.PromptFlashAttention(M, M, M, num_heads=1, sparse_mode=7)),
    (ShapeError, "num_heads gives 3", lambda: es.PromptFlashAttention(*[IMAGE] * 3, num_heads=3, input_layout="BNSD")),
    (ShapeError, "1 query heads cannot share 2", lambda: es.ScaledDotProductAttention(IMAGE[:, :1], IMAGE, IMAGE)),
    (ShapeError, "RotaryMul.*size 3", lambda: es.RotaryMul(V, V, V)),
    (ShapeError, "MatMul.*inner sizes 3 and 2", lambda: es.MatMul(M, M)),
    (ShapeError, "MatMul.*x2 has rank 1", lambda: es.MatMul(M, V)),
    (ShapeError, "MatMul.*broadcast", lambda: es.MatMul(M, M.T, V)),
    (ShapeError, "BatchMatMul.*rank 0", lambda: es.BatchMatMul(V, 1)),
    (ShapeError, "GEMM.*alpha", lambda: es.GEMM(M, M.T, 0, V, 1)),
    (UnsupportedError, "MatMulV2.*offset_w", lambda: es.MatMulV2(M, M.T, None, V)),
    (UnsupportedError, "BatchMatMulV2.*offset_x", lambda: es.BatchMatMulV2(M, V, offset_x=1)),
    (ArgumentError, "Einsum.*1 operands", lambda: es.Einsum([M], equation="ij,j")),
    (ArgumentError, "Einsum.*subscripts", lambda: es.Einsum([M], equation="i1")),
    (ArgumentError, "Einsum.*not a result", lambda: es.Einsum([M], equation="ij->k")),
    (ArgumentError, "Einsum.*no place", lambda: es.Einsum([M], equation="...j->j")),
    (ShapeError, "Einsum.*rank 2", lambda: es.Einsum([M], equation="i")),
    (ShapeError, "Einsum.*not square", lambda: es.Einsum([M], equation="ii")),
    (ShapeError, "Einsum.*broadcast", lambda: es.Einsum([M, V], equation="ij,i")),
    (ShapeError, "LayerNorm.*gamma", lambda: es.LayerNorm(M, M, M, begin_params_axis=1)),
    (ShapeError, "LayerNormV4.*normalized_shape", lambda: es.LayerNormV4(M, [2])),
    (ShapeError, "RmsNorm.*gamma", lambda: es.RmsNorm(V, M)),
    (ArgumentError, "BatchNorm.*mean and variance", lambda: es.BatchNorm(M, V, V, is_training=False)),
    (ShapeError, "GroupNorm.*2 equal parts", lambda: es.GroupNorm(IMAGE, V, V, num_groups=2)),
    (ArgumentError, "GroupNorm.*num_groups", lambda: es.GroupNorm(IMAGE, V, V, num_groups=0)),
    (ArgumentError, "LRN.*norm_region", lambda: es.LRN(IMAGE, norm_region="ALL")),
    (AxisError, "SoftmaxV2.*axis 2", lambda: es.SoftmaxV2(M, axes=[2])),
    (AxisError, "ReduceSum.*twice", lambda: es.ReduceSum(M, [1, -1])),
    (TraceError, "ReduceSum.*traced", lambda: record(lambda x, axes: es.ReduceSum(x, axes), M, np.int32([0]))),
    (ShapeError, "ArgMaxV2.*empty", lambda: es.ArgMaxV2(V[:0], 0)),
    (ShapeError, "TopKV2.*k is 4", lambda: es.TopKV2(V, 4)),
    (ShapeError, "TopKV2.*k is -1", lambda: es.TopKV2(V, -1)),
    (ShapeError, "Reshape.*6 elements", lambda: es.Reshape(M, [4, -1])),
    (ShapeError, "Reshape.*more than one", lambda: es.Reshape(M, [-1, -1])),
    (ShapeError, "Reshape.*negative", lambda: es.Reshape(M, [-2, -3])),
    (ShapeError, "Reshape.*65 axes", lambda: es.Reshape(V, [3] + [1] * 64)),
    (AxisError, "Reshape.*3 axes", lambda: es.Reshape(M, [6], num_axes=3)),
    (ShapeError, "Squeeze.*size 2", lambda: es.Squeeze(M, axis=[0])),
    (ShapeError, "ConcatD.*empty", lambda: es.ConcatD([], concat_dim=0)),
    (ShapeError, "ConcatV2.*ranks", lambda: es.ConcatV2([M, V], 0)),
    (ShapeError, "Pack.*shapes differ", lambda: es.Pack([M, V], axis=2)),
    (ShapeError, "Unpack.*num is 3", lambda: es.Unpack(M, num=3)),
    (ShapeError, "Split.*equal parts", lambda: es.Split(0, V, num_split=2)),
    (ShapeError, "SplitV.*add up", lambda: es.SplitV(V, [1, 1], 0, num_split=2)),
    (ShapeError, "SplitV.*add up", lambda: es.SplitV(V, [4, -1], 0, num_split=2)),
    (ShapeError, "Tile.*negative", lambda: es.Tile(V, [-1])),
    (ShapeError, "DepthToSpace.*4 equal parts", lambda: es.DepthToSpace(IMAGE, block_size=2)),
    (BoundsError, "Slice.*within x", lambda: es.Slice(V, [2], [2])),
    (ShapeError, "StridedSlice.*zero", lambda: es.StridedSlice(V, [0], [1], [0])),
    (BoundsError, "StridedSlice.*2 axes", lambda: es.StridedSlice(V, [0, 0], [1, 1], [1, 1])),
    (BoundsError, "StridedSlice.*index -4", lambda: es.StridedSlice(V, [-4], [0], [1], shrink_axis_mask=1)),
    (ArgumentError, "StridedSlice.*ellipsis", lambda: es.StridedSlice(V, [0, 0], [0, 0], [1, 1], ellipsis_mask=3)),
    (BoundsError, "DynamicSlice.*size 4", lambda: es.DynamicSlice(V, 0, [4])),
    (ShapeError, "DynamicSlice.*2 axes", lambda: es.DynamicSlice(V, [0, 0], [1])),
    (ShapeError, "DynamicUpdateSlice.*rank 1", lambda: es.DynamicUpdateSlice(M, V, 0)),
    (ShapeError, "Pad.*2 entries", lambda: es.Pad(M, [1, 1])),
    (ShapeError, "Pad.*remove more", lambda: es.Pad(V, [-2, -2])),
    (ArgumentError, "PadV3.*'mirror'", lambda: es.PadV3(V, [1, 1], mode="mirror")),
    (ShapeError, "PadV3.*no elements", lambda: es.PadV3(V[:0], [1, 1], mode="edge")),
    (ShapeError, "Fill.*one element", lambda: es.Fill([3], V)),
    (ShapeError, "Range.*zero", lambda: es.Range(0, 3, 0)),
    (ArgumentError, "Range.*never reach", lambda: es.Range(0, np.inf, 1)),
    (TraceError, "Range.*traced", lambda: record(lambda x: es.Range(0, x, 1), np.array(3.0))),
    (ShapeError, "OneHot.*depth", lambda: es.OneHot([0], -1, 1, 0)),
    (ShapeError, "Tril.*rank 1", lambda: es.Tril(V)),
    (AxisError, "GatherV2.*batch_dims", lambda: es.GatherV2(M, [[0], [0]], 0, batch_dims=1)),
    (ShapeError, "GatherElements.*larger", lambda: es.GatherElements(M, [[0] * 4])),
    (ShapeError, "GatherNd.*2 axes", lambda: es.GatherNd(V, [[0, 0]])),
    (ArgumentError, "ScatterElements.*'sum'", lambda: es.ScatterElements(V, [0], [1], reduction="sum")),
    (ShapeError, "TensorScatterUpdate.*broadcast", lambda: es.TensorScatterUpdate(M, [[0]], M)),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES, ids=[mistake[1] for mistake in MISTAKES])
def test_mistake(error, message, mistake):
    with pytest.raises(error, match=message) as caught:
        mistake()
    assert caught.value.source.file == __file__


@pytest.mark.parametrize(
    ("function", "x", "index", "message"),
    [
        (es.Gather, V, np.int32([0, 3]), "index 3 is out of range for axis 0 of size 3"),
        (es.Gather, V, np.int8(-1), "index -1 "),
        (es.Gather, V[:0], np.int32([0]), "size 0"),
        (lambda x, i: es.Gather(x, i, negative_index_support=True), V, np.int32([-4]), "index -4 "),
        (es.GatherElements, V, np.uint64([2**64 - 1]), "out of range"),
        (es.GatherNd, M, np.int64([[1, 3]]), "axis 1 of size 3"),
        (lambda x, i: es.ScatterElements(x, i, 0), V, np.int32([3]), "index 3 "),
        (lambda x, i: es.TensorScatterAdd(x, i, 1), M, np.int32([[-3]]), "index -3 "),
        (lambda x, i: es.DynamicSlice(x, i, [2]), V, np.int32(2), "starts at 2 "),
        (lambda x, i: es.DynamicSlice(x, i, [1, 3]), M, np.int32([0, 1]), "axis 1"),
        (lambda x, i: es.DynamicUpdateSlice(x, [0], i), V, np.int32(-1), "starts at -1 "),
    ],
)
def test_index_out_of_range(function, x, index, message):
    with pytest.raises(BoundsError, match=message):
        function(x, index)
    with pytest.raises(BoundsError, match=message):
        run(function, x, index, symbolic=True)

"""Every op as a function. On arrays it runs at once, and on traced tensors it adds a node to their graph.

Generated from the op registry by `python -m ge.es_api.generate`; edit the ops in `ge.ops` instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ge.es_api.annotations import DTypeLike, Result, SizeLike, Subgraph, TensorLike
from ge.graph.dtypes import DataType
from ge.ops.core import custom
from ge.ops.core.operands import OPS

__all__ = [
    "GEMM",
    "LRN",
    "Abs",
    "Acos",
    "Acosh",
    "AdaptiveAvgPool2d",
    "Add",
    "AddN",
    "AddRmsNorm",
    "AddV2",
    "Adds",
    "ApplyRotaryPosEmb",
    "ArgMaxV2",
    "ArgMin",
    "AsStrided",
    "AscendDequant",
    "AscendQuant",
    "Asin",
    "Asinh",
    "Assert",
    "AssertSize",
    "Assign",
    "AssignAdd",
    "AssignSub",
    "Atan",
    "Atan2",
    "Atanh",
    "AvgPool",
    "AvgPoolND",
    "AvgPoolV2",
    "BNInfer",
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchNorm",
    "BiasAdd",
    "BinCounts",
    "Bitcast",
    "BitwiseAnd",
    "BitwiseOr",
    "BitwiseXor",
    "BroadcastTo",
    "Case",
    "Cast",
    "Cbrt",
    "Ceil",
    "CheckRange",
    "Checkpoint",
    "Cholesky",
    "ClipByValue",
    "Complex",
    "Concat",
    "ConcatD",
    "ConcatV2",
    "ConcatV2D",
    "Conj",
    "Const",
    "Constant",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "CopySign",
    "Cos",
    "Cosh",
    "Cummax",
    "Cummin",
    "Cumprod",
    "Cumsum",
    "CustomGradient",
    "DepthToSpace",
    "DepthwiseConv2D",
    "DequantizeGroups",
    "Digamma",
    "Div",
    "DynamicSlice",
    "DynamicUpdateSlice",
    "Einsum",
    "Elu",
    "Equal",
    "Erf",
    "Erfc",
    "Erfcx",
    "Erfinv",
    "Exp",
    "Expand",
    "ExpandDims",
    "Expm1",
    "FastGelu",
    "Fill",
    "Flatten",
    "Floor",
    "FloorDiv",
    "FloorMod",
    "ForRange",
    "Gamma",
    "Gather",
    "GatherElements",
    "GatherNd",
    "GatherV2",
    "Gelu",
    "GeluV2",
    "GlobalAveragePool",
    "Greater",
    "GreaterEqual",
    "GridSampler2D",
    "GridSamplerND",
    "GroupNorm",
    "HardSigmoid",
    "HardSwish",
    "Hypot",
    "Identity",
    "If",
    "Imag",
    "IncreFlashAttention",
    "InstanceNorm",
    "Invert",
    "IsFinite",
    "IsInf",
    "IsNan",
    "LayerNorm",
    "LayerNormV3",
    "LayerNormV4",
    "LeakyRelu",
    "LeftShift",
    "Less",
    "LessEqual",
    "Lgamma",
    "Log",
    "Log1p",
    "Log2",
    "Log10",
    "LogMatrixDeterminant",
    "LogSoftmaxV2",
    "LogicalAnd",
    "LogicalNot",
    "LogicalOr",
    "LogicalXor",
    "MaskedFill",
    "MaskedSelect",
    "MatMul",
    "MatMulV2",
    "MatrixDeterminant",
    "MatrixSolve",
    "MaxPool",
    "MaxPoolND",
    "MaxPoolV3",
    "Maximum",
    "Minimum",
    "Mish",
    "Mod",
    "Mul",
    "Muls",
    "Ndtri",
    "Neg",
    "NonMaxSuppressionV6",
    "NonZero",
    "NotEqual",
    "NumpyCall",
    "OneHot",
    "OnesLike",
    "PRelu",
    "Pack",
    "Pad",
    "PadV3",
    "Pow",
    "PromptFlashAttention",
    "Pushforward",
    "RandomStandardNormal",
    "RandomUniform",
    "Range",
    "ReadSize",
    "Real",
    "RealDiv",
    "Reciprocal",
    "ReduceAll",
    "ReduceAny",
    "ReduceMax",
    "ReduceMean",
    "ReduceMeanD",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumD",
    "Relu",
    "Relu6",
    "Reshape",
    "Resize",
    "ResizeBilinearV2",
    "ResizeNearestNeighborV2",
    "ReverseV2",
    "RightShift",
    "RmsNorm",
    "RoiAlign",
    "RotaryMul",
    "Round",
    "Rsqrt",
    "ScaledDotProductAttention",
    "Scan",
    "ScatterAdd",
    "ScatterElements",
    "ScatterUpdate",
    "Select",
    "SelectV2",
    "Shape",
    "Sigmoid",
    "Sign",
    "SignBit",
    "Sin",
    "Sinh",
    "Size",
    "Sizes",
    "Slice",
    "SoftmaxV2",
    "Softplus",
    "Sort",
    "Split",
    "SplitD",
    "SplitV",
    "SplitVD",
    "Sqrt",
    "Square",
    "SquaredDifference",
    "Squeeze",
    "StopGradient",
    "StridedSlice",
    "StridedSliceUpdate",
    "StridedSliceV2",
    "Sub",
    "SwiGlu",
    "Swish",
    "SymbolicGradient",
    "Tan",
    "Tanh",
    "TensorScatterAdd",
    "TensorScatterMax",
    "TensorScatterMin",
    "TensorScatterMul",
    "TensorScatterUpdate",
    "Tile",
    "TopKV2",
    "Transpose",
    "TransposeD",
    "TreeEnsemble",
    "Tril",
    "Triu",
    "Trunc",
    "Unfold",
    "Unique",
    "Unpack",
    "Unsqueeze",
    "Variable",
    "VectorizedMap",
    "ViewAsComplex",
    "ViewAsReal",
    "While",
    "ZerosLike",
]


def Abs(x: TensorLike) -> Result:
    """|x|, which is real."""
    return OPS["Abs"](x)


def Acos(x: TensorLike) -> Result:
    """The inverse cosine, in radians."""
    return OPS["Acos"](x)


def Acosh(x: TensorLike) -> Result:
    """The inverse hyperbolic cosine."""
    return OPS["Acosh"](x)


def AdaptiveAvgPool2d(x: TensorLike, *, output_size: Sequence[int]) -> Result:
    """An NCHW image averaged down to `output_size`. Of m results from n pixels, the i-th is the mean of those from
    floor(i * n / m) up to ceil((i + 1) * n / m).
    """
    return OPS["AdaptiveAvgPool2d"](x, output_size=output_size)


def Add(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 + x2."""
    return OPS["Add"](x1, x2)


def AddN(x: Sequence[TensorLike], *, N: int | None = None) -> Result:
    """The sum of the tensors `x`. `N`, if given, is their number."""
    return OPS["AddN"](x, N=N)


def AddRmsNorm(
    x1: TensorLike,
    x2: TensorLike,
    gamma: TensorLike,
    *,
    epsilon: float = 1e-06,
) -> tuple[Result, Result, Result]:
    """(y, rstd, x): the sum x = x1 + x2, and its RmsNorm."""
    return OPS["AddRmsNorm"](x1, x2, gamma, epsilon=epsilon)


def AddV2(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 + x2, the same as Add."""
    return OPS["AddV2"](x1, x2)


def Adds(x: TensorLike, *, value: float) -> Result:
    """x + value. For an integer `x`, `value` must be whole."""
    return OPS["Adds"](x, value=value)


def ApplyRotaryPosEmb(
    query: TensorLike,
    key: TensorLike,
    cos: TensorLike,
    sin: TensorLike,
    *,
    layout: int = 1,
    rotary_mode: str = "half",
) -> tuple[Result, Result]:
    """RotaryMul of both `query` and `key`. `layout` is 1 for BSND, 2 for SBND, 3 for BNSD or 4 for TND.

    `cos` and `sin` are in that layout too, with one head. The operands are left unchanged.
    """
    return OPS["ApplyRotaryPosEmb"](query, key, cos, sin, layout=layout, rotary_mode=rotary_mode)


def ArgMaxV2(x: TensorLike, dimension: TensorLike, *, dtype: DTypeLike = DataType.DT_INT64) -> Result:
    """The position of the first greatest element along axis `dimension`, or of the first NaN."""
    return OPS["ArgMaxV2"](x, dimension, dtype=dtype)


def ArgMin(x: TensorLike, dimension: TensorLike, *, dtype: DTypeLike = DataType.DT_INT64) -> Result:
    """The position of the first least element along axis `dimension`, or of the first NaN."""
    return OPS["ArgMin"](x, dimension, dtype=dtype)


def AsStrided(x: TensorLike, size: TensorLike, stride: TensorLike, storage_offset: TensorLike) -> Result:
    """The view of the flattened `x` that has this shape, these strides and this first element, all in elements."""
    return OPS["AsStrided"](x, size, stride, storage_offset)


def AscendDequant(
    x: TensorLike,
    deq_scale: TensorLike,
    *,
    sqrt_mode: bool = False,
    relu_flag: bool = False,
    dtype: DTypeLike = DataType.DT_FLOAT,
) -> Result:
    """x * deq_scale as the float `dtype`. With `sqrt_mode` the scale applies twice, and `relu_flag` adds a Relu.

    The scale is one number, or one for each channel on axis 1. A uint64 scale holds a float32 in its low 32 bits.
    """
    return OPS["AscendDequant"](x, deq_scale, sqrt_mode=sqrt_mode, relu_flag=relu_flag, dtype=dtype)


def AscendQuant(
    x: TensorLike,
    *,
    scale: float,
    offset: float,
    sqrt_mode: bool = False,
    round_mode: str = "Round",
    dst_type: DTypeLike = DataType.DT_INT8,
) -> Result:
    """x * scale + offset, rounded and held within the integer `dst_type`. With `sqrt_mode`, `scale` applies twice.

    `round_mode` is "Round", in which ties go to the even neighbour, "Floor", "Ceil" or "Trunc".
    """
    return OPS["AscendQuant"](
        x,
        scale=scale,
        offset=offset,
        sqrt_mode=sqrt_mode,
        round_mode=round_mode,
        dst_type=dst_type,
    )


def Asin(x: TensorLike) -> Result:
    """The inverse sine, in radians."""
    return OPS["Asin"](x)


def Asinh(x: TensorLike) -> Result:
    """The inverse hyperbolic sine."""
    return OPS["Asinh"](x)


def Assert(
    condition: TensorLike,
    *,
    message: str = "an assertion failed",
    error: str = "FailedAssertionError",
) -> Result:
    """True, if all of `condition` is. Otherwise the run raises the class `error` of `ge.errors`, used or not."""
    return OPS["Assert"](condition, message=message, error=error)


def AssertSize(*, margin: SizeLike, message: str = "a size is out of range", error: str = "ShapeError") -> Result:
    """True, unless the size `margin` is negative. Then the run raises the class `error` of `ge.errors`."""
    return OPS["AssertSize"](margin=margin, message=message, error=error)


def Assign(ref: TensorLike, value: TensorLike, *, validate_shape: bool = True, use_locking: bool = False) -> Result:
    """Sets the variable `ref` to `value`, a scalar or of its shape, and gives the new contents.

    The attributes have no effect: a variable's shape never changes, and every run is atomic.
    """
    return OPS["Assign"](ref, value, validate_shape=validate_shape, use_locking=use_locking)


def AssignAdd(ref: TensorLike, value: TensorLike, *, use_locking: bool = False) -> Result:
    """As Assign, with `ref + value`."""
    return OPS["AssignAdd"](ref, value, use_locking=use_locking)


def AssignSub(ref: TensorLike, value: TensorLike, *, use_locking: bool = False) -> Result:
    """As Assign, with `ref - value`."""
    return OPS["AssignSub"](ref, value, use_locking=use_locking)


def Atan(x: TensorLike) -> Result:
    """The inverse tangent, in radians."""
    return OPS["Atan"](x)


def Atan2(x1: TensorLike, x2: TensorLike) -> Result:
    """The angle of the point with ordinate x1 and abscissa x2, from -pi to pi."""
    return OPS["Atan2"](x1, x2)


def Atanh(x: TensorLike) -> Result:
    """The inverse hyperbolic tangent."""
    return OPS["Atanh"](x)


def AvgPool(
    x: TensorLike,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
) -> Result:
    """AvgPoolV2 with `padding` "SAME" or "VALID"."""
    return OPS["AvgPool"](x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


def AvgPoolND(
    x: TensorLike,
    *,
    ksize: Sequence[SizeLike],
    strides: Sequence[int],
    pads: Sequence[SizeLike],
    dilations: Sequence[int],
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int = 0,
) -> Result:
    """AvgPoolV2 with the layout and the windows of MaxPoolND."""
    return OPS["AvgPoolND"](
        x,
        ksize=ksize,
        strides=strides,
        pads=pads,
        dilations=dilations,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        divisor_override=divisor_override,
    )


def AvgPoolV2(
    x: TensorLike,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding_mode: str = "CALCULATED",
    pads: Sequence[SizeLike] = (0, 0, 0, 0),
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int = 0,
) -> Result:
    """The mean of each window, as placed by MaxPoolV3. Padding counts as zeros unless `exclusive`.

    A `divisor_override` other than 0 divides each sum, in place of the number of elements.
    """
    return OPS["AvgPoolV2"](
        x,
        ksize=ksize,
        strides=strides,
        padding_mode=padding_mode,
        pads=pads,
        data_format=data_format,
        global_pooling=global_pooling,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        divisor_override=divisor_override,
    )


def BNInfer(
    x: TensorLike,
    scale: TensorLike,
    offset: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    *,
    epsilon: float,
) -> Result:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with the channels on axis 1."""
    return OPS["BNInfer"](x, scale, offset, mean, variance, epsilon=epsilon)


def BatchMatMul(x1: TensorLike, x2: TensorLike, *, adj_x1: bool = False, adj_x2: bool = False) -> Result:
    """x1 @ x2 as in NumPy: leading axes broadcast, and either may be a vector. `adj_x*` swaps the last two axes."""
    return OPS["BatchMatMul"](x1, x2, adj_x1=adj_x1, adj_x2=adj_x2)


def BatchMatMulV2(
    x1: TensorLike,
    x2: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    adj_x1: bool = False,
    adj_x2: bool = False,
    offset_x: int = 0,
) -> Result:
    """BatchMatMul plus `bias`, which broadcasts to the product. The quantisation offsets must be left out."""
    return OPS["BatchMatMulV2"](x1, x2, bias, offset_w, adj_x1=adj_x1, adj_x2=adj_x2, offset_x=offset_x)


def BatchNorm(
    x: TensorLike,
    scale: TensorLike,
    offset: TensorLike,
    mean: TensorLike | None = None,
    variance: TensorLike | None = None,
    *,
    epsilon: float = 0.0001,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> tuple[Result, Result, Result, Result, Result, Result]:
    """(y, batch_mean, batch_variance, and three reserve spaces): each channel standardised, scaled and offset.

    In training, the default, the statistics are those of `x`. batch_mean and batch_variance are then its mean and
    unbiased variance, weighted by `exponential_avg_factor` against `mean` and `variance`. Otherwise `mean` and
    `variance` are used and returned. The reserve spaces are the mean and the variance that y used, and a zero.
    """
    return OPS["BatchNorm"](
        x,
        scale,
        offset,
        mean,
        variance,
        epsilon=epsilon,
        data_format=data_format,
        is_training=is_training,
        exponential_avg_factor=exponential_avg_factor,
    )


def BiasAdd(x: TensorLike, bias: TensorLike, *, data_format: str = "NHWC") -> Result:
    """`x` plus a vector that has one value for each channel: the last axis for NHWC, and axis 1 for NCHW."""
    return OPS["BiasAdd"](x, bias, data_format=data_format)


def BinCounts(x: TensorLike, edges: TensorLike, weights: TensorLike | None = None) -> Result:
    """The int64 count of `x` in each bin, or the float64 sum of its `weights`. The last bin has both of its edges.

    The edges ascend, and are evenly spaced up to rounding. NaN, and what lies beyond them, is not counted.
    """
    return OPS["BinCounts"](x, edges, weights)


def Bitcast(x: TensorLike, *, type: DTypeLike) -> Result:
    """The bits of `x` read as `type`, a dtype of the same width."""
    return OPS["Bitcast"](x, type=type)


def BitwiseAnd(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 & x2."""
    return OPS["BitwiseAnd"](x1, x2)


def BitwiseOr(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 | x2."""
    return OPS["BitwiseOr"](x1, x2)


def BitwiseXor(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 ^ x2."""
    return OPS["BitwiseXor"](x1, x2)


def BroadcastTo(x: TensorLike, shape: TensorLike) -> Result:
    """`x` stretched to exactly `shape`."""
    return OPS["BroadcastTo"](x, shape)


def Case(branch_index: TensorLike, input: Sequence[TensorLike], *, branches: Sequence[Subgraph]) -> list[Result]:
    """The results of `branches[branch_index]` on `input`. An index out of range takes the last branch."""
    return OPS["Case"](branch_index, input, branches=branches)


def Cast(x: TensorLike, *, dst_type: DTypeLike) -> Result:
    """`x` converted to `dst_type`, as by NumPy's `astype`."""
    return OPS["Cast"](x, dst_type=dst_type)


def Cbrt(x: TensorLike) -> Result:
    """The real cube root."""
    return OPS["Cbrt"](x)


def Ceil(x: TensorLike) -> Result:
    """`x` rounded up to a whole number."""
    return OPS["Ceil"](x)


def CheckRange(x: TensorLike, *, dtype: DTypeLike) -> Result:
    """`x`, which must fit the integer `dtype`. ge applies it to a traced Python int that meets a narrower array."""
    return OPS["CheckRange"](x, dtype=dtype)


def Checkpoint(input: Sequence[TensorLike], *, body: Subgraph) -> list[Result]:
    """The results of `body` on `input`. A gradient computes them again, rather than keep what lies between."""
    return OPS["Checkpoint"](input, body=body)


def Cholesky(x: TensorLike) -> Result:
    """The lower triangle L for which L @ L.T is `x`, which must be positive definite. Runs in NumPy."""
    return OPS["Cholesky"](x)


def ClipByValue(x: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike) -> Result:
    """`x` held between two limits. NaN propagates, and the upper limit wins if they cross."""
    return OPS["ClipByValue"](x, clip_value_min, clip_value_max)


def Complex(real: TensorLike, imag: TensorLike) -> Result:
    """The complex numbers that have these parts, which broadcast."""
    return OPS["Complex"](real, imag)


def Concat(concat_dim: TensorLike, x: Sequence[TensorLike], *, N: int | None = None) -> Result:
    """The tensors `x` joined along axis `concat_dim`. `N`, if given, is their number."""
    return OPS["Concat"](concat_dim, x, N=N)


def ConcatD(x: Sequence[TensorLike], *, concat_dim: int, N: int | None = None) -> Result:
    """Concat with the axis as an attribute."""
    return OPS["ConcatD"](x, concat_dim=concat_dim, N=N)


def ConcatV2(x: Sequence[TensorLike], concat_dim: TensorLike, *, N: int | None = None) -> Result:
    """Concat with the axis as its last input."""
    return OPS["ConcatV2"](x, concat_dim, N=N)


def ConcatV2D(x: Sequence[TensorLike], *, concat_dim: int, N: int | None = None) -> Result:
    """The same as ConcatD."""
    return OPS["ConcatV2D"](x, concat_dim=concat_dim, N=N)


def Conj(x: TensorLike) -> Result:
    """The complex conjugate. A real number is its own."""
    return OPS["Conj"](x)


def Const(*, value: Any = None) -> Result:
    """A constant. An array keeps its dtype, Python numbers become float32, int32 or bool, and None is empty."""
    return OPS["Const"](value=value)


def Constant(*, value: Any = None) -> Result:
    """The same as Const, and recorded as one."""
    return OPS["Constant"](value=value)


def Conv2D(
    x: TensorLike,
    filter: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[SizeLike],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
    offset_x: int = 0,
) -> Result:
    """The 2-D cross-correlation of `x` with `filter`, plus `bias`. `pads` is top, bottom, left, right.

    In "NCHW" the filter is [outputs, inputs / groups, h, w], and in "NHWC" it is [h, w, inputs / groups, outputs].
    `strides` and `dilations` have an entry for each axis of `x`, with 1 for the batch and the channels.
    """
    return OPS["Conv2D"](
        x,
        filter,
        bias,
        offset_w,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        offset_x=offset_x,
    )


def Conv2DTranspose(
    input_size: TensorLike,
    x: TensorLike,
    filter: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[SizeLike],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
    output_padding: Sequence[int] = (0, 0, 0, 0),
    offset_x: int = 0,
) -> Result:
    """The transpose of the Conv2D that has this `filter` and these attributes, plus `bias`.

    `input_size` is the result's shape. If it is all zeros, that is worked out, and `output_padding` is added to it.
    """
    return OPS["Conv2DTranspose"](
        input_size,
        x,
        filter,
        bias,
        offset_w,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        output_padding=output_padding,
        offset_x=offset_x,
    )


def Conv3D(
    x: TensorLike,
    filter: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[SizeLike],
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NDHWC",
    offset_x: int = 0,
) -> Result:
    """Conv2D with a third spatial axis, in "NDHWC" or "NCDHW"."""
    return OPS["Conv3D"](
        x,
        filter,
        bias,
        offset_w,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        offset_x=offset_x,
    )


def Conv3DTranspose(
    input_size: TensorLike,
    x: TensorLike,
    filter: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[SizeLike],
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NDHWC",
    output_padding: Sequence[int] = (0, 0, 0, 0, 0),
    offset_x: int = 0,
) -> Result:
    """Conv2DTranspose with a third spatial axis, in "NDHWC" or "NCDHW"."""
    return OPS["Conv3DTranspose"](
        input_size,
        x,
        filter,
        bias,
        offset_w,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
        output_padding=output_padding,
        offset_x=offset_x,
    )


def CopySign(x1: TensorLike, x2: TensorLike) -> Result:
    """The magnitude of x1 with the sign of x2."""
    return OPS["CopySign"](x1, x2)


def Cos(x: TensorLike) -> Result:
    """The cosine of an angle in radians."""
    return OPS["Cos"](x)


def Cosh(x: TensorLike) -> Result:
    """The hyperbolic cosine."""
    return OPS["Cosh"](x)


def Cummax(x: TensorLike, axis: TensorLike) -> Result:
    """The running maximum along `axis`. It is NaN from the first NaN on."""
    return OPS["Cummax"](x, axis)


def Cummin(x: TensorLike, axis: TensorLike) -> Result:
    """The running minimum along `axis`. It is NaN from the first NaN on."""
    return OPS["Cummin"](x, axis)


def Cumprod(x: TensorLike, axis: TensorLike, *, exclusive: bool = False, reverse: bool = False) -> Result:
    """The running product along `axis`, with the attributes of Cumsum."""
    return OPS["Cumprod"](x, axis, exclusive=exclusive, reverse=reverse)


def Cumsum(x: TensorLike, axis: TensorLike, *, exclusive: bool = False, reverse: bool = False) -> Result:
    """The running sum along `axis`. `exclusive` leaves out each element itself, and `reverse` starts at the end."""
    return OPS["Cumsum"](x, axis, exclusive=exclusive, reverse=reverse)


def CustomGradient(input: Sequence[TensorLike], *, body: Subgraph, backward: Subgraph) -> list[Result]:
    """The results of `body` on `input`. A derivative goes through `backward` instead.

    That takes the inputs, the results and their cotangents, and gives the cotangents of the leading inputs.
    """
    return OPS["CustomGradient"](input, body=body, backward=backward)


def DepthToSpace(x: TensorLike, *, block_size: int, mode: str = "DCR", data_format: str = "NHWC") -> Result:
    """An image with its channels moved into squares of `block_size` pixels a side.

    The channels of `x` are ordered (row, column, channel) in mode "DCR", and (channel, row, column) in "CRD".
    """
    return OPS["DepthToSpace"](x, block_size=block_size, mode=mode, data_format=data_format)


def DepthwiseConv2D(
    x: TensorLike,
    filter: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1, 1),
    pads: Sequence[SizeLike],
    data_format: str = "NHWC",
    offset_x: int = 0,
) -> Result:
    """Conv2D with a group for each channel. The filter is [h, w, channels, multiplier] in "NHWC", and
    [channels * multiplier, 1, h, w] in "NCHW".
    """
    return OPS["DepthwiseConv2D"](
        x,
        filter,
        bias,
        offset_w,
        strides=strides,
        dilations=dilations,
        pads=pads,
        data_format=data_format,
        offset_x=offset_x,
    )


def DequantizeGroups(
    codes: TensorLike,
    scales: TensorLike,
    zeros: TensorLike | None = None,
    *,
    bits: int,
    group_size: int,
    size: int,
    scaled_zeros: bool = False,
    integer_products: bool = False,
) -> Result:
    """(code - zero) * scale in float32, for `size` codes of 2, 4 or 8 `bits` that are packed along the last axis.

    A byte holds its first code in its low bits. Each `group_size` codes share a scale and a zero point, which is a
    uint8 or a float, and 2 ** (bits - 1) by default. The bytes hold whole groups. With `scaled_zeros`, the result is
    code * scale - zero. With `integer_products`, a product with it may round its other factor to 8 bits in each group.
    """
    return OPS["DequantizeGroups"](
        codes,
        scales,
        zeros,
        bits=bits,
        group_size=group_size,
        size=size,
        scaled_zeros=scaled_zeros,
        integer_products=integer_products,
    )


def Digamma(x: TensorLike) -> Result:
    """The derivative of Lgamma, which is NaN at the negative integers."""
    return OPS["Digamma"](x)


def Div(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 / x2. A quotient of integers is rounded towards zero, and an integer divided by zero is 0."""
    return OPS["Div"](x1, x2)


def DynamicSlice(x: TensorLike, start: TensorLike, sizes: TensorLike) -> Result:
    """The window of `x` that has `sizes` and begins at `start`, which may be traced.

    `start` is a vector for the leading axes, or a scalar for axis 0. Axes beyond `start` begin at 0, and axes beyond
    `sizes` are whole. A window that does not lie within `x` is an error.
    """
    return OPS["DynamicSlice"](x, start, sizes)


def DynamicUpdateSlice(x: TensorLike, update: TensorLike, start: TensorLike) -> Result:
    """`x` with `update` written at `start`, which is as for DynamicSlice. A donated `x` is updated in place."""
    return OPS["DynamicUpdateSlice"](x, update, start)


def Einsum(x: Sequence[TensorLike], *, equation: str, N: int | None = None) -> Result:
    """The sum of products of the tensors `x` that `equation` describes, as in NumPy's `einsum`.

    Operands are multiplied two at a time, cheapest pair first. `N`, if given, is their number.
    """
    return OPS["Einsum"](x, equation=equation, N=N)


def Elu(x: TensorLike, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Result:
    """scale * x where `x` is positive, and scale * alpha * (exp(input_scale * x) - 1) elsewhere."""
    return OPS["Elu"](x, alpha=alpha, scale=scale, input_scale=input_scale)


def Equal(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 == x2."""
    return OPS["Equal"](x1, x2)


def Erf(x: TensorLike) -> Result:
    """The error function."""
    return OPS["Erf"](x)


def Erfc(x: TensorLike) -> Result:
    """1 - erf(x), accurate in the tail, where that difference is lost."""
    return OPS["Erfc"](x)


def Erfcx(x: TensorLike) -> Result:
    """exp(x * x) * erfc(x)."""
    return OPS["Erfcx"](x)


def Erfinv(x: TensorLike) -> Result:
    """The inverse of the error function."""
    return OPS["Erfinv"](x)


def Exp(x: TensorLike, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Result:
    """`base` to the power scale * x + shift. A base of -1 means e."""
    return OPS["Exp"](x, base=base, scale=scale, shift=shift)


def Expand(x: TensorLike, shape: TensorLike) -> Result:
    """`x` broadcast against `shape`. Unlike in BroadcastTo, a 1 in `shape` keeps the size that `x` has."""
    return OPS["Expand"](x, shape)


def ExpandDims(x: TensorLike, axis: TensorLike) -> Result:
    """`x` with a new axis of size 1 at position `axis`."""
    return OPS["ExpandDims"](x, axis)


def Expm1(x: TensorLike) -> Result:
    """exp(x) - 1, accurate near 0."""
    return OPS["Expm1"](x)


def FastGelu(x: TensorLike) -> Result:
    """x * sigmoid(1.702 * x)."""
    return OPS["FastGelu"](x)


def Fill(dims: TensorLike, value: TensorLike) -> Result:
    """A tensor of shape `dims` in which every element is `value`."""
    return OPS["Fill"](dims, value)


def Flatten(x: TensorLike, *, axis: int = 1) -> Result:
    """`x` as a matrix: the axes before `axis` become the rows, and the rest the columns."""
    return OPS["Flatten"](x, axis=axis)


def Floor(x: TensorLike) -> Result:
    """`x` rounded down to a whole number."""
    return OPS["Floor"](x)


def FloorDiv(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 // x2, rounded down. An integer divided by zero is 0."""
    return OPS["FloorDiv"](x1, x2)


def FloorMod(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 % x2, with the sign of x2."""
    return OPS["FloorMod"](x1, x2)


def ForRange(input: Sequence[TensorLike], *, count: SizeLike, stops: bool = False, body: Subgraph) -> list[Result]:
    """Applies `body` to `input` `count` times. With `stops`, the first input is a bool, and false ends the loop.

    After the inputs, `body` takes an empty tensor of shape [step, 0]. So the number of the step is a symbolic size.
    """
    return OPS["ForRange"](input, count=count, stops=stops, body=body)


def GEMM(
    a: TensorLike,
    b: TensorLike,
    c: TensorLike,
    alpha: TensorLike,
    beta: TensorLike,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Result:
    """alpha * (a @ b) + beta * c, for matrices `a` and `b`. `alpha` and `beta` have one element, and `c` broadcasts."""
    return OPS["GEMM"](a, b, c, alpha, beta, transpose_a=transpose_a, transpose_b=transpose_b)


def Gamma(x: TensorLike) -> Result:
    """The gamma function, which is NaN at the negative integers."""
    return OPS["Gamma"](x)


def Gather(
    x: TensorLike,
    indices: TensorLike,
    *,
    validate_indices: bool = True,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Result:
    """x[indices]: GatherV2 along the first axis after the batch axes. Indices are always validated."""
    return OPS["Gather"](
        x,
        indices,
        validate_indices=validate_indices,
        batch_dims=batch_dims,
        is_preprocessed=is_preprocessed,
        negative_index_support=negative_index_support,
    )


def GatherElements(x: TensorLike, index: TensorLike, *, dim: int = 0) -> Result:
    """One element of `x` for each of `index`: y[i, j] = x[index[i, j], j] for dim 0. Negative indices wrap."""
    return OPS["GatherElements"](x, index, dim=dim)


def GatherNd(x: TensorLike, indices: TensorLike, *, negative_index_support: bool = False) -> Result:
    """The slices of `x` that `indices` addresses. Its last axis holds a position on each leading axis of `x`."""
    return OPS["GatherNd"](x, indices, negative_index_support=negative_index_support)


def GatherV2(
    x: TensorLike,
    indices: TensorLike,
    axis: TensorLike,
    *,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Result:
    """The slices of `x` at `indices` along `axis`, as by NumPy's `take`.

    `x` and `indices` share their first `batch_dims` axes. An index out of range is an error, and so is a negative one
    without `negative_index_support`. `is_preprocessed` changes nothing.
    """
    return OPS["GatherV2"](
        x,
        indices,
        axis,
        batch_dims=batch_dims,
        is_preprocessed=is_preprocessed,
        negative_index_support=negative_index_support,
    )


def Gelu(x: TensorLike) -> Result:
    """`x` times the standard normal distribution function of `x`, computed with erf."""
    return OPS["Gelu"](x)


def GeluV2(x: TensorLike, *, approximate: str = "none") -> Result:
    """Gelu, or with approximate="tanh", x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))."""
    return OPS["GeluV2"](x, approximate=approximate)


def GlobalAveragePool(x: TensorLike) -> Result:
    """The mean of each channel of [batch, channels, spatial...]. The spatial axes stay, with size 1."""
    return OPS["GlobalAveragePool"](x)


def Greater(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 > x2."""
    return OPS["Greater"](x1, x2)


def GreaterEqual(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 >= x2."""
    return OPS["GreaterEqual"](x1, x2)


def GridSampler2D(
    x: TensorLike,
    grid: TensorLike,
    *,
    interpolation_mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Result:
    """An NCHW image read at `grid`: [batch, height, width, 2] pairs (x, y), in which the image spans -1 to 1.

    `interpolation_mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or
    "reflection". With `align_corners`, -1 and 1 are the centres of the outermost pixels, and otherwise their edges.
    """
    return OPS["GridSampler2D"](
        x,
        grid,
        interpolation_mode=interpolation_mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    )


def GridSamplerND(
    x: TensorLike,
    grid: TensorLike,
    *,
    interpolation_mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    normalized: bool = True,
) -> Result:
    """GridSampler2D with any number of spatial axes. The coordinates in `grid` begin with that of the last axis.

    If they are not `normalized`, they count pixels.
    """
    return OPS["GridSamplerND"](
        x,
        grid,
        interpolation_mode=interpolation_mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        normalized=normalized,
    )


def GroupNorm(
    x: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    *,
    num_groups: int,
    data_format: str = "NHWC",
    eps: float = 0.0001,
    is_training: bool = True,
) -> tuple[Result, Result, Result]:
    """(y, mean, variance): each group of channels of each sample standardised, times `gamma`, plus `beta`.

    The statistics have shape [batch, num_groups]. `is_training` changes nothing.
    """
    return OPS["GroupNorm"](
        x,
        gamma,
        beta,
        num_groups=num_groups,
        data_format=data_format,
        eps=eps,
        is_training=is_training,
    )


def HardSigmoid(input_x: TensorLike, *, alpha: float = 0.16666666, beta: float = 0.5) -> Result:
    """alpha * input_x + beta, held between 0 and 1."""
    return OPS["HardSigmoid"](input_x, alpha=alpha, beta=beta)


def HardSwish(x: TensorLike) -> Result:
    """x * relu6(x + 3) / 6."""
    return OPS["HardSwish"](x)


def Hypot(x1: TensorLike, x2: TensorLike) -> Result:
    """sqrt(x1 * x1 + x2 * x2), without overflow in the squares."""
    return OPS["Hypot"](x1, x2)


def Identity(x: TensorLike) -> Result:
    """`x` itself."""
    return OPS["Identity"](x)


def If(cond: TensorLike, input: Sequence[TensorLike], *, then_branch: Subgraph, else_branch: Subgraph) -> list[Result]:
    """The results of `then_branch` on `input` if `cond` is not zero, and otherwise those of `else_branch`."""
    return OPS["If"](cond, input, then_branch=then_branch, else_branch=else_branch)


def Imag(x: TensorLike) -> Result:
    """The imaginary part."""
    return OPS["Imag"](x)


def IncreFlashAttention(
    query: TensorLike,
    key: Sequence[TensorLike],
    value: Sequence[TensorLike],
    pse_shift: TensorLike | None = None,
    atten_mask: TensorLike | None = None,
    actual_seq_lengths: TensorLike | None = None,
    dequant_scale1: TensorLike | None = None,
    quant_scale1: TensorLike | None = None,
    dequant_scale2: TensorLike | None = None,
    quant_scale2: TensorLike | None = None,
    quant_offset2: TensorLike | None = None,
    antiquant_scale: TensorLike | None = None,
    antiquant_offset: TensorLike | None = None,
    block_table: TensorLike | None = None,
    kv_padding_size: TensorLike | None = None,
    *,
    num_heads: int,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 1,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Result:
    """PromptFlashAttention for a new token, in the layout BSH, BNSD or BSND. `actual_seq_lengths` counts keys.

    `key` and `value` each list one tensor, or one for each sample. `atten_mask` may also be [B, S]. The inputs for
    quantisation and paging, from `dequant_scale1` on, must be left out; without them `block_size` changes nothing.
    """
    return OPS["IncreFlashAttention"](
        query,
        key,
        value,
        pse_shift,
        atten_mask,
        actual_seq_lengths,
        dequant_scale1,
        quant_scale1,
        dequant_scale2,
        quant_scale2,
        quant_offset2,
        antiquant_scale,
        antiquant_offset,
        block_table,
        kv_padding_size,
        num_heads=num_heads,
        scale_value=scale_value,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        block_size=block_size,
        inner_precise=inner_precise,
    )


def InstanceNorm(
    x: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    *,
    data_format: str = "NDHWC",
    epsilon: float = 1e-06,
) -> tuple[Result, Result, Result]:
    """(y, mean, variance): each channel of each sample standardised, times `gamma`, plus `beta`.

    The statistics keep the spatial axes, with size 1.
    """
    return OPS["InstanceNorm"](x, gamma, beta, data_format=data_format, epsilon=epsilon)


def Invert(x: TensorLike) -> Result:
    """The bitwise complement."""
    return OPS["Invert"](x)


def IsFinite(x: TensorLike) -> Result:
    """Whether `x` is neither infinite nor NaN."""
    return OPS["IsFinite"](x)


def IsInf(x: TensorLike) -> Result:
    """Whether `x` is infinite, of either sign."""
    return OPS["IsInf"](x)


def IsNan(x: TensorLike) -> Result:
    """Whether `x` is NaN."""
    return OPS["IsNan"](x)


def LRN(
    x: TensorLike,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Result:
    """x / (bias + alpha * s) ** beta for an NCHW `x`, where s sums the squares within `depth_radius` of an element.

    The window runs along the channels, or for "WITHIN_CHANNEL", over height and width.
    """
    return OPS["LRN"](x, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta, norm_region=norm_region)


def LayerNorm(
    x: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    *,
    begin_norm_axis: int = 0,
    begin_params_axis: int = 0,
    epsilon: float = 1e-07,
) -> tuple[Result, Result, Result]:
    """(y, mean, variance): `x` standardised over the axes from `begin_norm_axis`, times `gamma`, plus `beta`.

    The default normalises over every axis; pass -1 for the last. `gamma` and `beta` broadcast to the axes from
    `begin_params_axis`. The statistics keep the normalised axes, with size 1.
    """
    return OPS["LayerNorm"](
        x,
        gamma,
        beta,
        begin_norm_axis=begin_norm_axis,
        begin_params_axis=begin_params_axis,
        epsilon=epsilon,
    )


def LayerNormV3(
    x: TensorLike,
    gamma: TensorLike,
    beta: TensorLike,
    *,
    begin_norm_axis: int = 0,
    begin_params_axis: int = 0,
    epsilon: float = 1e-05,
) -> tuple[Result, Result, Result]:
    """(y, mean, rstd): as LayerNorm, but the last result is 1 / sqrt(variance + epsilon)."""
    return OPS["LayerNormV3"](
        x,
        gamma,
        beta,
        begin_norm_axis=begin_norm_axis,
        begin_params_axis=begin_params_axis,
        epsilon=epsilon,
    )


def LayerNormV4(
    x: TensorLike,
    normalized_shape: TensorLike,
    gamma: TensorLike | None = None,
    beta: TensorLike | None = None,
    *,
    epsilon: float = 1e-05,
) -> tuple[Result, Result, Result]:
    """(y, mean, rstd): as LayerNormV3, over the last axes of `x`, whose sizes are `normalized_shape`."""
    return OPS["LayerNormV4"](x, normalized_shape, gamma, beta, epsilon=epsilon)


def LeakyRelu(x: TensorLike, *, negative_slope: float = 0.0) -> Result:
    """`x`, multiplied by `negative_slope` where it is negative. The default slope is 0."""
    return OPS["LeakyRelu"](x, negative_slope=negative_slope)


def LeftShift(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 << x2."""
    return OPS["LeftShift"](x1, x2)


def Less(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 < x2."""
    return OPS["Less"](x1, x2)


def LessEqual(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 <= x2."""
    return OPS["LessEqual"](x1, x2)


def Lgamma(x: TensorLike) -> Result:
    """The logarithm of the magnitude of the gamma function."""
    return OPS["Lgamma"](x)


def Log(x: TensorLike, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Result:
    """The logarithm of scale * x + shift to `base`. A base of -1 means e."""
    return OPS["Log"](x, base=base, scale=scale, shift=shift)


def Log10(x: TensorLike) -> Result:
    """The logarithm to base 10, exact at the powers of 10."""
    return OPS["Log10"](x)


def Log1p(x: TensorLike) -> Result:
    """log(1 + x), accurate near 0."""
    return OPS["Log1p"](x)


def Log2(x: TensorLike) -> Result:
    """The logarithm to base 2, exact at the powers of 2."""
    return OPS["Log2"](x)


def LogMatrixDeterminant(x: TensorLike) -> tuple[Result, Result]:
    """The sign of the determinant, and the logarithm of its magnitude. Runs in NumPy."""
    return OPS["LogMatrixDeterminant"](x)


def LogSoftmaxV2(logits: TensorLike, *, axes: Sequence[int] = (-1,)) -> Result:
    """The logarithm of the softmax over `axes`, which stays finite where the softmax underflows."""
    return OPS["LogSoftmaxV2"](logits, axes=axes)


def LogicalAnd(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 and x2."""
    return OPS["LogicalAnd"](x1, x2)


def LogicalNot(x: TensorLike) -> Result:
    """not x."""
    return OPS["LogicalNot"](x)


def LogicalOr(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 or x2."""
    return OPS["LogicalOr"](x1, x2)


def LogicalXor(x1: TensorLike, x2: TensorLike) -> Result:
    """Whether exactly one of x1 and x2 holds."""
    return OPS["LogicalXor"](x1, x2)


def MaskedFill(x: TensorLike, mask: TensorLike, value: TensorLike) -> Result:
    """`x` with `value` wherever `mask` holds. All three broadcast."""
    return OPS["MaskedFill"](x, mask, value)


def MaskedSelect(x: TensorLike, mask: TensorLike, *, count: SizeLike | None = None) -> Result:
    """x[mask], for a mask of the leading axes. `count`, if given, must be the number of its true elements."""
    return OPS["MaskedSelect"](x, mask, count=count)


def MatMul(
    x1: TensorLike,
    x2: TensorLike,
    bias: TensorLike | None = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
) -> Result:
    """x1 @ x2 + bias, for two matrices, either of which may be transposed first. BatchMatMulV2 takes other ranks."""
    return OPS["MatMul"](x1, x2, bias, transpose_x1=transpose_x1, transpose_x2=transpose_x2)


def MatMulV2(
    x1: TensorLike,
    x2: TensorLike,
    bias: TensorLike | None = None,
    offset_w: TensorLike | None = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    offset_x: int = 0,
) -> Result:
    """The same as MatMul. The quantisation offsets must be left out."""
    return OPS["MatMulV2"](
        x1,
        x2,
        bias,
        offset_w,
        transpose_x1=transpose_x1,
        transpose_x2=transpose_x2,
        offset_x=offset_x,
    )


def MatrixDeterminant(x: TensorLike) -> Result:
    """The determinant of each square matrix on the last two axes. Runs in NumPy."""
    return OPS["MatrixDeterminant"](x)


def MatrixSolve(matrix: TensorLike, rhs: TensorLike) -> Result:
    """The y for which matrix @ y is `rhs`, with the same leading axes. A singular matrix is an error. Runs in NumPy."""
    return OPS["MatrixSolve"](matrix, rhs)


def MaxPool(
    x: TensorLike,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    finite_floor: bool = False,
) -> Result:
    """MaxPoolV3 with `padding` "SAME" or "VALID".

    With `finite_floor`, a NaN or -inf counts as the dtype's least finite number, as in TensorFlow.
    """
    return OPS["MaxPool"](
        x,
        ksize=ksize,
        strides=strides,
        padding=padding,
        data_format=data_format,
        finite_floor=finite_floor,
    )


def MaxPoolND(
    x: TensorLike,
    *,
    ksize: Sequence[SizeLike],
    strides: Sequence[int],
    pads: Sequence[SizeLike],
    dilations: Sequence[int],
    ceil_mode: bool = False,
    finite_floor: bool = False,
) -> tuple[Result, Result]:
    """(y, indices): MaxPoolV3 of [batch, channels, spatial...], with attributes for the spatial axes alone.

    `pads` has a (before, after) pair for each. An index is the row-major position, within its channel, of the first
    greatest element of a window. `finite_floor` is as for MaxPool.
    """
    return OPS["MaxPoolND"](
        x,
        ksize=ksize,
        strides=strides,
        pads=pads,
        dilations=dilations,
        ceil_mode=ceil_mode,
        finite_floor=finite_floor,
    )


def MaxPoolV3(
    x: TensorLike,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding_mode: str = "CALCULATED",
    pads: Sequence[SizeLike] = (0, 0, 0, 0),
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
) -> Result:
    """The greatest element of each window of an image. `ksize` and `strides` have an entry for each axis of `x`.

    `padding_mode` is "VALID" for none, "SAME" for ceil(size / stride) positions, or "CALCULATED" for `pads`: top,
    bottom, left, right. `ceil_mode` keeps a last, partial window. With `global_pooling` the window is the image.
    """
    return OPS["MaxPoolV3"](
        x,
        ksize=ksize,
        strides=strides,
        padding_mode=padding_mode,
        pads=pads,
        data_format=data_format,
        global_pooling=global_pooling,
        ceil_mode=ceil_mode,
    )


def Maximum(x1: TensorLike, x2: TensorLike) -> Result:
    """The greater of x1 and x2, or NaN if either is."""
    return OPS["Maximum"](x1, x2)


def Minimum(x1: TensorLike, x2: TensorLike) -> Result:
    """The lesser of x1 and x2, or NaN if either is."""
    return OPS["Minimum"](x1, x2)


def Mish(x: TensorLike) -> Result:
    """x * tanh(softplus(x))."""
    return OPS["Mish"](x)


def Mod(x1: TensorLike, x2: TensorLike) -> Result:
    """The remainder of x1 / x2 with the sign of x1, as C's fmod."""
    return OPS["Mod"](x1, x2)


def Mul(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 * x2."""
    return OPS["Mul"](x1, x2)


def Muls(x: TensorLike, *, value: float) -> Result:
    """x * value. For an integer `x`, `value` must be whole."""
    return OPS["Muls"](x, value=value)


def Ndtri(x: TensorLike) -> Result:
    """The quantile function of the standard normal distribution."""
    return OPS["Ndtri"](x)


def Neg(x: TensorLike) -> Result:
    """-x."""
    return OPS["Neg"](x)


def NonMaxSuppressionV6(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: TensorLike | None = None,
    iou_threshold: TensorLike | None = None,
    score_threshold: TensorLike | None = None,
    *,
    center_point_box: int = 0,
    max_boxes_size: int = 0,
) -> Result:
    """int32 rows (image, class, box): for each class, up to `max_output_size` boxes by falling score, on the host.

    `boxes` is [images, boxes, 4]: two opposite corners or, with `center_point_box`, a centre and a size. `scores` is
    [images, classes, boxes]. A box must score above `score_threshold`, and its intersection over union with each
    better box that was chosen must be at most `iou_threshold`. `max_boxes_size` changes nothing.
    """
    return OPS["NonMaxSuppressionV6"](
        boxes,
        scores,
        max_output_size,
        iou_threshold,
        score_threshold,
        center_point_box=center_point_box,
        max_boxes_size=max_boxes_size,
    )


def NonZero(x: TensorLike, *, transpose: bool = False, dtype: DTypeLike = DataType.DT_INT64) -> Result:
    """The positions of the non-zero elements in row-major order: [count, rank], or [rank, count] with `transpose`.

    The count depends on the data, so a compiled run returns to Python to learn it.
    """
    return OPS["NonZero"](x, transpose=transpose, dtype=dtype)


def NotEqual(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 != x2."""
    return OPS["NotEqual"](x1, x2)


def NumpyCall(
    inputs: Sequence[TensorLike],
    *,
    function: str,
    args: Any,
    keywords: Any = (),
    dtypes: Any,
    shapes: Any,
    batch: Sequence[int] = (),
    most: SizeLike | None = None,
) -> list[Result]:
    """The results of a routine such as "numpy.fft.rfft", which runs on the host. They have these dtypes and shapes.

    `args`, and `keywords` with their names, hold literals, ("list", ...), ("tuple", ...), and ("array", k),
    ("scalar", k) or ("number", k) for an input. A negative size depends on data, is the same wherever that number
    stands, and is at most `most`. `batch` has for each input and result an axis that threads may share out, or -1.
    """
    return OPS["NumpyCall"](
        inputs,
        function=function,
        args=args,
        keywords=keywords,
        dtypes=dtypes,
        shapes=shapes,
        batch=batch,
        most=most,
    )


def OneHot(x: TensorLike, depth: TensorLike, on_value: TensorLike, off_value: TensorLike, *, axis: int = -1) -> Result:
    """A new `axis` of size `depth` that has `on_value` at position `x`, and `off_value` elsewhere.

    An `x` that is negative, or not below `depth`, selects no position.
    """
    return OPS["OneHot"](x, depth, on_value, off_value, axis=axis)


def OnesLike(x: TensorLike) -> Result:
    """Ones with the shape and dtype of `x`."""
    return OPS["OnesLike"](x)


def PRelu(x: TensorLike, weight: TensorLike) -> Result:
    """`x`, multiplied by `weight` where it is negative. A vector lies along axis 1; any other weight broadcasts."""
    return OPS["PRelu"](x, weight)


def Pack(x: Sequence[TensorLike], *, axis: int = 0, N: int | None = None) -> Result:
    """The tensors `x` stacked along a new axis. `N`, if given, is their number."""
    return OPS["Pack"](x, axis=axis, N=N)


def Pad(x: TensorLike, paddings: TensorLike) -> Result:
    """`x` with zeros around it. `paddings` has a (before, after) pair for each axis, and a negative amount crops."""
    return OPS["Pad"](x, paddings)


def PadV3(
    x: TensorLike,
    paddings: TensorLike,
    constant_values: TensorLike | None = None,
    *,
    mode: str = "constant",
    paddings_contiguous: bool = True,
) -> Result:
    """`x` padded in mode "constant", "reflect", "symmetric", "edge" or "circular", which is NumPy's "wrap".

    `paddings` has a (before, after) pair for each axis, or if not `paddings_contiguous`, all the befores and then all
    the afters. A negative amount crops, before anything is repeated. The constant is 0 by default.
    """
    return OPS["PadV3"](x, paddings, constant_values, mode=mode, paddings_contiguous=paddings_contiguous)


def Pow(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 to the power x2. An integer exponent must not be negative."""
    return OPS["Pow"](x1, x2)


def PromptFlashAttention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    pse_shift: TensorLike | None = None,
    atten_mask: TensorLike | None = None,
    actual_seq_lengths: TensorLike | None = None,
    actual_seq_lengths_kv: TensorLike | None = None,
    deq_scale1: TensorLike | None = None,
    quant_scale1: TensorLike | None = None,
    deq_scale2: TensorLike | None = None,
    quant_scale2: TensorLike | None = None,
    quant_offset2: TensorLike | None = None,
    *,
    num_heads: int,
    scale_value: float = 1.0,
    pre_tokens: int = 214748647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Result:
    """softmax(query @ key.T * scale_value + pse_shift) @ value, in the layout BSH, BNSD, BSND, NSD or SH.

    In sparse modes 0 and 1, a true entry of `atten_mask`, [S, S], [B, S, S] or [B, N, S, S], hides a key, and nothing
    else does. The other modes ignore it: 2 is causal from the first query and key, 3 is causal from the last, and 4
    shows `pre_tokens` keys before that diagonal and `next_tokens` after it. Keys beyond `actual_seq_lengths_kv` are
    hidden, and queries beyond `actual_seq_lengths` give zeros. num_key_value_heads=0 means `num_heads`. Sums are in
    float32 whatever `inner_precise` says. The quantisation inputs must be left out.
    """
    return OPS["PromptFlashAttention"](
        query,
        key,
        value,
        pse_shift,
        atten_mask,
        actual_seq_lengths,
        actual_seq_lengths_kv,
        deq_scale1,
        quant_scale1,
        deq_scale2,
        quant_scale2,
        quant_offset2,
        num_heads=num_heads,
        scale_value=scale_value,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        sparse_mode=sparse_mode,
        inner_precise=inner_precise,
    )


def Pushforward(
    tangents: Sequence[TensorLike],
    input: Sequence[TensorLike],
    *,
    count: int,
    body: Subgraph,
) -> list[Result]:
    """The results of `body` on `input`, and then the tangents of the first `count` results.

    `tangents` are those of the leading inputs.
    """
    return OPS["Pushforward"](tangents, input, count=count, body=body)


def RandomStandardNormal(shape: TensorLike, *, dtype: DTypeLike = DataType.DT_FLOAT, seed: int | None = None) -> Result:
    """As RandomUniform, from the normal distribution with mean 0 and variance 1."""
    return OPS["RandomStandardNormal"](shape, dtype=dtype, seed=seed)


def RandomUniform(shape: TensorLike, *, dtype: DTypeLike = DataType.DT_FLOAT, seed: int | None = None) -> Result:
    """Draws from 0 up to but without 1, made on the host. With a `seed`, each compiled model repeats one stream."""
    return OPS["RandomUniform"](shape, dtype=dtype, seed=seed)


def Range(start: TensorLike, limit: TensorLike, delta: TensorLike) -> Result:
    """start, start + delta, ... up to but without `limit`. All three are constants or, if integers, symbolic sizes."""
    return OPS["Range"](start, limit, delta)


def ReadSize(count: TensorLike, *, most: SizeLike | None = None) -> Result:
    """An empty tensor of shape [count, 0], whose first size can then be used as any symbolic size can.

    `count` has one element, and may be traced. A compiled run returns to Python to learn it, except within a branch or
    a loop. There the tensors that have this size are given room for `most`, which it must not pass.
    """
    return OPS["ReadSize"](count, most=most)


def Real(x: TensorLike) -> Result:
    """The real part."""
    return OPS["Real"](x)


def RealDiv(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 / x2."""
    return OPS["RealDiv"](x1, x2)


def Reciprocal(x: TensorLike) -> Result:
    """1 / x."""
    return OPS["Reciprocal"](x)


def ReduceAll(x: TensorLike, axes: TensorLike, *, keep_dims: bool = False) -> Result:
    """Whether every element over `axes` is true."""
    return OPS["ReduceAll"](x, axes, keep_dims=keep_dims)


def ReduceAny(x: TensorLike, axes: TensorLike, *, keep_dims: bool = False) -> Result:
    """Whether any element over `axes` is true."""
    return OPS["ReduceAny"](x, axes, keep_dims=keep_dims)


def ReduceMax(x: TensorLike, axes: TensorLike, *, keep_dims: bool = False) -> Result:
    """The greatest element over `axes`, or NaN if there is one. No elements give the dtype's least value."""
    return OPS["ReduceMax"](x, axes, keep_dims=keep_dims)


def ReduceMean(
    x: TensorLike,
    axes: TensorLike,
    *,
    keep_dims: bool = False,
    noop_with_empty_axes: bool = True,
) -> Result:
    """The mean over `axes`. Integers are summed in 64 bits, and their mean is rounded towards zero.

    An empty list of axes means all of them if `noop_with_empty_axes` is false.
    """
    return OPS["ReduceMean"](x, axes, keep_dims=keep_dims, noop_with_empty_axes=noop_with_empty_axes)


def ReduceMeanD(x: TensorLike, *, axes: Sequence[int], keep_dims: bool = False) -> Result:
    """ReduceMean with `axes` as an attribute."""
    return OPS["ReduceMeanD"](x, axes=axes, keep_dims=keep_dims)


def ReduceMin(x: TensorLike, axes: TensorLike, *, keep_dims: bool = False) -> Result:
    """The least element over `axes`, or NaN if there is one. No elements give the dtype's greatest value."""
    return OPS["ReduceMin"](x, axes, keep_dims=keep_dims)


def ReduceProd(x: TensorLike, axes: TensorLike, *, keep_dims: bool = False) -> Result:
    """The product over `axes`."""
    return OPS["ReduceProd"](x, axes, keep_dims=keep_dims)


def ReduceSum(x: TensorLike, axes: TensorLike, *, keep_dims: bool = False) -> Result:
    """The sum over `axes`. An empty list of axes reduces nothing, here and in the other reductions."""
    return OPS["ReduceSum"](x, axes, keep_dims=keep_dims)


def ReduceSumD(x: TensorLike, *, axes: Sequence[int], keep_dims: bool = False) -> Result:
    """ReduceSum with `axes` as an attribute."""
    return OPS["ReduceSumD"](x, axes=axes, keep_dims=keep_dims)


def Relu(x: TensorLike) -> Result:
    """max(x, 0). -0.0 stays -0.0."""
    return OPS["Relu"](x)


def Relu6(x: TensorLike) -> Result:
    """`x` held between 0 and 6."""
    return OPS["Relu6"](x)


def Reshape(x: TensorLike, shape: TensorLike, *, axis: int = 0, num_axes: int = -1) -> Result:
    """`x` with `num_axes` axes from `axis` (all, by default) replaced by `shape`, in which one size may be -1."""
    return OPS["Reshape"](x, shape, axis=axis, num_axes=num_axes)


def Resize(
    x: TensorLike,
    roi: TensorLike | None = None,
    scales: TensorLike | None = None,
    sizes: TensorLike | None = None,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    antialias: bool = False,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    float32_positions: bool = False,
) -> Result:
    """`x` resized by `scales` or to `sizes`, along `axes` or all of them, in mode "nearest", "linear" or "cubic".

    The attributes are those of ONNX's Resize. `scales` must be known when the graph is built. Blended integers are
    rounded to the nearest. Sizes and positions are exact, or with `float32_positions`, rounded as in ONNX Runtime.
    """
    return OPS["Resize"](
        x,
        roi,
        scales,
        sizes,
        coordinate_transformation_mode=coordinate_transformation_mode,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        extrapolation_value=extrapolation_value,
        mode=mode,
        nearest_mode=nearest_mode,
        antialias=antialias,
        axes=axes,
        keep_aspect_ratio_policy=keep_aspect_ratio_policy,
        float32_positions=float32_positions,
    )


def ResizeBilinearV2(
    x: TensorLike,
    size: TensorLike,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    dtype: DTypeLike = DataType.DT_FLOAT,
    data_format: str = "NCHW",
) -> Result:
    """An image interpolated linearly to the height and width `size`, as `dtype`.

    Pixel i is read at i / scale, unless the corners or the pixels' centres are to be aligned.
    """
    return OPS["ResizeBilinearV2"](
        x,
        size,
        align_corners=align_corners,
        half_pixel_centers=half_pixel_centers,
        dtype=dtype,
        data_format=data_format,
    )


def ResizeNearestNeighborV2(
    x: TensorLike,
    size: TensorLike,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    data_format: str = "NCHW",
) -> Result:
    """As ResizeBilinearV2, but each pixel is a copy: of the one before its position, or if aligned, the nearest."""
    return OPS["ResizeNearestNeighborV2"](
        x,
        size,
        align_corners=align_corners,
        half_pixel_centers=half_pixel_centers,
        data_format=data_format,
    )


def ReverseV2(x: TensorLike, axis: TensorLike) -> Result:
    """`x` in reverse order along each of the axes `axis`."""
    return OPS["ReverseV2"](x, axis)


def RightShift(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 >> x2, which keeps the sign of a signed x1."""
    return OPS["RightShift"](x1, x2)


def RmsNorm(x: TensorLike, gamma: TensorLike, *, epsilon: float = 1e-06) -> tuple[Result, Result]:
    """(y, rstd): y = x * rstd * gamma, where rstd = 1 / sqrt(mean(x * x) + epsilon) over the axes that `gamma` has."""
    return OPS["RmsNorm"](x, gamma, epsilon=epsilon)


def RoiAlign(
    x: TensorLike,
    rois: TensorLike,
    batch_indices: TensorLike,
    *,
    output_size: Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    mode: str = "avg",
    aligned: bool = True,
) -> Result:
    """[regions, channels, *output_size]: bilinear samples from the bins of each (x1, y1, x2, y2) of an NCHW image.

    A bin takes the "avg" of its samples, or the "max" of their weighted pixels, as in ONNX. It has `sampling_ratio`
    samples a side or, for 0, one for each pixel, which a run returns to Python to count. `aligned` shifts regions back
    by half a pixel; without it they are at least a pixel wide.
    """
    return OPS["RoiAlign"](
        x,
        rois,
        batch_indices,
        output_size=output_size,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        mode=mode,
        aligned=aligned,
    )


def RotaryMul(x: TensorLike, r1: TensorLike, r2: TensorLike, *, rotary_mode: str = "half") -> Result:
    """x * r1 + turned * r2, where each pair (a, b) of the last axis of `x` is (-b, a) in `turned`.

    `r1` and `r2`, the cosines and sines, broadcast to `x`. A pair has an element from each half of the axis, or with
    rotary_mode="interleave", is two neighbours.
    """
    return OPS["RotaryMul"](x, r1, r2, rotary_mode=rotary_mode)


def Round(x: TensorLike, *, decimals: int = 0) -> Result:
    """`x` rounded to `decimals` places, which may be negative. Ties go to the even neighbour."""
    return OPS["Round"](x, decimals=decimals)


def Rsqrt(x: TensorLike) -> Result:
    """1 / sqrt(x)."""
    return OPS["Rsqrt"](x)


def ScaledDotProductAttention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike | None = None,
    mask: TensorLike | None = None,
    key_lengths: TensorLike | None = None,
    query_start: TensorLike | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window: int | None = None,
    right_window: int | None = None,
) -> Result:
    """softmax(query @ key.T * scale + bias) @ value, for operands of shape [batch, heads, length, size].

    Consecutive query heads share a head of `key` and `value` if those have fewer. `scale` defaults to 1 / sqrt(size).
    A `softcap` turns a score s into softcap * tanh(s / softcap), before `bias`. `bias` and `mask` broadcast to the
    scores. Query i sees key j if `mask` is true there, j < key_lengths, and j - (query_start + i) lies from
    -left_window to right_window: so right_window=0 is causal. `key_lengths` and `query_start` are one number, or one
    for each sample. A query that sees no key gives zeros.
    """
    return OPS["ScaledDotProductAttention"](
        query,
        key,
        value,
        bias,
        mask,
        key_lengths,
        query_start,
        scale=scale,
        softcap=softcap,
        left_window=left_window,
        right_window=right_window,
    )


def Scan(
    input: Sequence[TensorLike],
    *,
    num_carried: int,
    num_scanned: int,
    length: SizeLike,
    reverse: bool = False,
    body: Subgraph,
) -> list[Result]:
    """Runs `body` `length` times, on `num_carried` inputs, a row of each of the next `num_scanned`, and the rest.

    `body` returns the new carried values, and then any number of rows. The results are the last carried values and
    the stacked rows.
    """
    return OPS["Scan"](
        input,
        num_carried=num_carried,
        num_scanned=num_scanned,
        length=length,
        reverse=reverse,
        body=body,
    )


def ScatterAdd(var: TensorLike, indices: TensorLike, updates: TensorLike, *, use_locking: bool = False) -> Result:
    """As ScatterUpdate, but every update is added to its row."""
    return OPS["ScatterAdd"](var, indices, updates, use_locking=use_locking)


def ScatterElements(
    data: TensorLike,
    indices: TensorLike,
    updates: TensorLike,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Result:
    """`data` with each of `updates` written where GatherElements would read it.

    `reduction` is "none", with which the last write to a place wins, or "add", "mul", "max" or "min".
    """
    return OPS["ScatterElements"](data, indices, updates, axis=axis, reduction=reduction)


def ScatterUpdate(var: TensorLike, indices: TensorLike, updates: TensorLike, *, use_locking: bool = False) -> Result:
    """As Assign, but only for the rows `var[indices]`. Negative indices wrap, and the last write to a row wins."""
    return OPS["ScatterUpdate"](var, indices, updates, use_locking=use_locking)


def Select(condition: TensorLike, x1: TensorLike, x2: TensorLike) -> Result:
    """x1 where `condition` holds, and x2 elsewhere. A vector `condition` chooses along the first axis."""
    return OPS["Select"](condition, x1, x2)


def SelectV2(condition: TensorLike, then: TensorLike, else_: TensorLike) -> Result:
    """`then` where `condition` holds, and `else_` elsewhere. All three broadcast."""
    return OPS["SelectV2"](condition, then, else_)


def Shape(x: TensorLike, *, dtype: DTypeLike = DataType.DT_INT32) -> Result:
    """The sizes of `x`, as a vector."""
    return OPS["Shape"](x, dtype=dtype)


def Sigmoid(x: TensorLike) -> Result:
    """1 / (1 + exp(-x))."""
    return OPS["Sigmoid"](x)


def Sign(x: TensorLike) -> Result:
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN stays NaN. A complex number gives x / |x|."""
    return OPS["Sign"](x)


def SignBit(x: TensorLike) -> Result:
    """Whether the sign bit is set, as it is in -0.0."""
    return OPS["SignBit"](x)


def Sin(x: TensorLike) -> Result:
    """The sine of an angle in radians."""
    return OPS["Sin"](x)


def Sinh(x: TensorLike) -> Result:
    """The hyperbolic sine."""
    return OPS["Sinh"](x)


def Size(x: TensorLike, *, dtype: DTypeLike = DataType.DT_INT32) -> Result:
    """The number of elements of `x`."""
    return OPS["Size"](x, dtype=dtype)


def Sizes(*, values: Sequence[SizeLike], shape: Sequence[int], dtype: DTypeLike = DataType.DT_INT64) -> Result:
    """A constant whose `values` may be symbolic sizes. ge makes one wherever such a size is used as a tensor."""
    return OPS["Sizes"](values=values, shape=shape, dtype=dtype)


def Slice(x: TensorLike, offsets: TensorLike, size: TensorLike) -> Result:
    """The block of `x` that starts at `offsets` and has the sizes `size`, in which -1 means to the end."""
    return OPS["Slice"](x, offsets, size)


def SoftmaxV2(x: TensorLike, *, axes: Sequence[int] = (-1,), half_to_float: bool = False) -> Result:
    """exp(x), divided by its sum over `axes`. With `half_to_float`, half floats give a float32 result."""
    return OPS["SoftmaxV2"](x, axes=axes, half_to_float=half_to_float)


def Softplus(x: TensorLike) -> Result:
    """log(1 + exp(x))."""
    return OPS["Softplus"](x)


def Sort(x: TensorLike, *, axis: int = -1, descending: bool = False, kind: str | None = None) -> tuple[Result, Result]:
    """(values, indices): `x` sorted along `axis`, and the int64 positions that the values came from.

    The sort is stable, -0.0 equals 0.0, and NaN comes last in either direction. With a `kind`, such as "quicksort",
    the host uses NumPy's routine of that kind to ascend, and equal elements come in its order.
    """
    return OPS["Sort"](x, axis=axis, descending=descending, kind=kind)


def Split(split_dim: TensorLike, x: TensorLike, *, num_split: int) -> list[Result]:
    """`x` cut into `num_split` equal parts along axis `split_dim`."""
    return OPS["Split"](split_dim, x, num_split=num_split)


def SplitD(x: TensorLike, *, split_dim: int, num_split: int) -> list[Result]:
    """Split with the axis as an attribute."""
    return OPS["SplitD"](x, split_dim=split_dim, num_split=num_split)


def SplitV(x: TensorLike, size_splits: TensorLike, split_dim: TensorLike, *, num_split: int) -> list[Result]:
    """`x` cut along axis `split_dim` into `num_split` parts of the given sizes, of which one may be -1 for the rest."""
    return OPS["SplitV"](x, size_splits, split_dim, num_split=num_split)


def SplitVD(x: TensorLike, *, size_splits: Sequence[SizeLike], split_dim: int, num_split: int) -> list[Result]:
    """SplitV with the sizes and the axis as attributes."""
    return OPS["SplitVD"](x, size_splits=size_splits, split_dim=split_dim, num_split=num_split)


def Sqrt(x: TensorLike) -> Result:
    """The square root."""
    return OPS["Sqrt"](x)


def Square(x: TensorLike) -> Result:
    """x * x."""
    return OPS["Square"](x)


def SquaredDifference(x1: TensorLike, x2: TensorLike) -> Result:
    """(x1 - x2) squared."""
    return OPS["SquaredDifference"](x1, x2)


def Squeeze(x: TensorLike, *, axis: Sequence[int] = ()) -> Result:
    """`x` without the listed axes, which must have size 1. By default, every axis of size 1 is dropped."""
    return OPS["Squeeze"](x, axis=axis)


def StopGradient(x: TensorLike) -> Result:
    """`x`, which a derivative takes for a constant."""
    return OPS["StopGradient"](x)


def StridedSlice(
    x: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    strides: TensorLike,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Result:
    """x[begin[0]:end[0]:strides[0], ...], with Python's rules for negative and out-of-range bounds.

    Bit k of a mask changes entry k: `begin_mask` and `end_mask` leave that bound open, `ellipsis_mask` makes the
    entry `...`, `new_axis_mask` makes it `None`, and `shrink_axis_mask` makes it the single index begin[k].
    """
    return OPS["StridedSlice"](
        x,
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def StridedSliceUpdate(
    x: TensorLike,
    update: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    strides: TensorLike,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Result:
    """`x` with the slice that StridedSlice would take replaced by `update`, which broadcasts to it."""
    return OPS["StridedSliceUpdate"](
        x,
        update,
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def StridedSliceV2(
    x: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    axes: TensorLike | None = None,
    strides: TensorLike | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Result:
    """StridedSlice in which entry k applies to axis axes[k], and the strides are 1 by default."""
    return OPS["StridedSliceV2"](
        x,
        begin,
        end,
        axes,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def Sub(x1: TensorLike, x2: TensorLike) -> Result:
    """x1 - x2."""
    return OPS["Sub"](x1, x2)


def SwiGlu(x: TensorLike, *, dim: int = -1) -> Result:
    """swish(a) * b, where a and b are the first and the second half of `x` along `dim`."""
    return OPS["SwiGlu"](x, dim=dim)


def Swish(x: TensorLike, *, scale: float = 1.0) -> Result:
    """x * sigmoid(scale * x), also known as SiLU."""
    return OPS["Swish"](x, scale=scale)


def SymbolicGradient(
    cotangents: Sequence[TensorLike],
    input: Sequence[TensorLike],
    *,
    count: int,
    body: Subgraph,
) -> list[Result]:
    """The results of `body` on `input`, and then the cotangents of the first `count` inputs.

    `cotangents` are those of the leading results.
    """
    return OPS["SymbolicGradient"](cotangents, input, count=count, body=body)


def Tan(x: TensorLike) -> Result:
    """The tangent of an angle in radians."""
    return OPS["Tan"](x)


def Tanh(x: TensorLike) -> Result:
    """The hyperbolic tangent."""
    return OPS["Tanh"](x)


def TensorScatterAdd(x: TensorLike, indices: TensorLike, updates: TensorLike) -> Result:
    """As TensorScatterUpdate, but every update is added to its place."""
    return OPS["TensorScatterAdd"](x, indices, updates)


def TensorScatterMax(x: TensorLike, indices: TensorLike, updates: TensorLike) -> Result:
    """As TensorScatterUpdate, but each place keeps the greatest of its value and its updates."""
    return OPS["TensorScatterMax"](x, indices, updates)


def TensorScatterMin(x: TensorLike, indices: TensorLike, updates: TensorLike) -> Result:
    """As TensorScatterUpdate, but each place keeps the least of its value and its updates."""
    return OPS["TensorScatterMin"](x, indices, updates)


def TensorScatterMul(x: TensorLike, indices: TensorLike, updates: TensorLike) -> Result:
    """As TensorScatterUpdate, but every update multiplies its place."""
    return OPS["TensorScatterMul"](x, indices, updates)


def TensorScatterUpdate(x: TensorLike, indices: TensorLike, updates: TensorLike) -> Result:
    """`x` with the slices that GatherNd would read replaced by `updates`, which broadcasts to them.

    Negative indices wrap, and the last write to a place wins.
    """
    return OPS["TensorScatterUpdate"](x, indices, updates)


def Tile(x: TensorLike, multiples: TensorLike) -> Result:
    """`x` repeated multiples[k] times along axis k. The shorter of the shape and `multiples` gets leading ones."""
    return OPS["Tile"](x, multiples)


def TopKV2(
    x: TensorLike,
    k: TensorLike,
    *,
    sorted: bool = True,
    dim: int = -1,
    largest: bool = True,
) -> tuple[Result, Result]:
    """(values, indices): the `k` largest or smallest elements along `dim`, and their int32 positions.

    They are in order whatever `sorted` says. Equal elements keep their order, and NaN counts as the largest.
    """
    return OPS["TopKV2"](x, k, sorted=sorted, dim=dim, largest=largest)


def Transpose(x: TensorLike, perm: TensorLike) -> Result:
    """`x` with axis `perm[k]` moved to position k."""
    return OPS["Transpose"](x, perm)


def TransposeD(x: TensorLike, *, perm: Sequence[int]) -> Result:
    """Transpose with `perm` as an attribute."""
    return OPS["TransposeD"](x, perm=perm)


def TreeEnsemble(
    x: TensorLike,
    features: TensorLike,
    thresholds: TensorLike,
    children: TensorLike,
    roots: TensorLike,
    leaves: TensorLike,
    *,
    combine: str = "add",
) -> Result:
    """For each row of `x` and each group of trees, the rows of `leaves` that it reaches, combined in order.

    `roots` is [groups, trees], and the result [rows, groups, width of `leaves`]. Node i leads to `children[i, 0]` if
    `x[row, features[i]] <= thresholds[i]`, and else to `children[i, 1]`. A child is a later node, or -1 - k for leaf
    k, which a root may be too. All but `x` are constants. `combine` is "add", "min" or "max".
    """
    return OPS["TreeEnsemble"](x, features, thresholds, children, roots, leaves, combine=combine)


def Tril(x: TensorLike, *, diagonal: SizeLike = 0) -> Result:
    """`x` with zeros above a diagonal of its last two axes. A positive `diagonal` lies above the main one."""
    return OPS["Tril"](x, diagonal=diagonal)


def Triu(x: TensorLike, *, diagonal: SizeLike = 0) -> Result:
    """`x` with zeros below a diagonal of its last two axes. A positive `diagonal` lies above the main one."""
    return OPS["Triu"](x, diagonal=diagonal)


def Trunc(x: TensorLike) -> Result:
    """`x` rounded towards zero to a whole number."""
    return OPS["Trunc"](x)


def Unfold(x: TensorLike, *, axis: int, size: SizeLike, step: SizeLike = 1) -> Result:
    """The windows of `size` elements that start every `step` along `axis`. A new last axis runs through a window."""
    return OPS["Unfold"](x, axis=axis, size=size, step=step)


def Unique(x: TensorLike, *, axis: int | None = None, sorted: bool = True) -> tuple[Result, Result, Result, Result]:
    """(y, indices, inverse, counts): the distinct elements of `x`, or slices along `axis`, found on the host.

    They ascend if `sorted`, and otherwise keep their order. `indices` has the first position of each, and `inverse`
    the place in `y` of each of `x`. NaNs count as equal.
    """
    return OPS["Unique"](x, axis=axis, sorted=sorted)


def Unpack(x: TensorLike, *, num: int, axis: int = 0) -> list[Result]:
    """The `num` slices of `x` along `axis`, each without that axis."""
    return OPS["Unpack"](x, num=num, axis=axis)


def Unsqueeze(x: TensorLike, *, axes: Sequence[int] = ()) -> Result:
    """`x` with a new axis of size 1 at each of `axes`, which are positions in the result."""
    return OPS["Unsqueeze"](x, axes=axes)


def Variable(
    x: TensorLike | None = None,
    *,
    index: int = 0,
    value: Any = None,
    container: str = "",
    shared_name: str = "",
) -> Result:
    """A tensor that a `ge.Session` keeps between runs. It starts as `value`, or else as the constant `x`.

    The graphs of a session share the variables that have one `container` and `shared_name`. `index` has no effect.
    """
    return OPS["Variable"](x, index=index, value=value, container=container, shared_name=shared_name)


def VectorizedMap(input: Sequence[TensorLike], *, count: int, axis_size: SizeLike, body: Subgraph) -> list[Result]:
    """The stacked results of `body` on each row of the first `count` inputs, and on the whole of the others."""
    return OPS["VectorizedMap"](input, count=count, axis_size=axis_size, body=body)


def ViewAsComplex(x: TensorLike) -> Result:
    """The complex numbers whose real and imaginary parts lie along the last axis."""
    return OPS["ViewAsComplex"](x)


def ViewAsReal(x: TensorLike) -> Result:
    """The real and imaginary parts, along a new last axis."""
    return OPS["ViewAsReal"](x)


def While(
    input: Sequence[TensorLike],
    *,
    parallel_iterations: int = 10,
    cond: Subgraph,
    body: Subgraph,
) -> list[Result]:
    """Applies `body` to `input` for as long as `cond` of it is not zero. `parallel_iterations` has no effect."""
    return OPS["While"](input, parallel_iterations=parallel_iterations, cond=cond, body=body)


def ZerosLike(x: TensorLike) -> Result:
    """Zeros with the shape and dtype of `x`."""
    return OPS["ZerosLike"](x)


if not TYPE_CHECKING:  # a type checker would then take any name

    def __getattr__(name: str) -> Any:
        if not name.startswith("_") and name in (ops := custom.defined()):
            return ops[name]
        raise AttributeError(f"es_all has no op {name!r}, built in or custom", name=name)

    def __dir__() -> list[str]:
        return [*globals(), *custom.defined()]

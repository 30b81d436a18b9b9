"""For each op: its arguments, and a NumPy formula for its results."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from ge.graph.constants import freeze
from ge.graph.dtypes import BF16, BOOL, C128, F16, F32, F64, I8, I16, I32, I64, U8, U32, U64
from ge.ops.core.scope import OPS

FLOATS = (F32, F64, F16, BF16)
SIGNED = (I32, I8, I16, I64)
INTEGERS = (*SIGNED, U8, U32, U64)
NUMBERS = FLOATS + INTEGERS
BITS = (*INTEGERS, BOOL)
ALL = (*NUMBERS, BOOL)
B = "batch"  # an axis that is also tried empty


class T:
    """A random input. It has the dtype under test, unless it is given one."""

    def __init__(self, *shape, low=-4, high=4, dtype=None):
        self.shape, self.low, self.high, self.dtype = shape, low, high, dtype


Positive = partial(T, low=1)
Mask = partial(T, dtype=BOOL)


def Index(*shape, low=0, high):
    return T(*shape, low=low, high=high, dtype=I32)


@dataclass
class Case:
    op: str
    inputs: list  # T, lists of T, and constants
    formula: Callable  # of the same inputs, with floats as float64
    dtypes: tuple
    attrs: dict
    result: object  # the dtype of float results, if it is not the one under test
    special: bool  # whether the formula holds for infinities and NaN
    elementwise: bool


CASES = []


def case(op, inputs, formula, dtypes=FLOATS, result=None, special=True, elementwise=False, **attrs):
    CASES.append(Case(op, inputs, formula, dtypes, attrs, result, special, elementwise))


def unary(op, formula, dtypes=FLOATS, **attrs):
    case(op, [T(B, 19)], formula, dtypes, elementwise=True, **attrs)


def binary(op, formula, dtypes=NUMBERS, second=T):
    case(op, [T(B, 1, 19), second(3, 19)], formula, dtypes, elementwise=True)


def erf(x):
    return np.vectorize(math.erf, otypes=[float])(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + erf(x / math.sqrt(2))) / 2


def is_float(x):
    return x.dtype.kind == "f"


def same(x):
    return x


X = T(B, 3, 4)

# Constants, dtypes and sizes

case("Const", [], lambda: np.int16([[1, 2]]), [I16], value=np.int16([[1, 2]]))
case("Const", [], lambda: np.empty(0), [F32])
case("Constant", [], lambda: np.array([0.5, 2]), [F32], value=[0.5, 2])
case("Sizes", [], lambda: np.int64([[3], [4]]), [I64], values=[3, 4], shape=[2, 1])
case("Identity", [X], same, ALL)
case("Shape", [X], lambda x: np.int32(x.shape), ALL)
case("Size", [X], lambda x: np.int64(x.size), ALL, dtype=I64)
case("Cast", [X], lambda x: x.astype(I16), ALL, special=False, dst_type=6)
case("Bitcast", [X], lambda x: x.view(U32), [I32], type=U32)
case("Assert", [np.ones(3, bool)], lambda x: np.True_, [BOOL])  # test_assertions.py has those that fail
case("AssertSize", [], lambda: np.True_, [BOOL], margin=0)
case("CheckRange", [X], same, SIGNED, dtype=I8)

# Unary

for name, ufunc in {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sqrt": np.sqrt,
    "Cbrt": np.cbrt,
    "Log2": np.log2,
    "Log10": np.log10,
    "Erfc": np.vectorize(math.erfc, otypes=[float]),
    "Erfcx": scipy.special.erfcx,
    "Erfinv": scipy.special.erfinv,
    "Ndtri": scipy.special.ndtri,
    "Gamma": scipy.special.gamma,
    "Lgamma": lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
    "Digamma": scipy.special.digamma,
    "Reciprocal": np.reciprocal,
    "Erf": erf,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Sigmoid": sigmoid,
    "Gelu": gelu,
    "GeluV2": gelu,
}.items():
    unary(name, ufunc)
for name, ufunc in {
    "Abs": np.abs,
    "Neg": np.negative,
    "Square": np.square,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Trunc": np.trunc,
    "Round": np.round,
    "Sign": np.sign,
}.items():
    unary(name, ufunc, NUMBERS)
for name, ufunc in {
    "IsNan": np.isnan,
    "IsInf": np.isinf,
    "IsFinite": np.isfinite,
    "SignBit": np.signbit,
    "ZerosLike": np.zeros_like,
    "OnesLike": np.ones_like,
}.items():
    unary(name, ufunc, ALL)
unary("Invert", np.invert, BITS)
unary("LogicalNot", np.logical_not, [BOOL])
unary("Rsqrt", lambda x: 1 / np.sqrt(x))
unary("Exp", lambda x: 2 ** (0.5 * x + 1), base=2, scale=0.5, shift=1)
unary("Log", lambda x: np.log10(2 * x + 9), base=10, scale=2, shift=9)
unary("Round", lambda x: np.round(x, 1), decimals=1)
case("Round", [T(19, low=-120, high=120)], lambda x: np.round(x, -1), NUMBERS, elementwise=True, decimals=-1)
unary("Adds", lambda x: x + 3, NUMBERS, value=3)
unary("Muls", lambda x: x * 0.3, value=0.3)
unary("Relu", lambda x: np.maximum(x, 0), NUMBERS)
case("Relu6", [T(B, 19, high=9)], lambda x: np.clip(x, 0, 6), NUMBERS, elementwise=True)
unary("LeakyRelu", lambda x: np.where(x >= 0, x, 0.1 * x), negative_slope=0.1)
unary("Elu", lambda x: 2 * np.where(x > 0, x, 0.5 * (np.exp(3 * x) - 1)), alpha=0.5, scale=2, input_scale=3)
unary("GeluV2", lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))), approximate="tanh")
unary("FastGelu", lambda x: x * sigmoid(1.702 * x))
unary("Swish", lambda x: x * sigmoid(2 * x), scale=2)
unary("Softplus", lambda x: np.logaddexp(x, 0))
unary("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)))
unary("HardSwish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
unary("HardSigmoid", lambda x: np.clip(0.16666666 * x + 0.5, 0, 1))
case("PRelu", [T(B, 3, 3), T(3)], lambda x, w: np.where(x < 0, x * w[:, None], x))
case("PRelu", [X, T(1)], lambda x, w: np.where(x < 0, x * w, x))

# Broadcasting

for name, ufunc in {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.remainder,
    "Mod": np.fmod,
}.items():
    binary(name, ufunc)
for name, ufunc in {
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
}.items():
    binary(name, ufunc, ALL)
for name, ufunc in {"RealDiv": np.divide, "Atan2": np.arctan2, "Hypot": np.hypot, "CopySign": np.copysign}.items():
    binary(name, ufunc, FLOATS)
for name in ("And", "Or", "Xor"):
    binary(f"Logical{name}", getattr(np, f"logical_{name.lower()}"), [BOOL])
    binary(f"Bitwise{name}", getattr(np, f"bitwise_{name.lower()}"), BITS)
binary("LeftShift", np.left_shift, INTEGERS, Positive)
binary("RightShift", np.right_shift, INTEGERS, Positive)
binary("Pow", np.power, NUMBERS, Positive)
binary("Div", np.divide, FLOATS)
binary("Div", lambda a, b: np.where(b == 0, 0, np.trunc(a / b)).astype(a.dtype), INTEGERS)
binary("SquaredDifference", lambda a, b: (a - b) ** 2)
case("AddN", [[X, X, X]], sum, NUMBERS, N=3)
case("BiasAdd", [T(B, 3, 3), T(3)], np.add, NUMBERS)
case("BiasAdd", [T(B, 3, 3), T(3)], lambda x, b: x + b[:, None], NUMBERS, data_format="NCHW")
case("ClipByValue", [X, T(4), 2], np.clip, NUMBERS)
case("Select", [Mask(3), T(3, 3), T(3, 3)], lambda c, a, b: np.where(c[:, None], a, b), ALL)
case("Select", [Mask(B, 3, 4), X, X], np.where, ALL)
case("SelectV2", [Mask(3, 1), X, T(4)], np.where, ALL)
case("MaskedFill", [X, Mask(3, 4), 3], lambda x, mask, value: np.where(mask, value, x), NUMBERS)

# Matrix products

case("MatMul", [T(B, 5), T(5, 3)], np.matmul, ALL)
case("MatMul", [T(B, 4), T(3, B), T(3)], lambda a, b, c: a.T @ b.T + c, NUMBERS, transpose_x1=True, transpose_x2=True)
case("MatMulV2", [T(3, 3), T(3, 3), T(3)], lambda a, b, c: a @ b.T + c, NUMBERS, transpose_x2=True)
case("BatchMatMul", [T(B, 1, 5, 3), T(4, 5, 6)], lambda a, b: a.mT @ b, ALL, adj_x1=True)
case("BatchMatMul", [T(3), X], np.matmul, ALL)
case("BatchMatMul", [T(B), T(B)], np.matmul, ALL)
case("BatchMatMulV2", [X, T(5, 4), T(5)], lambda a, b, c: a @ b.T + c, NUMBERS, adj_x2=True)
case("BatchMatMulV2", [X, T(4)], np.matmul, ALL)
case(
    "GEMM",
    [T(4, B), T(4, 3), T(3), T(1), T()],
    lambda a, b, c, alpha, beta: alpha * (a.T @ b) + beta * c,
    NUMBERS,
    transpose_a=True,
)
for equation, *shapes in [
    ("bhqd,bhkd->bhqk", (B, 3, 4, 5), (B, 3, 4, 5)),
    ("ij, jk, kl -> li", (3, B), (B, 4), (4, 5)),
    ("...ij,...jk", (B, 1, 3, 4), (5, 4, 3)),
    ("iij,jkk->ki", (3, 3, B), (B, 4, 4)),
    ("ii", (B, B)),
    ("bA", (3, B)),
    ("i,j", (B,), (3,)),
    ("ij,ij->i", (B, 4), (B, 4)),
    ("ij,jk->ik", (B, 1), (4, 3)),
    ("abc,cd,->d", (B, 3, 4), (4, 5), ()),
    ("abcd,dceb->ea", (B, 3, 4, 5), (5, 4, 3, 3)),
    ("i...,i...,i->...", (3, B), (3, 1), (3,)),
]:
    operands = [T(*shape) for shape in shapes]
    case("Einsum", [operands], lambda x, e=equation: np.einsum(e, *x), ALL, special=False, equation=equation)

# Normalisation


def moments(x, axes):
    return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)


def layer_norm(x, gamma=1, beta=0, *, axes, epsilon, rstd=False):
    mean, variance = moments(x, axes)
    y = (x - mean) / np.sqrt(variance + epsilon) * gamma + beta
    return y, mean, (variance + epsilon) ** -0.5 if rstd else variance


def rms_norm(x, gamma):
    rstd = (np.mean(x**2, tuple(range(-gamma.ndim, 0)), keepdims=True) + 1e-6) ** -0.5
    return x * rstd * gamma, rstd


def inference(x, scale, offset, mean, variance):
    """With the channels last."""
    return (x - mean) / np.sqrt(variance + 1e-4) * scale + offset


def training(x, scale, offset, old_mean=0, old_variance=0, factor=1):
    mean, variance, unbiased = x.mean((0, 1)), x.var((0, 1)), x.var((0, 1), ddof=1)
    running = [(1 - factor) * old + factor * new for old, new in [(old_mean, mean), (old_variance, unbiased)]]
    return inference(x, scale, offset, mean, variance), *running, mean, variance, np.zeros(())


def group_norm(x, gamma, beta):
    """With two groups, and the channels on axis 1."""
    y, mean, variance = layer_norm(x.reshape(len(x), 2, math.prod(x.shape[1:]) // 2), axes=2, epsilon=1e-4)
    return y.reshape(x.shape) * gamma[:, None] + beta[:, None], mean[..., 0], variance[..., 0]


def group_norm_channels_last(x, gamma, beta):
    y, mean, variance = group_norm(x.mT, gamma, beta)
    return y.mT, mean, variance


def lrn(x, axes):
    squares = np.pad(x**2, [(1, 1) if axis in axes else (0, 0) for axis in range(4)])
    sums = sliding_window_view(squares, [3] * len(axes), axes).sum(tuple(range(-len(axes), 0)))
    return x / (2 + 0.1 * sums) ** 0.75


def softmax(x, axes=-1):
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)


VECTORS = [T(4), T(4), T(4), Positive(4)]
LRN_ATTRS = {"depth_radius": 1, "bias": 2, "alpha": 0.1, "beta": 0.75}

case("LayerNorm", [T(3, 4), T(3, 4), T(3, 4)], partial(layer_norm, axes=(0, 1), epsilon=1e-7))
case(
    "LayerNorm",
    [X, T(4), T(4)],
    partial(layer_norm, axes=(1, 2), epsilon=0.1),
    begin_norm_axis=1,
    begin_params_axis=-1,
    epsilon=0.1,
)
case("LayerNormV3", [X, T(4), T(4)], partial(layer_norm, axes=2, epsilon=1e-5, rstd=True), begin_norm_axis=-1)
case("LayerNormV4", [X, [3, 4]], lambda x, _: layer_norm(x, axes=(1, 2), epsilon=1e-5, rstd=True))
case("LayerNormV4", [X, [4], T(4), T(4)], lambda x, _, g, b: layer_norm(x, g, b, axes=2, epsilon=1e-5, rstd=True))
case("RmsNorm", [X, T(3, 4)], rms_norm)
case("AddRmsNorm", [X, X, T(4)], lambda a, b, gamma: (*rms_norm(a + b, gamma), a + b))
case("BNInfer", [T(B, 4, 4), *VECTORS], lambda x, *rest: inference(x.mT, *rest).mT, epsilon=1e-4)
case(
    "BatchNorm",
    [T(B, 4, 4), *VECTORS],
    lambda x, *rest: (inference(x.mT, *rest).mT, *rest[2:], *rest[2:], np.zeros(())),
    is_training=False,
    data_format="NCHW",
)
case("BatchNorm", [T(5, 3, 4), *VECTORS[:2]], training)
case("BatchNorm", [T(5, 3, 4), *VECTORS], partial(training, factor=0.25), exponential_avg_factor=0.25)
case("InstanceNorm", [T(B, 3, 3, 3), T(3), T(3)], partial(layer_norm, axes=(1, 2), epsilon=1e-6))
case(
    "InstanceNorm",
    [X, T(3), T(3)],
    lambda x, gamma, beta: layer_norm(x, gamma[:, None], beta[:, None], axes=2, epsilon=1e-6),
    data_format="NCHW",
)
case("GroupNorm", [T(B, 6, 5), T(6), T(6)], group_norm, num_groups=2, data_format="NCHW")
case("GroupNorm", [T(B, 5, 6), T(6), T(6)], group_norm_channels_last, num_groups=2)
case("LRN", [T(B, 4, 3, 3)], partial(lrn, axes=(1,)), **LRN_ATTRS)
case("LRN", [T(B, 4, 3, 3)], partial(lrn, axes=(2, 3)), norm_region="WITHIN_CHANNEL", **LRN_ATTRS)
case("SoftmaxV2", [X], softmax)
case("SoftmaxV2", [X], partial(softmax, axes=(1, 2)), [F16, BF16], result=F32, axes=[2, 1], half_to_float=True)
case("LogSoftmaxV2", [X], lambda x: np.log(softmax(x, 1)), axes=[1])

# Reduction


def extreme(x, greatest):
    if x.dtype == BOOL:
        return greatest
    limits = (-np.inf, np.inf) if is_float(x) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return limits[greatest]


def mean(x, axes, keepdims=False):
    result = x.mean(axes, keepdims=keepdims)
    return result if is_float(x) else np.trunc(result).astype(x.dtype)


def sort(x, axis, descending=False):
    order = np.argsort(-x.astype(float) if descending else x, axis, kind="stable")
    return np.take_along_axis(x, order, axis), order


def top(x, k, axis, largest):
    order = np.take(sort(x, axis, largest)[1], range(k), axis)
    return np.take_along_axis(x, order, axis), order.astype(I32)


def exclusive_from_end(ufunc, x, axis):
    tails = [ufunc.reduce(x[:, start + 1 :], axis, x.dtype) for start in range(x.shape[axis])]
    return np.stack(tails, axis)


case("ReduceSum", [X, [2, 0]], lambda x, _: x.sum((0, 2), x.dtype), NUMBERS)
case("ReduceSum", [X, []], lambda x, _: x, NUMBERS)
case("ReduceSumD", [X], lambda x: x.sum(1, x.dtype, keepdims=True), NUMBERS, axes=[-2], keep_dims=True)
case("ReduceMean", [X, [1, 2]], lambda x, _: mean(x, (1, 2), True), NUMBERS, keep_dims=True)
case("ReduceMean", [T(3, 4), []], lambda x, _: mean(x, None), NUMBERS, noop_with_empty_axes=False)
case("ReduceMeanD", [X], lambda x: x.sum(0) / len(x), axes=[0])
case("ReduceMax", [X, 0], lambda x, _: x.max(0, initial=extreme(x, False)), ALL)
case("ReduceMin", [X, [0, 1]], lambda x, _: x.min((0, 1), initial=extreme(x, True)), ALL)
case("ReduceProd", [X, [0]], lambda x, _: x.prod(0, x.dtype), NUMBERS)
case("ReduceAll", [X, [0]], lambda x, _: x.all(0), [BOOL])
case("ReduceAny", [X, [0]], lambda x, _: x.any(0, keepdims=True), [BOOL], keep_dims=True)
case("ArgMaxV2", [T(B, 19), -1], np.argmax, ALL)
case("ArgMin", [X, 1], lambda x, axis: x.argmin(axis).astype(I32), ALL, dtype=I32)
case("Cumsum", [X, 0], lambda x, axis: x.cumsum(axis, x.dtype), NUMBERS)
case("Cumsum", [X, 1], partial(exclusive_from_end, np.add), NUMBERS, exclusive=True, reverse=True)
case("Cumprod", [X, -1], lambda x, axis: x.cumprod(axis, x.dtype), NUMBERS)
case("Cumprod", [X, 1], partial(exclusive_from_end, np.multiply), NUMBERS, exclusive=True, reverse=True)
case("Cummax", [X, 1], np.maximum.accumulate, ALL)
case("Cummin", [X, 0], np.minimum.accumulate, ALL)
case("Sort", [T(B, 19)], lambda x: sort(x, -1), ALL)
case("Sort", [T(19, B, 3)], lambda x: sort(x, 0, True), ALL, axis=0, descending=True)
case("TopKV2", [T(B, 19), 5], lambda x, k: top(x, k, -1, True), NUMBERS, special=False)
case("TopKV2", [T(19, B), 5], lambda x, k: top(x, k, 0, False), NUMBERS, dim=0, largest=False)

# Shapes


def depth_to_space(x, mode):
    n, c, h, w = x.shape
    if mode == "DCR":
        return x.reshape(n, 2, 2, c // 4, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, c // 4, h * 2, w * 2)
    return x.reshape(n, c // 4, 2, 2, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c // 4, h * 2, w * 2)


PIECES = [X, T(B, 1, 4), T(B, 0, 4), X]

case("Reshape", [X, [-1, 6]], np.reshape, ALL)
case("Reshape", [X, [-1, 2]], lambda x, _: x.reshape(len(x), 3, 2, 2), ALL, axis=2, num_axes=1)
case("Flatten", [X], lambda x: x.reshape(len(x), 12), ALL)
case("Flatten", [X], lambda x: x.reshape(x.size, 1), ALL, axis=3)
case("Squeeze", [T(1, B, 1, 3)], np.squeeze, ALL)
case("Squeeze", [T(1, B, 1, 3)], lambda x: x[:, :, 0], ALL, axis=[-2])
case("Unsqueeze", [X], lambda x: x[None, ..., None], ALL, axes=[-1, 0])
case("ExpandDims", [X, -2], np.expand_dims, ALL)
case("Transpose", [X, [2, 0, 1]], np.transpose, ALL)
case("TransposeD", [X], lambda x: x.transpose(1, 2, 0), ALL, perm=[1, -1, 0])
case("ReverseV2", [X, [0, -1]], np.flip, ALL)
case("Concat", [1, PIECES], lambda axis, x: np.concatenate(x, axis), ALL, N=4)
case("ConcatV2", [PIECES, -2], np.concatenate, ALL)
case("ConcatD", [[X, T(5, 3, 4)]], np.concatenate, ALL, concat_dim=0)
case("ConcatV2D", [[X]], np.concatenate, ALL, concat_dim=2)
case("Pack", [[X, X]], lambda x: np.stack(x, -1), ALL, axis=-1)
case("Unpack", [X], lambda x: np.unstack(x, axis=1), ALL, num=3, axis=1)
case("Split", [-1, X], lambda axis, x: np.split(x, 2, axis), ALL, num_split=2)
case("SplitD", [X], lambda x: np.split(x, 3, 1), ALL, split_dim=1, num_split=3)
case("SplitV", [X, [1, -1, 1], 2], lambda x, _, axis: np.split(x, [1, 3], axis), ALL, num_split=3)
case("SplitVD", [X], lambda x: np.split(x, [0], 1), ALL, size_splits=[0, 3], split_dim=1, num_split=2)
case(
    "Unfold",
    [X],
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, -1)[..., ::2, :],
    ALL,
    axis=-1,
    size=2,
    step=2,
)
case("Tile", [X, [2, 1, 3]], np.tile, ALL)
case("Tile", [T(B), [3, 2]], np.tile, ALL)
case("Tile", [X, [0, 2]], np.tile, ALL)
case("BroadcastTo", [T(3, 1), [5, 3, 4]], np.broadcast_to, ALL)
case("Expand", [T(B, 1), [3, 1, 4]], lambda x, shape: x * np.ones(shape, x.dtype), ALL)
case("DepthToSpace", [T(B, 8, 3, 5)], lambda x: depth_to_space(x, "CRD"), block_size=2, mode="CRD", data_format="NCHW")
case(
    "DepthToSpace",
    [T(B, 3, 5, 8)],
    lambda x: np.moveaxis(depth_to_space(np.moveaxis(x, 3, 1), "DCR"), 1, 3),
    block_size=2,
)

# Slices and padding


def assigned(x, key, update):
    x = x.copy()
    x[key] = update
    return x


MASKS = {"ellipsis_mask": 1, "new_axis_mask": 2, "shrink_axis_mask": 4, "begin_mask": 8, "end_mask": 8}
MASKED = [[0, 0, -1, 0], [0, 0, 0, 0], [1, 1, 1, -2]]  # [..., None, -1, ::-2]

case("Slice", [X, [0, 1, 1], [-1, 2, -1]], lambda x, *_: x[:, 1:3, 1:], ALL)
case(
    "StridedSlice", [X, [1, -9, 2**63 - 1], [2**63 - 1, -1, -(2**63)], [1, 1, -3]], lambda x, *_: x[1:, :-1, ::-3], ALL
)
case("StridedSlice", [X, *MASKED], lambda x, *_: x[..., None, -1, ::-2], ALL, **MASKS)
case("StridedSliceV2", [X, [3, 0], [0, 1], [-1, 0], [-2, 1]], lambda x, *_: x[:1, :, 3:0:-2], ALL)
case("StridedSliceV2", [X, [0, 1], [9, 2]], lambda x, *_: x[:9, 1:2], ALL)
case(
    "StridedSliceUpdate", [X, T(1), *MASKED], lambda x, u, *_: assigned(x, np.s_[..., None, -1, ::-2], u), ALL, **MASKS
)
case("StridedSliceUpdate", [X, T(3, 4), [1], [9], [1]], lambda x, u, *_: assigned(x, np.s_[1:9], u), ALL)
case("StridedSliceUpdate", [X, T(4), [], [], []], lambda x, u, *_: assigned(x, ..., u), ALL)
case("DynamicSlice", [T(7, B), Index(high=4), [3]], lambda x, i, _: x[i : i + 3], ALL)
case("DynamicSlice", [T(7, 5, 3), Index(2, high=3), [3, 1, 2]], lambda x, i, _: x[i[0] :, i[1] :][:3, :1, :2], ALL)
case(
    "DynamicUpdateSlice",
    [T(7, 6, B), T(1, 3, B), Index(2, high=3)],
    lambda x, update, i: assigned(x, np.s_[i[0] : i[0] + 1, i[1] : i[1] + 3], update),
    ALL,
)
case("DynamicUpdateSlice", [T(7), T(B), Index(high=5)], lambda x, u, i: assigned(x, np.s_[i : i + len(u)], u), ALL)
case("Pad", [X, [[1, 0], [0, 0], [2, 3]]], np.pad, ALL)
case(
    "PadV3",
    [X, [0, -1, 2, 1, 2, -1], T(1)],
    lambda x, _, value: np.pad(x[:, 1:, :-1], [(0, 1), (0, 2), (2, 0)], constant_values=value[0]),
    ALL,
    paddings_contiguous=False,
)
for mode, numpy_mode in {"reflect": "reflect", "symmetric": "symmetric", "edge": "edge", "circular": "wrap"}.items():
    case("PadV3", [X, [[0, 0], [1, 2], [9, 7]]], partial(np.pad, mode=numpy_mode), ALL, mode=mode)
case(
    "PadV3",
    [X, [0, 0, -1, 3, 0, -2]],
    lambda x, _: np.pad(x[:, 1:, :2], [(0, 0), (0, 3), (0, 0)], "wrap"),
    mode="circular",
)

# Creation

case("Fill", [[3, 4], T()], np.full, ALL)
case("Range", [2, 11, 3], lambda *bounds: np.arange(*bounds, dtype=I32), [I32])
case("Range", [np.int8(100), -100, -7], lambda *bounds: np.arange(100, -100, -7).astype(I8), [I8])
case("Range", [0.5, 3, 0.25], np.arange, [F32])
case("Range", [np.float64(3), 0, 1], np.arange, [F64])
case(
    "OneHot",
    [Index(B, 5, low=-1, high=4), 4, T(), T()],
    lambda x, depth, on, off: np.where(x[:, None] == np.arange(depth)[:, None], on, off),
    ALL,
    axis=1,
)
case("Tril", [X], np.tril, ALL)
case("Tril", [X], lambda x: np.tril(x, -1), ALL, diagonal=-1)
case("Triu", [T(4, 4)], lambda x: np.triu(x, 2), ALL, diagonal=2)

# Gathers and scatters


def scattered(ufunc, x, key, updates):
    if ufunc is None:
        return assigned(x, key, updates)
    x = x.copy()
    ufunc.at(x, key, updates)
    return x


def scattered_elements(ufunc, x, index, updates):
    return scattered(ufunc, x, (np.arange(len(index))[:, None], index), updates)


def scattered_rows(ufunc, x, indices, updates):
    return scattered(ufunc, x, np.unstack(indices, axis=-1), updates)


case("Gather", [T(5, 3), Index(B, 4, high=4)], lambda x, i: x[i], ALL)
case("Gather", [X, Index(B, 5, high=2)], lambda x, i: x[np.arange(len(x))[:, None], i], ALL, batch_dims=1)
case("GatherV2", [X, Index(5, 6, low=-3, high=2), 1], np.take, ALL, negative_index_support=True)
case("GatherV2", [X, Index(high=3), -1], np.take, ALL)
case("GatherV2", [X, Index(B, 5, high=3), 2], lambda x, i, _: np.take_along_axis(x, i[:, None], 2), ALL, batch_dims=1)
case(
    "GatherElements", [X, Index(B, 5, 3, low=-3, high=2)], lambda x, i: np.take_along_axis(x[..., :3], i, 1), ALL, dim=1
)
case("GatherNd", [T(3, 4, 5), Index(B, 6, 2, high=2)], lambda x, i: x[i[..., 0], i[..., 1]], ALL)
case("GatherNd", [T(3, 4), Index(2, low=-3, high=-1)], lambda x, i: x[tuple(i)], ALL, negative_index_support=True)
for reduction, ufunc in {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}.items():
    inputs = [T(3, 4), Index(B, 6, low=-4, high=3), T(B, 6)]
    case("ScatterElements", inputs, partial(scattered_elements, ufunc), ALL, axis=1, reduction=reduction)
    inputs = [T(3, 3, 4), Index(B, 5, 2, low=-3, high=2), T(B, 5, 4)]
    case(f"TensorScatter{reduction.title() if ufunc else 'Update'}", inputs, partial(scattered_rows, ufunc), ALL)
case("TensorScatterAdd", [T(3, 4), Index(1, high=2), T()], partial(scattered_rows, np.add), ALL)
case("MaskedSelect", [X, Mask(B, 3)], lambda x, mask: x[mask], ALL)
case("AsStrided", [T(4, 5), [3, 2], [-4, 0], 9], lambda x, *_: x.ravel()[[9, 5, 1], None].repeat(2, 1), ALL)
case("NonZero", [X], np.argwhere, ALL)
case("NonZero", [Mask(B, 5)], lambda x: np.int32(np.nonzero(x)), [BOOL], transpose=True, dtype=I32)
case("NonZero", [T()], np.argwhere, ALL)
case("ReadSize", [Index(high=5)], lambda n: np.zeros((n, 0), bool), [I64])

# Control flow. Its subgraphs get arrays outside a trace, so they use operators.

case("If", [Mask(), [X]], lambda flag, x: -x[0] if flag else x[0], then_branch=lambda x: -x, else_branch=same)
case("Case", [Index(high=1), [X]], lambda i, x: [x[0], -x[0]][i], branches=[same, lambda x: -x])
case(
    "While",
    [[Index(high=0), X]],
    lambda state: (state[0] + 3, state[1] * 8),
    [F32, I32],
    cond=lambda i, x: i < 3,
    body=lambda i, x: [i + 1, x + x],
)
case("ForRange", [[X]], lambda x: (x[0] * 8,), [F32, I32], count=3, body=lambda x, step: [x + x])
case(
    "Scan",
    [[T(B), T(3, B)]],
    lambda x: (x[0] + x[1].sum(0, x[0].dtype), -x[1]),
    [F32, I32],
    num_carried=1,
    num_scanned=1,
    length=3,
    body=lambda total, row: [total + row, -row],
)

EDGES = np.linspace(-3, 3, 5)
case("BinCounts", [X, EDGES], lambda x, edges: np.histogram(x, edges)[0], [F64])
case("BinCounts", [X, EDGES, X], lambda x, edges, w: np.histogram(x, edges, weights=w)[0], [F64], special=False)


def two_trees(x, *tables):
    first = np.where(x[:, :1] <= 0.5, np.where(x[:, 2:] <= -1, tables[-1][0], tables[-1][1]), tables[-1][2])
    return (first + tables[-1][1])[:, None]


TREES = list(
    map(freeze, map(np.array, ([0, 2], [0.5, -1], [[1, -3], [-1, -2]], [[0, -2]], [[1.0, 2], [4, 8], [16, 32]])))
)
case("TreeEnsemble", [T(B, 3), *TREES], two_trees, [F64])
case("NumpyCall", [[T(2, 3)]], lambda x: [x[0].cumsum(1)], [F64], function="numpy.cumsum", args=(("array", 0), 1))
CASES[-1].attrs |= {"dtypes": (F64,), "shapes": ((2, 3),)}

# Complex numbers. tests/trace/numpy/test_complex.py has their arithmetic.

Z = np.array([[1 + 2j, -3.5], [0.25j, 0]])
case("Complex", [X, T(4)], lambda a, b: a + 1j * b, [F64], result=C128, special=False)
case("ViewAsComplex", [T(B, 2)], lambda x: x[:, 0] + 1j * x[:, 1], [F64], result=C128, special=False)
case("ViewAsReal", [Z], lambda z: np.stack([z.real, z.imag], -1), [F64])
case("Real", [Z], np.real, [F64])
case("Imag", [Z], np.imag, [F64])
case("Conj", [Z], np.conj, [F64], result=C128)

# Transformations. tests/ops/transforms has what they do to the other ops.


def product(a, b):
    return [OPS["Mul"](a, b)]


case("StopGradient", [X], same)
case("Checkpoint", [[X, X]], lambda x: [x[0] * x[1]], body=product)
case("CustomGradient", [[X, X]], lambda x: [x[0] * x[1]], body=product, backward=lambda a, b, y, ct: [ct])
case("SymbolicGradient", [[X], [X, X]], lambda ct, x: [x[0] * x[1], ct[0] * x[1]], count=1, body=product)
case("Pushforward", [[X], [X, X]], lambda t, x: [x[0] * x[1], t[0] * x[1]], count=1, body=product)
case("VectorizedMap", [[T(3, B), T(B)]], lambda x: [x[0] * x[1]], count=1, axis_size=3, body=product)

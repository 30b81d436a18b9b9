"""Single nodes with special values, bad operands and combinations of attributes. TensorFlow supplies the answers.

Left out is what TensorFlow has no one answer for, since its kernels with and without oneDNN, or their vector and scalar
loops, disagree: a NaN in TopKV2, LRN or a float32 Softmax, an empty batch in a convolution or a batch norm, a 3-D
stride beyond the window with SAME padding, and a float cast to an integer that cannot hold it.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16, finfo

F16, F32, F64, I32, I64 = np.float16, np.float32, np.float64, np.int32, np.int64
NAN, INF = np.nan, np.inf
FLOATS = (F32, F64, F16, bfloat16)
INTEGERS = (I32, I64, np.int8, np.uint8, np.int16, np.uint32, np.uint64)
FLAGS = (False, True)


class Setting(NamedTuple):
    """An operand that is usually a constant. It is tried both as one and as an input."""

    value: np.ndarray


class Case(NamedTuple):
    op: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    is_refused: bool  # whether ge raises an error, though TensorFlow has a result


CASES: list[Case] = []


def case(ops, *inputs, is_refused=False, **attributes):
    """An array is an input, a tuple a list of inputs, and any other number or list an int32 setting."""

    def operand(x):
        if isinstance(x, Setting | np.ndarray | np.generic):
            return x if isinstance(x, Setting) else np.asarray(x)
        return tuple(map(operand, x)) if isinstance(x, tuple) else Setting(np.array(x, I32))

    CASES.extend(Case(op, tuple(map(operand, inputs)), attributes, is_refused) for op in ops.split())


def noise(*shape, dtype=F32):
    return (np.random.default_rng(shape).standard_normal(shape) * 3).astype(dtype)


def spoilt(x, *values):
    x = x.copy()
    x.flat[np.random.default_rng(x.shape).choice(x.size, len(values), replace=False)] = values
    return x


def special(dtype):
    """Without subnormal numbers, which TensorFlow flushes to zero."""
    if dtype not in FLOATS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([n for n in (low, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 64, high - 1, high) if n >= low], dtype)
    info = finfo(dtype)
    sizes = [0, 4 * float(info.tiny), 1e-4, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 6, 9, 20, 80, 100, 1e4, float(info.max), INF]
    return np.array([NAN, *sizes, *(-float(size) for size in sizes)], F64).astype(dtype)


def pairs(first, second=None):
    return [x.ravel() for x in np.meshgrid(first, first if second is None else second, indexing="ij")]


def elementwise():
    for dtype in FLOATS:
        x = special(dtype)
        case("Erf", x[np.abs(x) < 1e100] if dtype is F64 else x)  # beyond that, TensorFlow overflows to NaN
        case("Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erfc Exp Expm1 Floor Inv IsFinite", x)
        case("IsInf IsNan Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh", x)
        case("Softplus Softsign Sqrt Square Tan Tanh OnesLike ZerosLike LeakyRelu", x)
        for alpha in (0.0, -0.5, 2.0):
            case("LeakyRelu", x, alpha=alpha)
        case("Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual", *pairs(x))
        case("Maximum Minimum Mod Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateDiv", *pairs(x))
        case("TruncateMod Xdivy Xlog1py Xlogy", *pairs(x))
        for exponent in (0, 0.5, -0.5, 1, -1, 2, 3):
            # TensorFlow's optimiser makes a square root of this too
            case("Pow", x[(x != -INF) & (x != 0)] if exponent == 0.5 else x, Setting(np.array(exponent, dtype)))
        for low, high in [(-1, 2), (2, -1), (NAN, 1), (1, NAN), (-INF, INF)]:
            for shapes in product([(), x.shape], repeat=2):
                case("ClipByValue", x, np.full(shapes[0], low, dtype), np.full(shapes[1], high, dtype))
    for dtype in (F32, F64):
        case("Pow", *pairs(np.array([2, 3, 10, -2], dtype), np.arange(10, dtype=dtype)))
    for dtype in INTEGERS:
        x = special(dtype)
        case("Abs Invert Neg Relu Relu6 Round Sign Square", x)
        case("Add AddV2 BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterEqual LeftShift Less LessEqual", *pairs(x))
        case("Maximum Minimum Mul NotEqual RightShift SquaredDifference Sub", *pairs(x))
        divisions = "Div FloorDiv FloorMod Mod RealDiv TruncateDiv TruncateMod"
        case(divisions, *pairs(x[1:], x[x != 0]))
        case(divisions, x, x[::-1])
        case("Pow", *pairs(x, x[(x >= 0) & (x < 65)]))
        case("ClipByValue", x, dtype(7), dtype(2))
    case("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", I32([4, 5]), 0)
    case("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", I32([]), 0)
    case("Pow", I32([1, 2]), I32([1, -1]))
    case("LogicalAnd LogicalOr Equal NotEqual", *pairs(np.array(FLAGS)))
    case("LogicalNot OnesLike ZerosLike", np.array(FLAGS))
    for strict, other in product(FLAGS, [(3,), (2,), (1,), (4, 1, 3)]):
        case("Equal NotEqual", noise(2, 3), noise(*other), incompatible_shape_error=strict)
    case("AddV2 Mul Maximum", noise(0, 3), noise(1, 3))
    case("AddV2", noise(2, 3), noise(2))
    case("ClipByValue", noise(2, 3), noise(3), noise(3))
    for terms in [(special(F32),) * 3, (special(I32),) * 2, (noise(3),), (noise(3), noise(1))]:
        case("AddN", terms)
    for shape in [(), (1,), (2,), (3,), (2, 3), (2, 1)]:
        case("Select SelectV2", noise(*shape) > 0, noise(2, 3), spoilt(noise(2, 3), NAN, INF, -0.0))
    case("Select SelectV2", noise(2) > 0, noise(2, 3), noise(1, 3))


def casts():
    for source, target in product((*FLOATS, *INTEGERS, np.bool_), repeat=2):
        x = np.array(FLAGS) if source is np.bool_ else special(source)
        if source in FLOATS and target in INTEGERS:  # beyond the target's range, C++ defines no result
            x = x[(x.astype(F64) > np.iinfo(target).min - 1) & (x.astype(F64) < np.iinfo(target).max)]
        case("Cast", x, DstT=target)
        if source in FLOATS and target in FLOATS:
            x = np.concatenate([x, noise(30, dtype=source), noise(9, dtype=source) / source(1e4)])
        if target in FLOATS:
            case("Cast", x, DstT=target, Truncate=True)
    for target in (I32, np.uint32, np.uint8, F16, F64):
        case("Bitcast", spoilt(noise(3, 2), INF, -0.0), type=target, is_refused=np.dtype(target).itemsize != 4)


def reductions():
    rows = [[1, NAN, 3, 0], [NAN, 1, 3, 3], [NAN] * 4, [-INF] * 4, [INF] * 4, [NAN, -INF, NAN, -INF], [2, 2, -1, -1]]
    rows += [[NAN, INF, INF, NAN], [INF, -INF, 1, 2], [0, 0, 0, 0], [1, 2, 3, NAN]]
    for dtype in FLOATS:
        x, big = np.array(rows, dtype), float(finfo(dtype).max)
        for axis in (0, -1):
            case("Sum Mean Max Min Prod ArgMax ArgMin Cumsum Cumprod", x, axis)
        case(
            "ArgMax ArgMin", np.array([[-INF, -big, -big], [INF, big, big], [NAN, -big, 0], [NAN, big, big]], dtype), 1
        )
        case("Softmax LogSoftmax", np.array([[-80, 0, 1, -INF], [1e4, 0, -1e4, 1e4]], dtype))
        case("Softmax LogSoftmax" if dtype in (F64, F16) else "LogSoftmax", x)
        case("L2Loss", noise(3, 4, dtype=dtype))
    for dtype in INTEGERS:
        case("Sum Mean Max Min Prod ArgMax ArgMin Cumsum Cumprod", np.stack(pairs(special(dtype))), 0)
    for axes, keep in product([[], [0, 2], [1, 1], [0, -3], [3], [-4], [[0], [1]]], FLAGS):
        case("Sum Mean Max Min Prod", noise(2, 3, 4), axes, keep_dims=keep)
        case("All Any", noise(2, 3, 4) > 0, axes, keep_dims=keep)
    for dtype, axis in product((F32, I32), (0, 1)):
        case("Sum Mean Max Min Prod ArgMax ArgMin Cumsum Cumprod", noise(0, 3, dtype=dtype), axis)
    case("All Any", noise(0, 3) > 0, 0)
    case("Softmax LogSoftmax L2Loss", noise(0, 3))
    case("Softmax LogSoftmax L2Loss", noise(3, 0))
    case("Softmax LogSoftmax", noise(2, 3, 4))
    case("ArgMax ArgMin", noise(3, 4) > 0, 1)
    case("ArgMax ArgMin Cumsum", noise(3, 4), 2)
    for output_type in (I32, np.int16, np.uint16):
        case("ArgMax ArgMin", noise(3, 40), 1, output_type=output_type)
    for exclusive, reverse in product(FLAGS, FLAGS):
        case("Cumsum Cumprod", spoilt(noise(3, 5), INF, NAN), -1, exclusive=exclusive, reverse=reverse)
    ties = F32([[1, 3, 3, -INF, INF, 1], [0, -0.0, 0, -0.0, -1, -1]])
    for k, index_type in product((-1, 0, 1, 3, 6, 7), (I32, I64, np.int16)):
        case("TopKV2", ties, k, index_type=index_type)
    case("TopKV2", ties, 1, sorted=False)
    case("TopKV2", special(np.uint8), 4)
    for ids, count in [
        ([1, -1, 1], 3),
        ([0, 3, 1], 3),
        ([0, 4, 1], 3),
        ([-1, -5, -1], 0),
        ([0, 1], 2),
        (1, 2),
        (0, -1),
    ]:
        case("UnsortedSegmentSum", spoilt(noise(3, 2), NAN), I32(ids), count)
    case("UnsortedSegmentSum", noise(0, 2), I64([]), 2)
    case("UnsortedSegmentSum", noise(2, 2, dtype=I32), I64([[0, 1], [1, -1]]), 2)
    case("UnsortedSegmentSum", noise(1, 2), I32([0, 1, 1]), 2)


def products():
    for dtype, first, second in product((F32, F64, F16, I32), FLAGS, FLAGS):
        a, b = noise(2, 3, 3, dtype=dtype), noise(2, 3, 3, dtype=dtype)[::-1]
        a = spoilt(a, NAN, INF, 0) if dtype in FLOATS else a
        case("MatMul", a[0], b[0], transpose_a=first, transpose_b=second, grad_a=first)
        case("BatchMatMul BatchMatMulV2", a, b, adj_x=first, adj_y=second, grad_y=first)
    for a, b in [((2, 0), (0, 3)), ((0, 2), (2, 3)), ((2, 3), (2, 3)), ((1, 2, 3), (4, 3, 2)), ((2, 2, 3), (3, 2))]:
        case("MatMul BatchMatMul BatchMatMulV2", noise(*a), noise(*b))
    for a, b, out in [(np.int8, np.int8, I32), (np.uint8, np.int8, I32), (F16, F16, F16), (bfloat16, bfloat16, F32)]:
        case("BatchMatMulV3", (noise(2, 3, 9) ** 2).astype(a), (noise(9, 2) * 9).astype(b), Tout=out)
    for equation, *shapes in [
        ("ij,jk->ik", (2, 3), (3, 4)),
        ("ij,jk->ik", (2, 0), (0, 4)),
        ("ij,jk->ik", (2, 1), (3, 4)),
        ("ii->i", (3, 3)),
        ("ij->", (2, 3)),
        ("...ij,...jk->...ik", (1, 2, 3), (4, 5, 3, 2)),
        ("ab,cd->ad", (2, 3), (3, 2)),
        ("...i->i", (2, 3)),
    ]:
        case("Einsum", tuple(noise(*shape) for shape in shapes), equation=equation)
    case("Einsum", (noise(3),), equation="i->ii", is_refused=True)


def shapes():
    x, empty = spoilt(noise(2, 3, 4), NAN, -0.0, INF), noise(2, 0, 4)
    for operand in (x, empty, F32(1)):
        case("Identity StopGradient Snapshot Rank Shape Size ZerosLike OnesLike Squeeze", operand)
        case("Shape Size", operand, out_type=I64)
        case("PreventGradient CheckNumerics", operand, message="note")
        case("IdentityN ShapeN", (operand, x))
    for dtype, value in product(FLOATS, (1, NAN, INF, -INF)):
        case("CheckNumerics", np.array([0, value], dtype), message="{weights}")
    for shape in ([2, 3, 4], [None, 3, None], None, [None, 2, 4], [3, None, None], [2, 3]):
        case("EnsureShape", x, shape=shape)
    case("PlaceholderWithDefault", x, shape=[None, 3, 4])
    for operand, shape in product(
        (x, empty), ([-1], [4, -1], [0, -1], [-1, 0, 2], [-1, -1], [5, -1], [24], [-2, 12], [0])
    ):
        case("Reshape", operand, shape)
    for axis in (-5, -4, -1, 0, 3, 4):
        case("ExpandDims", x, axis)
        case("Pack", (x, x), axis=axis)
        case("Unpack", x, num=2, axis=axis)
        case("ConcatV2", (x, x), axis)
        case("Concat", axis, (x, x))
        case("Split", axis, x, num_split=2)
    case("ExpandDims", x, [1])
    case("ConcatV2", (x, empty, x), 1)
    case("ConcatV2", (x, empty), 0)
    case("ConcatV2", (noise(3), noise(0)), [0])
    case("Split", 1, x, num_split=2)
    for parts in ([1, 3], [-1, 4], [0, -1], [1, 2], [-1, 5], [-1, -1], [-2, 6]):
        case("SplitV", x, parts, -1, num_split=2)
    for axes in ([], [0], [-1], [1], [0, 0], [0, -3], [3]):
        case("Squeeze", noise(1, 3, 1), axis=axes)
        case("ReverseV2", x, axes)
    for order in ([2, 0, 1], [-1, 0, 1], [0, 0, 1], [0, 1]):
        case("Transpose", x, order)
    for counts in ([1, 2, 0], [2, 1, 2], [2, 2], [1, 1, 1, 2], [1, -1, 1]):
        case("Tile", x, counts)
        case("Tile", empty, counts)
    for shape in ([2, 3], [0, 3], [], [2, 1], [-1, 3]):
        case("BroadcastTo", noise(3), shape)
        case("Fill", shape, F32(-0.0))
        case("BroadcastArgs", shape, [1, 3])
    case("Identity", Setting(x))
    case("Identity", Setting(np.full(9, -0.0, F16)))
    case("RandomUniform RandomStandardNormal", [0, 2], dtype=F32, seed=1, seed2=2)
    case("RandomUniform RandomStandardNormal", [-1], dtype=F64)
    ranges = [(0, 5, 2), (5, 0, -2), (3, 3, 1), (5, 0, 1), (0, 5, -1), (0, 5, 0), (-(2**31), 2**31 - 1, 2**30)]
    for dtype, bounds in product((I32, I64, F32, F64), ranges):
        case("Range", *(Setting(dtype(bound)) for bound in bounds))
    for dtype, bounds in product(FLOATS, [(0, 1, 0.1), (0, 0.3, 0.1), (1, 1.3, 0.1), (0.1, 2.2, 0.3), (0, 300, 0.7)]):
        case("Range", *(Setting(np.array(bound, dtype)) for bound in bounds))
    case("Range", *(Setting(F32(bound)) for bound in (0, INF, 1)))
    for pads in ([[0, 0], [0, 0]], [[1, 1], [2, 0]], [[2, 0], [0, 3]], [[3, 0], [0, 0]], [[-1, 0], [0, 1]], [[1, 1]]):
        case("Pad", x[0, :2, :3], pads)
        case("PadV2", noise(0, 3), pads, F32(NAN))
        for mode in ("REFLECT", "SYMMETRIC"):
            case("MirrorPad", x[0, :2, :3], pads, mode=mode)
    for blocks, pads in product(([2], [2, 2], [1, 3], [0, 1]), ([0, 0], [1, 0], [1, 2], [-1, 0], [9, 0])):
        amounts = [pads, [0, 2]][: len(blocks)]
        case("SpaceToBatchND", noise(2, 3, 4, 2), blocks, amounts)
        case("BatchToSpaceND", noise(12, 3, 2, 2), blocks, amounts)


def indexing():
    x, rng = spoilt(noise(3, 4, 5), NAN, -0.0), np.random.default_rng(0)
    for begin, size in [([1, 0], [-1, 2]), ([3, 4], [0, -1]), ([-1, 0], [1, 1]), ([2, 0], [2, 1]), ([0, 0], [-2, 1])]:
        case("Slice", x[..., 0], begin, size)
    case("Slice", x[..., 0], [4, 0], [-1, 1])
    masks = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    for count in rng.integers(1, 4, 120):
        chosen = {name: int(rng.integers(2**count)) for name in masks if rng.random() < 0.4}
        steps = rng.choice([1, 1, 1, 1, 2, -1, -2, 7], count)
        case("StridedSlice", x, *rng.integers(-6, 7, (2, count)).tolist(), steps.tolist(), **chosen)
    case("StridedSlice", x, [0], [2], [0])
    for indices in (I32([[2, 0], [1, 1]]), I64(2), I32([-1]), I32([3]), I32([]), I64([2**32]), np.int16([1])):
        for validate in FLAGS:
            case("Gather", x, indices, validate_indices=validate)
        case("GatherV2", x, indices, -3)
    case("GatherV2", noise(3, 0), I32([2]), 0)
    case("GatherV2", noise(3, 0), I32([3]), 0, is_refused=True)
    for axis, batch in product((0, 1, 2, -1, 3), (1, 2, -1, -2, 3)):
        case("GatherV2", x, rng.integers(0, 4, (3, 4), I32), axis, batch_dims=batch)
    scatters = "TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin TensorScatterUpdate"
    places = [
        [[0, 1], [2, 3]],
        [[1, 1], [1, 1]],
        [[0, 1], [0, -1]],
        [[3, 0], [0, 0]],
        [[0, 4], [1, 0]],
        [[2], [0]],
        [1, 2],
    ]
    for indices, policy in product(
        [*map(I32, places), np.zeros((0, 2), I64), np.zeros((2, 0), I32)], ("", "IGNORE", "ERROR")
    ):
        updates = noise(*indices.shape[:-1], *x.shape[indices.shape[-1] :])
        case("GatherNd", x, indices, bad_indices_policy=policy)
        case(scatters, x, indices, updates, bad_indices_policy=policy)
        case("ScatterNd", indices, updates, Setting(np.array(x.shape, indices.dtype)), bad_indices_policy=policy)
    case("GatherNd", x, I32([[0]]), bad_indices_policy="WRAP")
    old, new = pairs(F32([NAN, INF, -INF, 1, 2]))
    case(scatters, old, np.arange(25)[:, None], new)
    case(scatters, special(np.uint8), I32([[1], [1]]), np.uint8([200, 100]))
    case(scatters, noise(4) > 0, I32([[1], [1], [2]]), np.array([True, False, False]))
    case(scatters, x, I32([[0, 1], [2, 3]]), noise(1, 5))
    case(scatters, x, I32([[0, 1], [2, 3]]), F32(1))
    case(scatters, noise(4), I32([1, 3]), noise(2))
    case("ScatterNd", I32([1, 3]), noise(2), [4])
    case("ScatterNd", I32([[1], [1]]), np.array([True, True]), [3])
    for dtype, depth, axis in product((I32, np.uint8, I64), (0, 3, 300, -1), (-1, 0, 2, 3)):
        case("OneHot", np.array([[0, 2], [-1, 3]]).astype(dtype), depth, F32(INF), F32(-0.0), axis=axis)
    for shifts, axes in [(1, 0), ([-7, 2], [1, -1]), ([1, 1], [0, 0]), ([1], [3]), ([1], [-4]), ([1, 2], [0])]:
        case("Roll", x, shifts, axes)
        case("Roll", noise(0, 2, 2), shifts, axes)
    for lengths, axes in product(([4, 0, 2], [5, 1, 1], [-1, 1, 1], [2], [9, 9, 9]), [(1, 0), (2, 0), (0, 0), (-1, 0)]):
        case("ReverseSequence", x, I64(lengths), seq_dim=axes[0], batch_dim=axes[1])
    for lower, upper in product((-2, 0, 1, 4, 5), (-1, 0, 5, 6)):
        case("MatrixBandPart", x, lower, upper)
    case("MatrixDiag", x[0])
    case("MatrixDiag", noise(0))
    for k, rows in [(0, -1), ([0], -1), ([0, 0], -1), (0, 5)]:
        case("MatrixDiagV2", x[0], k, rows, -1, F32(NAN), is_refused=rows > 0)
        case("MatrixDiagV3", x[0], k, rows, -1, F32(7), align="LEFT_RIGHT", is_refused=rows > 0)
    for operand in (F32([1, NAN, -0.0, 0, NAN, INF, 1]), F16([NAN, 2, NAN, 2]), I64([3, 1, 3]), I32([]), noise(2, 2)):
        case("Unique", operand)
        case("Unique", operand, out_idx=I64)
    case("Where", noise(2, 0))
    for dtype in (F32, I32, np.bool_):
        case("Where", spoilt(noise(3, 4).round(), 0, -0.0).astype(dtype))


def networks():
    image, volume = noise(2, 7, 6, 4), noise(1, 4, 5, 3, 2)
    odd, explicit = spoilt(image, NAN, INF, -INF), [0, 0, 1, 2, 0, 1, 0, 0]
    paddings = [{"padding": "SAME"}, {"padding": "VALID"}, {"padding": "EXPLICIT", "explicit_paddings": explicit}]
    for padding, (step, gap) in product(paddings, [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)]):
        sliding = {"strides": [1, step, step, 1], "dilations": [1, gap, 1, 1], **padding}
        case("Conv2D", odd, noise(3, 2, 4, 3), **sliding, use_cudnn_on_gpu=False)
        case("Conv2D", image, noise(2, 2, 2, 6), **sliding)
        if gap == 1:  # TensorFlow has no other kernel for a CPU
            case("DepthwiseConv2dNative", odd, noise(3, 2, 4, 2), **sliding)
        for rows, columns in product(range(1, 9), repeat=2) if gap == 1 else ():
            extra = {"SAME": (2, 1), "VALID": (0, 0), "EXPLICIT": (3, 1)}[padding["padding"]]
            if (rows, columns) == ((7 + extra[0] - 3) // step + 1, (6 + extra[1] - 2) // step + 1):
                for shape in ([2, 7, 6, 4], [7, 6], [2, 17, 6, 4], [3, 7, 6, 4], [2, 7, 6, 3]):
                    gradient = spoilt(noise(2, rows, columns, 3), NAN, INF)
                    case("Conv2DBackpropInput", shape, noise(3, 2, 4, 3), gradient, **sliding)
        if gap == 1:
            case("MaxPool", spoilt(image, INF, -INF), ksize=[1, 3, 2, 1], strides=sliding["strides"], **padding)
    for padding, step in product(("SAME", "VALID"), (1, 2, 4)):
        flat, deep = ({"strides": [1, *[step] * rank, 1], "padding": padding} for rank in (2, 3))
        case("AvgPool", odd, ksize=[1, 3, 2, 1], **flat)
        case("MaxPool", odd, ksize=[1, 3, 2, 1], **flat)
        case("MaxPool", np.full_like(image, -INF), ksize=[1, 3, 2, 1], **flat)
        case("MaxPool", image.astype(I32), ksize=[1, 2, 2, 1], **flat)
        case("MaxPool AvgPool", image[:0], ksize=[1, 2, 2, 1], **flat)
        case("MaxPool AvgPool", image, ksize=[1, 8, 2, 1], **flat, is_refused=padding == "VALID")
        case("MaxPoolV2", image, [1, 2, 3, 1], flat["strides"], padding=padding)
        for rate in (1, 2):
            case("ExtractImagePatches", odd, ksizes=[1, 3, 2, 1], rates=[1, rate, rate, 1], **flat)
        if (padding, step) == ("SAME", 4):
            continue
        case("AvgPool3D MaxPool3D", spoilt(volume, INF), ksize=[1, 2, 3, 2, 1], **deep)
        case("Conv3D", spoilt(volume, NAN), noise(2, 3, 2, 2, 3), **deep)
        sizes = [(n - (padding == "VALID") * (k - 1) - 1) // step + 1 for n, k in [(4, 2), (5, 3), (3, 2)]]
        case(
            "Conv3DBackpropInputV2", list(volume.shape), noise(2, 3, 2, 2, 3), spoilt(noise(1, *sizes, 3), NAN), **deep
        )
    plain = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    for dtype in (F16, F64, bfloat16):
        case("MaxPool", odd.astype(dtype), ksize=[1, 2, 2, 1], **plain)
        case("AvgPool", image.astype(dtype), ksize=[1, 2, 2, 1], **plain)
        case("Conv2D DepthwiseConv2dNative", image.astype(dtype), noise(2, 2, 4, 2, dtype=dtype), **plain)
    case("Conv2D", image, noise(2, 2, 3, 2), **plain)
    case("Conv2D", image.astype(I32), noise(2, 2, 4, 2, dtype=I32), **plain)
    case("Conv2D", image, noise(2, 2, 4, 2), strides=[2, 1, 1, 1], padding="SAME")
    case("Conv2D", image, noise(2, 2, 4, 2), **plain, dilations=[1, 1, 1, 2])
    for amounts in ([0, 0, 1, 1, 0, 1, 0, 0], [0, 0, 3, 3, 0, 0, 0, 0]):
        sliding = {"strides": [1, 1, 1, 1], "padding": "EXPLICIT", "explicit_paddings": amounts}
        case("Conv2D", image, noise(2, 2, 4, 2), **sliding)
        case("MaxPool", image, ksize=[1, 2, 2, 1], **sliding)
    case("ExtractImagePatches", image, ksizes=[1, 2, 2, 2], rates=[1, 1, 1, 1], **plain)
    for bias in (noise(4), noise(7), noise(1)):
        case("BiasAdd BiasAddV1", odd, bias)
        case("BiasAdd", odd, bias, data_format="NCHW")
        case("BiasAdd", odd[0], bias, data_format="NCHW")
    for block in (2, 3):
        case("DepthToSpace SpaceToDepth", odd[:, 1:], block_size=block)
    statistics = noise(4), noise(4)[::-1], noise(4) / 2, noise(4) ** 2
    norms = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
    for training, factor, x in product(FLAGS, (1.0, 0.25), (image, odd, image[:1, :1, :1])):
        case(norms, x, *statistics, is_training=training, exponential_avg_factor=factor, epsilon=0.01)
    for training in FLAGS:
        case(norms, noise(2, 4, 3, 3), *statistics, is_training=training, data_format="NCHW", epsilon=1e-9)
        case("FusedBatchNormV3", noise(2, 2, 3, 2, 4), *statistics, is_training=training, data_format="NDHWC")
        case("FusedBatchNormV3", image.astype(F16), *statistics, is_training=training)
    for radius, beta in product((0, 1, 5), (0.5, 1.0, 0.75)):
        case("LRN", image, depth_radius=radius, beta=beta, alpha=0.3, bias=2.0)


def resizing():
    resizes = "ResizeBilinear ResizeNearestNeighbor"
    for corners, centres in product(FLAGS, FLAGS):
        mode = {"align_corners": corners, "half_pixel_centers": centres}
        for old, new in [
            (480, 224),
            (14, 46),
            (2, 82),
            (26, 22),
            (3, 9),
            (5, 10),
            (5, 5),
            (7, 1),
            (1, 4),
            (6, 15),
            (3, 0),
        ]:
            case(resizes, noise(1, 2, old, 1), [2, new], **mode)
        for size in ([8, 10], [4, 5], [3, 7]):
            case(resizes, spoilt(noise(1, 4, 5, 2), NAN, INF), size, **mode)
        for dtype in (np.uint8, I32, F16, F64):
            case(resizes, np.abs(noise(1, 3, 4, 2) * 9).astype(dtype), [5, 3], **mode)
    case(resizes, noise(0, 2, 2, 1), [3, 3])
    case(resizes, noise(1, 0, 2, 1), [3, 3])


def quantization():
    ranges = [(-6, 6), (-1, 1), (0, 6), (0.5, 3), (-3, -0.5), (-0.1, 63.65), (-127.5, 127.5), (0, 0), (1, 1), (2, -2)]
    for (low, high), bits, narrow in product(ranges, (2, 8, 16), FLAGS):
        halves = np.arange(-600, 600) * (high - low) / (2**bits - 1 - narrow) / 2
        x = np.concatenate([special(F32), F32(halves), F32(np.arange(-61, 62) / 10)])
        grid = {"num_bits": bits, "narrow_range": narrow}
        case("FakeQuantWithMinMaxArgs", x, min=low, max=high, **grid)
        case("FakeQuantWithMinMaxVars", x, F32(low), F32(high), **grid)
        case("FakeQuantWithMinMaxVarsPerChannel", x.reshape(-1, 2), F32([low, -1]), F32([high, 2]), **grid)
    for bits in (1, 17):
        case("FakeQuantWithMinMaxArgs", noise(3), num_bits=bits)
    case("FakeQuantWithMinMaxVarsPerChannel", noise(3, 2), F32([-1]), F32([1]))


for family in (elementwise, casts, reductions, products, shapes, indexing, networks, resizing, quantization):
    family()

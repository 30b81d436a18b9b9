"""Cases of elementwise ops, products and reductions."""

import numpy as np
from onnx import helper

from tests.frontends.onnx.differential.draws import Case, cases, f32, f64, i32, i64, special_values, unless_finite

FLAG = [0, 1]
NAN_IS_SKIPPED = "whether a NaN wins a comparison depends on its position"
THROUGH_FLOATS = "it takes integers through float64"


def every_value(d, dtype):
    return (
        np.concatenate([special_values(dtype), d.special([9], dtype)]) if d.chance(0.8) else d.special(d.shape(), dtype)
    )


def pair(d, dtype, other=None):
    """Two operands that broadcast."""
    shape = d.pick([12, 17], d.shape())
    return [
        d.special(size, kind)
        for size, kind in zip(
            d.pick((shape, d.narrower(shape)), (d.narrower(shape), shape)), (dtype, other or dtype), strict=True
        )
    ]


@cases("Abs Neg Floor Ceil Round Sign Not BitwiseNot IsNaN Identity")
def exact_unary(d):
    x = every_value(d, d.dtype())
    return Case([x], exact=True, departs="the sign of a float16 NaN is 0" * (d.op == "Sign" and x.dtype == np.float16))


@cases("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Exp Expm1 Log Log1p Sqrt Reciprocal Tanh Erf Softsign")
@cases("Sigmoid Softplus Mish HardSwish Relu")
def unary(d):
    """ONNX Runtime's tails are only absolutely accurate, so the formulas have a test of their own."""
    return Case([every_value(d, d.dtype())], error=2e-7 * (d.op in ("Sigmoid", "Mish", "Erf", "HardSwish")))


@cases("LeakyRelu Elu Selu Celu HardSigmoid Gelu Swish ThresholdedRelu Shrink IsInf")
def activation(d):
    x, numbers = every_value(d, d.dtype(kinds="f")), [0.25, 1.0, 3.0, -0.5, *[0.0] * (d.op != "Celu")]
    attrs = d.attrs(alpha=numbers, beta=numbers, gamma=numbers, bias=numbers, lambd=[0.0, 1.0, 2.5])
    attrs |= d.attrs(approximate=["none", "tanh"], detect_negative=FLAG, detect_positive=FLAG)
    departs = "it shrinks float64 in float32" * (d.op == "Shrink" and x.dtype == f64)
    return Case([x], attrs, error=1e-6 * (d.op != "IsInf"), departs=departs)


@cases("Add Sub Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual Greater GreaterOrEqual")
def binary(d):
    return Case(pair(d, d.dtype()), exact=True)


@cases("Div Mod")
def division(d):
    a, b = pair(d, dtype := d.dtype())
    attrs = {"fmod": 1} if d.op == "Mod" and dtype.kind == "f" and d.opset < 28 else d.attrs(fmod=FLAG)
    if dtype.kind == "f":
        return Case([a, b], attrs, exact=True)
    if dtype.kind == "i":  # the least integer over -1 stops ONNX Runtime's process
        a = np.maximum(a, np.iinfo(dtype).min + 1)
    b = b if d.chance(0.3) else np.where(b == 0, dtype.type(5), b)
    return Case([a, b], attrs, invalid=bool((b == 0).any()))


@cases("BitShift")
def bit_shift(d):
    return Case(pair(d, d.dtype()), {"direction": d.pick("LEFT", "RIGHT")})


@cases("Pow")
def power(d):
    dtype = d.dtype()
    x, y = pair(d, dtype, d.dtype(1) if d.opset >= 12 else dtype)
    if dtype.kind != "f":  # results beyond an integer's range are not defined
        x = d.sprinkled(d.between(1, 9, x.shape, dtype), [1, -1, -2] if y.dtype.kind != "f" else [1, 4, 2**15 + 1], 0.4)
        y = d.sprinkled(
            d.small(y.shape, y.dtype) % y.dtype.type(3), [0.5, -1, -2] if y.dtype.kind in "if" else [2], 0.3
        )
    elif d.chance(0.3):
        y = d.special([], y.dtype)
    if y.dtype.kind != "f":  # both oracles round an exponent to float64, and so lose its parity
        y = np.where(abs(y.astype(f64)) < 2**53, y, y.dtype.type(3))
    elif dtype.kind == "f" and x.shape != y.shape:  # ge's interpreter takes NumPy's root for a repeated 0.5
        y = np.where(y == 0.5, y.dtype.type(0.25), y)
    return Case([x, y])


@cases("PRelu")
def p_relu(d):
    shape, dtype = d.pick([3, 3, 17], d.shape()), d.dtype()
    slope = d.special(d.narrower(shape), dtype)
    return Case([d.special(shape, dtype), np.nan_to_num(slope) if dtype == f64 else slope])  # the reference has 0 * inf


@cases("Max Min Sum Mean")
def variadic(d):
    shape, dtype = d.pick([40], d.shape()), d.dtype()
    shapes = [d.narrower(shape) if d.opset >= 8 else shape for _ in range(d.int(1, 4))]
    if d.op in ("Max", "Min"):
        return Case([d.special(size, dtype) for size in shapes])
    return Case([d.spoiled(d.small(size, dtype)) for size in shapes])


@cases("Where")
def where(d):
    x, y = pair(d, d.dtype(1))
    return Case([d.small(d.narrower(x.shape), bool), x, y], exact=True, departs="it loses the sign of a zero")


@cases("Clip")
def clip(d):
    x = every_value(d, d.dtype())
    if d.opset < 11:
        x = x if x.dtype == f32 else np.nan_to_num(x).clip(-1e4, 1e4)  # the default limits are float32's
        return Case([x], d.attrs(min=[-1.0, 2.0, -np.inf], max=[1.0, -2.0, np.inf]))
    limits = [d.maybe(d.special([], x.dtype), 0.7) for _ in range(2)]
    # ONNX Runtime ignores a limit that is NaN, and in some opsets has a kernel for float32 alone.
    if x.dtype in (np.float16, f64) or any(limit != limit for limit in limits):
        info = np.finfo(x.dtype)
        low, high = (
            default if given is None else given for given, default in zip(limits, (info.min, info.max), strict=True)
        )
        return Case([x, *limits], oracle=lambda *_: [np.minimum(high, np.maximum(x, low))])
    return Case([x, *limits])


@cases("Cast CastLike")
def cast(d):
    x, target = every_value(d, d.dtype()), d.dtype()
    if x.dtype.kind == "f" and target.kind in "iu":  # results beyond an integer's range are not defined
        x = np.where((x.astype(f64) > np.iinfo(target).min - 1) & (x.astype(f64) < np.iinfo(target).max), x, 0)
    attrs = d.attrs(saturate=[1], round_mode=["up"])
    if d.op == "CastLike":
        return Case([x, np.zeros(d.shape(), target)], attrs, exact=True)
    return Case([x], attrs | {"to": helper.np_dtype_to_tensor_dtype(target)}, exact=True)


@cases("BitCast")
def bit_cast(d):
    x = every_value(d, d.dtype())
    target = np.dtype(d.pick(*"iuf"[: 2 + (x.itemsize > 1)]) + str(x.itemsize))
    return Case([x], {"to": helper.np_dtype_to_tensor_dtype(target)}, exact=True)


def factor(d, shape, dtype):
    x = d.spoiled(d.small(shape, dtype))
    return d.sprinkled(x, [2**53 + 1 if dtype.itemsize == 8 else 2**24 + 1], 0.05) if dtype.kind in "iu" else x


@cases("MatMul")
def matmul(d):
    batch, (m, k, n), dtype = d.shape(0, 2), d.shape(3, 3, 0.2), d.dtype()
    shapes = d.pick([k], *[[*d.narrower(batch), m, k]] * 3), d.pick([k], *[[*d.narrower(batch), k, n]] * 3)
    return Case([factor(d, shape, dtype) for shape in shapes])


@cases("Gemm")
def gemm(d):
    (m, k, n), dtype = d.shape(3, 3, 0.2), d.dtype()
    numbers = [0.0, 1.0, 2.0, *[-0.5] * (dtype.kind == "f")]
    attrs = d.attrs(alpha=numbers, beta=numbers, transA=FLAG, transB=FLAG)
    shapes = [m, k][:: -1 if attrs.get("transA") else 1], [k, n][:: -1 if attrs.get("transB") else 1]
    a, b, c = (factor(d, shape, dtype) for shape in (*shapes, d.narrower([m, n])))
    c = d.maybe(c, 0.7 if d.opset >= 11 else 1)

    def exactly(*_):  # the reference scales integers by floats
        left, right = (x.T if attrs.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
        alpha, beta = (dtype.type(attrs.get(name, 1)) for name in ("alpha", "beta"))
        return [alpha * (left @ right) + (0 if c is None else beta * c)]

    return Case([a, b, c], attrs, oracle=None if dtype.kind == "f" else exactly)


@cases("Einsum")
def einsum(d):
    equations = ["ij,jk", "ij, jk -> ki", "ii", "ii->i", "...ij,...jk->...ik", "i,j", "ij->", "bA,Aa", "ij,ij,jk->k"]
    equation = d.pick(*equations, "i...->...", "iij,j...", ",i")
    sizes, dtype = dict(zip("ijkbAa.", d.shape(7, 7), strict=True)), d.dtype()
    terms = equation.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    return Case([d.small([sizes[letter] for letter in term], dtype) for term in terms], {"equation": equation})


@cases("ReduceSum ReduceProd ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare")
@cases("ReduceLogSum ReduceLogSumExp")
def reduction(d):
    x = d.small(d.shape(0, 3, 0.2), d.dtype(kinds="bif" if d.op in ("ReduceSumSquare", "ReduceL1") else "biuf"))
    if d.op in ("ReduceMax", "ReduceMin"):
        x = d.special(x.shape, x.dtype)
    elif d.op.startswith("ReduceLog"):
        x = np.asarray(abs(x) * x.dtype.type(d.pick(1, 40)) + x.dtype.type(1))
    elif d.op in ("ReduceSum", "ReduceL1") and x.dtype.kind != "f":
        x = factor(d, x.shape, x.dtype)
    x, axes, attrs = d.spoiled(x), d.maybe(d.axes(x.ndim), 0.8), d.attrs(keepdims=FLAG, noop_with_empty_axes=FLAG)
    departs = NAN_IS_SKIPPED * bool(np.isnan(x).any()) or THROUGH_FLOATS * bool(
        x.dtype.kind in "iu" and (x > 2**53).any()
    )
    departs = "the mean of nothing is 0" if d.op == "ReduceMean" and x.dtype.kind == "f" and not x.size else departs
    error = 1e-6 * (x.dtype.kind == "f")
    if d.has("axes"):
        return Case([x], attrs | ({"axes": axes} if axes else {}), error=error, departs=departs)
    return Case([x, None if axes is None else i64(axes)], attrs, error=error, departs=departs)


def rows(d, empty=0.1):
    shape, dtype = d.shape(2, 3, empty), d.dtype()
    return d.special(shape, dtype) if d.chance(0.3) else d.spoiled(d.small(shape, dtype))


@cases("ArgMax ArgMin Hardmax")
def arg_extreme(d):
    x = rows(d)
    if d.op == "Hardmax" and d.opset < 13:  # which the reference does not flatten
        x = np.nan_to_num(x.astype(f32), posinf=np.inf, neginf=-np.inf)
    attrs = d.attrs(axis=[d.axis(x.ndim)], keepdims=FLAG, select_last_index=FLAG)
    return Case([x], attrs, departs=NAN_IS_SKIPPED * bool(np.isnan(x).any()))


@cases("Softmax LogSoftmax")
def softmax(d):
    x = rows(d)
    x = np.nan_to_num(x).clip(-1e4, 1e4) if x.dtype == f64 else x  # ONNX Runtime makes 1e-20 of a sum that is NaN
    return Case([x], d.attrs(axis=[d.axis(x.ndim)]), error=1e-6)


@cases("CumSum CumProd")
def running_total(d):
    x = factor(d, d.shape(1, 3), d.dtype())
    return Case([x, d.pick(i32, i64)(d.axis(x.ndim))], d.attrs(exclusive=FLAG, reverse=FLAG))


@cases("TopK")
def top_k(d):
    x = rows(d)
    attrs = d.attrs(axis=[d.axis(x.ndim)], largest=FLAG, sorted=[1])
    size = x.shape[attrs.get("axis", -1)]
    k = d.int(int(d.opset < 10), size + 1)
    return Case([x, *[i64([k])] * (d.opset >= 10)], attrs | ({"k": k} if d.opset < 10 else {}), 2, invalid=k > size)


@cases("Det")
def det(d):
    size = d.int(1, 4)
    x = d.spoiled(d.small([*d.shape(0, 2), size, size], d.dtype()), [np.nan])
    return Case([x], error=1e-4, departs=unless_finite(x, "its elimination meets a NaN in another order"))


@cases("Range")
def arange(d):
    dtype = d.dtype()
    if dtype.kind == "f":
        start, delta = d.pick(0, 0.1, -1, 0.3, 1000), d.pick(0.01, 0.1, 0.3, -0.1, 1 / 3, 0.7, 1, -2, 0)
        bounds = start, start + delta * d.pick(d.int(-2, 100), 10, 100, 7.5), delta
    else:
        start, delta = d.pick(0, -5, np.iinfo(dtype).max - 200, np.iinfo(dtype).min + 200), d.int(-4, 4)
        bounds = start, start + d.int(-100, 100), delta
    inputs = [np.array(x, dtype) for x in bounds]
    if is_endless := dtype in (f32, f64) and d.chance(0.1):
        inputs[d.int(0, 1)][...] = d.pick(np.nan, np.inf, -np.inf)
    departs = THROUGH_FLOATS * (abs(start) > 2**53)
    return Case(inputs, d.attrs(stash_type=[1]), invalid=delta == 0 or is_endless, error=1e-4, departs=departs)

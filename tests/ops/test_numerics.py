"""The values at which a plain formula overflows, cancels or wraps."""

import mpmath
import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.graph.dtypes import BF16, BOOL, F16, F32, F64, I8, I64, U8, U32, U64, limits
from tests.tracing import record, run

EXACT = {
    "Sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "Swish": lambda x: x / (1 + mpmath.exp(-x)),
    "Softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "Mish": lambda x: x * mpmath.tanh(mpmath.log1p(mpmath.exp(x))),
    "Elu": lambda x: x if x > 0 else mpmath.expm1(x),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_activations_keep_relative_accuracy_in_the_tails(name, dtype):
    x = np.array([sign * size for sign in (1, -1) for size in (1e-20, 1e-4, 1, 19, 21, 80, 1e3, 1e30)], dtype)
    with mpmath.workdps(50):
        expected = np.array([float(EXACT[name](mpmath.mpf(float(item)))) for item in x], dtype)
    np.testing.assert_allclose(run(getattr(es, name), x)[0], expected, rtol=8 * np.finfo(dtype).eps)


def test_variance_does_not_cancel():
    _, _, variance = run(lambda x: es.LayerNorm(x, 1, 0), np.float32([10000, 10001, 10002]))
    np.testing.assert_allclose(variance, [2 / 3], rtol=1e-6)


def test_softmax_of_huge_and_masked_rows():
    x = np.float32([[3e38, 3e38, 0], [-np.inf, 0, -200], [-np.inf] * 3])
    y, log_y = run(lambda x: [es.SoftmaxV2(x), es.LogSoftmaxV2(x)], x)
    np.testing.assert_array_equal(y, [[0.5, 0.5, 0], [0, 1, 0], [np.nan] * 3])
    np.testing.assert_array_equal(log_y[1], [-np.inf, 0, -200])


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_half_floats_accumulate_in_float32(dtype):
    ones = np.ones(4096, dtype)
    assert es.ReduceSum(ones, 0) == es.Cumsum(ones, 0)[-1] == es.BatchMatMul(ones, ones) == 4096
    assert es.TensorScatterAdd(np.zeros(1, dtype), np.zeros((4096, 1), int), ones) == 4096
    assert es.ReduceMean(ones * dtype.type(1024), 0) == 1024
    assert (es.RmsNorm(ones * dtype.type(1024), ones)[0] == 1).all()


def test_integer_mean_does_not_wrap():
    assert es.ReduceMean(np.full(9, 100, I8), 0) == 100


@pytest.mark.parametrize("dtype", [I8, U8, U32, I64, U64], ids=str)
def test_integers_at_their_limits(dtype):
    low, high = limits(dtype)
    x = np.array([high, low, 1, high // 2 + 1, high, low], dtype)
    np.testing.assert_array_equal(es.Sort(x)[1], np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(es.Sort(x, descending=True)[1], [0, 4, 3, 2, 1, 5])
    np.testing.assert_array_equal(es.MatMul(x.reshape(2, 3), x.reshape(3, 2)), x.reshape(2, 3) @ x.reshape(3, 2))
    assert (es.ArgMaxV2(x, 0), es.ArgMin(x, 0)) == (0, 1)


def test_a_count_of_true_products_does_not_wrap():
    trues = np.ones(2**16, BOOL)
    assert es.Einsum([trues, trues], equation="i,j->")


def test_order_of_nans_and_zeros():
    x = np.float32([0.0, -np.nan, np.inf, -0.0, np.nan, -1e-45, -np.inf])
    values, order, descending, top = run(lambda x: [*es.Sort(x), es.Sort(x, descending=True)[1], es.TopKV2(x, 3)[1]], x)
    assert order.tolist() == [6, 5, 0, 3, 2, 1, 4]
    assert values.tobytes() == x[order].tobytes()
    assert descending.tolist() == [2, 0, 3, 5, 6, 1, 4]
    assert top.tolist() == [1, 4, 2]


def test_defaults_add_no_step_that_loses_a_sign():
    assert np.signbit(es.LeakyRelu(np.float32(-0.0), negative_slope=0.5))
    assert np.signbit(es.Elu(np.float32(-0.0)))
    assert es.Exp(np.float32(10), base=2) == 1024


def test_scalars_pass_through_shape_ops():
    x = np.float32(3)
    assert es.StridedSliceUpdate(x, 5, [0], [0], [1], new_axis_mask=1).tolist() == 5
    assert es.StridedSlice(x, [0], [0], [1], new_axis_mask=1).tolist() == [3]
    assert es.Pad(x, []).tolist() == es.Tile(x, []).tolist() == es.ReduceSum(x, []).tolist() == 3


def test_const_records_one_frozen_node():
    value = np.arange(3.0)
    graph = record(lambda: [es.Const(value=value), es.Constant(value=np.broadcast_to(value, (2, 3)))])
    value[:] = 9
    assert [node.type for node in graph.nodes] == ["Const", "Const"]
    assert graph.nodes[0].get_attr("value").tolist() == [0, 1, 2]


def test_log_softmax_keeps_the_logarithm_of_a_likely_class():
    (y,) = run(es.LogSoftmaxV2, np.float32([[0, -30, -np.inf], [2, 2, -np.inf]]))
    np.testing.assert_allclose(y, [[-np.exp(-30), -30, -np.inf], [-np.log(2), -np.log(2), -np.inf]], rtol=1e-6)


def test_a_grid_of_wild_coordinates_reads_within_the_image():
    image = np.float32([[[[1, 2], [3, 4]]]])
    grid = np.float32([[[[np.inf, -np.inf], [-1e30, 1e30], [np.nan, 0]]]])
    (y,) = run(lambda x, at: es.GridSampler2D(x, at, padding_mode="border"), image, grid)
    np.testing.assert_array_equal(y.ravel(), [2, 3, np.nan])


def _ones(x, axis):
    return np.ones(x.shape[axis], x.dtype), np.zeros(x.shape[axis], x.dtype)


def _spelt_out(x):
    centered = es.Sub(x, es.ReduceMean(x, [1, 2, 3], keep_dims=True))
    return centered / es.Sqrt(es.ReduceMean(centered * centered, [1, 2, 3], keep_dims=True) + 1e-12)


NORMS = {  # each with the axes that it standardises over
    "layer": (lambda x: es.LayerNormV4(x, x.shape[3:], epsilon=1e-12)[0], (3,)),
    "group": (lambda x: es.GroupNorm(x, *_ones(x, 1), num_groups=1, data_format="NCHW", eps=1e-12)[0], (1, 2, 3)),
    "instance": (lambda x: es.InstanceNorm(x, *_ones(x, 3), data_format="NHWC", epsilon=1e-12)[0], (1, 2)),
    "batch": (lambda x: es.BatchNorm(x, *_ones(x, 1), data_format="NCHW", epsilon=1e-12)[0], (0, 2, 3)),
    "spelt out": (_spelt_out, (1, 2, 3)),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("shape", [(2, 3, 5, 768), (1, 3, 211, 301)])
def test_normalisations_of_equal_values_and_far_from_zero(name, shape):
    function, axes = NORMS[name]
    compiled = ge.jit(function)
    for value in (30.1, -200.3, 1e-3, 7.7e12):
        np.testing.assert_array_equal(compiled(np.full(shape, value, np.float32)), 0)
    if name != "spelt out":
        np.testing.assert_array_equal(compiled(np.full(shape, 1e10 / 3)), 0)
    x = (np.random.default_rng(0).standard_normal(shape) + 3e5).astype(np.float32)
    exact = x.astype(np.float64) - x.mean(axes, np.float64, keepdims=True)
    # A mean that the graph itself holds in float32 is half an ulp out.
    tolerance = np.spacing(np.float32(3e5)) * 0.6 if name == "spelt out" else 2e-5
    np.testing.assert_allclose(compiled(x), exact / exact.std(axes, keepdims=True), atol=tolerance)


def test_a_window_far_beyond_the_image_is_not_padded_out():
    def pooled(x):
        settings = {
            "ksize": [1280] * 2,
            "strides": [1280] * 2,
            "pads": [0] * 4,
            "dilations": [1] * 2,
            "ceil_mode": True,
        }
        return es.AvgPoolND(x, **settings), es.MaxPoolND(x, **settings)[0]

    x = np.random.default_rng(0).standard_normal((2, 16, 7, 5), np.float32)
    for function in (ge.jit(pooled), ge.jit(pooled, dynamic={"x": {2: "h", 3: "w"}})):
        mean, greatest = function(x)
        np.testing.assert_allclose(mean, x.mean((2, 3), keepdims=True), atol=1e-6)
        np.testing.assert_array_equal(greatest, x.max((2, 3), keepdims=True))
    assert ge.jit(pooled).compile(x).memory_sizes()[0] <= 4 * x.nbytes

"""Edges of ONNX ops that random cases seldom reach, or that the oracles compute too roughly to judge."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import ge
from ge.errors import ArgumentError, BoundsError, DivisionByZeroError
from tests.frontends.onnx.models import check, is_one_compilation, op_types, parse
from tests.frontends.onnx.test_nn import compiled, interpreted, normal
from tests.ops.oracle import one_node, run_model

f16, f32, f64, i32, i64 = np.float16, np.float32, np.float64, np.int32, np.int64


def run(op_type, inputs, attrs=(), route=compiled, **options):
    return route(*one_node(op_type, inputs, dict(attrs), **options))[0]


def same_as_onnxruntime(op_type, inputs, attrs=(), route=compiled, **options):
    model, feeds = one_node(op_type, inputs, dict(attrs), **options)
    got, want = route(model, feeds)[0], run_model(model, feeds)[0]
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("constants", [[], [0, 1, 2]])
def test_a_float_range_is_counted_in_float64(constants):
    y = run("Range", [f32(0), f32(1), f32(0.01)], constants=constants)
    np.testing.assert_array_equal(y, (np.arange(101) * float(f32(0.01))).astype(f32), strict=True)


def test_a_float_range_over_a_size_stays_symbolic():
    model = parse("""g (float[n] x) => (float[m] y) <float zero = {0}, float one = {1}> {
        size = Size(x)
        limit = Cast<to = 1>(size)
        y = Range(zero, limit, one) }""")
    built = check(model, [normal(3)], [normal(8)])
    assert is_one_compilation(built) and not {"ReadSize", "Assert"} & op_types(built)


@pytest.mark.parametrize("constants", [[], [1]])
def test_an_odd_power_keeps_the_sign(constants):
    exponents = i64([2**24 + 1, 2**24 + 2, 2**53 + 1, -(2**63) + 1, -(2**63)])
    assert run("Pow", [f32([-1] * 5), exponents], constants=constants).tolist() == [-1, 1, -1, -1, 1]
    assert run("Pow", [i32([-1] * 5), exponents], constants=constants).tolist() == [-1, 1, -1, -1, 1]


def test_powers_as_in_onnxruntime():
    same_as_onnxruntime("Pow", [f32([-np.inf, -0.0, -1, 4]), f32(0.5)], constants=[1])
    same_as_onnxruntime("Pow", [f32([-1, 1 + 2**-23]), f64([2**24 + 1, 2**29 + 31])])
    same_as_onnxruntime("Pow", [i64([2, 1, -1, -1, -5]), i64([-1, -2, -3, -2, -1])])


def test_half_floats_are_rounded_once():
    assert run("Sum", [f16([60000]), f16([60000]), f16([-60000])]) == 60000
    assert run("Gemm", [f16([[400]]), f16([[400]])], {"alpha": 0.125}) == 20000
    assert run("ReduceSumSquare", [np.full(4096, 2**-13, f16)]) == 2**-14
    inputs = [f16([[[2048, 2048]]]), f16([[[1, 0]]]), f16([1, 1])]
    assert run("SkipLayerNormalization", inputs, domain="com.microsoft").tolist() == [[[1, -1]]]


@pytest.mark.parametrize(
    ("op_type", "formula"),
    [
        ("Sigmoid", lambda x: 1 / (1 + math.exp(-x))),
        ("Softplus", lambda x: math.log1p(math.exp(x))),
        ("Mish", lambda x: x * math.tanh(math.log1p(math.exp(x)))),
        ("Elu", math.expm1),
        ("Celu", math.expm1),
    ],
)
def test_tails_are_relatively_accurate(op_type, formula):
    x = f32([-1e-10, -1e-4, -10, -20, -80])
    np.testing.assert_allclose(run(op_type, [x]), list(map(formula, x.tolist())), rtol=1e-5)


@pytest.mark.parametrize("attrs", [{}, {"dilations": [2]}])
def test_a_nan_wins_every_window_that_holds_it(attrs):
    x, attrs = f32([[[np.nan, 1, 2, np.nan, -np.inf, -np.inf, -np.inf, -np.inf]]]), {"kernel_shape": [2], **attrs}
    gap = attrs.get("dilations", [1])[0]
    np.testing.assert_array_equal(run("MaxPool", [x], attrs), np.maximum(x[..., :-gap], x[..., gap:]))


@pytest.mark.parametrize("scale", [2.1, 0.7, 1 / 3, 1.3, 1025 / 1201])
def test_one_resizing_model_rounds_every_length_as_onnxruntime(scale):
    model = parse(f"""g (float[n] x) => (float[m] y) <float[1] scales = {{{scale}}}> {{
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales) }}""")
    check(model, *([np.arange(length, dtype=f32)] for length in (7, 90, 33, 1201)))


def test_halving_serves_every_length_with_one_compilation():
    model = parse("g (float[n] x) => (float[m] y) <float[1] scales = {0.5}> { y = Resize(x, , scales) }")
    assert is_one_compilation(check(model, [normal(7)], [normal(90)]))


def test_an_antialiased_infinity_reaches_only_the_pixels_that_weigh_it():
    x = np.zeros((1, 1, 1, 20), f32)
    x[..., 9] = np.inf
    attrs = {"mode": "linear", "antialias": 1}
    same_as_onnxruntime("Resize", [x, None, None, i64([1, 1, 1, 7])], attrs, constants=[3])


def test_a_grid_far_outside_reads_the_padding():
    x, grid = f32([[[[1, 2, 4]]]]), f32([[[[np.inf, 0], [-1e30, 0]]]])
    assert run("GridSample", [x, grid]).ravel().tolist() == [0, 0]
    assert run("GridSample", [x, grid], {"padding_mode": "border"}).ravel().tolist() == [4, 1]


NORMALIZATIONS = [
    ("LayerNormalization", [np.ones(7, f32)], {}, 1),
    ("InstanceNormalization", [f32([1]), f32([0])], {}, 1),
    ("GroupNormalization", [f32([1]), f32([0])], {"num_groups": 1}, 1),
    ("MeanVarianceNormalization", [], {"axes": [2]}, 1),
    ("BatchNormalization", [f32([1]), f32([0]), f32([0]), f32([1])], {"training_mode": 1}, 3),
    ("SkipLayerNormalization", [np.zeros((1, 1, 7), f32), np.ones(7, f32)], {}, 1),
]


@pytest.mark.parametrize(("op_type", "rest", "attrs", "count"), NORMALIZATIONS, ids=[c[0] for c in NORMALIZATIONS])
def test_normalizations_far_from_zero(op_type, rest, attrs, count):
    options = {"count": count, "domain": "com.microsoft" * op_type.startswith("Skip")}
    assert not run(op_type, [np.full((1, 1, 7), 1000.1, f32), *rest], attrs, **options).any()
    x = f32([[[3, -1, 0, 2, 5, 1, 1]]])
    np.testing.assert_allclose(run(op_type, [x + 2**23, *rest], attrs, **options), (x - x.mean()) / x.std(), atol=1e-4)


@pytest.mark.parametrize("op_type", ["RMSNormalization", "LayerNormalization", "SimplifiedLayerNormalization"])
def test_a_stash_type_of_double_holds_large_squares(op_type):
    y = run(op_type, [f32([[1e30, -1e30]]), f32([1, 2])], {"stash_type": TensorProto.DOUBLE}, interpreted)
    np.testing.assert_array_equal(y, f32([[1, -2]]), strict=True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "error", "message"),
    [
        ("Div", [i64([4, 2]), i64([2, 0])], DivisionByZeroError, "divided by zero"),
        ("Mod", [i32([4, 2]), i32(0)], DivisionByZeroError, "divided by zero"),
        ("Pow", [i64([0, 2]), i64(-1)], DivisionByZeroError, "negative power"),
        ("Range", [i64(0), i64(5), i64(0)], ArgumentError, "delta is zero"),
        ("Range", [f32(0), f32(np.inf), f32(1)], ArgumentError, "never ends"),
        ("ReverseSequence", [normal(3, 2), i64([-1, 2])], BoundsError, "sequence_lens"),
        ("RNN", [normal(3, 1, 2), normal(1, 2, 2), normal(1, 2, 2), None, i32([4])], BoundsError, "from 0 to 3"),
        ("Dropout", [normal(3), f32(1), np.array(True)], ArgumentError, "ratio"),
    ],
)
def test_run_time_errors(op_type, inputs, error, message):
    model, feeds = one_node(op_type, inputs, {})
    built = ge.compile(model)
    with pytest.raises(error, match=message):
        built.run(feeds)


def test_a_division_in_the_branch_not_taken_raises_nothing():
    model = parse("""g (int64 a, int64 b) => (int64 y) <int64 zero = {0}> {
        is_zero = Equal(b, zero)
        y = If(is_zero) <then_branch = t () => (int64 r) { r = Neg(a) },
                         else_branch = e () => (int64 q) { q = Div(a, b) }> }""")
    check(model, [i64(7), i64(0)], [i64(7), i64(2)])


def test_a_constant_divisor_needs_no_check():
    assert "Assert" not in op_types(ge.compile(one_node("Div", [i64([4, 2]), i64(2)], {}, constants=[1])[0]))


def test_a_division_by_an_empty_size_raises():
    built = check(parse("g (int64 a, float[n] x) => (int64 y) { n = Size(x)  y = Div(a, n) }"), [i64(7), normal(2)])
    with pytest.raises(DivisionByZeroError):
        built.run([i64(7), normal(0)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("Conv", [normal(1, 1, 5), normal(1, 1, 3)], {"auto_pad": "VALID", "pads": [1, 1]}, "auto_pad is VALID"),
        ("ConvTranspose", [normal(1, 1, 5), normal(1, 1, 3)], {"output_shape": [8]}, "cannot have size 8"),
        ("RNN", [normal(3, 1, 2), normal(1, 2, 2), normal(1, 2, 2)], {"hidden_size": 3}, "hidden_size"),
    ],
)
def test_contradictions_are_refused_as_in_onnxruntime(op_type, inputs, attrs, message):
    model, feeds = one_node(op_type, inputs, attrs)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_model(model, feeds)
    with pytest.raises(ge.GEError, match=message):
        interpreted(model, feeds)

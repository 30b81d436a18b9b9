import logging

import numpy as np
import pytest

import ge
from ge.errors import ArgumentError, DTypeError, ShapeError, TraceError
from ge.frontends import specializing
from tests.frontends.onnx.models import check, floats, is_one_compilation, op_types, parse

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] at0 = {0}, int64[1] at1 = {1},
    int64[1] minus = {-1}, int64[1] far = {9223372036854775807}, float half = {0.5}, float three = {3}>"""


def model_of(body, inputs="float[b,n] x", output="float[?,?] y"):
    return parse(f"g ({inputs}) => ({output}) {CONSTANTS} {{ s = Shape(x) n = Gather(s, at1) {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "h = Div(n, two) y = Slice(x, h, far, at1)",
        "y = Slice(x, minus, at0, at1, minus)",
        "t = Concat<axis=0>(n, minus) y = Reshape(x, t)",
        "t = Concat<axis=0>(at0, minus) y = Reshape(x, t)",
        "t = Concat<axis=0>(minus, n) e = Equal(t, minus) k = Shape(t) o = ConstantOfShape<value=int64[1]{1}>(k)"
        "w = Where(e, o, t) c = Slice(x, at0, at1, at1) y = Expand(c, w)",
        "m = Squeeze(n) r = Range(zero, m, one) f = Cast<to=1>(r) y = Add(x, f)",
        "m = Squeeze(n) f = Cast<to=1>(m) r = Range(half, f, three) y = Unsqueeze(r, at0)",
        "f = Cast<to=1>(s) h = Mul(f, half) g = Gather(h, at1) c = Floor(g) i = Cast<to=7>(c)y = Slice(x, at0, i, at1)",
        "f = Cast<to=1>(n) h = Div(f, three) c = Ceil(h) i = Cast<to=7>(c) y = Slice(x, at0, i, at1)",
        "q = Mul(n, n) f = Cast<to=1>(q) r = Sqrt(f) i = Cast<to=7>(r) t = Concat<axis=0>(i, minus) y = Reshape(x, t)",
        "r = Mod(n, two) p = Concat<axis=0>(at0, at0, at0, r) y = Pad(x, p)",
    ],
)
def test_shape_arithmetic_stays_symbolic(body):
    compiled = check(model_of(body), *([floats(*shape)] for shape in [(2, 7), (1, 1), (3, 12)]))
    assert is_one_compilation(compiled) and "ReadSize" not in op_types(compiled)


def test_inexact_float_arithmetic_is_left_to_run_time():
    body = "f = Cast<to=1>(n) k = Constant<value_float=0.7>() h = Mul(f, k) i = Cast<to=7>(h) y = Slice(x, at0, i, at1)"
    assert "ReadSize" in op_types(check(model_of(body), [floats(2, 10)], [floats(2, 9)], [floats(1, 30)]))


@pytest.mark.parametrize("bounds", ["at0, at1", "minus, far"])
def test_the_first_or_last_row_has_size_one_unless_there_is_none(bounds):
    compiled = check(model_of(f"y = Slice(x, {bounds}, at1)"), [floats(2, 5)], [floats(2, 0)])
    assert compiled.outputs[0].shape == ("b", 1)


def test_a_symbolic_zero_in_a_reshape_copies_a_size():
    model = model_of("y = Reshape(z, n)", "float[b,n] x, float[m] z", "float[?] y")
    check(model, [floats(1, 3), floats(3)], [floats(1, 0), floats(3)])


@pytest.mark.parametrize(
    "body",
    [
        "m = Squeeze(k) r = Range(one, m, two) f = Cast<to=1>(r) y = Unsqueeze(f, at0)",
        "t = Concat<axis=0>(k, n) y = ConstantOfShape(t)",
        "t = Concat<axis=0>(k, at1) y = Tile(x, t)",
        "t = Concat<axis=0>(k, at1) r = Slice(x, at0, at1) y = Expand(r, t)",
        "y, i = TopK(x, k)",
        "j = Neg(k) y = Slice(x, j, far, at1)",
        "y = Slice(x, k, at0, at1, minus)",
        "t = Concat<axis=0>(k, minus) y = Reshape(x, t)",
        "j = Neg(k) c = Max(j, minus) t = Concat<axis=0>(k, c) y = Reshape(x, t)",
        "c = Greater(lengths, two) y = Compress<axis=1>(x, c)",
    ],
)
def test_sizes_from_data_are_read_at_run_time(body):
    model = model_of(f"k = ReduceMax(lengths) {body}", "float[b,n] x, int64[3] lengths")
    calls = ([floats(2, 6), np.int64(lengths)] for lengths in ([1, 4, 3], [2, 0, 1], [1, 1, 1]))
    assert is_one_compilation(check(model, *calls))


def test_an_output_may_be_reshaped_to_sizes_that_are_read_after_it_is_computed():
    body = "p = MatMul(x, x) k = ReduceMax(lengths) t = Concat<axis=0>(k, minus) y = Reshape(p, t)"
    check(model_of(body, "float[n,n] x, int64[3] lengths"), *([floats(6, 6), np.int64([1, k, 1])] for k in (4, 9)))


def test_a_negative_size_from_data_is_an_error():
    compiled = ge.compile(parse("g (int64[1] k) => (float[?] y) { y = ConstantOfShape(k) }"))
    with pytest.raises(ShapeError, match="cannot be -2"):
        compiled.run([[-2]])


SETTINGS = """g (float[n,6] x, int64[2] shape, int64[1] axes) => (float[?] y) {
    r = Reshape(x, shape) y = ReduceSum<keepdims=0>(r, axes) }"""


def test_settings_given_as_inputs_are_specialised_on(caplog, monkeypatch):
    monkeypatch.setattr(specializing, "MAX_VARIANTS", 2)
    calls = [[floats(n, 6), np.int64([-1, k]), np.int64([axis])] for n, k, axis in [(2, 3, 0), (5, 3, 0), (2, 4, 1)]]
    compiled = check(parse(SETTINGS), *calls, [floats(1, 6), np.int64([0, 6]), np.int64([1])])
    assert isinstance(compiled, ge.Model) and compiled.specialized_on == ("shape", "axes")
    assert [spec.name for spec in compiled.inputs] == ["x", "shape", "axes"] and len(compiled.specializations) == 2
    monkeypatch.setattr(specializing.log, "propagate", True)
    with caplog.at_level(logging.INFO, specializing.log.name):
        assert compiled.variant_for(calls[0]) is compiled.variant_for(calls[1])
    assert "specialising g on {'shape': [-1, 3], 'axes': [0]}" in caplog.text


def test_a_specialising_model_checks_its_inputs():
    compiled = ge.compile(parse(SETTINGS))
    with pytest.raises(ArgumentError, match="axes"):
        compiled.run({"x": floats(1, 6), "shape": [2, 3]})
    with pytest.raises(DTypeError):
        compiled.run([floats(1, 6), floats(2), [0]])
    with pytest.raises(ShapeError, match="node r"):
        compiled.run([floats(1, 6), [4, 4], [0]])


def test_a_sequence_as_long_as_a_symbolic_size_is_specialised_on_that_size():
    model = model_of("q = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=0>(q)")
    compiled = check(model, [floats(2, 3)], [floats(4, 3)], [floats(2, 2)])
    assert (compiled.specialized_on, compiled.specialized_sizes, len(compiled.specializations)) == ((), ("n",), 2)


@pytest.mark.parametrize("data", ["float[2]", "int64[100]"])
def test_data_is_never_specialised_on(data):
    model = model_of("a = ArgMax(z) y = ReduceSum(x, a)", f"float[b,n] x, {data} z")
    with pytest.raises(TraceError, match=r"depend on data\n.*node y \(ReduceSum\)"):
        ge.compile(model)

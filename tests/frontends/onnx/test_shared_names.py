"""Exporters give one name to axes that need not be equal."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import ge
from ge.errors import ShapeError


def parse(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> shared {signature} {{ {body} }}')


def test_the_axes_of_one_input_may_differ():
    model = ge.compile(parse("(float[size, size] x) => (float[size, size] y)", "y = Transpose(x)"))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(model.run([x])[0], x.T)


def test_gears_may_give_them_different_sizes():
    proto = parse("(float[n] a, float[n] b) => (float[m] y)", "y = Concat<axis = 0>(a, b)")
    model = ge.compile(proto, input_shape="a:-1;b:-1", dynamic_dims="2,2;3,1")
    np.testing.assert_array_equal(model.run([np.float32([1, 2, 3]), np.float32([4])])[0], [1, 2, 3, 4])


@pytest.mark.parametrize("options", [{}, {"input_shape": "a:-1,2;b:-1,2"}])
@pytest.mark.parametrize("body", ["y = Concat<axis = 0>(a, b)", "y = Gemm<transB = 1>(a, b)"])
def test_the_axes_of_two_inputs_may_differ(body, options):
    proto = parse("(float[n, 2] a, float[n, 2] b) => (float[m, k] y)", body)
    model, session = ge.compile(proto, **options), onnxruntime.InferenceSession(proto.SerializeToString())
    for rows in [(2, 3), (3, 3), (1, 4), (0, 2)]:
        feed = {name: np.arange(2 * n, dtype=np.float32).reshape(n, 2) for name, n in zip("ab", rows, strict=True)}
        np.testing.assert_array_equal(model.run(feed), session.run(None, feed))


def test_but_only_as_far_as_the_ops_allow():
    model = ge.compile(parse("(float[n] a, float[n] b) => (float[n] y)", "y = Sub(a, b)"))
    for a, b in [([1], [1, 2, 3]), ([1, 2], [5]), ([1], [2, 4])]:
        np.testing.assert_array_equal(model.run([a, b])[0], np.subtract(a, b))
    with pytest.raises(ShapeError, match="n is 2 in input a, but 3 in input b"):
        model.run([[1, 2], [1, 2, 3]])

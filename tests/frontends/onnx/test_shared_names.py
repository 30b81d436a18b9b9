"""Exporters give one name to axes that need not be equal."""

import numpy as np
import onnx.parser

import ge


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

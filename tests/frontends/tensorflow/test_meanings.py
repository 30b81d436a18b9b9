"""TensorFlow's meaning at the edges, without TensorFlow. The expected values are those of TensorFlow 2.22."""

import numpy as np
import pytest

import ge
from ge.errors import (
    ArgumentError,
    BoundsError,
    DivisionByZeroError,
    FailedAssertionError,
    ShapeError,
    UnsupportedError,
)
from ge.es_api import es_all as es
from tests.frontends.tensorflow.test_files import node, placeholder, write  # noqa: F401

F32, I32, NAN, INF = np.float32, np.int32, np.nan, np.inf
LEAST = np.finfo(F32).min
TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "bool": "DT_BOOL"}
POOL = {"ksize": "list { i: [1, 1, 2, 1] }", "strides": "list { i: [1, 1, 2, 1] }", "padding": 's: "VALID"'}
IGNORE = {"bad_indices_policy": 's: "IGNORE"'}


def operand(name, x):
    """An array is an input, and anything else an int32 constant."""
    shape = " ".join(f"dim {{ size: {size} }}" for size in np.shape(x))
    if isinstance(x, np.ndarray | np.generic):
        return placeholder(name, TYPES[x.dtype.name], shape)
    values = np.ravel(x).tolist()
    return node(name, "Const", value=f"tensor {{ dtype: DT_INT32 tensor_shape {{ {shape} }} int_val: {values} }}")


@pytest.fixture
def run(write):  # noqa: F811
    def run(op, inputs, attributes):
        named = {f"x{k}": x for k, x in enumerate(inputs)}
        model = ge.compile(write(*map(operand, named, inputs), node("y", op, *named, **attributes)))
        return model.run({spec.name: named[spec.name] for spec in model.inputs})[0]

    return run


def row(*values):
    return F32(values).reshape(1, 1, -1, 1)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("ArgMax", [F32([[1, NAN, 3], [NAN, -INF, -INF]]), 1], {}, [2, 0]),
        ("ArgMin", [F32([NAN, 1, 0]), 0], {}, 2),
        ("MaxPool", [row(NAN, 1, 2, NAN, NAN, -INF)], POOL, row(1, 2, LEAST)),
        ("FloorDiv", [F32([1, 6, INF]), F32([0.1, 0.2, 2])], {}, [10, 30, INF]),
        ("ClipByValue", [F32([0, 5, 3]), F32([2, 2, NAN]), F32([-1, -1, NAN])], {}, [2, 2, 3]),
        ("Cast", [F32([1.007, NAN])], {"DstT": "type: DT_BFLOAT16", "Truncate": "b: true"}, [1, NAN]),
        ("FakeQuantWithMinMaxArgs", [F32([-1.2, 2])], {}, F32([-25, 43]) * (F32(12) / F32(255))),
        ("ResizeNearestNeighbor", [row(0, 1), [1, 82]], {}, row(*[0] * 42, *[1] * 40)),
        ("ResizeBilinear", [row(1, NAN, 3, 5), [1, 8]], {}, row(1, NAN, NAN, NAN, 3, 4, 5, 5)),
        ("Unique", [F32([NAN, 0, NAN, -0.0])], {}, [NAN, 0, NAN]),
        ("TensorScatterMax", [F32([1, NAN]), I32([[0], [1]]), F32([NAN, 2])], {}, [1, NAN]),
        ("TensorScatterUpdate", [F32([1, 2]), I32([[-1], [0], [2]]), F32([7, 8, 9])], IGNORE, [8, 2]),
        ("GatherNd", [F32([1, 2]), I32([[-1], [1], [2]])], IGNORE, [0, 2, 0]),
        ("NotEqual", [F32([1, 2]), F32([1, 2, 3])], {"incompatible_shape_error": "b: false"}, True),
        ("Reshape", [F32([1, 2, 3, 4]), I32([-1, 2])], {}, [[1, 2], [3, 4]]),
        ("StridedSlice", [F32([1, 2]), I32([-3]), [0], [-1]], {"end_mask": "i: 1"}, []),
    ],
)
def test_a_value(run, op, inputs, attributes, expected):
    result = run(op, inputs, attributes)
    assert result.shape == np.shape(expected)
    np.testing.assert_array_equal(result.astype(float), np.asarray(expected).astype(float))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "error", "message"),
    [
        ("FloorMod", [I32([1, 2]), I32([1, 0])], {}, DivisionByZeroError, "by zero"),
        ("CheckNumerics", [F32([1, INF])], {"message": 's: "{x}"'}, FailedAssertionError, "{x}: a tensor holds"),
        ("EnsureShape", [F32([1, 2])], {"shape": "shape { dim { size: 3 } }"}, ShapeError, r"must be \[3\]"),
        ("TensorScatterAdd", [F32([1, 2]), I32([[-1]]), F32([1])], {}, BoundsError, "negative"),
        ("UnsortedSegmentSum", [F32([1, 2]), I32([0, 2]), 2], {}, BoundsError, "num_segments"),
        ("TensorListSetItem", [F32([1, 2]), I32(-1), F32(3)], {}, BoundsError, "-1"),
        ("Range", [I32(5), I32(0), I32(1)], {}, ArgumentError, "leads away"),
        ("Exp", [F32([1])], {"base": "f: 2"}, UnsupportedError, "Exp: ge does not know its attribute base"),
        ("Neg", [F32([1])], {"Tout": "type: DT_HALF"}, UnsupportedError, "attribute Tout"),
        ("LeakyRelu", [F32([1])], {"alpha": 'placeholder: "slope"'}, UnsupportedError, "function's slope"),
    ],
)
def test_an_error(run, op, inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        run(op, inputs, attributes)


def test_an_assertion_that_only_control_inputs_reach_in_a_branch_of_a_saved_model(write, tmp_path):  # noqa: F811
    path = write(
        *(operand(name, np.True_) for name in ("is_checked", "holds")),
        node("text", "Const", value='tensor { dtype: DT_STRING string_val: "too {big}" }'),
        node("switch", "Switch", "holds", "is_checked"),
        node("check", "Assert", "switch:1", "text", summarize="i: 3"),
        node("group", "NoOp", "^check"),
        node("checked", "Identity", "switch:1", "^group"),
        node("merge", "Merge", "switch:0", "checked"),
        node("y", "LogicalNot", "holds", "^merge"),
    )
    ge.compile(path).save(tmp_path / "net.om")
    model = ge.load(tmp_path / "net.om")
    assert model.run([np.False_, np.False_])[0] and not model.run([np.True_, np.True_])[0]
    with pytest.raises(FailedAssertionError, match=r"too \{big}"):
        model.run([np.True_, np.False_])


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), (3, 1, 2), (3, 4, 6), (4, 2, 3)])
def test_a_nan_reaches_only_its_own_outputs_of_a_transposed_convolution(taps, stride, dilation):
    x, weights = F32([1, 2, NAN, 4, INF, 6]), np.arange(1, taps + 1, dtype=F32)
    expected = np.zeros(5 * stride + (taps - 1) * dilation + 1, F32)
    for tap, weight in enumerate(weights):
        expected[tap * dilation :: stride][:6] += x * weight
    sliding = {"strides": [1, 1, stride, 1], "dilations": [1, 1, dilation, 1], "pads": [0, 0, 1, 0]}
    transposed = ge.jit(lambda a, w: es.Conv2DTranspose([0] * 4, a, w, **sliding))
    np.testing.assert_array_equal(transposed(row(*x), weights.reshape(1, -1, 1, 1)).ravel(), expected[1:])

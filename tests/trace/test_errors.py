"""Bad input gives a short GEError that is also the matching builtin, with the user's line and a remedy."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from tests.model.checks import floats

TABLE = floats(5, 3)


def assert_helpful(caught, function):
    error, text = caught.value, str(caught.value)
    assert isinstance(error, ge.GEError)
    assert f"test_errors.py:{function.__code__.co_firstlineno} " in text
    assert error.remedy
    assert error.remedy in text
    assert len(text) < 400


@pytest.mark.parametrize(
    ("function", "builtin", "message"),
    [
        (lambda x, i: x + x.T, ValueError, r"\[2, ?3\].*\[3, ?2\]"),
        (lambda x, i: x @ x, ValueError, "MatMul"),
        (lambda x, i: x.reshape(4, -1), ValueError, "Reshape"),
        (lambda x, i: x.sum(2), ValueError, "axis"),
        (lambda x, i: x[:0].max(), ValueError, "empty|no elements"),
        (lambda x, i: x & x, TypeError, "f32|float32"),
        (lambda x, i: es.Add(x[0], i), TypeError, "Add"),
        (lambda x, i: x[x[0]], IndexError, "f32|float32"),
        (lambda x, i: x.astype("M8[s]"), TypeError, "M8"),
        (lambda x, i: [k for k in range(99) if x.sum() > k], TypeError, "ge.cond"),
        (lambda x, i: x.ctypes, NotImplementedError, "ctypes"),
        (lambda x, i: TABLE[i], IndexError, "7"),
        (lambda x, i: [1, 2][np.argmax(x[0, :2])], TypeError, "Index an array"),
        (lambda x, i: np.broadcast_to(x, (2, 2, 3)).fill(0), ValueError, "read-only"),
        (lambda x, i: x[2], IndexError, "2"),
        (lambda x, i: x[i], IndexError, "7"),
        (lambda x, i: ge.cond(x > 0, lambda: x, lambda: x), ValueError, "shape|one element|scalar"),
        (lambda x, i: ge.cond(i[0] > 0, lambda: x, lambda: x.T), ValueError, "branch"),
        (lambda x, i: ge.cond(i[0] > 0, lambda: x[0], lambda: i), TypeError, "branch"),
        (lambda x, i: ge.cond(i[0] > 0, lambda: x, lambda: [x]), TypeError, "nested"),
        (lambda x, i: ge.while_loop(lambda s: s[0, 0] > 0, lambda s: s[1:], x), ValueError, r"\[1, ?3\]"),
        (lambda x, i: ge.while_loop(lambda s: s[0] > 0, lambda s: s / 2, i), TypeError, "f64|float64"),
        (lambda x, i: ge.scan(lambda c, row: c, x, i), TypeError, "pair"),
        (lambda x, i: ge.scan(lambda c, row: (c, c), 0, (x, i)), ValueError, "2.*3|3.*2"),
        (lambda x, i: ge.scan(lambda c, row: (c, c), 0), TypeError, "length"),
    ],
)
def test_a_mistake_in_the_function(function, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        ge.jit(function)(floats(2, 3), np.int32([0, 7, 1]))
    assert_helpful(caught, function)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x.max(), "empty|no elements"), (lambda x: x[3], "3"), (lambda x: x[1:].reshape(3, -1), "Reshape")],
)
def test_a_symbolic_size_that_turns_out_wrong(function, message):
    compiled = ge.jit(function, dynamic={"x": {0: "n"}})
    compiled(floats(4))
    with pytest.raises((ValueError, IndexError), match=message) as caught:
        compiled(floats(2 if message == "Reshape" else 0))
    assert_helpful(caught, function)


def add(x, y=1):
    return x + y


@pytest.mark.parametrize(
    ("mistake", "builtin", "message"),
    [
        (lambda: ge.jit(lambda x, y: x + y)(np.ones(2), np.ones(2, "m8[s]")), TypeError, "timedelta64"),
        (lambda: ge.jit(add)(np.ma.masked_array([1.0], [True])), TypeError, "MaskedArray"),
        (lambda: ge.jit(lambda x: "text").compile(1), TypeError, "str"),
        (lambda: ge.jit(3), TypeError, "function"),
        (lambda: ge.jit(add, static_argnums=2), ValueError, "argument number 2"),
        (lambda: ge.jit(add, static_argnames="z"), ValueError, "'z'"),
        (lambda: ge.jit(add, static_argnums=0, donate_argnums=0), ValueError, "static"),
        (lambda: ge.jit(add, static_argnum=0), TypeError, "Did you mean static_argnums"),
        (lambda: ge.jit(add, dynamic={"z": {0: "n"}}), ValueError, "'z'"),
        (lambda: ge.jit(add, dynamic={"x": [0]}), ValueError, "malformed"),
        (lambda: ge.jit(add, dynamic={"x": {1: "n"}})(floats(2)), ValueError, "no axis 1"),
        (lambda: ge.jit(add, dynamic={"x": {0: "n"}, "y": {0: "n"}})(floats(2), floats(3)), ValueError, "n is 2"),
    ],
)
def test_a_mistake_in_the_call(mistake, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        mistake()
    assert_helpful(caught, mistake)


def test_the_users_own_exception_passes_through():
    with pytest.raises(KeyError, match="missing"):
        ge.jit(lambda d: d["missing"])({"x": 1})

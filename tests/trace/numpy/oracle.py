"""Comparing traced NumPy code with the same code on plain arrays."""

import ast
import copy
import math
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import ge.trace.numpy  # noqa: F401
from ge.graph import dtypes
from ge.ops.core.interpreter import interpret
from ge.ops.core.operands import leaves
from ge.ops.core.tensor import Tensor
from tests.marks import heavy
from tests.tracing import record, run

NAMES = {"np": np, "math": math, "copy": copy, "special": scipy.special, "bf16": ml_dtypes.bfloat16}
DTYPES = sorted(dtypes.REAL, key=str)
TOLERANCES = {dtypes.BF16: 2e-2, dtypes.F16: 3e-3, dtypes.F32: 2e-5, dtypes.F64: 1e-12}

_random = np.random.default_rng(0)
ARRAYS = {
    "x": _random.normal(size=(3, 4)).astype(np.float32),
    "y": _random.normal(size=(3, 4)).astype(np.float32),
    "w": _random.normal(size=(4, 5)).astype(np.float32),
    "q": _random.normal(size=(4, 4)).astype(np.float32),
    "t": _random.normal(size=(2, 3, 4)).astype(np.float32),
    "u": _random.normal(size=(2, 3, 4, 5)),
    "v": _random.normal(size=4),
    "h": _random.normal(size=(3, 4)).astype(np.float16),
    "s": np.float32(1.5),
    "odd": np.array([[np.nan, 1, -0.0, np.inf], [2, -np.inf, 0, -3], [np.nan] * 4], np.float32),
    "k": _random.integers(-9, 9, (3, 4)).astype(np.int8),
    "i": np.array([2, 0, -1, 2]),
    "j": np.array([[1], [-2]], np.int32),
    "p": np.int64(1),
    "m": np.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]], bool),
    "e": np.zeros((0, 4), np.float32),
}


def as_function(source):
    """The function that `source` spells, and its arguments. What follows the last `;` is the result."""
    *statements, result = source.split("; ")
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    names = [name for name in ARRAYS if name in used]
    scope = dict(NAMES)
    exec("\n    ".join([f"def case({', '.join(names)}):", *statements, f"return {result}"]), scope)
    return scope["case"], names


def on_arrays(function, arrays):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return [np.asarray(item) for item in leaves(function(*(array.copy() for array in arrays)))]


def _flattened(function):
    """Python numbers come back as NumPy would convert them."""
    return lambda *inputs: [np.asarray(item, like=inputs[0]) for item in leaves(function(*inputs))]


def interpreted(function, *arrays, symbolic=False):
    arrays = [np.asarray(array) for array in arrays]
    return interpret(record(function, *arrays, symbolic=symbolic), arrays)


def assert_same(actual, expected, label="", zero_signs=True):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype not in dtypes.FLOATS:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    tolerance = TOLERANCES[expected.dtype]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance / 10, err_msg=label)
    zeros = (actual == 0) & (expected == 0) & zero_signs
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), err_msg=f"signs: {label}")


def check(function, *arrays, symbolic=False, runner=run, label="", zero_signs=True):
    expected = on_arrays(function, arrays)
    actual = runner(_flattened(function), *arrays, symbolic=symbolic)
    assert len(actual) == len(expected), label
    for place, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert_same(ours, theirs, f"{label} result {place}", zero_signs)


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def table(text):
    """Parametrises a test over the lines of `text`."""
    lines = _lines(text)
    return pytest.mark.parametrize("source", lines, ids=[line[:40] for line in lines])


def table_of_runners(text):
    """Each line of `text` is interpreted, and compiled too, which is heavy for all but one in six."""
    cases = []
    for position, line in enumerate(_lines(text)):
        cases.append(pytest.param(line, interpreted, id=f"interpreted {line[:40]}"))
        cases.append((pytest.param if position % 6 == 1 else heavy)(line, run, id=f"compiled {line[:40]}"))
    return pytest.mark.parametrize(("source", "runner"), cases)


def check_source(source, runner=run, **options):
    """Symbolic sizes go through `runner`. Static ones, which are a special case of them, are interpreted."""
    function, names = as_function(source)
    arrays = [ARRAYS[name] for name in names]
    check(function, *arrays, runner=interpreted, **options)
    check(function, *arrays, symbolic=True, runner=runner, **options)


def trace_source(source, symbolic=False):
    function, names = as_function(source)
    return record(_flattened(function), *(np.asarray(ARRAYS[name]) for name in names), symbolic=symbolic)


def run_source(source, symbolic=False):
    function, names = as_function(source)
    return run(_flattened(function), *(ARRAYS[name] for name in names), symbolic=symbolic)


def weak(x):
    """A 0-d argument as the Python number that it holds."""
    return Tensor(x.scope, x.value, weak=True) if isinstance(x, Tensor) else x.item()

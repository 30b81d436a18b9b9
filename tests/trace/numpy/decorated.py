"""Comparing a line of NumPy under `ge.jit` with the same line without: types, values, layouts and errors."""

import ast
import linecache
import re
import warnings

import numpy as np
import pytest
import scipy

import ge


def function_of(source, names):
    """A function that has a source, as `ge.jit` needs. What follows the last `;` is its result."""
    *statements, result = source.split("; ")
    text = "\n    ".join([f"def case({', '.join(names)}):", *statements, f"return {result}\n"])
    file = f"<{source}>"
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    exec(compile(text, file, "exec"), scope := {"np": np, "scipy": scipy})
    return scope["case"]


def ranked_axes(x):
    return sorted((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=lambda axis: -abs(x.strides[axis]))


def assert_same(ours, theirs, where):
    assert type(ours) is type(theirs), f"{where} is a {type(ours)}, not a {type(theirs)}"
    if isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{position}]")
    elif isinstance(theirs, np.ndarray | np.inexact | float | complex) and np.asarray(theirs).dtype.kind in "fc":
        margin = np.finfo(np.asarray(theirs).dtype).eps ** 0.6
        np.testing.assert_allclose(ours, theirs, margin, margin, err_msg=where, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, where, strict=True)
    if isinstance(theirs, np.ndarray) and theirs.size and 0 not in theirs.strides:
        assert ranked_axes(ours) == ranked_axes(theirs), f"{where} has strides {ours.strides}, not {theirs.strides}"


def _names(source, arrays):
    return [name for name in arrays if re.search(rf'(?<![."])\b{name}\b', source)]


def check(source, *calls):
    """Each of `calls` has the arrays that `source` may name. Gives the decorated function."""
    names = _names(source, calls[0])
    jitted = ge.jit(plain := function_of(source, names))
    for number, arrays in enumerate(calls):
        with warnings.catch_warnings(action="ignore"):
            assert_same(jitted(*map(arrays.get, names)), plain(*map(arrays.get, names)), f"call {number}, result")
    return jitted


def check_each(source, *calls):
    """As `check`, for a tuple of results. Those that NumPy refuses are tried one by one, and must be refused too."""
    statements, separator, results = source.rpartition("; ")
    taken = []
    for result in map(ast.unparse, ast.parse(f"[{results}]", mode="eval").body.elts):
        names = _names(line := statements + separator + result, calls[0])
        plain, arguments = function_of(line, names), [calls[0][name] for name in names]
        with warnings.catch_warnings(action="ignore"):
            try:
                plain(*arguments)
                taken.append(result)
            except (TypeError, ValueError) as error:
                with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
                    ge.jit(plain)(*arguments)
    if taken:
        check(statements + separator + ", ".join(taken), *calls)

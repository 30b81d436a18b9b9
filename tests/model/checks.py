"""Compare compiled results with NumPy's, and look at what was compiled."""

import numpy as np
import optree

import ge


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def whole(*shape, seed=0):
    """Small whole float32s, whose sums and products are exact in any order."""
    return np.rint(2 * floats(*shape, seed=seed)) + 0


def assert_same(actual, expected, tolerance=0.0):
    """The same nesting, shapes, dtypes and NaNs; and without a tolerance, the same signs of zero."""
    (leaves, structure), (wanted, nesting) = optree.tree_flatten(actual), optree.tree_flatten(expected)
    assert structure == nesting
    for a, b in zip(map(np.asarray, leaves), map(np.asarray, wanted), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if tolerance:
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        elif a.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
        else:
            a, b = a.astype(np.float64), b.astype(np.float64)
            np.testing.assert_array_equal(a, b)
            np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[a == 0]), "signs of zero differ")


def check(function, *arguments, tolerance=0.0, **options):
    """The result of `function` when compiled, which must be that of the plain function."""
    with np.errstate(all="ignore"):
        expected = optree.tree_map(np.array, function(*arguments))
    result = ge.jit(function, **options)(*arguments)
    assert_same(result, expected, tolerance)
    return result


def report(function, *arguments, **options):
    return ge.jit(function, **options).compile(*arguments).report()


def units(function, *arguments, **options):
    return host_units(ge.jit(function, **options).compile(*arguments))


def host_units(model):
    """Of the kernels that this machine runs, which need not be the chip's tasks."""
    return [task.unit for task in model.program.tasks if task.unit]

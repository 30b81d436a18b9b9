"""The integer algebra, against brute force."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ge.graph import dims, index_maps
from ge.graph.dims import Symbol

n, m = Symbol("n"), Symbol("m")
i, j, k = Symbol("i", 6), Symbol("j", 4), Symbol("k", n)

BINARY = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "//": (dims.floordiv, operator.floordiv),
    "%": (dims.mod, operator.mod),
}
leaves = st.one_of(st.integers(-4, 12), st.sampled_from([n, m, i, j, k]))
divisors = st.sampled_from([2, 3, 4, 8, 12, -2, -3, n, m, (("*", n, 2)), ("+", n, 1), ("*", n, m), ("-", m, 7)])
trees = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)
    ),
    max_leaves=7,
)
POINTS = [
    {"n": a, "m": b, "i": c, "j": d, "k": e}
    for a, b, c, d in itertools.product([0, 1, 2, 5], [0, 1, 4], [0, 3, 5], [0, 1, 3])
    for e in {0, a // 2, max(a - 1, 0)}
]


def compute(tree, values=None):
    if isinstance(tree, tuple):
        return BINARY[tree[0]][values is not None](compute(tree[1], values), compute(tree[2], values))
    return values[tree.name] if values is not None and isinstance(tree, Symbol) else tree


def mentions(tree, symbol):
    return any(mentions(part, symbol) for part in tree[1:]) if isinstance(tree, tuple) else tree == symbol


@settings(max_examples=600)
@given(trees)
def test_simplified_expressions_and_their_proofs_hold_everywhere(tree):
    expression = compute(tree)
    rejoined, is_nonnegative = dims.rejoin(expression), dims.is_nonnegative(expression)
    for point in POINTS:
        if point["n"] == 0 and mentions(tree, k):
            continue
        try:
            expected = compute(tree, point)
        except ZeroDivisionError:
            continue
        assert dims.evaluate(expression, point) == dims.evaluate(rejoined, point) == expected
        assert expected >= 0 or not is_nonnegative


@pytest.mark.parametrize(
    ("expression", "simplest"),
    [
        ((n + 1) * (n - 1), n * n - 1),
        ((n * m * 6) // (m * 2), 3 * n),
        ((i * 4 + j) // 4, i),
        ((i * 4 + j) % 4, j),
        ((i * 4 + j) // 8, i // 2),
        ((i * n + k) // n, i),
        ((i * (n + 1) + k) % (n + 1), k),
        (n // 2 // 3, n // 6),
        (dims.minimum(n, n + m), n),
        (dims.maximum(dims.minimum(n, 5), 0), dims.minimum(n, 5)),
        (dims.minimum(n // 2, n), n // 2),
    ],
)
def test_simplest_forms(expression, simplest):
    assert expression == simplest


@pytest.mark.parametrize("shape", [(2, 3, 4), (m, n, 8), (3, 1, n, m), (n + 1, m + 2)])
def test_an_offset_survives_the_round_trip_through_an_index(shape):
    offset = Symbol("offset", dims.product(shape))
    assert dims.flatten(dims.unflatten(offset, shape), shape) == offset


def test_stride_is_none_where_steps_are_uneven():
    assert dims.stride(i * n * 3 + j, i) == 3 * n
    assert dims.stride(j, i) == 0
    assert dims.stride(i // 2, i) is None
    assert dims.stride(i * i, i) is None


def test_a_name_that_looks_like_an_expression_stays_a_name():
    assert Symbol("m + n") != m + n


def test_index_maps_pick_what_numpy_picks():
    x, (a, b) = np.arange(24).reshape(4, 6), index_maps.AXIS[:2]
    np.testing.assert_array_equal(index_maps.take(x, (3 - b, 2 * a + 1), (3, 4)), x[::-1, 1::2].T)
    np.testing.assert_array_equal(index_maps.take(x, (a % 4, b // 2), (8, 12)), np.tile(x, (2, 1)).repeat(2, 1))

"""What ops expand into, where that decides their speed."""

import numpy as np

from ge.es_api import es_all as es
from ge.graph import dims
from ge.graph.dtypes import F16, F32, I32
from ge.ops.core.interpreter import lower
from tests.tracing import record


def nodes(op_type, function, *arrays):
    return [node for node in lower(record(function, *arrays)).nodes if node.type == op_type]


def test_einsum_multiplies_the_cheapest_pair_first():
    square, vector = np.ones((32, 32)), np.ones(32)
    products = nodes("matmul", lambda *x: es.Einsum(x, equation="ij,jk,k->i"), square, square, vector)
    assert [dims.product(node.outputs[0].type.shape) for node in products] == [32, 32]


def test_half_floats_are_converted_once_each_way():
    casts = nodes("cast", lambda x: es.GeluV2(x, approximate="tanh"), np.ones(4, F16))
    assert [node.outputs[0].type.dtype for node in casts] == [F32, F16]


def test_a_window_has_scalar_offsets():
    arrays = np.ones((8, 8)), np.ones((2, 8)), np.int32([1, 0])
    (scatter,) = nodes("scatter", es.DynamicUpdateSlice, *arrays)
    assert [offset.type.shape for offset in scatter.operands[2]] == [(), ()]


def test_indices_are_checked_before_they_are_broadcast():
    (check,) = nodes("check", es.Gather, np.ones((8, 64)), np.int32([1, 0, 2]))
    assert check.outputs[0].type.shape == (3,)


def test_argmax_counts_in_int32():
    (iota,) = nodes("iota", lambda x: es.ArgMaxV2(x, 0), np.ones(100, F32))
    assert iota.outputs[0].type.dtype == I32

"""Each rule fires, declines its near misses, and keeps NumPy's values."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import interpret, lower
from ge.passes.engine.matching import Pattern
from ge.passes.engine.rewriting import rewrite, rule
from ge.passes.simplify.builtin import simplify
from tests.tracing import record

FLOATS = np.array([[0.0, -0.0, 1.5], [np.inf, np.nan, -2049.0]], np.float32)
WIDE = np.hstack([FLOATS, np.arange(26, dtype=np.float32).reshape(2, 13)])
INTS = np.array([[0, -1, 7], [100, -128, 127]], np.int8)
TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)

CASES = {
    "times one": (lambda x: 1 * x / 1, FLOATS, []),
    "times a broadcast one": (lambda x: x * np.ones_like(x), FLOATS, []),
    "times a vector of one one": (lambda x: x * np.float32([1]), FLOATS, []),
    "times nearly one": (lambda x: x * 0.999995, FLOATS, ["mul"]),
    "minus zero": (lambda x: x - 0.0, FLOATS, []),
    "minus negative zero": (lambda x: x - -0.0, FLOATS, ["sub"]),
    "plus negative zero": (lambda x: x + -0.0, FLOATS, []),
    "plus zero": (lambda x: x + 0.0, FLOATS, ["add"]),
    "integer plus zero": (lambda x: x + 0, INTS, []),
    "times zero": (lambda x: x * 0, FLOATS, ["mul"]),
    "two negations": (lambda x: np.negative(-x), FLOATS, []),
    "two inversions": (lambda x: ~~x, INTS, []),
    "over a power of two": (lambda x: x / -8, FLOATS, ["mul"]),
    "over three": (lambda x: x / 3, FLOATS, ["div"]),
    "cube": (lambda x: x**3, FLOATS, ["mul", "mul"]),
    "high power": (lambda x: np.abs(x) ** 9, FLOATS, ["abs", "pow"]),
    "widened and back": (lambda x: x.astype(np.float64).astype(np.float32), FLOATS, []),
    "narrowed and back": (lambda x: x.astype(np.float16).astype(np.float32), FLOATS, ["cast", "cast"]),
    "widened twice": (lambda x: x.astype(np.int16).astype(np.float32), INTS, ["cast"]),
    "through unsigned": (lambda x: x.astype(np.uint16).astype(np.int64), INTS, ["cast", "cast"]),
    "constant condition": (lambda x: np.where(True, x, -x), FLOATS, []),
    "two transposes": (lambda x: x.T.T, FLOATS, []),
    "two flips": (lambda x: x[::-1][::-1], FLOATS, []),
    "slice of a transpose": (lambda x: x.T[1:, ::-1], FLOATS, ["view"]),
    "there and back": (lambda x: x.reshape(6).reshape(3, 2).reshape(2, 3), FLOATS, []),
    "unit axes": (lambda x: x[None].reshape(2, 1, 3)[:, 0], FLOATS, []),
    "empty piece": (lambda x: np.concatenate([x[:0], x]), FLOATS, []),
    "repeated rows": (lambda x: np.broadcast_to(x[:, None], (2, 4, 3)).reshape(8, 3), FLOATS, ["view"]),
    "tiled rows": (lambda x: np.broadcast_to(x, (4, 2, 3)).reshape(1, 2, 12, 1), FLOATS, ["view"]),
    "swapped halves": (lambda x: np.hstack([x[:, 8:], x[:, :8]]), WIDE, ["view"]),
    "turned halves": (lambda x: np.hstack([-x[:, 8:], x[:, :8]]), WIDE, ["view", "view", "neg", "select"]),
    "two rows": (lambda x: np.hstack([x[1, ::-2], -x[0, 14::-2]]), WIDE, ["view", "neg", "select"]),
    "unlike slices": (lambda x: np.hstack([x[:, ::2], x[:, :8]]), WIDE, ["view", "view", "concat"]),
    "reduction of one": (lambda x: x[None].max(0), FLOATS, []),
    "sum of one": (lambda x: x[None].sum(0), FLOATS, ["view", "add", "view"]),
    "running sum of one": (lambda x: x[None].cumsum(0)[0], FLOATS, []),
    "common subexpression": (lambda x: np.abs(x) + np.abs(x), FLOATS, ["abs", "add"]),
    "different constants": (lambda x: (x * 0.0) - (x * -0.0), FLOATS, ["mul", "mul", "sub"]),
    "dead code": (lambda x: [np.exp(x), x][1], FLOATS, []),
    "constants": (lambda x: x + es.Sqrt(ge.constant(TABLE).T * 2), FLOATS, ["add"]),
    "shape arithmetic": (lambda x: es.Reshape(x, es.Shape(x)[::-1] * 1), FLOATS, ["reshape"]),
}


def op_types(graph):
    return [node.type for node in graph.walk() if node.type not in ("Data", "Const")]


@pytest.mark.parametrize(("function", "x", "remaining"), CASES.values(), ids=CASES)
def test_rules(function, x, remaining):
    graph = simplify(lower(record(function, x)))
    assert op_types(graph) == remaining
    with np.errstate(all="ignore"):
        expected = function(x)
    (actual,) = interpret(graph, [x])
    np.testing.assert_allclose(actual, expected, rtol=2e-7, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def test_rules_apply_within_loops():
    graph = record(lambda x: ge.while_loop(lambda s: s[0, 2] < 9, lambda s: (s * 1).T.T + 1, x), FLOATS)
    (loop,) = (node for node in simplify(lower(graph)).nodes if node.type == "loop")
    assert op_types(loop.attrs["body"]) == ["add"]


def test_rewritten_nodes_keep_the_line_of_the_user():
    graph = simplify(lower(record(lambda x: x / 2, FLOATS)))
    assert graph.outputs[0].node.source.file == __file__


def test_a_replacement_of_another_type_is_declined():
    @rule(Pattern("neg", "x"))
    def wrong(match, x):
        return p.cast(x, dtype=np.dtype(np.int32))

    assert op_types(rewrite(lower(record(np.negative, FLOATS)), [wrong])) == ["neg"]


def test_a_name_that_repeats_in_a_pattern_must_be_one_value():
    @rule(Pattern("max", "x", "x"))
    def idempotent(match, x):
        return x

    graph = record(lambda x, y: np.maximum(np.maximum(x, x), y), FLOATS, FLOATS)
    assert op_types(rewrite(lower(graph), [idempotent])) == ["max"]


def test_comparisons_and_selections_of_symbolic_sizes_fold():
    def expanded(x):
        wanted = es.ConcatD([es.Div(es.Shape(x)[:1] * 5 - 7, 2), [-1]], concat_dim=0)
        is_free = (wanted < 0) & ~(es.Shape(x) == 0)
        return es.Fill(es.SelectV2(is_free, es.Shape(x), wanted), 1.0)

    compiled = ge.jit(expanded, dynamic={"x": {0: "n", 1: "m"}})
    for shape in [(3, 4), (1, 2), (8, 1)]:
        assert compiled(x := np.zeros(shape)).shape == expanded(x).shape
    assert compiled.cache_info().misses == 1

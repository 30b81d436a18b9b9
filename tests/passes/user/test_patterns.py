"""What users' patterns match, and what the engine declines."""

import numpy as np
import pytest

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.passes import Pattern, PatternFusionPass, PatternMatcherConfigBuilder, pattern
from tests.passes.user.user_passes import apply, array, fusion, op_types, outcome
from tests.tracing import record

X, W, INTS = array(2, 3), array(3, 3), array(2, 3, dtype=np.int32)
ADD_ZERO = fusion(lambda x: x[0] + 0, lambda x: x[0])
GEMM = fusion(lambda x: x[0] @ x[1] + x[2], lambda x: es.GEMM(*x, 1, 1))


def strict(self):
    PatternFusionPass.__init__(self, PatternMatcherConfigBuilder().enable_const_value_match().build())


@pytest.mark.parametrize(
    ("function", "x", "left", "reason"),
    [
        (lambda x: 0 + (x + 0) + 0.0, X, [], ""),
        (lambda x: x + 0, INTS, [], ""),
        (lambda x: x + -0.0, X, [], ""),
        (lambda x: x + np.zeros(3, np.float32), X, [], ""),
        (lambda x: x + 5, X, ["Add"], "it is 5.0, not 0"),
        (lambda x: x + np.float32([0, 0, 1e-30]), X, ["Add"], "has another value"),
        (lambda x: x + x, X, ["Add"], "x0 is Data, not Const"),
        (lambda x: x + np.zeros((4, 2, 3), np.float32), X, ["Add"], "shape of Add_0:0 from f32[4,2,3] to f32[2,3]"),
    ],
)
def test_constants_must_be_equal(function, x, left, reason):
    remaining, reasons = outcome(ADD_ZERO, function, x)
    assert remaining == left and reason in reasons and bool(reasons) == bool(reason)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_number_means_the_nearest_value_of_the_dtype(dtype):
    tenth = fusion(lambda x: x[0] * 0.1, lambda x: es.Muls(x[0], value=0.1))
    assert op_types(apply(tenth, record(lambda x: x * 0.1, X.astype(dtype)))[0]) == ["Muls"]


@pytest.mark.parametrize(
    ("literal", "function", "x", "reason"),
    [
        (0.0, lambda x: x + 0, X, ""),
        (0, lambda x: x + 0, INTS, ""),
        (np.float64(0), lambda x: x + 0, X.astype(np.float64), ""),
        (0.0, lambda x: x + -0.0, X, "its value is -0.0, not 0.0"),
        (0.0, lambda x: x + 0, INTS, "has dtype i32, not f32"),
        (0, lambda x: x + 0, X, "has dtype f32, not i32"),
        (0.0, lambda x: x + 0, X.astype(np.float64), "has dtype f64, not f32"),
    ],
)
def test_strict_constants(literal, function, x, reason):
    left, reasons = outcome(fusion(lambda x: x[0] + literal, lambda x: x[0], __init__=strict), function, x)
    assert left == (["Add"] if reason else []) and reason in reasons


def test_axes_match_by_value_even_strictly():
    twice = fusion(lambda x: es.Transpose(es.Transpose(x[0], [1, 0]), [1, 0]), lambda x: x[0], __init__=strict)
    assert outcome(twice, lambda x: es.Transpose(es.Transpose(x, [1, 0]), [1, 0]), X)[0] == []
    assert len(outcome(twice, lambda x: es.Transpose(es.Transpose(x, [0, 1]), [1, 0]), X)[0]) == 2


def test_a_match_describes_itself():
    seen = []

    class Fuse(PatternFusionPass):
        @pattern
        def scaled(self, inputs):
            return (inputs[1] - inputs[0]) * 1

        def meet_requirements(self, match):
            seen.append((match.pattern_name, [n.type for n in match.nodes], str(match.captured), match.inputs[0].shape))
            return False

        def replacement(self, inputs):
            raise AssertionError

    left, reasons = outcome(Fuse, lambda x, y: 7 * (np.abs(x) - y), X, X[0])
    assert seen == [("Fuse_scaled_pattern", ["Sub", "Const", "Mul"], "[Abs_0:0, x1:0, Mul_0:0]", (3,))]
    assert left == ["Abs", "Sub", "Mul"] and reasons == "Mul_0 (Mul): meet_requirements refused it"


@pytest.mark.parametrize(
    ("function", "a", "left", "reason"),
    [
        (lambda a, b: a + a @ b, X, ["GEMM"], ""),
        (lambda a, b: es.BatchMatMulV2(a, b) + 1, X, ["GEMM"], ""),
        (lambda a, b: [p := a @ b, np.sin(p), p + a][2], X, ["GEMM"], ""),
        (lambda a, b: a @ b + a @ b, X, ["MatMul", "GEMM"], ""),
        (lambda a, b: [p := a @ b, p + a], X, ["MatMul", "Add"], "as an output of the graph"),
        (lambda a, b: ((p := a @ b) + a) * p, X, ["MatMul", "Add", "Mul"], "outside the match, by Mul_0"),
        (lambda a, b: (p := a @ b) + p, X, ["MatMul", "Add"], "as an input of the match"),
        (lambda a, b: es.MatMul(a, b, transpose_x2=True) + a, X, ["MatMul", "Add"], "transpose_x2 of MatMul_0 is True"),
        (lambda a, b: es.MatMul(a, b, a) + a, X, ["MatMul", "Add"], "has another optional input"),
        (lambda a, b: a @ b + a, X[None], ["BatchMatMulV2", "Add"], "invalid for the matched shapes"),
        (lambda a, b: a @ b + X, X[:1], ["MatMul", "Add"], "invalid for the matched shapes"),
    ],
)
def test_products(function, a, left, reason):
    remaining, reasons = outcome(GEMM, function, a, W)
    assert remaining == left and reason in reasons


def test_a_replacement_of_another_dtype_is_declined():
    wide = fusion(lambda x: -x[0], lambda x: x[0] * np.float64([-1]))
    assert "change the dtype of Neg_0:0 from f32[2,3] to f64[2,3]" in outcome(wide, lambda x: -x, X)[1]


@pytest.mark.parametrize(
    ("written", "function"),
    [
        (lambda x: x[0] ** 2, lambda x: x**2),
        (lambda x: x[0] ** 2, lambda x: es.Pow(x, 2)),
        (lambda x: x[0] / x[1], lambda x: es.Div(x, x)),
        (lambda x: np.maximum(np.tanh(x[0]), 0), lambda x: np.maximum(np.tanh(x), 0)),
        (lambda x: np.float32(2) * abs(x[0]), lambda x: abs(x) * 2),
        (lambda x: es.LeakyRelu(x[0], negative_slope=0.2), lambda x: es.LeakyRelu(x, negative_slope=np.float32(0.2))),
        (lambda x: es.ConcatD(es.Split(0, x[0], num_split=2), concat_dim=0), None),
        (lambda x: es.Sort(x[0])[0], None),
        (lambda x: (y := es.Relu(x[0])) * y, None),
    ],
)
def test_spellings(written, function):
    graph = record(function or (lambda x: written([x])), X)
    assert op_types(apply(fusion(written, lambda x: x[0]), graph)[0]) == []


@pytest.mark.parametrize(
    ("written", "function", "reason"),
    [
        (lambda x: x[0] - x[0], lambda x: x - x.T.T, "input_0 would be both"),
        (lambda x: (y := -x[0]) * y, lambda x: -x * -x, "two nodes, where the pattern has one"),
        (lambda x: 1 - x[0], lambda x: x - 1, "not Const"),
        (lambda x: es.AddN(x[:2]), lambda x: es.AddN([x, x, x]), "a list of 3 inputs, not 2"),
        (lambda x: -es.Unpack(x[0], num=2)[0], lambda x: -es.Unpack(x, num=2)[1], "not output 0"),
    ],
)
def test_near_misses(written, function, reason):
    graph = record(function, X)
    result, tally = apply(fusion(written, lambda x: x[0]), graph)
    assert result.nodes == graph.nodes and tally.matches == 0 and reason in "".join(tally.declined)


class SideBySide(PatternFusionPass):
    def patterns(self):
        builder = GraphBuilder("two")
        x, a, b = (builder.create_input(index) for index in range(3))
        return [builder.build([es.MatMul(x, a), es.MatMul(x, b)])]

    def replacement(self, inputs):
        builder = GraphBuilder()
        x, a, b = (builder.create_input(index) for index in range(3))
        return builder.build(es.Split(1, x @ es.ConcatD([a, b], concat_dim=1), num_split=2))


def test_several_outputs_whose_users_and_inputs_lie_between_them():
    left, _ = outcome(SideBySide, lambda x, w: np.abs(x @ w) - x @ np.sqrt(w), X, W)
    assert left.count("MatMul") == 1 and left.index("Sqrt") < left.index("Split") < left.index("Abs")


def test_a_replacement_that_would_make_a_cycle_is_declined():
    left, reasons = outcome(SideBySide, lambda x, w: x @ np.sqrt(x @ w), W, W)
    assert left == ["MatMul", "Sqrt", "MatMul"] and "cycle" in reasons


def test_two_fusions_that_make_a_cycle_only_together():
    def crossed(x, y):
        first, second = x @ W, y @ W
        return x @ np.sqrt(second), y @ np.sqrt(first)

    left, reasons = outcome(SideBySide, crossed, W, W.T)
    assert left.count("Split") == 1 and "cycle" in reasons


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_keep_their_results(seed):
    def program(x):
        random, values = np.random.default_rng(seed), [x, np.tanh(x)]
        for _ in range(14):
            a, b = (values[random.integers(len(values))] for _ in range(2))
            values.append([a @ b, a @ b, np.sin(a), a + b][random.integers(4)])
        return values[-5:]

    for cls in (SideBySide, GEMM):
        outcome(cls, program, W.astype(np.float64) / 20)


def test_a_tensor_that_a_later_replacement_frees():
    class Both(GEMM):
        @pattern
        def nothing(self, inputs):
            return inputs[0] * 0 + inputs[1]

        def replacement(self, inputs, match):
            return inputs[1] if "nothing" in match.pattern_name else super().replacement(inputs)

    def function(x, w):
        product = x @ w
        return (product + x) + product * 0

    assert outcome(Both, function, X, W)[0] == ["GEMM"]


def test_subgraphs_are_swept():
    def function(x):
        def body(s):
            return ge.cond(s[0, 0] > 3, lambda: s * 2 + 0, lambda: (s + 0) * 3)

        return ge.while_loop(lambda s: s[0, 0] + 0 < 50, body, x)

    left, _ = outcome(ADD_ZERO, function, X)
    assert "Add" not in left and left.count("Mul") == 2


def test_captures_and_graphs_that_were_built_with_types():
    builder = GraphBuilder("typed")
    inner = es.Relu(builder.create_input(0, shape=[7], dtype=np.float64))
    typed = Pattern(builder.build([es.Relu(inner)])).capture_tensor(inner)

    class Once(PatternFusionPass):
        def patterns(self):
            return [typed]

        def replacement(self, inputs, match):
            return match.captured[2]

    assert outcome(Once, lambda x: es.Relu(es.Relu(es.Relu(x))), X)[0] == ["Relu"]


def test_symbolic_sizes():
    assert outcome(GEMM, lambda a, b: a @ b + a, X, W, symbolic=True)[0] == ["GEMM"]
    flat = fusion(lambda x: -x[0], lambda x: (0 - x[0].reshape(-1)).reshape(x[0].shape))
    assert "Neg" not in outcome(flat, lambda x: -x, X, symbolic=True)[0]
    narrow = fusion(lambda x: -x[0], lambda x: 0 - x[0] * es.ReduceMean(x[0] * 0 + np.ones(3, np.float32), [0, 1]))
    assert "needs n3 == 3" in outcome(narrow, lambda x: -x, X, symbolic=True)[1]
    picky = fusion(lambda x: -x[0], lambda x: 0 - x[0], meet_requirements=lambda _, m: m.inputs[0].shape[0] == 2)
    assert "not known until the graph runs" in outcome(picky, lambda x: -x, X, symbolic=True)[1]


def test_sizes_that_depend_on_data_survive():
    def function(x):
        return np.zeros_like(x[x > 4]) + 0 + 1, x[x > 2] + 0

    assert outcome(ADD_ZERO, function, X)[0].count("Add") == 1


def test_a_pass_may_feed_on_its_output_while_it_makes_progress():
    def chain(x):
        for _ in range(200):
            x = es.Identity(x)
        return -x

    hoist = fusion(lambda x: -es.Identity(x[0]), lambda x: es.Identity(-x[0]))
    assert outcome(hoist, chain, X)[0][0] == "Neg"


@pytest.mark.parametrize(
    "replaced",
    [
        lambda x: x[1] + x[0],
        lambda x: (x[0] + x[1]) + (x[0] + x[1]) * 0,
        lambda x: ge.cond(x[0][0, 0] > 0, lambda: x[0] + x[1], lambda: x[0] + x[1]),
    ],
)
def test_a_pass_that_keeps_matching_its_output_is_stopped(replaced):
    with pytest.raises(ge.GEError, match="pass Test keeps matching its own output"):
        apply(fusion(lambda x: x[0] + x[1], replaced), record(lambda x: x + x, X))


@pytest.mark.parametrize(
    ("written", "replaced", "cause"),
    [
        (lambda x: x[0], None, "is an input, a constant or a repeat"),
        (lambda x: None, None, "returns nothing"),
        (lambda x: -x[1], None, "has no input 0"),
        (lambda x: -x[:2][0], None, "does not use input_1"),
        (lambda x: es.AddN([*x]), None, r"Write inputs\[0\]"),
        (lambda x: [-x[0], -x[1]], None, "share no input or op"),
        (lambda x: x[0].T, None, "has no T"),
        (lambda x: np.sum(x[0]), None, "np.sum needs types"),
        (lambda x: np.exp2(x[0]), None, "np.exp2 is not one op"),
        (lambda x: x[0] + "0", None, "constant cannot be '0'"),
        (lambda x: -x[0] if x[0] else x[0], None, "has no value"),
        (lambda x: -x[0], lambda x: x[1], "IndexError"),
        (lambda x: -x[0], lambda x: [x[0], x[0]], "returns 2 tensors"),
        (lambda x: -x[0], lambda x: es.Relu(x[0], slope=1), "unexpected keyword"),
        (lambda x: -x[0], lambda x: GraphBuilder().create_input(), "builder.build"),
        (lambda x: -x[0], lambda x: "x", "not an array"),
    ],
)
def test_mistakes_name_the_pass_and_a_line(written, replaced, cause):
    with pytest.raises(ge.GEError, match=rf"(?s)pass Test failed in .*passes.*\.py, line \d+: .*{cause}"):
        apply(fusion(written, replaced), record(lambda x: -x, X))

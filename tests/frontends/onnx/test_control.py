import numpy as np
import pytest

import ge
from ge.errors import TraceError
from tests.frontends.onnx.models import check, floats, is_one_compilation, op_types, parse

YES, NO = np.array(True), np.array(False)
CONSTANTS = (
    "<int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64[1] at0 = {0}, bool yes = {1}, float top = {9}>"
)


def model_of(signature, body, opset=18):
    return parse(f"g {signature} {CONSTANTS} {{ {body} }}", opset)


def branches(then, otherwise):
    return f"then_branch = t () => (u) {{ {then} }}, else_branch = e () => (v) {{ {otherwise} }}"


def test_if_on_data_runs_on_the_device():
    body = f"s = ReduceSum<keepdims=0>(x) c = Less(s, top) y = If<{branches('u = Neg(x)', 'v = Mul(x, s)')}>(c)"
    compiled = check(model_of("(float[n] x) => (float[n] y)", body), [floats(3)], [floats(5) + 9])
    assert is_one_compilation(compiled) and "If" in op_types(compiled)


def test_a_known_condition_imports_only_its_branch():
    model = model_of("(float[3] x) => (float[3] y)", f"y = If<{branches('u = Neg(x)', 'v = Mystery(x)')}>(yes)")
    np.testing.assert_array_equal(ge.compile(model).run([floats(3)])[0], -floats(3))


@pytest.mark.parametrize(("then", "variants"), [("u = Neg(x)", 0), ("u = Squeeze(x, at0)", 1)])
def test_if_on_a_size(then, variants):
    body = f"s = Shape(x) n = Gather(s, zero) c = Equal(n, one) y = If<{branches(then, 'v = Abs(x)')}>(c)"
    model = model_of("(float[n,2] x) => (float y)", body)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    compiled = check(model, [floats(3, 2)], [floats(1, 2)], [floats(4, 2)])
    assert len(compiled.variants) == variants and compiled.graph.is_replayable == (not variants)


@pytest.mark.parametrize("otherwise", ["v = Concat<axis=0>(x, x)", "p = Less(x, top) v = Compress(x, p)"])
def test_branches_of_different_shapes(otherwise):
    choice = f"y = If<{branches('u = Neg(x)', otherwise)}>(c)"
    compiled = check(model_of("(float[3] x, bool c) => (float[?] y)", choice), [floats(3), YES], [floats(3) * 9, NO])
    assert compiled.specialized_on == ("c",)
    with pytest.raises(TraceError, match="depend on data; it cannot wait until run time, since"):
        ge.compile(model_of("(float[3] x) => (float[?] y)", f"s = ReduceSum(x) c = Less(s, top) {choice}"))


def loop(limit, condition, body, outputs="y, z"):
    results = "d, q, r" if "," in outputs else "d, q"
    return f"{outputs} = Loop<body = b (int64 i, bool k, p) => ({results}) {{ {body} }}>({limit}, {condition}, x)"


GROW = "f = Cast<to=1>(i) a = Abs(p) q = Add(a, f) r = Neg(q)"
UNTIL_LARGE = f"{GROW} m = ReduceMax<keepdims=0>(q) d = Less(m, top)"


@pytest.mark.parametrize(
    ("limit", "condition", "body"),
    [("n", '""', f"{GROW} d = Identity(k)"), ("n", "c", f"{GROW} d = Identity(k)"), ("n", "c", UNTIL_LARGE),
     ("n", '""', UNTIL_LARGE),
     ('""', "c", UNTIL_LARGE)],
)  # fmt: skip
def test_loops_stay_rolled(limit, condition, body):
    model = model_of("(float[2] x, int64 n, bool c) => (float[2] y, float[?,2] z)", loop(limit, condition, body))
    compiled = check(model, *([floats(2), np.array(n), YES] for n in (1, 3, 40)))
    assert is_one_compilation(compiled)
    y, z = compiled.run([floats(2), 0, NO])
    assert z.shape == (0, 2) and np.array_equal(y, floats(2))


def test_a_loop_over_the_rows_of_a_symbolic_size():
    body = "j = Add(i, one) s = Unsqueeze(i, at0) e = Unsqueeze(j, at0) w = Slice(rows, s, e) t = Squeeze(w, at0)"
    body = loop("n", "yes", f"{body} q = Add(p, t) r = Neg(q) d = Identity(k)")
    signature = "(float[2] x, float[n,2] rows) => (float[2] y, float[n,2] z)"
    model = model_of(signature, f"h = Shape(rows) n = Gather(h, zero) {body}")
    compiled = check(model, [floats(2), floats(3, 2)], [floats(2), floats(6, 2)])
    assert is_one_compilation(compiled) and compiled.outputs[1].shape == ("n", 2)


@pytest.mark.parametrize("size", ["2", "n"])
def test_a_loop_whose_state_grows_is_unrolled(size):
    body = loop("three", "yes", "q = Concat<axis=0>(p, p) d = Identity(k)", "y")
    compiled = check(model_of(f"(float[{size}] x) => (float[?] y)", body), [floats(2)])
    assert is_one_compilation(compiled) and "While" not in op_types(compiled)


def test_a_loop_that_grows_a_symbolic_state_specialises_on_its_count():
    body = loop("m", "yes", "q = Concat<axis=0>(p, p) d = Identity(k)", "y")
    model = model_of("(float[n] x, int64 m) => (float[?] y)", body)
    assert check(model, [floats(2), np.array(2)], [floats(3), np.array(1)]).specialized_on == ("m",)


def test_a_loop_that_fills_a_sequence():
    body = loop("three", "yes", "f = Cast<to=1>(i) r = Mul(w, f) q = SequenceInsert(p, r) d = Identity(k)", "s")
    model = model_of("(float[2] w) => (float[6] y)", f"x = SequenceEmpty() {body} y = ConcatFromSequence<axis=0>(s)")
    np.testing.assert_array_equal(ge.compile(model).run([[1, 2]])[0], [0, 0, 1, 2, 2, 4])


def test_scan_with_axes_and_directions():
    body = """y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        scan_output_directions=[1], body = b (float[2] p, float[2] row) => (float[2] q, float[2] r) {
            m = Mul(p, x) q = Add(m, row) r = Neg(q) }>(x, rows)"""
    model = model_of("(float[2] x, float[2,n] rows) => (float[2] y, float[2,n] z)", body)
    assert is_one_compilation(check(model, [floats(2), floats(2, 3)], [floats(2), floats(2, 5)]))

"""The precision modes, against NumPy with explicit roundings."""

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.graph.dtypes import BF16, F16, F32
from ge.ops.interpreter import interpret, rebuild
from ge.ops.operands import leaves
from ge.ops.scope import Mode, Scope
from ge.options import Options
from ge.passes import narrowing
from tests.ops.cases import T
from tests.ops.network_cases import CASES
from tests.ops.test_cases import draw, fill

RNG = np.random.default_rng(0)
# Multiples of 2**-12 below 2: 16 bits cannot hold them, and float32 sums their rounded products alike in any order.
X = (RNG.integers(-8191, 8191, (4, 8)) / 4096).astype(F32)
W = (RNG.integers(-3, 4, (8, 8)) * (1 + 2.0**-13)).astype(F32)
B = RNG.standard_normal(8).astype(F32)


def rounded(x, dtype=F16):
    with np.errstate(over="ignore"):
        return np.asarray(x, F32).astype(dtype).astype(F32)


def narrowed(graph, precision_mode="force_fp16", **options):
    result = narrowing.apply(graph, Options.parse({"precision_mode": precision_mode, **options}), graph)
    typed = rebuild(result, Scope(Mode.RECORD, hints=result.hints))
    declared, inferred = (
        [y.type.dtype for n in g.nodes if n.type != "Const" for y in n.outputs] for g in (result, typed)
    )
    assert declared == inferred
    assert [v.type for v in (*result.inputs, *result.outputs)] == [v.type for v in (*graph.inputs, *graph.outputs)]
    return result


def run(function, *arrays, **options):
    outputs = interpret(narrowed(ge.jit(function).trace(*arrays), **options), arrays)
    return outputs[0] if len(outputs) == 1 else outputs


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def layer(x):
    return np.square(x @ W + B) * x


def layer_in(mode, x):
    dtype = BF16 if "bf16" in mode else F16
    product = rounded(x, dtype) @ rounded(W, dtype)
    if mode == "force_fp16":
        return rounded(rounded(np.square(rounded(rounded(product) + rounded(B)))) * rounded(x))
    if "mix" in mode:
        return np.square(rounded(rounded(product, dtype) + rounded(B, dtype), dtype)) * x
    return np.square((product if mode == "cube_fp16in_fp32out" else rounded(product, dtype)) + B) * x


@pytest.mark.parametrize("mode", narrowing.NARROWINGS)
def test_each_mode_rounds_where_it_says(mode):
    assert_same(ge.jit(layer, precision_mode=mode)(X), layer_in(mode, X))
    assert not np.array_equal(layer_in(mode, X), layer(X))


def test_every_op_narrows_to_a_well_typed_graph_with_a_near_result():
    for case in (case for case in CASES if F32 in case.dtypes):
        rng = np.random.default_rng(0)
        arrays = [draw(x, F32, rng, 2, False) for x in leaves(case.inputs) if isinstance(x, T)]
        arrays = [rounded(x) if x.dtype == F32 else x for x in arrays]
        graph = ge.jit(lambda *xs, c=case: getattr(es, c.op)(*fill(c.inputs, iter(xs)), **c.attrs)).trace(*arrays)
        for got, want in zip(interpret(narrowed(graph), arrays), interpret(graph, arrays), strict=True):
            np.testing.assert_allclose(got.astype(float), want.astype(float), 4e-3, 4e-3, err_msg=case.op)


def test_a_saved_model_keeps_its_precision_at_any_size(tmp_path):
    model = ge.jit(layer, dynamic={"x": {0: "n"}}, precision_mode_v2="fp16").compile(X)
    model.save(tmp_path / "layer.om")
    for loaded in (model, ge.load(tmp_path / "layer.om"), ge.load(tmp_path / "layer.om", trust_code=False)):
        assert_same(loaded.run([X[:3]])[0], layer_in("force_fp16", X[:3]))
        assert {node.outputs[0].type.dtype for node in loaded._graph.nodes if node.type == "Const"} == {F16}

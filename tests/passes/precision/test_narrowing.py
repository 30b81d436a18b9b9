"""The precision modes, against NumPy with explicit roundings."""

import codecs
import logging

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from ge.graph.dtypes import BF16, F16, F32
from ge.ops.core.interpreter import interpret, rebuild
from ge.ops.core.operands import leaves
from ge.ops.core.registry import public_ops
from ge.ops.core.scope import Mode, Scope
from ge.options import Options
from ge.passes.precision import narrowing, narrowing_plan
from tests.frontends.onnx.models import floats, import_model, parse
from tests.ops.attention_cases import CASES
from tests.ops.cases import T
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
    declared, inferred = ([y.type.dtype for n in g.walk() if n.operands for y in n.outputs] for g in (result, typed))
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
        assert {node.outputs[0].type.dtype for node in loaded.graph.nodes if node.type == "Const"} == {F16}


def test_a_variant_for_other_sizes_is_narrowed_too():
    model = ge.jit(lambda x: x[:3] * x[:3], dynamic={"x": {0: "n"}}, precision_mode="force_fp16").compile(X)
    assert_same(model.run([X[:2]])[0], rounded(rounded(X[:2]) ** 2))
    jitted = ge.jit(lambda x: x * (3 if x.shape[0] > 2 else 5), dynamic={"x": {0: "n"}}, precision_mode="force_fp16")
    assert_same(jitted.compile(X).run([X[:2]])[0], rounded(rounded(X[:2]) * 5))


def test_float16_overflows_and_underflows_but_the_cube_accumulates_in_float32():
    x = np.array([255, 256, 1e-4, 1e5], F32)
    assert_same(ge.jit(lambda x: x * x, precision_mode="force_fp16")(x), np.array([65024, np.inf, 0, np.inf], F32))
    assert_same(run(lambda x: x * 1e5, x[:1]), np.array([np.inf], F32))
    row = np.array([[60000] * 8 + [-60000] * 8 + [1] * 4096], F32)
    product = ge.jit(lambda a, b: a @ b, precision_mode="force_fp16")(row, np.ones((row.size, 2), F32))
    assert_same(product, np.full((1, 2), 4096, F32))


@pytest.mark.parametrize(
    "function",
    [
        np.mean,
        np.std,
        np.nanmean,
        np.linalg.norm,
        lambda x: np.average(x, weights=abs(x)),
        lambda x: es.SoftmaxV2(x),
        lambda x: es.RmsNorm(x, np.ones(1000, F32))[0],
    ],
)
def test_norms_and_means_round_only_their_inputs_and_outputs(function):
    x = 500 * floats(1000) + 300
    np.testing.assert_allclose(run(function, x), rounded(function(rounded(x))), 2**-10, strict=True)
    assert_same(run(function, x), rounded(run(function, x)))


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision"])
def test_an_onnx_node_is_one_op_however_it_is_translated(mode):
    text = "g (float[4, 8] x, float[8, 8] w) => (float[1, 1] y) { h = MatMul(x, w) y = ReduceL2(h) }"
    (y,) = interpret(narrowed(import_model(parse(text)), mode), [64 * X, W])
    norm = np.linalg.norm(rounded(rounded(64 * X) @ rounded(W)))
    np.testing.assert_allclose(y, rounded(norm) if mode == "force_fp16" else norm, 1e-6)


def test_indices_and_sizes_that_pass_through_floats_stay_exact():
    def function(ids, as_floats, x):
        rows = np.floor(ids.astype(F32) / 3).astype(np.int64)
        angles = ids.astype(F32)[:, None] @ np.array([[0.1, 0.01]], F32)
        return (
            rows,
            as_floats[::-1].astype(np.int32),
            es.Size(x).astype(F32) + 1,
            np.cos(angles),
            ids.astype(F32) > 4098,
        )

    ids = np.array([4097, 4099, 100_001])
    arguments = ids, ids.astype(F32), np.zeros(4098, F32)
    for actual, expected in zip(run(function, *arguments), function(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6)


def test_the_scales_of_a_resize_are_not_rounded():
    x, scales = np.arange(3000, dtype=F32) % 7, np.array([1.0004], F32)
    assert_same(run(lambda x: es.Resize(x, scales=scales), x), es.Resize(x, scales=scales))


@pytest.mark.parametrize("mode", ["force_fp16", "allow_mix_precision_bf16"])
def test_an_attention_mask_makes_no_nan(mode):
    def attention(x, mask):
        scores = x @ W
        least = np.finfo(F32).min
        return es.SoftmaxV2(scores + (1 - mask.astype(F32)) * least), es.SoftmaxV2(np.where(mask > 0, scores, least))

    mask = np.tri(4, 8, -1, np.int64)  # the first row is all padding
    for actual, expected in zip(run(attention, X, mask, precision_mode=mode), attention(X, mask), strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(actual[1:], expected[1:], atol=0.02)


def test_loop_bodies_and_branches_are_narrowed_and_stacked_weights_are_stored_narrow():
    weights = np.stack([W, -W.T]) / 8

    def function(x):
        h, _ = ge.scan(lambda h, w: (h @ w, None), x, weights)
        return ge.cond(h[0, 0] < 1000, lambda: h * x, lambda: h)

    model = ge.jit(function, precision_mode="force_fp16").compile(X)
    h = rounded(rounded(rounded(X) @ rounded(weights[0])) @ rounded(weights[1]))
    assert_same(model.run([X])[0], rounded(h * rounded(X)))
    assert {
        node.outputs[0].type.dtype for node in narrowed(ge.jit(function).trace(X)).walk() if node.type == "Const"
    } <= {F16, np.dtype(np.int32), np.dtype(np.int64)}


def test_a_float_loop_counter_passes_2048_while_the_data_beside_it_stalls():
    def function(x):
        return ge.while_loop(lambda s: s[0] < 2100, lambda s: (s[0] + 1, s[1] + 1), (np.float32(0), x))

    assert ge.jit(function, precision_mode="force_fp16")(np.zeros((), F32)) == (2100, 2048)
    kept = ge.jit(function, precision_mode="force_fp16", keep_dtype=["OpType::While"])
    assert kept(np.zeros((), F32)) == (2100, 2100)


def test_weights_take_half_the_room():
    table = floats(64, 32)
    graph = ge.jit(lambda ids: ge.constant(table)[ids] + ge.constant(table[:3] * 2).T.T).trace(np.arange(3))
    assert ge.compile(graph, precision_mode="force_fp16").report()["weight_bytes"] == (64 + 3) * 32 * 2
    product = ge.jit(lambda x: x @ table, precision_mode="force_fp16").compile(table.T)
    assert product.report()["weight_bytes"] == table.nbytes // 2


def test_other_dtypes_are_left_alone():
    for x in (X.astype(np.float64), X.astype(BF16), np.arange(4097, 4100)):
        assert_same(run(lambda x: x * x, x), x * x)


def root_mean_square(x):
    return np.sqrt(es.Square(x).mean())


def test_keep_dtype_takes_names_and_types_from_a_file_as_editors_save_it(tmp_path):
    x, path = np.full(4, 1000, F32), tmp_path / "keep.cfg"
    assert run(root_mean_square, x) == np.inf
    path.write_bytes(codecs.BOM_UTF8 + b"# the norm\r\n OpType::Square \r\n\r\nReduceMean_0\r\noptype::Sqrt")
    assert run(root_mean_square, x, keep_dtype=path) == run(root_mean_square, x, keep_dtype=str(path)) == 1000
    assert run(root_mean_square, x, keep_dtype=["Square_0"]) == np.inf


def test_a_kept_convolution_stays_kept_when_a_batch_norm_is_folded_into_it():
    def function(x):
        y = es.Conv2D(x, W[..., None, None], strides=[1] * 4, pads=[0] * 4, data_format="NCHW")
        return es.BNInfer(y, B, B, B, abs(B), epsilon=1e-3)

    x = X[..., None, None]
    kept = ge.jit(function, precision_mode="force_fp16", keep_dtype=["Conv2D_0"]).compile(x)
    assert set(kept.report()["op_counts"]) == {"Const", "Conv2D", "Data"}


def test_a_mixlist_moves_ops_between_the_lists(tmp_path):
    path = tmp_path / "ops_info.json"
    path.write_text('{"black-list": {"to-add": ["Add"]}, "white-list": {"to-add": ["Mul"]}}')
    expected = rounded(rounded(np.square(rounded(rounded(X) @ rounded(W)) + B)) * rounded(X))
    assert_same(run(layer, X, precision_mode="allow_mix_precision", modify_mixlist=path), expected)
    unlisted = {"white-list": {"to-remove": ["MatMul"]}}
    assert_same(run(lambda x: x @ W, X, precision_mode="allow_mix_precision", modify_mixlist=unlisted), es.MatMul(X, W))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_dtype": ["Sqare_0"]}, "(?s)no such node.*Did you mean Square_0"),
        ({"keep_dtype": ["Square"]}, "Write OpType::Square"),
        ({"keep_dtype": "missing.cfg"}, "missing.cfg does not exist"),
        ({"keep_dtype": [3]}, "not valid"),
        ({"modify_mixlist": {"blacklist": {}}}, "no key 'blacklist'"),
        ({"modify_mixlist": {"black-list": {"to-add": "Add"}}}, "not a list of op types"),
        ({"modify_mixlist": {name: {"to-add": ["Add"]} for name in ("black-list", "white-list")}}, "two lists"),
        (
            {"precision_mode": "allow_mix_precision_bf16", "soc_version": "310P3"},
            "bfloat16, which Ascend310P3 does not",
        ),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ge.GEError, match=message):
        run(root_mean_square, X, **options)


def test_a_kept_type_that_the_model_lacks_is_a_warning(caplog):
    with caplog.at_level(logging.WARNING, "ge"):
        run(root_mean_square, X, keep_dtype=["OpType::Squar"])
    assert "Did you mean Square" in caplog.text


def test_the_table_of_classes_names_only_ops_and_their_modules():
    """Renaming a module would else leave its ops in float32 without a word."""
    ops = public_ops()
    modules = {op.function.__module__.rpartition(".")[2] for op in ops.values()}
    assert narrowing_plan._KINDS.keys() <= ops.keys() | modules

"""The translators of network layers against ONNX Runtime, on what the standard's own cases leave out."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from ge.ops.core.interpreter import interpret, lower
from tests.frontends.onnx.models import import_model
from tests.ops.oracle import one_node, run_model

rng = np.random.default_rng(0)
f32, i8, u8 = np.float32, np.int8, np.uint8


def normal(*shape):
    return rng.standard_normal(shape, f32)


def integers(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def interpreted(model, feeds):
    return interpret(import_model(model), list(feeds.values()))


def compiled(model, feeds):
    return ge.compile(model).run(list(feeds.values()))


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def check(op_type, inputs, attrs, route=interpreted, oracle=run_model, steps=0, **options):
    """Only the first input is fed, unless `constants` says otherwise. Integers may be `steps` apart."""
    options.setdefault("constants", [k for k, x in enumerate(inputs) if k and x is not None])
    model, feeds = one_node(op_type, inputs, attrs, **options)
    for got, want in zip(route(model, feeds), oracle(model, feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=3e-5, err_msg=str(attrs))
        else:
            np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=steps, err_msg=str(attrs))
            assert np.count_nonzero(got != want) <= got.size // 50


ROW, IMAGE, VOLUME = normal(2, 4, 11), normal(2, 4, 7, 10), normal(2, 4, 5, 6, 7)
CHANNELS = [normal(4), normal(4), normal(4), np.abs(normal(4))]


def free(x):
    """Every axis but the channels."""
    return [0, *range(2, x.ndim)]


@pytest.mark.parametrize("x", [ROW, IMAGE, VOLUME], ids=["1d", "2d", "3d"])
@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
def test_windows(x, auto_pad):
    rank = x.ndim - 2
    kernel = [4, 3, 2][:rank]
    attrs = {"strides": [2, 3, 1][:rank], "auto_pad": auto_pad}
    attrs |= {"pads": [2, 0, 1][:rank] + [1] * rank} if auto_pad == "NOTSET" else {}
    check("Conv", [x, normal(6, 2, *kernel), normal(6)], attrs | {"group": 2}, symbolic=free(x))
    check("ConvTranspose", [x, normal(4, 3, *kernel), normal(6)], attrs | {"group": 2}, symbolic=free(x))
    attrs |= {"kernel_shape": kernel, "ceil_mode": int(auto_pad == "NOTSET")}
    check("MaxPool", [x], attrs, symbolic=free(x))
    check("MaxPool", [x.round()], attrs | {"storage_order": rank % 2}, count=2, symbolic=free(x))
    check("AveragePool", [x], attrs, symbolic=free(x))
    check("AveragePool", [x], attrs | {"count_include_pad": 1}, symbolic=free(x))
    check("LpPool", [x], attrs | {"p": 3}, symbolic=free(x))


@pytest.mark.parametrize("output_shape", [[14, 29], [13, 28], [15, 30]])
def test_conv_transpose_to_a_given_shape(output_shape):
    check("ConvTranspose", [IMAGE, normal(4, 3, 3, 3)], {"strides": [2, 3], "output_shape": output_shape})


TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
METHODS = [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
METHODS += [{"mode": mode, "antialias": antialias} for mode in ("linear", "cubic") for antialias in (0, 1)]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_resize(transformation):
    x = normal(2, 3, 8, 4)
    targets = [[f32([1, 1, 2, 3])], [f32([1, 1, 0.625, 1.25])], [None, np.int64([2, 3, 1, 16])]]
    for method, target in itertools.product(METHODS, targets):
        attrs = method | {"coordinate_transformation_mode": transformation}
        check("Resize", [x, None, *target], attrs, oracle=reference, symbolic=[0, 2, 3])


def test_resize_by_a_whole_factor_reads_no_table():
    model, _ = one_node("Resize", [IMAGE, None, f32([1, 1, 2, 2])], {}, constants=[2], symbolic=free(IMAGE))
    assert "gather" not in {node.type for node in lower(import_model(model)).nodes}


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode):
    for padding, corners in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        attrs = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        check("GridSample", [IMAGE, normal(2, 5, 6, 2) * 2], attrs, opset=20, symbolic=[2, 3])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "attrs"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.25]}),
        ("GRU", 3, {"clip": 0.75}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 1.5}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers(op_type, gates, attrs, direction):
    count, is_lstm = 1 + (direction == "bidirectional"), op_type == "LSTM"
    inputs = [normal(6, 3, 4), normal(count, 5 * gates, 4), normal(count, 5 * gates, 5), normal(count, 10 * gates)]
    inputs += [np.int32([6, 0, 4]), normal(count, 3, 5), *[normal(count, 3, 5), normal(count, 15)] * is_lstm]
    attrs = {name: value * count if isinstance(value, list) else value for name, value in attrs.items()}
    attrs |= {"hidden_size": 5, "direction": direction}
    route = compiled if direction == "reverse" and "clip" in attrs else interpreted
    check(op_type, inputs, attrs, route, count=2 + is_lstm, opset=14, symbolic=[0])


QX = [integers(u8, 2, 4, 7, 10), f32(0.02), u8(120)]
QY = [f32(0.05), u8(131)]
ROIS = f32([[0, 1, 1, 8, 5], [1, -3, 2, 30, 3], [1, 4, 4, 4, 4], [0, 40, 40, 50, 50]])
GRAMS = {
    "pool_int64s": [2, 3, 2, 3, 3, 3, 1, 2, 3, 2, 2, 2],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [1, 0, 3, 2, 5, 4],
}
GRAMS |= {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2, "weights": [0.5, 1.0, 2.0, 3.0, 4.0, 5.0]}
MICROSOFT = {"domain": "com.microsoft", "steps": 1}

# The op, its inputs, its attributes and the options of `check`.
CASES = [
    ("BatchNormalization", [IMAGE, *CHANNELS], {}, {"opset": 9, "symbolic": [0, 2]}),
    ("BatchNormalization", [ROW, *[np.abs(normal(4, 11))] * 4], {"spatial": 0}, {"opset": 7}),
    ("GroupNormalization", [IMAGE, *CHANNELS[:2]], {"num_groups": 2}, {"symbolic": [0, 2, 3]}),
    ("LayerNormalization", [IMAGE, normal(10)], {"axis": 2}, {"count": 3, "symbolic": [0, 1]}),
    ("RMSNormalization", [IMAGE, normal(10)], {"axis": 2}, {"symbolic": [0, 1]}),
    ("LRN", [normal(4, 4, 3)], {"size": 4, "alpha": 0.5}, {"oracle": reference}),
    ("Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}, {"opset": 7, "symbolic": [2, 3]}),
    ("Resize", [IMAGE, f32([1, 1, 2, 1.5])], {}, {"opset": 10}),
    ("Resize", [IMAGE, f32([1, 1, 0.5, 0.7])], {}, {"opset": 10}),
    ("Resize", [IMAGE, f32([]), f32([]), np.int64([2, 4, 9, 4])], {"mode": "linear"}, {"opset": 11}),
    ("RoiAlign", [IMAGE, ROIS[:, 1:], np.int64(ROIS[:, 0])], {"output_height": 2, "output_width": 3}, {"opset": 10}),
    ("RoiAlign", [IMAGE, ROIS[:, 1:], np.int64(ROIS[:, 0])], {"mode": "max", "sampling_ratio": 2}, {"opset": 16}),
    ("MaxRoiPool", [IMAGE, ROIS], {"pooled_shape": [2, 3], "spatial_scale": 0.75}, {"opset": 16}),
    ("AffineGrid", [normal(2, 2, 3), np.int64([2, 1, 5, 4])], {"align_corners": 1}, {"opset": 20}),
    ("Col2Im", [normal(2, 12, 20), np.int64([7, 6]), np.int64([2, 3])], {"strides": [2, 1], "pads": [1, 0, 0, 1]}, {}),
    (
        "DeformConv",
        [IMAGE, normal(6, 2, 3, 2), normal(2, 24, 3, 10), normal(6), normal(2, 12, 3, 10)],
        {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [0, 1, 0, 1], "dilations": [1, 2]},
        {"oracle": reference},
    ),
    ("DFT", [normal(2, 600, 2)], {"inverse": 1}, {}),
    ("DFT", [normal(2, 131, 1), np.int64(262)], {"onesided": 1}, {"oracle": reference}),
    ("DFT", [normal(2, 9, 2), np.int64(15)], {"onesided": 1, "inverse": 1}, {"oracle": reference, "symbolic": [0]}),
    ("DFT", [normal(2, 16, 1)], {"onesided": 1}, {"symbolic": [0, 1]}),
    ("STFT", [normal(2, 900, 1), np.int64(160), normal(400) / 8], {}, {"oracle": reference, "symbolic": [0, 1]}),
    ("TfIdfVectorizer", [rng.integers(0, 5, (3, 40))], GRAMS | {"mode": "TFIDF"}, {"symbolic": [0, 1]}),
    ("TfIdfVectorizer", [np.int32([2, 3])], GRAMS | {"mode": "IDF"}, {}),
    ("Unique", [rng.integers(0, 2, (2, 9, 2))], {"axis": 1, "sorted": 0}, {"count": 4, "symbolic": [1]}),
    ("Dropout", [IMAGE], {"ratio": 0.3}, {"opset": 7}),
    ("MatMulInteger", [integers(u8, 3, 3000), integers(u8, 3000, 5), u8(3), integers(u8, 5)], {}, {"route": compiled}),
    ("ConvInteger", [QX[0], integers(u8, 6, 4, 3, 3), u8(7), u8(200)], {"pads": [1] * 4}, {"symbolic": [0, 2]}),
    (
        "QLinearConv",
        [*QX, integers(u8, 6, 2, 3, 3), np.abs(normal(6)) / 300, u8([128] * 6), *QY, np.int32(normal(6) * 999)],
        {"group": 2, "pads": [1] * 4},
        {"route": compiled},
    ),
    ("QLinearAdd", [*QX, integers(u8, 4, 1, 1), f32(0.033), u8(9), *QY], {}, MICROSOFT),
    ("QLinearMul", [*QX, integers(u8, 4, 1, 1), f32(0.0107), u8(9), *QY], {}, MICROSOFT),
    ("QLinearSigmoid", [*QX, f32(1 / 256), u8(0)], {}, MICROSOFT),
    ("QLinearLeakyRelu", [*QX, f32(0.0173), u8(99)], {"alpha": 0.2}, MICROSOFT),
    ("QLinearSoftmax", [*QX, f32(1 / 256), u8(0)], {"axis": 1, "opset": 13}, MICROSOFT),
    ("QLinearGlobalAveragePool", [*QX, *QY], {"channels_last": 1}, MICROSOFT),
    ("QLinearAveragePool", [*QX, f32(0.0173), u8(99)], {"kernel_shape": [2, 3]}, MICROSOFT),
    ("QLinearConcat", [*QY, *QX, QX[0], f32(0.033), u8(9)], {"axis": 1}, MICROSOFT),
    (
        "QGemm",
        [
            integers(u8, 3, 9),
            *QX[1:],
            integers(u8, 5, 9),
            np.abs(normal(5)) / 99,
            u8([128] * 5),
            np.int32([99] * 5),
            *QY,
        ],
        {"transB": 1},
        MICROSOFT,
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "options"), CASES, ids=[case[0] for case in CASES])
def test_op(op_type, inputs, attrs, options):
    check(op_type, inputs, attrs, **options)


@pytest.mark.parametrize("attrs", [{}, {"is_causal": 1}, {"softcap": 2.0}])
def test_attention_serves_every_length(attrs):
    inputs = [normal(2, 4, 5, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6), None, normal(2, 2, 3, 8), normal(2, 2, 3, 6)]
    model, feeds = one_node("Attention", inputs, attrs, count=3)
    for value, length in zip(model.graph.input, ["new"] * 3 + ["past"] * 2, strict=True):
        axes = value.type.tensor_type.shape.dim
        axes[0].dim_param, axes[2].dim_param = "batch", length
    for got, want in zip(interpreted(model, feeds), reference(model, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "size"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_packed_formats(name, size):
    blocks = integers(u8, 6, size)
    blocks[:, :4] &= 0xBF  # finite scales
    check(
        "DequantizePacked", [blocks.ravel()], {"format": f"gguf:{name}", "shape": [3, 64]}, oracle=reference, opset=29
    )


def test_four_bit_weights_are_dequantised():
    weights = rng.integers(-8, 8, (4, 10)).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    check("DequantizeLinear", [weights, normal(4, 3)], {"block_size": 4}, constants=[0])


def chain(nodes, inputs, **constants):
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in inputs.items()]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "chain", declared, [helper.make_empty_tensor_value_info("y")], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def test_zero_padding_is_not_absorbed_by_max_pool():
    feeds = {"x": -1 - np.abs(IMAGE)}
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["t"]),
        helper.make_node("MaxPool", ["t"], ["y"], kernel_shape=[3, 3]),
    ]
    model = chain(nodes, feeds, pads=[0, 0, 1, 1] * 2)
    (y,) = compiled(model, feeds)
    assert not y[:, :, [0, -1]].any() and not y[..., [0, -1]].any() and (y[:, :, 1:-1, 1:-1] < 0).all()
    np.testing.assert_array_equal(y, run_model(model, feeds)[0], strict=True)


def test_a_crop_does_not_cancel_the_padding_of_a_convolution():
    nodes = [helper.make_node("Pad", ["x", "pads"], ["t"]), helper.make_node("Conv", ["t", "w"], ["y"], pads=[1] * 4)]
    model, feeds = chain(nodes, {"x": IMAGE}, pads=[0, 0, -1, -1] * 2, w=normal(5, 4, 3, 3)), {"x": IMAGE}
    np.testing.assert_allclose(compiled(model, feeds)[0], run_model(model, feeds)[0], atol=2e-5, strict=True)


DRAWS = [
    ("RandomUniform", [], {"shape": [4000], "low": 2.0, "high": 8.0}, 5, 3),
    ("RandomNormalLike", ["ones"], {"mean": 1.0, "scale": 2.0}, 1, 4),
    ("Bernoulli", ["quarters"], {}, 0.25, 0.1875),
    ("Dropout", ["ones", "ratio", "training"], {}, 1, 1 / 3),
]


def two_draws(op_type, inputs, attrs):
    """Two equal nodes on constants."""
    nodes = [helper.make_node(op_type, inputs, [name], **attrs) for name in "ab"]
    constants = {"ones": np.ones(4000, f32), "quarters": np.full(4000, 0.25, f32), "ratio": f32(0.25), "training": True}
    return chain([*nodes, helper.make_node("Concat", ["a", "b"], ["y"], axis=0)], {}, **constants)


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "mean", "variance"), DRAWS, ids=[case[0] for case in DRAWS])
def test_draws_are_neither_folded_nor_merged(op_type, inputs, attrs, mean, variance):
    model = ge.compile(two_draws(op_type, inputs, attrs))
    halves = [half for _ in range(2) for half in np.split(model.run([])[0], 2)]
    assert len({half.tobytes() for half in halves}) == 4
    (y,) = interpreted(two_draws(op_type, inputs, attrs | {"seed": 1 if op_type == "Dropout" else 1.0}), {})
    np.testing.assert_allclose([y.mean(), y.var()], [mean, variance], rtol=0.1)


def test_a_seed_gives_each_model_the_same_stream():
    source = two_draws("RandomNormal", [], {"shape": [9], "seed": 3.0})
    first, second = ([model.run([])[0] for _ in range(2)] for model in (ge.compile(source), ge.compile(source)))
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(*first)


def test_multinomial_follows_the_softmax():
    logits = f32([[0, np.log(3), -np.inf, 0]])
    (y,) = interpreted(*one_node("Multinomial", [logits], {"sample_size": 4000, "seed": 1.0}))
    assert (y.dtype, y.shape) == (np.int32, (1, 4000)) and 2 not in y
    np.testing.assert_allclose(np.bincount(y[0]) / 4000, [0.2, 0.6, 0, 0.2], atol=0.03)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("Conv", [IMAGE, normal(6, 3, 3, 3)], {}, "4 channels, but the filter takes 3"),
        ("Conv", [IMAGE, normal(6, 4, 3, 3)], {"strides": [0, 1]}, "a stride or a dilation is 0"),
        ("Conv", [IMAGE, normal(6, 4, 3, 3)], {"kernel_shape": [2, 2]}, "kernel_shape"),
        ("MaxPool", [IMAGE], {"kernel_shape": [8, 2]}, "does not fit"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "auto_pad": "SAME"}, "auto_pad cannot be"),
        ("Resize", [IMAGE, None, f32([1, 1, 0, 2])], {}, "a scale cannot be 0"),
        ("Resize", [IMAGE], {}, "exactly one of scales and sizes"),
        ("RoiAlign", [IMAGE, ROIS[:1, 1:], np.int64([2])], {}, "batch index 2 is out of range"),
        ("RNN", [ROW, normal(1, 5, 9), normal(1, 5, 5)], {}, "W has shape"),
        ("TensorScatter", [IMAGE, IMAGE[:, :, :2], np.int64([0, -1])], {}, "out of range"),
        ("DequantizePacked", [integers(u8, 144)], {"format": "gguf:q4_k", "shape": [256]}, "not supported"),
    ],
)
def test_bad_nodes(op_type, inputs, attrs, message):
    constants = [k for k, x in enumerate(inputs) if k and x is not None]
    with pytest.raises(ge.GEError, match=message):
        interpreted(*one_node(op_type, inputs, attrs, opset=29, constants=constants))

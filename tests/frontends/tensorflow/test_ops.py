"""Each op against TensorFlow, through the interpreter: with fixed sizes, and with open ones."""

import inspect
import re

import numpy as np
import pytest

from ge.frontends.tensorflow import files, messages
from ge.frontends.tensorflow.registry import TRANSLATORS

pytestmark = pytest.mark.models

_rng = np.random.default_rng(0)


def w(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


INPUTS = {
    "x": w(3, 4, 5) * 2,
    "y": np.where(w(3, 4, 5) > 0.5, 0, _rng.standard_normal((3, 4, 5), dtype=np.float32)),
    "u": _rng.uniform(0.1, 0.9, (3, 4, 5)).astype(np.float32),
    "m": w(4, 5),
    "i": _rng.integers(-9, 9, (3, 4), np.int32),
    "j": _rng.choice(np.int32([-3, -2, 1, 2, 40]), (3, 4)),
    "ids": _rng.integers(0, 3, (3, 2), np.int32),
    "n": np.array(2, np.int32),
    "image": w(2, 9, 8, 4),
    "volume": w(2, 5, 4, 6, 2),
}
OPEN_AXES = {"image": 3, "volume": 4, "x": 2, "y": 2, "u": 2}  # the others have one

UNARY = "Abs Atan Asinh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Neg Relu Relu6 Rint Round Selu Sigmoid Sign Sin Sinh"
BINARY = "Add AddV2 Atan2 DivNoNan Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual RealDiv Sub"
CASES = [
    *(f"raw.{op}(**{{first(raw.{op}): x}})" for op in f"{UNARY} Softplus Softsign Square Tanh".split()),
    *(
        f"raw.{op}(x=u)"
        for op in ["Acos", "Asin", "Atanh", "Inv", "Log", "Log1p", "Reciprocal", "Rsqrt", "Sqrt", "Tan"]
    ),
    *(f"raw.{op}(x=x / y * y)" for op in ("IsFinite", "IsNan")),
    *(f"raw.{op}(x=x, y=y)" for op in f"{BINARY} SquaredDifference".split()),
    *(f"raw.{op}(x=i, y=j)" for op in ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"]),
    *(f"raw.{op}(x=x, y=u)" for op in ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv"]),
    *(f"raw.{op}(x=i, y=j)" for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]),
    *(f"raw.{op}(x=y, y=y * y)" for op in ("Xdivy", "Xlogy", "Xlog1py")),
    *(
        f"tf.reduce_{op}(x, [0, -1]), tf.reduce_{op}(i, 1, keepdims=True)"
        for op in ["sum", "mean", "max", "min", "prod"]
    ),
    *(f"tf.tensor_scatter_nd_{op}(x, [[0, 1], [2, 1]], w(2, 5))" for op in ["update", "add", "sub", "min", "max"]),
    *(f"tf.pad(x, [[0, 1], [2, 1], [0, 3]], {mode!r})" for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
    *(
        case.replace("PAD", repr(padding))
        for padding in ("SAME", "VALID")
        for case in (
            "nn.conv2d(image, w(3, 3, 4, 5), 1, PAD), nn.conv2d(image, w(2, 4, 4, 5), [2, 3], PAD)",
            "nn.conv2d(image, w(3, 2, 4, 5), 1, PAD, dilations=[2, 3])",
            "nn.conv2d(image, w(3, 3, 2, 6), 2, PAD)",
            "nn.conv1d(x, w(2, 5, 3), 2, PAD)",
            "nn.conv3d(volume, w(2, 3, 3, 2, 3), [1, 2, 1, 2, 1], PAD)",
            "nn.atrous_conv2d(image, w(3, 3, 4, 2), 2, PAD)",
            "nn.depthwise_conv2d(image, w(3, 3, 4, 2), [1, 2, 2, 1], PAD)",
            "nn.separable_conv2d(image, w(3, 2, 4, 1), w(1, 1, 4, 3), [1, 1, 1, 1], PAD, dilations=[2, 2])",
            "nn.max_pool2d(image, 3, 2, PAD), nn.avg_pool2d(image, [3, 2], [2, 3], PAD)",
            "nn.max_pool3d(volume, 3, 2, PAD), nn.avg_pool3d(volume, [3, 2, 3], 2, PAD)",
            "raw.MaxPoolV2(input=image, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding=PAD)",
        )
    ),
    *(
        f"v1.image.resize_{method}(image, {size}, {settings})"
        for method in ("bilinear", "nearest_neighbor")
        for size in ("[13, 5]", "tf.shape(image)[1:3] * 2")
        for settings in ("", "align_corners=True", "half_pixel_centers=True")
    ),
    *(
        line.strip()
        for line in """
        tf.acosh(u + 1), tf.pow(u, x), tf.math.is_inf(x / y), tf.math.multiply_no_nan(x / y, y), ~i
        (x > 0) & (y > 0), (x > 0) | ~(y > 0), tf.reduce_all(x > -2, 1), tf.reduce_any(x > 2)
        nn.leaky_relu(x), nn.leaky_relu(x, 1.5), nn.gelu(x), nn.gelu(x, True), nn.silu(x), nn.l2_loss(x)
        nn.softmax(x), nn.softmax(x, 1), nn.log_softmax(x), tf.reduce_logsumexp(x, 1), nn.l2_normalize(x, -1)
        tf.add_n([x, y, u]), raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=u), tf.reduce_sum(x, [])
        tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.cumsum(x, 1, True, True), tf.math.cumprod(u, -1)
        *tf.math.top_k(x, 3), tf.sort(x), tf.argsort(x, 1), *nn.moments(x, [0, 1])
        tf.cast(x, tf.int32), tf.cast(y, tf.bool), tf.cast(i, tf.float64), tf.bitcast(x, tf.int32)
        tf.cast(x, tf.half) * w(5).astype("f2"), tf.cast(x, tf.bfloat16) + 1.5
        tf.constant(-3, tf.int8, [2]), tf.constant(7, tf.uint64), tf.constant([True, False]), tf.constant(0.1, "double")
        tf.constant([1.0, 2.0], shape=[2, 1]), tf.constant(5, tf.uint32), tf.constant(2**40), tf.constant([], "float")
        tf.matmul(m, m, transpose_a=True), tf.matmul(m, w(3, 5), transpose_b=True), x @ w(5, 2)
        tf.matmul(x, y, adjoint_b=True), raw.BatchMatMul(x=x, y=y, adj_x=True)
        raw.BatchMatMulV3(x=tf.cast(x * 9, tf.int8), y=tf.cast(y * 9, tf.int8), Tout=tf.int32, adj_y=True)
        tf.einsum("abc,cde->abde", x, w(5, 2, 3)), tf.einsum("...i,...i->...", x, y), tf.tensordot(x, w(5, 6), 1)
        tf.math.unsorted_segment_sum(x, [1, -1, 1], 3)
        tf.where(x > 0, x, m), v1.where(ids[:, 0] > 0, x, y), tf.where(x > 1), tf.boolean_mask(x, ids[:, 0] > 0)
        *tf.unique(tf.reshape(i, [-1]))
        tf.shape(x), tf.size(x, tf.int64), raw.Rank(input=x), *tf.shape_n([x, m])
        tf.broadcast_dynamic_shape(tf.shape(x[:, None, 0]), [7, 1]), tf.broadcast_to(m[0], tf.shape(x))
        tf.reshape(x, [-1, 5]), tf.reshape(x, [tf.shape(x)[0], -1]), tf.reshape(x, [n, -1]), tf.transpose(x, [2, 0, 1])
        tf.expand_dims(x, -1), tf.squeeze(x[..., :1], 2), tf.reverse(x, [0, 2]), tf.tile(m, [2, n])
        raw.ZerosLike(x=x), raw.OnesLike(x=i), tf.fill(tf.shape(x), 2.5), tf.zeros([n, 2]), tf.eye(tf.shape(x)[0])
        tf.range(tf.shape(x)[1]), tf.range(n, 9, 3), tf.range(0.5, 3.0, 0.75), tf.sequence_mask(ids[:, 0])
        tf.concat([x, y], -1), raw.Concat(concat_dim=1, values=[x, y]), tf.stack([x, y], 2), *tf.unstack(x, axis=2)
        *tf.split(image, 2, 3), *tf.split(x, [1, -1, 2], 2)
        tf.pad(x, [[0, 1], [2, 1], [0, 3]], constant_values=-1.5)
        x[1], x[:, -1], x[..., None, 1:4:2], x[::-1, None, :-1], x[1:, ..., 3:0:-2], x[5:]
        tf.slice(x, [1, 0, 2], [-1, 2, 2])
        x[n], x[None, ..., -n], x[:, :n], x[n:, 1, ::-1], x[:, n::-1], x[..., : -n : -1], x[n - 1 : n, None, n]
        tf.slice(x, [n, 0, 1], [1, -1, 2]), tf.slice(x, [0, n, 0], [n - 3, -1, n])
        tf.gather(m, ids), tf.gather(x, ids, axis=2), tf.gather(x, ids, batch_dims=1), raw.Gather(params=m, indices=ids)
        raw.GatherV2(params=x, indices=ids, axis=2, batch_dims=-1), nn.embedding_lookup(w(7, 3), ids)
        tf.gather_nd(x, ids), tf.scatter_nd(ids, x[:, 0], [3, 3, 5]), tf.one_hot(i, 5)
        tf.one_hot(ids, n, 3, -1, axis=0)
        tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 1, 2), tf.linalg.band_part(x, 0, -1)
        tf.roll(x, [-1, 7], [1, -1]), tf.roll(m, n, 0), tf.reverse_sequence(x, [4, 0, 2], 2), tf.linalg.diag(m)
        tf.image.extract_patches(image, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], "SAME")
        tf.image.extract_patches(image, [1, 4, 4, 1], [1, 4, 4, 1], [1, 1, 1, 1], "VALID")
        raw.FakeQuantWithMinMaxArgs(inputs=x, min=-1.3), raw.FakeQuantWithMinMaxVars(inputs=x, min=0.0, max=0.0)
        raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=w(5) - 2, max=w(5) + 1, num_bits=4, narrow_range=True)
        tf.stop_gradient(x), raw.PreventGradient(input=x), raw.Snapshot(input=x), *tf.identity_n([x, i])
        tf.debugging.check_numerics(x, ""), tf.ensure_shape(x, [None, None, 5])
        v1.placeholder_with_default(2.0, []) * x
        tf.shape(tf.random.normal(tf.shape(x))), tf.random.uniform(tf.shape(x), seed=1) < 1
        nn.space_to_depth(image[:, 1:], 2), nn.depth_to_space(image, 2), nn.lrn(image, 1, 2.0, 0.3, 0.75), nn.lrn(image)
        nn.bias_add(image, w(4)), raw.BiasAddV1(value=x, bias=w(5)), nn.bias_add(nchw(image), w(4), "NCHW")
        nn.conv2d(image, w(3, 3, 4, 2), 2, [[0, 0], [1, 2], [0, 3], [0, 0]])
        nn.max_pool2d(-tf.abs(image), 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
        nn.conv2d_transpose(image, w(3, 3, 5, 4), tf.shape(image) * [1, 2, 2, 0] + [0, 0, -1, 5], 2, "SAME")
        nn.conv2d_transpose(image, w(4, 2, 5, 4), [2, 21, 16, 5], 2, "VALID")
        nn.conv2d_transpose(image, w(2, 1, 5, 4), [2, 27, 23, 5], 3, "SAME")
        nn.conv3d_transpose(volume, w(3, 2, 3, 3, 2), [2, 10, 7, 12, 3], 2, "SAME")
        tf.image.resize(image, tf.cast(tf.cast(tf.shape(image)[1:3], tf.float32) * 1.5, tf.int32))
        *raw.FusedBatchNorm(x=image, **statistics, is_training=False)[:3]
        raw.FusedBatchNormV2(x=tf.cast(image, tf.half), **statistics, is_training=False, epsilon=0.01)[0]
        raw.FusedBatchNormV3(x=nchw(image), **statistics, is_training=False, data_format="NCHW")[0]
        *v1.nn.fused_batch_norm(image, w(4), w(4) + 1), nn.batch_normalization(image, w(4), 2.0, w(4), None, 1e-3)
        tf.function(lambda a: tf.function(lambda b: tf.math.top_k(b, 2)[1])(a * a))(x)
        tf.cond(n > 1, lambda: x + 1, lambda: x * y), tf.cond(n > 5, lambda: tf.gather(m, n * 9), lambda: m[0])
        tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * y]), tf.switch_case(n - 5, [lambda: x, lambda: y])
        *tf.while_loop(lambda k, a: k < n, lambda k, a: (k + 1, tf.tanh(a @ w(5, 5))), (0, x))
        *tf.while_loop(lambda k, a: k < 3, lambda k, a: (k + 1, tf.cond(k > 0, lambda: a * 2, lambda: a)), (0, x))
        tf.map_fn(lambda row: row * 2, x), tf.scan(lambda total, row: total + row, m)
        """.strip().splitlines()
    ),
]
# TensorFlow runs these channels-first only on a GPU, so they are checked against its channels-last results.
CHANNELS_FIRST = [
    "nn.conv2d(IMAGE, w(3, 2, 4, 5), [2, 1], 'SAME', FORMAT)",
    "nn.max_pool2d(IMAGE, [3, 2], 2, 'SAME', FORMAT)",
    "nn.avg_pool2d(IMAGE, [3, 2], 2, 'SAME', FORMAT)",
    "nn.depthwise_conv2d(IMAGE, w(3, 2, 4, 2), [1, 1, 1, 1], 'SAME', FORMAT)",
    "nn.conv2d_transpose(IMAGE, w(3, 3, 5, 4), SHAPE, 2, 'SAME', FORMAT)",
    "nn.space_to_depth(nn.depth_to_space(IMAGE, 2, FORMAT) * 2, 2, FORMAT)",
]


def traced(tf, source, is_open=False):
    """The concrete function, and its inputs."""
    names = [name for name in INPUTS if re.search(rf"(?<![\w.]){name}\b(?!=)", source)]
    namespace = {
        "tf": tf,
        "nn": tf.nn,
        "v1": tf.compat.v1,
        "raw": tf.raw_ops,
        "w": w,
        "nchw": lambda x: tf.transpose(x, [0, 3, 1, 2]),
        "first": lambda op: "features" if op.__name__.lower().endswith(("lu", "lu6", "plus", "tsign")) else "x",
        "statistics": {"scale": w(4), "offset": w(4) + 1, "mean": w(4) / 2, "variance": w(4) ** 2},
    }
    function = tf.function(eval(f"lambda {', '.join(names)}: [{source}]", namespace), autograph=False)

    def spec(name):
        shape = [None if is_open and k < OPEN_AXES.get(name, 1) else n for k, n in enumerate(INPUTS[name].shape)]
        return tf.TensorSpec(shape, INPUTS[name].dtype, name)

    return function.get_concrete_function(*map(spec, names)), {name: INPUTS[name] for name in names}


def outputs(concrete):
    return [y.name for y in concrete.outputs]


@pytest.mark.parametrize("source", CASES, ids=lambda source: source[:40])
def test_an_op_gives_tensorflows_result(oracle, source):
    concrete, inputs = traced(oracle.tf, source)
    expected = concrete(*map(oracle.tf.constant, inputs.values()))
    for function in (concrete, traced(oracle.tf, source, is_open=True)[0]):
        graph_def = function.graph.as_graph_def()
        oracle.check(graph_def, inputs, expected, out_nodes=outputs(function))


@pytest.mark.parametrize("source", [case for case in CASES if re.search("cond|_case|while|map_fn", case)])
def test_control_flow_that_freezing_has_lowered(oracle, source):
    concrete, inputs = traced(oracle.tf, source, is_open=True)
    graph_def = oracle.frozen(concrete)
    assert "Merge" in {node.op for node in graph_def.node}
    oracle.check(graph_def, inputs, concrete(*map(oracle.tf.constant, inputs.values())))


@pytest.mark.parametrize("source", CHANNELS_FIRST)
def test_channels_first(oracle, source):
    def spelt(image, data_format, shape):
        return source.replace("IMAGE", image).replace("FORMAT", repr(data_format)).replace("SHAPE", shape)

    last, inputs = traced(oracle.tf, f"nchw({spelt('image', 'NHWC', '[2, 18, 15, 5]')})")
    first, _ = traced(oracle.tf, spelt("nchw(image)", "NCHW", "[2, 5, 18, 15]"))
    oracle.check(first.graph.as_graph_def(), inputs, last(oracle.tf.constant(inputs["image"])))


def test_the_translators_use_tensorflows_names_and_defaults(oracle):
    """A file may leave out an attribute that is at its default."""
    from tensorflow.python.framework import op_def_registry

    for op_type, translator in TRANSLATORS.items():
        parameters = inspect.signature(translator.function).parameters
        for attribute in op_def_registry.get(op_type).attr:
            if attribute.name in translator.attributes and attribute.HasField("default_value"):
                theirs = files._attribute(attribute.default_value, files.Filling(op_type))
                ours = parameters[attribute.name].default
                if attribute.name == "dilations":
                    assert ours == () and set(theirs) == {1}
                elif (attribute.name, theirs) != ("data_format", "NDHWC"):  # only the place of the C is read
                    assert ours == (pytest.approx(theirs) if isinstance(theirs, float) else theirs), op_type


def test_the_messages_are_tensorflows(oracle):
    pending, seen = [(messages.GraphDef.DESCRIPTOR, oracle.tf.compat.v1.GraphDef.DESCRIPTOR)], set()
    while pending:
        ours, theirs = pending.pop()
        seen.add(ours.name)
        for field in ours.fields:
            twin = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (twin.number, twin.type, twin.is_repeated)
            if field.message_type and field.message_type.name not in seen:
                pending.append((field.message_type, twin.message_type))
            for value in twin.enum_type.values if field.enum_type else ():
                if value.number % messages.REFERENCE < len(messages.DATA_TYPES):
                    assert field.enum_type.values_by_number[value.number].name == value.name
    assert seen == messages.MESSAGES.keys()

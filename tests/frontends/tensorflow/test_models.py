"""Whole models against TensorFlow."""

import importlib

import numpy as np
import pytest

import ge
from ge.cli.atc import main as atc
from ge.errors import ArgumentError, FormatError, TraceError
from tests.acl.scripts import Net, ok

pytestmark = pytest.mark.models


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2"])
def test_a_keras_application_through_atc_and_acl(oracle, name, tmp_path, context):
    tf = oracle.tf
    model, image = importlib.import_module("bench.keras_models").calibrated(name)
    concrete = tf.function(lambda x: model(x, training=False), autograph=False).get_concrete_function(
        tf.TensorSpec([None, 224, 224, 3], tf.float32, "input")
    )
    (tmp_path / "net.pb").write_bytes(oracle.frozen(concrete).SerializeToString())
    files = [f"--model={tmp_path}/net.pb", f"--output={tmp_path}/net"]
    assert atc([*files, "--framework=3", "--input_shape=input:1,224,224,3", "--soc_version=Ascend310P3"]) == 0
    net = Net.load(tmp_path / "net.om")
    net.feed(image)
    ok(net.execute())
    expected = model(image, training=False).numpy()
    assert expected.max() > 2 * expected.min()
    oracle.assert_close([net.result()], [expected], 1e-4)
    assert {task["unit"] for task in ge.load(tmp_path / "net.om").report()["tasks"]} == {"cube", "vector"}


def transformer(keras):
    layers = keras.layers
    ids = keras.Input([None], dtype="int32", name="ids")
    x = layers.Embedding(20, 8, mask_zero=True)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=True))
    x = layers.Dropout(0.5)(layers.Dense(8, "gelu")(x))
    return keras.Model(ids, [layers.GlobalAveragePooling1D(name="pooled")(x), layers.Dense(3, name="tags")(x)])


def unet(keras):
    layers = keras.layers
    image = keras.Input([None, None, 3], name="image")
    x = layers.Conv2D(8, 3, padding="same", activation="hard_silu")(layers.Rescaling(0.5, 1)(image))
    down = layers.SeparableConv2D(8, 3, 2, "same", activation="swish")(layers.GroupNormalization(2)(x))
    down = layers.Conv2D(8, 3, padding="same", groups=2)(layers.PReLU(shared_axes=[1, 2])(down))
    down = layers.Conv2D(4, 3, padding="same", dilation_rate=2)(down * layers.GlobalMaxPooling2D(keepdims=True)(down))
    ups = [layers.UpSampling2D(interpolation=mode)(down) for mode in ("nearest", "bilinear")]
    x = layers.Concatenate()([x, *ups, layers.Conv2DTranspose(4, 3, 2, "same")(down)])
    return keras.Model(image, layers.AveragePooling2D(3, padding="same")(layers.Cropping2D(1)(x)))


def recurrent(keras):
    layers = keras.layers
    ids = keras.Input([None], dtype="int32", name="ids")
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(layers.Embedding(20, 6, mask_zero=True)(ids))
    return keras.Model(ids, layers.GRU(3)(x))


INPUTS = {"ids": np.int32([[3, 9, 4, 1, 19], [7, 2, 5, 0, 0]]), "image": noise(2, 12, 10, 3)}


@pytest.mark.parametrize("build", [transformer, unet, recurrent])
def test_keras_layers_from_memory_and_from_a_file(oracle, build):
    tf = oracle.tf
    oracle.keras.utils.set_random_seed(0)
    model = build(oracle.keras)
    name, shape = model.input.name, model.input.shape
    expected = tf.nest.flatten(model(INPUTS[name]))
    compiled = ge.compile(model)
    assert [spec.name for spec in compiled.outputs] == model.output_names
    oracle.assert_close(compiled.run({name: INPUTS[name]}), expected)
    concrete = tf.function(model).get_concrete_function(tf.TensorSpec(shape, INPUTS[name].dtype, name))
    oracle.check(oracle.frozen(concrete), INPUTS, expected)


def test_tf1_loops_and_bert(oracle):
    record, tf = importlib.import_module("tests.frontends.tensorflow.record"), oracle.tf
    v1 = tf.compat.v1

    def build():
        """The idioms of the first BERT: one-hot look-ups, matrices between the layers, and sizes from tf.shape."""
        ids = v1.placeholder(tf.int32, [None, None], "ids")
        batch, length = tf.shape(ids)[0], tf.shape(ids)[1]
        x = tf.reshape(tf.one_hot(tf.reshape(ids, [-1]), 20) @ record.variable(20, 8), [batch, length, 8])
        x += tf.reshape(tf.slice(record.variable(16, 8), [0, 0], [length, -1]), [1, length, 8])
        heads = tf.transpose(
            tf.reshape(tf.reshape(x, [-1, 8]) @ record.variable(8, 8), [batch, length, 2, 4]), [0, 2, 1, 3]
        )
        mask = tf.ones([batch, length, 1]) * tf.cast(tf.reshape(ids > 0, [batch, 1, length]), tf.float32)
        scores = tf.matmul(heads, heads, transpose_b=True) + (1 - tf.expand_dims(mask, [1])) * -10000.0
        x = tf.reshape(tf.transpose(tf.nn.softmax(scores) @ heads, [0, 2, 1, 3]), [batch * length, 8])
        x = tf.reshape(0.5 * x * (1 + tf.tanh(0.8 * (x + 0.044715 * tf.pow(x, 3)))), [batch, length, 8])
        weights = record.variable(8, 8)

        def step(state, row):
            return v1.cond(tf.reduce_sum(row) > 0, lambda: tf.tanh(state @ weights + row), lambda: state)

        states = tf.scan(step, tf.transpose(x, [1, 0, 2]), tf.ones([batch, 8]))
        return [tf.squeeze(x[:, 0:1], 1, name="first"), tf.identity(states, "states")]

    _, graph_def, expected = record.frozen_session(build, {"ids": INPUTS["ids"]})
    assert {"TensorArrayV3", "NextIteration"} <= {node.op for node in graph_def.node}
    oracle.check(graph_def, INPUTS, expected)


def test_a_function_in_each_of_its_forms(oracle, tmp_path):
    tf, x = oracle.tf, noise(2, 3)
    module = tf.Module()
    module.scale = tf.Variable(noise(3))

    def scaled(x):
        return {"scaled": x * module.scale, "best": tf.argmax(x, 1)}

    module.run = tf.function(scaled, input_signature=[tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, tmp_path / "saved", signatures=module.run)
    loaded = tf.saved_model.load(tmp_path / "saved")
    expected = tf.nest.flatten(scaled(x))
    for source in (module.run, module.run.get_concrete_function(), loaded.signatures["serving_default"]):
        assert oracle.check(source, {"x": x}, expected).output_names == ("best", "scaled")
    oracle.check(tf.function(scaled), {"x": x}, expected[1:], input_shape="x:-1,3", out_nodes="scaled")
    with pytest.raises(ArgumentError, match="get_concrete_function"):
        ge.compile(tf.function(scaled))
    with pytest.raises(TraceError, match="TensorFlow cannot freeze scaled"):
        ge.compile(tf.function(scaled), input_shape="x:2,4")
    with pytest.raises(TraceError, match="update no variable"):
        ge.compile(tf.function(lambda x: module.scale.assign_add(x) * 2), input_shape="x:3")
    for path in (tmp_path / "saved", tmp_path / "saved/saved_model.pb"):
        with pytest.raises(FormatError, match="SavedModel"):
            ge.compile(path)


def test_keras_models_without_a_graph_and_their_files(oracle, tmp_path):
    keras, x = oracle.keras, noise(2, 3)
    dense = keras.Sequential([keras.layers.Dense(2)])

    class Doubler(keras.Model):
        def call(self, x):
            return dense(x) * 2

    oracle.check(Doubler(), {"x": x}, [dense(x) * 2], input_shape="x:-1,3")
    named = {name: keras.Input([3], name=name) for name in "ba"}
    oracle.check(keras.Model(named, named["a"] - named["b"]), {"a": x, "b": -x}, [2 * x])
    for name in ("model.keras", "model.h5"):
        dense.save(tmp_path / name)
        with pytest.raises(FormatError, match=r"is a Keras file(.|\n)*pip install"):
            ge.compile(tmp_path / name)


def test_the_example(oracle, capsys):
    importlib.import_module("examples.keras_model").main()
    differences = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(differences) == 2 and max(differences) < 1e-5

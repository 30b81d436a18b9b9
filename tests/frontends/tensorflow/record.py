"""Writes the graphs in files/, and TensorFlow's results for them: python -m tests.frontends.tensorflow.record"""

from pathlib import Path

import numpy as np

from tests.frontends.tensorflow.oracle import frozen, tf

FILES = Path(__file__).parent / "files"
v1 = tf.compat.v1


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def variable(*shape):
    return v1.Variable(noise(*shape) / 2, use_resource=False)


def frozen_session(build, feeds):
    """The unfrozen graph, the frozen one and its results, as TF1 makes them."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            outputs = build()
            session.run(v1.global_variables_initializer())
            results = session.run(outputs, {f"{name}:0": x for name, x in feeds.items()})
            whole = graph.as_graph_def()
            return (
                whole,
                v1.graph_util.convert_variables_to_constants(session, whole, [y.op.name for y in outputs]),
                results,
            )
    finally:
        v1.enable_control_flow_v2()


def tf1_cnn():
    """As TF-Slim wrote them: the batch norm is a branch on a placeholder with a default."""
    image = v1.placeholder(tf.float32, [None, 8, 8, 3], "image")
    is_training = v1.placeholder_with_default(False, [], "is_training")
    x = tf.nn.conv2d(image, variable(3, 3, 3, 4), 2, "SAME", name="conv")
    scale, offset, mean, variance = variable(4), variable(4) + 1, variable(4) / 2, variable(4) ** 2
    x = v1.cond(
        is_training,
        lambda: v1.nn.fused_batch_norm(x, scale, offset)[0],
        lambda: v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0],
    )
    with tf.control_dependencies([v1.assert_positive(tf.shape(x)[0])]):
        x = tf.nn.max_pool2d(tf.nn.relu6(x), 3, 2, "SAME", name="pool")
    return [tf.nn.softmax(tf.nn.bias_add(tf.reshape(x, [-1, 16]) @ variable(16, 5), variable(5)), name="scores")]


def tf2_encoder():
    table, projection = tf.Variable(noise(11, 8)), tf.Variable(noise(8, 2, 4) / 2)

    @tf.function
    def attend(x, mask):
        heads = tf.einsum("bld,dhk->bhlk", x, projection)
        scores = tf.matmul(heads, heads, transpose_b=True) - 1e4 * (1 - tf.cast(mask, tf.float32))[:, None, None]
        return tf.reshape(tf.transpose(tf.nn.softmax(scores) @ heads, [0, 2, 1, 3]), tf.shape(x))

    @tf.function
    def encoder(ids, mask):
        x = tf.gather(table, ids)
        x = tf.nn.gelu(x + attend(x, mask))
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-6), tf.argmax(x[:, 0], -1)

    return encoder


def save(name, graph_def, inputs, results):
    (FILES / f"{name}.pb").write_bytes(graph_def.SerializeToString(deterministic=True))
    np.savez(FILES / f"{name}.npz", **inputs, **{f"expected_{k}": y for k, y in enumerate(results)})


if __name__ == "__main__":
    inputs = {"image": noise(2, 8, 8, 3)}
    unfrozen, graph_def, results = frozen_session(tf1_cnn, inputs)
    save("tf1_cnn", graph_def, inputs, results)
    (FILES / "unfrozen.pb").write_bytes(unfrozen.SerializeToString(deterministic=True))
    inputs = {"ids": np.int32([[1, 5, 7], [10, 0, 0]]), "mask": np.int32([[1, 1, 1], [1, 1, 0]])}
    encoder = tf2_encoder()
    concrete = encoder.get_concrete_function(*(tf.TensorSpec([None, None], tf.int32, name) for name in inputs))
    save("tf2_encoder", frozen(concrete), inputs, concrete(*map(tf.constant, inputs.values())))

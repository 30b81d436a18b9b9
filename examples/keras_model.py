"""Compile a Keras model in one call, and then as a frozen graph, which needs no TensorFlow to compile."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ge


def main() -> None:
    model = keras.Sequential(
        [
            keras.Input([28, 28, 1], name="image"),
            keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    images = np.random.default_rng(0).random((4, 28, 28, 1), np.float32)
    expected = model(images).numpy()

    (scores,) = ge.compile(model).run({"image": images})
    print(f"from Keras: the largest difference is {np.abs(scores - expected).max():.1e}")

    function = tf.function(model).get_concrete_function(tf.TensorSpec([None, 28, 28, 1], name="image"))
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pb")
        path.write_bytes(graph.SerializeToString())
        (scores,) = ge.compile(path).run({"image": images})  # or: atc --model=model.pb --framework=3 --output=model
    print(f"from model.pb: the largest difference is {np.abs(scores - expected).max():.1e}")


if __name__ == "__main__":
    main()

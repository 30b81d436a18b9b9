"""Keras applications on one image, against TensorFlow: python -m bench.keras_models ResNet50 MobileNetV2"""

from __future__ import annotations

import statistics
import sys
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import ge

ROUNDS, CALLS, PAUSE = 3, 8, 0.25


def calibrated(name: str) -> tuple[Any, Any]:
    """A model and an image. Its weights are random, so its batch norms must see some images, or every class ties."""
    keras.utils.set_random_seed(0)
    numbers, model = np.random.default_rng(0), getattr(keras.applications, name)(weights=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign(weight + 0.1 * numbers.standard_normal(weight.shape, np.float32))
    contrast = np.array([0.5, 1, 1.5, 2], np.float32).reshape(4, 1, 1, 1)
    images = numbers.standard_normal((4, 224, 224, 3), np.float32) * contrast
    model(images, training=True)
    return model, images[1:2]


def measure(name: str) -> None:
    model, image = calibrated(name)
    compiled = ge.compile(model, input_shape={model.input.name: image.shape})
    plain, xla = (tf.function(model, autograph=False, jit_compile=is_jit) for is_jit in (False, True))
    engines = {"ge": lambda x: compiled.run([x])[0], "tf.function": plain, "with XLA": xla}
    expected = model(image).numpy()
    errors = {engine: np.abs(call(image) - expected).max() / expected.max() for engine, call in engines.items()}
    samples: dict[str, list[float]] = {engine: [] for engine in engines}
    for engine, call in [*engines.items()] * ROUNDS:
        time.sleep(PAUSE)
        for _ in range(CALLS):
            start = time.perf_counter()
            np.asarray(call(image))
            samples[engine].append(time.perf_counter() - start)
    for engine, times in samples.items():
        print(f"{name}, {engine}: {statistics.median(times) * 1e3:.1f} ms, error {errors[engine]:.0e}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure(argument)

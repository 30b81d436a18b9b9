"""A plug-in with a custom op of each form. Each stands for an ONNX op type that ge does not know."""

from typing import Any

import numpy as np

import ge


@ge.custom_op(onnx="com.example::Snake")
def Snake(x: Any, *, frequency: float = 1.0) -> Any:
    """The periodic activation x + sin(frequency * x)^2 / frequency. It fuses with the ops around it."""
    return x + np.sin(frequency * x) ** 2 / frequency


@ge.custom_kernel(outputs=lambda x: [x, (x.shape[:1], np.int64)], onnx="com.example::SpikingNeuron")
def SpikingNeuron(current: Any, spikes: Any, counts: Any, *, decay: float = 0.9, threshold: float = 1.0) -> None:
    """A leaky integrate-and-fire neuron for each row of [neurons, steps]: its spikes, and how many there are."""
    for neuron in range(current.shape[0]):
        potential = 0.0
        for step in range(current.shape[1]):
            potential = decay * potential + current[neuron, step]
            if potential >= threshold:
                spikes[neuron, step] = 1
                counts[neuron] += 1
                potential = 0.0

"""MobileNetV2 (Sandler et al., 2018) as an ONNX model with a symbolic batch, padded as in torchvision.

The weights are random, since they do not affect the time, and are scaled to keep activations near 1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from examples.resnet50.export import OPSET

# expansion, channels, blocks, and the stride of the first block
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
STEM, FEATURES, CLASSES = 32, 1280, 1000


def make_model() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def constant(values: Any) -> str:
        weights.append(numpy_helper.from_array(np.asarray(values, np.float32), f"weight_{len(weights)}"))
        return weights[-1].name

    def add(op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [output or f"{op}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, inputs: int, outputs: int, size: int = 1, stride: int = 1, group: int = 1) -> str:
        shape = (outputs, inputs // group, size, size)
        kernel = constant(random.normal(0, math.sqrt(1.3 / math.prod(shape[1:])), shape))
        x = add("Conv", x, kernel, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4, group=group)
        (gain, variance), (bias, mean) = random.uniform(0.8, 1.2, (2, outputs)), random.normal(0, 0.05, (2, outputs))
        return add("BatchNormalization", x, *map(constant, (gain, bias, mean, variance)))

    bounds = constant(0), constant(6)
    x, width = add("Clip", convolve("pixel_values", 3, STEM, 3, 2), *bounds), STEM
    for expansion, channels, blocks, stride in STAGES:
        for block in range(blocks):
            wide = width * expansion
            y = x if expansion == 1 else add("Clip", convolve(x, width, wide), *bounds)
            y = add("Clip", convolve(y, wide, wide, 3, 1 if block else stride, group=wide), *bounds)
            y = convolve(y, wide, channels)
            x, width = add("Add", x, y) if block else y, channels
    x = add("Flatten", add("GlobalAveragePool", add("Clip", convolve(x, width, FEATURES), *bounds)))
    classifier = random.normal(0, FEATURES**-0.5, (CLASSES, FEATURES)), random.normal(0, 0.05, CLASSES)
    add("Gemm", x, *map(constant, classifier), output="logits", transB=1)

    graph = helper.make_graph(
        nodes,
        "mobilenet_v2",
        [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])],
        weights,
    )
    return helper.make_model(graph, opset_imports=[OPSET], ir_version=helper.find_min_ir_version_for([OPSET]))

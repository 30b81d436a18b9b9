"""Download microsoft/resnet-50 and write it as an ONNX file, with its class names beside it. PyTorch is not needed.

The input is `pixel_values`, [batch, 3, 224, 224], and the output is `logits`, [batch, 1000].
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

try:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError
    from safetensors.numpy import load_file
except ImportError as error:
    if __name__ != "__main__":
        raise
    sys.exit(f'error: {error}\n  Install the packages that the examples need: pip install ".[examples]"')

MODEL = "microsoft/resnet-50"
OPSET = helper.make_opsetid("", 17)


def make_model(weights: Mapping[str, np.ndarray], depths: Sequence[int]) -> onnx.ModelProto:
    """ResNet v1.5: a stage's stride is in the 3 x 3 convolution of its first bottleneck."""
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [output or f"{name}_output"], name, **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, layer: str, stride: int = 1) -> str:
        kernel = f"{layer}.convolution.weight"
        size = weights[kernel].shape[-1]
        x = add("Conv", x, kernel, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
        statistics = (f"{layer}.normalization.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", x, *statistics, epsilon=1e-5)

    x = add("Relu", convolve("pixel_values", "resnet.embedder.embedder", stride=2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        for number in range(depth):
            block, stride = f"resnet.encoder.stages.{stage}.layers.{number}", 2 if stage and not number else 1
            y = add("Relu", convolve(x, f"{block}.layer.0"))
            y = add("Relu", convolve(y, f"{block}.layer.1", stride))
            y = convolve(y, f"{block}.layer.2")
            x = add("Relu", add("Add", y, x if number else convolve(x, f"{block}.shortcut", stride)))
    x = add("Flatten", add("GlobalAveragePool", x))
    add("Gemm", x, "classifier.1.weight", "classifier.1.bias", output="logits", transB=1)

    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(weights["classifier.1.bias"])])],
        [numpy_helper.from_array(weights[name], name) for node in nodes for name in node.input if name in weights],
    )
    return helper.make_model(graph, opset_imports=[OPSET], ir_version=helper.find_min_ir_version_for([OPSET]))


def export(path: str | os.PathLike[str]) -> Path:
    """Write the model to `path`, and its class names, one to a line, to `path` with the suffix .labels."""
    path = Path(path)
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    model = make_model(load_file(hf_hub_download(MODEL, "model.safetensors")), config["depths"])
    labels = [config["id2label"][str(index)] for index in range(len(config["id2label"]))]
    path.with_suffix(".labels").write_text("\n".join(labels), encoding="utf-8")
    partial = path.with_suffix(".partial")  # so that an interrupted export is not taken for a whole one
    partial.write_bytes(model.SerializeToString())
    return partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="resnet50.onnx")
    try:
        print(f"wrote {export(parser.parse_args().path)}")
    except (OSError, EntryNotFoundError) as error:
        sys.exit(f"error: cannot export {MODEL}: {error}")


if __name__ == "__main__":
    main()

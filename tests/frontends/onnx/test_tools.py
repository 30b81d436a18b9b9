"""What ONNX Runtime's optimisers and quantisers make of small networks gives its results."""

from functools import partial

import numpy as np
import onnx
import pytest

import ge
from tests.frontends.onnx.models import expected

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]


def network(kind):
    """A module and its inputs."""
    import torch
    import transformers
    from torch import nn

    class First(nn.Module):
        def __init__(self, module):
            super().__init__()
            self.module = module

        def forward(self, x, mask=None):
            return (self.module(x) if mask is None else self.module(x, attention_mask=mask))[0]

    torch.manual_seed(0)
    if kind == "lstm":
        return First(nn.LSTM(8, 16, bidirectional=True)), [torch.randn(5, 2, 8)]
    if kind == "cnn":
        layers = [nn.Conv2d(3, 8, 3), nn.ReLU6(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=8), nn.LeakyReLU(0.1)]
        layers += [nn.Conv2d(8, 8, 1), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4), nn.Tanh()]
        return nn.Sequential(*layers), [torch.randn(2, 3, 16, 16)]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(kind, **sizes, vocab_size=99, use_cache=False)
    module = transformers.AutoModel.from_config(config, attn_implementation="eager")
    return First(module), [torch.randint(99, (2, 12)), (torch.arange(12) < torch.tensor([[12], [9]])).long()]


def apply_tool(tool, kind, feeds, source, target):
    import onnxruntime
    from onnxruntime import quantization
    from onnxruntime.transformers.optimizer import optimize_model

    class Reader(quantization.CalibrationDataReader):
        get_next = staticmethod(partial(next, iter([feeds]), None))

    if tool == "transformers":
        optimize_model(source, kind, 2, 32).save_model_to_file(target)
    elif tool == "session":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = target
        onnxruntime.InferenceSession(source, options)
    elif tool == "dynamic":
        quantization.quantize_dynamic(source, target, reduce_range=True, extra_options={"DefaultTensorType": 1})
    else:
        form = quantization.QuantFormat[tool]
        quantization.quantize_static(source, target, Reader(), form, activation_type=quantization.QuantType.QUInt8)


@pytest.mark.parametrize(
    ("kind", "tools", "op_type"),
    [
        ("bert", "transformers", "Attention"),
        ("bert", "transformers dynamic", "QAttention"),
        ("bert", "dynamic session", "DynamicQuantizeMatMul"),
        ("gpt2", "transformers", "FastGelu"),
        ("llama", "session", "QuickGelu"),
        ("lstm", "dynamic", "DynamicQuantizeLSTM"),
        ("cnn", "session", "FusedConv"),
        ("cnn", "QOperator", "QLinearGlobalAveragePool"),
        ("cnn", "QDQ session", "QGemm"),
    ],
)
def test_a_tools_file(kind, tools, op_type, tmp_path):
    import torch

    module, inputs = network(kind)
    path, feeds = str(tmp_path / "exported"), {f"x{k}": x.numpy() for k, x in enumerate(inputs)}
    axes = {name: {0: "batch", 1: "length"} for name, x in feeds.items() if x.ndim == 2}
    settings = {"input_names": list(feeds), "dynamic_axes": axes, "opset_version": 14, "dynamo": False}
    torch.onnx.export(module.eval(), tuple(inputs), path, **settings)
    for tool in tools.split():
        apply_tool(tool, kind, feeds, path, path := str(tmp_path / f"{tool}.onnx"))
    model = onnx.load(path)
    assert op_type in {node.op_type for node in model.graph.node}
    (got,), (want,) = ge.compile(path).run(feeds), expected(model, list(feeds.values()))
    is_float = tools in ("transformers", "session")
    np.testing.assert_allclose(got, want, atol=(1e-5 if is_float else 0.02) * abs(want).max())

"""Model classes of transformers at their usual sizes, exported by one of PyTorch's two ONNX exporters.

The weights are random, since they do not affect the time.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from bench.suite.cases import Shape

DYNAMO, TORCHSCRIPT = "torch.export", "TorchScript"
IMAGE, TEXT = (1, 3, 224, 224), (1, 128)


class Architecture(NamedTuple):
    title: str
    model_class: str
    exporter: str
    shape: Shape
    input_name: str = "pixel_values"
    settings: dict[str, Any] = {}  # noqa: RUF012 (where they differ from the class's)
    part: str = ""  # the submodule to export, if not all


_EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
_REGNET_Y_800MF = {"depths": [1, 3, 8, 2], "hidden_sizes": [64, 128, 320, 768], "groups_width": 16}
ARCHITECTURES = {
    "mobilenet_v2": Architecture("MobileNetV2", "MobileNetV2ForImageClassification", TORCHSCRIPT, IMAGE),
    "mobilenet_v1": Architecture("MobileNetV1", "MobileNetV1ForImageClassification", DYNAMO, IMAGE),
    "efficientnet": Architecture(
        "EfficientNet-B0", "EfficientNetForImageClassification", TORCHSCRIPT, IMAGE, settings=_EFFICIENTNET_B0
    ),
    "resnext": Architecture("ResNeXt-50", "ResNetForImageClassification", TORCHSCRIPT, IMAGE),
    "regnet": Architecture("RegNetY-800MF", "RegNetForImageClassification", DYNAMO, IMAGE, settings=_REGNET_Y_800MF),
    "convnext": Architecture("ConvNeXt-T", "ConvNextForImageClassification", DYNAMO, IMAGE),
    "mobilevit": Architecture("MobileViT-S", "MobileViTForImageClassification", TORCHSCRIPT, (1, 3, 256, 256)),
    "swin": Architecture("Swin-T", "SwinForImageClassification", TORCHSCRIPT, IMAGE),
    "segformer": Architecture("SegFormer-B0", "SegformerForSemanticSegmentation", DYNAMO, (1, 3, 512, 512)),
    "whisper": Architecture(
        "Whisper-tiny's encoder", "WhisperModel", TORCHSCRIPT, (1, 80, 3000), "input_features", part="encoder"
    ),
    "wav2vec2": Architecture("wav2vec 2.0, 2 s", "Wav2Vec2Model", TORCHSCRIPT, (1, 32000), "input_values"),
    "distilbert": Architecture("DistilBERT", "DistilBertModel", DYNAMO, TEXT, "input_ids"),
    "t5": Architecture("T5-small's encoder", "T5EncoderModel", TORCHSCRIPT, TEXT, "input_ids"),
}
_CARDINALITY = 32
_CLASSES = 1000


def _as_resnext(model: Any) -> None:
    """Make the middle of each of a ResNet's bottlenecks twice as wide, and grouped (Xie et al., 2017)."""
    from transformers.models.resnet.modeling_resnet import ResNetBottleNeckLayer, ResNetConvLayer

    for block in [module for module in model.modules() if isinstance(module, ResNetBottleNeckLayer)]:
        first, middle, last = (layer.convolution for layer in block.layer)
        width = 2 * middle.in_channels
        block.layer[0] = ResNetConvLayer(first.in_channels, width, kernel_size=1)
        block.layer[1] = ResNetConvLayer(width, width)
        block.layer[1].convolution = type(middle)(width, width, 3, middle.stride, 1, groups=_CARDINALITY, bias=False)
        block.layer[2] = ResNetConvLayer(width, last.out_channels, kernel_size=1, activation=None)


def export(name: str, path: Path) -> None:
    import torch
    import transformers

    item = ARCHITECTURES[name]
    torch.manual_seed(0)
    model_class = getattr(transformers, item.model_class)
    labels = {"num_labels": _CLASSES} if item.model_class.endswith("Classification") else {}
    model = model_class(model_class.config_class(**item.settings, **labels))
    if name == "resnext":
        _as_resnext(model)
    if name == "efficientnet":  # the same mean. OpenVINO refuses the class's own window, which exceeds the image.
        model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    model = (model.get_submodule(item.part) if item.part else model).eval()
    example = torch.randint(1000, 30000, item.shape) if item.input_name == "input_ids" else torch.randn(item.shape)

    with torch.no_grad():
        # Exporters drop biases of zero and merge equal ones, which a trained model does not have.
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.05 * torch.randn_like(parameter)
        # Batch norms must see some images, or activations fade to nothing.
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = None
            norm.weight.uniform_(0.5, 1)
        if norms:
            model(torch.randn(2, *item.shape[1:]))

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: torch.Tensor) -> Any:
            return self.model(x)[0]

    torch.onnx.export(
        FirstOutput().eval(),
        (example,),
        path,
        input_names=[item.input_name],
        dynamo=item.exporter == DYNAMO,
        external_data=False,
        verbose=False,
    )

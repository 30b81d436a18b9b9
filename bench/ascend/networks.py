"""The measured networks, from their published architectures. Batch norms are folded, and weights mean nothing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ge.es_api import es_all as es

Tensor = Any
Pair = int | tuple[int, int]

_serial = itertools.count(1)


def _weight(*shape: int) -> np.ndarray:
    """Zeros but for a serial number, since equal constants would be stored, and so cached, only once."""
    array = np.zeros(shape, np.float32)
    array.flat[:2] = divmod(next(_serial), 256)
    return array


def _relu6(x: Tensor) -> Tensor:
    return np.clip(x, 0, 6)


def _conv(
    x: Tensor,
    outputs: int,
    size: Pair = 1,
    stride: int = 1,
    same: bool = True,
    groups: int = 1,
    then: Callable[[Tensor], Tensor] | None = es.Relu,
) -> Tensor:
    height, width = size if isinstance(size, tuple) else (size, size)
    pads = [height // 2 * same] * 2 + [width // 2 * same] * 2
    filters, strides = _weight(outputs, x.shape[1] // groups, height, width), (1, 1, stride, stride)
    y = es.Conv2D(x, filters, _weight(outputs), strides=strides, pads=pads, groups=groups, data_format="NCHW")
    return then(y) if then else y


def _quantized_conv(
    x: Tensor, outputs: int, size: int = 1, stride: int = 1, then: Callable[[Tensor], Tensor] | None = es.Relu
) -> Tensor:
    """A convolution of bytes between a quantisation and its inverse, which is how Huawei's AMCT leaves a layer."""
    steps = es.AscendQuant(x, scale=20.0, offset=-128.0).astype(np.int32)
    filters = es.Cast(_weight(outputs, x.shape[1], size, size).astype(np.int8), dst_type=np.int32)
    bias, strides = _weight(outputs).astype(np.int32), (1, 1, stride, stride)
    sums = es.Conv2D(steps, filters, bias, strides=strides, pads=[size // 2] * 4, data_format="NCHW")
    y = es.AscendDequant(sums, _weight(outputs) + 0.5, dtype=x.dtype)
    return then(y) if then else y


def _max_pool(x: Tensor, size: int = 3, stride: int = 2, pad: int = 0, ceil: bool = False) -> Tensor:
    return es.MaxPoolV3(x, ksize=(1, 1, size, size), strides=(1, 1, stride, stride), pads=[pad] * 4, ceil_mode=ceil)


def _dense(x: Tensor, outputs: int) -> Tensor:
    return x @ _weight(x.shape[-1], outputs) + _weight(outputs)


def _classify(x: Tensor) -> Tensor:
    return _dense(x.mean(axis=(2, 3)), 1000)


def _join(*branches: Tensor) -> Tensor:
    return np.concatenate(branches, axis=1)


def resnet(x: Tensor, depths: Sequence[int], bottleneck: bool, conv: Callable[..., Tensor] = _conv) -> Tensor:
    """He et al. 2015, with the stride on the 3x3 convolution as in torchvision."""
    x = _max_pool(conv(x, 64, 7, 2), pad=1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if bottleneck:
                y = conv(conv(conv(x, width), width, 3, stride), 4 * width, then=None)
            else:
                y = conv(conv(x, width, 3, stride), width, 3, then=None)
            x = es.Relu(y + (x if x.shape[1] == y.shape[1] else conv(x, y.shape[1], 1, stride, then=None)))
    return _classify(x)


def vgg16(x: Tensor) -> Tensor:
    """Simonyan and Zisserman 2014, configuration D."""
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            x = _conv(x, width, 3)
        x = _max_pool(x, 2)
    return _dense(es.Relu(_dense(es.Relu(_dense(x.reshape(-1, 512 * 7 * 7), 4096)), 4096)), 1000)


def mobilenet_v1(x: Tensor) -> Tensor:
    """Howard et al. 2017."""
    x = _conv(x, 32, 3, 2)
    for width in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if width > max(x.shape[1], 64) else 1
        x = _conv(_conv(x, x.shape[1], 3, stride, groups=x.shape[1]), width)
    return _classify(x)


def mobilenet_v2(x: Tensor) -> Tensor:
    """Sandler et al. 2018."""
    x = _conv(x, 32, 3, 2, then=_relu6)
    stages = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
    for expansion, width, depth, stride in stages:
        for block in range(depth):
            hidden = x.shape[1] * expansion
            y = _conv(x, hidden, then=_relu6) if expansion > 1 else x
            y = _conv(_conv(y, hidden, 3, 1 if block else stride, groups=hidden, then=_relu6), width, then=None)
            x = x + y if block else y
    return _classify(_conv(x, 1280, then=_relu6))


def squeezenet(x: Tensor) -> Tensor:
    """Iandola et al. 2016, version 1.1."""
    x = _conv(x, 64, 3, 2, same=False)
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = _max_pool(x, ceil=True)
        for width in widths:
            x = _conv(x, width)
            x = _join(_conv(x, 4 * width), _conv(x, 4 * width, 3))
    return _conv(x, 1000).mean(axis=(2, 3))


def googlenet(x: Tensor) -> Tensor:
    """Szegedy et al. 2014, with 3x3 filters in the third branch as in torchvision."""
    stages = (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    )
    x = _conv(_conv(_max_pool(_conv(x, 64, 7, 2), ceil=True), 64), 192, 3)
    for window, modules in zip((3, 3, 2), stages, strict=True):
        x = _max_pool(x, window, ceil=True)
        for a, b_in, b, c_in, c, d in modules:
            pooled = _max_pool(x, 3, 1, pad=1)
            x = _join(_conv(x, a), _conv(_conv(x, b_in), b, 3), _conv(_conv(x, c_in), c, 3), _conv(pooled, d))
    return _classify(x)


def inception_v3(x: Tensor) -> Tensor:
    """Szegedy et al. 2015, as in torchvision."""

    def chain(x: Tensor, *layers: tuple[int, Pair]) -> Tensor:
        for width, size in layers:
            x = _conv(x, width, size)
        return x

    def pooled(x: Tensor, width: int) -> Tensor:
        return _conv(es.AvgPoolV2(x, ksize=(1, 1, 3, 3), strides=(1, 1, 1, 1), pads=[1] * 4, exclusive=False), width)

    def halved(x: Tensor, width: int) -> Tensor:
        return _conv(x, width, 3, 2, same=False)

    def forked(x: Tensor) -> Tensor:
        return _join(_conv(x, 384, (1, 3)), _conv(x, 384, (3, 1)))

    wide, tall = (1, 7), (7, 1)
    x = _max_pool(_conv(_conv(halved(x, 32), 32, 3, same=False), 64, 3))
    x = _max_pool(_conv(_conv(x, 80), 192, 3, same=False))
    for width in (32, 64, 64):
        x = _join(_conv(x, 64), chain(x, (48, 1), (64, 5)), chain(x, (64, 1), (96, 3), (96, 3)), pooled(x, width))
    x = _join(halved(x, 384), halved(chain(x, (64, 1), (96, 3)), 96), _max_pool(x))
    for c in (128, 160, 160, 192):
        once = chain(x, (c, 1), (c, wide), (192, tall))
        twice = chain(x, (c, 1), (c, tall), (c, wide), (c, tall), (192, wide))
        x = _join(_conv(x, 192), once, twice, pooled(x, 192))
    x = _join(halved(_conv(x, 192), 320), halved(chain(x, (192, 1), (192, wide), (192, tall)), 192), _max_pool(x))
    for _ in range(2):
        x = _join(_conv(x, 320), forked(_conv(x, 384)), forked(chain(x, (448, 1), (384, 3))), pooled(x, 192))
    return _classify(x)


def _norm(x: Tensor) -> Tensor:
    width = x.shape[-1]
    return es.LayerNorm(x, _weight(width), _weight(width), begin_norm_axis=-1, begin_params_axis=-1, epsilon=1e-5)[0]


def _attention(queries: Tensor, x: Tensor, heads: int, mask: Tensor = None) -> Tensor:
    width = x.shape[-1]
    q, k, v = (_dense(y, width).reshape(*y.shape[:2], heads, width // heads).swapaxes(1, 2) for y in (queries, x, x))
    scores = q @ k.swapaxes(2, 3) * (width // heads) ** -0.5
    mixed = es.SoftmaxV2(scores if mask is None else scores + mask) @ v
    return _dense(mixed.swapaxes(1, 2).reshape(queries.shape), width)


def _feed_forward(x: Tensor, hidden: int, approximate: str = "none") -> Tensor:
    return _dense(es.GeluV2(_dense(x, hidden), approximate=approximate), x.shape[-1])


def _patches(x: Tensor, patch: int, width: int) -> Tensor:
    x = _conv(x, width, patch, patch, same=False, then=None)
    return x.reshape(x.shape[0], width, x.shape[2] * x.shape[3]).swapaxes(1, 2)


def _encode(x: Tensor, layers: int, heads: int, hidden: int, approximate: str = "none") -> Tensor:
    x = x + _weight(*x.shape[1:])
    for _ in range(layers):
        normal = _norm(x)
        x = x + _attention(normal, normal, heads)
        x = x + _feed_forward(_norm(x), hidden, approximate)
    return _norm(x)


def _token(x: Tensor) -> Tensor:
    """A learnt token, once for each item of the batch."""
    return np.zeros_like(x[:, :1]) + _weight(x.shape[-1])


def vit(x: Tensor, patch: int, width: int) -> Tensor:
    """Dosovitskiy et al. 2020."""
    x = _patches(x, patch, width)
    return _dense(_encode(_join(_token(x), x), 12, width // 64, 4 * width)[:, 0], 1000)


def siglip(x: Tensor) -> Tensor:
    """The image tower of SigLIP 2 (Tschannen et al. 2025) in the so400m shape, with its attention pooling."""
    x = _encode(_patches(x, 14, 1152), 27, 16, 4304, "tanh")
    x = _attention(_token(x), x, 16)
    return (x + _feed_forward(_norm(x), 4304, "tanh"))[:, 0]


def bert(ids: Tensor, types: Tensor, mask: Tensor, layers: int, width: int) -> Tensor:
    """Devlin et al. 2018, with the head for answering questions."""
    positions = np.arange(ids.shape[1], like=ids)
    words, kinds, places = (
        es.GatherV2(_weight(rows, width), indices, 0) for rows, indices in ((30522, ids), (2, types), (512, positions))
    )
    x, bias = _norm(words + kinds + places), (mask[:, None, None, :].astype(np.float32) - 1) * 10000
    for _ in range(layers):
        x = _norm(x + _attention(x, x, width // 64, bias))
        x = _norm(x + _feed_forward(x, 4 * width))
    return _dense(x, 2)


# By their names in measured.csv: each one's family, and its function.
NETWORKS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "ResNet-18": ("ResNet", partial(resnet, depths=(2, 2, 2, 2), bottleneck=False)),
    "ResNet-50": ("ResNet", partial(resnet, depths=(3, 4, 6, 3), bottleneck=True)),
    "ResNet-50 in int8": ("ResNet", partial(resnet, depths=(3, 4, 6, 3), bottleneck=True, conv=_quantized_conv)),
    "ResNet-101": ("ResNet", partial(resnet, depths=(3, 4, 23, 3), bottleneck=True)),
    "VGG-16": ("VGG", vgg16),
    "MobileNetV1": ("MobileNet", mobilenet_v1),
    "MobileNetV2": ("MobileNet", mobilenet_v2),
    "SqueezeNet-1.1": ("SqueezeNet", squeezenet),
    "GoogLeNet": ("Inception", googlenet),
    "InceptionV3": ("Inception", inception_v3),
    "ViT-S/16": ("ViT", partial(vit, patch=16, width=384)),
    "ViT-B/8": ("ViT", partial(vit, patch=8, width=768)),
    "ViT-B/16": ("ViT", partial(vit, patch=16, width=768)),
    "ViT-B/32": ("ViT", partial(vit, patch=32, width=768)),
    "SigLIP2-so400m/14-vision": ("ViT", siglip),
    "BERT-base": ("BERT", partial(bert, layers=12, width=768)),
    "BERT-large": ("BERT", partial(bert, layers=24, width=1024)),
    "op:MatMul": ("MatMul", np.matmul),
    "op:MatMul in int8": ("MatMul", lambda a, b: a.astype(np.int32) @ b.astype(np.int32)),
    "op:Copy": ("Copy", es.Identity),
}

"""The experimental ops that ONNX dropped with opset 10, and that ONNX Runtime still runs in older models."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ge.es_api import es_all as es
from ge.frontends.onnx.nn.activations import activation
from ge.frontends.onnx.ops.indexing import slice_
from ge.frontends.onnx.registry import Node, translates
from ge.ops.core import Tensor, as_dim, checks


@translates("Affine", "ScaledTanh", "ParametricSoftplus", attributes={"alpha": float, "beta": float})
def scaled_activation(node: Node, x: Tensor) -> Tensor:
    return activation(node.op_type, [iter([node[k]] if k in node.attributes else []) for k in ("alpha", "beta")])(x)


@translates("Scale", attributes={"scale": float})
def scale(node: Node, x: Tensor) -> Tensor:
    return x * node.get("scale", 1.0)


@translates("ImageScaler", attributes={"scale": float, "bias": list[float]})
def image_scaler(node: Node, x: Tensor) -> Tensor:
    checks.rank_is("the input", x, 4)
    return scale(node, x) + np.array(node["bias"], x.dtype)[:, None, None]


@translates("Crop", attributes={"border": tuple, "scale": tuple})
def crop(node: Node, x: Tensor) -> Tensor:
    checks.rank_is("the input", x, 4)
    checks.length_is("border", node["border"], 4)
    left, top, right, bottom = node["border"]
    sizes = node.get("scale") or [x.shape[2] - top - bottom, x.shape[3] - left - right]
    checks.sizes("the cropped shape", [as_dim(size) for size in sizes])
    return es.Slice(x, [0, 0, top, left], [*x.shape[:2], *sizes])


@translates("DynamicSlice")
def dynamic_slice(node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_(replace(node, opset=10), x, starts, ends, axes)

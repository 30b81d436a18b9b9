"""Elementwise ops."""

from __future__ import annotations

from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.ops.tensor import Tensor


@translates("LeakyRelu")
def leaky_relu(node: Node, x: Tensor) -> Tensor:
    return es.LeakyRelu(x, negative_slope=node["alpha"])

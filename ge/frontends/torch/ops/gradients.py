"""The backward ops of linear layers, each as the transpose of its forward op's translation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast
from ge.frontends.torch.decomposition import RESIZINGS
from ge.frontends.torch.registry import TRANSLATORS, Call, translates
from ge.ops.core import Tensor
from ge.ops.library.basics import filled, widened

_RESAMPLINGS = [*RESIZINGS, "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"]


def _transposed(call: Call, grad: Tensor, *settings: Any) -> Tensor:
    name, graph = str(call.node.target).rpartition("_backward")[0], torch.fx.Graph()
    operand = graph.placeholder("x")
    forward = graph.call_function(getattr(torch.ops.aten, name.removeprefix("aten.")).default, (operand,))
    operand.meta["val"], forward.meta["val"] = call.node.meta["val"], call.example(0)
    grad = widened(grad)

    def body(x: Tensor) -> Tensor:
        return cast(TRANSLATORS[name](replace(call, node=forward), x, *settings), grad.dtype)

    return es.SymbolicGradient([grad], [filled(call.shape, 0, grad.dtype)], count=1, body=body)[-1]


@translates(" ".join(f"{name}_backward" for name in _RESAMPLINGS))
def resampling_backward(call: Call, grad: Tensor, size: Any, _: Any, *settings: Any) -> Tensor:
    return _transposed(call, grad, size, *settings)


@translates("avg_pool2d_backward avg_pool3d_backward")
@translates("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def linear_backward(call: Call, grad: Tensor, _: Tensor, *settings: Any) -> Tensor:
    return _transposed(call, grad, *settings)

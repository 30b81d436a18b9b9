"""The activations of ONNX Runtime's optimiser, and the products and convolutions that it fuses them into."""

from __future__ import annotations

from collections.abc import Mapping

from ge.es_api import es_all as es
from ge.frontends.onnx.nn.activations import activation
from ge.frontends.onnx.nn.convolution import conv
from ge.frontends.onnx.nn.windows import WINDOW_ATTRIBUTES
from ge.frontends.onnx.ops.arithmetic import gemm
from ge.frontends.onnx.registry import Node, translates_microsoft
from ge.ops.core import Tensor
from ge.ops.library.basics import cast, moved, widened

_PRODUCT: Mapping[str, type] = {"alpha": float, "transA": int, "transB": int}


@translates_microsoft("Gelu")
def gelu(node: Node, x: Tensor) -> Tensor:
    return es.Gelu(x)


@translates_microsoft("BiasGelu", "FastGelu")
def bias_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    total = x if bias is None else widened(x) + widened(bias)
    return cast(es.GeluV2(total, approximate="tanh" if node.op_type == "FastGelu" else "none"), x.dtype)


@translates_microsoft("QuickGelu", attributes={"alpha": float})
def quick_gelu(node: Node, x: Tensor) -> Tensor:
    return es.Swish(x, scale=node.get("alpha", 1.702))


@translates_microsoft("TransposeMatMul", attributes=_PRODUCT)
@translates_microsoft("FusedMatMul", attributes={**_PRODUCT, "transBatchA": int, "transBatchB": int})
def fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    a, b = (moved(x, 0, -2) if node.get(f"transBatch{side}") else x for x, side in ((a, "A"), (b, "B")))
    flips = [bool(node.get(f"trans{side}")) and x.ndim > 1 for x, side in ((a, "A"), (b, "B"))]
    y = es.BatchMatMulV2(a, b, adj_x1=flips[0], adj_x2=flips[1])
    return y if node.get("alpha", 1) == 1 else y * node["alpha"]


_PARAMETERS = ("activation_alpha", "activation_beta", "activation_gamma")


@translates_microsoft(
    "FusedGemm", attributes={**_PRODUCT, "beta": float, "activation": str} | dict.fromkeys(_PARAMETERS, float)
)
def fused_gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    y = gemm(node.with_defaults(alpha=1.0, beta=1.0, transA=0, transB=0), a, b, c)
    given = [node[name] for name in _PARAMETERS if name in node.attributes]
    return activation(node["activation"], [iter(given)] * 2)(y)


@translates_microsoft(
    "FusedConv", attributes={**WINDOW_ATTRIBUTES, "group": int, "activation": str, "activation_params": list[float]}
)
def fused_conv(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
    y = conv(node, x, w, bias)
    y = y if residual is None else y + residual
    parameters = iter(node.get("activation_params", ()))
    return activation(node["activation"], [parameters] * 2)(y) if node.get("activation") else y

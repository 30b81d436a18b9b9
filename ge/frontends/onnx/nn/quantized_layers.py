"""The layers with weights of bytes between floats, which ONNX Runtime's quantiser and optimiser write."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ge.frontends.onnx.nn import fused_norms, multi_head, quantization, recurrent
from ge.frontends.onnx.nn.quantization import by_column
from ge.frontends.onnx.registry import Node, translates_microsoft
from ge.graph.dtypes import F32
from ge.ops.core import Tensor
from ge.ops.library.basics import cast, swapped


@translates_microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = quantization.matmul_integer(node, a, b, a_zero, b_zero)
    y = cast(cast(sums, F32) * (by_column(cast(a_scale, F32)) * by_column(cast(b_scale, F32))), a_scale.dtype)
    return y if bias is None else y + bias


@translates_microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    node: Node, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, a_scale, a_zero = quantization.dynamic_quantize_linear(node, a)
    return matmul_integer_to_float(node, steps, b, a_scale, b_scale, a_zero, b_zero, bias)


@translates_microsoft("QAttention", attributes=multi_head.PACKED_ATTRIBUTES)
def quantized_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
) -> Any:
    packed = matmul_integer_to_float(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return multi_head.self_attention(node, packed, mask, past, None)


@translates_microsoft("QEmbedLayerNormalization", attributes={"epsilon": float}, inputs=18)
def quantized_embedding(node: Node, *inputs: Any) -> tuple[Tensor, ...]:
    """Its inputs are EmbedLayerNormalization's, then the scales of the five tables, and then their zero points."""

    def real(position: int, x: Tensor) -> Tensor:
        return quantization.dequantize_linear(node, x, inputs[position + 6], inputs[position + 11])

    return fused_norms.embed_layer_normalization(node, *inputs[:8], real=real)[:2]


@dataclass(frozen=True)
class _ByteProducts(recurrent.Products):
    """The whole input is quantised at once, and the state at each step."""

    node: Node
    w_scale: Tensor
    w_zero: Tensor
    r_scale: Tensor
    r_zero: Tensor

    def of_input(self, direction: int, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        scale, zero = self.w_scale[direction], self.w_zero[direction]
        return dynamic_quantize_matmul(self.node, x, swapped(w, 0, 1), scale, zero, bias)

    def of_state(self, direction: int, h: Tensor, recurrence: Tensor) -> Tensor:
        return dynamic_quantize_matmul(self.node, h, recurrence, self.r_scale[direction], self.r_zero[direction])


@translates_microsoft(
    "DynamicQuantizeLSTM",
    attributes={"hidden_size": int, "direction": str, "clip": float, "input_forget": int, "activations": list[str]}
    | dict.fromkeys(["activation_alpha", "activation_beta"], list[float]),
    inputs=12,
)
def dynamic_quantize_lstm(node: Node, x: Tensor, w: Tensor, r: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """Its inputs are LSTM's, with the weights transposed, and then a scale and a zero point for each of W and R."""
    node, products = node.with_defaults(direction="forward", input_forget=0), _ByteProducts(node, *others[5:])
    return recurrent.lstm(node, x, swapped(w, 1, 2), swapped(r, 1, 2), *others[:5], products=products)

"""The micro-benchmarks. Each is written once over an array namespace `xp`, and once as ONNX text.

A function's positional parameters are its arguments, and its keyword-only parameters are constant weights.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any  # NumPy's, JAX's or a traced one
Shape = tuple[int, ...]
Function = Callable[..., Array]
Call = Callable[[], Array]  # what is timed: it takes nothing, and gives the finished result


@dataclass(frozen=True)
class Case:
    """One function at one size."""

    function: Function
    size: str
    shapes: Sequence[Shape]
    onnx_bodies: Sequence[str]  # equivalent graphs that compute `out`; ONNX Runtime runs the fastest
    is_matmul: bool = False

    @property
    def name(self) -> str:
        return f"{self.function.__name__}-{self.size}"

    @property
    def flops(self) -> int | None:
        """The count of operations, if the case is a lone matrix product."""
        if not self.is_matmul:
            return None
        left, right = self.shapes
        return 2 * math.prod(left) * right[-1]

    def data(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The arguments and the constants. Weight matrices are scaled as a network's are, to keep values near 1."""
        random = np.random.default_rng(0)
        arguments, constants = {}, {}
        _, *parameters = inspect.signature(self.function).parameters.values()
        for parameter, shape in zip(parameters, self.shapes, strict=True):
            array = random.standard_normal(shape, np.float32)
            if parameter.kind is parameter.KEYWORD_ONLY:
                constants[parameter.name] = array / math.sqrt(shape[0]) if len(shape) == 2 else array
            else:
                arguments[parameter.name] = array
        return arguments, constants


CASES: list[Case] = []


def case(
    *onnx_bodies: str, small: Sequence[Shape], large: Sequence[Shape], is_matmul: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CASES.append(Case(function, "small", small, onnx_bodies, is_matmul))
        CASES.append(Case(function, "large", large, onnx_bodies, is_matmul))
        return function

    return register


@case(
    """half = Constant<value_float = 0.5>()  one = Constant<value_float = 1.0>()
    p = Mul(x, y)  s = Add(p, z)  r = Relu(s)  h = Mul(r, half)
    a = Abs(y)  d = Add(a, one)  q = Div(x, d)  out = Sub(h, q)""",
    small=[(100, 100)] * 3,
    large=[(2000, 2000)] * 3,
)
def elementwise_chain(xp: Any, x: Array, y: Array, z: Array) -> Array:
    return xp.maximum(x * y + z, 0) * 0.5 - x / (xp.abs(y) + 1)


@case(
    "p = Mul(x, column)  out = Add(p, row)",
    small=[(64, 250), (64, 1), (250,)],
    large=[(4096, 1000), (4096, 1), (1000,)],
)
def broadcast_affine(xp: Any, x: Array, column: Array, row: Array) -> Array:
    return x * column + row


@case(
    "d = Sub(x, y)  s = Mul(d, d)  n = Neg(s)  out = Exp(n)",
    small=[(100, 1), (1, 150)],
    large=[(2000, 1), (1, 1501)],
)
def broadcast_outer(xp: Any, x: Array, y: Array) -> Array:
    return xp.exp(-xp.square(x - y))


@case('out = Gelu<approximate = "tanh">(x)', small=[(16, 1536)], large=[(1024, 3072)])
def gelu(xp: Any, x: Array) -> Array:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@case("out = Softmax(x)", small=[(12, 50, 50)], large=[(4096, 1000)])
def softmax(xp: Any, x: Array) -> Array:
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


@case(
    "out = LayerNormalization<epsilon = 0.00001>(x, gain, bias)",
    small=[(50, 384), (384,), (384,)],
    large=[(4096, 768), (768,), (768,)],
)
def layer_norm(xp: Any, x: Array, *, gain: Array, bias: Array) -> Array:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * gain + bias


@case(
    "axes = Constant<value_ints = [1]>()  out = ReduceSum<keepdims = 0>(x, axes)",
    small=[(128, 100)],
    large=[(4096, 2048)],
)
def row_sum(xp: Any, x: Array) -> Array:
    return xp.sum(x, axis=1)


@case(
    "axes = Constant<value_ints = [0]>()  out = ReduceMean<keepdims = 0>(x, axes)",
    small=[(128, 100)],
    large=[(10000, 785)],
)
def column_mean(xp: Any, x: Array) -> Array:
    return xp.mean(x, axis=0)


@case(
    "d = Sub(x, y)  out = ReduceSumSquare<keepdims = 0>(d)",
    "d = Sub(x, y)  s = Mul(d, d)  out = ReduceSum<keepdims = 0>(s)",
    small=[(100, 101)] * 2,
    large=[(2048, 2048)] * 2,
)
def full_sum_of_squares(xp: Any, x: Array, y: Array) -> Array:
    return xp.sum(xp.square(x - y))


@case(
    "t = Transpose(x)  out = Add(t, y)",
    small=[(100, 130), (130, 100)],
    large=[(2048, 1500), (1500, 2048)],
)
def transpose_add(xp: Any, x: Array, y: Array) -> Array:
    return x.T + y


@case("out = MatMul(x, w)", small=[(50, 384), (384, 384)], large=[(1024, 1024)] * 2, is_matmul=True)
def matmul_constant(xp: Any, x: Array, *, w: Array) -> Array:
    return x @ w


@case("out = MatMul(x, y)", small=[(100, 130), (130, 70)], large=[(1024, 1024)] * 2, is_matmul=True)
def matmul_arguments(xp: Any, x: Array, y: Array) -> Array:
    return x @ y


@case(
    "out = MatMul(x, y)",
    small=[(12, 50, 32), (12, 32, 50)],
    large=[(48, 197, 197), (48, 197, 64)],
    is_matmul=True,
)
def matmul_batched(xp: Any, x: Array, y: Array) -> Array:
    return x @ y


@case("out = MatMul(a, x)", small=[(250, 300), (300,)], large=[(4096, 4096), (4096,)])
def matrix_vector(xp: Any, a: Array, x: Array) -> Array:
    return a @ x


@case(
    "a = Gemm(x, w1, b1)  g = Relu(a)  b = Gemm(g, w2, b2)  h = Relu(b)  out = Gemm(h, w3, b3)",
    small=[(8, 784), (784, 128), (128,), (128, 64), (64,), (64, 10), (10,)],
    large=[(256, 1024), (1024, 2048), (2048,), (2048, 1024), (1024,), (1024, 1000), (1000,)],
)
def mlp(xp: Any, x: Array, *, w1: Array, b1: Array, w2: Array, b2: Array, w3: Array, b3: Array) -> Array:
    hidden = xp.maximum(x @ w1 + b1, 0)
    return xp.maximum(hidden @ w2 + b2, 0) @ w3 + b3


@case(
    "out = Attention(q, k, v)",
    """t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  root = Constant<value_float = 8.0>()
    scaled = Div(s, root)  p = Softmax(scaled)  out = MatMul(p, v)""",
    small=[(1, 4, 50, 64)] * 3,
    large=[(2, 12, 512, 64)] * 3,
)
def attention(xp: Any, q: Array, k: Array, v: Array) -> Array:
    return softmax(xp, q @ xp.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])) @ v


@case(
    """last, out = Scan(h, xs) <num_scan_inputs = 1, body = step (before, x) => (after, y) {
        a = Gemm(x, w, b)  s = Gemm(before, u, a)  after = Tanh(s)  y = Identity(after)
    }>""",
    """first = Constant<value_ints = [0]>()  second = Constant<value_ints = [1]>()
    wt = Transpose(w)  ut = Transpose(u)  zeros = Sub(b, b)  biases = Concat<axis = 0>(b, zeros)
    W = Unsqueeze(wt, first)  R = Unsqueeze(ut, first)  B = Unsqueeze(biases, first)  H = Unsqueeze(h, first)
    ys = RNN<hidden_size = $b>(xs, W, R, B, "", H)  out = Squeeze(ys, second)""",
    small=[(50, 1, 30), (1, 64), (30, 64), (64, 64), (64,)],
    large=[(200, 32, 128), (32, 256), (128, 256), (256, 256), (256,)],
)
def scan_rnn(xp: Any, xs: Array, h: Array, *, w: Array, u: Array, b: Array) -> Array:
    def step(before: Array, x: Array) -> tuple[Array, Array]:
        after = xp.tanh(x @ w + before @ u + b)
        return after, after

    return xp.scan(step, h, xs)[1]


def multiply_add(xp: Any, x: Array, y: Array) -> Array:
    return x * y + x


TINY_CALL = Case(multiply_add, "tiny_call", [(4,), (4,)], ["p = Mul(x, y)  out = Add(p, x)"])

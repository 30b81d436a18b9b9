"""Adds the cases of attention, rotary embeddings and SwiGlu. The formula takes one query at a time."""

import numpy as np

from tests.ops.cases import B, Index, Mask, T, case, sigmoid
from tests.ops.network_cases import CASES, Small

__all__ = ["CASES"]


def attention(q, k, v, sees=lambda b, i, j: True, bias=0.0, scale=1.0, softcap=None):
    y = np.zeros((*q.shape[:3], v.shape[3]))
    bias = np.broadcast_to(bias, (*q.shape[:3], k.shape[2]))
    for b, head, i in np.ndindex(q.shape[:3]):
        shared, keys = head * k.shape[1] // q.shape[1], [j for j in range(k.shape[2]) if sees(b, i, j)]
        scores = k[b, shared, keys] @ q[b, head, i] * scale
        weights = np.exp((softcap * np.tanh(scores / softcap) if softcap else scores) + bias[b, head, i, keys])
        y[b, head, i] = weights @ v[b, shared, keys] / weights.sum() if keys else 0
    return y


def merged(q, k, v, heads=(4, 2, 2), **options):
    """In the layout BSH."""
    split = (x.reshape(*x.shape[:2], n, x.shape[2] // n).swapaxes(1, 2) for x, n in zip((q, k, v), heads, strict=True))
    return attention(*split, **options).swapaxes(1, 2).reshape(q.shape)


def attends(op, inputs, formula, **attrs):
    case(op, inputs, formula, special=False, **attrs)


QKV = [Small(B, 4, 3, 8), Small(B, 2, 5, 8), Small(B, 2, 5, 6)]
BSH = [Small(B, 3, 16), Small(B, 5, 8), Small(B, 5, 8)]
HEADS = {"num_heads": 4, "num_key_value_heads": 2}
BNSD = {**HEADS, "input_layout": "BNSD"}

attends("ScaledDotProductAttention", QKV, lambda *x: attention(*x, scale=8**-0.5))
attends(
    "ScaledDotProductAttention",
    [*QKV, T(4, 1, 5), Mask(B, 1, 3, 5), Index(B, high=5), Index(B, low=-1, high=2)],
    lambda q, k, v, bias, mask, n, start: attention(
        q, k, v, lambda b, i, j: mask[b, 0, i, j] and j < n[b] and -2 <= j - start[b] - i <= 1, bias, 0.5, 1.5
    ),
    scale=0.5,
    softcap=1.5,
    left_window=2,
    right_window=1,
)
attends("PromptFlashAttention", BSH, merged, **HEADS)
attends(
    "PromptFlashAttention",
    [*QKV, T(1, 4, 3, 5), Mask(B, 4, 6)],
    lambda q, k, v, bias, hidden: attention(q, k, v, lambda b, i, j: not hidden[b, i, j], bias, 0.3),
    scale_value=0.3,
    **BNSD,
)
attends("PromptFlashAttention", QKV, lambda *x: attention(*x, lambda b, i, j: j <= i), sparse_mode=2, **BNSD)
attends(
    "PromptFlashAttention",
    [*QKV, None, None, Index(B, low=1, high=3), Index(B, low=1, high=5)],
    lambda q, k, v, _, __, m, n: attention(q, k, v, lambda b, i, j: i < m[b] and j <= i + n[b] - m[b]),
    sparse_mode=3,
    **BNSD,
)
attends(
    "PromptFlashAttention",
    [Small(3, 16), Small(5, 8), Small(5, 8)],
    lambda *xs: merged(*(x[None] for x in xs), sees=lambda b, i, j: i + 1 <= j <= i + 3)[0],
    input_layout="SH",
    sparse_mode=4,
    pre_tokens=1,
    next_tokens=1,
    **HEADS,
)
attends(
    "PromptFlashAttention",
    [Small(2, 3, 4)] * 3,
    lambda *xs: attention(*(x[None] for x in xs))[0],
    num_heads=2,
    input_layout="NSD",
)
attends(
    "IncreFlashAttention",
    [Small(B, 1, 16), [Small(B, 5, 4)], [Small(B, 5, 4)], None, Mask(B, 5), Index(B, high=5)],
    lambda q, k, v, _, hidden, n: merged(q, *k, *v, (4, 1, 1), sees=lambda b, i, j: j < n[b] and not hidden[b, j]),
    num_heads=4,
)
attends(
    "IncreFlashAttention",
    [Small(2, 1, 4, 8), *[[Small(1, 5, 2, 8), Small(1, 3, 2, 8)]] * 2],
    lambda q, keys, values: np.concatenate(
        [attention(*(x.swapaxes(1, 2) for x in xs)) for xs in zip(q[:, None], keys, values, strict=True)]
    ).swapaxes(1, 2),
    input_layout="BSND",
    **HEADS,
)


def rotary(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate([-second, first], -1) * sin


def interleaved_rotary(x, cos, sin):
    return x * cos + (np.ascontiguousarray(x).view(complex) * 1j).view(float) * sin


ANGLES = [Small(1, 3, 1, 6)] * 2
case("RotaryMul", [T(B, 3, 2, 6), *ANGLES], rotary)
case("RotaryMul", [T(B, 3, 2, 6), *ANGLES], interleaved_rotary, special=False, rotary_mode="interleave")
case(
    "ApplyRotaryPosEmb",
    [T(B, 3, 4, 6), T(B, 3, 2, 6), *ANGLES],
    lambda q, k, *angles: (rotary(q, *angles), rotary(k, *angles)),
)
case("SwiGlu", [T(B, 3, 6)], lambda x: x[..., :3] * sigmoid(x[..., :3]) * x[..., 3:])
case("SwiGlu", [T(B, 4, 4)], lambda x: x[:, :2] * sigmoid(x[:, :2]) * x[:, 2:], dim=1)

"""The decoder of the Llama, Qwen2 and Qwen3 families, as one `ge.jit` function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import Array
from ge.trace.constant import constant
from ge.trace.jit import jit
from ge.zoo.config import EMBEDDING, HEAD, Config

Cache = list[tuple[Array, Array]]  # each layer's keys and values, as [key heads, capacity, head size]


def make_step(config: Config, weights: Mapping[str, Array], **options: Any) -> Any:
    """`step(tokens, start, cache)` reads `tokens` from position `start` on, and gives the next logits and the cache."""
    size = config.head_size

    def weight(name: str) -> Array:
        return constant(weights[name]).astype(np.float32)  # widened in the graph, so that it is stored as it is

    def project(x: Array, name: str) -> Array:
        y = x @ weight(f"{name}_proj.weight").T
        return y + weight(f"{name}_proj.bias") if f"{name}_proj.bias" in weights else y

    def normalize(x: Array, name: str) -> Array:
        return es.RmsNorm(x, weight(f"{name}.weight"), epsilon=config.epsilon)[0]

    def feed_forward(x: Array, name: str) -> Array:
        return project(es.Swish(project(x, f"{name}.gate")) * project(x, f"{name}.up"), f"{name}.down")

    @jit(donate_argnums=2, dynamic={"tokens": {0: "length"}}, **options)
    def step(tokens: Array, start: int, cache: Cache) -> tuple[Array, Cache]:
        length = tokens.shape[0]
        positions = start + np.arange(length, dtype=np.int32, like=tokens)
        places = np.arange(cache[0][0].shape[1], dtype=np.int32, like=tokens)
        is_visible, is_written = places <= positions[:, None], places[:, None] <= positions[-1]
        angles = positions[:, None].astype(np.float32) * np.tile(config.rope.frequencies, 2)
        cos, sin = np.cos(angles) * config.rope.amplitude, np.sin(angles) * config.rope.amplitude

        def attend(x: Array, name: str, keys: Array, values: Array) -> tuple[Array, tuple[Array, Array]]:
            q, k, v = (
                project(x, f"{name}.{part}").reshape(length, heads, size).swapaxes(0, 1)
                for part, heads in (("q", config.heads), ("k", config.key_heads), ("v", config.key_heads))
            )
            if config.normalizes_heads:
                q, k = normalize(q, f"{name}.q_norm"), normalize(k, f"{name}.k_norm")
            keys = es.DynamicUpdateSlice(keys, es.RotaryMul(k, cos, sin), [0, start, 0])
            values = es.DynamicUpdateSlice(values, v, [0, start, 0])
            q = es.RotaryMul(q, cos, sin).reshape(config.key_heads, config.heads // config.key_heads, length, size)
            scores = np.where(is_visible, q @ keys[:, None].swapaxes(2, 3) * size**-0.5, -np.inf)
            written = np.where(is_written, values, 0)  # so the rest of the cache is never read
            mixed = (es.SoftmaxV2(scores) @ written[:, None]).transpose(2, 0, 1, 3)
            return project(mixed.reshape(length, config.heads * size), f"{name}.o"), (keys, values)

        x, updated = constant(weights[EMBEDDING])[tokens].astype(np.float32), []
        for number, past in enumerate(cache):
            layer = f"layers.{number}"
            attended, present = attend(normalize(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", *past)
            updated.append(present)
            x = x + attended
            x = x + feed_forward(normalize(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        return (normalize(x[-1:], "norm") @ weight(HEAD).T)[0], updated

    return step

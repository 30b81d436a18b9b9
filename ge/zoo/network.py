"""The decoder of the Llama, Qwen2 and Qwen3 families, as `ge.jit` functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import Array
from ge.passes.precision.groups import Grouped
from ge.trace.constant import constant
from ge.trace.jit import jit
from ge.zoo.config import EMBEDDING, HEAD, Config, Weight

Cache = list[tuple[Array, Array]]  # each layer's keys and values, as [..., key heads, capacity, head size]
# From queries, keys and values as [token, head, head size], and a layer's cache, to the mixed values and that cache.
Attend = Callable[[Array, Array, Array, Array, Array], tuple[Array, tuple[Array, Array]]]


def make_step(config: Config, weights: Mapping[str, Weight], **options: Any) -> Any:
    """`step(tokens, start, cache)` reads `tokens` from position `start` on, and gives the next logits and the cache."""
    read, predict = _network(config, weights)

    @jit(donate_argnums=2, dynamic={"tokens": {0: "length"}}, **options)
    def step(tokens: Array, start: int, cache: Cache) -> tuple[Array, Cache]:
        length = tokens.shape[0]
        positions = start + np.arange(length, dtype=np.int32, like=tokens)
        places = np.arange(cache[0][0].shape[1], dtype=np.int32, like=tokens)
        is_visible, is_written = places <= positions[:, None], places[:, None] <= positions[-1]

        def attend(q: Array, k: Array, v: Array, keys: Array, values: Array) -> tuple[Array, tuple[Array, Array]]:
            keys = es.DynamicUpdateSlice(keys, k.swapaxes(0, 1), [0, start, 0])
            values = es.DynamicUpdateSlice(values, v.swapaxes(0, 1), [0, start, 0])
            q = q.swapaxes(0, 1).reshape(config.key_heads, config.heads // config.key_heads, length, config.head_size)
            mixed = _attention(q, keys[:, None], np.where(is_written, values, 0)[:, None], is_visible)
            return mixed.transpose(2, 0, 1, 3), (keys, values)

        x, updated = read(tokens, positions, cache, attend)
        return predict(x[-1:])[0], updated

    return step


def make_batch_step(config: Config, weights: Mapping[str, Weight], **options: Any) -> Any:
    """`step(tokens, positions, cache)` reads one token of each sequence. The cache has a first axis for those."""
    read, predict = _network(config, weights)

    @jit(donate_argnums=2, dynamic={name: {0: "count"} for name in ("tokens", "positions", "cache")}, **options)
    def batch_step(tokens: Array, positions: Array, cache: Cache) -> tuple[Array, Cache]:
        count, last = tokens.shape[0], positions[:, None, None, None]
        sequences, heads, places = (np.arange(n, dtype=np.int32, like=tokens) for n in cache[0][0].shape[:3])
        targets = np.stack(np.broadcast_arrays(sequences[:, None], heads, positions[:, None]), axis=-1)

        def attend(q: Array, k: Array, v: Array, keys: Array, values: Array) -> tuple[Array, tuple[Array, Array]]:
            keys, values = es.TensorScatterUpdate(keys, targets, k), es.TensorScatterUpdate(values, targets, v)
            q = q.reshape(count, config.key_heads, config.heads // config.key_heads, config.head_size)
            return _attention(q, keys, np.where(places[:, None] <= last, values, 0), places <= last), (keys, values)

        x, updated = read(tokens, positions, cache, attend)
        return predict(x), updated

    return batch_step


def _attention(q: Array, keys: Array, written: Array, is_visible: Array) -> Array:
    """`written` is the values with zeros beyond the last token, so that the rest of the cache is never read."""
    return es.SoftmaxV2(np.where(is_visible, q @ keys.swapaxes(2, 3) * q.shape[3] ** -0.5, -np.inf)) @ written


def _network(config: Config, weights: Mapping[str, Weight]) -> tuple[Callable[..., Any], Callable[[Array], Array]]:
    """The layers, and what makes logits of their result. Both take a row for each token."""
    size = config.head_size

    def weight(name: str, rows: Array | None = None) -> Array:
        """In float32, or some `rows` of it. It is widened in the graph, so that it is stored as it is."""
        stored = weights[name]
        arrays = [constant(x) for x in (stored.arrays if isinstance(stored, Grouped) else [stored])]
        arrays = arrays if rows is None else [x[rows] for x in arrays]
        if isinstance(stored, Grouped):
            return es.DequantizeGroups(*arrays, **stored.attributes)
        return arrays[0].astype(np.float32)

    def project(x: Array, name: str) -> Array:
        y = x @ weight(f"{name}_proj.weight").T
        return y + weight(f"{name}_proj.bias") if f"{name}_proj.bias" in weights else y

    def normalize(x: Array, name: str) -> Array:
        return es.RmsNorm(x, weight(f"{name}.weight"), epsilon=config.epsilon)[0]

    def feed_forward(x: Array, name: str) -> Array:
        return project(es.Swish(project(x, f"{name}.gate")) * project(x, f"{name}.up"), f"{name}.down")

    def read(tokens: Array, positions: Array, cache: Cache, attend: Attend) -> tuple[Array, Cache]:
        length = tokens.shape[0]
        angles = positions[:, None, None].astype(np.float32) * np.tile(config.rope.frequencies, 2)
        cos, sin = np.cos(angles) * config.rope.amplitude, np.sin(angles) * config.rope.amplitude

        def self_attention(x: Array, name: str, past: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            q, k, v = (
                project(x, f"{name}.{part}").reshape(length, heads, size)
                for part, heads in (("q", config.heads), ("k", config.key_heads), ("v", config.key_heads))
            )
            if config.normalizes_heads:
                q, k = normalize(q, f"{name}.q_norm"), normalize(k, f"{name}.k_norm")
            mixed, present = attend(es.RotaryMul(q, cos, sin), es.RotaryMul(k, cos, sin), v, *past)
            return project(mixed.reshape(length, config.heads * size), f"{name}.o"), present

        x, updated = weight(EMBEDDING, tokens), []
        for number, past in enumerate(cache):
            layer = f"layers.{number}"
            attended, present = self_attention(normalize(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", past)
            updated.append(present)
            x = x + attended
            x = x + feed_forward(normalize(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        return x, updated

    return read, lambda x: normalize(x, "norm") @ weight(HEAD).T

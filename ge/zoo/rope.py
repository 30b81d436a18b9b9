"""The frequencies of rotary position embedding, and the scalings that stretch them over a longer context."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ge.graph import Array
from ge.zoo.settings import Settings

_ORIGINAL = "original_max_position_embeddings"


class Rope(NamedTuple):
    frequencies: Array  # in radians per position, for each pair of channels
    amplitude: float  # of the sines and cosines
    context_length: int


def read_rope(config: Settings, head_size: int, context_length: int) -> Rope:
    """Read `rope_parameters`, or the `rope_scaling` and `rope_theta` that came before it."""
    key = "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    given = config.values.get(key, {})
    if not isinstance(given, dict) or any(isinstance(value, dict) for value in given.values()):
        raise config.unsupported(key, "It must be one object, for all layers.")
    outer = {name: config.values.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    given = {**outer, "rope_type": given.get("type"), **given}
    if _ORIGINAL in config.values:  # the one key whose outer value wins
        given[_ORIGINAL] = config.values[_ORIGINAL]
    rope = Settings(given, config.source)
    # "dynamic" changes nothing within max_position_embeddings, which is as far as the decoder goes.
    kind = rope.choice("rope_type", "default", "dynamic", "linear", "llama3", "yarn")
    if kind != "default":  # which rotates every channel, whatever the factor says
        rope.choice("partial_rotary_factor", 1.0)
    if (theta := rope.number("rope_theta", 10_000.0)) <= 1:
        raise rope.invalid("rope_theta", "above 1")
    frequencies = theta ** -(np.arange(0, head_size, 2) / head_size)

    # Each scaling slows the frequencies down by `factor`, except for a share of each that it keeps.
    factor, amplitude, kept = 1.0, 1.0, np.zeros_like(frequencies)
    if kind == "linear":
        factor = rope.number("factor")
    elif kind == "llama3":
        factor, turns = rope.number("factor"), frequencies * rope.count(_ORIGINAL, context_length) / math.tau
        low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        kept = _ramp(turns, low, high) if low < high else np.heaviside(turns - low, 1)
    elif kind == "yarn":
        original = rope.count(_ORIGINAL, context_length)
        factor = rope.number("factor", context_length / original)
        kept = 1 - _ramp(np.arange(head_size // 2), *_yarn_pairs(rope, head_size, theta, original))
        amplitude = rope.number("attention_factor", _yarn_amplitude(rope, factor))
        context_length = max(context_length, min(int(original * factor), 2**31 - 1))  # positions are int32
    return Rope((frequencies * (kept + (1 - kept) / factor)).astype(np.float32), amplitude, context_length)


def _ramp(x: Array, low: float, high: float) -> Array:
    return np.clip((x - low) / (high - low or 1e-3), 0, 1)


def _yarn_pairs(rope: Settings, head_size: int, theta: float, original: int) -> tuple[float, float]:
    """The pairs of channels that turn `beta_fast` and `beta_slow` times over the original context."""
    defaults = {"beta_fast": 32, "beta_slow": 1}
    turns = [rope.number(key) if rope.values.get(key) else default for key, default in defaults.items()]
    first, last = (head_size / 2 * math.log(original / (count * math.tau), theta) for count in turns)
    if rope.flag("truncate", "truncate" not in rope.nulls):
        first, last = math.floor(first), math.ceil(last)
    return max(first, 0), min(last, head_size - 1)


def _yarn_amplitude(rope: Settings, factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    if rope.values.get("mscale") and rope.values.get("mscale_all_dim"):
        return (1 + growth * rope.number("mscale")) / (1 + growth * rope.number("mscale_all_dim"))
    return 1 + growth

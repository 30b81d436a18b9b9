"""A language model on token ids: its weights, its compiled step and its key/value cache."""

from __future__ import annotations

import contextlib
import math
import mmap
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, BoundsError, OutOfMemoryError, RangeError
from ge.graph.constants import Array
from ge.model.files import PathLike
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.config import read_config, select_weights
from ge.zoo.network import make_step
from ge.zoo.settings import Settings

PIECE = 256  # the most tokens in one run, which bounds the workspace


class Decoder:
    """A Llama, Qwen2 or Qwen3 checkpoint, given as a folder or a Hugging Face name.

    `context_length` is the capacity of the cache, by default the model's own. `int8` quantizes the weights, and
    `options` are those of `ge.compile`.
    """

    def __init__(
        self, model: PathLike, *, context_length: int | None = None, int8: bool = False, **options: Any
    ) -> None:
        checkpoint = Checkpoint(model)
        config = read_config(Settings(checkpoint.json("config.json"), f"config.json of {checkpoint.name}"))
        longest = config.rope.context_length
        self.context_length = longest if context_length is None else context_length
        if not isinstance(self.context_length, int | np.integer) or not 0 < self.context_length <= longest:
            raise RangeError(f"the context length is {context_length!r}", f"This model allows 1 to {longest}.")
        if int8:
            options["weight_quantization"] = "int8"
        self._config = config
        self._step = make_step(config, select_weights(config, checkpoint.tensors(), checkpoint.name), **options)
        shape = (config.key_heads, int(self.context_length), config.head_size)
        self._cache = [(_untouched(shape), _untouched(shape)) for _ in range(config.layers)]
        self._cached = np.empty(0, np.int32)  # the tokens whose keys and values the cache holds
        self._lock = threading.Lock()

    def logits(self, tokens: Sequence[int] | Array) -> Array:
        """The logits of the token that follows `tokens`. What they share with the last call's is not read again."""
        ids = self._checked(tokens)
        with self._lock:
            for start in range(self._reusable(ids), len(ids), PIECE):
                self._cached = ids[:start]  # all that is sure to be left if the run is interrupted
                logits, self._cache = self._step(ids[start : start + PIECE], start, self._cache)
            self._cached = ids
        return logits

    def _reusable(self, ids: Array) -> int:
        """How many of `ids` are in the cache. The last one never counts, since its logits are wanted."""
        shared = min(len(self._cached), len(ids) - 1)
        differing = np.flatnonzero(self._cached[:shared] != ids[:shared])
        return int(differing[0]) if differing.size else shared

    def _checked(self, tokens: Sequence[int] | Array) -> Array:
        try:
            ids = np.asarray(tokens)
        except ValueError:
            ids = np.empty(0)
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise ArgumentError(f"the tokens are {tokens!r:.60}", "Pass a list of at least one integer.")
        if len(ids) > self.context_length:
            cause = f"the prompt has {len(ids)} tokens, and the context length is {self.context_length}"
            can_grow = len(ids) <= self._config.rope.context_length
            raise RangeError(cause, "Shorten it, or raise the context length." if can_grow else "Shorten it.")
        if (outside := ids[(ids < 0) | (ids >= self._config.vocabulary)]).size:
            raise BoundsError(f"token {outside[0]} is not among the model's {self._config.vocabulary}")
        return ids.astype(np.int32)


def _untouched(shape: tuple[int, ...]) -> Array:
    """Float32 zeros that take memory only as they are written. `np.zeros` would take it in huge pages."""
    try:
        memory = mmap.mmap(-1, 4 * math.prod(shape), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        cause = f"cannot reserve a cache for {shape[1]} tokens: {error.strerror}"
        raise OutOfMemoryError(cause, "Lower the context length.") from None
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.float32).reshape(shape)

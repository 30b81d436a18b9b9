"""A language model on token ids: its weights, its compiled step and its key/value cache."""

from __future__ import annotations

import contextlib
import itertools
import math
import mmap
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.errors import ArgumentError, BoundsError, OutOfMemoryError, RangeError, UnsupportedError
from ge.graph import Array
from ge.graph.constants import release
from ge.model.files import PathLike
from ge.model.model import Model
from ge.support import locks
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.config import read_config, select_weights
from ge.zoo.network import make_step
from ge.zoo.sampling import Sampler, natural

PIECE = 256  # the most tokens in one run, which bounds the workspace


@dataclass
class Statistics:
    """What one generation did. The times leave out compilation, and include sampling and the caller's own work."""

    prompt_tokens: int = 0  # those that were read
    reused_tokens: int = 0  # those of the prompt that the cache already held
    prompt_seconds: float = 0.0  # until the first token
    tokens: int = 0  # generated, counting an end token
    seconds: float = 0.0  # from the first token to the last
    stop: str | None = None  # "end_token", "max_tokens" or "context_length", once it has finished

    @property
    def tokens_per_second(self) -> float:
        return (self.tokens - 1) / self.seconds if self.tokens > 1 else 0.0


class Decoder:
    """A Llama, Qwen2 or Qwen3 checkpoint, given as a folder or a Hugging Face name.

    `context_length` is the capacity of the cache, by default the model's own. `int8` quantizes the weights, and
    `options` are those of `ge.compile`.
    """

    def __init__(
        self, model: PathLike | Checkpoint, *, context_length: int | None = None, int8: bool = False, **options: Any
    ) -> None:
        checkpoint = model if isinstance(model, Checkpoint) else Checkpoint(model)
        self._config = config = read_config(checkpoint.settings("config.json"))
        longest = config.rope.context_length
        self.context_length = longest if context_length is None else natural("context_length", context_length)
        if not 0 < self.context_length <= longest:
            raise RangeError(f"context_length is {context_length}", f"This model allows 1 to {longest}.")
        if int8:
            options["weight_quantization"] = "int8"
        self.statistics = Statistics()
        self._weights = select_weights(config, checkpoint.tensors(), checkpoint.name)
        self._step = make_step(config, self._weights, **options)
        self._model: Model | None = None
        shape = (config.key_heads, self.context_length, config.head_size)
        self._cache = [(_untouched(shape), _untouched(shape)) for _ in range(config.layers)]
        self._cached = np.empty(0, np.int32)  # the tokens whose keys and values the cache holds
        self._lock = locks.new()

    def compile(self) -> Model:
        """The model that reads prompts and decodes. It is compiled when first needed, unless this is called sooner."""
        with self._lock:
            if self._model is None:
                self._model = self._step.compile(np.zeros(min(PIECE, self.context_length), np.int32), 0, self._cache)
                for weight in self._weights.values():  # runs read the packed weights instead
                    release(weight)
            return self._model

    def logits(self, tokens: Sequence[int] | Array) -> Array:
        """The logits of the token that follows `tokens`. What they share with the last call's is not read again."""
        return self._logits(self._checked(tokens))

    def generate(
        self,
        tokens: Sequence[int] | Array,
        max_tokens: int | None = None,
        *,
        end_tokens: Collection[int] = (),
        sampler: Callable[[Array, Array], int] | None = None,
    ) -> Iterator[int]:
        """The tokens that follow `tokens`, until an end token, which is left out, or until the context is full.

        `sampler(logits, earlier_tokens)` chooses each, and is greedy by default. `statistics` follows the progress.
        """
        limit = None if max_tokens is None else natural("max_tokens", max_tokens)
        return self._generate(self._checked(tokens), limit, end_tokens, sampler or Sampler(temperature=0))

    def _generate(
        self, ids: Array, limit: int | None, end_tokens: Collection[int], sampler: Callable[[Array, Array], int]
    ) -> Iterator[int]:
        self.compile()
        reused, started = self._reusable(ids), time.perf_counter()
        self.statistics = statistics = Statistics(len(ids) - reused, reused)
        while statistics.tokens != limit and len(ids) <= self.context_length:
            if statistics.tokens and (window := self._config.cache_window) and len(ids) > window[1]:
                cause = f"generating beyond {window[0]} = {window[1]} in config.json is not supported"
                raise UnsupportedError(cause, "To attend to every token, remove it in a copy of the checkpoint.")
            token = sampler(self._logits(ids), ids)
            if not statistics.tokens:
                statistics.prompt_seconds = time.perf_counter() - started
            else:
                statistics.seconds = time.perf_counter() - started - statistics.prompt_seconds
            statistics.tokens += 1
            if token in end_tokens:
                statistics.stop = "end_token"
                return
            yield token
            ids = np.append(ids, np.int32(token))
        statistics.stop = "max_tokens" if statistics.tokens == limit else "context_length"

    def _run(self, tokens: Array, start: int) -> Array:
        """Read `tokens` into the cache from position `start` on, and give the next logits."""
        inputs = [tokens, np.array(start), *itertools.chain(*self._cache)]
        logits, *cache = self.compile().launcher_for(tuple([x.shape for x in inputs])).run(inputs)
        self._cache = list(zip(cache[::2], cache[1::2], strict=True))
        return logits

    def _logits(self, ids: Array) -> Array:
        with self._lock:
            for start in range(self._reusable(ids), len(ids), PIECE):
                self._cached = ids[:start]  # all that is sure to be left if the run is interrupted
                logits = self._run(ids[start : start + PIECE], start)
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

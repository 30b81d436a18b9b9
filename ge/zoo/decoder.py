"""A language model on token ids: its weights, its compiled step and its key/value cache."""

from __future__ import annotations

import contextlib
import itertools
import math
import mmap
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ge.errors import ArgumentError, BoundsError, OutOfMemoryError, RangeError, UnsupportedError
from ge.graph import Array
from ge.graph.constants import Spiller, release
from ge.model.files import PathLike
from ge.model.model import Model
from ge.passes.precision.groups import Grouped, quantize
from ge.support import locks
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.config import EMBEDDING, HEAD, Weight
from ge.zoo.gguf_checkpoint import open_checkpoint
from ge.zoo.network import Cache, make_batch_step, make_step
from ge.zoo.sampling import Sampler, natural

PIECE = 256  # the most tokens in one run, which bounds the workspace
BATCH_SIZE = 16

Choose = Callable[[Array, Array], int]  # the next token, from its logits and the earlier tokens


@dataclass
class Statistics:
    """What one generation did. The times leave out compilation, and include sampling and the caller's own work."""

    prompt_tokens: int = 0  # those that were read
    reused_tokens: int = 0  # those of the prompt that the cache already held
    prompt_seconds: float = 0.0  # until the first token
    tokens: int = 0  # generated, counting an end token
    seconds: float = 0.0  # from the first token to the last
    stop: str | None = None  # "end_token", "max_tokens" or "context_length", once it has finished
    sequences: int = 1  # whose first tokens came with their prompts

    @property
    def tokens_per_second(self) -> float:
        return (self.tokens - self.sequences) / self.seconds if self.tokens > self.sequences else 0.0


@dataclass
class _Answer:
    """One sequence as it grows."""

    ids: Array  # the prompt and `tokens`
    limit: int | None
    end_tokens: Collection[int]
    choose: Choose
    context_length: int
    window: tuple[str, int] | None
    tokens: list[int] = field(default_factory=list)
    has_ended: bool = False

    @property
    def stop(self) -> str | None:
        if self.has_ended:
            return "end_token"
        if len(self.tokens) == self.limit:
            return "max_tokens"
        return "context_length" if len(self.ids) > self.context_length else None

    def advance(self, logits: Array) -> None:
        if self.tokens and self.window and len(self.ids) > self.window[1]:
            cause = f"generating beyond {self.window[0]} = {self.window[1]} in config.json is not supported"
            raise UnsupportedError(cause, "To attend to every token, remove it in a copy of the checkpoint.")
        token = self.choose(logits, self.ids)
        self.has_ended = token in self.end_tokens
        if not self.has_ended:
            self.tokens.append(token)
            self.ids = np.append(self.ids, np.int32(token))


class Decoder:
    """A Llama, Qwen2 or Qwen3 checkpoint, given as a folder, a GGUF file or a Hugging Face name.

    `context_length` is the capacity of the cache, by default the model's own. `int8` or `int4` quantizes the weights,
    and `options` are those of `ge.compile`.
    """

    def __init__(
        self,
        model: PathLike | Checkpoint,
        *,
        context_length: int | None = None,
        int8: bool = False,
        int4: bool = False,
        **options: Any,
    ) -> None:
        if int8 and int4:
            raise ArgumentError("both int8 and int4 are set", "Choose one.")
        checkpoint = model if isinstance(model, Checkpoint) else open_checkpoint(model)
        config, stored = checkpoint.load()
        # Vectors are not packed, and each read of one would bring back the pages of the matrices around it.
        self._weights = {name: np.array(x) if len(x.shape) == 1 else x for name, x in stored.items()}
        self._config = config
        longest = config.rope.context_length
        self.context_length = longest if context_length is None else natural("context_length", context_length)
        if not 0 < self.context_length <= longest:
            raise RangeError(f"context_length is {context_length}", f"This model allows 1 to {longest}.")
        self.statistics = Statistics()
        if int8 or int4:
            self._weights = _quantized(self._weights, 8 if int8 else 4)
        self._step = make_step(config, self._weights, **options)
        self._batch_step = make_batch_step(config, self._weights, **options)
        self._model: Model | None = None
        self._batch_model: Model | None = None
        self._cache = self._new_cache()
        self._cached = np.empty(0, np.int32)  # the tokens whose keys and values the cache holds
        self._lock = locks.new()

    def compile(self) -> Model:
        """The model that reads prompts and decodes. It is compiled when first needed, unless this is called sooner."""
        with self._lock:
            if self._model is None:
                self._model = self._step.compile(np.zeros(min(PIECE, self.context_length), np.int32), 0, self._cache)
                self._release_weights()
            return self._model

    def _compile_batch(self, cache: Cache) -> Model:
        with self._lock:
            if self._batch_model is None:
                tokens = np.zeros(len(cache[0][0]), np.int32)
                self._batch_model = self._batch_step.compile(tokens, tokens.copy(), cache)
                self._release_weights()
            return self._batch_model

    def _release_weights(self) -> None:
        """Runs read the packed weights instead."""
        for weight in self._weights.values():
            for array in weight.arrays if isinstance(weight, Grouped) else [weight]:
                release(array)

    def _new_cache(self, *sequences: int) -> Cache:
        shape = (*sequences, self._config.key_heads, self.context_length, self._config.head_size)
        return [(_untouched(shape), _untouched(shape)) for _ in range(self._config.layers)]

    def logits(self, tokens: Sequence[int] | Array) -> Array:
        """The logits of the token that follows `tokens`. What they share with the last call's is not read again."""
        return self._logits(self._checked(tokens))

    def generate(
        self,
        tokens: Sequence[int] | Array,
        max_tokens: int | None = None,
        *,
        end_tokens: Collection[int] = (),
        sampler: Choose | None = None,
    ) -> Iterator[int]:
        """The tokens that follow `tokens`, until an end token, which is left out, or until the context is full.

        `sampler(logits, earlier_tokens)` chooses each, and is greedy by default. `statistics` follows the progress.
        """
        limit = None if max_tokens is None else natural("max_tokens", max_tokens)
        ids, choose, window = self._checked(tokens), sampler or Sampler(temperature=0), self._config.cache_window
        return self._generate(_Answer(ids, limit, end_tokens, choose, self.context_length, window))

    def generate_batch(
        self,
        prompts: Sequence[Sequence[int] | Array],
        max_tokens: int | Sequence[int | None] | None = None,
        *,
        end_tokens: Collection[int] = (),
        sampler: Choose | Sequence[Choose] | None = None,
        batch_size: int = BATCH_SIZE,
    ) -> list[list[int]]:
        """What `generate` gives for each of `prompts`, decoded `batch_size` at a time, which is quicker than in turn.

        `max_tokens` and `sampler` are for all prompts, or are lists with an item for each. `statistics` has the totals.
        """
        if not natural("batch_size", batch_size):
            raise ArgumentError("batch_size is 0", "It must be 1 or more.")
        limits = [x if x is None else natural("max_tokens", x) for x in _each("max_tokens", max_tokens, len(prompts))]
        samplers = _each("sampler", sampler or Sampler(temperature=0), len(prompts))
        answers = [
            _Answer(self._checked(prompt), limit, end_tokens, choose, self.context_length, self._config.cache_window)
            for prompt, limit, choose in zip(prompts, limits, samplers, strict=True)
        ]
        self.statistics = Statistics()
        if waiting := [answer for answer in reversed(answers) if not answer.stop]:
            self._decode_together(waiting, min(batch_size, len(waiting)), self.statistics)
        return [answer.tokens for answer in answers]

    def _decode_together(self, waiting: list[_Answer], size: int, statistics: Statistics) -> None:
        """The answers under way have the first places of a cache. One that ends gives its place to the last."""
        cache = self._new_cache(size)
        first, model = self.compile(), self._compile_batch(cache)
        arrays, active = list(itertools.chain(*cache)), list[_Answer]()
        statistics.sequences = len(waiting)
        while waiting or active:
            started = time.perf_counter()
            if waiting and len(active) < size:
                answer, own = waiting.pop(), [x[len(active)] for x in arrays]
                for start in range(0, len(answer.ids), PIECE):
                    logits = _run(first, answer.ids[start : start + PIECE], np.array(start), own)
                statistics.prompt_tokens += len(answer.ids)
                answer.advance(logits)
                active += [] if answer.stop else [answer]
                statistics.tokens += 1
                statistics.prompt_seconds += time.perf_counter() - started
                continue
            tokens, positions = np.array([(x.ids[-1], len(x.ids) - 1) for x in active], np.int32).T
            rows = _run(model, tokens, positions, [x[: len(active)] for x in arrays])
            for answer, logits in zip(active, rows, strict=True):
                answer.advance(logits)
            statistics.tokens += len(active)
            for place in reversed([place for place, answer in enumerate(active) if answer.stop]):
                last = active.pop()
                if place < len(active):
                    active[place] = last
                    for x in arrays:
                        x[place, :, : len(last.ids)] = x[len(active), :, : len(last.ids)]
            statistics.seconds += time.perf_counter() - started

    def _generate(self, answer: _Answer) -> Iterator[int]:
        self.compile()
        reused, started = self._reusable(answer.ids), time.perf_counter()
        self.statistics = statistics = Statistics(len(answer.ids) - reused, reused)
        while not answer.stop:
            answer.advance(self._logits(answer.ids))
            if not statistics.tokens:
                statistics.prompt_seconds = time.perf_counter() - started
            else:
                statistics.seconds = time.perf_counter() - started - statistics.prompt_seconds
            statistics.tokens += 1
            if not answer.has_ended:
                yield answer.tokens[-1]
        statistics.stop = answer.stop

    def _logits(self, ids: Array) -> Array:
        with self._lock:
            for start in range(self._reusable(ids), len(ids), PIECE):
                self._cached = ids[:start]  # all that is sure to be left if the run is interrupted
                logits = _run(
                    self.compile(), ids[start : start + PIECE], np.array(start), [*itertools.chain(*self._cache)]
                )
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


def _run(model: Model, tokens: Array, positions: Array, cache: Sequence[Array]) -> Array:
    """Read `tokens` into the cache, in place, and give the logits."""
    inputs = [tokens, positions, *cache]
    logits, *updated = model.launcher_for(tuple([x.shape for x in inputs])).run(inputs)
    for old, new in zip(cache, updated, strict=True):
        if new is not old:  # an option can keep the model from updating it in place
            old[...] = new
    return logits


def _each(name: str, given: Any, count: int) -> Sequence[Any]:
    if not isinstance(given, list | tuple):
        return [given] * count
    if len(given) != count:
        raise ArgumentError(f"{name} has {len(given)} items, for {count} prompts", "Give one for each, or one for all.")
    return given


def _quantized(weights: dict[str, Weight], bits: int) -> dict[str, Weight]:
    """The matrices in groups, unless they are already. The head keeps 8 bits, since it makes the logits."""

    def rounded(name: str) -> Weight:
        weight = weights[name]
        if isinstance(weight, Grouped) or weight.ndim != 2:
            return weight
        grouped = quantize(weight, 8 if name == HEAD else bits)
        return grouped.mapped(spiller.copy) if grouped else weight

    spiller, is_tied = Spiller(), weights[EMBEDDING] is weights[HEAD]
    names = [name for name in weights if not (is_tied and name == EMBEDDING)]
    result = dict(zip(names, map(rounded, names), strict=True))
    return {EMBEDDING: result[HEAD]} | result


def _untouched(shape: tuple[int, ...]) -> Array:
    """Float32 zeros that take memory only as they are written. `np.zeros` would take it in huge pages."""
    try:
        memory = mmap.mmap(-1, 4 * math.prod(shape), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        cause = f"cannot reserve a cache for {math.prod(shape[:-3]) * shape[-2]} tokens: {error.strerror}"
        raise OutOfMemoryError(cause, "Lower the context length, or the size of a batch.") from None
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.float32).reshape(shape)

"""What a checkpoint says about generating: how tokens are chosen, which are forbidden, and when an answer ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ge.errors import ArgumentError, RangeError
from ge.graph import Array
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.sampling import Sampler
from ge.zoo.settings import Settings

MAX_TOKENS = 1024

_FILE = "generation_config.json"
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.0, "min_p": 0.0}
_UNSUPPORTED = {
    "num_beams": 1,
    "constraints": None,
    "force_words_ids": None,
    "dola_layers": None,
    "guidance_scale": 1,
    "use_mtp": False,
    "is_assistant": False,
    "assistant_ensemble_weight": None,
    "sequence_bias": None,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "forced_bos_token_id": None,
    "force_bos_token_to_be_generated": False,
    "forced_eos_token_id": None,
    "exponential_decay_length_penalty": None,
    "watermarking_config": None,
    "token_healing": False,
    "stop_strings": None,
    "max_time": None,
}
_UNSUPPORTED_IN_SAMPLING = {"top_h": None, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}


class Generation:
    """`generation_config.json`, or `config.json` if there is none. The sampling settings in `chosen` win over it.

    `last_resort` is the end token of a checkpoint that has no such file, and names none in `config.json`.
    """

    def __init__(
        self, checkpoint: Checkpoint, chosen: Mapping[str, Any], seed: int | None, last_resort: int | None
    ) -> None:
        has_file = checkpoint.find(_FILE) is not None
        self._settings = settings = checkpoint.settings(_FILE if has_file else "config.json")
        settings.refuse_unless_neutral(_UNSUPPORTED)
        if settings.values.get("cache_implementation") == "quantized":
            raise settings.unsupported("cache_implementation", "Remove it in a copy of the checkpoint.")
        self.sampler = _sampler(settings, chosen, seed)
        self.end_tokens = _tokens(settings, "eos_token_id")
        if not (has_file or self.end_tokens or last_resort is None):
            self.end_tokens = [last_resort]
        self._suppressed = _tokens(settings, "suppress_tokens")
        self._suppressed_first = _tokens(settings, "begin_suppress_tokens")
        words = [_tokens(settings, "bad_words_ids", word) for word in settings.listed("bad_words_ids")]
        self._bad_words = [word for word in words if len(word) > 1 or set(word) - set(self.end_tokens)]
        self._ngram = settings.count("no_repeat_ngram_size", 0, least=0)

    def max_tokens(self, prompt_length: int) -> int:
        settings = self._settings
        if "max_new_tokens" in settings.values or "max_length" not in settings.values:
            return settings.count("max_new_tokens", MAX_TOKENS)
        if (longest := settings.count("max_length")) <= prompt_length:
            cause = f"the prompt has {prompt_length} tokens, and max_length in {settings.source} is {longest}"
            raise RangeError(cause, "Shorten it, or give max_tokens (--max-tokens).")
        return longest - prompt_length

    def chooser(self, prompt_length: int) -> Callable[[Array, Array], int]:
        """The sampler of one answer, which never gives a forbidden token."""
        if "min_new_tokens" in self._settings.values:
            shortest = prompt_length + self._settings.count("min_new_tokens", least=0)
        else:
            shortest = self._settings.count("min_length", 0, least=0)

        def choose(logits: Array, earlier: Array) -> int:
            forbidden = [token for token in self._forbidden(earlier, prompt_length, shortest) if token < len(logits)]
            if forbidden:
                logits = logits.copy()
                logits[forbidden] = -np.inf
            return self.sampler(logits, earlier)

        return choose

    def _forbidden(self, earlier: Array, prompt_length: int, shortest: int) -> Iterator[int]:
        yield from self._suppressed
        if len(earlier) == prompt_length:
            yield from self._suppressed_first
        if len(earlier) < shortest:
            yield from self.end_tokens
        for *start, last in self._bad_words:
            if not start or earlier[-len(start) :].tolist() == start:
                yield last
        if 0 < self._ngram <= len(earlier):
            ngrams = sliding_window_view(earlier, self._ngram)
            yield from ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(axis=1), -1]


def _tokens(settings: Settings, key: str, part: Any = None) -> list[int]:
    """The token ids that `key` holds, or that one `part` of it does."""
    tokens = settings.listed(key) if part is None else part
    if not isinstance(tokens, list) or not all(type(token) is int for token in tokens):
        raise settings.invalid(key, "an integer, or a list of them" if part is None else "a list of lists of integers")
    return [token for token in tokens if token >= 0]


def _sampler(settings: Settings, chosen: Mapping[str, Any], seed: int | None) -> Sampler:
    values = {name: settings.values.get(name, default) for name, default in _SAMPLING.items()}
    if values["top_k"] == -1:  # as vLLM spells "all"
        values["top_k"] = 0
    if values["top_p"] == 0:  # the likeliest token is always kept
        values["top_p"] = np.finfo(np.float32).tiny
    if not (settings.flag("do_sample") or "top_k" in chosen or "top_p" in chosen):
        values["temperature"] = 0
    values |= chosen
    try:
        sampler = Sampler(**values, seed=seed)
    except ArgumentError as error:
        raise ArgumentError(f"in {settings.source}, {error.cause}", error.remedy) from None
    if values["temperature"]:
        settings.refuse_unless_neutral(_UNSUPPORTED_IN_SAMPLING)
    elif values["top_k"] > 1:
        settings.refuse_unless_neutral({"penalty_alpha": 0})  # contrastive search
    return sampler

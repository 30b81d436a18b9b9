"""A conversation with a language model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ge.errors import ArgumentError
from ge.model.files import PathLike
from ge.zoo import template
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.decoder import Decoder, Statistics
from ge.zoo.sampling import Sampler
from ge.zoo.settings import Settings
from ge.zoo.tokenizer import Tokenizer

MAX_TOKENS = 1024


class Chat:
    """A conversation with a Llama, Qwen2 or Qwen3 model, given as a folder or a Hugging Face name.

    Sampling settings that are left out are the checkpoint's own. `template_variables` go to the chat template, and
    `options` to `Decoder`. `messages` is the conversation so far, and may be edited between turns.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        system: str | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        given = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "repetition_penalty": repetition_penalty}
        chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        Sampler(**chosen, seed=seed)  # a bad value is refused before anything is downloaded
        checkpoint = Checkpoint(model)
        self.decoder = Decoder(checkpoint, **options)
        self.messages: list[dict[str, Any]] = [] if system is None else [_message("system", system)]
        generation = checkpoint.settings("generation_config.json", optional=True)
        tokenizer_config = checkpoint.settings("tokenizer_config.json", optional=True)
        special = _special_tokens(tokenizer_config)
        if "eos_token" not in special:
            special = _special_tokens(checkpoint.settings("special_tokens_map.json", optional=True)) | special
        self._name, self._tokenizer = checkpoint.name, Tokenizer(checkpoint)
        self._template = template.read_template(checkpoint, tokenizer_config)
        self._variables = {"tools": None, "documents": None, **special, **(template_variables or {})}
        self._sampler = Sampler(**_sampling_defaults(generation, chosen) | chosen, seed=seed)
        self._end_tokens = {*_end_tokens(checkpoint.settings("config.json")), *_end_tokens(generation)}
        if "eos_token" in special and (end := self._tokenizer.id_of(special["eos_token"])) is not None:
            self._end_tokens.add(end)

    @property
    def has_template(self) -> bool:
        """A model without a chat template continues the text of the messages instead of answering it."""
        return self._template is not None

    @property
    def statistics(self) -> Statistics:
        """The counts and times of the latest turn."""
        return self.decoder.statistics

    def reply(self, prompt: str, max_tokens: int | None = MAX_TOKENS) -> str:
        """The answer to `prompt`. Both join `messages`."""
        return "".join(self.stream(prompt, max_tokens))

    def stream(self, prompt: str, max_tokens: int | None = MAX_TOKENS) -> Iterator[str]:
        """As `reply`, piece by piece. If it is abandoned, `messages` keeps the answer as far as it got."""
        question = _message("user", prompt)
        ids = self._encode([*self.messages, question])
        tokens = self.decoder.generate(ids, max_tokens, end_tokens=self._end_tokens, sampler=self._sampler)
        return self._recorded(question, self._tokenizer.stream(tokens, after=() if self.has_template else ids))

    def _recorded(self, question: dict[str, Any], pieces: Iterator[str]) -> Iterator[str]:
        answer = _message("assistant", "")
        self.messages += [question, answer]
        for piece in pieces:
            answer["content"] += piece
            yield piece

    def _encode(self, messages: list[dict[str, Any]]) -> list[int]:
        if self._template is None:
            text = "".join(message["content"] for message in messages)
        else:
            variables = {"add_generation_prompt": True, **self._variables, "messages": messages}
            text = template.render(self._template, variables, self._name)
        if not (ids := self._tokenizer.encode(text, add_special_tokens=self._template is None)):
            raise ArgumentError("the prompt has no tokens", "Give some text.")
        return ids


def _message(role: str, content: str) -> dict[str, Any]:
    if not isinstance(content, str):
        raise ArgumentError(f"the {role}'s message is {content!r:.60}", "Pass a string.")
    return {"role": role, "content": content}


def _special_tokens(settings: Settings) -> dict[str, str]:
    """`bos_token` and the like, which older files spell as objects."""
    texts = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.values.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}


def _end_tokens(settings: Settings) -> list[int]:
    if not all(type(token) is int for token in settings.listed("eos_token_id")):
        raise settings.invalid("eos_token_id", "an integer, or a list of them")
    return settings.listed("eos_token_id")


def _sampling_defaults(generation: Settings, chosen: Mapping[str, Any]) -> dict[str, Any]:
    names = ("temperature", "top_k", "top_p", "repetition_penalty")
    defaults = {name: generation.values[name] for name in names if name in generation.values}
    if generation.values.get("top_k") == -1:  # as vLLM spells "all"
        del defaults["top_k"]
    if not (generation.flag("do_sample") or "top_k" in chosen or "top_p" in chosen):
        defaults["temperature"] = 0
    try:
        Sampler(**{name: value for name, value in defaults.items() if name not in chosen})
    except ArgumentError as error:
        raise ArgumentError(f"in {generation.source}, {error.cause}", error.remedy) from None
    return defaults

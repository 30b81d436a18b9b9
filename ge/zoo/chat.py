"""A conversation with a language model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from ge.errors import ArgumentError
from ge.model.files import PathLike
from ge.zoo import template
from ge.zoo.decoder import BATCH_SIZE, Decoder, Statistics
from ge.zoo.generation import Generation
from ge.zoo.gguf_checkpoint import open_checkpoint
from ge.zoo.sampling import Sampler
from ge.zoo.tokenizer import Tokenizer


class Chat:
    """A conversation with a Llama, Qwen2 or Qwen3 model, given as a folder, a GGUF file or a Hugging Face name.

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
        checkpoint = open_checkpoint(model)
        self.decoder = Decoder(checkpoint, **options)
        self.messages: list[dict[str, Any]] = [] if system is None else [_message("system", system)]
        self._name, self._tokenizer = checkpoint.name, Tokenizer(checkpoint)
        self._variables = {"tools": None, "documents": None, **self._tokenizer.named, **(template_variables or {})}
        has_tools = self._variables["tools"] is not None
        self._template = template.read_template(checkpoint, self._tokenizer.options, has_tools)
        if self._template is not None:
            self._tokenizer.options.refuse_unless_neutral({"sanitize_control_tokens": False})
        self._generation = Generation(checkpoint, chosen, seed, self._tokenizer.end_token)

    @property
    def has_template(self) -> bool:
        """A model without a chat template continues the text of the messages instead of answering it."""
        return self._template is not None

    @property
    def statistics(self) -> Statistics:
        """The counts and times of the latest turn."""
        return self.decoder.statistics

    def reply(self, prompt: str, max_tokens: int | Literal["auto"] | None = "auto") -> str:
        """The answer to `prompt`. Both join `messages`. By default `max_tokens` is the checkpoint's, or 1,024."""
        return "".join(self.stream(prompt, max_tokens))

    def stream(self, prompt: str, max_tokens: int | Literal["auto"] | None = "auto") -> Iterator[str]:
        """As `reply`, piece by piece. If it is abandoned, `messages` keeps the answer as far as it got."""
        question = _message("user", prompt)
        ids = self._encode([*self.messages, question])
        generation = self._generation
        limit = generation.max_tokens(len(ids)) if max_tokens == "auto" else max_tokens
        tokens = self.decoder.generate(
            ids, limit, end_tokens=generation.end_tokens, sampler=generation.chooser(len(ids))
        )
        return self._recorded(question, self._text(tokens, ids))

    def replies(
        self, prompts: Sequence[str], max_tokens: int | Literal["auto"] | None = "auto", *, batch_size: int = BATCH_SIZE
    ) -> list[str]:
        """An answer to each of `prompts`, as if it alone came next. They are decoded together, and join no messages."""
        if isinstance(prompts, str):
            raise ArgumentError("the prompts are one string", "Pass a list of them.")
        generation, encoded = self._generation, [self._encode([*self.messages, _message("user", x)]) for x in prompts]
        answers = self.decoder.generate_batch(
            encoded,
            [generation.max_tokens(len(ids)) if max_tokens == "auto" else max_tokens for ids in encoded],
            end_tokens=generation.end_tokens,
            sampler=[generation.chooser(len(ids)) for ids in encoded],
            batch_size=batch_size,
        )
        return ["".join(self._text(tokens, ids)) for tokens, ids in zip(answers, encoded, strict=True)]

    def _text(self, tokens: Iterable[int], prompt: Sequence[int]) -> Iterator[str]:
        return self._tokenizer.stream(tokens, after=() if self.has_template else prompt)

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
            messages = list(map(template.normalized, messages))
            variables = {"add_generation_prompt": True, **self._variables, "messages": messages}
            text = template.render(self._template, variables, self._name)
        if not (ids := self._tokenizer.encode(text, add_special_tokens=self._template is None)):
            raise ArgumentError("the prompt has no tokens", "Give some text.")
        return ids


def _message(role: str, content: str) -> dict[str, Any]:
    if not isinstance(content, str):
        raise ArgumentError(f"the {role}'s message is {content!r:.60}", "Pass a string.")
    return {"role": role, "content": content}

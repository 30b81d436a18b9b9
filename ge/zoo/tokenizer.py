"""Text to tokens, and tokens back to text as they arrive."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ge.errors import ArgumentError, FormatError, UnsupportedError
from ge.support.imports import require
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.special_tokens import added_tokens, named_tokens, read_options
from ge.zoo.tokenizer_classes import choose_class

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_UNSUPPORTED: dict[str, Any] = {"fast_tokenizer_files": [], "init_inputs": [], "gguf_file": None}
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


class Tokenizer:
    """What `AutoTokenizer` makes of a checkpoint's files, without any padding or truncation that they ask for.

    `options` are the merged settings, and `named` has the text of `bos_token` and the like.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        library = require("tokenizers", "chat")
        self._source = f"tokenizer.json of {checkpoint.name}"
        config = checkpoint.settings("tokenizer_config.json", optional=True)
        config.refuse_unless_neutral(_UNSUPPORTED)
        description = checkpoint.settings("tokenizer.json").values
        kind = choose_class(checkpoint.settings("config.json"), config, description)
        self.options = options = read_options(checkpoint, config, kind, description)
        self.named = {role: token.content for role, token in named_tokens(options).items()}
        added = added_tokens(checkpoint, options, kind, description)
        model = description.get("model", {})
        if kind.pipeline:
            description |= kind.pipeline(options) | {"added_tokens": []}
            description["model"] |= {"type": "BPE", "vocab": model.get("vocab"), "merges": model.get("merges", [])}
        description |= {"padding": None, "truncation": None}
        self._encoding = {"encode_special_tokens": options.flag("split_special_tokens")}
        try:
            tokenizer = library.Tokenizer.from_str(json.dumps(description))
            tokenizer.add_tokens([library.AddedToken(**token) for token in added])
            if hasattr(tokenizer, "compile"):  # tokenizers 1, beside which transformers cannot be installed
                tokenizer = tokenizer.compile()
            else:
                tokenizer.encode_special_tokens = self._encoding.pop("encode_special_tokens")
        except Exception as error:  # tokenizers 0 raises nothing more specific
            raise FormatError(f"cannot read {self._source}: {error}") from None
        self._tokenizer = tokenizer
        self._fill = self.named.get("fill_token") if "fill_token" in kind.defaults else None
        is_bpe = "merges" in description["model"]
        self._cleans = options.flag("clean_up_tokenization_spaces") and (not is_bpe or options.flag(_CLEANS_BPE))

    @property
    def end_token(self) -> int | None:
        return self._tokenizer.token_to_id(self.named.get("eos_token", ""))

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            cause = f"the prompt is not valid Unicode: it has {text[error.start]!r}"
            raise ArgumentError(cause, "Check the encoding of the terminal or the file.") from None
        if self._fill and self._fill in text:
            raise UnsupportedError(f"the prompt has the fill_token {self._fill}", "Infilling is not supported.")
        if add_special_tokens and self.options.values.keys() & {"add_bos_token", "add_eos_token"}:
            return [*self._asked_for("bos_token"), *self.encode(text, False), *self._asked_for("eos_token")]
        try:
            return self._tokenizer.encode(text, add_special_tokens=add_special_tokens, **self._encoding).ids
        except Exception as error:
            raise FormatError(f"{self._source} cannot encode the prompt: {error}") from None

    def _asked_for(self, role: str) -> list[int]:
        is_wanted = self.options.flag(f"add_{role}") and self.named.get(role)
        return [self._tokenizer.token_to_id(self.named[role])] if is_wanted else []

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text that `tokens` add to the tokens `after`, in pieces that are whole characters."""
        pieces = self._pieces(tokens, after)
        return _cleaned(pieces) if self._cleans else pieces

    def _pieces(self, tokens: Iterable[int], after: Sequence[int]) -> Iterator[str]:
        # A token's text depends on those before it, so each piece is decoded behind the one that was last given.
        window, given = list(after), len(after)

        def pending() -> str:
            return self._tokenizer.decode(window)[len(self._tokenizer.decode(window[:given])) :]

        for token in tokens:
            if (spelling := self._tokenizer.id_to_token(token)) is None:  # embeddings are padded beyond the vocabulary
                continue
            window.append(token)
            # A run of byte tokens is decoded as a whole, across special tokens, and one bad byte spoils it all.
            if _BYTE.fullmatch(spelling) or not self._tokenizer.decode([token, token]):
                continue
            if (piece := pending()) and not piece.endswith(_INCOMPLETE):
                yield piece
                del window[:given]
                given = len(window)
        if piece := pending():
            yield piece


def _cleaned(pieces: Iterable[str]) -> Iterator[str]:
    """Drop the spaces before punctuation and contractions. Text is held back while one might still follow."""
    held = ""
    for piece in pieces:
        held += piece
        if " " not in held[-3:]:
            yield _without_spaces(held)
            held = ""
    if held:
        yield _without_spaces(held)


def _without_spaces(text: str) -> str:
    for spaced in _SPACED:
        text = text.replace(spaced, spaced.strip())
    return text

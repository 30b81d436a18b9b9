"""Text to tokens, and tokens back to text as they arrive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ge.errors import ArgumentError, FormatError
from ge.extras import require
from ge.zoo.checkpoint import Checkpoint

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """A checkpoint's `tokenizer.json`, without any padding or truncation that the file asks for."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        library, description = require("tokenizers", "chat"), checkpoint.text("tokenizer.json")
        try:
            tokenizer = library.Tokenizer.from_str(description)
            if hasattr(tokenizer, "compile"):  # tokenizers 1, beside which transformers cannot be installed
                tokenizer.padding = tokenizer.truncation = None
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
        except Exception as error:  # tokenizers 0 raises nothing more specific
            raise FormatError(f"cannot read tokenizer.json of {checkpoint.name}: {error}") from None
        self._tokenizer = tokenizer

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            cause = f"the prompt is not valid Unicode: it has {text[error.start]!r}"
            raise ArgumentError(cause, "Check the encoding of the terminal or the file.") from None
        return self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def id_of(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text that `tokens` add to the tokens `after`, in pieces that are whole characters."""
        # A token's text depends on those before it, so each piece is decoded behind the one that was last given.
        window, given = list(after), len(after)

        def pending() -> str:
            return self._tokenizer.decode(window)[len(self._tokenizer.decode(window[:given])) :]

        for token in tokens:
            if self._tokenizer.id_to_token(token) is None:  # embeddings are padded beyond the vocabulary
                continue
            window.append(token)
            if (piece := pending()) and not piece.endswith(_INCOMPLETE):
                yield piece
                del window[:given]
                given = len(window)
        if piece := pending():
            yield piece

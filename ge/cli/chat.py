"""`ge chat`: the model's text goes to standard output, and everything else to standard error."""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator

from ge.errors import RangeError
from ge.zoo.chat import Chat
from ge.zoo.decoder import Statistics
from ge.zoo.generation import MAX_TOKENS

_SETTINGS = ("system", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "context_length", "int8", "int4")
_STOPS = {"max_tokens": "; stopped at --max-tokens", "context_length": "; the context is full"}
_CLEAR = "/clear"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, a GGUF file, or a name such as HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--prompt", metavar="TEXT", help="answer this and exit; otherwise each line of standard input is a turn")
    add("--system", metavar="TEXT", help="the system message")
    add("--max-tokens", type=int, metavar="N", help=f"for each answer (default: the model's, or {MAX_TOKENS})")
    add("--context-length", type=int, metavar="N", help="the capacity of the cache (default: the model's)")
    quantization = parser.add_mutually_exclusive_group()
    for bits in (8, 4):
        quantization.add_argument(f"--int{bits}", action="store_true", help=f"quantize the weights to {bits} bits")
    add = parser.add_argument_group(
        "sampling", "The defaults are those of the model's generation_config.json."
    ).add_argument
    add("--temperature", type=float, metavar="T", help="0 is greedy")
    add("--top-k", type=int, metavar="K", help="keep the K likeliest tokens; 0 keeps all")
    add("--top-p", type=float, metavar="P", help="keep the fewest tokens whose probabilities add up to P")
    add("--repetition-penalty", type=float, metavar="R", help="above 1, tokens that have occurred are less likely")
    add("--seed", type=int, metavar="N", help="makes sampling repeatable")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    chat = Chat(options.model, **{name: getattr(options, name) for name in _SETTINGS})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the terminal's encoding lacks
    if not chat.has_template:
        _note(f"{options.model} has no chat template, so it continues the text.")
    if options.prompt is not None:
        _answer(chat, options.prompt, options.max_tokens)
        return 0
    opening, is_interactive = list(chat.messages), sys.stdin.isatty()
    if is_interactive:
        _note("Compiling the model...")
        chat.decoder.compile()
        _note(f"Ctrl-C stops an answer, {_CLEAR} starts afresh, and Ctrl-D ends.")
    for line in _typed_lines() if is_interactive else _piped_lines():
        if line.strip() == _CLEAR:
            chat.messages = list(opening)
        elif line.strip():
            try:
                _answer(chat, line, options.max_tokens)
            except (KeyboardInterrupt, RangeError) as error:
                if not is_interactive:
                    raise
                if isinstance(error, RangeError):
                    _note(f"{error.cause}. Type {_CLEAR} to start afresh.")
    return 0


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` editing and history)
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")
    _note("")


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # the tokenizer then names the bad byte
    return (line.removeprefix("\ufeff").rstrip("\r\n") for line in sys.stdin)


def _answer(chat: Chat, prompt: str, max_tokens: int | None) -> None:
    pieces = chat.stream(prompt, "auto" if max_tokens is None else max_tokens)
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
    finally:
        print(flush=True)
    _note(_summary(chat.statistics))


def _summary(turn: Statistics) -> str:
    reused = f" ({turn.reused_tokens} more were cached)" if turn.reused_tokens else ""
    speed = f" at {turn.tokens_per_second:.1f} tokens/s" if turn.tokens > 1 else ""
    prompt = f"read {turn.prompt_tokens} tokens in {turn.prompt_seconds:.2f} s{reused}"
    return f"[{prompt}; wrote {turn.tokens}{speed}{_STOPS.get(turn.stop or '', '')}]"


def _note(text: str) -> None:
    print(text, file=sys.stderr)

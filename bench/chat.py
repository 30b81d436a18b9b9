"""`ge chat` on SmolLM2-135M: speed and perplexity beside llama.cpp's, batches, memory and attention's workspace.

llama.cpp comes from llama-cpp-python, which must be built for this machine: pip install --no-binary llama-cpp-python.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from scipy.special import log_softmax

from bench.gguf_writer import write_gguf
from bench.results import page
from bench.results.targets import Target
from bench.suite import machine
from ge.device import host
from ge.graph import Array
from ge.zoo import Chat, Decoder
from ge.zoo.checkpoint import Checkpoint
from ge.zoo.gguf_file import GgufFile
from ge.zoo.network import make_step

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (  # without repeats, which a model would copy with such certainty that sampling had nothing to do
    "A compiler reads the source code of a program and turns it into instructions for a machine. It first splits the "
    "text into words, and arranges them in a tree that follows the grammar of the language. Then it checks that every "
    "name has been declared, and that the types of all values agree. The tree becomes a simpler form, in which loops "
    "can be unrolled, constants folded and dead branches removed. Next, each operation is matched with something that "
    "the processor can do, and the busiest variables are given its few registers. Finally, a linker joins the pieces "
    "with the libraries that they call. Much can go wrong on the way, so the people who build such tools spend most of "
    "their days on testing, and on error messages that tell a tired programmer what to change. Explain why."
)
PROMPT_TOKENS, NEW_TOKENS = 128, 64
SEQUENCES, CHECKED_TOKENS, SCORED_TOKENS = 8, 16, 1024
FORMATS: dict[str, dict[str, Any]] = {"F16": {}, "Q8_0": {"int8": True}, "Q4_0": {"int4": True}}
MARGINS = {"F16": 0.05, "Q8_0": 0.5, "Q4_0": 4}  # of logits, where a token at random lies about 20 below the best
LENGTHS = (512, 1024, 2048, 5120)
PAUSE_SECONDS = 0.3
PARTS = ("speed", "batch", "perplexity", "memory", "workspace")

Engine = Callable[[], dict[str, Any]]  # gives the tokens, and the tokens per second of prefill and of decode


class Llama:
    """llama.cpp in a process of its own, and the model's files in its formats."""

    def __init__(self, python: str, stack: contextlib.ExitStack) -> None:
        self._python, self._folder = python, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [python, "-P", str(Path(__file__).with_name("llama_peer.py")), str(host.thread_count())]
        self._peer = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

    def call(self, *request: Any) -> Any:
        assert self._peer.stdin and self._peer.stdout
        print(json.dumps(request, default=str), file=self._peer.stdin, flush=True)
        return json.loads(self._peer.stdout.readline() or sys.exit(f"{self._python} could not run llama-cpp-python"))

    def file(self, kind: str) -> Path:
        if not (path := self._folder / f"{kind}.gguf").exists():
            if kind == "F16":
                write_gguf(Checkpoint(MODEL), path)
            else:
                self.call("quantize", self.file("F16"), path, kind)
        return path

    def logits(self, kind: str, tokens: list[int]) -> Array:
        self.call("save_logits", self.file(kind), tokens, path := self._folder / "logits.npy")
        return np.load(path)


@functools.cache
def chat_like(kind: str) -> Chat:
    """ge's own weights of about the size of llama.cpp's format."""
    return Chat(MODEL, **FORMATS[kind])


def weight_bytes(decoder: Decoder) -> int:
    """The embedding is tied, so every step reads them all."""
    return decoder.compile().report()["weight_bytes"]


def with_ge(chat: Chat, prompt: list[int]) -> dict[str, Any]:
    """Generate as `ge chat` does, with the text decoded as it comes, but past any end token."""
    chat.decoder.logits([prompt[0] + 1])  # or the cache would still hold the prompt
    tokens: list[int] = []

    def recorded() -> Iterator[int]:
        for token in chat.decoder.generate(prompt, NEW_TOKENS):
            tokens.append(token)
            yield token

    "".join(chat._tokenizer.stream(recorded()))
    turn = chat.statistics
    return {"tokens": tokens, "prefill": turn.prompt_tokens / turn.prompt_seconds, "decode": turn.tokens_per_second}


def with_batch(chat: Chat, prompts: list[list[int]]) -> dict[str, Any]:
    answers, turn = chat.decoder.generate_batch(prompts, NEW_TOKENS), chat.statistics
    return {"tokens": answers, "prefill": turn.prompt_tokens / turn.prompt_seconds, "decode": turn.tokens_per_second}


def medians(engines: dict[str, Engine], rounds: int) -> dict[str, Array]:
    """Each engine's prefill and decode. They take turns."""
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in engines}
    os.sync()  # or the files that were just written would be flushed meanwhile
    for _ in range(rounds):
        for name, engine in engines.items():
            time.sleep(PAUSE_SECONDS)
            runs[name].append(engine())
    return {name: np.median([[run["prefill"], run["decode"]] for run in runs[name]], axis=0) for name in engines}


def check(kind: str, prompt: list[int], tokens: list[int]) -> None:
    """Greedy paths part where roundings differ, so each token need only be nearly the best for exact arithmetic."""
    exact = chat_like("F16").decoder
    for count, token in enumerate(tokens[:CHECKED_TOKENS]):
        logits = exact.logits(prompt + tokens[:count])
        assert logits.max() - logits[token] <= MARGINS[kind], f"token {count} of {tokens} is wrong, in {kind}"


def speed(llama: Llama | None, options: argparse.Namespace) -> Iterator[Target]:
    prompt = chat_like("F16")._tokenizer.encode(TEXT, add_special_tokens=False)[:PROMPT_TOKENS]
    print(f"{host.thread_count()} threads, {machine.measure().bandwidth / 1e9:.1f} GB/s measured")
    print(f"{NEW_TOKENS} tokens after a prompt of {len(prompt)}, in tokens per second, and over llama.cpp's best\n")
    print("| Format | Engine | MB | Prefill | Ratio | Decode | Ratio |\n|-|-|-|-|-|-|-|")
    for kind in options.formats:
        chats = {"ge": chat_like(kind)} | ({"ge, same file": Chat(llama.file(kind))} if llama and options.gguf else {})
        engines: dict[str, Engine] = {name: functools.partial(with_ge, chat, prompt) for name, chat in chats.items()}
        sizes = {name: weight_bytes(chat.decoder) for name, chat in chats.items()}
        for name, flash in (("llama.cpp", False), ("llama.cpp, flash attention", True)):
            if llama:
                engines[name] = functools.partial(llama.call, "generate", llama.file(kind), prompt, NEW_TOKENS, flash)
                sizes[name] = sum(entry.stop - entry.start for entry in GgufFile(llama.file(kind)).entries.values())
        for engine in engines.values():
            check(kind, prompt, engine()["tokens"])  # which warms each up too
        rates = medians(engines, options.rounds)
        best = np.max([rates[name] for name in engines if name not in chats] or [rates["ge"]], axis=0)
        for name, rate in rates.items():
            cells = " | ".join(f"{ours:.0f} | {ours / peer:.2f}x" for ours, peer in zip(rate, best, strict=True))
            print(f"| {kind} | {name} | {sizes[name] / 1e6:.0f} | {cells} |", flush=True)
        for phase, ours, peer in zip(("prefill", "decoding"), rates["ge"], best, strict=True):
            yield Target(f"{kind}, {phase}", ours / peer if llama else None, detail=f"{ours:,.0f} tokens/s")


def batch(options: argparse.Namespace) -> None:
    chat = chat_like("F16")
    tokens = chat._tokenizer.encode(TEXT, add_special_tokens=False)
    prompts = [tokens[start : start + PROMPT_TOKENS] for start in range(SEQUENCES)]
    engines: dict[str, Engine] = {
        "one": functools.partial(with_ge, chat, prompts[0]),
        "all": functools.partial(with_batch, chat, prompts),
    }
    for prompt, answer in zip(prompts, engines["all"]()["tokens"], strict=True):
        assert answer[:CHECKED_TOKENS] == list(chat.decoder.generate(prompt, CHECKED_TOKENS))
    one, together = (rate[1] for rate in medians(engines, options.rounds).values())
    print(f"\nF16: one sequence gives {one:.0f} tokens/s, {SEQUENCES} give {together:.0f}: {together / one:.2f}x")


def perplexity(llama: Llama | None, options: argparse.Namespace) -> None:
    tokens = chat_like("F16")._tokenizer.encode(topics["execmodel"], add_special_tokens=False)[:SCORED_TOKENS]

    def logits_of(chat: Chat) -> Array:
        return np.array([chat.decoder.logits(tokens[:count]) for count in range(1, len(tokens) + 1)])

    def show(kind: str, name: str, logits: Array) -> None:
        scores = log_softmax(logits, axis=1)
        loss, divergence = -scores[range(len(tokens) - 1), tokens[1:]].mean(), (np.exp(exact) * (exact - scores)).sum(1)
        print(f"| {kind} | {name} | {np.exp(loss):.3f} | {abs(divergence.mean()):.5f} |", flush=True)

    exact = log_softmax(logits_of(chat_like("F16")), axis=1)
    print(f"\n| Format | Engine | Perplexity of {len(tokens)} tokens | KL divergence from float32 |\n|-|-|-|-|")
    for kind in options.formats:
        show(kind, "ge", exact if kind == "F16" else logits_of(chat_like(kind)))
        if llama:
            if options.gguf:
                show(kind, "ge, same file", logits_of(Chat(llama.file(kind))))
            show(kind, "llama.cpp", llama.logits(kind, tokens))


def memory(chat: Chat) -> None:
    """The command's peak resident memory, once the kernel cache is warm."""
    chat.decoder.compile()
    # A child's ru_maxrss starts from its parent's, so the child reports its own.
    script = "import sys, ge.cli.main as m; s = m.main(); sys.stderr.write(open('/proc/self/status').read()); exit(s)"
    command = [sys.executable, "-c", script, "chat", MODEL, "--prompt", TEXT, "--max-tokens", str(NEW_TOKENS)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    read, written, peak = map(int, re.findall(r"(?s)read (\d+) .*wrote (\d+).*VmHWM:\s*(\d+)", report)[0])
    per_token = sum(array.nbytes for layer in chat.decoder._cache for array in layer) / chat.decoder.context_length
    cache = per_token * (read + written)
    limit = 1.5 * weight_bytes(chat.decoder) + cache + 200e6
    print(f"\nPeak memory of ge chat: {peak * 1024 / 1e6:.0f} MB")
    print(f"1.5x the weights, the {cache / 1e6:.0f} MB of cache in use and 200 MB: {limit / 1e6:.0f} MB")


def workspace(decoder: Decoder) -> None:
    """One layer reads a whole prompt in one run. Stored scores would make the bytes per token grow."""
    config = dataclasses.replace(decoder._config, layers=1)
    step = make_step(config, decoder._weights)
    print("\n| Tokens | Workspace of one layer, MB | Per token, kB |\n|-|-|-|")
    for length in LENGTHS:
        keys, values = np.zeros((2, config.key_heads, length, config.head_size), np.float32)
        model = step.compile(np.zeros(length, np.int32), 0, [(keys, values)])
        size = model.report()["workspace_bytes"]
        print(f"| {length} | {size / 1e6:.1f} | {size / length / 1e3:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chat", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to measure")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--llama", nargs="?", const=sys.executable, metavar="PYTHON", help="one with llama-cpp-python")
    parser.add_argument("--gguf", action="store_true", help="let ge run llama.cpp's files too")
    parser.add_argument("--rounds", type=int, default=5)
    page.add_argument(parser)
    options = parser.parse_args()
    if options.page and not (options.llama and "speed" in options.only and set(options.formats) == set(FORMATS)):
        parser.error("--page takes --llama, the part speed and all the formats.")
    with contextlib.ExitStack() as stack:
        llama = Llama(options.llama, stack) if options.llama else None
        if "speed" in options.only:
            speeds = list(speed(llama, options))
            if options.page:
                page.publish(options.page, "chat", speeds)
        if "batch" in options.only:
            batch(options)
        if "perplexity" in options.only:
            perplexity(llama, options)
    if "memory" in options.only:
        memory(chat_like("F16"))
    if "workspace" in options.only:
        workspace(chat_like("F16").decoder)


if __name__ == "__main__":
    main()

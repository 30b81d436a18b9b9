"""`ge chat` on SmolLM2-135M: its speed beside memory's and llama.cpp's, its peak memory, and attention's workspace.

llama.cpp comes from llama-cpp-python, which must be built for this machine: pip install --no-binary llama-cpp-python.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.suite import machine
from ge.device import host
from ge.zoo import Chat, Decoder, Sampler
from ge.zoo.config import EMBEDDING, HEAD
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
AGREEING_TOKENS = 8  # llama.cpp rounds activations to float16, so its greedy path may part from the exact one later
LENGTHS = (512, 1024, 2048, 5120)
PAUSE_SECONDS = 0.3
PARTS = ("speed", "memory", "workspace")

Engine = Callable[[], dict[str, Any]]  # gives the tokens, and the tokens per second of prefill and of decode


def weight_bytes(decoder: Decoder) -> int:
    """The size of the checkpoint's weights. The embedding is tied, so every step reads them all."""
    return sum({id(array): array.nbytes for array in decoder._weights.values()}.values())


def write_gguf(decoder: Decoder, path: Path) -> None:
    """The model with float16 matrices, and without a tokenizer."""
    import gguf

    config, writer = decoder._config, gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocabulary)
    writer.add_context_length(config.rope.context_length)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.hidden_width)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(float(config.rope.frequencies[config.head_size // 4]) ** -2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    assert decoder._weights[HEAD] is decoder._weights[EMBEDDING]
    for name, array in decoder._weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours rather than halves
            array = array.reshape(-1, 2, config.head_size // 2, config.width).swapaxes(1, 2).reshape(array.shape)
        if name != HEAD:
            stored = array.astype(np.float32).astype(np.float16 if array.ndim == 2 else np.float32)
            writer.add_tensor(names.get_name(f"model.{name}", try_suffixes=[".weight"]), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def llama_engines(python: str, decoder: Decoder, prompt: list[int]) -> Iterator[dict[str, Engine]]:
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(decoder, path := Path(folder) / "f16.gguf")
        command = [python, "-P", str(Path(__file__).with_name("llama_peer.py")), str(path), str(host.thread_count())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def run(flash: bool) -> dict[str, Any]:
                assert peer.stdin and peer.stdout
                print(json.dumps({"prompt": prompt, "count": NEW_TOKENS, "flash": flash}), file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline() or sys.exit(f"{python} could not run llama-cpp-python"))

            yield {"llama.cpp f16": lambda: run(False), "llama.cpp f16, flash attention": lambda: run(True)}


def with_ge(chat: Chat, prompt: list[int], sampler: Sampler | None = None) -> dict[str, Any]:
    """Generate as `ge chat` does, with the text decoded as it comes, but past any end token."""
    chat.decoder.logits([prompt[0] + 1])  # or the cache would still hold the prompt
    tokens: list[int] = []

    def recorded() -> Iterator[int]:
        for token in chat.decoder.generate(prompt, NEW_TOKENS, sampler=sampler):
            tokens.append(token)
            yield token

    "".join(chat._tokenizer.stream(recorded()))
    turn = chat.statistics
    return {"tokens": tokens, "prefill": turn.prompt_tokens / turn.prompt_seconds, "decode": turn.tokens_per_second}


def speed(chat: Chat, options: argparse.Namespace) -> None:
    prompt = chat._tokenizer.encode(TEXT, add_special_tokens=False)[:PROMPT_TOKENS]
    engines: dict[str, Engine] = {
        "ge": functools.partial(with_ge, chat, prompt),
        "ge, temperature 0.8 and top-p 0.95": functools.partial(
            with_ge, chat, prompt, Sampler(0.8, top_p=0.95, seed=0)
        ),
    }
    if options.int8:
        engines["ge, int8"] = functools.partial(with_ge, Chat(MODEL, int8=True), prompt)
    with contextlib.ExitStack() as stack:
        peers = stack.enter_context(llama_engines(options.llama, chat.decoder, prompt)) if options.llama else {}
        engines |= peers
        tokens = {name: engine()["tokens"] for name, engine in engines.items()}  # which warms each up too
        agreeing = {name: int(np.cumprod(np.equal(tokens["ge"], tokens[name])).sum()) for name in engines}
        assert all(agreeing[name] >= AGREEING_TOKENS for name in peers), f"the engines disagree: {tokens}"
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in engines}
        for _ in range(options.rounds):
            for name, engine in engines.items():
                time.sleep(PAUSE_SECONDS)
                runs[name].append(engine())
    bandwidth, size = machine.measure().bandwidth, weight_bytes(chat.decoder)
    print(f"{host.thread_count()} threads, {bandwidth / 1e9:.1f} GB/s measured, {size / 1e6:.0f} MB of 16-bit weights")
    print(f"{NEW_TOKENS} tokens after a prompt of {len(prompt)}, in tokens per second\n")
    print("| Engine | Prefill | Decode | Share of bandwidth | ge's decode ratio | First tokens equal to ge's |")
    print("|-|-|-|-|-|-|")
    ours = statistics.median(run["decode"] for run in runs["ge"])
    for name in engines:
        prefill, decode = (statistics.median(run[key] for run in runs[name]) for key in ("prefill", "decode"))
        share = "" if "int8" in name else f"{size * decode / bandwidth:.0%}"
        print(f"| {name} | {prefill:.0f} | {decode:.1f} | {share} | {ours / decode:.2f}x | {agreeing[name]} |")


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
    parser.add_argument("--only", choices=PARTS, help="measure one part")
    parser.add_argument("--llama", nargs="?", const=sys.executable, metavar="PYTHON", help="one with llama-cpp-python")
    parser.add_argument("--int8", action="store_true", help="time int8 weights too")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    chat, parts = Chat(MODEL), [options.only] if options.only else PARTS
    if "speed" in parts:
        speed(chat, options)
    if "memory" in parts:
        memory(chat)
    if "workspace" in parts:
        workspace(chat.decoder)


if __name__ == "__main__":
    main()

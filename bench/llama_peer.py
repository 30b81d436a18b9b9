"""llama.cpp's side of bench/chat.py. It imports nothing of ge, so that it can run in an environment of its own.

usage: python llama_peer.py MODEL.gguf THREADS

Each line of standard input is a JSON request to read `prompt` and decode `count` greedy tokens.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any

import llama_cpp
import numpy as np


def generate(model: Any, prompt: list[int], count: int) -> dict[str, Any]:
    """Generate without the Python package's sampler and detokenizer, whose time would count against llama.cpp."""

    def following(tokens: list[int]) -> int:
        model.eval(tokens)
        return int(np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),)).argmax())

    model.reset()
    start = time.perf_counter()
    tokens = [following(prompt)]
    first = time.perf_counter()
    while len(tokens) < count:
        tokens.append(following(tokens[-1:]))
    return {
        "tokens": tokens,
        "prefill": len(prompt) / (first - start),
        "decode": (count - 1) / (time.perf_counter() - first),
    }


def main(path: str, threads: int) -> None:
    settings = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    models = {flash: llama_cpp.Llama(path, flash_attn=flash, **settings) for flash in (False, True)}
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(generate(models[request["flash"]], request["prompt"], request["count"])), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

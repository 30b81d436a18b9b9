"""llama.cpp's side of bench/chat.py. It imports nothing of ge, so that it can run in an environment of its own.

usage: python llama_peer.py THREADS

Each line of standard input is a JSON list: the name of a function below, and its arguments. The result is a line too.
"""

from __future__ import annotations

import ctypes
import functools
import json
import sys
import time
from typing import Any

import llama_cpp
import numpy as np


@functools.cache
def _model(path: str, **settings: Any) -> Any:
    threads = int(sys.argv[1])
    return llama_cpp.Llama(path, n_threads=threads, n_threads_batch=threads, verbose=False, **settings)


def quantize(source: str, target: str, kind: str) -> None:
    _model(source, vocab_only=True)  # which silences the log
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(settings)):
        raise SystemExit(f"llama.cpp could not write {target}")


def save_logits(path: str, tokens: list[int], target: str) -> None:
    model = _model.__wrapped__(path, logits_all=True, n_ctx=len(tokens))
    model.eval(tokens)
    np.save(target, model.scores[: len(tokens)])


def generate(path: str, prompt: list[int], count: int, flash: bool) -> dict[str, Any]:
    """Generate without the Python package's sampler and detokenizer, whose time would count against llama.cpp."""
    model = _model(path, flash_attn=flash)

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


if __name__ == "__main__":
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), flush=True)

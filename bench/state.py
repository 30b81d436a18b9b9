"""What live state costs under `ge.jit`, and how fast a stateful program runs. It exits with 1 on a miss.

usage: python -m bench.state [--page PAGE]

Each time is the median of alternating rounds, after the results have been compared.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ge
from bench import gpt
from bench.results import page
from bench.results.targets import Target
from bench.test_speed import alternating
from examples import embed

ROUNDS = 11
PROMPT, NEW_TOKENS = list(range(8)), 200
GPTS = {"0.9M": (4, 128, 4, 512, 512), "12M": (6, 384, 6, 4096, 512)}  # layers, width, heads, words, context


def seconds(*calls: Callable[[], Any], number: int = 1) -> list[float]:
    return alternating(calls, ROUNDS, number)


def live_weights() -> Iterator[Target]:
    frozen = embed.load_weights()
    encoders = [embed.make_encoder({name: x.copy() for name, x in frozen.items()}), embed.make_encoder(frozen)]
    for length in (16, 128, 512):
        ids = np.random.default_rng(0).integers(1000, 2000, (1, length))
        calls = [partial(encode, ids, np.ones_like(ids)) for encode in encoders]
        np.testing.assert_allclose(calls[0]()["tokens"], calls[1]()["tokens"], atol=1e-4)
        live, packed = seconds(*calls, number=2048 // length)
        yield Target(f"MiniLM on {length} tokens, time with writable over read-only weights", live / packed, 1.15, True)


def tiny_call() -> Iterator[Target]:
    import jax

    def multiply_add(x: Any, y: Any) -> Any:
        return x * y + x

    x, y, ours, theirs = np.ones(4, np.float32), np.ones(4, np.float32), ge.jit(multiply_add), jax.jit(multiply_add)
    own, peer = seconds(lambda: ours(x, y), lambda: np.asarray(theirs(x, y)), number=10_000)
    yield Target("A tiny cached call", own * 1e6, 4, True, "{:.1f} µs", f"`jax.jit` takes {peer * 1e6:.1f}")


def generation(name: str, block: type[gpt.Block], how: str) -> Iterator[Target]:
    plain, model = gpt.GPT(block, *GPTS[name]), gpt.GPT(block, *GPTS[name])
    model.forward = forward = ge.jit(model.forward)  # type: ignore[method-assign]
    for prompt in (PROMPT, PROMPT[:5], PROMPT[:3]):
        assert model.generate(prompt, 4) == plain.generate(prompt, 4)
    start = time.perf_counter()
    tokens = model.generate(PROMPT, NEW_TOKENS)  # it meets each length for the first time
    first = time.perf_counter() - start
    assert tokens == plain.generate(PROMPT, NEW_TOKENS)
    ours, numpys = seconds(*(partial(x.generate, PROMPT, NEW_TOKENS) for x in (model, plain)))
    what = f"GPT of {name}, cache {how}"
    yield Target(f"{what}, vs NumPy", numpys / ours, 2, detail=f"{numpys / first:.2f}x at first")
    yield Target(f"{what}, compilations", forward.cache_info().misses, 3, True, "{}")


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.state", description=__doc__)
    page.add_argument(parser)
    options = parser.parse_args()
    targets = [*tiny_call(), *live_weights()]
    for name in GPTS:
        targets += [*generation(name, gpt.Block, "concatenated"), *generation(name, gpt.BufferedBlock, "in place")]
    return page.publish(options.page, "state", targets)


if __name__ == "__main__":
    sys.exit(main())

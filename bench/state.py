"""What live state costs under `ge.jit`, and how fast a stateful program runs. It exits with 1 on a miss.

usage: python -m bench.state

Each time is the median of alternating rounds, after the results have been compared.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import ge
from bench import gpt
from bench.test_speed import alternating
from examples import embed

ROUNDS = 11
PROMPT, NEW_TOKENS = list(range(8)), 200
GPTS = {"0.9M": (4, 128, 4, 512, 512), "12M": (6, 384, 6, 4096, 512)}  # layers, width, heads, words, context


class Row(NamedTuple):
    what: str
    value: float
    limit: float
    is_least: bool = False
    detail: str = ""

    @property
    def is_met(self) -> bool:
        return self.value >= self.limit if self.is_least else self.value <= self.limit


def seconds(*calls: Callable[[], Any], number: int = 1) -> list[float]:
    return alternating(calls, ROUNDS, number)


def live_weights() -> Iterator[Row]:
    frozen = embed.load_weights()
    encoders = [embed.make_encoder({name: x.copy() for name, x in frozen.items()}), embed.make_encoder(frozen)]
    for length in (16, 128, 512):
        ids = np.random.default_rng(0).integers(1000, 2000, (1, length))
        calls = [partial(encode, ids, np.ones_like(ids)) for encode in encoders]
        np.testing.assert_allclose(calls[0]()["tokens"], calls[1]()["tokens"], atol=1e-4)
        live, packed = seconds(*calls, number=2048 // length)
        what = f"MiniLM on {length} tokens, writable weights over read-only ones"
        yield Row(what, live / packed, 1.15, detail=f"{live * 1e3:.2f} and {packed * 1e3:.2f} ms")


def tiny_call() -> Iterator[Row]:
    import jax

    def multiply_add(x: Any, y: Any) -> Any:
        return x * y + x

    x, y, ours, theirs = np.ones(4, np.float32), np.ones(4, np.float32), ge.jit(multiply_add), jax.jit(multiply_add)
    own, peer = seconds(lambda: ours(x, y), lambda: np.asarray(theirs(x, y)), number=10_000)
    yield Row("A tiny cached call, in µs", own * 1e6, 4, detail=f"jax.jit takes {peer * 1e6:.1f}")


def generation(name: str, block: type[gpt.Block], how: str) -> Iterator[Row]:
    plain, model = gpt.GPT(block, *GPTS[name]), gpt.GPT(block, *GPTS[name])
    model.forward = forward = ge.jit(model.forward)  # type: ignore[method-assign]
    for prompt in (PROMPT, PROMPT[:5], PROMPT[:3]):
        assert model.generate(prompt, 4) == plain.generate(prompt, 4)
    start = time.perf_counter()
    tokens = model.generate(PROMPT, NEW_TOKENS)  # it meets each length for the first time
    first = time.perf_counter() - start
    assert tokens == plain.generate(PROMPT, NEW_TOKENS)
    ours, numpys = seconds(*(partial(x.generate, PROMPT, NEW_TOKENS) for x in (model, plain)))
    what = f"A GPT of {name} weights, its cache {how}"
    detail = f"{NEW_TOKENS / ours:,.0f} tokens a second; {numpys / first:.2f}x the first time"
    yield Row(f"{what}: speed over NumPy's", numpys / ours, 2, is_least=True, detail=detail)
    yield Row(f"{what}: compilations", forward.cache_info().misses, 3)


def main() -> int:
    rows = [*tiny_call(), *live_weights()]
    for name in GPTS:
        rows += [*generation(name, gpt.Block, "concatenated"), *generation(name, gpt.BufferedBlock, "in place")]
    table = Table("", "measured", "target", "", "", box=box.SIMPLE_HEAD)
    for row in rows:
        target = f"{'at least' if row.is_least else 'at most'} {row.limit:g}"
        table.add_row(row.what, f"{row.value:.3g}", target, "ok" if row.is_met else "MISS", row.detail)
    Console().print(table)
    return int(not all(row.is_met for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""An exported language model beside ONNX Runtime: the cold compile, reading a prompt, and decoding.

usage: python -m bench.llm_onnx MODEL.onnx [--rounds N] [--int8]

The model has the inputs and outputs of examples/llm_onnx/export.py. With --int8, ge quantises its weights.
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import ge
from bench.suite.cases import Array
from bench.suite.engines import onnx_session
from bench.test_speed import wait_until_idle
from examples.llm_onnx import generate

PROMPT, DECODED = 128, 32  # tokens
_TOLERANCE = 1e-3  # of the largest logit


class ArrayDecoder:
    """`generate.Decoder` for an engine that takes and returns arrays."""

    def __init__(self, run: Callable[[dict[str, Array]], list[Array]], inputs: Sequence[Any]) -> None:
        self._run, self._names, self.past = run, [spec.name for spec in inputs], 0
        self._empty = self._cache = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in inputs[3:]]

    def read_all(self, tokens: Sequence[int]) -> Array:
        """The logits after each of `tokens`."""
        total = self.past + len(tokens)
        fed = [np.array([values], np.int64) for values in (tokens, [1] * total, range(self.past, total))]
        arrays = [*fed, *(self._cache if self.past else self._empty)]
        logits, *self._cache = self._run(dict(zip(self._names, arrays, strict=True)))
        self.past = total
        return logits[0]

    def read(self, tokens: Sequence[int]) -> Array:
        return self.read_all(tokens)[-1]


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _turn(decoder: ArrayDecoder | generate.Decoder, tokens: list[int]) -> tuple[float, float, Array]:
    """The seconds for the prompt and for each token after it, and the logits."""
    wait_until_idle()
    decoder.past = 0
    first, prefill = _timed(lambda: decoder.read(tokens[:PROMPT]))
    rest, decode = _timed(lambda: [decoder.read([token]) for token in tokens[PROMPT:]])
    return prefill, decode / DECODED, np.array([first, *rest])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--int8", action="store_true")
    options = parser.parse_args()
    if options.rounds < 1 or not options.model.is_file():
        parser.error("name an ONNX file, and at least one round")

    with TemporaryDirectory() as folder, generate.device():
        os.environ["GE_CACHE_DIR"] = folder
        onnx_session(str(options.model))  # so that neither engine waits for the disk
        session, started = _timed(lambda: onnx_session(str(options.model)))
        quantization = "int8" if options.int8 else "none"
        model, compiled = _timed(lambda: ge.compile(options.model, weight_quantization=quantization))
        model.save(saved := Path(folder, "model.om"))
        os.sync()  # or the files that were just written would be flushed meanwhile
        tokens = np.random.default_rng(0).integers(int(model.outputs[0].shape[-1]), size=PROMPT + DECODED).tolist()
        turns: dict[str, list[tuple[float, float, Array]]] = {"ORT": [], "ge": [], "acl": []}
        for _ in range(options.rounds):
            model.launchers.clear()  # each token of a real answer has sizes that are new, as they are after a load
            turns["ORT"].append(_turn(ArrayDecoder(lambda feed: session.run(None, feed), model.inputs), tokens))
            turns["ge"].append(_turn(ArrayDecoder(model.run, model.inputs), tokens))
            with generate.Decoder(saved, len(tokens)) as decoder:
                decoder.read(tokens[: PROMPT - 1])  # the weights are mapped, and this brings them in
                turns["acl"].append(_turn(decoder, tokens))

    expected = turns["ORT"][0][2]
    error = max(np.abs(turn[2] - expected).max() for turn in turns["ge"] + turns["acl"]) / np.abs(expected).max()
    report = model.report({"input_ids": (1, 1), "attention_mask": (1, 2), model.inputs[3].name: (1, -1, 1, -1)})
    on_host = sum(task["unit"] == "host" for task in report["tasks"])
    print(f"logit error {error:.1e} of the largest; {len(model.variants)} variants; {on_host} host tasks")
    if not options.int8 and not error <= _TOLERANCE:
        raise SystemExit("the logits differ from ONNX Runtime's")
    print(
        f"cold compile {compiled:.1f} s, which is {compiled / started:.1f} times ORT's session start, {started:.1f} s"
    )
    medians = {name: [statistics.median(turn[k] for turn in done) for k in (0, 1)] for name, done in turns.items()}
    table = Table("", f"prompt of {PROMPT}", "speed-up", "each token after it", "speed-up", box=box.SIMPLE_HEAD)
    for name, times in medians.items():
        pairs = (
            (f"{ours * 1e3:.1f} ms", f"{peer / ours:.2f}") for ours, peer in zip(times, medians["ORT"], strict=True)
        )
        table.add_row(name, *(cell for pair in pairs for cell in pair))
    Console().print(table)


if __name__ == "__main__":
    main()

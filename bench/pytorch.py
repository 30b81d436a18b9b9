"""`torch.compile(backend="ge")` beside eager PyTorch, and beside the default backend with freezing on.

usage: python -m bench.pytorch [--models resnet50,bert] [--engines ge,inductor,eager] [--rounds N] [--page PAGE]

It needs `pip install ".[test-models]"`, and a C++ compiler for Inductor. Each engine has a process of its own, with
empty caches. They compile one after the other, and then take turns to run.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from multiprocessing.connection import Connection
from typing import Any

from bench.results import page
from bench.results.targets import Target
from ge.device import host

TOLERANCE = 1e-4  # as a share of the largest expected value
PAUSE = 0.25  # seconds for the last engine's threads to stop spinning
CALLS = 5  # in each round, after one to warm up


def relative_error(actual: Any, expected: Any) -> float:
    return float((actual - expected).abs().max() / expected.abs().max())


def _load(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if name == "resnet50":
        classifier = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        return classifier, torch.randn(1, 3, 224, 224)
    return transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased"), torch.randint(1000, 9000, (1, 128))


def _serve(name: str, engine: str, cache: str, connection: Connection) -> None:
    """Sends the time of the first call and its error, and then the times of a round whenever it is asked."""
    os.environ.update(GE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache, TMPDIR=cache, TORCHINDUCTOR_FREEZING="1")
    import torch

    warnings.filterwarnings("error", "ge leaves")
    torch.set_num_threads(host.thread_count())
    torch.set_grad_enabled(False)
    model, x = _load(name)
    expected, start = model(x)[0], time.perf_counter()
    model = model if engine == "eager" else torch.compile(model, backend=engine, fullgraph=True)
    error = relative_error(model(x)[0], expected)
    connection.send((time.perf_counter() - start, error))
    while connection.recv():
        moments = []
        for _ in range(CALLS + 1):
            model(x)
            moments.append(time.perf_counter())
        connection.send([after - before for before, after in itertools.pairwise(moments)])


def measure(name: str, engines: list[str], rounds: int) -> list[Target]:
    context, connections, first_calls = multiprocessing.get_context("spawn"), {}, {}
    samples: dict[str, list[float]] = {engine: [] for engine in engines}
    with tempfile.TemporaryDirectory() as folder:
        for engine in engines:
            connections[engine], theirs = context.Pipe()
            context.Process(target=_serve, args=(name, engine, tempfile.mkdtemp(dir=folder), theirs)).start()
            theirs.close()
            first_calls[engine] = connections[engine].recv()
        for _ in range(rounds):
            for engine, connection in connections.items():
                time.sleep(PAUSE)
                connection.send(True)
                samples[engine] += connection.recv()
        for connection in connections.values():
            connection.send(False)
        for process in context.active_children():
            process.join()
    assert all(error <= TOLERANCE for _, error in first_calls.values())
    rows, own = [], statistics.median(samples[engines[0]])
    for engine, (seconds, error) in first_calls.items():
        detail, median = f"first call {seconds:.0f} s, error {error:.0e}", statistics.median(samples[engine])
        if engine == engines[0]:
            rows.append(Target(f"{name} in {engine}", median * 1e3, form="{:.0f} ms", detail=detail))
        else:
            rows.append(Target(f"{name} vs {engine}", median / own, detail="" if engine == "eager" else detail))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", default="resnet50,bert")
    parser.add_argument("--engines", default="ge,inductor,eager")
    parser.add_argument("--rounds", type=int, default=7)
    page.add_argument(parser)
    arguments, rows = parser.parse_args(), []
    for name in arguments.models.split(","):
        if name not in ("resnet50", "bert"):
            parser.error(f"there is no model {name}")
        rows += measure(name, arguments.engines.split(","), arguments.rounds)
    page.publish(arguments.page, "pytorch", rows)


if __name__ == "__main__":
    main()

"""Files from ONNX Runtime's optimiser, skl2onnx and onnxmltools, against ONNX Runtime. It exits with 1 on a miss.

usage: python -m bench.onnx_files [-k PATTERN | --page PAGE]
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import ge
from bench.results import page
from bench.results.targets import Target, worst
from bench.suite.engines import onnx_session
from bench.suite.model_files import onnx_file
from bench.suite.tree_models import TRAINED, samples
from bench.test_speed import alternating
from ge.cli.units import duration

ROUNDS = 9
LEAST_ENCODER_SPEED, LEAST_TREE_SPEED = 1.15, 1.5

Feeds = list[dict[str, Any]]  # that one round goes through


def _workloads() -> Iterator[tuple[str, str, Feeds, float]]:
    """The name, model, feeds and target of each. One row again and again would train the branch predictor."""
    for length in (16, 128):
        ids = np.random.default_rng(0).integers(1000, 20000, (10, 1, length))
        feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in ids]
        yield f"minilm_optimised-{length}", "minilm_optimised", feeds, LEAST_ENCODER_SPEED
    rows = samples()[0][TRAINED:]
    for model in ("forest", "xgboost", "lightgbm"):
        yield f"{model}-1", model, [{"X": row[None]} for row in rows[:2000]], LEAST_TREE_SPEED
        yield f"{model}-{len(rows)}", model, [{"X": rows}], LEAST_TREE_SPEED


def _check(ours: list[Any], theirs: list[Any]) -> None:
    """The last output is the states or the probabilities. A label may differ only where two of those are equal."""
    np.testing.assert_allclose(ours[-1], theirs[-1], rtol=0, atol=1e-5 * abs(theirs[-1]).max())
    if len(theirs) == 2:
        assert ((ours[0] == theirs[0]) | (np.ptp(theirs[1], axis=1) < 1e-5)).all()


def _run_each(run: Callable[[Any], Any], feeds: Feeds) -> None:
    for feed in feeds:
        run(feed)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.onnx_files", description=__doc__)
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "-k", default="", metavar="PATTERN", help="only the workloads that this regular expression finds"
    )
    page.add_argument(group)
    options = parser.parse_args()
    targets = []
    for name, model, feeds, target in _workloads():
        if re.search(options.k, name):
            runs = ge.compile(path := onnx_file(model)).run, partial(onnx_session(path).run, None)
            for feed in feeds:
                _check(*(run(feed) for run in runs))
            times = alternating([partial(_run_each, run, feeds) for run in runs], ROUNDS, 1)
            ours, theirs = (seconds / len(feeds) for seconds in times)
            targets.append(Target(name, theirs / ours, target, detail=duration(ours)))
    trees = {row.title: row.measured for row in targets if row.bound == LEAST_TREE_SPEED}
    return page.publish(options.page, "onnx_files", [*targets, worst("Trees, at worst", trees, LEAST_TREE_SPEED)])


if __name__ == "__main__":
    sys.exit(main())

"""Time models of many families beside ONNX Runtime and OpenVINO, at batch 1 and in float32.

    python -m bench.families --page docs/performance.md
    python -m bench.families whisper swin

Without names it times them all, which takes about three minutes once their files are there.
"""

from __future__ import annotations

import argparse
import math
import sys
from typing import NamedTuple

from bench.report import describe
from bench.results import page, tables
from bench.results.store import Results, describe_machine
from bench.results.targets import MODEL_PEERS, MODEL_SPEED_UPS, Target, mean_speed_up
from bench.suite import machine
from bench.suite.architectures import ARCHITECTURES, DYNAMO, IMAGE, TEXT, TORCHSCRIPT
from bench.suite.engines import ENGINES
from bench.suite.models import Run
from bench.suite.workloads import Workload, from_run
from bench.test_speed import alternating, checked_call, warm_up
from ge.cli.units import duration

MEAN_SPEED_UP, LEAST_SPEED_UP = 1.3, 1.1  # over the models that have no target of their own
TURN = 0.1  # seconds of calls by one engine, unless one call takes longer


class Row(NamedTuple):
    title: str
    exporter: str
    workload: Workload
    target: float | None


def _row(model: str, title: str, exporter: str, shape: tuple[int, ...]) -> Row:
    return Row(title, exporter, from_run(Run(model, shape), "openvino"), MODEL_SPEED_UPS.get(model))


ROWS = {
    "resnet50": _row("resnet50", "ResNet-50", "`onnx.helper`", IMAGE),
    "minilm": _row("minilm", "MiniLM", TORCHSCRIPT, TEXT),
    "vit_base": _row("vit_base", "ViT-B/16", DYNAMO, IMAGE),
    "mobilenet": _row("mobilenet", "MobileNetV2", "`onnx.helper`", IMAGE),
    **{name: _row(name, item.title, item.exporter, item.shape) for name, item in ARCHITECTURES.items()},
}


def _seconds(workload: Workload, rounds: int) -> dict[str, float]:
    calls = [checked_call(workload, engine)[0] for engine in workload.prepare]
    return dict(zip(workload.prepare, alternating(calls, rounds, math.ceil(TURN / warm_up(calls[0]))), strict=True))


def _times(results: Results, rows: list[Row]) -> str:
    lines = []
    for title, exporter, workload, _ in rows:
        times = [duration(results.seconds[workload.name][engine]) for engine in ("ge", *MODEL_PEERS)]
        ratio = tables.ratio_text(results.speed_up(workload.name, *MODEL_PEERS))
        lines.append([title, exporter, workload.shape, *times, ratio])
    engines = (ENGINES[engine].title for engine in ("ge", *MODEL_PEERS))
    return tables.table(["Model", "Exporter", "Input", *engines, "vs the faster"], lines)


def _targets(results: Results) -> list[Target]:
    def speed_up(row: Row) -> float | None:
        return results.speed_up(row.workload.name, *MODEL_PEERS)

    others = [row for row in ROWS.values() if row.target is None]
    mean = mean_speed_up(results, [row.workload for row in others], *MODEL_PEERS)
    return [
        *(Target(f"{row.title} ({row.exporter})", speed_up(row), row.target) for row in ROWS.values() if row.target),
        Target(f"The {len(others)} others, geometric mean", mean, MEAN_SPEED_UP),
        *(Target(row.title, speed_up(row), LEAST_SPEED_UP) for row in others),
    ]


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m bench.families", description=__doc__, formatter_class=layout)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=7, help="each engine's turns at a model (default: 7)")
    page.add_argument(parser)
    options = parser.parse_args()
    if unknown := set(options.models) - set(ROWS):
        parser.error(f"there is no model {min(unknown)!r}. Choose among {', '.join(ROWS)}.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    if options.page and options.models:
        parser.error("--page takes all the models.")
    rows, results = [ROWS[name] for name in options.models or ROWS], Results(describe_machine(machine.measure()))
    for title, _, workload, _ in rows:
        results.seconds[workload.name] = _seconds(workload, options.rounds)
        print(f"{title}: {results.speed_up(workload.name, *MODEL_PEERS):.2f}x", file=sys.stderr, flush=True)
    print(_times(results, rows), end="\n\n")
    page.publish(options.page, "families", _targets(results), describe(results, ("onnxruntime", "openvino")))


if __name__ == "__main__":
    main()

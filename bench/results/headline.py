"""Draw the README's chart from the tables of the page of results.

usage: python -m bench.results.headline docs/performance.md

A benchmark that writes into that page does this too.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from bench.results import chart

# For each job, its bars: the label, the start of the row in the page's tables, and the peer.
BARS = {
    "Speed up NumPy": [
        ("NPBench, mean", "M: vs NumPy, geometric mean", "NumPy"),
        ("NPBench, mean", "M: vs Numba, geometric mean", "Numba"),
        ("NPBench, worst kernel", "M: vs Numba, at worst", "Numba"),
        ("Single calls, mean", "Single calls vs NumPy, geometric mean", "NumPy"),
    ],
    "Take gradients": [("14 programs, mean", "Speed vs JAX, geometric mean", "JAX")],
    "Replace ONNX Runtime": [
        ("ResNet-50", "ResNet-50 (`onnx.helper`)", "ONNX Runtime or OpenVINO, the faster"),
        ("12 other networks, mean", "The 12 others, geometric mean", "ONNX Runtime or OpenVINO, the faster"),
        ("Tree ensembles, worst", "Trees, at worst", "ONNX Runtime"),
    ],
    "Compile PyTorch": [
        ("ResNet-50, inference", "resnet50 vs inductor", "Inductor"),
        ("ResNet-18, training", "ResNet-18 vs inductor", "Inductor"),
    ],
    "Chat": [
        ("SmolLM2-135M, 8 bits", "Q8_0, decoding", "llama.cpp"),
        ("SmolLM2-135M, 4 bits", "Q4_0, decoding", "llama.cpp"),
    ],
}


def _measured(text: str, title: str) -> float:
    """The ratio that the row gives as measured, after its target if the table has those."""
    row = re.search(rf"^\| {re.escape(title)}[^|]*\|(?:[^|\d]*\|| [≥≤][^|]*\|)? \**([\d.]+)x", text, re.MULTILINE)
    if not row:
        raise SystemExit(f"the page has no ratio in a row that starts with {title!r}, which the chart needs")
    return float(row[1])


def svg(text: str) -> str:
    rows: list[chart.Row] = []
    for job, bars in BARS.items():
        rows += [(job, None, ""), *((label, _measured(text, title), f"vs {peer}") for label, title, peer in bars)]
    return chart.bars(rows, "ge's speed over its peers', on two cores: left of 1x, ge is slower")


def draw(page: Path) -> None:
    page.with_name("headline.svg").write_text(svg(page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.results.headline", description=__doc__)
    parser.add_argument("page", type=Path)
    draw(parser.parse_args().page)

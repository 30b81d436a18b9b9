"""Print saved results, or write their targets and chart into a page of the docs.

    python -m bench.report results.json more.json --page docs/performance.md

Later files win. The targets replace what stands between the page's markers, and the chart goes beside it.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path

from bench.results import chart, page, tables
from bench.results.store import PEER_PACKAGES, Results
from bench.results.targets import targets
from bench.suite.workloads import ONE_THREAD, PARTS


def describe(results: Results, peers: Sequence[str] = PEER_PACKAGES) -> str:
    if not results.machine:
        return ""
    versions = ", ".join(f"{name} {version}" for name, version in results.machine["versions"].items() if name in peers)
    text = "Measured on {threads} threads of a {cpu} processor with {vector_bits}-bit vectors: an FMA peak of\n"
    text += "{:.0f} GFLOP/s, and a read bandwidth of {:.0f} GB/s. The peers are {}."
    return text.format(results.machine["flops"] / 1e9, results.machine["bandwidth"] / 1e9, versions, **results.machine)


def markdown(results: Results) -> str:
    def times(part: str) -> str:
        return tables.of_times(results, PARTS[part])

    sections = {
        "Targets": [describe(results), tables.of_targets(targets(results))],
        "Models": [times("models")],
        "Models on one thread": [times(ONE_THREAD)],
        "Quantised MiniLM": [times("int8"), tables.of_errors(results, PARTS["int8"])],
        "Beside a busy process": [times("busy")],
        "Micro-benchmarks": [tables.of_times(results, PARTS["micro"], means=("small", "large", ""))],
        "Streams": [times("streams")],
        "Start-up": [times("start-up")],
        "Compile time": [tables.of_times(results, PARTS["compile"], means=("",))],
    }
    blocks = (block for title, body in sections.items() if any(body) for block in (f"## {title}", *body))
    return "\n\n".join(filter(None, blocks))


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m bench.report", description=__doc__, formatter_class=layout)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="saved by python -m bench --save")
    page.add_argument(parser)
    options = parser.parse_args()
    for path in options.files:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    results = functools.reduce(Results.merged, map(Results.read, options.files))
    if not options.page:
        print(markdown(results))
        return
    picture = options.page.with_suffix(".svg")
    table = tables.of_targets(targets(results), is_padded=False)
    page.write(options.page, "report", describe(results), table, f"![Each workload's speed]({picture.name})")
    picture.write_text(chart.svg(results), encoding="utf-8")


if __name__ == "__main__":
    main()

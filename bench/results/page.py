"""The manual's page of results. Each benchmark writes its own section, which stands between two markers."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path

from bench.results import headline, tables
from bench.results.targets import Target

END = "<!-- End -->"


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def add_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--page", type=_file, help="write the results into this page, and draw its chart again")


def parse_models(benchmark: str, description: str | None, known: Collection[str]) -> argparse.Namespace:
    """The command line of a benchmark that measures some of its models, or all of them for the page."""
    parser = argparse.ArgumentParser(f"python -m bench.{benchmark}", description=description)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("names", nargs="*", default=[], metavar="NAME", help=", ".join(known))
    add_argument(group)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no model {min(unknown)}")
    return options


def write(page: Path, benchmark: str, *blocks: str) -> None:
    """Put `blocks` in place of the section of `python -m bench.<benchmark>`."""
    start = f"<!-- bench.{benchmark} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    _, found, after = rest.partition(END)
    if not found:
        raise SystemExit(f"{page} needs the lines {start} and {END}")
    text = "\n\n".join(filter(None, blocks))
    page.write_text("\n".join([before + start, text, END + after]), encoding="utf-8")
    headline.draw(page)


def publish(page: Path | None, benchmark: str, targets: Sequence[Target], *notes: str) -> int:
    """Print the targets, and write them into `page` if there is one. The result is an exit status: 1 on a miss."""
    print(tables.of_targets(targets), *notes, sep="\n\n")
    if page:
        write(page, benchmark, tables.of_targets(targets, is_padded=False), *notes)
    return int(any(target.verdict == "missed" for target in targets))

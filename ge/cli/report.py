"""A model's report, laid out for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from ge.cli.units import duration, size
from ge.graph.names import escaped
from ge.model.estimate.report import caveats

_FILE_WIDTH = 100_000
MEMORY_TITLES = {
    "weight_bytes": "weights",
    "workspace_bytes": "workspace",
    "live_bytes": "live at the peak",
    "no_reuse_bytes": "workspace without reuse",
}


def new_console() -> Console:
    """A console that folds no line in a file or a pipe, so that names stay whole, to be searched for and copied."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _FILE_WIDTH
    return console


def table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD)


def plain(text: object) -> Text:
    """A user's text, which can hold neither markup nor a terminal's control codes."""
    return Text(escaped(str(text)))


def plain_table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    laid_out = table(*(Column(title, overflow="fold") for title in titles))
    for row in rows:
        laid_out.add_row(*map(plain, row))
    return laid_out


def shape_text(shape: Iterable[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def estimated_time(us: float, low_us: float, high_us: float) -> str:
    time, low, high = (duration(figure / 1e6) for figure in (us, low_us, high_us))
    return f"{time}, from a cost model and not measured (low {low}, high {high})"


def estimate(report: Mapping[str, Any]) -> Group:
    """The tasks on the chip, and the time of a run."""
    soc, total = report["soc"], report["estimated_us"]
    numbers = (Column(title, justify="right") for title in ("ops fused", "stream", "estimated"))
    tasks = table(Column("task", justify="right"), "unit", Column("name", overflow="fold"), *numbers, "limit")
    for number, task in enumerate(report["tasks"], 1):
        timing = ("", "") if total is None else (duration(task["estimated_us"] / 1e6), task["limit"])
        tasks.add_row(
            str(number), task["unit"], plain(task["name"]), str(len(task["ops"])), str(task["stream"]), *timing
        )
    time = "depends on the sizes" if total is None else estimated_time(total, report["low_us"], report["high_us"])
    notes = caveats(report)
    return Group(tasks, Text.assemble((f"Estimated time on {soc['name']}: ", "bold"), time), *map(plain, notes))


def render(report: Mapping[str, Any]) -> Group:
    """The ops, tasks and memory of a `Model.report` in which every size is bound."""
    counts = report["op_counts"]
    ops = Text.assemble((f"{sum(counts.values())} ops: ", "bold"), ", ".join(f"{op}={n}" for op, n in counts.items()))
    memory = table("memory", Column("size", justify="right"))
    for key, title in MEMORY_TITLES.items():
        memory.add_row(title, size(report[key]))
    return Group(ops, estimate(report), memory)

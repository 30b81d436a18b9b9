"""A model's report, laid out for a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from ge.cli.units import size

_MEMORY = {
    "weight_bytes": "weights",
    "workspace_bytes": "workspace",
    "live_bytes": "live at the peak",
    "no_reuse_bytes": "workspace without reuse",
}


def table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD)


def render(report: Mapping[str, Any]) -> Group:
    """`report` comes from `Model.report`, with every size bound."""
    counts = report["op_counts"]
    ops = Text.assemble((f"{sum(counts.values())} ops: ", "bold"), ", ".join(f"{op}={n}" for op, n in counts.items()))
    tasks = table(Column("task", justify="right"), "unit", Column("name", overflow="fold"))
    for number, task in enumerate(report["tasks"], 1):
        tasks.add_row(str(number), task["unit"], Text(task["name"]))
    memory = table("memory", Column("size", justify="right"))
    for key, title in _MEMORY.items():
        memory.add_row(title, size(report[key]))
    return Group(ops, tasks, memory)

"""Results as Markdown tables, which are padded for a terminal and plain for a page. Losses are in bold."""

from __future__ import annotations

from collections.abc import Sequence

from bench.results.store import Results
from bench.results.targets import Target, mean_speed_up, share_of_peak
from bench.suite.engines import ENGINES
from bench.suite.workloads import StartUp, Workload
from ge.cli.units import duration

Rows = Sequence[Workload | StartUp]


def table(header: Sequence[str], rows: Sequence[Sequence[str]], is_padded: bool = True) -> str:
    """A Markdown table, without its empty columns."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) if is_padded else 0 for column in columns]
    lines = [list(map(str.ljust, cells, widths)) for cells in zip(*columns, strict=True)]
    text = [f"| {' | '.join(cells)} |" for cells in lines]
    text[1:1] = ["".join(f"|{'-' * max(width + 2, 3)}" for width in widths) + "|"] if lines else []
    return "\n".join(text)


def ratio_text(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio >= 1 else f"**{ratio:.2f}x**"


def of_times(results: Results, rows: Rows, means: Sequence[str] = ()) -> str:
    """The table of times. `means` are the endings of the names of rows that get a geometric mean."""
    others = [engine for engine in ENGINES if engine != "ge"]
    lines = []
    for row in rows:
        if times := results.seconds.get(row.name):
            cells = [
                f"{duration(times[engine])} {ratio_text(results.speed_up(row.name, engine))}" if engine in times else ""
                for engine in others
            ]
            own, share = times.get("ge"), share_of_peak(results, row)
            lines.append([row.name, row.shape, duration(own) if own else "", *cells, f"{share:.0%}" if share else ""])
    for ending in means:
        chosen = [row for row in rows if row.name.endswith(ending)]
        if any(cells := [ratio_text(mean_speed_up(results, chosen, engine)) for engine in others]):
            lines.append([f"Geometric mean, {ending or 'all'}", "", "", *cells, ""])
    return table(["Workload", "First input", "ge", *(ENGINES[engine].title for engine in others), "Peak"], lines)


def of_errors(results: Results, rows: Rows) -> str:
    lines = [
        [row.name, *(f"{errors[engine]:.2%}" if engine in errors else "" for engine in ENGINES)]
        for row in rows
        if (errors := results.errors.get(row.name))
    ]
    return table(["RMS error against the float model", *(engine.title for engine in ENGINES.values())], lines)


def of_targets(targets: Sequence[Target], is_padded: bool = True) -> str:
    lines = []
    for target in targets:
        bound = "" if target.bound is None else f"{'≤' if target.is_upper else '≥'} {target.form.format(target.bound)}"
        measured = target.verdict if target.measured is None else target.form.format(target.measured)
        measured = f"**{measured}, missed**" if target.verdict == "missed" else measured
        lines.append([target.title, bound, measured, target.detail])
    return table(["Measure", "Target", "Measured", "Detail"], lines, is_padded)

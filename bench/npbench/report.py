"""The tables and the chart of NPBench's results."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bench.results import chart
from bench.results.tables import ratio_text, table

Results = Mapping[str, Mapping[str, Any]]  # by kernel and preset
PEERS = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX"}


class Target(NamedTuple):
    what: str
    value: float
    limit: float
    is_least: bool
    unit: str = "x"

    @property
    def is_met(self) -> bool:
        return self.value >= self.limit if self.is_least else self.value <= self.limit


def _best(row: Mapping[str, Any], peer: str) -> str | None:
    """The fastest correct form for `peer`."""
    return min((form for form in row["seconds"] if form.startswith(peer)), key=row["seconds"].get, default=None)


def _ratio(row: Mapping[str, Any], peer: str) -> float | None:
    form = _best(row, peer)
    return (
        row["seconds"][form] / row["seconds"]["ge"]
        if form and "ge" in row["seconds"] and not row["is_folded"]
        else None
    )


def _presets(results: Results) -> list[str]:
    return list(dict.fromkeys(preset for rows in results.values() for preset in rows))


def targets(results: Results) -> Iterator[Target]:
    for preset in _presets(results):
        rows = {name: rows[preset] for name, rows in results.items() if "ge" in rows.get(preset, {}).get("seconds", ())}
        yield Target(f"{preset}: kernels that match NumPy, of {len(results)}", len(rows), len(results) - 5, True, "")
        for peer, mean, least in (("numba", 2, 0.5), ("jax", 2, None), ("numpy", None, 0.9)):
            ratios = {name: ratio for name, row in rows.items() if (ratio := _ratio(row, peer))}
            if ratios and mean:
                yield Target(
                    f"{preset}: vs {PEERS[peer]}, geometric mean",
                    statistics.geometric_mean(ratios.values()),
                    mean,
                    True,
                )
            if ratios and least:
                worst = min(ratios, key=ratios.__getitem__)
                yield Target(f"{preset}: vs {PEERS[peer]}, at worst ({worst})", ratios[worst], least, True)
        if times := {name: row["compile"]["ge"] for name, row in rows.items()}:
            slowest = max(times, key=times.__getitem__)
            yield Target(f"{preset}: compile time, at worst ({slowest})", times[slowest], 5, False, " s")
        theirs = [row["compile"][form] for row in rows.values() if (form := _best(row, "numba"))]
        if theirs and preset == _presets(results)[0]:  # Numba compiles once for all sizes
            what = f"{preset}: compile time, median, against Numba's"
            yield Target(what, statistics.median(times.values()), round(statistics.median(theirs), 2), False, " s")


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.{1 + (seconds < 0.01)}f} ms"


def _cells(row: Mapping[str, Any] | None) -> list[str]:
    if row is None:
        return [""] * 5
    if "ge" not in row["seconds"]:
        return ["**refused**" if row["failures"]["ge"] != "a wrong result" else "**wrong**", "", "", "", ""]
    ratios = [ratio_text(_ratio(row, peer)) for peer in PEERS]
    return ["a constant" if row["is_folded"] else _time(row["seconds"]["ge"]), *ratios, f"{row['compile']['ge']:.2f} s"]


def markdown(results: Results, others: list[Target], picture: str = "") -> str:
    goals = [
        [
            x.what,
            f"{'at least' if x.is_least else 'at most'} {x.limit:g}{x.unit}",
            f"{x.value:.3g}{x.unit}",
            "met" if x.is_met else "**missed**",
        ]
        for x in (*targets(results), *others)
    ]
    presets = _presets(results)
    header = ["Kernel", *(title for preset in presets for title in (f"ge at {preset}", *PEERS.values(), "Compile"))]
    lines = [
        [name, *(cell for preset in presets for cell in _cells(rows.get(preset)))] for name, rows in results.items()
    ]
    return "\n\n".join(
        filter(None, [table(["Measure", "Target", "Measured", "Result"], goals), picture, table(header, lines)])
    )


def svg(results: Results) -> str:
    rows: list[chart.Row] = []
    for preset in _presets(results):
        ratios = {
            name: {peer: ratio for peer in PEERS if (ratio := _ratio(found[preset], peer))}
            for name, found in results.items()
            if preset in found
        }
        bars = [
            (name, min(found.values()), PEERS[min(found, key=found.__getitem__)])
            for name, found in ratios.items()
            if found
        ]
        rows += [(f"Preset {preset}", None, ""), *sorted(bars, key=lambda bar: -bar[1])]
    return chart.bars(rows)

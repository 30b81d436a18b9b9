"""The tables and the chart of NPBench's results."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from bench.results import chart
from bench.results.tables import ratio_text, table
from bench.results.targets import Target, worst_and_misses

Results = Mapping[str, Mapping[str, Any]]  # by kernel and preset
PEERS = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX"}
SECONDS = "{:.3g} s"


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
        matching = f"{preset}: kernels that match NumPy, of {len(results)}"
        yield Target(matching, len(rows), len(results) - 5, form="{}")
        for peer, mean, least in (("numba", 2, 0.5), ("jax", 2, None), ("numpy", None, 0.9)):
            ratios = {name: ratio for name, row in rows.items() if (ratio := _ratio(row, peer))}
            title = f"{preset}: vs {PEERS[peer]}"
            if ratios:
                yield Target(f"{title}, geometric mean", statistics.geometric_mean(ratios.values()), mean)
            if least:
                yield from worst_and_misses(title, ratios, least)
        if times := {name: row["compile"]["ge"] for name, row in rows.items()}:
            slowest = max(times, key=times.__getitem__)
            yield Target(f"{preset}: compile time, at worst ({slowest})", times[slowest], 5, True, SECONDS)
        theirs = [row["compile"][form] for row in rows.values() if (form := _best(row, "numba"))]
        if theirs and preset == _presets(results)[0]:  # Numba compiles once for all sizes
            what = f"{preset}: compile time, median, against Numba's"
            yield Target(what, statistics.median(times.values()), round(statistics.median(theirs), 2), True, SECONDS)


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.{1 + (seconds < 0.01)}f} ms"


def _cells(row: Mapping[str, Any] | None) -> list[str]:
    if row is None:
        return [""] * 5
    if "ge" not in row["seconds"]:
        return ["**refused**" if row["failures"]["ge"] != "a wrong result" else "**wrong**", "", "", "", ""]
    ratios = [ratio_text(_ratio(row, peer)) for peer in PEERS]
    return ["a constant" if row["is_folded"] else _time(row["seconds"]["ge"]), *ratios, f"{row['compile']['ge']:.2f} s"]


def of_kernels(results: Results) -> str:
    presets = _presets(results)
    header = ["Kernel", *(title for preset in presets for title in (f"ge at {preset}", *PEERS.values(), "Compile"))]
    lines = [
        [name, *(cell for preset in presets for cell in _cells(rows.get(preset)))] for name, rows in results.items()
    ]
    return table(header, lines)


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

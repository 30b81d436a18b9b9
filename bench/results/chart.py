"""An SVG chart of ge's speed over the fastest peer's. On its log scale, a loss is as long as an equal win."""

from __future__ import annotations

import math
from xml.sax.saxutils import escape

from bench.results.store import Results
from bench.results.targets import MICRO_PEERS, MODEL_PEERS
from bench.suite import workloads
from bench.suite.engines import ENGINES

GROUPS = [
    ("Models", workloads.MODELS, MODEL_PEERS),
    ("Models on one thread", workloads.ON_ONE_THREAD, MODEL_PEERS),
    ("Quantised MiniLM", workloads.INT8, ("ort",)),
    ("Micro-benchmarks", workloads.MICRO, MICRO_PEERS),
]
WIDTH, ROW, TOP = 800, 17, 52  # pixels
NAMES, PLOT = 200, 440
WIN, LOSS = "#1f6fb2", "#d1495b"

Row = tuple[str, float | None, str]  # a name, a ratio and the peer. A heading has no ratio.


def _text(x: float, y: float, text: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" {style}>{escape(text)}</text>'


def svg(results: Results) -> str:
    rows: list[Row] = []
    for title, members, peers in GROUPS:
        measured = [
            (row.name, ratio, ENGINES[min(peers, key=results.seconds[row.name].__getitem__)].title)
            for row in members
            if (ratio := results.speed_up(row.name, *peers))
        ]
        rows += [(title, None, ""), *measured] if measured else []
    return bars(rows)


def bars(rows: list[Row], title: str = "ge's speed over the fastest peer's: left of 1x, ge is slower") -> str:
    octaves = [math.log2(ratio) for _, ratio, _ in rows if ratio]
    low, high = math.floor(min([-1, *octaves])), math.ceil(max([1, *octaves]))
    height = TOP + ROW * len(rows) + 10

    def place(octave: float) -> float:
        return NAMES + PLOT * (octave - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(10, 20, title, style='font-size="14"'),
    ]
    for octave in range(low, high + 1):
        parts.append(f'<path d="M{place(octave):.1f} {TOP - 4}V{height - 6}" stroke="{"#ddd" if octave else "#222"}"/>')
        parts.append(_text(place(octave), TOP - 9, f"{2**octave:g}x", "middle"))
    for number, (name, ratio, peer) in enumerate(rows):
        top = TOP + ROW * number
        if ratio is None:
            parts.append(_text(10, top + 12, name, style='font-weight="bold"'))
            continue
        left, right = sorted((place(0), place(math.log2(ratio))))
        fill = f'fill="{WIN if ratio >= 1 else LOSS}"'
        parts.append(_text(20, top + 12, name))
        parts.append(f'<rect x="{left:.1f}" y="{top + 2}" width="{right - left:.1f}" height="{ROW - 4}" {fill}/>')
        parts.append(_text(right + 5, top + 12, f"{ratio:.3g}x {peer}", style=fill))
    return "\n".join([*parts, "</svg>\n"])

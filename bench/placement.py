"""How tightly `plan_offsets` packs the 11 hard problems of MiniMalloc.

The problems are the files A.1048576.csv to K.1048576.csv under benchmarks/ in github.com/google/minimalloc
(Apache-2.0). Each has the columns id, lower, upper and size, and the capacity to fit in its name.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import statistics
import sys
import time
from pathlib import Path

from ge.device import plan_offsets

TARGET = 1.08  # height over capacity, as a geometric mean


def read(path: Path) -> list[tuple[int, int, int]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in csv.DictReader(file)]


def checked_height(buffers: list[tuple[int, int, int]], seconds: float | None) -> int:
    offsets = plan_offsets(buffers, seconds)
    boxes = [(start, end, offset, offset + size) for (start, end, size), offset in zip(buffers, offsets, strict=True)]
    assert min(offsets) >= 0
    for a, b in itertools.combinations(boxes, 2):
        assert a[1] <= b[0] or b[1] <= a[0] or a[3] <= b[2] or b[3] <= a[2], f"{a} overlaps {b}"
    return max(top for *_, top in boxes)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.placement", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds the problems")
    parser.add_argument("--seconds", type=float, default=10, help="for each problem (default: %(default)s)")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("[A-Z].*.csv"))
    if not paths:
        parser.error(f"{arguments.folder} holds no problem such as A.1048576.csv")
    print("Height over capacity\nproblem  buffers  largest first  as in compilation  timed search  seconds")
    rows = []
    for path in paths:
        buffers, (name, capacity) = read(path), path.stem.split(".")
        heights = [checked_height(buffers, 0), checked_height(buffers, None)]
        began = time.monotonic()
        heights.append(checked_height(buffers, arguments.seconds))
        rows.append([height / int(capacity) for height in heights])
        print(f"{name:7} {len(buffers):8} {cells(rows[-1])} {time.monotonic() - began:8.1f}", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    print(f"{'geometric mean':16} {cells(means)}  (target: at most {TARGET})")
    return int(means[-1] > TARGET)


def cells(ratios: list[float]) -> str:
    return "{:14.3f} {:18.3f} {:13.3f}".format(*ratios)


if __name__ == "__main__":
    sys.exit(main())

"""Listing what a long mask selects, piece by piece."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from ge.errors import ShapeError
from ge.graph import Array
from ge.host_functions.registry import Run, function

CHUNK = 1 << 15  # elements, whose count fits 16 bits
_PIECE_CHUNKS = 4


def _compact(mask: Array, counts: Array, run: Run, fill: Callable[[int, Array, Array], object]) -> Array:
    """Call `fill` for each piece of `mask` that selects anything: with its start, its positions, and their rows."""
    (output,), ends = run.outputs, [0, *itertools.accumulate(counts.tolist())]
    if ends[-1] != len(output):
        raise ShapeError(f"the mask selects {ends[-1]} elements, not {len(output)}")

    def list_piece(first: int) -> None:
        last = min(first + _PIECE_CHUNKS, len(counts))
        fill(first * CHUNK, mask[first * CHUNK : last * CHUNK].nonzero()[0], output[ends[first] : ends[last]])

    starts = range(0, len(counts), _PIECE_CHUNKS)
    pieces = [first for first in starts if ends[first] != ends[min(first + _PIECE_CHUNKS, len(counts))]]
    if len(output) > CHUNK:
        run.for_each(list_piece, pieces)
    else:
        for first in pieces:
            list_piece(first)
    return output


@function
def list_positions(mask: Array, counts: Array, *, run: Run) -> Array:
    return _compact(mask, counts, run, np.add)


@function
def select_rows(x: Array, mask: Array, counts: Array, *, run: Run) -> Array:
    return _compact(mask, counts, run, lambda start, at, rows: x[start:].take(at, 0, rows, "clip"))

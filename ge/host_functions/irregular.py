"""Algorithms whose steps depend on the data."""

from __future__ import annotations

import numpy as np

from ge.graph import Array
from ge.host_functions.registry import function


def _lengthened(rows: Array, length: int) -> Array:
    return np.concatenate([rows, np.zeros((length - len(rows), *rows.shape[1:]), rows.dtype)])


def _survivors(low: Array, high: Array, order: Array, limit: int, overlap: Array) -> list[int]:
    """The boxes of `order` that overlap no earlier kept box by too much. `low` and `high` are their corners."""
    areas = (high - low).prod(1)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, order = order[0], order[1:]
        kept.append(best)
        shared = np.maximum(np.minimum(high[best], high[order]) - np.maximum(low[best], low[order]), 0).prod(1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > overlap)]
    return kept


@function
def suppress_boxes(
    boxes: Array, scores: Array, limit: Array, overlap: Array, *threshold: Array, centered: bool, capacity: int
) -> tuple[Array, int]:
    first, second = boxes[..., :2], boxes[..., 2:]
    if centered:  # a box of negative size overlaps nothing
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    rows, qualifies = [], scores > threshold[0] if threshold else np.ones(scores.shape, bool)
    for image, kind in np.ndindex(scores.shape[:2]):
        candidates = np.flatnonzero(qualifies[image, kind])
        order = candidates[np.argsort(-scores[image, kind, candidates], kind="stable")]
        rows += [(image, kind, box) for box in _survivors(low[image], high[image], order, int(limit), overlap)]
    return _lengthened(np.array(rows, np.int64).reshape(-1, 3), capacity), len(rows)


@function
def distinct_rows(rows: Array, *, ascending: bool) -> tuple[Array, Array, Array, int]:
    """The first position of each distinct row, which of them each row is, their counts, and their number."""
    order = np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(rows))
    later, earlier = rows[order[1:]], rows[order[:-1]]
    starts = np.ones(len(rows), bool)
    starts[1:] = ((later != earlier) & ((later == later) | (earlier == earlier))).any(1)
    firsts, inverse = order[starts], np.empty_like(order)
    inverse[order] = np.cumsum(starts) - 1
    if not ascending:
        firsts, inverse = np.sort(firsts), np.argsort(np.argsort(firsts))[inverse]
    return _lengthened(firsts, len(rows)), inverse, np.bincount(inverse, minlength=len(rows)), len(firsts)

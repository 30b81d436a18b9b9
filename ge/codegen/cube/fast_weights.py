"""What the fast inner product must know of constant weights: whether they suit it, and a record for each chunk.

Its rounding errors go by the norms of a row and of a column, where a plain sum's go by its products. The two are alike
if the row's large numbers are many, and meet weights of some size in every column. So a record has the weights' typical
size at each depth, by which the tile adds up a row's magnitudes. That *spread* must be enough even without as many
depths as any column has tiny weights. A one-hot row never has enough, and so gives its weights exactly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ge.graph import Array
from ge.graph.constants import aligned_empty
from ge.graph.dtypes import F32

DEPTH = 384  # of the deepest chunk
SIGNS = (-1, 0, 0, 1, 0, 0)  # by step, with which the product of its number and the next is added, to cancel itself

# A record starts with the sizes, over the least spread, and two numbers. Then each panel has these three rows.
SIZES, NORM, IS_SCALED, PANELS = 0, DEPTH + 16, DEPTH + 17, DEPTH + 32
FACTORS, INVERSES, CORRECTIONS = PANEL_ROWS = range(3)

# Spreads are for a row and columns of norm 1. That of normal numbers is 0.64, and few rows have more than the second.
_LEAST_SPREAD, _LIKELY_SPREAD = 1 / 32, 1 / 2
_TINY = 1 / 128  # of the typical size
_EVEN = 3  # columns need no scaling if all norms lie within this factor of one number
_NORMS = 2.0**-50, 2.0**20  # beyond which squares or scaled sums might underflow or overflow
_SAMPLED_PANELS, _SAMPLED_STEP = 4, 31  # the second along the depth
_PIECE = 8  # panels at a time, so that the steps stay in the cache


def record_size(columns: int, width: int) -> int:
    return PANELS + math.ceil(columns / width) * len(PANEL_ROWS) * width


def _is_fixed_point(sample: Array) -> bool:
    """Whether these are small multiples of one power of two, such as integers, whose plain sums can be exact."""
    steps = np.ldexp(sample, 16 - np.frexp(abs(sample).max())[1])
    return bool((steps == steps.round()).all())


def _norms(w: Array) -> Array:
    return np.sqrt(np.einsum("pkc,pkc->pc", w, w))


def _fill(record: Array, weights: Array) -> bool:
    """Write the record of a chunk, [panel, depth, column]. Says whether it suits."""
    count, depth, width = weights.shape
    sample = weights[:: math.ceil(count / _SAMPLED_PANELS)].astype(F32, copy=False)
    live = (norms := _norms(sample)) > _NORMS[0]
    sizes = np.einsum("pkc,pc->k", abs(sample), np.where(live, 1 / norms, 0)) / int(np.count_nonzero(live))
    if _is_fixed_point(sample[:, ::_SAMPLED_STEP]) or not np.isfinite(sizes).all():
        return False
    paired, rows = depth - depth % len(SIGNS), record[PANELS:].reshape(count, len(PANEL_ROWS), width)
    (norms, corrections), most_tiny = np.empty((2, count, width), F32), 1
    for start in range(0, count, _PIECE):
        piece = slice(start, start + _PIECE)
        w = weights[piece].astype(F32, copy=False)
        norms[piece] = own = _norms(w)
        tiny = np.flatnonzero(abs(w) < np.einsum("pc,k->pkc", own, sizes * _TINY))
        most_tiny = np.bincount(tiny // (depth * width) * width + tiny % width).max(initial=most_tiny)
        if w.transpose(0, 2, 1)[own <= _NORMS[0]].any():
            return False
        steps = [w[:, step : paired : len(SIGNS)] for step in range(len(SIGNS))]
        pairs = (sign * np.einsum("pkc,pkc->pc", *steps[k : k + 2]) for k, sign in enumerate(SIGNS) if sign)
        corrections[piece] = sum(pairs)
    live = norms > 0
    least, most = norms[live].min(), norms.max()
    spread = _LEAST_SPREAD + np.linalg.norm(np.sort(sizes)[-most_tiny:])
    if not most < _NORMS[1] or spread > _LIKELY_SPREAD:
        return False
    is_scaled = most > least * _EVEN**2 or most < 1 / _NORMS[1]
    norm = max(most, 1) if is_scaled else np.clip(np.median(norms[live]), most / _EVEN, least * _EVEN)
    # Powers of two round nothing, and no column shrinks, so no weight becomes 0.
    factors = np.exp2(np.log2(norm / norms).round(), where=live & is_scaled, out=np.ones_like(norms))
    rows[:, FACTORS], rows[:, INVERSES], rows[:, CORRECTIONS] = factors, live / factors, corrections * factors * factors
    record[SIZES:][:depth] = sizes / spread
    record[NORM], record[IS_SCALED] = norm, is_scaled
    return True


def records(panels: Array, chunks: Sequence[slice]) -> Array | None:
    """Those of [batch..., panel, depth, column], as [batch..., chunk, record], or None if the weights do not suit."""
    *batch, count, _, width = panels.shape
    table = aligned_empty((*batch, len(chunks), record_size(count * width, width)), F32)
    table.fill(0)
    with np.errstate(all="ignore"):
        for *place, number in np.ndindex(table.shape[:-1]):
            if not _fill(table[*place, number], panels[*place, :, chunks[number]]):
                return None
    table.flags.writeable = False
    return table

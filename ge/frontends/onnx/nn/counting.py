"""Unique and TfIdfVectorizer."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.graph import Array
from ge.graph.dtypes import I64
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import cast, int64, reshaped
from ge.ops.library.indexing import insertion_points
from ge.support import limits


@translates("Unique")
def unique(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    return es.Unique(x, axis=node.get("axis"), sorted=bool(node["sorted"]))


def _find(table: Array, keys: Any) -> Tensor:
    """The position of each of `keys` in the ascending `table`, or -1."""
    places = insertion_points(int64(table), keys)
    is_found = (places < len(table)) & (es.Gather(np.append(table, 0), places) == keys)
    return es.SelectV2(is_found, places, -1)


def _grams(node: Node) -> dict[tuple[int, ...], tuple[int, float]]:
    """The n-grams that are counted, with the column and the weight of each."""
    pool, columns = node["pool_int64s"], node["ngram_indexes"]
    if not all(0 <= start <= len(pool) for start in node["ngram_counts"]):
        raise FormatError(f"ngram_counts must be positions in the pool of {len(pool)}")
    spans = enumerate(itertools.pairwise([*node["ngram_counts"], len(pool)]), 1)
    grams = [pool[at : at + length] for length, (start, end) in spans for at in range(start, end, length)]
    weights = (node["mode"] != "TF" and node.get("weights")) or [1.0] * len(columns)
    if not len(grams) == len(columns) == len(weights) or min(columns, default=-1) < 0:
        raise FormatError(f"ngram_indexes and weights must have an entry for each of the {len(grams)} n-grams")
    lengths = range(node["min_gram_length"], node["max_gram_length"] + 1)
    return {
        gram: (at, weight) for gram, at, weight in zip(grams, columns, weights, strict=True) if len(gram) in lengths
    }


@translates("TfIdfVectorizer")
def tf_idf_vectorizer(node: Node, x: Tensor) -> Tensor:
    """Walks a trie of the n-grams from every position at once. A step is a search among the edges of one level."""
    checks.one_of("mode", node["mode"], ("TF", "IDF", "TFIDF"))
    grams, width = _grams(node), max(node["ngram_indexes"]) + 1
    reduction = "none" if node["mode"] == "IDF" else "add"
    tokens = np.unique(np.array(node["pool_int64s"], np.int64))
    numbers = {token: number for number, token in enumerate(tokens.tolist())}
    rows = _find(tokens, cast(x if x.ndim == 2 else reshaped(x, [1, x.size]), I64))
    counts = es.Fill([rows.shape[0], width + 1], np.float32(0))  # the last column takes whatever is not counted
    limits.PIECES.check(node["max_skip_count"] + 1, "the search for skipped n-grams")
    states = [es.ZerosLike(rows)] * (node["max_skip_count"] + 1)
    parents: dict[tuple[int, ...], int] = {(): 0}
    for depth in range(max(map(len, grams), default=0)):
        prefixes = sorted({gram[: depth + 1] for gram in grams if len(gram) > depth})
        edges = np.array([parents[prefix[:-1]] * len(tokens) + numbers[prefix[-1]] for prefix in prefixes])
        columns, weights = zip(*(grams.get(prefix, (width, 0.0)) for prefix in [*prefixes, ()]), strict=True)
        tables = np.array(columns), np.array(weights, np.float32)
        for skip, state in enumerate(states):
            shift = depth * (skip + 1)
            following = es.PadV3(rows, [0, 0, -shift, shift], -1)
            states[skip] = _find(edges, es.SelectV2(following < 0, -1, state * len(tokens) + following))
            if depth or not skip:
                found, worth = (es.Gather(table, states[skip], negative_index_support=True) for table in tables)
                counts = es.ScatterElements(counts, found, worth, axis=1, reduction=reduction)
        parents = {prefix: position for position, prefix in enumerate(prefixes)}
    return counts[:, :width] if x.ndim == 2 else counts[0, :width]

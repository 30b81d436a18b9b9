"""Tying again the weights that an exporter has untied, by saving a table beside its own transpose."""

from __future__ import annotations

import numpy as np

from ge.graph import CONST, Array, Graph
from ge.ops.arrays.shape import Transpose
from ge.ops.core import Mode, Tensor
from ge.passes.engine import Match, Pattern, rewrite, rule

_LEAST_BYTES = 4096
_ROWS_AT_ONCE = 256


def _is_transpose(matrix: Array, table: Array) -> bool:
    if (matrix.dtype, matrix.shape) != (table.dtype, table.shape[::-1]) or matrix is table:
        return False
    rows, columns = (x.view(f"u{x.itemsize}") for x in (table, matrix))
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(table), _ROWS_AT_ONCE))
    return all(np.array_equal(rows[part], columns[:, part].T) for part in parts)


def apply(graph: Graph) -> Graph:
    """Turn each constant that is the transpose of a table for look-ups into a Transpose of it, among GE ops."""
    sources = (node.inputs[0].node for node in graph.walk() if node.type.startswith("Gather"))
    tables = [x for node in sources if node.op is CONST and (x := node.attrs["value"]).nbytes >= _LEAST_BYTES]
    kept = {id(table): table for table in tables if table.ndim == 2}
    constants = [node.attrs["value"] for node in graph.walk() if node.op is CONST]
    tied = {id(x): table for table in kept.values() for x in constants if id(x) not in kept and _is_transpose(x, table)}

    @rule(Pattern(CONST))
    def transpose_table(match: Match) -> Tensor | None:
        table = tied.get(id(match.node.attrs["value"]))
        return None if table is None else Transpose(Tensor(match.scope, match.scope.add_constant(table)), (1, 0))

    return rewrite(graph, [transpose_table], Mode.RECORD) if tied else graph

"""Recognising a product's left operand that the register tile can read where it lies.

Each row must be made of equally long runs of consecutive elements, placed alike in every row. A plain matrix has one
such segment. A convolution's row, a window of the image, has one for each line of the window.
"""

from __future__ import annotations

from typing import NamedTuple

from ge.codegen.loopir.loops import extent, variables
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import nominal

MAX_COUNT = 4096


class Segments(NamedTuple):
    """Element k of a row lies at `row_offset + offset(k // length) + k % length`."""

    number: Symbol
    length: Dim
    row_offset: Dim
    offset: Dim  # of segment `number`


def find(offset: Dim, k: Symbol) -> Segments | None:
    divisors = {call.right for call in dims.calls(offset) if k in call.symbols and call.operator in ("//", "%")}
    lengths = {extent(k), *divisors, *(a * b for a in divisors for b in divisors)}
    for length in sorted(lengths, key=lambda item: (-nominal(item), dims.key(item))):
        count = extent(k) // length if length != extent(k) else 1
        if count * length != extent(k) or not isinstance(count, int) or count > MAX_COUNT or variables(length):
            continue
        number, within = Symbol("#segment", count), Symbol("#within", length)
        start = dims.rejoin(dims.substitute(offset, {k.name: number * length * (count > 1) + within})) - within
        row_offset = dims.substitute(start, {number.name: 0})
        if within not in variables(start) and variables(start - row_offset) <= {number}:
            return Segments(number, length, row_offset, start - row_offset)
    return None
